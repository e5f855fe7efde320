//! Arithmetic, in the few wide types that stand for all elements.
//!
//! `i128` stands for booleans and integers, `f32` for itself and the narrower floats, `Complex64` for both complex
//! types. Storing a wide value wraps or rounds it.

use std::cmp::Ordering;

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::float_format::format_of;
use crate::{BinaryOp, ElementKind, ElementType, UnaryOp};

pub(super) trait Number: Copy + Default {
    fn load(element: ElementType, bytes: &[u8], values: &mut [Self]);
    fn store(element: ElementType, values: &[Self], bytes: &mut [u8]);
    fn unary(op: UnaryOp, element: ElementType, x: &mut [Self]);
    /// Leaves the results in `x`.
    fn binary(op: BinaryOp, element: ElementType, x: &mut [Self], y: &[Self]);
    fn order(self, other: Self) -> Option<Ordering>;
}

/// Runs `$body` with `$name` as the [`Number`] that stands for an element type.
macro_rules! with_number {
    ($element:expr, $name:ident => $body:expr) => {
        match $element {
            $crate::ElementType::F64 => {
                type $name = f64;
                $body
            }
            element if element.is_float() => {
                type $name = f32;
                $body
            }
            element if element.is_complex() => {
                type $name = num_complex::Complex64;
                $body
            }
            _ => {
                type $name = i128;
                $body
            }
        }
    };
}

pub(super) use with_number;

pub(super) fn read<S: Pod, T>(bytes: &[u8], values: &mut [T], widen: impl Fn(S) -> T) {
    for (value, bytes) in values.iter_mut().zip(bytes.chunks_exact(size_of::<S>())) {
        *value = widen(bytemuck::pod_read_unaligned(bytes));
    }
}

pub(super) fn write<T: Copy, S: Pod>(values: &[T], bytes: &mut [u8], narrow: impl Fn(T) -> S) {
    for (&value, bytes) in values.iter().zip(bytes.chunks_exact_mut(size_of::<S>())) {
        bytes.copy_from_slice(bytemuck::bytes_of(&narrow(value)));
    }
}

pub(super) fn each<T: Copy>(x: &mut [T], function: impl Fn(T) -> T) {
    for x in x {
        *x = function(*x);
    }
}

pub(super) fn pairs<T: Copy>(x: &mut [T], y: &[T], function: impl Fn(T, T) -> T) {
    for (x, &y) in x.iter_mut().zip(y) {
        *x = function(*x, y);
    }
}

impl Number for i128 {
    fn load(element: ElementType, bytes: &[u8], values: &mut [Self]) {
        match (element.is_signed(), element.bytes()) {
            (true, 1) => read::<i8, _>(bytes, values, Self::from),
            (true, 2) => read::<i16, _>(bytes, values, Self::from),
            (true, 4) => read::<i32, _>(bytes, values, Self::from),
            (true, _) => read::<i64, _>(bytes, values, Self::from),
            (false, 1) => read::<u8, _>(bytes, values, Self::from),
            (false, 2) => read::<u16, _>(bytes, values, Self::from),
            (false, 4) => read::<u32, _>(bytes, values, Self::from),
            (false, _) => read::<u64, _>(bytes, values, Self::from),
        }
    }

    fn store(element: ElementType, values: &[Self], bytes: &mut [u8]) {
        let spare = element.bytes() * 8 - element.bits();
        match (element.kind(), element.bytes()) {
            (ElementKind::Bool, _) => write(values, bytes, |x| u8::from(x != 0)),
            (ElementKind::Signed, 1) => write(values, bytes, |x| (x as i8) << spare >> spare),
            (_, 1) => write(values, bytes, |x| (x as u8) << spare >> spare),
            (_, 2) => write(values, bytes, |x| x as u16),
            (_, 4) => write(values, bytes, |x| x as u32),
            _ => write(values, bytes, |x| x as u64),
        }
    }

    fn unary(op: UnaryOp, element: ElementType, x: &mut [Self]) {
        let mask = (1 << element.bits()) - 1;
        match op {
            UnaryOp::Abs => each(x, Self::abs),
            UnaryOp::Neg => each(x, |x| -x),
            UnaryOp::Sign => each(x, Self::signum),
            UnaryOp::Not => each(x, |x| x ^ mask),
            UnaryOp::Popcount => each(x, |x| (x & mask).count_ones().into()),
            UnaryOp::LeadingZeros => each(x, |x| Self::from((x & mask).leading_zeros()) - 128 + element.bits() as Self),
            _ => unreachable!("{} of {element}", op.name()),
        }
    }

    fn binary(op: BinaryOp, element: ElementType, x: &mut [Self], y: &[Self]) {
        let (mask, spare) = ((1 << element.bits()) - 1, 128 - element.bits());
        // An amount is unsigned, and any from the width on shifts every bit out.
        let amount = |y: Self| (y & mask).min(64) as u32;
        match op {
            BinaryOp::Add => pairs(x, y, Self::wrapping_add),
            BinaryOp::Sub => pairs(x, y, Self::wrapping_sub),
            BinaryOp::Mul => pairs(x, y, Self::wrapping_mul),
            BinaryOp::Div => pairs(x, y, |x, y| x.checked_div(y).unwrap_or(-1)),
            BinaryOp::Rem => pairs(x, y, |x, y| x.checked_rem(y).unwrap_or(x)),
            BinaryOp::Pow => pairs(x, y, integer_power),
            BinaryOp::Max => pairs(x, y, Self::max),
            BinaryOp::Min => pairs(x, y, Self::min),
            BinaryOp::And => pairs(x, y, |x, y| x & y),
            BinaryOp::Or => pairs(x, y, |x, y| x | y),
            BinaryOp::Xor => pairs(x, y, |x, y| x ^ y),
            BinaryOp::Shl => pairs(x, y, |x, y| x << amount(y)),
            BinaryOp::ShrLogical => pairs(x, y, |x, y| (x & mask) >> amount(y)),
            BinaryOp::ShrArithmetic => pairs(x, y, |x, y| x << spare >> spare >> amount(y)),
            BinaryOp::Atan2 | BinaryOp::Complex => unreachable!("{} of {element}", op.name()),
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        self.partial_cmp(&other)
    }
}

/// A negative exponent gives 0, unless the base is 1 or -1.
fn integer_power(mut base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut power, mut exponent) = (1_i128, exponent.unsigned_abs());
    while exponent > 0 {
        if exponent & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    power
}

fn logistic(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The functions that are not exact. All floats compute them in f64.
fn approximated(op: UnaryOp) -> fn(f64) -> f64 {
    match op {
        UnaryOp::Rsqrt => |x| x.sqrt().recip(),
        UnaryOp::Cbrt => libm::cbrt,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Expm1 => f64::exp_m1,
        UnaryOp::Log => f64::ln,
        UnaryOp::Log1p => f64::ln_1p,
        UnaryOp::Logistic => logistic,
        UnaryOp::Tanh => f64::tanh,
        UnaryOp::Sin => f64::sin,
        UnaryOp::Cos => f64::cos,
        UnaryOp::Tan => f64::tan,
        UnaryOp::Erf => libm::erf,
        _ => unreachable!("{} of a float", op.name()),
    }
}

macro_rules! float_arithmetic {
    () => {
        fn unary(op: UnaryOp, _: ElementType, x: &mut [Self]) {
            match op {
                UnaryOp::Abs => each(x, Self::abs),
                UnaryOp::Neg => each(x, |x| -x),
                UnaryOp::Sign => each(x, |x| if x == 0.0 { x } else { x.signum() }),
                UnaryOp::Floor => each(x, Self::floor),
                UnaryOp::Ceil => each(x, Self::ceil),
                UnaryOp::RoundEven => each(x, Self::round_ties_even),
                UnaryOp::RoundAway => each(x, Self::round),
                UnaryOp::Sqrt => each(x, Self::sqrt),
                UnaryOp::Real => {}
                UnaryOp::Imag => x.fill(0.0),
                _ => {
                    let function = approximated(op);
                    each(x, |x| function(x as f64) as Self)
                }
            }
        }

        fn binary(op: BinaryOp, _: ElementType, x: &mut [Self], y: &[Self]) {
            // IEEE 754's maximum and minimum: NaN wins, and -0 is below +0.
            let pick = |first: bool, x: Self, y: Self| if first || x.is_nan() { x } else { y };
            match op {
                BinaryOp::Add => pairs(x, y, |x, y| x + y),
                BinaryOp::Sub => pairs(x, y, |x, y| x - y),
                BinaryOp::Mul => pairs(x, y, |x, y| x * y),
                BinaryOp::Div => pairs(x, y, |x, y| x / y),
                BinaryOp::Rem => pairs(x, y, |x, y| x % y),
                BinaryOp::Max => pairs(x, y, |x, y| pick(x > y || x == y && x.is_sign_positive(), x, y)),
                BinaryOp::Min => pairs(x, y, |x, y| pick(x < y || x == y && x.is_sign_negative(), x, y)),
                BinaryOp::Pow => pairs(x, y, |x, y| if y == 2.0 { x * x } else { (x as f64).powf(y as f64) as Self }),
                BinaryOp::Atan2 => pairs(x, y, |x, y| (x as f64).atan2(y as f64) as Self),
                _ => unreachable!("{} of floats", op.name()),
            }
        }

        fn order(self, other: Self) -> Option<Ordering> {
            self.partial_cmp(&other)
        }
    };
}

impl Number for f32 {
    fn load(element: ElementType, bytes: &[u8], values: &mut [Self]) {
        match element {
            ElementType::F32 => bytemuck::cast_slice_mut(values).copy_from_slice(bytes),
            ElementType::F16 => read(bytes, values, f16::to_f32),
            ElementType::Bf16 => read(bytes, values, bf16::to_f32),
            _ => read(bytes, values, |bits: u8| format_of(element).decode(bits.into()) as Self),
        }
    }

    fn store(element: ElementType, values: &[Self], bytes: &mut [u8]) {
        match element {
            ElementType::F32 => bytes.copy_from_slice(bytemuck::cast_slice(values)),
            ElementType::F16 => write(values, bytes, f16::from_f32),
            ElementType::Bf16 => write(values, bytes, bf16::from_f32),
            _ => write(values, bytes, |x| format_of(element).encode(x.into()) as u8),
        }
    }

    float_arithmetic!();
}

impl Number for f64 {
    /// Takes any float, or the real part of a complex number.
    fn load(element: ElementType, bytes: &[u8], values: &mut [Self]) {
        match element {
            ElementType::F64 => bytemuck::cast_slice_mut(values).copy_from_slice(bytes),
            ElementType::F32 => read::<f32, _>(bytes, values, Self::from),
            ElementType::F16 => read(bytes, values, f16::to_f64),
            ElementType::Bf16 => read(bytes, values, bf16::to_f64),
            ElementType::C64 => read(bytes, values, |z: Complex32| z.re.into()),
            ElementType::C128 => read(bytes, values, |z: Complex64| z.re),
            _ => read(bytes, values, |bits: u8| format_of(element).decode(bits.into())),
        }
    }

    /// Gives any float or complex type, with one rounding.
    fn store(element: ElementType, values: &[Self], bytes: &mut [u8]) {
        match element {
            ElementType::F64 => bytes.copy_from_slice(bytemuck::cast_slice(values)),
            ElementType::F32 => write(values, bytes, |x| x as f32),
            ElementType::F16 | ElementType::Bf16 => write(values, bytes, |x| format_of(element).encode(x) as u16),
            ElementType::C64 => write(values, bytes, |x| [x as f32, 0.0]),
            ElementType::C128 => write(values, bytes, |x| [x, 0.0]),
            _ => write(values, bytes, |x| format_of(element).encode(x) as u8),
        }
    }

    float_arithmetic!();
}
