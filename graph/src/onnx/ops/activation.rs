//! Activation functions.

use luffer_hlo::{Builder, Result, Value, ensure};

use super::op;
use crate::helpers::*;
use crate::{Context, OpDefinition};

/// An activation that recurrent layers and fused ops can name.
pub struct Activation {
    pub name: &'static str,
    /// The defaults of `alpha` and `beta`, as far as it has them.
    pub defaults: &'static [f32],
    pub apply: fn(&Builder, Value, &[f32]) -> Result<Value>,
}

static ACTIVATIONS: [Activation; 9] = [
    Activation { name: "Relu", defaults: &[], apply: |b, x, _| relu(b, x) },
    Activation { name: "Tanh", defaults: &[], apply: |b, x, _| b.tanh(x) },
    Activation { name: "Sigmoid", defaults: &[], apply: |b, x, _| b.logistic(x) },
    Activation { name: "Softplus", defaults: &[], apply: |b, x, _| softplus(b, x) },
    Activation { name: "Softsign", defaults: &[], apply: |b, x, _| softsign(b, x) },
    Activation { name: "LeakyRelu", defaults: &[0.01], apply: |b, x, p| leaky_relu(b, x, p[0]) },
    Activation { name: "ThresholdedRelu", defaults: &[1.0], apply: |b, x, p| thresholded_relu(b, x, p[0]) },
    Activation { name: "Elu", defaults: &[1.0], apply: |b, x, p| elu(b, x, p[0]) },
    Activation { name: "HardSigmoid", defaults: &[0.2, 0.5], apply: |b, x, p| hard_sigmoid(b, x, p[0], p[1]) },
];

/// The activations that are no ops.
static OTHER_ACTIVATIONS: [Activation; 2] = [
    Activation { name: "Affine", defaults: &[1.0, 0.0], apply: |b, x, p| plus(b, times(b, x, p[0])?, p[1]) },
    Activation {
        name: "ScaledTanh",
        defaults: &[1.0, 1.0],
        apply: |b, x, p| times(b, b.tanh(times(b, x, p[1])?)?, p[0]),
    },
];

pub fn named_activation(name: &str) -> Option<&'static Activation> {
    ACTIVATIONS.iter().chain(&OTHER_ACTIVATIONS).find(|known| known.name.eq_ignore_ascii_case(name))
}

pub fn ops() -> Vec<OpDefinition> {
    let mut ops = vec![
        op("PRelu", prelu),
        op("Selu", selu),
        op("Celu", celu),
        op("Shrink", shrink),
        op("Gelu", |cx| gelu_of(cx, cx.input(0)?)),
        op("Swish", |cx| swish_of(cx, cx.input(0)?)),
        op("GeGLU", |cx| gated(cx, gelu_of)),
        op("SwiGLU", |cx| gated(cx, swish_of)),
        op("HardSwish", |cx| widened(cx, cx.input(0)?, |x| cx.mul(x, hard_sigmoid(cx, x, 1.0 / 6.0, 0.5)?))),
        op("Mish", |cx| widened(cx, cx.input(0)?, |x| cx.mul(x, cx.tanh(softplus(cx, x)?)?))),
        op("Softmax", |cx| of_classes(cx, |x, axis| softmax(cx, x, &[axis]))),
        op("LogSoftmax", |cx| of_classes(cx, |x, axis| log_softmax(cx, x, &[axis]))),
        op("Hardmax", |cx| of_classes(cx, |x, axis| hardmax(cx, x, axis))),
    ];
    ops.extend(ACTIVATIONS.iter().map(|&Activation { name, defaults, apply }| {
        op(name, move |cx| {
            let given = defaults.iter().zip(["alpha", "beta"]).map(|(&default, name)| cx.attrs.or(name, default));
            apply(cx, cx.input(0)?, &given.collect::<Result<Vec<_>>>()?)
        })
    }));
    ops
}

/// Before opset 7, a vector of slopes ran along the channels.
fn prelu(cx: &Context) -> Result<Value> {
    let [x, slope] = cx.inputs()?;
    let per_channel = cx.version() < 7 && cx.rank(slope) == 1 && cx.rank(x) > 1;
    let slope = if per_channel { along(cx, slope, x, 1)? } else { broadcast_to(cx, slope, &cx.sizes(x))? };
    cx.select(is_negative(cx, x)?, cx.mul(x, slope)?, x)
}

fn selu(cx: &Context) -> Result<Value> {
    let (alpha, gamma): (f32, f32) = if cx.version() < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    let (alpha, gamma) = (cx.attrs.or("alpha", alpha)?, cx.attrs.or("gamma", gamma)?);
    widened(cx, cx.input(0)?, |x| times(cx, elu(cx, x, alpha)?, gamma))
}

fn celu(cx: &Context) -> Result<Value> {
    let alpha = cx.attrs.or("alpha", 1_f32)?;
    widened(cx, cx.input(0)?, |x| cx.select(is_negative(cx, x)?, times(cx, cx.expm1(over(cx, x, alpha)?)?, alpha)?, x))
}

fn shrink(cx: &Context) -> Result<Value> {
    let (bias, limit) = (cx.attrs.or("bias", 0_f32)?, cx.attrs.or("lambd", 0.5_f32)?);
    widened(cx, cx.input(0)?, |x| {
        let above = keep_where(cx, cx.gt(x, number(cx, x, limit)?)?, plus(cx, x, -bias)?)?;
        cx.select(cx.lt(x, number(cx, x, -limit)?)?, plus(cx, x, bias)?, above)
    })
}

fn gelu_of(cx: &Context, x: Value) -> Result<Value> {
    gelu(cx, x, cx.attrs.choice("approximate", &[("none", false), ("tanh", true)])?)
}

fn swish_of(cx: &Context, x: Value) -> Result<Value> {
    swish(cx, x, cx.attrs.or("alpha", 1.0)?)
}

fn gated(cx: &Context, activation: fn(&Context, Value) -> Result<Value>) -> Result<Value> {
    let [gate, x] = cx.inputs()?;
    ensure!(cx.shape(gate) == cx.shape(x), "expected equal shapes, found {} and {}", cx.shape(gate), cx.shape(x));
    widened(cx, gate, |gate| cx.mul(activation(cx, gate)?, widen(cx, x)?))
}

fn of_classes(cx: &Context, function: impl Fn(Value, usize) -> Result<Value>) -> Result<Value> {
    over_classes(cx, cx.input(0)?, cx.version() < 13, function)
}

/// Before opset 13, the classes are all dimensions from the axis on.
pub fn over_classes(
    cx: &Context,
    x: Value,
    flattens: bool,
    function: impl Fn(Value, usize) -> Result<Value>,
) -> Result<Value> {
    let sizes = cx.sizes(x);
    let axis = axis(cx.attrs.or("axis", if flattens && cx.node.op.domain.is_empty() { 1 } else { -1 })?, sizes.len())?;
    if !flattens {
        return function(x, axis);
    }
    let matrix = [&sizes[..axis], &[sizes[axis..].iter().product()]].concat();
    cx.reshape_sized(function(cx.reshape_sized(x, &matrix)?, axis)?, &sizes)
}

fn hardmax(b: &Builder, x: Value, axis: usize) -> Result<Value> {
    match pinned(b, &b.sizes(x)[axis]) {
        0 => Ok(x),
        classes => b.convert(one_hot(b, arg_extreme(b, x, axis, true)?, classes, axis)?, b.element(x)),
    }
}
