//! What the fuzz targets do with an input that parses: lower it, and compile it.
//!
//! A finding is a panic, a hang, a huge allocation, or an error that Luffer itself calls internal.

use luffer_codegen::{Options, Target};
use luffer_graph::{Argument, Checks, Cluster, Dimension, Graph, TensorType, Use};
use luffer_hlo::{Computation, ElementType, ErrorKind, Result, Shape, Tensor, ensure, stablehlo};

/// What stands for a size that a model leaves open.
const OPEN_SIZE: usize = 2;

pub fn check(outcome: Result<()>) {
    if let Err(error) = outcome {
        assert_ne!(error.kind, ErrorKind::Internal, "{error}");
    }
}

/// The target varies with the computation, so that all are reached and a finding repeats.
pub fn compile(computation: &Computation) -> Result<()> {
    let targets = Vec::from_iter(Target::all());
    let target = targets[computation.value_count() % targets.len()];
    luffer_codegen::compile(computation, &Options::new(target)).map(drop)
}

pub fn compile_module(module: &stablehlo::Module) -> Result<()> {
    let shape = |tensor: &stablehlo::TensorType| Shape {
        element: tensor.element,
        dims: tensor.dims.iter().map(|size| size.unwrap_or(OPEN_SIZE)).collect(),
    };
    compile(&module.lower(&module.parameters()?.iter().map(shape).collect::<Vec<_>>())?)
}

/// Compiles the nodes that come before any host kernel, as one cluster.
pub fn compile_graph(graph: &Graph) -> Result<()> {
    let (mut nodes, mut is_included) = (Vec::new(), vec![false; graph.nodes().len()]);
    for id in graph.node_ids() {
        let mut sources = graph.node(id).inputs.iter().filter_map(|input| graph.producer((*input)?));
        is_included[id.index()] = graph.node(id).obstacle().is_none() && sources.all(|id| is_included[id.index()]);
        nodes.extend(is_included[id.index()].then_some(id));
    }
    let outputs: Vec<_> = nodes.iter().flat_map(|&id| graph.node(id).outputs.iter().copied()).collect();
    let cluster = Cluster::new(graph, &nodes, &outputs);
    let inputs = cluster.inputs().iter().zip(cluster.input_uses());
    let arguments = inputs.map(|(&id, &usage)| argument(&graph.tensor(id).declared, usage));
    compile(&cluster.lower(graph, Checks::default(), &arguments.collect::<Result<Vec<_>>>()?)?)
}

/// A small input that decides a shape is all ones.
fn argument(declared: &TensorType, usage: Use) -> Result<Argument> {
    let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { OPEN_SIZE };
    let dims = declared.dims.iter().flatten().map(size).collect();
    let shape = Shape { element: declared.element.unwrap_or(ElementType::F32), dims };
    if usage != Use::Constant {
        return Ok(Argument::Shape(shape));
    }
    ensure!(shape.count() <= 1024, "{shape} is too large to make up");
    Tensor::from_f64s(shape.clone(), &vec![1.0; shape.count()]).map(Argument::Constant)
}
