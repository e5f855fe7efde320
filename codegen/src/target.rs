//! The machines that Luffer generates code for.

use std::fmt;

/// An instruction set, with the features that generated code may rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    /// x86-64-v2.
    Baseline,
    /// x86-64-v3.
    Avx2,
    /// x86-64-v4.
    Avx512,
    /// x86-64-v4 with VNNI.
    Avx512Vnni,
    /// AArch64.
    Neon,
}

impl Target {
    pub const ALL: [Self; 5] = [Self::Baseline, Self::Avx2, Self::Avx512, Self::Avx512Vnni, Self::Neon];

    /// The best target that this machine runs.
    pub fn native() -> Self {
        Self::ALL.into_iter().rfind(|target| target.runs_here()).unwrap_or(Self::Baseline)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn runs_here(self) -> bool {
        macro_rules! has {
            ($($feature:tt)*) => { true $(&& std::arch::is_x86_feature_detected!($feature))* };
        }
        match self {
            Self::Baseline => has!("sse4.2" "ssse3" "popcnt"),
            Self::Avx2 => Self::Baseline.runs_here() && has!("avx2" "fma" "bmi1" "bmi2" "lzcnt" "f16c"),
            Self::Avx512 => Self::Avx2.runs_here() && has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
            Self::Avx512Vnni => Self::Avx512.runs_here() && has!("avx512vnni"),
            Self::Neon => false,
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn runs_here(self) -> bool {
        cfg!(target_arch = "aarch64") && self == Self::Neon
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512vnni",
            Self::Neon => "neon",
        }
    }

    /// How many 32-bit lanes the widest register has.
    pub const fn lanes(self) -> usize {
        match self {
            Self::Baseline | Self::Neon => 4,
            Self::Avx2 => 8,
            Self::Avx512 | Self::Avx512Vnni => 16,
        }
    }

    pub const fn vector_registers(self) -> usize {
        match self {
            Self::Baseline | Self::Avx2 => 16,
            Self::Avx512 | Self::Avx512Vnni | Self::Neon => 32,
        }
    }

    /// Whether it multiplies four bytes to a lane.
    pub const fn has_vnni(self) -> bool {
        matches!(self, Self::Avx512Vnni)
    }

    pub const fn has_fma(self) -> bool {
        !matches!(self, Self::Baseline)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
