//! Builds a nest, sharing equal nodes and deciding the guards that ranges decide.

use std::ops::Deref;

use luffer_hlo::{BinaryOp, ElementType, Size};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::*;
use crate::scalar::Scalars;

#[derive(Default)]
pub struct NestBuilder {
    nest: Nest,
    known: FxHashMap<(Expr, ElementType), Id>,
}

impl Deref for NestBuilder {
    type Target = Nest;

    fn deref(&self) -> &Nest {
        &self.nest
    }
}

impl NestBuilder {
    /// A new axis, unless it has only one point.
    pub fn axis(&mut self, extent: usize, role: Role) -> Index {
        if extent == 1 {
            return Index::default();
        }
        self.nest.axes.push(Axis { extent, role });
        Index::of(self.intern(Expr::Axis(self.axes.len() - 1), ElementType::I64))
    }

    /// A builder that adds to a finished nest.
    pub(super) fn continuing(nest: Nest) -> Self {
        let known = nest.ids().map(|id| ((nest[id].expr.clone(), nest[id].element), id)).collect();
        Self { nest, known }
    }

    pub(super) fn take_last_limits(&mut self, count: usize) -> Vec<Limit> {
        self.nest.domain.split_off(self.nest.domain.len() - count)
    }

    /// Keeps the nest to the points where `index < size`.
    pub fn limit(&mut self, index: Index, size: Size) {
        if self.range(&index).1 >= size.bounds().0 {
            self.nest.domain.push(Limit { index, size });
        }
    }

    pub fn intern(&mut self, expr: Expr, element: ElementType) -> Id {
        let nest = &mut self.nest;
        *self.known.entry((expr, element)).or_insert_with_key(|(expr, _)| {
            let outer = || nest.axis_set(Role::Parallel) | nest.axis_set(Role::Block);
            let axes = match expr {
                Expr::Axis(axis) => 1 << axis,
                Expr::Running(_) => outer() | nest.axis_set(Role::Reduction),
                Expr::Total(_) => outer(),
                _ => expr.operands().iter().fold(0, |axes, &operand| axes | nest[operand].axes),
            };
            nest.nodes.push(Node { expr: expr.clone(), element, axes });
            Id(nest.nodes.len() as u32 - 1)
        })
    }

    pub fn truth(&self, id: Id) -> Option<bool> {
        if let Expr::Constant(bits) = self[id].expr { Some(bits != 0) } else { None }
    }

    pub fn within(&mut self, index: &Index, limit: usize) -> Id {
        match self.range(index) {
            (least, greatest) if least >= 0 && greatest < limit as i64 => self.constant(ElementType::Bool, 1),
            (least, greatest) if greatest < 0 || least >= limit as i64 || limit == 0 => {
                self.constant(ElementType::Bool, 0)
            }
            _ => self.intern(Expr::Within(index.clone(), limit as i64), ElementType::Bool),
        }
    }

    /// The index that an integer value gives when it is clamped.
    pub fn clamped(&mut self, value: Id, low: i64, high: i64) -> Index {
        match self[value].expr {
            _ if low == high => low.into(),
            Expr::Number(ref index)
                if self.has_size(index) && low <= self.range(index).0 && self.range(index).1 <= high =>
            {
                index.clone()
            }
            Expr::Constant(bits) if self[value].element.is_signed() => (bits as i64).clamp(low, high).into(),
            Expr::Constant(bits) => (bits.min(high as u64) as i64).max(low).into(),
            _ => Index::of(self.intern(Expr::Clamped(value, low, high), ElementType::I64)),
        }
    }

    /// The value of an index, as an integer of 32 or 64 bits.
    pub fn number(&mut self, index: &Index, element: ElementType) -> Id {
        match index.as_constant() {
            Some(known) => self.constant(element, known as u64),
            None => self.intern(Expr::Number(index.clone()), element),
        }
    }

    pub fn load(&mut self, element: ElementType, access: Access) -> Id {
        match access.guard.map(|guard| self.truth(guard)) {
            Some(Some(false)) => self.constant(element, 0),
            Some(Some(true)) => self.intern(Expr::Load(Access { guard: None, ..access }), element),
            _ => self.intern(Expr::Load(access), element),
        }
    }

    pub fn store(&mut self, mut to: Access, value: Id, stepwise: bool) {
        let known = to.guard.and_then(|guard| self.truth(guard));
        to.guard = to.guard.filter(|_| known.is_none());
        if known != Some(false) {
            self.nest.stores.push(Store { to, value, stepwise });
        }
    }

    pub fn op(&mut self, op: ScalarOp, element: ElementType, operands: &[Id]) -> Id {
        let is_and = op == ScalarOp::Binary(BinaryOp::And) && element == ElementType::Bool;
        match (op, operands) {
            (ScalarOp::Convert | ScalarOp::Bitcast, &[x]) if self[x].element == element => return x,
            (ScalarOp::Convert, &[x]) if self[x].expr == Expr::Constant(0) => return self.constant(element, 0),
            (ScalarOp::Select, &[condition, on_true, on_false]) => {
                // A guarded load is zero already.
                let guard = if let Expr::Load(access) = &self[on_true].expr { access.guard } else { None };
                let is_masked = guard.is_some_and(|guard| self.implies(guard, condition));
                match self.truth(condition) {
                    Some(false) => return on_false,
                    None if !(is_masked && self[on_false].expr == Expr::Constant(0)) => {}
                    _ => return on_true,
                }
            }
            (_, &[x, y]) if is_and => match (self.truth(x), self.truth(y)) {
                (Some(true), _) | (_, Some(false)) => return y,
                (Some(false), _) | (_, Some(true)) => return x,
                _ => {}
            },
            _ => {}
        }
        self.intern(Expr::Apply(op, SmallVec::from_slice(operands)), element)
    }

    /// Whether `guard` is `condition`, or has had more conditions added to it.
    fn implies(&self, guard: Id, condition: Id) -> bool {
        let earlier = |&guard: &Id| match &self[guard].expr {
            Expr::Apply(ScalarOp::Binary(BinaryOp::And), operands) => Some(operands[0]),
            _ => None,
        };
        std::iter::successors(Some(guard), earlier).any(|guard| guard == condition)
    }

    pub fn and(&mut self, x: Id, y: Id) -> Id {
        self.op(ScalarOp::Binary(BinaryOp::And), ElementType::Bool, &[x, y])
    }

    pub fn select(&mut self, condition: Id, on_true: Id, on_false: Id) -> Id {
        self.op(ScalarOp::Select, self[on_true].element, &[condition, on_true, on_false])
    }

    /// The accumulators within a step. Every axis must exist by now.
    pub fn running(&mut self, initial: &[Id]) -> Vec<Id> {
        initial.iter().enumerate().map(|(number, &id)| self.intern(Expr::Running(number), self[id].element)).collect()
    }

    /// Completes the nest's one reduction, and gives its totals.
    pub fn reduce(&mut self, initial: &[Id], next: &[Id], combiner: Option<BinaryOp>) -> Vec<Id> {
        assert!(self.accumulators.is_empty(), "fusion gives a nest one reduction");
        self.nest.accumulators =
            initial.iter().zip(next).map(|(&initial, &next)| Accumulator { initial, next }).collect();
        self.nest.combiner = combiner;
        initial.iter().enumerate().map(|(number, &id)| self.intern(Expr::Total(number), self[id].element)).collect()
    }

    pub fn sum_like_blas(&mut self) {
        self.nest.sums_like_blas = true;
    }

    pub fn decode_factors(&mut self, factors: [Id; 2]) {
        self.nest.decoded = Some(factors);
    }

    /// The nest, without the nodes that nothing needs.
    pub fn finish(self) -> Nest {
        let mut nest = self.nest;
        let carried = nest.accumulators.iter().flat_map(|accumulator| [accumulator.initial, accumulator.next]);
        let limited = nest.domain.iter().flat_map(|limit| limit.index.atoms());
        let needed = nest.needed_by(
            nest.stores
                .iter()
                .flat_map(Store::operands)
                .chain(carried)
                .chain(limited)
                .chain(nest.decoded.into_iter().flatten()),
        );
        if !needed.contains(&false) {
            return nest;
        }
        let number = |count: &mut u32, &keep: &bool| Some(std::mem::replace(count, *count + u32::from(keep)));
        let numbers: Vec<u32> = needed.iter().scan(0, number).collect();
        let renumber = |id: &mut Id| id.0 = numbers[id.index()];
        let renumber_index = |index: &mut Index| index.terms.iter_mut().for_each(|(atom, _)| renumber(atom));
        let renumber_access = |access: &mut Access| {
            renumber_index(&mut access.at);
            access.guard.iter_mut().for_each(renumber);
        };
        let mut keep = needed.iter();
        nest.nodes.retain(|_| keep.next() == Some(&true));
        for node in &mut nest.nodes {
            match &mut node.expr {
                Expr::Quotient(index, _) | Expr::Remainder(index, _) | Expr::Number(index) | Expr::Within(index, _) => {
                    renumber_index(index)
                }
                Expr::Scaled(index, _) | Expr::SizedQuotient(index, ..) | Expr::SizedRemainder(index, _) => {
                    renumber_index(index)
                }
                Expr::Clamped(value, ..) => renumber(value),
                Expr::Load(access) => renumber_access(access),
                Expr::Apply(_, operands) => operands.iter_mut().for_each(renumber),
                Expr::Axis(_) | Expr::Size(_) | Expr::Constant(_) | Expr::Running(_) | Expr::Total(_) => {}
            }
        }
        for Accumulator { initial, next } in &mut nest.accumulators {
            [initial, next].into_iter().for_each(renumber);
        }
        nest.decoded.iter_mut().flatten().for_each(renumber);
        nest.domain.iter_mut().for_each(|limit| renumber_index(&mut limit.index));
        for store in &mut nest.stores {
            renumber_access(&mut store.to);
            renumber(&mut store.value);
        }
        nest
    }
}

impl Scalars for NestBuilder {
    type Value = Id;

    fn constant(&mut self, element: ElementType, bits: u64) -> Id {
        self.intern(Expr::Constant(bits), element)
    }

    fn apply(&mut self, op: ScalarOp, _: ElementType, to: ElementType, operands: &[Id]) -> Id {
        self.op(op, to, operands)
    }
}

impl Nest {
    /// The same work over other axes. `replace` makes those, and gives the index that each old axis becomes.
    pub fn substitute(&self, replace: impl FnOnce(&mut NestBuilder) -> Vec<Index>) -> Nest {
        let mut b = NestBuilder::default();
        b.known.reserve(self.nodes.len() + 4);
        let axes = replace(&mut b);
        // An atom becomes an index, and any other node the one atom of its entry.
        let mut images: Vec<Index> = Vec::with_capacity(self.nodes.len());
        let id = |images: &[Index], old: Id| images[old.index()].terms[0].0;
        let index = |b: &mut NestBuilder, images: &[Index], old: &Index| {
            let mut new = Index::from(old.constant);
            old.terms.iter().for_each(|&(atom, factor)| new.add_scaled(&images[atom.index()], factor));
            b.recombine(new)
        };
        let access = |b: &mut NestBuilder, images: &[Index], old: &Access| Access {
            slot: old.slot,
            at: index(b, images, &old.at),
            guard: old.guard.map(|guard| id(images, guard)),
        };
        for Node { expr, element, .. } in &self.nodes {
            let inner = expr.index().filter(|_| !matches!(expr, Expr::Load(_)));
            let inner = inner.map(|old| index(&mut b, &images, old)).unwrap_or_default();
            images.push(match expr {
                Expr::Axis(axis) => axes[*axis].clone(),
                Expr::Quotient(_, divisor) => b.divide(&inner, *divisor).0,
                Expr::Remainder(_, divisor) => b.divide(&inner, *divisor).1,
                Expr::Clamped(value, low, high) => b.clamped(id(&images, *value), *low, *high),
                Expr::Size(size) => b.size(size),
                Expr::Scaled(_, size) => b.scaled(&inner, size),
                Expr::SizedQuotient(_, size, extent) => b.divide_sized(&inner, size, *extent as usize).0,
                Expr::SizedRemainder(_, size) => b.divide_sized(&inner, size, 1).1,
                Expr::Number(_) => Index::of(b.number(&inner, *element)),
                Expr::Within(_, limit) => Index::of(b.within(&inner, *limit as usize)),
                Expr::Load(old) => {
                    let new = access(&mut b, &images, old);
                    Index::of(b.load(*element, new))
                }
                Expr::Apply(op, operands) => {
                    let operands: SmallVec<[Id; 3]> = operands.iter().map(|&old| id(&images, old)).collect();
                    Index::of(b.op(*op, *element, &operands))
                }
                Expr::Constant(_) | Expr::Running(_) | Expr::Total(_) => Index::of(b.intern(expr.clone(), *element)),
            });
        }
        let carry = |old: &Accumulator| Accumulator { initial: id(&images, old.initial), next: id(&images, old.next) };
        b.nest.accumulators = self.accumulators.iter().map(carry).collect();
        b.nest.combiner = self.combiner;
        b.nest.sums_like_blas = self.sums_like_blas;
        b.nest.decoded = self.decoded.map(|factors| factors.map(|factor| id(&images, factor)));
        for Limit { index: old, size } in &self.domain {
            let new = index(&mut b, &images, old);
            b.limit(new, size.clone());
        }
        for store in &self.stores {
            let to = access(&mut b, &images, &store.to);
            b.store(to, id(&images, store.value), store.stepwise);
        }
        b.finish()
    }
}
