//! The syntax of attribute values, which is the same for every op.

use std::fmt::{self, Display, Formatter, Write};

use rustc_hash::FxHashMap;

use super::scanner::Scanner;
use crate::{Region, Result, Shape, invalid};

pub(super) type Regions<'a> = FxHashMap<&'a str, Region>;

#[derive(PartialEq)]
pub(super) enum Literal {
    Word(String),
    String(Vec<u8>),
    Shape(Shape),
    Region(Region),
    /// `[a, b]`.
    List(Vec<Literal>),
    /// `{name=a other=b}`.
    Record(Vec<(String, Literal)>),
}

impl Literal {
    const MAX_DEPTH: usize = 8;

    pub fn word(word: impl Display) -> Self {
        Self::Word(word.to_string())
    }

    pub fn scan(scanner: &mut Scanner, regions: &Regions, depth: usize) -> Result<Self> {
        let start = *scanner;
        Ok(if depth > Self::MAX_DEPTH {
            return Err(start.locate(invalid!("brackets nest more than {} deep", Self::MAX_DEPTH)));
        } else if scanner.sees("[") {
            Self::List(scanner.list(["[", "]"], |scanner| Self::scan(scanner, regions, depth + 1))?)
        } else if scanner.eat("{") {
            let mut fields = Vec::new();
            while let Some(name) = scan_field_name(scanner) {
                fields.push((name.to_owned(), Self::scan(scanner, regions, depth + 1)?));
            }
            scanner.expect("}")?;
            Self::Record(fields)
        } else if scanner.sees("\"") {
            Self::String(scanner.string()?)
        } else if scanner.sees("@") {
            let region = regions.get(scanner.name('@')?).ok_or_else(|| start.expected("a region defined above"))?;
            Self::Region(region.clone())
        } else if scanner.sees_word_before("[") {
            Self::Shape(scanner.shape()?)
        } else {
            scanner.word_as("a value", |word| (!word.is_empty()).then(|| Self::word(word)))?
        })
    }

    /// Prints with regions numbered by `number`.
    pub fn display<'a>(&'a self, number: &'a dyn Fn(&Region) -> usize) -> impl Display {
        fmt::from_fn(move |f| self.print(f, number))
    }

    fn print(&self, f: &mut Formatter, number: &dyn Fn(&Region) -> usize) -> fmt::Result {
        match self {
            Self::Word(word) => f.write_str(word),
            Self::String(bytes) => print_string(f, bytes),
            Self::Shape(shape) => shape.fmt(f),
            Self::Region(region) => write!(f, "@{}", number(region)),
            Self::List(items) => write!(f, "[{}]", joined(items.iter().map(|item| item.display(number)), ", ")),
            Self::Record(fields) => {
                let fields = fields.iter().map(|(name, value)| format!("{name}={}", value.display(number)));
                write!(f, "{{{}}}", joined(fields, " "))
            }
        }
    }
}

/// Takes `name=`, if that comes next.
pub(super) fn scan_field_name<'a>(scanner: &mut Scanner<'a>) -> Option<&'a str> {
    let name = scanner.sees_word_before("=").then(|| scanner.word())?;
    scanner.eat("=");
    Some(name)
}

pub(super) fn joined(items: impl IntoIterator<Item: Display> + Clone, separator: &str) -> impl Display {
    fmt::from_fn(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items.try_for_each(|(position, item)| write!(f, "{}{item}", if position == 0 { "" } else { separator }))
    })
}

fn print_string(f: &mut Formatter, bytes: &[u8]) -> fmt::Result {
    f.write_char('"')?;
    for &byte in bytes {
        match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => f.write_char(byte.into())?,
            _ => write!(f, "\\{byte:02x}")?,
        }
    }
    f.write_char('"')
}
