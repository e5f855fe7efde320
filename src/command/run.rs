//! `luffer run`.

use luffer::{Result, Service};

use crate::command::job::{Deadline, JobArgs};
use crate::command::outputs::{OutputArgs, by_name};
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::summary;

/// Run a model once
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer run model.onnx --input in.npz --output out.npz
  luffer run model.onnx --input image=cat.npy --fetch logits
  luffer run program.mlir --input in.npz --expect out.npz
  luffer run model.onnx --random-inputs --shape input_ids=1x128")]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    outputs: OutputArgs,
    #[command(flatten)]
    deadline: Deadline,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let job = self.job.load(&Service::new(self.settings.caching_config()?)?, self.deadline.timeout)?;
        let progress = Progress::spinner("Running");
        let outputs = job.call()?;
        job.report_failed_compiles();
        self.outputs.deliver(&job.session, &outputs)?;
        drop(progress);
        if self.outputs.output.is_none() {
            summary::print(&by_name(&job.session, &outputs))?;
        }
        self.outputs.expect.map_or(Ok(()), |path| say!("The outputs match {}", path.display()))
    }
}
