//! Activation functions, and their gradients.

use luffer_hlo::{Builder, Result, Term, Value};

use super::arithmetic::{formula, unary};
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;

pub fn ops() -> Vec<Op> {
    vec![
        unary("Relu", relu),
        unary("Relu6", |b, x| clamp(b, x, 0, 6)),
        op("LeakyRelu", |cx| leaky_relu(cx, cx.input(0)?, cx.attrs.or("alpha", 0.2)?)),
        unary("Elu", |b, x| elu(b, x, 1.0)),
        unary("Selu", selu),
        unary("Softplus", softplus),
        unary("Softsign", softsign),
        unary("Sigmoid", Builder::logistic),
        unary("Tanh", Builder::tanh),
        unary("Softmax", |b, x| softmax(b, x, &[axis(-1, b.rank(x))?])),
        unary("LogSoftmax", |b, x| log_softmax(b, x, &[axis(-1, b.rank(x))?])),
        op("SoftmaxCrossEntropyWithLogits", |cx| cross_entropy(cx, broadcast_together(cx, cx.inputs()?)?))
            .outputs(&["loss", "backprop"]),
        op("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy).outputs(&["loss", "backprop"]),
        formula("ReluGrad", |gradient, x| x.gt(0.0).select(gradient, 0.0)),
        formula("Relu6Grad", |gradient, x| (x.gt(0.0) & x.lt(6.0)).select(gradient, 0.0)),
        op("LeakyReluGrad", leaky_relu_gradient),
        formula("EluGrad", |gradient, y| y.lt(0.0).select(gradient * (y + 1.0), gradient)),
        formula("SeluGrad", |gradient, y| gradient * y.lt(0.0).select(y + SELU_SCALE * SELU_ALPHA, SELU_SCALE)),
        formula("SoftplusGrad", |gradient, x| gradient * x.logistic()),
        formula("SoftsignGrad", |gradient, x| gradient / ((x.abs() + 1.0) * (x.abs() + 1.0))),
        formula("SigmoidGrad", |y, gradient| gradient * y * (1.0 - y)),
        formula("TanhGrad", |y, gradient| gradient * (1.0 - y * y)),
        formula("SqrtGrad", |y, gradient| unless_zero(gradient, gradient * 0.5 / conjugate(y))),
        formula("RsqrtGrad", |y, gradient| unless_zero(gradient, gradient * conjugate(y) * conjugate(y * y) * -0.5)),
        formula("ReciprocalGrad", |y, gradient| unless_zero(gradient, -gradient * conjugate(y * y))),
    ]
}

/// A gradient of zero stays zero at a pole, so that a mask hides it.
fn unless_zero<'b>(gradient: Term<'b>, result: Term<'b>) -> Term<'b> {
    gradient.eq(0.0).select(0.0, result)
}

fn conjugate(x: Term) -> Term {
    x.then(luffer_hlo::compose::conjugate)
}

fn selu(b: &Builder, x: Value) -> Result<Value> {
    widened(b, x, |x| {
        let x = b.term(x);
        x.lt(0.0).select(x.expm1() * (SELU_SCALE * SELU_ALPHA), x * SELU_SCALE).value()
    })
}

fn leaky_relu_gradient(cx: &Context) -> Result<Value> {
    let [gradient, x] = cx.inputs()?.map(|value| cx.term(value));
    x.gt(0.0).select(gradient, gradient * f64::from(cx.attrs.or("alpha", 0.2_f32)?)).value()
}

fn cross_entropy(b: &Builder, [logits, labels]: [Value; 2]) -> Result<[Value; 2]> {
    let logarithms = log_softmax(b, logits, &[axis(1, b.rank(logits))?])?;
    Ok([b.neg(sum(b, b.mul(labels, logarithms)?, &[1])?)?, b.sub(b.exp(logarithms)?, labels)?])
}

/// The other classes' logarithms may be infinite, so they are left out rather than multiplied by zero.
fn sparse_cross_entropy(cx: &Context) -> Result<[Value; 2]> {
    let [logits, labels] = cx.inputs()?;
    let [_, classes] = dims_of(cx, logits)?;
    let (logarithms, chosen) = (log_softmax(cx, logits, &[1])?, one_hot(cx, labels, classes, 1)?);
    let loss = cx.neg(sum(cx, keep_where(cx, chosen, logarithms)?, &[1])?)?;
    Ok([loss, cx.sub(cx.exp(logarithms)?, cx.convert(chosen, cx.element(logits))?)?])
}
