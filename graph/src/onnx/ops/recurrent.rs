//! Recurrent layers. One product takes all steps' inputs to their gates, and a loop adds the recurrent part.

use luffer_hlo::{Builder, Dims, DotDimensions, ElementType, Op, Result, Size, Value, ensure, invalid};

use super::activation::{Activation, named_activation};
use super::quantize::{centred, dynamic_quantize};
use super::{MICROSOFT, op};
use crate::helpers::*;
use crate::{Context, OpDefinition, lower};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("RNN", |cx| layer(cx, Cell::Plain)),
        op("GRU", |cx| layer(cx, Cell::Gru { linear_before_reset: cx.attrs.or("linear_before_reset", false)? })),
        op("LSTM", |cx| layer(cx, lstm(cx)?)),
    ]
}

fn lstm(cx: &Context) -> Result<Cell> {
    Ok(Cell::Lstm { input_forget: cx.attrs.or("input_forget", false)? })
}

/// An LSTM whose matrices are transposed bytes, with their scales and zero points as four more inputs.
pub fn quantized_lstm(cx: &Context) -> Result<Vec<Value>> {
    ensure!(cx.input_count() == 12, "expected 12 inputs, found {}", cx.input_count());
    layer(cx, lstm(cx)?)
}

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { linear_before_reset: bool },
    Lstm { input_forget: bool },
}

impl Cell {
    fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }

    /// The inputs that hold the first state.
    fn state_inputs(self) -> &'static [usize] {
        if let Self::Lstm { .. } = self { &[5, 6] } else { &[5] }
    }
}

/// An activation with its `alpha` and `beta`.
type Function = (&'static Activation, Vec<f32>);

/// Those of every direction. Each takes the next of the given parameters, if it has any.
fn functions(cx: &Context, cell: Cell, directions: usize) -> Result<Vec<Function>> {
    let defaults = cell.default_activations().repeat(directions);
    let given: &[String] = cx.attrs.or("activations", &[][..])?;
    let names = if given.is_empty() { defaults.clone() } else { given.iter().map(String::as_str).collect() };
    ensure!(names.len() >= defaults.len(), "expected {} activations, found {}", defaults.len(), names.len());
    let list = |name| cx.attrs.or::<&[f32]>(name, &[]).map(<[f32]>::iter);
    let mut parameters = [list("activation_alpha")?, list("activation_beta")?];
    let function = |name: &str| {
        let activation = named_activation(name).ok_or_else(|| invalid!("'{name}' is not an activation"))?;
        let taken =
            activation.defaults.iter().zip(&mut parameters).map(|(default, given)| *given.next().unwrap_or(default));
        Ok((activation, taken.collect()))
    };
    names.into_iter().map(function).collect()
}

fn layer(cx: &Context, cell: Cell) -> Result<Vec<Value>> {
    cx.attrs.ignore(&["output_sequence"]);
    let ways: [(_, &[bool]); 3] = [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = cx.attrs.choice("direction", &ways)?;
    let batch_first = cx.attrs.or("layout", false)?;
    let swapped = |x| if batch_first { move_axis(cx, x, 0, 1) } else { Ok(x) };
    let x = swapped(widen(cx, cx.input(0)?)?)?;
    let is_quantized = cx.node.op.domain == MICROSOFT;
    let [_, batch, features] = sizes_of(cx, x)?;
    let hidden = dims_of::<3>(cx, cx.input(2)?)?[if is_quantized { 1 } else { 2 }];
    let features = pinned(cx, &features);
    check_count("hidden units", cx.attrs.or("hidden_size", hidden)?, hidden)?;
    let (functions, clip) = (functions(cx, cell, directions.len())?, cx.attrs.get("clip")?);
    let lengths = cx.optional(4)?.map(|lengths| cx.convert(lengths, ElementType::I64)).transpose()?;

    let mut results = Vec::new();
    for (direction, &backward) in directions.iter().enumerate() {
        // This direction's part of an input, or zeros.
        let sized_part = |index: usize, sizes: &[Size]| {
            let Some(given) = cx.optional(index)? else { return broadcast_to(cx, number(cx, x, 0)?, sizes) };
            let given = if cell.state_inputs().contains(&index) { swapped(given)? } else { given };
            let expected = [&[directions.len().into()], sizes].concat();
            let fits = cx.rank(given) == expected.len()
                && expected.iter().zip(cx.sizes(given)).all(|(x, y)| cx.require_equal(x, y));
            ensure!(fits, "expected {expected:?} as input {index}, found {}", cx.shape(given));
            cx.convert(pick(cx, given, 0, direction)?, cx.element(x))
        };
        let part = |index: usize, dims: &[usize]| sized_part(index, &to_sizes(dims));
        let (width, each) = (cell.gates() * hidden, cell.default_activations().len());
        let run = Direction { cell, hidden, clip, functions: &functions[direction * each..][..each] };
        let oriented = |x| match (backward, lengths) {
            (false, _) => Ok(x),
            (true, None) => cx.reverse(x, &[0]),
            (true, Some(lengths)) => reverse_sequences(cx, x, lengths, 1, 0),
        };
        let biases = split(cx, part(3, &[2 * width])?, 0, &[width, width])?;
        let matrix = |index: usize, depth: usize| {
            if !is_quantized {
                return Ok(Matrix { rows: part(index, &[width, depth])?, scales: None });
            }
            let own = |index: usize| pick(cx, cx.input(index)?, 0, direction);
            let rows = centred(cx, transpose_matrices(cx, own(index)?, true)?, Some(own(7 + 2 * index)?), 0)?;
            ensure!(cx.dims(rows)[..] == [width, depth], "expected matrices of {:?} as input {index}", [depth, width]);
            Ok(Matrix { rows, scales: Some(broadcast_to(cx, own(6 + 2 * index)?, &[width])?) })
        };
        let gates = add_bias(cx, matrix(1, features)?.project(cx, oriented(x)?)?, Some(biases[0]), 2)?;
        let state = cell
            .state_inputs()
            .iter()
            .map(|&index| sized_part(index, &[batch.clone(), hidden.into()]))
            .collect::<Result<Vec<_>>>()?;
        let weights = Weights {
            recurrent: matrix(2, hidden)?,
            bias: biases[1],
            peepholes: cx.has_input(7).then(|| part(7, &[3 * hidden])).transpose()?,
        };
        let (outputs, last) = run.over_time(cx, gates, &state, weights, lengths)?;
        results.push([&[oriented(outputs)?], &last[..]].concat());
    }

    let joined = |result: usize| {
        let parts: Vec<_> = results.iter().map(|results| results[result]).collect();
        let stacked = stack(cx, &parts, usize::from(result == 0))?;
        let arranged = if result == 0 && batch_first { move_axis(cx, stacked, 2, 0)? } else { swapped(stacked)? };
        cx.convert(arranged, cx.input_element(0)?)
    };
    (0..results[0].len()).map(joined).collect()
}

/// A row for each unit of each gate: floats, or integers with a scale for each row.
#[derive(Clone, Copy)]
struct Matrix {
    rows: Value,
    scales: Option<Value>,
}

impl Matrix {
    /// `x · rowsᵀ`. For integer rows, `x` is quantized too.
    fn project(self, b: &Builder, x: Value) -> Result<Value> {
        let last = b.rank(x) - 1;
        let dimensions = DotDimensions {
            lhs_contracting: Dims::from_slice(&[last]),
            rhs_contracting: Dims::from_slice(&[1]),
            ..DotDimensions::default()
        };
        let Some(scales) = self.scales else { return b.dot(x, self.rows, dimensions) };
        let [codes, scale, zero] = dynamic_quantize(b, x)?;
        let product = Op::Dot { dimensions: Box::new(dimensions), element: ElementType::I32 };
        let sums = b.convert(b.apply(product, &[centred(b, codes, Some(zero), 0)?, self.rows])?, b.element(x))?;
        b.mul(sums, along(b, b.mul(scales, scale)?, sums, last)?)
    }
}

/// What every step reads.
#[derive(Clone, Copy)]
struct Weights {
    recurrent: Matrix,
    bias: Value,
    peepholes: Option<Value>,
}

struct Direction<'a> {
    cell: Cell,
    hidden: usize,
    clip: Option<f32>,
    functions: &'a [Function],
}

impl Direction<'_> {
    /// Every step's output, and the last state. Beyond its length, a sequence keeps its state and gives zeros.
    fn over_time(
        &self,
        b: &Builder,
        gates: Value,
        state: &[Value],
        weights: Weights,
        lengths: Option<Value>,
    ) -> Result<(Value, Vec<Value>)> {
        let fixed = [weights.recurrent.rows, weights.bias]
            .into_iter()
            .chain(weights.peepholes)
            .chain(weights.recurrent.scales)
            .chain(lengths);
        let fixed: Vec<_> = lower::computed(b, &fixed.collect::<Vec<_>>());
        let results = lower::scan(b, &b.sizes(gates)[0], state, &[gates], &fixed, |b, step| {
            let fixed = lower::values(b, step.invariants)?;
            let mut optional = fixed[2..].iter().copied();
            let [peepholes, scales] =
                [weights.peepholes, weights.recurrent.scales].map(|given| given.and_then(|_| optional.next()));
            let weights = Weights { recurrent: Matrix { rows: fixed[0], scales }, bias: fixed[1], peepholes };
            let mut next = self.step(b, step.slices[0], step.state, weights)?;
            let mut output = next[0];
            if lengths.is_some() {
                let live = along(b, b.lt(step.index, fixed[fixed.len() - 1])?, output, 0)?;
                output = keep_where(b, live, output)?;
                next =
                    next.iter().zip(step.state).map(|(&new, &old)| b.select(live, new, old)).collect::<Result<_>>()?;
            }
            next.push(output);
            Ok(next)
        })?;
        Ok((results[state.len()], results[..state.len()].to_vec()))
    }

    fn step(&self, b: &Builder, given: Value, state: &[Value], weights: Weights) -> Result<Vec<Value>> {
        let (h, hidden) = (state[0], self.hidden);
        let apply = |which: usize, x| (self.functions[which].0.apply)(b, x, &self.functions[which].1);
        let activate = |which, x| apply(which, self.clip.map_or(Ok(x), |limit| clamp(b, x, -limit, limit))?);
        let part =
            |x, axis, gates: std::ops::Range<usize>| b.slice_along(x, axis, gates.start * hidden..gates.end * hidden);
        let gate = |x, position: usize| part(x, 1, position..position + 1);
        let recurrent = |h, gates: std::ops::Range<usize>| {
            let Matrix { rows, scales } = weights.recurrent;
            let own = |x| part(x, 0, gates.clone());
            let product = Matrix { rows: own(rows)?, scales: scales.map(own).transpose()? }.project(b, h)?;
            add_bias(b, product, Some(part(weights.bias, 0, gates)?), 1)
        };
        let complement = |x| b.sub(number(b, x, 1)?, x);
        match self.cell {
            Cell::Plain => Ok(vec![activate(0, b.add(given, recurrent(h, 0..1)?)?)?]),
            Cell::Gru { linear_before_reset } => {
                let from_state = recurrent(h, 0..if linear_before_reset { 3 } else { 2 })?;
                let opening = |position| activate(0, b.add(gate(given, position)?, gate(from_state, position)?)?);
                let (update, reset) = (opening(0)?, opening(1)?);
                let kept = if linear_before_reset {
                    b.mul(reset, gate(from_state, 2)?)?
                } else {
                    recurrent(b.mul(reset, h)?, 2..3)?
                };
                let candidate = activate(1, b.add(gate(given, 2)?, kept)?)?;
                Ok(vec![b.add(b.mul(complement(update)?, candidate)?, b.mul(update, h)?)?])
            }
            Cell::Lstm { input_forget } => {
                let sums = b.add(given, recurrent(h, 0..4)?)?;
                // Both the gates and the peepholes come as input, output, forget.
                let opening = |position: usize, c| {
                    let sum = gate(sums, position)?;
                    let Some(peepholes) = weights.peepholes else { return activate(0, sum) };
                    activate(0, b.add(sum, b.mul(along(b, part(peepholes, 0, position..position + 1)?, c, 1)?, c)?)?)
                };
                let input = opening(0, state[1])?;
                let forget = if input_forget { complement(input)? } else { opening(2, state[1])? };
                let c = b.add(b.mul(forget, state[1])?, b.mul(input, activate(1, gate(sums, 3)?)?)?)?;
                Ok(vec![b.mul(opening(1, c)?, apply(2, c)?)?, c])
            }
        }
    }
}
