//! Products and activations that the optimiser has joined.

use luffer_hlo::{Builder, Result, Value, unsupported};

use super::with_bias;
use crate::helpers::*;
use crate::onnx::ops::activation::named_activation;
use crate::onnx::ops::{convolution, linear, op};
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("FusedMatMul", fused_matmul),
        op("FusedConv", fused_conv),
        op("FusedGemm", fused_gemm),
        op("Gelu", |cx| gelu(cx, cx.input(0)?, false)),
        op("BiasGelu", |cx| gelu(cx, with_bias(cx, cx.input(0)?, 1)?, false)),
        op("FastGelu", |cx| gelu(cx, with_bias(cx, cx.input(0)?, 1)?, true)),
        op("QuickGelu", |cx| swish(cx, cx.input(0)?, cx.attrs.or("alpha", 1.702)?)),
    ]
}

fn fused_matmul(cx: &Context) -> Result<Value> {
    let operand = |index, transposed, rows_first| {
        let mut x = cx.input(index)?;
        if cx.attrs.or(rows_first, false)? {
            x = move_axis(cx, x, 0, rank_from(cx, x, 3)? - 2)?;
        }
        transpose_matrices(cx, x, cx.attrs.or(transposed, false)? && cx.rank(x) > 1)
    };
    let product = matmul(cx, operand(0, "transA", "transBatchA")?, operand(1, "transB", "transBatchB")?)?;
    times(cx, product, cx.attrs.or("alpha", 1_f32)?)
}

/// `given` has the parameters in order, as far as the node has them.
fn activate(b: &Builder, x: Value, name: &str, given: &[Option<f32>]) -> Result<Value> {
    let parameter = |position: usize, default| given.get(position).copied().flatten().unwrap_or(default);
    match (name, named_activation(name)) {
        ("", _) => Ok(x),
        ("Clip", _) => clamp(b, x, parameter(0, f32::NEG_INFINITY), parameter(1, f32::INFINITY)),
        ("Selu", _) => times(b, elu(b, x, parameter(0, 1.673_263_2))?, parameter(2, 1.050_701)),
        ("HardSwish", _) => b.mul(x, hard_sigmoid(b, x, 1.0 / 6.0, 0.5)?),
        ("ParametricSoftplus", _) => times(b, softplus(b, times(b, x, parameter(1, 1.0))?)?, parameter(0, 1.0)),
        (_, Some(known)) => {
            let parameters = known.defaults.iter().enumerate().map(|(position, &default)| parameter(position, default));
            (known.apply)(b, x, &parameters.collect::<Vec<_>>())
        }
        (_, None) => Err(unsupported!("activation '{name}' is not supported")),
    }
}

fn fused_conv(cx: &Context) -> Result<Value> {
    let given: Vec<_> = cx.attrs.or::<&[f32]>("activation_params", &[])?.iter().copied().map(Some).collect();
    activate(cx, with_bias(cx, convolution::conv(cx)?, 3)?, cx.attrs.or("activation", "")?, &given)
}

fn fused_gemm(cx: &Context) -> Result<Value> {
    let given = ["activation_alpha", "activation_beta", "activation_gamma"].map(|name| cx.attrs.get(name));
    let given = given.into_iter().collect::<Result<Vec<_>>>()?;
    activate(cx, linear::gemm(cx)?, cx.attrs.or("activation", "")?, &given)
}
