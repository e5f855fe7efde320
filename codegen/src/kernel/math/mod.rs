//! Elementary functions of `f32` and `f64`, scalars and vectors, written once in the kernel IR.
//!
//! Each holds for every input: subnormals are kept, and NaNs, infinities and signed zeros follow C's rules. A lane's
//! result depends neither on the other lanes nor on whether it is in a vector. Error bounds are in units in the last
//! place (ulp) of the exact result, on every target; the tests hold each function to its own.

mod coefficients;
mod exponential;
mod logarithm;
mod number;
mod pair;
mod remainder;
#[cfg(test)]
mod tests;
mod trigonometric;

use number::Number;

use super::{Builder, Value};

macro_rules! functions {
    ($($(#[$doc:meta])* $module:ident::$name:ident($x:ident $(, $y:ident)?);)*) => {$(
        $(#[$doc])*
        pub fn $name(b: &Builder, $x: Value $(, $y: Value)?) -> Value {
            $(let ($x, $y) = (b.widen_like($x, $y), b.widen_like($y, $x));)?
            $module::$name(Number { b, value: $x } $(, Number { b, value: $y })?).value
        }
    )*};
}

functions! {
    /// Within 1.25 ulp.
    exponential::exp(x);
    /// Within 1.25 ulp.
    exponential::expm1(x);
    /// `1 / (1 + exp(-x))`, within 3 ulp.
    exponential::logistic(x);
    /// Within 3 ulp, and never beyond ±1.
    exponential::tanh(x);
    /// Within 2.5 ulp, and never beyond ±1.
    exponential::erf(x);
    /// Within 1.5 ulp.
    logarithm::log(x);
    /// Within 1.5 ulp.
    logarithm::log1p(x);
    /// Within 1 ulp, and exact where the result is a float.
    logarithm::pow(x, y);
    /// Within 0.51 ulp.
    logarithm::cbrt(x);
    /// Within 1.5 ulp.
    logarithm::rsqrt(x);
    /// Within 1 ulp. This and the next two branch to a slow path beyond 2^17 (`f32`) or 2^40 (`f64`).
    trigonometric::sin(x);
    /// Within 1 ulp.
    trigonometric::cos(x);
    /// Within 1.5 ulp.
    trigonometric::tan(x);
    /// Within 2 ulp.
    trigonometric::atan2(y, x);
    /// C's `fmod`, exactly. It loops for as long as a lane's quotient has digits left.
    remainder::rem(x, y);
}
