//! Tensors as text, bit for bit.
//!
//! After its shape, a tensor lists its elements in row-major order, `f32[2] {1.5, -inf}`, or gives its bytes as one
//! hexadecimal string, `i16[2] "0100ffff"`. A complex number is `(re, im)`. A float may be given by its bits,
//! `0x7fc00001`, which is how an unusual NaN is printed.

use std::fmt::{self, Display, Formatter, Write};

use super::literal::joined;
use super::scanner::Scanner;
use crate::float_format::format_of;
use crate::host::Host;
use crate::{ElementKind, ElementType, Result, Tensor, invalid};

/// Larger tensors are printed as bytes.
const MAX_LISTED: usize = 64;

impl Display for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.shape())?;
        if let Some(host) = self.storage_as::<Host>() {
            return host.fmt(f);
        }
        if self.shape().count() > MAX_LISTED {
            let digits = self.bytes().iter().flat_map(|byte| [byte >> 4, byte & 15]);
            f.write_char('"')?;
            f.write_str(&digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect::<String>())?;
            return f.write_char('"');
        }
        let (element, part) = (self.element(), self.element().real());
        let elements = self.bytes().chunks(element.bytes()).map(|bytes| match bytes.split_at(part.bytes()) {
            (number, []) => print_number(part, number),
            (re, im) => format!("({}, {})", print_number(part, re), print_number(part, im)),
        });
        write!(f, "{{{}}}", joined(elements, ", "))
    }
}

pub(super) fn scan(scanner: &mut Scanner) -> Result<Tensor> {
    let start = *scanner;
    let shape = scanner.shape()?;
    let (element, part) = (shape.element, shape.element.real());
    let mut bytes = Vec::new();
    if scanner.sees("\"") {
        bytes = scanner.hexadecimal_string()?;
        if let Some(byte) = bytes.iter().find(|&&byte| byte != element.stored_byte(byte)) {
            return Err(start.locate(invalid!("the byte {byte:#04x} is no {element}")));
        }
    } else {
        let mut number = |scanner: &mut Scanner| {
            let bits = scanner.word_as(format_args!("a value of type {part}"), |word| parse_number(part, word))?;
            bytes.extend(&bits.to_le_bytes()[..part.bytes()]);
            Ok(())
        };
        let elements = scanner.list(["{", "}"], |scanner| {
            if !element.is_complex() {
                return number(scanner);
            }
            scanner.expect("(")?;
            number(scanner)?;
            scanner.expect(",")?;
            number(scanner)?;
            scanner.expect(")")
        })?;
        if elements.len() != shape.count() {
            return Err(start.locate(invalid!("expected {} elements, found {}", shape.count(), elements.len())));
        }
    }
    Tensor::new(shape, bytes).map_err(|error| start.locate(error))
}

fn print_number(element: ElementType, bytes: &[u8]) -> String {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let spare = 64 - element.bits();
    let decimal = match element.kind() {
        ElementKind::Bool => return (bits != 0).to_string(),
        ElementKind::Signed => return ((bits << spare) as i64 >> spare).to_string(),
        ElementKind::Unsigned => return bits.to_string(),
        _ if element == ElementType::F64 => format!("{:?}", f64::from_bits(bits)),
        _ if element.bits() >= 16 => format!("{:?}", format_of(element).decode(bits) as f32),
        _ => String::new(),
    };
    if parse_number(element, &decimal) == Some(bits) { decimal.to_lowercase() } else { format!("{bits:#x}") }
}

fn parse_number(element: ElementType, word: &str) -> Option<u64> {
    if element == ElementType::Bool {
        return word.parse::<bool>().ok().map(u64::from);
    }
    if let Some((least, greatest)) = element.integer_range() {
        return word.parse().ok().filter(|value| (least..=greatest).contains(value)).map(|value: i128| value as u64);
    }
    if let Some(digits) = word.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok().filter(|&bits| u128::from(bits) >> element.bits() == 0);
    }
    match element {
        ElementType::F64 => word.parse().ok().map(f64::to_bits),
        ElementType::F32 => word.parse().ok().map(|value: f32| value.to_bits().into()),
        ElementType::F16 | ElementType::Bf16 => word.parse().ok().map(|value| format_of(element).encode(value)),
        _ => None,
    }
}
