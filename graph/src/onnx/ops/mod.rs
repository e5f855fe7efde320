//! ONNX's ops, one family to a module. Each follows the version of the opset that its node was read under.

mod generate;
mod random;

pub use generate::constant_value;
use luffer_hlo::{ElementType, Result};
pub use random::{draws_random_numbers, seed};

use super::tensor::element_type;
use crate::lower::IntoOperands;
use crate::{Context, OpDefinition};

/// The domain of ONNX Runtime's own ops.
pub const MICROSOFT: &str = "com.microsoft";

pub fn all() -> impl Iterator<Item = OpDefinition> {
    let families = [generate::ops, random::ops];
    families.into_iter().flat_map(|family| family())
}

fn op<R: IntoOperands>(
    name: &'static str,
    lower: impl Fn(&Context) -> Result<R> + Send + Sync + 'static,
) -> OpDefinition {
    OpDefinition::new("", name).lowering(lower)
}

/// The element type that an attribute names. Zero stands for none.
fn element_attribute(cx: &Context, name: &str, default: ElementType) -> Result<ElementType> {
    cx.attrs.get(name)?.filter(|&code| code != 0).map_or(Ok(default), element_type)
}
