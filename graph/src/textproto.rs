//! Protobuf's text format.

use std::fmt::Display;

use bytes::Bytes;
use luffer_hlo::{Error, ErrorKind, Result, invalid};

use crate::tensorflow::type_code;

/// As in the binary format.
const MAX_NESTING: usize = 100;

pub fn parse<M: TextMessage>(text: &str) -> Result<M> {
    let (mut parser, mut message) = (Parser::new(text), M::default());
    parser.fields(&mut message, None)?;
    Ok(message)
}

/// Tells a text graph from a binary one that happens to be valid UTF-8.
pub fn looks_like_graph(text: &str) -> bool {
    let mut parser = Parser::new(text);
    matches!(parser.word(), "node" | "library" | "versions") && matches!(parser.peek(), Some(b'{' | b':' | b'<'))
}

pub trait TextMessage: Default {
    /// Reads what follows a field's name; `None` if there is no such field.
    fn read_field(&mut self, name: &str, parser: &mut Parser) -> Option<Result<()>>;
}

/// A field's Rust type.
pub trait Field {
    /// Takes in one value.
    fn read(&mut self, parser: &mut Parser) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Parser<'a> {
    text: &'a str,
    /// Always at the start of a token, or at the end.
    offset: usize,
    depth: usize,
}

/// Tokens.
impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        let mut parser = Self { text: text.trim_start_matches('\u{feff}'), offset: 0, depth: 0 };
        parser.advance(0);
        parser
    }

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().bytes().next()
    }

    /// Takes `length` bytes, and skips the spaces and comments after them.
    fn advance(&mut self, length: usize) -> &'a str {
        let (token, mut rest) = self.rest().split_at(length);
        while let Some(comment) = rest.trim_start().strip_prefix('#') {
            rest = comment.split_once('\n').map_or("", |(_, next)| next);
        }
        self.offset = self.text.len() - rest.trim_start().len();
        token
    }

    fn eat(&mut self, punctuation: u8) -> bool {
        self.peek() == Some(punctuation) && !self.advance(1).is_empty()
    }

    fn locate(&self, error: Error) -> Error {
        error.at(format_args!("line {}", self.text[..self.offset].matches('\n').count() + 1))
    }

    fn expected(&self, what: impl Display) -> Error {
        let found: String = self.rest().chars().take_while(|c| !c.is_whitespace()).take(24).collect();
        self.locate(match found.is_empty() {
            true => invalid!("expected {what}, found the end of the text"),
            false => invalid!("expected {what}, found `{}`", found.escape_debug()),
        })
    }

    /// A name or a number; empty if there is none.
    fn word(&mut self) -> &'a str {
        self.advance(self.rest().bytes().take_while(|c| c.is_ascii_alphanumeric() || b"_.+-".contains(c)).count())
    }

    fn word_as<T>(&mut self, what: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let start = *self;
        read(self.word()).ok_or_else(|| start.expected(what))
    }

    fn sees_string(&self) -> bool {
        matches!(self.peek(), Some(b'"' | b'\''))
    }

    /// One or more quoted strings, joined.
    fn string(&mut self) -> Result<Vec<u8>> {
        if !self.sees_string() {
            return Err(self.expected("a quoted string"));
        }
        let mut bytes = Vec::new();
        while self.sees_string() {
            let length = unquote(self.rest().as_bytes(), &mut bytes);
            self.advance(length.ok_or_else(|| self.expected("a closed string with valid escapes"))?);
        }
        Ok(bytes)
    }
}

/// Messages.
impl Parser<'_> {
    fn fields(&mut self, message: &mut impl TextMessage, closing: Option<u8>) -> Result<()> {
        while self.peek() != closing {
            let (start, name) = (*self, self.word());
            let known = if name.is_empty() { None } else { message.read_field(name, self) };
            known.ok_or_else(|| start.expected("the name of a field of this message"))??;
            let _ = self.eat(b',') || self.eat(b';');
        }
        self.advance(closing.iter().len());
        Ok(())
    }

    /// Reads a value, or a list of them in brackets.
    pub fn field(&mut self, field: &mut dyn Field) -> Result<()> {
        self.eat(b':');
        if !self.eat(b'[') {
            return field.read(self);
        }
        while !self.eat(b']') {
            field.read(self)?;
            if !self.eat(b',') && self.peek() != Some(b']') {
                return Err(self.expected("`,` or `]`"));
            }
        }
        Ok(())
    }

    pub fn skip_field(&mut self) -> Result<()> {
        self.field(&mut Tree::default())
    }
}

/// Appends the contents of the string at the start of `text`, and gives its length there.
fn unquote(text: &[u8], bytes: &mut Vec<u8>) -> Option<usize> {
    let mut position = 1;
    let number = |position: &mut usize, radix: u32, most: usize| {
        let digits = text[*position..].iter().take(most).map_while(|&c| char::from(c).to_digit(radix));
        digits.inspect(|_| *position += 1).reduce(|value, digit| value * radix + digit)
    };
    loop {
        let next = *text.get(position).filter(|&&c| c != b'\n')?;
        position += 1;
        if next == text[0] {
            return Some(position);
        }
        if next != b'\\' {
            bytes.push(next);
            continue;
        }
        let escape = *text.get(position)?;
        position += usize::from(!escape.is_ascii_digit());
        match escape {
            b'0'..=b'9' => bytes.push(number(&mut position, 8, 3)?.try_into().ok()?),
            b'x' | b'X' => bytes.push(number(&mut position, 16, 2)? as u8),
            b'u' | b'U' => {
                let code = number(&mut position, 16, if escape == b'u' { 4 } else { 8 })?;
                bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
            }
            b'\\' | b'\'' | b'"' | b'?' => bytes.push(escape),
            _ => bytes.push(b"abtnvfr".iter().position(|&letter| letter == escape)? as u8 + b'\x07'),
        }
    }
}

fn integer<T: TryFrom<i128>>(word: &str) -> Option<T> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let magnitude = match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    T::try_from(sign * i128::from(magnitude.ok()?)).ok()
}

fn float<T: std::str::FromStr>(word: &str) -> Option<T> {
    word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "True" | "t" | "1" => Some(true),
        "false" | "False" | "f" | "0" => Some(false),
        _ => None,
    }
}

macro_rules! scalars {
    ($($rust:ty: |$parser:ident| $value:expr;)*) => {$(
        impl Field for $rust {
            fn read(&mut self, $parser: &mut Parser) -> Result<()> {
                *self = $value;
                Ok(())
            }
        }
    )*};
}

// The only enum among the fields is `DataType`.
scalars! {
    i32: |parser| parser.word_as("an integer or a type", |word| integer(word).or_else(|| type_code(word)))?;
    i64: |parser| parser.word_as("an integer", integer)?;
    u64: |parser| parser.word_as("an unsigned integer", integer)?;
    f32: |parser| parser.word_as("a number", float)?;
    f64: |parser| parser.word_as("a number", float)?;
    bool: |parser| parser.word_as("true or false", boolean)?;
    Bytes: |parser| parser.string()?.into();
    String: |parser| String::from_utf8(parser.string()?).map_err(|error| parser.locate(invalid!("{error}")))?;
}

impl<T: Field + Default> Field for Option<T> {
    fn read(&mut self, parser: &mut Parser) -> Result<()> {
        self.get_or_insert_default().read(parser)
    }
}

impl<T: Field + Default> Field for Vec<T> {
    fn read(&mut self, parser: &mut Parser) -> Result<()> {
        let mut entry = T::default();
        entry.read(parser)?;
        self.push(entry);
        Ok(())
    }
}

impl<M: TextMessage> TextMessage for Box<M> {
    fn read_field(&mut self, name: &str, parser: &mut Parser) -> Option<Result<()>> {
        M::read_field(self, name, parser)
    }
}

impl<M: TextMessage> Field for M {
    fn read(&mut self, parser: &mut Parser) -> Result<()> {
        let brackets = [b"{}", b"<>"].into_iter().find(|brackets| parser.eat(brackets[0]));
        let closing = brackets.ok_or_else(|| parser.expected("`{`"))?[1];
        if parser.depth == MAX_NESTING {
            let message = format_args!("messages nest deeper than the limit of {MAX_NESTING}");
            return Err(parser.locate(Error::new(ErrorKind::Limit, message)));
        }
        parser.depth += 1;
        parser.fields(self, Some(closing))?;
        parser.depth -= 1;
        Ok(())
    }
}

/// A message or a scalar that is read without a schema.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Tree {
    /// A scalar as it is written, without its quotes.
    pub text: String,
    fields: Vec<(String, Vec<Tree>)>,
}

impl Tree {
    pub fn parse(text: &str) -> Result<Self> {
        parse::<Fields>(text).map(|Fields(fields)| Self { text: String::new(), fields })
    }

    /// Each value of a field.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.fields.iter().filter(move |(own, _)| own == name).flat_map(|(_, values)| values)
    }

    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a Self> {
        self.all(name).last()
    }
}

#[derive(Default)]
struct Fields(Vec<(String, Vec<Tree>)>);

impl Field for Tree {
    fn read(&mut self, parser: &mut Parser) -> Result<()> {
        let mut fields = Fields::default();
        match parser.peek() {
            Some(b'{' | b'<') => fields.read(parser)?,
            _ if parser.sees_string() => self.text = String::from_utf8_lossy(&parser.string()?).into(),
            _ => self.text = parser.word_as("a value", |word| (!word.is_empty()).then(|| word.into()))?,
        }
        self.fields = fields.0;
        Ok(())
    }
}

impl TextMessage for Fields {
    fn read_field(&mut self, name: &str, parser: &mut Parser) -> Option<Result<()>> {
        Some(parser.field(&mut self.0.push_mut((name.into(), Vec::new())).1))
    }
}
