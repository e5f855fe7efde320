//! Fits a linear model by gradient descent. Each step is one compiled cluster, which updates a variable in place.
//!
//!     cargo run --release --example training

use luffer::graph::{GraphBuilder, Node};
use luffer::{Config, ElementType, Mode, Result, Service, Shape, Tensor};

const TRUE_WEIGHTS: [f32; 3] = [2.0, -3.0, 0.5];
const BATCH: usize = 64;

pub fn main() -> Result<()> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", &Shape::new(ElementType::F32, &[BATCH, 3]))?;
    let y = graph.input("y", &Shape::new(ElementType::F32, &[BATCH]))?;
    let weights = graph.variable("weights", Tensor::vector(vec![0.0_f32; 3]))?;
    let rate = graph.constant(Tensor::scalar(0.5 / BATCH as f32))?;

    let predicted = graph.add(Node::new("MatMul", [x, weights]))?;
    let error = graph.add(Node::new("Sub", [predicted, y]))?;
    let loss = graph.add(Node::new("ReduceSumSquare", [error]))?;
    let gradient = graph.add(Node::new("MatMul", [error, x]))?;
    let change = graph.add(Node::new("Mul", [gradient, rate]))?;
    let updated = graph.add(Node::new("AssignSubVariable", [weights, change]).in_domain("luffer"))?;
    let loss = graph.add(Node::new("Identity", [loss]).after(updated))?;
    let model = graph.finish("regression", [loss])?;

    let session = Service::new(Config::new(Mode::Strict))?.session(&model)?;
    let mut random = fastrand::Rng::with_seed(0);
    for step in 0..=60 {
        let x: Vec<f32> = (0..BATCH * 3).map(|_| 2.0 * random.f32() - 1.0).collect();
        let y: Vec<f32> = x.chunks(3).map(|row| row.iter().zip(TRUE_WEIGHTS).map(|(x, w)| x * w).sum()).collect();
        let outputs = session.run(&[Tensor::from_vec(&[BATCH, 3], x)?, Tensor::vector(y)])?;
        if step % 10 == 0 {
            println!("step {step:2}: loss {:.2e}", outputs[0].values::<f32>()?[0]);
        }
    }
    println!("weights {:.3?}, for {TRUE_WEIGHTS:?}", model.variable("weights")?.read()?.values::<f32>()?);
    let counts = session.service().stats().total;
    println!("{} compile, {} hits", counts.compiles, counts.hits);
    Ok(())
}
