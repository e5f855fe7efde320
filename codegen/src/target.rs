//! The machines that Luffer generates code for. A target is a set of features, and a width of vector.

use std::fmt;

/// An instruction set, with the features that generated code may rely on. Of one architecture's, the best is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Level {
    /// x86-64-v2.
    Baseline,
    /// x86-64-v3.
    Avx2,
    /// x86-64-v3 with AVX-VNNI.
    Avx2Vnni,
    /// x86-64-v4.
    Avx512,
    /// x86-64-v4 with VNNI.
    Avx512Vnni,
    /// AArch64.
    Neon,
    /// AArch64 with FEAT_DotProd, which multiplies signed bytes.
    NeonDotProd,
    /// The same with FEAT_I8MM, which multiplies unsigned by signed ones.
    NeonI8mm,
}

impl Level {
    pub const ALL: [Self; 8] = [
        Self::Baseline,
        Self::Avx2,
        Self::Avx2Vnni,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Neon,
        Self::NeonDotProd,
        Self::NeonI8mm,
    ];

    /// The best level that this machine runs.
    pub fn native() -> Self {
        Self::ALL.into_iter().rfind(|level| level.runs_here()).unwrap_or(Self::Baseline)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn runs_here(self) -> bool {
        macro_rules! has {
            ($($feature:tt)*) => { true $(&& std::arch::is_x86_feature_detected!($feature))* };
        }
        match self {
            Self::Baseline => has!("sse4.2" "ssse3" "popcnt"),
            Self::Avx2 => Self::Baseline.runs_here() && has!("avx2" "fma" "bmi1" "bmi2" "lzcnt" "f16c"),
            Self::Avx2Vnni => Self::Avx2.runs_here() && has!("avxvnni"),
            Self::Avx512 => Self::Avx2.runs_here() && has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
            Self::Avx512Vnni => Self::Avx512.runs_here() && has!("avx512vnni"),
            Self::Neon | Self::NeonDotProd | Self::NeonI8mm => false,
        }
    }

    #[cfg(target_arch = "aarch64")]
    pub fn runs_here(self) -> bool {
        match self {
            Self::NeonDotProd => std::arch::is_aarch64_feature_detected!("dotprod"),
            Self::NeonI8mm => Self::NeonDotProd.runs_here() && std::arch::is_aarch64_feature_detected!("i8mm"),
            _ => self == Self::Neon,
        }
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub fn runs_here(self) -> bool {
        false
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Avx2 => "avx2",
            Self::Avx2Vnni => "avx2vnni",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512vnni",
            Self::Neon => "neon",
            Self::NeonDotProd => "dotprod",
            Self::NeonI8mm => "i8mm",
        }
    }

    pub const fn is_x86(self) -> bool {
        !matches!(self, Self::Neon | Self::NeonDotProd | Self::NeonI8mm)
    }

    /// How many 32-bit lanes its widest register has.
    const fn lanes(self) -> usize {
        match self {
            Self::Avx2 | Self::Avx2Vnni => 8,
            Self::Avx512 | Self::Avx512Vnni => 16,
            _ => Target::NARROW_LANES,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The features of a level, with vectors either as wide as it allows or of 128 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    level: Level,
    lanes: usize,
}

impl Target {
    /// The 32-bit lanes in 128 bits, which is the widest vector that Cranelift has.
    pub(crate) const NARROW_LANES: usize = 4;

    /// The target with the widest vectors of the level.
    pub const fn new(level: Level) -> Self {
        Self { level, lanes: level.lanes() }
    }

    /// The same features at 128 bits, so that Cranelift compiles everything.
    pub const fn narrow(self) -> Self {
        Self { lanes: Self::NARROW_LANES, ..self }
    }

    /// Each level at each of its widths.
    pub fn all() -> impl Iterator<Item = Self> {
        let widest = Level::ALL.into_iter().map(Self::new);
        widest.clone().chain(widest.filter(|target| target.is_wide()).map(Self::narrow))
    }

    /// The best target that this machine runs.
    pub fn native() -> Self {
        Self::new(Level::native())
    }

    pub fn runs_here(self) -> bool {
        self.level.runs_here()
    }

    /// The target that prints as `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|target| target.to_string() == name)
    }

    pub const fn level(self) -> Level {
        self.level
    }

    /// How many 32-bit lanes a vector has.
    pub const fn lanes(self) -> usize {
        self.lanes
    }

    /// Whether its vectors are wider than Cranelift's.
    pub const fn is_wide(self) -> bool {
        self.lanes > Self::NARROW_LANES
    }

    /// Cranelift allocates only the first 16 of AVX-512's.
    pub const fn vector_registers(self) -> usize {
        if self.lanes == 16 || !self.level.is_x86() { 32 } else { 16 }
    }

    pub const fn has_fma(self) -> bool {
        !matches!(self.level, Level::Baseline)
    }
}

/// The level's name, and the width if that is not the level's own: `avx2`, `avx2-128`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.level)?;
        if self.lanes < self.level.lanes() {
            write!(f, "-{}", 32 * self.lanes)?;
        }
        Ok(())
    }
}
