//! The evaluator: runs a computation without compiling it.
//!
//! It is the uncompiled path, the constant folder, and the reference that generated code is tested against.
//! Tensors are bytes here. Arithmetic loads them into one of a few wide types, and everything else moves them by width.

mod buffer;
mod complex;
mod contraction;
mod convert;
mod elementwise;
mod indexing;
mod library;
mod linear;
mod movement;
mod number;
mod reduce;
mod region;
mod sort;
mod sums;
#[cfg(test)]
mod tests;
mod windows;

pub use library::{Gemm, Library, Plain};

use crate::{Computation, Op, Result, Shape, Tensor, ensure, invalid, summation};

/// Runs `computation`. An error names the source of the instruction that failed.
pub fn evaluate(computation: &Computation, arguments: &[Tensor], library: &dyn Library) -> Result<Vec<Tensor>> {
    check_shapes("arguments", computation.parameter_shapes(), arguments)?;
    run(computation, arguments.to_vec(), library)
}

/// The most memory that the values of a run take at once, its arguments aside.
pub fn peak_bytes(computation: &Computation) -> usize {
    let mut uses_left = computation.use_counts();
    computation.parameters().for_each(|parameter| uses_left[parameter.index()] += 1);
    let bytes = |value: &crate::Value| computation.shape(*value).bytes();
    let mut live = 0_usize;
    let mut peak = 0;
    for instruction in computation.instructions() {
        live = instruction.results.iter().map(bytes).fold(live, usize::saturating_add);
        let within = instruction.op.regions().into_iter().map(|region| peak_bytes(region)).max();
        peak = peak.max(live.saturating_add(within.unwrap_or(0)));
        for operand in &instruction.operands {
            uses_left[operand.index()] -= 1;
            live -= if uses_left[operand.index()] == 0 { bytes(operand).min(live) } else { 0 };
        }
    }
    peak
}

fn check_shapes(what: &str, expected: &[Shape], found: &[Tensor]) -> Result<()> {
    ensure!(expected.len() == found.len(), "expected {} {what}, found {}", expected.len(), found.len());
    for (position, (expected, found)) in expected.iter().zip(found.iter().map(Tensor::shape)).enumerate() {
        ensure!(expected == found, "expected {expected} at position {position} of the {what}, found {found}");
    }
    Ok(())
}

/// The values that are still needed. The last use takes a tensor away, which frees it or lets it change in place.
struct Frame {
    tensors: Vec<Option<Tensor>>,
    uses_left: Vec<u32>,
}

impl Frame {
    fn define(&mut self, tensors: Vec<Tensor>) {
        for tensor in tensors {
            self.tensors.push((self.uses_left[self.tensors.len()] > 0).then_some(tensor));
        }
    }

    fn read(&mut self, values: &[crate::Value]) -> Vec<Tensor> {
        let read = |index: usize| {
            self.uses_left[index] -= 1;
            let slot = &mut self.tensors[index];
            if self.uses_left[index] == 0 { slot.take() } else { slot.clone() }.expect("uses were counted")
        };
        values.iter().map(|value| value.index()).map(read).collect()
    }
}

fn run(computation: &Computation, arguments: Vec<Tensor>, library: &dyn Library) -> Result<Vec<Tensor>> {
    let tensors = Vec::with_capacity(computation.value_count());
    let mut frame = Frame { tensors, uses_left: computation.use_counts() };
    frame.define(arguments);
    for instruction in computation.instructions() {
        library.check_cancelled()?;
        let operands = frame.read(&instruction.operands);
        let results = apply(&instruction.op, operands, computation.shapes_made_by(instruction), library);
        frame.define(results.map_err(|error| match instruction.source.name() {
            Some(name) if instruction.op.regions().is_empty() => error.at(name),
            _ => error,
        })?);
    }
    Ok(frame.read(computation.results()))
}

/// Runs one op, whose results have `shapes`.
pub(crate) fn apply(op: &Op, mut x: Vec<Tensor>, shapes: &[Shape], library: &dyn Library) -> Result<Vec<Tensor>> {
    if shapes.iter().all(|shape| shape.count() == 0) && !op.has_effects() {
        return shapes.iter().map(buffer::zeros).collect();
    }
    if let Some(ops) = summation::separate(op) {
        let own = |(number, op): (usize, &Op)| {
            let operands = x.iter().skip(number).step_by(ops.len()).cloned().collect();
            Ok(apply(op, operands, &shapes[number..=number], library)?.remove(0))
        };
        return ops.iter().enumerate().map(own).collect();
    }
    let result = match op {
        Op::Constant(tensor) => tensor.clone(),
        Op::Iota { shape, dimension } => movement::iota(shape, *dimension)?,
        Op::Size(size) | Op::Mask { length: size, .. } => {
            return Err(invalid!("the run-time size {size} has no value"));
        }
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare { .. }
        | Op::Select
        | Op::Convert(_)
        | Op::ReducePrecision { .. }
        | Op::Decode(_)
        | Op::Encode(_)
        | Op::DotAdd(_) => elementwise::map(op, &x, &shapes[0])?,
        Op::Bitcast(_) => convert::bitcast(&x[0], &shapes[0])?,
        Op::Broadcast { dims, mapping } => movement::broadcast(&x[0], dims, mapping)?,
        Op::Reshape(dims) => x[0].reshape(dims)?,
        Op::Transpose(permutation) => movement::transpose(&x[0], permutation)?,
        Op::Reverse(dimensions) => movement::reverse(&x[0], dimensions)?,
        Op::Slice(ranges) => movement::slice(&x[0], ranges, &shapes[0])?,
        Op::Pad(padding) => movement::pad(&x[0], &x[1], padding, &shapes[0])?,
        Op::Concatenate(dimension) => movement::concatenate(&x, *dimension, &shapes[0])?,
        Op::DynamicSlice(_) => indexing::dynamic_slice(&x[0], &x[1..], &shapes[0])?,
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(x.remove(0), &x[0], &x[1..])?,
        Op::Gather { dimensions, slice_sizes } => indexing::gather(&x[0], &x[1], dimensions, slice_sizes, &shapes[0])?,
        Op::Scatter { dimensions, combiner } => return indexing::scatter(x, dimensions, combiner, library),
        Op::Dot { dimensions, .. } => contraction::dot(&x[0], &x[1], dimensions, &shapes[0], library)?,
        Op::Contract(attributes) => contraction::contract(&x, attributes, &shapes[0], library)?,
        Op::Convolution(convolution) => contraction::convolve(&x[0], &x[1], convolution, &shapes[0], library)?,
        Op::Reduce { dimensions, reducer } => return reduce::reduce(&x, dimensions, reducer, library),
        Op::ReduceWindow { window, reducer } => {
            return windows::reduce_window(&x, window, reducer, &shapes[0].dims, library);
        }
        Op::SelectAndScatter { window, select, scatter } => {
            windows::select_and_scatter(&x, window, select, scatter, library)?
        }
        Op::Cumulative { dimension, reverse, reducer } => {
            return reduce::cumulative(&x, *dimension, *reverse, reducer, library);
        }
        Op::Sort { dimension, comparator } => return sort::sort(&x, *dimension, comparator, library),
        Op::TopK(k) => return sort::top_k(&x[0], *k, shapes),
        Op::While { condition, body } => {
            while run(condition, x.clone(), library)?[0].bytes() != [0] {
                library.check_cancelled()?;
                x = run(body, x, library)?;
            }
            return Ok(x);
        }
        Op::Case(branches) => {
            let index = x.remove(0).view::<u32>()[0] as usize;
            return run(&branches[index.min(branches.len() - 1)], x, library);
        }
        Op::Call(callee) => return run(callee, x, library),
        Op::Barrier => return Ok(x),
        Op::Cholesky { lower } => linear::cholesky(&x[0], *lower)?,
        Op::TriangularSolve(solve) => linear::triangular_solve(&x[0], &x[1], *solve)?,
        Op::Fft { kind, lengths } => library.fft(*kind, lengths, &x[0])?,
        Op::CustomCall(call) => {
            let results = library.custom_call(call, &x)?;
            return check_shapes("results", shapes, &results).map(|()| results).map_err(|error| error.at(&call.target));
        }
    };
    Ok(vec![result])
}
