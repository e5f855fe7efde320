//! Products, factorisations and Fourier transforms.

use luffer_hlo::{BinaryOp, Builder, Dims, FftKind, MatrixForm, PadDimension, Result, TriangularSolve, Value};
use luffer_hlo::{compose, ensure};

use super::diagonal::{identity_like, main_diagonal};
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    use FftKind::*;
    let mut ops = vec![
        op("MatMul", matrix_product),
        op("BatchMatMul", batch_product),
        op("BatchMatMulV2", batch_product),
        op("BatchMatMulV3", batch_product),
        op("Einsum", |cx| einsum(cx, cx.attrs.require("equation")?, &cx.all_inputs()?)),
        op("Cross", cross_product),
        op("Cholesky", |cx| cx.apply(luffer_hlo::Op::Cholesky { lower: true }, &[cx.input(0)?])),
        op("MatrixTriangularSolve", solve_triangular),
        op("MatrixSolve", |cx| solve(cx, cx.input(1)?)),
        op("MatrixInverse", |cx| solve(cx, identity_like(cx, cx.input_shape(0)?)?)),
        op("MatrixDeterminant", determinant),
        op("LogMatrixDeterminant", log_determinant).outputs(&["sign", "log_abs_determinant"]),
        op("Qr", qr).outputs(&["q", "r"]),
    ];
    for (kind, names) in [
        (Forward, ["FFT", "FFT2D", "FFT3D"]),
        (Inverse, ["IFFT", "IFFT2D", "IFFT3D"]),
        (RealForward, ["RFFT", "RFFT2D", "RFFT3D"]),
        (RealInverse, ["IRFFT", "IRFFT2D", "IRFFT3D"]),
    ] {
        ops.extend((1..).zip(names).map(|(rank, name)| op(name, move |cx| fourier(cx, kind, rank)).constants(&[1])));
    }
    ops
}

fn matrix_product(cx: &Context) -> Result<Value> {
    let operand = |index, flag| {
        dims_of::<2>(cx, cx.input(index)?)?;
        transpose_matrices(cx, cx.input(index)?, cx.attrs.or(flag, false)?)
    };
    matmul(cx, operand(0, "transpose_a")?, operand(1, "transpose_b")?)
}

/// Matrices, or their conjugate transposes if the attribute says so.
fn matrices(cx: &Context, index: usize, adjoint: &str) -> Result<Value> {
    let x = cx.input(index)?;
    dims_from_rank(cx, x, 2)?;
    if cx.attrs.or(adjoint, false)? { compose::conjugate(cx, transpose_matrices(cx, x, true)?) } else { Ok(x) }
}

fn batch_product(cx: &Context) -> Result<Value> {
    let (lhs, rhs) = (matrices(cx, 0, "adj_x")?, matrices(cx, 1, "adj_y")?);
    matmul_as(cx, lhs, rhs, cx.attrs.or("Tout", cx.element(lhs))?)
}

fn cross_product(cx: &Context) -> Result<Value> {
    let [x, y] = cx.inputs()?;
    let last = axis(-1, cx.rank(x))?;
    ensure!(
        cx.dims(x)[last] == 3 && cx.dims(y) == cx.dims(x),
        "expected vectors of 3, found {} and {}",
        cx.shape(x),
        cx.shape(y)
    );
    let term = |i: usize, j: usize| cx.mul(pick(cx, x, last, i % 3)?, pick(cx, y, last, j % 3)?);
    let component = |i: usize| cx.sub(term(i + 1, i + 2)?, term(i + 2, i + 1)?);
    stack(cx, &[component(0)?, component(1)?, component(2)?], last)
}

fn triangular_solve(b: &Builder, matrix: Value, rhs: Value, lower: bool, form: MatrixForm) -> Result<Value> {
    let solve = TriangularSolve { left_side: true, lower, unit_diagonal: false, form };
    b.apply(luffer_hlo::Op::TriangularSolve(solve), &[matrix, rhs])
}

fn solve_triangular(cx: &Context) -> Result<Value> {
    let operands: [Value; 2] = cx.inputs()?;
    let dims = [dims_from_rank(cx, operands[0], 2)?, dims_from_rank(cx, operands[1], 2)?];
    let [left, right] = dims.each_ref().map(|dims| dims.split_at(dims.len() - 2));
    let batch = broadcast_dims(left.0, right.0)?;
    let (matrix, rhs) = (
        broadcast_to(cx, operands[0], &[&batch, left.1].concat())?,
        broadcast_to(cx, operands[1], &[&batch, right.1].concat())?,
    );
    let form = if cx.attrs.or("adjoint", false)? { MatrixForm::Adjoint } else { MatrixForm::Plain };
    triangular_solve(cx, matrix, rhs, cx.attrs.or("lower", true)?, form)
}

/// The last axis of square matrices, and their size.
fn square(b: &Builder, x: Value) -> Result<(usize, usize)> {
    let dims = dims_from_rank(b, x, 2)?;
    let last = dims.len() - 1;
    ensure!(dims[last - 1] == dims[last], "expected square matrices, found {}", b.shape(x));
    Ok((last, dims[last]))
}

/// Eliminating in the matrix and the right-hand side together leaves a triangular system.
fn solve(cx: &Context, rhs: Value) -> Result<Value> {
    let matrix = matrices(cx, 0, "adjoint")?;
    let (last, size) = square(cx, matrix)?;
    let (eliminated, _) = compose::lu(cx, cx.concatenate(&[matrix, rhs], last)?)?;
    let parts = split(cx, eliminated, last, &[size, cx.dims(rhs)[last]])?;
    triangular_solve(cx, parts[0], parts[1], false, MatrixForm::Plain)
}

/// The numbers whose product is the determinant, and their axis.
fn determinant_factors(cx: &Context) -> Result<(Value, usize)> {
    let (last, _) = square(cx, cx.input(0)?)?;
    let (factors, pivots) = compose::lu(cx, cx.input(0)?)?;
    let (diagonal, is_swapped) = (main_diagonal(cx, factors)?, cx.ne(pivots, cx.iota(cx.shape(pivots), last - 1)?)?);
    Ok((cx.select(is_swapped, cx.neg(diagonal)?, diagonal)?, last - 1))
}

fn determinant(cx: &Context) -> Result<Value> {
    let (factors, along) = determinant_factors(cx)?;
    reduce(cx, BinaryOp::Mul, factors, &[along])
}

fn log_determinant(cx: &Context) -> Result<[Value; 2]> {
    let (factors, along) = determinant_factors(cx)?;
    let logarithm = sum(cx, cx.log(cx.abs(factors)?)?, &[along])?;
    Ok([reduce(cx, BinaryOp::Mul, cx.sign(factors)?, &[along])?, cx.convert(logarithm, cx.element(factors))?])
}

fn with_size(b: &Builder, x: Value, axis: usize, size: usize) -> Result<Value> {
    let high = size as i64 - b.dims(x)[axis] as i64;
    pad_along(b, x, number(b, x, 0)?, axis, PadDimension { high, ..PadDimension::default() })
}

fn qr(cx: &Context) -> Result<[Value; 2]> {
    let dims = dims_from_rank(cx, cx.input(0)?, 2)?;
    let (last, (packed, scales)) = (dims.len() - 1, compose::qr(cx, cx.input(0)?)?);
    let inner = if cx.attrs.or("full_matrices", false)? { dims[last - 1] } else { dims[last - 1].min(dims[last]) };
    let upper = keep_where(cx, cx.term(diagonal_offsets(cx, &dims)?).ge(0).value()?, packed)?;
    Ok([
        compose::householder_product(cx, with_size(cx, packed, last, inner)?, scales)?,
        with_size(cx, upper, last - 1, inner)?,
    ])
}

/// A real transform crops its input, or pads it with zeros, to fit the lengths that it is given.
fn fourier(cx: &Context, kind: FftKind, rank: usize) -> Result<Value> {
    let mut x = cx.input(0)?;
    let dims = dims_from_rank(cx, x, rank)?;
    let lengths: Dims =
        cx.optional_ints(1)?.map_or_else(|| Ok(dims[dims.len() - rank..].into()), |lengths| sizes(&lengths))?;
    check_count("lengths", rank, lengths.len())?;
    for (axis, &length) in (dims.len() - rank..).zip(&lengths) {
        let is_halved = kind == FftKind::RealInverse && axis + 1 == dims.len();
        x = with_size(cx, x, axis, if is_halved { length / 2 + 1 } else { length })?;
    }
    cx.apply(luffer_hlo::Op::Fft { kind, lengths }, &[x])
}
