//! `luffer info`.

use std::cmp::Reverse;
use std::path::PathBuf;

use luffer::{Port, Result};
use serde_json::{Value, json};

use crate::command::job::MODEL_HELP;
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::terminal::{size, table};

/// Show a model's inputs, outputs, ops and weight size
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer info model.onnx
  luffer info program.mlir --json")]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let progress = Progress::spinner("Reading");
        let model = self.settings.service()?.open(&self.model)?;
        let census = model.census();
        drop(progress);
        if self.json {
            let ports = |ports: &[Port]| -> Vec<Value> {
                ports.iter().map(|port| json!({ "name": port.name, "type": port.declared.to_string() })).collect()
            };
            let (inputs, outputs) = (ports(model.inputs()), ports(model.outputs()));
            let report =
                json!({ "inputs": inputs, "outputs": outputs, "ops": census.ops, "weight_bytes": census.weight_bytes });
            return say!("{report}");
        }
        for (heading, ports) in [("Inputs", model.inputs()), ("Outputs", model.outputs())] {
            say!("{heading}")?;
            table(ports.iter().map(|port| [port.name.clone(), port.declared.to_string()]))?;
        }
        let mut ops: Vec<_> = census.ops.into_iter().collect();
        ops.sort_by_key(|&(_, count)| Reverse(count));
        say!("Ops: {}", ops.iter().map(|(_, count)| count).sum::<usize>())?;
        table(ops.into_iter().map(|(op, count)| [op, count.to_string()]))?;
        say!("Weights: {}", size(census.weight_bytes))
    }
}
