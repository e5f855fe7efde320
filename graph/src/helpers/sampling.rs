//! Interpolation at coordinates that are only known when the computation runs.

use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Value, ensure, invalid};

use super::{Border, border_positions, check_count, check_limit, dims_from_rank, int, keep_where, number, plus};
use super::{product, take, times};

/// Each combination of one tap for each axis is a gather of its own.
const MAX_GATHERS: usize = 1024;

/// One of the elements along an axis that make a sample. Its values are `[batch, samples]`.
#[derive(Clone, Copy)]
pub struct Tap {
    /// An i64, which may lie outside the input.
    pub position: Value,
    /// `None` stands for 1.
    pub weight: Option<Value>,
}

/// The nearest element; of two, the even one.
pub fn nearest_taps(b: &Builder, coordinate: Value) -> Result<Vec<Tap>> {
    Ok(vec![Tap { position: b.convert(b.round_even(coordinate)?, ElementType::I64)?, weight: None }])
}

pub fn linear_taps(b: &Builder, coordinate: Value) -> Result<Vec<Tap>> {
    taps_around(b, coordinate, 0..2, |_, distance| b.sub(number(b, distance, 1)?, distance))
}

/// Keys's cubic, with its coefficient `a`.
pub fn cubic_taps(b: &Builder, coordinate: Value, a: f64) -> Result<Vec<Tap>> {
    taps_around(b, coordinate, -1..3, |offset, distance| {
        let terms =
            if matches!(offset, 0 | 1) { [a + 2.0, -a - 3.0, 0.0, 1.0] } else { [a, -5.0 * a, 8.0 * a, -4.0 * a] };
        terms[1..].iter().try_fold(number(b, distance, terms[0])?, |sum, &term| plus(b, b.mul(sum, distance)?, term))
    })
}

fn taps_around(
    b: &Builder,
    coordinate: Value,
    offsets: std::ops::Range<i32>,
    weigh: impl Fn(i32, Value) -> Result<Value>,
) -> Result<Vec<Tap>> {
    let floor = b.floor(coordinate)?;
    let (fraction, base) = (b.sub(coordinate, floor)?, b.convert(floor, ElementType::I64)?);
    let tap = |offset: i32| {
        let weight = weigh(offset, b.abs(plus(b, fraction, -offset)?)?)?;
        Ok(Tap { position: b.add(base, int(b, offset.into())?)?, weight: Some(weight) })
    };
    offsets.map(tap).collect()
}

/// Samples `x`, which is `[batch, channels, space…]`, with a list of taps for each axis of space.
///
/// The result is `[batch, channels, samples]`: the weighted elements, joined by `combine`. Without a `border`, zeros
/// lie around the input.
pub fn interpolate(
    b: &Builder,
    x: Value,
    taps: &[Vec<Tap>],
    border: Option<Border>,
    combine: BinaryOp,
) -> Result<Value> {
    let dims = dims_from_rank(b, x, 3)?;
    check_count("coordinates", dims.len() - 2, taps.len())?;
    ensure!(product(&dims[2..]) > 0, "cannot sample {}, which is empty", b.shape(x));
    check_limit("a number of neighbours", product(&taps.iter().map(Vec::len).collect::<Vec<_>>()), MAX_GATHERS)?;
    let join = |op, first: Option<Value>, second: Option<Value>| match (first, second) {
        (Some(first), Some(second)) => b.binary(op, first, second).map(Some),
        _ => Ok(first.or(second)),
    };
    // Each corner is a flat position, a weight, and whether it lies inside.
    let mut corners = vec![(int(b, 0)?, None, None)];
    for (taps, &size) in taps.iter().zip(&dims[2..]) {
        let mut extended = Vec::new();
        for tap in taps {
            let position = border_positions(b, tap.position, size, border.unwrap_or(Border::Edge))?;
            let unmoved = border.is_none().then(|| b.eq(position, tap.position)).transpose()?;
            for &(flat, weight, inside) in &corners {
                let flat = b.add(times(b, flat, size as f64)?, position)?;
                extended.push((flat, join(BinaryOp::Mul, weight, tap.weight)?, join(BinaryOp::And, inside, unmoved)?));
            }
        }
        corners = extended;
    }
    let (x, mut total) = (b.reshape(x, &[dims[0], dims[1], product(&dims[2..])])?, None);
    for (flat, weight, inside) in corners {
        let elements = take(b, x, flat, 2, 1)?;
        let per_channel = |value| b.broadcast_like(value, elements, &[0, 2]);
        let term = weight.map_or(Ok(elements), |weight| b.mul(elements, per_channel(weight)?))?;
        total =
            join(combine, total, Some(inside.map_or(Ok(term), |inside| keep_where(b, per_channel(inside)?, term))?))?;
    }
    total.ok_or_else(|| invalid!("expected at least one tap for each axis"))
}
