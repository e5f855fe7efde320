//! `luffer ops`.

use luffer::kernel::KernelDefinition;
use luffer::{ElementType, Result};
use luffer_device::OpName;
use luffer_graph::OpDefinition;
use luffer_hlo::ensure;
use serde_json::{Value, json};

use crate::command::settings::Settings;
use crate::command::terminal::table;

/// List the graph ops, their kernels, and which of them compile and have gradients
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer ops
  luffer ops conv --json
  luffer ops --plugin ./libmy_ops.so")]
pub struct Args {
    /// List only the ops whose domain or name holds this, in either case
    filter: Option<String>,
    /// Print a JSON array, with one object for each op
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (extensions, filter) = (self.settings.config()?.extensions, self.filter.unwrap_or_default());
        let is_wanted = |op: &&OpDefinition| op.to_string().to_lowercase().contains(&filter.to_lowercase());
        let mut ops: Vec<_> = extensions.ops().ops().map(|op| &**op).filter(is_wanted).collect();
        ensure!(!ops.is_empty(), "no op's name holds '{filter}'");
        ops.sort_by_key(|&op| (&op.domain, &op.name));
        let kernels = |op: &OpDefinition| extensions.kernels().kernels(&OpName::new(&op.domain, &op.name));
        if self.json {
            let entry = |op: &OpDefinition| {
                let kernels: Vec<_> = kernels(op).iter().map(kernel_json).collect();
                json!({
                    "domain": op.domain, "name": op.name,
                    "compiles": op.has_lowering(), "host_kernel": op.has_kernel(), "kernels": kernels,
                    "gradient": op.gradient_kind(),
                })
            };
            return say!("{}", ops.into_iter().map(entry).collect::<Value>());
        }
        let row = |op: &OpDefinition| {
            let built_in = match (op.has_lowering(), op.has_kernel()) {
                (true, false) => Some("compiles"),
                (true, true) => Some("compiles, or else runs on the host"),
                (false, true) => Some("runs on the host"),
                (false, false) => kernels(op).is_empty().then_some("has no kernel"),
            };
            let ways: Vec<_> =
                built_in.map(String::from).into_iter().chain(kernels(op).iter().map(kernel_text)).collect();
            [
                op.to_string(),
                ways.join("; "),
                op.gradient_kind().map_or("no gradient".into(), |kind| format!("gradient {kind}")),
            ]
        };
        table(ops.into_iter().map(row))
    }
}

fn names(types: &[ElementType]) -> Vec<&str> {
    types.iter().map(|element| element.name()).collect()
}

fn kernel_text(kernel: &KernelDefinition) -> String {
    let types = kernel.constraints.iter().map(|(input, types)| format!(", input {input} {}", names(types).join("|")));
    let label = kernel.label.iter().map(|label| format!(", label '{label}'"));
    format!("{} kernel (priority {}{})", kernel.device, kernel.priority, types.chain(label).collect::<String>())
}

fn kernel_json(kernel: &KernelDefinition) -> Value {
    let types = kernel.constraints.iter().map(|(input, types)| json!({ "input": input, "types": names(types) }));
    let KernelDefinition { device, priority, label, .. } = kernel;
    json!({ "device": device, "priority": priority, "label": label, "constraints": Value::from_iter(types) })
}
