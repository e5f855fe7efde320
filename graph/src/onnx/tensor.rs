//! ONNX's tensors and types.

use std::sync::Arc;

use bytes::Bytes;
use luffer_hlo::{ElementType, Result, Shape, Tensor, ensure, invalid, reserved, unsupported};

use super::external::ExternalFiles;
use super::proto;
use crate::helpers::{check_count, sizes};
use crate::{Context, Dimension, OpDefinition, TensorType, file};

/// The type that a `TensorProto.DataType` stands for.
pub fn element_type(code: i64) -> Result<ElementType> {
    use ElementType::*;
    const FROM_1: [ElementType; 7] = [F32, U8, I8, U16, I16, I32, I64];
    const FROM_9: [ElementType; 8] = [Bool, F16, F64, U32, U64, C64, C128, Bf16];
    const FROM_17: [ElementType; 12] =
        [F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, U4, I4, F4E2M1Fn, F8E8M0Fnu, U2, I2, F6E2M3Fn, F6E3M2Fn];
    match code {
        1..=7 => Ok(FROM_1[code as usize - 1]),
        8 => Ok(String),
        9..=16 => Ok(FROM_9[code as usize - 9]),
        17..=28 => Ok(FROM_17[code as usize - 17]),
        _ => Err(invalid!("{code} is not an ONNX element type")),
    }
}

/// The type that `TensorProto.DataType` has under this name, among those of opset 1.
pub fn named_element_type(name: &str) -> Result<ElementType> {
    const FROM_1: &str = "FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 UINT64";
    let found = FROM_1.split(' ').zip(1..).find(|(known, _)| known.eq_ignore_ascii_case(name));
    element_type(found.ok_or_else(|| invalid!("'{name}' is not an ONNX element type"))?.1)
}

pub fn declared_type(declared: &proto::Type) -> Result<TensorType> {
    let proto::Type { tensor, sequence, map, sparse_tensor, optional } = declared;
    if sparse_tensor.is_some() {
        return Err(unsupported!("it is sparse, which is not supported"));
    }
    if let Some(sequence) = sequence {
        return declared_type(&sequence.held).map(TensorType::sequence);
    }
    if let Some(optional) = optional {
        return Ok(TensorType { is_optional: true, ..declared_type(&optional.held)? });
    }
    if let Some(map) = map {
        let values = declared_type(&map.values)?.element.unwrap_or(ElementType::F32);
        return Ok(TensorType::map(element_type(map.keys.into())?, values));
    }
    let Some(tensor) = tensor else { return Ok(TensorType::default()) };
    let dimension = |proto::Dimension { size, symbol }: &proto::Dimension| match size.map(usize::try_from) {
        Some(Ok(size)) => Dimension::Fixed(size),
        _ if symbol.is_empty() => Dimension::Unknown,
        _ => Dimension::Symbol(symbol.as_str().into()),
    };
    Ok(TensorType {
        element: (tensor.element != 0).then(|| element_type(tensor.element.into())).transpose()?,
        dims: tensor.shape.as_ref().map(|shape| shape.dims.iter().map(dimension).collect()),
        ..TensorType::default()
    })
}

pub fn dense(proto: &proto::Tensor, files: &mut ExternalFiles) -> Result<Tensor> {
    let shape = Shape { element: element_type(proto.data_type.into())?, dims: sizes(&proto.dims)? };
    if shape.element == ElementType::String {
        return Tensor::from_strings(&shape.dims, &proto.string_data);
    }
    shape.check_limits()?;
    let bytes = match &proto.raw_data {
        _ if proto.is_external => files.read(&proto.external_data, stored_bytes(&shape))?,
        Some(raw) => raw.clone(),
        None => return from_fields(shape, proto),
    };
    from_bytes(shape, bytes)
}

pub fn items(container: &proto::Container) -> Result<Vec<Tensor>> {
    let tensors = container.tensors.iter().map(|tensor| dense(tensor, &mut ExternalFiles::default()));
    tensors.chain(container.sequences.iter().map(|inner| items(inner).map(Tensor::sequence))).collect()
}

/// The bytes of a large tensor of 2- or 4-bit integers whose rows are whole bytes, and its shape.
pub fn packed(proto: &proto::Tensor, files: &mut ExternalFiles) -> Result<Option<(Tensor, Shape)>> {
    const LEAST_ELEMENTS: usize = 1024;
    let shape = Shape { element: element_type(proto.data_type.into())?, dims: sizes(&proto.dims)? };
    if !is_packed(shape.element) {
        return Ok(None);
    }
    shape.check_limits()?;
    let [rows @ .., length] = &shape.dims[..] else { return Ok(None) };
    let row_bits = length * shape.element.bits();
    if !(shape.element.is_integer() && row_bits.is_multiple_of(8) && shape.count() >= LEAST_ELEMENTS) {
        return Ok(None);
    }
    let bytes = match &proto.raw_data {
        _ if proto.is_external => files.read(&proto.external_data, stored_bytes(&shape))?,
        Some(raw) if raw.len() == stored_bytes(&shape) => raw.clone(),
        _ => return Ok(None),
    };
    Ok(Some((file::tensor(Shape::new(ElementType::U8, &[rows, &[row_bits / 8]].concat()), bytes)?, shape)))
}

/// The op that gives the tensor which [`packed`] bytes hold.
pub fn unpacking(shape: Shape) -> Arc<OpDefinition> {
    let unpack = move |cx: &Context| cx.reshape(cx.bitcast(cx.input(0)?, shape.element)?, &shape.dims);
    Arc::new(OpDefinition::new("luffer", "UnpackWeight").lowering(unpack).half_if(|_, _| false))
}

/// Elements narrower than a byte are packed, booleans aside.
fn is_packed(element: ElementType) -> bool {
    (2..8).contains(&element.bits())
}

fn stored_bytes(shape: &Shape) -> usize {
    if is_packed(shape.element) { (shape.count() * shape.element.bits()).div_ceil(8) } else { shape.bytes() }
}

fn from_bytes(shape: Shape, bytes: Bytes) -> Result<Tensor> {
    let expected = stored_bytes(&shape);
    ensure!(bytes.len() == expected, "expected {expected} bytes for {shape}, found {}", bytes.len());
    if shape.element == ElementType::Bool {
        return Tensor::from_bools(&shape.dims, bytes.iter().map(|&byte| byte != 0));
    }
    if !is_packed(shape.element) {
        return file::tensor(shape, bytes);
    }
    let (bits, signed) = (shape.element.bits(), shape.element.is_signed());
    let unpack = |position: usize| {
        let (byte, shift) = (position * bits / 8, position * bits % 8);
        let pair = u16::from_le_bytes([bytes[byte], bytes.get(byte + 1).copied().unwrap_or(0)]);
        let topmost = ((pair >> shift) as u8) << (8 - bits);
        if signed { (topmost as i8 >> (8 - bits)) as u8 } else { topmost >> (8 - bits) }
    };
    let elements: Vec<u8> = (0..shape.count()).map(unpack).collect();
    Tensor::new(shape, elements)
}

/// Reads the repeated field that the element type picks. Narrow types sit in the low bytes of wider entries.
fn from_fields(shape: Shape, proto: &proto::Tensor) -> Result<Tensor> {
    use ElementType::*;
    match shape.element {
        F32 | C64 => Tensor::new(shape, proto.float_data.clone()),
        F64 | C128 => Tensor::new(shape, proto.double_data.clone()),
        I64 => Tensor::new(shape, proto.int64_data.clone()),
        U64 => Tensor::new(shape, proto.uint64_data.clone()),
        U32 => Tensor::new(shape, proto.uint64_data.iter().map(|&entry| entry as u32).collect::<Vec<_>>()),
        F6E2M3Fn | F6E3M2Fn => {
            Tensor::new(shape, proto.int32_data.iter().map(|&entry| entry as u8 & 63).collect::<Vec<_>>())
        }
        element => {
            let low_bytes = |entry: &i32| entry.to_le_bytes().into_iter().take(element.bytes());
            from_bytes(shape, proto.int32_data.iter().flat_map(low_bytes).collect())
        }
    }
}

/// The indices are flat positions, or a row of coordinates for each value.
pub fn sparse(proto: &proto::SparseTensor, files: &mut ExternalFiles) -> Result<Tensor> {
    let (values, indices) = (dense(&proto.values, files)?, dense(&proto.indices, files)?);
    let (shape, width) = (values.shape().with_dims(&sizes(&proto.dims)?), values.element().bytes());
    shape.check_limits()?;
    let mut bytes = reserved::<u8>(shape.bytes())?;
    bytes.resize(shape.bytes(), 0);
    let limits = if indices.dims().len() == 2 { &shape.dims[..] } else { &[shape.count()] };
    let indices = indices.values::<i64>()?;
    check_count("indices", values.shape().count() * limits.len(), indices.len())?;
    for (coordinates, value) in indices.chunks(limits.len().max(1)).zip(values.bytes().chunks(width)) {
        let mut position = 0;
        for (&coordinate, &limit) in coordinates.iter().zip(limits) {
            ensure!((0..limit as i64).contains(&coordinate), "index {coordinates:?} is outside {shape}");
            position = position * limit + coordinate as usize;
        }
        bytes[position * width..][..width].copy_from_slice(value);
    }
    Tensor::new(shape, bytes)
}
