//! Graphs that are wrong, or ask for too much.

use std::fmt::Write;
use std::time::Duration;

use luffer::{CancelToken, ErrorKind, Mode, RunOptions, Tensor};

use super::notation::Case;
use super::{cases, open, service};
use crate::support::assert_contains;

#[track_caller]
fn refuse(notation: &str, kind: ErrorKind, message: &str) {
    let case = Case::new(notation);
    let error = case.session(&service(Mode::Off)).and_then(|session| session.run(&case.inputs(&session))).unwrap_err();
    assert_contains(&error.message, message);
    assert_eq!(error.kind, kind, "{error}");
}

#[test]
fn wrong_graphs_are_refused_by_name() {
    for (notation, message) in [
        ("a = Neg(b) \n b = Neg(a) \n c = Neg(b)", "it depends on itself"),
        ("a = Neg(b)", "node 'a' (Neg): no node is named 'b'"),
        ("a = f32[] 1 \n a = Neg(a)", "two nodes are named 'a'"),
        ("a = f32[] 1 \n b = Neg(a:1)", "node 'a' (Placeholder) has no output 1"),
        ("a = f32[] 1 \n b = PartitionedCall(a) f{func{name:'g'}}", "the library has no function 'g'"),
        ("a = f32[] 1 \n b = Exit(a)", "not directly within a loop"),
        ("a = f32[2] \n b = MatMul(a, a)", "expected rank 2, found f32[2]"),
        (
            "v = VarHandleOp() dtype{type:DT_FLOAT} shape{shape{}} \n y = ReadVariableOp(v)",
            "gives its variable no value",
        ),
        ("n = i32[2] 65536 65536 \n a = Fill(n, z) \n z = i32[] 0 \n b = Size(a)", "that holds 4294967296, found i32"),
        ("a = f32[] 1 \n b = Neg(a) alpha{f:}", "line 2: expected a number, found `}`"),
        ("a = f32[] 1 \n b = Neg(a) alpha{float:1}", "line 2: expected the name of a field"),
    ] {
        refuse(notation, ErrorKind::Invalid, message);
    }
}

#[test]
fn what_is_unsupported_is_named() {
    for (notation, message) in [
        ("function f(x) -> y:z:0 \n y = Zap(x) \n end \n a = Pop() \n b = Pop() \n c = f(a)", "Pop (2 nodes), Zap."),
        ("a = f32[] 1 \n b = Neg(a) twice{b:true}", "attribute 'twice' is not supported"),
        ("a = Placeholder() dtype{type:DT_STRING} \n b = Shape(a)", "DT_STRING"),
        ("a = Placeholder() dtype{type:DT_RESOURCE} \n b = ReadVariableOp(a)", "freeze the graph"),
        ("a = f32[] 1 \n b = Merge(a, a)", "one input from each branch"),
        ("a = f32[] 1 \n b = Switch(a, a) \n c = AddV2(b, b:1)", "do not nest"),
    ] {
        refuse(notation, ErrorKind::Unsupported, message);
    }
}

#[test]
fn small_files_that_stand_for_much_are_refused() {
    let terabyte =
        "a = Const() value{tensor{dtype:DT_INT8,tensor_shape{dim{size:1099511627776}},int_val:1}} \n b = Neg(a)";
    refuse(terabyte, ErrorKind::Limit, "expand to more than");
    refuse("function f(x) -> y:result0:0 \n y = f(x) \n end \n a = f32[] 1 \n b = f(a)", ErrorKind::Limit, "recursive");
    refuse(&format!("a = Neg() b{}", "{func{attr{value".repeat(100_000)), ErrorKind::Limit, "nest deeper");
    let initializer = "v = VarHandleOp() \n n = i32[2] 65536 65536 \n z = i32[] 0 \n big = Fill(n, z)";
    refuse(&format!("{initializer} \n set = AssignVariableOp(v, big)"), ErrorKind::Limit, "number of operations");
    let twice = "x = f32[0] \n z = i32[] 0 \n y = Split(z, x) num_split{i:4611686018427387904} num_split{i:1}";
    refuse(twice, ErrorKind::Limit, "an output count");
    refuse("x = f32[1] \n n = i32[63] \n y = StridedSlice(x, n, n, n)", ErrorKind::Limit, "a slice's length");

    let (mut doubling, mut nested) = (String::new(), "s0 = f32[] 1\n".to_owned());
    for level in 0..40 {
        let (next, long) = (level + 1, "n".repeat(1000));
        writeln!(doubling, "function f{next}(x) -> x \n {long}a = f{level}(x) \n {long}b = f{level}(x) \n end")
            .unwrap();
        writeln!(nested, "s{next} = Switch(s{level}, s0)").unwrap();
    }
    refuse(&(doubling + "function f0(x) -> x \n end \n a = f32[] 1 \n b = f40(a)"), ErrorKind::Limit, "expand to more");
    refuse(&nested, ErrorKind::Limit, "nest deeper");
}

#[test]
fn a_long_chain_overflows_no_stack() {
    let chain: String =
        (0..100_000).rev().map(|link| format!("node {{ name: 'n{}' op: 'Neg' input: 'n{link}' }}", link + 1)).collect();
    let model = open("chain.pbtxt", chain + &Case::new("n0 = i32[] 1").graph).unwrap();
    assert_eq!(model.outputs()[0].name, "n100000");
}

/// Swaps words of the sample graphs for others of their sort. Any answer will do but an internal error.
#[test]
fn mutated_graphs_never_panic() {
    const NUMBERS: [&str; 9] = ["0", "1", "2", "3", "-1", "-2", "64", "-2147483648", "9223372036854775807"];
    let (service, mut random, mut ran) = (service(Mode::Off), fastrand::Rng::with_seed(1), 0);
    let rounds = std::env::var("ROUNDS").map_or(40, |rounds| rounds.parse().unwrap());
    for notation in cases() {
        for _ in 0..rounds {
            let mut case = Case::new(notation);
            let is_separator = |c: char| !c.is_alphanumeric() && !"_-".contains(c);
            let graph = case.graph.clone();
            let mut words: Vec<_> =
                graph.split_inclusive(is_separator).map(|word| word.split_at(word.len() - 1)).collect();
            let is_quoted = |(_, end): &(&str, &str)| matches!(*end, "'" | "\"");
            let names: Vec<_> = words.iter().copied().filter(|word| is_quoted(word) && !word.0.is_empty()).collect();
            for _ in 0..random.usize(1..40) {
                let position = random.usize(..words.len());
                if words[position].0.parse::<i64>().is_ok() {
                    words[position].0 = NUMBERS[random.usize(..NUMBERS.len())];
                } else if words[position].1 == "\"" && !words[position].0.is_empty() {
                    let inputs: Vec<_> = names.iter().filter(|name| name.1 == "\"").collect();
                    words[position].0 = inputs[random.usize(..inputs.len())].0;
                }
            }
            case.graph = words.into_iter().flat_map(|(word, end)| [word, end]).collect();
            let options =
                RunOptions::default().with_cancel(CancelToken::with_timeout(Duration::from_millis(200)).unwrap());
            let run = |session: luffer::Session| -> luffer::Result<Vec<Tensor>> {
                session.run_with(case.inputs(&session), &options)
            };
            match case.session(&service).and_then(run) {
                Ok(_) => ran += 1,
                Err(error) => assert_ne!(error.kind, ErrorKind::Internal, "{error}\n{}", case.graph),
            }
        }
    }
    assert!(ran > 0);
}
