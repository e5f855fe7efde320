//! Keeping clear of overflow and underflow. Every scale is a power of two, so it changes no digit.

use std::ops::Range;

use faer::prelude::*;

use crate::field::Field;

/// Sizes that can be squared and summed with no harm from overflow or underflow.
pub const SQUARABLE: Range<f64> = 1e-140..1e140;

/// Below this size, a number's rounding errors are subnormal. Beside a matrix [in range](bring_into_range) it is
/// nothing.
pub const TINY: f64 = f64::MIN_POSITIVE / f64::EPSILON;

/// The power of two at or below `size`, or the least normal number. Its reciprocal is exact.
pub fn unit_of(size: f64) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    f64::from_bits(size.to_bits() & EXPONENT).max(f64::MIN_POSITIVE)
}

/// Multiplies every element by `factor`.
pub fn scale<T: Field>(a: MatMut<T>, factor: f64) {
    a.col_iter_mut().flat_map(|column| column.iter_mut()).for_each(|x| *x = x.times(factor));
}

/// Divides `a` by a unit that leaves its largest part between 1 and 2, and gives that unit.
pub fn normalize<T: Field>(a: MatMut<T>) -> f64 {
    let unit = unit_of(a.rb().norm_max());
    scale(a, 1.0 / unit);
    unit
}

/// Like [`normalize`], but shrinks `a` only until it is squarable, since that may cost its small elements.
pub fn bring_into_range<T: Field>(a: MatMut<T>) -> f64 {
    let largest = unit_of(a.rb().norm_max());
    let unit = largest / largest.clamp(1.0, unit_of(1e120));
    scale(a, 1.0 / unit);
    unit
}

/// The Euclidean norm. `faer`'s takes subnormal elements for zeros.
pub fn length<T: Field>(x: ColRef<T>) -> f64 {
    let length = x.norm_l2();
    if length >= TINY {
        return length;
    }
    let mut copy = x.to_owned();
    normalize(copy.as_mat_mut()) * copy.norm_l2()
}
