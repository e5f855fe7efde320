//! The last changes to HLO: those that depend on the target, or on which parameters are weights.

mod folds;
mod pack;
mod reductions;
mod scales;
mod scatters;
mod weights;
mod winograd;
mod words;

use luffer_hlo::passes::{Pipeline, optimize};
use luffer_hlo::{Computation, Result, expand};

use crate::{Argument, Options};

/// What code is generated for, and what to pass as each of its parameters.
pub fn rewrite(computation: &Computation, options: &Options) -> Result<(Computation, Vec<Argument>)> {
    let mut current = optimize(computation)?;
    if let Some(folded) = scales::fold(&current, &options.weights)? {
        current = folded;
    }
    if expand::is_needed(&current) {
        current = Pipeline::after_expansion().run(&expand::expand(&current)?)?.computation;
    }
    if let Some(shaped) = folds::shape(&current, &options.weights, options.target)? {
        current = shaped;
    }
    weights::separate(current, &options.weights)
}
