//! Object files: linked code and its weights, behind functions that C can call.
//!
//! An object has no undefined symbol and no writable section.

mod archive;
mod cases;
mod dispatch;
mod entry;
mod float_flags;
mod platform;
mod weights;

pub use archive::archive;
use cranelift::prelude::{AbiParam, FunctionBuilder, FunctionBuilderContext, InstBuilder, Signature, Type, Value};
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module, default_libcall_names};
use cranelift_object::object::{self, elf, write};
use cranelift_object::{ObjectBuilder, ObjectModule};
use luffer_hlo::size::{Guard, Symbol};
use luffer_hlo::{Result, Sizes, Tensor};
use luffer_runtime::abi::ALIGNMENT;
pub use platform::Platform;
use rustc_hash::FxHashMap;
use weights::Weights;

use crate::emit::{internal, isa};
use crate::{Code, Target};

/// A file, as pieces to write one after another. Weights are not copied on their way there.
pub type Contents = Vec<Tensor>;

/// What an [`Export`] returns besides a [`Status`](luffer_runtime::abi::Status).
#[derive(Clone, Copy)]
pub enum Refusal {
    UnsupportedCpu = 3,
    NoWorkspace = 4,
    SizeOutOfRange = 5,
}

/// The function `int PREFIX_run(inputs, outputs, workspace, threads)`.
///
/// With [several cases](Self::has_cases) there are also `PREFIX_run_sized`, which takes the sizes first, and
/// `PREFIX_output_dims(sizes, inputs, dims)`. `PREFIX_run` then stands for the greatest sizes.
pub struct Export {
    pub prefix: String,
    pub sizes: Vec<Symbol>,
    /// A call runs the first that admits it.
    pub cases: Vec<Case>,
}

/// The code for some of an export's calls.
pub struct Case {
    pub ranges: Vec<Symbol>,
    pub guards: Vec<Guard>,
    /// Inputs of one boolean, and what each must be.
    pub switches: Vec<(usize, bool)>,
    pub outputs: Vec<Sizes>,
    /// A call runs the best that its CPU can.
    pub variants: Vec<Variant>,
}

/// An artifact without library calls, whose inputs are bound.
pub struct Variant {
    pub target: Target,
    pub code: Code,
    pub inputs: Vec<Binding>,
    pub workspace_bytes: usize,
}

/// Where one input of an artifact's entry point comes from.
pub enum Binding {
    Input(usize),
    /// State, which the result of this number overwrites.
    Output(usize),
    Data(Tensor),
    Sizes,
}

impl Export {
    pub fn has_cases(&self) -> bool {
        !self.sizes.is_empty() || self.cases.iter().any(|case| !case.switches.is_empty())
    }

    /// The names of its functions.
    pub fn symbols(&self) -> impl Iterator<Item = String> {
        self.all_symbols().into_iter().take(if self.has_cases() { 3 } else { 1 })
    }

    fn all_symbols(&self) -> [String; 3] {
        ["run", "run_sized", "output_dims"].map(|function| format!("{}_{function}", self.prefix))
    }

    /// What the caller passes: any variant's workspace and table of inputs, and room to align them.
    pub fn workspace_bytes(&self) -> usize {
        let needed = |variant: &Variant| variant.table_offset() + variant.inputs.len() * size_of::<u64>();
        let variants = self.cases.iter().flat_map(|case| &case.variants);
        variants.map(needed).max().unwrap_or(0).next_multiple_of(ALIGNMENT) + ALIGNMENT
    }
}

impl Variant {
    fn table_offset(&self) -> usize {
        self.workspace_bytes.next_multiple_of(ALIGNMENT)
    }
}

/// An ELF object with these functions and these named constants. Equal tensors are stored once.
pub fn write(platform: &Platform, name: &str, exports: &[Export], constants: &[(String, Tensor)]) -> Result<Contents> {
    let builder = ObjectBuilder::new(isa(platform.baseline()).clone(), name, default_libcall_names());
    let module = ObjectModule::new(builder.map_err(internal)?);
    let mut writer = Writer {
        module,
        data: FxHashMap::default(),
        data_at: FxHashMap::default(),
        weights: Weights::default(),
        code: Vec::new(),
        indirect: Vec::new(),
    };
    for (symbol, tensor) in constants {
        let id = writer.module.declare_data(symbol, Linkage::Export, false, false).map_err(internal)?;
        writer.define_data(id, tensor)?;
    }
    let support = writer.support(name, platform)?;
    exports.iter().try_for_each(|export| writer.export(platform, export, support))?;
    writer.finish()
}

struct Writer<'a> {
    module: ObjectModule,
    data: FxHashMap<&'a Tensor, DataId>,
    /// The same by address and length, so that a tensor which many cases share is hashed once.
    data_at: FxHashMap<*const [u8], DataId>,
    weights: Weights,
    code: Vec<(FuncId, &'a Code)>,
    /// Functions whose calls go to the address that they return, which the loader asks for once.
    indirect: Vec<FuncId>,
}

impl<'a> Writer<'a> {
    fn data(&mut self, tensor: &'a Tensor) -> Result<DataId> {
        let address = std::ptr::from_ref(tensor.bytes());
        if let Some(&id) = self.data_at.get(&address).or_else(|| self.data.get(tensor)) {
            return Ok(id);
        }
        let id = self.module.declare_anonymous_data(false, false).map_err(internal)?;
        self.data.insert(tensor, id);
        self.data_at.insert(address, id);
        self.define_data(id, tensor).map(|()| id)
    }

    /// The symbol is empty for now. [`Weights`] gives it its place.
    fn define_data(&mut self, id: DataId, tensor: &Tensor) -> Result<()> {
        self.weights.add(id, tensor)?;
        let mut description = DataDescription::new();
        description.define(Box::default());
        description.set_align(ALIGNMENT as u64);
        self.module.define_data(id, &description).map_err(internal)
    }

    fn declare(&mut self, name: &str, linkage: Linkage, prototype: Prototype) -> Result<FuncId> {
        self.module.declare_function(name, linkage, &signature(&self.module, prototype)).map_err(internal)
    }

    /// A local function of ready machine code.
    fn define_bytes(&mut self, name: &str, prototype: Prototype, bytes: &[u8]) -> Result<FuncId> {
        let id = self.declare(name, Linkage::Local, prototype)?;
        self.module.define_function_bytes(id, ALIGNMENT as u64, bytes, &[]).map_err(internal)?;
        Ok(id)
    }

    /// A function that returns what `body` makes of its parameters.
    fn define(
        &mut self,
        name: &str,
        linkage: Linkage,
        prototype: Prototype,
        body: impl FnOnce(&mut Body, &[Value]) -> Value,
    ) -> Result<FuncId> {
        let id = self.declare(name, linkage, prototype)?;
        let mut context = self.module.make_context();
        let mut scratch = FunctionBuilderContext::new();
        context.func.signature = signature(&self.module, prototype);
        let mut f = Body { b: FunctionBuilder::new(&mut context.func, &mut scratch), module: &mut self.module };
        let block = f.b.create_block();
        f.b.append_block_params_for_function_params(block);
        f.b.switch_to_block(block);
        let parameters = f.b.block_params(block).to_vec();
        let result = body(&mut f, &parameters);
        f.b.ins().return_(&[result]);
        f.b.seal_all_blocks();
        f.b.finalize(f.module.target_config());
        self.module.define_function(id, &mut context).map_err(|error| internal(format_args!("{error:?}")))?;
        Ok(id)
    }

    fn finish(self) -> Result<Contents> {
        let mut product = self.module.finish();
        // Each kernel gets a name of its own, for profilers and debuggers.
        for (id, code) in self.code {
            let blob = product.object.symbol_mut(product.function_symbol(id));
            let prefix = blob.name.clone();
            let start = blob.value;
            let section = blob.section;
            blob.size = 0;
            for symbol in &code.symbols {
                product.object.add_symbol(write::Symbol {
                    name: [&prefix, format!(".{}", symbol.name.escape_default()).as_bytes()].concat(),
                    value: start + symbol.range.start as u64,
                    size: symbol.range.len() as u64,
                    kind: object::SymbolKind::Text,
                    scope: object::SymbolScope::Compilation,
                    weak: false,
                    section,
                    flags: object::SymbolFlags::None,
                });
            }
        }
        for id in self.indirect {
            let flags = object::SymbolFlags::Elf { st_info: elf::STT_GNU_IFUNC, st_other: elf::STV_DEFAULT };
            product.object.symbol_mut(product.function_symbol(id)).flags = flags;
            product.object.flags = object::FileFlags::Elf { os_abi: elf::ELFOSABI_GNU, abi_version: 0, e_flags: 0 };
        }
        self.weights.finish(product)
    }
}

/// A function's parameters and its result.
type Prototype = (&'static [Type], Type);

fn signature(module: &ObjectModule, (parameters, result): Prototype) -> Signature {
    let params = parameters.iter().copied().map(AbiParam::new).collect();
    Signature { params, returns: vec![AbiParam::new(result)], ..module.make_signature() }
}

/// A function that is being written.
struct Body<'a> {
    b: FunctionBuilder<'a>,
    module: &'a mut ObjectModule,
}

impl Body<'_> {
    fn call(&mut self, callee: FuncId, arguments: &[Value]) -> Value {
        let callee = self.module.declare_func_in_func(callee, self.b.func);
        let call = self.b.ins().call(callee, arguments);
        self.b.inst_results(call)[0]
    }

    fn call_at(&mut self, address: Value, prototype: Prototype, arguments: &[Value]) -> Value {
        let signature = self.b.import_signature(signature(self.module, prototype));
        let call = self.b.ins().call_indirect(signature, address, arguments);
        self.b.inst_results(call)[0]
    }

    fn function_address(&mut self, function: FuncId) -> Value {
        let function = self.module.declare_func_in_func(function, self.b.func);
        self.b.ins().func_addr(self.module.target_config().pointer_type(), function)
    }

    fn data_address(&mut self, data: DataId) -> Value {
        let data = self.module.declare_data_in_func(data, self.b.func);
        self.b.ins().symbol_value(self.module.target_config().pointer_type(), data)
    }
}
