//! StableHLO: readers that give a [`Module`], and its lowering to HLO.

mod attribute;
mod bytecode;
mod check;
mod ir;
mod lower;
mod nesting;
mod sdy;
#[cfg(test)]
mod tests;
mod text;
mod types;

use rustc_hash::FxHashMap;

use attribute::Attribute;
pub use bytecode::is_bytecode;
pub use check::{Test, Verdict};
use ir::{Function, Name};
pub use types::TensorType;
use types::Type;

use crate::sharding::{Devices, Partitioned};
use crate::size::{Bounded, Request};
use crate::{Builder, Computation, ElementType, Result, Shape, Sizes, Value, ensure, invalid};

/// A set of functions, entered through `main` or through its only public function.
///
/// HLO has neither tuples nor tokens: the signature lists a tuple's tensors in order, and leaves tokens out.
#[derive(Debug, Default)]
pub struct Module {
    functions: Vec<Function>,
    positions: FxHashMap<Name, usize>,
    /// Whether any tensor has a symbolic dimension.
    is_symbolic: bool,
    has_foreign_handlers: bool,
    meshes: FxHashMap<Name, std::sync::Arc<sdy::Mesh>>,
    /// How many replicas and partitions the module says that it has.
    grid: Option<[usize; 2]>,
}

impl Module {
    /// Reads the pretty or the generic printed form.
    pub fn parse(text: &str) -> Result<Self> {
        text::parse(text, 1)
    }

    /// Reads a portable artifact, or else text.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        if is_bytecode(bytes) { bytecode::parse(bytes) } else { Self::parse(utf8(bytes)?) }
    }

    /// Lowers custom calls of XLA's typed interface to [`ffi`](crate::ffi) calls, rather than to targets of their name.
    pub fn with_foreign_handlers(self) -> Self {
        Self { has_foreign_handlers: true, ..self }
    }

    /// The kind of memory that JAX wants a result in. Tokens count as results.
    pub fn memory_kind(&self, result: usize) -> Option<&str> {
        self.main().ok()?.memory_kinds.get(result)?.as_deref()
    }

    pub fn parameters(&self) -> Result<Vec<TensorType>> {
        let main = self.main()?;
        Ok(self.stacked(main.tensor_types(main.body.arguments.clone())))
    }

    pub fn results(&self) -> Result<Vec<TensorType>> {
        let main = self.main()?;
        Ok(self.stacked(main.tensor_types(main.body.results.iter().copied())))
    }

    fn replicas_and_partitions(&self) -> [usize; 2] {
        let [replicas, partitions] = self.grid.unwrap_or([1, 1]);
        [replicas.max(1), self.meshes.values().map(|mesh| mesh.device_count()).fold(partitions.max(1), usize::max)]
    }

    /// The number of devices, if `main` is the program of each rather than one on whole tensors.
    fn device_rows(&self) -> Option<usize> {
        let [replicas, partitions] = self.replicas_and_partitions();
        let is_per_device = replicas > 1 || partitions > 1 && self.meshes.is_empty();
        (is_per_device && self.tells_devices_apart()).then_some(replicas.saturating_mul(partitions))
    }

    fn tells_devices_apart(&self) -> bool {
        let mut found = false;
        self.for_each_op(|name, _| {
            found |= lower::is_collective(name) || matches!(name, "partition_id" | "replica_id")
        });
        found
    }

    /// Such a program takes and gives a row for each device.
    fn stacked(&self, mut types: Vec<TensorType>) -> Vec<TensorType> {
        if let Some(rows) = self.device_rows() {
            types.iter_mut().for_each(|declared| declared.dims.insert(0, Some(rows)));
        }
        types
    }

    fn set_grid(&mut self, attributes: &attribute::Attributes) {
        self.grid =
            Some(["mhlo.num_replicas", "mhlo.num_partitions"].map(|name| attributes.size(name, Some(1)).unwrap_or(1)));
    }

    /// The computation of one process, which takes and gives its devices' tiles.
    pub fn partition(&self, devices: Devices) -> Result<Partitioned> {
        ensure!(self.device_rows().is_none(), "expected a program on whole tensors, found one for each device");
        let shapes = self.parameters()?.iter().map(TensorType::static_shape).collect::<Result<Vec<_>>>()?;
        lower::partitioned(self, self.main()?, &shapes, devices)
    }

    /// Where tokens stand among the parameters, and among the results, when they are counted too.
    pub fn token_positions(&self) -> Result<[Vec<usize>; 2]> {
        let main = self.main()?;
        Ok([main.body.arguments.clone().collect(), main.body.results.to_vec()].map(|ids: Vec<_>| {
            (0..ids.len()).filter(|&position| *main.type_of(ids[position]) == Type::Token).collect()
        }))
    }

    /// The positions of the parameters that the caller gives up, so that results may take their memory.
    pub fn donated(&self) -> Result<Vec<usize>> {
        let main = self.main()?;
        let flags = main.body.arguments.clone().enumerate().flat_map(|(position, argument)| {
            std::iter::repeat_n(main.donated.binary_search(&position).is_ok(), main.type_of(argument).tensor_count())
        });
        Ok(flags.enumerate().filter_map(|(position, donated)| donated.then_some(position)).collect())
    }

    /// Visits each op with its name and the bytes of its constants.
    pub fn for_each_op(&self, mut visit: impl FnMut(&str, usize)) {
        let mut pending: Vec<_> = self.functions.iter().map(|function| &function.body).collect();
        while let Some(region) = pending.pop() {
            for operation in &region.operations {
                let value = operation.attributes.get("value");
                let bytes = if let Some(Attribute::Dense(dense)) = value { dense.data.bytes().len() } else { 0 };
                visit(&operation.name, bytes);
                pending.extend(&operation.regions);
            }
        }
    }

    /// The computation for arguments of the given shapes, which fix every symbolic dimension.
    pub fn lower(&self, arguments: &[Shape]) -> Result<Computation> {
        let parameters = self.parameters()?;
        ensure!(
            parameters.len() == arguments.len(),
            "expected {} arguments, found {}",
            parameters.len(),
            arguments.len()
        );
        for (position, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
            ensure!(parameter.admits(argument), "argument {position}: expected {parameter}, found {argument}");
        }
        lower::function(self, self.main()?, arguments)
    }

    /// As [`lower`](Self::lower), for dense arguments whose sizes are in terms of the request's symbols.
    pub fn lower_bounded(&self, arguments: &[(ElementType, Sizes)], request: &Request) -> Result<Bounded> {
        Bounded::build(request, arguments, |b, parameters, _| self.lower_onto(b, parameters))
    }

    /// Adds it to a computation that is being built.
    pub fn lower_onto(&self, b: &Builder, arguments: &[Value]) -> Result<Vec<Value>> {
        lower::onto(self, self.main()?, b, arguments)
    }

    fn main(&self) -> Result<&Function> {
        let mut public = self.functions.iter().filter(|function| function.is_public);
        match (self.positions.get("main"), public.next(), public.next()) {
            (Some(&position), ..) => Ok(&self.functions[position]),
            (None, Some(only), None) => Ok(only),
            _ => Err(invalid!("expected a function named @main, or only one public function")),
        }
    }

    fn function(&self, name: &str) -> Result<&Function> {
        let position = self.positions.get(name).ok_or_else(|| invalid!("no function @{name} is defined"))?;
        Ok(&self.functions[*position])
    }

    fn add(&mut self, function: Function) -> Result<()> {
        let earlier = self.positions.insert(function.name.clone(), self.functions.len());
        ensure!(earlier.is_none(), "function @{} is defined twice", function.name);
        self.is_symbolic |= function.types.iter().any(|found| found.is_symbolic());
        self.functions.push(function);
        Ok(())
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        invalid!("line {line}: expected MLIR bytecode or text in UTF-8")
    })
}
