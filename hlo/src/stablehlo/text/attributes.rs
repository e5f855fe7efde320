//! Attributes.

use std::sync::Arc;

use super::Parser;
use super::dense::parse_integer;
use super::types::scalar_type;
use crate::error::check_limit;
use crate::stablehlo::attribute::{Attribute, Attributes, Integers, MAX_INTEGERS};
use crate::stablehlo::nesting::Nesting;
use crate::{ElementType, Result, Shape, ensure, invalid};

/// For the input, filter and output of a convolution: the letters of the two dimensions that are not spatial, and
/// the names of the three fields.
const CONVOLUTION_ROLES: [([u8; 2], [&str; 3]); 3] = [
    (*b"bf", ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"]),
    (*b"oi", ["kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions"]),
    (*b"bf", ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"]),
];

impl<'a> Parser<'a> {
    pub fn set(&mut self, attributes: &mut Attributes, name: &'a str, value: Attribute) {
        attributes.0.push((self.intern(name), value));
    }

    /// Reads a word as the value of an attribute.
    pub fn set_word(&mut self, attributes: &mut Attributes, name: &'a str) -> Result<()> {
        let word = self.key()?;
        self.set(attributes, name, Attribute::Word(word));
        Ok(())
    }

    pub fn attribute_alias(&mut self) -> Result<()> {
        let name = self.suffix(b'#')?;
        self.expect(b'=')?;
        let meaning = self.attribute()?;
        if !matches!(meaning, Attribute::Opaque) {
            self.attribute_aliases.insert(name, meaning);
        }
        Ok(())
    }

    pub fn dictionary(&mut self, attributes: &mut Attributes) -> Result<()> {
        self.expect(b'{')?;
        self.entries(b'}', attributes)
    }

    fn entries(&mut self, close: u8, attributes: &mut Attributes) -> Result<()> {
        self.list(close, |parser| {
            let name = parser.key()?;
            match if parser.eat(b'=') { parser.attribute()? } else { Attribute::Integer(1, ElementType::Bool) } {
                Attribute::Dictionary { entries, .. } if name.ends_with("dimension_numbers") => {
                    attributes.0.extend(Arc::unwrap_or_clone(entries).0);
                    attributes.check_limit()?;
                }
                value => attributes.0.push((name, value)),
            }
            Ok(())
        })
    }

    /// An attribute, with the type that may follow a number.
    pub fn attribute(&mut self) -> Result<Attribute> {
        let (is_hex, value) = (self.peek() == b'0' && self.rest().starts_with("0x"), self.untyped_attribute()?);
        if !matches!(value, Attribute::Integer(..) | Attribute::Float(..)) || !self.eat(b':') {
            return Ok(value);
        }
        let Some(element) = scalar_type(self.word()?) else { return Ok(value) };
        Ok(match (value, element.float_format()) {
            (Attribute::Integer(bits, _), Some(format)) if is_hex => {
                Attribute::Float(format.decode(bits as u64), element)
            }
            (Attribute::Float(number, _), Some(format)) => {
                Attribute::Float(format.decode(format.encode(number)), element)
            }
            (Attribute::Integer(integer, _), _) => Attribute::Integer(integer, element),
            (value, _) => value,
        })
    }

    pub fn untyped_attribute(&mut self) -> Result<Attribute> {
        self.nested(|parser| match parser.peek() {
            b'"' => Ok(Attribute::String(parser.string()?.into())),
            b'@' if parser.eat(b'@') => Ok(Attribute::Word(parser.key()?)),
            b'[' if parser.eat(b'[') => parser.elements(b']'),
            b'{' if parser.eat(b'{') => parser.fields(b'}'),
            b'#' => parser.dialect_attribute(),
            b'0'..=b'9' | b'-' => {
                let literal = parser.literal()?;
                let integer = parse_integer(literal).filter(|&n| n >= i64::MIN.into() && n <= u64::MAX.into());
                let number = integer
                    .map(|n| Attribute::of_integer(n as i64))
                    .or(literal.parse().ok().map(|x| Attribute::Float(x, ElementType::F64)));
                number.ok_or_else(|| invalid!("expected a number, found `{literal}`"))
            }
            b'<' => parser.skip_brackets().map(|()| Attribute::Opaque),
            b'!' if parser.eat(b'!') => parser.untyped_attribute().map(|_| Attribute::Opaque),
            b'(' => {
                parser.skip_brackets()?;
                parser.eat_text("->").then(|| parser.untyped_attribute()).transpose()?;
                Ok(Attribute::Opaque)
            }
            _ => parser.keyword_attribute(),
        })
    }

    fn fields(&mut self, close: u8) -> Result<Attribute> {
        let mut fields = Attributes::default();
        self.entries(close, &mut fields)?;
        Attribute::of_entries(fields)
    }

    fn elements(&mut self, close: u8) -> Result<Attribute> {
        let (mut integers, mut others) = (Integers::new(), Vec::new());
        self.list(close, |parser| {
            match parser.attribute()? {
                Attribute::Integer(integer, _) if others.is_empty() && integers.len() < MAX_INTEGERS => {
                    integers.push(integer)
                }
                other => others.extend(integers.drain(..).map(Attribute::of_integer).chain([other])),
            }
            Ok(())
        })?;
        if others.is_empty() { Ok(Attribute::Integers(integers)) } else { Attribute::of_items(others) }
    }

    fn keyword_attribute(&mut self) -> Result<Attribute> {
        match self.word().map_err(|_| self.expected("an attribute"))? {
            "true" => Ok(Attribute::Integer(1, ElementType::Bool)),
            "false" => Ok(Attribute::Integer(0, ElementType::Bool)),
            "dense" => Ok(Attribute::Dense(self.dense()?.0)),
            "dense_resource" => Ok(Attribute::Dense(self.dense_resource()?.0)),
            "array" => {
                self.expect(b'<')?;
                self.word()?;
                self.eat(b':');
                self.elements(b'>')
            }
            _ if matches!(self.byte(), b'<' | b'(') => self.skip_brackets().map(|()| Attribute::Opaque),
            word => Ok(Attribute::Word(self.intern(word))),
        }
    }

    fn dialect_attribute(&mut self) -> Result<Attribute> {
        let name = self.suffix(b'#')?;
        if self.byte() != b'<' {
            return Ok(self.attribute_aliases.get(name).cloned().unwrap_or(Attribute::Opaque));
        }
        match name.split_once('.').unwrap_or((name, "")) {
            ("stablehlo" | "mhlo" | "chlo", "") => {
                self.expect(b'<')?;
                self.word()?;
                let case = self.key()?;
                self.expect(b'>').map(|()| Attribute::Word(case))
            }
            ("stablehlo" | "mhlo", kind @ ("conv" | "dot" | "gather" | "scatter")) => {
                self.expect(b'<')?;
                if kind != "conv" || self.eat_word("raw") {
                    return self.fields(b'>');
                }
                let mut fields = Attributes::default();
                self.convolution_layouts(&mut fields)?;
                self.expect(b'>')?;
                Attribute::of_entries(fields)
            }
            ("stablehlo" | "mhlo", "channel_handle") => self.expect(b'<').and_then(|()| self.fields(b'>')),
            ("sdy", "sharding") => self.sharding_hint(),
            _ => self.skip_brackets().map(|()| Attribute::Opaque),
        }
    }

    /// `[b, 0, f]x[0, i, o]->[b, 0, f]`.
    pub fn convolution_layouts(&mut self, attributes: &mut Attributes) -> Result<()> {
        for (separator, (letters, names)) in ["", "x", "->"].into_iter().zip(CONVOLUTION_ROLES) {
            self.expect_text(separator)?;
            self.expect(b'[')?;
            let (mut position, mut spatial) = (0, Vec::new());
            self.list(b']', |parser| {
                match letters.iter().position(|&letter| parser.eat(letter)) {
                    Some(role) => parser.set(attributes, names[role], Attribute::of_integer(position)),
                    None => spatial.push((parser.size()?, position)),
                }
                position += 1;
                Ok(())
            })?;
            check_limit("spatial dimensions", spatial.len(), Shape::MAX_RANK)?;
            spatial.sort_unstable();
            let numbers = spatial.iter().map(|(number, _)| *number);
            ensure!(numbers.eq(0..spatial.len()), "expected spatial dimensions numbered from 0 without gaps");
            let positions = spatial.iter().map(|(_, position)| *position).collect();
            self.set(attributes, names[2], Attribute::Integers(positions));
        }
        Ok(())
    }
}
