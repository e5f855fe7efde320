//! The lowering of a module to HLO, for one set of argument shapes.
//!
//! Every shape is inferred from the arguments' and then held against the declared type, which refines symbolic
//! dimensions. Calls are inlined, so sizes that arrive as arguments stay known. A StableHLO value becomes a list of
//! HLO values: one for a tensor, none for a token, and its members' for a tuple.

mod checks;
mod chlo;
mod collective;
mod constants;
mod contraction;
mod control;
mod custom_call;
mod elementwise;
mod ffi;
mod known;
mod lapack;
mod movement;
mod normalization;
mod quantized;
mod random;
mod reduction;
mod size;

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use self::checks::Record;
pub(super) use self::checks::test;
use super::Module;
use super::attribute::Attributes;
use super::check::Comparison;
use super::ir::{Function, Id, Operation, Region};
use super::nesting::check_depth;
use super::types::{TensorType, Tuple, Type};
use crate::error::check_limit;
use crate::{Builder, Computation, ElementType, Op, Result, Shape, Sizes, Source, Tensor, Value, Values};
use crate::{ensure, invalid, unsupported};

pub(super) fn function(module: &Module, function: &Function, arguments: &[Shape]) -> Result<Computation> {
    let (b, parameters) = Builder::new(arguments.iter().cloned())?;
    let results = onto(module, function, &b, &parameters)?;
    b.finish(results)
}

pub(super) fn onto(module: &Module, function: &Function, b: &Builder, arguments: &[Value]) -> Result<Vec<Value>> {
    size::check(module, function)?;
    Ok(Scope::new(&Context::new(module), b).inline(function, arguments, None)?.into_vec())
}

/// What all computations of one lowering share.
struct Context<'m> {
    module: &'m Module,
    /// The test, if its scalar constants are part of the program and not inputs.
    owner_of_scalars: Option<&'m Function>,
    depth: Cell<usize>,
    operation_count: Cell<usize>,
    /// How many values the finished regions hold.
    value_count: Cell<usize>,
    /// Whether the error on its way out has been given its place.
    is_blamed: Cell<bool>,
}

impl<'m> Context<'m> {
    fn new(module: &'m Module) -> Self {
        let (depth, operation_count, value_count, is_blamed) = Default::default();
        Self { module, owner_of_scalars: None, depth, operation_count, value_count, is_blamed }
    }
}

/// One computation under construction.
struct Scope<'m> {
    context: &'m Context<'m>,
    builder: &'m Builder,
    /// The values that were asked for at compile time; `None` for those that only a run can tell.
    known: RefCell<FxHashMap<Value, Option<Tensor>>>,
    /// Only at the top of a test.
    record: Option<RefCell<Record>>,
}

/// One activation of a function.
struct Frame<'m> {
    function: &'m Function,
    values: RefCell<Vec<Values>>,
    /// The nearest call that has a line.
    caller: Option<&'m Source>,
}

impl<'m> Frame<'m> {
    /// The nearest source that has a line.
    fn line_of(&self, operation: &'m Operation) -> Option<&'m Source> {
        if operation.has_line { Some(&operation.source) } else { self.caller }
    }

    fn gather(&self, ids: &[Id]) -> Values {
        let values = self.values.borrow();
        ids.iter().flat_map(|&id| &values[id as usize]).copied().collect()
    }

    /// Deals `values` out among `ids`, whose types must admit them.
    fn bind(&self, builder: &Builder, ids: impl Iterator<Item = Id> + Clone, mut values: &[Value]) -> Result<()> {
        let expected: usize = ids.clone().map(|id| self.function.type_of(id).tensor_count()).sum();
        ensure!(expected == values.len(), "expected {expected} tensors, found {}", values.len());
        let mut slots = self.values.borrow_mut();
        let check = |declared: &TensorType, value: &Value| -> Result<()> {
            ensure!(
                declared.admits_value(builder, *value),
                "expected {declared} as declared, found {}",
                builder.shape(*value)
            );
            Ok(())
        };
        for id in ids {
            let declared = self.function.type_of(id);
            let (own, rest) = values.split_at(declared.tensor_count());
            match declared {
                Type::Tensor(tensor, _) => check(tensor, &own[0])?,
                _ => self.function.tensor_types([id]).iter().zip(own).try_for_each(|(a, b)| check(a, b))?,
            }
            (slots[id as usize], values) = (Values::from_slice(own), rest);
        }
        Ok(())
    }
}

impl<'m> Scope<'m> {
    fn new(context: &'m Context<'m>, builder: &'m Builder) -> Self {
        Self { context, builder, known: RefCell::default(), record: None }
    }

    /// One op can become hundreds, and every branch takes what any captures, so regions share a limit.
    fn region(
        &self,
        parameters: &[(ElementType, Sizes)],
        body: impl FnOnce(&Scope, &[Value]) -> Result<Values>,
    ) -> Result<crate::Region> {
        let region =
            self.builder.sized_region(parameters, |b, parameters| body(&Scope::new(self.context, b), parameters))?;
        let value_count = &self.context.value_count;
        value_count.update(|count| count + region.value_count());
        check_limit("values in regions", value_count.get(), Computation::MAX_INSTRUCTIONS)?;
        Ok(region)
    }

    fn inline(&self, function: &Function, arguments: &[Value], caller: Option<&Source>) -> Result<Values> {
        let frame = Frame { function, caller, values: RefCell::new(vec![Values::new(); function.types.len()]) };
        self.block(&frame, &function.body, arguments)
    }

    fn block(&self, frame: &Frame, region: &Region, arguments: &[Value]) -> Result<Values> {
        let Context { depth, operation_count, is_blamed, .. } = self.context;
        operation_count.update(|count| count + region.operations.len());
        depth.update(|depth| depth + 1);
        check_depth(depth.get())?;
        frame.bind(self.builder, region.arguments.clone(), arguments)?;
        for operation in &region.operations {
            let source = frame.line_of(operation).unwrap_or(&operation.source);
            self.builder.set_source(source.clone());
            let operands = frame.gather(&operation.operands);
            let site = Site {
                scope: self,
                b: self.builder,
                frame,
                operation,
                attributes: &operation.attributes,
                operands: &operands,
            };
            let results =
                site.lower().and_then(|results| frame.bind(self.builder, operation.results.clone(), &results));
            results.map_err(|error| if is_blamed.replace(true) { error } else { operation.blame_at(source, error) })?;
        }
        depth.update(|depth| depth - 1);
        Ok(frame.gather(&region.results))
    }
}

/// One operation being lowered.
#[derive(Clone, Copy)]
struct Site<'s> {
    scope: &'s Scope<'s>,
    b: &'s Builder,
    frame: &'s Frame<'s>,
    operation: &'s Operation,
    attributes: &'s Attributes,
    operands: &'s [Value],
}

impl<'s> Site<'s> {
    /// Ops that recurse are kept apart from the rest, whose stack frames are larger.
    fn lower(&self) -> Result<Values> {
        match &*self.operation.name {
            "call" => self.call(),
            "composite" => self.composite(),
            "while" => self.while_loop(),
            "case" | "if" => self.branch(),
            "async_start" => self.async_start(),
            "map" => self.map(),
            "reduce" => self.reduce(),
            "reduce_window" => self.reduce_window(),
            "select_and_scatter" => self.select_and_scatter(),
            "scatter" => self.scatter(),
            "sort" => self.sort(),
            "custom_call" => self.custom_call(),
            name => self.leaf(name),
        }
    }

    fn leaf(&self, name: &str) -> Result<Values> {
        if let Some(moved) = self.movement(name)? {
            return Ok(smallvec![moved]);
        }
        match name {
            "constant" | "chlo.constant" | "arith.constant" => Ok(smallvec![self.constant()?]),
            "tuple" | "after_all" | "create_token" | "async_done" | "tensor.cast" => Ok(self.operands.into()),
            "sdy.sharding_constraint" | "sdy.reshard" | "unrealized_conversion_cast" => Ok(self.operands.into()),
            "get_tuple_element" => self.tuple_element(),
            "optimization_barrier" if self.operands.is_empty() => Ok(Values::new()),
            "optimization_barrier" => self.b.push(Op::Barrier, self.operands),
            "all_gather" | "all_reduce" | "all_to_all" | "reduce_scatter" | "collective_permute" | "replica_id"
            | "partition_id" => self.collective(name),
            _ if name.starts_with("check.") => self.check(Comparison::of_op(name, self.attributes)?),
            _ if self.is_quantized() => self.quantized(name),
            _ => self.arithmetic(name),
        }
    }

    /// The ops that read quantized tensors as the numbers that they stand for.
    fn arithmetic(&self, name: &str) -> Result<Values> {
        if let Some(result) = self.elementwise(name)? {
            return Ok(smallvec![result]);
        }
        if let Some(result) = self.contraction(name)? {
            return Ok(smallvec![result]);
        }
        match name {
            "batch_norm_inference" | "batch_norm_training" | "batch_norm_grad" => self.batch_norm(name),
            "iota" => Ok(smallvec![self.iota(&crate::size::fixed(&self.result_type(0)?.static_shape()?.dims))?]),
            "dynamic_iota" => Ok(smallvec![self.iota(&self.result_sizes(self.operands::<1>()?[0])?)?]),
            "rng" => Ok(smallvec![self.rng()?]),
            "rng_bit_generator" => self.random_bits(self.result_type(1)?.static_shape()?),
            _ if let Some(name) = name.strip_prefix("chlo.") => self.chlo(name),
            _ => Err(unsupported!("this op is not supported")),
        }
    }

    fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        self.operands.try_into().map_err(|_| invalid!("expected {N} operands, found {}", self.operands.len()))
    }

    fn operand(&self, position: usize) -> Result<Value> {
        let count = self.operands.len();
        self.operands.get(position).copied().ok_or_else(|| invalid!("expected more than {count} operands"))
    }

    fn declared_result(&self, position: usize) -> Result<&'s Type> {
        let id = self.operation.results.clone().nth(position);
        Ok(self.frame.function.type_of(id.ok_or_else(|| invalid!("expected at least {} results", position + 1))?))
    }

    fn result_type(&self, position: usize) -> Result<&'s TensorType> {
        self.declared_result(position)?.tensor()
    }

    /// The type in which the first result is computed, before any quantization.
    fn result_element(&self) -> Result<ElementType> {
        let declared = self.declared_result(0)?;
        Ok(declared.quantization().map_or(declared.tensor()?.element, |quantization| quantization.expressed))
    }

    fn tuple_element(&self) -> Result<Values> {
        let index = self.attributes.size("index", None)?;
        match self.operation.operands[..] {
            [id] if let Type::Tuple(Tuple { members, .. }) = self.frame.function.type_of(id)
                && index < members.len() =>
            {
                let start: usize = members[..index].iter().map(|member| member.tensor_count()).sum();
                Ok(self.operands[start..][..members[index].tensor_count()].into())
            }
            _ => Err(invalid!("expected one tuple of more than {index} members")),
        }
    }
}
