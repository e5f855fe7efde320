//! What the benchmarks share.

// Each benchmark is a crate of its own, and uses only part of this.
#![allow(dead_code)]

use luffer::graph::{Edge, GraphBuilder, Node};
use luffer::{Config, Dimension, ElementType, Mode, Model, Result, Service, Session, Tensor, TensorType};

pub fn session(mode: Mode, model: &Model) -> Session {
    Service::new(Config::new(mode)).unwrap().session(model).unwrap()
}

/// Values between -0.05 and 0.05.
pub fn noise(dims: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(0);
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|_| 0.1 * random.f32() - 0.05).collect()).unwrap()
}

/// `x * x + x` on a matrix of any shape, applied `times` times.
pub fn polynomial(times: usize) -> Model {
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", TensorType::new(ElementType::F32, [Dimension::Unknown, Dimension::Unknown])).unwrap();
    for _ in 0..times {
        let square = graph.add(Node::new("Mul", [x, x])).unwrap();
        x = graph.add(Node::new("Add", [square, x])).unwrap();
    }
    graph.finish("polynomial", [x]).unwrap()
}

/// The ONNX file that `MINILM` names, or else an encoder of its dimensions. Nothing of it is prepared yet.
pub fn minilm() -> Model {
    std::env::var_os("MINILM").map_or_else(|| encoder(6, 12), Model::open).unwrap()
}

/// The inputs of an encoder for one sentence.
pub fn sentence(model: &Model, length: usize) -> Vec<Tensor> {
    let token = |name: &str, place: usize| match name {
        "input_ids" => place as i64 * 7 % 1000,
        name => i64::from(name == "attention_mask"),
    };
    let tokens = |name| Tensor::from_vec(&[1, length], (0..length).map(|place| token(name, place)).collect()).unwrap();
    model.inputs().iter().map(|port| tokens(&port.name)).collect()
}

/// A transformer encoder with heads of 32 features.
pub fn encoder(layers: usize, heads: usize) -> Result<Model> {
    let (mut g, width) = (GraphBuilder::new(), 32 * heads);
    let ids = g.input("input_ids", TensorType::new(ElementType::I64, [Dimension::Fixed(1), Dimension::Unknown]))?;
    let (table, gain) = (g.constant(noise(&[1000, width]))?, g.constant(Tensor::vector(vec![1.0_f32; width]))?);
    let split = g.constant(Tensor::vector(vec![0, 0, heads as i64, 32]))?;
    let merged = g.constant(Tensor::vector(vec![0, 0, width as i64]))?;
    let dense = |g: &mut GraphBuilder, x: Edge, from: usize, to: usize| {
        let (weight, bias) = (g.constant(noise(&[from, to]))?, g.constant(noise(&[to]))?);
        let product = g.add(Node::new("MatMul", [x, weight]))?;
        g.add(Node::new("Add", [product, bias]))
    };
    let residual = |g: &mut GraphBuilder, x: Edge, change: Edge| {
        let sum = g.add(Node::new("Add", [x, change]))?;
        g.add(Node::new("LayerNormalization", [sum, gain]))
    };
    let mut x = g.add(Node::new("Gather", [table, ids]))?;
    for _ in 0..layers {
        let mut by_head = || {
            let projected = dense(&mut g, x, width, width)?;
            let parts = g.add(Node::new("Reshape", [projected, split]))?;
            g.add(Node::new("Transpose", [parts]).attribute("perm", vec![0, 2, 1, 3]))
        };
        let attention = Node::new("Attention", [by_head()?, by_head()?, by_head()?]);
        let attended = g.add(attention)?;
        let attended = g.add(Node::new("Transpose", [attended]).attribute("perm", vec![0, 2, 1, 3]))?;
        let attended = g.add(Node::new("Reshape", [attended, merged]))?;
        let attended = dense(&mut g, attended, width, width)?;
        x = residual(&mut g, x, attended)?;
        let wide = dense(&mut g, x, width, 4 * width)?;
        let wide = g.add(Node::new("Gelu", [wide]))?;
        let narrow = dense(&mut g, wide, 4 * width, width)?;
        x = residual(&mut g, x, narrow)?;
    }
    g.finish("encoder", [x])
}

/// What the process holds, on Linux.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub megabytes: f64,
    pub mappings: usize,
    pub descriptors: usize,
}

impl Footprint {
    pub fn now() -> Self {
        let read = |name| std::fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
        let resident = read("status")
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
        Self {
            megabytes: resident.unwrap_or(f64::NAN) * 1024.0 / 1e6,
            mappings: read("maps").lines().count(),
            descriptors: std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
        }
    }
}

impl std::fmt::Display for Footprint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:6.1} MB resident, {:5} mappings, {} descriptors", self.megabytes, self.mappings, self.descriptors)
    }
}

/// The first number on the command line.
pub fn amount(default: usize) -> usize {
    std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(default)
}
