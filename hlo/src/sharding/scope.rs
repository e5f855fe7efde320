//! Partitioning the instructions of one region.

use rustc_hash::FxHashMap;

use super::partition::{Constraint, Layout, Partitioner, Placed, marker, placed};
use super::rules::{self, Role, Rule};
use super::{Groups, Network, Sharding, Split, are_independent, firsts, map_distinct};
use crate::*;

pub(super) struct Scope<'a> {
    pub partitioner: &'a Partitioner<'a>,
    pub b: &'a Builder,
    pub whole: &'a Computation,
    pub values: Vec<Placed>,
    pub copies: FxHashMap<(Value, Sharding), Vec<Value>>,
    /// The values that a constraint wants as terms of a sum.
    pub unreduced: FxHashMap<Value, Split>,
}

impl<'a> Scope<'a> {
    fn network(&self) -> Network<'a> {
        Network { b: self.b, devices: self.partitioner.devices, is_used: self.partitioner.has_exchanges }
    }

    pub fn labels(&self, values: &[Value]) -> Vec<Sharding> {
        values.iter().map(|x| self.values[x.index()].label.clone()).collect()
    }

    pub fn lanes(&mut self, x: Value, sharding: &Sharding) -> Result<Vec<Value>> {
        let Placed { label, held, lanes, .. } = &self.values[x.index()];
        let network = self.network();
        if held == sharding {
            return Ok(lanes.clone());
        }
        let key = (x, sharding.clone());
        if !self.copies.contains_key(&key) {
            // Which device gets which term follows from the label.
            let via = if sharding.unreduced.is_some() && held.unreduced.is_none() { label } else { held };
            let copy = network.reshard(&network.reshard(lanes, held, via, &[])?, via, sharding, &[])?;
            self.copies.insert(key.clone(), copy);
        }
        Ok(self.copies[&key].clone())
    }

    /// The distinct tiles of each value in turn.
    pub fn tiles(&mut self, values: &[Value], shardings: &[Sharding]) -> Result<Vec<Value>> {
        let mut tiles = Vec::new();
        for (&x, sharding) in values.iter().zip(shardings) {
            tiles.extend(firsts(&self.lanes(x, sharding)?, &sharding.slots(self.partitioner.devices)));
        }
        Ok(tiles)
    }

    fn layouts(&self, values: &[Value], shardings: &[Sharding]) -> Result<Vec<Layout>> {
        self.partitioner.layouts(shardings, values.iter().map(|&x| self.whole.shape(x)))
    }

    pub fn add(&mut self, instruction: &Instruction) -> Result<()> {
        let Instruction { op, operands, results, source } = instruction;
        self.b.set_source(source.clone());
        let placed = match op {
            Op::While { condition, body } => self.while_loop(operands, condition, body)?,
            Op::Case(branches) => self.case(operands, results, branches)?,
            Op::Barrier => {
                let held: Vec<_> = operands.iter().map(|x| self.values[x.index()].held.clone()).collect();
                let tiles = self.b.push(Op::Barrier, &self.tiles(operands, &held)?)?;
                placed(&self.layouts(operands, &held)?, &self.labels(operands), &tiles)
            }
            _ if let Some((target, constraint)) = self.partitioner.marker(op) => {
                self.marker(target, constraint, operands, results)?
            }
            _ => self.by_rule(instruction)?,
        };
        self.values.extend(placed);
        Ok(())
    }

    fn marker(
        &mut self,
        target: &str,
        constraint: &Constraint,
        operands: &[Value],
        results: &[Value],
    ) -> Result<Vec<Placed>> {
        let sharding = std::slice::from_ref(&constraint.sharding);
        let replicated =
            |values: &[Value]| Vec::from_iter(values.iter().map(|&x| Sharding::replicated(self.whole.shape(x).rank())));
        Ok(match target {
            marker::CONSTRAIN => {
                let found = self.values[operands[0].index()].clone();
                let label = constraint.meet(&found.label, self.whole.shape(operands[0]));
                if label.unreduced.is_none() || label == found.held {
                    return Ok(vec![Placed { label, ..found }]);
                }
                vec![Placed { lanes: self.lanes(operands[0], &label)?, held: label.clone(), label, given: None }]
            }
            // To the rules, what a process computes from its own tiles looks replicated, so they leave it alone.
            marker::TO_TILES => {
                let own = replicated(results);
                placed(&self.layouts(results, &own)?, &own, &self.tiles(operands, sharding)?)
            }
            _ => {
                let given = self.tiles(operands, &replicated(operands))?;
                let tiles = firsts(&given, &constraint.sharding.slots(self.partitioner.devices));
                let joined = placed(&self.layouts(results, sharding)?, sharding, &tiles).swap_remove(0);
                vec![Placed { given: Some(given), ..joined }]
            }
        })
    }

    /// A part of the state that comes in replicated takes the sharding that the body gives it.
    fn while_loop(&mut self, state: &[Value], condition: &Region, body: &Region) -> Result<Vec<Placed>> {
        let partitioner = self.partitioner;
        let mut labels = self.labels(state);
        let (layouts, held, body) = loop {
            let held = partitioner.working(&labels);
            let mut given = Vec::new();
            let layouts = self.layouts(state, &held)?;
            let gathers = partitioner.gathers.borrow().len();
            let body = partitioner.region(body, &layouts, &labels, |found| {
                given = found.to_vec();
                held.clone()
            })?;
            let adopted = labels
                .iter()
                .zip(given)
                .map(|(label, given)| if label.is_replicated() { given } else { label.clone() });
            let adopted: Vec<_> = adopted.collect();
            if adopted == labels {
                break (layouts, held, body);
            }
            labels = adopted;
            partitioner.gathers.borrow_mut().truncate(gathers);
        };
        let condition = partitioner.region(condition, &layouts, &labels, |_| vec![Sharding::replicated(0)])?;
        Ok(placed(&layouts, &labels, &self.b.while_loop(&self.tiles(state, &held)?, condition, body)?))
    }

    /// The results are sharded as those of the first branch are.
    fn case(&mut self, operands: &[Value], results: &[Value], branches: &[Region]) -> Result<Vec<Placed>> {
        let partitioner = self.partitioner;
        let labels = self.labels(operands);
        let held = partitioner.working(&labels);
        let mut chosen = None;
        let layouts = self.layouts(&operands[1..], &held[1..])?;
        let branch = |branch: &Region| {
            let choose = |found: &[Sharding]| partitioner.working(chosen.get_or_insert_with(|| found.to_vec()));
            partitioner.region(branch, &layouts, &labels[1..], choose)
        };
        let branches = branches.iter().map(branch).collect::<Result<_>>()?;
        let tiles = self.b.push(Op::Case(branches), &self.tiles(operands, &held)?)?;
        let labels = chosen.unwrap_or_default();
        Ok(placed(&self.layouts(results, &partitioner.working(&labels))?, &labels, &tiles))
    }

    /// The split for each role. Larger operands choose first, so that the smaller ones move.
    fn choose(&self, operands: &[Value], rule: &Rule, result: &Shape) -> Vec<(Role, Split)> {
        let mut order: Vec<_> = operands.iter().zip(&rule.roles).collect();
        order.sort_by_key(|&(&x, _)| std::cmp::Reverse(self.whole.shape(x).count()));
        let mut chosen: Vec<(Role, Split)> = Vec::new();
        for (&role, split) in
            order.into_iter().flat_map(|(x, roles)| roles.iter().zip(&self.values[x.index()].label.splits))
        {
            let Some(split) = split else { continue };
            let divides = match role {
                Role::Kept(dimension) | Role::Moved(dimension) => result.dims[dimension].is_multiple_of(split.count),
                Role::Reduced(_) => true,
                Role::Gathered => false,
            };
            let splits: Vec<_> = chosen.iter().map(|(_, split)| split).chain([split]).collect();
            if divides && chosen.iter().all(|(taken, _)| *taken != role) && are_independent(&splits) {
                chosen.push((role, split.clone()));
            }
        }
        chosen
    }

    fn by_rule(&mut self, instruction: &Instruction) -> Result<Vec<Placed>> {
        let Instruction { op, operands, results, source } = instruction;
        let whole = self.whole;
        let b = self.b;
        let devices = self.partitioner.devices;
        let rule = rules::rule(whole, instruction);
        let chosen = results.first().map_or_else(Vec::new, |&result| self.choose(operands, &rule, whole.shape(result)));
        let split_for = |role: Role| chosen.iter().find(|(taken, _)| *taken == role).map(|(_, split)| split.clone());
        let terms: Vec<_> =
            chosen.iter().filter(|(role, _)| matches!(role, Role::Reduced(_))).map(|(_, split)| split).collect();
        let wanted = results.first().and_then(|result| self.unreduced.get(result));
        let unreduced = wanted.filter(|&split| terms == [split] && rule.reducer == Some(BinaryOp::Add)).cloned();
        let is_tiled = unreduced.is_some() || !devices.are_all_local();
        let worked = |role: Role| split_for(role).filter(|_| is_tiled && !matches!(role, Role::Moved(_)));
        let sharding = |x: Value, split: &dyn Fn(usize) -> Option<Split>| Sharding {
            splits: (0..whole.shape(x).rank()).map(split).collect(),
            unreduced: None,
        };

        let mut arguments = vec![Values::new(); devices.local.len()];
        for (position, &x) in operands.iter().enumerate() {
            let needed = sharding(x, &|dimension| worked(*rule.roles.get(position)?.get(dimension)?));
            let count = |sharding: &Sharding| sharding.counts().iter().product::<usize>();
            if !devices.are_all_local() && count(&needed) < count(&self.values[x.index()].held) {
                let place = source.name().unwrap_or("an op");
                self.partitioner.gathers.borrow_mut().push(format!(
                    "{place}: {} gathers {}",
                    op.name(),
                    whole.shape(x)
                ));
            }
            arguments.iter_mut().zip(self.lanes(x, &needed)?).for_each(|(arguments, lane)| arguments.push(lane));
        }
        let held = |x: Value| Sharding { unreduced: unreduced.clone(), ..sharding(x, &|at| worked(Role::Kept(at))) };
        let local = match (results.first(), rule.roles.first()) {
            (Some(&result), Some(roles)) => rules::on_tiles(
                op,
                roles,
                &b.dims(arguments[0][0]),
                &held(result).tile_shape(whole.shape(result))?.dims,
            ),
            _ => op.clone(),
        };
        let made = map_distinct(&arguments, |arguments| b.push(local.clone(), &arguments))?;

        let place = |(position, &result): (usize, &Value)| {
            let held = held(result);
            let mut lanes = made.iter().map(|made| made[position]).collect::<Vec<_>>();
            if let Some(reducer) = rule.reducer.filter(|_| is_tiled && unreduced.is_none() && !terms.is_empty()) {
                let groups = Groups::across(&terms, &Vec::from_iter(held.all_splits()), devices.count())?;
                lanes = self.network().all_reduce(&lanes, &groups, &|x, y| b.binary(reducer, x, y))?;
                // Copies of a tile must be one value again.
                let slots = held.slots(devices);
                let tiles = firsts(&lanes, &slots);
                lanes = slots.into_iter().map(|slot| tiles[slot]).collect();
            }
            let label =
                sharding(result, &|dimension| split_for(Role::Kept(dimension)).or(split_for(Role::Moved(dimension))));
            Ok(Placed { label, held, lanes, given: None })
        };
        results.iter().enumerate().map(place).collect()
    }
}
