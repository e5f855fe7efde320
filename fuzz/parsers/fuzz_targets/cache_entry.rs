#![no_main]

use std::sync::LazyLock;

use luffer_codegen::{Level, Options, Target};
use luffer_fuzz_parsers::check;
use luffer_jit::disk::Entry;
use tempfile::NamedTempFile;

/// Puts the right checksum on the third line, or no input would get past it.
fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    match bytes.splitn(4, |&byte| byte == b'\n').collect::<Vec<_>>()[..] {
        [format, hits, _, checked] => [format, hits, blake3::hash(checked).to_hex().as_bytes(), checked].join(&b'\n'),
        _ => bytes.to_vec(),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    std::fs::write(FILE.path(), with_checksum(bytes)).unwrap();
    let Ok(entry) = Entry::read(FILE.path()) else { return };
    let details = entry.details().ok();
    details.iter().for_each(|details| drop(entry.disassemble(details)));
    let computation = details.and_then(|details| luffer_hlo::text::parse(&details.hlo).ok()).unwrap_or_default();
    check(entry.artifact(&computation, &Options::new(Target::new(Level::Baseline))).map(drop));
});
