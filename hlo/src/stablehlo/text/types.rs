//! Types.

use std::sync::Arc;

use super::{Parser, Types};
use crate::stablehlo::nesting::Nesting;
use crate::stablehlo::types::{Quantization, TensorType, Type};
use crate::{ElementType, Result, Tensor, invalid, unsupported};

pub(super) fn scalar_type(name: &str) -> Option<ElementType> {
    let integer = |signed, bits: &str| ElementType::integer(signed, bits.parse().ok()?);
    match name.as_bytes() {
        b"i1" => Some(ElementType::Bool),
        [b'i', ..] => integer(true, &name[1..]),
        [b's' | b'u', b'i', ..] => integer(name.starts_with('s'), &name[2..]),
        [b'u', ..] => integer(false, &name[1..]),
        _ => ElementType::ALL.iter().copied().find(|found| found.is_float() && found.name().eq_ignore_ascii_case(name)),
    }
}

impl Parser<'_> {
    pub fn type_alias(&mut self) -> Result<()> {
        let name = self.suffix(b'!')?;
        self.expect(b'=')?;
        let meaning = self.value_type()?;
        self.known_types.insert(name, meaning);
        Ok(())
    }

    pub fn value_type(&mut self) -> Result<Arc<Type>> {
        let (is_dialect, rest) = (self.peek() == b'!', self.rest());
        if self.eat_text("tensor<") {
            // Most types recur, and end at the first `>`.
            let spelling = &rest[..rest.bytes().position(|byte| byte == b'>').map_or(0, |end| end + 1)];
            let end = self.text.len() - rest.len() + spelling.len();
            if let Some(known) = self.known_types.get(spelling).filter(|_| !spelling.is_empty()) {
                self.at = end;
                return Ok(known.clone());
            }
            let tensor = Arc::new(self.tensor_type()?);
            if self.at == end {
                self.known_types.insert(spelling, tensor.clone());
            }
            Ok(tensor)
        } else if self.eat_text("tuple<") || self.eat_text("!stablehlo.future<") {
            let members = self.nested(|parser| parser.types_until(b'>'))?;
            Ok(Arc::new(Type::of_members(members.into_vec())?))
        } else if is_dialect {
            match self.suffix(b'!')? {
                "stablehlo.token" | "mhlo.token" => Ok(Arc::new(Type::Token)),
                name => {
                    self.known_types.get(name).cloned().ok_or_else(|| unsupported!("type !{name} is not supported"))
                }
            }
        } else {
            Err(self.expected("a tensor, tuple or token type"))
        }
    }

    fn types_until(&mut self, close: u8) -> Result<Types> {
        let mut types = Types::new();
        self.list(close, |parser| parser.value_type().map(|found| types.push(found)))?;
        Ok(types)
    }

    /// One type, or any number in parentheses.
    pub fn type_group(&mut self) -> Result<Types> {
        if self.eat(b'(') { self.types_until(b')') } else { Ok(Types::from_iter([self.value_type()?])) }
    }

    /// At least one type, with commas between.
    pub fn type_sequence(&mut self) -> Result<Types> {
        let mut types = self.type_group()?;
        while self.eat(b',') {
            types.push(self.value_type()?);
        }
        Ok(types)
    }

    /// What follows `tensor<`.
    fn tensor_type(&mut self) -> Result<Type> {
        let mut tensor = TensorType { element: ElementType::Bool, dims: Default::default() };
        loop {
            tensor.dims.push(match self.peek() {
                b'0'..=b'9' => Some(self.size()?),
                b'?' if self.eat(b'?') => None,
                b'*' => return Err(unsupported!("tensors of unknown rank are not supported")),
                _ => break,
            });
            self.expect(b'x')?;
        }
        let is_quantized = self.eat_text("!quant.uniform<");
        tensor.element = self.element_type()?;
        let quantization = is_quantized.then(|| self.quantization(tensor.element)).transpose()?;
        if self.eat(b',') {
            self.nested(Self::attribute)?;
        }
        self.expect(b'>')?;
        Type::of_tensor(tensor, quantization)
    }

    fn element_type(&mut self) -> Result<ElementType> {
        let is_complex = self.eat_text("complex<");
        let element = match self.word()? {
            "index" => ElementType::I64,
            name => scalar_type(name).ok_or_else(|| unsupported!("element type {name} is not supported"))?,
        };
        if !is_complex {
            return Ok(element);
        }
        self.expect(b'>')?;
        element.complex().ok_or_else(|| unsupported!("element type complex<{element}> is not supported"))
    }

    /// `<min:max>:expressed:axis, {scale:zero_point, …}>`, after the storage type.
    fn quantization(&mut self, storage: ElementType) -> Result<Quantization> {
        let (least, greatest) = storage.integer_range().ok_or_else(|| unsupported!("cannot quantize to {storage}"))?;
        let mut range = (least as i64, greatest.min(i64::MAX.into()) as i64);
        if self.eat(b'<') {
            range.0 = self.number()?;
            self.expect(b':')?;
            range.1 = self.number()?;
            self.expect(b'>')?;
        }
        self.expect(b':')?;
        let expressed = self.element_type()?;
        let axis = self.eat(b':').then(|| self.size()).transpose()?;
        self.expect(b',')?;
        let (mut scales, mut zero_points) = (Vec::new(), Vec::new());
        let mut parameters = |parser: &mut Self| {
            scales.push(parser.number::<f64>()?);
            zero_points.push(if parser.eat(b':') { parser.number::<i64>()? } else { 0 });
            Ok(())
        };
        if self.eat(b'{') {
            self.list(b'}', parameters)?
        } else {
            parameters(self)?
        }
        self.expect(b'>')?;
        let (scales, zero_points) = (Tensor::vector(scales), Tensor::vector(zero_points));
        Ok(Quantization { expressed, axis, scales, zero_points, range })
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let literal = self.literal()?;
        literal
            .parse()
            .map_err(|_| invalid!("expected a number of type {}, found `{literal}`", std::any::type_name::<T>()))
    }
}
