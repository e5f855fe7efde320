//! The primitives of MLIR bytecode.

use crate::{Result, ensure, invalid};

/// What is left of a part of the file.
#[derive(Clone, Copy, Default)]
pub(super) struct Stream<'a> {
    rest: &'a [u8],
    /// Where `rest` starts in the file.
    pub offset: usize,
}

impl<'a> Stream<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Result<Self> {
        let (offset, left) = (self.offset, self.rest.len());
        let taken = self.rest.split_off(..length);
        let rest = taken.ok_or_else(|| invalid!("byte {offset}: expected {length} more bytes, found {left}"))?;
        self.offset += length;
        Ok(Self { rest, offset })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more as usize)?.rest.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { high << (7 - more) | u64::from(first) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.varint().map(|index| index.try_into().unwrap_or(usize::MAX))
    }

    /// An index, and the flag in the bit below it.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// A count and then that many items, none of which may be empty.
    pub fn list<T, L: FromIterator<T>>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<L> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    /// The number of items that follow. Each takes a byte or more, which bounds what a short file can ask for.
    pub fn count(&mut self) -> Result<usize> {
        let (count, left) = (self.index()?, self.rest.len());
        ensure!(count <= left, "byte {}: expected {count} items, found {left} bytes", self.offset);
        Ok(count)
    }

    /// A length and then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    /// A section's number and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        let (header, length) = (self.byte()?, self.index()?);
        if header & 0x80 != 0 {
            let aligned = self.index().map(|alignment| self.offset.checked_next_multiple_of(alignment))?;
            self.take(aligned.map_or(usize::MAX, |aligned| aligned - self.offset))?;
        }
        Ok((header & 0x7f, self.take(length)?))
    }

    /// Reads an index, and gives that entry of a table of `what`s.
    pub fn entry<'t, T>(&mut self, table: &'t [T], what: &str) -> Result<&'t T> {
        lookup(table, self.index()?, what)
    }
}

pub(super) fn lookup<'t, T>(table: &'t [T], index: usize, what: &str) -> Result<&'t T> {
    table.get(index).ok_or_else(|| invalid!("expected one of the {} {what}s, found number {index}", table.len()))
}
