//! The folder of entries, which many processes use at once.
//!
//! Readers take no lock: an entry appears by a rename, and one that is deleted stays whole for whoever has it open.
//! Writers lock the *ledger*. It holds a bound on the size of all entries, so that few writes need to list the folder.

use std::fs::{self, DirBuilder, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::entry::{Entry, Fault, Summary};
use super::level::{Level, Listed, file_name, id_in, select};

const LEDGER: &str = "luffer.ledger";
/// The entry that is being written. If its writer is killed, the next one removes it.
const DRAFT: &str = "luffer.draft";
const LEDGER_DIGITS: usize = 20;
/// A writer that is stopped while it has the lock holds the others up no longer than this.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Folder(PathBuf);

/// Whether only this user, or root, may write to a file or a folder.
pub(super) fn is_private(metadata: &Metadata) -> bool {
    // SAFETY: the call has no preconditions.
    let user = unsafe { libc::geteuid() };
    [user, 0].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

/// What is not there needs neither removing nor listing.
fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

impl Folder {
    /// It is made when the first entry is stored.
    pub fn new(path: &Path) -> Self {
        Self(std::path::absolute(path).unwrap_or_else(|_| path.into()))
    }

    /// The user's own folder, by the XDG convention.
    pub fn default_path() -> Option<PathBuf> {
        let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let usual = || Some(std::env::home_dir().filter(|home| home.is_absolute())?.join(".cache"));
        Some(configured.or_else(usual)?.join("luffer"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn path_of(&self, id: &str) -> PathBuf {
        self.0.join(file_name(id))
    }

    /// Adds or replaces an entry, after making room for it within `limit` bytes.
    pub(super) fn insert(&self, id: &str, content: &[u8], limit: u64) -> io::Result<()> {
        let bytes = content.len() as u64;
        let room = limit.checked_sub(bytes).ok_or_else(|| {
            io::Error::other(format!("an entry of {bytes} bytes is larger than its limit of {limit}"))
        })?;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let ledger = self.lock()?;
        let used = match ledger.read() {
            Some(used) if used <= room => used,
            // Room for a tenth more puts off the next listing.
            Some(_) => self.trim(room.min(limit - limit / 10), |_| false)?.1,
            None => self.trim(room, |_| false)?.1,
        };
        // The ledger goes first, so that it is never too low.
        ledger.write(used + bytes)?;
        let draft = self.0.join(DRAFT);
        unless_absent(fs::remove_file(&draft))?;
        let mut file = File::options().write(true).create_new(true).mode(0o644).open(&draft)?;
        let outcome = file.write_all(content).and_then(|()| fs::rename(&draft, self.path_of(id)));
        outcome.inspect_err(|_| _ = fs::remove_file(&draft))
    }

    /// As [`Level::prune`], for a caller that has the lock. Also gives the size of what is left.
    fn trim(&self, limit: u64, is_unwanted: impl Fn(&Listed) -> bool) -> io::Result<(Vec<Listed>, u64)> {
        let (removed, used) = select(self.list()?, limit, is_unwanted);
        removed.iter().try_for_each(|entry| unless_absent(fs::remove_file(self.path_of(&entry.id))).map(drop))?;
        Ok((removed, used))
    }

    fn lock(&self) -> io::Result<Ledger> {
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW).open(self.0.join(LEDGER))?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Ledger(file)),
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_micros(200));
                }
                Err(TryLockError::WouldBlock) => return Err(io::Error::other("another process keeps it locked")),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}

impl Level for Folder {
    fn name(&self) -> String {
        self.0.to_string_lossy().into()
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        let mut entries = Vec::new();
        for file in unless_absent(fs::read_dir(&self.0))?.into_iter().flatten() {
            let (name, path) = file.map(|file| (file.file_name(), file.path()))?;
            if let Some(id) = name.to_str().and_then(id_in)
                && let Some(metadata) = unless_absent(path.metadata())?.filter(Metadata::is_file)
            {
                entries.push(Listed { last_used: metadata.modified()?, id: id.into(), bytes: metadata.len() });
            }
        }
        entries.sort();
        Ok(entries)
    }

    fn summary(&self, listed: &Listed) -> Result<Summary, Fault> {
        Summary::read(&self.path_of(&listed.id))
    }

    fn entry(&self, listed: &Listed) -> Result<Entry, Fault> {
        Entry::read(&self.path_of(&listed.id))
    }

    fn prune(&self, limit: u64, is_unwanted: &dyn Fn(&Listed) -> bool) -> io::Result<Vec<Listed>> {
        if self.list()?.is_empty() && !self.0.join(LEDGER).exists() {
            return Ok(Vec::new());
        }
        let ledger = self.lock()?;
        unless_absent(fs::remove_file(self.0.join(DRAFT)))?;
        let (removed, used) = self.trim(limit, is_unwanted)?;
        // On a full disk, which is when people prune, an empty ledger is as good as a right one.
        ledger.write(used).or_else(|_| ledger.0.set_len(0))?;
        Ok(removed)
    }
}

/// The locked ledger.
struct Ledger(File);

impl Ledger {
    fn read(&self) -> Option<u64> {
        let mut digits = [0; LEDGER_DIGITS];
        self.0.read_exact_at(&mut digits, 0).ok()?;
        str::from_utf8(&digits).ok()?.parse().ok()
    }

    fn write(&self, bytes: u64) -> io::Result<()> {
        self.0.write_all_at(format!("{bytes:0LEDGER_DIGITS$}\n").as_bytes(), 0)
    }
}

impl Drop for Ledger {
    /// Closing the file would not release the lock if the process has forked meanwhile.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
