//! Rewrites that let more of a program compile, or compile better. Each changes nodes in place.

use super::ops::{DYNAMIC_INDICES, MAX_SLICE_ENTRIES, SIZE_IS_GIVEN};
use super::program::{Edge, Id, Node, Program};
use crate::Attribute;
use crate::lower::is_small;

/// In the outermost graph a weight is a parameter, where in a body it would be part of the code.
pub fn hoist_weights(program: &mut Program) {
    for id in program.ids().filter(|&id| program[id].op == "Const").collect::<Vec<_>>() {
        let is_large = program.constant(Edge::first(id)).is_some_and(|value| !is_small(value.shape()));
        if is_large && program[id].owner.take().is_some() {
            program[id].controls.clear();
        }
    }
}

/// TensorFlow passes all that a loop reads as its state. What a step leaves unchanged is read from outside instead, so
/// weights stay weights, constants stay known, and a handle names its variable.
pub fn bypass_loop_invariants(program: &mut Program) {
    let mut loops: Vec<Id> = program.ids().filter(|&id| program[id].op == "While").collect();
    loops.sort_by_cached_key(|&id| std::cmp::Reverse(program.owners(id).count()));
    for id in loops {
        let step = program[id].bodies[1].clone();
        for (port, (&parameter, &result)) in step.parameters.iter().zip(&step.results).enumerate() {
            if program.origin(result) == Edge::first(parameter) {
                let first = program[id].inputs[port];
                program[parameter].forward(vec![first]);
            }
        }
    }
}

/// `BatchToSpaceND(convolution(SpaceToBatchND(x)))` is a convolution with a dilated window.
pub fn fold_atrous_convolutions(program: &mut Program) {
    for id in program.ids() {
        let Some(Atrous { input, expansion, convolution, squeeze }) = recognize_atrous(program, id) else { continue };
        let mut value = input;
        for mut step in [expansion, Some(convolution), squeeze].into_iter().flatten() {
            step.inputs[0] = value;
            value = Edge::first(program.push(Node { is_public: false, ..step }));
        }
        program[id].forward(vec![value]);
    }
}

/// A one-dimensional convolution is a two-dimensional one between an `ExpandDims` and a `Squeeze`.
struct Atrous<'a> {
    input: Edge,
    expansion: Option<Node<'a>>,
    /// With the block shape, the paddings and the crops as further inputs.
    convolution: Node<'a>,
    squeeze: Option<Node<'a>>,
}

fn recognize_atrous<'a>(program: &Program<'a>, id: Id) -> Option<Atrous<'a>> {
    let before = |node: &Node, ops: &[&str], inputs: usize| {
        let source = program.producer(*node.inputs.first()?);
        let is_plain = source.controls.is_empty() && source.owner == program[id].owner;
        (ops.contains(&source.op) && source.inputs.len() == inputs && is_plain && is_cheap_to_copy(source))
            .then_some(source)
    };
    let to_space = Some(&program[id]).filter(|node| node.op == "BatchToSpaceND" && node.inputs.len() == 3)?;
    let squeeze = before(to_space, &["Squeeze"], 1);
    let convolution = before(squeeze.unwrap_or(to_space), &["Conv2D", "Conv3D", "DepthwiseConv2dNative"], 2)?;
    let expansion = before(convolution, &["ExpandDims"], 2);
    let to_batch = before(expansion.unwrap_or(convolution), &["SpaceToBatchND"], 3)?;

    let block = program.short_list(to_batch.inputs[1])?;
    let spatial = match (expansion, squeeze) {
        (None, None) => 2 + usize::from(convolution.op == "Conv3D"),
        (Some(expansion), Some(squeeze)) if convolution.op != "Conv3D" => {
            let added = program.short_list(expansion.inputs[1])?;
            let axes = [&added[..], squeeze.attrs().require("squeeze_dims").ok()?];
            axes.iter().all(|axes| matches!(axes, [1 | -3])).then_some(1)?
        }
        _ => return None,
    };
    let attrs = convolution.attrs();
    let all_ones = |name| attrs.or::<&[i64]>(name, &[]).is_ok_and(|steps| steps.iter().all(|&step| step == 1));
    let fits = block.len() == spatial
        && block == program.short_list(to_space.inputs[1])?
        && all_ones("strides")
        && all_ones("dilations")
        && attrs.require("padding") == Ok("VALID")
        && attrs.or("data_format", "NHWC").is_ok_and(|format| format.ends_with('C'));
    let mut convolution = fits.then(|| convolution.clone())?;
    convolution.inputs.extend([to_batch.inputs[1], to_batch.inputs[2], to_space.inputs[2]]);
    Some(Atrous { input: to_batch.inputs[0], expansion: expansion.cloned(), convolution, squeeze: squeeze.cloned() })
}

/// A rewrite copies a node for each of its readers, so a large one could take quadratic memory.
fn is_cheap_to_copy(node: &Node) -> bool {
    const SHORT: usize = 128;
    let is_short = |(name, value): &(String, Attribute)| match value {
        _ if name.len() > SHORT => false,
        Attribute::Int(_) => true,
        Attribute::String(text) => text.len() <= SHORT,
        Attribute::Ints(list) => list.len() <= SHORT,
        _ => false,
    };
    node.controls.len() <= SHORT
        && node.attributes.len() <= 8
        && node.fault.is_none()
        && node.attributes.iter().all(is_short)
}

/// Marks where a slice starts as data, if that cannot change its shape. A loop over `x[i]` then compiles.
pub fn free_slice_starts(program: &mut Program) {
    for id in program.ids() {
        match (program[id].op, &program[id].inputs[..]) {
            ("Slice", &[_, _, sizes]) if gives_all_sizes(program, sizes) => {
                program[id].attributes.push((SIZE_IS_GIVEN.into(), true.into()));
            }
            ("StridedSlice", [_, _, _, _]) => {
                free_indices(program, id);
            }
            _ => {}
        }
    }
}

/// Whether no size is -1, which stands for all that is left.
fn gives_all_sizes(program: &Program, sizes: Edge) -> bool {
    program.short_list(sizes).is_some_and(|sizes| sizes.iter().all(|&size| size >= 0))
}

/// Moves the computed indices of a `StridedSlice` out of its packed bounds, and makes them its last inputs.
fn free_indices(program: &mut Program, id: Id) -> Option<()> {
    let shrunk: i64 = program[id].attrs().require("shrink_axis_mask").ok()?;
    let pack = |input: usize| {
        let node = program.producer(program[id].inputs[input]);
        (node.op == "Pack" && node.inputs.len() <= MAX_SLICE_ENTRIES && is_cheap_to_copy(node)).then(|| node.clone())
    };
    let (begin, end) = (pack(1)?, pack(2)?);
    let is_computed = |entry: &usize| shrunk >> entry & 1 == 1 && program.constant(begin.inputs[*entry]).is_none();
    let entries: Vec<usize> = (0..begin.inputs.len().min(end.inputs.len())).filter(is_computed).collect();
    let indices: Vec<Edge> = entries.iter().map(|&entry| begin.inputs[entry]).collect();
    // The bounds' type is not known yet, and this op needs only the shape and type of its input.
    let like = *indices.first()?;
    let zero = program.push(Node { inputs: vec![like], ..program[id].sibling("ZerosLike", 1) });
    for (input, mut bounds) in [(1, begin), (2, end)] {
        entries.iter().for_each(|&entry| bounds.inputs[entry] = Edge::first(zero));
        let bounds = program.push(Node { owner: program[id].owner, is_public: false, ..bounds });
        program[id].inputs[input] = Edge::first(bounds);
    }
    program[id].inputs.extend(indices);
    let entries: Vec<i64> = entries.into_iter().map(|entry| entry as i64).collect();
    program[id].attributes.push((DYNAMIC_INDICES.into(), entries.into()));
    Some(())
}
