//! Linear models.

use luffer_hlo::{Builder, ElementType, Result, Tensor, Value};

use super::scores::{Transform, both_classes, classify};
use super::{Parts, class_labels, expanded, floats, matrix, samples};
use crate::helpers::*;
use crate::{Attributes, Context, OpDefinition, TensorId};

pub fn ops() -> Vec<OpDefinition> {
    vec![expanded("LinearRegressor", regressor), expanded("LinearClassifier", classifier)]
}

/// Each sample's product with each of `rows`.
pub fn products(b: &Builder, x: Value, rows: Value) -> Result<Value> {
    matmul(b, x, transpose_matrices(b, b.convert(rows, b.element(x))?, true)?)
}

fn weights(attrs: &Attributes, rows: usize) -> Result<Vec<Tensor>> {
    let coefficients = matrix(attrs, "coefficients", check_limit("a number of scores", rows, 1 << 24)?)?;
    let intercepts = Some(floats(attrs, "intercepts")?.to_vec()).filter(|given| !given.is_empty());
    Ok(vec![coefficients, Tensor::from_vec(&[rows], intercepts.unwrap_or_else(|| vec![0.0; rows]))?])
}

fn scores(cx: &Context) -> Result<Value> {
    let [x, coefficients, intercepts] = cx.inputs()?;
    let x = cx.convert(samples(cx, x)?, ElementType::F32)?;
    add_bias(cx, products(cx, x, coefficients)?, Some(intercepts), 1)
}

fn regressor(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    let weights = weights(attrs, attrs.or("targets", 1)?)?;
    let transform = Transform::of(attrs)?;
    parts.lowered::<1, _>(parts.input()?, weights, move |cx| transform.apply(cx, scores(cx)?)).map(Vec::from)
}

fn classifier(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    attrs.ignore(&["multi_class"]);
    let labels = class_labels(attrs)?;
    let transform = Transform::of(attrs)?;
    let is_binary = labels.dims() == [2] && floats(attrs, "intercepts")?.len() == 1;
    let weights = weights(attrs, if is_binary { 1 } else { labels.dims()[0] })?;
    let [classes, scores] = parts.lowered(parts.input()?, weights, move |cx| {
        classify(cx, if is_binary { both_classes(cx, scores(cx)?, false)? } else { scores(cx)? }, transform)
    })?;
    Ok(vec![parts.pick(classes, labels)?, scores])
}
