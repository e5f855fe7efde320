//! The requests that wait: a lane for each version of a model, and the lanes in turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::{Job, batch};
use crate::refusal::{Result, refusal};
use crate::repository::{Batching, Version};

pub struct Queue {
    /// Those with jobs that wait or run. The first has waited longest for its turn.
    lanes: VecDeque<Lane>,
    max_waiting: usize,
    max_running: usize,
}

struct Lane {
    version: Arc<Version>,
    waiting: VecDeque<Job>,
    running: usize,
}

/// How many jobs wait, and how many runs are under way.
#[derive(Default)]
pub struct Load {
    pub waiting: usize,
    pub running: usize,
}

pub enum Next {
    Run(Arc<Version>, Vec<Job>),
    /// Until a batch is due, if one is.
    Wait(Option<Instant>),
}

impl Queue {
    /// Both limits are for each lane.
    pub fn new(max_waiting: usize, max_running: usize) -> Self {
        Self { lanes: VecDeque::new(), max_waiting, max_running }
    }

    fn position(&self, version: &Arc<Version>) -> Option<usize> {
        self.lanes.iter().position(|lane| Arc::ptr_eq(&lane.version, version))
    }

    pub fn load(&self, version: &Arc<Version>) -> Load {
        let Some(position) = self.position(version) else { return Load::default() };
        let lane = &self.lanes[position];
        Load { waiting: lane.waiting.len(), running: lane.running }
    }

    /// Whether some job waits for something other than the end of a run.
    pub fn has_waiting(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.waiting.is_empty() && lane.running < self.max_running)
    }

    pub fn push(&mut self, version: &Arc<Version>, job: Job) -> Result<()> {
        let lane = match self.position(version) {
            Some(position) => &mut self.lanes[position],
            None => self.lanes.push_front_mut(Lane { version: version.clone(), waiting: VecDeque::new(), running: 0 }),
        };
        lane.waiting.retain(Job::is_wanted);
        if lane.waiting.len() >= self.max_waiting {
            return Err(refusal!(
                Overloaded,
                "{} requests are waiting for '{}' already",
                self.max_waiting,
                version.name
            ));
        }
        lane.waiting.push_back(job);
        Ok(())
    }

    pub fn next(&mut self) -> Next {
        self.lanes.retain(|lane| lane.running > 0 || !lane.waiting.is_empty());
        let mut due = None;
        for position in 0..self.lanes.len() {
            let lane = &mut self.lanes[position];
            if lane.running == self.max_running || lane.waiting.is_empty() {
                continue;
            }
            let chosen = lane.version.batching.map_or(Ok(vec![0]), |batching| lane.batch(batching));
            match chosen {
                Ok(chosen) => {
                    let mut jobs: Vec<_> = chosen.iter().rev().filter_map(|&at| lane.waiting.remove(at)).collect();
                    jobs.reverse();
                    lane.running += 1;
                    let version = lane.version.clone();
                    self.lanes.rotate_left(position + 1);
                    return Next::Run(version, jobs);
                }
                Err(time) => due = due.into_iter().chain([time]).min(),
            }
        }
        Next::Wait(due)
    }

    pub fn finish(&mut self, version: &Arc<Version>) {
        let position = self.position(version).expect("a lane stays while it runs");
        self.lanes[position].running -= 1;
    }
}

impl Lane {
    /// The positions of the oldest batch that is full or has waited enough, or else when the oldest will have.
    fn batch(&self, Batching { max_rows, max_wait }: Batching) -> Result<Vec<usize>, Instant> {
        let due = self.waiting[0].arrival + max_wait;
        let mut is_placed = vec![false; self.waiting.len()];
        for (first, leader) in self.waiting.iter().enumerate() {
            let Some(mut rows) = leader.rows else { return Ok(vec![first]) };
            if is_placed[first] {
                continue;
            }
            let (mut chosen, mut is_full) = (vec![first], rows >= max_rows);
            for (position, job) in self.waiting.iter().enumerate().skip(first + 1) {
                let Some(more) = job.rows.filter(|_| batch::agree(&leader.inputs, &job.inputs)) else { continue };
                is_full |= rows + more >= max_rows;
                if rows + more <= max_rows {
                    rows += more;
                    is_placed[position] = true;
                    chosen.push(position);
                }
            }
            if is_full || first == 0 && due <= Instant::now() {
                return Ok(chosen);
            }
        }
        Err(due)
    }
}
