//! The text form of sizes: `2*s0*s1 + div(s0 + 1, 2) - min(s1, 8)`.
//!
//! `{:#}` gives each symbol its range, as in `s0[1..64]`, and can be read back.

use std::fmt::{self, Debug, Display, Formatter};
use std::str::FromStr;

use super::algebra::{Atom, Monomial, Size, Symbol};
use crate::error::check_limit;
use crate::{Error, Result, Shape, ensure, invalid};

const MAX_NESTING: usize = 100;
const MAX_TERMS: usize = 256;

impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { index, least, most } = self;
        if f.alternate() { write!(f, "s{index}[{least}..{most}]") } else { write!(f, "s{index}") }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_size(self, f, &|symbol, f| Display::fmt(&symbol, f))
    }
}

impl Debug for Size {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Size {
    /// Displays it with the given name for each symbol, by index.
    #[doc(hidden)]
    pub fn named<'a>(&'a self, names: &'a [impl AsRef<str>]) -> impl Display + 'a {
        fmt::from_fn(move |f| {
            write_size(self, f, &|symbol, f| match names.get(symbol.index as usize) {
                Some(name) => f.write_str(name.as_ref()),
                None => Display::fmt(&symbol, f),
            })
        })
    }
}

type Names<'a> = &'a dyn Fn(Symbol, &mut Formatter) -> fmt::Result;

fn write_size(size: &Size, f: &mut Formatter, names: Names) -> fmt::Result {
    let sign = |value: i64, is_first: bool| match (value < 0, is_first) {
        (false, true) => "",
        (true, true) => "-",
        (false, false) => " + ",
        (true, false) => " - ",
    };
    for (position, Monomial { factors, coefficient }) in size.terms().iter().enumerate() {
        f.write_str(sign(*coefficient, position == 0))?;
        if coefficient.unsigned_abs() != 1 {
            write!(f, "{}*", coefficient.unsigned_abs())?;
        }
        for (position, factor) in factors.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "*" })?;
            write_atom(factor, f, names)?;
        }
    }
    if size.constant != 0 || size.is_constant() {
        write!(f, "{}{}", sign(size.constant, size.is_constant()), size.constant.unsigned_abs())?;
    }
    Ok(())
}

fn write_atom(atom: &Atom, f: &mut Formatter, names: Names) -> fmt::Result {
    let (function, x, y) = match atom {
        Atom::Symbol(symbol) => return names(*symbol, f),
        Atom::Quotient(dividend, divisor) => ("div", dividend, &Size::of(*divisor)),
        Atom::Min(x, y) => ("min", x, y),
        Atom::Max(x, y) => ("max", x, y),
    };
    write!(f, "{function}(")?;
    write_size(x, f, names)?;
    f.write_str(", ")?;
    write_size(y, f, names)?;
    f.write_str(")")
}

#[doc(hidden)]
impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Reader::whole(text, Reader::size)
    }
}

/// The text that is left.
pub(super) struct Reader<'a> {
    rest: &'a str,
    nesting: usize,
}

impl<'a> Reader<'a> {
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut reader = Self { rest: text, nesting: 0 };
        let value = read(&mut reader)?;
        if reader.rest.trim().is_empty() { Ok(value) } else { Err(reader.expected("the end")) }
    }

    fn expected(&self, what: impl Display) -> Error {
        invalid!("expected {what}, found {:?}", self.rest.trim_start().chars().take(24).collect::<String>())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(format_args!("`{token}`"))) }
    }

    /// Any number of items in square brackets.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.expect("[")?;
        while !self.eat("]") {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn number<T: FromStr>(&mut self) -> Result<T> {
        let text = self.rest.trim_start();
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let number = digits.parse().map_err(|_| self.expected("a number"))?;
        self.rest = rest;
        Ok(number)
    }

    pub fn symbol(&mut self) -> Result<Symbol> {
        let index = self.expect("s").and_then(|()| self.number())?;
        let least = self.expect("[").and_then(|()| self.number())?;
        let most = self.expect("..").and_then(|()| self.number())?;
        self.expect("]")?;
        ensure!(least <= most && most <= Shape::MAX_ELEMENTS as i64, "{least}..{most} is no range of sizes");
        Ok(Symbol { index, least, most })
    }

    pub fn size(&mut self) -> Result<Size> {
        let mut total = if self.eat("-") { -self.product()? } else { self.product()? };
        loop {
            check_limit("terms in a size", total.terms().len(), MAX_TERMS)?;
            total = match () {
                () if self.eat("+") => total + self.product()?,
                () if self.eat("-") => total - self.product()?,
                () => return Ok(total),
            };
        }
    }

    fn product(&mut self) -> Result<Size> {
        let mut product = self.factor()?;
        while self.eat("*") {
            product = product * self.factor()?;
            check_limit("terms in a size", product.atoms().count(), MAX_TERMS)?;
        }
        Ok(product)
    }

    fn factor(&mut self) -> Result<Size> {
        if self.rest.trim_start().starts_with('s') {
            return self.symbol().map(Size::from);
        }
        let Some(function) = ["div(", "min(", "max("].into_iter().find(|function| self.eat(function)) else {
            return self.number().map(Size::of);
        };
        self.nesting += 1;
        check_limit("nested sizes", self.nesting, MAX_NESTING)?;
        let x = self.size()?;
        let y = self.expect(",").and_then(|()| self.size())?;
        self.expect(")")?;
        self.nesting -= 1;
        match (function, y.as_constant()) {
            ("min(", _) => Ok(x.min(y)),
            ("max(", _) => Ok(x.max(y)),
            (_, Some(divisor @ 1..)) => Ok(x.div_floor(divisor)),
            _ => Err(invalid!("expected a positive constant as a divisor, found {y}")),
        }
    }
}
