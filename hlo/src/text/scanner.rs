//! Splits text into words, names, strings and punctuation, and says where an error lies.

use std::fmt::Display;

use crate::{Dims, ElementType, Error, Result, Shape, invalid};

#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    text: &'a str,
    /// Always at the start of a token, or at the end.
    offset: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scanner = Self { text: text.trim_start_matches('\u{feff}'), offset: 0 };
        scanner.advance(0);
        scanner
    }

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    /// Takes `length` bytes, and skips the spaces and comments after them.
    fn advance(&mut self, length: usize) -> &'a str {
        let (token, mut rest) = self.rest().split_at(length);
        while let Some(comment) = rest.trim_start().strip_prefix("//") {
            rest = comment.split_once('\n').map_or("", |(_, next)| next);
        }
        self.offset = self.text.len() - rest.trim_start().len();
        token
    }

    /// Puts this position before an error's message.
    pub fn locate(&self, error: Error) -> Error {
        let before = &self.text[..self.offset];
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        error.at(format_args!("line {}, column {column}", before.matches('\n').count() + 1))
    }

    pub fn expected(&self, what: impl Display) -> Error {
        let found: String = self.rest().chars().take_while(|c| !c.is_whitespace()).take(24).collect();
        self.locate(match found.is_empty() {
            true => invalid!("expected {what}, found the end of the text"),
            false => invalid!("expected {what}, found `{}`", found.escape_debug()),
        })
    }

    pub fn at_end(&self) -> bool {
        self.rest().is_empty()
    }

    pub fn sees(&self, punctuation: &str) -> bool {
        self.rest().starts_with(punctuation)
    }

    pub fn eat(&mut self, punctuation: &str) -> bool {
        let seen = self.sees(punctuation);
        if seen {
            self.advance(punctuation.len());
        }
        seen
    }

    pub fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.expected(format_args!("`{punctuation}`"))) }
    }

    /// A keyword, a number or a range; empty if there is none.
    pub fn word(&mut self) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take_while(|c| c.is_ascii_alphanumeric() || b"_.+-:".contains(c)).count();
        let touches_arrow = rest[..length].ends_with('-') && rest[length..].starts_with('>');
        self.advance(length - usize::from(touches_arrow))
    }

    /// What `read` makes of the next word.
    pub fn word_as<T>(&mut self, what: impl Display, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let start = *self;
        read(self.word()).ok_or_else(|| start.expected(what))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        let seen = ahead.word() == word;
        if seen {
            *self = ahead;
        }
        seen
    }

    /// Whether a word comes next, and then `punctuation`.
    pub fn sees_word_before(mut self, punctuation: &str) -> bool {
        !self.word().is_empty() && self.sees(punctuation)
    }

    /// `%value` or `@region`, with its sigil.
    pub fn name(&mut self, sigil: char) -> Result<&'a str> {
        let tail = self.rest().strip_prefix(sigil).unwrap_or("");
        match tail.bytes().take_while(|c| c.is_ascii_alphanumeric() || b"_.".contains(c)).count() {
            0 => Err(self.expected(format_args!("a name that starts with `{sigil}`"))),
            length => Ok(self.advance(length + 1)),
        }
    }

    /// A quoted string, in which `\` and two hexadecimal digits stand for a byte.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        let quoted = self.quoted()?;
        let mut pieces = quoted.split('\\');
        let mut bytes = Vec::from(pieces.next().unwrap_or(""));
        for piece in pieces {
            let escaped = piece.as_bytes().first_chunk().and_then(hexadecimal_byte);
            bytes.push(escaped.ok_or_else(|| self.locate(invalid!("expected two hexadecimal digits after `\\`")))?);
            bytes.extend(&piece.as_bytes()[2..]);
        }
        self.advance(quoted.len() + 2);
        Ok(bytes)
    }

    /// A quoted string of two hexadecimal digits per byte.
    pub fn hexadecimal_string(&mut self) -> Result<Vec<u8>> {
        let quoted = self.quoted()?;
        let (pairs, odd) = quoted.as_bytes().as_chunks();
        let bytes = pairs.iter().map(hexadecimal_byte).collect::<Option<_>>().filter(|_| odd.is_empty());
        let bytes = bytes.ok_or_else(|| self.expected("pairs of hexadecimal digits"))?;
        self.advance(quoted.len() + 2);
        Ok(bytes)
    }

    fn quoted(&self) -> Result<&'a str> {
        let inside = self.rest().strip_prefix('"').and_then(|rest| rest.split_once('"'));
        inside
            .map(|(inside, _)| inside)
            .filter(|inside| !inside.contains('\n'))
            .ok_or_else(|| self.expected("a string"))
    }

    /// One or more items, separated by commas.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between brackets, separated by commas.
    pub fn list<T>(&mut self, [open, close]: [&str; 2], item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect(open)?;
        let items = if self.sees(close) { Vec::new() } else { self.separated(item)? };
        self.expect(close).map(|()| items)
    }

    pub fn shape(&mut self) -> Result<Shape> {
        let start = *self;
        let element = self.word_as("a shape such as f32[2,3]", ElementType::from_name)?;
        let dims = self.list(["[", "]"], |scanner| scanner.word_as("a size", |word| word.parse().ok()))?;
        let shape = Shape { element, dims: Dims::from_slice(&dims) };
        shape.check_limits().map_err(|error| start.locate(error)).map(|()| shape)
    }
}

fn hexadecimal_byte(&[high, low]: &[u8; 2]) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}
