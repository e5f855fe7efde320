//! The sections of a file, and the tables that its operations refer to.

use super::ops::Kind;
use super::stream::{Stream, lookup};
use crate::{Result, ensure, invalid, unsupported};

pub(super) const MAGIC: &[u8] = b"ML\xefR";

/// The first version of the format that has each feature.
pub(super) mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGION_SECTIONS: u64 = 2;
    pub const USE_LISTS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const UNKNOWN: u64 = 7;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Builtin,
    Vhlo,
    Sdy,
    /// Also stands for what is stored as text.
    Other,
}

/// An attribute or a type, not yet decoded.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub dialect: Dialect,
    pub bytes: Stream<'a>,
}

#[derive(Default)]
pub(super) struct Tables<'a> {
    pub version: u64,
    pub strings: Vec<&'a [u8]>,
    pub kinds: Vec<Kind>,
    pub attributes: Vec<Encoded<'a>>,
    pub types: Vec<Encoded<'a>>,
    pub properties: Vec<Stream<'a>>,
    pub operations: Stream<'a>,
}

impl<'a> Tables<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut file = Stream::new(bytes);
        file.take(MAGIC.len())?;
        let version = file.varint()?;
        if version >= since::UNKNOWN {
            return Err(unsupported!("version {version} of MLIR bytecode is not supported"));
        }
        // The producer's name.
        while file.byte()? != 0 {}
        let mut sections = [None; 9];
        while !file.is_empty() {
            let (number, contents) = file.section()?;
            let slot = sections.get_mut(usize::from(number)).filter(|slot| slot.is_none());
            *slot.ok_or_else(|| invalid!("section {number} is unknown or repeated"))? = Some(contents);
        }
        let [Some(strings), Some(dialects), Some(encodings), Some(sizes), Some(operations), .., properties] = sections
        else {
            return Err(invalid!("the file lacks a section"));
        };
        let properties = properties.map_or(Ok(Vec::new()), |mut section| section.list(Stream::blob))?;
        let mut tables = Self { version, strings: read_strings(strings)?, properties, operations, ..Self::default() };
        let dialects = tables.read_dialects(dialects)?;
        tables.read_encodings(&dialects, sizes, encodings)?;
        Ok(tables)
    }

    /// A string, and the flag that comes with it from version `since` on.
    fn flagged_string(&self, stream: &mut Stream, since: u64) -> Result<(&'a [u8], bool)> {
        let (index, flag) = if self.version < since { (stream.index()?, false) } else { stream.flagged()? };
        Ok((lookup(&self.strings, index, "string")?, flag))
    }

    /// Reads the names of ops, and gives those of their dialects.
    fn read_dialects(&mut self, mut section: Stream) -> Result<Vec<&'a [u8]>> {
        let dialects: Vec<_> = section.list(|section| {
            let (name, has_version) = self.flagged_string(section, since::DIALECT_VERSIONS)?;
            has_version.then(|| section.section()).transpose().map(|_| name)
        })?;
        if self.version >= since::OPTIONAL_LOCATIONS {
            // The number of names.
            section.index()?;
        }
        while !section.is_empty() {
            let dialect = *section.entry(&dialects, "dialect")?;
            if matches!(dialect, b"stablehlo" | b"mhlo" | b"func") {
                return Err(unsupported!(
                    "expected a portable artifact, found bytecode of an unversioned dialect; write it with \
                     `serialize_portable_artifact`, or as text"
                ));
            }
            for _ in 0..section.count()? {
                let (name, _) = self.flagged_string(&mut section, since::PROPERTIES)?;
                self.kinds.push(Kind::named(dialect, name)?);
            }
        }
        Ok(dialects)
    }

    fn read_encodings(&mut self, dialects: &[&[u8]], mut sizes: Stream, mut encodings: Stream<'a>) -> Result<()> {
        let (attribute_count, type_count) = (sizes.count()?, sizes.count()?);
        let mut all = Vec::with_capacity(attribute_count + type_count);
        while !sizes.is_empty() {
            let dialect = match *sizes.entry(dialects, "dialect")? {
                b"builtin" => Dialect::Builtin,
                b"vhlo" => Dialect::Vhlo,
                b"sdy" => Dialect::Sdy,
                _ => Dialect::Other,
            };
            for _ in 0..sizes.count()? {
                let (size, is_binary) = sizes.flagged()?;
                let dialect = if is_binary { dialect } else { Dialect::Other };
                all.push(Encoded { dialect, bytes: encodings.take(size)? });
            }
        }
        let expected = attribute_count + type_count;
        ensure!(all.len() == expected, "expected {expected} attributes and types, found {}", all.len());
        self.types = all.split_off(attribute_count);
        self.attributes = all;
        Ok(())
    }
}

/// The lengths come last to first, and count a closing zero.
fn read_strings(mut section: Stream<'_>) -> Result<Vec<&[u8]>> {
    let lengths: Vec<_> = section.list(Stream::index)?;
    let strings = lengths.into_iter().rev().map(|length| section.take(length));
    strings.map(|string| Ok(string?.rest().split_last().map_or(&[][..], |(_, text)| text))).collect()
}
