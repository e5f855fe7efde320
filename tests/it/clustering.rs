//! Which nodes compile together.

use std::sync::Arc;

use luffer::device::{Cpu, Device};
use luffer::graph::{Edge, GraphBuilder, Node};
use luffer::{Dimension, ElementType, Mode, Model, SessionOptions, Shape, Tensor, TensorType};

use crate::graphs::{Sketch, floats, kernel, parts, polynomial, run, service, session};

fn two_devices() -> Vec<Arc<dyn Device>> {
    vec![Arc::new(Cpu::new("cpu:0", 1)), Arc::new(Cpu::new("cpu:1", 2))]
}

fn assign(op: &str, variable: Edge, value: Edge) -> Node {
    Node::new(op, [variable, value]).in_domain("luffer")
}

#[test]
fn clusters_are_maximal_and_make_no_cycle() {
    let mut g = Sketch::new();
    let a = g.op("a", "Neg", [g.x]);
    let outside = g.add(Node::new("Abs", [a]).named("outside").uncompiled());
    let b = g.op("b", "Mul", [a, a]);
    let c = g.op("c", "Add", [outside, b]);
    let d = g.op("d", "Sub", [c, a]);
    let session = session(Mode::Strict, &g.finish([d]));
    assert_eq!((&*parts(&session), run(&session, &[3.0])), ("[a b] outside [c d]", vec![15.0]));
}

#[test]
fn devices_and_control_dependencies_part_clusters() {
    let mut g = Sketch::new();
    let a = g.op("a", "Neg", [g.x]);
    let b = g.add(Node::new("Abs", [a]).named("b").on_device("cpu:1"));
    let c = g.add(Node::new("Mul", [a, a]).named("c").after(b));
    let service = service(Mode::Strict, |config| config.devices = two_devices());
    let session = service.session(&g.finish([c])).unwrap();
    assert_eq!((&*parts(&session), run(&session, &[3.0])), ("[a] [b] [c]", vec![9.0]));
}

#[test]
fn size_limits_and_opting_out() {
    let mut g = Sketch::new();
    let first = g.x;
    let last = ["a", "b", "c", "d"].into_iter().fold(first, |x, name| g.op(name, "Add", [x, x]));
    let model = g.finish([last]);
    for (least, most, options, expected) in [
        (1, 3, SessionOptions::default(), "[a b] [c d]"),
        (5, 9, SessionOptions::default(), "a b c d"),
        (2, 9, SessionOptions::default().keep_uncompiled("b"), "a b [c d]"),
        (1, 9, SessionOptions::default().keep_uncompiled("Add"), "a b c d"),
    ] {
        let service =
            service(Mode::Strict, |config| (config.min_cluster_size, config.max_cluster_size) = (least, most));
        let session = service.session_with(&model, &options).unwrap();
        assert_eq!((&*parts(&session), run(&session, &[1.0])), (expected, vec![16.0]));
    }
}

#[test]
fn values_that_decide_a_shape_join_the_signature() {
    let mut g = Sketch::new();
    let rows = g.graph.input("rows", &Shape::new(ElementType::I64, &[1])).unwrap();
    let length = g.op("length", "Shape", [g.x]);
    let columns = g.op("columns", "Div", [length, rows]);
    let dims = g.add(Node::new("Concat", [rows, columns]).named("dims").attribute("axis", 0));
    let y = g.op("y", "Reshape", [g.x, dims]);
    let session = session(Mode::Strict, &g.finish([y]));
    assert_eq!(parts(&session), "[length columns dims y]");
    for (rows, dims) in [(2_i64, [2, 3]), (3, [3, 2]), (2, [2, 3])] {
        assert_eq!(session.run(&[floats(&[0.0; 6]), Tensor::vector(vec![rows])]).unwrap()[0].dims(), dims);
    }
    let cluster = session.service().stats().clusters.remove(0);
    assert_eq!((cluster.counts.hits, &*cluster.signatures[1].miss_reason), (1, "rows: i64[1] = [3], was i64[1] = [2]"));
}

#[test]
fn a_shape_that_depends_on_data_ends_a_cluster() {
    let mut g = Sketch::new();
    let positive = g.op("positive", "Relu", [g.x]);
    let places = g.op("places", "NonZero", [positive]);
    let picked = g.op("picked", "Gather", [g.x, places]);
    let total = g.add(Node::new("ReduceSum", [picked]).named("total").attribute("keepdims", 0));
    let (zero, one) = (g.constant(Tensor::scalar(0_f32)), g.constant(Tensor::scalar(1_f32)));
    let range = g.op("range", "Range", [zero, total, one]);
    let session = session(Mode::Strict, &g.finish([range]));
    assert_eq!(parts(&session), "[positive] places [picked total] [range]");
    assert_eq!(run(&session, &[1.0, -5.0, 2.0]), [0.0, 1.0, 2.0]);
    assert_eq!(run(&session, &[-1.0, 2.0, -2.0]), [0.0, 1.0]);
}

/// A branch of `x`.
fn branch(op: &str) -> Model {
    let mut g = Sketch::new();
    let y = if op == "Concat" { g.add(Node::new(op, [g.x, g.x]).attribute("axis", 0)) } else { g.op("y", op, [g.x]) };
    g.finish([y])
}

#[test]
fn a_conditional_compiles_unless_its_branches_differ_in_shape() {
    for (otherwise, expected, whole) in [("Abs", vec![2.0], true), ("Concat", vec![-2.0, -2.0], false)] {
        let mut g = Sketch::new();
        let y = conditional(&mut g, [&branch("Neg"), &branch(otherwise)], |node| node);
        let session = session(Mode::Strict, &g.finish([y]));
        assert_eq!(
            (&*parts(&session), run(&session, &[3.0]), run(&session, &[-2.0])),
            ("[flag if]", vec![-3.0], expected)
        );
        assert_eq!(session.service().stats().clusters[0].signatures[0].compiled, whole);
    }
}

/// Adds an `If` of `x > 0`, whose branches take `x`.
fn conditional(g: &mut Sketch, [then, otherwise]: [&Model; 2], change: impl FnOnce(Node) -> Node) -> Edge {
    let zero = g.constant(Tensor::scalar(0_f32));
    let flag = g.op("flag", "Greater", [g.x, zero]);
    let node = Node::new("If", [flag]).named("if").capturing([g.x]);
    g.add(change(node.subgraph("then_branch", then).subgraph("else_branch", otherwise)))
}

#[test]
fn a_cluster_that_waits_for_another_part_can_be_split() {
    let mut g = Sketch::new();
    let first = g.add(Node::new("Abs", [g.x]).uncompiled());
    let y = conditional(&mut g, [&branch("Neg"), &branch("Concat")], |node| node.after(first));
    assert_eq!(run(&session(Mode::Strict, &g.finish([y])), &[-2.0]), [-2.0, -2.0]);
}

#[test]
fn nodes_in_subgraphs_keep_their_kernels_and_may_opt_out() {
    let seven = kernel("Neg", |_| Ok(floats(&[7.0]))).with_priority(1);
    let service = service(Mode::Strict, |config| _ = config.extensions.add_kernel(seven));
    for change in [std::convert::identity, Node::uncompiled] {
        let mut g = Sketch::new();
        let y = conditional(&mut g, [&branch("Neg"), &branch("Abs")], change);
        assert_eq!(run(&service.session(&g.finish([y])).unwrap(), &[3.0]), [7.0]);
    }
    let (mut g, mut inner) = (Sketch::new(), Sketch::new());
    let magnitude = inner.add(Node::new("Abs", [inner.x]).uncompiled());
    let y = conditional(&mut g, [&inner.finish([magnitude]), &branch("Abs")], |node| node);
    assert_eq!(parts(&service.session(&g.finish([y])).unwrap()), "[flag] if");
}

#[test]
fn shared_subgraphs_are_looked_into_once() {
    let nest = |inner: Model, _| {
        let mut g = Sketch::new();
        let y = conditional(&mut g, [&inner, &inner], |node| node);
        g.finish([y])
    };
    assert_eq!(parts(&session(Mode::Strict, &(0..32).fold(branch("Neg"), nest))), "[flag if]");
}

#[test]
fn a_loop_compiles_inside_a_cluster() {
    let mut body = GraphBuilder::new();
    body.input("iteration", &Shape::scalar(ElementType::I64)).unwrap();
    let more = body.input("more", &Shape::scalar(ElementType::Bool)).unwrap();
    let state = body.input("state", TensorType::new(ElementType::F32, [Dimension::Unknown])).unwrap();
    let doubled = body.add(Node::new("Add", [state, state])).unwrap();
    let mut g = Sketch::new();
    let trips = g.constant(Tensor::scalar(20_i64));
    let node = Node::new("Loop", [Some(trips), None, Some(g.x)]).named("loop");
    let y = g.add(node.subgraph("body", &body.finish("body", [more, doubled]).unwrap()));
    let y = g.op("y", "Neg", [y]);
    let session = session(Mode::Strict, &g.finish([y]));
    assert_eq!((&*parts(&session), run(&session, &[1.0])), ("[loop y]", vec![-1048576.0]));
    assert_eq!(session.service().stats().total.compiles, 1);
}

#[test]
fn interior_tensors_can_be_fed_and_fetched() {
    let (service, model) = (service(Mode::Strict, |_| {}), polynomial());
    let fetching = service.session_with(&model, &SessionOptions::default().fetch("square")).unwrap();
    assert_eq!((&*parts(&fetching), run(&fetching, &[3.0])), ("[square]", vec![9.0]));
    let feeding = service.session_with(&model, &SessionOptions::default().feed("square")).unwrap();
    assert_eq!(feeding.run_named([("x", floats(&[3.0])), ("square", floats(&[1.0]))]).unwrap(), [floats(&[4.0])]);
}

#[test]
fn variables_and_donated_inputs_are_updated_in_place() {
    let mut g = Sketch::new();
    let total = g.graph.variable("total", floats(&[0.0; 100])).unwrap();
    g.add(assign("AssignAddVariable", total, g.x).named("update"));
    let negated = g.op("negated", "Neg", [g.x]);
    let (service, model) = (service(Mode::Strict, |_| {}), g.finish([negated]));
    let (update, total) = (SessionOptions::default().target("update"), model.variable("total").unwrap());
    let (update, address) = (service.session_with(&model, &update).unwrap(), total.read().unwrap().bytes().as_ptr());

    let step = || update.run(&[floats(&[1.0; 100])]).unwrap();
    step();
    let (snapshot, settled) = (total.read().unwrap(), total.read().unwrap().bytes().as_ptr());
    step();
    assert_eq!((snapshot, total.read().unwrap()), (floats(&[1.0; 100]), floats(&[2.0; 100])));
    let copied = total.read().unwrap().bytes().as_ptr();
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..25).for_each(|_| drop(step()))))));
    assert_eq!((total.read().unwrap(), total.read().unwrap().bytes().as_ptr()), (floats(&[102.0; 100]), copied));
    assert!(copied != settled && copied != address);

    let donating = service.session_with(&model, &SessionOptions::default().donate("x")).unwrap();
    let x = floats(&[2.0; 100]);
    let address = x.bytes().as_ptr();
    assert_ne!(donating.run(std::slice::from_ref(&x)).unwrap()[0].bytes().as_ptr(), address);
    let y = donating.run_with(vec![x], &Default::default()).unwrap().remove(0);
    assert_eq!((y.bytes().as_ptr(), y), (address, floats(&[-2.0; 100])));
}

/// However a random graph is cut, it must give what running its nodes in order gives.
#[test]
fn random_graphs_keep_the_order_of_reads_and_writes() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut graph, scalar) = (GraphBuilder::new(), Tensor::scalar::<i32>);
        let mut edges =
            vec![graph.input("x", &Shape::scalar(ElementType::I32)).unwrap(), graph.constant(scalar(3)).unwrap()];
        let variables = ["u", "v"].map(|name| graph.variable(name, scalar(1)).unwrap());
        let mut steps = Vec::new();
        for _ in 0..16 {
            let [kind, which, a, b] = [5, 2, edges.len(), edges.len()].map(|count| random.usize(..count));
            let node = match kind {
                0 => Node::new("Sub", [edges[a], edges[b]]),
                1 => Node::new("Mul", [edges[a], edges[b]]),
                2 => Node::new("Add", [edges[a], variables[which]]),
                3 => assign("AssignVariable", variables[which], edges[a]),
                _ => assign("AssignAddVariable", variables[which], edges[a]),
            };
            let node = match random.usize(..8) {
                0 => node.uncompiled(),
                1 => node.on_device("cpu:1"),
                2 => node.after(edges[b]),
                _ => node,
            };
            edges.push(graph.add(node).unwrap());
            steps.push([kind, which, a, b]);
        }
        let service = service(if seed % 2 == 0 { Mode::Lazy } else { Mode::Off }, |config| {
            (config.devices, config.max_cluster_size) = (two_devices(), random.usize(2..20));
        });
        let session = service.session(&graph.finish("random", edges).unwrap()).unwrap();
        let mut state = [1_i32; 2];
        for x in [5_i32, 7, -2] {
            let mut values = vec![x, 3];
            for &[kind, which, a, b] in &steps {
                values.push(match kind {
                    0 => values[a].wrapping_sub(values[b]),
                    1 => values[a].wrapping_mul(values[b]),
                    3 => values[a],
                    _ => values[a].wrapping_add(state[which]),
                });
                state[which] = if kind >= 3 { values[values.len() - 1] } else { state[which] };
            }
            let found: Vec<i32> = session.run(&[scalar(x)]).unwrap().iter().map(|y| y.values().unwrap()[0]).collect();
            assert_eq!(found, values, "seed {seed}: {}", parts(&session));
        }
    }
}

#[test]
fn a_chain_of_100_000_nodes_overflows_no_stack() {
    let mut g = Sketch::new();
    let (x, last) = (g.x, g.x);
    let last = (0..100_000).fold(last, |y, _| g.add(Node::new("Add", [y, x])));
    assert_eq!(run(&session(Mode::Off, &g.finish([last])), &[1.0]), [100_001.0]);
}
