//! The fused recurrent ops, on floats and hybrid. Each gives its new states after its outputs.

use luffer_hlo::{Builder, Result, Size, Value, invalid, unsupported};

use super::codes::{Activation, quantized_by_range};
use super::{Site, op};
use crate::helpers::*;
use crate::{OpDefinition, lower};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("RNN", |s| one_way(s, &Cell::simple(s, 1, 0, 1)?, None)),
        op("UNIDIRECTIONAL_SEQUENCE_RNN", |s| one_way(s, &Cell::simple(s, 1, 1, 2)?, Some(s.options.flag(0)?))),
        op("BIDIRECTIONAL_SEQUENCE_RNN", |s| {
            both_ways(s, [Cell::simple(s, 1, 1, 3)?, Cell::simple(s, 5, 1, 3)?], s.options.flag(0)?, 2, 9)
        }),
        op("LSTM", lstm_step),
        op("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm_sequence),
        op("BIDIRECTIONAL_SEQUENCE_LSTM", |s| {
            let cells = [Cell::gated(s, 1, 35, None, 5)?, Cell::gated(s, 18, 37, None, 5)?];
            both_ways(s, cells, s.options.or(4, 1_u8)? != 0, 3, 39)
        }),
        op("SVDF", svdf),
    ]
}

pub fn is_recurrent(name: &str) -> bool {
    name.ends_with("RNN") || name.ends_with("LSTM") || name == "SVDF"
}

fn lstm_step(s: &Site) -> Result<Vec<Value>> {
    let [kernel_type, asymmetric_inputs] = [3, 4];
    if s.options.flag(kernel_type)? {
        return Err(unsupported!("the basic kernel is not supported"));
    }
    one_way(s, &Cell::gated(s, 1, 18, Some(20), asymmetric_inputs)?, None)
}

fn lstm_sequence(s: &Site) -> Result<Vec<Value>> {
    let [time_major, asymmetric_inputs, diagonal_recurrence] = [3, 4, 5];
    if s.options.flag(diagonal_recurrence)? {
        return Err(unsupported!("diagonal recurrent weights are not supported"));
    }
    one_way(s, &Cell::gated(s, 1, 18, Some(20), asymmetric_inputs)?, Some(s.options.flag(time_major)?))
}

/// A gate, or the one layer of a simple cell, as the slots of its tensors.
#[derive(Clone, Copy)]
struct Gate {
    weights: usize,
    recurrence: usize,
    bias: usize,
    peephole: Option<usize>,
    norm: Option<usize>,
}

struct Cell {
    /// One, or those for input, forgetting, the cell and output.
    gates: Vec<Gate>,
    /// The slots of the output, and of any cell state.
    states: Vec<usize>,
    /// The slot of the weights, which the bias follows.
    projection: Option<usize>,
    activation: Activation,
    /// Of the cell state, and of the projection. Zero stands for none.
    clips: [f32; 2],
    /// If it is hybrid, whether its inputs are quantized with a zero point.
    hybrid: Option<bool>,
}

/// The real value in each of an op's slots.
type Slots = [Option<Value>];

fn times_weights(b: &Builder, x: Value, weights: Value, hybrid: Option<bool>) -> Result<Value> {
    let x =
        hybrid.map_or(Ok(x), |is_asymmetric| quantized_by_range(b, x, &[rank_from(b, x, 1)? - 1], is_asymmetric))?;
    matmul(b, x, transpose_matrices(b, weights, true)?)
}

fn hybrid(s: &Site, weights: usize, field: usize) -> Result<Option<bool>> {
    if s.is_quantized(0) {
        return Err(unsupported!(
            "a recurrent op on quantized inputs is not supported; convert it with a dynamic range"
        ));
    }
    s.is_quantized(weights).then(|| s.options.flag(field)).transpose()
}

fn required(slots: &Slots, slot: usize) -> Result<Value> {
    slots.get(slot).copied().flatten().ok_or_else(|| invalid!("input {slot} is missing"))
}

impl Cell {
    /// `first` is the slot of its weights. The others are fields of the options.
    fn simple(s: &Site, first: usize, activation: usize, asymmetric: usize) -> Result<Self> {
        let gate = Gate { weights: first, recurrence: first + 1, bias: first + 2, peephole: None, norm: None };
        let activation = s.activation(activation)?;
        let hybrid = hybrid(s, first, asymmetric)?;
        Ok(Self { gates: vec![gate], states: vec![first + 3], projection: None, activation, clips: [0.0; 2], hybrid })
    }

    /// An LSTM. `first`, `state` and `norms` are the first slots of its weights, its states and its layer norms.
    fn gated(s: &Site, first: usize, state: usize, norms: Option<usize>, asymmetric: usize) -> Result<Self> {
        let gate = |(gate, peephole): (usize, Option<usize>)| Gate {
            weights: first + gate,
            recurrence: first + 4 + gate,
            peephole: peephole.map(|peephole| first + 8 + peephole),
            bias: first + 11 + gate,
            norm: norms.map(|norms| norms + gate),
        };
        Ok(Self {
            gates: [Some(0), Some(1), None, Some(2)].into_iter().enumerate().map(gate).collect(),
            states: vec![state, state + 1],
            projection: Some(first + 15),
            activation: s.activation(0)?,
            clips: [s.options.get(1)?, s.options.get(2)?],
            hybrid: hybrid(s, first + 3, asymmetric)?,
        })
    }

    /// The next states. `inputs` are the input's products with the weights of each gate that has any.
    fn step(&self, b: &Builder, slots: &Slots, inputs: &[Value], states: &[Value]) -> Result<Vec<Value>> {
        let get = |slot: Option<usize>| slots.get(slot?).copied().flatten();
        let per_unit = |vector, like| along(b, vector, like, 1);
        let sums = |position: usize, cell: Option<Value>| {
            let Gate { weights, recurrence, bias, peephole, norm } = self.gates[position];
            required(slots, weights)?;
            let input = inputs[self.gates[..position].iter().filter(|gate| get(Some(gate.weights)).is_some()).count()];
            let mut sums = b.add(input, times_weights(b, states[0], required(slots, recurrence)?, self.hybrid)?)?;
            if let Some((peephole, cell)) = get(peephole).zip(cell) {
                sums = b.add(sums, b.mul(cell, per_unit(peephole, cell)?)?)?;
            }
            if let Some(scales) = get(norm) {
                sums = b.mul(standardize(b, sums, &[1], 1e-8)?[0], per_unit(scales, sums)?)?;
            }
            add_bias(b, sums, get(Some(bias)), 1)
        };
        let &[_, cell] = states else { return Ok(vec![self.activation.apply(b, sums(0, None)?)?]) };
        let clip = |x, limit: f32| if limit > 0.0 { clamp(b, x, -limit, limit) } else { Ok(x) };
        let forget = b.term(sums(1, Some(cell))?).logistic();
        // Without an input gate, the cell takes in as much as it forgets.
        let admit = if get(Some(self.gates[0].weights)).is_some() {
            b.term(sums(0, Some(cell))?).logistic()
        } else {
            1.0 - forget
        };
        let cell = clip((forget * cell + admit * self.activation.apply(b, sums(2, None)?)?).value()?, self.clips[0])?;
        let mut output = b.mul(b.logistic(sums(3, Some(cell))?)?, self.activation.apply(b, cell)?)?;
        if let Some(weights) = get(self.projection) {
            let projected = times_weights(b, output, weights, self.hybrid)?;
            output = clip(add_bias(b, projected, get(self.projection.map(|slot| slot + 1)), 1)?, self.clips[1])?;
        }
        Ok(vec![output, cell])
    }

    /// The outputs for `x` as `[time, batch, features]`, and the last states.
    fn run(&self, s: &Site, x: Value) -> Result<(Value, Vec<Value>)> {
        let slots = (0..s.operator.inputs.len()).map(|slot| s.optional_real(slot)).collect::<Result<Vec<_>>>()?;
        let [steps, batch, _] = sizes_of(s, x)?;
        let weights = self.gates.iter().filter_map(|gate| *slots.get(gate.weights)?);
        let inputs = weights.map(|weights| times_weights(s, x, weights, self.hybrid)).collect::<Result<Vec<_>>>()?;
        let stored = self.states.iter().map(|&slot| required(&slots, slot)).collect::<Result<Vec<_>>>()?;
        let rows = |&state: &Value| {
            s.reshape_sized(state, &reshaped_sizes(s, &s.sizes(state), &[batch.clone(), Size::from(-1)])?)
        };
        let present = lower::computed(s, &Vec::from_iter(slots.iter().flatten().copied()));
        let results = lower::scan(
            s,
            steps,
            &stored.iter().map(rows).collect::<Result<Vec<_>>>()?,
            &inputs,
            &present,
            |b, step| {
                let mut within = lower::values(b, step.invariants)?.into_iter();
                let slots: Vec<_> = slots.iter().map(|slot| slot.and_then(|_| within.next())).collect();
                let next = self.step(b, &slots, step.slices, step.state)?;
                Ok([&next[..], &next[..1]].concat())
            },
        )?;
        let states = stored.iter().zip(&results).map(|(&old, &new)| s.reshape_sized(new, &s.sizes(old)));
        Ok((results[stored.len()], states.collect::<Result<_>>()?))
    }
}

/// Between the order of an op's sequences and time first.
fn oriented(s: &Site, x: Value, is_time_major: bool) -> Result<Value> {
    if is_time_major { Ok(x) } else { move_axis(s, x, 1, 0) }
}

/// `is_time_major` is `None` for an op that takes one step.
fn one_way(s: &Site, cell: &Cell, is_time_major: Option<bool>) -> Result<Vec<Value>> {
    let x = s.input(0)?;
    let (outputs, states) =
        cell.run(s, is_time_major.map_or_else(|| stack(s, &[x], 0), |order| oriented(s, x, order))?)?;
    let outputs = is_time_major.map_or_else(|| pick(s, outputs, 0, 0), |order| oriented(s, outputs, order))?;
    Ok([vec![outputs], states].concat())
}

/// `merges` is a field of the options, and `auxiliary` the slot of a second input.
fn both_ways(
    s: &Site,
    [forward, backward]: [Cell; 2],
    is_time_major: bool,
    merges: usize,
    auxiliary: usize,
) -> Result<Vec<Value>> {
    if s.has(auxiliary) {
        return Err(unsupported!("an auxiliary input is not supported"));
    }
    let x = oriented(s, s.input(0)?, is_time_major)?;
    let ((onward, first), (back, second)) = (forward.run(s, x)?, backward.run(s, s.reverse(x, &[0])?)?);
    let outputs = [oriented(s, onward, is_time_major)?, oriented(s, s.reverse(back, &[0])?, is_time_major)?];
    let outputs = if s.options.flag(merges)? { vec![s.concatenate(&outputs, 2)?] } else { outputs.into() };
    Ok([outputs, first, second].concat())
}

/// A filter over features and then one over time, whose state is what the first gave for the last few inputs.
fn svdf(s: &Site) -> Result<[Value; 2]> {
    let x = s.input(0)?;
    let over_time = s.real(2)?;
    let state = s.input(4)?;
    let ([batch, _], [filters, memory]) = (dims_of(s, x)?, dims_of(s, over_time)?);
    let rank = factor("a rank", s.options.int(0)?)?;
    let newest = s.reshape(times_weights(s, x, s.real(1)?, hybrid(s, 1, 2)?)?, &[batch, filters, 1])?;
    let history =
        s.concatenate(&[s.slice_along(s.reshape(state, &[batch, filters, memory])?, 2, 1..memory)?, newest], 2)?;
    let terms = s.mul(history, s.broadcast_like(over_time, history, &[1, 2])?)?;
    let sums = sum(s, s.reshape(terms, &[batch, divide("filters", filters, rank)?, rank * memory])?, &[2])?;
    Ok([s.activation(1)?.apply(s, add_bias(s, sums, s.optional_real(3)?, 1)?)?, s.reshape(history, &s.dims(state))?])
}
