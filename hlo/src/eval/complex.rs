//! Complex arithmetic that avoids needless overflow and cancellation. Both complex types compute it in f64.

use std::cmp::Ordering;
use std::f64::consts::LN_2;

use num_complex::{Complex32, Complex64, c32, c64};

use super::number::{Number, each, pairs, read, write};
use crate::{BinaryOp, ElementType, UnaryOp};

fn widen(z: Complex32) -> Complex64 {
    c64(z.re, z.im)
}

fn narrow(z: Complex64) -> Complex32 {
    c32(z.re as f32, z.im as f32)
}

impl Number for Complex64 {
    fn load(element: ElementType, bytes: &[u8], values: &mut [Self]) {
        if element == ElementType::C64 { read(bytes, values, widen) } else { read(bytes, values, |z: Self| z) }
    }

    /// A real type takes the real parts.
    fn store(element: ElementType, values: &[Self], bytes: &mut [u8]) {
        match element {
            ElementType::F32 => write(values, bytes, |z| z.re as f32),
            ElementType::F64 => write(values, bytes, |z| z.re),
            ElementType::C64 => write(values, bytes, narrow),
            _ => write(values, bytes, |z| z),
        }
    }

    fn unary(op: UnaryOp, _: ElementType, x: &mut [Self]) {
        let function: fn(Self) -> Self = match op {
            UnaryOp::Abs => |z| z.norm().into(),
            UnaryOp::Real => |z| z,
            UnaryOp::Imag => |z| z.im.into(),
            UnaryOp::Neg => |z| -z,
            UnaryOp::Sign => sign,
            UnaryOp::Sqrt => sqrt,
            UnaryOp::Rsqrt => |z| divide(Self::ONE, sqrt(z)),
            UnaryOp::Cbrt => |z| polar(libm::cbrt(z.norm()), z.arg() / 3.0),
            UnaryOp::Exp => exp,
            UnaryOp::Expm1 => expm1,
            UnaryOp::Log => log,
            UnaryOp::Log1p => log1p,
            UnaryOp::Logistic => logistic,
            UnaryOp::Tanh => tanh,
            UnaryOp::Sin => |z| c64(times(z.re.sin(), z.im.cosh()), times(z.re.cos(), z.im.sinh())),
            UnaryOp::Cos => |z| c64(times(z.re.cos(), z.im.cosh()), -times(z.re.sin(), z.im.sinh())),
            UnaryOp::Tan => |z| swap(tanh(swap(z))),
            _ => unreachable!("{} of a complex number", op.name()),
        };
        each(x, function);
    }

    fn binary(op: BinaryOp, element: ElementType, x: &mut [Self], y: &[Self]) {
        let function: fn(Self, Self) -> Self = match op {
            BinaryOp::Add => |x, y| x + y,
            BinaryOp::Sub => |x, y| x - y,
            BinaryOp::Mul if element == ElementType::C64 => |x, y| widen(narrow(x) * narrow(y)),
            BinaryOp::Mul => |x, y| x * y,
            BinaryOp::Div => divide,
            BinaryOp::Pow => power,
            BinaryOp::Max => |x, y| if x.order(y).is_some_and(Ordering::is_gt) { x } else { y },
            BinaryOp::Min => |x, y| if x.order(y).is_some_and(Ordering::is_lt) { x } else { y },
            BinaryOp::Atan2 => atan2,
            _ => unreachable!("{} of complex numbers", op.name()),
        };
        pairs(x, y, function);
    }

    fn order(self, other: Self) -> Option<Ordering> {
        (self.re, self.im).partial_cmp(&(other.re, other.im))
    }
}

fn swap(z: Complex64) -> Complex64 {
    c64(z.im, z.re)
}

/// A product in which a zero `factor` outweighs an overflow.
fn times(factor: f64, size: f64) -> f64 {
    if factor == 0.0 && size.is_infinite() { factor * size.signum() } else { factor * size }
}

fn polar(radius: f64, angle: f64) -> Complex64 {
    c64(radius * angle.cos(), times(angle.sin(), radius))
}

fn larger_part(z: Complex64) -> f64 {
    z.re.abs().max(z.im.abs())
}

/// An even power of two that brings a number of this size well within range.
fn rescaling(size: f64) -> i32 {
    match size {
        1e300.. => -4,
        ..1e-290 => 128,
        _ => 0,
    }
}

fn sign(z: Complex64) -> Complex64 {
    let scaled = z * 2_f64.powi(rescaling(larger_part(z)));
    if z == Complex64::ZERO { z } else { scaled / scaled.norm() }
}

/// Smith's division, with C's results for zeros and infinities.
fn divide(x: Complex64, y: Complex64) -> Complex64 {
    let quotient = if y.re.abs() >= y.im.abs() {
        let ratio = y.im / y.re;
        c64(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    } else {
        let ratio = y.re / y.im;
        c64(x.re * ratio + x.im, x.im * ratio - x.re) / (y.re * ratio + y.im)
    };
    let infinite = |z: Complex64| z.re.is_infinite() || z.im.is_infinite();
    let unit = |part: f64| f64::from(part.is_infinite()).copysign(part);
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        quotient
    } else if y == Complex64::ZERO {
        x * f64::INFINITY.copysign(y.re)
    } else if infinite(x) && y.is_finite() {
        c64(unit(x.re), unit(x.im)) * y.conj() * f64::INFINITY
    } else if infinite(y) && x.is_finite() {
        x * c64(unit(y.re), -unit(y.im)) * 0.0
    } else {
        quotient
    }
}

fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return c64(f64::INFINITY, z.im);
    }
    if z == Complex64::ZERO {
        return c64(0.0, z.im);
    }
    let shift = rescaling(larger_part(z));
    let scaled = z * 2_f64.powi(shift);
    let large = ((scaled.re.abs() + scaled.norm()) / 2.0).sqrt() * 2_f64.powi(-shift / 2);
    let small = z.im.abs() / (2.0 * large);
    if z.re >= 0.0 { c64(large, small.copysign(z.im)) } else { c64(small, large.copysign(z.im)) }
}

fn exp(z: Complex64) -> Complex64 {
    if z.re > 700.0 {
        // A small sine or cosine may bring the result back into range.
        let root = (z.re / 2.0).exp();
        let half = polar(root, z.im);
        return c64(half.re * root, times(half.im, root));
    }
    polar(z.re.exp(), z.im)
}

fn expm1(z: Complex64) -> Complex64 {
    if z.re.abs() > 1.0 {
        return exp(z) - 1.0;
    }
    c64(z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2), z.re.exp() * z.im.sin())
}

/// `start + x² + y²`, as if computed in twice the precision.
fn add_squares(start: f64, z: Complex64) -> f64 {
    let (xx, yy) = (z.re * z.re, z.im * z.im);
    let (mut sum, mut lost) = (start, 0.0);
    for term in [xx.max(yy), xx.min(yy), z.re.mul_add(z.re, -xx), z.im.mul_add(z.im, -yy)] {
        let next = sum + term;
        let kept = next - sum;
        lost += (sum - (next - kept)) + (term - kept);
        sum = next;
    }
    sum + lost
}

fn log(z: Complex64) -> Complex64 {
    if (0.5..2.0).contains(&larger_part(z)) {
        return c64(add_squares(-1.0, z).ln_1p() / 2.0, z.arg());
    }
    let shift = rescaling(larger_part(z));
    c64((z * 2_f64.powi(shift)).norm().ln() - f64::from(shift) * LN_2, z.arg())
}

fn log1p(z: Complex64) -> Complex64 {
    let sum = z + 1.0;
    if (0.5..2.0).contains(&larger_part(sum)) {
        return c64(add_squares(2.0 * z.re, z).ln_1p() / 2.0, sum.arg());
    }
    log(sum)
}

fn logistic(z: Complex64) -> Complex64 {
    if z.re < 0.0 { divide(exp(z), exp(z) + 1.0) } else { divide(Complex64::ONE, exp(-z) + 1.0) }
}

fn tanh(z: Complex64) -> Complex64 {
    let (sin, cos) = z.im.sin_cos();
    if z.re.abs() > 22.0 {
        let im = if z.im.is_finite() { 4.0 * sin * cos * (-2.0 * z.re.abs()).exp() } else { 0.0 };
        return c64(z.re.signum(), im);
    }
    let sinh = z.re.sinh();
    c64(sinh * z.re.cosh(), sin * cos) / (sinh * sinh + cos * cos)
}

fn power(x: Complex64, y: Complex64) -> Complex64 {
    if y == Complex64::ZERO || x == Complex64::ONE {
        Complex64::ONE
    } else if x == Complex64::ZERO && y.re > 0.0 {
        Complex64::ZERO
    } else if y.im == 0.0 {
        polar(x.norm().powf(y.re), x.arg() * y.re)
    } else {
        exp(y * log(x))
    }
}

/// `-i log((x + iy) / sqrt(x² + y²))`.
fn atan2(y: Complex64, x: Complex64) -> Complex64 {
    swap(log(divide(x + swap(y.conj()), sqrt(x * x + y * y)))).conj()
}
