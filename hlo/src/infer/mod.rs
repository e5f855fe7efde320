//! Shape inference: the one place that says which operands an op accepts, and what it gives.

mod contraction;
mod elementwise;
mod indexing;
mod movement;
mod regions;

use smallvec::{SmallVec, smallvec};

use crate::{ElementType, Op, Result, Shape, ensure, invalid};

pub type Shapes = SmallVec<[Shape; 1]>;

/// The shapes of `op`'s results. An error names the op and its operands.
pub fn result_shapes(op: &Op, operands: &[&Shape]) -> Result<Shapes> {
    let checked =
        dispatch(op, operands).and_then(|shapes| shapes.iter().try_for_each(Shape::check_limits).map(|()| shapes));
    checked.map_err(|error| error.at(format_args!("{}{}", op.name(), list(operands.iter().copied()))))
}

fn dispatch(op: &Op, operands: &[&Shape]) -> Result<Shapes> {
    let only = || exactly(operands).map(|[operand]| operand);
    let shape = match op {
        Op::Constant(tensor) => exactly(operands).map(|[]| tensor.shape().clone())?,
        Op::Iota { shape, dimension } => {
            let [] = exactly(operands)?;
            check_dimensions("dimension", &[*dimension], shape.rank())?;
            shape.clone()
        }
        Op::Size(_) => exactly(operands).map(|[]| Shape::scalar(ElementType::I64))?,
        Op::Mask { dimension, .. } => movement::mask(exactly(operands)?, *dimension)?,
        Op::Unary(op) => elementwise::unary(*op, only()?)?,
        Op::Binary(op) => elementwise::binary(*op, exactly(operands)?)?,
        Op::Compare { .. } => {
            let [lhs, rhs] = exactly(operands)?;
            check_equal("rhs", lhs, rhs)?;
            lhs.with_element(ElementType::Bool)
        }
        Op::Select => elementwise::select(exactly(operands)?)?,
        Op::Convert(element) => only()?.with_element(*element),
        Op::Bitcast(element) => elementwise::bitcast(only()?, *element)?,
        Op::ReducePrecision { exponent_bits, .. } => {
            ensure!(only()?.element.is_float() && *exponent_bits > 0, "expected floats and at least one exponent bit");
            only()?.clone()
        }
        Op::Decode(format) => elementwise::recode(only()?, *format, [ElementType::U16, ElementType::F32])?,
        Op::Encode(format) => elementwise::recode(only()?, *format, [ElementType::F32, ElementType::U16])?,
        Op::DotAdd(_) => elementwise::dot_add(exactly(operands)?)?,
        Op::Broadcast { dims, mapping } => movement::broadcast(only()?, dims, mapping)?,
        Op::Reshape(dims) => movement::reshape(only()?, dims)?,
        Op::Transpose(permutation) => movement::transpose(only()?, permutation)?,
        Op::Reverse(dimensions) => {
            check_dimensions("dimensions", dimensions, only()?.rank())?;
            only()?.clone()
        }
        Op::Slice(ranges) => movement::slice(only()?, ranges)?,
        Op::Pad(padding) => movement::pad(exactly(operands)?, padding)?,
        Op::Concatenate(dimension) => movement::concatenate(operands, *dimension)?,
        Op::DynamicSlice(sizes) => indexing::dynamic_slice(operands, sizes)?,
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(operands)?,
        Op::Gather { dimensions, slice_sizes } => indexing::gather(exactly(operands)?, dimensions, slice_sizes)?,
        Op::Scatter { dimensions, combiner } => return indexing::scatter(operands, dimensions, combiner),
        Op::Dot { dimensions, element } => contraction::dot(exactly(operands)?, dimensions, *element)?,
        Op::Contract(contraction) => regions::contract(operands, contraction)?,
        Op::Convolution(convolution) => contraction::convolution(exactly(operands)?, convolution)?,
        Op::Reduce { dimensions, reducer } => return regions::reduce(operands, dimensions, reducer),
        Op::ReduceWindow { window, reducer } => return regions::reduce_window(operands, window, reducer),
        Op::SelectAndScatter { window, select, scatter } => {
            regions::select_and_scatter(exactly(operands)?, window, select, scatter)?
        }
        Op::Cumulative { dimension, reducer, .. } => return regions::cumulative(operands, *dimension, reducer),
        Op::Sort { dimension, comparator } => return regions::sort(operands, *dimension, comparator),
        Op::TopK(k) => return indexing::top_k(only()?, *k),
        Op::While { condition, body } => return regions::while_loop(operands, condition, body),
        Op::Case(branches) => return regions::case(operands, branches),
        Op::Call(callee) => return regions::call(operands, callee),
        Op::Barrier => return Ok(cloned(operands)),
        Op::Cholesky { .. } => contraction::square_matrices(only()?)?.clone(),
        Op::TriangularSolve(solve) => contraction::triangular_solve(exactly(operands)?, solve)?,
        Op::Fft { kind, lengths } => contraction::fft(only()?, *kind, lengths)?,
        Op::CustomCall(call) => return Ok(call.results.iter().cloned().collect()),
    };
    Ok(smallvec![shape])
}

fn exactly<'a, const N: usize>(operands: &[&'a Shape]) -> Result<[&'a Shape; N]> {
    operands.try_into().map_err(|_| invalid!("expected {N} operands, found {}", operands.len()))
}

fn cloned(shapes: &[&Shape]) -> Shapes {
    shapes.iter().map(|&shape| shape.clone()).collect()
}

fn list<'a>(shapes: impl IntoIterator<Item = &'a Shape>) -> String {
    format!("({})", shapes.into_iter().map(Shape::to_string).collect::<Vec<_>>().join(", "))
}

fn check_equal(what: &str, expected: &Shape, found: &Shape) -> Result<()> {
    ensure!(expected == found, "expected {what} {expected}, found {found}");
    Ok(())
}

fn check_length(what: &str, expected: usize, found: usize) -> Result<()> {
    ensure!(expected == found, "expected {expected} {what}, found {found}");
    Ok(())
}

/// Checks that the dimension numbers are distinct and below `rank`.
fn check_dimensions(what: &str, dimensions: &[usize], rank: usize) -> Result<()> {
    let valid =
        dimensions.iter().enumerate().all(|(i, dimension)| *dimension < rank && !dimensions[..i].contains(dimension));
    ensure!(valid, "expected {what} distinct and below rank {rank}, found {dimensions:?}");
    Ok(())
}

/// The dimensions that all of at least one shape have.
fn common_dims<'a>(shapes: &[&'a Shape]) -> Result<&'a [usize]> {
    let first = shapes.first().ok_or_else(|| invalid!("expected at least one operand"))?;
    for shape in shapes {
        ensure!(shape.dims == first.dims, "expected dimensions {:?}, found {shape}", first.dims);
    }
    Ok(&first.dims)
}
