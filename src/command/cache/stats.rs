//! `luffer cache stats`, and the totals that the report shares.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use luffer::Result;
use luffer_jit::disk::Summary;
use serde::Serialize;

use super::words::milliseconds;
use super::{Cache, Row};
use crate::command::terminal::{printable, size, table};

/// Sums over entries. Each was compiled once, which counts as its one miss.
#[derive(Serialize)]
pub struct Totals {
    pub entries: usize,
    pub bytes: u64,
    pub hits: u64,
    pub hit_rate: f64,
    pub compile_ms: f64,
    /// The compiles that hits made needless.
    pub saved_ms: f64,
}

impl Totals {
    pub fn of<'a>(entries: impl ExactSizeIterator<Item = &'a Summary> + Clone) -> Self {
        let hits = entries.clone().fold(0, |hits, entry| entry.hits.saturating_add(hits));
        let sum = |term: fn(&Summary) -> f64| entries.clone().fold(0.0, |sum, entry| sum + term(entry));
        Self {
            entries: entries.len(),
            bytes: entries.clone().map(|entry| entry.bytes).sum(),
            hits,
            hit_rate: hits as f64 / (hits as f64 + entries.len() as f64).max(1.0),
            compile_ms: sum(|entry| entry.header.compile_ms),
            saved_ms: sum(|entry| entry.header.compile_ms * entry.hits as f64),
        }
    }

    /// Each figure's name and value, for people.
    pub fn figures(&self) -> [[String; 2]; 6] {
        let figures = [
            ("entries", self.entries.to_string()),
            ("size", size(self.bytes as usize)),
            ("hits", self.hits.to_string()),
            ("hit rate", format!("{:.0}%", 100.0 * self.hit_rate)),
            ("compile time", milliseconds(self.compile_ms)),
            ("time saved", milliseconds(self.saved_ms)),
        ];
        figures.map(|(name, value)| [name.into(), value])
    }
}

#[derive(Serialize)]
pub struct Cluster<'a> {
    pub cluster: &'a str,
    pub signatures: usize,
    #[serde(flatten)]
    pub totals: Totals,
    /// The sizes that have an entry for each of their values, the one with most first.
    pub varying: Vec<Varying<'a>>,
    #[serde(skip)]
    pub entries: Vec<&'a Summary>,
}

#[derive(Serialize)]
pub struct Varying<'a> {
    name: &'a str,
    values: usize,
    least: usize,
    most: usize,
}

impl Cluster<'_> {
    /// Which sizes vary, and what would let one compile serve them.
    pub fn advice(&self) -> Option<String> {
        const SHOWN: usize = 4;
        let shown = || self.varying.iter().take(SHOWN);
        let varies = |it: &Varying| format!("{} has {} values, from {} to {}", it.name, it.values, it.least, it.most);
        let sizes = shown().map(varies).collect::<Vec<_>>().join("; ");
        let options = shown().map(|it| format!("--dynamic {}", it.name)).collect::<Vec<_>>().join(" ");
        let remedy = "With the mode `auto`, one compile serves a range of sizes; in any other, give";
        (!self.varying.is_empty()).then(|| format!("{sizes}. {remedy} {options}"))
    }
}

/// Sizes 0 and 1 always have code of their own, and a hot size or two may.
fn varying<'a>(entries: &[&'a Summary]) -> Vec<Varying<'a>> {
    const LEAST_VALUES: usize = 3;
    let mut values: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for size in entries.iter().flat_map(|entry| &entry.header.sizes).filter(|it| it.least == it.most && it.least > 1) {
        values.entry(&size.name).or_default().insert(size.least);
    }
    let describe = |(name, values): (&'a str, BTreeSet<usize>)| {
        Some(Varying { name, values: values.len(), least: *values.first()?, most: *values.last()? })
    };
    let mut varying: Vec<_> = values.into_iter().filter_map(describe).filter(|it| it.values >= LEAST_VALUES).collect();
    varying.sort_by_key(|it| Reverse(it.values));
    varying
}

/// Those with most signatures come first.
pub(super) fn clusters(rows: &[Row]) -> Vec<Cluster<'_>> {
    let mut groups: BTreeMap<&str, Vec<&Summary>> = BTreeMap::new();
    for Row { summary, error } in rows {
        groups.entry(if error.is_some() { "(unreadable)" } else { &summary.header.cluster }).or_default().push(summary);
    }
    let mut clusters = Vec::new();
    for (cluster, entries) in groups {
        let signatures = entries.iter().map(|entry| &entry.header.signature).collect::<BTreeSet<_>>().len();
        let totals = Totals::of(entries.iter().copied());
        clusters.push(Cluster { cluster, signatures, totals, varying: varying(&entries), entries });
    }
    clusters.sort_by_key(|cluster| Reverse(cluster.signatures));
    clusters
}

pub(super) fn run(cache: &Cache) -> Result<()> {
    const SHOWN: usize = 10;
    let rows = cache.rows()?;
    let (totals, clusters) = (Totals::of(rows.iter().map(|row| &row.summary)), clusters(&rows));
    let mut report = serde_json::json!(totals);
    report["folder"] = cache.level.name().into();
    report["limit_bytes"] = cache.settings.cache_limit().into();
    report["clusters"] = serde_json::json!(clusters);
    cache.print(&report, || {
        say!("{}, limited to {}", cache.level.name(), size(cache.settings.cache_limit() as usize))?;
        table(totals.figures())?;
        let crowded: Vec<_> = clusters.iter().filter(|cluster| cluster.signatures > 1).take(SHOWN).collect();
        if !crowded.is_empty() {
            say!("\nThe clusters with most signatures")?;
        }
        table(crowded.iter().map(|Cluster { cluster, signatures, totals, .. }| {
            [signatures.to_string(), (*cluster).into(), size(totals.bytes as usize), milliseconds(totals.compile_ms)]
        }))?;
        let mut advice = crowded.iter().filter_map(|cluster| Some((cluster.cluster, cluster.advice()?)));
        advice.try_for_each(|(cluster, advice)| say!("\nIn {}, {}", printable(cluster), printable(&advice)))
    })
}
