//! Constant tensors.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Parser;
use crate::stablehlo::attribute::Dense;
use crate::stablehlo::ir::Name;
use crate::stablehlo::types::Type;
use crate::{ElementType, Result, Shape, Tensor, ensure, invalid};

/// The blobs at the end of the file.
#[derive(Default)]
pub(super) struct Resources<'a> {
    digits: Option<FxHashMap<Name, &'a str>>,
    /// Constants that name one blob share its bytes.
    decoded: FxHashMap<(Name, Shape), Arc<Dense>>,
}

fn find_resources(text: &str) -> FxHashMap<Name, &str> {
    let section = text.rsplit_once("{-#").map_or("", |(_, section)| section);
    let entries = section.split([',', '{']).filter_map(|entry| entry.split_once(": \""));
    entries.filter_map(|(key, rest)| Some((key.trim().trim_matches('"').into(), rest.split_once('"')?.0))).collect()
}

pub(super) fn parse_integer(literal: &str) -> Option<i128> {
    let magnitude = literal.strip_prefix('-').unwrap_or(literal);
    let value = i128::from(match magnitude {
        "true" => 1,
        "false" => 0,
        _ if let Some(hex) = magnitude.strip_prefix("0x") => u64::from_str_radix(hex, 16).ok()?,
        _ => magnitude.parse().ok()?,
    });
    Some(if magnitude.len() < literal.len() { -value } else { value })
}

/// Appends the bytes of one real element.
fn push_element(bytes: &mut Vec<u8>, element: ElementType, literal: &str) -> Result<()> {
    let mismatch = || invalid!("expected a value of type {element}, found `{literal}`");
    if element.is_float() && !literal.starts_with("0x") {
        let value: f64 = literal.parse().map_err(|_| mismatch())?;
        match element {
            ElementType::F64 => bytes.extend(value.to_le_bytes()),
            ElementType::F32 => bytes.extend((value as f32).to_le_bytes()),
            _ => bytes.extend(Tensor::from_f64s(Shape::scalar(element), &[value])?.bytes()),
        }
        return Ok(());
    }
    // MLIR's integers are signless, so a signed type takes the unsigned spelling of its bits too.
    let least = element.integer_range().map_or(0, |(least, _)| least);
    let bits =
        parse_integer(literal).filter(|bits| (least..1 << element.bits()).contains(bits)).ok_or_else(mismatch)?;
    // A lone byte of booleans is eight of them.
    let bits = if element == ElementType::Bool { -bits } else { bits };
    bytes.extend(&bits.to_le_bytes()[..element.bytes()]);
    Ok(())
}

fn decode_hex(text: &str) -> Result<Vec<u8>> {
    let digits = text.strip_prefix("0x").map(str::as_bytes).filter(|digits| digits.len() % 2 == 0);
    let valid = digits.filter(|digits| digits.iter().fold(true, |valid, digit| valid & digit.is_ascii_hexdigit()));
    let digits = valid.ok_or_else(|| invalid!("expected `0x` and pairs of hexadecimal digits"))?;
    let value = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    Ok(digits.as_chunks().0.iter().map(|&[high, low]| value(high) << 4 | value(low)).collect())
}

impl<'a> Parser<'a> {
    /// `: type`, of a constant.
    fn constant_type(&mut self) -> Result<(Shape, Arc<Type>)> {
        self.expect(b':')?;
        let declared = self.value_type()?;
        Ok((declared.tensor()?.static_shape()?, declared))
    }

    /// `<elements> : type`.
    pub fn dense(&mut self) -> Result<(Arc<Dense>, Arc<Type>)> {
        self.expect(b'<')?;
        // The type comes last, and says how to read the elements.
        let start = self.at;
        self.at += self.rest().find('>').ok_or_else(|| invalid!("expected `>` after the elements"))? + 1;
        let (shape, declared) = self.constant_type()?;
        let end = std::mem::replace(&mut self.at, start);
        let mut bytes = Vec::new();
        match self.peek() {
            b'"' => bytes = decode_hex(self.quoted()?)?,
            b'>' => {}
            b'[' => self.rows(shape.element, &shape.dims, &mut bytes)?,
            _ => self.rows(shape.element, &[], &mut bytes)?,
        }
        self.expect(b'>')?;
        self.at = end;
        Ok((Dense::from_bytes(shape, bytes)?.into(), declared))
    }

    fn rows(&mut self, element: ElementType, dims: &[usize], bytes: &mut Vec<u8>) -> Result<()> {
        if let [size, inner @ ..] = dims {
            let mut found = 0;
            self.expect(b'[')?;
            self.list(b']', |parser| parser.rows(element, inner, bytes).map(|()| found += 1))?;
            ensure!(found == *size, "expected {size} elements, found {found}");
            Ok(())
        } else if element.is_complex() {
            for opening in *b"(," {
                self.expect(opening)?;
                push_element(bytes, element.real(), self.literal()?)?;
            }
            self.expect(b')')
        } else {
            push_element(bytes, element, self.literal()?)
        }
    }

    /// `<name> : type`, whose bytes stand at the end of the file.
    pub fn dense_resource(&mut self) -> Result<(Arc<Dense>, Arc<Type>)> {
        self.expect(b'<')?;
        let name = self.key()?;
        self.expect(b'>')?;
        let (shape, declared) = self.constant_type()?;
        let key = (name.clone(), shape.clone());
        if let Some(known) = self.resources.decoded.get(&key) {
            return Ok((known.clone(), declared));
        }
        let digits = self.resources.digits.get_or_insert_with(|| find_resources(self.text)).get(&name);
        let blob = decode_hex(digits.ok_or_else(|| invalid!("the file has no resource `{name}`"))?)?;
        // The first four bytes are an alignment.
        let dense = Arc::new(Dense::from_bytes(shape, blob.get(4..).unwrap_or_default().to_vec())?);
        self.resources.decoded.insert(key, dense.clone());
        Ok((dense, declared))
    }
}
