//! Matrix products and factorisations.

use luffer_hlo::{BinaryOp, Builder, MatrixForm, Result, TriangularSolve, Value};
use luffer_hlo::{CustomCall, ElementType, Shape, Values, compose, ensure, unsupported};

use super::diagonal::identity_like;
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("MatMul", matrix_product),
        op("BatchMatMul", batch_product),
        op("BatchMatMulV2", batch_product),
        op("BatchMatMulV3", batch_product),
        op("Einsum", |cx| einsum(cx, cx.attrs.require("equation")?, &cx.all_inputs()?)),
        op("Cross", cross_product),
        op("Cholesky", |cx| cx.apply(luffer_hlo::Op::Cholesky { lower: true }, &[cx.input(0)?])),
        op("MatrixTriangularSolve", solve_triangular),
        op("MatrixSolve", |cx| solve(cx, matrices(cx, 0, "adjoint")?, cx.input(1)?)),
        op("MatrixInverse", |cx| solve(cx, matrices(cx, 0, "adjoint")?, identity_like(cx, cx.input_shape(0)?)?)),
        op("MatrixDeterminant", |cx| widened(cx, cx.input(0)?, |x| determinant(cx, x))),
        op("LogMatrixDeterminant", log_determinant).outputs(&["sign", "log_abs_determinant"]),
        op("MatrixSolveLs", least_squares),
        op("Lu", lu).outputs(&["lu", "p"]),
        op("SelfAdjointEigV2", eigen).outputs(&["e", "v"]),
        op("Svd", singular_values).outputs(&["s", "u", "v"]),
        op("Qr", qr).outputs(&["q", "r"]),
    ]
}

fn matrix_product(cx: &Context) -> Result<Value> {
    let operand = |index, flag| {
        sizes_of::<2>(cx, cx.input(index)?)?;
        transpose_matrices(cx, cx.input(index)?, cx.attrs.or(flag, false)?)
    };
    matmul(cx, operand(0, "transpose_a")?, operand(1, "transpose_b")?)
}

fn conjugate_transpose(b: &Builder, x: Value) -> Result<Value> {
    compose::conjugate(b, transpose_matrices(b, x, true)?)
}

/// Matrices, or their conjugate transposes if the attribute says so.
fn matrices(cx: &Context, index: usize, adjoint: &str) -> Result<Value> {
    let x = cx.input(index)?;
    rank_from(cx, x, 2)?;
    if cx.attrs.or(adjoint, false)? { conjugate_transpose(cx, x) } else { Ok(x) }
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
    let dims = [sizes_from_rank(cx, operands[0], 2)?, sizes_from_rank(cx, operands[1], 2)?];
    let [left, right] = dims.each_ref().map(|dims| dims.split_at(dims.len() - 2));
    let batch = broadcast_sizes(cx, left.0, right.0)?;
    let matrix = broadcast_to(cx, operands[0], &[&batch[..], left.1].concat())?;
    let rhs = broadcast_to(cx, operands[1], &[&batch[..], right.1].concat())?;
    let form = if cx.attrs.or("adjoint", false)? { MatrixForm::Adjoint } else { MatrixForm::Plain };
    triangular_solve(cx, matrix, rhs, cx.attrs.or("lower", true)?, form)
}

/// Eliminating in the matrix and the right-hand side together leaves a triangular system.
fn solve(b: &Builder, matrix: Value, rhs: Value) -> Result<Value> {
    let (last, size) = square(b, matrix)?;
    let (eliminated, _) = compose::lu(b, b.concatenate(&[matrix, rhs], last)?)?;
    let parts = split(b, eliminated, last, &[size, b.dims(rhs)[last]])?;
    triangular_solve(b, parts[0], parts[1], false, MatrixForm::Plain)
}

/// By the normal equations, or else through the pseudo-inverse, which does without the regulariser.
fn least_squares(cx: &Context) -> Result<Value> {
    let [matrix, rhs, regularizer] = cx.inputs()?;
    let (adjoint, dims) = (conjugate_transpose(cx, matrix)?, cx.dims(matrix));
    let last = dims.len() - 1;
    if !cx.attrs.or("fast", true)? {
        let [sizes, left, right] = svd(cx, matrix, b'S')?;
        let epsilon = cx.element(sizes).float_format().map_or(0.0, |format| format.epsilon());
        let largest = cx.term(spread(cx, reduce(cx, BinaryOp::Max, sizes, &[last - 1])?, sizes, &[last - 1])?);
        let least = largest * epsilon * dims[last].max(dims[last - 1]) as f64;
        let inverses = cx.term(sizes).gt(least).select(1.0 / cx.term(sizes), 0.0);
        let projected = matmul(cx, conjugate_transpose(cx, left)?, rhs)?;
        let inverses = spread(cx, inverses.convert(cx.element(rhs)).value()?, projected, &[last])?;
        return matmul(cx, right, cx.mul(projected, inverses)?);
    }
    let damped =
        |gram| cx.add(gram, cx.mul(identity_like(cx, &cx.shape(gram))?, cx.convert(regularizer, cx.element(gram))?)?);
    if dims[last - 1] >= dims[last] {
        solve(cx, damped(matmul(cx, adjoint, matrix)?)?, matmul(cx, adjoint, rhs)?)
    } else {
        matmul(cx, adjoint, solve(cx, damped(matmul(cx, matrix, adjoint)?)?, rhs)?)
    }
}

/// The swaps, made in turn, give the permutation.
fn lu(cx: &Context) -> Result<[Value; 2]> {
    let ((last, size), (factors, swaps)) = (square(cx, cx.input(0)?)?, compose::lu(cx, cx.input(0)?)?);
    let state = compose::repeat(cx, size, &[cx.iota(cx.shape(swaps), last - 1)?, swaps], |b, step, state| {
        let places = b.term(b.iota(b.shape(state[0]), last - 1)?);
        let step = b.broadcast(step, &b.dims(state[0]), &[])?;
        let other = take_along(b, state[1], step, last - 1)?;
        let sources = places.eq(step).select(other, places.eq(other).select(step, places));
        Ok([take_along(b, state[0], sources.value()?, last - 1)?, state[1]])
    })?;
    Ok([factors, cx.convert(state[0], cx.attrs.or("output_idx_type", ElementType::I32)?)?])
}

/// Calls the runtime's routine with the given names for real and for complex matrices. Each ends with a status.
fn lapack(b: &Builder, names: [&str; 2], option: String, x: Value, mut results: Vec<Shape>) -> Result<Values> {
    use ElementType::{C64, C128, F32, F64};
    let shape = b.shape(x);
    let letter =
        [(F32, 's'), (F64, 'd'), (C64, 'c'), (C128, 'z')].into_iter().find(|&(element, _)| element == shape.element);
    let (_, letter) = letter.ok_or_else(|| unsupported!("cannot factorise {shape}"))?;
    results.push(Shape::new(ElementType::I32, &shape.dims[..shape.rank() - 2]));
    let target = format!("lapack_{letter}{}_ffi", names[usize::from(shape.element.is_complex())]);
    let call = CustomCall { target, config: option.into_bytes(), results, has_effects: false };
    b.push(luffer_hlo::Op::CustomCall(Box::new(call)), &[x])
}

fn eigen(cx: &Context) -> Result<[Value; 2]> {
    cx.attrs.ignore(&["compute_v"]);
    let (x, shape) = (cx.input(0)?, cx.input_shape(0)?);
    let values = Shape::new(shape.element.real(), &shape.dims[..square(cx, x)?.0]);
    let results = lapack(cx, ["syevd", "heevd"], format!("uplo={}", b'L'), x, vec![shape.clone(), values])?;
    Ok([cx.convert(results[1], shape.element)?, results[0]])
}

/// The singular values, and the left and right vectors: all of them in mode `A`, and as many as values in mode `S`.
fn svd(b: &Builder, x: Value, mode: u8) -> Result<[Value; 3]> {
    let (shape, dims) = (b.shape(x), dims_from_rank(b, x, 2)?);
    let (batch, rows, columns) = (&dims[..dims.len() - 2], dims[dims.len() - 2], dims[dims.len() - 1]);
    let count = rows.min(columns);
    let batched = |dims: &[usize]| shape.with_dims(&[batch, dims].concat());
    let [left, right] = if mode == b'A' { [rows, columns] } else { [count; 2] };
    let values = batched(&[count]).with_element(shape.element.real());
    let shapes = vec![shape.clone(), values, batched(&[rows, left]), batched(&[right, columns])];
    let results = lapack(b, ["gesdd"; 2], format!("mode={mode}"), x, shapes)?;
    Ok([results[1], results[2], conjugate_transpose(b, results[3])?])
}

fn singular_values(cx: &Context) -> Result<[Value; 3]> {
    cx.attrs.ignore(&["compute_uv"]);
    let [values, left, right] = svd(cx, cx.input(0)?, if cx.attrs.or("full_matrices", false)? { b'A' } else { b'S' })?;
    Ok([cx.convert(values, cx.element(left))?, left, right])
}

fn log_determinant(cx: &Context) -> Result<[Value; 2]> {
    let (factors, along) = determinant_factors(cx, cx.input(0)?)?;
    let logarithm = sum(cx, cx.log(cx.abs(factors)?)?, &[along])?;
    Ok([reduce(cx, BinaryOp::Mul, cx.sign(factors)?, &[along])?, cx.convert(logarithm, cx.element(factors))?])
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
