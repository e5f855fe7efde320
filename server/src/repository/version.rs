//! One version of a model, loaded. Requests and sequences hold it, so it outlives its reload or its unloading.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use luffer::{Dimension, Model, OpenOptions, Port, Service, Session, SessionOptions, State};

use super::settings::Settings;
use crate::Options;
use crate::metrics::Tally;
use crate::protocol::messages::*;
use crate::protocol::tensor::{datatype, type_number};
use crate::refusal::{Result, refusal};

/// What decoders from Optimum and ONNX Runtime call their caches.
const USUAL_TIE: (&str, &str) = ("present.*", "past_key_values.*");
const PLATFORM: &str = "luffer";

pub struct Version {
    pub name: String,
    pub number: u64,
    pub session: Session,
    /// What a sequence starts from.
    pub first_state: State,
    /// Whether the settings tie some inputs, which clients then never see.
    pub hides_state: bool,
    pub sequence_idle: Duration,
    pub batching: Option<Batching>,
    pub tally: Arc<Tally>,
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub max_rows: usize,
    pub max_wait: Duration,
}

/// What loading any version of a model needs.
pub struct Loader<'a> {
    pub service: &'a Service,
    pub options: &'a Options,
    pub name: &'a str,
    pub settings: &'a Settings,
}

impl Loader<'_> {
    pub fn load(&self, number: u64, path: &Path, tally: Arc<Tally>) -> Result<Version> {
        let Self { service, options, name, settings } = *self;
        let mut open = OpenOptions::default();
        (open.name, open.copy) = (Some(format!("{name}/{number}")), true);
        (open.signature, open.tags) = (settings.signature.clone(), settings.tags.clone());
        let session = self.session(&service.open_with(path, &open)?)?;

        let ties: Vec<_> = settings.state.iter().map(|(output, input)| (&**output, &**input)).collect();
        let first_state = match &ties[..] {
            [] => session.state(&[USUAL_TIE]).or_else(|_| session.state(&[]))?,
            ties => session.state(ties)?,
        };
        let sequence_idle = settings.sequence_idle_seconds.map_or(Ok(options.limits.idle_timeout), seconds)?;
        let batching = settings.max_batch.map(|rows| batching(&session, rows, settings.max_wait_ms)).transpose()?;
        for shapes in settings.samples.iter().chain([&settings.warm]).filter(|shapes| !shapes.is_empty()) {
            let shapes: Vec<_> = shapes.iter().map(String::as_str).collect();
            session.warm(&shapes).map_err(|error| error.at("warming"))?;
        }
        let name = name.into();
        let hides_state = !ties.is_empty();
        Ok(Version { name, number, session, first_state, hides_state, sequence_idle, batching, tally })
    }

    fn session(&self, model: &Model) -> Result<Session> {
        let is_own = |name: &str| {
            let is_symbol = |dimension: &Dimension| matches!(dimension, Dimension::Symbol(symbol) if **symbol == *name);
            let input = name.rsplit_once('[').map_or(name, |(input, _)| input);
            model.inputs().iter().any(|port| port.name == input || port.declared.dims.iter().flatten().any(is_symbol))
        };
        let mut options = SessionOptions::default();
        options.dynamic.extend(self.options.dynamic.iter().filter(|(name, _)| is_own(name)).cloned());
        // A range is warmed as a range, not size by size.
        let ranges = self.settings.warm.iter().filter_map(|it| it.rsplit_once('=').filter(|it| it.1.contains("..")));
        options.dynamic.splice(0..0, ranges.map(|(name, _)| (name.into(), None)));
        for size in &self.settings.dynamic {
            let (name, most) = size.rsplit_once('=').map_or((&**size, None), |(name, most)| (name, Some(most.parse())));
            let malformed = |_| refusal!(Invalid, "expected NAME or NAME=MAX in `dynamic`, found '{size}'");
            options.dynamic.push((name.into(), most.transpose().map_err(malformed)?));
        }
        Ok(self.service.session_with(model, &options)?)
    }
}

fn seconds(seconds: f64) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(seconds).ok().filter(|time| time.as_secs() <= u32::MAX.into());
    time.ok_or_else(|| refusal!(Invalid, "expected a time, found {seconds} s"))
}

fn batching(session: &Session, rows: u16, max_wait_ms: f64) -> Result<Batching> {
    let has_no_rows = |port: &&Port| {
        port.declared.dims.as_ref().is_some_and(|dims| matches!(dims.first(), None | Some(Dimension::Fixed(_))))
    };
    match session.inputs().iter().chain(session.outputs()).find(has_no_rows) {
        Some(Port { name, declared, .. }) => {
            Err(refusal!(Invalid, "batching needs a first size that is open, and '{name}' is {declared}"))
        }
        None => Ok(Batching { max_rows: rows.into(), max_wait: seconds(max_wait_ms / 1e3)? }),
    }
}

/// With -1 for a size that is open, and as one such size if even the rank is.
fn sizes(port: &Port) -> Vec<i64> {
    let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size as i64 } else { -1 };
    port.declared.dims.as_ref().map_or(vec![-1], |dims| dims.iter().map(size).collect())
}

impl Version {
    /// The inputs and the outputs of a request.
    pub fn ports(&self, has_state: bool) -> [&[Port]; 2] {
        match has_state {
            true => [self.first_state.inputs(), self.first_state.outputs()],
            false => [self.session.inputs(), self.session.outputs()],
        }
    }

    pub fn metadata(&self, versions: Vec<String>) -> ModelMetadata {
        let describe = |port: &Port| TensorMetadata {
            name: port.name.clone(),
            datatype: port.declared.element.map(datatype).unwrap_or_default(),
            shape: sizes(port),
        };
        let [inputs, outputs] = self.ports(self.hides_state).map(|ports| ports.iter().map(describe).collect());
        ModelMetadata { name: self.name.clone(), versions, platform: PLATFORM.into(), inputs, outputs }
    }

    pub fn config(&self) -> ModelConfig {
        // Triton leaves the batch out of the sizes.
        let describe = |port: &Port| {
            let dims = sizes(port).into_iter().skip(self.batching.is_some().into()).collect();
            (port.name.clone(), port.declared.element.map_or(0, type_number), dims)
        };
        let [inputs, outputs] = self.ports(self.hides_state).map(|ports| ports.iter().map(describe));
        let micros = |time: Duration| time.as_micros() as u64;
        ModelConfig {
            name: self.name.clone(),
            platform: PLATFORM.into(),
            backend: PLATFORM.into(),
            max_batch_size: self.batching.map_or(0, |batching| batching.max_rows as i32),
            input: inputs.map(|(name, data_type, dims)| InputConfig { name, data_type, dims }).collect(),
            output: outputs.map(|(name, data_type, dims)| OutputConfig { name, data_type, dims }).collect(),
            dynamic_batching: self
                .batching
                .map(|it| DynamicBatching { max_queue_delay_microseconds: micros(it.max_wait) }),
            sequence_batching: self
                .hides_state
                .then(|| SequenceBatching { max_sequence_idle_microseconds: micros(self.sequence_idle) }),
        }
    }
}
