//! `luffer info`.

use std::cmp::Reverse;

use luffer::{Port, Result};
use luffer_graph::Signature;
use serde_json::{Value, json};

use crate::command::job::ModelArgs;
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::terminal::{size, table};

/// Show a model's inputs, outputs, signatures, ops and weight size
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer info model.onnx
  luffer info program.mlir --json")]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let progress = Progress::spinner("Reading");
        let mut options = self.model.options();
        options.takes_any = true;
        let service = self.settings.service()?;
        let model = self.model.gradient.apply(&service, service.open_with(&self.model.model, &options)?)?;
        let signatures = model.graph().map_or(&[][..], |graph| graph.signatures());
        let census = model.census();
        drop(progress);
        if self.json {
            let ports = |ports: &[Port]| -> Vec<Value> {
                ports.iter().map(|port| json!({ "name": port.name, "type": port.declared.to_string() })).collect()
            };
            let (inputs, outputs) = (ports(model.inputs()), ports(model.outputs()));
            let report = json!({
                "inputs": inputs, "outputs": outputs, "ops": census.ops, "weight_bytes": census.weight_bytes,
                "signatures": Value::from_iter(signatures.iter().map(signature_json)),
            });
            return say!("{report}");
        }
        for (heading, ports) in [("Inputs", model.inputs()), ("Outputs", model.outputs())] {
            say!("{heading}")?;
            table(ports.iter().map(|port| [port.name.clone(), port.declared.to_string()]))?;
        }
        if !signatures.is_empty() {
            say!("Signatures")?;
            table(signatures.iter().map(signature_row))?;
        }
        let mut ops: Vec<_> = census.ops.into_iter().collect();
        ops.sort_by_key(|&(_, count)| Reverse(count));
        say!("Ops: {}", ops.iter().map(|(_, count)| count).sum::<usize>())?;
        table(ops.into_iter().map(|(op, count)| [op, count.to_string()]))?;
        say!("Weights: {}", size(census.weight_bytes))
    }
}

fn signature_json(Signature { name, tags, inputs, outputs }: &Signature) -> Value {
    let [inputs, outputs] = [inputs, outputs].map(|ports| {
        Value::from_iter(ports.iter().map(|(name, declared)| json!({ "name": name, "type": declared.to_string() })))
    });
    json!({ "name": name, "tags": tags, "inputs": inputs, "outputs": outputs })
}

fn signature_row(Signature { name, tags, inputs, outputs }: &Signature) -> [String; 3] {
    let [inputs, outputs] = [inputs, outputs]
        .map(|ports| Vec::from_iter(ports.iter().map(|(name, declared)| format!("{name}: {declared}"))).join(", "));
    [name.clone(), tags.join(","), format!("({inputs}) -> ({outputs})")]
}
