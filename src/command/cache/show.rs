//! `luffer cache show` and `diff`.

use std::collections::BTreeSet;

use luffer::Result;
use luffer_codegen::Target;
use luffer_hlo::invalid;
use luffer_jit::disk::{Details, Entry, Fault, Header, Kernel, Summary};
use luffer_jit::sizes::NamedSize;
use serde::Serialize;
use serde_json::{Value, json};

use super::Cache;
use super::words::{age, clipped, milliseconds, short};
use crate::command::terminal::{abridged, count, printable, size, table};

/// Print an entry's summary, HLO, buffer plan and disassembly, or only the parts named
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache show 3fa9
  luffer cache show 3fa9 --hlo --buffers")]
pub struct Args {
    /// The start of its id
    id: String,
    /// The computation that was compiled
    #[arg(long)]
    hlo: bool,
    /// The kernels in order, and the tensors in the workspace
    #[arg(long)]
    buffers: bool,
    /// The machine code
    #[arg(long)]
    assembly: bool,
}

/// Say why these are two entries
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache diff 3fa9 c01d")]
pub struct DiffArgs {
    /// The start of one id
    a: String,
    /// The start of another
    b: String,
}

struct Opened {
    summary: Summary,
    entry: Entry,
    details: Details,
}

fn open(cache: &Cache, prefix: &str) -> Result<Opened> {
    let mut found = cache.list()?;
    found.retain(|listed| listed.id.starts_with(prefix));
    let [listed] = &found[..] else {
        let ids: Vec<String> = found.iter().map(|listed| listed.id.clone()).collect();
        return Err(match ids.len() {
            0 => invalid!("no entry in {} has an id that starts with '{prefix}'", cache.level.name()),
            count => invalid!("{count} ids start with '{prefix}': {}", abridged(&ids, 4)),
        });
    };
    let read = || {
        let entry = cache.level.entry(listed)?;
        Ok(Opened { summary: cache.level.summary(listed)?, details: entry.details()?, entry })
    };
    read().map_err(|fault: Fault| invalid!("entry {} is {fault}", listed.id))
}

fn section(title: &str, text: &str) -> Result<()> {
    say!("\n{title}")?;
    text.lines().try_for_each(|line| say!("{}", printable(line)))
}

impl Args {
    pub(super) fn run(self, cache: &Cache) -> Result<()> {
        let Opened { summary, entry, details } = open(cache, &self.id)?;
        let wanted = [self.hlo, self.buffers, self.assembly];
        let [hlo, buffers, assembly] = if wanted.contains(&true) { wanted } else { [true; 3] };
        let assembly = assembly.then(|| entry.disassemble(&details)).transpose();
        let assembly = assembly.map_err(|fault| invalid!("entry {} is {fault}", self.id))?;

        let mut report = json!(summary);
        report["hlo"] = json!(hlo.then_some(&details.hlo));
        report["workspace_bytes"] = json!(details.workspace_bytes);
        report["steps"] = json!(buffers.then(|| steps_to_json(&details)));
        report["buffers"] = json!(buffers.then_some(&details.buffers));
        report["assembly"] = json!(assembly);
        cache.print(&report, || {
            table(overview(&summary, &details).into_iter().map(|(name, value)| [name.into(), value]))?;
            if !wanted.contains(&true) && summary.header.brief() != &summary.header.signature {
                section("Signature", &summary.header.signature.replace("], ", "]\n"))?;
            }
            if hlo {
                section("HLO", &details.hlo)?;
            }
            if buffers {
                print_plan(&details)?;
            }
            assembly.map_or(Ok(()), |assembly| section("Disassembly", &assembly))
        })
    }
}

fn overview(
    Summary { header, bytes, hits, last_used, .. }: &Summary,
    details: &Details,
) -> Vec<(&'static str, String)> {
    let kernels: BTreeSet<_> = details.steps.iter().map(|step| &step.name).collect();
    let code: usize = details.symbols.iter().map(|(_, range)| range.len()).sum();
    let (steps, kernels) = (count(details.steps.len(), "step"), count(kernels.len(), "kernel"));
    let mut facts = vec![
        ("id", header.id.clone()),
        ("size", size(*bytes as usize)),
        ("compiled", format!("{}, in {}", age(header.created), milliseconds(header.compile_ms))),
        ("hits", format!("{hits}; last used {}", age(*last_used))),
        ("code", format!("{steps} of {kernels} in {}; a workspace of {}", size(code), size(details.workspace_bytes))),
    ];
    let shown = |(name, value): (_, &String)| (name, if name == "signature" { header.brief() } else { value }.clone());
    facts.extend(fields(header).map(shown));
    facts
}

/// A kernel has the key that `explain` and `bench` give it.
fn steps_to_json(details: &Details) -> Value {
    let describe =
        |step: &Kernel| json!({ "kernel": step.name, "backend": step.backend, "ops": step.ops, "tasks": step.tasks });
    details.steps.iter().map(describe).collect()
}

fn print_plan(Details { steps, buffers, workspace_bytes, .. }: &Details) -> Result<()> {
    say!("\nSteps")?;
    table(steps.iter().enumerate().map(|(number, step)| {
        let backend = step.backend.clone().unwrap_or_default();
        [number.to_string(), step.name.clone(), backend, count(step.tasks, "task"), abridged(&step.ops, 8)]
    }))?;
    say!("\nBuffer plan: a workspace of {}", size(*workspace_bytes))?;
    table(buffers.iter().map(|it| [format!("at {}", it.offset), it.shape.clone(), format!("steps {:?}", it.live)]))
}

/// What tells entries apart. The first two are labels, and the others decide the id.
fn fields(header: &Header) -> [(&'static str, &String); 8] {
    let Header { model, cluster, signature, computation, options, target, triple, build, .. } = header;
    [
        ("model", model),
        ("cluster", cluster),
        ("signature", signature),
        ("computation", computation),
        ("options", options),
        ("target", target),
        ("triple", triple),
        ("build", build),
    ]
}

#[derive(Serialize)]
struct Difference<'a> {
    what: String,
    a: &'a str,
    b: &'a str,
}

impl DiffArgs {
    pub(super) fn run(self, cache: &Cache) -> Result<()> {
        const HLO_LINES: usize = 3;
        let (a, b) = (open(cache, &self.a)?, open(cache, &self.b)?);
        let pairs = fields(&a.summary.header).into_iter().zip(fields(&b.summary.header));
        let headers = pairs.map(|((what, a), (_, b))| Difference { what: what.into(), a, b });
        let lines = (1..).zip(a.details.hlo.lines().zip(b.details.hlo.lines())).filter(|(_, (a, b))| a != b);
        let lines =
            lines.map(|(number, (a, b))| Difference { what: format!("HLO line {number}"), a: a.trim(), b: b.trim() });
        let differences: Vec<_> = headers.filter(|it| it.a != it.b).chain(lines.take(HLO_LINES)).collect();

        let differs = |what| differences.iter().any(|difference| difference.what == what);
        let level = |opened: &Opened| Target::named(&opened.summary.header.target).map(Target::level);
        let has_one_level = level(&a).is_some() && level(&a) == level(&b);
        let reasons = [
            (differs("computation") && differs("signature"), "the signatures differ"),
            (differs("computation") && a.details.hlo == b.details.hlo, "the values of large constants differ"),
            (differs("computation") && !differs("signature") && a.details.hlo != b.details.hlo, "the ops differ"),
            (differs("options"), "the weights or the donated inputs differ"),
            (differs("target") && !has_one_level || differs("triple"), "they are for different CPUs"),
            (differs("target") && has_one_level, "the back ends differ"),
            (differs("build"), "different builds of Luffer made them"),
        ];
        let reasons: Vec<_> = reasons.into_iter().filter_map(|(holds, reason)| holds.then_some(reason)).collect();
        let ids = [&a.summary.header.id, &b.summary.header.id];
        let headers = [&a.summary.header, &b.summary.header];
        let sizes = changed_sizes(headers);
        let report =
            json!({ "a": ids[0], "b": ids[1], "reasons": reasons, "sizes": sizes, "differences": differences });
        cache.print(&report, || {
            match (ids[0] == ids[1], reasons.is_empty()) {
                (true, _) => say!("They are one entry.")?,
                (false, true) => say!("They are two entries because the compiler's options differ.")?,
                (false, false) => say!("They are two entries because {}.", reasons.join(", and "))?,
            }
            sizes.iter().try_for_each(|size| say!("{}", printable(size)))?;
            table(differences.iter().flat_map(|difference| {
                let [a, b] = match &*difference.what {
                    "signature" if headers[0].brief() != headers[1].brief() => headers.map(|header| &**header.brief()),
                    _ => [difference.a, difference.b],
                };
                let row = |what, side: usize, text| [what, short(ids[side]).into(), clipped(text)];
                [row(difference.what.clone(), 0, a), row(String::new(), 1, b)]
            }))
        })
    }
}

/// Each size of the second that differs in the first, as in `length = 89, was 88`.
fn changed_sizes([first, second]: [&Header; 2]) -> Vec<String> {
    let changed = |now: &NamedSize| {
        let was = first.sizes.iter().find(|was| was.name == now.name && *was != now)?;
        Some(format!("{now}, was {}", was.value()))
    };
    second.sizes.iter().filter_map(changed).collect()
}
