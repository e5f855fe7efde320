//! Running a signature: its compiled code, or the evaluator.

use std::time::Instant;

use luffer_device::{KernelContext, Outcome, Profile};
use luffer_hlo::{Tensor, eval};
use luffer_runtime::{Context, Timeline};

use super::limits::{charged, check_memory};
use super::{ClusterKernel, Entry, Range};
use crate::Counts;
use crate::compile::Executable;
use crate::state::append_in_place;

impl ClusterKernel {
    #[inline(always)]
    pub(super) fn run(
        &self,
        entry: &Entry,
        executable: &Executable,
        sizes: &[usize],
        context: KernelContext,
        inputs: &mut [Tensor],
        counts: Counts,
    ) -> Outcome {
        let (library, start) = (self.service.library(context), Instant::now());
        check_memory(context.options, || executable.program.bytes_needed(sizes))?;
        library.runtime.release_unused_memory(start);
        let call = |inputs: &mut [Tensor]| match &context.options.profile {
            None => executable.program.run(library, sizes, inputs, None),
            Some(profile) => self.run_profiled(entry, executable, sizes, library, inputs, profile),
        };
        let outcome = match entry.range.as_ref().filter(|range| !range.appends.is_empty()) {
            None => call(inputs),
            Some(Range { appends, boundary, .. }) => {
                let capacities = &executable.program.interface().parameters;
                let dims = |result: usize| boundary.results[result].dims(sizes);
                append_in_place(appends, inputs, capacities, library.runtime.allocator(), dims, call)
            }
        };
        self.count(entry, Counts { run_time: start.elapsed(), ..counts });
        outcome
    }

    #[cold]
    fn run_profiled(
        &self,
        entry: &Entry,
        executable: &Executable,
        sizes: &[usize],
        library: Context,
        inputs: &mut [Tensor],
        profile: &Profile,
    ) -> Outcome {
        let mut timeline = Timeline::default();
        let outcome = executable.program.run(library, sizes, inputs, Some(&mut timeline));
        profile.add_timeline(&format!("{}.{}", self.number, entry.number), &timeline, |step, row| {
            let step = executable.steps[step].clone();
            row.tasks = step.tasks.on(library.runtime.pool().threads());
            (row.nodes, row.ops, row.kernel) = (step.sources, step.ops, step.kernel);
        });
        outcome
    }

    pub(super) fn evaluate(&self, entry: &Entry, context: KernelContext, inputs: &[Tensor]) -> Outcome {
        let exact = entry.range.is_none().then(|| charged(context.options, || self.lowered(entry))).transpose()?;
        let start = Instant::now();
        // The evaluator knows only exact shapes, so for a range their lowering is part of each run.
        let computation = exact.map_or_else(|| self.lower_exact(inputs), Ok)?;
        check_memory(context.options, || eval::peak_bytes(&computation))?;
        context.resources.runtime().release_unused_memory(start);
        let arguments = [inputs, &self.source.weights].concat();
        let outcome = eval::evaluate(&computation, &arguments, &self.service.library(context));
        self.count(entry, Counts { uncompiled_runs: 1, uncompiled_time: start.elapsed(), ..Counts::default() });
        if let Some(profile) = &context.options.profile {
            profile.add_call(&self.number.to_string(), start, |row| {
                (row.nodes, row.kernel) = (vec![self.source.name.clone()], "evaluator".into());
            });
        }
        outcome
    }
}
