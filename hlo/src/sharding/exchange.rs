//! Moving parts of lanes between devices.

use std::cell::Cell;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Devices;
use crate::{Builder, CustomCall, Dims, Op, Result, SliceDimension, Value, ensure};

/// A custom call that sends each operand to a process, and receives each result from one.
///
/// Between two processes, the messages are sent and received in the same order.
pub struct Exchange {
    pub targets: Vec<usize>,
    pub sources: Vec<usize>,
}

impl Exchange {
    pub const TARGET: &str = "luffer_exchange";

    pub fn of(call: &CustomCall, operands: usize) -> Result<Self> {
        let mut targets: Vec<_> =
            call.config.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize).collect();
        ensure!(targets.len() == operands + call.results.len(), "expected a process for each operand and result");
        Ok(Self { sources: targets.split_off(operands), targets })
    }

    fn config(&self) -> Vec<u8> {
        self.targets.iter().chain(&self.sources).flat_map(|&process| (process as u32).to_le_bytes()).collect()
    }
}

/// A block of what a device holds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Piece {
    pub device: usize,
    pub ranges: Vec<Range<usize>>,
}

/// Adds operations on lanes to a computation.
#[derive(Clone, Copy)]
pub(crate) struct Network<'a> {
    pub b: &'a Builder,
    pub devices: &'a Devices,
    /// Set once any two processes have to talk, whether or not this is one of them.
    pub is_used: &'a Cell<bool>,
}

impl Network<'_> {
    /// For each lane, the pieces that its device `wants`.
    ///
    /// Every process makes the same plan from that, so none has to tell another what it needs.
    pub(super) fn fetch(self, lanes: &[Value], wants: impl Fn(usize) -> Vec<Piece>) -> Result<Vec<Vec<Value>>> {
        let Self { b, devices, .. } = self;
        let mut slices = FxHashMap::default();
        let mut cut = |lane: usize, ranges: &[Range<usize>]| -> Result<Value> {
            let key = (lanes[lane], ranges.to_vec());
            if !slices.contains_key(&key) {
                let slice = |range: &Range<usize>| SliceDimension { start: range.start, limit: range.end, stride: 1 };
                slices.insert(key.clone(), b.slice(lanes[lane], &ranges.iter().map(slice).collect::<Vec<_>>())?);
            }
            Ok(slices[&key])
        };
        let wanted: Vec<_> = (0..devices.count()).map(wants).collect();
        let mut exchange = Exchange { targets: Vec::new(), sources: Vec::new() };
        let mut sent = Vec::new();
        let mut awaited = Vec::new();
        let mut planned = FxHashSet::default();
        for (device, piece) in
            wanted.iter().enumerate().flat_map(|(device, pieces)| pieces.iter().map(move |it| (device, it)))
        {
            let [source, target] = [piece.device, device].map(|device| devices.processes[device]);
            if source == target || !planned.insert((target, piece)) {
                continue;
            }
            self.is_used.set(true);
            if let Some(lane) = devices.lane_of(piece.device) {
                exchange.targets.push(target);
                sent.push(cut(lane, &piece.ranges)?);
            } else if devices.lane_of(device).is_some() {
                exchange.sources.push(source);
                awaited.push(piece);
            }
        }
        let mut received = FxHashMap::default();
        if !(sent.is_empty() && awaited.is_empty()) {
            let like = b.shape(lanes[0]);
            let shape = |piece: &&Piece| like.with_dims(&piece.ranges.iter().map(Range::len).collect::<Dims>());
            let config = exchange.config();
            let results = awaited.iter().map(shape).collect();
            let call = CustomCall { target: Exchange::TARGET.into(), config, results, has_effects: true };
            received.extend(awaited.into_iter().zip(b.push(Op::CustomCall(Box::new(call)), &sent)?));
        }
        let mut take = |piece: &Piece| {
            devices.lane_of(piece.device).map_or_else(|| Ok(received[piece]), |lane| cut(lane, &piece.ranges))
        };
        devices.local.iter().map(|&device| wanted[device].iter().map(&mut take).collect()).collect()
    }
}
