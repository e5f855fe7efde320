//! TensorFlow's ops, one family to a module.

mod activation;
mod arithmetic;
mod control;
mod convolution;
mod diagonal;
mod fourier;
mod generate;
mod image;
mod indexing;
mod linear;
mod list;
mod movement;
mod normalize;
mod pool;
mod quantize;
mod random;
mod reduce;
mod selection;
mod shape;
mod slice;
mod variable;
mod window;
mod xla;

use std::sync::LazyLock;

pub use control::BODIES;
use luffer_hlo::{Dims, ElementType, Result, Tensor, Value, ensure};
pub use random::seed;
use rustc_hash::FxHashMap;
pub use slice::{DYNAMIC_INDICES, MAX_ENTRIES as MAX_SLICE_ENTRIES, SIZE_IS_GIVEN};

use super::DOMAIN;
use crate::gradient::Gradient;
use crate::helpers::{check_limit, dims_tensor, sizes};
use crate::lower::IntoOperands;
use crate::{Attributes, Call, Context, Node, OpDefinition, Use};

/// The ops that the reader resolves itself, so that no graph holds them.
#[rustfmt::skip]
pub const STRUCTURAL: &[&str] = &[
    "Assert", "CheckNumerics", "CheckNumericsV2", "Const", "Enter", "Exit", "IdentityN", "LoopCond", "Merge",
    "NextIteration", "PartitionedCall", "Placeholder", "Print", "PrintV2", "Switch", "VarHandleOp", "_Parameter",
    "_SwitchN",
];

/// The most outputs that a node may have. A file states their number, rather than listing them.
pub const MAX_OUTPUTS: usize = 1 << 16;

pub fn definitions() -> impl Iterator<Item = OpDefinition> {
    all().map(|op| op.definition)
}

fn all() -> impl Iterator<Item = Op> {
    let families = [
        activation::ops,
        arithmetic::ops,
        control::ops,
        convolution::ops,
        diagonal::ops,
        fourier::ops,
        generate::ops,
        image::ops,
        indexing::ops,
        linear::ops,
        list::ops,
        movement::ops,
        normalize::ops,
        pool::ops,
        quantize::ops,
        random::ops,
        reduce::ops,
        selection::ops,
        shape::ops,
        slice::ops,
        variable::ops,
        xla::ops,
    ];
    families.into_iter().flat_map(|family| family())
}

/// A node does not list its outputs, and a function refers to them by name.
#[derive(Clone, Copy)]
pub enum Outputs {
    Named(&'static [&'static str]),
    /// One list, as long as the attribute of this name says, or is.
    Counted(&'static str),
}

/// What the reader must know of an op.
#[derive(Clone, Copy)]
struct Traits {
    outputs: Outputs,
    access: Option<Access>,
    needs_random_key: bool,
    /// Attributes that are functions of two scalars. They become the node's [`BODIES`].
    scalar_functions: &'static [&'static str],
}

/// What an op does with the variable that its first input names.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

impl Traits {
    const PLAIN: Self =
        Self { outputs: Outputs::Named(&["output"]), access: None, needs_random_key: false, scalar_functions: &[] };

    fn of(op: &str) -> Option<&'static Self> {
        static ALL: LazyLock<FxHashMap<String, Traits>> = LazyLock::new(|| {
            let structural = STRUCTURAL.iter().map(|&op| {
                let outputs = match op {
                    "Switch" => Outputs::Named(&["output_false", "output_true"]),
                    "Merge" => Outputs::Named(&["output", "value_index"]),
                    "_SwitchN" => Outputs::Counted("num_outs"),
                    _ => Traits::PLAIN.outputs,
                };
                (op.to_owned(), Traits { outputs, ..Traits::PLAIN })
            });
            all().map(|op| (op.definition.name.into_owned(), op.traits)).chain(structural).collect()
        });
        ALL.get(op)
    }
}

pub fn is_built_in(op: &str) -> bool {
    Traits::of(op).is_some()
}

pub fn outputs(op: &str) -> Outputs {
    Traits::of(op).unwrap_or(&Traits::PLAIN).outputs
}

pub fn uses_variable(op: &str) -> bool {
    Traits::of(op).is_some_and(|traits| traits.access.is_some())
}

pub fn writes_variable(op: &str) -> bool {
    Traits::of(op).is_some_and(|traits| traits.access == Some(Access::Write))
}

pub fn needs_random_key(op: &str) -> bool {
    Traits::of(op).is_some_and(|traits| traits.needs_random_key)
}

pub fn scalar_functions(op: &str) -> &'static [&'static str] {
    Traits::of(op).unwrap_or(&Traits::PLAIN).scalar_functions
}

/// Whether an attribute says nothing that the lowering needs: it repeats the inputs' types or number, is a hint, or is
/// something that the reader deals with.
pub fn is_inert(op: &str, attribute: &str) -> bool {
    match attribute {
        "Tout" => matches!(op, "If" | "Case" | "XlaCallModule"),
        "Sout" | "function_list" => true,
        "N" | "SrcT" | "LhsT" | "RhsT" | "Index" | "shape_dtype" => true,
        "shape_type" => op != "TensorListElementShape",
        "index_type" => op == "Fill",
        "use_cudnn_on_gpu" | "grad_a" | "grad_b" | "grad_x" | "grad_y" | "validate_indices" | "validate_shape" => true,
        "output_types" | "output_shapes" | "parallel_iterations" | "precision_config" => true,
        "cond" | "body" | "then_branch" | "else_branch" | "branches" => true,
        "dtype" | "use_locking" if uses_variable(op) => true,
        "Truncate" | "Targmax" => false,
        _ => attribute.starts_with('T') || scalar_functions(op).contains(&attribute),
    }
}

struct Op {
    definition: OpDefinition,
    traits: Traits,
}

fn op<R: IntoOperands>(name: &'static str, lower: impl Fn(&Context) -> Result<R> + Send + Sync + 'static) -> Op {
    Op { definition: OpDefinition::new(DOMAIN, name).lowering(lower), traits: Traits::PLAIN }
}

/// An op whose outputs' shapes depend on data.
fn host(name: &'static str, compute: fn(&Call) -> Result<Vec<Tensor>>) -> Op {
    Op { definition: OpDefinition::new(DOMAIN, name).kernel(compute), traits: Traits::PLAIN }
}

impl Op {
    fn gradient(self, gradient: Gradient) -> Self {
        Self { definition: self.definition.gradient(gradient), ..self }
    }

    fn with(self, change: impl FnOnce(OpDefinition) -> OpDefinition) -> Self {
        Self { definition: change(self.definition), ..self }
    }

    fn constants(self, inputs: &'static [usize]) -> Self {
        self.with(|definition| definition.constants(inputs))
    }

    fn shapes(self, inputs: &'static [usize]) -> Self {
        self.with(|definition| definition.shapes(inputs))
    }

    fn uses(self, rule: fn(&Node, usize) -> Use) -> Self {
        self.with(|definition| definition.uses(rule))
    }

    fn outputs(mut self, names: &'static [&'static str]) -> Self {
        self.traits.outputs = Outputs::Named(names);
        self
    }

    fn counted_by(mut self, attribute: &'static str) -> Self {
        self.traits.outputs = Outputs::Counted(attribute);
        self
    }
}

/// An input that must have one element, as a scalar.
fn scalar(cx: &Context, index: usize) -> Result<Value> {
    cx.reshape(cx.input(index)?, &[])
}

/// Sizes or positions, of the integer type that an attribute names; by default, i32.
fn index_vector(attrs: &Attributes, attribute: &str, values: &[usize]) -> Result<Tensor> {
    let element = attrs.or(attribute, ElementType::I32)?;
    let greatest = values.iter().copied().max().unwrap_or(0);
    let fits = element.integer_range().is_some_and(|(_, limit)| greatest as i128 <= limit);
    ensure!(fits, "expected attribute '{attribute}' to be an integer type that holds {greatest}, found {element}");
    dims_tensor(values).convert(element)
}

/// The length of an op's list of outputs.
fn output_count(attrs: &Attributes, attribute: &str) -> Result<usize> {
    check_limit("an output count", attrs.require(attribute)?, MAX_OUTPUTS)
}

/// A constant input that numbers rows, and so may be far longer than a list of sizes.
fn row_numbers(cx: &Context, index: usize) -> Result<Dims> {
    sizes(&cx.ints_up_to(index, 1 << 26)?)
}
