//! Shape rules of products, convolutions and linear algebra.

use super::{check_dimensions, check_length};
use crate::{Convolution, Dims, DotDimensions, ElementType, FftKind, Result, Shape, TriangularSolve, ensure, invalid};

pub(super) fn dot([lhs, rhs]: [&Shape; 2], dimensions: &DotDimensions, element: ElementType) -> Result<Shape> {
    let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
    check_dimensions("lhs dimensions", &[&lhs_batch[..], lhs_contracting].concat(), lhs.rank())?;
    check_dimensions("rhs dimensions", &[&rhs_batch[..], rhs_contracting].concat(), rhs.rank())?;
    for (role, left, right) in [("batch", lhs_batch, rhs_batch), ("contracting", lhs_contracting, rhs_contracting)] {
        let (expected, found) = (lhs.sizes(left), rhs.sizes(right));
        ensure!(expected == found, "expected rhs {role} sizes {expected:?}, found {found:?}");
    }
    let mut dims = lhs.sizes(lhs_batch);
    dims.extend(lhs.sizes(&lhs.dimensions_except(&[lhs_batch, lhs_contracting])));
    dims.extend(rhs.sizes(&rhs.dimensions_except(&[rhs_batch, rhs_contracting])));
    Ok(Shape { element, dims })
}

pub(super) fn convolution([input, filter]: [&Shape; 2], convolution: &Convolution) -> Result<Shape> {
    let Convolution { window, feature_groups, batch_groups, element, output, .. } = convolution;
    let rank = window.len() + 2;
    check_length("input dimensions", rank, input.rank())?;
    check_length("filter dimensions", rank, filter.rank())?;
    for layout in [&convolution.input, &convolution.filter, output] {
        check_length("spatial dimensions", window.len(), layout.spatial.len())?;
        check_dimensions("a layout", &[&[layout.batch, layout.feature], &layout.spatial[..]].concat(), rank)?;
    }
    ensure!(
        *feature_groups.min(batch_groups) == 1,
        "expected feature or batch groups, found {feature_groups} and {batch_groups}"
    );
    let (batch, features) = (input.dims[convolution.input.batch], input.dims[convolution.input.feature]);
    let (outputs, per_group) = (filter.dims[convolution.filter.batch], filter.dims[convolution.filter.feature]);
    check_length("input features", per_group.saturating_mul(*feature_groups), features)?;
    ensure!(batch.is_multiple_of(*batch_groups), "a batch of {batch} does not split into {batch_groups} groups");
    let groups = feature_groups * batch_groups;
    ensure!(outputs.is_multiple_of(groups), "{outputs} output features do not split into {groups} groups");

    let mut dims = Dims::from_elem(0, rank);
    dims[output.batch] = batch / batch_groups;
    dims[output.feature] = outputs;
    for (spatial, dimension) in window.iter().enumerate() {
        check_length("taps", filter.dims[convolution.filter.spatial[spatial]], dimension.size)?;
        dims[output.spatial[spatial]] = dimension.output_size(input.dims[convolution.input.spatial[spatial]])?;
    }
    Ok(Shape { element: *element, dims })
}

pub(super) fn square_matrices(operand: &Shape) -> Result<&Shape> {
    let square = matches!(operand.dims[..], [.., rows, columns] if rows == columns);
    ensure!(square && operand.element.real().is_float(), "expected square float or complex matrices, found {operand}");
    Ok(operand)
}

pub(super) fn triangular_solve([a, b]: [&Shape; 2], solve: &TriangularSolve) -> Result<Shape> {
    let rank = square_matrices(a)?.rank();
    let mut expected = a.clone();
    let free = if solve.left_side { rank - 1 } else { rank - 2 };
    expected.dims[free] = b.dims.get(free).copied().unwrap_or(1);
    super::check_equal("right-hand sides", &expected, b)?;
    Ok(expected)
}

pub(super) fn fft(operand: &Shape, kind: FftKind, lengths: &[usize]) -> Result<Shape> {
    let fits = (1..=operand.rank().min(3)).contains(&lengths.len());
    ensure!(fits, "expected one to three lengths within the rank, found {lengths:?}");
    let signal = [&operand.dims[..operand.rank() - lengths.len()], lengths].concat();
    let mut half = Dims::from_slice(&signal);
    half[operand.rank() - 1] = match signal[operand.rank() - 1] {
        0 => 0,
        length => length / 2 + 1,
    };
    let real = operand.element.real();
    let complex = real.complex().ok_or_else(|| invalid!("expected 32- or 64-bit parts, found {real}"))?;
    let (expected, result) = match kind {
        FftKind::Forward | FftKind::Inverse => (Shape::new(complex, &signal), Shape::new(complex, &signal)),
        FftKind::RealForward => (Shape::new(real, &signal), Shape::new(complex, &half)),
        FftKind::RealInverse => (Shape::new(complex, &half), Shape::new(real, &signal)),
    };
    super::check_equal("operand", &expected, operand)?;
    Ok(result)
}
