//! Generated code, one kind of kernel at a time. Items are floating-point operations, or else elements.

mod common;

use common::{noise, session};
use divan::Bencher;
use divan::counter::ItemsCount;
use luffer::Mode;
use luffer::graph::{GraphBuilder, Node};

fn main() {
    divan::main();
}

/// Times one node on an input of `dims` and on weights of the given shapes.
fn time(
    bencher: Bencher,
    items: usize,
    op: &str,
    dims: &[usize],
    weights: &[&[usize]],
    node: impl FnOnce(Node) -> Node,
) {
    let (mut graph, inputs) = (GraphBuilder::new(), [noise(dims)]);
    let mut edges = vec![graph.input("x", inputs[0].shape()).unwrap()];
    edges.extend(weights.iter().map(|dims| graph.constant(noise(dims)).unwrap()));
    let y = graph.add(node(Node::new(op, edges))).unwrap();
    let session = session(Mode::Strict, &graph.finish(op, [y]).unwrap());
    session.run(&inputs).unwrap();
    bencher.counter(ItemsCount::new(items)).bench(|| drop(session.run(&inputs).unwrap()));
}

#[divan::bench(args = ["Relu", "Exp", "Log", "Tanh", "Erf", "Gelu", "Softmax", "ReduceSum", "Transpose"])]
fn rows(bencher: Bencher, op: &str) {
    time(bencher, 256 * 1024, op, &[256, 1024], &[], |node| node);
}

#[divan::bench]
fn layer_normalization(bencher: Bencher) {
    time(bencher, 256 * 1024, "LayerNormalization", &[256, 1024], &[&[1024], &[1024]], |node| node);
}

#[divan::bench(args = [1, 16, 128, 1024])]
fn matrix_product(bencher: Bencher, rows: usize) {
    time(bencher, 2 * rows * 384 * 1536, "MatMul", &[rows, 384], &[&[384, 1536]], |node| node);
}

#[divan::bench(args = [1, 4, 128])]
fn convolution_in_groups(bencher: Bencher, groups: usize) {
    let (operations, filter) = (2 * 128 * 28 * 28 * 9 * 128 / groups, [128, 128 / groups, 3, 3]);
    let node = |node: Node| node.attribute("group", groups as i64).attribute("pads", vec![1; 4]);
    time(bencher, operations, "Conv", &[1, 128, 28, 28], &[&filter], node);
}

#[divan::bench]
fn max_pool(bencher: Bencher) {
    let node = |node: Node| node.attribute("kernel_shape", vec![3, 3]).attribute("strides", vec![2, 2]);
    time(bencher, 64 * 112 * 112, "MaxPool", &[1, 64, 112, 112], &[], node);
}
