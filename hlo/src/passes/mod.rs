//! The optimiser: one sweep that rebuilds a computation through named rewrites, then removes what is dead.
//!
//! A rewrite sees an op whose operands are already simplified, and whatever it builds is rewritten in turn. Every
//! rewrite is exact, within the numerical contract.

mod algebra;
mod broadcasts;
mod constants;
mod contractions;
mod control;
mod conversions;
mod dead_code;
mod hoist;
mod indexing;
mod ranges;
mod rewriter;
mod sums;
mod updates;
mod views;
mod windows;

pub(crate) use self::control::unchanged_state;
use rewriter::{Context, Node, Rewriter};

use crate::{Computation, Result, Value, Values, invalid};

/// Runs every pass.
pub fn optimize(computation: &Computation) -> Result<Computation> {
    Ok(Pipeline::all().run(computation)?.computation)
}

/// A named family of rewrites.
pub struct Pass {
    pub name: &'static str,
    pub summary: &'static str,
    action: Action,
    /// Whether it may bring back what [`expand`](crate::expand) has removed.
    undoes_expansion: bool,
}

impl Pass {
    const fn new(name: &'static str, action: Action, summary: &'static str) -> Self {
        Self { name, summary, action, undoes_expansion: false }
    }

    const fn only_before_expansion(self) -> Self {
        Self { undoes_expansion: true, ..self }
    }
}

/// A rewrite gives the values that replace an op's results, or `None` if it does not apply.
enum Action {
    /// Sees only ops with one result.
    Single(fn(&mut Rewriter, &Node) -> Option<Value>),
    Multiple(fn(&mut Rewriter, &Node) -> Option<Values>),
    /// Part of the sweep itself.
    Sweep,
}

const fn single(name: &'static str, rewrite: fn(&mut Rewriter, &Node) -> Option<Value>, summary: &'static str) -> Pass {
    Pass::new(name, Action::Single(rewrite), summary)
}

const fn multiple(
    name: &'static str,
    rewrite: fn(&mut Rewriter, &Node) -> Option<Values>,
    summary: &'static str,
) -> Pass {
    Pass::new(name, Action::Multiple(rewrite), summary)
}

/// Every pass, in the order in which they are tried on an op.
pub const PASSES: &[Pass] = &[
    multiple("inline", control::inline, "Replaces a call by its callee"),
    multiple("empty", constants::empty, "Removes work on tensors without elements"),
    single("splat", constants::splat, "Turns a constant of one repeated value into a broadcast"),
    single("broadcasts", broadcasts::simplify, "Merges a broadcast with the views around it"),
    single("sink-broadcasts", broadcasts::sink, "Does elementwise work before broadcasting"),
    multiple("fold", constants::fold, "Evaluates ops on small constants"),
    single("views", views::simplify, "Merges and drops reshapes, transposes, reversals, slices and pads"),
    single("indexing", indexing::simplify, "Turns dynamic slices, gathers and scatters into simpler ops"),
    single("algebra", algebra::simplify, "Applies exact identities"),
    single("conversions", conversions::simplify, "Merges conversions, and narrows arithmetic on iotas")
        .only_before_expansion(),
    single("ranges", ranges::decide, "Settles comparisons and shifts of integers with known bounds"),
    single("contractions", contractions::absorb, "Folds transposes, reversals and zero pads into products")
        .only_before_expansion(),
    single("guarded-updates", updates::guard, "Moves the choice between a tensor and its update into the update"),
    single("sparse-sums", updates::accumulate, "Turns adding an update of zeros into an update of the other term"),
    single("padded-windows", windows::absorb_pad, "Folds a pad with the init into a window"),
    single("scans", windows::scan, "Turns a window that grows along a dimension into a cumulative op"),
    multiple("separate-sums", sums::separate, "Takes apart a variadic reducer that holds a float sum of its own"),
    single("wide-scatters", sums::widen_scatter, "Sums in f64 where a scatter adds many updates to each element"),
    multiple("case", control::choose_branch, "Replaces a case by the branch that it must take"),
    multiple("unroll", control::unroll, "Unrolls a short loop with a constant trip count"),
    multiple("hoist", hoist::hoist, "Moves invariant work out of a loop, and constants into it"),
    multiple("forward", control::forward, "Reads state that a loop never changes from before the loop"),
    Pass::new("cse", Action::Sweep, "Merges equal instructions"),
    Pass::new("dce", Action::Sweep, "Removes unused instructions, loop state and branch results"),
];

/// Positions in [`PASSES`] of those that the sweep has to know.
const INLINE: usize = 0;
const CSE: usize = PASSES.len() - 2;
const DCE: usize = PASSES.len() - 1;

/// A choice of passes.
#[derive(Clone, Copy, Debug)]
pub struct Pipeline {
    enabled: [bool; PASSES.len()],
    limit: usize,
}

pub struct Outcome {
    pub computation: Computation,
    /// The pass behind each rewrite, in order.
    pub rewrites: Vec<&'static str>,
}

impl Pipeline {
    pub fn all() -> Self {
        Self { enabled: [true; PASSES.len()], limit: usize::MAX }
    }

    /// The passes that keep an expanded computation expanded.
    pub fn after_expansion() -> Self {
        Self { enabled: std::array::from_fn(|position| !PASSES[position].undoes_expansion), ..Self::all() }
    }

    /// The named passes. They run in one sweep and in their usual order, however they are listed.
    pub fn only(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut enabled = [false; PASSES.len()];
        for name in names {
            let name = name.as_ref();
            let position = PASSES.iter().position(|pass| pass.name == name).ok_or_else(|| {
                let known: Vec<_> = PASSES.iter().map(|pass| pass.name).collect();
                invalid!("unknown pass {name:?}; the passes are {}", known.join(", "))
            })?;
            enabled[position] = true;
        }
        Ok(Self { enabled, ..Self::all() })
    }

    /// Makes only the first `limit` rewrites, which lets a miscompile be bisected.
    pub fn stop_after(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    pub fn run(self, computation: &Computation) -> Result<Outcome> {
        computation.check_unfolded_size()?;
        let mut context = Context::new(self);
        let computation = context.optimize(computation);
        let rewrites = context.finish()?;
        Ok(Outcome { computation: computation.expect("a sweep stops only on an error"), rewrites })
    }
}
