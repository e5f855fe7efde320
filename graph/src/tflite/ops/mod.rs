//! TFLite's own ops, one family to a module.

mod arithmetic;
mod codes;
mod contraction;
mod fixed_point;
mod image;
mod lookup;
mod recurrent;
mod stablehlo;

use std::ops::Deref;
use std::sync::LazyLock;

use luffer_hlo::{Builder, Result, Value, invalid};
pub use recurrent::is_recurrent;
use rustc_hash::FxHashSet;
pub use stablehlo::body_of;

use super::flatbuffer::Table;
use super::schema::Spec;
use super::{DOMAIN, Operator};
use crate::lower::IntoOperands;
use crate::{Context, OpDefinition};

/// The attribute that holds a node's [`Operator`].
pub const OPERATOR: &str = "operator";

pub fn all() -> impl Iterator<Item = OpDefinition> {
    let families =
        [arithmetic::ops, codes::ops, contraction::ops, image::ops, lookup::ops, recurrent::ops, stablehlo::ops];
    families.into_iter().flat_map(|family| family())
}

pub fn is_built_in(name: &str) -> bool {
    static NAMES: LazyLock<FxHashSet<String>> = LazyLock::new(|| all().map(|op| op.name.into_owned()).collect());
    NAMES.contains(name)
}

fn op<R: IntoOperands>(name: &'static str, lower: impl Fn(&Site) -> Result<R> + Send + Sync + 'static) -> OpDefinition {
    OpDefinition::new(DOMAIN, name).lowering(move |cx| {
        let operator: &Operator = cx.attrs.require(OPERATOR)?;
        lower(&Site { cx, operator, options: &operator.options })
    })
}

/// An operator that is being lowered. Its inputs go by their slots, of which some may be empty.
struct Site<'a> {
    cx: &'a Context<'a>,
    operator: &'a Operator,
    options: &'a Table,
}

impl Deref for Site<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.cx
    }
}

impl<'a> Site<'a> {
    fn spec(&self, slot: usize) -> Result<&'a Spec> {
        self.operator.inputs.get(slot).and_then(Option::as_ref).ok_or_else(|| invalid!("input {slot} is missing"))
    }

    fn output(&self) -> Result<&'a Spec> {
        self.operator.outputs.first().ok_or_else(|| invalid!("expected an output"))
    }

    fn input(&self, slot: usize) -> Result<Value> {
        self.spec(slot)?;
        self.cx.input(self.operator.inputs[..slot].iter().flatten().count())
    }

    /// An input without elements also counts as left out.
    fn has(&self, slot: usize) -> bool {
        matches!(self.operator.inputs.get(slot), Some(Some(spec)) if !spec.dims.contains(&0))
    }
}
