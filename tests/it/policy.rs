//! When the service compiles, and what its memory cache keeps.

use std::sync::{Arc, Barrier};
use std::thread;

use luffer::graph::{GraphBuilder, Node};
use luffer::hlo::Builder;
use luffer::kernel::OpSchema;
use luffer::{Dimension, ElementType, Mode, Model, Session, Shape, Tensor, TensorType};

use crate::graphs::{Sketch, check_polynomial, floats, polynomial, run, service, session};

/// Uncompiled runs, compiles and hits.
fn counts(session: &Session) -> [u64; 3] {
    session.service().wait_for_compiles();
    let total = session.service().stats().total;
    [total.uncompiled_runs, total.compiles, total.hits]
}

fn counts_after(session: &Session, length: usize) -> [u64; 3] {
    check_polynomial(session, length);
    counts(session)
}

#[test]
fn lazy_runs_uncompiled_then_compiles_once_then_hits() {
    let session = session(Mode::Lazy, &polynomial());
    let history = [4, 4, 4, 4, 9, 9, 4].map(|length| counts_after(&session, length));
    assert_eq!(history, [[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 2], [2, 1, 2], [2, 2, 2], [2, 2, 3]]);

    let cluster = session.service().stats().clusters.remove(0);
    let reasons: Vec<_> = cluster.signatures.iter().map(|signature| &signature.miss_reason).collect();
    assert_eq!(reasons, ["the first request", "x: f32[9], was f32[4]"]);
    let first = &cluster.signatures[0];
    assert_eq!((&*first.signature, first.counts.hits, first.counts.misses), ("x: f32[4]", 3, 2));
    assert!(first.bytes > 0 && !first.counts.compile_time.is_zero() && !first.counts.run_time.is_zero());
}

#[test]
fn each_mode_answers_its_first_requests_in_its_own_way() {
    for (mode, expected) in [
        (Mode::Strict, [[0, 1, 0], [0, 1, 1]]),
        (Mode::Async, [[1, 1, 0], [1, 1, 1]]),
        (Mode::Off, [[1, 0, 0], [2, 0, 0]]),
    ] {
        let session = session(mode, &polynomial());
        assert_eq!([3, 3].map(|length| counts_after(&session, length)), expected, "{mode}");
    }
}

#[test]
fn auto_compiles_what_is_large_or_hot() {
    let (small, large) = (session(Mode::Auto, &polynomial()), session(Mode::Auto, &polynomial()));
    assert_eq!(counts_after(&large, 1 << 20), [0, 1, 0]);
    assert_eq!(counts_after(&small, 3), [1, 0, 0]);
    assert!((0..100_000).any(|_| counts_after(&small, 3)[1] == 1));
}

#[test]
fn a_megamorphic_cluster_compiles_only_hot_signatures() {
    for mode in [Mode::Lazy, Mode::Async] {
        let session = session(mode, &polynomial());
        (2..42).for_each(|call| _ = counts_after(&session, call / 2));
        assert_eq!((counts(&session)[1], session.service().stats().clusters[0].megamorphic), (11, true));
        (0..50).for_each(|_| check_polynomial(&session, 100));
        assert_eq!(counts(&session)[1], 12);
    }
}

#[test]
fn a_failed_compile_is_remembered_and_reported() {
    // Only the evaluator can leave a sort to ask which element goes first.
    let [float, flag] = [ElementType::F32, ElementType::Bool].map(Shape::scalar);
    let asking = Builder::region([float.clone(), float], |b, x| b.custom_call("less", &[], x, &[flag])).unwrap();
    let sort = Builder::region([Shape::new(ElementType::F32, &[2])], |b, x| b.sort(x, 0, asking)).unwrap();
    let less = |_: &[u8], x: &[Tensor]| Ok(vec![Tensor::from_bools(&[], [x[0].to_f64s() < x[1].to_f64s()])?]);
    for mode in [Mode::Strict, Mode::Lazy, Mode::Async] {
        let service = service(mode, |config| _ = config.extensions.add_custom_call("less", less));
        let session = service.session(&Model::from_computation("sort", sort.clone())).unwrap();
        for _ in 0..4 {
            let expected = (mode != Mode::Strict).then(|| vec![floats(&[1.0, 2.0])]);
            assert_eq!(session.run(&[floats(&[2.0, 1.0])]).ok(), expected);
            service.wait_for_compiles();
        }
        let signature = service.stats().clusters.remove(0).signatures.remove(0);
        assert_eq!((signature.counts.failed_compiles, signature.error.is_some(), signature.compiled), (1, true, false));
    }
}

#[test]
fn sixteen_threads_get_right_results_in_every_mode() {
    const LENGTHS: usize = 6;
    for (&mode, evicts) in Mode::ALL.iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let service = service(mode, |config| config.cache_bytes = if evicts { 1 } else { usize::MAX });
        let (model, start) = (polynomial(), Barrier::new(16));
        let kept = service.session(&model).unwrap();
        thread::scope(|scope| {
            for seed in 0..16 {
                let (session, start) = (service.session(&model).unwrap(), &start);
                scope.spawn(move || {
                    start.wait();
                    (seed..seed + 3 * LENGTHS).for_each(|call| check_polynomial(&session, 1 + 7 * (call % LENGTHS)));
                });
            }
        });
        let ([_, compiles, _], stats) = (counts(&kept), service.stats());
        assert_eq!(stats.total.hits + stats.total.misses, 16 * 3 * LENGTHS as u64);
        assert_eq!(stats.total.evictions > 0, evicts);
        match mode {
            _ if evicts => assert!(stats.clusters[0].signatures.len() <= 16),
            Mode::Off => assert_eq!(compiles, 0),
            Mode::Auto => assert!(compiles <= LENGTHS as u64),
            _ => assert_eq!(compiles, LENGTHS as u64, "{mode}"),
        }
    }
}

#[test]
fn the_cache_keeps_its_bound_and_spares_what_is_hot() {
    const BOUND: usize = 64 << 10;
    let service = service(Mode::Strict, |config| config.cache_bytes = BOUND);
    let session = service.session(&polynomial()).unwrap();
    for length in (2..40).flat_map(|length| [length, 1]).chain([2]) {
        check_polynomial(&session, length);
        assert!(service.stats().bytes <= BOUND);
    }
    let signatures = service.stats().clusters.remove(0).signatures;
    assert!(signatures.iter().any(|kept| kept.signature == "x: f32[1]" && kept.counts.hits > 20));
    assert_eq!(signatures.last().unwrap().miss_reason, "evicted earlier");
    drop(session);
    assert_eq!(service.stats().bytes, 0);
}

#[test]
fn eviction_spares_a_running_call() {
    let gate = Arc::new(Barrier::new(2));
    let service = service(Mode::Strict, |config| {
        let gate = gate.clone();
        config.cache_bytes = 1;
        config.extensions.add_custom_call("pause", move |_, operands| {
            gate.wait();
            gate.wait();
            Ok(operands.to_vec())
        });
    });
    let shape = [Shape::new(ElementType::F32, &[1])];
    let paused = Builder::region(shape.clone(), |b, x| Ok([b.neg(b.custom_call("pause", &[], x, &shape)?[0])?]));
    let paused = service.session(&Model::from_computation("paused", paused.unwrap())).unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| run(&paused, &[2.0]));
        gate.wait();
        check_polynomial(&service.session(&polynomial()).unwrap(), 3);
        let left = service.stats().clusters[0].signatures.len();
        gate.wait();
        assert_eq!((call.join().unwrap(), left), (vec![-2.0], 0));
    });
}

#[test]
fn a_compile_blocks_no_hit_on_another_signature() {
    let gate = Arc::new(Barrier::new(2));
    let service = service(Mode::Strict, |config| {
        let gate = gate.clone();
        config.extensions.add_lowering(OpSchema::new("", "Slow"), &[], move |b| {
            if b.dims(b.input(0)?)[0] == 2 {
                gate.wait();
                gate.wait();
            }
            Ok(vec![b.neg(b.input(0)?)?])
        });
    });
    let mut g = Sketch::with_extensions(service.extensions());
    let y = g.op("y", "Slow", [g.x]);
    let session = service.session(&g.finish([y])).unwrap();
    run(&session, &[1.0]);
    thread::scope(|scope| {
        let compiling = scope.spawn(|| run(&session, &[1.0, 2.0]));
        gate.wait();
        let meanwhile = [session.run(&[floats(&[5.0])]), session.run(&[floats(&[0.5; 3])])];
        gate.wait();
        assert_eq!(meanwhile, [Ok(vec![floats(&[-5.0])]), Ok(vec![floats(&[-0.5; 3])])]);
        assert_eq!(compiling.join().unwrap(), [-1.0, -2.0]);
    });
}

#[test]
fn signatures_share_prepared_weights() {
    const SIZE: usize = 256;
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", TensorType::new(ElementType::F32, [Dimension::Unknown, Dimension::Fixed(SIZE)])).unwrap();
    let weight = graph.constant(Tensor::from_vec(&[SIZE, SIZE], vec![-0.5_f32; SIZE * SIZE]).unwrap()).unwrap();
    let folded = graph.add(Node::new("Abs", [weight])).unwrap();
    let y = graph.add(Node::new("MatMul", [x, folded])).unwrap();
    let session = session(Mode::Strict, &graph.finish("m", [y]).unwrap());
    for rows in [1, 4, 7, 16] {
        let filled = |value: f32| Tensor::from_vec(&[rows, SIZE], vec![value; rows * SIZE]).unwrap();
        assert_eq!(session.run(&[filled(2.0)]).unwrap(), [filled(SIZE as f32)]);
    }
    let in_use = session.service().devices()[0].resources().allocator_stats().bytes_in_use;
    assert_eq!(in_use / (4 * SIZE * SIZE), 1, "{in_use} bytes");
}
