//! Winograd's F(2×2, 3×3): each square of four outputs from 16 products, where the direct form takes 36.
//!
//! Its constants are ±1 and ±1/2, so it is about as accurate as the direct form. Larger squares save more products, but
//! lose a digit and need four times the weights.

use std::array;

use luffer_hlo::{
    Builder, Convolution, Dims, DotDimensions, ElementType, Op, PadDimension, Result, Shape, SliceDimension, Value,
};

use super::pack::{Packer, inverse};

/// With fewer features in or out, the transforms cost what the products save.
const LEAST_FEATURES: usize = 32;
/// With more pairs of features, reading the larger filter costs what the products save.
const MOST_PAIRS: usize = 256 * 256;
/// A filter that is no weight is transformed in every call, which so many squares repay.
const LEAST_SQUARES: usize = 128;

/// Whether a filter's sizes suit the transform.
pub(super) fn suits(convolution: &Convolution, filter: &Shape) -> bool {
    let Convolution { window, filter: layout, feature_groups, .. } = convolution;
    let [features, columns] = [layout.feature, layout.batch].map(|dimension| filter.dims[dimension]);
    let is_plain = window.len() == 2 && window.iter().all(|d| (d.size, d.stride, d.rhs_dilation) == (3, 1, 1));
    is_plain && *feature_groups == 1 && features.min(columns) >= LEAST_FEATURES && features * columns <= MOST_PAIRS
}

/// `None` where the direct form is as good. For a weight that depends on no signature, so all share one transform.
pub(super) fn convolve(
    packer: &Packer,
    convolution: &Convolution,
    input: Value,
    filter: Value,
) -> Result<Option<Value>> {
    let b = packer.b;
    let Convolution { window, element, .. } = convolution;
    let is_wide = matches!(element, ElementType::F32 | ElementType::F64)
        && [input, filter].map(|x| b.element(x)) == [*element; 2];
    if !is_wide || !suits(convolution, &b.shape(filter)) {
        return Ok(None);
    }
    let channels_last =
        |layout: &luffer_hlo::ConvolutionLayout| [layout.batch, layout.spatial[0], layout.spatial[1], layout.feature];
    let [batch, height, width, features] = channels_last(&convolution.input).map(|dimension| b.dims(input)[dimension]);
    let columns = b.dims(filter)[convolution.filter.batch];
    let sizes = [height, width];
    let outputs = [window[0].output_size(height)?, window[1].output_size(width)?];
    let [down, across] = outputs.map(|size| size.div_ceil(2));
    let least_squares = if packer.is_weight { 1 } else { LEAST_SQUARES };
    if batch * down * across < least_squares {
        return Ok(None);
    }

    let [o, h, w, i] = channels_last(&convolution.filter);
    let taps = b.transpose(filter, &[h, w, i, o])?;
    let tap = |row, column| {
        b.reshape(b.slice_along(b.slice_along(taps, 0, row..row + 1)?, 1, column..column + 1)?, &[1, features, columns])
    };
    let filters = transform(b, tap, 0, |[x, y, z]| {
        let outer = b.add(x, z)?;
        let half = b.scalar(*element, 0.5)?;
        Ok([x, b.mul(b.add(outer, y)?, half)?, b.mul(b.sub(outer, y)?, half)?, z])
    })?;
    let dimensions = DotDimensions {
        lhs_batch: Dims::from_slice(&[3]),
        rhs_batch: Dims::from_slice(&[0]),
        lhs_contracting: Dims::from_slice(&[4]),
        rhs_contracting: Dims::from_slice(&[1]),
    };
    // The filter is ready first, so that the three steps on the image are neighbours and can run block by block.
    let filters = packer.second_operand(
        &dimensions,
        *element,
        &Shape::new(*element, &[batch, down, across, 16, features]),
        filters,
    )?;

    let image =
        b.reshape(b.transpose(input, &channels_last(&convolution.input))?, &[batch, height, width, 1, features])?;
    let pixel = |row: usize, column: usize| {
        let mut padding = [PadDimension::default(); 5];
        let mut ranges = [batch, 0, 0, 1, features].map(|limit| SliceDimension { start: 0, limit, stride: 1 });
        for (axis, (offset, squares)) in [(row, down), (column, across)].into_iter().enumerate() {
            let low = window[axis].low - offset as i64;
            padding[axis + 1] = PadDimension { low, high: 2 * squares as i64 - low - sizes[axis] as i64, interior: 0 };
            ranges[axis + 1] = SliceDimension { start: 0, limit: 2 * squares, stride: 2 };
        }
        b.slice(b.pad(image, b.scalar(*element, 0)?, &padding)?, &ranges)
    };
    let squares = transform(b, pixel, 3, |[w, x, y, z]| Ok([b.sub(w, y)?, b.add(x, y)?, b.sub(y, x)?, b.sub(x, z)?]))?;
    let products = b.transpose(b.dot(squares, filters, dimensions)?, &[1, 2, 3, 0, 4])?;
    let products = b.apply(Op::Barrier, &[products])?;

    // Each output has its own sums, which lets them fuse with what follows.
    let combine = |place: usize, term: &dyn Fn(usize) -> Result<Value>| match place {
        0 => b.add(b.add(term(0)?, term(1)?)?, term(2)?),
        _ => b.sub(b.sub(term(1)?, term(2)?)?, term(3)?),
    };
    let product = |number: usize| {
        b.reshape(b.slice_along(products, 3, number..number + 1)?, &[batch, down, 1, across, 1, columns])
    };
    let output = |row, column| combine(row, &|i| combine(column, &|j| product(4 * i + j)));
    let line = |row| b.concatenate(&[output(row, 0)?, output(row, 1)?], 4);
    let whole = b.reshape(b.concatenate(&[line(0)?, line(1)?], 2)?, &[batch, 2 * down, 2 * across, columns])?;
    let result = b.slice_along(b.slice_along(whole, 1, 0..outputs[0])?, 2, 0..outputs[1])?;
    b.transpose(result, &inverse(&channels_last(&convolution.output))).map(Some)
}

/// Applies `line` to each row of a square of values and then to each column, and lays the 16 results along `dimension`.
fn transform<const N: usize>(
    b: &Builder,
    element: impl Fn(usize, usize) -> Result<Value>,
    dimension: usize,
    line: impl Fn([Value; N]) -> Result<[Value; 4]>,
) -> Result<Value> {
    let elements: Vec<Value> = (0..N * N).map(|number| element(number / N, number % N)).collect::<Result<_>>()?;
    let rows: Vec<_> =
        elements.chunks(N).map(|row| line(array::from_fn(|column| row[column]))).collect::<Result<_>>()?;
    let columns: Vec<_> = (0..4).map(|column| line(array::from_fn(|row| rows[row][column]))).collect::<Result<_>>()?;
    b.concatenate(&array::from_fn::<_, 16, _>(|number| columns[number % 4][number / 4]), dimension)
}
