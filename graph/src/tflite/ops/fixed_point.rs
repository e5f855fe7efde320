//! The fixed-point arithmetic of TFLite's reference kernels, bit for bit.

use luffer_hlo::ElementType::{self, F32, F64, I32, I64};
use luffer_hlo::{Builder, Result, Tensor, Term, Value, ensure};

use crate::helpers::{along, rank_from};

/// The real number `mantissa * 2^(exponent - 31)`.
#[derive(Clone, Copy)]
pub struct Multiplier {
    pub mantissa: i64,
    pub exponent: i32,
}

impl Multiplier {
    pub fn new(real: f64) -> Result<Self> {
        ensure!((0.0..f64::from(1 << 30)).contains(&real), "its scales have the ratio {real}, which is out of range");
        let exponent = ((real.to_bits() >> 52) & 0x7ff) as i32 - 1022;
        let mantissa = (real * 2_f64.powi(31 - exponent.max(-64))).round() as i64;
        let (mantissa, exponent) = if mantissa == 1 << 31 { (1 << 30, exponent + 1) } else { (mantissa, exponent) };
        Ok(if exponent < -31 { Self { mantissa: 0, exponent: 0 } } else { Self { mantissa, exponent } })
    }

    /// The mantissa for values of 16 or 64 bits.
    pub fn short_mantissa(self) -> i64 {
        ((self.mantissa + (1 << 15)) >> 16).min(0x7fff)
    }
}

/// One number for all of `like`, or one for each position along its last axis.
pub fn per_channel<'b>(b: &'b Builder, numbers: Vec<f64>, element: ElementType, like: Value) -> Result<Term<'b>> {
    if let [first, rest @ ..] = &numbers[..]
        && rest.iter().all(|number| number == first)
    {
        return Ok(b.term(b.broadcast_like(b.constant(Tensor::scalar(*first).convert(element)?)?, like, &[])?));
    }
    Ok(b.term(along(b, b.constant(Tensor::vector(numbers).convert(element)?)?, like, rank_from(b, like, 1)? - 1)?))
}

/// Scales i32 or i64 sums, and gives whole numbers in some type. They are exact up to `bits` bits, and beyond that close.
///
/// The kernels round twice: `h = round(x * mantissa / 2^31)` with ties upwards, then `round(h / 2^shift)` with ties away
/// from zero. The first needs a product of 64 bits, which vectors lack. But the low 32 bits of `2 * x * mantissa` are
/// exactly what rounding takes away, so a float product less that fraction is near `h`, and rounds to it.
pub fn rescale(b: &Builder, sums: Value, multipliers: &[Multiplier], bits: i32) -> Result<Value> {
    let each = |element, number: &dyn Fn(Multiplier) -> f64| {
        per_channel(b, multipliers.iter().map(|&it| number(it)).collect(), element, sums)
    };
    if b.element(sums) == I64 {
        ensure!(multipliers.iter().all(|it| it.exponent < 8), "its scales have a ratio above 128");
        let product = b.term(sums) * each(I64, &|it| it.short_mantissa() as f64)?;
        return (product + each(I64, &|it| 2_f64.powi(14 - it.exponent))?)
            .shr_arithmetic(each(I64, &|it| f64::from(15 - it.exponent))?)
            .value();
    }
    let shift = |it: Multiplier| (-it.exponent).max(0);
    let is_narrow = multipliers.iter().all(|&it| shift(it) + bits <= 20);
    let (float, above_one) = if is_narrow { (F32, 1.0 + 2_f64.powi(-22)) } else { (F64, 1.0 + 2_f64.powi(-50)) };
    let mut x = b.term(sums);
    if multipliers.iter().any(|it| it.exponent > 0) {
        x = x << each(I32, &|it| it.exponent.max(0).into())?;
    }
    let fraction = (x * each(I32, &|it| f64::from((2 * it.mantissa) as i32))?).convert(float) * -2_f64.powi(-32);
    let high = (x.convert(float) * each(float, &|it| it.mantissa as f64 * 2_f64.powi(-31))? + fraction).round_even();
    // A factor just above one moves only ties, and those away from zero.
    (high * each(float, &|it| 2_f64.powi(-shift(it)) * above_one)?).round_even().value()
}

/// As [`rescale`], for a step on the way, which gives any i32.
pub fn rescale_whole(b: &Builder, x: Value, real: f64) -> Result<Value> {
    b.convert(rescale(b, x, &[Multiplier::new(real)?], 31)?, I32)
}

#[cfg(test)]
mod tests {
    use luffer_hlo::{Shape, eval};

    use super::*;

    fn in_integers(x: i32, Multiplier { mantissa, exponent }: Multiplier) -> i64 {
        let high = (i64::from(x << exponent.max(0)) * mantissa + (1 << 30)) >> 31;
        let shift = (-exponent).max(0);
        high.signum() * ((high.abs() + (1 << shift >> 1)) >> shift)
    }

    #[test]
    fn floats_round_as_the_integers_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for exponent in -22..3 {
            for mantissa in [1 << 30, 3 << 29, random.i64(1 << 30..1 << 31), (1 << 31) - 1] {
                let multiplier = Multiplier { mantissa, exponent };
                let tie = |k: i32| ((f64::from(k) + 0.5) * 2_f64.powi(31 - exponent) / mantissa as f64) as i32;
                let sums: Vec<_> =
                    (-255..255).flat_map(|k| (-2..3).map(move |step| tie(k).saturating_add(step))).collect();
                let scaled =
                    Builder::region([Shape::new(I32, &[sums.len()])], |b, x| Ok([rescale(b, x[0], &[multiplier], 8)?]));
                let found = eval::evaluate(&scaled.unwrap(), &[Tensor::vector(sums.clone())], &eval::Plain).unwrap();
                assert_eq!(
                    found[0].to_i64s(),
                    Vec::from_iter(sums.iter().map(|&x| in_integers(x, multiplier))),
                    "{mantissa} {exponent}"
                );
            }
        }
    }
}
