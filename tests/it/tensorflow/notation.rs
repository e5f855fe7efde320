//! A short notation for graphs, which the tests turn into text `GraphDef`s. Each line is one of:
//!
//! - `x = f32[2,3] 1 2 …`: a placeholder, and what it is fed. Without values it gets a fixed pattern.
//! - `n = i32[2] 1 2`: a constant.
//! - `y = Op(x, n:1, ^z) name{value} …`: a node, with attribute values in the text format, free of spaces.
//! - `function f(a, b) -> r:output:0, b`, up to a line `end`: a function.
//! - `=> y f32[2] 1 2`: a tensor to fetch, and what it must be.

use std::fmt::Write;

use luffer::{ElementType, Shape, Tensor};

#[derive(Default)]
pub struct Case {
    pub graph: String,
    pub feeds: Vec<(String, Tensor)>,
    pub expected: Vec<(String, Tensor)>,
}

impl Case {
    pub fn new(notation: &str) -> Self {
        let (mut case, mut field) = (Self::default(), "node");
        for line in notation.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some((name, value)) = line.strip_prefix("=> ").and_then(|rest| rest.split_once(' ')) {
                case.expected.push((name.into(), tensor(value).unwrap()));
            } else if let Some(header) = line.strip_prefix("function ") {
                case.graph += &function(header);
                field = "node_def";
            } else if line == "end" {
                case.graph += "} }\n";
                field = "node";
            } else {
                let (name, definition) = line.split_once(" = ").unwrap();
                let contents = case.node(name, definition);
                writeln!(case.graph, "{field} {{ name: '{name}' {contents} }}").unwrap();
            }
        }
        case
    }

    fn node(&mut self, name: &str, definition: &str) -> String {
        let Some(value) = tensor(definition) else {
            let (op, inputs, attributes) = call(definition);
            let attribute = |text: &str| {
                let (key, value) = text.split_at(text.find('{').unwrap());
                format!("attr {{ key: '{key}' value {value} }} ")
            };
            let attributes: String = attributes.split_whitespace().map(attribute).collect();
            return format!("op: '{op}' input: {inputs:?} {attributes}");
        };
        if value.element() == ElementType::F32 {
            self.feeds.push((name.into(), value));
            return "op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }".into();
        }
        let dims: String = value.dims().iter().map(|size| format!("dim {{ size: {size} }} ")).collect();
        let tensor = format!("dtype: DT_INT32 tensor_shape {{ {dims}}} int_val: {:?}", value.to_i64s());
        format!("op: 'Const' attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }}")
    }
}

/// Splits `name(a, b) rest`.
fn call(text: &str) -> (&str, Vec<&str>, &str) {
    let ((name, _), (head, rest)) = (text.split_once('(').unwrap(), text.split_once(')').unwrap());
    (name, head[name.len() + 1..].split(", ").filter(|entry| !entry.is_empty()).collect(), rest)
}

fn function(header: &str) -> String {
    let (name, parameters, results) = call(header);
    let mut signature: String = parameters.iter().map(|name| format!("input_arg {{ name: '{name}' }} ")).collect();
    let mut returns = String::new();
    for (position, result) in results.trim_start_matches(" -> ").split(", ").enumerate() {
        write!(signature, "output_arg {{ name: 'result{position}' }} ").unwrap();
        write!(returns, "ret {{ key: 'result{position}' value: '{result}' }} ").unwrap();
    }
    format!("library {{ function {{ signature {{ name: '{name}' {signature}}} {returns}\n")
}

pub fn tensor(text: &str) -> Option<Tensor> {
    let (element, rest) = text.split_once('[')?;
    let (element, (dims, values)) = (ElementType::from_name(element)?, rest.split_once(']')?);
    let shape = Shape::new(element, &dims.split_terminator(',').map(|size| size.parse().unwrap()).collect::<Vec<_>>());
    let mut values: Vec<f64> = values.split_whitespace().map(|value| value.parse().unwrap()).collect();
    if values.is_empty() {
        values = (0..shape.count()).map(|position| ((position * 7 % 11) as f64 - 5.0) / 2.0).collect();
    }
    Some(Tensor::from_f64s(shape, &values).unwrap())
}
