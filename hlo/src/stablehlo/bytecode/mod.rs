//! The reader of portable artifacts: MLIR bytecode of VHLO, the versioned copy of StableHLO.
//!
//! This file has operations, regions and the numbering of values.

mod attributes;
mod ops;
mod sdy;
mod stream;
mod tables;
mod types;

use std::sync::Arc;

use ops::{Kind, Role};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use stream::{Stream, lookup};
use tables::{MAGIC, Tables, since};

use super::Module;
use super::attribute::{Attribute, Attributes};
use super::ir::{Function, Id, Location, Operation, Region};
use super::nesting::Nesting;
use super::types::Type;
use crate::{Result, Source, ensure, invalid, unsupported};

/// The bits that say which parts an operation has.
mod has {
    pub const ATTRIBUTES: u8 = 1;
    pub const RESULTS: u8 = 2;
    pub const OPERANDS: u8 = 4;
    pub const SUCCESSORS: u8 = 8;
    pub const REGIONS: u8 = 16;
    pub const USE_LISTS: u8 = 32;
    pub const PROPERTIES: u8 = 64;
}

pub fn is_bytecode(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Module> {
    let tables = Tables::read(bytes)?;
    let mut reader = Reader {
        strings: vec![None; tables.strings.len()],
        attributes: vec![None; tables.attributes.len()],
        types: vec![None; tables.types.len()],
        locations: FxHashMap::default(),
        sources: FxHashMap::default(),
        tables: &tables,
        depth: 0,
        module: Module::default(),
        scope: Scope::default(),
        value_types: Vec::new(),
    };
    reader.declarations(&mut { tables.operations })?;
    Ok(reader.module)
}

struct Reader<'a> {
    tables: &'a Tables<'a>,
    strings: Vec<Option<Attribute>>,
    attributes: Vec<Option<Attribute>>,
    types: Vec<Option<Arc<Type>>>,
    locations: FxHashMap<usize, Location>,
    sources: FxHashMap<usize, (Source, bool)>,
    depth: usize,

    module: Module,
    scope: Scope,
    /// The type of each value of the function at hand.
    value_types: Vec<Arc<Type>>,
}

/// The values that operands can name. A region reserves numbers for its own, and nested regions come after those.
#[derive(Default)]
struct Scope {
    values: Vec<Option<Id>>,
    next: usize,
}

impl Scope {
    fn define(&mut self, id: Id) -> Result<()> {
        ensure!(self.next < self.values.len(), "a region defines more values than it states");
        self.values[self.next] = Some(id);
        self.next += 1;
        Ok(())
    }
}

/// An operation, up to its regions.
struct Head<'a> {
    kind: &'a Kind,
    operation: Operation,
    result_types: SmallVec<[usize; 4]>,
    region_count: usize,
    /// Whether the regions number their values afresh.
    is_isolated: bool,
}

impl Nesting for Reader<'_> {
    fn depth(&mut self) -> &mut usize {
        &mut self.depth
    }
}

impl<'a> Reader<'a> {
    /// A block of modules and functions.
    fn declarations(&mut self, stream: &mut Stream) -> Result<()> {
        let (count, has_arguments) = stream.flagged()?;
        ensure!(!has_arguments, "expected a module without arguments");
        for _ in 0..count {
            let head = self.head(stream)?;
            match (head.kind.role, head.region_count) {
                (Role::Module, 1) => self.within(stream, &head, |reader, stream| {
                    region_size(stream)?.map_or(Ok(()), |_| reader.declarations(stream))
                })?,
                (Role::Function, 1) => {
                    if let Some(body) = self.within(stream, &head, |reader, stream| reader.region(stream, None))? {
                        let types = std::mem::take(&mut self.value_types);
                        self.module.add(Function::new(&head.operation.attributes, body, types)?)?;
                    }
                }
                (Role::Mesh, 0) => {
                    let attributes = &head.operation.attributes;
                    let Some(Attribute::Mesh(mesh)) = attributes.get("mesh") else {
                        return Err(invalid!("expected a mesh"));
                    };
                    self.module.meshes.insert(attributes.word("sym_name", None)?.into(), mesh.clone());
                }
                _ => return Err(invalid!("expected a module or a function, found {}", head.kind.name)),
            }
        }
        Ok(())
    }

    /// Lets `inner` read an operation's regions.
    fn within<T>(
        &mut self,
        stream: &mut Stream,
        head: &Head,
        inner: impl FnOnce(&mut Self, &mut Stream) -> Result<T>,
    ) -> Result<T> {
        let outer = head.is_isolated.then(|| std::mem::take(&mut self.scope));
        let has_section = head.is_isolated && self.tables.version >= since::REGION_SECTIONS;
        let stream = if has_section { &mut stream.section()?.1 } else { stream };
        let result = self.nested(|reader| inner(reader, stream))?;
        if let Some(outer) = outer {
            self.scope = outer;
        }
        Ok(result)
    }

    /// The arguments of a manual computation are tiles of its operands, the `wholes`.
    fn region(&mut self, stream: &mut Stream, wholes: Option<&[Id]>) -> Result<Option<Region>> {
        let Some(value_count) = region_size(stream)? else { return Ok(None) };
        let outer_count = self.scope.values.len();
        let outer_next = std::mem::replace(&mut self.scope.next, outer_count);
        self.scope.values.resize(outer_count + value_count, None);

        let ((count, has_arguments), first) = (stream.flagged()?, self.next_id());
        if has_arguments {
            self.arguments(stream, wholes)?;
        }
        let (arguments, mut operations) = (first..self.next_id(), Vec::new());
        for _ in 0..count {
            operations.extend(self.operation(stream)?);
        }
        let defined = self.scope.next - outer_count;
        ensure!(defined == value_count, "expected {value_count} values in a region, found {defined}");
        self.scope.values.truncate(outer_count);
        self.scope.next = outer_next;
        Region::new(arguments, operations).map(Some)
    }

    fn arguments(&mut self, stream: &mut Stream, wholes: Option<&[Id]>) -> Result<()> {
        let (count, version) = (stream.count()?, self.tables.version);
        for position in 0..count {
            let (declared, has_location) =
                if version < since::OPTIONAL_LOCATIONS { (stream.index()?, true) } else { stream.flagged()? };
            has_location.then(|| stream.index()).transpose()?;
            match wholes {
                Some(wholes) => self.define_resized(*lookup(wholes, position, "operand")?)?,
                None => self.define(declared)?,
            }
        }
        if version >= since::USE_LISTS && stream.byte()? != 0 {
            skip_use_lists(stream, count)?;
        }
        Ok(())
    }

    fn next_id(&self) -> Id {
        self.value_types.len() as Id
    }

    fn define(&mut self, type_index: usize) -> Result<()> {
        let declared = self.value_type(type_index)?;
        self.define_as(declared)
    }

    /// A value like another, but for its sizes. A cast will tell those.
    fn define_resized(&mut self, like: Id) -> Result<()> {
        let like = self.value_types[like as usize].clone();
        let Type::Tensor(tensor, quantization) = &*like else { return self.define_as(like) };
        let dims = tensor.dims.iter().map(|_| None).collect();
        self.define_as(Arc::new(Type::Tensor(super::TensorType { dims, ..*tensor }, quantization.clone())))
    }

    fn define_as(&mut self, declared: Arc<Type>) -> Result<()> {
        self.scope.define(self.next_id())?;
        self.value_types.push(declared);
        Ok(())
    }

    /// `None` for an op that does nothing.
    fn operation(&mut self, stream: &mut Stream) -> Result<Option<Operation>> {
        let mut head = self.head(stream)?;
        match (head.kind.role, head.region_count) {
            (Role::Operation, 0) => {}
            (Role::Operation, count) => {
                head.operation.regions = self.within(stream, &head, |reader, stream| {
                    (0..count)
                        .map(|_| reader.region(stream, None)?.ok_or_else(|| invalid!("expected a block")))
                        .collect()
                })?;
            }
            (Role::Manual, 1) => {
                let body =
                    self.within(stream, &head, |reader, stream| reader.region(stream, Some(&head.operation.operands)))?;
                let body = body.ok_or_else(|| invalid!("expected a block"))?;
                let first = self.next_id();
                body.results.iter().try_for_each(|&tile| self.define_resized(tile))?;
                return Ok(Some(Operation { results: first..self.next_id(), regions: vec![body], ..head.operation }));
            }
            (Role::Constraint, 0) => {
                let first = self.next_id();
                head.operation
                    .operands
                    .iter()
                    .try_for_each(|&id| self.define_as(self.value_types[id as usize].clone()))?;
                return Ok(Some(Operation { results: first..self.next_id(), ..head.operation }));
            }
            (Role::Cast | Role::Identity, 0) => {
                for (&id, &declared) in head.operation.operands.iter().zip(&head.result_types) {
                    if let Ok(declared) = self.value_type(declared) {
                        self.value_types[id as usize] = declared;
                    }
                }
                return head.operation.operands.iter().try_for_each(|&id| self.scope.define(id)).map(|()| None);
            }
            (Role::Annotation, 0) => return Ok(None),
            _ => return Err(head.operation.blame(unsupported!("this op is not supported"))),
        }
        let first = self.next_id();
        let defined = head.result_types.iter().try_for_each(|&declared| self.define(declared));
        defined.map_err(|error| head.operation.blame(error))?;
        Ok(Some(Operation { results: first..self.next_id(), ..head.operation }))
    }

    fn head(&mut self, stream: &mut Stream) -> Result<Head<'a>> {
        let (kind, mask) = (stream.entry(&self.tables.kinds, "op name")?, stream.byte()?);
        let (source, has_line) = self.source(stream)?;
        let mut operation = Operation { name: kind.name.clone(), source, has_line, ..Default::default() };
        operation.attributes = self.op_attributes(stream, kind, mask).map_err(|error| operation.blame(error))?;
        let result_types = if mask & has::RESULTS != 0 { stream.list(Stream::index)? } else { SmallVec::new() };
        if mask & has::OPERANDS != 0 {
            operation.operands = stream.list(|stream| {
                stream
                    .entry(&self.scope.values, "value")?
                    .ok_or_else(|| invalid!("a value is used before it is defined"))
            })?;
        }
        if mask & has::SUCCESSORS != 0 {
            return Err(operation.blame(unsupported!("branches between blocks are not supported")));
        }
        if mask & has::USE_LISTS != 0 {
            skip_use_lists(stream, result_types.len())?;
        }
        let (region_count, is_isolated) = if mask & has::REGIONS != 0 { stream.flagged()? } else { (0, false) };
        Ok(Head { kind, operation, result_types, region_count, is_isolated })
    }

    fn op_attributes(&mut self, stream: &mut Stream, kind: &Kind, mask: u8) -> Result<Attributes> {
        let dictionary = (mask & has::ATTRIBUTES != 0).then(|| self.attribute(stream)).transpose()?;
        let mut attributes = dictionary.as_ref().and_then(Attribute::dictionary).cloned().unwrap_or_default();
        attributes.check_limit()?;
        if mask & has::PROPERTIES != 0 {
            let mut properties = *lookup(&self.tables.properties, stream.index()?, "property list")?;
            for name in &kind.properties {
                attributes.0.push((name.clone(), self.attribute(&mut properties)?));
            }
            if kind.role == Role::Operation && !properties.is_empty() {
                return Err(unsupported!("this op is not supported"));
            }
        }
        Ok(attributes)
    }
}

/// The number of values that a region's one block defines; `None` if it has no block.
fn region_size(stream: &mut Stream) -> Result<Option<usize>> {
    match stream.index()? {
        0 => Ok(None),
        1 => stream.count().map(Some),
        blocks => Err(unsupported!("regions of {blocks} blocks are not supported")),
    }
}

/// The order of the uses of `value_count` values, which only MLIR's own printer cares for.
fn skip_use_lists(stream: &mut Stream, value_count: usize) -> Result<()> {
    for _ in 0..if value_count > 1 { stream.count()? } else { 1 } {
        (value_count > 1).then(|| stream.index()).transpose()?;
        (0..stream.flagged()?.0).try_for_each(|_| stream.index().map(drop))?;
    }
    Ok(())
}
