//! Gives each temporary buffer an offset in the workspace. Those that are never alive together share memory.

use std::collections::BTreeMap;
use std::ops::Range;

use luffer_runtime::abi::ALIGNMENT;

use super::{Launch, Schedule};
use crate::flow::{BufferId, Flow};
use crate::plan::Home;

pub struct Workspace {
    pub bytes: usize,
    /// For each buffer that is in it, its offset and the launches during which it holds a value.
    pub places: Vec<Option<(usize, Range<usize>)>>,
}

impl Workspace {
    pub fn new(schedule: &Schedule) -> Self {
        let mut lives = Lives { now: 0, lives: vec![None; schedule.buffers.len()] };
        lives.follow(&schedule.flow);
        // At one time, what ends goes before what starts.
        let mut events = Vec::new();
        for (number, (life, buffer)) in lives.lives.iter().zip(&schedule.buffers).enumerate() {
            if let (Some(life), Home::Temporary) = (life, &buffer.home) {
                events.extend([(life.start, true, number), (life.end, false, number)]);
            }
        }
        events.sort_unstable();
        let mut arena = Arena::default();
        let mut places = vec![None; schedule.buffers.len()];
        for (_, starts, number) in events {
            let bytes = schedule.buffers[number].shape.bytes().max(1).next_multiple_of(ALIGNMENT);
            match &places[number] {
                Some((offset, _)) if !starts => arena.release(*offset, bytes),
                _ => places[number] = lives.lives[number].clone().map(|life| (arena.take(bytes), life)),
            }
        }
        Self { bytes: arena.end, places }
    }
}

struct Lives {
    now: usize,
    lives: Vec<Option<Range<usize>>>,
}

impl Lives {
    fn touch(&mut self, buffer: BufferId) {
        self.lives[buffer.index()].get_or_insert(self.now..self.now).end = self.now + 1;
    }

    fn follow(&mut self, list: &[Flow<Launch>]) {
        for flow in list {
            let start = self.now;
            match flow {
                Flow::Do(launch) => {
                    launch.buffers.iter().for_each(|&buffer| self.touch(buffer));
                    self.now += 1;
                }
                Flow::Case(index, branches) => {
                    self.touch(*index);
                    branches.iter().for_each(|branch| self.follow(branch));
                }
                Flow::While(flag, [test, body]) => {
                    self.follow(test);
                    self.touch(*flag);
                    self.follow(body);
                    // What comes from before the loop must last for its next iteration.
                    flow.for_each_buffer(|buffer| {
                        if let Some(life) = self.lives[buffer.index()].as_mut().filter(|life| life.start < start) {
                            life.end = life.end.max(self.now);
                        }
                    });
                }
            }
        }
    }
}

#[derive(Default)]
struct Arena {
    /// The size of the gap at each offset.
    gaps: BTreeMap<usize, usize>,
    end: usize,
}

impl Arena {
    /// How many gaps are tried, which keeps the search linear.
    const SEARCH: usize = 64;

    fn take(&mut self, bytes: usize) -> usize {
        let fitting =
            self.gaps.iter().take(Self::SEARCH).filter(|(_, size)| **size >= bytes).min_by_key(|(_, size)| **size);
        let last = || self.gaps.last_key_value().filter(|(offset, size)| *offset + *size == self.end);
        let (offset, size) = fitting.or_else(last).map_or((self.end, 0), |(&offset, &size)| (offset, size));
        self.gaps.remove(&offset);
        self.gaps.extend((size > bytes).then(|| (offset + bytes, size - bytes)));
        self.end = self.end.max(offset + bytes);
        offset
    }

    fn release(&mut self, offset: usize, bytes: usize) {
        let bytes = bytes + self.gaps.remove(&(offset + bytes)).unwrap_or(0);
        match self.gaps.range_mut(..offset).next_back() {
            Some((before, size)) if before + *size == offset => *size += bytes,
            _ => _ = self.gaps.insert(offset, bytes),
        }
    }
}
