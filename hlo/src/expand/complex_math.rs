//! Complex functions from real ones, free of needless overflow and cancellation.
//!
//! These are the evaluator's formulas, with every branch a select. As there, all but sums and products are
//! computed in f64.

use std::f64::consts::LN_2;
use std::ops::{Add, Mul, Neg};

use crate::ElementType::{self, F32, F64};
use crate::{BinaryOp, Direction, Op, Result, Term, UnaryOp, unsupported};

#[derive(Clone, Copy)]
pub(super) struct Complex<'b> {
    pub re: Term<'b>,
    pub im: Term<'b>,
}

fn complex<'b>(re: Term<'b>, im: Term<'b>) -> Complex<'b> {
    Complex { re, im }
}

/// An op with a complex result. A unary one ignores `y`.
pub(super) fn apply<'b>(op: &Op, x: Complex<'b>, y: Complex<'b>) -> Result<Complex<'b>> {
    let element = x.re.element();
    let wide = || [x, y].map(|z| z.convert(F64));
    let result = match *op {
        Op::Unary(UnaryOp::Neg) => -x,
        Op::Binary(BinaryOp::Add) => x + y,
        Op::Binary(BinaryOp::Sub) => complex(x.re - y.re, x.im - y.im),
        Op::Binary(BinaryOp::Mul) => x * y,
        Op::Binary(BinaryOp::Max) => select(x.compare(Direction::Gt, y), x, y),
        Op::Binary(BinaryOp::Min) => select(x.compare(Direction::Lt, y), x, y),
        Op::Binary(BinaryOp::Div) => divide(wide()),
        Op::Binary(BinaryOp::Pow) => power(wide()),
        Op::Binary(BinaryOp::Atan2) => atan2(wide()),
        Op::Unary(op) => function(op, x.convert(F64))?,
        _ => return Err(unsupported!("{} of complex numbers", op.name())),
    };
    Ok(result.convert(element))
}

fn function(op: UnaryOp, z: Complex) -> Result<Complex> {
    Ok(match op {
        UnaryOp::Sign => sign(z),
        UnaryOp::Sqrt => sqrt(z),
        UnaryOp::Rsqrt => divide([z.constant(1.0), sqrt(z)]),
        UnaryOp::Cbrt => polar(z.norm().cbrt(), z.arg() / 3.0),
        UnaryOp::Exp => exp(z),
        UnaryOp::Expm1 => expm1(z),
        UnaryOp::Log => log(z),
        UnaryOp::Log1p => log_near_one(z.shifted(1.0), add_squares(z.re * 2.0, z)),
        UnaryOp::Logistic => logistic(z),
        UnaryOp::Tanh => tanh(z),
        UnaryOp::Tan => tanh(z.swap()).swap(),
        UnaryOp::Sin => complex(times(z.re.sin(), cosh(z.im)), times(z.re.cos(), sinh(z.im))),
        UnaryOp::Cos => complex(times(z.re.cos(), cosh(z.im)), -times(z.re.sin(), sinh(z.im))),
        _ => return Err(unsupported!("{} of a complex number", op.name())),
    })
}

impl<'b> Complex<'b> {
    fn map(self, function: impl Fn(Term<'b>) -> Term<'b>) -> Self {
        complex(function(self.re), function(self.im))
    }

    fn convert(self, element: ElementType) -> Self {
        self.map(|part| part.convert(element))
    }

    fn constant(self, real: f64) -> Self {
        complex(self.re.constant(real), self.re.constant(0.0))
    }

    fn shifted(self, real: f64) -> Self {
        complex(self.re + real, self.im)
    }

    fn swap(self) -> Self {
        complex(self.im, self.re)
    }

    fn conj(self) -> Self {
        complex(self.re, -self.im)
    }

    fn arg(self) -> Term<'b> {
        self.im.atan2(self.re)
    }

    fn equals(self, real: f64) -> Term<'b> {
        self.re.eq(real) & self.im.eq(0.0)
    }

    fn is_finite(self) -> Term<'b> {
        self.re.is_finite() & self.im.is_finite()
    }

    fn is_infinite(self) -> Term<'b> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    fn larger_part(self) -> Term<'b> {
        self.re.abs().max(self.im.abs())
    }

    /// Picks one of three constants, for numbers whose squares may underflow, are safe, or may overflow.
    fn by_size(self, [tiny, ordinary, huge]: [f64; 3]) -> Term<'b> {
        let size = self.larger_part();
        size.gt(1e150).select(huge, size.lt(1e-150).select(tiny, size.constant(ordinary)))
    }

    /// `2^(RESCALING * power)` for a tiny number, and its inverse for a huge one.
    fn rescaling(self, power: f64) -> Term<'b> {
        self.by_size([power, 0.0, -power].map(|power| libm::scalbn(1.0, (RESCALING * power) as i32)))
    }

    /// The number, scaled so that its parts can be squared.
    fn rescaled(self) -> Self {
        let scale = self.rescaling(1.0);
        self.map(|part| part * scale)
    }

    fn unscaled_norm(self) -> Term<'b> {
        self.is_infinite().select(f64::INFINITY, (self.re * self.re + self.im * self.im).sqrt())
    }

    pub fn norm(self) -> Term<'b> {
        match self.re.element() {
            F32 => self.convert(F64).unscaled_norm().convert(F32),
            _ => self.rescaled().unscaled_norm() * self.rescaling(-1.0),
        }
    }

    /// In lexicographic order.
    pub fn compare(self, direction: Direction, other: Self) -> Term<'b> {
        self.re.eq(other.re).select(self.im.compare(direction, other.im), self.re.compare(direction, other.re))
    }
}

/// The exponent of the power of two that brings a tiny number's square within range.
const RESCALING: f64 = 600.0;

impl Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        complex(self.re + other.re, self.im + other.im)
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }
}

impl Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Term::neg)
    }
}

fn select<'b>(predicate: Term<'b>, on_true: Complex<'b>, on_false: Complex<'b>) -> Complex<'b> {
    complex(predicate.select(on_true.re, on_false.re), predicate.select(on_true.im, on_false.im))
}

/// A product in which a zero `factor` outweighs an overflow.
fn times<'b>(factor: Term<'b>, size: Term<'b>) -> Term<'b> {
    factor * (factor.eq(0.0) & size.is_infinite()).select(size.sign(), size)
}

fn polar<'b>(radius: Term<'b>, angle: Term<'b>) -> Complex<'b> {
    complex(radius * angle.cos(), times(angle.sin(), radius))
}

/// From here on, `exp(-x)` is lost beside `exp(x)`.
const ONE_SIDED: f64 = 22.0;

/// `exp(|x|) / 2`, which overflows later than its numerator.
fn half_exp(x: Term) -> Term {
    let root = (x.abs() * 0.5).exp();
    root * 0.5 * root
}

fn sinh(x: Term) -> Term {
    let excess = x.abs().expm1();
    x.abs().gt(ONE_SIDED).select(half_exp(x), (excess + excess / (excess + 1.0)) * 0.5).copysign(x)
}

fn cosh(x: Term) -> Term {
    let excess = x.abs().expm1();
    x.abs().gt(ONE_SIDED).select(half_exp(x), excess * excess / (excess + 1.0) * 0.5 + 1.0)
}

fn sign(z: Complex) -> Complex {
    let scaled = z.rescaled();
    let norm = scaled.unscaled_norm();
    select(z.equals(0.0), z, scaled.map(|part| part / norm))
}

/// Smith's division, with C's results for zeros and infinities.
fn divide([x, y]: [Complex; 2]) -> Complex {
    // Turning both by a right angle makes the divisor's real part the larger.
    let upright = y.re.abs().ge(y.im.abs());
    let [top, bottom] = [x, y].map(|z| select(upright, z, z.swap().conj()));
    let ratio = bottom.im / bottom.re;
    let divisor = bottom.re + bottom.im * ratio;
    let quotient = complex(top.re + top.im * ratio, top.im - top.re * ratio).map(|part| part / divisor);

    let (overflows, vanishes) = (x.is_infinite() & y.is_finite(), y.is_infinite() & x.is_finite());
    let [top, bottom] = [(overflows, x), (vanishes, y)]
        .map(|(infinite, z)| select(infinite, z.map(|part| part.is_infinite().convert(F64).copysign(part)), z));
    let size = overflows.select(f64::INFINITY, vanishes.select(0.0, ratio.constant(f64::NAN)));
    let by_zero = x.map(|part| part * part.constant(f64::INFINITY).copysign(y.re));
    let limit = select(y.equals(0.0), by_zero, (top * bottom.conj()).map(|part| part * size));
    select(quotient.re.is_nan() & quotient.im.is_nan(), limit, quotient)
}

fn sqrt(z: Complex) -> Complex {
    let scaled = z.rescaled();
    let large = ((scaled.re.abs() + scaled.unscaled_norm()) * 0.5).sqrt() * z.rescaling(-0.5);
    let small = z.im.abs() / (large * 2.0);
    let root = select(z.re.ge(0.0), complex(large, small), complex(small, large));
    let root = select(z.equals(0.0) | z.im.is_infinite(), complex(z.im.abs(), z.im), root);
    complex(root.re, root.im.copysign(z.im))
}

fn exp(z: Complex) -> Complex {
    // A small sine or cosine may bring the result back into range, so a large power is applied in halves.
    let large = z.re.gt(700.0);
    let first = large.select(z.re * 0.5, z.re).exp();
    let (half, second) = (polar(first, z.im), large.select(first, 1.0));
    complex(half.re * second, times(half.im, second))
}

fn expm1(z: Complex) -> Complex {
    let (power, sine) = (exp(z), (z.im * 0.5).sin());
    complex(z.re.abs().gt(1.0).select(power.re - 1.0, z.re.expm1() * z.im.cos() - sine * sine * 2.0), power.im)
}

/// A square and its rounding error. Every product here but the first is exact, so fusing them changes nothing.
fn exact_square(x: Term) -> [Term; 2] {
    let high = ((x.bits() + (1 << 26)) & (-1 << 27)).bitcast(F64);
    let (low, square) = (x - high, x * x);
    [square, high * high - square + high * low * 2.0 + low * low]
}

/// `start + re² + im²`, as if computed in twice the precision.
fn add_squares<'b>(start: Term<'b>, z: Complex<'b>) -> Term<'b> {
    let ([xx, x_error], [yy, y_error]) = (exact_square(z.re), exact_square(z.im));
    let (mut sum, mut lost) = (start, start.constant(0.0));
    for term in [xx.max(yy), xx.min(yy), x_error, y_error] {
        let next = sum + term;
        let kept = next - sum;
        (sum, lost) = (next, lost + ((sum - (next - kept)) + (term - kept)));
    }
    sum + lost
}

fn log(z: Complex) -> Complex {
    log_near_one(z, add_squares(z.re.constant(-1.0), z))
}

/// The logarithm. `excess` is `|z|² - 1`, and is used near the unit circle.
fn log_near_one<'b>(z: Complex<'b>, excess: Term<'b>) -> Complex<'b> {
    let size = z.larger_part();
    let far = z.rescaled().unscaled_norm().log() + z.by_size([-RESCALING * LN_2, 0.0, RESCALING * LN_2]);
    complex((size.ge(0.5) & size.lt(2.0)).select(excess.log1p() * 0.5, far), z.arg())
}

fn logistic(z: Complex) -> Complex {
    let negative = z.re.lt(0.0);
    let small = exp(select(negative, z, -z));
    divide([select(negative, small, z.constant(1.0)), small.shifted(1.0)])
}

fn tanh(z: Complex) -> Complex {
    let (sin, cos, sinh) = (z.im.sin(), z.im.cos(), sinh(z.re));
    let divisor = sinh * sinh + cos * cos;
    let near = complex(sinh * cosh(z.re), sin * cos).map(|part| part / divisor);
    let far = complex(z.re.sign(), z.im.is_finite().select(sin * cos * 4.0 * (z.re.abs() * -2.0).exp(), 0.0));
    select(z.re.abs().gt(ONE_SIDED), far, near)
}

fn power([x, y]: [Complex; 2]) -> Complex {
    let general = select(y.im.eq(0.0), polar(x.norm().pow(y.re), x.arg() * y.re), exp(y * log(x)));
    let unless_one = select(x.equals(0.0) & y.re.gt(0.0), x.constant(0.0), general);
    select(y.equals(0.0) | x.equals(1.0), x.constant(1.0), unless_one)
}

/// `-i log((x + iy) / sqrt(x² + y²))`.
fn atan2([y, x]: [Complex; 2]) -> Complex {
    log(divide([x + y.conj().swap(), sqrt(x * x + y * y)])).swap().conj()
}
