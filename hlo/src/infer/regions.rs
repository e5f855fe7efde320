//! Shape rules of ops that hold computations.

use super::{Shapes, check_dimensions, check_equal, check_length, cloned, common_dims, list};
use crate::{Computation, Contraction, Dims, ElementType, Op, Region, Result, Shape, WindowDimension, ensure, invalid};

fn check_parameters(what: &str, region: &Computation, expected: &[Shape]) -> Result<()> {
    let found = region.parameter_shapes();
    ensure!(found == expected, "expected a {what} that takes {}, found {}", list(expected), list(found));
    Ok(())
}

fn check_signature(what: &str, region: &Computation, parameters: &[Shape], results: &[Shape]) -> Result<()> {
    check_parameters(what, region, parameters)?;
    let found = || region.result_shapes();
    ensure!(found().eq(results), "expected a {what} that returns {}, found {}", list(results), list(found()));
    Ok(())
}

fn scalars(inputs: &[&Shape]) -> Vec<Shape> {
    inputs.iter().map(|input| Shape::scalar(input.element)).collect()
}

fn predicate() -> [Shape; 1] {
    [Shape::scalar(ElementType::Bool)]
}

pub(super) fn check_reducer(reducer: &Computation, inputs: &[&Shape]) -> Result<()> {
    let elements = scalars(inputs);
    check_signature("reducer", reducer, &[&elements[..], &elements].concat(), &elements)
}

/// Checks `(inputs…, inits…)` against the reducer, and gives the inputs.
fn reduced_inputs<'a>(operands: &'a [&'a Shape], reducer: &Computation) -> Result<&'a [&'a Shape]> {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    check_length("inits", inputs.len(), inits.len())?;
    common_dims(inputs)?;
    scalars(inputs).iter().zip(inits).try_for_each(|(expected, init)| check_equal("init", expected, init))?;
    check_reducer(reducer, inputs)?;
    Ok(inputs)
}

pub(super) fn reduce(operands: &[&Shape], dimensions: &[usize], reducer: &Computation) -> Result<Shapes> {
    let inputs = reduced_inputs(operands, reducer)?;
    check_dimensions("reduced dimensions", dimensions, inputs[0].rank())?;
    let dims = inputs[0].sizes(&inputs[0].dimensions_except(&[dimensions]));
    Ok(inputs.iter().map(|input| input.with_dims(&dims)).collect())
}

/// A contraction comes after expansion, so it has none of what that removes.
pub(super) fn contract(operands: &[&Shape], contraction: &Contraction) -> Result<Shape> {
    let Contraction { product, more_lhs, step } = contraction;
    ensure!(operands.len() >= more_lhs.saturating_add(2), "expected two operands and {more_lhs} more");
    let is_expanded = match product {
        Op::Convolution(it) => it.batch_groups == 1 && it.window.iter().all(|d| d.lhs_dilation == 1 && !d.reversed),
        _ => matches!(product, Op::Dot { .. }),
    };
    ensure!(is_expanded, "expected a dot, or a convolution without batch groups, lhs dilation or reversal");
    let result = super::dispatch(product, &operands[..2])?.remove(0);
    ensure!(matches!(result.element, ElementType::I32 | ElementType::F32), "expected a sum in i32 or f32");
    for (position, &operand) in operands.iter().enumerate() {
        common_dims(&[operands[contraction.side(position)], operand])?;
        let is_plain =
            operand.element == ElementType::F32 || operand.element.is_integer() && operand.element.bits() >= 8;
        ensure!(is_plain, "expected f32 or integers of whole bytes, found {operand}");
    }
    let sum = scalars(&[&result]);
    check_signature("step", step, &[&sum[..], &scalars(operands)].concat(), &sum)?;
    Ok(result)
}

fn window_places(input: &Shape, window: &[WindowDimension]) -> Result<Dims> {
    check_length("window dimensions", input.rank(), window.len())?;
    ensure!(window.iter().all(|d| d.size > 0 && !d.reversed), "expected a window that is neither empty nor reversed");
    input.with_dims(&window.iter().map(|dimension| dimension.size).collect::<Dims>()).check_limits()?;
    window.iter().zip(&input.dims).map(|(dimension, &size)| dimension.output_size(size)).collect()
}

pub(super) fn reduce_window(operands: &[&Shape], window: &[WindowDimension], reducer: &Computation) -> Result<Shapes> {
    let inputs = reduced_inputs(operands, reducer)?;
    let dims = window_places(inputs[0], window)?;
    Ok(inputs.iter().map(|input| input.with_dims(&dims)).collect())
}

pub(super) fn select_and_scatter(
    [operand, source, init]: [&Shape; 3],
    window: &[WindowDimension],
    select: &Computation,
    scatter: &Computation,
) -> Result<Shape> {
    check_equal("source", &operand.with_dims(&window_places(operand, window)?), source)?;
    check_equal("init", &Shape::scalar(operand.element), init)?;
    check_signature("selector", select, &scalars(&[operand, operand]), &predicate())?;
    check_reducer(scatter, &[operand])?;
    Ok(operand.clone())
}

pub(super) fn cumulative(operands: &[&Shape], dimension: usize, reducer: &Computation) -> Result<Shapes> {
    check_dimensions("dimension", &[dimension], common_dims(operands)?.len())?;
    check_reducer(reducer, operands)?;
    Ok(cloned(operands))
}

pub(super) fn sort(operands: &[&Shape], dimension: usize, comparator: &Computation) -> Result<Shapes> {
    check_dimensions("dimension", &[dimension], common_dims(operands)?.len())?;
    let pairs: Vec<_> = operands.iter().flat_map(|&operand| [operand, operand]).collect();
    check_signature("comparator", comparator, &scalars(&pairs), &predicate())?;
    Ok(cloned(operands))
}

pub(super) fn while_loop(operands: &[&Shape], condition: &Computation, body: &Computation) -> Result<Shapes> {
    let state = cloned(operands);
    check_signature("condition", condition, &state, &predicate())?;
    check_signature("body", body, &state, &state)?;
    Ok(state)
}

pub(super) fn case(operands: &[&Shape], branches: &[Region]) -> Result<Shapes> {
    let ([index, arguments @ ..], [first, ..]) = (operands, branches) else {
        return Err(invalid!("expected an index and at least one branch"));
    };
    check_equal("index", &Shape::scalar(ElementType::I32), index)?;
    let (arguments, results) = (cloned(arguments), first.result_shapes().cloned().collect::<Shapes>());
    branches.iter().try_for_each(|branch| check_signature("branch", branch, &arguments, &results))?;
    Ok(results)
}

pub(super) fn call(operands: &[&Shape], callee: &Computation) -> Result<Shapes> {
    check_parameters("callee", callee, &cloned(operands))?;
    Ok(callee.result_shapes().cloned().collect())
}
