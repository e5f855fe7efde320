//! Appending in place, as to a decoder's keys and values.
//!
//! `present = concatenate(past, new)` lowers to an update of `past` padded to the capacity of `present`. If the caller
//! keeps `past` in a buffer of that capacity, the padding and the copy go, and only `new` is written.

use rustc_hash::FxHashMap;

use super::Bounded;
use crate::{Builder, Computation, Dims, Instruction, Op, Result, Shape, SliceDimension, Value, Values};

/// A buffer's room is a multiple of this, so that code for one token and code for a short prompt agree on it.
const ROOM: usize = 64;

/// A result that is a parameter with more elements after it. None of the parameter's own elements changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Append {
    pub parameter: usize,
    pub result: usize,
}

struct Found {
    append: Append,
    /// The result of the update, which may be in a wider type.
    updated: Value,
    room: Dims,
}

impl Bounded {
    /// Gives one padded shape to each parameter that `may_grow` and to the result that appends to it.
    pub fn append_in_place(&mut self, may_grow: impl Fn(usize) -> bool) -> Result<Vec<Append>> {
        let mut found: Vec<Found> = Vec::new();
        for next in (0..self.boundary.results.len()).filter_map(|result| self.find_append(result)) {
            let parameter = next.append.parameter;
            if may_grow(parameter) && found.iter().all(|other| other.append.parameter != parameter) {
                found.push(next);
            }
        }
        if !found.is_empty() {
            self.computation = with_room(&self.computation, &found)?;
        }
        for Found { append, .. } in &found {
            self.boundary.parameters[append.parameter].is_dense = false;
            self.boundary.results[append.result].is_dense = false;
        }
        Ok(found.iter().map(|found| found.append).collect())
    }

    fn find_append(&self, result: usize) -> Option<Found> {
        let computation = &self.computation;
        let op_of = |value| computation.definition(value).map(|instruction| &instruction.op);
        let operand = |value| computation.definition(value).map(|instruction| instruction.operands[0]);
        // Halves are widened on their way in, and rounded on their way out.
        let unconverted =
            |value| if matches!(op_of(value), Some(Op::Convert(_))) { operand(value) } else { Some(value) };

        let updated = unconverted(computation.results()[result])?;
        let update = computation.definition(updated).filter(|update| update.op == Op::DynamicUpdateSlice)?;
        let Op::Pad(padding) = op_of(update.operands[0])? else { return None };
        let source = unconverted(operand(update.operands[0])?)?;
        let parameter = source.index();
        let before = &self.boundary.parameters.get(parameter)?.sizes;
        let after = &self.boundary.results[result].sizes;
        let element = computation.shape(source).element;
        let wide = computation.shape(updated).element;
        let keeps_values = computation.shape(computation.results()[result]).element == element
            && (wide == element || element.is_narrow_float() && wide == crate::ElementType::F32)
            && padding.iter().all(|pad| pad.low == 0 && pad.interior == 0 && pad.high >= 0);

        let mut changed = (0..before.len()).filter(|&axis| before[axis] != after[axis]);
        let axis = changed.next().filter(|_| keeps_values && changed.next().is_none())?;
        let mut room = computation.shape(updated).dims.clone();
        let added = &computation.shape(update.operands[1]).dims;
        // An update that spans a dimension starts at 0 there, and one that fits is not clamped.
        let starts_at_end = matches!(op_of(update.operands[2 + axis]), Some(Op::Size(start)) if *start == before[axis])
            && before[axis].capacity() + added[axis] <= room[axis]
            && (0..room.len()).all(|other| other == axis || added[other] == room[other]);
        room[axis] = room[axis].next_multiple_of(ROOM);
        starts_at_end.then_some(Found { append: Append { parameter, result }, updated, room })
    }
}

fn with_room(old: &Computation, found: &[Found]) -> Result<Computation> {
    let mut shapes = old.parameter_shapes().to_vec();
    found.iter().for_each(|found| shapes[found.append.parameter].dims = found.room.clone());
    let (b, buffers) = Builder::new(shapes)?;
    let cropped = |x, shape: &Shape| {
        let ranges = shape.dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 });
        b.convert(b.apply(Op::Slice(ranges.collect()), &[x])?, shape.element)
    };
    let mut copies = buffers.clone();
    for Found { append, .. } in found {
        copies[append.parameter] = cropped(buffers[append.parameter], &old.parameter_shapes()[append.parameter])?;
    }
    let updates: FxHashMap<Value, Append> = found.iter().map(|found| (found.updated, found.append)).collect();
    let mut grown = FxHashMap::default();
    for Instruction { op, operands, results, source } in old.instructions() {
        b.set_source(source.clone());
        let mut operands: Values = operands.iter().map(|operand| copies[operand.index()]).collect();
        let Some(append) = results.first().and_then(|result| updates.get(result)) else {
            copies.extend(b.push(op.clone(), &operands)?);
            continue;
        };
        operands[0] = buffers[append.parameter];
        operands[1] = b.convert(operands[1], b.element(operands[0]))?;
        let whole = b.apply(Op::DynamicUpdateSlice, &operands)?;
        grown.insert(append.result, whole);
        copies.push(cropped(whole, old.shape(results[0]))?);
    }
    let results = old.results().iter().enumerate();
    b.finish(results.map(|(result, value)| grown.get(&result).copied().unwrap_or(copies[value.index()])))
}
