//! The domain `ai.onnx.ml`. Its tables are attributes, so most ops expand to nodes that take them as weights. Labels and
//! categories are positions in compiled code, and only the ends that are strings run on the host.

mod forest;
mod linear;
mod lookup;
mod maps;
mod preprocess;
mod scores;
mod svm;
mod trees;

use std::sync::Arc;

pub use lookup::Finder;
use luffer_hlo::{Builder, ElementType, Result, Size, Tensor, Value, ensure, invalid};

use super::strings;
use crate::lower::IntoOperands;
use crate::{Attributes, Context, GraphBuilder, Halves, Node, OpDefinition, TensorId};

const DOMAIN: &str = "ai.onnx.ml";

pub fn ops() -> Vec<OpDefinition> {
    let families = [linear::ops, lookup::ops, maps::ops, preprocess::ops, svm::ops, trees::ops];
    let mut ops: Vec<_> = families.into_iter().flat_map(|family| family()).collect();
    ops.iter_mut().for_each(|op| op.domain = DOMAIN.into());
    ops
}

/// An op whose results are those that `expand` gives.
fn expanded(name: &'static str, expand: fn(&mut Parts, &Attributes) -> Result<Vec<TensorId>>) -> OpDefinition {
    OpDefinition::new(DOMAIN, name).half_if(|_, _| false).expansion(move |builder, node, names| {
        let attrs = node.attrs();
        let mut outputs = expand(&mut Parts::new(builder, &node), &attrs)?;
        attrs.check_all_read()?;
        ensure!(names.len() <= outputs.len(), "expected at most {} outputs, found {}", outputs.len(), names.len());
        outputs.truncate(names.len());
        names.iter().zip(&outputs).try_for_each(|(name, &id)| builder.name(id, name))?;
        Ok(outputs)
    })
}

/// Adds the nodes that stand for one. They have its name, so that errors and profiles point to it.
pub struct Parts<'a> {
    builder: &'a mut GraphBuilder,
    node: &'a Node,
}

impl<'a> Parts<'a> {
    pub fn new(builder: &'a mut GraphBuilder, node: &'a Node) -> Self {
        Self { builder, node }
    }

    pub fn input(&self) -> Result<TensorId> {
        self.node.inputs.first().copied().flatten().ok_or_else(|| invalid!("input 0 is missing"))
    }

    fn op(&self) -> OpDefinition {
        OpDefinition::new(self.node.op.domain.clone(), self.node.op.name.clone()).half_if(|_, _| false)
    }

    fn add<const N: usize>(&mut self, op: OpDefinition, x: TensorId, weights: Vec<Tensor>) -> Result<[TensorId; N]> {
        let weights = weights.into_iter().map(|weight| self.builder.weight("", weight));
        let inputs = [Ok(x)].into_iter().chain(weights).collect::<Result<Vec<_>>>()?;
        let node = Node {
            device: self.node.device.clone(),
            opted_out: self.node.opted_out,
            control_inputs: self.node.control_inputs.clone(),
            ..Node::new(Arc::new(op), self.node.name.clone(), inputs)
        };
        Ok(self.builder.add_for_outputs(node, &[""; N])?.try_into().expect("it has as many outputs as names"))
    }

    /// A node that compiles. It takes `x`, and then the weights.
    fn lowered<const N: usize, R: IntoOperands>(
        &mut self,
        x: TensorId,
        weights: Vec<Tensor>,
        lower: impl Fn(&Context) -> Result<R> + Send + Sync + 'static,
    ) -> Result<[TensorId; N]> {
        self.add(self.op().lowering(lower).halves(Halves::Widened), x, weights)
    }
}

/// The samples as the rows of a matrix, in f32 unless they are f64. A vector is one sample.
fn samples(b: &Builder, x: Value) -> Result<Value> {
    let x = if b.element(x) == ElementType::F64 { x } else { b.convert(x, ElementType::F32)? };
    match &b.sizes(x)[..] {
        [features] => b.reshape_sized(x, &[Size::ONE, features.clone()]),
        [_, _] => Ok(x),
        _ => Err(invalid!("expected one sample or a matrix of them, found {}", b.shape(x))),
    }
}

fn floats<'a>(attrs: &Attributes<'a>, name: &str) -> Result<&'a [f32]> {
    attrs.or(name, &[][..])
}

/// A list of floats as a matrix with so many rows.
fn matrix(attrs: &Attributes, name: &str, rows: usize) -> Result<Tensor> {
    let values = floats(attrs, name)?;
    let columns = crate::helpers::divide(name, values.len(), rows)?;
    Tensor::from_vec(&[rows, columns], values.to_vec())
}

/// The first of some attributes that is not empty, as a vector.
fn table(attrs: &Attributes, names: &[&str]) -> Result<Option<Tensor>> {
    use crate::Attribute::*;
    let mut found = None;
    for name in names {
        let values = match attrs.raw(name) {
            None => continue,
            Some(Int(value)) => luffer_hlo::Tensor::vector(vec![*value]),
            Some(Float(value)) => luffer_hlo::Tensor::vector(vec![*value]),
            Some(String(text)) => strings::vector(std::slice::from_ref(text))?,
            Some(Ints(values)) => luffer_hlo::Tensor::vector(values.clone()),
            Some(Floats(values)) => luffer_hlo::Tensor::vector(values.clone()),
            Some(Strings(values)) => strings::vector(values)?,
            Some(Tensor(values)) => values.reshape(&[values.shape().count()])?,
            Some(_) => return Err(invalid!("expected attribute '{name}' to be a list")),
        };
        found = found.or(Some(values).filter(|values| values.dims() != [0]));
    }
    Ok(found)
}

fn required_table(attrs: &Attributes, names: &[&str]) -> Result<Tensor> {
    table(attrs, names)?.ok_or_else(|| invalid!("expected one of the attributes {}", names.join(", ")))
}

fn class_labels(attrs: &Attributes) -> Result<Tensor> {
    required_table(attrs, &["classlabels_strings", "classlabels_int64s", "classlabels_ints"])
}
