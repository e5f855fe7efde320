//! Cholesky factors and triangular solves, a row at a time. Large matrices are first halved, so that most of the
//! work is matrix products.

use std::ops::Range;

use super::rules::Rule;
use crate::ElementType::{Bool, F32, I32};
use crate::compose::{conjugate, repeat};
use crate::{BinaryOp, Builder, Dims, DotDimensions, MatrixForm, Op, Result, Shape, Term, TriangularSolve, Value};

pub(super) const RULE: Rule =
    Rule { applies: |op, _, _| matches!(op, Op::Cholesky { .. } | Op::TriangularSolve(_)), expand };

/// Up to this many rows need no loop.
const UNROLLED_ROWS: usize = 4;
/// No fewer rows than this are halved.
const HALVED_ROWS: usize = 128;
/// Each halving doubles the code.
const MAX_HALVINGS: usize = 3;

fn expand(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let last = operands[operands.len() - 1];
    let shape = b.shape(last);
    if shape.count() == 0 {
        return Ok(last);
    }
    let batch = shape.dims[..shape.rank() - 2].iter().product();
    let wide = if shape.element.is_narrow_float() { F32 } else { shape.element };
    // Everything below works on one batch dimension.
    let matrices = |x: Value| b.reshape(b.convert(x, wide)?, &[&[batch], &b.dims(x)[shape.rank() - 2..]].concat());
    let result = match *op {
        Op::Cholesky { lower } => transposed_if(b, lower, cholesky(b, transposed_if(b, lower, matrices(last)?)?)?)?,
        Op::TriangularSolve(TriangularSolve { left_side, lower, unit_diagonal, form }) => {
            // `x a = b` is `aᵀ xᵀ = bᵀ`.
            let transposed = (form == MatrixForm::Plain) != left_side;
            let a = transposed_if(b, transposed, matrices(operands[0])?)?;
            let a = if form == MatrixForm::Adjoint { conjugate(b, a)? } else { a };
            let system = System { lower: lower != transposed, unit_diagonal };
            let sides = transposed_if(b, !left_side, matrices(last)?)?;
            transposed_if(b, !left_side, system.solve(b, a, sides, MAX_HALVINGS)?)?
        }
        _ => return b.apply(op.clone(), operands),
    };
    b.convert(b.reshape(result, &shape.dims)?, shape.element)
}

fn transposed_if(b: &Builder, condition: bool, x: Value) -> Result<Value> {
    if condition { b.transpose(x, &[0, 2, 1]) } else { Ok(x) }
}

fn block(b: &Builder, x: Value, rows: &Range<usize>, columns: &Range<usize>) -> Result<Value> {
    b.slice_along(b.slice_along(x, 1, rows.clone())?, 2, columns.clone())
}

fn halves(rows: usize, halvings: usize) -> Option<[Range<usize>; 2]> {
    let middle = (rows / 2).next_multiple_of(16);
    (rows >= HALVED_ROWS && halvings > 0).then_some([0..middle, middle..rows])
}

/// `c - a b`.
fn subtract_product(b: &Builder, c: Value, left: Value, right: Value) -> Result<Value> {
    let [lhs_batch, rhs_batch, lhs_contracting, rhs_contracting] = [0, 0, 2, 1].map(|axis| Dims::from_elem(axis, 1));
    b.sub(c, b.dot(left, right, DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting })?)
}

/// Row or column `index` of each matrix, or element `index` of each vector.
fn pick(b: &Builder, x: Value, dimension: usize, index: Value) -> Result<Value> {
    let (mut dims, mut starts) = (b.dims(x), vec![b.scalar(I32, 0)?; b.rank(x)]);
    (dims[dimension], starts[dimension]) = (1, index);
    let slice = b.dynamic_slice(x, &starts, &dims)?;
    dims.remove(dimension);
    b.reshape(slice, &dims)
}

/// The sum of each matrix's rows, each times its weight.
fn combine_rows(b: &Builder, weights: Value, x: Value) -> Result<Value> {
    b.sum(b.mul(b.broadcast(weights, &b.dims(x), &[0, 1])?, x)?, &[1])
}

/// Each element's position along a dimension.
fn positions(b: &Builder, x: Value, dimension: usize) -> Result<Term<'_>> {
    Ok(b.term(b.iota(Shape::new(I32, &b.dims(x)), dimension)?))
}

/// Makes a row from its index, the inputs, and the rows so far.
type NextRow<'a> = &'a dyn Fn(&Builder, Value, &[Value], Value) -> Result<Value>;

/// Fills matrices of zeros, shaped as the last input, with one row after another.
fn fill_rows(b: &Builder, inputs: &[Value], downwards: bool, next_row: NextRow) -> Result<Value> {
    let shape = b.shape(inputs[inputs.len() - 1]);
    let (rows, zeros) = (shape.dims[1], b.full(&shape, 0)?);
    let step = |b: &Builder, count: Value, inputs: &[Value], filled: Value| {
        let index = if downwards { count } else { b.sub(b.scalar(I32, rows as i64 - 1)?, count)? };
        let zero = b.scalar(I32, 0)?;
        let row = b.reshape(next_row(b, index, inputs, filled)?, &[shape.dims[0], 1, shape.dims[2]])?;
        b.dynamic_update_slice(filled, row, &[zero, index, zero])
    };
    if rows <= UNROLLED_ROWS {
        return (0..rows).try_fold(zeros, |filled, count| step(b, b.scalar(I32, count as i64)?, inputs, filled));
    }
    let state = repeat(b, rows, &[&[zeros], inputs].concat(), |b, count, state| {
        let (filled, inputs) = (state[0], &state[1..]);
        Ok([&[step(b, count, inputs, filled)?], inputs].concat())
    })?;
    Ok(state[0])
}

/// `a x = sides`, for triangular `a`.
#[derive(Clone, Copy)]
struct System {
    lower: bool,
    unit_diagonal: bool,
}

impl System {
    fn solve(self, b: &Builder, a: Value, sides: Value, halvings: usize) -> Result<Value> {
        let Some([top, bottom]) = halves(b.dims(a)[1], halvings) else {
            return fill_rows(b, &[a, sides], self.lower, &|b, index, inputs, x| self.next_row(b, index, inputs, x));
        };
        let (first, second) = if self.lower { (top, bottom) } else { (bottom, top) };
        let early =
            self.solve(b, block(b, a, &first, &first)?, b.slice_along(sides, 1, first.clone())?, halvings - 1)?;
        let rest = subtract_product(b, b.slice_along(sides, 1, second.clone())?, block(b, a, &second, &first)?, early)?;
        let late = self.solve(b, block(b, a, &second, &second)?, rest, halvings - 1)?;
        b.concatenate(&if self.lower { [early, late] } else { [late, early] }, 1)
    }

    fn next_row(self, b: &Builder, index: Value, inputs: &[Value], x: Value) -> Result<Value> {
        let coefficients = pick(b, inputs[0], 1, index)?;
        let columns = positions(b, coefficients, 1)?;
        let known = if self.lower { columns.lt(index) } else { columns.gt(index) }.select(b.term(coefficients), 0);
        let rest = b.sub(pick(b, inputs[1], 1, index)?, combine_rows(b, known.value()?, x)?)?;
        if self.unit_diagonal {
            return Ok(rest);
        }
        b.div(rest, b.broadcast(pick(b, coefficients, 1, index)?, &b.dims(rest), &[0])?)
    }
}

/// The upper factor, from the upper triangle; NaN if a pivot is not positive.
fn cholesky(b: &Builder, a: Value) -> Result<Value> {
    let factor = b.term(factor(b, a, MAX_HALVINGS - 1)?);
    let (rows, columns) = (positions(b, a, 1)?, positions(b, a, 2)?);
    let sound = (rows.ne(columns) | factor.real().gt(0.0)).value()?;
    let definite = b.broadcast(b.reduce(BinaryOp::And, sound, b.scalar(Bool, 1)?, &[1, 2])?, &b.dims(a), &[0])?;
    (rows.gt(columns) | definite).select(factor, factor.constant(1.0) * f64::NAN).value()
}

fn factor(b: &Builder, a: Value, halvings: usize) -> Result<Value> {
    let Some([top, bottom]) = halves(b.dims(a)[1], halvings) else { return fill_rows(b, &[a], true, &next_factor_row) };
    let adjoint = |x: Value| conjugate(b, transposed_if(b, true, x)?);
    let first = factor(b, block(b, a, &top, &top)?, halvings - 1)?;
    let system = System { lower: true, unit_diagonal: false };
    let beside = system.solve(b, adjoint(first)?, block(b, a, &top, &bottom)?, halvings - 1)?;
    let rest = subtract_product(b, block(b, a, &bottom, &bottom)?, adjoint(beside)?, beside)?;
    let lower_rows = [b.full_like(block(b, a, &bottom, &top)?, 0)?, factor(b, rest, halvings - 1)?];
    b.concatenate(&[b.concatenate(&[first, beside], 2)?, b.concatenate(&lower_rows, 2)?], 1)
}

fn next_factor_row(b: &Builder, index: Value, inputs: &[Value], factor: Value) -> Result<Value> {
    let above = conjugate(b, pick(b, factor, 2, index)?)?;
    let rest = b.sub(pick(b, inputs[0], 1, index)?, combine_rows(b, above, factor)?)?;
    let pivot = b.term(pick(b, rest, 1, index)?).real().sqrt().convert(b.element(rest));
    let (pivot, columns) = (b.term(b.broadcast(pivot.value()?, &b.dims(rest), &[0])?), positions(b, rest, 1)?);
    columns.gt(index).select(b.term(rest) / pivot, columns.eq(index).select(pivot, 0)).value()
}
