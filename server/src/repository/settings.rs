//! A model's settings, from its TOML file or else from Triton's `config.pbtxt`. It needs neither.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::str::FromStr;

use luffer::files::TextProto;
use serde::Deserialize;

use super::layout::Source;
use crate::refusal::{Result, refusal};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Those to serve, if not all.
    pub versions: Option<Vec<u64>>,
    /// Those of a SavedModel or a TFLite model.
    pub signature: Option<String>,
    pub tags: Vec<String>,
    /// The most rows in a batch. Without it, each request runs alone.
    pub max_batch: Option<u16>,
    pub max_wait_ms: f64,
    /// Each `NAME` or `NAME=MAX`.
    pub dynamic: Vec<String>,
    /// Each `NAME=SHAPES`.
    pub warm: Vec<String>,
    /// Outputs, and the inputs that they become in a sequence's next request.
    pub state: BTreeMap<String, String>,
    pub sequence_idle_seconds: Option<f64>,
    #[serde(skip)]
    pub file_name: Option<String>,
    /// Each as `warm`.
    #[serde(skip)]
    pub samples: Vec<Vec<String>>,
}

impl Settings {
    pub fn read(source: &Source) -> Result<Self> {
        let own = read(&source.settings, |text| toml::from_str(text).map_err(|error| refusal!(Invalid, "{error}")))?;
        let triton =
            || read(source.triton_config.as_ref()?, |text| from_triton(&TextProto::parse(text)?, source)).transpose();
        own.map(Ok).or_else(triton).unwrap_or_else(|| Ok(Self::default()))
    }
}

fn read(path: &Path, parse: impl FnOnce(&str) -> Result<Settings>) -> Result<Option<Settings>> {
    let settings = match std::fs::read_to_string(path) {
        Ok(text) => parse(&text).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(refusal!(Invalid, "{error}")),
    };
    settings.map_err(|refusal| refusal.at(path.display()))
}

fn numbers<T: FromStr>(message: &TextProto, field: &str) -> Result<Vec<T>> {
    let parse = |value: &TextProto| {
        value.text.parse().map_err(|_| refusal!(Invalid, "expected a count as `{field}`, found '{}'", value.text))
    };
    message.all(field).map(parse).collect()
}

fn text(message: &TextProto, field: &str) -> String {
    message.get(field).map(|value| value.text.clone()).unwrap_or_default()
}

fn from_triton(config: &TextProto, source: &Source) -> Result<Settings> {
    if config.all("input").chain(config.all("output")).any(|port| port.get("reshape").is_some()) {
        return Err(refusal!(Unsupported, "`reshape` is not supported; requests have the model's own shapes"));
    }
    let file_name = Some(text(config, "default_model_filename")).filter(|name| !name.is_empty());
    let mut settings = Settings { file_name, ..Settings::default() };
    let max_batch = numbers(config, "max_batch_size")?.pop().filter(|&rows| rows > 0);
    if let Some(batching) = config.get("dynamic_batching") {
        settings.max_batch = max_batch;
        settings.max_wait_ms = numbers::<f64>(batching, "max_queue_delay_microseconds")?.pop().unwrap_or(0.0) / 1e3;
    }
    if let Some(sequences) = config.get("sequence_batching") {
        let idle = numbers::<f64>(sequences, "max_sequence_idle_microseconds")?.pop();
        settings.sequence_idle_seconds = idle.filter(|&micros| micros > 0.0).map(|micros| micros / 1e6);
        settings.state =
            sequences.all("state").map(|tie| (text(tie, "output_name"), text(tie, "input_name"))).collect();
    }
    let policy = config.get("version_policy");
    if let Some(latest) = policy.and_then(|policy| policy.get("latest")) {
        let count = numbers(latest, "num_versions")?.pop().unwrap_or(1);
        settings.versions = Some(source.versions.keys().rev().take(count).copied().collect());
    } else if let Some(specific) = policy.and_then(|policy| policy.get("specific")) {
        settings.versions = Some(numbers(specific, "versions")?);
    }
    for sample in config.all("model_warmup") {
        let rows = numbers::<usize>(sample, "batch_size")?.pop().unwrap_or(1);
        let shape = |input: &TextProto| {
            let dims = input.get("value").map(|value| numbers::<usize>(value, "dims")).transpose()?.unwrap_or_default();
            let sizes: Vec<_> = max_batch.map(|_| rows).iter().chain(&dims).map(usize::to_string).collect();
            Ok(format!("{}={}", text(input, "key"), sizes.join("x")))
        };
        settings.samples.push(sample.all("inputs").map(shape).collect::<Result<_>>()?);
    }
    Ok(settings)
}
