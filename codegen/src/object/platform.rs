//! The systems that object files are written for.

use std::fmt;

use luffer_hlo::{Result, invalid, unsupported};
use target_lexicon::{Aarch64Architecture, Architecture, Environment, HOST, OperatingSystem, Triple};

use crate::Level;

/// Linux, on x86-64 or AArch64.
#[derive(Clone, Debug)]
pub struct Platform(Triple);

impl Platform {
    /// The platform of this triple, or else of this machine.
    pub fn new(triple: Option<&str>) -> Result<Self> {
        let parse =
            |text: &str| text.parse().map_err(|error| invalid!("expected a target triple, found '{text}': {error}"));
        match triple.map_or(Ok(HOST), parse)? {
            triple @ Triple {
                architecture: Architecture::X86_64 | Architecture::Aarch64(Aarch64Architecture::Aarch64),
                operating_system: OperatingSystem::Linux,
                environment: Environment::Gnu | Environment::Musl,
                ..
            } => Ok(Self(triple)),
            other => Err(unsupported!(
                "cannot write objects for {other}; expected x86_64 or aarch64, then -unknown-linux-gnu or -unknown-linux-musl"
            )),
        }
    }

    /// The level that every CPU of the platform is taken to run.
    pub fn baseline(&self) -> Level {
        if self.is_x86() { Level::Baseline } else { Level::Neon }
    }

    pub(super) fn is_x86(&self) -> bool {
        self.0.architecture == Architecture::X86_64
    }

    pub fn has_host_architecture(&self) -> bool {
        self.0.architecture == HOST.architecture
    }

    /// The usual name of its C compiler.
    pub fn c_compiler(&self) -> String {
        let Triple { architecture, environment, .. } = &self.0;
        let is_host = self.has_host_architecture() && HOST.operating_system == OperatingSystem::Linux;
        if is_host { "cc".into() } else { format!("{architecture}-linux-{environment}-gcc") }
    }

    pub(super) fn has_indirect_functions(&self) -> bool {
        self.0.environment == Environment::Gnu
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
