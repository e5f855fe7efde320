//! What answers LAPACK's calls in a build without the factorisations.

use luffer_hlo::{CustomCall, Result, Shape, Tensor, left_out};

use crate::Context;

pub const HAS_FACTORISATIONS: bool = false;

pub(crate) fn is_known(_: &str, _: &[u8]) -> bool {
    false
}

pub(crate) fn call_directly(
    _: &Context,
    _: &CustomCall,
    _: &[Shape],
    _: &[&[u8]],
    _: &mut [&mut [u8]],
) -> Option<Result<()>> {
    None
}

pub(crate) fn call(_: &Context, _: &str, _: &CustomCall, _: &[Tensor]) -> Result<Vec<Tensor>> {
    Err(left_out("this routine", "factorisations"))
}
