//! From operators to the nodes of a program.

use std::sync::Arc;

use bytes::Bytes;
use luffer_hlo::{ElementType, Result, Tensor, ensure, invalid};

use super::aliases::{self, Alias, Codes};
use super::reader::{Reader, Scope};
use super::schema::{Code, Operator, Spec, Step};
use super::{DOMAIN, flatbuffer, ops};
use crate::helpers::check_count;
use crate::tensorflow;
use crate::tensorflow::program::{Edge, FORWARD, Id};

impl<'a> Reader<'a> {
    pub fn steps(&mut self, scope: &mut Scope) -> Result<()> {
        for index in 0..scope.subgraph.step_count()? {
            let step = self.model.step(&scope.subgraph, index, &mut self.budget)?;
            let name = step.operator.outputs.first().map(|output| &*output.name).filter(|name| !name.is_empty());
            scope.name = name.map_or_else(|| format!("operator {index}").into(), Into::into);
            let op = match &step.code {
                Code::Builtin(name) => name,
                Code::Custom(name, _) => &**name,
            };
            let place = format!("node '{}' ({op})", scope.name);
            self.step(scope, &step)
                .map_err(|error| if error.message.starts_with("node '") { error } else { error.at(place) })?;
        }
        Ok(())
    }

    fn step(&mut self, scope: &mut Scope, Step { code, inputs, outputs, operator }: &Step) -> Result<()> {
        let present = || inputs.iter().zip(&operator.inputs).filter_map(|(&index, spec)| Some((index, spec.as_ref()?)));
        let values = present().map(|(index, spec)| self.value(scope, index, spec)).collect::<Result<Vec<_>>>()?;
        let id = match code {
            Code::Builtin(name) => self.builtin(scope, name, operator, values)?,
            Code::Custom(name, options) => self.custom(scope, name, options, values, outputs.len())?,
        };
        let given = self.program[id].outputs;
        ensure!(outputs.len() <= given, "expected at most {given} outputs, found {}", outputs.len());
        for (port, (&index, spec)) in outputs.iter().zip(&operator.outputs).enumerate() {
            let rounds = matches!(code, Code::Builtin("CAST" | "BITCAST" | "STABLEHLO_CONVERT") | Code::Custom(..));
            let value = Edge { node: id, port };
            let value = if rounds { self.half_as(scope, spec, value, ElementType::F32) } else { value };
            if self.program[value.node].op != "VarHandleOp" {
                self.publish(value.node, &spec.name);
            }
            scope.values.insert(index, value);
        }
        // A recurrent op gives its new states after its outputs.
        for ((index, spec), port) in present().filter(|(_, spec)| spec.is_state).zip(outputs.len()..given) {
            let handle = self.state(scope, index, spec)?;
            let write = self.push(scope, "AssignVariableOp", vec![handle, Edge { node: id, port }], 0);
            self.in_order(scope, write);
        }
        Ok(())
    }

    fn builtin(&mut self, scope: &mut Scope, name: &'static str, operator: &Operator, inputs: Vec<Edge>) -> Result<Id> {
        let options = &operator.options;
        let outputs = operator.outputs.len();
        match name {
            "IF" => self.branch(scope, "If", &[options.int(1)?, options.int(0)?], &inputs, outputs),
            "STABLEHLO_CASE" => self.branch(scope, "Case", &options.ints(0)?, &inputs, outputs),
            "WHILE" | "STABLEHLO_WHILE" => self.repeat(scope, [options.int(0)?, options.int(1)?], inputs),
            "CALL" | "STABLEHLO_COMPOSITE" => {
                let body = self.instantiate(scope, options.int(usize::from(name != "CALL"))?, scope.owner, &inputs)?;
                scope.last_effect = body.effects.first().copied();
                let count = body.results.len();
                Ok(self.push(scope, FORWARD, body.results, count))
            }
            "CALL_ONCE" => self.initialize(scope, options.int(0)?).map(|()| self.push(scope, "NoOp", Vec::new(), 0)),
            "VAR_HANDLE" => {
                Ok(self.handle([options.text(0)?, options.text(1)?].join("/").trim_start_matches('/')).node)
            }
            "READ_VARIABLE" | "ASSIGN_VARIABLE" => self.access(scope, name == "READ_VARIABLE", operator, inputs),
            _ => {
                let is_quantized = operator.inputs.iter().flatten().any(|spec| spec.quantization.is_some());
                match (aliases::find(name, operator)?, self.registry.get(DOMAIN, name).is_some()) {
                    (Some(alias), is_own) if !(is_own && is_quantized) => self.aliased(scope, alias, operator, inputs),
                    (_, true) => self.own(scope, name, operator.clone(), inputs),
                    _ => Ok(self.refuse(scope, name, outputs)),
                }
            }
        }
    }

    /// Reading goes on, so that one error can list all such ops.
    fn refuse(&mut self, scope: &Scope, op: &str, outputs: usize) -> Id {
        self.missing.push(op.into());
        self.push(scope, "NoOp", Vec::new(), outputs)
    }

    fn own(&mut self, scope: &Scope, name: &'static str, operator: Operator, inputs: Vec<Edge>) -> Result<Id> {
        let states = operator.inputs.iter().flatten().filter(|spec| spec.is_state && ops::is_recurrent(name)).count();
        let id = self.push(scope, name, inputs, operator.outputs.len() + states);
        if let Some((field, count)) = ops::body_of(name, &operator) {
            self.attach(scope, id, &[operator.options.int(field)?], count)?;
        }
        self.program[id].definition = Some(self.registry.find(DOMAIN, name)?);
        self.program[id].attributes.push((ops::OPERATOR.into(), Arc::new(operator).into()));
        Ok(id)
    }

    fn aliased(&mut self, scope: &Scope, alias: Alias, operator: &Operator, mut inputs: Vec<Edge>) -> Result<Id> {
        let between = |input: Spec, output: Spec| Operator {
            inputs: vec![Some(input)],
            outputs: vec![output],
            ..Operator::default()
        };
        let mut zero = None;
        for (input, spec) in inputs.iter_mut().zip(operator.inputs.iter().flatten()) {
            match (&spec.quantization, alias.codes) {
                (Some(_), Codes::Real) => {
                    *input = Edge::first(self.own(
                        scope,
                        "DEQUANTIZE",
                        between(spec.clone(), spec.dequantized()),
                        vec![*input],
                    )?);
                }
                (Some(quantization), Codes::Centred) => {
                    let point = self.constant(scope, Tensor::scalar(quantization.zeros[0]).convert(spec.numbers()?)?);
                    (*input, zero) = (self.apply(scope, "Sub", vec![*input, point], Vec::new()), Some(point));
                }
                _ if alias.op == "Bitcast" => *input = self.half_as(scope, spec, *input, ElementType::F16),
                _ => {}
            }
        }
        inputs.extend(alias.last_input.map(|value| self.constant(scope, value)));
        // With this option, the ends count from the starts.
        if let ("StridedSlice", [_, starts, ends, _]) = (alias.op, &mut inputs[..])
            && operator.options.flag(5)?
        {
            *ends = self.apply(scope, "AddV2", vec![*starts, *ends], Vec::new());
        }
        let id = self.push(scope, alias.op, inputs, operator.outputs.len());
        self.program[id].attributes = alias.attributes;
        match (&operator.outputs[..], zero) {
            (_, Some(zero)) => Ok(self.apply(scope, "AddV2", vec![Edge::first(id), zero], Vec::new()).node),
            ([output], _) if alias.codes == Codes::Real && output.quantization.is_some() => {
                self.own(scope, "QUANTIZE", between(output.dequantized(), output.clone()), vec![Edge::first(id)])
            }
            _ => Ok(id),
        }
    }

    /// A Flex op is TensorFlow's, with its `NodeDef` among its options. Any other must be a user's.
    fn custom(&mut self, scope: &Scope, name: &str, options: &Bytes, inputs: Vec<Edge>, outputs: usize) -> Result<Id> {
        let flex = name
            .strip_prefix("Flex")
            .filter(|op| !matches!(*op, "If" | "Case" | "While") && !tensorflow::uses_variable(op));
        if let Some(op) = flex.and_then(|op| self.registry.get(tensorflow::DOMAIN, op)) {
            let id = self.push(scope, &op.name, inputs, outputs);
            self.program[id].attributes =
                tensorflow::embedded_attributes(flatbuffer::second_string(options)?, &mut self.budget)?;
            return Ok(id);
        }
        let Some(op) = self.registry.get(DOMAIN, name).filter(|_| !ops::is_built_in(name)) else {
            return Ok(self.refuse(scope, name, outputs));
        };
        let id = self.push(scope, "CUSTOM", inputs, outputs);
        self.budget.spend(options.len())?;
        self.program[id].definition = Some(op.clone());
        self.program[id].attributes.push(("options".into(), Tensor::vector(options.to_vec()).into()));
        Ok(id)
    }
}

/// Control flow and variables.
impl<'a> Reader<'a> {
    fn branch(
        &mut self,
        scope: &mut Scope,
        op: &'a str,
        subgraphs: &[i64],
        inputs: &[Edge],
        outputs: usize,
    ) -> Result<Id> {
        let (Some((&selector, arguments)), [_, ..]) = (inputs.split_first(), subgraphs) else {
            return Err(invalid!("expected a selector and branches"));
        };
        let selector = self.as_scalar(scope, selector);
        let id = self.push(scope, op, vec![selector], outputs);
        for &index in subgraphs {
            let body = self.instantiate(scope, index, Some(id), arguments)?;
            check_count("results of each branch", outputs, body.results.len())?;
            self.program[id].bodies.push(body);
        }
        Ok(self.with_effects(scope, id))
    }

    fn repeat(&mut self, scope: &mut Scope, subgraphs: [i64; 2], inputs: Vec<Edge>) -> Result<Id> {
        let count = inputs.len();
        let id = self.push(scope, "While", inputs, count);
        self.attach(scope, id, &subgraphs, count)?;
        check_count("results of the condition", 1, self.program[id].bodies[0].results.len())?;
        check_count("results of the body", count, self.program[id].bodies[1].results.len())?;
        let outer = scope.owner.replace(id);
        self.program[id].bodies[0].results[0] = self.as_scalar(scope, self.program[id].bodies[0].results[0]);
        scope.owner = outer;
        Ok(self.with_effects(scope, id))
    }

    /// A condition may be a vector of one element, which to TensorFlow is always true.
    fn as_scalar(&mut self, scope: &Scope, value: Edge) -> Edge {
        let dims = self.constant(scope, Tensor::vector(Vec::<i32>::new()));
        self.apply(scope, "Reshape", vec![value, dims], Vec::new())
    }

    fn with_effects(&mut self, scope: &mut Scope, id: Id) -> Id {
        if self.program[id].bodies.iter().any(|body| !body.effects.is_empty()) { self.in_order(scope, id) } else { id }
    }

    /// What a subgraph that runs once assigns are the first values of variables.
    fn initialize(&mut self, scope: &Scope, index: i64) -> Result<()> {
        let first = self.program.nodes.len();
        self.instantiate(scope, index, scope.owner, &[])?;
        for node in self.program.nodes[first..].iter().filter(|node| node.op == "AssignVariableOp") {
            let is_plain = |id| self.program[id].op != "ReadVariableOp" && self.program[id].bodies.is_empty();
            let &[handle, value] = &node.inputs[..] else { return Err(invalid!("expected a variable and a value")) };
            let sources = self.program.sorted([value.node], |_| true)?;
            self.budget.spend(64 * sources.len())?;
            ensure!(node.owner.is_none() && sources.into_iter().all(is_plain), "expected first values from constants");
            self.initializers.push((self.program.producer(handle).name.clone(), value));
        }
        Ok(())
    }

    fn access(&mut self, scope: &mut Scope, is_read: bool, operator: &Operator, inputs: Vec<Edge>) -> Result<Id> {
        // One that is assigned before it is read has no first value to tell its shape.
        if let ([_, Some(value)], Some(&handle)) = (&operator.inputs[..], inputs.first()) {
            let handle = self.program.origin(handle).node;
            if self.program[handle].op == "VarHandleOp" {
                self.program[handle].attributes =
                    vec![("dtype".into(), value.held()?.into()), ("shape".into(), value.declared()?.into())];
            }
        }
        let id = self.push(scope, if is_read { "ReadVariableOp" } else { "AssignVariableOp" }, inputs, is_read.into());
        Ok(self.in_order(scope, id))
    }
}
