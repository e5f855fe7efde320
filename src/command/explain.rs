//! `luffer explain`.

use luffer::Result;
use luffer_codegen::{Argument, Artifact, Step};
use luffer_jit::Part;
use serde_json::{Value, json};

use crate::command::job::JobArgs;
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::terminal::{abridged, count, printable, size, table};

/// Show a model's clusters, why each other node stayed out, its fusions and its memory
///
/// Inputs that are not given are made up. Fusions and memory need every input's shape.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer explain model.onnx --shape input_ids=1x128
  luffer explain model.onnx --input in.npz --json
  luffer explain model.onnx --dot | dot -Tsvg > clusters.svg")]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print a Graphviz graph
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        self.job.inputs.random_inputs = true;
        let mut opened = self.job.open(&self.settings.service()?)?;
        let inputs = match self.job.inputs.complete(&opened.session, &mut opened.given) {
            Err(error) if self.job.inputs.input.is_empty() && self.job.inputs.shape.is_empty() => {
                tell!("note: fusions and memory are left out, since {error}");
                None
            }
            inputs => Some(inputs?),
        };
        let progress = Progress::spinner("Compiling");
        let parts = opened.session.explain(inputs.as_deref())?;
        drop(progress);
        if self.json {
            say!("{}", explanation(&parts))
        } else if self.dot {
            print_dot(&parts)
        } else {
            print_text(&parts)
        }
    }
}

/// What `--json` prints.
pub fn explanation(parts: &[Part]) -> Value {
    json!({ "parts": Value::from_iter(parts.iter().map(to_json)), "peak_bytes": peak_bytes(parts) })
}

fn artifact(part: &Part) -> Option<&Artifact> {
    Some(&part.compiled.as_ref()?.as_ref().ok()?.1)
}

/// Bytes, by what they hold.
fn memory(artifact: &Artifact) -> [(&'static str, usize); 4] {
    let lasting = |argument: &Argument| match argument {
        Argument::Prepared { computation, .. } => computation.result_shapes().map(|shape| shape.bytes()).sum(),
        Argument::Constant(tensor) => tensor.bytes().len(),
        Argument::Parameter(_) | Argument::Sizes => 0,
    };
    [
        ("workspace", artifact.workspace_bytes),
        ("results", artifact.results.iter().map(|shape| shape.bytes()).sum()),
        ("prepared", artifact.arguments.iter().map(lasting).sum()),
        ("code", artifact.code.bytes.len()),
    ]
}

/// A bound on what the clusters allocate. They share one workspace.
fn peak_bytes(parts: &[Part]) -> Option<usize> {
    let (mut shared, mut own) = (0, 0);
    for cluster in parts.iter().filter(|part| part.obstacle.is_none()) {
        let [workspace, results, prepared, code] = memory(artifact(cluster)?).map(|(_, bytes)| bytes);
        shared = shared.max(workspace);
        own += results + prepared + code;
    }
    Some(shared + own)
}

fn title(part: &Part) -> String {
    match (&part.obstacle, part.nodes.len()) {
        (Some(_), _) => format!("node '{}' ({})", part.name, part.nodes[0].1),
        (None, 0) => format!("cluster '{}'", part.name),
        (None, nodes) => format!("cluster '{}' of {}", part.name, count(nodes, "node")),
    }
}

fn print_text(parts: &[Part]) -> Result<()> {
    let outside = parts.iter().filter(|part| part.obstacle.is_some()).count();
    say!("{}, and {} outside", count(parts.len() - outside, "cluster"), count(outside, "node"))?;
    for (number, part) in parts.iter().enumerate() {
        let earlier: Vec<_> = part.after.iter().map(|earlier| format!("#{earlier}")).collect();
        let after = if earlier.is_empty() { String::new() } else { format!(", after {}", abridged(&earlier, 8)) };
        say!("\n#{number} {} on {}{after}", printable(&title(part)), part.device)?;
        let mut facts = Vec::from_iter(part.obstacle.clone().map(|reason| ("stayed out", reason)));
        if !part.constant_inputs.is_empty() {
            facts.push(("constant", part.constant_inputs.join(", ")));
        }
        match &part.compiled {
            Some(Ok((signature, artifact))) => facts.extend([
                ("signature", signature.clone()),
                ("memory", memory(artifact).map(|(what, bytes)| format!("{what} {}", size(bytes))).join(", ")),
                ("fusions", artifact.steps.len().to_string()),
            ]),
            Some(Err(error)) => facts.push(("not compiled", error.to_string())),
            None => {}
        }
        table(facts.into_iter().map(|(what, text)| [format!("{what}:"), text]))?;
        let steps = artifact(part).into_iter().flat_map(|artifact| &artifact.steps);
        table(steps.map(|step| {
            [format!("  {}", step.kernel), step.backend().into(), abridged(&step.ops, 8), abridged(&step.sources, 3)]
        }))?;
    }
    peak_bytes(parts).map_or(Ok(()), |bytes| {
        say!("\nPeak memory of the clusters, beyond inputs and the model's file: {}", size(bytes))
    })
}

fn to_json(part: &Part) -> Value {
    let nodes: Vec<_> = part.nodes.iter().map(|(name, op)| json!({ "name": name, "op": op })).collect();
    let kind = if part.obstacle.is_some() { "node" } else { "cluster" };
    let mut object =
        json!({ "kind": kind, "name": part.name, "device": part.device, "after": part.after, "nodes": nodes });
    match &part.obstacle {
        Some(reason) => object["reason"] = json!(reason),
        None => object["constant_inputs"] = json!(part.constant_inputs),
    }
    match &part.compiled {
        Some(Ok((signature, artifact))) => {
            object["signature"] = json!(signature);
            object["bytes"] = memory(artifact).into_iter().collect();
            object["fusions"] = artifact.steps.iter().map(step_to_json).collect();
        }
        Some(Err(error)) => object["error"] = json!(error.message),
        None => {}
    }
    object
}

fn step_to_json(step: &Step) -> Value {
    json!({ "kernel": step.kernel, "backend": step.backend(), "ops": step.ops, "nodes": step.sources })
}

fn print_dot(parts: &[Part]) -> Result<()> {
    const SHOWN: usize = 20;
    say!("digraph model {{\n  node [shape=box];")?;
    for (number, part) in parts.iter().enumerate() {
        let steps = artifact(part).map_or(&[][..], |artifact| &artifact.steps);
        let fusions = steps.iter().take(SHOWN).map(|step| format!("  {}", abridged(&step.ops, 6)));
        let more = (steps.len() > SHOWN).then(|| format!("  and {} more fusions", steps.len() - SHOWN));
        let lines = [title(part)].into_iter().chain(part.obstacle.clone()).chain(fusions).chain(more);
        let escape =
            |line: String| printable(&line).replace('\\', r"\\").replace('"', r#"\""#).replace('&', "&amp;") + r"\l";
        let style = if part.obstacle.is_some() { "dashed" } else { "filled" };
        say!("  p{number} [style={style}, label=\"{}\"];", lines.map(escape).collect::<String>())?;
        part.after.iter().try_for_each(|earlier| say!("  p{earlier} -> p{number};"))?;
    }
    say!("}}")
}
