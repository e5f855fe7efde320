//! Changes of axes that keep a nest's meaning: splitting, cutting into pieces and merging.

use std::cmp::Reverse;
use std::ops::Range;

use super::*;

/// Beyond this many pieces, guards and divisions stay in the loops. A padded image has nine.
const MAX_PIECES: usize = 12;

impl Nest {
    /// The nest with `axis` replaced by what `replace` makes, in its place among the others.
    fn replace_axis(&self, axis: usize, replace: impl Fn(&mut NestBuilder) -> Index) -> Nest {
        self.substitute(|b| {
            let image =
                |(number, old): (usize, &Axis)| if number == axis { replace(b) } else { b.axis(old.extent, old.role) };
            self.axes.iter().enumerate().map(image).collect()
        })
    }

    /// Splits `axis` in two: the inner one has `inner` points, which divide the whole, and the outer one has `role`.
    pub fn split(&self, axis: usize, inner: usize, role: Role) -> Nest {
        let old = self.axes[axis];
        self.replace_axis(axis, |b| &b.axis(old.extent / inner, role) * inner as i64 + &b.axis(inner, old.role))
    }

    /// The part of the nest where a parallel axis is in `range`.
    pub fn restrict(&self, axis: usize, range: Range<usize>) -> Nest {
        self.replace_axis(axis, |b| b.axis(range.len(), Role::Parallel) + range.start as i64)
    }

    /// Each axis that a division cuts through, with the number of its points that make one unit of the quotient.
    fn divided_axes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.nodes.iter().filter_map(|node| {
            let (Expr::Quotient(dividend, divisor) | Expr::Remainder(dividend, divisor)) = &node.expr else {
                return None;
            };
            let &(atom, factor) = dividend.terms.iter().max_by_key(|(_, factor)| factor.unsigned_abs())?;
            let Expr::Axis(axis) = self[atom].expr else { return None };
            let (least, greatest) = self.range(&(dividend.clone() - &(&Index::of(atom) * factor)));
            let period = (divisor / factor).unsigned_abs() as usize;
            let Axis { extent, role } = self.axes[axis];
            let separates = divisor % factor == 0 && greatest.abs_diff(least) < factor.unsigned_abs();
            (separates && role != Role::Block && (2..extent).contains(&period)).then_some((axis, period))
        })
    }

    /// Splits axes until no division that an even split would remove is left.
    pub fn without_divisions(mut self) -> Nest {
        loop {
            let even = self.divided_axes().find(|&(axis, period)| self.axes[axis].extent.is_multiple_of(period));
            let Some((axis, period)) = even else { return self };
            self = self.split(axis, period, self.axes[axis].role);
        }
    }

    /// A point of a parallel axis from which on the guard `0 <= index < limit` is known to hold, or to fail.
    fn guard_boundary(&self, guard: &Node) -> Option<(usize, usize)> {
        let Expr::Within(index, limit) = &guard.expr else { return None };
        let &(atom, factor) = index.terms.iter().max_by_key(|(_, factor)| factor.unsigned_abs())?;
        let (Expr::Axis(axis), false) = (&self[atom].expr, self.has_size(index)) else { return None };
        let axis = *axis;
        let Axis { extent, role } = self.axes[axis];
        let (least, greatest) = self.range(&(index.clone() - &(&Index::of(atom) * factor)));
        let is_minor = self.stores.iter().any(|store| self.stride(&store.to.at, axis) == Some(1));
        // A pair is unrolled, and so are short parts that alternate in memory. Each instance then knows its guards.
        let is_unrolled = extent == 2 && self.accumulators.is_empty() || extent <= 4 && is_minor;
        let is_window = guard.axes & self.axis_set(Role::Reduction) != 0;
        let is_worthwhile = match is_window {
            // A window's border is only worth its code if guarded lanes that are far apart would need a gather.
            true => is_minor && factor > 1,
            // The other terms must not blur the boundary.
            false => greatest.abs_diff(least) < factor.unsigned_abs(),
        };
        if role != Role::Parallel || is_unrolled || !is_worthwhile {
            return None;
        }
        // The edge, towards one bound, of the points that are within it whatever the other terms are.
        let edge = |bound: i64, rest: i64| {
            let past = match factor > 0 {
                true => (bound - rest + factor - 1).div_euclid(factor),
                false => (rest - bound).div_euclid(-factor) + 1,
            };
            (1..extent as i64).contains(&past).then_some((axis, past as usize))
        };
        edge(0, least).or_else(|| edge(*limit, greatest))
    }

    /// A point of a parallel axis at which a guard changes, or after which a division's last unit is partial.
    fn split_point(&self) -> Option<(usize, usize)> {
        self.nodes.iter().find_map(|node| self.guard_boundary(node)).or_else(|| {
            let (axis, period) = self.divided_axes().find(|&(axis, _)| self.axes[axis].role == Role::Parallel)?;
            Some((axis, self.axes[axis].extent / period * period))
        })
    }

    /// Index-set splitting: cuts the nest into pieces that each have fewer guards and divisions. A row padded by one
    /// element at each end becomes three pieces, none of which tests anything.
    pub fn split_index_set(self) -> Vec<Nest> {
        let mut pending = vec![self];
        let mut pieces = Vec::new();
        while let Some(nest) = pending.pop() {
            let nest = nest.without_divisions();
            match nest.split_point().filter(|_| pieces.len() + pending.len() + 2 <= MAX_PIECES) {
                Some((axis, point)) => {
                    pending.extend([point..nest.axes[axis].extent, 0..point].map(|range| nest.restrict(axis, range)))
                }
                None if nest.stores.is_empty() => {}
                None => pieces.push(nest),
            }
        }
        pieces
    }

    /// Whether every index steps over `inner` exactly as `outer` takes one step.
    fn continues(&self, outer: usize, inner: usize) -> bool {
        let factor = |index, axis| self.factor(index, axis);
        let mut indices =
            self.nodes.iter().filter_map(|node| node.expr.index()).chain(self.stores.iter().map(|store| &store.to.at));
        self.axes[outer].role == self.axes[inner].role
            && self.limits_continue(outer, inner)
            && indices
                .all(|index| factor(index, outer) == factor(index, inner).wrapping_mul(self.axes[inner].extent as i64))
    }

    /// Orders the axes as memory is, outermost first, and merges the neighbours that continue one another.
    pub fn coalesced(mut self) -> Nest {
        let by_stride = |role, guide: Option<&Index>| {
            let mut axes: Vec<usize> = self.axes_with(role).collect();
            axes.sort_by_key(|&axis| guide.map(|index| Reverse(self.least_stride(index, axis).wrapping_sub(1))));
            axes
        };
        let reduced = self.axis_set(Role::Reduction);
        // Of a contraction's factors, the second is the one that is laid out for the reduction.
        let streamed = self.factors().and_then(|[_, second]| self.source(second)).or_else(|| {
            let spanning = self.loads().filter(|(_, node)| node.axes & reduced == reduced);
            spanning.max_by_key(|(_, node)| self.points(node.axes)).map(|(access, _)| access)
        });
        let is_free = self.combiner.is_some() && self.loads().all(|(access, _)| access.guard.is_none());
        let mut order: Vec<usize> = self.axes_with(Role::Block).collect();
        order.extend(by_stride(Role::Parallel, self.stores.last().map(|store| &store.to.at)));
        order.extend(by_stride(Role::Reduction, streamed.filter(|_| is_free).map(|access| &access.at)));

        let runs: Vec<&[usize]> = order.chunk_by(|&outer, &inner| self.continues(outer, inner)).collect();
        if runs.len() == order.len() && order.is_sorted() {
            return self;
        }
        runs.iter().for_each(|run| self.extend_limits(run));
        self.substitute(|b| {
            let mut images = vec![Index::default(); self.axes.len()];
            for run in &runs {
                let extent = run.iter().map(|&axis| self.axes[axis].extent).product();
                let last = run[run.len() - 1];
                images[last] = b.axis(extent, self.axes[last].role);
            }
            images
        })
    }

    /// Cuts the `leading` axes, taken as one, into `blocks` equal parts along a new axis. See [`Self::cuts`].
    pub fn blocked(&self, leading: &[usize], blocks: usize) -> Nest {
        let cuts = self.cuts(leading, blocks).expect("the blocks were chosen to fit");
        self.substitute(|b| {
            let block = b.axis(blocks, Role::Block);
            let outer = b.coordinates(block, &cuts);
            let image =
                |(number, axis): (usize, &Axis)| match leading.iter().take(cuts.len()).position(|&cut| cut == number) {
                    Some(place) => {
                        &outer[place] * (axis.extent / cuts[place]) as i64
                            + &b.axis(axis.extent / cuts[place], axis.role)
                    }
                    None => b.axis(axis.extent, axis.role),
                };
            self.axes.iter().enumerate().map(image).collect()
        })
    }

    /// Into how many parts each of the first `leading` axes falls. Only the last may keep more than one point.
    pub fn cuts(&self, leading: &[usize], mut blocks: usize) -> Option<Vec<usize>> {
        let mut cuts = Vec::new();
        for extent in leading.iter().map(|&axis| self.axes[axis].extent) {
            let cut = blocks.min(extent);
            if !blocks.is_multiple_of(cut) || !extent.is_multiple_of(cut) {
                return None;
            }
            cuts.extend((cut > 1).then_some(cut));
            blocks /= cut;
        }
        (blocks == 1).then_some(cuts)
    }
}
