//! Recognising a quantized factor, however it was spelled: `(codes - zero) * scale`, under any views and conversions.

use luffer_hlo::ElementType::{F32, I8, U8};
use luffer_hlo::{BinaryOp, Builder, ElementType, Instruction, Op, Result, Value};

use crate::rewrite::views::{self, Views};

/// How many conversions and operations lie between the codes and the factor at most.
const MAX_LEVELS: usize = 8;

pub(super) type Range = (i64, i64);

/// All three have the factor's dimensions.
#[derive(Clone, Copy)]
pub(super) struct Quantized {
    /// Of i8 or u8.
    pub codes: Value,
    pub range: Range,
    /// Of any type. An f32 need not be whole.
    pub zero: Option<Value>,
    pub scale: Option<Value>,
}

impl Quantized {
    pub fn find(b: &Builder, x: Value) -> Result<Option<Self>> {
        Self::search(b, x, MAX_LEVELS)
    }

    fn search(b: &Builder, x: Value, levels: usize) -> Result<Option<Self>> {
        let views = Views::of(&b.so_far(), x);
        let element = b.element(x);
        if matches!(element, I8 | U8) {
            let (least, greatest) = b.so_far().bounds(views.base).expect("bytes are integers");
            return Ok(Some(Self { codes: x, range: (least as i64, greatest as i64), zero: None, scale: None }));
        }
        // The type must hold any difference of two bytes.
        let is_wide = element == F32 || element.is_signed() && element.bits() >= 16;
        let definition = b.so_far().definition(views.base).filter(|_| is_wide && levels > 0).cloned();
        let Some(Instruction { op, operands, .. }) = definition else { return Ok(None) };
        let search = |x| Self::search(b, x, levels - 1);
        let found = match (&op, &operands[..]) {
            (Op::Convert(_), &[narrow]) if b.element(narrow).is_integer() => search(narrow)?,
            (Op::Binary(BinaryOp::Sub), &[codes, zero]) if element == F32 || whole_range(b, zero).is_some() => {
                let is_bare = |found: &Self| found.zero.is_none() && found.scale.is_none();
                search(codes)?.filter(is_bare).map(|found| Self { zero: Some(zero), ..found })
            }
            (Op::Binary(BinaryOp::Mul), &[x, y]) if element == F32 => {
                let sources = [x, y].map(|x| b.shape(Views::of(&b.so_far(), x).base).count());
                let [codes, scale] = if sources[0] >= sources[1] { [x, y] } else { [y, x] };
                let Some(found) = search(codes)? else { return Ok(None) };
                Some(Self { scale: Some(found.scale.map_or(Ok(scale), |inner| b.mul(inner, scale))?), ..found })
            }
            // Dequantized values need not be rounded to the type that the model gives them.
            (&Op::Decode(format), &[bits]) => {
                let rounding = b.so_far().definition(bits).filter(|it| it.op == Op::Encode(format)).cloned();
                rounding.map_or(Ok(None), |rounding| search(rounding.operands[0]))?
            }
            (Op::Mask { .. } | Op::Pad(_), &[inner, filler]) if views::number(&b.so_far(), filler) == Some(0.0) => {
                search(inner)?.map_or(Ok(None), |found| found.padded(b, op.clone()))?
            }
            _ => None,
        };
        let viewed = |part: Option<Value>| part.map(|part| views.apply(b, part)).transpose();
        let Some(Self { codes, range, zero, scale }) = found else { return Ok(None) };
        Ok(Some(Self { codes: views.apply(b, codes)?, range, zero: viewed(zero)?, scale: viewed(scale)? }))
    }

    /// With zeros wherever a pad or a mask puts its filler. That takes one zero point for all, and for a pad one scale.
    pub fn padded(self, b: &Builder, op: Op) -> Result<Option<Self>> {
        let element = b.element(self.codes);
        let scalar = |part: Option<Value>| part.map(|part| views::scalar(b, part)).transpose();
        let (zero, scale) = (scalar(self.zero)?, scalar(self.scale)?);
        if let (Op::Mask { .. }, Some(scales), Some(None)) = (&op, self.scale, scale) {
            let scale = Some(b.apply(op.clone(), &[scales, b.scalar(F32, 0)?])?);
            return Ok(Self { scale: None, ..self }.padded(b, op)?.map(|unscaled| Self { scale, ..unscaled }));
        }
        let filler = self.zero_range(b).filter(|&range| holds(element, range));
        let Some(filler) = filler.filter(|_| zero != Some(None) && scale != Some(None)) else { return Ok(None) };
        let code = zero.flatten().map_or_else(|| b.scalar(element, 0), |zero| b.convert(zero, element))?;
        let codes = b.apply(op, &[self.codes, code])?;
        let spread = |part: Option<Option<Value>>| part.flatten().map(|x| b.broadcast_like(x, codes, &[])).transpose();
        let range = (self.range.0.min(filler.0), self.range.1.max(filler.1));
        Ok(Some(Self { codes, range, zero: spread(zero)?, scale: spread(scale)? }))
    }

    /// `None` unless the zero points are small integers.
    pub fn zero_range(&self, b: &Builder) -> Option<Range> {
        self.zero.map_or(Some((0, 0)), |zero| whole_range(b, zero))
    }

    /// How many bits hold any code, in its own signedness.
    pub fn bits(&self) -> usize {
        let (least, greatest) = self.range;
        let fits = |&bits: &usize| {
            if least < 0 { (-least).max(greatest + 1) <= 1 << (bits - 1) } else { greatest < 1 << bits }
        };
        [2, 4].into_iter().find(fits).unwrap_or(8)
    }

    /// The [period](views::period) of the zero points and scales together.
    pub fn block(&self, b: &Builder, dimension: usize) -> usize {
        let parts = self.zero.into_iter().chain(self.scale);
        parts.map(|part| views::period(&b.so_far(), part, dimension)).fold(0, views::common_period)
    }
}

/// Whether an integer type has every number of a range.
pub(super) fn holds(element: ElementType, range: Range) -> bool {
    element.integer_range().is_some_and(|(least, greatest)| least <= range.0.into() && i128::from(range.1) <= greatest)
}

/// Bounds on a value whose elements are all whole, and no larger than a byte's.
fn whole_range(b: &Builder, x: Value) -> Option<Range> {
    let computation = b.so_far();
    let base = Views::of(&computation, x).base;
    let (least, greatest) = match computation.definition(base) {
        Some(Instruction { op: Op::Constant(tensor), .. }) => {
            let numbers =
                Some(tensor.to_f64s()).filter(|numbers| numbers.iter().all(|number| number.fract() == 0.0))?;
            let whole = || numbers.iter().map(|&number| number as i128);
            (whole().min()?, whole().max()?)
        }
        Some(Instruction { op: Op::Convert(F32), operands, .. }) => computation.bounds(operands[0])?,
        _ => computation.bounds(base)?,
    };
    (least >= -255 && greatest <= 255).then_some((least as i64, greatest as i64))
}
