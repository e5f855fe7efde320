//! Dots and convolutions, as matrix products.

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex64;

use super::buffer::{filled, zeros};
use super::movement::{OUTSIDE, pick, reverse, transpose, transpose_back};
use super::region::ScalarRegion;
use super::windows::Sweep;
use super::{Gemm, Library};
use crate::{Contraction, ElementKind, Op, row_major_strides};
use crate::{Convolution, ConvolutionLayout, Dims, DotDimensions, Element, ElementType, Result, Shape, Tensor};

/// The most elements of a convolution's input that are unfolded at once, unless one window has more.
const UNFOLDED: usize = 1 << 18;

/// A type in which products are summed.
trait Accumulator: Element + Default {
    fn multiply(gemm: Gemm<'_, Self>, library: &dyn Library);
}

impl Accumulator for f32 {
    fn multiply(gemm: Gemm<'_, Self>, library: &dyn Library) {
        library.gemm_f32(gemm);
    }
}

impl Accumulator for f64 {
    fn multiply(gemm: Gemm<'_, Self>, library: &dyn Library) {
        library.gemm_f64(gemm);
    }
}

impl Accumulator for i64 {
    fn multiply(gemm: Gemm<'_, Self>, _: &dyn Library) {
        gemm.by_loops(|sum, a, b| sum.wrapping_add(a.wrapping_mul(b)));
    }
}

impl Accumulator for Complex64 {
    fn multiply(gemm: Gemm<'_, Self>, _: &dyn Library) {
        gemm.by_loops(|sum, a, b| sum + a * b);
    }
}

/// Whether a product of integers can use the library's GEMM: no sum has over 2^21 terms, and each is below 2^32.
fn sums_exactly_in_f64(operands: [&Tensor; 2], element: ElementType) -> bool {
    let is_short = |x: &&Tensor| x.element().is_integer() && x.element().bits() <= 16;
    element.is_signed() && operands.iter().all(is_short) && operands.iter().any(|x| x.shape().count() <= 1 << 21)
}

macro_rules! summing {
    ($function:ident, $type:ty) => {
        |lhs, rhs, attributes, shape, library| {
            $function(lhs, rhs, attributes, shape, |gemm| <$type>::multiply(gemm, library))
        }
    };
}

/// Calls the instance of `$function` that sums products of `$lhs` and `$rhs` into `$shape`.
macro_rules! contract {
    ($function:ident($lhs:ident, $rhs:ident, $attributes:ident, $shape:ident, $library:ident)) => {{
        let element = $shape.element;
        let (function, wide): (fn(&_, &_, &_, &_, &dyn Library) -> _, _) = match element.kind() {
            ElementKind::Float if element == ElementType::F64 => (summing!($function, f64), ElementType::F64),
            ElementKind::Float => (summing!($function, f32), ElementType::F32),
            ElementKind::Complex => (summing!($function, Complex64), ElementType::C128),
            _ if sums_exactly_in_f64([$lhs, $rhs], element) => (summing!($function, f64), ElementType::F64),
            _ => (summing!($function, i64), ElementType::I64),
        };
        if $lhs.shape().count() == 0 && $rhs.shape().count() == 0 {
            return zeros(&$shape.with_element(wide))?.convert(element);
        }
        let (lhs, rhs) = ($lhs.convert(element)?.convert(wide)?, $rhs.convert(element)?.convert(wide)?);
        let sums = function(&lhs, &rhs, $attributes, $shape, $library)?;
        if element.is_integer() { sums.convert(ElementType::I64)? } else { sums }.convert(element)
    }};
}

pub(super) fn dot(
    lhs: &Tensor,
    rhs: &Tensor,
    dimensions: &DotDimensions,
    shape: &Shape,
    library: &dyn Library,
) -> Result<Tensor> {
    contract!(dot_in(lhs, rhs, dimensions, shape, library))
}

pub(super) fn convolve(
    input: &Tensor,
    filter: &Tensor,
    convolution: &Convolution,
    shape: &Shape,
    library: &dyn Library,
) -> Result<Tensor> {
    contract!(convolve_in(input, filter, convolution, shape, library))
}

/// A tensor seen as a batch of matrices, by the sizes and strides of three groups of its dimensions.
struct Matrices {
    tensor: Tensor,
    sizes: [usize; 3],
    strides: [usize; 3],
}

impl Matrices {
    /// Copies `x` only if some group has no single stride.
    fn new(x: &Tensor, groups: [&[usize]; 3]) -> Result<Self> {
        let (sizes, dense) = (groups.map(|group| x.shape().sizes(group).iter().product()), row_major_strides(x.dims()));
        let stride = |group: &[usize]| {
            let long: Dims = group.iter().copied().filter(|&dimension| x.dims()[dimension] > 1).collect();
            let nested = long.windows(2).all(|pair| dense[pair[0]] == dense[pair[1]] * x.dims()[pair[1]]);
            nested.then(|| long.last().map_or(1, |&dimension| dense[dimension]))
        };
        Ok(match groups.map(stride) {
            [Some(batch), Some(row), Some(column)] => Self { tensor: x.clone(), sizes, strides: [batch, row, column] },
            _ => Self { tensor: transpose(x, &groups.concat())?, sizes, strides: [sizes[1] * sizes[2], sizes[2], 1] },
        })
    }
}

fn dot_in<T: Accumulator>(
    lhs: &Tensor,
    rhs: &Tensor,
    dimensions: &DotDimensions,
    shape: &Shape,
    mut multiply: impl FnMut(Gemm<'_, T>),
) -> Result<Tensor> {
    let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
    let lhs_free = lhs.shape().dimensions_except(&[lhs_batch, lhs_contracting]);
    let rhs_free = rhs.shape().dimensions_except(&[rhs_batch, rhs_contracting]);
    let lhs = Matrices::new(lhs, [lhs_batch, &lhs_free, lhs_contracting])?;
    let rhs = Matrices::new(rhs, [rhs_batch, rhs_contracting, &rhs_free])?;
    let ([_, rows, depth], [_, _, columns]) = (lhs.sizes, rhs.sizes);
    let ([a_batch, a_strides @ ..], [b_batch, b_strides @ ..]) = (lhs.strides, rhs.strides);
    let (a, b) = (lhs.tensor.view::<T>(), rhs.tensor.view::<T>());
    let mut result = filled(shape.count(), T::default())?;
    for (batch, c) in result.chunks_mut(rows * columns).enumerate() {
        let (a, b) = (&a[batch * a_batch..], &b[batch * b_batch..]);
        multiply(Gemm { rows, depth, columns, a, a_strides, b, b_strides, c });
    }
    Tensor::from_vec(&shape.dims, result)
}

/// Multiplies each group's filter by its input, unfolded into one column per place. Padding and holes are zeros.
fn convolve_in<T: Accumulator>(
    input: &Tensor,
    filter: &Tensor,
    convolution: &Convolution,
    shape: &Shape,
    mut multiply: impl FnMut(Gemm<'_, T>),
) -> Result<Tensor> {
    let Convolution { window, feature_groups, batch_groups, .. } = convolution;
    let channels_first = |layout: &ConvolutionLayout| [&[layout.batch, layout.feature], &layout.spatial[..]].concat();
    let reversed: Dims = (0..window.len()).filter(|&axis| window[axis].reversed).map(|axis| axis + 2).collect();
    let input = transpose(input, &channels_first(&convolution.input))?;
    let filter = reverse(&transpose(filter, &channels_first(&convolution.filter))?, &reversed)?;
    let dims = shape.sizes(&channels_first(&convolution.output));
    let sweep = Sweep { window, input: &input.dims()[2..], places: &dims[2..] };

    let [plane, taps, places] = [input.dims(), filter.dims(), &dims].map(|dims| dims[2..].iter().product::<usize>());
    let (groups, channels) = (feature_groups * batch_groups, filter.dims()[1]);
    let (rows, depth) = (dims[1] / groups, channels * taps);
    let (planes, weights) = (input.view::<T>(), filter.view::<T>());
    let mut result = filled(shape.count(), T::default())?;
    let most = (UNFOLDED / depth.max(1)).clamp(1, places);
    let mut positions = filled(taps * most, OUTSIDE)?;
    let (mut unfolded, mut product) = (filled(depth * most, T::default())?, filled(rows * most, T::default())?);

    for first in (0..places).step_by(most).take_while(|_| depth > 0) {
        let columns = most.min(places - first);
        let mut per_tap = positions.chunks_mut(columns);
        sweep.for_each_tap(|tap| {
            sweep.locate(tap, first, per_tap.next().unwrap_or_default());
            Ok(())
        })?;
        for (block, output) in result.chunks_mut(rows * places).enumerate() {
            let (batch, group) = (block / groups, block % groups);
            let source = if *batch_groups > 1 { group * dims[0] + batch } else { block };
            for (channel, target) in unfolded[..depth * columns].chunks_mut(taps * columns).enumerate() {
                let plane = &planes[(source * channels + channel) * plane..][..plane];
                pick(cast_slice(plane), &positions, bytemuck::bytes_of(&T::default()), cast_slice_mut(target));
            }
            let (a, b, c) = (&weights[group * rows * depth..], &unfolded[..], &mut product[..rows * columns]);
            let (a_strides, b_strides) = ([depth, 1], [columns, 1]);
            multiply(Gemm { rows, depth, columns, a, a_strides, b, b_strides, c });
            for (output, row) in output.chunks_mut(places).zip(product.chunks(columns)) {
                output[first..][..columns].copy_from_slice(row);
            }
        }
    }
    transpose_back(&Tensor::from_vec(&dims, result)?, &channels_first(&convolution.output))
}

/// Multiplies the operands' positions in place of their elements, with a multiply-add that looks those up.
pub(super) fn contract(
    operands: &[Tensor],
    contraction: &Contraction,
    shape: &Shape,
    library: &dyn Library,
) -> Result<Tensor> {
    if operands[..2].iter().any(|operand| operand.shape().count() == 0) {
        return zeros(shape);
    }
    // Those of `lhs` count up from 1, and those of `rhs` down from -1. Padding is 0.
    let positions = |x: &Tensor, sign: i64| {
        Tensor::from_vec(x.dims(), (1..=x.shape().count() as i64).map(|at| sign * at).collect())
    };
    let (lhs, rhs) = (positions(&operands[0], 1)?, positions(&operands[1], -1)?);
    let mut step = ScalarRegion::new(&contraction.step, library);
    let mut outcome = Ok(());
    let mut add_term = |sum: i64, x: i64, y: i64| {
        step.set(0, &sum.to_le_bytes(), 0);
        for (position, operand) in operands.iter().enumerate() {
            match [x.max(y), -x.min(y)][contraction.side(position)] as usize {
                0 => step.set(1 + position, &[0; 8], 0),
                at => step.set(1 + position, operand.bytes(), at - 1),
            }
        }
        let sum = step.result().map(bytemuck::pod_read_unaligned::<u32>);
        sum.map_err(|error| outcome = Err(error)).map_or(0, i64::from)
    };
    let multiply = |gemm: Gemm<'_, i64>| gemm.by_loops(&mut add_term);
    let sums = match &contraction.product {
        Op::Dot { dimensions, .. } => dot_in(&lhs, &rhs, dimensions, shape, multiply)?,
        Op::Convolution(convolution) => convolve_in(&lhs, &rhs, convolution, shape, multiply)?,
        other => unreachable!("shape inference refuses `{}` as a product", other.name()),
    };
    outcome.and_then(|()| sums.convert(ElementType::U32)?.reinterpret(shape.clone()))
}
