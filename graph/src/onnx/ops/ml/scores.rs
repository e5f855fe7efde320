//! From a model's raw scores to its outputs.

use luffer_hlo::{Builder, ElementType, Result, Value, compose};

use crate::Attributes;
use crate::helpers::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// Scores that are zero stay so.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order of their numbers.
    pub const NAMED: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(attrs: &Attributes) -> Result<Self> {
        attrs.choice("post_transform", &Self::NAMED)
    }

    /// `scores` has a row for each sample. One score alone is no distribution, and is not made one.
    pub fn apply(self, b: &Builder, scores: Value) -> Result<Value> {
        let x = b.term(scores);
        match self {
            Self::None => Ok(scores),
            Self::Softmax | Self::SoftmaxZero if b.are_equal(&b.sizes(scores)[1], 1) => Ok(scores),
            Self::Softmax => softmax(b, scores, &[1]),
            Self::Logistic => b.logistic(scores),
            Self::SoftmaxZero => softmax(b, x.abs().gt(1e-7).select(x, f64::NEG_INFINITY).value()?, &[1]),
            Self::Probit => times(b, compose::erf_inv(b, (x * 2.0 - 1.0).value()?)?, std::f64::consts::SQRT_2),
        }
    }

    /// As [`apply`](Self::apply), in the f32 that the ops of the first versions always give.
    pub fn to_f32(self, b: &Builder, scores: Value) -> Result<Value> {
        b.convert(self.apply(b, scores)?, ElementType::F32)
    }
}

/// The scores of two classes, from a column with the second's: a probability, or else a margin.
pub fn both_classes(b: &Builder, score: Value, is_probability: bool) -> Result<Value> {
    let first = if is_probability { (1.0 - b.term(score)).value()? } else { b.neg(score)? };
    b.concatenate(&[first, score], 1)
}

/// The position of each sample's class, and its scores.
pub fn classify(b: &Builder, scores: Value, transform: Transform) -> Result<[Value; 2]> {
    Ok([arg_extreme(b, scores, 1, true)?, transform.to_f32(b, scores)?])
}
