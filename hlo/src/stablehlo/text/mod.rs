//! The reader of StableHLO text. This file has modules, functions, regions and the generic form of ops.

mod attributes;
mod cursor;
mod dense;
mod locations;
mod pretty;
mod sdy;
mod types;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Module;
use super::attribute::{Attribute, Attributes};
use super::ir::{Function, Id, Ids, Name, Operation, Region};
use super::nesting::Nesting;
use super::types::Type;
use crate::{Result, Source, ensure, invalid};

type Types = SmallVec<[Arc<Type>; 4]>;
type Arguments<'a> = Vec<(&'a str, Arc<Type>)>;

/// Reads a text whose first line has the given number.
pub(super) fn parse(text: &str, line: u32) -> Result<Module> {
    let mut parser = Parser { text: text.strip_prefix('\u{feff}').unwrap_or(text), line, ..Parser::default() };
    match parser.file() {
        Ok(()) => Ok(parser.module),
        Err(error) => {
            let (line, column) = parser.position();
            Err(error.at(format_args!("line {line}, column {column}")))
        }
    }
}

#[derive(Default)]
struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// `line` and `line_start` hold at the offset `counted`.
    counted: usize,
    line: u32,
    line_start: usize,

    names: FxHashMap<&'a str, Name>,
    /// Tensor types by their spelling, and aliases by their name.
    known_types: FxHashMap<&'a str, Arc<Type>>,
    attribute_aliases: FxHashMap<&'a str, Attribute>,
    locations: locations::Aliases<'a>,
    resources: dense::Resources<'a>,

    module: Module,
    /// The values in scope, and their names in order of definition.
    scope: FxHashMap<&'a str, Range<Id>>,
    defined: Vec<&'a str>,
    /// The type of each value of the function at hand.
    value_types: Vec<Arc<Type>>,
}

impl Nesting for Parser<'_> {
    fn depth(&mut self) -> &mut usize {
        &mut self.depth
    }
}

impl<'a> Parser<'a> {
    fn file(&mut self) -> Result<()> {
        loop {
            match self.peek() {
                0 if self.rest().is_empty() => return Ok(()),
                b'#' => self.attribute_alias()?,
                b'!' => self.type_alias()?,
                b'{' if self.rest().starts_with("{-#") => self.skip_brackets()?,
                _ => self.item()?,
            }
        }
    }

    /// A module, a function, or a declaration of no consequence.
    fn item(&mut self) -> Result<()> {
        let (generic, start) = (self.peek() == b'"', self.at);
        match if generic { self.quoted()? } else { self.word().unwrap_or_default() } {
            "module" | "builtin.module" => self.nested(|parser| parser.module(generic))?,
            "func.func" if generic => self.generic_function()?,
            "func.func" => self.function()?,
            // Shardy's syntax changes between its versions, and only a manual computation needs the mesh.
            "sdy.mesh" => {
                if self.mesh_declaration().is_err() {
                    self.at = start;
                    self.at += self.rest().find('\n').unwrap_or(self.rest().len());
                }
            }
            _ => {
                self.at = start;
                return Err(self.expected("`module` or `func.func`"));
            }
        }
        self.location().map(drop)
    }

    fn module(&mut self, generic: bool) -> Result<()> {
        let mut attributes = Attributes::default();
        if generic {
            self.generic_head(&mut attributes)?;
            self.expect(b'(')?;
        } else {
            if self.eat(b'@') {
                self.key()?;
            }
            self.eat_word("attributes").then(|| self.dictionary(&mut attributes)).transpose()?;
        }
        self.expect(b'{')?;
        while !self.eat(b'}') {
            self.item()?;
        }
        if generic {
            self.expect(b')')?;
            self.generic_tail(&mut attributes, &[])?;
        }
        self.module.set_grid(&attributes);
        Ok(())
    }

    fn generic_function(&mut self) -> Result<()> {
        let mut attributes = Attributes::default();
        self.generic_head(&mut attributes)?;
        self.expect(b'(')?;
        let start = self.at;
        let is_declaration = self.eat(b'{') && self.eat(b'}');
        let body = if is_declaration {
            None
        } else {
            self.at = start;
            Some(self.region(Vec::new())?)
        };
        self.expect(b')')?;
        self.generic_tail(&mut attributes, &[])?;
        body.map_or(Ok(()), |body| self.add_function(&attributes, body))
    }

    fn function(&mut self) -> Result<()> {
        let mut attributes = Attributes::default();
        if self.peek() != b'@' {
            self.set_word(&mut attributes, "sym_visibility")?;
        }
        self.expect(b'@')?;
        self.set_word(&mut attributes, "sym_name")?;
        let (arguments, argument_attributes) = self.arguments()?;
        self.set(&mut attributes, "arg_attrs", Attribute::of_items(argument_attributes)?);
        let results = match self.eat_text("->") {
            true if self.peek() == b'(' => {
                let (results, result_attributes) = self.arguments()?;
                self.set(&mut attributes, "res_attrs", Attribute::of_items(result_attributes)?);
                results
            }
            true => vec![("", self.value_type()?)],
            false => Vec::new(),
        };
        self.eat_word("attributes").then(|| self.dictionary(&mut attributes)).transpose()?;
        if self.peek() != b'{' {
            let is_declaration = attributes.word("sym_visibility", Some(""))? == "private";
            return if is_declaration { Ok(()) } else { Err(self.expected("a function's body")) };
        }
        let body = self.region(arguments)?;
        let declared: Types = results.into_iter().map(|(_, declared)| declared).collect();
        self.check_types("result", &body.results, &declared)?;
        self.add_function(&attributes, body)
    }

    fn add_function(&mut self, attributes: &Attributes, body: Region) -> Result<()> {
        self.module.add(Function::new(attributes, body, std::mem::take(&mut self.value_types))?)
    }

    /// `(%name: type {attributes} loc(…), …)`, where all but the types may be missing.
    fn arguments(&mut self) -> Result<(Arguments<'a>, Vec<Attribute>)> {
        let (mut arguments, mut attributes) = (Vec::new(), Vec::new());
        self.expect(b'(')?;
        self.list(b')', |parser| {
            let mut name = "";
            if parser.peek() == b'%' {
                name = parser.suffix(b'%')?;
                parser.expect(b':')?;
            }
            arguments.push((name, parser.value_type()?));
            attributes.push(if parser.peek() == b'{' { parser.attribute()? } else { Attribute::Opaque });
            parser.location().map(drop)
        })?;
        Ok((arguments, attributes))
    }

    fn next_id(&self) -> Id {
        self.value_types.len() as Id
    }

    fn bind(&mut self, name: &'a str, ids: Range<Id>) -> Result<()> {
        ensure!(self.scope.insert(name, ids).is_none(), "%{name} is defined twice");
        self.defined.push(name);
        Ok(())
    }

    /// `{ … }`. The arguments are those of the block's label, if it has one.
    fn region(&mut self, mut arguments: Arguments<'a>) -> Result<Region> {
        self.expect(b'{')?;
        if self.peek() == b'^' {
            self.suffix(b'^')?;
            if self.peek() == b'(' {
                arguments = self.arguments()?.0;
            }
            self.expect(b':')?;
        }
        let (outer, first) = (self.defined.len(), self.next_id());
        for (name, declared) in arguments {
            self.bind(name, self.next_id()..self.next_id() + 1)?;
            self.value_types.push(declared);
        }
        let (arguments, mut operations) = (first..self.next_id(), Vec::new());
        while !self.eat(b'}') {
            operations.push(self.nested(Self::operation)?);
        }
        for name in self.defined.drain(outer..) {
            self.scope.remove(name);
        }
        Region::new(arguments, operations)
    }

    fn operation(&mut self) -> Result<Operation> {
        let has_results = self.peek() == b'%';
        let (line, column) = self.position();
        let mut names = SmallVec::<[(&str, usize); 2]>::new();
        if has_results {
            self.list(b'=', |parser| {
                names.push((parser.suffix(b'%')?, if parser.eat(b':') { parser.size()? } else { 1 }));
                Ok(())
            })?;
        }
        let generic = self.peek() == b'"';
        let name = if generic { self.quoted()? } else { self.word().map_err(|_| self.expected("an operation"))? };
        let mut operation =
            Operation { name: self.op_name(name), position: Some((line, column)), ..Default::default() };
        let count = names.iter().fold(0_usize, |sum, (_, count)| sum.saturating_add(*count));
        let types = if generic { self.generic(&mut operation)? } else { self.pretty(&mut operation, count)? };
        operation.attributes.check_limit()?;
        ensure!(!has_results || types.len() == count, "{count} results are named, and {} have types", types.len());

        let mut next = self.next_id();
        operation.results = next..next + types.len() as Id;
        self.value_types.extend(types);
        for (name, count) in names {
            self.bind(name, next..next + count as Id)?;
            next += count as Id;
        }
        let location = self.location()?;
        operation.has_line = location.line.is_some() || location.name.is_none();
        operation.source = location.source().unwrap_or_else(|| Source::new(format!("line {line}")));
        Ok(operation)
    }

    fn op_name(&mut self, name: &'a str) -> Name {
        self.intern(match name.split_once('.') {
            Some(("stablehlo" | "mhlo" | "func" | "builtin", short)) => short,
            _ => name,
        })
    }

    fn operand(&mut self) -> Result<Id> {
        let name = self.suffix(b'%')?;
        let index = if self.byte() == b'#' && self.eat(b'#') { self.size()? } else { 0 };
        let mut ids = self.scope.get(name).ok_or_else(|| invalid!("%{name} is not defined"))?.clone();
        ids.nth(index).ok_or_else(|| invalid!("%{name} has no result {index}"))
    }

    /// The rest of a generic op; gives its result types.
    fn generic(&mut self, operation: &mut Operation) -> Result<Types> {
        operation.operands = self.generic_head(&mut operation.attributes)?;
        if self.eat(b'(') {
            self.list(b')', |parser| parser.region(Vec::new()).map(|region| operation.regions.push(region)))?;
        }
        self.generic_tail(&mut operation.attributes, &operation.operands)
    }

    /// `(operands) <{properties}>`.
    fn generic_head(&mut self, attributes: &mut Attributes) -> Result<Ids> {
        let mut operands = Ids::new();
        self.expect(b'(')?;
        self.list(b')', |parser| parser.operand().map(|operand| operands.push(operand)))?;
        if self.eat(b'<') {
            self.dictionary(attributes)?;
            self.expect(b'>')?;
        }
        Ok(operands)
    }

    /// `{attributes} : (types) -> types`.
    fn generic_tail(&mut self, attributes: &mut Attributes, operands: &[Id]) -> Result<Types> {
        if self.peek() == b'{' {
            self.dictionary(attributes)?;
        }
        self.expect(b':')?;
        let inputs = self.type_group()?;
        self.check_types("operand", operands, &inputs)?;
        self.expect_text("->")?;
        self.type_group()
    }

    fn check_types(&self, what: &str, ids: &[Id], declared: &[Arc<Type>]) -> Result<()> {
        ensure!(ids.len() == declared.len(), "expected {} {what}s, found {}", declared.len(), ids.len());
        for (position, (&id, declared)) in ids.iter().zip(declared).enumerate() {
            let found = &self.value_types[id as usize];
            ensure!(found == declared, "expected {what} {position} to be {declared}, found {found}");
        }
        Ok(())
    }
}
