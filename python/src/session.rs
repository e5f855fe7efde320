//! What `luffer.Session` wraps.

use std::path::PathBuf;
use std::time::Duration;

use luffer::stats::{ClusterStats, Counts, SignatureStats};
use luffer::{
    CancelToken, Dimension, ElementType, GradientOptions, OpenOptions, Port, Result, RunOptions, Service,
    SessionOptions, Tensor, TensorType,
};
use luffer_runtime::catch_panic;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::array::{self, Given, Returned};
use crate::state::State;
use crate::{interrupt, raise};

#[pyclass(frozen, module = "luffer._native")]
pub struct Session {
    pub session: luffer::Session,
    pub donated: Vec<String>,
}

/// Where a setting is `None`, the environment decides as it does for the command.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    mode: Option<String>,
    threads: Option<usize>,
    cpu: Option<String>,
    backend: Option<String>,
    cache_dir: Option<PathBuf>,
    check_indices: Option<bool>,
    signature: Option<String>,
    tags: Vec<String>,
    feed: Vec<String>,
    fetch: Vec<String>,
    donate: Vec<String>,
    dynamic: Vec<(String, Option<usize>)>,
    format: String,
    plugins: Vec<PathBuf>,
    variables: Vec<String>,
    gradient_of: Option<String>,
    wrt: Vec<String>,
    loss: Option<String>,
    optimizer: Option<String>,
    learning_rate: f32,
}

#[derive(FromPyObject)]
enum Source {
    Bytes(pyo3::pybacked::PyBackedBytes),
    Path(PathBuf),
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, source: Source, settings: Settings) -> PyResult<Self> {
        without_gil(py, || {
            let Settings {
                mode, threads, cpu, backend, cache_dir, check_indices, feed, fetch, donate, dynamic, ..
            } = settings;
            let mut opening = OpenOptions::default();
            (opening.signature, opening.tags) = (settings.signature, settings.tags);
            let mut config = luffer::Config::default().with_environment()?;
            config.mode = mode.map_or(Ok(config.mode), |mode| mode.parse())?;
            config.cpu = cpu.map_or(Ok(config.cpu), |cpu| cpu.parse())?;
            config.backend = backend.map_or(Ok(config.backend), |backend| backend.parse())?;
            config.threads = threads.or(config.threads);
            config.check_indices = check_indices.unwrap_or(config.check_indices);
            if cache_dir.is_some() {
                (config.cache_dir, config.cache_min_compile_time) = (cache_dir, Duration::ZERO);
            }
            for plugin in settings.plugins {
                // SAFETY: whoever names a plugin vouches for it, as for any module that they import.
                unsafe { config.extensions.load_plugins(plugin) }?;
            }
            let (service, mut options) = (Service::new(config)?, SessionOptions::default());
            (options.feeds, options.fetches) = (feed, fetch);
            (options.donated, options.dynamic) = (donate.clone(), dynamic);
            let mut model = match source {
                Source::Bytes(bytes) => service.open_bytes(bytes.to_vec(), &settings.format, &opening)?,
                Source::Path(path) => service.open_with(path, &opening)?,
            };
            if !settings.variables.is_empty() {
                model = model.with_variables(settings.variables)?;
            }
            if let Some(of) = settings.gradient_of {
                let mut gradient = GradientOptions::new(of, settings.wrt);
                gradient.loss = settings.loss.map(|loss| loss.parse()).transpose()?;
                let optimizer = settings.optimizer.map(|optimizer| optimizer.parse()).transpose()?;
                gradient.optimizer = optimizer.map(|optimizer| (optimizer, settings.learning_rate));
                model = service.differentiate(&model, &gradient)?;
            }
            Ok(Self { session: service.session_with(&model, &options)?, donated: donate })
        })
    }

    fn run(
        &self,
        py: Python,
        inputs: Vec<Given>,
        stops_at_ctrl_c: bool,
        timeout: Option<Duration>,
    ) -> PyResult<Vec<Returned>> {
        let inputs = array::borrow_all(inputs, self.session.inputs(), &self.donated)?;
        let inputs = array::copy_for_variables(inputs, self.session.model())?;
        run(py, stops_at_ctrl_c, timeout, |options| self.session.run_with(inputs, options))
    }

    fn fetching(&self, py: Python, outputs: Vec<String>) -> PyResult<Self> {
        without_gil(py, || Ok(Self { session: self.session.fetching(outputs)?, donated: self.donated.clone() }))
    }

    fn state(&self, ties: Vec<(String, String)>) -> PyResult<State> {
        let ties: Vec<_> = ties.iter().map(|(output, input)| (&**output, &**input)).collect();
        self.session.state(&ties).map(State::new).map_err(raise)
    }

    fn metadata(&self) -> Vec<(String, String)> {
        self.session.model().metadata().to_vec()
    }

    fn wait_for_compiles(&self, py: Python) {
        py.detach(|| self.session.service().wait_for_compiles());
    }

    fn variable_names(&self) -> Vec<&str> {
        self.session.model().variable_names()
    }

    fn read(&self, py: Python, variable: &str) -> PyResult<Returned> {
        without_gil(py, || Ok(array::give(self.session.model().variable(variable)?.read()?)))
    }

    fn assign(&self, py: Python, variable: &str, value: Given) -> PyResult<()> {
        let value = array::copy(value).map_err(raise)?;
        without_gil(py, || self.session.model().variable(variable)?.assign(value))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        without_gil(py, || luffer::files::save_variables(self.session.model(), path))
    }

    fn load(&self, py: Python, path: PathBuf) -> PyResult<()> {
        without_gil(py, || luffer::files::load_variables(self.session.model(), path))
    }

    /// This and the next two give JSON.
    fn ports(&self) -> String {
        ports([self.session.inputs(), self.session.outputs()])
    }

    fn explain(&self, py: Python, inputs: Option<Vec<Given>>) -> PyResult<String> {
        let inputs = inputs.map(|inputs| array::borrow_all(inputs, self.session.inputs(), &[])).transpose()?;
        without_gil(py, || Ok(luffer::command::explanation(&self.session.explain(inputs.as_deref())?).to_string()))
    }

    fn stats(&self) -> String {
        let stats = self.session.service().stats();
        let clusters = Value::from_iter(stats.clusters.iter().map(cluster));
        with_counts(json!({ "bytes": stats.bytes, "clusters": clusters }), &stats.total).to_string()
    }
}

/// Calls `body` without the GIL, and hands its results to Python.
pub fn run(
    py: Python,
    stops_at_ctrl_c: bool,
    timeout: Option<Duration>,
    body: impl FnOnce(&RunOptions) -> Result<Vec<Tensor>> + Send,
) -> PyResult<Vec<Returned>> {
    let outputs = without_gil(py, || {
        let deadline = timeout.map(CancelToken::with_timeout).transpose()?;
        let outputs = match (stops_at_ctrl_c, deadline) {
            (true, deadline) => {
                interrupt::cancellable(deadline, |token| body(&RunOptions::default().with_cancel(token)))
            }
            (false, Some(deadline)) => body(&RunOptions::default().with_cancel(deadline)),
            (false, None) => body(&RunOptions::default()),
        };
        Ok(outputs?.into_iter().map(array::give).collect())
    });
    py.check_signals()?;
    outputs
}

pub fn without_gil<T: Send>(py: Python, body: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| catch_panic(body)).map_err(raise)
}

/// The inputs and the outputs, as JSON.
pub fn ports(lists: [&[Port]; 2]) -> String {
    json!(lists.map(|ports| ports.iter().map(port).collect::<Vec<_>>())).to_string()
}

fn port(Port { name, declared, .. }: &Port) -> Value {
    json!([name, declared_type(declared)])
}

fn declared_type(declared: &TensorType) -> Value {
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => json!(size),
        Dimension::Symbol(symbol) => json!(**symbol),
        _ => Value::Null,
    };
    let sizes = declared.dims.as_ref().map(|dims| Value::from_iter(dims.iter().map(size)));
    let parts = Value::from_iter(declared.parts.iter().map(declared_type));
    json!([declared.element.map(ElementType::name), sizes, parts, declared.is_optional, declared.to_string()])
}

fn cluster(ClusterStats { name, megamorphic, signatures, counts, .. }: &ClusterStats) -> Value {
    let signatures = Value::from_iter(signatures.iter().map(signature));
    with_counts(json!({ "name": name, "megamorphic": megamorphic, "by_signature": signatures }), counts)
}

fn signature(SignatureStats { signature, miss_reason, compiled, error, bytes, counts, .. }: &SignatureStats) -> Value {
    let facts = json!({
        "signature": signature, "miss_reason": miss_reason, "compiled": compiled, "error": error, "bytes": bytes,
    });
    with_counts(facts, counts)
}

fn with_counts(mut object: Value, counts: &Counts) -> Value {
    macro_rules! copy {
        ($($event:ident)*; $($time:ident $key:literal)*) => {
            $(object[stringify!($event)] = json!(counts.$event);)*
            $(object[$key] = json!(1e3 * counts.$time.as_secs_f64());)*
        };
    }
    copy! {
        hits misses uncompiled_runs compiles failed_compiles signatures evictions disk_hits disk_writes remote_hits;
        compile_time "compile_ms" prepare_time "prepare_ms" run_time "run_ms" uncompiled_time "uncompiled_ms"
    }
    object
}
