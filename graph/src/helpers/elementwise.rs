//! NumPy's broadcasting, and small elementwise compositions.

use luffer_hlo::{BinaryOp, Builder, Dims, Direction, ElementType, Result, Size, Sizes, Tensor, Value, ensure};

use super::to_sizes;

/// The sizes to which both broadcast.
pub fn broadcast_sizes(b: &Builder, first: &[Size], second: &[Size]) -> Result<Sizes> {
    let (long, short) = if first.len() >= second.len() { (first, second) } else { (second, first) };
    let mut sizes = Sizes::from(long);
    for (size, other) in sizes.iter_mut().rev().zip(short.iter().rev()) {
        if size == other || *other == Size::ONE {
            continue;
        }
        if b.are_equal(&*size, 1) {
            *size = other.clone();
        } else if !b.are_equal(other, 1) {
            ensure!(b.require_equal(&*size, other), "cannot broadcast {first:?} with {second:?}");
            // The simpler spelling lets more be proved later.
            if other.complexity() < size.complexity() {
                *size = other.clone();
            }
        }
    }
    Ok(sizes)
}

/// Broadcasts with the last dimensions aligned.
pub fn broadcast_to(b: &Builder, x: Value, sizes: &[impl Clone + Into<Size>]) -> Result<Value> {
    let sizes = to_sizes(sizes);
    ensure!(b.rank(x) <= sizes.len(), "cannot broadcast {} to {sizes:?}", b.shape(x));
    b.broadcast_sized(x, &sizes, &(sizes.len() - b.rank(x)..sizes.len()).collect::<Dims>())
}

pub fn broadcast_together<const N: usize>(b: &Builder, mut values: [Value; N]) -> Result<[Value; N]> {
    let sizes = values.iter().try_fold(Sizes::new(), |sizes, &value| broadcast_sizes(b, &sizes, &b.sizes(value)))?;
    for value in &mut values {
        *value = broadcast_to(b, *value, &sizes)?;
    }
    Ok(values)
}

/// Spreads a vector, or one element, along an axis of `like`.
pub fn along(b: &Builder, vector: Value, like: Value, axis: usize) -> Result<Value> {
    b.broadcast_like(flatten(b, vector)?, like, &[axis])
}

/// Adds an optional bias along an axis.
pub fn add_bias(b: &Builder, x: Value, bias: Option<Value>, axis: usize) -> Result<Value> {
    bias.map_or(Ok(x), |bias| b.add(x, along(b, bias, x, axis)?))
}

pub fn flatten(b: &Builder, x: Value) -> Result<Value> {
    b.reshape_sized(x, &[b.sizes(x).iter().product()])
}

/// A binary op with broadcasting.
pub fn binary(b: &Builder, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
    let [x, y] = broadcast_together(b, [x, y])?;
    b.binary(op, x, y)
}

pub fn compare(b: &Builder, direction: Direction, x: Value, y: Value) -> Result<Value> {
    let [x, y] = broadcast_together(b, [x, y])?;
    b.compare(direction, x, y)
}

pub fn select(b: &Builder, predicate: Value, on_true: Value, on_false: Value) -> Result<Value> {
    let [predicate, on_true, on_false] = broadcast_together(b, [predicate, on_true, on_false])?;
    b.select(predicate, on_true, on_false)
}

/// A scalar of `like`'s element type.
pub fn number(b: &Builder, like: Value, value: impl Into<f64>) -> Result<Value> {
    let value = value.into();
    match b.element(like) {
        ElementType::F32 => b.constant(Tensor::scalar(value as f32)),
        element => b.scalar(element, value),
    }
}

/// `x * factor`.
pub fn times(b: &Builder, x: Value, factor: impl Into<f64>) -> Result<Value> {
    let factor = factor.into();
    if factor == 1.0 { Ok(x) } else { b.mul(x, number(b, x, factor)?) }
}

/// `x / divisor`.
pub fn over(b: &Builder, x: Value, divisor: impl Into<f64>) -> Result<Value> {
    b.div(x, number(b, x, divisor)?)
}

/// `x + amount`.
pub fn plus(b: &Builder, x: Value, amount: impl Into<f64>) -> Result<Value> {
    b.add(x, number(b, x, amount)?)
}

/// Clamps to bounds that are known.
pub fn clamp(b: &Builder, x: Value, low: impl Into<f64>, high: impl Into<f64>) -> Result<Value> {
    b.clamp(number(b, x, low)?, x, number(b, x, high)?)
}

/// `x` where the predicate holds, and zero elsewhere. Only the predicate is broadcast.
pub fn keep_where(b: &Builder, predicate: Value, x: Value) -> Result<Value> {
    b.select(broadcast_to(b, predicate, &b.sizes(x))?, x, number(b, x, 0)?)
}

pub fn is_negative(b: &Builder, x: Value) -> Result<Value> {
    b.lt(x, number(b, x, 0)?)
}

pub fn reciprocal(b: &Builder, x: Value) -> Result<Value> {
    b.div(number(b, x, 1)?, x)
}

/// The remainder that has the divisor's sign.
pub fn floor_mod(b: &Builder, x: Value, y: Value) -> Result<Value> {
    let [x, y] = broadcast_together(b, [x, y])?;
    let remainder = b.rem(x, y)?;
    let signs_differ = b.xor(is_negative(b, remainder)?, is_negative(b, y)?)?;
    let inexact = b.ne(remainder, number(b, x, 0)?)?;
    b.select(b.and(signs_differ, inexact)?, b.add(remainder, y)?, remainder)
}

/// The least value of a type; for floats, negative infinity.
pub fn lowest(b: &Builder, element: ElementType) -> Result<Value> {
    match element.integer_range() {
        Some((least, _)) => b.scalar(element, least as i64),
        None => b.scalar(element, f64::NEG_INFINITY),
    }
}

pub fn lowest_finite(b: &Builder, element: ElementType) -> Result<Value> {
    match element.float_format() {
        Some(format) => b.scalar(element, -format.decode(format.max_finite())),
        None => lowest(b, element),
    }
}

/// The greatest value of a type; for floats, infinity.
pub fn highest(b: &Builder, element: ElementType) -> Result<Value> {
    match element.integer_range() {
        Some((_, greatest)) => b.scalar(element, greatest as u64),
        None => b.scalar(element, f64::INFINITY),
    }
}

/// The float type in which to compute an op of several steps, so that it rounds once.
pub fn working_type(element: ElementType) -> ElementType {
    match element {
        _ if element.is_complex() => element,
        _ if element.bits() > 32 || element.is_integer() => ElementType::F64,
        _ => ElementType::F32,
    }
}

pub fn widen(b: &Builder, x: Value) -> Result<Value> {
    b.convert(x, working_type(b.element(x)))
}

/// Applies `function` in the [`working_type`], and converts its result back.
pub fn widened(b: &Builder, x: Value, function: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    b.convert(function(widen(b, x)?)?, b.element(x))
}

/// Each element's position along an axis, as i64.
pub fn positions(b: &Builder, sizes: &[impl Clone + Into<Size>], axis: usize) -> Result<Value> {
    b.iota_sized(ElementType::I64, &to_sizes(sizes), axis)
}

/// A scalar i64.
pub fn int(b: &Builder, value: i64) -> Result<Value> {
    b.constant(Tensor::scalar(value))
}
