//! What the service has done, and why.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The figures of a whole service.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Since the service began, sessions that have ended included.
    pub total: Counts,
    /// What counts against [`Config::cache_bytes`](crate::Config::cache_bytes).
    pub bytes: usize,
    /// Those of the living sessions, oldest first.
    pub clusters: Vec<ClusterStats>,
    pub remote: RemoteStats,
}

/// What became of the requests to [`Config::cache_remote`](crate::Config::cache_remote), beside its hits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RemoteStats {
    /// Entries that it has taken.
    pub writes: u64,
    /// Entries that were not authentic, or not sound.
    pub rejections: u64,
    /// Requests that failed, or were not waited for.
    pub failures: u64,
}

/// The figures of one cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterStats {
    /// The model's name, and the cluster's first node.
    pub name: String,
    /// Evicted signatures included.
    pub counts: Counts,
    /// Whether it compiles so often, for so few runs, that `lazy` and `async` now compile only hot signatures.
    pub megamorphic: bool,
    /// Those in the cache, oldest first.
    pub signatures: Vec<SignatureStats>,
}

/// The figures of one signature of a cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignatureStats {
    /// Such as `input_ids: i64[1,33..128], axes: i64[1] = [2]`. A long one is said by its sizes, as in `length =
    /// 33..128`.
    pub signature: String,
    /// Why it was not in the cache, such as `input_ids: i64[1,128], was i64[1,64]`.
    pub miss_reason: String,
    /// Whether its next request will be a hit.
    pub compiled: bool,
    /// Why it could not be compiled.
    pub error: Option<String>,
    pub counts: Counts,
    /// Its code, constants and records.
    pub bytes: usize,
}

/// Defines [`Counts`], and the atomics that it is read from.
macro_rules! counts {
    (events { $($(#[$about:meta])* $event:ident,)* } times { $($(#[$detail:meta])* $time:ident,)* }) => {
        /// Events and times. Each request is a hit or a miss.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counts {
            $($(#[$about])* pub $event: u64,)*
            $($(#[$detail])* pub $time: Duration,)*
        }

        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub $event: AtomicU64,)*
            $(pub $time: AtomicU64,)*
        }

        impl Counters {
            pub fn read(&self) -> Counts {
                Counts {
                    $($event: self.$event.load(Relaxed),)*
                    $($time: Duration::from_nanos(self.$time.load(Relaxed)),)*
                }
            }

            pub fn compile_time(&self) -> Duration {
                Duration::from_nanos(self.compile_time.load(Relaxed))
            }

            /// Touches only what changes, so a hit costs two additions.
            #[inline(always)]
            pub fn add(&self, counts: &Counts) {
                $(if counts.$event > 0 {
                    self.$event.fetch_add(counts.$event, Relaxed);
                })*
                $(if !counts.$time.is_zero() {
                    self.$time.fetch_add(counts.$time.as_nanos() as u64, Relaxed);
                })*
            }
        }
    };
}

counts! {
    events {
        /// Requests that found compiled code.
        hits,
        /// Requests that found none, and then compiled, waited for a compile, or ran uncompiled.
        misses,
        /// Misses that the evaluator answered.
        uncompiled_runs,
        /// Compiles that succeeded.
        compiles,
        /// Signatures whose code came from the disk cache, in place of a compile.
        disk_hits,
        /// Signatures whose code was stored in the disk cache.
        disk_writes,
        /// Signatures whose code came from the remote cache, in place of a compile.
        remote_hits,
        /// Compiles that failed. None is tried twice while its signature is in the cache.
        failed_compiles,
        /// Signatures that entered the cache.
        signatures,
        /// Signatures that left it to make room.
        evictions,
    }
    times {
        /// Lowering to HLO, compiling and loading.
        compile_time,
        /// Folding and packing weights.
        prepare_time,
        /// In compiled code.
        run_time,
        /// In the evaluator.
        uncompiled_time,
    }
}

impl Counts {
    pub(crate) fn requests(&self) -> u64 {
        self.hits + self.misses
    }

    /// How often a signature got its code, from the compiler or from a cache.
    pub(crate) fn executables(&self) -> u64 {
        self.compiles + self.disk_hits + self.remote_hits
    }
}
