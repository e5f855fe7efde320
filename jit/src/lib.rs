//! The compilation service.
//!
//! A [`Session`] splits its [`Model`] into clusters and single nodes (`partition`), and runs them as kernels on
//! devices (`plan`). A cluster's kernel looks up the signature of its arguments, and either calls compiled code,
//! compiles, or evaluates (`cluster`). The [`Service`] owns what sessions share.

pub mod aot;
mod census;
mod cluster;
mod compile;
mod config;
pub mod disk;
pub mod environment;
mod explain;
mod extensions;
mod form;
mod gradient;
mod lowering;
mod model;
pub mod names;
mod partition;
mod plan;
mod prepare;
pub mod report;
pub mod samples;
mod service;
mod session;
pub mod sizes;
mod state;
mod stats;
pub mod warm;
pub mod words;

pub use cluster::{Lowered, Outlook};
pub use config::{Backend, Config, CpuLevel, Mode};
pub use explain::{Compiled, Part};
pub use extensions::Extensions;
pub use gradient::GradientOptions;
pub use lowering::Lowering;
pub use model::{Model, OpenOptions, Port};
pub use service::Service;
pub use session::{Session, SessionOptions};
pub use state::State;
pub use stats::{ClusterStats, Counts, RemoteStats, SignatureStats, Stats};
