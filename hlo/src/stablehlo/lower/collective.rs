//! Collectives, between the lanes of a [`Lockstep`].

use smallvec::smallvec;

use super::Site;
use super::control::map_at_once;
use super::lockstep::Lockstep;
use crate::sharding::{Devices, Groups, Network, map_distinct};
use crate::stablehlo::attribute::Attribute;
use crate::{ElementType, Result, Value, Values, ensure, invalid, unsupported};

pub(in crate::stablehlo) fn is_collective(name: &str) -> bool {
    matches!(name, "all_gather" | "all_reduce" | "all_to_all" | "reduce_scatter")
        || matches!(name, "collective_permute" | "collective_broadcast" | "collective_reduce")
}

/// Device `replica * partitions + partition` is that partition of that replica.
pub(super) struct Grid {
    pub devices: Devices,
    pub partitions: usize,
}

impl Grid {
    fn replicas(&self) -> usize {
        self.devices.count() / self.partitions
    }
}

impl Site<'_> {
    /// `replica_id` or `partition_id`.
    pub(super) fn device_id(&self, name: &str) -> Result<Values> {
        let (grid, device) = self.scope.context.device()?;
        let id = if name == "replica_id" { device / grid.partitions } else { device % grid.partitions };
        Ok(smallvec![self.b.scalar(ElementType::U32, id as u32)?])
    }

    fn channel(&self) -> Result<i64> {
        match self.attributes.get("channel_handle").and_then(Attribute::dictionary) {
            Some(handle) => handle.integer("handle", None),
            None => self.attributes.integer("channel_id", Some(0)),
        }
    }

    /// The rows of an attribute, as lists of devices. An id stands for a replica, a partition or a device.
    fn device_lists(&self, attribute: &str, grid: &Grid) -> Result<Vec<Vec<usize>>> {
        let name = &*self.operation.name;
        let listed = self.attributes.dense(attribute)?;
        let (replicas, partitions) = (grid.replicas(), grid.partitions);
        let has_channel = self.channel()? > 0;
        let is_global = self.attributes.flag("use_global_device_ids")?;
        let joins_partitions = matches!(name, "all_gather" | "all_reduce" | "reduce_scatter" | "collective_reduce");
        let count = match (is_global, has_channel && !joins_partitions) {
            (true, _) => grid.devices.count(),
            (_, true) => partitions,
            _ => replicas,
        };
        crate::error::check_limit("devices in a collective", listed.shape.count(), 2 * Devices::MAX_COUNT)?;
        let ids: Vec<i64> = listed.data.to_i64s().into_iter().cycle().take(listed.shape.count()).collect();
        if let Some(id) = ids.iter().find(|&&id| id >= count as i64 || id < -1) {
            return Err(invalid!("expected ids below {count} in `{attribute}`, found {id}"));
        }
        // Shorter rows are filled with -1.
        let row = |row: &[i64]| row.iter().filter_map(|&id| usize::try_from(id).ok()).collect();
        let mut rows: Vec<Vec<usize>> =
            ids.chunks(listed.shape.dims.last().map_or(1, |&width| width.max(1))).map(row).collect();
        if ids.is_empty() && attribute == "replica_groups" {
            rows.push((0..count).collect());
        }
        let in_partition = |row: &[usize], partition: usize| {
            Vec::from_iter(row.iter().map(|replica| replica * partitions + partition))
        };
        let lists = |row: Vec<usize>| -> Vec<Vec<usize>> {
            match (is_global, has_channel, joins_partitions) {
                (true, ..) => vec![row],
                (_, false, _) => (0..partitions).map(|partition| in_partition(&row, partition)).collect(),
                (_, true, true) => vec![(0..partitions).flat_map(|partition| in_partition(&row, partition)).collect()],
                (_, true, false) => {
                    (0..replicas).map(|replica| row.iter().map(|id| replica * partitions + id).collect()).collect()
                }
            }
        };
        Ok(rows.into_iter().flat_map(lists).collect())
    }

    /// The results of each lane, from its operands.
    pub(super) fn collective(&self, lockstep: &Lockstep, operands: &[Values]) -> Result<Vec<Values>> {
        let mut results = vec![Values::new(); operands.len()];
        let count = self.operation.results.len();
        ensure!(count <= operands[0].len(), "expected an operand for each of {count} results");
        let column = |position: usize| Vec::from_iter(operands.iter().map(|operands| operands[position]));
        let roots = self.attributes.flag("has_dynamic_root")?.then(|| column(operands[0].len() - 1));
        for position in 0..count {
            // A reduction may promote its operand.
            let lanes = map_distinct(&column(position), |x| self.b.convert(x, self.result_type(position)?.element))?;
            let root = |&roots: &Value| self.b.reshape(self.b.slice_along(roots, 0, position..position + 1)?, &[]);
            let roots = roots.as_ref().map(|roots| roots.iter().map(root).collect::<Result<Vec<_>>>()).transpose()?;
            let made = self.collective_of(lockstep.network(), &lockstep.grid, &lanes, roots)?;
            results.iter_mut().zip(made).for_each(|(results, x)| results.push(x));
        }
        Ok(results)
    }

    fn collective_of(
        &self,
        network: Network,
        grid: &Grid,
        lanes: &[Value],
        roots: Option<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let b = self.b;
        let name = &*self.operation.name;
        if name == "collective_permute" {
            let mut sources = vec![None; grid.devices.count()];
            for pair in self.device_lists("source_target_pairs", grid)? {
                let [source, target] = pair[..] else { return Err(invalid!("expected pairs of devices")) };
                ensure!(sources[target].replace(source).is_none(), "device {target} has two sources");
            }
            return network.permute(lanes, |device| sources[device]);
        }
        let groups = &Groups::new(self.device_lists("replica_groups", grid)?, grid.devices.count())?;
        let dimension = |name| self.attributes.size(name, None);
        let reducer = self.operation.regions.first().map(|region| self.scalar_region(region)).transpose()?;
        let combine = &|x: Value, y: Value| {
            map_at_once(b, reducer.as_deref().ok_or_else(|| invalid!("expected a region"))?, &b.dims(x), &[x, y], &[])
        };
        let has_rank = |lane: usize, rank: usize| {
            let root = roots.as_ref().map_or_else(|| b.scalar(ElementType::I32, 0), |roots| Ok(roots[lane]))?;
            b.term(root).eq(rank as i64).value()
        };
        let zeros = b.full_like(lanes[0], 0)?;
        match name {
            "all_gather" => network.concatenated(lanes, groups, None, dimension("all_gather_dim")?),
            "all_to_all" => {
                network.concatenated(lanes, groups, Some(dimension("split_dimension")?), dimension("concat_dimension")?)
            }
            "all_reduce" => network.all_reduce(lanes, groups, combine),
            "reduce_scatter" => network.reduced(lanes, groups, Some(dimension("scatter_dimension")?), combine),
            "collective_reduce" => {
                let sums = network.all_reduce(lanes, groups, combine)?.into_iter().zip(grid.devices.local());
                sums.enumerate()
                    .map(|(lane, (sum, &device))| b.select(has_rank(lane, groups.of(device).1)?, sum, zeros))
                    .collect()
            }
            _ if roots.is_none() => network.permute(lanes, |device| groups.of(device).0.first().copied()),
            _ => {
                let pick = |(lane, members): (usize, Vec<Value>)| {
                    members
                        .into_iter()
                        .enumerate()
                        .try_fold(zeros, |picked, (rank, x)| b.select(has_rank(lane, rank)?, x, picked))
                };
                network.members_values(lanes, groups, None)?.into_iter().enumerate().map(pick).collect()
            }
        }
    }

    /// `send` and `recv`, between programs that are lowered one after the other.
    pub(super) fn transfer(&self, name: &str) -> Result<Values> {
        let channels = &mut *self.scope.context.channels.borrow_mut();
        let Some(channels) = channels.as_mut().filter(|_| self.scope.record.is_some()) else {
            return Err(unsupported!("it works only between the programs of `interpreter.run_parallel`"));
        };
        let queue = channels.entry(self.channel()?).or_default();
        if name == "send" {
            queue.push_back(self.operands.into());
            return Ok(Values::new());
        }
        queue.pop_front().ok_or_else(|| unsupported!("it must come after the program that sends"))
    }
}
