//! VHLO's types.

use std::sync::Arc;

use super::Reader;
use super::stream::{Stream, lookup};
use super::tables::{Dialect, Encoded};
use crate::stablehlo::nesting::Nesting;
use crate::stablehlo::types::{Quantization, TensorType, Type};
use crate::{ElementType, Result, Tensor, invalid, unsupported};

const COMPLEX: u64 = 1;
const TENSOR: u64 = 20;
const TENSOR_WITH_ENCODING: u64 = 21;
const TOKEN: u64 = 22;
const TUPLE: u64 = 23;
const QUANTIZED: u64 = 24;
const UNRANKED_TENSOR: u64 = 25;
const QUANTIZED_PER_AXIS: u64 = 30;
const FUTURE: u64 = 42;

/// The size of a symbolic dimension.
const DYNAMIC: i64 = i64::MIN;

fn scalar_type(code: u64) -> Result<ElementType> {
    use ElementType::*;
    Ok(match code {
        0 => Bool,
        2..=7 => [Bf16, F16, F32, F64, F8E4M3Fn, F8E5M2][code as usize - 2],
        // The first is `index`.
        9..=19 => [I64, I4, I8, I16, I32, I64, U4, U8, U16, U32, U64][code as usize - 9],
        27..=29 => [F8E4M3Fnuz, F8E5M2Fnuz, F8E4M3B11Fnuz][code as usize - 27],
        31 => I2,
        32 => U2,
        35..=40 => [F8E4M3, F8E3M4, F4E2M1Fn, F6E2M3Fn, F6E3M2Fn, F8E8M0Fnu][code as usize - 35],
        _ => return Err(unsupported!("the element type with VHLO code {code} is not supported")),
    })
}

impl<'a> Reader<'a> {
    /// The code of a type, and its fields.
    fn encoded_type(&self, index: usize) -> Result<(u64, Stream<'a>)> {
        let Encoded { dialect, mut bytes } = *lookup(&self.tables.types, index, "type")?;
        if dialect != Dialect::Vhlo {
            return Err(unsupported!("types from outside VHLO are not supported"));
        }
        Ok((bytes.varint()?, bytes))
    }

    pub(super) fn value_type(&mut self, index: usize) -> Result<Arc<Type>> {
        if let Some(known) = lookup(&self.types, index, "type")? {
            return Ok(known.clone());
        }
        let (code, mut fields) = self.encoded_type(index)?;
        let decoded = match code {
            TENSOR => self.tensor_type(fields)?,
            // The encoding bounds the symbolic dimensions.
            TENSOR_WITH_ENCODING => fields.index().and_then(|_| self.tensor_type(fields))?,
            TOKEN => Type::Token,
            TUPLE | FUTURE => {
                Type::of_members(self.nested(|reader| fields.list(|fields| reader.value_type(fields.index()?)))?)?
            }
            UNRANKED_TENSOR => return Err(unsupported!("tensors of unknown rank are not supported")),
            _ => return Err(unsupported!("expected a tensor, tuple or token type, found VHLO code {code}")),
        };
        Ok(self.types[index].insert(Arc::new(decoded)).clone())
    }

    /// Reads a reference to an integer or float type.
    pub(super) fn scalar_type(&self, stream: &mut Stream) -> Result<ElementType> {
        scalar_type(self.encoded_type(stream.index()?)?.0)
    }

    fn tensor_type(&self, mut fields: Stream) -> Result<Type> {
        let dims = fields.list(|fields| match fields.signed()? {
            DYNAMIC => Ok(None),
            size => size.try_into().map(Some).map_err(|_| invalid!("expected a size, found {size}")),
        })?;
        let (code, mut fields) = self.encoded_type(fields.index()?)?;
        let (element, quantization) = match code {
            COMPLEX => {
                let part = self.scalar_type(&mut fields)?;
                (part.complex().ok_or_else(|| unsupported!("element type complex<{part}> is not supported"))?, None)
            }
            QUANTIZED | QUANTIZED_PER_AXIS => {
                let (storage, quantization) = self.quantization(fields, code == QUANTIZED_PER_AXIS)?;
                (storage, Some(quantization))
            }
            _ => (scalar_type(code)?, None),
        };
        Type::of_tensor(TensorType { element, dims }, quantization)
    }

    fn quantization(&self, mut fields: Stream, is_per_axis: bool) -> Result<(ElementType, Quantization)> {
        let (is_signed, storage) = (fields.varint()? & 1 == 1, self.scalar_type(&mut fields)?);
        let storage = ElementType::integer(is_signed, storage.bits())
            .filter(|_| storage.is_integer())
            .ok_or_else(|| unsupported!("cannot quantize to {storage}"))?;
        let expressed = self.scalar_type(&mut fields)?;
        let scale = |fields: &mut Stream| fields.signed().map(|bits| f64::from_bits(bits as u64));
        let range = |fields: &mut Stream| -> Result<_> { Ok((fields.signed()?, fields.signed()?)) };
        let (axis, range, scales, zero_points) = if is_per_axis {
            (Some(fields.index()?), range(&mut fields)?, fields.list(scale)?, fields.list(Stream::signed)?)
        } else {
            let (scales, zero_points) = (vec![scale(&mut fields)?], vec![fields.signed()?]);
            (None, range(&mut fields)?, scales, zero_points)
        };
        let (scales, zero_points) = (Tensor::vector(scales), Tensor::vector(zero_points));
        Ok((storage, Quantization { expressed, axis, scales, zero_points, range }))
    }
}
