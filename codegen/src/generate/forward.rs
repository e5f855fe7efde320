//! What a serial kernel has just stored at fixed places, so that the next nest takes it from a register.
//!
//! The stores themselves stay, off the critical path. Memory is therefore always right, and anything may be forgotten.

use luffer_hlo::ElementType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::{BufferId, Flow};
use crate::kernel::{Builder, Value};
use crate::loops::Expr;
use crate::schedule::Part;

/// The most elements of a loop variable that stays in registers, and of a vector that is put together from scalars.
const MAX_SCALARS: usize = 8;
/// The most that is remembered of one buffer.
const MAX_ENTRIES: usize = 32;

/// Neighbouring elements: one in a scalar, or the first lanes of a vector.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Run {
    pub element: ElementType,
    pub first: i64,
    pub count: usize,
}

impl Run {
    pub fn one(element: ElementType, position: i64) -> Self {
        Self { element, first: position, count: 1 }
    }

    fn overlaps(self, other: Self) -> bool {
        self.first < other.first + other.count as i64 && other.first < self.first + self.count as i64
    }
}

#[derive(Default)]
pub(super) struct Stored(FxHashMap<BufferId, Vec<(Run, Value)>>);

impl Stored {
    pub fn forget(&mut self, buffer: BufferId) {
        self.0.remove(&buffer);
    }

    pub fn remember(&mut self, buffer: BufferId, run: Run, value: Value) {
        let entries = self.0.entry(buffer).or_default();
        entries.retain(|&(old, _)| old.element == run.element && !old.overlaps(run));
        if entries.len() < MAX_ENTRIES {
            entries.push((run, value));
        }
    }

    /// A scalar for one element, and a vector for more.
    pub fn recall(&self, b: &Builder, buffer: BufferId, run: Run) -> Option<Value> {
        let &(found, value) =
            self.0.get(&buffer)?.iter().find(|(old, _)| old.element == run.element && old.overlaps(run))?;
        match run.count {
            _ if run.element == ElementType::Bool => {
                (found == run && b.ty(value).vector == (run.count > 1)).then_some(value)
            }
            1 => Some(b.extract(value, (run.first - found.first) as usize)),
            _ if found == run => Some(b.splat(value)),
            2..=MAX_SCALARS => {
                let scalar = |lane: usize| self.recall(b, buffer, Run::one(run.element, run.first + lane as i64));
                let scalars: Vec<Value> = (0..run.count).map(scalar).collect::<Option<_>>()?;
                Some(b.assemble(run.count, |lane| scalars[lane]))
            }
            _ => None,
        }
    }
}

/// The elements that one iteration of a loop leaves for the next, as far as they are written one by one.
pub(super) fn carried(flow: &Flow<Part>) -> Vec<(BufferId, Run)> {
    let mut seen = FxHashSet::default();
    let mut incoming = FxHashSet::default();
    let mut cells = Vec::new();
    flow.for_each_step(|Part { nest, slots, .. }| {
        incoming.extend(nest.loads().map(|(access, _)| slots[access.slot]).filter(|&buffer| seen.insert(buffer)));
        for store in &nest.stores {
            let buffer = slots[store.to.slot];
            let (least, greatest) = nest.range(&store.to.at);
            let is_fixed =
                store.to.guard.is_none() && store.to.at.atoms().all(|atom| matches!(nest[atom].expr, Expr::Axis(_)));
            seen.insert(buffer);
            if incoming.contains(&buffer)
                && is_fixed
                && greatest < MAX_SCALARS as i64
                && super::tile::is_tiny(nest)
                && nest.domain.is_empty()
            {
                let written =
                    (least..=greatest).map(|position| (buffer, Run::one(nest[store.value].element, position)));
                cells.extend(written.filter(|cell| !cells.contains(cell)).collect::<Vec<_>>());
            }
        }
    });
    cells.truncate(2 * MAX_SCALARS);
    cells
}
