//! Tree ensembles as gathers. Every sample walks down every tree at once, a level at a step and without a branch.
//!
//! Each test becomes `column >= threshold`, and a node's children lie side by side, so a step is
//! `node = first_child[node] + (columns[column[node]] >= threshold[node])`. A column is a feature, or whether a feature is
//! in a set, with either sign: `x <= 3` is `-x >= -3`. A NaN fails every test, so the child that it should reach comes
//! first. A leaf is its own first child, with NaN as its threshold, so a walk that has ended stays where it is.

use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Size, Tensor, Value, ensure};
use rustc_hash::FxHashMap;

use super::samples;
use crate::helpers::*;
use crate::{Context, Operand, lower};

/// Up to this depth, the steps are written out and fuse into one kernel. Deeper trees get a loop of `STEPS_PER_PASS`.
const MAX_UNROLLED: usize = 48;
const STEPS_PER_PASS: usize = 16;

/// The most numbers in a table that is larger than what the file spells out.
const MAX_TABLE: usize = 1 << 28;

#[derive(Clone)]
pub enum Test {
    Less { or_equal: bool, threshold: f64 },
    Greater { or_equal: bool, threshold: f64 },
    Member(Vec<f64>),
}

pub enum TreeNode {
    /// `children` are for a test that fails, and for one that holds.
    Branch { feature: usize, test: Test, nan_holds: bool, children: [usize; 2] },
    /// Targets, and what it gives to each.
    Leaf(Vec<(usize, f64)>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

impl Aggregate {
    /// In the order of their numbers.
    pub const NAMED: [(&str, Self); 4] =
        [("AVERAGE", Self::Average), ("SUM", Self::Sum), ("MIN", Self::Min), ("MAX", Self::Max)];

    /// The op, and what stands for no vote.
    fn reduction(self) -> (BinaryOp, f64) {
        match self {
            Self::Average | Self::Sum => (BinaryOp::Add, 0.0),
            Self::Min => (BinaryOp::Min, f64::INFINITY),
            Self::Max => (BinaryOp::Max, f64::NEG_INFINITY),
        }
    }

    fn combine(self, total: f64, vote: f64) -> f64 {
        match self {
            Self::Average | Self::Sum => total + vote,
            Self::Min => total.min(vote),
            Self::Max => total.max(vote),
        }
    }
}

pub struct Forest {
    pub nodes: Vec<TreeNode>,
    pub roots: Vec<usize>,
    pub targets: usize,
    pub aggregate: Aggregate,
}

/// What lowering needs beside the tables.
#[derive(Clone, Copy)]
pub struct Walk {
    depth: usize,
    /// A link holds a node's first child above so many bits of its column.
    column_bits: i64,
    least_features: usize,
    trees: usize,
    aggregate: Aggregate,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Column {
    feature: usize,
    is_negated: bool,
    /// The bits of the members; `None` for the feature itself.
    set: Option<Vec<u64>>,
}

/// The nodes in the order in which they are stored. The first is a leaf without votes, which fills up lists of trees.
#[derive(Default)]
struct Flat {
    /// For each: its first child, its column and its threshold.
    steps: Vec<(usize, usize, f64)>,
    /// Where each is in the forest.
    origins: Vec<Option<usize>>,
    columns: FxHashMap<Column, usize>,
    depth: usize,
}

impl Flat {
    /// Lays a tree out breadth first, and gives its root.
    fn add(&mut self, forest: &Forest, root: usize, places: &mut FxHashMap<[usize; 2], usize>) -> usize {
        let first = self.origins.len();
        self.origins.push(Some(root));
        while let Some(&Some(origin)) = self.origins.get(self.steps.len()) {
            let TreeNode::Branch { feature, test, nan_holds, children } = &forest.nodes[origin] else {
                self.steps.push((self.steps.len(), 0, f64::NAN));
                continue;
            };
            let (column, threshold) = normalized(*feature, test, *nan_holds);
            let count = self.columns.len();
            let column = *self.columns.entry(column).or_insert(count);
            let children = if *nan_holds { [children[1], children[0]] } else { *children };
            // Branches may share children, as the tests of a list of categories do.
            let place = *places.entry(children).or_insert_with(|| {
                self.origins.extend(children.map(Some));
                self.origins.len() - 2
            });
            self.steps.push((place, column, threshold));
        }
        first
    }
}

/// The column and the threshold that a sample reaches exactly if it goes the other way than a NaN.
fn normalized(feature: usize, test: &Test, nan_holds: bool) -> (Column, f64) {
    let (is_less, or_equal, threshold, set) = match *test {
        Test::Less { or_equal, threshold } => (true, or_equal, threshold, None),
        Test::Greater { or_equal, threshold } => (false, or_equal, threshold, None),
        Test::Member(ref members) => (false, true, 0.5, Some(members.iter().map(|member| member.to_bits()).collect())),
    };
    let (is_negated, or_equal) = (is_less != nan_holds, or_equal != nan_holds);
    let threshold = match if is_negated { -threshold } else { threshold } {
        // No number passes such a test.
        bound if bound.is_nan() && nan_holds => f64::NEG_INFINITY,
        bound if or_equal => bound,
        f64::INFINITY => f64::NAN,
        bound => bound.next_up(),
    };
    (Column { feature, is_negated, set }, threshold)
}

impl Forest {
    /// Each node's height, and the targets of the leaves below it. A depth-first search in post-order finds them, so
    /// a branch that is met again before its children are done lies on a cycle.
    fn survey(&self) -> Result<Vec<(usize, Reach)>> {
        let (mut found, mut is_open) = (vec![None; self.nodes.len()], vec![false; self.nodes.len()]);
        let mut pending = self.roots.clone();
        while let Some(&node) = pending.last() {
            found[node] = match &self.nodes[node] {
                TreeNode::Leaf(votes) => {
                    Some((0, votes.iter().map(|vote| Reach::One(vote.0)).fold(Reach::None, Reach::and)))
                }
                TreeNode::Branch { children, .. } => match children.map(|child| found[child]) {
                    [Some::<(usize, Reach)>(left), Some(right)] => Some((1 + left.0.max(right.0), left.1.and(right.1))),
                    _ => {
                        ensure!(!std::mem::replace(&mut is_open[node], true), "a tree has a cycle");
                        pending.extend(children.iter().filter(|&&child| found[child].is_none()));
                        continue;
                    }
                },
            };
            pending.pop();
        }
        Ok(found.into_iter().map(|found| found.unwrap_or((0, Reach::None))).collect())
    }

    /// The weights that [`Walk::scores`] takes after the samples.
    pub fn tables(&self) -> Result<(Walk, Vec<Tensor>)> {
        check_limit("a number of targets", self.targets, 1 << 20)?;
        let survey = self.survey()?;
        let mut flat = Flat { steps: vec![(0, 0, f64::NAN)], origins: vec![None], ..Flat::default() };
        // Boosting has trees for each target, and then a leaf is one number. Otherwise it is a row.
        let is_split = self.roots.iter().all(|&root| survey[root].1 != Reach::Several);
        let (mut groups, mut places) =
            (vec![Vec::new(); if is_split { self.targets } else { 1 }], FxHashMap::default());
        for &root in &self.roots {
            let group = if let (true, Reach::One(target)) = (is_split, survey[root].1) { target } else { 0 };
            groups[group].push(flat.add(self, root, &mut places) as i32);
            flat.depth = flat.depth.max(survey[root].0);
        }
        let length = groups.iter().map(Vec::len).max().unwrap_or(0).max(1);
        check_limit("a table of trees", groups.len() * length, MAX_TABLE)?;
        groups.iter_mut().for_each(|group| group.resize(length, 0));

        let mut columns: Vec<_> = flat.columns.iter().collect();
        columns.sort_by_key(|&(_, &position)| position);
        let columns: Vec<_> = columns.into_iter().map(|(column, _)| column).collect();
        let column_bits = i64::from(columns.len().next_power_of_two().ilog2());
        let links = Tensor::vector(
            flat.steps.iter().map(|&(child, column, _)| (child << column_bits | column) as i64).collect(),
        );
        let fits = flat.steps.len() << column_bits <= i32::MAX as usize;
        // For an f32, reaching a threshold is reaching the least f32 that does.
        let rounded_up = |threshold: f64| {
            if f64::from(threshold as f32) < threshold { (threshold as f32).next_up() } else { threshold as f32 }
        };
        let mut weights = vec![
            Tensor::from_vec(&[groups.len(), length], groups.concat())?,
            if fits { links.convert(ElementType::I32)? } else { links },
            Tensor::vector(flat.steps.iter().map(|step| rounded_up(step.2)).collect()),
            Tensor::vector(flat.steps.iter().map(|step| step.2).collect()),
        ];
        weights.extend(column_tables(&columns)?);
        weights.extend(self.leaf_tables(&flat, is_split)?);
        let least_features = columns.iter().map(|column| column.feature + 1).max().unwrap_or(1);
        Ok((
            Walk { depth: flat.depth, column_bits, least_features, trees: self.roots.len(), aggregate: self.aggregate },
            weights,
        ))
    }

    /// Each node's number; or the distinct rows, and which of them each node has.
    fn leaf_tables(&self, flat: &Flat, is_split: bool) -> Result<Vec<Tensor>> {
        let (_, nothing) = self.aggregate.reduction();
        let votes = flat.origins.iter().map(|origin| match origin.map(|origin| &self.nodes[origin]) {
            Some(TreeNode::Leaf(votes)) => &votes[..],
            _ => &[],
        });
        if is_split {
            let total = |votes: &[(usize, f64)]| {
                votes.iter().fold(nothing, |total, vote| self.aggregate.combine(total, vote.1))
            };
            return Ok(vec![Tensor::vector(votes.map(total).collect())]);
        }
        let mut rows = Vec::new();
        let mut known = FxHashMap::default();
        let mut chosen = Vec::new();
        for votes in votes {
            let count = known.len();
            let row =
                *known.entry(Vec::from_iter(votes.iter().map(|vote| (vote.0, vote.1.to_bits())))).or_insert(count);
            if row == count {
                rows.resize(check_limit("a table of leaves", rows.len() + self.targets, MAX_TABLE)?, nothing);
                let row = &mut rows[count * self.targets..];
                votes.iter().for_each(|&(target, vote)| row[target] = self.aggregate.combine(row[target], vote));
            }
            chosen.push(row as i32);
        }
        Ok(vec![Tensor::from_vec(&[known.len(), self.targets], rows)?, Tensor::vector(chosen)])
    }
}

/// The targets that some leaves vote for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    None,
    One(usize),
    Several,
}

impl Reach {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, reach) | (reach, Self::None) => reach,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

/// Each column's feature, its sign, whether it has a set, and the set filled up with NaN. There is at least one.
fn column_tables(columns: &[&Column]) -> Result<[Tensor; 4]> {
    let unused = Column { feature: 0, is_negated: false, set: None };
    let columns = if columns.is_empty() { &[&unused] } else { columns };
    let width = columns.iter().filter_map(|column| Some(column.set.as_ref()?.len().max(1))).max().unwrap_or(0);
    check_limit("a table of sets", columns.len() * width, MAX_TABLE)?;
    let members = columns.iter().flat_map(|column| {
        column.set.iter().flatten().map(|&bits| f64::from_bits(bits)).chain(std::iter::repeat(f64::NAN)).take(width)
    });
    Ok([
        Tensor::vector(columns.iter().map(|column| column.feature as i64).collect()),
        Tensor::vector(columns.iter().map(|column| if column.is_negated { -1_f32 } else { 1.0 }).collect()),
        Tensor::from_bools(&[columns.len()], columns.iter().map(|column| column.set.is_some()))?,
        Tensor::from_vec(&[columns.len(), width], members.collect())?,
    ])
}

impl Walk {
    /// A row for each sample with a score for each target, in f32 unless the samples are f64.
    pub fn scores(self, cx: &Context) -> Result<Value> {
        let [x, roots, links, singles, doubles, _, _, _, _, leaves] = cx.inputs()?;
        let x = samples(cx, x)?;
        let [rows, features] = sizes_of(cx, x)?;
        let [groups, length] = sizes_of(cx, roots)?;
        let element = cx.element(x);
        let least = self.least_features;
        ensure!(cx.require_at_least(&features, least), "expected at least {least} features, found {features}");
        let tables = [columns(cx, x)?, links, if element == ElementType::F64 { doubles } else { singles }];
        let starts =
            cx.broadcast_sized(cx.convert(roots, cx.element(links))?, &[rows.clone(), groups, length], &[1, 2])?;
        let ends = self.descend(cx, starts, tables)?;

        let leaves = cx.convert(leaves, element)?;
        let votes = take(cx, leaves, cx.optional(10)?.map_or(Ok(ends), |chosen| take(cx, chosen, ends, 0, 0))?, 0, 0)?;
        let (op, nothing) = self.aggregate.reduction();
        let totals = reduce(cx, op, votes, &[2])?;
        let totals = cx.term(cx.reshape_sized(totals, &[rows, cx.sizes(totals)[1..].iter().product::<Size>()])?);
        match self.aggregate {
            Aggregate::Sum => totals,
            Aggregate::Average => totals / self.trees.max(1) as f64,
            Aggregate::Min | Aggregate::Max => totals.eq(nothing).select(0.0, totals),
        }
        .value()
    }

    fn descend(self, b: &Builder, starts: Value, tables: [Value; 3]) -> Result<Value> {
        let steps =
            |b: &Builder, nodes, tables, count| (0..count).try_fold(nodes, |nodes, _| self.step(b, nodes, tables));
        if self.depth <= MAX_UNROLLED {
            return steps(b, starts, tables, self.depth);
        }
        let state = [b.scalar(ElementType::Bool, 1)?, starts];
        let more = |_: &Builder, state: &[Value], _: &[Operand]| Ok(state[0]);
        let results = lower::while_loop(b, &state, &lower::computed(b, &tables), more, |b, state, tables| {
            let tables = lower::values(b, tables)?.try_into().expect("they were three");
            let nodes = steps(b, state[1], tables, STEPS_PER_PASS)?;
            Ok(vec![reduce(b, BinaryOp::Or, b.ne(nodes, state[1])?, &[0, 1, 2])?, nodes])
        })?;
        Ok(results[1])
    }

    fn step(self, b: &Builder, nodes: Value, [columns, links, thresholds]: [Value; 3]) -> Result<Value> {
        let link = b.term(take(b, links, nodes, 0, 0)?);
        let values = take(b, columns, (link & ((1_i64 << self.column_bits) - 1)).value()?, 1, 1)?;
        let reaches = b.term(values).ge(take(b, thresholds, nodes, 0, 0)?);
        ((link >> self.column_bits) + reaches.convert(link.element())).value()
    }
}

/// For each sample, the value of each column.
fn columns(cx: &Context, x: Value) -> Result<Value> {
    let [_, _, _, _, _, features, signs, has_set, members] = cx.inputs()?;
    let mut values = take(cx, x, features, 1, 0)?;
    let element = cx.element(x);
    let [count, width] = dims_of(cx, members)?;
    if width > 0 {
        let all = [cx.sizes(x)[0].clone(), count.into(), width.into()];
        let members = cx.broadcast_sized(cx.convert(members, element)?, &all, &[1, 2])?;
        let is_member = reduce(cx, BinaryOp::Or, cx.eq(cx.broadcast_sized(values, &all, &[0, 1])?, members)?, &[2])?;
        let is_tested = cx.and(along(cx, has_set, values, 1)?, cx.eq(values, values)?)?;
        values = cx.select(is_tested, cx.convert(is_member, element)?, values)?;
    }
    cx.mul(values, along(cx, cx.convert(signs, element)?, values, 1)?)
}
