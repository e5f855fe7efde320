//! Loops that end at a run-time size.
//!
//! Whole tiles run as they would for a fixed size. The *tail* that is left runs one point, or one masked vector, at a
//! time. Rows of a tile need no tail if there are enough of them, since the last tile can step back to stay whole.

use luffer_hlo::Size;
use luffer_hlo::size::{Arithmetic, Symbol};

use super::nest::Emitter;
use super::values::quotient;
use crate::kernel::{Access, Builder, Condition, Lane, Value};
use crate::loops::{Expr, Index, Limit, Role, has};

/// Computes sizes from the table of symbols.
struct Symbols<'a> {
    b: &'a Builder,
    table: Value,
}

impl Arithmetic for Symbols<'_> {
    type Value = Value;

    fn constant(&mut self, value: i64) -> Value {
        self.b.index(value)
    }

    fn symbol(&mut self, symbol: Symbol) -> Value {
        self.b.load(Lane::I64.scalar(), Access::at(self.table, 8 * symbol.index as i32))
    }

    fn add(&mut self, x: Value, y: Value) -> Value {
        self.b.add(x, y)
    }

    fn mul(&mut self, x: Value, y: Value) -> Value {
        self.b.mul(x, y)
    }

    fn div(&mut self, x: Value, divisor: i64) -> Value {
        quotient(self.b, x, divisor as usize, usize::MAX)
    }

    fn min(&mut self, x: Value, y: Value) -> Value {
        self.b.min(x, y)
    }

    fn max(&mut self, x: Value, y: Value) -> Value {
        self.b.max(x, y)
    }
}

impl Emitter<'_> {
    pub fn size(&self, size: &Size) -> Value {
        size.interpret(&mut Symbols { b: self.b, table: self.memory.sizes() })
    }

    /// How far a limit's index is below its size where the loops are now, and at the start of the `rewound` ones.
    fn room(&mut self, Limit { index, size }: &Limit, is_rewound: impl Fn(usize) -> bool) -> Value {
        let is_kept = |&(atom, _): &(_, i64)| !matches!(self.nest[atom].expr, Expr::Axis(axis) if is_rewound(axis));
        let rest = Index { terms: index.terms.iter().copied().filter(is_kept).collect(), constant: index.constant };
        self.known.clear();
        let position = self.index(&rest, 0);
        self.known.clear();
        self.b.sub(self.size(size), position)
    }

    /// Whether the nest has any point. No load may be hoisted out of a loop that has none.
    pub fn has_points(&mut self) -> Value {
        let nest = self.nest;
        let mut holds = self.b.boolean(true);
        for limit in &nest.domain {
            let axes = nest.axes_of(&limit.index);
            let is_sure = axes & nest.axis_set(Role::Block) == 0 && limit.index.constant < limit.size.bounds().0;
            if !is_sure && axes & nest.axis_set(Role::Reduction) == 0 {
                let room = self.room(limit, |axis| nest.axes[axis].role != Role::Block);
                holds = self.b.and(holds, self.b.compare(Condition::Lt, self.b.index(0), room));
            }
        }
        holds
    }

    /// How many points of an axis run, if it has a limit. The loops over the `rewound` axes have not begun.
    pub fn points_along(&mut self, axis: usize, rewound: &[usize]) -> Option<Value> {
        let b = self.b;
        let nest = self.nest;
        if !has(nest.limited(), axis) {
            return None;
        }
        let mut points = b.index(nest.axes[axis].extent);
        for limit in &nest.domain {
            let factor = nest.factor(&limit.index, axis) as usize;
            if factor > 0 {
                let room = b.max(self.room(limit, |other| other == axis || rewound.contains(&other)), b.index(0));
                let rounded_up = b.add(room, b.index(factor - 1));
                points = b.min(quotient(b, rounded_up, factor, limit.size.capacity() + factor), points);
            }
        }
        Some(points)
    }

    /// Where the whole tiles among so many points end.
    pub fn whole_tiles_end(&self, axis: usize, points: Value) -> Value {
        let b = self.b;
        let extent = self.nest.axes[axis].extent;
        let step = self.tile.step(axis, b.lanes);
        if extent < step { b.index(0) } else { b.mul(quotient(b, points, step, extent), b.index(step)) }
    }

    /// Whether the points along an axis always make whole tiles.
    pub fn fills_tiles(&self, axis: usize) -> bool {
        let step = self.tile.step(axis, self.b.lanes) as i64;
        let divides = |Limit { index, size }: &Limit| {
            let is_multiple = |&(atom, factor): &(_, i64)| match self.nest[atom].expr == Expr::Axis(axis) {
                true => factor == 1,
                false => factor % step == 0,
            };
            index.terms.iter().all(is_multiple) && (size - index.constant).div_exact(&step.into()).is_some()
        };
        step == 1 || self.nest.axes[axis].extent as i64 % step == 0 && self.nest.limits_on(axis).all(divides)
    }

    /// Whether there is always a whole tile along an axis.
    pub fn has_whole_tile(&self, axis: usize) -> bool {
        let step = self.tile.step(axis, self.b.lanes) as i64;
        let is_roomy = |Limit { index, size }: &Limit| {
            index.terms.len() == 1 && index.constant + (step - 1) * index.terms[0].1 < size.bounds().0
        };
        self.nest.axes[axis].extent as i64 >= step && self.nest.limits_on(axis).all(is_roomy)
    }
}
