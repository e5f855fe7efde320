//! Resampling along one axis. Which inputs make each output is worked out during lowering, if the sizes are known.

use luffer_hlo::{Builder, Result, Tensor, Value, ensure};

use super::{Tap, along, check_limit, cubic_taps, linear_taps, pick, pinned, repeat, sizes_from_rank, sum, take};

/// Bounds the tables of positions and weights.
const MAX_TABLE: usize = 1 << 24;

/// Takes output `i` from the input at `source(i)`, clamped.
pub fn resize_nearest(
    b: &Builder,
    x: Value,
    axis: usize,
    outputs: usize,
    source: impl Fn(usize) -> f64,
) -> Result<Value> {
    let inputs = input_size(b, x, axis, outputs)?;
    let clamped = |output| (source(output) as i64).clamp(0, inputs as i64 - 1);
    let sources: Vec<i64> = (0..check_limit("a resized dimension", outputs, MAX_TABLE)?).map(clamped).collect();
    let count = outputs.checked_div(inputs).filter(|count| count * inputs == outputs);
    match count.filter(|count| sources.iter().enumerate().all(|(output, &source)| source as usize == output / count)) {
        Some(count) => repeat(b, x, axis, count),
        None => take(b, x, b.constant(Tensor::vector(sources))?, axis, 0),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Linear,
    /// Keys's cubic, with its coefficient `a`.
    Cubic(f64),
}

/// How inputs are weighted by their distance from a sampling point.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub kernel: Kernel,
    /// Above 1, the kernel is widened by this factor, against aliasing.
    pub stretch: f64,
    /// Taps beyond the input have no weight, rather than the value at the edge.
    pub exclude_outside: bool,
}

impl Filter {
    fn radius(&self) -> f64 {
        self.stretch * if self.kernel == Kernel::Linear { 1.0 } else { 2.0 }
    }

    fn weight(&self, distance: f64) -> f64 {
        let d = distance.abs() / self.stretch;
        match self.kernel {
            Kernel::Linear => (1.0 - d).max(0.0),
            Kernel::Cubic(a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Kernel::Cubic(a) if d < 2.0 => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
            Kernel::Cubic(_) => 0.0,
        }
    }
}

/// Interpolates output `i` of the floats `x` around the input coordinate `source(i)`.
pub fn resize_filtered(
    b: &Builder,
    x: Value,
    axis: usize,
    outputs: usize,
    filter: Filter,
    source: impl Fn(usize) -> f64,
) -> Result<Value> {
    let (inputs, taps) = (input_size(b, x, axis, outputs)?, (2.0 * filter.radius()).ceil() as usize);
    check_limit("a resized dimension", outputs, MAX_TABLE)?;
    if outputs == 0 || outputs == inputs && (0..outputs).all(|output| source(output) == output as f64) {
        return b.slice_along(x, axis, 0..outputs);
    }
    resize_weighted(b, x, axis, outputs, taps, |output, tap| {
        let centre = source(output);
        let position = (centre - filter.radius()).floor() + (tap + 1) as f64;
        let excluded = filter.exclude_outside && !(0.0..inputs as f64).contains(&position);
        (position as i64, if excluded { 0.0 } else { filter.weight(position - centre) })
    })
}

/// Interpolates the floats `x` around a vector of coordinates, which may have a run-time size.
pub fn resize_at(b: &Builder, x: Value, axis: usize, kernel: Kernel, sources: Value) -> Result<Value> {
    let taps = match kernel {
        Kernel::Linear => linear_taps(b, sources)?,
        Kernel::Cubic(a) => cubic_taps(b, sources, a)?,
    };
    let term = |tap: &Tap| {
        let samples = take(b, x, tap.position, axis, 0)?;
        let weigh = |weight| b.mul(samples, along(b, b.convert(weight, b.element(x))?, samples, axis)?);
        tap.weight.map_or(Ok(samples), weigh)
    };
    taps[1..].iter().try_fold(term(&taps[0])?, |total, tap| b.add(total, term(tap)?))
}

/// Makes each output a weighted mean of `taps` inputs.
///
/// `entry(output, tap)` gives a position, which is clamped, and a weight.
pub fn resize_weighted(
    b: &Builder,
    x: Value,
    axis: usize,
    outputs: usize,
    taps: usize,
    entry: impl Fn(usize, usize) -> (i64, f64),
) -> Result<Value> {
    let inputs = input_size(b, x, axis, outputs)?;
    let entries = check_limit("a table of weights", outputs.saturating_mul(taps.max(1)), MAX_TABLE)?;
    let (mut sources, mut weights) = (Vec::with_capacity(entries), Vec::with_capacity(entries));
    for output in 0..outputs {
        for (position, weight) in (0..taps).map(|tap| entry(output, tap)) {
            sources.push(position.clamp(0, inputs as i64 - 1));
            weights.push(weight);
        }
        let row = weights.len() - taps;
        let total: f64 = weights[row..].iter().sum();
        weights[row..].iter_mut().for_each(|weight| *weight /= if total == 0.0 { 1.0 } else { total });
    }
    let sources = b.constant(Tensor::from_vec(&[outputs, taps], sources)?)?;
    let weights = b.constant(Tensor::from_f64s(b.capacity(x).with_dims(&[outputs, taps]), &weights)?)?;
    if taps > 4 {
        let samples = take(b, x, sources, axis, 0)?;
        return sum(b, b.mul(samples, b.broadcast_like(weights, samples, &[axis, axis + 1])?)?, &[axis + 1]);
    }
    // A few taps are written out, which keeps the whole resize one elementwise loop.
    let term = |tap| {
        let samples = take(b, x, pick(b, sources, 1, tap)?, axis, 0)?;
        b.mul(samples, along(b, pick(b, weights, 1, tap)?, samples, axis)?)
    };
    (1..taps).try_fold(term(0)?, |total, tap| b.add(total, term(tap)?))
}

fn input_size(b: &Builder, x: Value, axis: usize, outputs: usize) -> Result<usize> {
    let inputs = pinned(b, &sizes_from_rank(b, x, axis + 1)?[axis]);
    ensure!(inputs > 0 || outputs == 0, "cannot resize {} along axis {axis}, which is empty", b.shape(x));
    Ok(inputs)
}
