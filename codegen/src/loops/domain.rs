//! Run-time sizes in a nest. Its axes have static extents, and *limits* say how much of each runs.
//!
//! A limit is on an index rather than on an axis, so that it survives changes of axes: `i < n` becomes `64*p + j < n` when
//! `i` is split into panels. It is exact, so what holds within it needs no guard.

use luffer_hlo::{ElementType, Size};

use super::*;
use crate::scalar::Scalars;

/// `index < size`. The index has positive factors, and its atoms are axes or vary along the block axis alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    pub index: Index,
    pub size: Size,
}

impl Nest {
    /// The factor of an axis's own term.
    pub fn factor(&self, index: &Index, axis: usize) -> i64 {
        index.terms.iter().find(|(atom, _)| self[*atom].expr == Expr::Axis(axis)).map_or(0, |term| term.1)
    }

    /// The axes that may stop short of their extents.
    pub fn limited(&self) -> AxisSet {
        self.domain.iter().fold(0, |axes, limit| axes | self.axes_of(&limit.index)) & !self.axis_set(Role::Block)
    }

    /// The axes of a limit, from the longest step to the shortest.
    pub fn axes_of_limit(&self, limit: &Limit) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..self.axes.len()).filter(|&axis| self.factor(&limit.index, axis) != 0).collect();
        axes.retain(|&axis| self.axes[axis].role != Role::Block);
        axes.sort_by_key(|&axis| std::cmp::Reverse(self.factor(&limit.index, axis)));
        axes
    }

    /// Whether an index depends on a run-time size.
    pub fn has_size(&self, index: &Index) -> bool {
        index.atoms().any(|atom| matches!(self[atom].expr, Expr::Size(_) | Expr::Scaled(..)))
    }

    /// Whether the limits allow `inner` to be merged into `outer`.
    pub(super) fn limits_continue(&self, outer: usize, inner: usize) -> bool {
        self.domain.iter().all(|limit| match [outer, inner].map(|axis| self.factor(&limit.index, axis)) {
            [1, 0] => true,
            [outer, factor] => outer == factor * self.axes[inner].extent as i64,
        })
    }

    /// Restates the limits over axes that are about to be merged: `i < n` as `8*i + j < 8*n`.
    pub(super) fn extend_limits(&mut self, run: &[usize]) {
        for (&outer, &inner) in run.iter().zip(&run[1..]) {
            for number in 0..self.domain.len() {
                let Limit { index, size } = &self.domain[number];
                if [outer, inner].map(|axis| self.factor(index, axis)) == [1, 0] {
                    let extent = self.axes[inner].extent as i64;
                    let (index, size) = (index * extent, size * extent);
                    self.domain[number] = Limit { index: index + &Index::of(self.axis_atom(inner)), size };
                }
            }
        }
    }

    fn axis_atom(&mut self, axis: usize) -> Id {
        let found = self.ids().find(|&id| self[id].expr == Expr::Axis(axis));
        found.unwrap_or_else(|| {
            self.nodes.push(Node { expr: Expr::Axis(axis), element: ElementType::I64, axes: 1 << axis });
            Id(self.nodes.len() as u32 - 1)
        })
    }

    /// The greatest value of an index within the limits that are on single axes.
    fn greatest(&self, index: &Index) -> Size {
        let term = |&(atom, factor): &(Id, i64)| {
            let own = Index::of(atom);
            let (least, greatest) = self.range(&own);
            let bound = match &self[atom].expr {
                Expr::Size(size) => size.clone(),
                _ if factor < 0 => least.into(),
                Expr::Quotient(dividend, divisor) => self.greatest(dividend).div_floor(*divisor),
                _ => {
                    self.domain.iter().find(|limit| limit.index == own).map_or(greatest.into(), |limit| &limit.size - 1)
                }
            };
            bound * factor
        };
        index.terms.iter().map(term).sum::<Size>() + index.constant
    }
}

impl NestBuilder {
    /// A new axis of a size that may be a run-time one.
    pub fn sized_axis(&mut self, size: &Size, role: Role) -> Index {
        let index = self.axis(size.capacity(), role);
        self.limit(index.clone(), size.clone());
        index
    }

    pub fn size(&mut self, size: &Size) -> Index {
        let variable = size - size.constant_term();
        let index = if size.is_constant() {
            Index::default()
        } else {
            Index::of(self.intern(Expr::Size(variable), ElementType::I64))
        };
        index + size.constant_term()
    }

    pub fn scaled(&mut self, index: &Index, size: &Size) -> Index {
        match (index.as_constant(), size.as_constant()) {
            (_, Some(factor)) => index * factor,
            (Some(factor), _) => self.size(&(size * factor)),
            _ => Index::of(self.intern(Expr::Scaled(index.clone(), size.clone()), ElementType::I64)),
        }
    }

    /// Whether `index < size`.
    pub fn below(&mut self, index: &Index, size: &Size) -> Id {
        if (size - self.greatest(index)).bounds().0 > 0 {
            return self.constant(ElementType::Bool, 1);
        }
        let room = self.size(size) - index + -1;
        self.within(&room, self.range(&room).1.saturating_add(1).max(0) as usize)
    }
}
