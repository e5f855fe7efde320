//! NumPy's format for named arrays: a zip archive of `.npy` files.

use std::io::{self, Cursor, Read};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Array, Sink, damaged, npy};
use crate::{Result, Tensor};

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
    let mut archive = ZipWriter::new(out);
    for (name, tensor) in arrays {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), options.large_file(tensor.bytes().len() >= 1 << 31))?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?;
    Ok(())
}
