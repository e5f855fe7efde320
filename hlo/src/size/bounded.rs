//! A program for ranges of sizes, and what it assumes of them.

use std::fmt::{self, Display, Formatter};

use super::{Boundary, Extent, Size, Symbol, specialize};
use crate::eval::{self, Library};
use crate::{Builder, Computation, PadDimension, Result, Shape, Source, Tensor, ensure};

/// What a caller asks of a lowering with run-time sizes.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Each at the position of its index.
    pub symbols: Vec<Symbol>,
    /// A value for each symbol. These decide whatever the ranges do not. The program admits them if it is valid for
    /// them.
    pub example: Vec<usize>,
}

/// How a guard's size compares with zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Zero,
    NotZero,
    NotNegative,
}

impl Relation {
    pub(super) fn holds(self, value: i64) -> bool {
        match self {
            Self::Zero => value == 0,
            Self::NotZero => value != 0,
            Self::NotNegative => value >= 0,
        }
    }
}

/// A condition on the symbols that lowering assumed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub size: Size,
    pub relation: Relation,
    /// The node that needed it.
    pub source: Source,
}

impl Guard {
    pub fn holds(&self, values: &[usize]) -> bool {
        self.relation.holds(self.size.evaluate(values))
    }

    /// Displays it with the given name for each symbol, and with no negative term: `total == past + 1`.
    pub fn named<'a>(&'a self, names: &'a [impl AsRef<str>]) -> impl Display + 'a {
        let positive = self.size.terms().iter().filter(|term| term.coefficient > 0).cloned();
        let left = Size::from_terms(self.size.constant.max(0), positive);
        let right = &left - &self.size;
        let sign = match self.relation {
            Relation::Zero => "==",
            Relation::NotZero => "!=",
            Relation::NotNegative => ">=",
        };
        fmt::from_fn(move |f| write!(f, "{} {sign} {}", left.named(names), right.named(names)))
    }
}

impl Display for Guard {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.named(&[""; 0]).fmt(f)
    }
}

/// A symbol that lowering fixed at its example value.
#[derive(Clone, Debug)]
pub struct Pin {
    pub symbol: u32,
    /// The node that could not take it at run time.
    pub source: Source,
}

/// A computation at its capacities, which is right for the values of the symbols that it [admits](Self::admits).
#[derive(Clone, Debug)]
pub struct Bounded {
    pub computation: Computation,
    /// Its ranges may be narrower than those that were asked for.
    pub boundary: Boundary,
    pub guards: Vec<Guard>,
    pub pins: Vec<Pin>,
}

impl Bounded {
    pub fn admits(&self, values: &[usize]) -> bool {
        self.boundary.admits(values) && self.guards.iter().all(|guard| guard.holds(values))
    }

    /// The reference for compiled code. Arguments and results have their true sizes, whether or not they are dense.
    ///
    /// It runs at the capacities, with all bits set beyond each argument's sizes, which makes NaN of a float.
    pub fn evaluate(&self, values: &[usize], arguments: &[Tensor], library: &dyn Library) -> Result<Vec<Tensor>> {
        ensure!(self.admits(values), "the program does not admit the sizes {values:?}");
        let Boundary { parameters, results, .. } = &self.boundary;
        let capacities = self.computation.parameter_shapes();
        let exact = |(extent, shape): (&Extent, &Shape)| shape.with_dims(&extent.dims(values));
        let (b, exact) = Builder::new(parameters.iter().zip(capacities).map(exact))?;
        let mut padded = Vec::new();
        for (&x, Shape { element, dims }) in exact.iter().zip(capacities) {
            let litter = Tensor::new(Shape::scalar(*element), vec![element.stored_byte(0xff); element.bytes()])?;
            padded.push(b.pad(x, b.constant(litter)?, &padding(&b.dims(x), dims))?);
        }
        let mut cropped = b.inline(&specialize(&self.computation, values)?, &padded)?;
        for (x, extent) in cropped.iter_mut().zip(results) {
            for (dimension, size) in extent.dims(values).into_iter().enumerate() {
                *x = b.slice_along(*x, dimension, 0..size)?;
            }
        }
        eval::evaluate(&b.finish(cropped)?, arguments, library)
    }
}

/// What grows or crops `from` to `to`, at the far end of each dimension.
pub(crate) fn padding(from: &[usize], to: &[usize]) -> Vec<PadDimension> {
    from.iter()
        .zip(to)
        .map(|(&from, &to)| PadDimension { low: 0, high: to as i64 - from as i64, interior: 0 })
        .collect()
}
