//! A model with its inputs, as the command line names them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use luffer::files::Array;
use luffer::{CancelToken, Model, OpenOptions, Result, RunOptions, Service, Session, SessionOptions, Tensor};

use crate::command::gradient::GradientArgs;
use crate::command::inputs::{self, InputArgs};
use crate::command::parse;
use crate::command::progress::Progress;

pub const MODEL_HELP: &str = ".onnx, .tflite, a SavedModel's folder, .pb or .pbtxt (a frozen GraphDef), .mlir or .mlirbc (StableHLO), or HLO text";
pub const FETCH_HELP: &str = "An output or an interior tensor to compute; may repeat [default: the model's outputs]";

#[derive(clap::Args)]
pub struct ModelArgs {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    #[command(flatten)]
    pub choice: SignatureArgs,
    #[command(flatten)]
    pub gradient: GradientArgs,
}

#[derive(clap::Args, Clone)]
pub struct SignatureArgs {
    /// The signature of a SavedModel or a TFLite model [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// The tags of a SavedModel's graph [default: serve, or the only graph's]
    #[arg(long, value_name = "TAG,…", value_delimiter = ',')]
    tags: Vec<String>,
}

impl ModelArgs {
    pub fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::default();
        (options.signature, options.tags) = (self.choice.signature.clone(), self.choice.tags.clone());
        options
    }

    pub fn open(&self, service: &Service) -> Result<Model> {
        self.gradient.apply(service, service.open_with(&self.model, &self.options())?)
    }
}

#[derive(clap::Args)]
pub struct JobArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub inputs: InputArgs,
    #[arg(long, value_name = "NAME", help = FETCH_HELP)]
    pub fetch: Vec<String>,
    /// Keep a node, or every node of an op, out of clusters
    #[arg(long, value_name = "NODE_OR_OP")]
    pub uncompiled: Vec<String>,
    #[command(flatten)]
    pub sizes: SizeArgs,
}

#[derive(clap::Args, Clone)]
pub struct SizeArgs {
    /// A symbolic dimension, an input, or one of its dimensions as in x[1], whose size is a run-time size from the
    /// first call; with MAX, one compile serves every size from 2 to that; may repeat
    #[arg(long, value_name = "NAME[=MAX]", value_parser = parse::dynamic_size)]
    pub dynamic: Vec<(String, Option<usize>)>,
}

#[derive(clap::Args)]
pub struct Deadline {
    /// Fail if the calls take longer than this in all
    #[arg(long, env = "LUFFER_TIMEOUT", value_name = "SECONDS", value_parser = parse::seconds)]
    pub timeout: Option<Duration>,
}

pub struct Job {
    pub session: Session,
    /// One for each of the session's.
    pub inputs: Vec<Tensor>,
    pub options: RunOptions,
    /// How long it took to read the model and make its session.
    pub load_time: Duration,
}

/// A job before its inputs are fitted and completed.
pub struct Opened {
    pub session: Session,
    pub given: Vec<(String, Array)>,
    load_time: Duration,
}

impl JobArgs {
    /// Opens the model, and reads or makes each input that the fetches need.
    pub fn load(&self, service: &Service, timeout: Option<Duration>) -> Result<Job> {
        let Opened { session, mut given, load_time } = self.open(service)?;
        let inputs = self.inputs.complete(&session, &mut given)?;
        let mut options = RunOptions::default();
        options.cancel = timeout.map(CancelToken::with_timeout).transpose()?;
        Ok(Job { session, inputs, options, load_time })
    }

    pub fn open(&self, service: &Service) -> Result<Opened> {
        inputs::check_shapes(&self.inputs.shape, |dims| format!("{dims:?}"))?;
        let _progress = Progress::spinner("Reading");
        let arrays = self.inputs.read()?;
        let start = Instant::now();
        let model = self.model.open(service)?;
        let given = inputs::name_all(arrays, &model)?;
        let mut options = SessionOptions::default();
        if model.graph().is_some() {
            options.feeds = given.iter().map(|(name, _)| name.clone()).collect();
        }
        (options.fetches, options.uncompiled) = (self.fetch.clone(), self.uncompiled.clone());
        options.dynamic = self.sizes.dynamic.clone();
        let session = service.session_with(&model, &options)?;
        Ok(Opened { session, given, load_time: start.elapsed() })
    }
}

impl Job {
    pub fn call(&self) -> Result<Vec<Tensor>> {
        self.session.run_with(self.inputs.clone(), &self.options)
    }

    /// Outside `strict`, a failed compile would otherwise show only as a slow run.
    pub fn report_failed_compiles(&self) {
        for cluster in self.session.service().stats().clusters {
            if let Some(error) = cluster.signatures.iter().find_map(|signature| signature.error.as_ref()) {
                tell!("note: {} did not compile as a whole: {error}", cluster.name);
            }
        }
    }
}
