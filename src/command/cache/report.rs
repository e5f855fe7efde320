//! `luffer cache report`: one page, without scripts or links.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use luffer::Result;
use luffer_jit::disk::Summary;

use super::stats::{Cluster, Totals, clusters};
use super::words::{age, milliseconds, short};
use super::{Cache, Row};
use crate::command::terminal::{count, printable, size};

/// The most bars in a chart.
const BARS: usize = 15;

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
        let page = fmt::from_fn(|f| page(f, cache, &rows));
        luffer::files::replace(&self.output, |out| write!(out, "{page}"))?;
        let report = serde_json::json!({ "output": self.output.to_string_lossy(), "entries": rows.len() });
        cache.print(&report, || say!("Wrote {}", self.output.display()))
    }
}

/// Text that stays text in HTML.
fn escaped(text: &str) -> impl Display {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn page(f: &mut Formatter, cache: &Cache, rows: &[Row]) -> fmt::Result {
    let (style, folder) = (include_str!("report.css"), cache.folder.path().to_string_lossy());
    writeln!(f, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<title>Luffer's cache</title>")?;
    writeln!(f, "<meta name=viewport content=\"width=device-width\">\n<style>\n{style}</style>")?;
    writeln!(f, "<h1>Luffer's cache</h1>\n<p><code>{}</code></p>\n<dl>", escaped(&folder))?;
    for [name, value] in Totals::of(rows.iter().map(|row| &row.summary)).figures() {
        writeln!(f, "<div><dt>{name}</dt><dd>{value}</dd></div>")?;
    }
    writeln!(f, "</dl>")?;
    let clusters = clusters(rows);
    if clusters.is_empty() {
        return writeln!(f, "<p>The cache is empty.</p>");
    }
    writeln!(f, "<div class=charts>")?;
    chart(f, "Compile time", &clusters, |totals| (totals.compile_ms, milliseconds(totals.compile_ms)))?;
    chart(f, "Size", &clusters, |totals| (totals.bytes as f64, size(totals.bytes as usize)))?;
    writeln!(f, "</div>\n<h2>Signatures</h2>")?;
    clusters.iter().enumerate().try_for_each(|(number, cluster)| signatures(f, cluster, number < BARS))
}

fn chart(f: &mut Formatter, title: &str, clusters: &[Cluster], measure: fn(&Totals) -> (f64, String)) -> fmt::Result {
    let mut bars: Vec<_> =
        clusters.iter().map(|cluster| (escaped(cluster.cluster), measure(&cluster.totals))).collect();
    bars.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
    let longest = bars[0].1.0.max(f64::MIN_POSITIVE);
    writeln!(f, "<section><h2>{title} per cluster</h2>\n<div class=bars>")?;
    for (name, (amount, label)) in bars.iter().take(BARS) {
        let width = 100.0 * amount / longest;
        writeln!(f, "<span title=\"{name}\">{name}</span><i style=\"width:{width:.1}%\"></i><b>{label}</b>")?;
    }
    let rest = (bars.len() > BARS).then(|| format!("<p>and {} more</p>", bars.len() - BARS));
    writeln!(f, "</div>{}</section>", rest.unwrap_or_default())
}

fn signatures(f: &mut Formatter, cluster: &Cluster, is_open: bool) -> fmt::Result {
    let (name, signatures) = (escaped(cluster.cluster), count(cluster.signatures, "signature"));
    let open = if is_open { " open" } else { "" };
    writeln!(f, "<details{open}><summary>{name} <small>{signatures}</small></summary>")?;
    cluster.advice().iter().try_for_each(|advice| writeln!(f, "<p>{}</p>", escaped(advice)))?;
    writeln!(f, "<table>\n<tr><th>Signature<th>Id<th>Target<th>Size<th>Compile<th>Hits<th>Last used")?;
    for Summary { header, bytes, hits, last_used, .. } in &cluster.entries {
        let [signature, id, target] = [header.brief(), short(&header.id), &header.target].map(escaped);
        let (bytes, compile, used) = (size(*bytes as usize), milliseconds(header.compile_ms), age(*last_used));
        writeln!(f, "<tr><td>{signature}<td>{id}<td>{target}<td>{bytes}<td>{compile}<td>{hits}<td>{used}")?;
    }
    writeln!(f, "</table></details>")
}
