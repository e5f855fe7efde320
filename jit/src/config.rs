//! The settings of a service.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use luffer_codegen::{Level, Target};
use luffer_device::Device;
use luffer_hlo::{Result, invalid, unsupported};

use crate::Extensions;
use crate::disk::Folder;

/// Defines an enum whose variants have names on the command line. The first is the default.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident { $($(#[$about:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name that [`str::parse`] reads.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::ALL[0]
            }
        }

        impl std::str::FromStr for $name {
            type Err = luffer_hlo::Error;

            fn from_str(text: &str) -> Result<Self> {
                let found = Self::ALL.iter().copied().find(|choice| choice.name() == text);
                found.ok_or_else(|| invalid!("expected one of {}, found '{text}'", [$($text),*].join(", ")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use choice;

choice! {
    /// When a signature is compiled. Until then it runs uncompiled.
    Mode {
        /// Once running uncompiled costs more than compiling would.
        Auto "auto",
        /// At its first request. A failed compile fails the run.
        Strict "strict",
        /// At request number [`Config::lazy_threshold`].
        Lazy "lazy",
        /// In the background, from its first request on.
        Async "async",
        /// Never.
        Off "off",
    }
}

choice! {
    /// The instructions that generated code may use.
    CpuLevel {
        /// All that this machine has.
        Native "native",
        /// x86-64-v4.
        Avx512 "avx512",
        /// x86-64-v3.
        Avx2 "avx2",
        /// x86-64-v2, or NEON on AArch64.
        Baseline "baseline",
        /// x86-64-v4 with VNNI.
        Avx512Vnni "avx512vnni",
        /// x86-64-v3 with AVX-VNNI.
        Avx2Vnni "avx2vnni",
        /// AArch64 with `sdot`.
        DotProd "dotprod",
        /// AArch64 with `sdot` and `usdot`.
        I8mm "i8mm",
    }
}

impl CpuLevel {
    /// The level for code that runs on this machine.
    pub(crate) fn on_host(self) -> Result<Level> {
        let level = match self {
            Self::Native => Level::native(),
            Self::Avx512 => Level::Avx512,
            Self::Avx2 => Level::Avx2,
            Self::Avx512Vnni => Level::Avx512Vnni,
            Self::Avx2Vnni => Level::Avx2Vnni,
            Self::DotProd => Level::NeonDotProd,
            Self::I8mm => Level::NeonI8mm,
            Self::Baseline if cfg!(target_arch = "aarch64") => Level::Neon,
            Self::Baseline => Level::Baseline,
        };
        if level.runs_here() { Ok(level) } else { Err(unsupported!("this CPU cannot run {level} code")) }
    }
}

choice! {
    /// What generates the machine code.
    Backend {
        /// Cranelift, and Luffer's own emitter for the kernels whose vectors are wider than Cranelift's 128 bits.
        Auto "auto",
        /// Cranelift alone: vectors have 128 bits, and use the features of the [`CpuLevel`].
        Cranelift "cranelift",
    }
}

impl Backend {
    pub(crate) fn target(self, level: Level) -> Target {
        match self {
            Self::Auto => Target::new(level),
            Self::Cranelift => Target::new(level).narrow(),
        }
    }
}

pub(crate) type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// The settings of a [`Service`](crate::Service). Start from the default, and change what you need.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub mode: Mode,
    pub cpu: CpuLevel,
    pub backend: Backend,
    /// The threads of the default device. `None` is as many as the affinity mask and the cgroup allow.
    pub threads: Option<usize>,
    /// In place of the one device `cpu:0`. The first is the default.
    pub devices: Vec<Arc<dyn Device>>,
    /// The request at which [`Mode::Lazy`] compiles a signature; 2 by default.
    pub lazy_threshold: u64,
    /// How many signatures [`Mode::Async`] compiles at once; 1 by default.
    pub compile_threads: usize,
    /// What all signatures together may keep in memory; 256 MiB by default.
    pub cache_bytes: usize,
    /// Where compiled code is kept between processes; nowhere by default.
    pub cache_dir: Option<PathBuf>,
    /// What the entries in that folder may take; 1 GiB by default. The least recently used make room.
    pub cache_dir_bytes: u64,
    /// Load from that folder, and never change it.
    pub cache_read_only: bool,
    /// Use that folder even if other users may write to it. They can then make this process run any code.
    pub cache_shared: bool,
    /// Code that compiles faster than this is not stored there; zero by default.
    pub cache_min_compile_time: Duration,
    /// A second level behind that folder, which a fleet shares: `s3://BUCKET[/PREFIX]` or `file:///FOLDER`.
    pub cache_remote: Option<String>,
    /// The 64 hexadecimal digits that authenticate its entries. It is refused without them.
    pub cache_key: Option<String>,
    /// Load from it, and never change it. [`cache_read_only`](Self::cache_read_only) implies this.
    pub cache_remote_read_only: bool,
    /// Hears of trouble that fails no run, such as a damaged entry. By default that goes to standard error.
    pub on_warning: Arc<dyn Fn(&str) + Send + Sync>,
    /// A cluster of fewer nodes runs uncompiled, node by node; 1 by default.
    pub min_cluster_size: usize,
    /// A cluster of more nodes is split; there is no limit by default.
    pub max_cluster_size: usize,
    /// An index out of range in an ONNX or TensorFlow gather or scatter is an error that names the node. By default, a
    /// read clamps it and a write skips it.
    pub check_indices: bool,
    pub extensions: Extensions,
}

impl Config {
    /// The default settings with another mode.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            cpu: CpuLevel::default(),
            backend: Backend::default(),
            threads: None,
            devices: Vec::new(),
            lazy_threshold: 2,
            compile_threads: 1,
            cache_bytes: 256 << 20,
            cache_dir: None,
            cache_dir_bytes: 1 << 30,
            cache_read_only: false,
            cache_shared: false,
            cache_min_compile_time: Duration::ZERO,
            cache_remote: None,
            cache_key: None,
            cache_remote_read_only: false,
            // A closed standard error must not fail the run either.
            on_warning: Arc::new(|message| _ = io::stderr().write_all(format!("warning: {message}\n").as_bytes())),
            min_cluster_size: 1,
            max_cluster_size: usize::MAX,
            check_indices: false,
            extensions: Extensions::default(),
        }
    }

    /// Keeps code that is worth it in the user's cache folder: `$XDG_CACHE_HOME/luffer`, or `~/.cache/luffer`.
    ///
    /// It changes nothing if [`cache_dir`](Self::cache_dir) is set already.
    pub fn with_disk_cache(self) -> Self {
        if self.cache_dir.is_some() {
            return self;
        }
        Self { cache_dir: Folder::default_path(), cache_min_compile_time: Duration::from_millis(1), ..self }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new(Mode::default())
    }
}
