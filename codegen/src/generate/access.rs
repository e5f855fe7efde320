//! Loads and stores: addresses whose parts leave the loops that they do not depend on, and the cheapest way to fill
//! lanes.

use luffer_hlo::ElementType;

use super::forward::Run;
use super::nest::{Emitter, UnrollIndex};
use super::tile::{SHUFFLED_STRIDE, alternating_axis, can_shuffle};
use super::values::{Parts, Term};
use crate::kernel::{Access, Active, Lane, Value};
use crate::loops::{self, Expr, Id, Node, Store, has};
use crate::scalar;

/// The most zeros that a load reads in place of padding.
const MAX_ZEROS: i64 = 32 << 10;

impl Emitter<'_> {
    fn first_lanes(&self, count: usize) -> Active {
        if count >= self.b.lanes { Active::All } else { Active::First(count as u8) }
    }

    /// `base + terms + constant`, in elements of `size` bytes. With `indexed`, the last term becomes the index
    /// register.
    pub fn address(&self, mut base: Value, terms: &[Term], constant: i64, size: i64, indexed: bool) -> Access {
        let b = self.b;
        let (outer, last) = match terms.split_last() {
            Some((last, outer)) if indexed && b.depth(last.value) > b.depth(base) => (outer, Some(last)),
            _ => (terms, None),
        };
        base = outer.iter().fold(base, |sum, term| term.add_to(b, sum, size));
        let index = last.map(|last| match last.factor.wrapping_mul(size) {
            scale @ (1 | 2 | 4 | 8) => (last.value, scale as u8),
            _ => (last.add_to(b, b.index(0), size), 1),
        });
        let bytes = terms.iter().fold(constant, |sum, term| sum.wrapping_add(term.displacement())).wrapping_mul(size);
        // There must be room to step to the neighbouring vectors.
        let offset = if bytes.unsigned_abs() < 1 << 30 { bytes } else { 0 };
        Access { index, ..Access::at(b.add(base, b.index(bytes - offset)), offset as i32) }
    }

    /// An address with an index for each lane.
    fn scattered(&self, slot: usize, parts: &Parts, size: i64, active: Active) -> Access {
        let lanes = parts.across_lanes(self.b).unwrap_or_else(|| self.b.constant(Lane::I32.vector(), 0));
        let access = self.address(self.memory.pointer(slot), &parts.terms, parts.constant, size, false);
        Access { index: Some((self.b.splat(lanes), size as u8)), active, ..access }
    }

    /// An address that leads into zeros where a scalar guard fails. The choice is made outside the loops that only
    /// move on from there, as the one over a convolution's input features does.
    fn redirected(&self, slot: usize, parts: &Parts, size: i64, guard: Id, holds: Value) -> Access {
        let b = self.b;
        let nest = self.nest;
        let mut reach = self.b.lanes as i64 * SHUFFLED_STRIDE;
        let mut before = Vec::new();
        let mut after = Vec::new();
        for &term in &parts.terms {
            let span = match nest[term.atom].expr {
                Expr::Axis(axis) if !has(nest[guard].axes, axis) => nest.axes[axis].extent as i64 * term.factor,
                _ => 0,
            };
            let moves_on = span > 0 && (reach + span) * size <= MAX_ZEROS && term.offset >= 0;
            reach += if moves_on { span } else { 0 };
            if moves_on { after.push(term) } else { before.push(term) }
        }
        // What is outside the guard's own loop joins the pointer, but for the displacement that each instance adds.
        let mut displacement = 0;
        after.retain(|term| {
            let is_outer = b.depth(term.value) <= b.depth(holds);
            before.extend(is_outer.then_some(Term { offset: 0, ..*term }));
            displacement += if is_outer { term.displacement() } else { 0 };
            !is_outer
        });
        before.sort_by_key(|term| b.depth(term.value));
        let found = self.address(self.memory.pointer(slot), &before, parts.constant, size, false);
        let base =
            b.select(holds, b.add(found.base, b.index(found.offset)), self.memory.zeros((reach * size) as usize));
        self.address(base, &after, displacement, size, true)
    }

    pub fn load(&mut self, access: &loops::Access, node: &Node, instance: UnrollIndex) -> Value {
        let b = self.b;
        let element = node.element;
        let size = node.element.bytes() as i64;
        let mut holds =
            access.guard.map(|guard| self.value(guard, instance)).filter(|&holds| b.as_constant(holds) != Some(1));
        if holds.is_some_and(|holds| b.as_constant(holds) == Some(0)) {
            return b.constant(scalar::lane(element).scalar(), 0);
        }
        let is_vector = self.is_vector(node.axes);
        if is_vector && self.tail_lanes().is_some() {
            holds = Some(holds.map_or(self.lane_mask(instance), |holds| b.and(holds, self.lane_mask(instance))));
        } else if let Some(value) = self.load_transposed(access, node, instance) {
            return value;
        }
        let parts = self.parts(&access.at, instance);
        let is_overwritten = self.nest.stores.iter().any(|store| store.stepwise && store.to.slot == access.slot);
        let read = |vector, access| if is_overwritten { scalar::load_in_order } else { scalar::load }(b, element, vector, access);
        let count = if is_vector { self.active_lanes(instance) } else { b.lanes };
        let stored = self.memory.stored(access.slot).filter(|_| holds.is_none() && !is_overwritten);
        // A contraction broadcasts from memory faster than from a lane.
        let is_worth = |run: &Run| run.count > 1 || self.tile.vector.is_none() || self.nest.accumulators.is_empty();
        if let Some(((stored, buffer), run)) = stored.zip(self.fixed_run(&parts, element, instance).filter(is_worth))
            && let Some(value) = stored.borrow().recall(b, buffer, run)
        {
            return value;
        }
        let plain = || self.address(self.memory.pointer(access.slot), &parts.terms, parts.constant, size, true);
        let mask = |holds| Active::Where(b.splat(b.and(holds, self.lane_mask(instance))));
        let is_regular = parts.scattered.is_none();
        let shuffles = can_shuffle(element) && !is_overwritten && (2..=SHUFFLED_STRIDE).contains(&parts.stride);
        let address = match (holds, access.guard) {
            (Some(holds), _) if b.ty(holds).vector && is_regular && parts.stride == 1 => {
                return read(true, Access { active: mask(holds), ..plain() });
            }
            (Some(holds), Some(guard))
                if !b.ty(holds).vector && is_regular && (shuffles || matches!(parts.stride, 0 | 1)) =>
            {
                self.redirected(access.slot, &parts, size, guard, holds)
            }
            (Some(holds), _) => return read(true, self.scattered(access.slot, &parts, size, mask(holds))),
            (None, _) => plain(),
        };
        let vector_at = |first: i64, count| {
            read(
                true,
                Access { offset: address.offset + (first * size) as i32, active: self.first_lanes(count), ..address },
            )
        };
        match parts.stride {
            0 if is_regular => read(false, address),
            1 if is_regular => vector_at(0, count),
            -1 if is_regular && can_shuffle(element) => {
                let backwards = vector_at(1 - count as i64, count);
                b.shuffle(backwards, backwards, |lane| (count - 1).saturating_sub(lane))
            }
            stride if is_regular && shuffles => {
                let stride = stride as usize;
                let lanes = b.lanes;
                let span = (count - 1) * stride + 1;
                // The last vector steps back to stay whole.
                let start = |number: usize| (number * lanes).min(span.saturating_sub(lanes));
                let vector = |number: usize| vector_at(start(number) as i64, span);
                let merge = |found, number: usize| {
                    b.shuffle(found, vector(number), |lane| match (lane * stride).min(span - 1) {
                        at if at / lanes == number => lanes + at - start(number),
                        at if at < lanes && number <= 1 => at,
                        _ => lane,
                    })
                };
                (usize::from(span > lanes)..span.div_ceil(lanes)).fold(vector(0), merge)
            }
            stride if is_regular && self.goes_lane_by_lane(element, stride) => b.assemble(count, |lane| {
                read(false, Access { offset: address.offset + (lane as i64 * stride * size) as i32, ..address })
            }),
            _ => read(true, self.scattered(access.slot, &parts, size, self.first_lanes(count))),
        }
    }

    /// Whether lanes this far apart are moved one by one.
    fn goes_lane_by_lane(&self, element: ElementType, stride: i64) -> bool {
        !self.machine.has_fast_gather && element != ElementType::Bool && stride.unsigned_abs() < 1 << 22
    }

    /// A load that is dense along the tile's transposed axis, from a square that is loaded that way and transposed.
    fn load_transposed(&mut self, access: &loops::Access, node: &Node, instance: UnrollIndex) -> Option<Value> {
        let b = self.b;
        let axis = self.tile.transposed?;
        let stride = self.nest.stride(&access.at, self.tile.vector?).filter(|stride| (2..1 << 22).contains(stride))?;
        if access.guard.is_some() || node.element.bytes() != 4 || self.nest.stride(&access.at, axis) != Some(1) {
            return None;
        }
        let parts = self.parts(&access.at, instance);
        let column = self.offset(instance, axis);
        let corner =
            self.address(self.memory.pointer(access.slot), &parts.terms, parts.constant - column as i64, 4, true);
        let active = self.first_lanes(self.spans[axis].length);
        let last = self.active_lanes(instance) - 1;
        let row = |lane: usize| {
            let offset = corner.offset + lane.min(last) as i32 * stride as i32 * 4;
            scalar::load(b, node.element, true, Access { offset, active, ..corner })
        };
        // The builder shares the square between its columns.
        Some(b.transpose((0..b.lanes).map(row).collect())[column])
    }

    /// The elements at an index, if they are neighbours and the same at every iteration of every loop.
    fn fixed_run(&self, parts: &Parts, element: ElementType, instance: UnrollIndex) -> Option<Run> {
        let count = if parts.stride == 0 { 1 } else { self.active_lanes(instance) };
        (parts.terms.is_empty() && parts.scattered.is_none() && matches!(parts.stride, 0 | 1)).then_some(Run {
            element,
            first: parts.constant,
            count,
        })
    }

    pub fn store(&mut self, store: &Store, instance: UnrollIndex, value: Value) {
        let b = self.b;
        let access = &store.to;
        let element = self.nest[store.value].element;
        if self.store_alternating(store, instance, value).is_some() {
            return;
        }
        let size = element.bytes() as i64;
        let parts = self.parts(&access.at, instance);
        if let Some((stored, buffer)) = self.memory.stored(access.slot) {
            match self.fixed_run(&parts, element, instance).filter(|_| !store.stepwise && self.nest.domain.is_empty()) {
                Some(run) => stored.borrow_mut().remember(buffer, run, value),
                None => stored.borrow_mut().forget(buffer),
            }
        }
        let plain = || self.address(self.memory.pointer(access.slot), &parts.terms, parts.constant, size, true);
        let active = || self.first_lanes(self.active_lanes(instance));
        let (address, value) = match (parts.stride, parts.scattered) {
            (0, None) => (plain(), value),
            (1, None) if let Some(lanes) = self.tail_lanes() => return self.store_tail(element, plain(), value, lanes),
            _ if let Some(lanes) = self.tail_lanes() => {
                return self.store_tail(element, self.scattered(access.slot, &parts, size, Active::All), value, lanes);
            }
            (1, None) => (Access { active: active(), ..plain() }, b.splat(value)),
            (stride, None) if self.goes_lane_by_lane(element, stride) => {
                let first = plain();
                for lane in 0..self.active_lanes(instance) {
                    let offset = first.offset + (lane as i64 * stride * size) as i32;
                    scalar::store(b, element, Access { offset, ..first }, b.extract(value, lane));
                }
                return;
            }
            _ => (self.scattered(access.slot, &parts, size, active()), b.splat(value)),
        };
        scalar::store(b, element, address, value);
    }

    /// Stores the first `lanes`. Without a fast masked store, they go through the stack one by one.
    fn store_tail(&self, element: ElementType, to: Access, value: Value, lanes: Value) {
        let b = self.b;
        if self.machine.has_masked_store
            && (element.bytes() >= 4 || to.index.is_none_or(|(index, _)| !b.ty(index).vector))
        {
            return scalar::store(
                b,
                element,
                Access { active: Active::Where(self.lane_mask(0)), ..to },
                b.splat(value),
            );
        }
        let spare = self.memory.spare();
        let size = element.bytes() as u8;
        let positions = to.index.filter(|&(index, _)| b.ty(index).vector);
        let [values, offsets] = [0, 8 * b.lanes as i32].map(|offset| Access::at(spare, offset));
        scalar::store(b, element, values, b.splat(value));
        positions.inspect(|&(positions, _)| b.store(offsets, positions));
        b.repeat((b.index(0), lanes, 1), |lane| {
            let one = scalar::load_in_order(b, element, false, Access { index: Some((lane, size)), ..values });
            let to = match positions {
                Some((_, scale)) => {
                    let position = b.load_in_order(Lane::I32.scalar(), Access { index: Some((lane, 4)), ..offsets });
                    Access { index: Some((b.convert(position, Lane::I64, true), scale)), ..to }
                }
                None => Access { base: b.add(to.base, b.mul(lane, b.index(size))), ..to },
            };
            scalar::store(b, element, to, one);
        });
    }

    /// Stores the instances along a short axis together, once the last is there, as whole vectors.
    fn store_alternating(&mut self, store: &Store, instance: UnrollIndex, value: Value) -> Option<()> {
        let b = self.b;
        let element = self.nest[store.value].element;
        let axis = alternating_axis(self.nest, store, self.tile.vector?)?;
        let ways = self.nest.axes[axis].extent;
        let first = self.first_along(instance, axis);
        if self.spans[axis].length != ways || self.tail_lanes().is_some() {
            return None;
        }
        let number = self.nest.stores.iter().position(|other| std::ptr::eq(other, store))?;
        let waiting = self.waiting.entry((number, first)).or_default();
        waiting.push(b.splat(value));
        if waiting.len() < ways {
            return Some(());
        }
        let vectors = std::mem::take(waiting);
        let parts = self.parts(&store.to.at, first);
        self.memory.stored(store.to.slot).inspect(|(stored, buffer)| stored.borrow_mut().forget(*buffer));
        let size = element.bytes() as i64;
        let address = self.address(self.memory.pointer(store.to.slot), &parts.terms, parts.constant, size, true);
        if size < 4 {
            // Narrow neighbours make one wider lane.
            let bits = 8 * size;
            let placed = |(way, &part): (i64, &Value)| {
                b.shl(b.and(part, b.integer(part, (1 << bits) - 1)), b.integer(part, bits * way))
            };
            let joined = (0..).zip(&vectors).map(placed).reduce(|low, high| b.or(low, high))?;
            let wider = ElementType::integer(false, bits as usize * ways)?;
            scalar::store(
                b,
                wider,
                Access { active: self.first_lanes(self.active_lanes(instance)), ..address },
                joined,
            );
            return Some(());
        }
        let span = self.active_lanes(instance) * ways;
        for start in (0..span).step_by(b.lanes) {
            let merge = |found, way: usize| {
                b.shuffle(found, vectors[way], |lane| match (start + lane) / ways {
                    source if (start + lane) % ways == way => b.lanes + source,
                    source if way == 1 => source,
                    _ => lane,
                })
            };
            let to =
                Access { offset: address.offset + 4 * start as i32, active: self.first_lanes(span - start), ..address };
            scalar::store(b, element, to, (1..ways).fold(vectors[0], merge));
        }
        Some(())
    }
}
