//! Regions, calls and control flow.

use smallvec::smallvec;

use super::{Scope, Site, chlo, size};
use crate::stablehlo::ir::{self, Id};
use crate::{Builder, Computation, ElementType, Op, Region, Result, Shape, Sizes, Tensor, Value, Values};
use crate::{compose, ensure, invalid, unsupported};

/// How a region, which in HLO reads only its parameters, comes by a value from around it.
enum Capture {
    /// A copy of a constant, which may be a scalar that fills the shape.
    Constant(Tensor, Sizes),
    /// A small tensor of run-time sizes.
    Sizes(Shape, Sizes),
    /// The next of the parameters added after its own.
    Lifted,
}

#[derive(Default)]
struct Captures {
    ids: Vec<Id>,
    /// One for each tensor of `ids`.
    ways: Vec<Capture>,
    lifted: Vec<Value>,
}

fn static_arguments(function: &ir::Function, region: &ir::Region) -> Result<Vec<(ElementType, Sizes)>> {
    let types = function.tensor_types(region.arguments.clone());
    types.iter().map(|found| Ok((found.element, crate::size::fixed(&found.static_shape()?.dims)))).collect()
}

impl<'s> Site<'s> {
    pub(super) fn regions<const N: usize>(&self) -> Result<&'s [ir::Region; N]> {
        let regions = &self.operation.regions[..];
        regions.try_into().map_err(|_| invalid!("expected {N} regions, found {}", regions.len()))
    }

    fn shapes(&self, values: &[Value]) -> Vec<(ElementType, Sizes)> {
        values.iter().map(|&value| (self.b.element(value), self.b.sizes(value))).collect()
    }

    fn captures(&self, regions: &[ir::Region], must_be_constant: bool) -> Result<Captures> {
        let mut captures = Captures::default();
        regions.iter().for_each(|region| region.find_uses_below(region.arguments.start, &mut captures.ids));
        captures.ids.sort_unstable();
        captures.ids.dedup();
        for value in self.frame.gather(&captures.ids) {
            let shape = self.b.capacity(value);
            let may_be_size = self.scope.context.module.is_symbolic && shape.element.is_integer() && shape.rank() <= 1;
            if let Some(sizes) = may_be_size.then(|| self.symbolic(value)).flatten() {
                captures.ways.push(Capture::Sizes(shape, sizes));
                continue;
            }
            let constant = match self.literal(value) {
                None if must_be_constant || may_be_size => self.scope.known(value)?,
                literal => literal,
            };
            captures.lifted.extend(constant.is_none().then_some(value));
            captures
                .ways
                .push(constant.map_or(Capture::Lifted, |tensor| Capture::Constant(tensor, self.b.sizes(value))));
        }
        Ok(captures)
    }

    /// The tensor of a constant, or the scalar of a splat.
    fn literal(&self, value: Value) -> Option<Tensor> {
        let computation = self.b.so_far();
        let step = computation.definition(value)?;
        let is_splat = matches!(&step.op, Op::Broadcast { mapping, .. } if mapping.is_empty());
        computation.constant(if is_splat { step.operands[0] } else { value }).cloned()
    }

    /// Lowers a region to a computation that takes `arguments` and then the lifted values, which it also returns if
    /// `carries` is set.
    fn close(
        &self,
        region: &ir::Region,
        arguments: &[(ElementType, Sizes)],
        captures: &Captures,
        carries: bool,
    ) -> Result<Region> {
        self.scope.region(&[arguments, &self.shapes(&captures.lifted)].concat(), |inner, parameters| {
            let b = inner.builder;
            let (arguments, lifted) = parameters.split_at(arguments.len());
            let mut next_lifted = lifted.iter().copied();
            b.set_source(self.operation.source.clone());
            let stand_ins = captures.ways.iter().map(|way| match way {
                Capture::Constant(tensor, sizes) if tensor.dims().is_empty() => {
                    b.broadcast_sized(b.constant(tensor.clone())?, sizes, &[])
                }
                Capture::Constant(tensor, _) => b.constant(tensor.clone()),
                Capture::Sizes(shape, sizes) => b.tensor_of_sizes(shape.element, &shape.dims, sizes),
                Capture::Lifted => Ok(next_lifted.next().expect("each has a parameter")),
            });
            let (outer, ids) = (self.frame.gather(&captures.ids), captures.ids.iter().copied());
            self.frame.bind(b, ids.clone(), &stand_ins.collect::<Result<Values>>()?)?;
            let mut results = inner.block(self.frame, region, arguments)?;
            self.frame.bind(self.b, ids, &outer)?;
            results.extend_from_slice(if carries { lifted } else { &[] });
            Ok(results)
        })
    }

    fn declared_arguments(&self, region: &ir::Region) -> Result<Vec<(ElementType, Sizes)>> {
        static_arguments(self.frame.function, region)
    }

    /// A reducer, comparator or the like, which can take no more parameters than its own.
    pub(super) fn scalar_region(&self, region: &ir::Region) -> Result<Region> {
        let captures = self.captures(std::slice::from_ref(region), true)?;
        if !captures.lifted.is_empty() {
            return Err(unsupported!("this op's region may use only its arguments and constants"));
        }
        self.close(region, &self.declared_arguments(region)?, &captures, false)
    }

    pub(super) fn callee(&self) -> Result<&'s ir::Function> {
        let name = size::callee(self.operation).ok_or_else(|| invalid!("expected the name of a function to call"))?;
        self.scope.context.module.function(name)
    }

    /// The function that a custom call names, as a computation of its own.
    pub(super) fn called_computation(&self) -> Result<Region> {
        let function = self.callee()?;
        let body = |inner: &Scope, parameters: &[Value]| {
            inner.inline(function, parameters, self.frame.line_of(self.operation))
        };
        self.scope.region(&static_arguments(function, &function.body)?, body)
    }

    pub(super) fn call(&self) -> Result<Values> {
        self.scope.inline(self.callee()?, self.operands, self.frame.line_of(self.operation))
    }

    pub(super) fn composite(&self) -> Result<Values> {
        let attributes = self.attributes.get("composite_attributes").and_then(|found| found.dictionary());
        match (self.attributes.word("name", None)?.strip_prefix("chlo."), attributes) {
            (Some(name), _) if chlo::unary(name).is_some() => self.chlo(name),
            (Some("top_k"), Some(attributes)) => Site { attributes, ..*self }.chlo("top_k"),
            _ => self.call(),
        }
    }

    pub(super) fn async_start(&self) -> Result<Values> {
        let [body] = self.regions()?;
        self.scope.block(self.frame, body, if body.arguments.is_empty() { &[] } else { self.operands })
    }

    pub(super) fn while_loop(&self) -> Result<Values> {
        let regions @ [condition, body] = self.regions()?;
        let (captures, state) = (self.captures(regions, false)?, self.shapes(self.operands));
        let condition = self.close(condition, &state, &captures, false)?;
        let body = self.close(body, &state, &captures, true)?;
        let mut results = self.b.push(Op::While { condition, body }, &[self.operands, &captures.lifted].concat())?;
        results.truncate(state.len());
        Ok(results)
    }

    /// `case`, or `if` as a case whose index is the negated predicate.
    pub(super) fn branch(&self) -> Result<Values> {
        let [mut index] = self.operands()?;
        if &*self.operation.name == "if" {
            self.regions::<2>()?;
            index = self.b.convert(self.b.not(index)?, ElementType::I32)?;
        }
        let captures = self.captures(&self.operation.regions, false)?;
        let branches = self.operation.regions.iter().map(|branch| self.close(branch, &[], &captures, false));
        self.b.push(Op::Case(branches.collect::<Result<_>>()?), &[&[index], &captures.lifted[..]].concat())
    }

    pub(super) fn map(&self) -> Result<Values> {
        let regions @ [body] = self.regions()?;
        let captures = self.captures(regions, false)?;
        let body = self.close(body, &self.declared_arguments(body)?, &captures, false)?;
        let dims = self.b.dims(self.operand(0)?);
        let map = if is_lanewise(&body) { map_at_once } else { map_in_turn };
        Ok(smallvec![map(self.b, &body, &dims, self.operands, &captures.lifted)?])
    }
}

fn is_lanewise(body: &Computation) -> bool {
    body.instructions().iter().all(|step| step.op.is_elementwise() || matches!(step.op, Op::Constant(_)))
        && body.values().all(|value| body.shape(value).rank() == 0)
}

fn only_result(body: &Computation) -> Result<Value> {
    ensure!(body.results().len() == 1, "expected a region with one result, found {}", body.results().len());
    Ok(body.results()[0])
}

/// Applies each of a scalar computation's ops to whole tensors.
pub(super) fn map_at_once(
    b: &Builder,
    body: &Computation,
    dims: &[usize],
    inputs: &[Value],
    lifted: &[Value],
) -> Result<Value> {
    ensure!(is_lanewise(body), "expected a region of elementwise ops on scalars");
    let found = body.parameters().len() - lifted.len();
    ensure!(found == inputs.len(), "expected a region of {} arguments, found {found}", inputs.len());
    let mut copies = inputs.to_vec();
    lifted.iter().try_for_each(|&scalar| b.broadcast(scalar, dims, &[]).map(|filled| copies.push(filled)))?;
    for step in body.instructions() {
        let operands: Values = step.operands.iter().map(|operand| copies[operand.index()]).collect();
        let result = b.apply(step.op.clone(), &operands)?;
        copies.push(if operands.is_empty() { b.broadcast(result, dims, &[])? } else { result });
    }
    Ok(copies[only_result(body)?.index()])
}

/// Runs any computation once for each element.
fn map_in_turn(b: &Builder, body: &Computation, dims: &[usize], inputs: &[Value], lifted: &[Value]) -> Result<Value> {
    let count = dims.iter().product();
    let output = b.full(&body.shape(only_result(body)?).with_dims(&[count]), 0)?;
    let flat = inputs.iter().map(|&input| b.reshape(input, &[count])).collect::<Result<Vec<_>>>()?;
    let state = compose::repeat(b, count, &[&[output], &flat[..], lifted].concat(), |b, index, state| {
        let (flat, lifted) = state[1..].split_at(inputs.len());
        let elements = flat.iter().map(|&input| b.reshape(b.dynamic_slice(input, &[index], &[1])?, &[]));
        let arguments = elements.chain(lifted.iter().copied().map(Ok)).collect::<Result<Values>>()?;
        let element = b.reshape(b.inline(body, &arguments)?[0], &[1])?;
        Ok([&[b.dynamic_update_slice(state[0], element, &[index])?], &state[1..]].concat())
    })?;
    b.reshape(state[0], dims)
}
