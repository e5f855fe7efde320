//! Ops that look rows up or pick boxes.

use luffer_hlo::ElementType::{F32, U8};
use luffer_hlo::bounds::Bounds;
use luffer_hlo::{BinaryOp, Error, Result, Tensor, Value, ensure, unsupported};

use super::{OPERATOR, Site, op};
use crate::helpers::*;
use crate::tflite::DOMAIN;
use crate::{Call, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let suppression = |name, has_scores| OpDefinition::new(DOMAIN, name).kernel(move |call| suppress(call, has_scores));
    vec![
        op("EMBEDDING_LOOKUP", embed),
        op("HASHTABLE_LOOKUP", find_rows),
        suppression("NON_MAX_SUPPRESSION_V4", false).gradient(crate::gradient::Gradient::Stopped),
        suppression("NON_MAX_SUPPRESSION_V5", true),
    ]
}

/// Only the rows that are taken are dequantized.
fn embed(s: &Site) -> Result<Value> {
    let (ids, table) = (s.input(0)?, s.input(1)?);
    s.cx.check_indices(0, &Bounds::new(&sizes_from_rank(s, table, 1)?[..1]))?;
    let rows = take(s, table, ids, 0, 0)?;
    match &s.spec(1)?.quantization {
        Some(quantization) if s.output()?.numbers()?.is_float() && quantization.scales.len() > 1 => {
            ensure!(
                quantization.axis == 0,
                "expected a scale for each row, found one for each along axis {}",
                quantization.axis
            );
            let scales = take(s, s.constant(Tensor::vector(quantization.scales.clone()))?, ids, 0, 0)?;
            s.mul(s.convert(rows, F32)?, along(s, scales, rows, 0)?)
        }
        Some(quantization) if s.output()?.numbers()?.is_float() => quantization.real(s, rows),
        _ => Ok(rows),
    }
}

/// The row of each key, or zeros; and whether it was found.
fn find_rows(s: &Site) -> Result<[Value; 2]> {
    let (wanted, keys) = (s.input(0)?, s.input(1)?);
    let all = [sizes_of::<1>(s, wanted)?, sizes_of(s, keys)?].concat();
    let matches = s.eq(s.broadcast_sized(wanted, &all, &[0])?, s.broadcast_sized(keys, &all, &[1])?)?;
    let found = reduce(s, BinaryOp::Or, matches, &[1])?;
    let rows = take(s, s.input(2)?, arg_extreme(s, s.convert(matches, U8)?, 1, true)?, 0, 0)?;
    Ok([s.select(along(s, found, rows, 0)?, rows, number(s, rows, 0)?)?, s.convert(found, U8)?])
}

/// The positions of the boxes that are kept, filled up with zeros; perhaps their scores; and their number.
fn suppress(call: &Call, has_scores: bool) -> Result<Vec<Tensor>> {
    call.attrs.ignore(&[OPERATOR]);
    let boxes = call.input(0)?;
    let scores = call.input(1)?.values::<f32>()?;
    ensure!(boxes.dims() == [scores.len(), 4], "expected {} boxes, found {}", scores.len(), boxes.shape());
    let setting = |index| Ok::<_, Error>(call.input(index)?.reshape(&[])?.to_f64s()[0]);
    if has_scores && setting(5)? > 0.0 {
        return Err(unsupported!("soft suppression is not supported"));
    }
    let limit = check_limit("a number of boxes", size(setting(2)? as i64)?, 1 << 24)?;
    // Here an overlap that equals the threshold is too much.
    let max_overlap = (setting(3)? as f32).next_down();
    let min_score = Some(setting(4)? as f32);
    let kept = non_max_suppression(boxes.values::<f32>()?.as_chunks().0, &scores, limit, max_overlap, min_score);
    let positions = Tensor::vector((0..limit).map(|at| kept.get(at).map_or(0, |&index| index as i32)).collect());
    let scores = has_scores
        .then(|| Tensor::vector((0..limit).map(|at| kept.get(at).map_or(0.0, |&index| scores[index])).collect()));
    Ok([positions].into_iter().chain(scores).chain([Tensor::scalar(kept.len() as i32)]).collect())
}
