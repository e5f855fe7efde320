//! The collectives, and changing a tensor's sharding.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::exchange::Piece;
use super::{Network, Sharding, Split, map_distinct};
use crate::{Dims, PadDimension, Result, Value, ensure, invalid};

/// Below this, one round of messages is quicker than two of fewer bytes.
const SMALL_MESSAGE_BYTES: usize = 1 << 14;

pub(crate) type Combine<'a> = &'a dyn Fn(Value, Value) -> Result<Value>;

/// Disjoint lists of devices that take part in a collective together.
pub(crate) struct Groups {
    members: Vec<Vec<usize>>,
    /// For each device, its group and its rank in that.
    places: Vec<Option<(usize, usize)>>,
}

impl Groups {
    pub fn new(members: Vec<Vec<usize>>, count: usize) -> Result<Self> {
        let mut places = vec![None; count];
        for (group, devices) in members.iter().enumerate() {
            for (rank, &device) in devices.iter().enumerate() {
                let place =
                    places.get_mut(device).ok_or_else(|| invalid!("there is no device {device} among {count}"))?;
                ensure!(place.replace((group, rank)).is_none(), "device {device} is listed twice");
            }
        }
        Ok(Self { members, places })
    }

    /// Groups with a device for each combination of the `varying` parts, all with the same `fixed` ones.
    pub(super) fn across(varying: &[&Split], fixed: &[&Split], count: usize) -> Result<Self> {
        let mut copies = FxHashMap::<_, usize>::default();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for device in 0..count {
            let [varying, fixed] = [varying, fixed].map(|splits| parts(splits, device));
            let copy = copies.entry((varying, fixed.clone())).or_default();
            groups.entry((fixed, *copy)).or_default().push(device);
            *copy += 1;
        }
        Self::new(groups.into_values().collect(), count)
    }

    /// A device's group, and its rank. One that is in none has no members.
    pub fn of(&self, device: usize) -> (&[usize], usize) {
        self.places[device].map_or((&[], 0), |(group, rank)| (&self.members[group], rank))
    }

    /// The size of each, for a collective in which all devices take part.
    fn size(&self) -> Result<usize> {
        let size = self.of(0).0.len();
        ensure!(
            size > 0 && (0..self.places.len()).all(|device| self.of(device).0.len() == size),
            "expected groups of one size that hold every device"
        );
        Ok(size)
    }
}

fn parts(splits: &[&Split], device: usize) -> Dims {
    splits.iter().map(|split| split.parts[device]).collect()
}

impl Network<'_> {
    fn whole(self, lanes: &[Value]) -> Vec<Range<usize>> {
        self.b.dims(lanes[0]).iter().map(|&size| 0..size).collect()
    }

    /// What each member of a lane's group holds. Along `scattered`, only the part for the lane's own rank.
    pub fn members_values(self, lanes: &[Value], groups: &Groups, scattered: Option<usize>) -> Result<Vec<Vec<Value>>> {
        let whole = self.whole(lanes);
        if let Some(dimension) = scattered {
            let count = groups.size()?;
            let shape = self.b.shape(lanes[0]);
            let divides = shape.dims.get(dimension).is_some_and(|size| size % count == 0);
            ensure!(divides, "cannot cut dimension {dimension} of {shape} into {count} parts");
        }
        self.fetch(lanes, |device| {
            let (members, rank) = groups.of(device);
            let mut ranges = whole.clone();
            if let Some(dimension) = scattered {
                let size = whole[dimension].end / members.len();
                ranges[dimension] = rank * size..(rank + 1) * size;
            }
            members.iter().map(|&device| Piece { device, ranges: ranges.clone() }).collect()
        })
    }

    /// An all-gather; or with `scattered`, an all-to-all.
    pub fn concatenated(
        self,
        lanes: &[Value],
        groups: &Groups,
        scattered: Option<usize>,
        along: usize,
    ) -> Result<Vec<Value>> {
        groups.size()?;
        map_distinct(&self.members_values(lanes, groups, scattered)?, |parts| self.b.concatenate(&parts, along))
    }

    /// A reduction in each lane; or with `scattered`, a reduce-scatter. All members get the same bits.
    pub fn reduced(
        self,
        lanes: &[Value],
        groups: &Groups,
        scattered: Option<usize>,
        combine: Combine,
    ) -> Result<Vec<Value>> {
        let terms = self.members_values(lanes, groups, scattered)?;
        map_distinct(&terms, |mut terms| {
            // In pairs, so that the error of a sum hardly grows with the group.
            while terms.len() > 1 {
                let pair = |pair: &[Value]| pair.get(1).map_or(Ok(pair[0]), |&second| combine(pair[0], second));
                terms = terms.chunks(2).map(pair).collect::<Result<_>>()?;
            }
            terms.pop().ok_or_else(|| invalid!("a device is in no group"))
        })
    }

    /// Among many processes it is a reduce-scatter and an all-gather, so that each sends under twice its tensor.
    pub fn all_reduce(self, lanes: &[Value], groups: &Groups, combine: Combine) -> Result<Vec<Value>> {
        let b = self.b;
        let shape = self.b.shape(lanes[0]);
        let is_direct =
            |&count: &usize| count <= 2 || self.devices.are_all_local() || shape.bytes() < SMALL_MESSAGE_BYTES;
        let Some(count) = groups.size().ok().filter(|count| !is_direct(count)) else {
            return self.reduced(lanes, groups, None, combine);
        };
        let length = shape.count();
        let padding =
            [PadDimension { high: (length.next_multiple_of(count) - length) as i64, ..PadDimension::default() }];
        let flat = map_distinct(lanes, |x| b.pad(b.reshape(x, &[length])?, b.scalar(shape.element, 0)?, &padding))?;
        let gathered = self.concatenated(&self.reduced(&flat, groups, Some(0), combine)?, groups, None, 0)?;
        map_distinct(&gathered, |x| b.reshape(b.slice_along(x, 0, 0..length)?, &shape.dims))
    }

    /// Each lane gets what its device's `source` holds, or else zeros.
    pub fn permute(self, lanes: &[Value], source: impl Fn(usize) -> Option<usize>) -> Result<Vec<Value>> {
        let ranges = self.whole(lanes);
        let fetched = self.fetch(lanes, |device| {
            Vec::from_iter(source(device).map(|device| Piece { device, ranges: ranges.clone() }))
        })?;
        map_distinct(&fetched, |found| found.first().map_or_else(|| self.b.full_like(lanes[0], 0), |&x| Ok(x)))
    }

    /// The same tensor in other tiles. Devices that differ in a `manual` part hold different tensors.
    pub fn reshard(self, lanes: &[Value], from: &Sharding, to: &Sharding, manual: &[Split]) -> Result<Vec<Value>> {
        if from == to {
            return Ok(lanes.to_vec());
        }
        let b = self.b;
        let mut lanes = lanes.to_vec();
        let manual: Vec<_> = manual.iter().collect();
        if let Some(terms) = &from.unreduced {
            let fixed: Vec<_> = from.splits.iter().flatten().chain(manual.iter().copied()).collect();
            let groups = Groups::across(&[terms], &fixed, self.devices.count())?;
            lanes = self.all_reduce(&lanes, &groups, &|x, y| b.add(x, y))?;
        }
        if from.splits != to.splits {
            lanes = self.retile(&lanes, &Sharding { unreduced: None, ..from.clone() }, to, &manual)?;
        }
        let Some(terms) = &to.unreduced else { return Ok(lanes) };
        // A device's term is the part that it held; or else all of the tensor for the first, and zeros for the rest.
        let cut = (0..from.splits.len()).find(|&at| from.splits[at] == to.unreduced && to.splits[at].is_none());
        let owned = self.devices.local.iter().zip(lanes).map(|(&device, x)| (terms.parts[device], x));
        map_distinct(&owned.collect::<Vec<_>>(), |(part, x)| {
            let Some(dimension) = cut else { return if part == 0 { Ok(x) } else { b.full_like(x, 0) } };
            let size = (b.dims(x)[dimension] / terms.count) as i64;
            let owner = b.term(b.iota(b.shape(x).with_element(crate::ElementType::I64), dimension)?) / size;
            owner.eq(part as i64).select(b.term(x), 0.0).value()
        })
    }

    /// Each new tile is put together from its overlaps with the old ones.
    fn retile(self, lanes: &[Value], from: &Sharding, to: &Sharding, manual: &[&Split]) -> Result<Vec<Value>> {
        let b = self.b;
        let processes = &self.devices.processes;
        let old = b.shape(lanes[0]);
        let new = to.tile_shape(&from.whole_shape(&old)?)?;
        if new.count() == 0 {
            return Ok(vec![b.full(&new, 0)?; lanes.len()]);
        }
        let mut holders = FxHashMap::<_, Vec<usize>>::default();
        for device in 0..processes.len() {
            holders
                .entry((Dims::from_slice(&from.position(device)[..old.rank()]), parts(manual, device)))
                .or_default()
                .push(device);
        }
        let tile_count: usize = from.counts().iter().product();
        let tensors =
            (0..processes.len()).map(|device| parts(manual, device)).collect::<rustc_hash::FxHashSet<_>>().len();
        ensure!(holders.len() == tile_count * tensors, "a tensor is sharded along an axis that is already manual");
        // Along each dimension: which old tiles a device's new one meets, and where in each.
        let overlaps = |device: usize| -> Vec<Vec<(usize, Range<usize>)>> {
            let along = |(range, &size): (Range<usize>, &usize)| {
                let within = |part: usize| range.start.saturating_sub(part * size)..(range.end - part * size).min(size);
                (range.start / size..range.end.div_ceil(size)).map(|part| (part, within(part))).collect()
            };
            to.ranges(&new.dims, device).into_iter().zip(&old.dims).map(along).collect()
        };
        let pieces = self.fetch(lanes, |device| {
            let mut blocks = vec![(Dims::new(), Vec::new())];
            for along in overlaps(device) {
                let longer = |(position, ranges): &(Dims, Vec<Range<usize>>), (part, range): &(usize, Range<usize>)| {
                    (position.iter().chain([part]).copied().collect(), ranges.iter().chain([range]).cloned().collect())
                };
                blocks = blocks.iter().flat_map(|block| along.iter().map(|next| longer(block, next))).collect();
            }
            let piece = |(position, ranges)| {
                let holders = &holders[&(position, parts(manual, device))];
                let near = holders.iter().find(|&&holder| processes[holder] == processes[device]);
                Piece { device: *near.unwrap_or(&holders[processes[device] % holders.len()]), ranges }
            };
            blocks.into_iter().map(piece).collect()
        })?;
        let grids = self.devices.local.iter().map(|&device| overlaps(device).iter().map(Vec::len).collect::<Dims>());
        map_distinct(&pieces.into_iter().zip(grids).collect::<Vec<_>>(), |(mut blocks, grid)| {
            for (dimension, &count) in grid.iter().enumerate().rev() {
                blocks = blocks.chunks(count).map(|row| b.concatenate(row, dimension)).collect::<Result<_>>()?;
            }
            Ok(blocks[0])
        })
    }
}
