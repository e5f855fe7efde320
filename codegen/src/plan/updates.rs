//! The ops whose nests store somewhere else than at their own position, or more than once.

use luffer_hlo::size::fixed;
use luffer_hlo::{
    BinaryOp, Computation, Direction, ElementType, IndexDimensions, Instruction, Result, Size, Window,
    row_major_strides,
};

use super::dense::is_within;
use super::lower::Lowering;
use super::region::{Scope, nest_over};
use super::*;
use crate::loops::{Index, Role};
use crate::scalar::{ScalarOp, Scalars, interpret};

impl<'a> Scope<'a> {
    /// Starts each result as its operand. Coalescing drops the copy if the operand is not needed afterwards.
    fn start_from_operands(&mut self, instruction: &Instruction) -> Result<Vec<Place>> {
        self.fresh(&instruction.results);
        let places: Vec<Place> = instruction.results.iter().map(|&result| self.place(result)).collect();
        instruction.operands.iter().zip(&places).try_for_each(|(&operand, place)| self.write(operand, place))?;
        Ok(places)
    }

    pub(super) fn update_slice(&mut self, instruction: &'a Instruction) -> Result<()> {
        let operands = &instruction.operands;
        let whole = self.shape(operands[0]);
        let update = self.shape(operands[1]);
        let need = self.needs.of(operands[1]);
        let [target, result] = [operands[0], instruction.result()].map(|value| self.needs.of(value));
        let fits = |sizes: &[Size]| {
            let end = |d: usize| Some(self.needs.start(operands[2 + d], whole.dims[d] - update.dims[d])? + &need[d]);
            let ends_within = |d: usize| end(d).is_some_and(|end| is_within(&[end], &sizes[d..=d]));
            is_within(&target, sizes)
                && is_within(&result, sizes)
                && (0..sizes.len()).all(|d| sizes[d].is_constant() || ends_within(d))
        };
        let places = match self.destination(instruction.result(), fits) {
            Some(place) => {
                self.write(operands[0], &place)?;
                vec![self.places[instruction.result().index()].insert(place).clone()]
            }
            None => self.start_from_operands(instruction)?,
        };
        if update.count() > 0 {
            let (mut nest, point) = nest_over!(self, &need);
            nest.credit(instruction);
            let element = nest.value(operands[1], &point)?;
            let at = nest.offset(&point.at, &operands[2..], &whole.dims, &update.dims)?;
            nest.store(&places[0], &at, element);
            self.flow.push(Flow::Do(nest.finish()));
        }
        Ok(())
    }

    pub(super) fn scatter(
        &mut self,
        instruction: &'a Instruction,
        dimensions: &IndexDimensions,
        combiner: &Computation,
    ) -> Result<()> {
        let places = self.start_from_operands(instruction)?;
        let indices = instruction.operands[places.len()];
        let updates = &instruction.operands[places.len() + 1..];
        let whole = self.shape(instruction.result());
        let windows = self.shape(updates[0]);
        if windows.count() == 0 {
            return Ok(());
        }
        // Updates can only meet along the dimensions that an index moves. Those run in order, and index by index.
        let mut roles = vec![Role::Reduction; windows.rank()];
        let mut sizes = vec![1; whole.rank()];
        let outside = windows.dimensions_except(&[&dimensions.window]);
        let spanned = whole.dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]);
        for (&dimension, &within) in spanned.iter().zip(&dimensions.window) {
            sizes[dimension] = windows.dims[within];
            if !dimensions.index_map.contains(&dimension) {
                roles[within] = Role::Parallel;
            }
        }
        for &batch in &dimensions.indices_batch {
            roles[outside[batch - usize::from(batch > dimensions.index_vector)]] = Role::Parallel;
        }
        let mut nest = Lowering::new(self.computation, &self.places, &self.fusion.use_counts);
        let mut at = vec![Index::default(); windows.rank()];
        outside.iter().chain(&dimensions.window).for_each(|&d| at[d] = nest.b.axis(windows.dims[d], roles[d]));
        let point = nest.point(at, None);
        nest.credit(instruction);

        // A start only has to be kept from overflowing, so a short one is taken as it is.
        let short = self
            .computation
            .shape(indices)
            .element
            .integer_range()
            .filter(|&(_, greatest)| greatest <= i32::MAX.into());
        let is_single = |dimension: usize| sizes[dimension] == 1 && whole.count() < 1 << 30;
        let bounds = |dimension: usize| match short {
            Some((least, greatest)) if is_single(dimension) => (least as i64, greatest as i64),
            _ => (-(sizes[dimension] as i64), whole.dims[dimension] as i64),
        };
        let at = nest.indexed(dimensions, indices, whole.rank(), &point, bounds)?;
        let (_, inside) = nest.unpad(&at, std::iter::repeat((0, 1)), &whole.dims);
        let targets: Vec<_> = places.iter().map(|place| nest.access(place, &at, Some(inside))).collect();
        let mut arguments = Vec::new();
        for (target, &update) in targets.iter().zip(updates) {
            arguments.push(nest.b.load(self.computation.shape(update).element, target.clone()));
        }
        for &update in updates {
            arguments.push(nest.value(update, &point)?);
        }
        let combined = interpret(&mut nest.b, combiner, &arguments)?;
        targets.into_iter().zip(combined).for_each(|(target, element)| nest.b.store(target, element, true));
        self.flow.push(Flow::Do(nest.finish()));
        Ok(())
    }

    /// One nest finds the position that each window selects. In another, each element asks the windows over it.
    pub(super) fn select_and_scatter(
        &mut self,
        instruction: &'a Instruction,
        window: &Window,
        select: &Computation,
        scatter: &Computation,
    ) -> Result<()> {
        let [x, source, init] = [0, 1, 2].map(|position| instruction.operands[position]);
        let shape = self.shape(x);
        let windows = self.shape(source);
        let integer = if shape.count() <= i32::MAX as usize { ElementType::I32 } else { ElementType::I64 };
        let number = |nest: &mut Lowering, at: &[Index]| {
            let position = nest.b.position(at, &row_major_strides(&shape.dims));
            nest.b.number(&position, integer)
        };
        let compare =
            |nest: &mut Lowering, direction, x, y| nest.b.op(ScalarOp::Compare(direction), ElementType::Bool, &[x, y]);
        let place = self.planner.temporary(self.computation.shape(instruction.result()));
        self.places[instruction.result().index()] = Some(place.clone());
        if windows.count() == 0 {
            let (mut nest, point) = nest_over!(self, &fixed(&shape.dims));
            nest.credit(instruction);
            let init = nest.scalar(init)?;
            nest.store(&place, &point.at, init);
            self.flow.push(Flow::Do(nest.finish()));
            return Ok(());
        }

        let selected = self.planner.temporary(&windows.with_element(integer));
        let (mut nest, point) = nest_over!(self, &fixed(&windows.dims));
        nest.credit(instruction);
        let zero = nest.b.constant(shape.element, 0);
        let none = nest.b.constant(integer, u64::MAX);
        let sizes: Vec<usize> = window.iter().map(|dimension| dimension.size).collect();
        let best = nest.iterate(&fixed(&sizes), vec![zero, none], None, |nest, taps, best| {
            let (at, inside) = nest.under_window(window, &point.at, taps, &shape.dims);
            let position = number(nest, &at);
            let element = nest.padded(x, at, inside, None, zero)?;
            let stays = interpret(&mut nest.b, select, &[best[0], element])?[0];
            let loses = nest.b.op(ScalarOp::Unary(luffer_hlo::UnaryOp::Not), ElementType::Bool, &[stays]);
            let is_first = compare(nest, Direction::Eq, best[1], none);
            let wins = nest.b.op(ScalarOp::Binary(BinaryOp::Or), ElementType::Bool, &[is_first, loses]);
            let wins = nest.b.and(inside, wins);
            Ok(vec![nest.b.select(wins, element, best[0]), nest.b.select(wins, position, best[1])])
        })?;
        nest.store(&selected, &point.at, best[1]);
        self.flow.push(Flow::Do(nest.finish()));

        let (mut nest, point) = nest_over!(self, &fixed(&shape.dims));
        nest.credit(instruction);
        let covering =
            |d: &luffer_hlo::WindowDimension| (d.size.saturating_sub(1) * d.rhs_dilation + 1).div_ceil(d.stride);
        // Fewer windows lie over an element than they have taps, unless the taps are further apart than the windows.
        let by_taps = |d: &luffer_hlo::WindowDimension| d.size < covering(d);
        let counts: Vec<usize> = window.iter().map(|d| covering(d).min(d.size)).collect();
        let own = number(&mut nest, &point.at);
        let init = nest.scalar(init)?;
        let total = nest.iterate(&fixed(&counts), vec![init], None, |nest, steps, total| {
            let mut candidate = |d: usize| {
                let padded = &point.at[d] * window[d].lhs_dilation as i64 + window[d].low;
                let back = steps[d].clone() + (1 - counts[d] as i64);
                match by_taps(&window[d]) {
                    true => padded + &(&back * window[d].rhs_dilation as i64),
                    false => nest.b.divide(&padded, window[d].stride as i64).0 + &back,
                }
            };
            let at: Vec<Index> = (0..shape.rank()).map(&mut candidate).collect();
            let spacing = window.iter().map(|d| (0, if by_taps(d) { d.stride } else { 1 }));
            let (at, exists) = nest.unpad(&at, spacing, &windows.dims);
            let access = nest.access(&selected, &at, Some(exists));
            let choice = nest.b.load(integer, access);
            let element = nest.element(source, at, Some(exists))?;
            let is_chosen = compare(nest, Direction::Eq, choice, own);
            let is_chosen = nest.b.and(exists, is_chosen);
            let combined = interpret(&mut nest.b, scatter, &[total[0], element])?;
            Ok(vec![nest.b.select(is_chosen, combined[0], total[0])])
        })?;
        nest.store(&place, &point.at, total[0]);
        self.flow.push(Flow::Do(nest.finish()));
        Ok(())
    }
}
