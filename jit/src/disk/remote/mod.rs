//! The level of the cache that a fleet shares. Its entries are native code, so each is authenticated before any use.
//!
//! A lookup waits on an account of time. Every compile adds its own time, whether it was made or spared, and every wait
//! is taken off. So a store delays a process by no more than [`GRACE`] and the time of its compiles.

#[cfg(feature = "remote")]
mod s3;
mod seal;
#[cfg(feature = "remote")]
mod store;
mod uploads;

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use luffer_hlo::{Result, invalid};
use luffer_runtime::PerProcess;

use self::seal::FleetKey;
#[cfg(feature = "remote")]
use self::store::connect;
use self::uploads::Uploads;
use super::entry::{self, Entry, Fault, Summary};
use super::level::{Level, Listed, select};
use crate::config::Warn;
use crate::{Config, RemoteStats};

/// What the account starts with, which pays for the first connection. It never holds more than four times that.
const GRACE: Duration = Duration::from_millis(500);
const MAX_OBJECT_BYTES: u64 = entry::MAX_BYTES + seal::OVERHEAD as u64;

type Reply<T> = Box<dyn FnOnce(io::Result<T>) + Send>;

/// Objects by their entries' ids. Each call returns at once, and replies on another thread.
trait Store: Send + Sync {
    fn get(&self, id: &str, most_bytes: u64, reply: Reply<Vec<u8>>);
    fn put(&self, id: &str, object: Vec<u8>, reply: Reply<()>);
    fn list(&self, reply: Reply<Vec<Listed>>);
    fn delete(&self, ids: Vec<String>, reply: Reply<()>);
}

#[cfg(not(feature = "remote"))]
fn connect(_: &str) -> Result<Box<dyn Store>> {
    Err(luffer_hlo::unsupported!("this build of Luffer lacks the feature `remote-cache`"))
}

pub struct Remote {
    key: FleetKey,
    is_read_only: bool,
    connection: PerProcess<OnceLock<Result<Connection>>>,
    /// The account, which concurrent waits can overdraw.
    credit_micros: AtomicI64,
    log: Arc<Log>,
}

struct Connection {
    store: Box<dyn Store>,
    uploads: Arc<Uploads>,
}

struct Log {
    url: String,
    warn: Warn,
    writes: AtomicU64,
    rejections: AtomicU64,
    failures: AtomicU64,
    has_warned: AtomicBool,
}

impl Log {
    /// Trouble would recur at every compile, so it is told once.
    fn fail(&self, trouble: impl Display) {
        self.failures.fetch_add(1, Relaxed);
        if !self.has_warned.swap(true, Relaxed) {
            (self.warn)(&format!("the remote cache {} {trouble}", self.url));
        }
    }
}

impl Remote {
    pub fn new(config: &Config) -> Result<Option<Self>> {
        let Some(url) = config.cache_remote.clone() else { return Ok(None) };
        let key = config.cache_key.as_deref().ok_or_else(|| {
            invalid!(
                "a remote cache holds native code, so it needs a key: set LUFFER_CACHE_KEY to 64 hexadecimal digits"
            )
        })?;
        let (writes, rejections, failures, has_warned) = Default::default();
        let remote = Self {
            key: FleetKey::parse(key)?,
            is_read_only: config.cache_read_only || config.cache_remote_read_only,
            connection: PerProcess::default(),
            credit_micros: AtomicI64::new(GRACE.as_micros() as i64),
            log: Arc::new(Log { url, warn: config.on_warning.clone(), writes, rejections, failures, has_warned }),
        };
        remote.connection()?;
        Ok(Some(remote))
    }

    fn connection(&self) -> Result<&Connection> {
        let open = || Ok(Connection { store: connect(&self.log.url)?, uploads: Uploads::new() });
        let blame = |error: &luffer_hlo::Error| error.clone().at(format_args!("the remote cache {}", self.log.url));
        self.connection.get_or_init(open).as_ref().map_err(blame)
    }

    /// The entry and what `decode` makes of it, if the store has a sound one and gives it in time.
    pub(super) fn load<T>(&self, id: &str, decode: impl Fn(&Entry) -> Result<T, Fault>) -> Option<(Entry, T)> {
        let Connection { store, uploads } = self.connection().ok()?;
        let patience = Duration::from_micros(self.credit_micros.load(Relaxed).try_into().ok()?);
        let start = Instant::now();
        let (sender, receiver) = mpsc::channel();
        let watch = uploads.clone();
        uploads.begin(0);
        let reply = move |outcome: io::Result<Vec<u8>>| {
            watch.end(0, outcome.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound));
            _ = sender.send(outcome);
        };
        store.get(id, MAX_OBJECT_BYTES, Box::new(reply));
        let answer = receiver.recv_timeout(patience);
        self.credit_micros.fetch_sub(start.elapsed().as_micros() as i64, Relaxed);

        let object = match answer {
            Ok(Ok(object)) => object,
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => return None,
            Ok(Err(error)) => {
                self.log.fail(format_args!("cannot be read: {error}"));
                return None;
            }
            Err(_) => {
                uploads.doubt();
                self.log.fail("is slower than compiling");
                return None;
            }
        };
        match self.open(id, &object).and_then(|entry| decode(&entry).map(|decoded| (entry, decoded))) {
            Ok((entry, decoded)) => {
                self.earn(Duration::try_from_secs_f64(entry.header.compile_ms / 1e3).unwrap_or_default());
                Some((entry, decoded))
            }
            Err(fault) => {
                self.log.rejections.fetch_add(1, Relaxed);
                (self.log.warn)(&format!("entry {id} of {} is {fault}; compiling instead", self.log.url));
                None
            }
        }
    }

    /// Starts to upload what took so long to compile.
    pub(super) fn store(&self, id: &str, entry: &[u8], compile_time: Duration) {
        self.earn(compile_time);
        let Some(Connection { store, uploads }) = self.connection().ok().filter(|_| !self.is_read_only) else { return };
        let object = self.key.seal(id, entry);
        let log = self.log.clone();
        let uploads = uploads.clone();
        let bytes = object.len();
        if entry::check_size(entry).is_err() || !uploads.begin(bytes) {
            return log.fail("cannot take so much code at once");
        }
        let reply = move |outcome: io::Result<()>| {
            match &outcome {
                Ok(()) => _ = log.writes.fetch_add(1, Relaxed),
                Err(error) => log.fail(format_args!("cannot be written: {error}")),
            }
            uploads.end(bytes, outcome.is_ok());
        };
        store.put(id, object, Box::new(reply));
    }

    pub(crate) fn wait_for_uploads(&self) {
        self.connection.get().into_iter().flatten().for_each(|connection| connection.uploads.wait());
    }

    pub(crate) fn stats(&self) -> RemoteStats {
        let [writes, rejections, failures] =
            [&self.log.writes, &self.log.rejections, &self.log.failures].map(|count| count.load(Relaxed));
        RemoteStats { writes, rejections, failures }
    }

    fn earn(&self, time: Duration) {
        let [time, most] = [time, 4 * GRACE].map(|time| time.as_micros() as i64);
        _ = self.credit_micros.fetch_update(Relaxed, Relaxed, |credit| Some(credit.saturating_add(time).min(most)));
    }

    fn open(&self, id: &str, object: &[u8]) -> Result<Entry, Fault> {
        Entry::parse(self.key.open(id, object)?, true)
    }

    /// Makes a request, and waits for as long as the store's client does.
    fn ask<T: Send + 'static>(&self, request: impl FnOnce(&dyn Store, Reply<T>)) -> io::Result<T> {
        let (sender, receiver) = mpsc::channel();
        request(
            &*self.connection().map_err(io::Error::other)?.store,
            Box::new(move |outcome| _ = sender.send(outcome)),
        );
        receiver.recv().map_err(io::Error::other)?
    }

    fn download(&self, listed: &Listed) -> io::Result<Vec<u8>> {
        self.ask(|store, reply| store.get(&listed.id, MAX_OBJECT_BYTES, reply))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.wait_for_uploads();
    }
}

impl Level for Remote {
    fn name(&self) -> String {
        self.log.url.clone()
    }

    fn concurrency(&self) -> usize {
        16
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        let mut listed = self.ask(|store, reply| store.list(reply))?;
        listed.sort();
        Ok(listed)
    }

    fn summary(&self, listed: &Listed) -> Result<Summary, Fault> {
        Summary::parse(&self.key.open(&listed.id, &self.download(listed)?)?[..], listed.bytes, listed.last_used)
    }

    fn entry(&self, listed: &Listed) -> Result<Entry, Fault> {
        self.open(&listed.id, &self.download(listed)?)
    }

    fn prune(&self, limit: u64, is_unwanted: &dyn Fn(&Listed) -> bool) -> io::Result<Vec<Listed>> {
        let (removed, _) = select(self.list()?, limit, is_unwanted);
        let ids = removed.iter().map(|listed| listed.id.clone()).collect();
        self.ask(|store, reply| store.delete(ids, reply)).map(|()| removed)
    }
}
