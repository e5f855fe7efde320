//! Ops that read or change dimensions and move no element. What is known of their input stays known.

use luffer_hlo::ElementType::I64;
use luffer_hlo::{Result, Size, invalid};

use super::{list, moving, op, required_list, required_sizes};
use crate::helpers::*;
use crate::{Context, OpDefinition, Operand};

pub fn ops() -> Vec<OpDefinition> {
    moving(vec![
        op("Shape", shape).shapes(&[0]),
        op("Size", |cx| Operand::of_sizes(I64, &[], &[cx.input_sizes(0)?.iter().product()])).shapes(&[0]),
        op("Identity", |cx| cx.operand(0).cloned()).expansion(super::sequence::identity),
        op("Reshape", reshape).constants(&[1]),
        op("Flatten", flatten_to_matrix),
        op("Squeeze", squeeze).constants(&[1]),
        op("Unsqueeze", unsqueeze).constants(&[1]),
    ])
}

fn shape(cx: &Context) -> Result<Operand> {
    let sizes = cx.input_sizes(0)?;
    let rank = sizes.len() as i64;
    let resolve = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let (start, end) = (resolve(cx.attrs.or("start", 0)?), resolve(cx.attrs.or("end", rank)?));
    Operand::of_sizes(I64, &[end.saturating_sub(start)], &sizes[start..end.max(start)])
}

fn reshape(cx: &Context) -> Result<Operand> {
    let from = cx.input_sizes(0)?;
    let mut target = required_sizes(cx, "shape", 1, 5)?;
    if !cx.attrs.or("allowzero", false)? {
        for (axis, size) in target.iter_mut().enumerate().filter(|(_, size)| cx.are_equal(&**size, 0)) {
            *size = from.get(axis).ok_or_else(|| invalid!("cannot copy dimension {axis} of {from:?}"))?.clone();
        }
    }
    cx.operand(0)?.reshape(cx, &reshaped_sizes(cx, &from, &target)?)
}

fn flatten_to_matrix(cx: &Context) -> Result<Operand> {
    let sizes = cx.input_sizes(0)?;
    let split = cx.attrs.or("axis", 1)?;
    let (rows, columns) =
        sizes.split_at(if split == sizes.len() as i64 { sizes.len() } else { axis(split, sizes.len())? });
    cx.operand(0)?.reshape(cx, &[rows, columns].map(|part| part.iter().product::<Size>()))
}

fn squeeze(cx: &Context) -> Result<Operand> {
    let axes = list(cx, "axes", 1, 13)?.filter(|axes| !axes.is_empty());
    cx.operand(0)?.reshape(cx, &squeezed_sizes(cx, &cx.input_sizes(0)?, axes.as_deref())?)
}

fn unsqueeze(cx: &Context) -> Result<Operand> {
    cx.operand(0)?.reshape(cx, &unsqueezed_sizes(&cx.input_sizes(0)?, &required_list(cx, "axes", 1, 13)?)?)
}
