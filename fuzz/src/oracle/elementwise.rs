//! How errors pass through elementwise ops, and arise in them.

use luffer_hlo::{BinaryOp, ElementType, Op, Tensor, UnaryOp};

use super::{Ball, Limits, UNKNOWN, magnitudes, parts};

/// The most that an approximated function is off, in epsilons of its result.
const APPROXIMATION: f64 = 4.0;

pub(super) fn bound(op: &Op, operands: &[Ball], center: Tensor) -> Ball {
    let (first, last) = (&operands[0], &operands[operands.len() - 1]);
    let element = last.center.element();
    if matches!(op, Op::Compare { total_order: true, .. }) && operands.iter().any(|x| !x.untouched && x.has_nan()) {
        return Ball::unknown(center);
    }
    if operands.iter().all(Ball::is_exact) && !rounds_freely(op, element) {
        return Ball::exact(center);
    }
    let radii = |x: &Ball| match op {
        Op::Binary(BinaryOp::Mul) if element.is_float() => {
            x.radii().into_iter().map(|radius| radius + x.slack).collect()
        }
        _ => x.radii(),
    };
    let (r, s) = (radii(first), radii(last));
    if *op == Op::Select {
        let on_true = operands[1].radii();
        let predicate = first.center.bytes();
        let chosen = |i: usize| r[i] + if predicate[i] != 0 { on_true[i] } else { s[i] };
        return Ball::new(center, (0..r.len()).map(chosen).collect());
    }
    let Some(limits) = element.real().float_format().map(Limits::of) else {
        return Ball::rounded(center, |i| (r[i] + s[i], 0.0));
    };
    let epsilon = limits.epsilon.min(f32::EPSILON.into());
    if element.is_complex() {
        let (x, y) = (magnitudes(&first.center), magnitudes(&last.center));
        return Ball::rounded(center, |i| match op {
            Op::Binary(BinaryOp::Mul) => (product(x[i], r[i], y[i], s[i]), 2.0 * epsilon * x[i] * y[i] + limits.least),
            _ if rounds_freely(op, element) => (UNKNOWN, 0.0),
            Op::Compare { .. } | Op::Binary(BinaryOp::Max | BinaryOp::Min) if r[i] + s[i] > 0.0 => (UNKNOWN, 0.0),
            _ => (2.0 * (r[i] + s[i]), 0.0),
        });
    }
    let is_extreme = |x: f64| x != 0.0 && !(limits.least.sqrt()..limits.greatest.sqrt()).contains(&x.abs());
    let x = parts(&first.center);
    let y = parts(&last.center);
    let z = magnitudes(&center);
    Ball::rounded(center, |i| {
        let inherited = if r[i] + s[i] == 0.0 { 0.0 } else { inherited(op, [x[i], y[i]], [r[i], s[i]]) };
        let own = match op {
            _ if !rounds_freely(op, element) => 0.0,
            // Weights that take in an extreme scale underflow or overflow.
            Op::Binary(BinaryOp::Mul) if first.slack + last.slack > 0.0 && [x[i], y[i]].into_iter().any(is_extreme) => {
                UNKNOWN
            }
            Op::Binary(BinaryOp::Mul) => fused_product(x[i], y[i], z[i], &limits),
            Op::Unary(_) if x[i] == 0.0 && z[i] == 0.0 => 0.0,
            _ if z[i].is_finite() => APPROXIMATION * (epsilon * z[i] + limits.least),
            _ => 0.0,
        };
        (inherited, own)
    })
}

/// Whether exact operands still leave a choice of results.
fn rounds_freely(op: &Op, element: ElementType) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match op {
        Op::Unary(Rsqrt | Cbrt | Exp | Expm1 | Log | Log1p | Logistic | Tanh | Sin | Cos | Tan | Erf) => true,
        Op::Binary(Pow | Atan2) => element.real().is_float(),
        Op::Binary(Mul) => element.real().is_float() && !element.is_narrow_float(),
        Op::Unary(Abs | Sign | Sqrt) | Op::Binary(Div) => element.is_complex(),
        _ => false,
    }
}

/// A product may reach an addition unrounded. `rounded` is its magnitude.
fn fused_product(x: f64, y: f64, rounded: f64, limits: &Limits) -> f64 {
    let is_exact = x.abs().mul_add(y.abs(), -rounded) == 0.0 && rounded > 1e-290;
    if is_exact || [x, y].iter().any(|x| *x == 0.0 || !x.is_finite()) {
        0.0
    } else {
        limits.epsilon * rounded + limits.least
    }
}

/// How far the product of `x ± r` and `y ± s` is from `x · y`.
pub(super) fn product(x: f64, r: f64, y: f64, s: f64) -> f64 {
    // Never zero, since the sign of a zero product is open too.
    if r + s == 0.0 { 0.0 } else { x.abs() * s + y.abs() * r + r * s + f64::MIN_POSITIVE }
}

/// How far the op's value moves as its operands do, by `r` and `s`: a bound on the slope, times the distance.
fn inherited(op: &Op, [x, y]: [f64; 2], [r, s]: [f64; 2]) -> f64 {
    use {BinaryOp::*, UnaryOp::*};
    let distance = match op {
        Op::Compare { .. } if (x - y).abs() > 2.0 * (r + s) => return 0.0,
        Op::Convert(_) | Op::Unary(Neg | Abs | Real | Imag | Sin | Cos | Tanh | Logistic) => r,
        Op::Unary(Erf) => 1.2 * r,
        Op::Unary(Exp | Expm1) => (x + r).exp() * r,
        Op::Unary(Log) if x > 2.0 * r => r / (x - r),
        Op::Unary(Sqrt) if x > 2.0 * r => r / (x - r).sqrt(),
        Op::Unary(Rsqrt) if x > 2.0 * r => r / (x - r) / (x - r).sqrt(),
        Op::Binary(Add | Sub | Max | Min | Complex) => r + s,
        Op::Binary(Mul) => product(x, r, y, s),
        Op::Binary(Div) if y.abs() > 2.0 * s => (r + (x / y).abs() * s) / (y.abs() - s),
        _ => UNKNOWN,
    };
    distance + f64::MIN_POSITIVE
}
