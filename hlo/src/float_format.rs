//! The bit layouts of the float types, and exact conversion between them and f64.

use crate::ElementType;

/// Which bit patterns of a format are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonFinite {
    /// The highest exponent holds the infinities and the NaNs.
    Ieee,
    /// No infinity. NaN has every exponent and mantissa bit set, and is what overflow gives.
    NanAllOnes,
    /// No infinity and no negative zero. NaN has only the sign bit set, and is what overflow gives.
    NanNegativeZero,
    /// Every pattern is finite. Overflow saturates, and NaN becomes +0.
    None,
}

/// From the top: a sign bit if `signed`, the biased exponent, the mantissa.
///
/// Exponent 0 holds zero and the subnormals. The exception is the unsigned format, which has only powers of two:
/// zero and negative numbers become NaN, ties round up, and what is too small becomes the least power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    pub signed: bool,
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub non_finite: NonFinite,
}

impl ElementType {
    /// The layout of a float type; `None` for any other.
    #[doc(hidden)]
    pub const fn float_format(self) -> Option<FloatFormat> {
        let (exponent_bits, mantissa_bits, bias, non_finite) = match self {
            Self::F4E2M1Fn => (2, 1, 1, NonFinite::None),
            Self::F6E2M3Fn => (2, 3, 1, NonFinite::None),
            Self::F6E3M2Fn => (3, 2, 3, NonFinite::None),
            Self::F8E3M4 => (3, 4, 3, NonFinite::Ieee),
            Self::F8E4M3 => (4, 3, 7, NonFinite::Ieee),
            Self::F8E4M3Fn => (4, 3, 7, NonFinite::NanAllOnes),
            Self::F8E4M3Fnuz => (4, 3, 8, NonFinite::NanNegativeZero),
            Self::F8E4M3B11Fnuz => (4, 3, 11, NonFinite::NanNegativeZero),
            Self::F8E5M2 => (5, 2, 15, NonFinite::Ieee),
            Self::F8E5M2Fnuz => (5, 2, 16, NonFinite::NanNegativeZero),
            Self::F8E8M0Fnu => (8, 0, 127, NonFinite::NanAllOnes),
            Self::F16 => (5, 10, 15, NonFinite::Ieee),
            Self::Bf16 => (8, 7, 127, NonFinite::Ieee),
            Self::F32 => (8, 23, 127, NonFinite::Ieee),
            Self::F64 => (11, 52, 1023, NonFinite::Ieee),
            _ => return None,
        };
        let signed = !matches!(self, Self::F8E8M0Fnu);
        Some(FloatFormat { signed, exponent_bits, mantissa_bits, bias, non_finite })
    }
}

/// The layout of a type that is known to be a float.
pub(crate) fn format_of(element: ElementType) -> FloatFormat {
    element.float_format().expect("the element is a float")
}

impl FloatFormat {
    /// The exponent and mantissa bits.
    pub const fn magnitude_mask(self) -> u64 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    /// The sign bit, or 0 if there is none.
    pub const fn sign_mask(self) -> u64 {
        if self.signed { self.magnitude_mask() + 1 } else { 0 }
    }

    /// The bits of the greatest finite value.
    pub const fn max_finite(self) -> u64 {
        match self.non_finite {
            NonFinite::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
            NonFinite::NanAllOnes => self.magnitude_mask() - 1,
            NonFinite::NanNegativeZero | NonFinite::None => self.magnitude_mask(),
        }
    }

    /// The bits that a positive NaN becomes.
    pub const fn nan(self) -> u64 {
        match self.non_finite {
            NonFinite::Ieee => self.overflow() | 1 << (self.mantissa_bits - 1),
            NonFinite::NanAllOnes | NonFinite::NanNegativeZero => self.overflow(),
            NonFinite::None => 0,
        }
    }

    /// The bits that positive infinity becomes.
    pub const fn overflow(self) -> u64 {
        self.max_finite() + !matches!(self.non_finite, NonFinite::None) as u64
    }

    /// The exponent of the least normal value.
    pub const fn min_exponent(self) -> i32 {
        self.signed as i32 - self.bias
    }

    /// The distance from 1 to the next value.
    pub fn epsilon(self) -> f64 {
        libm::scalbn(1.0, -(self.mantissa_bits as i32))
    }

    pub fn decode(self, bits: u64) -> f64 {
        let (negative, magnitude) = (bits & self.sign_mask() != 0, bits & self.magnitude_mask());
        let value = if self.non_finite == NonFinite::Ieee && magnitude == self.overflow() {
            f64::INFINITY
        } else if magnitude > self.max_finite() || self.non_finite == NonFinite::NanNegativeZero && bits == self.nan() {
            f64::NAN
        } else {
            let exponent = (magnitude >> self.mantissa_bits) as i32 - self.bias;
            let leading = u64::from(exponent >= self.min_exponent()) << self.mantissa_bits;
            let significand = leading | magnitude & ((1 << self.mantissa_bits) - 1);
            libm::scalbn(significand as f64, exponent.max(self.min_exponent()) - self.mantissa_bits as i32)
        };
        value.copysign(if negative { -1.0 } else { 1.0 })
    }

    /// Rounds to the nearest value, ties to even. A NaN keeps its sign, but not its payload.
    pub fn encode(self, value: f64) -> u64 {
        let sign = if value.is_sign_negative() { self.sign_mask() } else { 0 };
        if value.is_nan() || !self.signed && value <= 0.0 {
            return if self.non_finite == NonFinite::None { 0 } else { sign | self.nan() };
        }
        if value.is_infinite() {
            return sign | self.overflow();
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        let significand = libm::scalbn(value.abs(), self.mantissa_bits as i32 - exponent).round_ties_even() as u64;
        // The significand's leading bit, or its carry, adds to the exponent field.
        let field = ((exponent + self.bias) as u64) << self.mantissa_bits;
        match (field + significand).saturating_sub(1 << self.mantissa_bits) {
            0 if self.non_finite == NonFinite::NanNegativeZero => 0,
            magnitude => sign | magnitude.min(self.overflow()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrow_formats() -> impl Iterator<Item = FloatFormat> {
        ElementType::ALL.iter().filter(|element| element.is_narrow_float()).filter_map(|element| element.float_format())
    }

    #[test]
    fn every_value_round_trips_and_every_midpoint_goes_to_even() {
        for format in narrow_formats() {
            for bits in 0..format.max_finite() {
                let (low, high) = (format.decode(bits), format.decode(bits + 1));
                let middle = low.midpoint(high);
                let tie = if format.signed { bits.next_multiple_of(2) } else { bits + 1 };
                let found = [low, middle.next_down(), middle, middle.next_up(), high].map(|x| format.encode(x));
                assert_eq!(found, [bits, bits, tie, bits + 1, bits + 1], "{format:?}");
            }
        }
    }

    #[test]
    fn ranges_and_overflow() {
        use ElementType::*;
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        for (element, greatest, overflow) in [
            (F4E2M1Fn, 6.0, -6.0),
            (F6E2M3Fn, 7.5, -7.5),
            (F6E3M2Fn, 28.0, -28.0),
            (F8E3M4, 15.5, -infinity),
            (F8E4M3, 240.0, -infinity),
            (F8E4M3Fn, 448.0, nan),
            (F8E4M3Fnuz, 240.0, nan),
            (F8E4M3B11Fnuz, 30.0, nan),
            (F8E5M2, 57344.0, -infinity),
            (F8E5M2Fnuz, 57344.0, nan),
            (F8E8M0Fnu, 2_f64.powi(127), nan),
            (F16, 65504.0, -infinity),
            (F32, f32::MAX.into(), -infinity),
        ] {
            let format = element.float_format().unwrap();
            assert_eq!(format.decode(format.max_finite()), greatest);
            assert_eq!(format.decode(format.encode(-1e300)).to_string(), overflow.to_string(), "{element}");
        }
    }
}
