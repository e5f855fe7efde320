//! `luffer opt`.

use std::path::PathBuf;

use luffer::{Result, files};
use luffer_codegen::{Stage, dump};
use luffer_hlo::passes::{Outcome, PASSES, Pipeline};
use luffer_hlo::{Computation, ensure, verify};
use luffer_jit::Lowered;

use crate::command::gradient::GradientArgs;
use crate::command::inputs::InputArgs;
use crate::command::job::{FETCH_HELP, JobArgs, MODEL_HELP, ModelArgs, SignatureArgs, SizeArgs};
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::terminal::{count, printable, table};

/// Verify a model, run passes on it, and print any stage of its compilation
///
/// Inputs that are not given are made up; only their shapes matter, unless a shape depends on them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer opt program.mlir
  luffer opt program.mlir --passes fold,dce
  luffer opt program.mlir --stop-after 40 --output first40.hlo
  luffer opt model.onnx --shape input_ids=1x128 --emit assembly")]
pub struct Args {
    #[arg(required_unless_present = "list_passes", help = MODEL_HELP)]
    model: Option<PathBuf>,
    #[command(flatten)]
    choice: SignatureArgs,
    #[command(flatten)]
    gradient: GradientArgs,
    /// List the passes
    #[arg(long, conflicts_with = "model")]
    list_passes: bool,
    /// Run only these passes [default: all]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    passes: Option<Vec<String>>,
    /// Make only the first N rewrites, and name the last
    #[arg(long, value_name = "N")]
    stop_after: Option<usize>,
    /// The stage to print
    #[arg(long, value_name = "STAGE", default_value = "hlo")]
    emit: Emit,
    /// Write to a file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    inputs: InputArgs,
    #[arg(long, value_name = "NAME", help = FETCH_HELP)]
    fetch: Vec<String>,
    #[command(flatten)]
    sizes: SizeArgs,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    /// Only verify
    Nothing,
    /// HLO as it was read
    Input,
    /// HLO after the passes
    Hlo,
    /// HLO as code generation gets it
    Expanded,
    /// The fused loop nests of each kernel
    Loops,
    /// The kernel IR
    Kernel,
    /// Cranelift IR, of the functions that Cranelift compiles
    Cranelift,
    /// Machine code
    Assembly,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let Some(model) = self.model.take() else {
            return table(PASSES.iter().map(|pass| [pass.name.into(), pass.summary.into()]));
        };
        let takes_all_passes = self.passes.is_none() && self.stop_after.is_none();
        ensure!(takes_all_passes || self.emit == Emit::Hlo, "--passes and --stop-after apply only to --emit hlo");
        let pipeline = self.passes.as_ref().map_or(Ok(Pipeline::all()), Pipeline::only)?;
        let inputs = InputArgs { random_inputs: true, ..std::mem::take(&mut self.inputs) };
        let model = ModelArgs { model, choice: self.choice.clone(), gradient: self.gradient.clone() };
        let job =
            JobArgs { model, inputs, fetch: self.fetch.clone(), uncompiled: Vec::new(), sizes: self.sizes.clone() };
        let loaded = job.load(&self.settings.service()?, None)?;
        let progress = Progress::spinner("Compiling");
        let clusters = loaded.session.lower(&loaded.inputs).map_err(|error| error.at(job.model.model.display()))?;
        let mut text = String::new();
        for cluster in &clusters {
            if clusters.len() > 1 && self.emit != Emit::Nothing {
                text += &format!("// cluster '{}'\n", printable(&cluster.name));
            }
            text += &self.stage(cluster, pipeline)?;
        }
        drop(progress);
        match &self.output {
            Some(path) => files::replace(path, |file| file.write_all(text.as_bytes())),
            None if text.is_empty() => Ok(()),
            None => say!("{}", text.trim_end()),
        }
    }

    fn stage(&self, Lowered { computation, options, .. }: &Lowered, pipeline: Pipeline) -> Result<String> {
        verify(computation)?;
        match self.emit {
            Emit::Nothing => Ok(String::new()),
            Emit::Input => Ok(computation.to_string()),
            Emit::Hlo => self.optimize(computation, pipeline).map(|optimized| optimized.to_string()),
            Emit::Expanded => dump(computation, options, Stage::Hlo),
            Emit::Loops => dump(computation, options, Stage::Loops),
            Emit::Kernel => dump(computation, options, Stage::Kernel),
            Emit::Cranelift => dump(computation, options, Stage::Cranelift),
            Emit::Assembly => dump(computation, options, Stage::Assembly),
        }
    }

    fn optimize(&self, computation: &Computation, pipeline: Pipeline) -> Result<Computation> {
        let pipeline = pipeline.stop_after(self.stop_after.unwrap_or(usize::MAX));
        let Outcome { computation, rewrites } = pipeline.run(computation)?;
        if let (Some(_), Some(last)) = (self.stop_after, rewrites.last()) {
            tell!("note: made {}, the last by `{last}`", count(rewrites.len(), "rewrite"));
        }
        verify(&computation).map(|()| computation)
    }
}
