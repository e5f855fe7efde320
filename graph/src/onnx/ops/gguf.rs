//! Weights in the block formats of GGUF files. A block holds small integers, and the scales that they share.

use std::ops::Range;

use luffer_hlo::{Builder, ElementType, Result, Shape, Value, ensure, unsupported};

use super::{as_stated, element_attribute, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![op("DequantizePacked", dequantize).half_if(as_stated)]
}

/// A name, a block's elements and bytes, and how to decode it.
type Format = (&'static str, usize, usize, fn(&Blocks) -> Result<Value>);

const FORMATS: [Format; 15] = [
    ("gguf:q1_0", 128, 18, |k| k.scaled(plus(k.b, times(k.b, k.codes(2..18, 1, 1)?, 2)?, -1)?, k.half(0)?)),
    ("gguf:q2_0", 64, 18, |k| k.centred(k.codes(2..18, 2, 1)?, 1, k.half(0)?)),
    ("gguf:tq2_0", 256, 66, |k| k.centred(k.codes(0..64, 2, 32)?, 1, k.half(64)?)),
    ("gguf:q4_0", 32, 18, |k| k.centred(k.codes(2..18, 4, 16)?, 8, k.half(0)?)),
    ("gguf:q4_1", 32, 20, |k| k.affine(k.codes(4..20, 4, 16)?, k.half(0)?, k.half(2)?)),
    ("gguf:q5_0", 32, 22, |k| k.centred(k.joined(k.codes(6..22, 4, 16)?, k.codes(2..6, 1, 1)?, 4)?, 16, k.half(0)?)),
    ("gguf:q5_1", 32, 24, |k| {
        k.affine(k.joined(k.codes(8..24, 4, 16)?, k.codes(4..8, 1, 1)?, 4)?, k.half(0)?, k.half(2)?)
    }),
    ("gguf:q8_0", 32, 34, |k| k.scaled(k.field(2..34, ElementType::I8)?, k.half(0)?)),
    ("gguf:q8_1", 32, 36, |k| k.scaled(k.field(4..36, ElementType::I8)?, k.half(0)?)),
    ("gguf:q2_k", 256, 84, |k| k.with_minimums(k.codes(16..80, 2, 32)?, k.codes(0..16, 4, 16)?, 80)),
    ("gguf:q3_k", 256, 110, |k| {
        let scales = k.centred(k.joined(k.codes(96..104, 4, 8)?, k.codes(104..108, 2, 4)?, 4)?, 32, k.half(108)?)?;
        k.centred(k.joined(k.codes(32..96, 2, 32)?, k.codes(0..32, 1, 32)?, 2)?, 4, scales)
    }),
    ("gguf:q4_k", 256, 144, |k| k.with_minimums(k.codes(16..144, 4, 32)?, k.six_bit_scales()?, 0)),
    ("gguf:q5_k", 256, 176, |k| {
        k.with_minimums(k.joined(k.codes(48..176, 4, 32)?, k.codes(16..48, 1, 32)?, 4)?, k.six_bit_scales()?, 0)
    }),
    ("gguf:q6_k", 256, 210, |k| {
        let scales = k.scaled(k.field(192..208, ElementType::I8)?, k.half(208)?)?;
        k.centred(k.joined(k.codes(0..128, 4, 64)?, k.codes(128..192, 2, 32)?, 4)?, 32, scales)
    }),
    ("gguf:q8_k", 256, 292, |k| k.scaled(k.field(4..260, ElementType::I8)?, k.field(0..4, ElementType::F32)?)),
];

fn dequantize(cx: &Context) -> Result<Value> {
    let (name, dims): (&str, _) = (cx.attrs.require("format")?, sizes(cx.attrs.require("shape")?)?);
    let format = FORMATS.into_iter().find(|format| format.0 == name);
    let (_, elements, bytes, decode) = format.ok_or_else(|| unsupported!("format '{name}' is not supported"))?;
    ensure!(
        dims.last().is_some_and(|size| size % elements == 0),
        "expected rows of whole blocks of {elements}, found {dims:?}"
    );
    let (count, found) = (product(&dims) / elements, cx.input_shape(0)?);
    let expected = Shape::new(ElementType::U8, &[product(&[count, bytes])]);
    ensure!(*found == expected, "expected {expected}, found {found}");
    let decoded = decode(&Blocks { b: cx, bytes: cx.reshape(cx.input(0)?, &[count, bytes])?, count })?;
    cx.convert(cx.reshape(decoded, &dims)?, element_attribute(cx, "output_dtype", ElementType::F32)?)
}

/// Every value here has a row for each block, and is f32 unless it is the blocks' bytes.
struct Blocks<'a> {
    b: &'a Builder,
    bytes: Value,
    count: usize,
}

impl Blocks<'_> {
    /// Bytes that hold signed bytes, or one wider number.
    fn field(&self, range: Range<usize>, element: ElementType) -> Result<Value> {
        let numbers = self.b.bitcast(self.b.slice_along(self.bytes, 1, range.clone())?, element)?;
        self.b.convert(self.b.reshape(numbers, &[self.count, range.len() / element.bytes()])?, ElementType::F32)
    }

    fn half(&self, offset: usize) -> Result<Value> {
        self.field(offset..offset + 2, ElementType::F16)
    }

    /// Each run of bytes gives the lowest `bits` bits of them all, then the next, and so on.
    fn codes(&self, range: Range<usize>, bits: usize, run: usize) -> Result<Value> {
        let (b, dims) = (self.b, [self.count, range.len() / run, 8 / bits, run]);
        let runs = b.reshape(b.slice_along(self.bytes, 1, range)?, &spliced(&dims, 2, &[1]))?;
        let shifts = times(b, b.iota(Shape::new(ElementType::U8, &dims), 2)?, bits as f64)?;
        let codes = b.and(b.shr_logical(broadcast_to(b, runs, &dims)?, shifts)?, number(b, runs, (1 << bits) - 1)?)?;
        b.convert(b.reshape(codes, &[self.count, product(&dims[1..])])?, ElementType::F32)
    }

    fn joined(&self, low: Value, high: Value, shift: u32) -> Result<Value> {
        self.b.add(low, times(self.b, high, 1 << shift)?)
    }

    /// Eight scales and then eight minimums, in twelve bytes. The last four of each borrow the first four's top bits.
    fn six_bit_scales(&self) -> Result<Value> {
        let (b, nibbles) = (self.b, self.codes(12..16, 4, 4)?);
        let eight = |half: usize| {
            let first = self.codes(4 + 4 * half..8 + 4 * half, 8, 4)?;
            let top = b.floor(over(b, first, 64)?)?;
            Ok([
                b.sub(first, times(b, top, 64)?)?,
                self.joined(b.slice_along(nibbles, 1, 4 * half..4 * half + 4)?, top, 4)?,
            ])
        };
        b.concatenate([eight(0), eight(1)].into_iter().collect::<Result<Vec<_>>>()?.as_flattened(), 1)
    }

    /// Gives each of `codes` the entry of `shared` for its part of the block.
    fn shared(&self, codes: Value, shared: Value) -> Result<Value> {
        repeat(self.b, shared, 1, self.b.dims(codes)[1] / self.b.dims(shared)[1])
    }

    fn scaled(&self, codes: Value, scales: Value) -> Result<Value> {
        self.b.mul(self.shared(codes, scales)?, codes)
    }

    fn centred(&self, codes: Value, centre: i32, scales: Value) -> Result<Value> {
        self.scaled(plus(self.b, codes, -centre)?, scales)
    }

    fn affine(&self, codes: Value, scales: Value, offsets: Value) -> Result<Value> {
        self.b.add(self.scaled(codes, scales)?, self.shared(codes, offsets)?)
    }

    /// `steps` holds the scales and then the minimums, as multiples of the two halves at `offset`.
    fn with_minimums(&self, codes: Value, steps: Value, offset: usize) -> Result<Value> {
        let units = self.b.concatenate(&[self.half(offset)?, self.half(offset + 2)?], 1)?;
        let parts = split(self.b, self.scaled(steps, units)?, 1, &[self.b.dims(steps)[1] / 2; 2])?;
        self.affine(codes, parts[0], self.b.neg(parts[1])?)
    }
}
