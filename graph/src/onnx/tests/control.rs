//! Control flow and shape arithmetic: what lowers as a whole, and what is left to the host.

use luffer_hlo::eval::evaluate;
use luffer_hlo::{ErrorKind, Op};

use super::*;
use crate::{Argument, Cluster, Use};

/// Lowers the whole graph to one computation, and evaluates that.
fn run_whole(model: &proto::Model, inputs: &[&str]) -> Result<Vec<Tensor>> {
    let (graph, mut inputs) = (model.read()?, tensors(inputs));
    let cluster = graph.as_cluster();
    assert_eq!(cluster.obstacle(), None);
    let computation = cluster.lower(&graph, Checks::default(), &arguments(&graph, &inputs))?;
    inputs.extend(cluster.weights().iter().filter_map(|&id| graph.weight(id)).cloned());
    evaluate(&computation, &inputs, &RUNTIME.context())
}

pub fn arguments(graph: &Graph, inputs: &[Tensor]) -> Vec<Argument> {
    let argument = |(input, &usage): (&Tensor, _)| match usage {
        Use::Constant => Argument::Constant(input.clone()),
        _ => Argument::Shape(input.shape().clone()),
    };
    inputs.iter().zip(graph.as_cluster().input_uses()).map(argument).collect()
}

/// The last node must give the same both lowered and on the host.
#[track_caller]
fn check_both(model: &proto::Model, inputs: &[&str], expected: &[&str]) {
    assert_gives(run_whole(model, inputs), expected);
    let (graph, inputs) = (model.read().unwrap(), tensors(inputs));
    let node = graph.nodes().last().unwrap();
    let value = |id| {
        graph
            .weight(id)
            .unwrap_or_else(|| &inputs[graph.inputs().iter().position(|&input| input == id).unwrap()])
            .clone()
    };
    let operands: Vec<_> = node.inputs.iter().map(|input| input.map(value)).collect();
    assert_gives(node.run_kernel(&operands, &Interpreter::new(&RUNTIME.context())), expected);
}

#[track_caller]
fn check_on_host(model: &proto::Model, inputs: &[&str], expected: &[&str]) {
    assert_eq!(run_whole(model, inputs).unwrap_err().kind, ErrorKind::Unsupported);
    assert_gives(model.run(inputs), expected);
}

fn choice(then: &str, otherwise: &str) -> proto::Model {
    let branch = |call| graph("", &["large := f32[40]", &format!("z = {call}")], "z");
    graph("c, x", &["y = If(c)"], "y")
        .with("then_branch", branch(then))
        .with("else_branch", branch(otherwise))
        .model(17)
}

/// Adds `step` to `x` and gives each sum, while it is below `limit`.
fn counting(inputs: &str, rows: bool, stops: bool) -> proto::Model {
    let more = if stops { "more = Less(sum, limit)" } else { "more = Identity(c)" };
    let body = graph(
        "i, c, s",
        &["sum = Add(s, step)", more, "row = Cast(i) to=1"],
        if rows { "more, sum, row" } else { "more, sum" },
    );
    let outputs = if rows { "y, rows" } else { "y" };
    let lines = ["limit := f32[] {5}", "yes := bool[] {true}", &format!("{outputs} = Loop({inputs}, x)")];
    graph("n, x, step", &lines, outputs).with("body", body).model(17)
}

fn running_sum(version: i64, call: &str) -> proto::Model {
    let body = graph("s, row", &["sum = Add(s, row)", "copy = Identity(sum)"], "sum, copy");
    graph("first, x", &[&format!("last, all = Scan{call} num_scan_inputs=1")], "last, all")
        .with("body", body)
        .model(version)
}

/// Models with subgraphs, and inputs for them.
pub fn samples() -> [(proto::Model, Vec<Tensor>); 4] {
    let counts = || tensors(&["i64[] {3}", "f32[] {0}", "f32[] {2}"]);
    [
        (choice("Neg(x)", "ReduceMax(large)"), tensors(&["bool[] {true}", "f32[1]"])),
        (counting("n, yes", true, false), counts()),
        (counting("n, yes", true, true), counts()),
        (running_sum(16, "(first, x) scan_input_axes=[1] scan_output_axes=[1]"), tensors(&["f32[2]", "f32[2,3]"])),
    ]
}

#[test]
fn shape_arithmetic_leaves_no_instruction() {
    let lines = [
        "zero := i64[1] {0}",
        "rest := i64[1] {-1}",
        "e = Exp(x)",
        "shape = Shape(e)",
        "batch = Gather(shape, zero)",
        "target = Concat(batch, rest) axis=0",
        "y = Reshape(e, target)",
    ];
    let graph = graph("x", &lines, "y").model(17).read().unwrap();
    assert_eq!(graph.as_cluster().input_uses(), [Use::Data]);
    let computation =
        graph.as_cluster().lower(&graph, Checks::default(), &arguments(&graph, &tensors(&["f32[5,2,3]"]))).unwrap();
    let ops: Vec<_> = computation.instructions().iter().map(|instruction| &instruction.op).collect();
    assert!(matches!(ops[..], [Op::Unary(_), Op::Reshape(dims)] if dims[..] == [5, 6]), "{ops:?}");
}

#[test]
fn branches_read_captures_and_their_own_weights() {
    let model = choice("Neg(x)", "ReduceMax(large)");
    check_both(&model, &["bool[] {true}", "f32[1] {3}"], &["f32[1] {-3}"]);
    check_both(&model, &["bool[1] {false}", "f32[1] {3}"], &["f32[1] {2.5}"]);
}

#[test]
fn branches_that_differ_in_shape_or_do_not_fit_are_left_to_the_host() {
    check_on_host(&choice("Neg(x)", "ReduceMax(x)"), &["bool[] {false}", "f32[2] {1, 2}"], &["f32[1] {2}"]);
    let unfit = choice("Neg(x)", "Add(x, large)");
    check_on_host(&unfit, &["bool[] {true}", "f32[2] {1, 2}"], &["f32[2] {-1, -2}"]);
    assert_fails(unfit.run(&["bool[] {false}", "f32[2]"]), "cannot broadcast [2] with [40]");
}

#[test]
fn a_loop_stops_at_its_count_or_its_condition() {
    for (control, trips, sum) in [("n, ", 2, 4), ("n, yes", 9, 6), (", yes", 0, 6), ("n, yes", -1, 0)] {
        let inputs = [&format!("i64[] {{{trips}}}"), "f32[] {0}", "f32[] {2}"];
        check_both(&counting(control, false, true), &inputs, &[&format!("f32[] {{{sum}}}")]);
    }
}

#[test]
fn a_loop_with_rows_lowers_only_if_their_number_is_known() {
    let inputs = ["i64[] {4}", "f32[] {0}", "f32[] {2}"];
    check_both(&counting("n, yes", true, false), &inputs, &["f32[] {8}", "f32[4] {0, 1, 2, 3}"]);
    check_on_host(&counting("n, yes", true, true), &inputs, &["f32[] {6}", "f32[3] {0, 1, 2}"]);
}

#[test]
fn state_that_grows_is_left_to_the_host() {
    let body = graph("i, c, s", &["longer = Concat(s, x) axis=0"], "c, longer");
    let model = graph("n, x", &["y = Loop(n, , x)"], "y").with("body", body).model(17);
    check_on_host(&model, &["i64[] {2}", "i32[1] {7}"], &["i32[3] {7, 7, 7}"]);
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let inputs = ["f32[2] {0, 0}", "f32[2,3] {1, 2, 3, 4, 5, 6}"];
    let backward = running_sum(16, "(first, x) scan_input_axes=[-1] scan_input_directions=[1]");
    check_both(&backward, &inputs, &["f32[2] {6, 15}", "f32[3,2] {3, 6, 5, 11, 6, 15}"]);
    let turned = running_sum(16, "(first, x) scan_input_axes=[1] scan_output_axes=[1] scan_output_directions=[1]");
    check_both(&turned, &inputs, &["f32[2] {6, 15}", "f32[2,3] {6, 3, 1, 15, 9, 4}"]);
    assert_gives(running_sum(8, "(, first, x)").run(&inputs), &["f32[2] {6, 15}", "f32[2,3] {1, 3, 6, 4, 9, 15}"]);
}

#[test]
fn a_long_loop_that_decides_a_shape_is_not_run_during_lowering() {
    let mut lines =
        graph("", &["first := i64[1] {2}", "size = Loop(, , first)"], "y").with("body", graph("i, c, s", &[], "c, s"));
    lines.node.push(node("y = ConstantOfShape(size)"));
    let error = run_whole(&lines.model(17), &[]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unsupported, "{error}");
}

#[test]
fn heavy_work_is_not_done_during_lowering() {
    let lines = ["n := i64[1] {1000000000}", "big = ConstantOfShape(n) value=i64[1]{1}", "size = ReduceMax(big)"];
    let model = graph("", &[&lines[..], &["y = ConstantOfShape(size)"]].concat(), "y").model(17);
    assert_fails(run_whole(&model, &[]), "a shape depends on 1000000000 operations");

    let pool = "y = MaxPool(x) kernel_shape=[1000001,1000001] pads=[500000,500000,500000,500000]";
    let graph = graph("", &["x := f32[1,1,1,1]", pool], "y").model(17).read().unwrap();
    let computation = graph.as_cluster().lower(&graph, Checks::default(), &[]).unwrap();
    assert!(computation.instructions().iter().any(|instruction| matches!(instruction.op, Op::ReduceWindow { .. })));
}

#[test]
fn a_subgraph_sees_what_is_fed_in_place_of_a_default() {
    let branch = || graph("", &["z = Neg(w)"], "z");
    let outer = graph("w", &["w := f32[] {1}", "c := bool[] {true}", "y = If(c)"], "y");
    let graph = outer.with("then_branch", branch()).with("else_branch", branch()).model(17).read().unwrap();
    let (nodes, fed) = (Vec::from_iter(graph.node_ids()), tensor("f32[] {5}"));
    let cluster = Cluster::with_inputs(&graph, &nodes, &[graph.find("w").unwrap()], graph.outputs());
    let computation = cluster.lower(&graph, Checks::default(), &[Argument::Shape(fed.shape().clone())]).unwrap();
    assert_gives(evaluate(&computation, &[fed], &RUNTIME.context()), &["f32[] {-5}"]);
}

#[test]
fn sequences_of_known_length_leave_one_computation() {
    let body = graph(
        "i, go, parts",
        &[
            "again = Identity(go)",
            "last = SequenceAt(parts, i)",
            "next = Add(last, last)",
            "more = SequenceInsert(parts, next)",
        ],
        "again, more",
    );
    let negate = graph("item", &["negated = Neg(item)"], "negated");
    let mut main = graph("x", &["trips := i64[] {2}", "first = SplitToSequence(x)", "all = Loop(trips, , first)"], "y")
        .with("body", body);
    main.node.push(node("mapped = SequenceMap(all)"));
    main = main.with("body", negate);
    main.node.push(node("y = ConcatFromSequence(mapped) axis=0"));
    let (model, expected) = (main.model(18), "i32[4] {5, -2, 10, -4}");
    assert_gives(model.run(&["i32[2]"]), &[expected]);

    let (graph, x) = (model.read().unwrap(), tensor("i32[2]"));
    let whole =
        graph.as_cluster().lower(&graph, Checks::default(), &[crate::Argument::Shape(x.shape().clone())]).unwrap();
    assert_gives(luffer_hlo::eval::evaluate(&whole, &[x], &luffer_hlo::eval::Plain), &[expected]);
}
