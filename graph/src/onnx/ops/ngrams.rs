//! Counting the n-grams of sequences of integers or strings.

use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Shape, Tensor, Value, ensure};

use super::ml::{Finder, Parts};
use super::{op, strings};
use crate::helpers::*;
use crate::{Context, GraphBuilder, Node, OpDefinition, TensorId};

/// Each distance between an n-gram's items is a comparison of its own.
const MAX_SKIP: usize = 1024;

pub fn ops() -> Vec<OpDefinition> {
    vec![op("TfIdfVectorizer", tf_idf).half_if(|_, _| false).expansion(with_numbered_strings)]
}

/// Strings become their first positions in the pool.
fn with_numbered_strings(builder: &mut GraphBuilder, mut node: Node, outputs: &[&str]) -> Result<Vec<TensorId>> {
    if let Some(pool) = node.attrs().get::<&[String]>("pool_strings")?.filter(|pool| !pool.is_empty()) {
        let pool = strings::vector(pool)?;
        let numbers = Finder::new(&pool)?.positions(&pool)?.to_i64s();
        let mut parts = Parts::new(builder, &node);
        let found = parts.find(parts.input()?, pool, false)?;
        node.inputs[0] = Some(found);
        node.attributes.retain(|(name, _)| name != "pool_strings");
        node = node.with_attribute("pool_int64s", numbers);
    }
    builder.add_for_outputs(node, outputs)
}

fn tf_idf(cx: &Context) -> Result<Value> {
    cx.attrs.ignore(&["pool_strings"]);
    let x = cx.convert(cx.input(0)?, ElementType::I64)?;
    let targets = sizes(cx.attrs.require("ngram_indexes")?)?;
    let dims = dims_from_rank(cx, x, 1)?;
    let (batch, items) = (&dims[..dims.len() - 1], dims[dims.len() - 1]);
    let mut scores = pool_counts_by_row(cx, cx.reshape(x, &[product(batch), items])?)?;
    let modes = [("TF", (false, true)), ("IDF", (true, false)), ("TFIDF", (true, true))];
    let (weighted, counted) = cx.attrs.choice("mode", &modes)?;
    if !counted {
        scores = cx.sign(scores)?;
    }
    if let Some(weights) = cx.attrs.get::<&[f32]>("weights")?.filter(|weights| weighted && !weights.is_empty()) {
        scores = cx.mul(scores, along(cx, cx.constant(Tensor::vector(weights.to_vec()))?, scores, 0)?)?;
    }
    let width = targets.iter().max().map_or(0, |last| last + 1);
    let zeros = cx.full(&Shape::new(ElementType::F32, &[width, product(batch)]), 0)?;
    let targets = cx.constant(dims_tensor(&targets).reshape(&[targets.len(), 1])?)?;
    let placed = scatter_nd(cx, zeros, targets, scores, Some(BinaryOp::Add))?;
    cx.reshape(move_axis(cx, placed, 0, 1)?, &[batch, &[width]].concat())
}

/// How often each n-gram of the pool occurs in each row, as `[n-grams, rows]`.
fn pool_counts_by_row(cx: &Context, x: Value) -> Result<Value> {
    let pool: &[i64] = cx.attrs.require("pool_int64s")?;
    let starts = sizes(cx.attrs.require("ngram_counts")?)?;
    let lengths = cx.attrs.require::<usize>("min_gram_length")?..=cx.attrs.require("max_gram_length")?;
    let ([rows, items], skip) = (dims_of(cx, x)?, cx.attrs.require::<usize>("max_skip_count")?);
    let (skip, mut parts) = (check_limit("a skip count", skip.min(items), MAX_SKIP)?, Vec::new());
    for (length, &start) in (1..).zip(&starts) {
        let end = starts.get(length).copied().unwrap_or(pool.len());
        ensure!(start <= end && end <= pool.len(), "ngram_counts {starts:?} do not fit a pool of {}", pool.len());
        let count = divide("items", end - start, length)?;
        let grams = cx.constant(Tensor::from_vec(&[count, length], pool[start..end].to_vec())?)?;
        let mut total = cx.full(&Shape::new(ElementType::F32, &[count, rows]), 0)?;
        let distances = (1..=if length == 1 { 1 } else { skip + 1 }).filter(|distance| distance * (length - 1) < items);
        for distance in distances.filter(|_| lengths.contains(&length) && count > 0) {
            total = cx.add(total, occurrences(cx, x, grams, distance)?)?;
        }
        parts.push(total);
    }
    cx.concatenate(&parts, 0)
}

fn occurrences(b: &Builder, x: Value, grams: Value, distance: usize) -> Result<Value> {
    let ([rows, items], [count, length]) = (dims_of(b, x)?, dims_of(b, grams)?);
    let grid = [items - distance * (length - 1), length];
    let windows =
        take(b, x, b.add(positions(b, &grid, 0)?, times(b, positions(b, &grid, 1)?, distance as f64)?)?, 1, 0)?;
    let dims = [count, rows, grid[0], length];
    let equal = b.eq(b.broadcast(windows, &dims, &[1, 2, 3])?, b.broadcast(grams, &dims, &[0, 3])?)?;
    sum(b, b.convert(reduce(b, BinaryOp::And, equal, &[3])?, ElementType::F32)?, &[2])
}
