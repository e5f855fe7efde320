//! Dots and convolutions of bytes, summed exactly in i32 and scaled afterwards.
//!
//! The instructions multiply four bytes at once, but of fixed signs. Other signs, and zero points, are made up for
//! after the sum: `Σ (x - p)(y - q) = Σ xy - q Σ x - p Σ (y - q)`.

use luffer_hlo::ElementType::{self, I8, I16, I32, U8, U32};
use luffer_hlo::{
    BinaryOp, Builder, Convolution, Dims, Op, Packing, PadDimension, Result, Value, Window, WindowDimension,
};

use super::factor::{Quantized, Range, holds};
use super::words::{ByteDot, joined};
use super::{Dot, Encodings, contract};
use crate::rewrite::pack::{Mode, Packer, Roles, has_modest_padding};
use crate::rewrite::views;

/// Shorter sums gain less than packing costs, unless a weight is packed once.
const LEAST_DEPTH: usize = 32;
/// A longer sum of the largest differences would overflow, which a product of floats does not.
const MOST_DEPTH: usize = i32::MAX as usize / (510 * 510);
const MOST_DEPTH_IN_RANGE: usize = i32::MAX as usize / (255 * 255);
/// With fewer features, the bytes of a word are gathered from the planes of an image.
const LEAST_ADJACENT: usize = 8;

/// A factor as `bytes - zero`, where `zero` is an i32 of the same dimensions.
#[derive(Clone, Copy)]
struct Centred {
    bytes: Value,
    zero: Option<Value>,
}

impl Centred {
    /// The codes less `centre`, which must fit `element`.
    fn new(b: &Builder, factor: &Quantized, element: ElementType, centre: i64) -> Result<Self> {
        let codes = b.term(factor.codes).convert(U8);
        let bytes = if centre == 0 && b.element(factor.codes) == element {
            factor.codes
        } else {
            (codes - centre).convert(element).value()?
        };
        let zero = match factor.zero {
            _ if factor.zero_range(b) == Some((centre, centre)) => None,
            Some(zero) => Some((b.term(zero).convert(I32) - centre).value()?),
            None => Some(b.full(&b.shape(bytes).with_element(I32), -centre)?),
        };
        Ok(Self { bytes, zero })
    }

    fn differences(self, b: &Builder) -> Result<Value> {
        let wide = b.convert(self.bytes, I32)?;
        self.zero.map_or(Ok(wide), |zero| b.sub(wide, zero))
    }
}

/// What to take from codes in a range so that they fit a type, or else nothing.
fn centre_for((least, greatest): Range, element: ElementType) -> i64 {
    match element {
        U8 if least < 0 => -128,
        I8 if greatest > 127 => 128,
        _ => 0,
    }
}

/// The sums that the zero points are made up for with, and the scales, all spread over the result.
struct Corrections {
    /// `q` with `Σ x`, and `p` with `Σ (y - q)`.
    terms: [Option<[Value; 2]>; 2],
    scales: [Option<Value>; 2],
}

impl Corrections {
    fn apply(self, b: &Builder, sums: Value, element: ElementType) -> Result<Value> {
        let total = self.terms.into_iter().flatten().try_fold(sums, |total, [x, y]| b.sub(total, b.mul(x, y)?))?;
        let total = b.convert(total, element)?;
        match self.scales {
            [Some(x), Some(y)] => b.mul(total, b.mul(x, y)?),
            [x, y] => x.or(y).map_or(Ok(total), |scale| b.mul(total, scale)),
        }
    }
}

impl Encodings<'_> {
    /// Whether the integers give the product: a float one must not wrap.
    fn sums_exactly(&self, factors: [&Quantized; 2], depth: usize, element: ElementType) -> bool {
        let largest = |factor: &Quantized| {
            let (least, greatest) = factor.zero_range(self.packer.b)?;
            Some((factor.range.1 - least).max(greatest - factor.range.0))
        };
        let [Some(x), Some(y)] = factors.map(largest) else { return false };
        let fits = element == I32 || depth <= if x.max(y) <= 255 { MOST_DEPTH_IN_RANGE } else { MOST_DEPTH };
        fits && depth >= if self.packer.is_weight { 2 } else { LEAST_DEPTH }
    }

    /// The factors in the types that the machine multiplies, and a bound on their products.
    fn centred(&self, left: &Quantized, right: &Quantized) -> Result<([Centred; 2], i64)> {
        let Packer { b, machine, .. } = self.packer;
        let first = if machine.byte_dot == Some(Packing::SignedBytes) { I8 } else { U8 };
        let (least, greatest) = right.range;
        let is_seven_bits = machine.byte_dot.is_none() && least >= 0 && (65..=128).contains(&greatest);
        let centre = if is_seven_bits { 64 } else { centre_for(right.range, I8) };
        let factors =
            [Centred::new(b, left, first, centre_for(left.range, first))?, Centred::new(b, right, I8, centre)?];
        Ok((factors, 255 * (centre - least).max(greatest - centre)))
    }

    /// A weight's words are always packed, since that is done once.
    fn word_packer(&self) -> Packer<'_> {
        Packer { mode: if self.packer.is_weight { Mode::Always } else { Mode::IfItPays }, ..self.packer }
    }

    fn sum_of_bytes(&self, product: Op, [x, y]: [Value; 2], largest: i64) -> Result<Value> {
        let dot = ByteDot::new(self.packer.machine, largest);
        contract(self.packer.b, product, [&[x], &[y]], |b, sum, x, y| dot.add(b, sum, &[[x[0], y[0]]], largest))
    }

    /// The words of both operands of a dot, with the second's packed.
    fn dot_words(&self, dot: &Dot, parts: [Value; 2]) -> Result<[Value; 2]> {
        let b = self.packer.b;
        let words = |side: usize| {
            joined(b, parts[side], dot.contracted[side], self.packer.is_minor(parts[side], dot.contracted[side]))
        };
        let (x, y) = (words(0)?, words(1)?);
        Ok([x, self.word_packer().second_operand(dot.dimensions, I32, &b.shape(x), y)?])
    }

    pub(super) fn integer_dot(&self, dot: &Dot, left: &Quantized, right: &Quantized) -> Result<Option<Value>> {
        let b = self.packer.b;
        let is_blockwise = left.block(b, dot.contracted[0]) != 0 || right.block(b, dot.contracted[1]) != 0;
        if is_blockwise || !self.sums_exactly([left, right], dot.depth(b), dot.element) {
            return Ok(None);
        }
        let ([x, y], largest) = self.centred(left, right)?;
        let words = self.dot_words(dot, [x.bytes, y.bytes])?;

        // The corrections come first, so that the product is next to the work that fuses with it.
        let dims = result_dims(b, &dot.product(I32), [x.bytes, y.bytes])?;
        let spread = |side, value| dot.spread(b, side, value, &dims);
        let sums = |side: usize, terms| {
            let mut dims = b.dims(terms);
            dims[dot.contracted[side]] = 1;
            spread(side, b.reshape(b.sum(terms, &[dot.contracted[side]])?, &dims)?)
        };
        let of_rows = y.zero.map(|q| Ok([sums(0, b.convert(x.bytes, I32)?)?, spread(1, q)?])).transpose()?;
        let of_columns = x.zero.map(|p| Ok([spread(0, p)?, sums(1, y.differences(b)?)?])).transpose()?;
        let scale = |side, factor: &Quantized| factor.scale.map(|scale| spread(side, scale)).transpose();
        let corrections = Corrections { terms: [of_rows, of_columns], scales: [scale(0, left)?, scale(1, right)?] };
        corrections.apply(b, self.sum_of_bytes(dot.product(I32), words, largest)?, dot.element).map(Some)
    }

    /// A dot of integers that fit i16, two to a word.
    pub(super) fn short_dot(&self, dot: &Dot) -> Result<Option<Value>> {
        let b = self.packer.b;
        let is_short = |x| b.so_far().bounds(x).is_some_and(|(least, greatest)| -0x8000 <= least && greatest < 0x8000);
        if dot.element != I32 || dot.depth(b) < LEAST_DEPTH || !dot.operands.into_iter().all(is_short) {
            return Ok(None);
        }
        let [x, y] = self.dot_words(dot, [b.convert(dot.operands[0], I16)?, b.convert(dot.operands[1], I16)?])?;
        contract(b, dot.product(I32), [&[x], &[y]], add_halves).map(Some)
    }

    pub(super) fn integer_convolution(
        &self,
        convolution: &Convolution,
        left: &Quantized,
        right: &Quantized,
    ) -> Result<Option<Value>> {
        let b = self.packer.b;
        let layout = &convolution.filter;
        let filter = b.shape(right.codes);
        let contracted: Dims = layout.spatial.iter().copied().chain([layout.feature]).collect();
        let is_uniform = (0..filter.rank()).all(|dimension| left.block(b, dimension) == 0)
            && contracted.iter().all(|&dimension| right.block(b, dimension) == 0);
        if !is_uniform
            || !self.sums_exactly([left, right], filter.sizes(&contracted).iter().product(), convolution.element)
        {
            return Ok(None);
        }
        let is_depthwise = filter.dims[layout.feature] == 1;
        let as_it_is = |factor: &Quantized| Centred::new(b, factor, b.element(factor.codes), 0);
        let ([mut x, y], largest) =
            if is_depthwise { ([as_it_is(left)?, as_it_is(right)?], 0) } else { self.centred(left, right)? };
        let mut integer = Convolution { element: I32, ..convolution.clone() };
        if x.zero.is_some() && convolution.window.iter().any(|window| window.low > 0 || window.high > 0) {
            let Some(padded) = padded_with_zero_point(b, &mut integer, left, x)? else { return Ok(None) };
            x.bytes = padded;
        }

        let dims = result_dims(b, &Op::Convolution(Box::new(integer.clone())), [x.bytes, right.codes])?;
        let of_input = |value| b.broadcast(corner(b, value, &[])?, &dims, &[]);
        let of_filter = |value| b.broadcast(value, &dims, &[convolution.output.feature]);
        let per_column = |value| of_filter(corner(b, value, &[layout.batch])?);
        let of_windows =
            y.zero.filter(|_| !is_depthwise).map(|q| Ok([window_sums(b, &integer, x.bytes, &dims)?, per_column(q)?]));
        let of_columns = x.zero.map(|p| Ok([of_input(p)?, of_filter(b.sum(y.differences(b)?, &contracted)?)?]));
        let corrections = Corrections {
            terms: [of_windows.transpose()?, of_columns.transpose()?],
            scales: [left.scale.map(of_input).transpose()?, right.scale.map(per_column).transpose()?],
        };
        let sums = if is_depthwise {
            self.depthwise(integer, x.bytes, y)?
        } else {
            self.dense(integer, [x.bytes, y.bytes], largest)?
        };
        corrections.apply(b, sums, convolution.element).map(Some)
    }

    /// A word holds four features of one pixel.
    fn dense(&self, mut convolution: Convolution, [input, filter]: [Value; 2], largest: i64) -> Result<Value> {
        let b = self.packer.b;
        let feature = convolution.input.feature;
        let groups = convolution.feature_groups;
        let mut dims = b.dims(input);
        let features = dims[feature] / groups;
        let mut input = if groups == 1 || features.is_multiple_of(4) {
            joined(b, input, feature, dims[feature] >= LEAST_ADJACENT)?
        } else {
            let grouped = [&dims[..feature], &[groups, features], &dims[feature + 1..]].concat();
            dims[feature] = groups * features.div_ceil(4);
            b.reshape(joined(b, b.reshape(input, &grouped)?, feature + 1, false)?, &dims)?
        };
        let feature = convolution.filter.feature;
        let filter = joined(b, filter, feature, self.packer.is_minor(filter, feature))?;
        input = self.packer.padded_input(&mut convolution, input, &b.shape(filter))?;
        let roles = Roles::of_convolution(&convolution, &b.shape(input), &b.shape(filter))?;
        let filter = self.word_packer().filter(&convolution, filter, &roles)?;
        self.sum_of_bytes(Op::Convolution(Box::new(convolution)), [input, filter], largest)
    }

    /// A lane holds one feature, so a weight is one half of a word whose other half is zero.
    fn depthwise(&self, mut convolution: Convolution, input: Value, filter: Centred) -> Result<Value> {
        let b = self.packer.b;
        let filter = (b.term(filter.differences(b)?) & 0xffff).convert(U32).value()?;
        let input = self.packer.padded_input(&mut convolution, input, &b.shape(filter))?;
        let roles = Roles::of_convolution(&convolution, &b.shape(input), &b.shape(filter))?;
        let filter = self.word_packer().filter(&convolution, filter, &roles)?;
        contract(b, Op::Convolution(Box::new(convolution)), [&[input], &[filter]], add_halves)
    }
}

fn result_dims(b: &Builder, product: &Op, [x, y]: [Value; 2]) -> Result<Dims> {
    Ok(luffer_hlo::infer::result_shapes(product, &[&b.shape(x), &b.shape(y)])?.remove(0).dims)
}

fn add_halves(b: &Builder, sum: Value, x: &[Value], y: &[Value]) -> Result<Value> {
    b.apply(Op::DotAdd(Packing::Halves), &[b.convert(x[0], U32)?, y[0], sum])
}

/// The elements that are first along all dimensions but the `kept` ones.
fn corner(b: &Builder, x: Value, kept: &[usize]) -> Result<Value> {
    let others = b.shape(x).dimensions_except(&[kept]);
    let first = others.into_iter().try_fold(x, |x, dimension| b.slice_along(x, dimension, 0..1))?;
    b.reshape(first, &b.shape(x).sizes(kept))
}

/// A tile reads padding as zero bytes, so another zero point is copied around the input, and leaves the window.
fn padded_with_zero_point(
    b: &Builder,
    convolution: &mut Convolution,
    factor: &Quantized,
    x: Centred,
) -> Result<Option<Value>> {
    let centre = centre_for(factor.range, b.element(x.bytes));
    let fits = |(least, greatest): Range| {
        holds(b.element(factor.codes), (least, greatest))
            && holds(b.element(x.bytes), (least - centre, greatest - centre))
    };
    let Some(zero) =
        x.zero.filter(|_| factor.zero_range(b).is_some_and(fits) && has_modest_padding(convolution, &b.shape(x.bytes)))
    else {
        return Ok(None);
    };
    let padding: Vec<PadDimension> = crate::rewrite::pack::take_padding(convolution);
    let filler = b.convert(views::scalar(b, zero)?.map_or_else(|| corner(b, zero, &[]), Ok)?, b.element(x.bytes))?;
    b.pad(x.bytes, filler, &padding).map(Some)
}

/// For each element of a convolution's result, the sum of the input under its window.
fn window_sums(b: &Builder, convolution: &Convolution, input: Value, dims: &[usize]) -> Result<Value> {
    let Convolution { input: layout, output, feature_groups: groups, .. } = convolution;
    let order =
        |layout: &luffer_hlo::ConvolutionLayout| [&[layout.batch], &layout.spatial[..], &[layout.feature]].concat();
    let pixels = b.transpose(b.convert(input, I32)?, &order(layout))?;
    let shape = b.dims(pixels);
    let last = b.rank(pixels) - 1;
    let of_pixels =
        b.sum(b.reshape(pixels, &[&shape[..last], &[*groups, shape[last] / groups]].concat())?, &[last + 1])?;
    let one = [WindowDimension::of_size(1)];
    let window: Window = [&one, &convolution.window[..], &one].concat().into();
    let sums = b.reduce_window(BinaryOp::Add, of_pixels, b.scalar(I32, 0)?, window)?;
    let columns = dims[output.feature];
    let mapping: Dims = (0..=last).collect();
    let repeated = b.broadcast(sums, &[&b.dims(sums)[..], &[columns / groups]].concat(), &mapping)?;
    b.broadcast(b.reshape(repeated, &[&b.dims(sums)[..last], &[columns]].concat())?, dims, &order(output))
}
