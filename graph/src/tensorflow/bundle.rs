//! A SavedModel's variables: an index, and the shards that hold their bytes.

use std::ops::Range;

use bytes::Bytes;
use luffer_hlo::{Dims, Result, Shape, Tensor, ensure, invalid, row_major_strides};
use prost::Message;
use rustc_hash::FxHashMap;

use super::proto::{self, BundleEntry, BundleHeader, Extent};
use super::{table, values};
use crate::budget::Budget;
use crate::helpers::{check_count, product};

const INDEX: &str = "variables/variables.index";

/// Gives the file of a name within the model's folder.
pub type Files<'a> = dyn FnMut(&str) -> Result<Bytes> + 'a;

/// A range of each dimension.
type Part = Vec<Range<usize>>;

pub struct Bundle<'a, 'f> {
    files: &'a mut Files<'f>,
    entries: FxHashMap<Vec<u8>, Bytes>,
    shard_count: u32,
    shards: FxHashMap<u32, Bytes>,
    budget: Budget,
}

impl<'a, 'f> Bundle<'a, 'f> {
    pub fn open(files: &'a mut Files<'f>) -> Result<Self> {
        let entries = table::read(&files(INDEX)?).map_err(|error| error.at(INDEX))?;
        let header = entries.get(&[][..]).and_then(|bytes| BundleHeader::decode(bytes.clone()).ok());
        let header = header.ok_or_else(|| invalid!("{INDEX} has no header"))?;
        ensure!(!header.is_big_endian, "expected variables from a little-endian machine");
        Ok(Self {
            files,
            entries,
            shard_count: header.shards,
            shards: FxHashMap::default(),
            budget: Budget::for_file(0),
        })
    }

    /// A variable, or the part of it that `slice` names: its whole shape, and then a start and a length or `-` for each
    /// dimension, as in `10 4 5,5:-`.
    pub fn tensor(&mut self, key: &str, slice: &str) -> Result<Tensor> {
        let entry = self.entry(key.as_bytes())?;
        let shape = values::fixed_shape(entry.dtype, &entry.shape)?;
        let whole: Part = shape.dims.iter().map(|&size| 0..size).collect();
        let wanted = slice.rsplit_once(' ').map_or(Ok(whole.clone()), |(_, extents)| part(&parse(extents)?, &shape))?;
        let mut pieces = Vec::new();
        for proto::Slice { extents } in &entry.slices {
            pieces.push((part(extents, &shape)?, self.entry(&slice_key(key, extents))?));
        }
        if pieces.is_empty() {
            pieces.push((whole, entry));
        }
        match pieces.iter().find(|(stored, _)| *stored == wanted) {
            Some((stored, entry)) => self.read(entry, &shape.with_dims(&lengths(stored))),
            None => self.assemble(&shape.with_dims(&lengths(&wanted)), &wanted, &pieces),
        }
    }

    fn entry(&self, key: &[u8]) -> Result<BundleEntry> {
        let bytes = self.entries.get(key).ok_or_else(|| invalid!("{INDEX} has no such entry"))?;
        BundleEntry::decode(bytes.clone()).map_err(|error| invalid!("its entry in {INDEX} is damaged: {error}"))
    }

    fn read(&mut self, entry: &BundleEntry, expected: &Shape) -> Result<Tensor> {
        let name = format!("variables/variables.data-{:05}-of-{:05}", entry.shard, self.shard_count);
        if !self.shards.contains_key(&entry.shard) {
            let shard = (self.files)(&name)?;
            self.budget.allow_for(shard.len());
            self.shards.insert(entry.shard, shard);
        }
        let shard = &self.shards[&entry.shard];
        let start = entry.offset as usize;
        let end = start.saturating_add(entry.size as usize);
        ensure!(end <= shard.len(), "expected {name} to hold at least {end} bytes, found {}", shard.len());
        check_count("bytes", expected.bytes(), end - start)?;
        self.budget.spend(end - start)?;
        ensure!(table::has_checksum(&shard[start..end], entry.checksum), "its bytes in {name} have a wrong checksum");
        let content = shard.slice(start..end);
        let proto = proto::Tensor {
            dtype: entry.dtype,
            tensor_shape: entry.shape.clone(),
            tensor_content: content,
            ..Default::default()
        };
        let tensor = values::tensor(&proto, &mut self.budget)?;
        ensure!(tensor.shape() == expected, "expected {expected}, found {}", tensor.shape());
        Ok(tensor)
    }

    /// Copies what each stored piece has in common with the part that is wanted.
    fn assemble(&mut self, shape: &Shape, wanted: &Part, pieces: &[(Part, BundleEntry)]) -> Result<Tensor> {
        let mut overlaps = Vec::new();
        for (stored, entry) in pieces {
            let common: Part = stored.iter().zip(wanted).map(|(x, y)| x.start.max(y.start)..x.end.min(y.end)).collect();
            if common.iter().all(|range| !range.is_empty()) {
                overlaps.push((common, stored, self.read(entry, &shape.with_dims(&lengths(stored)))?));
            }
        }
        let covered: usize = overlaps.iter().map(|(common, ..)| product(&lengths(common))).sum();
        check_count("elements in its stored slices", shape.count(), covered)?;
        let (mut bytes, width) = (vec![0; shape.bytes()], shape.element.bytes());
        for (common, stored, piece) in overlaps {
            let (dims, strides) = (lengths(&common), row_major_strides(&lengths(&common)));
            let run = dims.last().map_or(1, |&length| length);
            for first in (0..product(&dims)).step_by(run) {
                let place = |axis: usize| common[axis].start + first / strides[axis] % dims[axis];
                let offset = |part: &Part| {
                    (0..dims.len()).fold(0, |at, axis| at * part[axis].len() + place(axis) - part[axis].start)
                };
                bytes[offset(wanted) * width..][..run * width]
                    .copy_from_slice(&piece.bytes()[offset(stored) * width..][..run * width]);
            }
        }
        Tensor::new(shape.clone(), bytes)
    }
}

fn lengths(part: &Part) -> Dims {
    part.iter().map(Range::len).collect()
}

fn parse(extents: &str) -> Result<Vec<Extent>> {
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) }),
        None => (text == "-").then(Extent::default),
    };
    extents.split(':').map(extent).collect::<Option<_>>().ok_or_else(|| invalid!("'{extents}' is no slice"))
}

fn part(extents: &[Extent], shape: &Shape) -> Result<Part> {
    check_count("extents", shape.rank(), extents.len())?;
    let range = |(&Extent { start, length }, &size): (&Extent, &usize)| {
        let end = length.map_or(size as i64, |length| start.saturating_add(length));
        ensure!(0 <= start && start <= end && end <= size as i64, "a slice from {start} to {end} is outside {shape}");
        Ok(start as usize..end as usize)
    };
    extents.iter().zip(&shape.dims).map(range).collect()
}

/// A slice's key in the index: 0, the name, the rank and the extents, in TensorFlow's `OrderedCode`, whose bytes order
/// as the values do. A signed number starts with its length in unary: 5 is `85`, -1 is `7f` and 64 is `c0 40`.
fn slice_key(name: &str, extents: &[Extent]) -> Vec<u8> {
    let mut key = [&[0], name.as_bytes(), &[0, 1]].concat();
    key.extend(if extents.is_empty() { vec![0] } else { vec![1, extents.len() as u8] });
    for number in extents.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // As many of the first bits as there are bytes differ from the sign.
        let bytes = (number.max(!number).checked_ilog2().map_or(0, |top| top + 1) / 7 + 1) as usize;
        let coded = i128::from(number) ^ ((1 << bytes) - 1) << (7 * bytes);
        key.extend(&coded.to_be_bytes()[16 - bytes..]);
    }
    key
}
