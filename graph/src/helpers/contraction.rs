//! Matrix products and Einstein sums.

use std::collections::BTreeMap;

use luffer_hlo::{Builder, Dims, DotDimensions, ElementType, Op, Result, Shape, Size, Sizes, Value, ensure, invalid};

use super::{
    broadcast_sizes, broadcast_to, check_count, check_limit, keep_where, positions, rank_from, sizes_from_rank, sum,
};

/// NumPy's `matmul`.
pub fn matmul(b: &Builder, lhs: Value, rhs: Value) -> Result<Value> {
    ensure!(b.element(lhs) == b.element(rhs), "cannot multiply {} by {}", b.shape(lhs), b.shape(rhs));
    matmul_as(b, lhs, rhs, b.element(lhs))
}

/// NumPy's `matmul`, with both operands converted to `element`.
pub fn matmul_as(b: &Builder, lhs: Value, rhs: Value, element: ElementType) -> Result<Value> {
    let (left, right) = (sizes_from_rank(b, lhs, 1)?, sizes_from_rank(b, rhs, 1)?);
    let dot = |lhs, rhs, batch: usize, depth: usize| {
        let dimensions = Box::new(DotDimensions {
            lhs_batch: (0..batch).collect(),
            rhs_batch: (0..batch).collect(),
            lhs_contracting: Dims::from_slice(&[b.rank(lhs) - 1]),
            rhs_contracting: Dims::from_slice(&[depth]),
        });
        b.apply(Op::Dot { dimensions, element }, &[lhs, rhs])
    };
    if left.len() == 1 || right.len() <= 2 {
        return dot(lhs, rhs, 0, right.len().saturating_sub(2));
    }
    let (left_batch, left) = left.split_at(left.len() - 2);
    let (right_batch, right) = right.split_at(right.len() - 2);
    let batch = broadcast_sizes(b, left_batch, right_batch)?;
    let lhs = broadcast_to(b, lhs, &[&batch[..], left].concat())?;
    if right_batch.iter().all(|size| *size == Size::ONE) {
        return dot(lhs, b.reshape_sized(rhs, right)?, 0, 0);
    }
    dot(lhs, broadcast_to(b, rhs, &[&batch[..], right].concat())?, batch.len(), batch.len())
}

/// Swaps the last two dimensions, if `transposed`.
pub fn transpose_matrices(b: &Builder, x: Value, transposed: bool) -> Result<Value> {
    if !transposed {
        return Ok(x);
    }
    let rank = rank_from(b, x, 2)?;
    super::move_axis(b, x, rank - 1, rank - 2)
}

/// Names a dimension in an equation. Those of an ellipsis count from its end, so that they broadcast.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(u8),
}

/// An operand with a label for each dimension.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// NumPy's `einsum`, and TensorFlow's, whose output may repeat a label. Operands are contracted from left to right.
pub fn einsum(b: &Builder, equation: &str, operands: &[Value]) -> Result<Value> {
    contract(b, &equation.replace(' ', ""), operands).map_err(|error| error.at(format_args!("equation '{equation}'")))
}

fn contract(b: &Builder, equation: &str, operands: &[Value]) -> Result<Value> {
    let (inputs, output) =
        equation.split_once("->").map_or((equation, None), |(inputs, output)| (inputs, Some(output)));
    check_count("operands", inputs.split(',').count(), operands.len())?;
    let mut terms = Vec::new();
    for (text, &value) in inputs.split(',').zip(operands) {
        let labels = parse(text, (b.rank(value) + 3).saturating_sub(text.len()))?;
        check_count("dimensions", labels.len(), b.rank(value))?;
        terms.push(Term { value, labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let kept_implicitly = |group: &&[Label]| group.len() == 1 || matches!(group[0], Label::Ellipsis(_));
    let implicit: Vec<Label> = all.chunk_by(Label::eq).filter(kept_implicitly).map(|group| group[0]).collect();
    let ellipsis = implicit.iter().filter(|label| matches!(label, Label::Ellipsis(_))).count();
    let output = output.map_or(Ok(implicit), |text| parse(text, ellipsis))?;
    check_limit("a rank", output.len(), Shape::MAX_RANK)?;

    let uses = terms.iter().enumerate().flat_map(|(step, term)| term.labels.iter().map(move |&label| (label, step)));
    let last_uses: BTreeMap<Label, usize> = uses.collect();
    let needed_after = |step: usize, label: &Label| output.contains(label) || last_uses[label] > step;
    let mut result = terms[0].diagonal(b)?;
    for (step, term) in terms.iter().enumerate().skip(1) {
        result = result.multiply(b, term.diagonal(b)?, |label| needed_after(step, label))?;
    }
    let result = result.sum_unless(b, |label| output.contains(label))?;
    result.arranged(b, &output)
}

fn parse(text: &str, ellipsis: usize) -> Result<Vec<Label>> {
    let (before, count, after) =
        text.split_once("...").map_or((text, 0, ""), |(before, after)| (before, ellipsis, after));
    ensure!(before.bytes().chain(after.bytes()).all(|c| c.is_ascii_alphabetic()), "'{text}' is not a list of labels");
    let unnamed = (0..count).rev().map(|position| Label::Ellipsis(std::cmp::Reverse(position)));
    Ok(before.bytes().map(Label::Letter).chain(unnamed).chain(after.bytes().map(Label::Letter)).collect())
}

impl Term {
    fn position(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|other| other == label)
    }

    /// Merges the dimensions that share a label.
    fn diagonal(&self, b: &Builder) -> Result<Self> {
        let (mut value, mut labels) = (self.value, self.labels.clone());
        for axis in (0..labels.len()).rev() {
            if let Some(first) = self.position(&labels[axis]).filter(|&first| first < axis) {
                let dims = b.dims(value);
                check_count("elements along a repeated label", dims[first], dims[axis])?;
                let on_diagonal = b.eq(positions(b, &dims, first)?, positions(b, &dims, axis)?)?;
                value = sum(b, keep_where(b, on_diagonal, value)?, &[axis])?;
                labels.remove(axis);
            }
        }
        Ok(Self { value, labels })
    }

    /// Puts the dimensions in the order of `output`. A label that repeats there makes a diagonal, with zeros around it.
    fn arranged(&self, b: &Builder, output: &[Label]) -> Result<Value> {
        let sources = output.iter().map(|label| self.position(label)).collect::<Option<Dims>>();
        let sources = sources.ok_or_else(|| invalid!("the output has a label that no operand has"))?;
        let first = |axis: usize| output.iter().take_while(|&&label| label != output[axis]).count();
        let (distinct, repeated): (Dims, Dims) = (0..output.len()).partition(|&axis| first(axis) == axis);
        let ordered = b.transpose(self.value, &distinct.iter().map(|&axis| sources[axis]).collect::<Dims>())?;
        let dims: Sizes = sources.iter().map(|&source| b.sizes(self.value)[source].clone()).collect();
        repeated.into_iter().try_fold(b.broadcast_sized(ordered, &dims, &distinct)?, |value, axis| {
            keep_where(b, b.eq(positions(b, &dims, first(axis))?, positions(b, &dims, axis)?)?, value)
        })
    }

    fn sum_unless(self, b: &Builder, kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let summed: Dims = (0..self.labels.len()).filter(|&axis| !kept(&self.labels[axis])).collect();
        Ok(Self { value: sum(b, self.value, &summed)?, labels: self.labels.into_iter().filter(kept).collect() })
    }

    /// Stretches dimensions of size 1 to the size that their label has in `other`.
    fn stretch(&mut self, b: &Builder, other: &Self) -> Result<()> {
        let mut dims = b.sizes(self.value);
        for (size, label) in dims.iter_mut().zip(&self.labels) {
            if let Some(position) = other.position(label).filter(|_| b.are_equal(&*size, 1)) {
                *size = b.sizes(other.value)[position].clone();
            }
        }
        self.value = broadcast_to(b, self.value, &dims)?;
        Ok(())
    }

    fn multiply(self, b: &Builder, other: Self, needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let mut lhs = self.sum_unless(b, |label| needed(label) || other.labels.contains(label))?;
        let mut rhs = other.sum_unless(b, |label| needed(label) || lhs.labels.contains(label))?;
        lhs.stretch(b, &rhs)?;
        rhs.stretch(b, &lhs)?;
        let (mut dimensions, mut labels) = (DotDimensions::default(), Vec::new());
        for (left, label) in lhs.labels.iter().enumerate() {
            let Some(right) = rhs.position(label) else { continue };
            if needed(label) {
                dimensions.lhs_batch.push(left);
                dimensions.rhs_batch.push(right);
                labels.push(*label);
            } else {
                dimensions.lhs_contracting.push(left);
                dimensions.rhs_contracting.push(right);
            }
        }
        labels.extend(lhs.labels.iter().filter(|label| !rhs.labels.contains(label)));
        labels.extend(rhs.labels.iter().filter(|label| !lhs.labels.contains(label)));
        Ok(Self { value: b.dot(lhs.value, rhs.value, dimensions)?, labels })
    }
}
