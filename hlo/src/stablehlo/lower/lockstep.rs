//! Lowering a region for all the devices of a process at once, op by op, so that collectives find their operands.
//!
//! Each device is a [lane](crate::sharding) with a frame of its own. Lanes whose operands are the same values share an
//! op, so what is replicated is computed once. A loop or a branch that holds a collective is one for all lanes.

use std::rc::Rc;

use super::collective::{Grid, is_collective};
use super::{Frame, Scope, Site, size};
use crate::sharding::{Network, Split, firsts, map_distinct, numbered};
use crate::stablehlo::ir::{self, Function, Id, Operation};
use crate::stablehlo::nesting::check_depth;
use crate::{BinaryOp, ElementType, Op, Region, Result, Source, Value, Values, ensure, invalid, unsupported};

/// How far an op looks beyond its operands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Operands,
    /// It asks which device runs it, or has effects.
    Device,
    OtherDevices,
}

#[derive(Clone)]
pub(super) struct Lockstep<'s> {
    pub scope: &'s Scope<'s>,
    pub grid: Rc<Grid>,
    /// The axes along which lanes hold different tensors.
    pub manual: Vec<Split>,
}

impl Scope<'_> {
    fn reach(&self, operation: &Operation) -> Result<Reach> {
        let mut reach = match &*operation.name {
            name if is_collective(name) || name == "sdy.manual_computation" => return Ok(Reach::OtherDevices),
            "replica_id" | "partition_id" | "rng" => Reach::Device,
            "custom_call" if operation.attributes.flag("has_side_effect")? => Reach::Device,
            _ => Reach::Operands,
        };
        let most = |region: &ir::Region| {
            region.operations.iter().try_fold(Reach::Operands, |most, it| self.reach(it).map(|reach| most.max(reach)))
        };
        for region in &operation.regions {
            reach = reach.max(most(region)?);
        }
        if let Some(callee) = size::callee(operation).and_then(|name| self.context.module.function(name).ok()) {
            let known = self.context.reaches.borrow().get(&callee.name).copied();
            let within = known.map_or_else(|| most(&callee.body), Ok)?;
            self.context.reaches.borrow_mut().insert(callee.name.clone(), within);
            reach = reach.max(within);
        }
        Ok(reach)
    }
}

/// The values that an op's regions read from around them.
fn captured(regions: &[ir::Region]) -> Vec<Id> {
    let mut ids = Vec::new();
    regions.iter().for_each(|region| region.find_uses_below(region.arguments.start, &mut ids));
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// A list of values for each lane, as the distinct values in it.
#[derive(PartialEq)]
struct Packing {
    /// For each place in the lists, the [numbers](numbered) of the lanes' values.
    numbers: Vec<Vec<usize>>,
    lanes: usize,
}

impl Packing {
    fn of(lists: &[Values]) -> Self {
        let numbers = (0..lists[0].len()).map(|place| numbered(lists.iter().map(|list| list[place])));
        Self { numbers: numbers.collect(), lanes: lists.len() }
    }

    /// One in which no lanes share.
    fn apart(places: usize, lanes: usize) -> Self {
        Self { numbers: vec![(0..lanes).collect(); places], lanes }
    }

    /// Lanes share a value only where they do in both.
    fn refined(&self, other: &Self) -> Self {
        let numbers = self.numbers.iter().zip(&other.numbers).map(|(own, other)| numbered(own.iter().zip(other)));
        Self { numbers: numbers.collect(), ..*self }
    }

    fn pack(&self, lists: &[Values]) -> Vec<Value> {
        let column = |place: usize| Vec::from_iter(lists.iter().map(|list| list[place]));
        self.numbers.iter().enumerate().flat_map(|(place, numbers)| firsts(&column(place), numbers)).collect()
    }

    /// Also gives the values that are left.
    fn unpack<'v>(&self, mut values: &'v [Value]) -> (Vec<Values>, &'v [Value]) {
        let mut lists = vec![Values::new(); self.lanes];
        for numbers in &self.numbers {
            lists.iter_mut().zip(numbers).for_each(|(list, &number)| list.push(values[number]));
            values = &values[numbers.iter().max().map_or(0, |last| last + 1)..];
        }
        (lists, values)
    }
}

impl<'s> Lockstep<'s> {
    pub fn network(&self) -> Network<'_> {
        Network { b: self.scope.builder, devices: &self.grid.devices, is_used: &self.scope.context.has_exchanges }
    }

    pub fn frames<'f>(&self, function: &'f Function, caller: Option<&'f Source>) -> Vec<Frame<'f>> {
        self.grid.devices.local().iter().map(|_| Frame::new(function, caller)).collect()
    }

    pub fn block(&self, frames: &[Frame], region: &ir::Region, arguments: &[Values]) -> Result<Vec<Values>> {
        let Scope { context, builder: b, .. } = self.scope;
        let first = &frames[0];
        context.depth.update(|depth| depth + 1);
        check_depth(context.depth.get())?;
        let bind = |ids: std::ops::Range<Id>, lists: &[Values]| {
            frames.iter().zip(lists).try_for_each(|(frame, values)| frame.bind(b, ids.clone(), values))
        };
        bind(region.arguments.clone(), arguments)?;
        for operation in &region.operations {
            let source = first.line_of(operation).unwrap_or(&operation.source);
            b.set_source(source.clone());
            let lowered =
                self.operation(frames, operation).and_then(|results| bind(operation.results.clone(), &results));
            lowered.map_err(
                |error| if context.is_blamed.replace(true) { error } else { operation.blame_at(source, error) },
            )?;
        }
        context.depth.update(|depth| depth - 1);
        Ok(frames.iter().map(|frame| frame.gather(&region.results)).collect())
    }

    fn operation(&self, frames: &[Frame], operation: &Operation) -> Result<Vec<Values>> {
        let scope = self.scope;
        let reach = self.scope.reach(operation)?;
        let operands: Vec<Values> = frames.iter().map(|frame| frame.gather(&operation.operands)).collect();
        let site = |lane: usize| Site::new(scope, &frames[lane], operation, &operands[lane]);
        if reach == Reach::OtherDevices {
            return match &*operation.name {
                "call" | "composite" => {
                    let callee = site(0).callee()?;
                    self.block(&self.frames(callee, frames[0].line_of(operation)), &callee.body, &operands)
                }
                "while" => self.while_loop(frames, site(0), &operands),
                "case" | "if" => self.branch(frames, site(0), &operands),
                "async_start" => self.block(frames, &site(0).regions::<1>()?[0], &operands),
                "sdy.manual_computation" => site(0).nested_manual(self, &operands),
                name if is_collective(name) => site(0).collective(self, &operands),
                _ => Err(unsupported!("a collective cannot stand within this op")),
            };
        }
        let ids = captured(&operation.regions);
        let inputs =
            |lane: usize| (&operands[lane], frames[lane].gather(&ids), (reach == Reach::Device).then_some(lane));
        let numbers = numbered((0..frames.len()).map(inputs));
        let lanes = firsts(&Vec::from_iter(0..frames.len()), &numbers);
        map_distinct(&numbers, |number| {
            let outer = scope.context.lane.replace(Some((self.grid.clone(), self.grid.devices.local()[lanes[number]])));
            let results = site(lanes[number]).lower();
            scope.context.lane.replace(outer);
            results
        })
    }

    /// Lowers one region for all lanes. It takes `arguments` and then what `captures` packs, from the values `ids`.
    fn close(
        &self,
        frames: &[Frame],
        (ids, captures): (&[Id], &Packing),
        operands: &[Value],
        body: impl FnOnce(&Lockstep, &[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Region> {
        let b = self.scope.builder;
        let outer: Vec<Values> = frames.iter().map(|frame| frame.gather(ids)).collect();
        let passed = captures.pack(&outer);
        let parameters: Vec<_> = operands.iter().chain(&passed).map(|&x| (b.element(x), b.sizes(x))).collect();
        let bind = |b, lists: &[Values]| {
            frames.iter().zip(lists).try_for_each(|(frame, values)| frame.bind(b, ids.iter().copied(), values))
        };
        let region = self.scope.region(&parameters, |scope, parameters| {
            let (arguments, lifted) = parameters.split_at(operands.len());
            // A reducer's region can read constants, but no parameter.
            let restate =
                |(&x, &parameter): (&Value, &Value)| match b.so_far().constant(x).filter(|it| it.dims().is_empty()) {
                    Some(scalar) => scope.builder.constant(scalar.clone()),
                    None => Ok(parameter),
                };
            let stand_ins = passed.iter().zip(lifted).map(restate).collect::<Result<Vec<_>>>()?;
            for (frame, values) in frames.iter().zip(captures.unpack(&stand_ins).0) {
                frame.bind(scope.builder, ids.iter().copied(), &values)?;
            }
            let lockstep = Lockstep { scope, grid: self.grid.clone(), manual: self.manual.clone() };
            Ok(body(&lockstep, arguments, lifted)?.into())
        })?;
        bind(b, &outer).map(|()| region)
    }

    /// Lanes share a part of the state until a pass is seen to give them different values. Where their conditions can
    /// differ, the loop runs while any holds, and the others keep their state.
    fn while_loop(&self, frames: &[Frame], site: Site, state: &[Values]) -> Result<Vec<Values>> {
        let b = self.scope.builder;
        let regions @ [condition, body] = site.regions()?;
        let ids = captured(regions);
        let outer: Vec<Values> = frames.iter().map(|frame| frame.gather(&ids)).collect();
        let captures = Packing::of(&outer);
        let mut packing = Packing::of(state);
        let holds = |lockstep: &Lockstep, state: &[Values]| -> Result<Vec<Value>> {
            let only = |results: Values| results.first().copied().ok_or_else(|| invalid!("expected a condition"));
            lockstep.block(frames, condition, state)?.into_iter().map(only).collect()
        };
        loop {
            let operands = packing.pack(state);
            let mut diverges = false;
            let mut refined = None;
            let condition = self.close(frames, (&ids, &captures), &operands, |lockstep, state, _| {
                let flags = holds(lockstep, &packing.unpack(state).0)?;
                diverges = flags.iter().any(|&flag| flag != flags[0]);
                let b = lockstep.scope.builder;
                Ok(vec![flags[1..].iter().try_fold(flags[0], |any, &flag| {
                    if diverges { b.binary(BinaryOp::Or, any, flag) } else { Ok(any) }
                })?])
            })?;
            let body = self.close(frames, (&ids, &captures), &operands, |lockstep, state, lifted| {
                let b = lockstep.scope.builder;
                let state = packing.unpack(state).0;
                let mut next = lockstep.block(frames, body, &state)?;
                ensure!(next[0].len() == state[0].len(), "expected {} values from the body", state[0].len());
                if diverges {
                    for ((next, state), flag) in next.iter_mut().zip(&state).zip(holds(lockstep, &state)?) {
                        for (next, &old) in next.iter_mut().zip(state).filter(|(next, old)| **next != **old) {
                            *next = b.select(flag, *next, old)?;
                        }
                    }
                }
                refined = Some(packing.refined(&Packing::of(&next)));
                Ok([&packing.pack(&next), lifted].concat())
            })?;
            if let Some(finer) = refined.filter(|finer| *finer != packing) {
                packing = finer;
                continue;
            }
            check_repeatable(diverges, [&condition, &body])?;
            return Ok(packing.unpack(&b.while_loop(&[operands, captures.pack(&outer)].concat(), condition, body)?).0);
        }
    }

    /// Where lanes can take different branches, all run, and each lane picks its results.
    fn branch(&self, frames: &[Frame], site: Site, operands: &[Values]) -> Result<Vec<Values>> {
        let b = self.scope.builder;
        let regions = &site.operation.regions;
        let [_] = site.operands()?;
        let index =
            |x: Value| if &*site.operation.name == "if" { b.convert(b.not(x)?, ElementType::I32) } else { Ok(x) };
        let indices = map_distinct(&Vec::from_iter(operands.iter().map(|operands| operands[0])), index)?;
        let ids = captured(regions);
        let outer: Vec<Values> = frames.iter().map(|frame| frame.gather(&ids)).collect();
        let captures = Packing::of(&outer);
        let count = frames[0].function.tensor_types(site.operation.results.clone()).len();
        let packing = Packing::apart(count, frames.len());
        let arguments = captures.pack(&outer);
        let branch = |region| {
            self.close(frames, (&ids, &captures), &[], |lockstep, _, _| {
                let results = lockstep.block(frames, region, &vec![Values::new(); frames.len()])?;
                ensure!(results[0].len() == count, "expected {count} values from a branch");
                Ok(packing.pack(&results))
            })
        };
        let branches = regions.iter().map(branch).collect::<Result<Vec<_>>>()?;
        if indices.iter().all(|&index| index == indices[0]) {
            return Ok(packing.unpack(&b.case(indices[0], branches, &arguments)?).0);
        }
        check_repeatable(true, &branches)?;
        let run = |branch: &Region| Ok(packing.unpack(&b.push(Op::Call(branch.clone()), &arguments)?).0);
        let mut outcomes = branches.iter().map(run).collect::<Result<Vec<_>>>()?;
        let mut picked = outcomes.pop().ok_or_else(|| invalid!("expected a branch"))?;
        for (number, outcome) in outcomes.into_iter().enumerate() {
            for ((picked, results), &index) in picked.iter_mut().zip(outcome).zip(&indices) {
                let is_taken = b.term(index).eq(number as i64).value()?;
                *picked = picked
                    .iter()
                    .zip(results)
                    .map(|(&other, x)| b.select(is_taken, x, other))
                    .collect::<Result<_>>()?;
            }
        }
        Ok(picked)
    }
}

/// A lane that only keeps the others company must leave no trace.
fn check_repeatable<'r>(diverges: bool, regions: impl IntoIterator<Item = &'r Region>) -> Result<()> {
    if diverges && regions.into_iter().any(|region| region.has_effects()) {
        return Err(unsupported!(
            "devices of one process that may take different paths through a collective cannot have effects there, or talk to other processes"
        ));
    }
    Ok(())
}
