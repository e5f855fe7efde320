//! LevelDB's table format, in which a bundle keeps its index: blocks of sorted entries, a block that lists those, and a
//! footer that points to it.

use bytes::Bytes;
use luffer_hlo::{Result, ensure, invalid, unsupported};
use prost::encoding::decode_varint;
use rustc_hash::FxHashMap;

use crate::budget::Budget;

const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
const FOOTER_BYTES: usize = 48;

/// A stored checksum is masked, since the checksum of data that hold their own is a weak one.
///
/// A fuzzer would get no further than this.
pub fn has_checksum(bytes: &[u8], stored: u32) -> bool {
    cfg!(fuzzing) || crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8) == stored
}

pub fn read(file: &Bytes) -> Result<FxHashMap<Vec<u8>, Bytes>> {
    ensure!(
        file.len() >= FOOTER_BYTES && file.ends_with(&MAGIC.to_le_bytes()),
        "truncated, or not an index of variables"
    );
    let mut footer = file.slice(file.len() - FOOTER_BYTES..);
    let mut budget = Budget::for_file(file.len());
    // The first two numbers lead to a block that is unused.
    let _ = [number(&mut footer)?, number(&mut footer)?];
    let mut all = FxHashMap::default();
    for (_, handle) in entries(file, footer, &mut budget)? {
        all.extend(entries(file, handle, &mut budget)?);
    }
    Ok(all)
}

fn number(bytes: &mut Bytes) -> Result<usize> {
    decode_varint(bytes).map(|number| number as usize).map_err(|error| invalid!("damaged: {error}"))
}

/// Those of the block that `handle` gives the start and the size of. A key begins with a part of the one before it.
fn entries(file: &Bytes, mut handle: Bytes, budget: &mut Budget) -> Result<Vec<(Vec<u8>, Bytes)>> {
    let start = number(&mut handle)?;
    let size = number(&mut handle)?;
    let damaged = || invalid!("a block is damaged");
    let (block, trailer) = file.get(start..).and_then(|rest| rest.split_at_checked(size)).ok_or_else(damaged)?;
    let &[compression, sum @ ..] = &trailer.first_chunk::<5>().copied().ok_or_else(damaged)?;
    budget.spend(size)?;
    ensure!(
        has_checksum(&file[start..=start + size], u32::from_le_bytes(sum)),
        "the block at byte {start} has a wrong checksum"
    );
    if compression != 0 {
        return Err(unsupported!("compressed blocks are not supported"));
    }
    let restarts = u32::from_le_bytes(*block.last_chunk().ok_or_else(damaged)?) as usize;
    let mut rest = file.slice(start..start + size.checked_sub(4 * restarts + 4).ok_or_else(damaged)?);
    let mut entries = Vec::new();
    let mut key = Vec::new();
    while !rest.is_empty() {
        let [shared, added, length] = [number(&mut rest)?, number(&mut rest)?, number(&mut rest)?];
        ensure!(shared <= key.len() && added.saturating_add(length) <= rest.len(), "a block is damaged");
        key.splice(shared.., rest.split_to(added));
        budget.spend(key.len() + size_of::<(Vec<u8>, Bytes)>())?;
        entries.push((key.clone(), rest.split_to(length)));
    }
    Ok(entries)
}
