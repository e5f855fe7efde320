//! A quantized weight as it is kept: panels of words of codes, and panels of each block's scale and zero point.
//!
//! The codes are unsigned. Byte `i` of a word holds codes `i`, `i + 4`, … from its low bits up, so one shift and one
//! mask give a *plane*: four neighbours, as the dot instructions take them.

use luffer_hlo::ElementType::{self, F32, U8};
use luffer_hlo::{Builder, Dims, Instruction, Op, Result, Term, Value};

use super::Encodings;
use super::factor::Quantized;
use super::words::{dealt, joined, rounded_up, stacked, strided};
use crate::rewrite::pack::Roles;
use crate::rewrite::views::{self, Views};

pub(super) struct Stored {
    pub words: Value,
    pub bits: usize,
    /// The contracted dimension.
    pub dimension: usize,
    /// What has been added to each code to make it unsigned.
    pub offset: f64,
    pub zero: Parameter,
    pub scale: Parameter,
}

#[derive(Clone, Copy)]
pub(super) enum Parameter {
    Number(f64),
    /// One for each `period` of the contracted dimension, or for all of it if that is 0. It is in its narrowest type,
    /// or the bits of a 16-bit float.
    Blocks {
        values: Value,
        period: usize,
        format: Option<ElementType>,
    },
}

impl Parameter {
    /// The values for each of `count` steps that take `length` codes, unless it is a number.
    pub fn of_steps(self, b: &Builder, dimension: usize, length: usize, count: usize) -> Result<Option<Value>> {
        let Self::Blocks { values, period, .. } = self else { return Ok(None) };
        let repeats = if period == 0 { count } else { period / length };
        let mut dims = b.dims(values);
        let mapping: Dims = (0..=dims.len()).filter(|&to| to != dimension + 1).collect();
        let copies =
            b.broadcast(values, &[&dims[..=dimension], &[repeats], &dims[dimension + 1..]].concat(), &mapping)?;
        dims[dimension] *= repeats;
        b.slice_along(b.reshape(copies, &dims)?, dimension, 0..count).map(Some)
    }

    /// As an f32 beside `like`. `given` is what [`of_steps`](Self::of_steps) gave, or an element of it.
    pub fn decode<'b>(self, like: Term<'b>, given: Option<Value>) -> Term<'b> {
        let given = || like.then(|_, _| Ok(given.expect("blocks have values")));
        match self {
            Self::Number(number) => like.constant(number),
            Self::Blocks { format: Some(format), .. } => given().then(|b, bits| b.apply(Op::Decode(format), &[bits])),
            Self::Blocks { .. } => given().convert(F32),
        }
    }
}

impl Stored {
    pub fn codes_in_word(&self) -> usize {
        32 / self.bits
    }

    /// A word with these low bits in each of its codes.
    pub fn in_each_code(&self, bits: u32) -> i64 {
        i64::from(u32::MAX / ((1 << self.bits) - 1) * bits)
    }

    /// Four codes of a word, one in each byte.
    pub fn plane<'b>(&self, word: Term<'b>, plane: usize) -> Term<'b> {
        (word >> (self.bits * plane) as i64) & (0x0101_0101 * ((1 << self.bits) - 1))
    }
}

impl Encodings<'_> {
    /// The codes are padded to a multiple of `granule`, and a panel has `width` columns.
    pub(super) fn stored(
        &self,
        factor: &Quantized,
        dimension: usize,
        roles: &Roles,
        granule: usize,
        width: usize,
    ) -> Result<Stored> {
        let b = self.packer.b;
        let bits = factor.bits();
        let offset: i64 = if factor.range.0 < 0 { 1 << (bits - 1) } else { 0 };
        let codes = rounded_up(b, (b.term(factor.codes).convert(U8) + offset).value()?, dimension, granule)?;
        let planes = joined(b, codes, dimension, self.packer.is_minor(factor.codes, dimension))?;
        let words = self.packer.in_panels(stacked(b, &dealt(b, planes, dimension, 8 / bits)?, bits)?, roles, width)?;
        let parameter = |given: Option<Value>, default| match given {
            Some(values) => self.parameter(values, dimension, roles, width),
            None => Ok(Parameter::Number(default)),
        };
        let (zero, scale) = (parameter(factor.zero, 0.0)?, parameter(factor.scale, 1.0)?);
        Ok(Stored { words, bits, dimension, offset: offset as f64, zero, scale })
    }

    fn parameter(&self, x: Value, dimension: usize, roles: &Roles, width: usize) -> Result<Parameter> {
        let b = self.packer.b;
        if let Some(number) = views::number(&b.so_far(), x) {
            return Ok(Parameter::Number(number));
        }
        let period = views::period(&b.so_far(), x, dimension);
        let (narrowest, format) = match self.halves(x)? {
            Some((bits, format)) => (bits, Some(format)),
            None => (unconverted(b, x)?, None),
        };
        let firsts = strided(b, narrowest, dimension, 0, if period == 0 { b.dims(x)[dimension] } else { period })?;
        Ok(Parameter::Blocks { values: self.packer.in_panels(firsts, roles, width)?, period, format })
    }
}

/// The bytes that a value has been converted from, or else the value.
fn unconverted(b: &Builder, x: Value) -> Result<Value> {
    let views = Views::of(&b.so_far(), x);
    let source = match b.so_far().definition(views.base) {
        Some(Instruction { op: Op::Convert(to), operands, .. }) if !to.is_unsigned() => Some(operands[0]),
        _ => None,
    };
    source
        .filter(|&source| matches!(b.element(source), ElementType::I8 | U8))
        .map_or(Ok(x), |bytes| views.apply(b, bytes))
}
