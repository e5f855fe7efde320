//! Covering ranges of sizes with programs.
//!
//! The ranges are cut into boxes, as the JIT cuts them. A box is lowered at an example, and the program that comes of
//! it may admit only part of the box: SAME padding, say, depends on whether a height is even. So the box is searched
//! for a point that is left, and lowered again there, as in concolic testing. Only the sizes that some guard mentions
//! are searched, and each lowering settles at least its own point.

use std::collections::BTreeSet;

use luffer_hlo::size::{Bounded, Guard, Request, Symbol};
use luffer_hlo::{Error, ErrorKind, Result, Size};

use super::shapes::Range;
use crate::sizes::classes;

const MAX_PROGRAMS: usize = 512;
const MAX_LOWERINGS: usize = 8 * MAX_PROGRAMS;
/// The most points of one box that are searched.
const MAX_POINTS: usize = 1 << 24;

/// Programs that together admit every point of `ranges` at which the model is valid.
pub(super) fn cover(ranges: &[Range], lower: &dyn Fn(&Request) -> Result<Bounded>) -> Result<Vec<Bounded>> {
    let cuts = |(index, range): (u32, &Range)| {
        let symbol =
            |class: std::ops::RangeInclusive<_>| Symbol { index, least: *class.start() as _, most: *class.end() as _ };
        classes(range.sizes.clone(), range.is_batch).map(symbol).collect()
    };
    let cuts: Vec<Vec<Symbol>> = (0..).zip(ranges).map(cuts).collect();
    let mut search = Search { ranges, lower, programs: Vec::new(), lowerings: 0, first_error: None };
    for choice in odometer(cuts.iter().map(Vec::len).collect()) {
        search.cover_box(&cuts.iter().zip(choice).map(|(cuts, cut)| cuts[cut]).collect::<Vec<_>>())?;
    }
    match search.first_error {
        Some(error) if search.programs.is_empty() => Err(error),
        _ => Ok(search.programs),
    }
}

struct Search<'a> {
    ranges: &'a [Range],
    lower: &'a dyn Fn(&Request) -> Result<Bounded>,
    programs: Vec<Bounded>,
    lowerings: usize,
    first_error: Option<Error>,
}

/// What one lowering says of the points of its box.
struct Finding {
    /// The range of each symbol, and the guards, but for those that only say what a derived size must be.
    ranges: Vec<Symbol>,
    guards: Vec<Guard>,
    /// The first condition that its own example failed. The model is invalid wherever that one is the first to fail.
    requirement: Option<usize>,
}

impl Finding {
    fn new(program: &Bounded, example: &[usize]) -> Self {
        let sizes = program.boundary.parameters.iter().flat_map(|extent| &extent.sizes);
        let free: BTreeSet<u32> = sizes.flat_map(Size::symbols).map(|symbol| symbol.index).collect();
        let is_derived = |symbol: &Symbol| {
            !free.contains(&symbol.index)
                && program.boundary.symbols[symbol.index as usize].least
                    < program.boundary.symbols[symbol.index as usize].most
        };
        let ranges = program.boundary.symbols.iter().copied().filter(|symbol| !is_derived(symbol)).collect();
        let guards = program.guards.iter().filter(|guard| !guard.size.symbols().iter().any(is_derived));
        let finding = Self { ranges, guards: guards.cloned().collect(), requirement: None };
        Self { requirement: finding.first_failure(example), ..finding }
    }

    fn first_failure(&self, point: &[usize]) -> Option<usize> {
        let ranges = self.ranges.iter().map(|symbol| symbol.admits(point[symbol.index as usize]));
        ranges.chain(self.guards.iter().map(|guard| guard.holds(point))).position(|holds| !holds)
    }

    fn settles(&self, point: &[usize]) -> bool {
        self.first_failure(point).is_none_or(|failure| Some(failure) == self.requirement)
    }

    /// The symbols of a box along which it may not settle every point.
    fn deciding<'a>(&'a self, symbols: &'a [Symbol]) -> impl Iterator<Item = u32> {
        let narrowed = self.ranges.iter().copied().filter(|symbol| !symbols.contains(symbol));
        narrowed.chain(self.guards.iter().flat_map(|guard| guard.size.symbols())).map(|symbol| symbol.index)
    }
}

impl Search<'_> {
    fn cover_box(&mut self, symbols: &[Symbol]) -> Result<()> {
        // Sizes that were equal by chance would be taken for one.
        let example: Vec<_> = symbols.iter().map(|it| it.least.max(it.most - i64::from(it.index)) as usize).collect();
        let corner = |end: fn(&Symbol) -> i64| symbols.iter().map(|symbol| end(symbol) as usize).collect::<Vec<_>>();
        let mut seeds = vec![example.clone(), corner(|symbol| symbol.most), corner(|symbol| symbol.least)];
        seeds.dedup();
        let mut findings = Vec::new();
        seeds.iter().try_for_each(|point| self.visit(symbols, point, &mut findings))?;

        let mut searched = BTreeSet::new();
        loop {
            let deciding: BTreeSet<_> = findings.iter().flat_map(|finding| finding.deciding(symbols)).collect();
            if deciding == searched {
                return Ok(());
            }
            let axes: Vec<_> = deciding.iter().map(|&index| symbols[index as usize]).collect();
            let lengths: Vec<_> = axes.iter().map(|symbol| (symbol.most - symbol.least + 1) as usize).collect();
            if lengths.iter().copied().fold(1, usize::saturating_mul) > MAX_POINTS {
                return Err(self.too_many());
            }
            let mut point = example.clone();
            for steps in odometer(lengths) {
                axes.iter().zip(steps).for_each(|(axis, step)| point[axis.index as usize] = axis.least as usize + step);
                self.visit(symbols, &point, &mut findings)?;
            }
            searched = deciding;
        }
    }

    fn visit(&mut self, symbols: &[Symbol], point: &[usize], findings: &mut Vec<Finding>) -> Result<()> {
        if findings.iter().rev().any(|finding| finding.settles(point)) {
            return Ok(());
        }
        self.lowerings += 1;
        if self.lowerings > MAX_LOWERINGS || self.programs.len() >= MAX_PROGRAMS {
            return Err(self.too_many());
        }
        let lower = |symbols| (self.lower)(&Request { symbols, example: point.to_vec() });
        let exact = || {
            symbols.iter().zip(point).map(|(&it, &size)| Symbol { least: size as _, most: size as _, ..it }).collect()
        };
        match lower(symbols.to_vec()).or_else(|_| lower(exact())) {
            Ok(program) => {
                findings.push(Finding::new(&program, point));
                let is_same =
                    |other: &Bounded| other.boundary == program.boundary && other.computation == program.computation;
                let is_known = |other: &Bounded| {
                    is_same(other) && Finding::new(other, point).guards == findings[findings.len() - 1].guards
                };
                if !self.programs.iter().any(is_known) {
                    self.programs.push(program);
                }
            }
            Err(error) if error.kind == ErrorKind::Invalid => _ = self.first_error.get_or_insert(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn too_many(&self) -> Error {
        let names: Vec<_> = self.ranges.iter().map(|range| &*range.name).collect();
        let cause = |program: &Bounded| match (program.pins.first(), program.guards.last()) {
            (Some(pin), _) => Some((format!("'{}' must be exact", names[pin.symbol as usize]), pin.source.clone())),
            (None, guard) => {
                guard.map(|guard| (format!("it matters whether {}", guard.named(&names)), guard.source.clone()))
            }
        };
        let because = self.programs.iter().rev().find_map(cause).map(|(what, source)| match source.name() {
            Some(node) => format!(": for '{node}', {what}"),
            None => format!(": {what}"),
        });
        let because = because.unwrap_or_default();
        Error::new(ErrorKind::Limit, format_args!("these ranges need more than {MAX_PROGRAMS} programs{because}"))
    }
}

/// Every list of positions below these lengths, the last changing fastest.
fn odometer(lengths: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
    std::iter::successors(Some(vec![0; lengths.len()]), move |digits| {
        let carry = (0..digits.len()).rfind(|&place| digits[place] + 1 < lengths[place])?;
        let mut next = digits.clone();
        next[carry] += 1;
        next[carry + 1..].fill(0);
        Some(next)
    })
}
