//! Ops on the features of samples.

use luffer_hlo::{BinaryOp, ElementType, Result, Size, Tensor, Value, ensure};

use super::{floats, required_table, samples, table};
use crate::helpers::*;
use crate::onnx::ops::op;
use crate::{Context, Kind, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let in_f32 = |op: OpDefinition| op.half_if(|_, _| false);
    vec![
        in_f32(op("Scaler", scale)),
        in_f32(op("Normalizer", normalize)),
        in_f32(op("FeatureVectorizer", join_features)),
        op("Imputer", impute),
        op("Binarizer", binarize),
        op("ArrayFeatureExtractor", extract).interning(|_, inputs, _| inputs.first().copied().unwrap_or(Kind::NUMBERS)),
    ]
}

/// One number for all of `x`, or one for each feature.
fn per_feature(cx: &Context, numbers: Tensor, x: Value) -> Result<Value> {
    let numbers = cx.constant(numbers.convert(cx.element(x))?)?;
    along(cx, numbers, x, rank_from(cx, x, 1)? - 1)
}

fn scale(cx: &Context) -> Result<Value> {
    let element = if cx.input_element(0)? == ElementType::F64 { ElementType::F64 } else { ElementType::F32 };
    let mut x = cx.convert(cx.input(0)?, element)?;
    for (name, op) in [("offset", BinaryOp::Sub), ("scale", BinaryOp::Mul)] {
        if let numbers @ [_, ..] = floats(&cx.attrs, name)? {
            x = cx.binary(op, x, per_feature(cx, Tensor::vector(numbers.to_vec()), x)?)?;
        }
    }
    cx.convert(x, ElementType::F32)
}

/// A sample whose norm is zero stays as it is.
fn normalize(cx: &Context) -> Result<Value> {
    let x = cx.convert(samples(cx, cx.input(0)?)?, ElementType::F32)?;
    let norms = match cx.attrs.choice("norm", &[("MAX", None), ("L1", Some(1.0)), ("L2", Some(2.0))])? {
        Some(p) => norm(cx, x, p, |terms| sum(cx, terms, &[1]))?,
        None => reduce(cx, BinaryOp::Max, x, &[1])?,
    };
    let divisors = cx.term(norms).eq(0.0).select(1.0, cx.term(norms)).value()?;
    cx.reshape_sized(cx.div(x, spread(cx, divisors, x, &[1])?)?, &cx.input_sizes(0)?)
}

fn join_features(cx: &Context) -> Result<Value> {
    let widths = sizes(cx.attrs.require("inputdimensions")?)?;
    check_count("inputs", widths.len(), cx.input_count())?;
    let part = |(x, &width): (Value, _)| with_size(cx, cx.convert(samples(cx, x)?, ElementType::F32)?, 1, width);
    cx.concatenate(&cx.all_inputs()?.into_iter().zip(&widths).map(part).collect::<Result<Vec<_>>>()?, 1)
}

fn impute(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    let values = per_feature(cx, required_table(&cx.attrs, &["imputed_value_floats", "imputed_value_int64s"])?, x)?;
    cx.attrs.ignore(&["replaced_value_float", "replaced_value_int64"]);
    let name = if cx.element(x).is_float() { "replaced_value_float" } else { "replaced_value_int64" };
    let replaced = table(&cx.attrs, &[name])?.unwrap_or_else(|| Tensor::vector(vec![0]));
    let is_nan = replaced.to_f64s().iter().any(|value| value.is_nan());
    cx.select(if is_nan { cx.ne(x, x)? } else { cx.eq(x, per_feature(cx, replaced, x)?)? }, values, x)
}

fn binarize(cx: &Context) -> Result<Value> {
    let x = widen(cx, cx.input(0)?)?;
    cx.convert(cx.gt(x, number(cx, x, cx.attrs.or("threshold", 0_f32)?)?)?, cx.input_element(0)?)
}

fn extract(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    let sizes = cx.input_sizes(0)?;
    let last = rank_from(cx, x, 1)? - 1;
    ensure!(cx.input_element(1)?.is_integer(), "expected integer indices, found {}", cx.input_element(1)?);
    cx.check_indices(1, &luffer_hlo::bounds::Bounds::new(&sizes[last..]))?;
    let picked = take(cx, x, flatten(cx, cx.input(1)?)?, last, 0)?;
    if last == 0 { cx.reshape_sized(picked, &[Size::ONE, cx.sizes(picked)[0].clone()]) } else { Ok(picked) }
}
