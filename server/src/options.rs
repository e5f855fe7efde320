//! What the operator decides.

use std::path::PathBuf;
use std::time::Duration;

pub struct Options {
    /// Each a model, a folder of models, or a folder in Triton's layout.
    pub paths: Vec<PathBuf>,
    /// The name of the model, if there is just one.
    pub name: Option<String>,
    pub http: String,
    pub grpc: String,
    pub token: Option<String>,
    pub tls: Option<Tls>,
    /// Whether clients may load and unload.
    pub allows_loading: bool,
    /// Run-time sizes, for each model that has them.
    pub dynamic: Vec<(String, Option<usize>)>,
    pub limits: Limits,
}

/// Two files of PEM.
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub request_bytes: usize,
    /// Of a request's inputs together.
    pub elements: usize,
    /// Of one run's results and workspace.
    pub memory: usize,
    /// Of all requests and responses that are under way.
    pub buffered_bytes: usize,
    /// The requests that may wait for one model.
    pub queue: usize,
    pub connections: usize,
    pub sequences: usize,
    /// The seconds of compiling that each second allows.
    pub compile_share: f64,
    /// From a request's first byte to its answer.
    pub timeout: Duration,
    /// For a connection or a sequence.
    pub idle_timeout: Duration,
}
