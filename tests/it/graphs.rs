//! What tests of the service share: small graphs, and short ways to run them.

use luffer::graph::{Edge, GraphBuilder, Node};
use luffer::kernel::{Extensions, KernelContext, KernelDefinition};
use luffer::{Config, Dimension, ElementType, Mode, Model, Result, Service, Session, Tensor, TensorType};

/// A graph under construction, whose input `x` is a vector of floats of any length.
pub struct Sketch {
    pub graph: GraphBuilder,
    pub x: Edge,
}

impl Sketch {
    pub fn new() -> Self {
        Self::with_extensions(&Extensions::default())
    }

    pub fn with_extensions(extensions: &Extensions) -> Self {
        let mut graph = GraphBuilder::with_extensions(extensions);
        Self { x: graph.input("x", TensorType::new(ElementType::F32, [Dimension::Unknown])).unwrap(), graph }
    }

    pub fn add(&mut self, node: Node) -> Edge {
        self.graph.add(node).unwrap()
    }

    pub fn op<const N: usize>(&mut self, name: &str, op: &str, inputs: [Edge; N]) -> Edge {
        self.add(Node::new(op, inputs).named(name))
    }

    pub fn constant(&mut self, value: Tensor) -> Edge {
        self.graph.constant(value).unwrap()
    }

    pub fn finish<const N: usize>(self, outputs: [Edge; N]) -> Model {
        self.graph.finish("m", outputs).unwrap()
    }
}

/// `x * x + x`.
pub fn polynomial() -> Model {
    let mut g = Sketch::new();
    let square = g.op("square", "Mul", [g.x, g.x]);
    let sum = g.op("sum", "Add", [square, g.x]);
    g.finish([sum])
}

/// Runs a session of [`polynomial`] on `length` elements, and checks the result.
pub fn check_polynomial(session: &Session, length: usize) {
    let x = || (0..length).map(|index| (index % 1000) as f32);
    assert_eq!(run(session, &x().collect::<Vec<_>>()), x().map(|x| x * x + x).collect::<Vec<_>>());
}

pub fn service(mode: Mode, change: impl FnOnce(&mut Config)) -> Service {
    let mut config = Config::new(mode);
    change(&mut config);
    Service::new(config).unwrap()
}

pub fn session(mode: Mode, model: &Model) -> Session {
    service(mode, |_| {}).session(model).unwrap()
}

pub fn floats(values: &[f32]) -> Tensor {
    Tensor::vector(values.to_vec())
}

/// The first output for the one input `x`.
#[track_caller]
pub fn run(session: &Session, x: &[f32]) -> Vec<f32> {
    session.run(&[floats(x)]).unwrap()[0].values().unwrap().into_owned()
}

/// A kernel in the default domain that maps its first input.
pub fn kernel(op: &str, map: impl Fn(&Tensor) -> Result<Tensor> + Clone + Send + Sync + 'static) -> KernelDefinition {
    KernelDefinition::new("", op, move |_| {
        let map = map.clone();
        Ok(move |_: KernelContext, inputs: &mut [Tensor]| Ok(vec![map(&inputs[0])?]))
    })
}

/// A session's parts in order: `[a b]` for a cluster of the nodes `a` and `b`, and a bare name for a node outside.
pub fn parts(session: &Session) -> String {
    let describe = |part: luffer_jit::Part| {
        let names = part.nodes.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ");
        if part.obstacle.is_some() { names } else { format!("[{names}]") }
    };
    session.explain(None).unwrap().into_iter().map(describe).collect::<Vec<_>>().join(" ")
}
