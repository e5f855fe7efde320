//! The ways from a program on whole tensors into one for each device: `shard_map`, replicas, and the tests' own.

use std::rc::Rc;

use super::collective::Grid;
use super::lockstep::Lockstep;
use super::{Scope, Site};
use crate::sharding::partition::{Constraint, marker};
use crate::sharding::{Devices, Sharding, Split, firsts};
use crate::stablehlo::attribute::Attribute;
use crate::stablehlo::ir::Function;
use crate::stablehlo::sdy::{Annotation, Axis};
use crate::{Dims, Result, Shape, Value, Values, ensure, invalid, unsupported};

impl<'s> Scope<'s> {
    fn lockstep(&'s self, grid: Rc<Grid>) -> Lockstep<'s> {
        self.context.has_lanes.set(true);
        Lockstep { scope: self, grid, manual: Vec::new() }
    }

    /// Runs `function` on each device, whose arguments and results are the rows of the given ones.
    pub(super) fn on_each_device(&'s self, function: &Function, arguments: &[Value]) -> Result<Values> {
        let b = self.builder;
        let lockstep = self.lockstep(self.context.grid.clone());
        let row = |x: Value, device: usize| b.reshape(b.slice_along(x, 0, device..device + 1)?, &b.dims(x)[1..]);
        let rows = |device: usize| arguments.iter().map(|&x| row(x, device)).collect::<Result<Values>>();
        let arguments = (0..lockstep.grid.devices.count()).map(rows).collect::<Result<Vec<_>>>()?;
        let results = lockstep.block(&lockstep.frames(function, None), &function.body, &arguments)?;
        let as_row = |x: Value| b.reshape(x, &[1].into_iter().chain(b.dims(x)).collect::<Dims>());
        let stack = |at: usize| {
            b.concatenate(&results.iter().map(|results| as_row(results[at])).collect::<Result<Values>>()?, 0)
        };
        (0..results[0].len()).map(stack).collect()
    }
}

impl<'s> Site<'s> {
    /// The annotation of each tensor among some values. A token has one too.
    fn annotations(&self, name: &str, ids: impl Iterator<Item = u32>) -> Result<Vec<&'s Annotation>> {
        let mut listed = self.attributes.get(name).and_then(Attribute::list).unwrap_or_default().iter();
        let mut annotations = Vec::new();
        for id in ids {
            let annotation = listed
                .next()
                .and_then(Attribute::sharding)
                .ok_or_else(|| invalid!("expected a sharding for each value in `{name}`"))?;
            annotations.extend(std::iter::repeat_n(annotation, self.frame.function.type_of(id).tensor_count()));
        }
        Ok(annotations)
    }

    fn boundary(&self) -> Result<[Vec<&'s Annotation>; 2]> {
        let [body] = self.regions()?;
        Ok([
            self.annotations("in_shardings", self.operation.operands.iter().copied())?,
            self.annotations("out_shardings", body.results.iter().copied())?,
        ])
    }

    fn manual_axes(&self) -> impl Iterator<Item = &'s str> {
        self.attributes
            .get("manual_axes")
            .and_then(Attribute::list)
            .unwrap_or_default()
            .iter()
            .filter_map(Attribute::word)
    }

    /// What an annotation says along the manual axes. Along the others, each lane holds all of a tensor.
    fn manual_sharding(&self, annotation: &Annotation, x: Value, grid: &Grid) -> Result<Sharding> {
        let is_manual = |name: &str| self.manual_axes().any(|axis| axis == name);
        Ok(self.scope.context.module.constraint(annotation, self.b.rank(x), grid.devices.count(), &is_manual)?.sharding)
    }

    /// Lowers the body of a manual computation.
    fn manual_body(&self, outer: &Lockstep, arguments: &[Values]) -> Result<Vec<Values>> {
        let [body] = self.regions()?;
        let mut lockstep = outer.clone();
        if let Some(annotation) = self.boundary()?.concat().first() {
            let axes: Vec<_> = self.manual_axes().map(|name| Axis { name: name.into(), factor: None }).collect();
            lockstep
                .manual
                .extend(self.scope.context.module.mesh_of(annotation)?.split(axes.iter(), outer.grid.devices.count())?);
        }
        let mut outside = Vec::new();
        body.find_uses_below(body.arguments.start, &mut outside);
        ensure!(outside.is_empty(), "the body may use only its arguments");
        lockstep.block(&lockstep.frames(self.frame.function, self.frame.caller), body, arguments)
    }

    /// A manual computation on tensors that each lane holds whole.
    pub(super) fn nested_manual(&self, outer: &Lockstep, operands: &[Values]) -> Result<Vec<Values>> {
        let [inputs, outputs] = self.boundary()?;
        let recut = |lists: &[Values], annotations: &[&Annotation], is_entry: bool, manual: &[Split]| {
            let mut recut = vec![Values::new(); lists.len()];
            for (position, annotation) in annotations.iter().enumerate() {
                let lanes: Vec<Value> = lists.iter().map(|list| list[position]).collect();
                let whole = Sharding::replicated(self.b.rank(lanes[0]));
                let tiled = self.manual_sharding(annotation, lanes[0], &outer.grid)?;
                let [from, to] = if is_entry { [&whole, &tiled] } else { [&tiled, &whole] };
                recut
                    .iter_mut()
                    .zip(outer.network().reshard(&lanes, from, to, manual)?)
                    .for_each(|(list, x)| list.push(x));
            }
            Ok(recut)
        };
        recut(
            &self.manual_body(outer, &recut(operands, &inputs, true, &outer.manual)?)?,
            &outputs,
            false,
            &outer.manual,
        )
    }

    /// A manual computation in the program on whole tensors.
    pub(super) fn manual_computation(&self) -> Result<Values> {
        let b = self.b;
        let context = self.scope.context;
        let lockstep = self.scope.lockstep(context.grid.clone());
        let devices = &lockstep.grid.devices;
        if context.constraints.borrow().is_none() {
            return Ok(self.nested_manual(&lockstep, &vec![self.operands.into(); devices.count()])?.swap_remove(0));
        }
        let [inputs, outputs] = self.boundary()?;
        let closed = |sharding: Sharding| Constraint { open: vec![false; sharding.splits.len()], sharding };
        let mut arguments = vec![Values::new(); devices.local().len()];
        for (&x, annotation) in self.operands.iter().zip(inputs) {
            let sharding = self.manual_sharding(annotation, x, &lockstep.grid)?;
            let slots = sharding.slots(devices);
            let shapes = vec![sharding.tile_shape(&b.shape(x))?; firsts(&slots, &slots).len()];
            let tiles = self.mark(marker::TO_TILES, closed(sharding), &[x], &shapes)?;
            arguments.iter_mut().zip(slots).for_each(|(arguments, slot)| arguments.push(tiles[slot]));
        }
        let results = self.manual_body(&lockstep, &arguments)?;
        let join = |(position, annotation): (usize, &Annotation)| {
            let lanes: Vec<Value> = results.iter().map(|results| results[position]).collect();
            let sharding = self.manual_sharding(annotation, lanes[0], &lockstep.grid)?;
            let whole = sharding.whole_shape(&b.shape(lanes[0]))?;
            self.constrained(self.mark(marker::FROM_TILES, closed(sharding), &lanes, &[whole])?[0], annotation)
        };
        outputs.into_iter().enumerate().map(join).collect()
    }

    fn mark(&self, target: &str, constraint: Constraint, operands: &[Value], results: &[Shape]) -> Result<Vec<Value>> {
        let constraints = &mut *self.scope.context.constraints.borrow_mut();
        let constraints = constraints.get_or_insert_default();
        constraints.push(constraint);
        self.b.custom_call(target, &(constraints.len() - 1).to_le_bytes(), operands, results)
    }

    /// Only the partitioner has a use for a constraint, and only on whole tensors.
    fn constrained(&self, x: Value, annotation: &Annotation) -> Result<Value> {
        let context = self.scope.context;
        let says_nothing = self.b.rank(x) == 0 && annotation.unreduced.is_empty();
        if context.constraints.borrow().is_none() || context.lane.borrow().is_some() || says_nothing {
            return Ok(x);
        }
        let constraint =
            context.module.constraint(annotation, self.b.rank(x), context.grid.devices.count(), &|_| true)?;
        Ok(self.mark(marker::CONSTRAIN, constraint, &[x], &[self.b.shape(x)])?[0])
    }

    pub(super) fn sharding_constraint(&self) -> Result<Values> {
        let annotation = self.attributes.get("sharding").and_then(Attribute::sharding);
        self.operands.iter().map(|&x| annotation.map_or(Ok(x), |annotation| self.constrained(x, annotation))).collect()
    }

    /// `interpreter.run_parallel`, which has a row of programs for each replica.
    pub(super) fn run_parallel(&self) -> Result<Values> {
        let context = self.scope.context;
        let rows = self.attributes.get("programs").and_then(Attribute::list).unwrap_or_default();
        let names = rows.iter().flat_map(|row| row.list().unwrap_or_default());
        let programs =
            names.map(|name| context.module.function(name.word().unwrap_or_default())).collect::<Result<Vec<_>>>()?;
        let is_grid = !programs.is_empty()
            && rows.iter().all(|row| row.list().map(<[_]>::len) == Some(programs.len() / rows.len()));
        ensure!(is_grid, "expected as many programs for each replica");
        let grid = Rc::new(Grid {
            devices: Devices::in_one_process(programs.len())?,
            partitions: programs.len() / rows.len(),
        });
        let mut rest = self.operands;
        let arguments = programs.iter().map(|program| {
            super::size::check(context.module, program)?;
            let count = program.tensor_types(program.body.arguments.clone()).len();
            rest.split_off(..count)
                .map(Values::from_slice)
                .ok_or_else(|| invalid!("expected operands for each program"))
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        if programs.iter().all(|&program| std::ptr::eq(program, programs[0])) {
            let lockstep = self.scope.lockstep(grid);
            return Ok(lockstep
                .block(&lockstep.frames(programs[0], None), &programs[0].body, &arguments)?
                .into_iter()
                .flatten()
                .collect());
        }
        if context.channels.replace(Some(Default::default())).is_some() {
            return Err(unsupported!("it cannot stand within another"));
        }
        let mut results = Values::new();
        for (device, program) in programs.iter().enumerate() {
            context.lane.replace(Some((grid.clone(), device)));
            results.extend(self.scope.inline(program, &arguments[device], None)?);
        }
        context.lane.take();
        context.channels.take();
        Ok(results)
    }
}
