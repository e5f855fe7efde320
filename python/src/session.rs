//! What `luffer.Session` wraps.

use std::path::PathBuf;
use std::time::Duration;

use luffer::stats::Counts;
use luffer::{Dimension, ElementType, Port, Result, Service, SessionOptions, Tensor};
use luffer_runtime::catch_panic;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::array::{self, Given, Returned};
use crate::raise;

#[pyclass(frozen, module = "luffer._native")]
pub struct Session(luffer::Session);

/// Where a setting is `None`, the environment decides as it does for the command.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    mode: Option<String>,
    threads: Option<usize>,
    cpu: Option<String>,
    cache_dir: Option<PathBuf>,
    feed: Vec<String>,
    fetch: Vec<String>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, path: PathBuf, settings: Settings) -> PyResult<Self> {
        without_gil(py, || {
            let Settings { mode, threads, cpu, cache_dir, feed, fetch } = settings;
            let mut config = luffer_command::config_from_environment(luffer::Mode::default())?;
            config.mode = mode.map_or(Ok(config.mode), |mode| mode.parse())?;
            config.cpu = cpu.map_or(Ok(config.cpu), |cpu| cpu.parse())?;
            config.threads = threads.or(config.threads);
            if cache_dir.is_some() {
                (config.cache_dir, config.cache_min_compile_time) = (cache_dir, Duration::ZERO);
            }
            let (service, mut options) = (Service::new(config)?, SessionOptions::default());
            (options.feeds, options.fetches) = (feed, fetch);
            service.session_with(&service.open(path)?, &options).map(Self)
        })
    }

    fn run(&self, py: Python, inputs: Vec<Given>) -> PyResult<Vec<Returned>> {
        let inputs = self.borrow(inputs)?;
        without_gil(py, || Ok(self.0.run(&inputs)?.into_iter().map(array::give).collect()))
    }

    /// This and the next two give JSON.
    fn ports(&self) -> String {
        json!([self.0.inputs(), self.0.outputs()].map(|ports| ports.iter().map(port).collect::<Vec<_>>())).to_string()
    }

    fn explain(&self, py: Python, inputs: Option<Vec<Given>>) -> PyResult<String> {
        let inputs = inputs.map(|inputs| self.borrow(inputs)).transpose()?;
        without_gil(py, || Ok(luffer_command::explanation(&self.0.explain(inputs.as_deref())?).to_string()))
    }

    fn stats(&self) -> String {
        let stats = self.0.service().stats();
        let mut total = counts(&stats.total, json!({ "bytes": stats.bytes }));
        let clusters = stats.clusters.iter().map(|cluster| {
            let signatures = cluster.signatures.iter().map(|entry| {
                let (signature, reason, error) = (&entry.signature, &entry.miss_reason, &entry.error);
                let facts = json!({ "signature": signature, "miss_reason": reason, "compiled": entry.compiled, "error": error });
                counts(&entry.counts, facts)
            });
            counts(&cluster.counts, json!({ "name": cluster.name, "by_signature": Value::from_iter(signatures) }))
        });
        total["clusters"] = clusters.collect();
        total.to_string()
    }
}

impl Session {
    fn borrow(&self, inputs: Vec<Given>) -> PyResult<Vec<Tensor>> {
        let borrow = |(position, input)| {
            let name = self.0.inputs().get(position).map_or("", |port: &Port| &port.name);
            array::borrow(input).map_err(|error| raise(error.at(format_args!("input '{name}'"))))
        };
        inputs.into_iter().enumerate().map(borrow).collect()
    }
}

fn without_gil<T: Send>(py: Python, body: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| catch_panic(body)).map_err(raise)
}

fn port(Port { name, declared, .. }: &Port) -> Value {
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => json!(size),
        Dimension::Symbol(symbol) => json!(**symbol),
        _ => Value::Null,
    };
    json!([
        name,
        declared.element.map(ElementType::name),
        declared.dims.as_ref().map(|dims| Value::from_iter(dims.iter().map(size)))
    ])
}

fn counts(counts: &Counts, mut object: Value) -> Value {
    macro_rules! copy {
        ($($event:ident)*; $($time:ident $key:literal)*) => {
            $(object[stringify!($event)] = json!(counts.$event);)*
            $(object[$key] = json!(1e3 * counts.$time.as_secs_f64());)*
        };
    }
    copy! {
        hits misses uncompiled_runs compiles failed_compiles signatures evictions disk_hits disk_writes;
        compile_time "compile_ms" prepare_time "prepare_ms" run_time "run_ms" uncompiled_time "uncompiled_ms"
    }
    object
}
