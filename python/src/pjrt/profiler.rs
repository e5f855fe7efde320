//! The extension through which `jax.profiler` collects the times of kernels, as an `XSpace` message.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use luffer::stats::{Profile, ProfileRow};
use parking_lot::Mutex;
use prost::Message;

use super::abi::{ExtensionHead, Out};

static CURRENT: Mutex<Option<Profile>> = Mutex::new(None);
/// Spares the runs outside a trace that lock.
static IS_TRACING: AtomicBool = AtomicBool::new(false);

/// What a run that starts now adds its kernels to.
pub fn current() -> Option<Profile> {
    IS_TRACING.load(Relaxed).then(|| CURRENT.lock().clone())?
}

#[repr(C)]
pub struct Extension {
    pub head: ExtensionHead,
    api: &'static Api,
    trace_context: i64,
}

/// A `PLUGIN_Profiler_Api`. No function fails, so those that read errors are never called.
#[repr(C)]
struct Api {
    bytes: usize,
    unused: [usize; 4],
    create: extern "C" fn(&mut Create) -> usize,
    destroy: extern "C" fn(&mut Arguments) -> usize,
    start: extern "C" fn(&mut Arguments) -> usize,
    stop: extern "C" fn(&mut Arguments) -> usize,
    collect: extern "C" fn(&mut Collect) -> usize,
}

static API: Api = Api { bytes: size_of::<Api>(), unused: [0; 4], create, destroy, start, stop, collect };
pub static EXTENSION: Extension = Extension { head: ExtensionHead::last::<Extension>(1), api: &API, trace_context: 0 };

#[repr(C)]
struct Create {
    _bytes_and_options: [usize; 3],
    profiler: Out<Box<Profiler>>,
}

#[repr(C)]
struct Arguments {
    _bytes: usize,
    profiler: Option<Box<Profiler>>,
}

#[repr(C)]
struct Collect<'call> {
    _bytes: usize,
    profiler: &'call mut Profiler,
    /// The caller reads the profiler's own copy.
    message: Out<*const u8>,
    length: Out<usize>,
}

struct Profiler {
    profile: Profile,
    /// One moment by both clocks.
    origin: (Instant, SystemTime),
    message: Vec<u8>,
}

extern "C" fn create(arguments: &mut Create) -> usize {
    let origin = (Instant::now(), SystemTime::now());
    arguments.profiler.write(Box::new(Profiler { profile: Profile::new(), origin, message: Vec::new() }));
    0
}

extern "C" fn destroy(arguments: &mut Arguments) -> usize {
    drop(arguments.profiler.take());
    0
}

extern "C" fn start(arguments: &mut Arguments) -> usize {
    *CURRENT.lock() = arguments.profiler.as_ref().map(|profiler| profiler.profile.clone());
    IS_TRACING.store(true, Relaxed);
    0
}

extern "C" fn stop(_: &mut Arguments) -> usize {
    IS_TRACING.store(false, Relaxed);
    *CURRENT.lock() = None;
    0
}

extern "C" fn collect(Collect { profiler, message, length, .. }: &mut Collect) -> usize {
    profiler.message = Space { planes: profiler.plane().into_iter().collect() }.encode_to_vec();
    message.write(profiler.message.as_ptr());
    length.write(profiler.message.len());
    0
}

impl Profiler {
    /// A line for each thread that ran programs. `None` if none did.
    fn plane(&self) -> Option<Plane> {
        let since_epoch = self.origin.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (mut threads, mut lines) = (Vec::new(), Vec::new());
        for interval in self.profile.intervals() {
            let number = threads.iter().position(|&thread| thread == interval.thread).unwrap_or(threads.len());
            if number == threads.len() {
                threads.push(interval.thread);
                let timestamp_ns = since_epoch.as_nanos() as i64;
                lines.push(Line { id: number as i64, name: "Luffer kernels".into(), timestamp_ns, events: Vec::new() });
            }
            lines[number].events.push(Event {
                metadata_id: interval.row as i64 + 1,
                offset_ps: 1000 * (interval.start - self.origin.0).as_nanos() as i64,
                duration_ps: 1000 * interval.duration.as_nanos() as i64,
            });
        }
        let name = |row: ProfileRow| if row.nodes.is_empty() { row.kernel } else { row.nodes.join(", ") };
        let names = (1..).zip(self.profile.rows()).map(|(id, row)| (id, EventMetadata { id, name: name(row) }));
        (!lines.is_empty()).then(|| Plane {
            name: "/device:CUSTOM:Luffer".into(),
            lines,
            event_metadata: names.collect(),
        })
    }
}

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
}

#[derive(Message)]
struct Plane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_metadata: BTreeMap<i64, EventMetadata>,
}

#[derive(Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(int64, tag = "2")]
    offset_ps: i64,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
}

#[derive(Message, PartialEq)]
struct EventMetadata {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}
