//! Tokens. There is no separate lexer: the parser asks for what it expects, and gets slices of the text.

use std::borrow::Cow;

use super::Parser;
use crate::stablehlo::ir::Name;
use crate::{Error, Result, invalid};

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Parser<'a> {
    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// The next byte as it stands; 0 at the end.
    pub fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    /// Skips blanks and comments, and gives the next byte.
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.byte() {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                b'/' if self.rest().starts_with("//") => self.at += self.rest().find('\n').unwrap_or(self.rest().len()),
                other => return other,
            }
        }
    }

    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    pub fn eat_text(&mut self, text: &str) -> bool {
        self.peek();
        let found = self.rest().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.expected(&format!("`{}`", byte as char))) }
    }

    pub fn expect_text(&mut self, text: &str) -> Result<()> {
        if self.eat_text(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    #[cold]
    pub fn expected(&mut self, what: &str) -> Error {
        self.peek();
        match self.rest().split_whitespace().next() {
            Some(next) => {
                invalid!("expected {what}, found `{}`", next.chars().take(30).collect::<String>().escape_debug())
            }
            None => invalid!("expected {what}, found the end of the text"),
        }
    }

    /// `accept` must treat all bytes outside ASCII alike.
    pub fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().position(|byte| !accept(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    pub fn word(&mut self) -> Result<&'a str> {
        self.peek();
        let word = self.take_while(is_word_byte);
        if word.is_empty() { Err(self.expected("a name")) } else { Ok(word) }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        let start = self.at;
        let found = self.eat_text(word) && !is_word_byte(self.byte());
        if !found {
            self.at = start;
        }
        found
    }

    /// The name after a sigil such as `%`.
    pub fn suffix(&mut self, sigil: u8) -> Result<&'a str> {
        self.expect(sigil)?;
        Ok(self.take_while(|byte| is_word_byte(byte) || byte == b'-'))
    }

    /// A word, or any text in quotes.
    pub fn key(&mut self) -> Result<Name> {
        if self.peek() != b'"' {
            return self.word().map(|word| self.intern(word));
        }
        Ok(match self.string()? {
            Cow::Borrowed(bytes) if let Ok(text) = str::from_utf8(bytes) => self.intern(text),
            other => String::from_utf8_lossy(&other).into(),
        })
    }

    pub fn intern(&mut self, name: &'a str) -> Name {
        self.names.entry(name).or_insert_with(|| name.into()).clone()
    }

    /// What stands between quotes, with its escapes.
    pub fn quoted(&mut self) -> Result<&'a str> {
        self.expect(b'"')?;
        let rest = self.rest();
        for (end, _) in rest.match_indices('"') {
            if rest[..end].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0 {
                self.at += end + 1;
                return Ok(&rest[..end]);
            }
        }
        Err(invalid!("expected a closing quote"))
    }

    pub fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        let mut rest = self.quoted()?;
        if !rest.contains('\\') {
            return Ok(rest.as_bytes().into());
        }
        let mut bytes = Vec::with_capacity(rest.len());
        while let Some((plain, escape)) = rest.split_once('\\') {
            let (byte, length) = match escape.as_bytes() {
                [b'n', ..] => (b'\n', 1),
                [b't', ..] => (b'\t', 1),
                [byte @ (b'"' | b'\\'), ..] => (*byte, 1),
                _ if let Some(byte) = escape.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) => (byte, 2),
                _ => return Err(invalid!("expected `n`, `t`, `\"`, `\\` or two hexadecimal digits after `\\`")),
            };
            bytes.extend(plain.bytes().chain([byte]));
            rest = &escape[length..];
        }
        bytes.extend(rest.bytes());
        Ok(bytes.into())
    }

    /// The text of a number of any kind, or of `true` or `false`.
    pub fn literal(&mut self) -> Result<&'a str> {
        self.peek();
        let literal = self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+'));
        if literal.is_empty() { Err(self.expected("a number")) } else { Ok(literal) }
    }

    /// Decimal digits alone.
    pub fn size(&mut self) -> Result<usize> {
        self.peek();
        let start = self.at;
        self.take_while(|byte| byte.is_ascii_digit()).parse().map_err(|_| {
            self.at = start;
            self.expected("a size")
        })
    }

    /// Reads items between commas, up to and including `close`.
    pub fn list(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(b',') {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// Skips from an opening bracket of any kind to just past its partner.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let mut depth = 0_usize;
        loop {
            match self.peek() {
                0 => return Err(self.expected("a closing bracket")),
                b'"' => drop(self.quoted()?),
                b'-' if self.eat_text("->") => {}
                byte => {
                    self.at = self.text.ceil_char_boundary(self.at + 1);
                    depth += usize::from(matches!(byte, b'(' | b'[' | b'{' | b'<'));
                    depth = depth.saturating_sub(usize::from(matches!(byte, b')' | b']' | b'}' | b'>')));
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// The line and column of the cursor. Counting goes on from the last call.
    pub fn position(&mut self) -> (u32, u32) {
        if let Some(passed) = self.text.get(self.counted..self.at) {
            for (offset, _) in passed.match_indices('\n') {
                (self.line, self.line_start) = (self.line.saturating_add(1), self.counted + offset + 1);
            }
            self.counted = self.at;
        }
        (self.line, (self.counted - self.line_start + 1) as u32)
    }
}
