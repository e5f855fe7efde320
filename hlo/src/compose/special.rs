//! The error function's relatives, and a Bessel function.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::formula::{chebyshev, real_formula};
use super::series;
use crate::{Builder, Result, Value};

/// Within 6 ulps, far into the tail.
pub fn erfc(b: &Builder, x: Value) -> Result<Value> {
    let erfc = |x| {
        real_formula(b, [x], |[x]| {
            // Past 28 the result is 0 in every type.
            let size = x.abs().min(28.0);
            // The upper half of the significand has an exact square, which tells what rounding took from the whole's.
            let upper = (size.bits() & (-1_i64 << if x.element().bits() == 64 { 27 } else { 12 })).bitcast(x.element());
            let square = size * size;
            let lost = (upper * upper - square) + (size - upper) * (size + upper);
            let scaled = chebyshev((size - 3.0) / (size + 3.0), series::ERFC) / (1.0 + 2.0 * size);
            let tail = (scaled - scaled * lost) * (-square).exp();
            x.lt(0.0).select(2.0 - tail, tail)
        })
    };
    b.with_slope(x, erfc, |x, _| -FRAC_2_SQRT_PI * (-(x * x)).exp())
}

/// Within 6 ulps. As in Giles's "Approximating the erfinv function", it is nearly linear in `-log(1 - x²)` or its root.
pub fn erf_inv(b: &Builder, x: Value) -> Result<Value> {
    let erf_inv = |x| {
        real_formula(b, [x], |[x]| {
            let w = -((1.0 - x) * (1.0 + x)).log();
            let center = chebyshev(0.5 * w - 1.0, series::ERF_INV_CENTER);
            let root = w.sqrt();
            let tail = chebyshev(6.0 / root - 2.0, series::ERF_INV_TAIL) * root;
            x * w.lt(4.0).select(center, tail).abs()
        })
    };
    b.with_slope(x, erf_inv, |_, y| (y * y).exp() / FRAC_2_SQRT_PI)
}

/// `exp(-|x|) I₁(x)`, within 16 ulps.
pub fn bessel_i1e(b: &Builder, x: Value) -> Result<Value> {
    real_formula(b, [x], |[x]| {
        let size = x.abs();
        let near = chebyshev(0.25 * size - 1.0, series::BESSEL_I1E_NEAR) * size / (1.0 + size);
        let far = chebyshev(16.0 / size - 1.0, series::BESSEL_I1E_FAR) / size.sqrt();
        size.le(8.0).select(near, far).copysign(x)
    })
}
