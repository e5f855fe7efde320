//! Reading the three ops of tree ensembles.

use luffer_hlo::{Result, Tensor, Value, ensure, invalid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::forest::{Aggregate, Forest, Test, TreeNode};
use super::scores::{Transform, both_classes, classify};
use super::{Parts, class_labels, expanded, table};
use crate::helpers::*;
use crate::{Attributes, Context, OpDefinition, TensorId};

/// How a branch compares its feature.
#[derive(Clone, Copy)]
enum Mode {
    AtMost,
    Less,
    AtLeast,
    Greater,
    Equal,
    NotEqual,
    Member,
}

/// In the order of their numbers. The first two ops lack the last.
const MODES: [(&str, Mode); 7] = [
    ("BRANCH_LEQ", Mode::AtMost),
    ("BRANCH_LT", Mode::Less),
    ("BRANCH_GTE", Mode::AtLeast),
    ("BRANCH_GT", Mode::Greater),
    ("BRANCH_EQ", Mode::Equal),
    ("BRANCH_NEQ", Mode::NotEqual),
    ("BRANCH_MEMBER", Mode::Member),
];

pub fn ops() -> Vec<OpDefinition> {
    vec![
        expanded("TreeEnsembleRegressor", regressor),
        expanded("TreeEnsembleClassifier", classifier),
        expanded("TreeEnsemble", ensemble),
    ]
}

/// A list of reals, which may also be a tensor.
fn reals(attrs: &Attributes, name: &str) -> Result<Vec<f64>> {
    let Some(values) = table(attrs, &[name, &format!("{name}_as_tensor")])? else { return Ok(Vec::new()) };
    ensure!(!values.element().is_host(), "expected numbers as attribute '{name}', found {}", values.shape());
    Ok(values.to_f64s())
}

/// Lists of integers, which must each have `count` entries.
fn lists<'a, const N: usize>(attrs: &Attributes<'a>, names: [&str; N], count: usize) -> Result<[&'a [i64]; N]> {
    let mut lists = [&[][..]; N];
    for (list, name) in lists.iter_mut().zip(names) {
        *list = attrs.or(name, &[][..])?;
        check_count(name, count, list.len())?;
    }
    Ok(lists)
}

/// The tests of all nodes, without their children.
struct Branches<'a> {
    features: &'a [i64],
    thresholds: Vec<f64>,
    nan_holds: &'a [i64],
}

impl<'a> Branches<'a> {
    fn of(attrs: &Attributes<'a>, thresholds: &str) -> Result<Self> {
        attrs.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
        let thresholds = reals(attrs, thresholds)?;
        let [features] = lists(attrs, ["nodes_featureids"], thresholds.len())?;
        Ok(Self { features, thresholds, nan_holds: attrs.or("nodes_missing_value_tracks_true", &[][..])? })
    }

    fn node(
        &self,
        at: usize,
        mode: Mode,
        mut children: [usize; 2],
        set: impl FnOnce() -> Vec<f64>,
    ) -> Result<TreeNode> {
        let threshold = self.thresholds[at];
        let mut nan_holds = self.nan_holds.get(at).is_some_and(|&flag| flag != 0);
        let test = match mode {
            Mode::AtMost => Test::Less { or_equal: true, threshold },
            Mode::Less => Test::Less { or_equal: false, threshold },
            Mode::AtLeast => Test::Greater { or_equal: true, threshold },
            Mode::Greater => Test::Greater { or_equal: false, threshold },
            Mode::Equal => Test::Member(vec![threshold]),
            Mode::NotEqual => {
                (children, nan_holds) = ([children[1], children[0]], false);
                Test::Member(vec![threshold])
            }
            Mode::Member => Test::Member(set()),
        };
        Ok(TreeNode::Branch { feature: size(self.features[at])?, test, nan_holds, children })
    }
}

/// The first two ops number their nodes within each tree, and list votes as `{prefix}_ids` and so on.
fn numbered_forest(attrs: &Attributes, prefix: &str, targets: usize, aggregate: Aggregate) -> Result<Forest> {
    let branches = Branches::of(attrs, "nodes_values")?;
    let modes = attrs.or::<&[String]>("nodes_modes", &[])?;
    check_count("nodes_modes", branches.features.len(), modes.len())?;
    let names = ["nodes_treeids", "nodes_nodeids", "nodes_falsenodeids", "nodes_truenodeids"];
    let [trees, numbers, on_false, on_true] = lists(attrs, names, modes.len())?;
    let positions: FxHashMap<_, _> = trees.iter().copied().zip(numbers.iter().copied()).zip(0..).collect();
    ensure!(positions.len() == modes.len(), "two nodes of a tree have the same id");
    let find =
        |tree, node| positions.get(&(tree, node)).copied().ok_or_else(|| invalid!("tree {tree} has no node {node}"));
    let node = |(at, mode): (usize, &String)| match MODES[..6].iter().find(|(known, _)| known == mode) {
        Some(&(_, mode)) => {
            branches.node(at, mode, [find(trees[at], on_false[at])?, find(trees[at], on_true[at])?], Vec::new)
        }
        None if mode == "LEAF" => Ok(TreeNode::Leaf(Vec::new())),
        None => Err(invalid!(
            "expected LEAF or one of {} as a mode, found '{mode}'",
            MODES.map(|(name, _)| name)[..6].join(", ")
        )),
    };
    let mut nodes = modes.iter().enumerate().map(node).collect::<Result<Vec<_>>>()?;

    let weights = reals(attrs, &format!("{prefix}_weights"))?;
    let names = ["treeids", "nodeids", "ids"].map(|name| format!("{prefix}_{name}"));
    let [voting_trees, voters, votes_for] = lists(attrs, names.each_ref().map(String::as_str), weights.len())?;
    for (at, &weight) in weights.iter().enumerate() {
        // Old converters gave votes to branches too.
        if let TreeNode::Leaf(votes) = &mut nodes[find(voting_trees[at], voters[at])?] {
            votes.push((checked_index("target", votes_for[at], targets)?, weight));
        }
    }
    let mut seen = FxHashSet::default();
    Ok(Forest { nodes, roots: (0..trees.len()).filter(|&at| seen.insert(trees[at])).collect(), targets, aggregate })
}

fn with_bases(cx: &Context, scores: Value, bases: &[f64]) -> Result<Value> {
    if bases.is_empty() {
        return Ok(scores);
    }
    add_bias(cx, scores, Some(cx.constant(Tensor::vector(bases.to_vec()).convert(cx.element(scores))?)?), 1)
}

fn regressor(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    let [average, sum, least, greatest] = Aggregate::NAMED;
    let aggregate = attrs.choice("aggregate_function", &[sum, average, least, greatest])?;
    let (walk, weights) =
        numbered_forest(attrs, "target", factor("n_targets", attrs.or("n_targets", 1)?)?, aggregate)?.tables()?;
    let bases = reals(attrs, "base_values")?;
    let transform = Transform::of(attrs)?;
    let lower = move |cx: &Context| transform.to_f32(cx, with_bases(cx, walk.scores(cx)?, &bases)?);
    parts.lowered::<1, _>(parts.input()?, weights, lower).map(Vec::from)
}

/// With two classes and votes for only one, those are the second's score, whichever class they name.
fn classifier(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    let labels = class_labels(attrs)?;
    let transform = Transform::of(attrs)?;
    let mut bases = reals(attrs, "base_values")?;
    let mut forest = numbered_forest(attrs, "class", labels.dims()[0], Aggregate::Sum)?;
    let voted: &[i64] = attrs.or("class_ids", &[][..])?;
    let is_binary = forest.targets == 2 && voted.iter().all(|class| *class == voted[0]);
    let mut is_probability = matches!(transform, Transform::None | Transform::Probit);
    if is_binary {
        forest.targets = 1;
        bases = Vec::from_iter(voted.first().and_then(|&class| bases.get(class as usize).or(bases.first()).copied()));
        for node in &mut forest.nodes {
            let TreeNode::Leaf(votes) = node else { continue };
            votes.iter_mut().for_each(|vote| vote.0 = 0);
            is_probability &= votes.iter().all(|vote| vote.1 >= 0.0);
        }
    }
    let (walk, weights) = forest.tables()?;
    let [classes, scores] = parts.lowered(parts.input()?, weights, move |cx| {
        let scores = with_bases(cx, walk.scores(cx)?, &bases)?;
        classify(cx, if is_binary { both_classes(cx, scores, is_probability)? } else { scores }, transform)
    })?;
    Ok(vec![parts.pick(classes, labels)?, scores])
}

/// The op of version 5 lists branches and leaves apart.
fn ensemble(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    let branches = Branches::of(attrs, "nodes_splits")?;
    let modes = attrs.require::<&Tensor>("nodes_modes")?.to_i64s();
    check_count("nodes_modes", branches.features.len(), modes.len())?;
    let weights = reals(attrs, "leaf_weights")?;
    let targets = factor("n_targets", attrs.or("n_targets", 1)?)?;
    let [votes_for] = lists(attrs, ["leaf_targetids"], weights.len())?;
    let names = ["nodes_falsenodeids", "nodes_falseleafs", "nodes_truenodeids", "nodes_trueleafs"];
    let [on_false, false_is_leaf, on_true, true_is_leaf] = lists(attrs, names, modes.len())?;
    let child = |id: i64, is_leaf: i64| match is_leaf {
        0 => checked_index("node", id, modes.len()),
        _ => Ok(modes.len() + checked_index("leaf", id, weights.len())?),
    };
    let members = reals(attrs, "membership_values")?;
    let mut sets = members.split(|member| member.is_nan());
    let mut nodes = Vec::new();
    for (at, &mode) in modes.iter().enumerate() {
        let children = [child(on_false[at], false_is_leaf[at])?, child(on_true[at], true_is_leaf[at])?];
        let (_, mode) = MODES[checked_index("mode", mode, MODES.len())?];
        nodes.push(branches.node(at, mode, children, || sets.next().unwrap_or_default().to_vec())?);
    }
    for (&target, &weight) in votes_for.iter().zip(&weights) {
        nodes.push(TreeNode::Leaf(vec![(checked_index("target", target, targets)?, weight)]));
    }
    let roots = attrs.require::<&[i64]>("tree_roots")?.iter().map(|&root| checked_index("node", root, modes.len()));
    let aggregate = Aggregate::NAMED[checked_index("aggregate_function", attrs.or("aggregate_function", 1)?, 4)?].1;
    let transform = Transform::NAMED[checked_index("post_transform", attrs.or("post_transform", 0)?, 5)?].1;
    let (walk, weights) = Forest { nodes, roots: roots.collect::<Result<_>>()?, targets, aggregate }.tables()?;
    let lower = move |cx: &Context| cx.convert(transform.apply(cx, walk.scores(cx)?)?, cx.input_element(0)?);
    parts.lowered::<1, _>(parts.input()?, weights, lower).map(Vec::from)
}
