//! Host kernels for the ops whose output's shape depends on data.

use luffer_hlo::{Result, Tensor, ensure, invalid};

use super::{like, moving};
use crate::gradient::Gradient;
use crate::helpers::*;
use crate::{Call, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let host =
        |name, kernel: fn(&Call) -> Result<Vec<Tensor>>| OpDefinition::new("", name).kernel(kernel).half_if(like::<0>);
    moving(vec![
        host("NonZero", |call| Ok(vec![nonzero(call.input(0)?, false)?])).gradient(Gradient::Stopped),
        host("Compress", compress),
        host("Unique", distinct),
        host("NonMaxSuppression", suppress).gradient(Gradient::Stopped),
    ])
}

/// The first input and the axis. Without an axis, the input is flattened.
fn input_and_axis(call: &Call) -> Result<(Tensor, usize)> {
    let x = call.input(0)?;
    match call.attrs.get("axis")? {
        Some(given) => Ok((x.clone(), axis(given, x.dims().len())?)),
        None => Ok((x.reshape(&[x.shape().count()])?, 0)),
    }
}

fn compress(call: &Call) -> Result<Vec<Tensor>> {
    let (x, axis) = input_and_axis(call)?;
    Ok(vec![slices(&x, axis, &nonzero_positions(call.input(1)?)?)?])
}

fn distinct(call: &Call) -> Result<Vec<Tensor>> {
    let (x, axis) = input_and_axis(call)?;
    let Unique { first, inverse, counts } = unique(&x, axis, call.attrs.or("sorted", true)?, Nans::Equal)?;
    Ok(vec![slices(&x, axis, &first)?, dims_tensor(&first), dims_tensor(&inverse), dims_tensor(&counts)])
}

/// Gives a row of `[batch, class, box]` for each box that is kept.
fn suppress(call: &Call) -> Result<Vec<Tensor>> {
    let boxes = call.input(0)?;
    let scores = call.input(1)?;
    let centred = call.attrs.or("center_point_box", false)?;
    let &[batches, classes, count] = scores.dims() else {
        return Err(invalid!("expected scores of rank 3, found {}", scores.shape()));
    };
    ensure!(boxes.dims() == [batches, count, 4], "expected [{batches},{count},4] boxes, found {}", boxes.shape());
    let setting = |index| call.optional(index).and_then(|given| given.to_f64s().first().copied());
    let (limit, max_overlap) = (setting(2).unwrap_or(0.0) as usize, setting(3).unwrap_or(0.0) as f32);
    let corners = |&[x, y, w, h]: &[f32; 4]| match centred {
        true => [y - h / 2.0, x - w / 2.0, y + h / 2.0, x + w / 2.0],
        false => [x, y, w, h],
    };
    let boxes: Vec<_> = boxes.values::<f32>()?.as_chunks().0.iter().map(corners).collect();
    let mut rows = Vec::new();
    for (row, scores) in scores.values::<f32>()?.chunks(count.max(1)).enumerate() {
        let (batch, class) = (row / classes, row % classes);
        let kept = non_max_suppression(
            &boxes[batch * count..][..count],
            scores,
            limit,
            max_overlap,
            setting(4).map(|least| least as f32),
        );
        rows.extend(kept.into_iter().flat_map(|index| [batch, class, index]));
    }
    Ok(vec![dims_tensor(&rows).reshape(&[rows.len() / 3, 3])?])
}
