//! Makes linked code executable in this process.

use std::fmt::{self, Write as _};
use std::io::Write as _;

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use luffer_hlo::{Error, ErrorKind, Result};
use luffer_runtime::abi::{ALIGNMENT, Entry};
use parking_lot::Mutex;

use super::{clif, internal};
use crate::{Code, Level};

/// Code in executable memory, which is never writable at the same time and is freed on drop.
pub struct LoadedCode {
    entry: Entry,
    _memory: Memory,
}

/// The lock is never taken: it only makes the module `Sync`.
struct Memory(Mutex<Option<JITModule>>);

impl LoadedCode {
    /// Also names the code's functions for `perf`, if `LUFFER_PERF_MAP` is set.
    pub fn load(code: &Code) -> Result<Self> {
        if code.bytes.is_empty() {
            return Err(internal("there is no code to load"));
        }
        let refused = |error| Error::new(ErrorKind::Limit, format_args!("cannot get executable memory: {error}"));
        let builder = JITBuilder::with_isa(clif::isa(Level::native()).clone(), default_libcall_names());
        let mut memory = Memory(Mutex::new(None));
        let module = memory.0.get_mut().insert(JITModule::new(builder));
        let id = module.declare_anonymous_function(&module.make_signature()).map_err(internal)?;
        module.define_function_bytes(id, ALIGNMENT as u64, &code.bytes, &[]).map_err(refused)?;
        module.finalize_definitions().map_err(refused)?;
        let start = module.get_finalized_function(id);
        if std::env::var_os("LUFFER_PERF_MAP").is_some() {
            // A profile without names is no reason to fail the run.
            let _ = append_to_perf_map(code, start.addr());
        }
        // SAFETY: the address is not null, which is all that an unsafe function pointer needs until it is called.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(start) };
        Ok(Self { entry, _memory: memory })
    }

    /// The first function. It may be called only while `self` lives, and only on a CPU that runs the code's target.
    pub fn entry(&self) -> Entry {
        self.entry
    }
}

impl fmt::Debug for LoadedCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LoadedCode({:p})", self.entry)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(module) = self.0.get_mut().take() {
            // SAFETY: the only pointer into the module is the entry, whose callers keep the `LoadedCode` alive.
            unsafe { module.free_memory() }
        }
    }
}

fn append_to_perf_map(code: &Code, start: usize) -> std::io::Result<()> {
    let mut lines = String::new();
    for symbol in &code.symbols {
        let _ =
            writeln!(lines, "{:x} {:x} {}", start + symbol.range.start, symbol.range.len(), symbol.name.escape_debug());
    }
    let path = format!("/tmp/perf-{}.map", std::process::id());
    std::fs::OpenOptions::new().create(true).append(true).open(path)?.write_all(lines.as_bytes())
}
