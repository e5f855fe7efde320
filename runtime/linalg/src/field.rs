//! Real and complex numbers under one name, and matrices of them.

use faer::traits::ComplexField;
use faer::{Mat, MatRef, c64};
use num_complex::ComplexFloat;

use crate::Matrix;

pub trait Field: ComplexField<Real = f64> + ComplexFloat<Real = f64> + From<f64> {
    /// A real field drops the imaginary part.
    fn narrowed(number: c64) -> Self;

    fn widened(self) -> c64 {
        c64::new(self.re(), self.im())
    }

    fn real(number: f64) -> Self {
        Self::narrowed(number.into())
    }

    fn parts(numbers: impl IntoIterator<Item = Self>) -> Vec<f64> {
        let count = if Self::IS_REAL { 1 } else { 2 };
        numbers.into_iter().flat_map(|number| [number.re(), number.im()].into_iter().take(count)).collect()
    }
}

impl Field for f64 {
    fn narrowed(number: c64) -> Self {
        number.re
    }
}

impl Field for c64 {
    fn narrowed(number: c64) -> Self {
        number
    }
}

pub fn read<T: Field>(Matrix { rows, columns, parts }: Matrix) -> Mat<T> {
    Mat::from_fn(rows, columns, |row, column| match row * columns + column {
        at if T::IS_REAL => T::real(parts[at]),
        at => T::narrowed(c64::new(parts[2 * at], parts[2 * at + 1])),
    })
}

/// The parts of a matrix in row-major order.
pub fn numbers<T: Field>(a: &Mat<T>) -> Vec<f64> {
    T::parts(a.row_iter().flat_map(|row| row.iter().copied()))
}

pub fn adjoint<T: Field>(a: MatRef<T>) -> Mat<T> {
    Mat::from_fn(a.ncols(), a.nrows(), |row, column| a[(column, row)].conj())
}

/// The whole matrix that one triangle of `a` stands for.
pub fn self_adjoint<T: Field>(a: MatRef<T>, lower: bool) -> Mat<T> {
    Mat::from_fn(a.nrows(), a.ncols(), |row, column| match row > column {
        _ if row == column => T::real(a[(row, row)].re()),
        is_below if is_below == lower => a[(row, column)],
        _ => a[(column, row)].conj(),
    })
}

/// Multiplies every element by `factor`.
pub fn scale<T: Field>(a: faer::MatMut<T>, factor: T) {
    a.col_iter_mut().flat_map(|column| column.iter_mut()).for_each(|x| *x *= factor);
}

/// Divides `a` by a power of two near its largest element, and gives that. `None` if an element is not finite.
pub fn normalize<T: Field>(a: &mut Mat<T>) -> Option<f64> {
    const EXPONENT: u64 = 0x7ff << 52;
    let unit = f64::from_bits(a.norm_max().to_bits() & EXPONENT).max(f64::MIN_POSITIVE);
    a.is_all_finite().then(|| scale(a.as_mut(), T::real(1.0 / unit))).map(|()| unit)
}
