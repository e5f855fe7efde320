//! An artifact as the sections of an entry. Only the build that wrote these reads them.
//!
//! Whoever loads an entry has its computation at hand. So what that holds is not stored again: above all its
//! constants, which may be a model's weights.

use std::ops::Range;

use luffer_codegen::{Argument, Artifact, Options};
use luffer_hlo::text::{parse_op, parse_shape, print_op};
use luffer_hlo::{Builder, Computation, Op, Region, Result, Shape, Tensor, Value, Values, ensure, invalid};
use luffer_runtime::abi::LibraryCall;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::entry::{self, Entry};

/// How much of an entry's constants may be left to repeating an element. It bounds what loading allocates.
const MAX_REPEATED_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Interface {
    arguments: Vec<StoredArgument>,
    /// The distinct computations of the prepared arguments.
    recipes: Vec<Recipe>,
    workspace_bytes: usize,
    /// The op, then the shapes of its operands and of its results.
    library_calls: Vec<(String, Vec<String>, Vec<String>)>,
    symbols: Vec<(String, Range<usize>)>,
}

#[derive(Serialize, Deserialize)]
enum StoredArgument {
    Parameter(usize),
    Constant(StoredTensor),
    Sizes,
    Prepared { recipe: usize, weights: Vec<usize> },
}

#[derive(Serialize, Deserialize)]
struct Recipe {
    parameters: Vec<String>,
    /// Each op with its operands.
    instructions: Vec<(StoredOp, Vec<usize>)>,
    results: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
enum StoredOp {
    Constant(StoredTensor),
    Text(String),
}

/// A shape, and where its bytes are.
#[derive(Serialize, Deserialize)]
struct StoredTensor(String, Content);

#[derive(Serialize, Deserialize)]
enum Content {
    /// A position among the computation's [`constants`].
    Original(usize),
    /// A part of the constants section, repeated until the tensor is full.
    Repeated(Range<usize>),
}

/// Those of a computation and of its regions, in the order of their bytes.
fn constants(computation: &Computation) -> Vec<&Tensor> {
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![computation], FxHashSet::default());
    while let Some(computation) = pending.pop() {
        for instruction in computation.instructions() {
            found.extend(if let Op::Constant(tensor) = &instruction.op { Some(tensor) } else { None });
            let unseen = instruction.op.regions().into_iter().filter(|region| seen.insert(Region::as_ptr(region)));
            pending.extend(unseen.map(|region| &**region));
        }
    }
    // Equal computations may differ in which equal regions they share, and positions must not depend on that.
    found.sort_by_key(|tensor| tensor.bytes());
    found.dedup_by_key(|tensor| tensor.bytes());
    found
}

fn texts(shapes: &[Shape]) -> Vec<String> {
    shapes.iter().map(Shape::to_string).collect()
}

fn shapes(texts: &[String]) -> Result<Vec<Shape>> {
    texts.iter().map(|text| parse_shape(text)).collect()
}

/// Gives the interface and the constants.
pub(super) fn encode(artifact: &Artifact, computation: &Computation) -> (Vec<u8>, Vec<u8>) {
    let mut encoder = Encoder { originals: constants(computation), section: Vec::new(), allowance: MAX_REPEATED_BYTES };
    let (mut numbers, mut recipes) = (FxHashMap::default(), Vec::new());
    let argument = |argument: &Argument| match argument {
        Argument::Parameter(position) => StoredArgument::Parameter(*position),
        Argument::Constant(tensor) => StoredArgument::Constant(encoder.tensor(tensor)),
        Argument::Sizes => StoredArgument::Sizes,
        Argument::Prepared { computation, weights } => {
            let recipe = *numbers.entry(computation.clone()).or_insert_with(|| {
                recipes.push(encoder.recipe(computation));
                recipes.len() - 1
            });
            StoredArgument::Prepared { recipe, weights: weights.clone() }
        }
    };
    let call = |call: &LibraryCall| (print_op(&call.op), texts(&call.operands), texts(&call.results));
    let interface = Interface {
        arguments: artifact.arguments.iter().map(argument).collect(),
        recipes,
        workspace_bytes: artifact.workspace_bytes,
        library_calls: artifact.library_calls.iter().map(call).collect(),
        symbols: entry::symbols(&artifact.code),
    };
    (entry::json(&interface), encoder.section)
}

struct Encoder<'a> {
    originals: Vec<&'a Tensor>,
    section: Vec<u8>,
    /// The bytes that may still be left to repeating.
    allowance: usize,
}

impl Encoder<'_> {
    fn tensor(&mut self, tensor: &Tensor) -> StoredTensor {
        let original = self.originals.binary_search_by_key(&tensor.bytes(), |original| original.bytes());
        let content = original.map(Content::Original).unwrap_or_else(|_| {
            let (start, mut bytes) = (self.section.len(), tensor.bytes());
            if bytes.len() <= self.allowance && tensor.is_splat() {
                self.allowance -= bytes.len();
                bytes = &bytes[..tensor.element().bytes()];
            }
            self.section.extend(bytes);
            Content::Repeated(start..self.section.len())
        });
        StoredTensor(tensor.shape().to_string(), content)
    }

    fn recipe(&mut self, computation: &Computation) -> Recipe {
        let numbers = |values: &[Value]| values.iter().map(|value| value.index()).collect();
        let instructions = computation.instructions().iter().map(|instruction| {
            let op = match &instruction.op {
                Op::Constant(tensor) => StoredOp::Constant(self.tensor(tensor)),
                other => StoredOp::Text(print_op(other)),
            };
            (op, numbers(&instruction.operands))
        });
        let (instructions, results) = (instructions.collect(), numbers(computation.results()));
        Recipe { parameters: texts(computation.parameter_shapes()), instructions, results }
    }
}

/// The artifact, without its steps and buffer plan: running it needs neither.
pub(super) fn decode(entry: &Entry, computation: &Computation, options: &Options) -> Result<Artifact> {
    let [interface, code, section, _] = entry.sections();
    let interface: Interface = serde_json::from_slice(interface).map_err(|error| invalid!("{error}"))?;
    ensure!(!code.is_empty(), "it has no code");
    let mut decoder =
        Decoder { originals: constants(computation), section, allowance: section.len() + MAX_REPEATED_BYTES };
    let recipes = interface.recipes.iter().map(|recipe| decoder.recipe(recipe)).collect::<Result<Vec<_>>>()?;
    let parameters = computation.parameter_shapes();
    let weight_shapes: FxHashMap<_, _> = options.weights.iter().map(|&weight| (weight, &parameters[weight])).collect();
    let argument = |argument| match argument {
        StoredArgument::Parameter(position) => present(parameters.get(position)).map(|_| Argument::Parameter(position)),
        StoredArgument::Constant(tensor) => decoder.tensor(&tensor).map(Argument::Constant),
        StoredArgument::Sizes => present(options.boundary.as_ref()).map(|_| Argument::Sizes),
        StoredArgument::Prepared { recipe, weights } => {
            let computation = present(recipes.get(recipe))?.clone();
            let given = weights.iter().map(|weight| weight_shapes.get(weight).copied());
            let fits = given.eq(computation.parameter_shapes().iter().map(Some)) && computation.results().len() == 1;
            ensure!(fits, "a recipe does not fit its weights");
            Ok(Argument::Prepared { computation, weights })
        }
    };
    let call = |(op, operands, results): &(String, Vec<String>, Vec<String>)| {
        Ok(LibraryCall { op: parse_op(op)?, operands: shapes(operands)?, results: shapes(results)? })
    };
    Ok(Artifact {
        target: options.target,
        code: present(entry::code(code, &interface.symbols))?,
        parameters: parameters.to_vec(),
        arguments: interface.arguments.into_iter().map(argument).collect::<Result<_>>()?,
        results: computation.result_shapes().cloned().collect(),
        boundary: options.boundary.clone(),
        donations: options.donations.clone(),
        workspace_bytes: interface.workspace_bytes,
        library_calls: interface.library_calls.iter().map(call).collect::<Result<_>>()?,
        steps: Vec::new(),
        buffers: Vec::new(),
    })
}

fn present<T>(found: Option<T>) -> Result<T> {
    found.ok_or_else(|| invalid!("it refers to something that is not there"))
}

struct Decoder<'a> {
    originals: Vec<&'a Tensor>,
    section: &'a [u8],
    /// The bytes that may still be allocated.
    allowance: usize,
}

impl Decoder<'_> {
    fn tensor(&mut self, StoredTensor(shape, content): &StoredTensor) -> Result<Tensor> {
        let shape = parse_shape(shape)?;
        match content {
            Content::Original(position) => present(self.originals.get(*position))?.reinterpret(shape),
            Content::Repeated(range) => {
                ensure!(shape.bytes() <= self.allowance, "its constants are too large");
                self.allowance -= shape.bytes();
                let bytes = present(self.section.get(range.clone()))?.repeat(shape.bytes() / range.len().max(1));
                Tensor::new(shape, bytes)
            }
        }
    }

    fn recipe(&mut self, recipe: &Recipe) -> Result<Region> {
        let (b, mut values) = Builder::new(shapes(&recipe.parameters)?)?;
        let pick = |values: &[Value], numbers: &[usize]| -> Result<Values> {
            numbers.iter().map(|&number| present(values.get(number).copied())).collect()
        };
        for (op, operands) in &recipe.instructions {
            let op = match op {
                StoredOp::Constant(tensor) => Op::Constant(self.tensor(tensor)?),
                StoredOp::Text(text) => parse_op(text)?,
            };
            values.extend(b.push(op, &pick(&values, operands)?)?);
        }
        b.finish(pick(&values, &recipe.results)?).map(Region::new)
    }
}
