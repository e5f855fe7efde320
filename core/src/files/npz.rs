//! NumPy's format for named arrays: a zip archive of `.npy` files.

use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Array, Sink, damaged, npy};
use crate::{Result, Tensor};

/// What an archive starts with: a member, or its own end.
pub const MAGIC: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

/// The most that deflate can shrink anything.
const MAX_COMPRESSION: u64 = 1032;

pub fn read(bytes: &[u8]) -> Result<Vec<Array>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let count = archive.len();
    let read_member = |index| {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let name = member.name().strip_suffix(".npy").unwrap_or(member.name()).to_owned();
        let length = member.size().min(bytes.len() as u64 * MAX_COMPRESSION);
        let array = read_to_end(&mut member, length).map_err(|error| error.at(format_args!("array '{name}'")))?;
        Ok(Array { name: Some(name), ..array })
    };
    (0..count).map(read_member).collect()
}

/// The checksum is compared at the member's end, which lies past the array's if the header's sizes are damaged.
fn read_to_end(member: &mut dyn Read, length: u64) -> Result<Array> {
    let array = npy::read(member, length)?;
    io::copy(member, &mut io::sink()).map_err(damaged)?;
    Ok(array)
}

pub fn write(out: &mut dyn Sink, arrays: &[(&str, &Tensor)]) -> io::Result<()> {
    let mut out = Deferring { out, outcome: Ok(()), position: 0, end: 0 };
    write_archive(&mut out, arrays).and(out.outcome)
}

fn write_archive(out: &mut Deferring, arrays: &[(&str, &Tensor)]) -> io::Result<()> {
    let mut archive = ZipWriter::new(out);
    for (name, tensor) in arrays {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), options.large_file(tensor.bytes().len() >= 1 << 31))?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?;
    Ok(())
}

/// Keeps its first error for later, and discards what follows. A `ZipWriter` that meets an error prints one of its own.
struct Deferring<'a> {
    out: &'a mut dyn Sink,
    outcome: io::Result<()>,
    position: u64,
    end: u64,
}

impl Deferring<'_> {
    fn attempt(&mut self, action: impl FnOnce(&mut dyn Sink) -> io::Result<()>) {
        if self.outcome.is_ok() {
            self.outcome = action(self.out);
        }
    }
}

impl Write for Deferring<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes));
        self.position += bytes.len() as u64;
        self.end = self.end.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(|out| out.flush());
        Ok(())
    }
}

impl Seek for Deferring<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.attempt(|out| out.seek(target).map(drop));
        self.position = match target {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.end.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
