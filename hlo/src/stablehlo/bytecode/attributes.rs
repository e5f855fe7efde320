//! Attributes and locations. Each is decoded once, when an operation first refers to it.

use super::Reader;
use super::stream::{Stream, lookup};
use super::tables::Dialect::{Builtin, Sdy, Vhlo};
use super::tables::Encoded;
use crate::stablehlo::attribute::{Attribute, Attributes, Dense};
use crate::stablehlo::ir::{Location, Name};
use crate::stablehlo::nesting::Nesting;
use crate::{ElementType, Result, Shape, Source, Tensor, invalid};

mod builtin {
    pub const DICTIONARY: u64 = 1;
    pub const STRING: u64 = 2;
    pub const SYMBOL: u64 = 4;
    pub const CALL_SITE: u64 = 10;
    pub const FILE_LINE: u64 = 11;
    pub const FUSED: u64 = 12;
    pub const FUSED_WITH_METADATA: u64 = 13;
    pub const NAMED: u64 = 14;
    pub const FILE_RANGE: u64 = 22;
}

mod vhlo {
    pub const ARRAY: u64 = 1;
    pub const BOOLEAN: u64 = 2;
    pub const DICTIONARY: u64 = 6;
    pub const FLOAT: u64 = 8;
    pub const INTEGER: u64 = 9;
    pub const ALIAS: u64 = 10;
    pub const STRING: u64 = 14;
    pub const TENSOR: u64 = 15;

    /// The cases of the enumeration with this code.
    pub fn cases(code: u64) -> Option<&'static [&'static str]> {
        Some(match code {
            3 => &["EQ", "NE", "GE", "GT", "LE", "LT"],
            4 => &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"],
            7 => &["FFT", "IFFT", "RFFT", "IRFFT"],
            12 => &["DEFAULT", "THREE_FRY", "PHILOX"],
            13 => &["INVALID", "UNIFORM", "NORMAL"],
            16 => &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"],
            _ => return None,
        })
    }
}

impl Reader<'_> {
    /// Reads a reference to an attribute.
    pub(super) fn attribute(&mut self, stream: &mut Stream) -> Result<Attribute> {
        let index = stream.index()?;
        if let Some(known) = lookup(&self.attributes, index, "attribute")? {
            return Ok(known.clone());
        }
        let decoded = self.nested(|reader| reader.decode(reader.tables.attributes[index]))?;
        Ok(self.attributes[index].insert(decoded).clone())
    }

    fn decode(&mut self, Encoded { dialect, bytes: mut fields }: Encoded) -> Result<Attribute> {
        if !matches!(dialect, Builtin | Vhlo | Sdy) {
            return Ok(Attribute::Opaque);
        }
        Ok(match (dialect, fields.varint()?) {
            (Builtin, builtin::DICTIONARY) | (Vhlo, vhlo::DICTIONARY) => {
                let entries = fields.list(|fields| Ok((self.name(fields)?, self.attribute(fields)?)))?;
                Attribute::of_entries(Attributes(entries))?
            }
            (Builtin, builtin::STRING) | (Vhlo, vhlo::STRING) => self.string(fields.index()?)?,
            (Builtin, builtin::SYMBOL) => self.attribute(&mut fields)?,
            (Sdy, code) => self.sdy_attribute(code, &mut fields)?,
            (Vhlo, vhlo::ARRAY) => Attribute::of_items(fields.list(|fields| self.attribute(fields))?)?,
            (Vhlo, vhlo::BOOLEAN) => Attribute::Integer(fields.varint()? as i64, ElementType::Bool),
            (Vhlo, vhlo::FLOAT) => self.number(fields).map(|x| Attribute::Float(x.to_f64s()[0], x.element()))?,
            (Vhlo, vhlo::INTEGER) => self.number(fields).map(|x| Attribute::Integer(x.to_i64s()[0], x.element()))?,
            (Vhlo, vhlo::ALIAS) => {
                let outputs = Attribute::Integers(fields.list(|fields| fields.signed())?);
                let operand = Attribute::of_integer(fields.signed()?);
                let entries = [("output_tuple_indices".into(), outputs), ("operand_index".into(), operand)];
                Attribute::of_entries(Attributes(entries.into_iter().collect()))?
            }
            (Vhlo, vhlo::TENSOR) => {
                let shape = self.value_type(fields.index()?)?.tensor()?.static_shape()?;
                Attribute::Dense(Dense::from_bytes(shape, fields.blob()?.rest().to_vec())?.into())
            }
            (Vhlo, code) if let Some(cases) = vhlo::cases(code) => {
                Attribute::Word((*fields.entry(cases, "case")?).into())
            }
            _ => Attribute::Opaque,
        })
    }

    pub(super) fn string(&mut self, index: usize) -> Result<Attribute> {
        let bytes = *lookup(&self.tables.strings, index, "string")?;
        let decode =
            || str::from_utf8(bytes).map_or_else(|_| Attribute::String(bytes.into()), |s| Attribute::Word(s.into()));
        Ok(self.strings[index].get_or_insert_with(decode).clone())
    }

    /// A type, and bits in a byte if they fit one.
    fn number(&self, mut fields: Stream) -> Result<Tensor> {
        let element = self.scalar_type(&mut fields)?;
        let bits = if element.bits() <= 8 { fields.byte()?.into() } else { fields.signed()? };
        Ok(Dense::from_bytes(Shape::scalar(element), bits.to_le_bytes()[..element.bytes()].to_vec())?.data)
    }

    fn name(&mut self, stream: &mut Stream) -> Result<Name> {
        match self.attribute(stream)? {
            Attribute::Word(name) => Ok(name),
            _ => Err(invalid!("byte {}: expected a name in UTF-8", stream.offset)),
        }
    }

    /// Reads a reference to an operation's location, and says whether that has a line.
    pub(super) fn source(&mut self, stream: &mut Stream) -> Result<(Source, bool)> {
        let index = stream.index()?;
        if let Some(known) = self.sources.get(&index) {
            return Ok(known.clone());
        }
        let location = self.location(index)?;
        let source = (location.source().unwrap_or_default(), location.line.is_some());
        Ok(self.sources.entry(index).or_insert(source).clone())
    }

    fn location(&mut self, index: usize) -> Result<Location> {
        if let Some(known) = self.locations.get(&index) {
            return Ok(known.clone());
        }
        let Encoded { dialect: Builtin, bytes } = *lookup(&self.tables.attributes, index, "attribute")? else {
            return Ok(Location::default());
        };
        let location = self.nested(|reader| reader.decode_location(bytes))?;
        Ok(self.locations.entry(index).or_insert(location).clone())
    }

    fn decode_location(&mut self, mut fields: Stream) -> Result<Location> {
        Ok(match fields.varint()? {
            // Only the callee is wanted.
            builtin::CALL_SITE => self.location(fields.index()?)?,
            code @ (builtin::FILE_LINE | builtin::FILE_RANGE) => {
                let file = self.name(&mut fields)?;
                let has_line = code == builtin::FILE_LINE || fields.count()? > 0;
                Location { name: None, line: Some((file, if has_line { fields.varint()? } else { 0 })) }
            }
            builtin::FUSED | builtin::FUSED_WITH_METADATA => {
                let parts: Vec<_> = fields.list(|fields| self.location(fields.index()?))?;
                parts.into_iter().fold(Location::default(), Location::or)
            }
            builtin::NAMED => {
                let name = Some(self.name(&mut fields)?).filter(|name| !name.is_empty());
                Location { name, line: None }.or(self.location(fields.index()?)?)
            }
            _ => Location::default(),
        })
    }
}
