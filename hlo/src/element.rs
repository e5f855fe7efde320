//! Element types, and the Rust types that hold them.

use std::fmt;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementKind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
    Host,
}

macro_rules! element_types {
    ($($variant:ident $name:literal $kind:ident $bits:literal,)* ; $($host:ident $word:literal $what:literal,)*) => {
        /// The type of a tensor's elements.
        ///
        /// Types narrower than a byte take a byte each: `Bool` is 0 or 1, signed integers are sign-extended, and the
        /// rest sit in the low bits under zeros.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ElementType { $($variant,)* $(#[doc = $what] $host,)* }

        impl ElementType {
            /// Every type of number. Later releases may add more.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Such as `f32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* $(Self::$host => $word,)* }
            }

            #[doc(hidden)]
            pub const fn kind(self) -> ElementKind {
                match self { $(Self::$variant => ElementKind::$kind,)* $(Self::$host)|* => ElementKind::Host }
            }

            /// The width of a value, which may be less than that of its storage.
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* $(Self::$host)|* => 0 }
            }
        }
    };
}

element_types! {
    Bool "bool" Bool 1,
    I2 "i2" Signed 2,
    I4 "i4" Signed 4,
    I8 "i8" Signed 8,
    I16 "i16" Signed 16,
    I32 "i32" Signed 32,
    I64 "i64" Signed 64,
    U2 "u2" Unsigned 2,
    U4 "u4" Unsigned 4,
    U8 "u8" Unsigned 8,
    U16 "u16" Unsigned 16,
    U32 "u32" Unsigned 32,
    U64 "u64" Unsigned 64,
    F4E2M1Fn "f4e2m1fn" Float 4,
    F6E2M3Fn "f6e2m3fn" Float 6,
    F6E3M2Fn "f6e3m2fn" Float 6,
    F8E3M4 "f8e3m4" Float 8,
    F8E4M3 "f8e4m3" Float 8,
    F8E4M3Fn "f8e4m3fn" Float 8,
    F8E4M3Fnuz "f8e4m3fnuz" Float 8,
    F8E4M3B11Fnuz "f8e4m3b11fnuz" Float 8,
    F8E5M2 "f8e5m2" Float 8,
    F8E5M2Fnuz "f8e5m2fnuz" Float 8,
    F8E8M0Fnu "f8e8m0fnu" Float 8,
    F16 "f16" Float 16,
    Bf16 "bf16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "c64" Complex 64,
    C128 "c128" Complex 128,
    ;
    String "string" "Text. See [`Tensor::strings`](crate::Tensor::strings).",
    Sequence "sequence" "A sequence's items. See [`Tensor::items`](crate::Tensor::items).",
    Map "map" "A map's entries. See [`Tensor::entries`](crate::Tensor::entries).",
    Absent "absent" "An optional value that is empty. See [`Tensor::absent`](crate::Tensor::absent).",
}

impl ElementType {
    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|element| element.name() == name)
    }

    /// The storage of one element.
    pub const fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether it is a signed integer.
    pub const fn is_signed(self) -> bool {
        matches!(self.kind(), ElementKind::Signed)
    }

    /// Whether it is an unsigned integer.
    pub const fn is_unsigned(self) -> bool {
        matches!(self.kind(), ElementKind::Unsigned)
    }

    /// `Bool` is not one.
    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether it is a float or a complex number.
    #[doc(hidden)]
    pub const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// Whether it is a real float, of any width.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), ElementKind::Float)
    }

    /// A float that is computed in f32 and rounded after each op.
    #[doc(hidden)]
    pub const fn is_narrow_float(self) -> bool {
        self.is_float() && self.bits() < 32
    }

    /// Whether it is a pair of floats.
    pub const fn is_complex(self) -> bool {
        matches!(self.kind(), ElementKind::Complex)
    }

    /// Whether it is no number. Such values have no bytes, and only host kernels work on them.
    #[doc(hidden)]
    pub const fn is_host(self) -> bool {
        matches!(self.kind(), ElementKind::Host)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub const fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    #[doc(hidden)]
    pub const fn complex(self) -> Option<Self> {
        match self {
            Self::F32 => Some(Self::C64),
            Self::F64 => Some(Self::C128),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn integer(signed: bool, bits: usize) -> Option<Self> {
        let kind = if signed { ElementKind::Signed } else { ElementKind::Unsigned };
        Self::ALL.iter().copied().find(|element| element.kind() == kind && element.bits() == bits)
    }

    /// How the value in the low bits of `byte` is stored. For a type of whole bytes, that is `byte`.
    #[doc(hidden)]
    pub const fn stored_byte(self, byte: u8) -> u8 {
        let spare = 8_usize.saturating_sub(self.bits());
        if self.is_signed() { ((byte << spare) as i8 >> spare) as u8 } else { byte << spare >> spare }
    }

    /// The least and greatest value of an integer or boolean type.
    #[doc(hidden)]
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        match self.kind() {
            ElementKind::Signed => Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)),
            ElementKind::Unsigned | ElementKind::Bool => Some((0, (1 << self.bits()) - 1)),
            ElementKind::Float | ElementKind::Complex | ElementKind::Host => None,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type with the layout of one element type: an integer, a float, `half`'s `f16` or `bf16`, or `num_complex`'s
/// `Complex32` or `Complex64`. No other crate can implement it.
pub trait Element: sealed::Sealed {
    /// The element type that it holds.
    const TYPE: ElementType;
}

/// Generated code trusts a tensor's shape, so an [`Element`] of the wrong size would lead it out of bounds.
mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync {}
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {
        $(impl sealed::Sealed for $rust {})*
        $(impl Element for $rust { const TYPE: ElementType = ElementType::$variant; })*
    };
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64, Complex32 => C64, Complex64 => C128);
