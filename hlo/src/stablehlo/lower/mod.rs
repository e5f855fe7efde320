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
mod lockstep;
mod manual;
mod movement;
mod normalization;
mod quantized;
mod random;
mod reduction;
mod size;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use self::checks::Record;
pub(super) use self::checks::test;
use self::collective::Grid;
pub(super) use self::collective::is_collective;
use self::lockstep::{Lockstep, Reach};
use super::Module;
use super::attribute::Attributes;
use super::check::Comparison;
use super::ir::{Function, Id, Name, Operation, Region};
use super::nesting::check_depth;
use super::types::{TensorType, Tuple, Type};
use crate::error::check_limit;
use crate::sharding::partition::{Constraint, Partitioner};
use crate::sharding::{Devices, Partitioned};
use crate::{Builder, Computation, ElementType, Op, Result, Shape, Sizes, Source, Tensor, Value, Values};
use crate::{ensure, invalid, unsupported};

pub(super) fn function(module: &Module, function: &Function, arguments: &[Shape]) -> Result<Computation> {
    let (b, parameters) = Builder::new(arguments.iter().cloned())?;
    let results = onto(module, function, &b, &parameters)?;
    b.finish(results)
}

pub(super) fn onto(module: &Module, function: &Function, b: &Builder, arguments: &[Value]) -> Result<Vec<Value>> {
    size::check(module, function)?;
    let context = Context::new(module)?;
    let scope = Scope::new(&context, b);
    let results = if module.device_rows().is_some() {
        scope.on_each_device(function, arguments)
    } else {
        scope.inline(function, arguments, None)
    };
    Ok(results?.into_vec())
}

pub(super) fn partitioned(
    module: &Module,
    function: &Function,
    arguments: &[Shape],
    devices: Devices,
) -> Result<Partitioned> {
    size::check(module, function)?;
    let grid = Rc::new(Grid { partitions: devices.count(), devices });
    let context = Context { grid: grid.clone(), constraints: RefCell::new(Some(Vec::new())), ..Context::new(module)? };
    let (b, parameters) = Builder::new(arguments.iter().cloned())?;
    let results = Scope::new(&context, &b).inline(function, &parameters, None)?;
    let mut whole = b.finish(results)?;
    // Dead code must send nothing. But processes must also agree on what is sent, and their manual parts differ.
    if !grid.devices.are_all_local() && !context.has_lanes.get() {
        whole = crate::passes::optimize(&whole)?;
    }

    let constraints = |side: usize, ids: Vec<Id>| -> Result<Vec<Constraint>> {
        let annotation = |position: usize| function.shardings[side].get(position)?.as_ref()?.sharding();
        let tensors = ids
            .into_iter()
            .enumerate()
            .flat_map(|(at, id)| function.tensor_types([id]).into_iter().map(move |it| (at, it.dims.len())));
        let constraint = |(position, rank)| match annotation(position) {
            Some(annotation) => module.constraint(annotation, rank, grid.devices.count(), &|_| true),
            None => Ok(Constraint::none(rank)),
        };
        tensors.map(constraint).collect()
    };
    let parameters: Vec<_> =
        constraints(0, function.body.arguments.clone().collect())?.into_iter().map(|it| it.sharding).collect();
    let partitioner = Partitioner {
        devices: &grid.devices,
        constraints: &context.constraints.take().unwrap_or_default(),
        has_exchanges: &context.has_exchanges,
        gathers: RefCell::default(),
    };
    let partitioned = partitioner.partition(&whole, &parameters, &constraints(1, function.body.results.to_vec())?)?;
    Ok(Partitioned {
        has_lanes: context.has_lanes.get(),
        repeats_effects: context.has_whole_effects.get(),
        ..partitioned
    })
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

    grid: Rc<Grid>,
    /// The device that the op at hand is lowered for, if it is one of those in a [`Lockstep`].
    lane: RefCell<Option<(Rc<Grid>, usize)>>,
    reaches: RefCell<FxHashMap<Name, Reach>>,
    /// What has been sent and not yet received, by channel.
    channels: RefCell<Option<FxHashMap<i64, VecDeque<Values>>>>,
    /// What markers refer to, if the computation is for the partitioner.
    constraints: RefCell<Option<Vec<Constraint>>>,
    has_lanes: Cell<bool>,
    has_exchanges: Cell<bool>,
    /// Whether there are effects outside any lane.
    has_whole_effects: Cell<bool>,
}

impl<'m> Context<'m> {
    fn new(module: &'m Module) -> Result<Self> {
        let [replicas, partitions] = module.replicas_and_partitions();
        Ok(Self {
            module,
            owner_of_scalars: None,
            depth: Cell::new(0),
            operation_count: Cell::new(0),
            value_count: Cell::new(0),
            is_blamed: Cell::new(false),
            grid: Rc::new(Grid { devices: Devices::in_one_process(replicas.saturating_mul(partitions))?, partitions }),
            lane: RefCell::default(),
            reaches: RefCell::default(),
            channels: RefCell::default(),
            constraints: RefCell::default(),
            has_lanes: Cell::new(false),
            has_exchanges: Cell::new(false),
            has_whole_effects: Cell::new(false),
        })
    }

    /// The device that runs the op at hand.
    fn device(&self) -> Result<(Rc<Grid>, usize)> {
        let only = || (self.grid.devices.count() == 1).then(|| (self.grid.clone(), 0));
        self.lane
            .borrow()
            .clone()
            .or_else(only)
            .ok_or_else(|| invalid!("among several devices, it needs a manual computation around it"))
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
    fn new(function: &'m Function, caller: Option<&'m Source>) -> Self {
        Self { function, caller, values: RefCell::new(vec![Values::new(); function.types.len()]) }
    }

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
        self.block(&Frame::new(function, caller), &function.body, arguments)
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
            let site = Site::new(self, frame, operation, &operands);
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
    fn new(scope: &'s Scope<'s>, frame: &'s Frame<'s>, operation: &'s Operation, operands: &'s [Value]) -> Self {
        Self { scope, b: scope.builder, frame, operation, attributes: &operation.attributes, operands }
    }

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
            "sdy.manual_computation" => self.manual_computation(),
            "interpreter.run_parallel" => self.run_parallel(),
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
            "unrealized_conversion_cast" => Ok(self.operands.into()),
            "sdy.sharding_constraint" | "sdy.reshard" => self.sharding_constraint(),
            "get_tuple_element" => self.tuple_element(),
            "optimization_barrier" if self.operands.is_empty() => Ok(Values::new()),
            "optimization_barrier" => self.b.push(Op::Barrier, self.operands),
            "replica_id" | "partition_id" => self.device_id(name),
            "send" | "recv" => self.transfer(name),
            _ if is_collective(name) => {
                let (grid, _) = self.scope.context.device()?;
                ensure!(grid.devices.count() == 1, "expected every device to run the same program");
                let alone = Lockstep { scope: self.scope, grid, manual: Vec::new() };
                Ok(self.collective(&alone, &[self.operands.into()])?.swap_remove(0))
            }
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
