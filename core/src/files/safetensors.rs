//! The safetensors format.

use std::io::{self, Write};

use luffer_hlo::unsupported;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{Array, damaged, fill};
use crate::{ElementType, Result, Shape, Tensor};

const TYPES: [(Dtype, ElementType); 19] = [
    (Dtype::BOOL, ElementType::Bool),
    (Dtype::I8, ElementType::I8),
    (Dtype::I16, ElementType::I16),
    (Dtype::I32, ElementType::I32),
    (Dtype::I64, ElementType::I64),
    (Dtype::U8, ElementType::U8),
    (Dtype::U16, ElementType::U16),
    (Dtype::U32, ElementType::U32),
    (Dtype::U64, ElementType::U64),
    (Dtype::F8_E4M3, ElementType::F8E4M3Fn),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E4M3FNUZ, ElementType::F8E4M3Fnuz),
    (Dtype::F8_E5M2FNUZ, ElementType::F8E5M2Fnuz),
    (Dtype::F8_E8M0, ElementType::F8E8M0Fnu),
    (Dtype::F16, ElementType::F16),
    (Dtype::BF16, ElementType::Bf16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
    (Dtype::C64, ElementType::C64),
];

/// The format has no magic number: a file starts with its header's length, which may spell another format's.
pub fn has_header(bytes: &[u8]) -> bool {
    let Some((length, rest)) = bytes.split_first_chunk() else { return false };
    let header = usize::try_from(u64::from_le_bytes(*length)).ok().and_then(|length| rest.get(..length));
    header.is_some_and(|header| header.trim_ascii_start().starts_with(b"{"))
}

pub fn read(bytes: &[u8]) -> Result<Vec<Array>> {
    let mut views = SafeTensors::deserialize(bytes).map_err(damaged)?.tensors();
    views.sort_by(|(first, _), (second, _)| first.cmp(second));
    let array = |(name, view): (String, TensorView)| {
        let known = TYPES.iter().find(|(dtype, _)| *dtype == view.dtype());
        let &(_, element) = known.ok_or_else(|| unsupported!("array '{name}' has the packed type {}", view.dtype()))?;
        let tensor = fill(Shape::new(element, view.shape()), &mut view.data())?;
        Ok(Array { name: Some(name), tensor, is_raw: false })
    };
    views.into_iter().map(array).collect()
}

pub fn write(out: &mut dyn Write, arrays: &[(&str, &Tensor)]) -> io::Result<()> {
    let mut views = Vec::new();
    for &(name, tensor) in arrays {
        let lacking =
            || io::Error::other(format!("safetensors has no type for '{name}', {}; use .npz", tensor.shape()));
        let &(dtype, _) = TYPES.iter().find(|(_, element)| *element == tensor.element()).ok_or_else(lacking)?;
        views.push((name, TensorView::new(dtype, tensor.dims().to_vec(), tensor.bytes()).map_err(io::Error::other)?));
    }
    out.write_all(&safetensors::serialize(views, None).map_err(io::Error::other)?)
}
