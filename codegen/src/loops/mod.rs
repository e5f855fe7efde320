//! The loop IR: what a fused computation does at each point of its axes, before any choice of order or width.

mod builder;
mod contraction;
mod domain;
mod index;
mod print;
mod reshape;
pub mod verify;

pub use builder::NestBuilder;
pub use domain::Limit;
pub use index::{Index, gcd};
use luffer_hlo::{BinaryOp, ElementType, Size};
use smallvec::SmallVec;

use crate::machine::Machine;
use crate::scalar::ScalarOp;

/// A position in a nest's list of nodes. Operands come before their users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub u32);

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A set of axes, a bit for each. An axis has at least two points, so the limit on elements keeps them few enough.
pub type AxisSet = u128;

pub fn has(axes: AxisSet, axis: usize) -> bool {
    axes >> axis & 1 == 1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Its points run in any order, on any thread.
    Parallel,
    /// Its points run in order, within each point of the parallel axes, and carry the accumulators.
    Reduction,
    /// The kernel around the nest loops over it.
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: usize,
    pub role: Role,
}

/// The first eight are *atoms*: the integers that an [`Index`] is a sum of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Axis(usize),
    /// The dividend is never negative, here and in `Remainder`.
    Quotient(Index, i64),
    Remainder(Index, i64),
    /// An integer value, clamped to these bounds.
    Clamped(Id, i64, i64),
    /// A run-time size.
    Size(Size),
    /// An index times a run-time size, which is the stride of a dense input or output.
    Scaled(Index, Size),
    /// Division by a run-time size. The nest's limits keep the quotient below the last field.
    SizedQuotient(Index, Size, i64),
    SizedRemainder(Index, Size),

    Constant(u64),
    Number(Index),
    /// Whether the index is at least zero and below the limit.
    Within(Index, i64),
    Load(Access),
    Apply(ScalarOp, SmallVec<[Id; 3]>),
    /// An accumulator before the current step of the reduction.
    Running(usize),
    /// An accumulator after the last step.
    Total(usize),
}

/// An element of one of the nest's buffers. Where `guard` fails, a load gives zero and a store does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub slot: usize,
    pub at: Index,
    pub guard: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub expr: Expr,
    pub element: ElementType,
    /// The axes that it varies along.
    pub axes: AxisSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Accumulator {
    pub initial: Id,
    pub next: Id,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub to: Access,
    pub value: Id,
    /// Whether it runs at each step of the reduction, rather than after it.
    pub stepwise: bool,
}

/// Loops over axes, with at most one reduction, that end in stores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Nest {
    pub axes: Vec<Axis>,
    /// The nest runs only at the points that are within all of these.
    pub domain: Vec<Limit>,
    pub nodes: Vec<Node>,
    pub accumulators: Vec<Accumulator>,
    /// Set if the one accumulator only takes in terms with this op, so that the steps may run in any order.
    pub combiner: Option<BinaryOp>,
    /// Whether the reduction is that of a dot or a convolution, which may sum as BLAS does.
    pub sums_like_blas: bool,
    /// What a contraction with a step of its own loads first of each factor.
    pub decoded: Option<[Id; 2]>,
    pub stores: Vec<Store>,
}

impl Access {
    fn operands(&self) -> impl Iterator<Item = Id> {
        self.at.atoms().chain(self.guard)
    }
}

impl Expr {
    pub fn is_atom(&self) -> bool {
        matches!(self, Self::Axis(_) | Self::Quotient(..) | Self::Remainder(..) | Self::Clamped(..))
            || matches!(self, Self::Size(_) | Self::Scaled(..) | Self::SizedQuotient(..) | Self::SizedRemainder(..))
    }

    pub fn index(&self) -> Option<&Index> {
        match self {
            Self::Quotient(index, _) | Self::Remainder(index, _) | Self::Number(index) | Self::Within(index, _) => {
                Some(index)
            }
            Self::Scaled(index, _) | Self::SizedQuotient(index, ..) | Self::SizedRemainder(index, _) => Some(index),
            Self::Load(access) => Some(&access.at),
            _ => None,
        }
    }

    pub fn operands(&self) -> SmallVec<[Id; 6]> {
        match self {
            Self::Clamped(value, ..) => SmallVec::from_slice(&[*value]),
            Self::Load(access) => access.operands().collect(),
            Self::Apply(_, operands) => SmallVec::from_slice(operands),
            _ => self.index().map_or_else(SmallVec::new, |index| index.atoms().collect()),
        }
    }
}

impl Store {
    pub fn operands(&self) -> impl Iterator<Item = Id> {
        self.to.operands().chain([self.value])
    }
}

impl std::ops::Index<Id> for Nest {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }
}

impl Nest {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = Id> + use<> {
        (0..self.nodes.len() as u32).map(Id)
    }

    pub fn axes_with(&self, role: Role) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.axes.len()).filter(move |&axis| self.axes[axis].role == role)
    }

    pub fn axis_set(&self, role: Role) -> AxisSet {
        self.axes_with(role).fold(0, |set, axis| set | 1 << axis)
    }

    /// The number of points that a set of axes spans.
    pub fn points(&self, axes: AxisSet) -> usize {
        let spanned = self.axes.iter().enumerate().filter(|(number, _)| axes >> number & 1 == 1);
        spanned.fold(1, |points, (_, axis)| points.saturating_mul(axis.extent))
    }

    pub fn axes_of(&self, index: &Index) -> AxisSet {
        index.atoms().fold(0, |axes, atom| axes | self[atom].axes)
    }

    pub fn loads(&self) -> impl Iterator<Item = (&Access, &Node)> + Clone {
        self.nodes
            .iter()
            .filter_map(|node| if let Expr::Load(access) = &node.expr { Some((access, node)) } else { None })
    }

    pub fn accumulator_elements(&self) -> impl Iterator<Item = ElementType> {
        self.accumulators.iter().map(|accumulator| self[accumulator.next].element)
    }

    /// Every load and store, with the node that it reads or writes.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access, &Node)> {
        self.loads().chain(self.stores.iter().map(|store| (&store.to, &self[store.value])))
    }

    /// How far `index` moves for one step along `axis`; `None` if that differs from point to point.
    pub fn stride(&self, index: &Index, axis: usize) -> Option<i64> {
        let mut varying = index.terms.iter().filter(|(atom, _)| has(self[*atom].axes, axis));
        varying.try_fold(0, |_, &(atom, factor)| matches!(self[atom].expr, Expr::Axis(_)).then_some(factor))
    }

    /// The least distance that a move along `axis` takes `index`, seen through divisions; 0 if it does not move it.
    pub fn least_stride(&self, index: &Index, axis: usize) -> u64 {
        let varying = index.terms.iter().filter(|(atom, _)| has(self[*atom].axes, axis));
        let strides = varying.map(|&(atom, factor)| match &self[atom].expr {
            Expr::Remainder(inner, _) | Expr::SizedRemainder(inner, _) => {
                factor.unsigned_abs().saturating_mul(self.least_stride(inner, axis))
            }
            Expr::Scaled(inner, size) => factor
                .unsigned_abs()
                .saturating_mul(self.least_stride(inner, axis))
                .saturating_mul(size.capacity() as u64),
            _ => factor.unsigned_abs(),
        });
        strides.min().unwrap_or(0)
    }

    /// Roughly the instructions that a node takes.
    pub fn cost(&self, node: &Node) -> usize {
        match &node.expr {
            Expr::Apply(op, operands) => op.cost(self[operands[operands.len() - 1]].element),
            Expr::Load(_) | Expr::Number(_) | Expr::Within(..) | Expr::Scaled(..) => 1,
            Expr::Quotient(..) | Expr::Remainder(..) | Expr::Clamped(..) => 3,
            Expr::SizedQuotient(..) | Expr::SizedRemainder(..) => 3,
            Expr::Axis(_) | Expr::Size(_) | Expr::Constant(_) | Expr::Running(_) | Expr::Total(_) => 0,
        }
    }

    /// Roughly the cycles that the nest takes on one core.
    pub fn cycles(&self, machine: &Machine) -> usize {
        let operations = self.nodes.iter().map(|node| self.points(node.axes).saturating_mul(self.cost(node)));
        let computing = operations.fold(0, usize::saturating_add) / (machine.vector_units * machine.lanes);
        let moving = self.accesses().map(|(access, node)| {
            let (least, greatest) = self.range(&access.at);
            let span = greatest.abs_diff(least).saturating_mul(node.element.bytes() as u64);
            // Guarded accesses are mostly overlapping windows, which find their neighbours in the cache.
            let is_cached = span <= machine.l2_bytes as u64 / 2 || access.guard.is_some();
            let bytes = self.points(self.axes_of(&access.at)).saturating_mul(node.element.bytes());
            bytes / if is_cached { machine.l2_bytes_per_cycle } else { machine.memory_bytes_per_cycle }
        });
        moving.fold(computing, usize::saturating_add)
    }

    /// Marks the nodes that `roots` need.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = Id>) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| needed[root.index()] = true);
        for id in self.ids().rev() {
            if needed[id.index()] {
                self[id].expr.operands().iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        needed
    }
}
