//! Parsing computations and ops.

use rustc_hash::FxHashMap;

use super::attributes::{Record, Unread, blank_op};
use super::literal::{Literal, Regions, joined, scan_field_name};
use super::scanner::Scanner;
use super::{VERSION, tensor};
use crate::{Builder, Computation, Op, Region, Result, Shape, Source, Tensor, Value, ensure, invalid, unsupported};

/// Reads a module, and gives its `@main`.
pub fn parse(text: &str) -> Result<Computation> {
    whole(text, |scanner| {
        let main = regions(scanner)?.remove("@main");
        main.map(Region::unwrap_or_clone).ok_or_else(|| scanner.expected("a computation named @main"))
    })
}

/// Reads what [`print_op`](super::print_op) wrote.
pub fn parse_op(text: &str) -> Result<Op> {
    whole(text, |scanner| {
        let regions = regions(scanner)?;
        let mut op = op_name(scanner)?;
        attributes(scanner, &mut op, &regions).map(|_| op)
    })
}

/// Reads what a [`Shape`] displays.
pub fn parse_shape(text: &str) -> Result<Shape> {
    whole(text, Scanner::shape)
}

/// Reads what a [`Tensor`] displays.
pub fn parse_tensor(text: &str) -> Result<Tensor> {
    whole(text, tensor::scan)
}

/// Whether text claims to be in this form, of any version.
pub fn has_version_line(text: &str) -> bool {
    Scanner::new(text).eat_word("hlo")
}

fn whole<'a, T>(text: &'a str, read: impl FnOnce(&mut Scanner<'a>) -> Result<T>) -> Result<T> {
    let mut scanner = Scanner::new(text);
    let value = read(&mut scanner)?;
    if scanner.at_end() { Ok(value) } else { Err(scanner.expected("the end of the text")) }
}

/// The version line, and the computations after it.
fn regions<'a>(scanner: &mut Scanner<'a>) -> Result<Regions<'a>> {
    scanner.word_as(format_args!("the version line `hlo {VERSION}`"), |word| (word == "hlo").then_some(()))?;
    let start = *scanner;
    let version = scanner.word_as("a version", |word| word.parse::<u32>().ok().filter(|&version| version > 0))?;
    if version > VERSION {
        return Err(
            start.locate(unsupported!("HLO text of version {version} needs a newer Luffer; this reads {VERSION}"))
        );
    }
    let mut regions = Regions::default();
    while scanner.sees("@") {
        let start = *scanner;
        let name = scanner.name('@')?;
        let region = Region::new(computation(scanner, &regions)?);
        if regions.insert(name, region).is_some() {
            return Err(start.locate(invalid!("{name} is defined twice")));
        }
    }
    Ok(regions)
}

#[derive(Default)]
struct Scope<'a>(FxHashMap<&'a str, Value>);

impl<'a> Scope<'a> {
    fn define(&mut self, names: &[&'a str], values: &[Value]) -> Result<()> {
        ensure!(names.len() == values.len(), "expected {} result names, found {}", values.len(), names.len());
        for (name, &value) in names.iter().zip(values) {
            ensure!(self.0.insert(name, value).is_none(), "{name} is defined twice");
        }
        Ok(())
    }

    fn value(&self, scanner: &mut Scanner) -> Result<Value> {
        let start = *scanner;
        self.0.get(scanner.name('%')?).copied().ok_or_else(|| start.expected("a value defined above"))
    }
}

fn computation(scanner: &mut Scanner, regions: &Regions) -> Result<Computation> {
    let start = *scanner;
    let parameters = scanner.list(["(", ")"], |scanner| {
        let name = scanner.name('%')?;
        scanner.expect(":")?;
        Ok((name, scanner.shape()?))
    })?;
    let (names, shapes): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
    let (builder, values) = Builder::new(shapes)?;
    let mut scope = Scope::default();
    scope.define(&names, &values).map_err(|error| start.locate(error))?;
    scanner.expect("{")?;
    while !scanner.eat_word("return") {
        instruction(scanner, &builder, &mut scope, regions)?;
    }
    let results = if scanner.sees("}") { Vec::new() } else { scanner.separated(|scanner| scope.value(scanner))? };
    scanner.expect("}")?;
    builder.finish(results)
}

fn instruction<'a>(scanner: &mut Scanner<'a>, b: &Builder, scope: &mut Scope<'a>, regions: &Regions) -> Result<()> {
    let start = *scanner;
    let mut names = Vec::new();
    if scanner.sees("%") {
        names = scanner.separated(|scanner| scanner.name('%'))?;
        scanner.expect("=")?;
    }
    let mut op = op_name(scanner)?;
    let operands = if scanner.sees("(") { scanner.list(["(", ")"], |scanner| scope.value(scanner))? } else { vec![] };
    b.set_source(attributes(scanner, &mut op, regions)?);
    let results = b.push(op, &operands).map_err(|error| start.locate(error))?;
    if scanner.eat("->") {
        let place = *scanner;
        let stated = scanner.separated(Scanner::shape)?;
        let inferred: Vec<_> = results.iter().map(|&result| b.shape(result)).collect();
        if stated != inferred {
            return Err(place.locate(invalid!(
                "expected {}, found {}",
                joined(&inferred, ", "),
                joined(&stated, ", ")
            )));
        }
    }
    scope.define(&names, &results).map_err(|error| start.locate(error))
}

fn op_name(scanner: &mut Scanner) -> Result<Op> {
    if scanner.eat_word("constant") {
        return tensor::scan(scanner).map(Op::Constant);
    }
    scanner.word_as("an op or `return`", blank_op)
}

/// Reads attributes into `op`, and gives the source among them.
fn attributes(scanner: &mut Scanner, op: &mut Op, regions: &Regions) -> Result<Source> {
    let (mut unread, mut source) = (Unread(op.fields()), Source::default());
    let first = *scanner;
    loop {
        let start = *scanner;
        match scan_field_name(scanner) {
            Some("source") => source = Source::new(String::from_utf8_lossy(&scanner.string()?)),
            Some(name) => unread.read(name, &Literal::scan(scanner, regions, 0)?).map_err(|e| start.locate(e))?,
            None => return unread.finish().map(|()| source).map_err(|error| first.locate(error)),
        }
    }
}
