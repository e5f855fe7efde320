//! Models that give another model's gradients, or train it.

use luffer_graph::gradient::{Loss, Optimizer, gradient_name, matches};
use luffer_graph::{Graph, GraphBuilder, Origin, TensorId};
use luffer_hlo::{Builder, Result, Value, ensure, unsupported};
use luffer_runtime::enter;
use rustc_hash::FxHashSet;

use crate::session::position;
use crate::{Model, Port, Service};

/// What [`Service::differentiate`] adds to a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GradientOptions {
    /// An output or an interior tensor. One that is no scalar is summed.
    pub of: String,
    /// Inputs, weights or interior tensors. `*` stands for any text, and matches inputs and weights of floats.
    pub wrt: Vec<String>,
    /// Compares `of` with a new input `target`. The gradients are then those of a new output `loss`.
    pub loss: Option<Loss>,
    /// With its learning rate. The weights in `wrt` become variables, which each run updates in place.
    pub optimizer: Option<(Optimizer, f32)>,
}

impl GradientOptions {
    /// The gradients of one tensor with respect to others.
    pub fn new(of: impl Into<String>, wrt: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { of: of.into(), wrt: wrt.into_iter().map(Into::into).collect(), loss: None, optimizer: None }
    }

    /// Sets [`loss`](Self::loss).
    pub fn with_loss(self, loss: Loss) -> Self {
        Self { loss: Some(loss), ..self }
    }

    /// Sets [`optimizer`](Self::optimizer).
    pub fn with_optimizer(self, optimizer: Optimizer, learning_rate: f32) -> Self {
        Self { optimizer: Some((optimizer, learning_rate)), ..self }
    }
}

impl Service {
    /// A model with the further outputs `grad:NAME`. With an optimizer, its outputs are the objective and `train:step`.
    ///
    /// It has variables of its own, which start from the values that those of `model` have now.
    pub fn differentiate(&self, model: &Model, options: &GradientOptions) -> Result<Model> {
        ensure!(!options.wrt.is_empty(), "expected an input or a weight to take the gradient for");
        enter(|| match model.graph() {
            Some(graph) => self.differentiate_graph(model, graph, options),
            None => self.differentiate_program(model, options),
        })
    }

    fn differentiate_graph(&self, model: &Model, graph: &Graph, options: &GradientOptions) -> Result<Model> {
        let mut builder = model.extended(graph)?;
        let mut outputs = graph.outputs().to_vec();
        let mut objective = graph.find_result(&options.of)?;
        if let Some(loss) = options.loss {
            objective = builder.loss(loss, objective)?;
            outputs.push(objective);
        }
        let sources = match options.optimizer {
            Some(_) => make_variables(&mut builder, graph, &options.wrt)?,
            None => chosen(graph, &options.wrt, |_| true)?,
        };
        let gradients = builder.gradients(objective, &sources, self.extensions().gradient_rules())?;
        match options.optimizer {
            Some((optimizer, rate)) => {
                ensure!(rate.is_finite(), "expected a learning rate, found {rate}");
                let pairs: Vec<_> = sources.into_iter().zip(gradients).collect();
                outputs = vec![objective, builder.descend(optimizer, rate, &pairs)?];
            }
            None => outputs.extend(gradients),
        }
        Ok(Model::from_graph(model.name(), builder.finish(outputs)?))
    }

    fn differentiate_program(&self, model: &Model, options: &GradientOptions) -> Result<Model> {
        if options.loss.is_some() || options.optimizer.is_some() {
            return Err(unsupported!("an HLO program takes no loss or optimizer: it has no weights but its inputs"));
        }
        let objective = position("output", model.outputs(), &options.of)?;
        let inputs = model.inputs();
        let mut sources = Vec::new();
        for pattern in &options.wrt {
            let is_float = |port: &Port| port.declared.element.is_some_and(|element| element.is_inexact());
            let found: Vec<_> =
                (0..inputs.len()).filter(|&at| is_float(&inputs[at]) && matches(pattern, &inputs[at].name)).collect();
            sources.extend(if found.is_empty() { vec![position("input", inputs, pattern)?] } else { found });
        }
        let mut seen = FxHashSet::default();
        sources.retain(|&source| seen.insert(source));
        let mut outputs = model.outputs().to_vec();
        for port in sources.iter().map(|&source| &inputs[source]) {
            let name = gradient_name(&port.name, |name| model.outputs().iter().any(|output| output.name == name));
            outputs.push(Port { name, ..port.clone() });
        }
        let forward = model.clone();
        let calls = self.extensions().gradient_rules().calls.clone();
        let build = move |b: &Builder, parameters: &[Value]| {
            let mut results = Vec::new();
            b.set_call_rules(&calls);
            let gradients = b.gradients(&Vec::from_iter(sources.iter().map(|&at| parameters[at])), |watched| {
                let mut arguments = parameters.to_vec();
                sources.iter().zip(watched).for_each(|(&at, &x)| arguments[at] = x);
                results = forward.0.form.lower_onto(b, &arguments)?;
                Ok(results[objective])
            })?;
            Ok([results, gradients].concat())
        };
        let declared = inputs.iter().map(|port| port.declared.clone());
        Ok(Model::from_function(model.name(), declared, outputs.len(), build).with_outputs(outputs))
    }
}

impl Model {
    /// A model in which the weights that match these names or patterns are variables. The rest stay prepared.
    pub fn with_variables(&self, weights: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let graph = self.graph().ok_or_else(|| unsupported!("an HLO program has no weights but its inputs"))?;
        let mut builder = self.extended(graph)?;
        make_variables(&mut builder, graph, &weights.into_iter().map(Into::into).collect::<Vec<_>>())?;
        Ok(Self::from_graph(self.name(), builder.finish(graph.outputs().iter().copied())?))
    }

    fn extended(&self, graph: &Graph) -> Result<GraphBuilder> {
        let values = self.0.variables.iter().map(|(&id, variable)| Ok((id, variable.read()?)));
        Ok(GraphBuilder::extending(graph, values.collect::<Result<Vec<_>>>()?))
    }
}

/// Each tensor that a name stands for, once. Of those that a pattern matches, only the ones that `fits` accepts.
fn chosen(graph: &Graph, names: &[String], fits: impl Fn(&Origin) -> bool) -> Result<Vec<TensorId>> {
    let (mut all, mut seen) = (Vec::new(), FxHashSet::default());
    for name in names {
        let mut found = graph.matching(name)?;
        found.retain(|&id| fits(&graph.tensor(id).origin));
        ensure!(!found.is_empty(), "no weight is named '{name}'");
        all.extend(found.into_iter().filter(|&id| seen.insert(id)));
    }
    Ok(all)
}

fn make_variables(builder: &mut GraphBuilder, graph: &Graph, names: &[String]) -> Result<Vec<TensorId>> {
    let weights = chosen(graph, names, |origin| matches!(origin, Origin::Weight(_) | Origin::Variable(_)))?;
    weights.iter().try_for_each(|&id| builder.make_variable(id)).map(|()| weights)
}
