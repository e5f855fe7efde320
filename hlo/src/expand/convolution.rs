//! Convolutions with batch groups, reversed windows or holes in their input, as plain ones.
//!
//! With lhs dilation, the outputs along a dimension fall into *phases* that repeat. All outputs of one phase meet the
//! input with the same taps, so each phase is a dense convolution with a strided slice of the filter.

use super::rules::Rule;
use crate::error::check_limit;
use crate::{
    Builder, Computation, Convolution, Dims, Op, Result, Shape, SliceDimension, Value, WindowDimension, infer,
};

pub(super) const RULE: Rule = Rule {
    applies: |op, _, _| {
        matches!(op, Op::Convolution(convolution)
            if convolution.batch_groups > 1 || convolution.window.iter().any(|d| d.reversed || d.lhs_dilation > 1))
    },
    expand,
};

fn expand(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (Op::Convolution(convolution), &[mut input, filter]) = (op, operands) else {
        return b.apply(op.clone(), operands);
    };
    let mut convolution = Convolution::clone(convolution);
    let taps = convolution.window.iter_mut().zip(&convolution.filter.spatial);
    let reversed: Dims = taps.filter_map(|(d, &axis)| std::mem::take(&mut d.reversed).then_some(axis)).collect();
    if convolution.batch_groups > 1 {
        let (groups, layout) = (convolution.batch_groups, &convolution.input);
        input = move_groups(b, input, groups, layout.batch, layout.feature, Place::Major)?;
        (convolution.feature_groups, convolution.batch_groups) = (groups, 1);
    }
    without_holes(b, input, b.reverse(filter, &reversed)?, convolution)
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Major,
    Minor,
}

/// Splits dimension `from` into `groups` blocks, and makes the block number a digit of dimension `to`.
fn move_groups(b: &Builder, x: Value, groups: usize, from: usize, to: usize, place: Place) -> Result<Value> {
    let mut dims = b.dims(x);
    dims[from] /= groups;
    let mut split = dims.clone();
    split.insert(from, groups);
    let mut permutation: Dims = (0..split.len()).filter(|&dimension| dimension != from).collect();
    permutation.insert(to + usize::from(place == Place::Minor), from);
    dims[to] *= groups;
    b.reshape(b.transpose(b.reshape(x, &split)?, &permutation)?, &dims)
}

/// Removes the lhs dilation of the first dimension that has any, and recurs for the others.
fn without_holes(b: &Builder, input: Value, filter: Value, convolution: Convolution) -> Result<Value> {
    let Some(spatial) = convolution.window.iter().position(|dimension| dimension.lhs_dilation > 1) else {
        return b.convolution(input, filter, convolution);
    };
    let operands = [b.shape(input), b.shape(filter)];
    let shape = infer::result_shapes(&Op::Convolution(Box::new(convolution.clone())), &operands.each_ref())?.remove(0);
    if operands.iter().chain([&shape]).any(|shape| shape.count() == 0) {
        return b.full(&shape, 0);
    }
    let axis = convolution.output.spatial[spatial];
    let phases = Phases::new(convolution.window[spatial], shape.dims[axis])?;
    let dilated = Dilated { b, input, filter, convolution, spatial, axis, shape, phases };
    let (interleaved, skipped) = match dilated.shared_start() {
        Some(skipped) => (dilated.as_features(skipped)?, skipped),
        None => (dilated.one_by_one()?, 0),
    };
    b.slice_along(interleaved, axis, skipped..skipped + dilated.shape.dims[axis])
}

/// The outputs at `number`, `number + period`, and so on.
struct Phase {
    number: usize,
    first_tap: usize,
    taps: usize,
    /// The input position under the first tap, for the first of these outputs.
    start: i64,
}

struct Phases {
    period: usize,
    /// The distance in the filter between a phase's taps.
    tap_step: usize,
    /// The stride and rhs dilation that every phase has.
    dense: WindowDimension,
    /// The phases that meet any input, in order. The others give zeros.
    live: Vec<Phase>,
}

impl Phases {
    fn new(window: WindowDimension, outputs: usize) -> Result<Self> {
        let WindowDimension { size, stride, low, lhs_dilation, rhs_dilation, .. } = window;
        let ((common, inverse), (shared, _)) = (bezout(stride, lhs_dilation), bezout(rhs_dilation, lhs_dilation));
        let (period, tap_step) = (lhs_dilation / common, lhs_dilation / shared);
        check_limit("phases in a convolution", size.min(tap_step), Computation::MAX_INSTRUCTIONS)?;
        // Output `o` and tap `k` meet an element where `o * stride + k * rhs_dilation - low` divides by `lhs_dilation`.
        let phase = |first_tap: usize| {
            let offset = (first_tap * rhs_dilation) as i128 - i128::from(low);
            let number = (-offset / common as i128 * inverse).rem_euclid(period as i128);
            let start = ((number * stride as i128 + offset) / lhs_dilation as i128) as i64;
            let (number, taps) = (number as usize, (size - first_tap).div_ceil(tap_step));
            (offset % common as i128 == 0 && number < outputs).then_some(Phase { number, first_tap, taps, start })
        };
        let mut live: Vec<_> = (0..size.min(tap_step)).filter_map(phase).collect();
        live.sort_by_key(|phase| phase.number);
        let dense = WindowDimension {
            stride: stride / common,
            rhs_dilation: rhs_dilation / shared,
            ..WindowDimension::of_size(1)
        };
        Ok(Self { period: period.min(outputs), tap_step, dense, live })
    }
}

/// The greatest common divisor, and a factor that takes `a` to it modulo `modulus`.
fn bezout(a: usize, modulus: usize) -> (usize, i128) {
    let (mut current, mut next) = ((a, 1_i128), (modulus, 0));
    while next.0 != 0 {
        (current, next) = (next, (current.0 % next.0, current.1 - (current.0 / next.0) as i128 * next.1));
    }
    current
}

/// A convolution, and the one dimension whose holes are being removed.
struct Dilated<'a> {
    b: &'a Builder,
    input: Value,
    filter: Value,
    convolution: Convolution,
    spatial: usize,
    /// That dimension in the result.
    axis: usize,
    shape: Shape,
    phases: Phases,
}

impl Dilated<'_> {
    /// Below this many outputs per phase, computing one more costs too much.
    const MIN_OUTPUTS_TO_EXTEND: usize = 4;

    fn outputs_per_phase(&self, skipped: usize) -> usize {
        (skipped + self.shape.dims[self.axis]).div_ceil(self.phases.period)
    }

    /// How many outputs before the first the period must begin, for all phases to read the same input elements.
    ///
    /// Short phases are never filled up with zero taps: those would turn an infinity in the input into NaN.
    fn shared_start(&self) -> Option<usize> {
        let Phases { period, dense, live, .. } = &self.phases;
        let first = live.first().filter(|_| live.len() == *period && self.convolution.feature_groups == 1)?;
        let late = &live[live.iter().take_while(|phase| phase.start == first.start).count()..];
        let aligned = late.iter().all(|phase| phase.start == first.start + dense.stride as i64);
        let needed = self.outputs_per_phase(0);
        let cheap = needed >= Self::MIN_OUTPUTS_TO_EXTEND || self.outputs_per_phase(late.len()) == needed;
        (aligned && cheap && live.iter().all(|phase| phase.taps == first.taps)).then_some(late.len())
    }

    /// One convolution whose output features hold all phases.
    fn as_features(&self, skipped: usize) -> Result<Value> {
        let Self { b, convolution, phases, .. } = self;
        let mut filters = phases.live.iter().map(|phase| self.taps(phase)).collect::<Result<Vec<_>>>()?;
        filters.rotate_right(skipped);
        let filter = b.concatenate(&filters, convolution.filter.batch)?;
        let result = self.dense(filter, &phases.live[0], self.outputs_per_phase(skipped))?;
        move_groups(b, result, phases.period, convolution.output.feature, self.axis, Place::Minor)
    }

    /// One convolution per phase.
    fn one_by_one(&self) -> Result<Value> {
        let (b, axis, outputs) = (self.b, self.axis, self.outputs_per_phase(0));
        let dims = |phases: usize| {
            let mut dims = self.shape.dims.clone();
            dims[axis] = outputs;
            dims.insert(axis + 1, phases);
            dims
        };
        let zeros = |phases: usize| (phases > 0).then(|| b.full(&self.shape.with_dims(&dims(phases)), 0)).transpose();
        let (mut parts, mut done) = (Vec::new(), 0);
        for phase in &self.phases.live {
            parts.extend(zeros(phase.number - done)?);
            parts.push(b.reshape(self.dense(self.taps(phase)?, phase, outputs)?, &dims(1))?);
            done = phase.number + 1;
        }
        parts.extend(zeros(self.phases.period - done)?);
        let mut interleaved = self.shape.dims.clone();
        interleaved[axis] = outputs * self.phases.period;
        b.reshape(b.concatenate(&parts, axis + 1)?, &interleaved)
    }

    fn taps(&self, phase: &Phase) -> Result<Value> {
        let dims = self.b.dims(self.filter);
        let mut ranges: Vec<_> = dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 }).collect();
        let range = &mut ranges[self.convolution.filter.spatial[self.spatial]];
        (range.start, range.stride) = (phase.first_tap, self.phases.tap_step);
        self.b.slice(self.filter, &ranges)
    }

    fn dense(&self, filter: Value, phase: &Phase, outputs: usize) -> Result<Value> {
        let dense = self.phases.dense;
        let span = (outputs - 1) * dense.stride + (phase.taps - 1) * dense.rhs_dilation + 1;
        let inputs = self.b.dims(self.input)[self.convolution.input.spatial[self.spatial]];
        let high = phase.start + span as i64 - inputs as i64;
        let mut convolution = self.convolution.clone();
        convolution.window[self.spatial] = WindowDimension { size: phase.taps, low: -phase.start, high, ..dense };
        without_holes(self.b, self.input, filter, convolution)
    }
}
