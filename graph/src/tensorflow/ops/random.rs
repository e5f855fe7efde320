//! Random numbers. The stateless ops give TensorFlow's own numbers; the others give other numbers of the same kind.

use std::f64::consts::{SQRT_2, TAU};

use luffer_hlo::ElementType::{self, F64, U32, U64};
use luffer_hlo::compose::{self, Generator};
use luffer_hlo::{Builder, Result, Shape, Tensor, Value, ensure, invalid, unsupported};

use super::{Op, op, scalar};
use crate::helpers::*;
use crate::{Attributes, Context};

/// The codes of Philox, and of leaving the choice to the device.
const ALGORITHMS: [i64; 2] = [1, 3];

pub fn ops() -> Vec<Op> {
    let stateful = |name, draw: fn(&Context, Value) -> Result<Value>| {
        let mut op = op(name, move |cx| draw(cx, drawn_state(cx)?)).constants(&[0]);
        op.traits.needs_random_key = true;
        op
    };
    vec![
        stateful("RandomUniform", uniform),
        stateful("RandomStandardNormal", normal),
        stateful("TruncatedNormal", truncated_normal),
        stateful("RandomUniformInt", |cx, state| integers(cx, state, 1)),
        op("StatelessRandomUniform", |cx| uniform(cx, seeded_state(cx, cx.input(1)?)?)).constants(&[0]),
        op("StatelessRandomNormal", |cx| normal(cx, seeded_state(cx, cx.input(1)?)?)).constants(&[0]),
        op("StatelessRandomUniformInt", |cx| integers(cx, seeded_state(cx, cx.input(1)?)?, 2)).constants(&[0]),
        op("StatelessRandomGetKeyCounter", key_and_counter).outputs(&["key", "counter"]),
        op("StatelessRandomGetAlg", |_| Ok(Tensor::scalar(ALGORITHMS[0] as i32))),
        op("StatelessRandomUniformV2", |cx| uniform(cx, given_state(cx)?)).constants(&[0, 3]),
        op("StatelessRandomNormalV2", |cx| normal(cx, given_state(cx)?)).constants(&[0, 3]),
        op("StatelessRandomUniformIntV2", |cx| integers(cx, given_state(cx)?, 4)).constants(&[0, 3]),
    ]
}

/// Two zeros stand for no seed.
pub fn seed(attrs: &Attributes) -> Result<Option<u64>> {
    let seeds: [i64; 2] = [attrs.or("seed", 0)?, attrs.or("seed2", 0)?];
    Ok((seeds != [0, 0]).then(|| (seeds[0] as u64).rotate_left(32) ^ seeds[1] as u64))
}

/// A state is Philox's key, and the two halves of its counter. The reader gives a stateful node a key as a last input.
fn drawn_state(cx: &Context) -> Result<Value> {
    seed(&cx.attrs)?;
    let captures = cx.operands_from(cx.input_count())?;
    let key = captures.last().ok_or_else(|| invalid!("only a graph's reader gives it a random key"))?;
    cx.broadcast(key.value(cx)?, &[3], &[])
}

/// TensorFlow scrambles a seed by one round of Philox under a fixed key.
fn seeded_state(b: &Builder, seed: Value) -> Result<Value> {
    let key = b.constant(Tensor::vector(vec![0x0246_1e29_3ec8_f720_u64]))?;
    let state = b.concatenate(&[key, b.reshape(b.convert(seed, U64)?, &[2])?], 0)?;
    let mixed = words(b, state, U64, 2)?;
    b.concatenate(&[b.slice_along(mixed, 0, 0..1)?, b.full_like(key, 0)?, b.slice_along(mixed, 0, 1..2)?], 0)
}

fn key_and_counter(cx: &Context) -> Result<Vec<Value>> {
    split(cx, seeded_state(cx, cx.input(0)?)?, 0, &[1, 2])
}

fn given_state(cx: &Context) -> Result<Value> {
    if !ALGORITHMS.contains(&cx.int(3)?) {
        return Err(unsupported!("only the Philox algorithm is supported, not algorithm {}", cx.int(3)?));
    }
    cx.concatenate(&[cx.input(1)?, cx.slice_along(cx.input(2)?, 0, 0..2)?], 0)
}

fn words(b: &Builder, state: Value, element: ElementType, count: usize) -> Result<Value> {
    Ok(compose::random_bits(b, Generator::Philox, state, &Shape::new(element, &[count]))?.1)
}

fn result_shape(cx: &Context) -> Result<Shape> {
    let element = cx.attrs.get("Tout")?.map_or_else(|| cx.attrs.or("dtype", ElementType::F32), Ok)?;
    let shape = Shape { element, dims: sizes(&cx.ints(0)?)? };
    shape.check_limits()?;
    Ok(shape)
}

/// Floats in `[0, 1)`, whose mantissas are the low bits of words. A 64-bit word has its first half on top.
fn fractions(b: &Builder, state: Value, element: ElementType, count: usize) -> Result<Value> {
    let digits =
        element.float_format().ok_or_else(|| invalid!("expected a float type, found {element}"))?.mantissa_bits;
    let mut bits = b.term(words(b, state, if element == F64 { U64 } else { U32 }, count)?);
    if element == F64 {
        bits = bits << 32 | bits >> 32;
    }
    ((bits & ((1_i64 << digits) - 1)).convert(working_type(element)) * 0.5_f64.powi(digits as i32))
        .convert(element)
        .value()
}

fn uniform(cx: &Context, state: Value) -> Result<Value> {
    let shape = result_shape(cx)?;
    cx.reshape(fractions(cx, state, shape.element, shape.count())?, &shape.dims)
}

/// By the Box-Muller transform, two from each pair of uniform numbers.
fn normal(cx: &Context, state: Value) -> Result<Value> {
    let shape = result_shape(cx)?;
    let pairs = shape.count().div_ceil(2);
    let drawn = cx.reshape(fractions(cx, state, working_type(shape.element), 2 * pairs)?, &[pairs, 2])?;
    let radius = (cx.term(pick(cx, drawn, 1, 0)?).max(1e-7).log() * -2.0).sqrt();
    let angle = cx.term(pick(cx, drawn, 1, 1)?) * TAU;
    let both = flatten(cx, stack(cx, &[(angle.sin() * radius).value()?, (angle.cos() * radius).value()?], 1)?)?;
    cx.reshape(cx.convert(cx.slice_along(both, 0, 0..shape.count())?, shape.element)?, &shape.dims)
}

/// Within two standard deviations.
fn truncated_normal(cx: &Context, state: Value) -> Result<Value> {
    const SHARE_WITHIN: f64 = 0.954_499_736_103_641_6;
    let shape = result_shape(cx)?;
    let centred = cx.term(fractions(cx, state, working_type(shape.element), shape.count())?) * 2.0 - 1.0;
    cx.reshape(((centred * SHARE_WITHIN).then(compose::erf_inv) * SQRT_2).convert(shape.element).value()?, &shape.dims)
}

/// The bounds are the inputs from `first` on.
fn integers(cx: &Context, state: Value, first: usize) -> Result<Value> {
    let (low, high) = (scalar(cx, first)?, scalar(cx, first + 1)?);
    let shape = result_shape(cx)?.with_element(cx.element(low));
    ensure!(shape.element.is_integer(), "expected integer bounds, found {}", shape.element);
    let word = if shape.element.bits() == 64 { U64 } else { U32 };
    let [low, high, bits] =
        [low, high, words(cx, state, word, shape.count())?].map(|value| cx.term(value).convert(word));
    cx.reshape((bits % (high - low) + low).convert(shape.element).value()?, &shape.dims)
}
