//! A dot of factors that are both quantized block by block along the sum.
//!
//! A step takes one block. It sums the products of the weight's unsigned codes and the other factor's signed ones as
//! integers, and spends one multiply-add on the two scales. The weight's zero point is made up for with the sum of the
//! other factor's codes, which all columns share.

use luffer_hlo::ElementType::{F32, I8, I32};
use luffer_hlo::{Packing, Result, Value};

use super::factor::Quantized;
use super::stored::Parameter;
use super::words::{ByteDot, dealt, joined, rounded_up, strided};
use super::{Dot, Encodings, contract};
use crate::rewrite::pack::{Packer, Roles};
use crate::rewrite::views::common_period;

/// The fewest codes in a step that repay its scales, and the most, beyond which its code only grows.
const LEAST_STEP: usize = 16;
const MOST_STEP: usize = 64;
/// As many products of 4-bit codes as sums of 16 bits hold.
const MOST_STEP_IN_PAIRS: usize = 32;

impl Encodings<'_> {
    pub(super) fn block_dot(
        &self,
        dot: &Dot,
        roles: &Roles,
        left: &Quantized,
        right: &Quantized,
    ) -> Result<Option<Value>> {
        let Packer { b, machine, is_weight, .. } = self.packer;
        let [across, down] = dot.contracted;
        let most = if machine.byte_dot.is_some() { MOST_STEP } else { MOST_STEP_IN_PAIRS };
        let length = [left.block(b, across), right.block(b, down)].into_iter().fold(most, common_period);
        if !is_weight || length < LEAST_STEP || b.element(left.codes) != I8 || left.zero_range(b) != Some((0, 0)) {
            return Ok(None);
        }
        // Each instance of the tile has two sums, so it is half as wide as usual.
        let width = self
            .packer
            .panel_width(b.dims(right.codes)[roles.column], F32)
            .min(machine.lanes * machine.vectors(F32) / 16);
        let stored = self.stored(right, down, roles, length, width)?;
        let steps = dot.depth(b).div_ceil(length);
        let largest = 128 * ((1 << stored.bits) - 1);
        let byte_dot = ByteDot::new(machine, largest);
        // `sdot` takes whole bytes of codes as signed ones, with the top bit flipped.
        let flips = byte_dot.0 == Packing::SignedBytes && stored.bits == 8;
        let offset = stored.offset - if flips { 128.0 } else { 0.0 };

        let codes = rounded_up(b, left.codes, across, length)?;
        let dims = b.dims(codes);
        let blocks = b.reshape(codes, &[&dims[..across], &[steps, length], &dims[across + 1..]].concat())?;
        let sums = b.term(b.sum(b.convert(blocks, I32)?, &[across + 1])?);
        let whole_zero = match stored.zero {
            Parameter::Number(zero) if right.zero_range(b).is_some() => Some(zero + offset),
            _ => None,
        };
        let sums = whole_zero.map_or_else(|| -sums.convert(F32), |zero| sums * -zero as i64).value()?;
        let left_scale = left.scale.map(|scale| strided(b, scale, across, 0, length)).transpose()?;
        let words = dealt(b, joined(b, codes, across, self.packer.is_minor(left.codes, across))?, across, length / 4)?;
        let lhs: Vec<Value> = words.into_iter().chain([sums]).chain(left_scale).collect();

        let words = dealt(b, stored.words, down, length / stored.codes_in_word())?;
        let zero = stored.zero.of_steps(b, down, length, steps)?;
        let scale = stored.scale.of_steps(b, down, length, steps)?;
        let rhs: Vec<Value> = words.iter().copied().chain(zero).chain(scale).collect();

        let step = |b: &luffer_hlo::Builder, total: Value, lhs: &[Value], rhs: &[Value]| {
            let planes = 8 / stored.bits;
            let factors = |(place, &signed): (usize, &Value)| {
                let plane = stored.plane(b.term(rhs[place / planes]), place % planes);
                Ok([if flips { plane ^ 0x8080_8080 } else { plane }.value()?, signed])
            };
            let factors = lhs[..length / 4].iter().enumerate().map(factors).collect::<Result<Vec<_>>>()?;
            let correction = lhs[length / 4];
            let start = if whole_zero.is_some() { correction } else { b.scalar(I32, 0)? };
            let mut sum = b.term(byte_dot.add(b, start, &factors, largest)?).convert(F32);
            if whole_zero.is_none() {
                let zero = stored.zero.decode(sum, zero.map(|_| rhs[words.len()]));
                sum = sum + if offset == 0.0 { zero } else { zero + offset } * correction;
            }
            if left_scale.is_some() {
                sum = sum * lhs[lhs.len() - 1];
            }
            (b.term(total) + sum * stored.scale.decode(sum, rhs.last().copied())).value()
        };
        contract(b, dot.product(F32), [&lhs, &rhs], step).map(Some)
    }
}
