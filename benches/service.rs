//! What the service itself costs: a cache hit, clustering and compiling.

mod common;

use common::{minilm, noise, polynomial, sentence, session};
use divan::Bencher;
use luffer::{Mode, Model, Service};

fn main() {
    divan::main();
}

/// From the call to its result, on a tiny graph.
#[divan::bench(threads = [1, 0], min_time = 0.5)]
fn cache_hit(bencher: Bencher) {
    let session = session(Mode::Strict, &polynomial(1));
    session.run(&[noise(&[1, 4])]).unwrap();
    bencher.with_inputs(|| [noise(&[1, 4])]).bench_refs(|inputs| drop(session.run(inputs).unwrap()));
}

#[divan::bench(args = [1_000, 10_000, 100_000], sample_count = 10)]
fn cluster_nodes(bencher: Bencher, nodes: usize) {
    let (service, model) = (Service::global().unwrap(), polynomial(nodes / 2));
    bencher.bench(|| service.session(&model).unwrap());
}

/// From text to the first result.
#[divan::bench]
fn compile_feed_forward(bencher: Bencher) {
    let (text, inputs) =
        (include_str!("../examples/feed_forward.mlir"), [[128, 64], [64, 256], [256, 64]].map(|dims| noise(&dims)));
    bencher.bench(|| session(Mode::Strict, &Model::parse("feed_forward", text).unwrap()).run(&inputs).unwrap());
}

/// Clustering, compiling, preparing the weights, and one call on 16 tokens.
#[divan::bench(sample_count = 10)]
fn compile_minilm(bencher: Bencher) {
    bencher.with_inputs(minilm).bench_refs(|model| session(Mode::Strict, model).run(&sentence(model, 16)).unwrap());
}
