//! `/metrics`. Labels are names from the served paths, never from a client.

mod tally;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;
use tally::OUTCOMES;
pub use tally::{Call, Tally};

use crate::api::Server;
use crate::repository::Version;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What happens before a request has a model.
#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicUsize,
    pub buffered_bytes: AtomicUsize,
    pub turned_away: AtomicU64,
}

pub fn render(server: Arc<Server>) -> String {
    let mut registry = Registry::with_prefix("luffer");
    let mut page = String::new();
    registry.register_collector(Box::new(Scrape(server)));
    text::encode(&mut page, &registry).expect("a string can be written to");
    page
}

struct Scrape(Arc<Server>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Scrape")
    }
}

type Labels = Vec<(&'static str, String)>;

fn family<M: EncodeMetric + TypedMetric>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    members: impl IntoIterator<Item = (Labels, M)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
    members.into_iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}

fn counter(encoder: &mut DescriptorEncoder, name: &str, help: &str, value: f64) -> fmt::Result {
    ConstCounter::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)
}

fn gauge(encoder: &mut DescriptorEncoder, name: &str, help: &str, value: usize) -> fmt::Result {
    ConstGauge::new(value as i64).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.models(&mut encoder)?;
        self.network(&mut encoder)?;
        self.caches(&mut encoder)
    }
}

impl Scrape {
    fn models(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Server { repository, scheduler, .. } = &*self.0;
        let states = repository.states().into_iter().map(|entry| {
            (
                vec![("model", entry.name), ("version", entry.version)],
                ConstGauge::new(i64::from(entry.state == "READY")),
            )
        });
        family(encoder, "model_ready", "Whether it takes requests.", states)?;

        let ready = repository.ready();
        let labels = |it: &Version| vec![("model", it.name.clone()), ("version", it.number.to_string())];
        let all = || ready.iter().map(|version| (labels(version), version));
        let outcomes = all().flat_map(|(labels, version)| {
            let counts = OUTCOMES.into_iter().zip(version.tally.totals.lock().outcomes);
            counts
                .map(move |(name, n)| ([labels.clone(), vec![("outcome", name.into())]].concat(), ConstCounter::new(n)))
        });
        family(encoder, "requests", "Inference requests.", outcomes)?;
        let runs =
            all().map(|(labels, it)| (labels, ConstCounter::new(it.tally.totals.lock().statistics.execution_count)));
        family(encoder, "runs", "Runs of the model; a batch is one.", runs)?;
        let times = all().map(|(labels, version)| (labels, version.tally.request_seconds.clone()));
        family(encoder, "request_seconds", "The time of requests that succeeded.", times)?;
        let waits = all().map(|(labels, version)| (labels, version.tally.queue_seconds.clone()));
        family(encoder, "queue_seconds", "How long they waited.", waits)?;
        let waiting = all().map(|(labels, it)| (labels, ConstGauge::new(scheduler.load(it).waiting as i64)));
        family(encoder, "queued_requests", "Requests that wait.", waiting)?;
        let running = all().map(|(labels, it)| (labels, ConstGauge::new(scheduler.load(it).running as i64)));
        family(encoder, "active_runs", "Runs that are under way.", running)
    }

    fn network(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Traffic { connections, buffered_bytes, turned_away } = &*self.0.traffic;
        gauge(encoder, "connections", "Open connections.", connections.load(Relaxed))?;
        gauge(encoder, "buffered_bytes", "Requests and responses that are under way.", buffered_bytes.load(Relaxed))?;
        gauge(encoder, "sequences", "Sequences that have not ended.", self.0.sequences.len())?;
        let help = "Connections and requests that were refused for their token, their size or a lack of room.";
        counter(encoder, "turned_away", help, turned_away.load(Relaxed) as f64)
    }

    fn caches(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let stats = self.0.service.stats();
        let (total, remote) = (stats.total, stats.remote);
        for (name, help, count) in [
            ("cache_hits", "Runs of clusters that found their code in memory.", total.hits),
            ("cache_misses", "Runs of clusters that did not.", total.misses),
            ("cache_evictions", "Signatures that left memory to make room.", total.evictions),
            ("uncompiled_runs", "Misses that the evaluator answered.", total.uncompiled_runs),
            ("compiles", "Compiles that succeeded.", total.compiles),
            ("failed_compiles", "Compiles that failed.", total.failed_compiles),
            ("disk_hits", "Code that came from the disk cache.", total.disk_hits),
            ("disk_writes", "Code that was stored there.", total.disk_writes),
            ("remote_hits", "Code that came from the remote cache.", total.remote_hits),
            ("remote_writes", "Code that was stored there.", remote.writes),
            ("remote_rejections", "Its entries that were not authentic.", remote.rejections),
            ("remote_failures", "Requests to it that failed or took too long.", remote.failures),
        ] {
            counter(encoder, name, help, count as f64)?;
        }
        counter(encoder, "compile_seconds", "Lowering, compiling and loading.", total.compile_time.as_secs_f64())?;
        gauge(encoder, "cache_bytes", "Code in memory.", stats.bytes)?;
        let memory = self.0.service.devices()[0].resources().allocator_stats();
        gauge(encoder, "tensor_bytes", "Prepared weights, workspaces and results.", memory.bytes_in_use)
    }
}
