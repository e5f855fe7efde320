//! Cholesky factors and triangular solves, computed in f64 or its complex.

use bytemuck::cast_slice_mut;
use num_complex::{Complex64, ComplexFloat};

use super::buffer::writable;
use super::number::Number;
use crate::{BinaryOp, Element, MatrixForm, Result, Tensor, TriangularSolve};

trait Field: ComplexFloat<Real = f64> + From<f64> + Number + Element {
    fn real(value: f64) -> Self {
        value.into()
    }

    /// The evaluator's division, which does not overflow on the way.
    fn over(self, divisor: Self) -> Self {
        let mut quotient = [self];
        Self::binary(BinaryOp::Div, Self::TYPE, &mut quotient, &[divisor]);
        quotient[0]
    }
}

impl Field for f64 {}
impl Field for Complex64 {}

/// Lets `work` change a copy of `x` in the type `T`.
fn in_field<T: Field>(x: &Tensor, work: impl FnOnce(&mut [T])) -> Result<Tensor> {
    let wide = x.convert(T::TYPE)?;
    let mut copy = super::buffer::zeros(wide.shape())?;
    let bytes = writable(&mut copy)?;
    bytes.copy_from_slice(wide.bytes());
    work(cast_slice_mut(bytes));
    copy.convert(x.element())
}

pub(super) fn cholesky(a: &Tensor, lower: bool) -> Result<Tensor> {
    if a.element().is_complex() { cholesky_in::<Complex64>(a, lower) } else { cholesky_in::<f64>(a, lower) }
}

fn cholesky_in<T: Field>(a: &Tensor, lower: bool) -> Result<Tensor> {
    let n = a.dims()[a.dims().len() - 1];
    let at = |row: usize, column: usize| if lower { row * n + column } else { column * n + row };
    let triangle = || (0..n).flat_map(|row| (0..=row).map(move |column| (row, column)));
    in_field(a, |matrices: &mut [T]| {
        for a in matrices.chunks_mut(n * n) {
            let mut definite = true;
            for (row, column) in triangle() {
                let rest =
                    (0..column).fold(a[at(row, column)], |rest, k| rest - a[at(row, k)] * a[at(column, k)].conj());
                a[at(column, row)] = T::zero();
                a[at(row, column)] =
                    if row == column { T::real(rest.re().sqrt()) } else { rest.over(a[at(column, column)]) };
                definite &= row != column || rest.re() > 0.0;
            }
            if !definite {
                triangle().for_each(|(row, column)| a[at(row, column)] = T::one() * T::real(f64::NAN));
            }
        }
    })
}

pub(super) fn triangular_solve(a: &Tensor, b: &Tensor, solve: TriangularSolve) -> Result<Tensor> {
    if a.element().is_complex() { solve_in::<Complex64>(a, b, solve) } else { solve_in::<f64>(a, b, solve) }
}

fn solve_in<T: Field>(a: &Tensor, b: &Tensor, solve: TriangularSolve) -> Result<Tensor> {
    let rank = a.dims().len();
    let (n, size) = (a.dims()[rank - 1], b.dims()[rank - 2] * b.dims()[rank - 1]);
    // `x a = b` is `aᵀ xᵀ = bᵀ`.
    let transposed = (solve.form == MatrixForm::Plain) != solve.left_side;
    let at = |unknown: usize, system: usize| {
        if solve.left_side { unknown * (size / n) + system } else { system * n + unknown }
    };
    let nth = |step: usize| if solve.lower != transposed { step } else { n - 1 - step };
    let a = a.convert(T::TYPE)?;
    in_field(b, |solutions: &mut [T]| {
        for (a, x) in a.view::<T>().chunks(n * n).zip(solutions.chunks_mut(size)) {
            let coefficient = |row: usize, column: usize| {
                let value = a[if transposed { column * n + row } else { row * n + column }];
                if solve.form == MatrixForm::Adjoint { value.conj() } else { value }
            };
            for (step, system) in (0..n).flat_map(|step| (0..size / n).map(move |system| (step, system))) {
                let row = nth(step);
                let rest = (0..step)
                    .map(nth)
                    .fold(x[at(row, system)], |rest, k| rest - coefficient(row, k) * x[at(k, system)]);
                x[at(row, system)] = if solve.unit_diagonal { rest } else { rest.over(coefficient(row, row)) };
            }
        }
    })
}
