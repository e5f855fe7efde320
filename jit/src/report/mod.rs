//! A report on a cache, as one page of HTML without scripts or links.

mod live;

use std::fmt::{self, Display, Formatter};

use crate::words::{count, printable};

/// The most bars in a chart.
const BARS: usize = 15;

/// Every text in it stays text.
#[derive(Default)]
pub struct Page {
    pub subject: String,
    /// Whether a browser should load it again every few seconds.
    pub is_live: bool,
    /// Each a name and a value.
    pub figures: Vec<[String; 2]>,
    pub columns: &'static [&'static str],
    /// How many of the first columns hold prose.
    pub wide_columns: usize,
    pub clusters: Vec<Section>,
}

pub struct Section {
    pub name: String,
    /// Each an amount, and that in words.
    pub compile_time: (f64, String),
    pub bytes: (f64, String),
    pub signatures: usize,
    pub advice: Option<String>,
    pub rows: Vec<Vec<String>>,
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Display for Page {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<title>Luffer's cache</title>")?;
        if self.is_live {
            writeln!(f, "<meta http-equiv=refresh content=5>")?;
        }
        let style = include_str!("style.css");
        writeln!(f, "<meta name=viewport content=\"width=device-width\">\n<style>\n{style}</style>")?;
        writeln!(f, "<h1>Luffer's cache</h1>\n<p><code>{}</code></p>\n<dl>", escaped(&self.subject))?;
        for [name, value] in &self.figures {
            writeln!(f, "<div><dt>{}</dt><dd>{}</dd></div>", escaped(name), escaped(value))?;
        }
        writeln!(f, "</dl>")?;
        if self.clusters.is_empty() {
            return writeln!(f, "<p>The cache is empty.</p>");
        }
        writeln!(f, "<div class=charts>")?;
        self.chart(f, "Compile time", |cluster| &cluster.compile_time)?;
        self.chart(f, "Size", |cluster| &cluster.bytes)?;
        writeln!(f, "</div>\n<h2>Signatures</h2>")?;
        self.clusters.iter().enumerate().try_for_each(|(number, cluster)| self.table(f, cluster, number < BARS))
    }
}

impl Page {
    fn chart(&self, f: &mut Formatter, title: &str, measure: fn(&Section) -> &(f64, String)) -> fmt::Result {
        let mut bars: Vec<_> = self.clusters.iter().map(|cluster| (escaped(&cluster.name), measure(cluster))).collect();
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

    fn table(&self, f: &mut Formatter, cluster: &Section, is_open: bool) -> fmt::Result {
        let (name, signatures) = (escaped(&cluster.name), count(cluster.signatures, "signature"));
        let open = if is_open { " open" } else { "" };
        writeln!(f, "<details{open}><summary>{name} <small>{signatures}</small></summary>")?;
        cluster.advice.iter().try_for_each(|advice| writeln!(f, "<p>{}</p>", escaped(advice)))?;
        let cell = |tag: &str, column: usize, text: &str| {
            format!("<{tag}{}>{}", if column < self.wide_columns { " class=wide" } else { "" }, escaped(text))
        };
        let titles: String = self.columns.iter().enumerate().map(|(column, text)| cell("th", column, text)).collect();
        writeln!(f, "<table>\n<tr>{titles}")?;
        for row in &cluster.rows {
            writeln!(f, "<tr>{}", row.iter().enumerate().map(|(at, text)| cell("td", at, text)).collect::<String>())?;
        }
        writeln!(f, "</table></details>")
    }
}
