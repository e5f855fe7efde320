//! SavedModels. One signature's part of the graph is read. The saver's restore op, which both versions of TensorFlow
//! write, says which entry of the bundle each variable has.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use luffer_hlo::{Result, ensure, invalid, unsupported};
use prost::Message;
use rustc_hash::FxHashMap;

use super::bundle::{Bundle, Files};
use super::proto::{self, MetaGraph, NamedPort, NamedSignature, Ports};
use super::{convert, import, references, values};
use crate::{Graph, Opening, Registry, Signature, TensorType, file, textproto};

/// The file of the graph, if `path` is that or its folder.
pub fn file_of(path: &Path) -> Option<PathBuf> {
    let names = ["saved_model.pb", "saved_model.pbtxt"];
    let is_file = names.iter().any(|name| path.file_name().is_some_and(|own| own == *name));
    if is_file { Some(path.into()) } else { names.iter().map(|name| path.join(name)).find(|file| file.is_file()) }
}

pub fn load(path: &Path, opening: Opening) -> Result<Graph> {
    let mut weight_files = vec![path.to_owned()];
    let mut files = |name: &str| opening.access.read(weight_files.push_mut(file::beside(path, name)?));
    let mut graph = read(opening.access.read(path)?, super::extension(path) == "pbtxt", &mut files, opening)?;
    graph.weight_files = weight_files;
    Ok(graph)
}

pub fn read(bytes: Bytes, is_text: bool, files: &mut Files, opening: Opening) -> Result<Graph> {
    file::check_not_pointer(&bytes)?;
    let size = bytes.len();
    let registry = opening.registry;
    let model: proto::SavedModel = match is_text {
        true => textproto::parse(str::from_utf8(&bytes).map_err(|error| invalid!("expected text: {error}"))?)?,
        false => Message::decode(bytes).map_err(|error| invalid!("truncated, or not a SavedModel: {error}"))?,
    };
    let meta = tagged(&model.meta_graphs, opening)?;
    let offered = signatures(meta);
    let chosen = &offered[opening.choose(&offered.iter().map(|signature| &*signature.key).collect::<Vec<_>>())?];
    let (nodes, inputs) = cut_out(&meta.graph_def, &chosen.value)
        .map_err(|error| error.at(format_args!("signature '{}'", chosen.key)))?;

    let sources = restored(meta, size, registry)?;
    let mut files = Some(files);
    let mut bundle = None;
    let mut stored = |variable: &str| {
        let Some([key, slice]) = sources.get(variable) else { return Ok(None) };
        if let Some(files) = files.take() {
            bundle = Some(Bundle::open(files)?);
        }
        bundle
            .as_mut()
            .map(|bundle| bundle.tensor(key, slice).map_err(|error| error.at(format_args!("variable '{key}'"))))
            .transpose()
    };
    let mut program = import::import(&meta.graph_def, &nodes, size, registry)?;
    references::resolve(&mut program, &mut stored)?;
    let mut graph = convert(program, &mut stored, registry)?.with_ports(&describe(meta, chosen), &inputs)?;
    let all = model
        .meta_graphs
        .iter()
        .flat_map(|meta| signatures(meta).into_iter().map(move |signature| describe(meta, &signature)));
    graph.signatures = all.collect();
    Ok(graph)
}

/// The graph with exactly the given tags; by default the only one, or that for serving.
fn tagged<'a>(graphs: &'a [MetaGraph], opening: Opening) -> Result<&'a MetaGraph> {
    let wanted = if opening.tags.is_empty() { &["serve".to_owned()] } else { opening.tags };
    let has = |meta: &&MetaGraph| {
        let tags = &meta.meta_info_def.tags;
        tags.iter().all(|tag| wanted.contains(tag)) && wanted.iter().all(|tag| tags.contains(tag))
    };
    ensure!(!graphs.is_empty(), "truncated, or not a SavedModel: it holds no graph");
    let fallback = graphs.first().filter(|_| opening.tags.is_empty() && (graphs.len() == 1 || opening.takes_any));
    graphs.iter().find(has).or(fallback).ok_or_else(|| {
        let sets: Vec<_> = graphs.iter().map(|meta| meta.meta_info_def.tags.join(",")).collect();
        invalid!("no graph has the tags {}; choose one of {} with --tags", wanted.join(","), sets.join("; "))
    })
}

/// By name, and with their ports by name, since a file has them in any order.
fn signatures(meta: &MetaGraph) -> Vec<NamedSignature> {
    let mut all: Vec<_> =
        meta.signature_def.iter().filter(|it| !it.key.starts_with("__saved_model_")).cloned().collect();
    all.sort_by(|x, y| x.key.cmp(&y.key));
    for ports in all.iter_mut().flat_map(|signature| [&mut signature.value.inputs, &mut signature.value.outputs]) {
        ports.sort_by(|x, y| x.key.cmp(&y.key));
    }
    all
}

fn describe(meta: &MetaGraph, NamedSignature { key, value }: &NamedSignature) -> Signature {
    let port = |NamedPort { key, value }: &NamedPort| {
        let declared = value.tensor_shape.as_ref().map(values::declared_shape).unwrap_or_default();
        (key.clone(), TensorType { element: values::element_type(value.dtype).ok(), ..declared })
    };
    let [inputs, outputs] = [&value.inputs, &value.outputs].map(|ports| ports.iter().map(port).collect());
    Signature { name: key.clone(), tags: meta.meta_info_def.tags.clone(), inputs, outputs }
}

/// The nodes between a signature's inputs, which become placeholders, and its outputs; and the names of the former.
fn cut_out(graph: &proto::Graph, ports: &Ports) -> Result<(Vec<proto::Node>, Vec<String>)> {
    if let Some(NamedPort { key, .. }) =
        ports.inputs.iter().chain(&ports.outputs).find(|port| port.value.name.is_empty())
    {
        return Err(unsupported!("'{key}' is a sparse or composite tensor, which is not supported"));
    }
    let mut nodes = Vec::new();
    for NamedPort { key, value } in &ports.inputs {
        values::element_type(value.dtype).map_err(|error| error.at(format_args!("input '{key}'")))?;
        let name = value.name.strip_suffix(":0").unwrap_or(&value.name);
        ensure!(!name.contains(':'), "expected input '{key}' to be a node's first output, found '{name}'");
        let dtype = proto::Value { r#type: Some(value.dtype), ..Default::default() };
        let attr = vec![proto::Attribute { key: "dtype".into(), value: dtype }];
        nodes.push(proto::Node { name: name.into(), op: "Placeholder".into(), input: Vec::new(), attr });
    }
    let inputs: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
    let needed = needed(graph, ports.outputs.iter().map(|port| &*port.value.name), &inputs);
    if let Some(node) = needed.iter().find(|node| node.op == "Placeholder") {
        return Err(invalid!("its outputs need the placeholder '{}', which is none of its inputs", node.name));
    }
    nodes.extend(needed);
    for NamedPort { key, value } in &ports.outputs {
        // No node of the graph has a space in its name.
        let name = format!("output {key}");
        nodes.push(proto::Node { name, op: "Identity".into(), input: vec![value.name.clone()], attr: Vec::new() });
    }
    Ok((nodes, inputs))
}

/// The nodes that `roots` depend on, as far as those that are `fed`.
fn needed<'a>(graph: &'a proto::Graph, roots: impl Iterator<Item = &'a str>, fed: &[String]) -> Vec<proto::Node> {
    let mut unvisited: FxHashMap<_, _> = graph.node.iter().map(|node| &*node.name).zip(0..).collect();
    fed.iter().for_each(|name| _ = unvisited.remove(&**name));
    let (mut pending, mut found): (Vec<_>, Vec<usize>) = (roots.collect(), Vec::new());
    while let Some(input) = pending.pop() {
        if let Some(position) = input.trim_start_matches('^').split(':').next().and_then(|name| unvisited.remove(name))
        {
            pending.extend(graph.node[position].input.iter().map(String::as_str));
            found.push(position);
        }
    }
    found.sort_unstable();
    found.into_iter().map(|position| graph.node[position].clone()).collect()
}

/// For each variable's node, its key in the bundle and which slice of that it is.
fn restored(meta: &MetaGraph, size: usize, registry: &Registry) -> Result<FxHashMap<String, [String; 2]>> {
    let nodes = needed(&meta.graph_def, [&*meta.saver_def.restore_op_name].into_iter(), &[]);
    if nodes.is_empty() {
        return Ok(FxHashMap::default());
    }
    let program = import::import(&meta.graph_def, &nodes, size, registry).map_err(|error| error.at("the saver"))?;
    let source = |node: &super::program::Node| {
        let (&[variable, value], "Assign" | "AssignVariableOp") = (&node.inputs[..], node.op) else { return None };
        let value = program.origin(value);
        let restore = Some(&program[value.node]).filter(|node| node.op == "RestoreV2")?;
        let text = |input: usize| {
            let list: &[String] = program.producer(*restore.inputs.get(input)?).attrs().require("value").ok()?;
            Some(list.get(value.port).or(list.last()).cloned().unwrap_or_default())
        };
        Some((program.producer(variable).name.to_string(), [text(1)?, text(2)?]))
    };
    Ok(program.nodes.iter().filter_map(source).collect())
}
