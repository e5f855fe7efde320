//! The ops that ONNX Runtime's quantizer and optimisers, and onnxruntime-genai's builder, write for CPUs.

mod attention;
mod blocks;
mod fused;
mod group_query;
mod normalize;
mod quantized;

use luffer_hlo::{BinaryOp, Result, Value, unsupported};

use super::MICROSOFT;
use crate::helpers::binary;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let families = [attention::ops, blocks::ops, fused::ops, group_query::ops, normalize::ops, quantized::ops];
    let mut ops: Vec<_> = families.into_iter().flat_map(|family| family()).collect();
    ops.iter_mut().for_each(|op| op.domain = MICROSOFT.into());
    ops.push(normalize::in_default_domain());
    ops
}

/// What to do about an op of ONNX Runtime's that is not supported.
pub fn advice(domain: &str, op: &str) -> Option<&'static str> {
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| op.starts_with(prefix));
    Some(match domain.strip_prefix(MICROSOFT)? {
        rest if !rest.is_empty() || op.starts_with("Nhwc") => {
            "ONNX Runtime's optimiser laid the model out for one processor: save it with ORT_ENABLE_EXTENDED, or use it \
             as it was before"
        }
        _ if op.ends_with("Search") || op == "Sampling" => {
            "The search for tokens is part of the model: export the decoder alone, and choose tokens in your program"
        }
        _ if starts_with(&["MatMulBnb4", "MatMulFpQ4", "QOrdered", "QMoE", "GemmFloat8"]) => {
            "The quantizer wrote a format that is not read: quantize to MatMulNBits, or to QuantizeLinear and \
             DequantizeLinear"
        }
        _ if starts_with(&[
            "Bias",
            "Decoder",
            "GemmFastGelu",
            "GroupNorm",
            "Longformer",
            "Packed",
            "SkipGroupNorm",
        ]) =>
        {
            "ONNX Runtime's optimiser fused the model for a GPU: optimise it for CPUs, or use it as it was before"
        }
        _ => return None,
    })
}

fn with_bias(cx: &Context, x: Value, index: usize) -> Result<Value> {
    cx.optional(index)?.map_or(Ok(x), |bias| binary(cx, BinaryOp::Add, x, bias))
}

/// Refuses optional inputs that are not implemented.
fn without_inputs(cx: &Context, inputs: &[(usize, &str)]) -> Result<()> {
    let given = inputs.iter().find(|(index, _)| cx.has_input(*index));
    given.map_or(Ok(()), |(_, name)| Err(unsupported!("input '{name}' is not supported")))
}

/// Refuses switches that are implemented only when they are off.
fn without_switches(cx: &Context, names: &[&str]) -> Result<()> {
    names.iter().try_for_each(|name| match cx.attrs.or(name, false)? {
        true => Err(unsupported!("attribute '{name}' is supported only as 0")),
        false => Ok(()),
    })
}
