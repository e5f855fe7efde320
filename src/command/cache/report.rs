//! `luffer cache report`.

use std::path::PathBuf;

use luffer::Result;
use luffer_jit::disk::Summary;
use luffer_jit::report::{Page, Section};

use super::Cache;
use super::stats::{Cluster, Totals, clusters};
use super::words::{age, milliseconds, short};
use crate::command::terminal::size;

/// Write a page that charts the cache's clusters, and lists their signatures
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache report --output cache.html")]
pub struct Args {
    /// The HTML file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

impl Args {
    pub(super) fn run(self, cache: &Cache) -> Result<()> {
        let rows = cache.rows()?;
        let page = Page {
            subject: cache.level.name(),
            is_live: false,
            figures: Totals::of(rows.iter().map(|row| &row.summary)).figures().into(),
            columns: &["Signature", "Id", "Target", "Size", "Compile", "Hits", "Last used"],
            wide_columns: 1,
            clusters: clusters(&rows).iter().map(section).collect(),
        };
        luffer::files::replace(&self.output, |out| write!(out, "{page}"))?;
        let report = serde_json::json!({ "output": self.output.to_string_lossy(), "entries": rows.len() });
        cache.print(&report, || say!("Wrote {}", self.output.display()))
    }
}

fn section(cluster: &Cluster) -> Section {
    let row = |Summary { header, bytes, hits, last_used, .. }: &Summary| {
        let names = [header.brief(), short(&header.id), &header.target].map(String::from);
        let figures = [size(*bytes as usize), milliseconds(header.compile_ms), hits.to_string(), age(*last_used)];
        names.into_iter().chain(figures).collect()
    };
    let Totals { compile_ms, bytes, .. } = cluster.totals;
    Section {
        name: cluster.cluster.into(),
        compile_time: (compile_ms, milliseconds(compile_ms)),
        bytes: (bytes as f64, size(bytes as usize)),
        signatures: cluster.signatures,
        advice: cluster.advice(),
        rows: cluster.entries.iter().copied().map(row).collect(),
    }
}
