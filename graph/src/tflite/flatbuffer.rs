//! Tables of a flatbuffer, by the numbers of their fields. Every offset is checked as it is followed, which the
//! `flatbuffers` crate does only for generated code.

use bytemuck::Pod;
use bytes::Bytes;
use luffer_hlo::{Error, Result, invalid};

use crate::helpers::checked_index;

/// The default has no fields, like a table that is left out.
#[derive(Clone, Debug, Default)]
pub struct Table {
    file: Bytes,
    start: usize,
    /// For each field, two bytes that say where in the table it is.
    places: Bytes,
}

fn damaged() -> Error {
    invalid!("truncated or damaged: an offset leads outside the file")
}

fn part(file: &Bytes, start: usize, length: usize) -> Result<Bytes> {
    file.get(start..).and_then(|rest| rest.get(..length)).map(|part| file.slice_ref(part)).ok_or_else(damaged)
}

fn number<T: Pod>(file: &[u8], start: usize) -> Result<T> {
    file.get(start..).and_then(|rest| rest.get(..size_of::<T>())).map(bytemuck::pod_read_unaligned).ok_or_else(damaged)
}

fn follow(file: &[u8], offset: usize) -> Result<usize> {
    Ok(offset + number::<u32>(file, offset)? as usize)
}

impl Table {
    /// The one that the offset at this position leads to.
    pub fn at(file: &Bytes, offset: usize) -> Result<Self> {
        let start = follow(file, offset)?;
        let layout = start.checked_add_signed(-(number::<i32>(file, start)? as isize)).ok_or_else(damaged)?;
        let places = part(file, layout + 4, usize::from(number::<u16>(file, layout)?).saturating_sub(4))?;
        Ok(Self { file: file.clone(), start, places })
    }

    fn place(&self, field: usize) -> Option<usize> {
        let place = self.places.as_chunks().0.get(field).map(|&bytes| u16::from_le_bytes(bytes));
        place.filter(|&place| place != 0).map(|place| self.start + usize::from(place))
    }

    pub fn has(&self, field: usize) -> bool {
        self.place(field).is_some()
    }

    pub fn or<T: Pod>(&self, field: usize, default: T) -> Result<T> {
        self.place(field).map_or(Ok(default), |place| number(&self.file, place))
    }

    pub fn get<T: Pod>(&self, field: usize) -> Result<T> {
        self.or(field, T::zeroed())
    }

    /// A field of 32 bits.
    pub fn int(&self, field: usize) -> Result<i64> {
        self.get::<i32>(field).map(i64::from)
    }

    pub fn flag(&self, field: usize) -> Result<bool> {
        Ok(self.get::<u8>(field)? != 0)
    }

    pub fn table(&self, field: usize) -> Result<Self> {
        self.place(field).map_or(Ok(Self::default()), |place| Self::at(&self.file, place))
    }

    /// Where the elements of a vector start, and their bytes.
    fn vector(&self, field: usize, width: usize) -> Result<(usize, Bytes)> {
        let Some(place) = self.place(field) else { return Ok((0, Bytes::new())) };
        let start = follow(&self.file, place)?;
        Ok((start + 4, part(&self.file, start + 4, width * number::<u32>(&self.file, start)? as usize)?))
    }

    pub fn bytes(&self, field: usize) -> Result<Bytes> {
        Ok(self.vector(field, 1)?.1)
    }

    pub fn text(&self, field: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(field)?).into_owned())
    }

    pub fn list<T: Pod>(&self, field: usize) -> Result<Vec<T>> {
        Ok(self.vector(field, size_of::<T>())?.1.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// A list of 32-bit integers.
    pub fn ints(&self, field: usize) -> Result<Vec<i64>> {
        Ok(self.list::<i32>(field)?.into_iter().map(i64::from).collect())
    }

    pub fn count(&self, field: usize) -> Result<usize> {
        Ok(self.vector(field, 4)?.1.len() / 4)
    }

    /// One table of a vector of `what`.
    pub fn entry(&self, field: usize, what: &str, index: i64) -> Result<Self> {
        let (start, offsets) = self.vector(field, 4)?;
        Self::at(&self.file, start + 4 * checked_index(what, index, offsets.len() / 4)?)
    }

    pub fn tables(&self, field: usize) -> Result<Vec<Self>> {
        (0..self.count(field)?).map(|index| self.entry(field, "table", index as i64)).collect()
    }
}

/// The second of a vector of strings that is the root of a flexbuffer, in which offsets lead backwards.
pub fn second_string(buffer: &Bytes) -> Result<Bytes> {
    let unsigned = |start: usize, width: usize| {
        Some(buffer.get(start..)?.get(..width)?.iter().rev().fold(0, |x, &byte| x << 8 | usize::from(byte)))
    };
    let width_of = |kind: usize| Some(1 << (buffer.get(kind)? & 3));
    let find = || {
        let kind = buffer.len().checked_sub(2)?;
        let root_width = usize::from(*buffer.last()?);
        let root = kind.checked_sub(root_width)?;
        let width = width_of(kind)?;
        let vector = root.checked_sub(unsigned(root, root_width)?)?;
        let string = (vector + width).checked_sub(unsigned(vector + width, width)?)?;
        let length_width = width_of(vector + 2 * width + 1)?;
        Some((string, unsigned(string.checked_sub(length_width)?, length_width)?))
    };
    find().ok_or_else(damaged).and_then(|(start, length)| part(buffer, start, length))
}
