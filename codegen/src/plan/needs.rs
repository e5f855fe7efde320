//! Bounds inference, as in Halide: how far along each dimension a value is needed.
//!
//! A bounded program has the shapes of its capacities, and only its results and its masks say what the true sizes are.
//! One sweep from the results backwards gives every other value the least prefix that covers its users'. If `n` rows of
//! `y = dot(x, w)` are needed, so are `n` rows of `x`, and a nest over either stops there. Any doubt is settled by
//! needing more, which is only slower.

use luffer_hlo::size::fixed;
use luffer_hlo::{Computation, Instruction, Op, Size, Sizes, Value, WindowDimension, row_major_strides};

use super::reductions;

pub(super) struct Needs<'a> {
    computation: &'a Computation,
    /// Empty if all of every value is needed, and `None` for a value without users.
    sizes: Vec<Option<Sizes>>,
}

impl<'a> Needs<'a> {
    /// `results` has the sizes that are needed of each result, unless that is all of every one.
    pub fn new(computation: &'a Computation, results: Option<&[Sizes]>) -> Self {
        let mut needs = Self { computation, sizes: Vec::new() };
        let has_masks = || computation.instructions().iter().any(|it| matches!(it.op, Op::Mask { .. }));
        if results.is_none() && !has_masks() {
            return needs;
        }
        needs.sizes.resize(computation.value_count(), None);
        for (position, &result) in computation.results().iter().enumerate() {
            needs.add(result, results.map_or_else(|| needs.whole(result), |results| results[position].clone()));
        }
        for instruction in computation.instructions().iter().rev() {
            for (position, &operand) in instruction.operands.iter().enumerate() {
                let need = needs.of_operand(instruction, position).unwrap_or_else(|| needs.whole(operand));
                needs.add(operand, need);
            }
        }
        needs
    }

    pub fn of(&self, value: Value) -> Sizes {
        self.sizes.get(value.index()).cloned().flatten().unwrap_or_else(|| self.whole(value))
    }

    /// What covers the needs of several values of the same dimensions.
    pub fn of_all(&self, values: &[Value]) -> Sizes {
        let needed = values.iter().filter_map(|value| self.sizes.get(value.index())?.clone());
        needed.reduce(union).unwrap_or_else(|| self.whole(values[0]))
    }

    fn whole(&self, value: Value) -> Sizes {
        fixed(&self.computation.shape(value).dims)
    }

    fn add(&mut self, value: Value, mut need: Sizes) {
        for (size, &all) in need.iter_mut().zip(&self.computation.shape(value).dims) {
            // An axis has at least one point.
            *size = if size.capacity() == 0 { Size::ONE } else { size.clone() }.min(all);
        }
        let known = &mut self.sizes[value.index()];
        *known = Some(known.take().into_iter().fold(need, union));
    }

    /// The start of a slice or an update, if it is a size that is never clamped.
    pub fn start(&self, start: Value, room: usize) -> Option<Size> {
        let size = match &self.computation.definition(start)?.op {
            Op::Size(size) => size.clone(),
            Op::Constant(tensor) if tensor.element().is_signed() => tensor.to_i64s()[0].into(),
            _ => return (room == 0).then_some(Size::ZERO),
        };
        (size.bounds().0 >= 0 && size.capacity() <= room).then_some(size)
    }

    /// `None` for all of it.
    fn of_operand(&self, instruction: &Instruction, position: usize) -> Option<Sizes> {
        let Instruction { op, operands, results, .. } = instruction;
        let dims = |value| &self.computation.shape(value).dims;
        let own = dims(operands[position]);
        match op {
            _ if own.is_empty() || own.contains(&0) => return None,
            Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::CustomCall(_) | Op::Fft { .. } => return None,
            Op::Barrier => return Some(self.of(results[position])),
            _ => {}
        }
        let wanted = self.of_all(results);
        let mut need = self.whole(operands[position]);
        match op.product() {
            _ if op.is_elementwise() => need = wanted,
            Op::Bitcast(_) => need.iter_mut().zip(wanted).for_each(|(size, wanted)| *size = wanted),
            Op::Mask { dimension, length } => {
                need = wanted;
                need[*dimension] = need[*dimension].clone().min(length);
            }
            Op::Broadcast { mapping, .. } => {
                (0..own.len()).filter(|&d| own[d] != 1).for_each(|d| need[d] = wanted[mapping[d]].clone());
            }
            Op::Reshape(new) => need = reshaped(&wanted, new, own),
            Op::Transpose(order) => order.iter().zip(wanted).for_each(|(&d, wanted)| need[d] = wanted),
            Op::Reverse(reversed) => {
                (0..own.len()).filter(|d| !reversed.contains(d)).for_each(|d| need[d] = wanted[d].clone())
            }
            Op::Slice(ranges) => {
                need = wanted.iter().zip(ranges).map(|(n, range)| (n - 1) * range.stride + range.start + 1).collect()
            }
            Op::Pad(padding) => {
                need =
                    wanted.iter().zip(padding).map(|(n, pad)| (n - pad.low).div_ceil(pad.interior as i64 + 1)).collect()
            }
            Op::Concatenate(dimension) => {
                need = wanted;
                need[*dimension] =
                    &need[*dimension] - operands[..position].iter().map(|&part| dims(part)[*dimension]).sum::<usize>();
            }
            Op::DynamicSlice(sizes) => {
                for (d, wanted) in wanted.into_iter().enumerate() {
                    need[d] =
                        self.start(operands[1 + d], own[d] - sizes[d]).map_or(own[d].into(), |start| start + wanted);
                }
            }
            Op::DynamicUpdateSlice => return self.of_update(instruction, position, wanted),
            Op::Gather { dimensions, .. } => {
                let outside = (0..wanted.len()).filter(|d| !dimensions.window.contains(d));
                let mut indices = self.whole(operands[1]);
                let batch = (0..indices.len()).filter(|&d| d != dimensions.index_vector);
                batch.zip(outside).for_each(|(d, within)| indices[d] = wanted[within].clone());
                if position == 1 {
                    return Some(indices);
                }
                let spanned = (0..own.len())
                    .filter(|d| !dimensions.collapsed.contains(d) && !dimensions.operand_batch.contains(d));
                for (d, &within) in spanned.zip(&dimensions.window).filter(|(d, _)| !dimensions.index_map.contains(d)) {
                    need[d] = wanted[within].clone();
                }
                dimensions
                    .operand_batch
                    .iter()
                    .zip(&dimensions.indices_batch)
                    .for_each(|(&d, &batch)| need[d] = indices[batch].clone());
            }
            Op::Scatter { .. } if position < results.len() => need = wanted,
            Op::Dot { dimensions, .. } => {
                let position = op.side(position);
                let batch = [&dimensions.lhs_batch, &dimensions.rhs_batch][position];
                let contracting = [&dimensions.lhs_contracting, &dimensions.rhs_contracting][position];
                let first = if position == 0 { batch.len() } else { dims(operands[0]).len() - contracting.len() };
                let free = (0..own.len()).filter(|d| !batch.contains(d) && !contracting.contains(d));
                batch
                    .iter()
                    .copied()
                    .zip(&wanted)
                    .chain(free.zip(&wanted[first..]))
                    .for_each(|(d, wanted)| need[d] = wanted.clone());
                contracting
                    .iter()
                    .zip(reductions::lengths(self.computation, instruction)?)
                    .for_each(|(&d, length)| need[d] = length);
            }
            Op::Convolution(convolution) if op.side(position) == 0 => {
                need[convolution.input.batch] = wanted[convolution.output.batch].clone();
                for ((window, &d), &to) in
                    convolution.window.iter().zip(&convolution.input.spatial).zip(&convolution.output.spatial)
                {
                    need[d] = under_windows(window, &wanted[to]);
                }
            }
            Op::Reduce { dimensions, .. } => {
                (0..own.len()).filter(|d| !dimensions.contains(d)).zip(wanted).for_each(|(d, wanted)| need[d] = wanted);
            }
            Op::ReduceWindow { window, .. } => {
                need = window.iter().zip(&wanted).map(|(window, n)| under_windows(window, n)).collect()
            }
            &Op::Cumulative { dimension, .. } | &Op::Sort { dimension, .. } => {
                (0..own.len()).filter(|&d| d != dimension).for_each(|d| need[d] = wanted[d].clone());
            }
            Op::TopK(_) => need[..own.len() - 1].clone_from_slice(&wanted[..own.len() - 1]),
            _ => return None,
        }
        Some(need)
    }

    /// The target of an append is needed only up to where the update starts.
    fn of_update(&self, instruction: &Instruction, position: usize, mut wanted: Sizes) -> Option<Sizes> {
        let operands = &instruction.operands;
        let [whole, update] = [0, 1].map(|position| &self.computation.shape(operands[position]).dims);
        let start = |d: usize| self.start(operands[2 + d], whole[d] - update[d]);
        if position == 1 {
            return Some(
                (0..whole.len()).map(|d| start(d).map_or(update[d].into(), |start| &wanted[d] - start)).collect(),
            );
        }
        let mut partial = (0..whole.len()).filter(|&d| update[d] < whole[d]);
        if let (Some(d), None) = (partial.next(), partial.next())
            && let Some(start) = start(d).filter(|start| (start + update[d] - &wanted[d]).bounds().0 >= 0)
        {
            wanted[d] = wanted[d].clone().min(start);
        }
        Some(wanted)
    }
}

fn union(first: Sizes, second: Sizes) -> Sizes {
    /// A longer formula would cost more to prove things about than it saves.
    const MAX_PARTS: usize = 24;
    let both = |(x, y): (Size, Size)| {
        let greater = if x == y { x } else { x.max(y) };
        if greater.complexity() > MAX_PARTS { greater.capacity().into() } else { greater }
    };
    first.into_iter().zip(second).map(both).collect()
}

/// How much of its input the first `count` windows cover.
fn under_windows(window: &WindowDimension, count: &Size) -> Size {
    let last = (count - 1) * window.stride + window.size.saturating_sub(1) * window.rhs_dilation - window.low;
    last.div_floor(window.lhs_dilation as i64) + 1
}

/// In each run of dimensions that merge or split, the last element that is needed decides the outermost.
fn reshaped(wanted: &[Size], dims: &[usize], old_dims: &[usize]) -> Sizes {
    let mut need = fixed(old_dims);
    for (new, old) in super::layout::reshape_runs(dims, old_dims) {
        let strides = row_major_strides(&dims[new.clone()]);
        let last: Size = wanted[new].iter().zip(strides).map(|(size, stride)| (size - 1) * stride).sum();
        if let Some(outermost) = old.clone().find(|&d| old_dims[d] > 1) {
            let inner: usize = old_dims[outermost + 1..old.end].iter().product();
            need[outermost] = last.div_floor(inner as i64) + 1;
        }
    }
    need
}
