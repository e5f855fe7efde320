//! Models are written here as text, encoded, read back and run on the evaluator.

mod control;
mod malformed;
mod ops;
mod reader;

use std::sync::{Arc, LazyLock};

use luffer_hlo::text::{parse_shape, parse_tensor};
use luffer_hlo::{Result, Tensor};
use luffer_runtime::Runtime;
use prost::Message;

use super::proto;
use super::tensor::element_type;
use crate::{Checks, Graph, Interpreter, Registry, Runner};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new(1));

/// A tensor in HLO's text form. A shape alone holds -5, 2, -2, 5, 1, …: halved for floats, and made positive by a `+`.
///
/// Host values are `string[2] a/b`, `sequence item; item`, `map keys; values` and `absent`.
fn tensor(text: &str) -> Tensor {
    let (kind, rest) = text.split_once(' ').unwrap_or((text, ""));
    let mut parts = rest.split("; ").filter(|part| !part.is_empty()).map(tensor);
    match (kind, kind.strip_prefix("string")) {
        ("sequence", _) => return Tensor::sequence(parts),
        ("map", _) => return Tensor::map(parts.next().unwrap(), parts.next().unwrap()).unwrap(),
        ("absent", _) => return Tensor::absent(),
        (_, Some(dims)) => {
            return Tensor::from_strings(&parse_shape(&format!("u8{dims}")).unwrap().dims, rest.split('/')).unwrap();
        }
        _ => {}
    }
    if text.ends_with(['}', '"']) {
        return parse_tensor(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    }
    let shape = parse_shape(text.trim_start_matches('+')).unwrap_or_else(|error| panic!("{text}: {error}"));
    let (offset, unit) =
        (if text.starts_with('+') { 1.0 } else { -5.0 }, if shape.element.is_float() { 0.5 } else { 1.0 });
    let values: Vec<_> = (0..shape.count()).map(|position| ((position * 7 % 11) as f64 + offset) * unit).collect();
    Tensor::from_f64s(shape, &values).unwrap()
}

/// For types of at least a byte.
fn stored(name: &str, tensor: &Tensor) -> proto::Tensor {
    proto::Tensor {
        name: name.into(),
        dims: tensor.dims().iter().map(|&size| size as i64).collect(),
        data_type: (1..).find(|&code| element_type(code.into()) == Ok(tensor.element())).unwrap(),
        raw_data: Some(tensor.bytes().to_vec().into()),
        ..Default::default()
    }
}

fn names(list: &str) -> Vec<String> {
    list.split(',').filter(|_| !list.trim().is_empty()).map(|name| name.trim().into()).collect()
}

/// `outputs = domain.Op(inputs) name=value …`.
fn node(text: &str) -> proto::Node {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (op, (inputs, attributes)) =
        call.split_once('(').map(|(op, rest)| (op, rest.split_once(')').unwrap())).unwrap();
    let (domain, op_type) = op.rsplit_once('.').unwrap_or(("", op));
    let attribute = attributes.split_whitespace().map(attribute).collect();
    proto::Node {
        input: names(inputs),
        output: names(outputs),
        op_type: op_type.into(),
        domain: domain.into(),
        attribute,
        ..Default::default()
    }
}

/// The value is an integer, a float, a word, a list of one of those, a tensor, or `@name` of a function's attribute.
fn attribute(text: &str) -> proto::Attribute {
    let (name, value) = text.split_once('=').unwrap();
    let mut attribute = proto::Attribute { name: name.into(), ..Default::default() };
    let list = value.strip_prefix('[').map(|list| names(list.trim_end_matches(']')));
    match (list, value.parse(), value.parse()) {
        (Some(list), ..) if list.iter().all(|entry| entry.parse::<i64>().is_ok()) => {
            (attribute.kind, attribute.ints) = (7, list.iter().flat_map(|entry| entry.parse()).collect())
        }
        (Some(list), ..) if list[0].parse::<f32>().is_ok() => {
            attribute.floats = list.iter().flat_map(|entry| entry.parse()).collect()
        }
        (Some(list), ..) => attribute.strings = list.into_iter().map(Into::into).collect(),
        (_, Ok(int), _) => attribute.int = Some(int),
        (_, _, Ok(float)) => attribute.float = Some(float),
        _ if value.ends_with('}') => attribute.tensor = Some(stored("", &tensor(value)).into()),
        _ if value.starts_with('@') => attribute.reference = value[1..].into(),
        _ => attribute.string = Some(value.to_owned().into()),
    }
    attribute
}

/// Each line is a node, or `name := tensor` for a weight.
fn graph(inputs: &str, lines: &[&str], outputs: &str) -> proto::Graph {
    let ports = |list| names(list).into_iter().map(|name| proto::ValueInfo { name, ..Default::default() }).collect();
    let mut graph = proto::Graph { input: ports(inputs), output: ports(outputs), ..Default::default() };
    for line in lines {
        match line.split_once(" := ") {
            Some((name, value)) => graph.initializer.push(stored(name, &tensor(value))),
            None => graph.node.push(node(line)),
        }
    }
    graph
}

impl proto::Graph {
    /// Gives the last node a subgraph.
    fn with(mut self, name: &str, subgraph: Self) -> Self {
        let attribute = proto::Attribute { name: name.into(), graph: Some(subgraph.into()), ..Default::default() };
        self.node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    fn model(self, version: i64) -> proto::Model {
        proto::Model {
            metadata_props: Vec::new(),
            graph: Some(self),
            opset_import: vec![proto::Opset { domain: String::new(), version }],
            functions: Vec::new(),
        }
    }
}

impl proto::Model {
    fn read(&self) -> Result<Arc<Graph>> {
        super::read(self.encode_to_vec().into(), Registry::standard()).map(Arc::new)
    }

    fn run(&self, inputs: &[&str]) -> Result<Vec<Tensor>> {
        Interpreter::new(&RUNTIME.context()).run(&self.read()?, &tensors(inputs))
    }
}

fn tensors(texts: &[&str]) -> Vec<Tensor> {
    texts.iter().map(|text| tensor(text)).collect()
}

fn agree(expected: &[Tensor], found: &[Tensor]) -> bool {
    let is_close =
        |(x, y): (f64, f64)| x == y || x.is_nan() && y.is_nan() || (x - y).abs() <= 1e-5 + 1e-4 * x.abs().min(y.abs());
    let same = |(x, y): (&Tensor, &Tensor)| {
        let items = |sequence: &Tensor| sequence.items().map(|items| Vec::from_iter(items.cloned()));
        if let (Ok(x), Ok(y)) = (items(x), items(y)) {
            return agree(&x, &y);
        }
        x.shape() == y.shape()
            && (x == y || x.element().is_float() && x.to_f64s().into_iter().zip(y.to_f64s()).all(is_close))
    };
    expected.len() == found.len() && expected.iter().zip(found).all(same)
}

fn describe(outcome: &Result<Vec<Tensor>>) -> String {
    match outcome {
        Ok(tensors) => tensors.iter().map(Tensor::to_string).collect::<Vec<_>>().join(" | "),
        Err(error) => format!("error: {error}"),
    }
}

#[track_caller]
fn assert_gives(outcome: Result<Vec<Tensor>>, expected: &[&str]) {
    assert!(outcome.as_ref().is_ok_and(|found| agree(&tensors(expected), found)), "found {}", describe(&outcome));
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, part: &str) {
    let message = outcome.err().expect("it must fail").message;
    assert!(message.contains(part), "expected `{part}` in: {message}");
}
