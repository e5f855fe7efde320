//! The variables of TensorFlow 1, whose nodes give references, as weights or as resource variables.

use luffer_hlo::{Result, invalid};
use rustc_hash::FxHashSet;

use super::program::{Edge, FORWARD, Id, Node, Program};
use super::variables::Stored;

/// The ops that write through a reference, and their equals.
#[rustfmt::skip]
const WRITERS: [(&str, &str); 14] = [
    ("Assign", "AssignVariableOp"), ("AssignAdd", "AssignAddVariableOp"), ("AssignSub", "AssignSubVariableOp"),
    ("ScatterUpdate", "ResourceScatterUpdate"), ("ScatterAdd", "ResourceScatterAdd"), ("ScatterSub", "ResourceScatterSub"),
    ("ScatterMul", "ResourceScatterMul"), ("ScatterDiv", "ResourceScatterDiv"), ("ScatterMin", "ResourceScatterMin"),
    ("ScatterMax", "ResourceScatterMax"), ("ScatterNdUpdate", "ResourceScatterNdUpdate"),
    ("ScatterNdAdd", "ResourceScatterNdAdd"), ("ScatterNdSub", "ResourceScatterNdSub"),
    ("ApplyGradientDescent", "ResourceApplyGradientDescent"),
];

fn is_variable(node: &Node) -> bool {
    matches!(node.op, "Variable" | "VariableV2")
}

pub fn resolve(program: &mut Program, stored: &mut Stored) -> Result<()> {
    let mut written = FxHashSet::default();
    let writer = |node: &Node| WRITERS.iter().find(|(op, _)| *op == node.op).map(|(_, equal)| *equal);
    for id in program.ids().filter(|&id| writer(&program[id]).is_some()) {
        written.extend(program[id].inputs.first().map(|&edge| program.origin(edge).node));
    }
    for id in program.ids() {
        let node = &program[id];
        // A reference passes through `Identity`, so its last reader sees the writes that come before that.
        if node.op == FORWARD && node.controls.is_empty() && program.unread.binary_search(&id).is_err() {
            continue;
        }
        let equal = writer(node);
        for input in usize::from(equal.is_some())..node.inputs.len() {
            let source = program.origin(program[id].inputs[input]).node;
            if is_variable(&program[source]) && written.contains(&source) {
                program[id].inputs[input] = read_for(program, id, input);
            }
        }
        if let (Some(op), Some(&handle)) = (equal, program[id].inputs.first()) {
            let Node { inputs, controls, .. } = program[id].clone();
            let write = program.push(Node { inputs, controls, ..program[id].sibling(op, 0) });
            let node = &mut program[id];
            (node.op, node.inputs, node.controls, node.attributes) =
                ("ReadVariableOp", vec![handle], vec![write], Vec::new());
        }
    }
    for id in program.ids() {
        let node = &mut program[id];
        if is_variable(node) && written.contains(&id) {
            node.op = "VarHandleOp";
        } else if is_variable(node) {
            let value =
                stored(&node.name).and_then(|value| value.ok_or_else(|| invalid!("the model stores no value for it")));
            (node.attributes, node.op) =
                (vec![("value".into(), value.map_err(|error| node.blame(error))?.into())], "Const");
        }
    }
    Ok(())
}

/// A read that waits for all that its reader does.
fn read_for(program: &mut Program, reader: Id, input: usize) -> Edge {
    let node = &program[reader];
    let read = Node {
        inputs: vec![node.inputs[input]],
        controls: node.sources().collect(),
        ..node.sibling("ReadVariableOp", 1)
    };
    Edge::first(program.push(read))
}
