//! Ops that pick out as many elements as the data says. They run on the host.

use luffer_hlo::{ElementType, Result, Tensor, ensure};
use rustc_hash::FxHashSet;

use super::{Op, host, index_vector, output_count};
use crate::Call;
use crate::gradient::Gradient;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    vec![
        host("Where", |call| Ok(vec![nonzero(call.input(0)?, true)?])).gradient(Gradient::Stopped),
        host("Unique", distinct).outputs(&["y", "idx"]),
        host("UniqueV2", distinct).outputs(&["y", "idx"]),
        host("UniqueWithCounts", distinct).outputs(&["y", "idx", "count"]),
        host("UniqueWithCountsV2", distinct).outputs(&["y", "idx", "count"]),
        host("ListDiff", difference).outputs(&["out", "idx"]),
        host("DynamicPartition", partition).counted_by("num_partitions"),
        host("NonMaxSuppressionV2", suppress).gradient(Gradient::Stopped),
        host("NonMaxSuppressionV3", suppress).gradient(Gradient::Stopped),
        host("NonMaxSuppressionV4", suppress)
            .outputs(&["selected_indices", "valid_outputs"])
            .gradient(Gradient::Stopped),
    ]
}

fn distinct(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let along = match call.optional(1).map(Tensor::to_i64s).unwrap_or_default()[..] {
        [along] => axis(along, x.dims().len())?,
        _ => check_count("dimension", 1, x.dims().len()).map(|()| 0)?,
    };
    let Unique { first, inverse, counts } = unique(x, along, false, Nans::Distinct)?;
    Ok(vec![
        slices(x, along, &first)?,
        index_vector(&call.attrs, "out_idx", &inverse)?,
        index_vector(&call.attrs, "out_idx", &counts)?,
    ])
}

fn difference(call: &Call) -> Result<Vec<Tensor>> {
    let (x, removed) = (call.input(0)?, call.input(1)?);
    ensure!(
        x.dims().len() == 1 && x.element() == removed.element(),
        "cannot remove {} from {}",
        removed.shape(),
        x.shape()
    );
    let both = Tensor::new(
        x.shape().with_dims(&[x.dims()[0] + removed.shape().count()]),
        [x.bytes(), removed.bytes()].concat(),
    )?;
    let groups = unique(&both, 0, false, Nans::Distinct)?.inverse;
    let removed: FxHashSet<_> = groups[x.dims()[0]..].iter().collect();
    let kept: Vec<usize> = (0..x.dims()[0]).filter(|&position| !removed.contains(&groups[position])).collect();
    Ok(vec![slices(x, 0, &kept)?, index_vector(&call.attrs, "out_idx", &kept)?])
}

fn partition(call: &Call) -> Result<Vec<Tensor>> {
    let (data, labels) = (call.input(0)?, call.input(1)?);
    ensure!(data.dims().starts_with(labels.dims()), "{} does not label the rows of {}", labels.shape(), data.shape());
    let rows = data.reshape(&[&[labels.shape().count()], &data.dims()[labels.dims().len()..]].concat())?;
    let mut parts = vec![Vec::new(); output_count(&call.attrs, "num_partitions")?];
    for (row, label) in labels.to_i64s().into_iter().enumerate() {
        ensure!((0..parts.len() as i64).contains(&label), "expected partitions below {}, found {label}", parts.len());
        parts[label as usize].push(row);
    }
    parts.iter().map(|part| slices(&rows, 0, part)).collect()
}

fn suppress(call: &Call) -> Result<Vec<Tensor>> {
    let boxes = call.input(0)?.convert(ElementType::F32)?;
    let scores = call.input(1)?.convert(ElementType::F32)?;
    ensure!(
        boxes.dims() == [scores.shape().count(), 4],
        "expected a box for each of {}, found {}",
        scores.shape(),
        boxes.shape()
    );
    let number = |input: &Tensor| input.reshape(&[]).map(|scalar| scalar.to_f64s()[0]);
    let (limit, max_overlap) = (size(number(call.input(2)?)? as i64)?, number(call.input(3)?)? as f32);
    // Without a threshold, a score must still be above the least finite number.
    let min_score = Some(call.optional(4).map(number).transpose()?.map_or(f32::MIN, |least| least as f32));
    let mut kept = non_max_suppression(&boxes.view(), &scores.view(), limit, max_overlap, min_score);
    let count = Tensor::scalar(kept.len() as i32);
    if call.attrs.or("pad_to_max_output_size", false)? {
        kept.resize(check_limit("a padded output", limit, 1 << 24)?, 0);
    }
    Ok(vec![dims_tensor(&kept).convert(ElementType::I32)?, count])
}
