//! The shapes that a model is warmed on.
//!
//! One size of each range stands for a run-time size. The model may tie it to others, as total = past + new, so the
//! sums of two others' sizes are tried as well.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use luffer_graph::Dimension;
use luffer_hlo::{Dims, Result, ensure, invalid};

use crate::Port;
use crate::sizes::{Dynamic, is_batch, parse_span};

const MAX_COMBINATIONS: usize = 10_000;

/// The sizes to try for each dimension of a shape.
pub type Choices = Vec<Steps>;

#[derive(Clone)]
pub struct Steps {
    span: RangeInclusive<usize>,
    step: usize,
}

/// A size, and the first of those that the same code serves.
type Size = (usize, usize);

pub struct Combination {
    pub shapes: Vec<(String, Dims)>,
    /// Equal for combinations that the same code serves.
    pub ranges: Vec<usize>,
}

pub fn named_shapes(text: &str) -> Result<(String, Vec<Choices>)> {
    let steps = |text: &str| {
        let (span, step) = text.split_once(':').unwrap_or((text, "1"));
        Some(Steps { span: parse_span(span)?, step: step.parse().ok().filter(|&step| step > 0)? })
    };
    let parse = |(name, list): (&str, &str)| {
        let shapes = list.split(',').map(|shape| shape.split('x').map(steps).collect());
        Some((name.to_owned(), shapes.collect::<Option<_>>()?))
    };
    let malformed = || invalid!("expected NAME=SHAPES, such as input_ids=1x16,1x32 or input_ids=1..4x16..128:16");
    text.rsplit_once('=').and_then(parse).ok_or_else(malformed)
}

/// One dimension of one shape.
struct Axis<'a> {
    steps: &'a Steps,
    /// The input that has it, and where.
    place: Option<(&'a Port, usize)>,
    dynamic: &'a Dynamic,
}

impl Axis<'_> {
    fn range_of(&self, size: usize) -> RangeInclusive<usize> {
        let declared = self.place.and_then(|(port, axis)| {
            let rank = port.declared.dims.as_ref().map_or(0, Vec::len);
            self.dynamic.range(port, Some(axis), size, is_batch(axis, rank))
        });
        declared.unwrap_or(size..=size)
    }

    /// Its first size in each range.
    fn firsts(&self) -> impl Iterator<Item = usize> {
        let Steps { span, step } = self.steps;
        let next = |&size: &usize| {
            let beyond = self.range_of(size).end().checked_add(1)? - span.start();
            beyond.checked_next_multiple_of(*step)?.checked_add(*span.start()).filter(|size| span.contains(size))
        };
        std::iter::successors(Some(*span.start()), next).take(MAX_COMBINATIONS + 1)
    }

    /// The firsts, and those of `sums` that lie within a range.
    fn sizes(&self, sums: &BTreeSet<usize>) -> Vec<Size> {
        let sums = sums.range(self.steps.span.clone()).copied().filter(|&size| self.range_of(size) != (size..=size));
        let sizes: BTreeSet<_> = self.firsts().chain(sums).collect();
        sizes.into_iter().map(|size| (size, *self.range_of(size).start())).collect()
    }
}

pub fn combinations(shapes: &[(String, Vec<Choices>)], ports: &[Port], dynamic: &Dynamic) -> Result<Vec<Combination>> {
    let mut given: Vec<(&String, Vec<Axis>)> = Vec::new();
    for (name, list) in shapes {
        let axis = |(axis, steps)| Axis { steps, place: place(ports, name, axis), dynamic };
        given.extend(list.iter().map(|choices| (name, choices.iter().enumerate().map(axis).collect())));
    }
    let firsts: Vec<Vec<usize>> = given.iter().flat_map(|(_, axes)| axes).map(|axis| axis.firsts().collect()).collect();
    let sums_without = |own: usize| {
        let others = || firsts.iter().enumerate().filter(|&(other, _)| other != own && !dynamic.is_empty());
        let pairs = others()
            .flat_map(|(a, first)| others().filter(move |&(b, _)| a < b).map(move |(_, second)| (first, second)));
        let sums = pairs.flat_map(|(first, second)| {
            first.iter().flat_map(move |a| second.iter().map(move |b| a.saturating_add(*b)))
        });
        sums.chain(others().flat_map(|(_, sizes)| sizes.iter().copied())).take(MAX_COMBINATIONS).collect()
    };
    let mut by_name: BTreeMap<&String, Vec<_>> = BTreeMap::new();
    let mut numbers = 0..;
    for (name, axes) in &given {
        let sizes = axes.iter().zip(&mut numbers).map(|(axis, number)| axis.sizes(&sums_without(number)));
        by_name.entry(name).or_default().extend(product(sizes.collect())?.into_iter().map(|sizes| (*name, sizes)));
    }
    let combine = |shapes: Vec<(&String, Vec<Size>)>| Combination {
        ranges: shapes
            .iter()
            .flat_map(|(_, sizes)| sizes.iter().map(|&(_, first)| first).chain([usize::MAX]))
            .collect(),
        shapes: shapes.iter().map(|(name, sizes)| ((*name).clone(), sizes.iter().map(|it| it.0).collect())).collect(),
    };
    let all = product(by_name.into_values().collect())?.into_iter().map(combine);
    Ok(all.filter(|combination| agree(&combination.shapes, ports)).collect())
}

/// `name` is that of an input, or of a symbolic dimension.
fn place<'a>(ports: &'a [Port], name: &str, axis: usize) -> Option<(&'a Port, usize)> {
    let is_named = |dimension: &Dimension| matches!(dimension, Dimension::Symbol(symbol) if **symbol == *name);
    let symbol = |port: &'a Port| Some((port, port.declared.dims.as_ref()?.iter().position(is_named)?));
    ports.iter().find(|port| port.name == name).map(|port| (port, axis)).or_else(|| ports.iter().find_map(symbol))
}

/// Every way to take one of each.
fn product<T: Clone>(lists: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
    let count = lists.iter().fold(1, |count, list| list.len().saturating_mul(count));
    ensure!(count <= MAX_COMBINATIONS, "expected at most {MAX_COMBINATIONS} combinations of sizes");
    Ok(lists.iter().fold(vec![Vec::new()], |starts, list| {
        starts.iter().flat_map(|start| list.iter().map(|last| [start, std::slice::from_ref(last)].concat())).collect()
    }))
}

/// Whether the shapes give no symbolic dimension two sizes.
fn agree(shapes: &[(String, Dims)], ports: &[Port]) -> bool {
    let mut sizes = BTreeMap::new();
    shapes.iter().all(|(name, dims)| {
        let Some(port) = ports.iter().find(|port| port.name == *name) else {
            return *sizes.entry(name.as_str()).or_insert(dims[0]) == dims[0];
        };
        port.declared.dims.iter().flatten().zip(dims).all(|(dimension, &size)| match dimension {
            Dimension::Symbol(symbol) => *sizes.entry(symbol).or_insert(size) == size,
            _ => true,
        })
    })
}
