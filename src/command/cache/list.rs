//! `luffer cache ls`.

use std::cmp::Reverse;

use luffer::Result;
use luffer_jit::disk::Header;

use super::words::{age, clipped, entries, milliseconds, short};
use super::{Cache, Row};
use crate::command::terminal::{size, table};

/// List the entries
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache ls
  luffer cache ls --sort hits --filter input_ids
  luffer cache ls --json")]
pub struct Args {
    /// Names ascend; otherwise the greatest or latest comes first
    #[arg(long, value_enum, default_value = "used")]
    sort: Column,
    /// Only entries with this text in their id, model, cluster, signature, target or build; may repeat
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Column {
    Used,
    Created,
    Model,
    Cluster,
    Size,
    CompileTime,
    Hits,
}

impl Args {
    pub(super) fn run(self, cache: &Cache) -> Result<()> {
        let mut rows = cache.rows()?;
        rows.retain(|row| {
            let Header { id, model, cluster, signature, summary, target, build, .. } = &row.summary.header;
            let fields = [id, model, cluster, signature, summary, target, build];
            self.filter.iter().all(|text| fields.iter().any(|field| field.contains(text)))
        });
        match self.sort {
            Column::Used => {}
            Column::Created => rows.sort_by_key(|row| Reverse(row.summary.header.created)),
            Column::Model => rows.sort_by_cached_key(|row| row.summary.header.model.clone()),
            Column::Cluster => rows.sort_by_cached_key(|row| row.summary.header.cluster.clone()),
            Column::Size => rows.sort_by_key(|row| Reverse(row.summary.bytes)),
            Column::CompileTime => {
                rows.sort_by(|a, b| b.summary.header.compile_ms.total_cmp(&a.summary.header.compile_ms))
            }
            Column::Hits => rows.sort_by_key(|row| Reverse(row.summary.hits)),
        }
        cache.print(&rows, || {
            if !rows.is_empty() {
                let titles = ["ID", "MODEL", "CLUSTER", "TARGET", "SIZE", "COMPILE", "HITS", "LAST USED", "SIGNATURE"];
                table([titles.map(String::from)].into_iter().chain(rows.iter().map(cells)))?;
            }
            let bytes = size(rows.iter().map(|row| row.summary.bytes as usize).sum());
            say!("{}, {bytes}, in {}", entries(rows.len()), cache.level.name())
        })
    }
}

fn cells(Row { summary, error }: &Row) -> [String; 9] {
    let Header { id, model, cluster, target, compile_ms, .. } = &summary.header;
    [
        short(id).into(),
        model.clone(),
        cluster.strip_prefix(&format!("{model}:")).unwrap_or(cluster).into(),
        target.clone(),
        size(summary.bytes as usize),
        milliseconds(*compile_ms),
        summary.hits.to_string(),
        if error.is_some() { String::new() } else { age(summary.last_used) },
        clipped(error.as_ref().unwrap_or(summary.header.brief())),
    ]
}
