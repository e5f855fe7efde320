//! Real and complex numbers under one name, and matrices of them.

use faer::traits::ComplexField;
use faer::{ColMut, Mat, MatMut, MatRef, c32, c64};
use num_complex::ComplexFloat;

use crate::Matrix;
use crate::scaling::unit_of;

/// A real or complex number of single or double precision.
pub trait Number: ComplexField + ComplexFloat {
    /// The same in double precision.
    type Wide: Field;

    fn to_c64(self) -> c64;

    /// A real type drops the imaginary part.
    fn from_c64(number: c64) -> Self;

    /// Lends `change` the numbers in double precision.
    fn in_wide(numbers: &mut [Self], change: fn(&mut [Self::Wide]) -> Self::Wide) -> Self;

    fn cast<U: Number>(self) -> U {
        U::from_c64(self.to_c64())
    }
}

macro_rules! numbers {
    ($($type:ty: $wide:ty, $to:expr, $from:expr, $in_wide:expr;)*) => {$(
        impl Number for $type {
            type Wide = $wide;

            #[inline]
            fn to_c64(self) -> c64 {
                $to(self)
            }

            #[inline]
            fn from_c64(number: c64) -> Self {
                $from(number)
            }

            fn in_wide(numbers: &mut [Self], change: fn(&mut [$wide]) -> $wide) -> Self {
                $in_wide(numbers, change)
            }
        }
    )*};
}

numbers! {
    f32: f64, |x: f32| f64::from(x).into(), |z: c64| z.re as f32, in_a_copy;
    f64: f64, c64::from, |z: c64| z.re, in_place;
    c32: c64, |z: c32| c64::new(z.re.into(), z.im.into()), |z: c64| c32::new(z.re as f32, z.im as f32), in_a_copy;
    c64: c64, c64::from, c64::from, in_place;
}

fn in_place<T>(numbers: &mut [T], change: fn(&mut [T]) -> T) -> T {
    change(numbers)
}

fn in_a_copy<T: Number>(numbers: &mut [T], change: fn(&mut [T::Wide]) -> T::Wide) -> T {
    let mut wide: Vec<T::Wide> = numbers.iter().map(|x| x.cast()).collect();
    let result = change(&mut wide);
    numbers.iter_mut().zip(wide).for_each(|(narrow, wide)| *narrow = wide.cast());
    result.cast()
}

/// One of double precision.
pub trait Field: Number + ComplexField<Real = f64> + ComplexFloat<Real = f64> + From<f64> + 'static {
    fn times(self, factor: f64) -> Self;

    /// A quotient that does not overflow or underflow on the way, as `/` of complex numbers does.
    fn over(self, divisor: Self) -> Self;

    fn larger_part(self) -> f64 {
        self.re().abs().max(self.im().abs())
    }

    fn real(number: f64) -> Self {
        Self::from_c64(number.into())
    }

    fn parts(numbers: impl IntoIterator<Item = Self>) -> Vec<f64> {
        let count = if Self::IS_REAL { 1 } else { 2 };
        numbers.into_iter().flat_map(|number| [number.re(), number.im()].into_iter().take(count)).collect()
    }
}

impl Field for f64 {
    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }
}

impl Field for c64 {
    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        let [above, below] = [self, divisor].map(|number| unit_of(number.larger_part()));
        (self / above) / (divisor / below) * (above / below)
    }
}

/// The side of the squares in which a matrix is transposed, so that both sides use whole cache lines.
const SQUARE: usize = 16;

pub fn for_each_place((rows, columns): (usize, usize), mut visit: impl FnMut(usize, usize)) {
    for (top, left) in
        (0..rows).step_by(SQUARE).flat_map(|top| (0..columns).step_by(SQUARE).map(move |left| (top, left)))
    {
        for column in left..columns.min(left + SQUARE) {
            (top..rows.min(top + SQUARE)).for_each(|row| visit(row, column));
        }
    }
}

pub fn read<T: Field>(Matrix { rows, columns, parts }: Matrix) -> Mat<T> {
    let mut a = Mat::zeros(rows, columns);
    for_each_place(a.shape(), |row, column| {
        let at = row * columns + column;
        a[(row, column)] =
            if T::IS_REAL { T::real(parts[at]) } else { T::from_c64(c64::new(parts[2 * at], parts[2 * at + 1])) };
    });
    a
}

/// The parts of a matrix in row-major order.
pub fn numbers<T: Field>(a: &Mat<T>) -> Vec<f64> {
    let width = if T::IS_REAL { 1 } else { 2 };
    let mut parts = vec![0.0; width * a.nrows() * a.ncols()];
    for_each_place(a.shape(), |row, column| {
        let number = a[(row, column)];
        parts[width * (row * a.ncols() + column)..][..width].copy_from_slice(&[number.re(), number.im()][..width]);
    });
    parts
}

pub fn adjoint<T: Number>(a: MatRef<T>) -> Mat<T> {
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
