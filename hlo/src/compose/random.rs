//! Counter-based random bits (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"), laid out as XLA does.

use std::f64::consts::SQRT_2;

use super::erf_inv;
use super::formula::{real_formula, values};
use crate::ElementType::{self, U32, U64};
use crate::{Builder, Dims, Result, Shape, Term, Value, ensure, unsupported};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generator {
    /// Threefry 2×32 of 20 rounds.
    ThreeFry,
    /// Philox 4×32 of 10 rounds.
    Philox,
}

fn split(word: Term<'_>) -> [Term<'_>; 2] {
    [word.convert(U32), (word >> 32).convert(U32)]
}

fn join<'b>(low: Term<'b>, high: Term<'b>) -> Term<'b> {
    low.convert(U64) | high.convert(U64) << 32
}

fn three_fry<'b>([first, second]: [Term<'b>; 2], [x, y]: [Term<'b>; 2]) -> [Term<'b>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [first, second, first ^ second ^ 0x1bd1_1bda];
    (1..=5).fold([x + first, y + second], |words, group| {
        let [x, y] = ROTATIONS[(group - 1) % 2].iter().fold(words, |[x, y], &rotation| {
            let sum = x + y;
            [sum, sum ^ (y << rotation | y >> (32 - rotation))]
        });
        [x + keys[group % 3], y + (keys[(group + 1) % 3] + group as i64)]
    })
}

fn philox<'b>(key: [Term<'b>; 2], counter: [Term<'b>; 4]) -> [Term<'b>; 4] {
    (0..10_i64).fold(counter, |x, round| {
        let ([low, high], [other_low, other_high]) =
            (split(x[0].convert(U64) * 0xd251_1f53), split(x[2].convert(U64) * 0xcd9e_8d57));
        let key = [key[0] + round * 0x9e37_79b9, key[1] + round * 0xbb67_ae85];
        [other_high ^ x[1] ^ key[0], other_low, high ^ x[3] ^ key[1], low]
    })
}

/// Takes from each vector in turn, in runs of `run`, and gives the result as `dims`.
fn interleave(b: &Builder, vectors: &[Value], run: usize, dims: &[usize]) -> Result<Value> {
    let runs = b.shape(vectors[0]).count() / run.max(1);
    let columns = vectors.iter().map(|&vector| b.reshape(vector, &[runs, run])).collect::<Result<Vec<_>>>()?;
    b.reshape(b.concatenate(&columns, 1)?, dims)
}

/// Gives the next counter and the words.
fn three_fry_words(b: &Builder, [key, counter]: [Value; 2], shape: &Shape) -> Result<(Value, Value)> {
    let blocks = |count: usize| {
        let [low, high] = three_fry(split(b.term(key)), split(b.term(counter) + b.iota(Shape::new(U64, &[count]), 0)?));
        values([b.term(counter) + count as i64, low, high])
    };
    if shape.element == U64 {
        let [next, low, high] = blocks(shape.count())?;
        return Ok((next, b.reshape(join(b.term(low), b.term(high)).value()?, &shape.dims)?));
    }
    // The two words of a block are neighbours along the first even dimension, or else along the first longest.
    let dims = if shape.rank() == 0 { &[1] } else { &shape.dims[..] };
    let longest = (0..dims.len()).rev().max_by_key(|&dimension| dims[dimension]).unwrap_or(0);
    let paired = dims.iter().position(|size| size % 2 == 0).unwrap_or(longest);
    let mut even = Dims::from_slice(dims);
    even[paired] = even[paired].next_multiple_of(2);
    let [next, low, high] = blocks(even.iter().product::<usize>() / 2)?;
    let words = interleave(b, &[low, high], dims[paired + 1..].iter().product(), &even)?;
    Ok((next, b.reshape(b.slice_along(words, paired, 0..dims[paired])?, &shape.dims)?))
}

/// Gives the halves of the next counter, and the words.
fn philox_words(b: &Builder, [key, low, high]: [Value; 3], shape: &Shape) -> Result<([Value; 2], Value)> {
    let count = (shape.count() * shape.element.bits()).div_ceil(128);
    let [key, low, high, offset] = [key, low, high, b.iota(Shape::new(U64, &[count]), 0)?].map(|x| b.term(x));
    let [counter, next] = [offset, low.constant(count as i64)].map(|step| {
        let sum = low + step;
        [sum, high + sum.lt(low).convert(U64)]
    });
    let [[p, q], [r, s]] = counter.map(split);
    let [p, q, r, s] = philox(split(key), [p, q, r, s]);

    let words = match shape.element {
        U64 => &values([join(p, q), join(r, s)])?[..],
        _ => &values([p, q, r, s])?,
    };
    let stream = interleave(b, words, 1, &[count * words.len()])?;
    Ok((values(next)?, b.reshape(b.slice_along(stream, 0, 0..shape.count())?, &shape.dims)?))
}

/// Gives the next state, and random bits of the given shape. The state is a key and a counter of one or two u64.
pub fn random_bits(b: &Builder, generator: Generator, state: Value, shape: &Shape) -> Result<(Value, Value)> {
    shape.check_limits()?;
    let found = b.shape(state);
    let fits = found.element == U64 && matches!(found.dims[..], [2 | 3]);
    ensure!(fits, "expected a state of u64[2] or u64[3], found {found}");
    let unsigned = ElementType::integer(false, shape.element.bits()).filter(|_| !shape.element.is_complex());
    let unsigned = unsigned.ok_or_else(|| unsupported!("random bits of type {} are not supported", shape.element))?;
    let words = shape.with_element(unsigned.max(U32));
    let word = |position: usize| b.reshape(b.slice_along(state, 0, position..position + 1)?, &[]);
    // Without a word of its own, the upper half of the counter is the key.
    let (key, low, high) = (word(0)?, word(1)?, word(2 % found.count())?);
    let (counter, words) = match generator {
        Generator::ThreeFry => three_fry_words(b, [key, low], &words).map(|(next, words)| ([next, high], words))?,
        Generator::Philox => philox_words(b, [key, low, high], &words)?,
    };
    let next = interleave(b, &[key, counter[0], counter[1]][..found.count()], 1, &found.dims)?;
    Ok((next, b.bitcast(b.convert(words, unsigned)?, shape.element)?))
}

/// From random u64, one of the equally spaced floats from 0 up to but not including 1.
fn fraction<'b>(bits: Term<'b>, element: ElementType) -> Term<'b> {
    let digits = element.float_format().map_or(0, |format| format.mantissa_bits);
    (bits >> i64::from(64 - digits)).convert(element) * 0.5_f64.powi(digits as i32)
}

/// From random u64, numbers from the scalar `low` up to but not including `high`.
pub fn uniform(b: &Builder, bits: Value, low: Value, high: Value) -> Result<Value> {
    let element = b.element(low);
    if !element.is_float() {
        let [bits, low, high] = [bits, low, high].map(|x| b.term(x).convert(U64));
        return (low + bits % (high - low).max(1)).convert(element).value();
    }
    let drawn = real_formula(b, [low, high], |[low, high]| {
        let share = fraction(b.term(bits), low.element());
        (low * (1.0 - share) + high * share).max(low)
    })?;
    b.select(b.lt(drawn, high)?, drawn, low)
}

/// From random u64, normally distributed floats.
pub fn normal(b: &Builder, bits: Value, mean: Value, deviation: Value) -> Result<Value> {
    real_formula(b, [mean, deviation], |[mean, deviation]| {
        let half_step = mean.element().float_format().map_or(0.0, |format| format.epsilon());
        let centered = 2.0 * fraction(b.term(bits), mean.element()) + (half_step - 1.0);
        mean + deviation * SQRT_2 * centered.then(erf_inv)
    })
}
