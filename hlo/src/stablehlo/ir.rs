//! The part of MLIR that StableHLO needs: functions of operations, which may hold regions of one block.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::attribute::{Attribute, Attributes};
use super::types::{TensorType, Type};
use crate::error::check_limit;
use crate::{Computation, Error, Result, Source, invalid};

/// An interned string.
pub(super) type Name = Arc<str>;

/// A value of one function. Numbers rise in order of definition.
pub(super) type Id = u32;
pub(super) type Ids = SmallVec<[Id; 4]>;

#[derive(Debug, Default)]
pub(super) struct Operation {
    /// Without its dialect, if that is `stablehlo`, `func` or `builtin`.
    pub name: Name,
    pub operands: Ids,
    pub results: Range<Id>,
    pub attributes: Attributes,
    pub regions: Vec<Region>,
    pub source: Source,
    /// Whether the source names a line. JAX shares a function among its callers, and leaves the lines to the calls.
    pub has_line: bool,
    /// The line and column in a text.
    pub position: Option<(u32, u32)>,
}

impl Operation {
    /// Says where `error` arose.
    pub fn blame(&self, error: Error) -> Error {
        self.blame_at(&self.source, error)
    }

    pub fn blame_at(&self, source: &Source, error: Error) -> Error {
        let error = error.at(&self.name);
        let own_line = self.position.map(|(line, _)| format!("line {line}"));
        let error = match source.name().filter(|&name| Some(name) != own_line.as_deref()) {
            Some(name) => error.at(name),
            None => error,
        };
        match self.position {
            Some((line, column)) => error.at(format_args!("line {line}, column {column}")),
            None => error,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Region {
    /// Values numbered below these are defined outside the region.
    pub arguments: Range<Id>,
    pub operations: Vec<Operation>,
    pub results: Ids,
}

impl Region {
    /// Takes the results from the `return` that must end `operations`.
    pub fn new(arguments: Range<Id>, mut operations: Vec<Operation>) -> Result<Self> {
        let last = operations.pop().filter(|last| matches!(&*last.name, "return" | "sdy.return"));
        let results = last.ok_or_else(|| invalid!("expected the block to end with a return"))?.operands;
        Ok(Self { arguments, operations, results })
    }

    /// Adds each use of a value numbered below `limit`.
    pub fn find_uses_below(&self, limit: Id, uses: &mut Vec<Id>) {
        let operands = self.operations.iter().flat_map(|operation| &operation.operands);
        uses.extend(operands.chain(&self.results).filter(|&&id| id < limit));
        for region in self.operations.iter().flat_map(|operation| &operation.regions) {
            region.find_uses_below(limit, uses);
        }
    }
}

#[derive(Debug)]
pub(super) struct Function {
    pub name: Name,
    pub is_public: bool,
    pub body: Region,
    /// The type of each value.
    pub types: Vec<Arc<Type>>,
    /// Positions of arguments, in order.
    pub donated: Vec<usize>,
    /// Of each result, if the function says.
    pub memory_kinds: Vec<Option<Name>>,
    /// Of each argument, and of each result, if the function says.
    pub shardings: [Vec<Option<Attribute>>; 2],
}

impl Function {
    /// From the attributes of a `func` op.
    pub fn new(attributes: &Attributes, body: Region, types: Vec<Arc<Type>>) -> Result<Self> {
        let donates = |argument: &Attributes| {
            argument.get("tf.aliasing_output").is_some() || argument.flag("jax.buffer_donor") == Ok(true)
        };
        let arguments = attributes.get("arg_attrs").and_then(Attribute::list).unwrap_or_default();
        let results = attributes.get("res_attrs").and_then(Attribute::list).unwrap_or_default();
        let memory_kind = |result: &Attribute| Some(result.dictionary()?.word("mhlo.memory_kind", None).ok()?.into());
        let sharding = |port: &Attribute| port.dictionary()?.get("sdy.sharding").cloned();
        let function = Self {
            shardings: [arguments, results].map(|ports| ports.iter().map(sharding).collect()),
            memory_kinds: results.iter().map(memory_kind).collect(),
            name: attributes.word("sym_name", None)?.into(),
            is_public: attributes.word("sym_visibility", Some(""))? != "private",
            donated: (0..arguments.len()).filter(|&n| arguments[n].dictionary().is_some_and(donates)).collect(),
            body,
            types,
        };
        let size = function.signature_size(&function.body);
        check_limit("values in a function's signature", size, Computation::MAX_INSTRUCTIONS)?;
        Ok(function)
    }

    /// How many values `ids` stand for, once their tuples are taken apart.
    pub fn size_of(&self, ids: impl Iterator<Item = Id>) -> usize {
        ids.map(|id| self.type_of(id).size()).sum()
    }

    /// How many values one of its regions takes and gives.
    pub fn signature_size(&self, region: &Region) -> usize {
        self.size_of(region.arguments.clone().chain(region.results.iter().copied()))
    }

    pub fn type_of(&self, id: Id) -> &Type {
        &self.types[id as usize]
    }

    pub fn tensor_types(&self, ids: impl IntoIterator<Item = Id>) -> Vec<TensorType> {
        let mut tensors = Vec::new();
        ids.into_iter().for_each(|id| self.type_of(id).flatten_into(&mut tensors));
        tensors
    }
}

/// What a location says that is of use: its outermost name, and its innermost file and line.
#[derive(Clone, Debug, Default)]
pub(super) struct Location {
    pub name: Option<Name>,
    pub line: Option<(Name, u64)>,
}

impl Location {
    /// Many locations can share one name in a file, and each source has a copy.
    const MAX_NAME_BYTES: usize = 1024;

    /// Fills what is missing from `other`.
    pub fn or(self, other: Self) -> Self {
        Self { name: self.name.or(other.name), line: self.line.or(other.line) }
    }

    pub fn source(&self) -> Option<Source> {
        fn cut(name: &str) -> &str {
            &name[..name.floor_char_boundary(Location::MAX_NAME_BYTES)]
        }
        Some(match (&self.name, &self.line) {
            (Some(name), Some((file, line))) => Source::new(format!("{} ({}:{line})", cut(name), cut(file))),
            (None, Some((file, line))) => Source::new(format!("{}:{line}", cut(file))),
            (name, None) => Source::new(name.clone()?),
        })
    }
}
