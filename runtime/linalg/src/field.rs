//! Real and complex numbers under one name, and matrices of them.

use faer::traits::ComplexField;
use faer::{ColMut, Mat, MatMut, MatRef, c64};
use num_complex::ComplexFloat;

use crate::Matrix;
use crate::scaling::unit_of;

pub trait Field: ComplexField<Real = f64> + ComplexFloat<Real = f64> + From<f64> {
    /// A real field drops the imaginary part.
    fn narrowed(number: c64) -> Self;

    fn times(self, factor: f64) -> Self;

    /// A quotient that does not overflow or underflow on the way, as `/` of complex numbers does.
    fn over(self, divisor: Self) -> Self;

    fn larger_part(self) -> f64 {
        self.re().abs().max(self.im().abs())
    }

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

    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }
}

impl Field for c64 {
    fn narrowed(number: c64) -> Self {
        number
    }

    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        let [above, below] = [self, divisor].map(|number| unit_of(number.larger_part()));
        (self / above) / (divisor / below) * (above / below)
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

/// The first `N` columns of a column-major matrix.
pub fn columns<T, const N: usize>(a: MatMut<'_, T>) -> [&mut [T]; N] {
    let mut columns = a.col_iter_mut().flat_map(ColMut::try_as_col_major_mut);
    std::array::from_fn(|_| columns.next().expect("a contiguous column").as_slice_mut())
}

pub fn with_columns_in_order<T: Field>(a: MatRef<T>, order: &[usize]) -> Mat<T> {
    Mat::from_fn(a.nrows(), order.len(), |row, column| a[(row, order[column])])
}
