//! TensorFlow's types, tensors and attribute values.

use bytes::Bytes;
use luffer_hlo::{ElementType, Result, Shape, Tensor, ensure, invalid, reserved, unsupported};

use super::proto;
use crate::budget::Budget;
use crate::helpers::{check_limit, size};
use crate::{Attribute, Dimension, TensorType, file};

/// The `DataType` enum, from 1.
#[rustfmt::skip]
const TYPES: [(&str, Option<ElementType>); 33] = {
    use ElementType::*;
    [
        ("FLOAT", Some(F32)), ("DOUBLE", Some(F64)), ("INT32", Some(I32)), ("UINT8", Some(U8)), ("INT16", Some(I16)),
        ("INT8", Some(I8)), ("STRING", None), ("COMPLEX64", Some(C64)), ("INT64", Some(I64)), ("BOOL", Some(Bool)),
        ("QINT8", None), ("QUINT8", None), ("QINT32", None), ("BFLOAT16", Some(Bf16)), ("QINT16", None),
        ("QUINT16", None), ("UINT16", Some(U16)), ("COMPLEX128", Some(C128)), ("HALF", Some(F16)), ("RESOURCE", None),
        ("VARIANT", None), ("UINT32", Some(U32)), ("UINT64", Some(U64)), ("FLOAT8_E5M2", Some(F8E5M2)),
        ("FLOAT8_E4M3FN", Some(F8E4M3Fn)), ("FLOAT8_E4M3FNUZ", Some(F8E4M3Fnuz)),
        ("FLOAT8_E4M3B11FNUZ", Some(F8E4M3B11Fnuz)), ("FLOAT8_E5M2FNUZ", Some(F8E5M2Fnuz)), ("INT4", Some(I4)),
        ("UINT4", Some(U4)), ("INT2", Some(I2)), ("UINT2", Some(U2)), ("FLOAT4_E2M1FN", Some(F4E2M1Fn)),
    ]
};

const STRING: i32 = 7;

/// What `_REF` adds to a type's code.
const REFERENCE: i32 = 100;

/// The code of a name such as `DT_FLOAT`.
pub fn type_code(name: &str) -> Option<i32> {
    let name = name.strip_prefix("DT_")?;
    let (name, offset) = name.strip_suffix("_REF").map_or((name, 0), |name| (name, REFERENCE));
    let mut names = ["INVALID"].into_iter().chain(TYPES.iter().map(|(name, _)| *name));
    Some(names.position(|other| other == name)? as i32 + offset)
}

pub fn element_type(code: i32) -> Result<ElementType> {
    match usize::try_from(code % REFERENCE - 1).ok().and_then(|position| TYPES.get(position)) {
        Some((_, Some(element))) => Ok(*element),
        Some(("RESOURCE", _)) => Err(unsupported!("it is a handle to a variable outside the graph; freeze the graph")),
        Some((name, None)) => Err(unsupported!("tensors of type DT_{name} are not supported")),
        None => Err(invalid!("{code} is not a TensorFlow type")),
    }
}

pub fn attribute(value: &proto::Value, budget: &mut Budget) -> Result<Attribute> {
    use proto::Value;
    if let Some(proto) = value.tensor.as_ref().filter(|proto| proto.dtype != STRING) {
        return Ok(tensor(proto, budget)?.into());
    }
    budget.spend(32 * prost::Message::encoded_len(value))?;
    Ok(match value {
        // No op computes on them, but they name what a saver restores.
        Value { tensor: Some(proto), .. } => Attribute::Strings(proto.string_val.iter().map(text).collect()),
        Value { list: Some(entries), .. } => list(entries)?,
        Value { s: Some(bytes), .. } => text(bytes).into(),
        Value { i: Some(integer), .. } => (*integer).into(),
        Value { f: Some(float), .. } => (*float).into(),
        Value { b: Some(flag), .. } => (*flag).into(),
        Value { r#type: Some(code), .. } => element_type(*code)?.into(),
        Value { shape: Some(shape), .. } => declared_shape(shape).into(),
        Value { func: Some(_), .. } => return Err(unsupported!("a function cannot be an attribute of this op")),
        _ => Attribute::Ints(Vec::new()),
    })
}

fn list(list: &proto::List) -> Result<Attribute> {
    use proto::List;
    Ok(match list {
        List { s, .. } if !s.is_empty() => Attribute::Strings(s.iter().map(text).collect()),
        List { f, .. } if !f.is_empty() => f.clone().into(),
        List { b, .. } if !b.is_empty() => Attribute::Ints(b.iter().map(|&flag| flag.into()).collect()),
        List { shape, .. } if !shape.is_empty() => Attribute::Types(shape.iter().map(declared_shape).collect()),
        List { r#type: codes, .. } if !codes.is_empty() => {
            Attribute::Elements(codes.iter().copied().map(element_type).collect::<Result<_>>()?)
        }
        List { i, .. } => i.clone().into(),
    })
}

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn declared_shape(shape: &proto::Shape) -> TensorType {
    let dimension = |dim: &proto::Dimension| usize::try_from(dim.size).map_or(Dimension::Unknown, Dimension::Fixed);
    TensorType {
        dims: (!shape.unknown_rank).then(|| shape.dim.iter().map(dimension).collect()),
        ..TensorType::default()
    }
}

pub fn fixed_shape(dtype: i32, shape: &proto::Shape) -> Result<Shape> {
    ensure!(!shape.unknown_rank, "expected a shape, found one of unknown rank");
    check_limit("a rank", shape.dim.len(), Shape::MAX_RANK)?;
    let dims = shape.dim.iter().map(|dim| size(dim.size)).collect::<Result<_>>()?;
    let shape = Shape { element: element_type(dtype)?, dims };
    shape.check_limits().map(|()| shape)
}

pub fn tensor(proto: &proto::Tensor, budget: &mut Budget) -> Result<Tensor> {
    let shape = fixed_shape(proto.dtype, &proto.tensor_shape)?;
    let (content, bits) = (&proto.tensor_content, shape.element.bits());
    if !content.is_empty() && bits >= 8 {
        return file::tensor(shape, content.clone());
    }
    budget.spend(shape.bytes().max(content.len()))?;
    let mut bytes = if content.is_empty() { listed(proto, &shape)? } else { content.to_vec() };
    for byte in if bits < 8 { &mut bytes[..] } else { &mut [] } {
        *byte = match shape.element {
            ElementType::Bool => u8::from(*byte != 0),
            element if element.is_signed() => ((*byte << (8 - bits)) as i8 >> (8 - bits)) as u8,
            _ => *byte & ((1 << bits) - 1),
        };
    }
    Tensor::new(shape, bytes)
}

/// Reads the repeated field that the element type picks. Its last entry, or else zero, stands for all that follow.
fn listed(proto: &proto::Tensor, shape: &Shape) -> Result<Vec<u8>> {
    use ElementType::*;
    let (width, mut bytes) = (shape.element.real().bytes(), reserved(shape.bytes())?);
    let words: &mut dyn Iterator<Item = u64> = match shape.element {
        F32 => &mut proto.float_val.iter().map(|value| value.to_bits().into()),
        C64 => &mut proto.scomplex_val.iter().map(|value| value.to_bits().into()),
        F64 => &mut proto.double_val.iter().map(|value| value.to_bits()),
        C128 => &mut proto.dcomplex_val.iter().map(|value| value.to_bits()),
        F16 | Bf16 => &mut proto.half_val.iter().map(|&bits| bits as u64),
        I64 => &mut proto.int64_val.iter().map(|&value| value as u64),
        U32 => &mut proto.uint32_val.iter().copied(),
        U64 => &mut proto.uint64_val.iter().copied(),
        Bool => &mut proto.bool_val.iter().map(|&flag| flag.into()),
        element if element.is_float() => &mut proto.float8_val.iter().map(|&bits| bits.into()),
        _ => &mut proto.int_val.iter().map(|&value| value as u64),
    };
    words.take(shape.bytes() / width).for_each(|word| bytes.extend(&word.to_le_bytes()[..width]));
    ensure!(bytes.len().is_multiple_of(shape.element.bytes()), "a complex number lacks its imaginary part");
    let Some(last) = bytes.len().checked_sub(shape.element.bytes()) else {
        bytes.resize(shape.bytes(), 0);
        return Ok(bytes);
    };
    while bytes.len() < shape.bytes() {
        bytes.extend_from_within(last..bytes.len().min(last + shape.bytes() - bytes.len()));
    }
    Ok(bytes)
}
