//! Run-time sizes in a nest. Its axes have static extents, and *limits* say how much of each runs.
//!
//! A limit is on an index rather than on an axis, so that it survives changes of axes: `i < n` becomes `64*p + j < n`
//! when `i` is split into panels. It is exact, so what holds within it needs no guard.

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
        let is_sized = |expr: &Expr| {
            matches!(expr, Expr::Size(_) | Expr::Scaled(..) | Expr::SizedQuotient(..) | Expr::SizedRemainder(..))
        };
        index.atoms().any(|atom| is_sized(&self[atom].expr))
    }

    pub fn limits_on(&self, axis: usize) -> impl Iterator<Item = &Limit> {
        self.domain.iter().filter(move |limit| self.factor(&limit.index, axis) != 0)
    }

    /// How many points of an axis run, if that is the same wherever the other axes are.
    pub fn length(&self, axis: usize) -> Option<Size> {
        self.limits_on(axis).try_fold(Size::from(self.axes[axis].extent), |length, Limit { index, size }| {
            let is_own = index.terms.len() == 1 && index.terms[0].1 == 1;
            is_own.then(|| length.min((size - index.constant).max(0)))
        })
    }

    /// The fewest points of an axis that run in any call, as far as that is known.
    pub fn least_points(&self, axis: usize) -> usize {
        self.length(axis).map_or(self.axes[axis].extent, |length| length.bounds().0.max(1) as usize)
    }

    /// Whether the limits allow these axes to be [flattened](Self::flattened).
    pub fn can_flatten(&self, merged: &[usize]) -> bool {
        let is_outermost = |limit: &Limit| self.factor(&limit.index, merged[0]) == 1;
        if merged[1..].iter().all(|&axis| !has(self.limited(), axis)) {
            return self.limits_on(merged[0]).all(is_outermost);
        }
        self.limits_on(merged[0]).all(|limit| is_outermost(limit) && self.axes_of_limit(limit).len() == 1)
            && merged[1..].iter().all(|&axis| self.length(axis).is_some_and(|length| length.capacity() > 0))
    }

    /// Merges parallel axes into one, in the place of the last, at the price of divisions.
    ///
    /// The points that run stay adjacent: `i < m` and `j < n` become `k < m*n`, with `i = k / n` and `j = k % n`.
    pub fn flattened(mut self, merged: &[usize]) -> Nest {
        let (outermost, inner) = (merged[0], &merged[1..]);
        let lengths: Vec<Size> = inner.iter().map(|&axis| self.length(axis).expect("it can be flattened")).collect();
        let row: Size = lengths.iter().product();
        let is_merged = |limit: &Limit| merged.iter().any(|&axis| self.factor(&limit.index, axis) != 0);
        let (limits, others): (Vec<_>, _) = self.domain.iter().cloned().partition(is_merged);
        if row.is_constant() && inner.iter().all(|&axis| !has(self.limited(), axis)) {
            self.extend_limits(merged);
            return self.with_one_axis(merged, |b, whole| {
                b.coordinates(whole, &merged.iter().map(|&axis| self.axes[axis].extent).collect::<Vec<_>>())
            });
        }
        let own = Index::of(self.axis_atom(outermost));
        let extent = self.axes[outermost].extent;
        let outer_limits = limits.iter().filter(|limit| self.factor(&limit.index, outermost) != 0);
        let outer_limits: Vec<_> = outer_limits.map(|limit| (limit.index.clone() - &own, &limit.size)).collect();
        // Those limits lose the merged axis, and go last. They are always kept, and are restated below.
        self.domain = others;
        self.domain.extend(outer_limits.iter().map(|(rest, _)| Limit { index: rest.clone(), size: i64::MIN.into() }));
        let nest = self.with_one_axis(merged, |b, mut position| {
            let mut coordinates = Vec::new();
            for (place, length) in lengths.iter().enumerate().rev() {
                let outer = merged[..=place].iter().map(|&axis| self.axes[axis].extent).product();
                let (quotient, remainder) = b.divide_sized(&position, length, outer);
                coordinates.push(remainder);
                position = quotient;
            }
            [position].into_iter().chain(coordinates.into_iter().rev()).collect()
        });
        let last = merged[merged.len() - 1];
        let flat = last - merged.iter().filter(|&&axis| axis < last).count();
        let mut b = NestBuilder::continuing(nest);
        let rests = b.take_last_limits(outer_limits.len());
        let whole = Index::of(b.intern(Expr::Axis(flat), ElementType::I64));
        for (rest, (_, size)) in rests.into_iter().zip(outer_limits) {
            let before = b.scaled(&(rest.index.clone() + -rest.index.constant), &row);
            b.limit(before + &whole, (size - rest.index.constant).max(0) * &row);
        }
        b.limit(whole, &row * extent);
        b.finish()
    }

    /// The nest with one axis for `merged`, of which `split` gives the coordinates.
    fn with_one_axis(&self, merged: &[usize], split: impl Fn(&mut NestBuilder, Index) -> Vec<Index>) -> Nest {
        self.substitute(|b| {
            let mut images = vec![Index::default(); self.axes.len()];
            for (number, axis) in self.axes.iter().enumerate() {
                if Some(&number) == merged.last() {
                    let whole = b.axis(merged.iter().map(|&axis| self.axes[axis].extent).product(), Role::Parallel);
                    merged.iter().zip(split(b, whole)).for_each(|(&axis, index)| images[axis] = index);
                } else if !merged.contains(&number) {
                    images[number] = b.axis(axis.extent, axis.role);
                }
            }
            images
        })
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
            // A formula can be negative for sizes that a guard rules out, which a position's range must not show.
            (Some(factor), _) => self.size(&(size.clone().max(0) * factor)),
            _ => Index::of(self.intern(Expr::Scaled(index.clone(), size.clone()), ElementType::I64)),
        }
    }

    /// The quotient, which is known to be below `extent`, and the remainder.
    pub fn divide_sized(&mut self, dividend: &Index, size: &Size, extent: usize) -> (Index, Index) {
        let atoms = [
            Expr::SizedQuotient(dividend.clone(), size.clone(), extent as i64),
            Expr::SizedRemainder(dividend.clone(), size.clone()),
        ];
        atoms.map(|atom| Index::of(self.intern(atom, ElementType::I64))).into()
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
