//! The forms that a model comes in, and how each is lowered.

mod read;

use std::sync::Arc;

use luffer_graph::{Argument, Checks, Cluster, Graph, TensorType};
use luffer_hlo::size::{Bounded, Request};
use luffer_hlo::{Builder, Region, Result, Value, ensure, invalid, unsupported};
use luffer_runtime::catch_panic;

pub(crate) enum Form {
    Graph(Arc<Graph>),
    #[cfg(feature = "stablehlo")]
    StableHlo(luffer_hlo::stablehlo::Module),
    Hlo(Region),
    Function(Function),
}

type Build = dyn Fn(&Builder, &[Value]) -> Result<Vec<Value>> + Send + Sync;

/// What [`Model::from_function`](crate::Model::from_function) was given.
pub(crate) struct Function {
    pub inputs: Vec<TensorType>,
    pub outputs: usize,
    pub build: Box<Build>,
}

impl Function {
    fn apply(&self, b: &Builder, parameters: &[Value]) -> Result<Vec<Value>> {
        let results = catch_panic(|| (self.build)(b, parameters))?;
        let (expected, found) = (self.outputs, results.len());
        ensure!(expected == found, "expected {expected} outputs from the function, found {found}");
        Ok(results)
    }
}

impl Form {
    /// Of a graph, only `nodes` are lowered. Other forms are lowered whole.
    pub fn lower(&self, nodes: Option<&Cluster>, arguments: &[Argument], checks: Checks) -> Result<Region> {
        let shapes = || arguments.iter().map(|argument| argument.shape().clone());
        match self {
            Self::Graph(graph) => nodes.expect("a graph has nodes").lower(graph, checks, arguments).map(Arc::new),
            #[cfg(feature = "stablehlo")]
            Self::StableHlo(module) => module.lower(&shapes().collect::<Vec<_>>()).map(Arc::new),
            Self::Hlo(computation) => Ok(computation.clone()),
            Self::Function(function) => Builder::region(shapes(), |b, parameters| function.apply(b, parameters)),
        }
    }

    /// Adds a program to a computation that is being built.
    pub fn lower_onto(&self, b: &Builder, arguments: &[Value]) -> Result<Vec<Value>> {
        match self {
            Self::Graph(_) => Err(invalid!("expected an HLO program, found a graph")),
            #[cfg(feature = "stablehlo")]
            Self::StableHlo(module) => module.lower_onto(b, arguments),
            Self::Hlo(computation) => Ok(b.inline(computation, arguments)?.into_vec()),
            Self::Function(function) => function.apply(b, arguments),
        }
    }

    /// As [`lower`](Self::lower), for arguments in terms of the request's symbols.
    pub fn lower_bounded(
        &self,
        nodes: Option<&Cluster>,
        arguments: &[Argument],
        request: &Request,
        checks: Checks,
    ) -> Result<Bounded> {
        let parameters = || arguments.iter().map(|it| (it.shape().element, it.sizes())).collect::<Vec<_>>();
        match self {
            Self::Graph(graph) => nodes.expect("a graph has nodes").lower_bounded(graph, checks, arguments, request),
            #[cfg(feature = "stablehlo")]
            Self::StableHlo(module) => module.lower_bounded(&parameters(), request),
            Self::Hlo(_) => Err(unsupported!("the shapes of an HLO computation are fixed")),
            Self::Function(function) => {
                Bounded::build(request, &parameters(), |b, values, _| function.apply(b, values))
            }
        }
    }
}
