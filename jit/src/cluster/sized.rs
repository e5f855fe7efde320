//! The calls of a cluster whose sizes vary: finding a range, making one, and leaving it for a size that has turned hot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use luffer_device::{KernelContext, Outcome, RunOptions};
use luffer_hlo::{Result, Tensor};

use super::limits::{charged, on_quota};
use super::range::{Range, Settled, Values, has_state};
use super::variation::{Choice, Proposal, Variation, hash};
use super::{ClusterKernel, Entry, Lowered, Signature};
use crate::sizes::span;
use crate::{Counts, Mode};

/// Code for one size saves about a twentieth of the time of code for a range. So it repays its compile once the size
/// has run for this many times as long.
const RUNS_TO_REPAY: u32 = 20;

/// What becomes of the sizes that a model leaves open, if they vary.
#[derive(Default)]
pub struct Outlook {
    /// Each that would be a run-time size, with its range.
    pub ranges: Vec<String>,
    /// What code for those ranges assumes of them, and the node that needs it.
    pub conditions: Vec<String>,
    /// Each that must be exact, and why.
    pub exact: Vec<String>,
}

impl ClusterKernel {
    /// The range that serves a call, and the call's sizes.
    pub(super) fn range_for(&self, inputs: &[Tensor], profiled: bool) -> Option<(Arc<Entry>, Values)> {
        let has_state = has_state(inputs);
        self.choice(has_state).and_then(|_| self.table.find_range(inputs, profiled, has_state))
    }

    /// The same for a call that nothing serves yet.
    pub(super) fn new_range_for(&self, inputs: &[Tensor], options: &RunOptions) -> Option<(Arc<Entry>, Values)> {
        let choice = self.choice(has_state(inputs))?;
        let profiled = options.profile.is_some();
        let mut variation = self.variation.lock();
        // Another thread may have made it meanwhile.
        let made = self.range_for(inputs, profiled);
        made.or_else(|| charged(options, || self.add_range(&mut variation, inputs, profiled, choice)))
    }

    /// `None` if every signature is exact. Making a state counts as declaring its sizes.
    fn choice(&self, has_state: bool) -> Option<Choice> {
        match self.service.0.config.mode {
            _ if !self.source.takes_sizes() => None,
            Mode::Off => None,
            Mode::Auto => Some(Choice::Changed),
            _ if has_state => Some(Choice::Changed),
            _ => (!self.source.key.dynamic.is_empty()).then_some(Choice::ChangedWithin),
        }
    }

    #[cold]
    fn add_range(
        &self,
        variation: &mut Variation,
        inputs: &[Tensor],
        profiled: bool,
        choice: Choice,
    ) -> Option<(Arc<Entry>, Values)> {
        let start = Instant::now();
        let proposal = variation.propose(&self.source, inputs, choice)?;
        let lowered = self.settle(&proposal, inputs);
        let Ok(Some((Settled { range, arguments, computation, pins }, values))) = lowered else {
            // Inputs that the model rejects say nothing of the range.
            if self.lower_exact(inputs).is_ok() {
                (0..proposal.places.len()).for_each(|symbol| variation.pin(&proposal, symbol));
            }
            return None;
        };
        pins.iter().for_each(|pin| variation.pin(&proposal, pin.symbol as usize));
        if !range.is_open() {
            return None;
        }
        let bytes = self.source.bytes_of(&computation);
        let entry = self.table.insert_range(Signature { arguments, profiled }, range, computation, &self.source.inputs);
        self.count(&entry, Counts { signatures: 1, compile_time: start.elapsed(), ..Counts::default() });
        self.service.0.budget.admit(self.this.clone(), &entry);
        self.service.0.budget.charge(&entry, bytes);
        Some((entry, values))
    }

    /// `None` if the range does not serve the very call that it was proposed for.
    fn settle(&self, proposal: &Proposal, inputs: &[Tensor]) -> Result<Option<(Settled, Values)>> {
        let settled = Range::lower(&self.source, self.service.checks(), proposal, inputs)?;
        let values = settled.range.admit(&settled.arguments, inputs, has_state(inputs));
        Ok(values.map(|values| (settled, values)))
    }

    pub(super) fn compute_in_range(
        &self,
        entry: &Arc<Entry>,
        sizes: &[usize],
        context: KernelContext,
        inputs: &mut [Tensor],
    ) -> Outcome {
        entry.charge.touch();
        let Some(executable) = entry.compiled() else { return self.miss(entry, sizes, context, inputs) };
        let range = entry.range.as_ref().expect("it was found among the ranges");
        let may_specialise = self.service.0.config.mode == Mode::Auto && range.appends.is_empty();
        let start = Instant::now();
        let outcome = self.run(entry, executable, sizes, context, inputs, Counts { hits: 1, ..Counts::default() });
        if may_specialise
            && outcome.is_ok()
            && !entry.signature.profiled
            && is_hot(entry, range, sizes, start.elapsed())
        {
            // A failure stays with the exact entry, and the range goes on serving it.
            let specialise = || _ = self.compile_once(&self.admit(self.request(inputs, false)), context.resources);
            _ = on_quota(context.options, specialise);
        }
        outcome
    }

    /// What a first call would compile, if that has run-time sizes.
    pub(super) fn lower_declared(&self, inputs: &[Tensor]) -> Option<Lowered> {
        self.choice(false)?;
        let proposal = Variation::default().propose(&self.source, inputs, Choice::ChangedWithin)?;
        let (Settled { range, arguments, computation, .. }, _) = self.settle(&proposal, inputs).ok()??;
        let signature = Signature { arguments, profiled: false };
        range.is_open().then(|| self.describe(&signature, computation.into(), Some(&range)))
    }

    /// Lowers with every open dimension as a run-time size, to see which can be.
    pub fn outlook(&self, inputs: &[Tensor]) -> Outlook {
        let proposal = Variation::default().propose(&self.source, inputs, Choice::Open);
        let Some(proposal) = proposal.filter(|_| self.source.takes_sizes()) else { return Outlook::default() };
        let Settled { range, pins, .. } = match Range::lower(&self.source, self.service.checks(), &proposal, inputs) {
            Ok(settled) => settled,
            Err(error) => return Outlook { exact: vec![format!("every size: {error}")], ..Outlook::default() },
        };
        let names = range.names(&self.source);
        let blame =
            |source: &luffer_hlo::Source| source.name().map(|name| format!(", for '{name}'")).unwrap_or_default();
        let open = range.boundary.symbols.iter().zip(&names).filter(|(symbol, _)| symbol.least < symbol.most);
        let guards = range.guards().iter();
        Outlook {
            ranges: open.map(|(symbol, name)| format!("{name} = {}", span(symbol.least, symbol.most))).collect(),
            conditions: guards.map(|guard| format!("{}{}", guard.named(&names), blame(&guard.source))).collect(),
            exact: pins.iter().map(|pin| format!("{}{}", names[pin.symbol as usize], blame(&pin.source))).collect(),
        }
    }
}

fn is_hot(entry: &Entry, range: &Range, sizes: &[usize], time: Duration) -> bool {
    let enough = entry.counters.compile_time() * RUNS_TO_REPAY;
    // A call that finds the summary busy goes uncounted, rather than wait.
    range.heat.try_lock().is_some_and(|mut heat| heat.reaches(hash(sizes), time, enough))
}
