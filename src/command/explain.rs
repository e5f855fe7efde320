//! `luffer explain`.

use luffer::Result;
use luffer_codegen::{Argument, Artifact, Step};
use luffer_jit::{Compiled, Part};
use serde_json::{Value, json};

use crate::command::job::JobArgs;
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::terminal::{abridged, count, printable, size, table};

const SHOWN_SIZES: usize = 6;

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
    Some(&part.compiled.as_ref()?.as_ref().ok()?.artifact)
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
    shared_and_own_bytes(parts).map(|(shared, own)| shared + own)
}

/// A subgraph that did not run counts for nothing.
fn shared_and_own_bytes(parts: &[Part]) -> Option<(usize, usize)> {
    let (mut shared, mut own) = (0, 0);
    for part in parts {
        let mut needs: Vec<_> = part.within.iter().filter_map(|(_, parts)| shared_and_own_bytes(parts)).collect();
        if part.obstacle.is_none() && needs.is_empty() {
            let [workspace, results, prepared, code] = memory(artifact(part)?).map(|(_, bytes)| bytes);
            needs.push((workspace, results + prepared + code));
        }
        for (workspace, lasting) in needs {
            shared = shared.max(workspace);
            own += lasting;
        }
    }
    Some((shared, own))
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
    print_parts(parts, "#", "")?;
    peak_bytes(parts).map_or(Ok(()), |bytes| {
        say!("\nPeak memory of the clusters, beyond inputs and the model's file: {}", size(bytes))
    })
}

/// Parts within others are numbered as in `#2.0.1`: part 1 of the first subgraph of part 2.
fn print_parts(parts: &[Part], numbers: &str, place: &str) -> Result<()> {
    for (number, part) in parts.iter().enumerate() {
        let earlier: Vec<_> = part.after.iter().map(|earlier| format!("{numbers}{earlier}")).collect();
        let after = if earlier.is_empty() { String::new() } else { format!(", after {}", abridged(&earlier, 8)) };
        say!("\n{numbers}{number} {} on {}{place}{after}", printable(&title(part)), part.device)?;
        table(facts(part).into_iter().map(|(what, text)| [format!("{what}:"), text]))?;
        let steps = artifact(part).into_iter().flat_map(|artifact| &artifact.steps);
        table(steps.map(|step| {
            [format!("  {}", step.kernel), step.backend().into(), abridged(&step.ops, 8), abridged(&step.sources, 3)]
        }))?;
        for (position, (title, parts)) in part.within.iter().enumerate() {
            let place = format!(", in the {} of {numbers}{number}", printable(title));
            print_parts(parts, &format!("{numbers}{number}.{position}."), &place)?;
        }
    }
    Ok(())
}

fn facts(part: &Part) -> Vec<(&'static str, String)> {
    let mut facts = Vec::from_iter(part.obstacle.clone().map(|reason| ("stayed out", reason)));
    if !part.constant_inputs.is_empty() {
        facts.push(("constant", part.constant_inputs.join(", ")));
    }
    match &part.compiled {
        Some(Ok(Compiled { summary, artifact, sizes, .. })) => {
            facts.push(("signature", summary.clone()));
            let lists =
                [("may vary", &sizes.ranges), ("given that", &sizes.conditions), ("must be exact", &sizes.exact)];
            facts.extend(lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(what, list)| {
                let more = (list.len() > SHOWN_SIZES).then(|| format!("and {} more", list.len() - SHOWN_SIZES));
                (what, list.iter().take(SHOWN_SIZES).cloned().chain(more).collect::<Vec<_>>().join("; "))
            }));
            facts.push(("memory", memory(artifact).map(|(what, bytes)| format!("{what} {}", size(bytes))).join(", ")));
            facts.push(("fusions", artifact.steps.len().to_string()));
        }
        Some(Err(error)) => facts.push(("not compiled", error.to_string())),
        None => {}
    }
    facts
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
        Some(Ok(Compiled { signature, artifact, sizes, .. })) => {
            object["signature"] = json!(signature);
            object["sizes"] = json!({ "ranges": sizes.ranges, "conditions": sizes.conditions, "exact": sizes.exact });
            object["bytes"] = memory(artifact).into_iter().collect();
            object["fusions"] = artifact.steps.iter().map(step_to_json).collect();
        }
        Some(Err(error)) => object["error"] = json!(error.message),
        None => {}
    }
    let listed = |parts: &[Part]| Value::from_iter(parts.iter().map(to_json));
    let within = |(title, parts): &(String, Vec<Part>)| json!({ "name": title, "parts": listed(parts) });
    object["within"] = part.within.iter().map(within).collect();
    object
}

fn step_to_json(step: &Step) -> Value {
    json!({ "kernel": step.kernel, "backend": step.backend(), "ops": step.ops, "nodes": step.sources })
}

fn print_dot(parts: &[Part]) -> Result<()> {
    say!("digraph model {{\n  node [shape=box];")?;
    print_nodes(parts, "p")?;
    say!("}}")
}

fn print_nodes(parts: &[Part], id: &str) -> Result<()> {
    const SHOWN: usize = 20;
    for (number, part) in parts.iter().enumerate() {
        let steps = artifact(part).map_or(&[][..], |artifact| &artifact.steps);
        let fusions = steps.iter().take(SHOWN).map(|step| format!("  {}", abridged(&step.ops, 6)));
        let more = (steps.len() > SHOWN).then(|| format!("  and {} more fusions", steps.len() - SHOWN));
        let lines = [title(part)].into_iter().chain(part.obstacle.clone()).chain(fusions).chain(more);
        let escape =
            |line: String| printable(&line).replace('\\', r"\\").replace('"', r#"\""#).replace('&', "&amp;") + r"\l";
        let style = if part.obstacle.is_some() { "dashed" } else { "filled" };
        say!("  {id}{number} [style={style}, label=\"{}\"];", lines.map(escape).collect::<String>())?;
        part.after.iter().try_for_each(|earlier| say!("  {id}{earlier} -> {id}{number};"))?;
        for (position, (title, parts)) in part.within.iter().enumerate().filter(|(_, (_, parts))| !parts.is_empty()) {
            let inner = format!("{id}{number}_{position}_");
            say!("  subgraph cluster_{inner} {{\n  label=\"{}\";", escape(title.clone()))?;
            print_nodes(parts, &inner)?;
            say!("  }}\n  {id}{number} -> {inner}0 [style=dotted];")?;
        }
    }
    Ok(())
}
