//! The report on what a service has in memory.

use std::cmp::Reverse;

use super::{Page, Section};
use crate::words::{size, time};
use crate::{ClusterStats, SignatureStats, Stats};

/// Of a cluster's signatures, the newest so many are listed.
const ROWS: usize = 50;

impl Stats {
    /// A page of HTML that charts the clusters, and lists their signatures with the reasons for their misses. It asks a
    /// browser to reload it every few seconds.
    #[doc(hidden)]
    pub fn to_html(&self) -> String {
        let total = &self.total;
        let figures = [
            ("size", size(self.bytes)),
            ("hits", total.hits.to_string()),
            ("misses", total.misses.to_string()),
            ("compiles", total.compiles.to_string()),
            ("from disk", total.disk_hits.to_string()),
            ("from the fleet", total.remote_hits.to_string()),
            ("evictions", total.evictions.to_string()),
            ("compile time", time(total.compile_time)),
        ];
        let mut clusters: Vec<_> = self.clusters.iter().map(section).collect();
        clusters.sort_by_key(|cluster| Reverse(cluster.signatures));
        let page = Page {
            subject: "in memory".into(),
            is_live: true,
            figures: figures.map(|(name, value)| [name.into(), value]).into(),
            columns: &["Signature", "Reason for the miss", "Code", "Size", "Compile", "Hits", "Misses"],
            wide_columns: 2,
            clusters,
        };
        page.to_string()
    }
}

fn section(ClusterStats { name, counts, signatures, .. }: &ClusterStats) -> Section {
    let bytes = signatures.iter().map(|signature| signature.bytes).sum();
    Section {
        name: name.clone(),
        compile_time: (counts.compile_time.as_secs_f64(), time(counts.compile_time)),
        bytes: (bytes as f64, size(bytes)),
        signatures: signatures.len(),
        advice: (signatures.len() > ROWS).then(|| format!("These are the newest {ROWS}.")),
        rows: signatures.iter().rev().take(ROWS).map(row).collect(),
    }
}

fn row(SignatureStats { signature, miss_reason, compiled, error, counts, bytes }: &SignatureStats) -> Vec<String> {
    let code = match () {
        _ if error.is_some() => "failed",
        _ if !compiled => "none",
        _ if counts.remote_hits > 0 => "from the fleet",
        _ if counts.disk_hits > 0 => "from disk",
        _ => "compiled",
    };
    let reason = error.as_ref().map_or_else(|| miss_reason.clone(), |error| format!("{miss_reason}; {error}"));
    let (hits, misses) = (counts.hits.to_string(), counts.misses.to_string());
    vec![signature.clone(), reason, code.into(), size(*bytes), time(counts.compile_time), hits, misses]
}
