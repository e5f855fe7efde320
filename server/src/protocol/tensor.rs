//! Tensors as the protocol has them: a datatype, a shape, and either raw bytes or one value after another.

use bytes::Bytes;
use half::{bf16, f16};
use luffer::ElementType::{self, Bf16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use luffer::{Shape, Storage, Tensor};

use crate::refusal::{Result, refusal};

/// Each with its number in Triton's model configuration. Other types go by their own names, as raw bytes only.
const DATATYPES: [(ElementType, &str, i32); 14] = [
    (Bool, "BOOL", 1),
    (U8, "UINT8", 2),
    (U16, "UINT16", 3),
    (U32, "UINT32", 4),
    (U64, "UINT64", 5),
    (I8, "INT8", 6),
    (I16, "INT16", 7),
    (I32, "INT32", 8),
    (I64, "INT64", 9),
    (F16, "FP16", 10),
    (F32, "FP32", 11),
    (F64, "FP64", 12),
    (ElementType::String, "BYTES", 13),
    (Bf16, "BF16", 14),
];

fn standard(element: ElementType) -> Option<(&'static str, i32)> {
    // A container travels as strings of JSON.
    let element = if element.is_host() { ElementType::String } else { element };
    DATATYPES.iter().find(|row| row.0 == element).map(|row| (row.1, row.2))
}

pub fn datatype(element: ElementType) -> String {
    standard(element).map_or_else(|| element.name().to_uppercase(), |(name, _)| name.into())
}

pub fn type_number(element: ElementType) -> i32 {
    standard(element).map_or(0, |(_, number)| number)
}

/// As the model configuration spells it.
pub fn type_name(number: i32) -> String {
    match DATATYPES.iter().find(|row| row.2 == number) {
        Some((ElementType::String, ..)) => "TYPE_STRING".into(),
        Some((_, name, _)) => format!("TYPE_{name}"),
        None => "TYPE_INVALID".into(),
    }
}

/// Counts the elements of a request's inputs, before any memory is taken for them.
pub struct Shapes {
    limit: usize,
    used: usize,
}

impl Shapes {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    pub fn admit(&mut self, name: &str, sizes: &[i64]) -> Result<Shape> {
        let own = || ElementType::from_name(&name.to_lowercase()).filter(|&element| datatype(element) == name);
        let element = DATATYPES.iter().find(|row| row.1 == name).map(|row| row.0).or_else(own);
        let element = element.ok_or_else(|| refusal!(Invalid, "expected a datatype such as FP32, found '{name}'"))?;
        if sizes.len() > Shape::MAX_RANK {
            return Err(refusal!(TooLarge, "expected at most {} dimensions, found {}", Shape::MAX_RANK, sizes.len()));
        }
        let dims = sizes.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<_>>();
        let shape = Shape { element, dims: dims.ok_or_else(|| refusal!(Invalid, "a size in {sizes:?} is negative"))? };
        // An empty input's other sizes may still be those of an output.
        let span = shape.dims.iter().fold(1_usize, |count, &size| count.saturating_mul(size.max(1)));
        self.used = self.used.saturating_add(span);
        if self.used > self.limit {
            return Err(refusal!(TooLarge, "{shape} is past the limit of {} elements in a request", self.limit));
        }
        Ok(shape)
    }
}

struct Shared(Bytes);

impl Storage for Shared {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub fn from_raw(shape: Shape, bytes: Bytes) -> Result<Tensor> {
    let element = shape.element;
    if element == ElementType::String {
        return from_raw_strings(shape, &bytes);
    }
    if element.bits() < 8
        && let Some(byte) = bytes.iter().find(|&&byte| element.stored_byte(byte) != byte)
    {
        return Err(refusal!(Invalid, "the byte {byte} is no value of {}", datatype(element)));
    }
    Ok(Tensor::new(shape, Shared(bytes))?)
}

/// Each string follows its length.
fn from_raw_strings(shape: Shape, mut bytes: &[u8]) -> Result<Tensor> {
    let mut filling = Filling::new(shape)?;
    while !bytes.is_empty() {
        let next = bytes
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (text, rest) = next.ok_or_else(|| refusal!(Invalid, "its last string is cut short"))?;
        filling.push_text(text)?;
        bytes = rest;
    }
    filling.finish()
}

pub fn to_raw(tensor: Tensor) -> Bytes {
    struct Owner(Tensor);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }
    match tensor.strings() {
        Ok(strings) => {
            strings.iter().flat_map(|text| (text.len() as u32).to_le_bytes().into_iter().chain(text.bytes())).collect()
        }
        Err(_) => Bytes::from_owner(Owner(tensor)),
    }
}

/// One element, as text or a typed list has it.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Bool(bool),
    Integer(i128),
    Single(f32),
    Double(f64),
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Single(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
        }
    }
}

fn check_standard(element: ElementType) -> Result<()> {
    standard(element)
        .map(drop)
        .ok_or_else(|| refusal!(Unsupported, "{} can only be sent as raw bytes", datatype(element)))
}

/// A tensor that is given one element after another. Its memory grows with what has arrived, not with what is claimed.
pub struct Filling {
    shape: Shape,
    bytes: Vec<u8>,
    strings: Vec<String>,
    count: usize,
}

impl Filling {
    pub fn new(shape: Shape) -> Result<Self> {
        check_standard(shape.element).map(|()| Self {
            count: shape.count(),
            shape,
            bytes: Vec::new(),
            strings: Vec::new(),
        })
    }

    pub fn takes_text(&self) -> bool {
        self.shape.element == ElementType::String
    }

    fn len(&self) -> usize {
        self.bytes.len().checked_div(self.shape.element.bytes()).unwrap_or(self.strings.len())
    }

    fn check_room(&self) -> Result<()> {
        match self.strings.len() + self.bytes.len() == self.count.saturating_mul(self.shape.element.bytes().max(1)) {
            true => Err(refusal!(Invalid, "expected {} values for {}, found more", self.count, self.shape)),
            false => Ok(()),
        }
    }

    pub fn push_text(&mut self, bytes: &[u8]) -> Result<()> {
        if !self.takes_text() {
            return Err(refusal!(Invalid, "expected values of {}, found text", datatype(self.shape.element)));
        }
        self.check_room()?;
        self.strings.push(str::from_utf8(bytes).map_err(|error| refusal!(Invalid, "expected text: {error}"))?.into());
        Ok(())
    }

    pub fn push(&mut self, value: Scalar) -> Result<()> {
        let (element, width) = (self.shape.element, self.shape.element.bytes());
        self.check_room()?;
        let bits =
            bits(element, value).ok_or_else(|| refusal!(Invalid, "{value} is no value of {}", datatype(element)))?;
        self.bytes.extend_from_slice(&bits.to_le_bytes()[..width]);
        Ok(())
    }

    pub fn finish(self) -> Result<Tensor> {
        match self.len() {
            found if found == self.count && self.takes_text() => {
                Ok(Tensor::from_strings(&self.shape.dims, self.strings)?)
            }
            found if found == self.count => Ok(Tensor::new(self.shape, self.bytes)?),
            found => Err(refusal!(Invalid, "expected {} values for {}, found {found}", self.count, self.shape)),
        }
    }
}

/// `None` if the value does not fit. Floats may round, and may not overflow.
fn bits(element: ElementType, value: Scalar) -> Option<u64> {
    const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let real = match value {
        Scalar::Bool(value) => return (element == Bool).then_some(value.into()),
        Scalar::Integer(value) => value as f64,
        Scalar::Single(value) => value.into(),
        Scalar::Double(value) => value,
    };
    let (bits, is_finite) = match element {
        F16 => (f16::from_f64(real).to_bits().into(), f16::from_f64(real).is_finite()),
        Bf16 => (bf16::from_f64(real).to_bits().into(), bf16::from_f64(real).is_finite()),
        F32 => ((real as f32).to_bits().into(), (real as f32).is_finite()),
        F64 => return Some(real.to_bits()),
        _ => {
            let whole = || (real.fract() == 0.0 && real.abs() <= EXACT).then_some(real as i128);
            let integer = if let Scalar::Integer(value) = value { value } else { whole()? };
            let (least, most) = element.integer_range()?;
            return (least..=most).contains(&integer).then_some(integer as u64);
        }
    };
    (is_finite == real.is_finite()).then_some(bits)
}

pub fn scalars(tensor: &Tensor) -> Result<impl Iterator<Item = Scalar>> {
    let element = tensor.element();
    check_standard(element)?;
    Ok(tensor.bytes().chunks_exact(element.bytes()).map(move |bytes| {
        let (mut word, spare) = ([0; 8], 64 - 8 * bytes.len());
        word[..bytes.len()].copy_from_slice(bytes);
        let bits = u64::from_le_bytes(word);
        match element {
            Bool => Scalar::Bool(bits != 0),
            F16 => Scalar::Single(f16::from_bits(bits as u16).into()),
            Bf16 => Scalar::Single(bf16::from_bits(bits as u16).into()),
            F32 => Scalar::Single(f32::from_bits(bits as u32)),
            F64 => Scalar::Double(f64::from_bits(bits)),
            _ if element.is_signed() => Scalar::Integer(((bits << spare) as i64 >> spare).into()),
            _ => Scalar::Integer(bits.into()),
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_has_tritons_names() {
        let names = [F32, ElementType::String, ElementType::C64].map(type_number).map(type_name);
        assert_eq!(names, ["TYPE_FP32", "TYPE_STRING", "TYPE_INVALID"]);
    }
}
