//! Floats times a quantized factor. The floats are not quantized, since the model does not ask for that.

use luffer_hlo::ElementType::{F32, I32, U32};
use luffer_hlo::{Builder, Dims, Result, Shape, Term, Value};

use super::factor::Quantized;
use super::stored::{Parameter, Stored};
use super::words::dealt;
use super::{Dot, Encodings, contract};
use crate::rewrite::masks::is_masked;
use crate::rewrite::pack::{Mode, Packer, Roles};
use crate::rewrite::views;

/// With more rows, decoding a weight for each row of tiles costs more than decoding a panel apart.
const MAX_ROWS: usize = 8;

impl Stored {
    /// The code that lies `shift` bits up in a word, less its zero point.
    fn centred<'b>(&self, word: Term<'b>, shift: Term<'b>, zero: Option<Value>) -> Term<'b> {
        let bits = self.bits as i64;
        let middle = 1 << (self.bits - 1);
        match self.zero {
            // Less the middle of their range, codes are signed ones with the top bit flipped. Two shifts take one out.
            Parameter::Number(zero) if zero + self.offset == f64::from(middle) => {
                let raised = (word ^ self.in_each_code(middle)) << (shift.constant(32 - bits) - shift);
                raised.bitcast(I32).shr_arithmetic(32 - bits).convert(F32)
            }
            parameter => {
                let code = ((word >> shift) & ((1 << bits) - 1)).bitcast(I32);
                let code = (code - self.offset as i64).convert(F32);
                code - parameter.decode(code, zero)
            }
        }
    }
}

impl Encodings<'_> {
    pub(super) fn float_dot(&self, dot: &Dot, roles: &Roles, right: &Quantized) -> Result<Option<Value>> {
        let b = self.packer.b;
        let [lhs, _] = dot.operands;
        if roles.rows > MAX_ROWS {
            let decoded = self.decoded(right, dot.contracted[1], roles)?;
            return decoded.map(|(packer, rhs)| packer.dot(dot.dimensions, F32, lhs, rhs)).transpose();
        }
        if is_masked(b, lhs, &dot.contracted[..1]) {
            return Ok(None);
        }
        // A scale that is the same all along the sum is applied after it.
        let outer = right.scale.filter(|&scale| views::period(&b.so_far(), scale, dot.contracted[1]) == 0);
        let right = Quantized { scale: right.scale.filter(|_| outer.is_none()), ..*right };
        let lhs = b.convert(lhs, F32)?;
        let sums = match self.stored_for_floats(&right, dot.contracted[1], roles)? {
            Some(stored) => word_by_word(b, dot, lhs, &stored)?,
            None => code_by_code(b, dot, lhs, &right)?,
        };
        outer.map_or(Ok(sums), |scale| b.mul(sums, dot.spread(b, 1, scale, &b.dims(sums))?)).map(Some)
    }

    /// `None` unless it is a weight whose blocks are whole words.
    fn stored_for_floats(&self, factor: &Quantized, dimension: usize, roles: &Roles) -> Result<Option<Stored>> {
        let b = self.packer.b;
        let granule = 32 / factor.bits();
        let width = self.packer.panel_width(b.dims(factor.codes)[roles.column] / roles.groups, F32);
        let fits = self.packer.is_weight && factor.block(b, dimension).is_multiple_of(granule);
        fits.then(|| self.stored(factor, dimension, roles, granule, width)).transpose()
    }

    /// The weight's f32s, as computed from its stored form, and a packer that will do that panel by panel.
    pub(super) fn decoded(
        &self,
        factor: &Quantized,
        dimension: usize,
        roles: &Roles,
    ) -> Result<Option<(Packer<'_>, Value)>> {
        let b = self.packer.b;
        let Some(stored) = self.stored_for_floats(factor, dimension, roles)? else { return Ok(None) };
        let mut dims = b.dims(stored.words);
        let length = stored.codes_in_word();
        let words = dims[dimension];
        let places = Shape::new(U32, &[&dims[..=dimension], &[length / 4, 4], &dims[dimension + 1..]].concat());
        let mapping: Dims = (0..places.rank()).filter(|&to| to <= dimension || to > dimension + 2).collect();
        let of_codes = |of_words| b.broadcast(of_words, &places.dims, &mapping);
        let parameter = |it: Parameter| it.of_steps(b, dimension, length, words)?.map(of_codes).transpose();
        let [plane, byte] = [1, 2].map(|after| b.iota(places.clone(), dimension + after));
        let shift = b.term(plane?) * stored.bits as i64 + b.term(byte?) * 8;
        let centred = stored.centred(b.term(of_codes(stored.words)?), shift, parameter(stored.zero)?);
        let floats = (centred * stored.scale.decode(centred, parameter(stored.scale)?)).value()?;
        dims[dimension] *= length;
        let floats = b.slice_along(b.reshape(floats, &dims)?, dimension, 0..b.dims(factor.codes)[dimension])?;
        Ok(Some((Packer { mode: Mode::Always, ..self.packer }, floats)))
    }
}

/// A step takes one word of each column, and scales the sum of its products.
fn word_by_word(b: &Builder, dot: &Dot, lhs: Value, stored: &Stored) -> Result<Value> {
    let length = stored.codes_in_word();
    let steps = b.dims(stored.words)[stored.dimension];
    let [zero, scale] = [stored.zero, stored.scale].map(|it| it.of_steps(b, stored.dimension, length, steps));
    let (zero, scale) = (zero?, scale?);
    let rhs: Vec<Value> = [stored.words].into_iter().chain(zero).chain(scale).collect();
    contract(b, dot.product(F32), [&dealt(b, lhs, dot.contracted[0], length)?, &rhs], |b, sum, floats, rhs| {
        let word = b.term(rhs[0]);
        let product = |(place, &float): (usize, &Value)| {
            let shift = word.constant((8 * (place % 4) + stored.bits * (place / 4)) as i64);
            b.term(float) * stored.centred(word, shift, zero.map(|_| rhs[1]))
        };
        let products = floats.iter().enumerate().map(product);
        if scale.is_none() {
            return products.fold(b.term(sum), |sum, product| sum + product).value();
        }
        let inner = products.reduce(|sum, product| sum + product).expect("a word has codes");
        (b.term(sum) + inner * stored.scale.decode(inner, rhs.last().copied())).value()
    })
}

/// For codes that are read where they lie.
fn code_by_code(b: &Builder, dot: &Dot, lhs: Value, factor: &Quantized) -> Result<Value> {
    let rhs: Vec<Value> = [factor.codes].into_iter().chain(factor.zero).chain(factor.scale).collect();
    contract(b, dot.product(F32), [&[lhs], &rhs], |b, sum, lhs, rhs| {
        let code = b.term(rhs[0]).convert(F32);
        let centred = if factor.zero.is_some() { code - b.term(rhs[1]).convert(F32) } else { code };
        let weight = if factor.scale.is_some() { centred * rhs[rhs.len() - 1] } else { centred };
        (b.term(sum) + b.term(lhs[0]) * weight).value()
    })
}
