//! The last changes to HLO: those that depend on the machine, or on which parameters are weights.

mod algorithms;
mod encoded;
mod masks;
mod narrow;
mod pack;
mod reads_first;
mod regions;
mod requantize;
mod scales;
mod sliding;
mod split_reductions;
mod split_scatters;
mod swap;
mod views;
mod weights;
mod winograd;

pub use encoded::MAX_HALF_ROWS;
use luffer_hlo::expand::Routines;
use luffer_hlo::passes::Pipeline;
use luffer_hlo::{Computation, Result};
pub use narrow::{Narrow, narrow, narrowable};
pub use reads_first::{overwritten_operands, reads_first, viewed};
pub use weights::separate as separate_weights;

use crate::Options;
use crate::machine::Machine;

pub fn fold_scales(computation: Computation, weights: &[usize]) -> Result<Computation> {
    Ok(scales::fold(&computation, weights)?.unwrap_or(computation))
}

/// Decides which factorisations and transforms the runtime's library does, and which are made of primitives.
pub fn choose_routines(computation: Computation, has_library: bool) -> Result<Computation> {
    let routines = match (has_library, luffer_runtime::HAS_FACTORISATIONS) {
        (false, _) => Routines::None,
        (true, false) => Routines::Transforms,
        (true, true) => Routines::All,
    };
    match luffer_hlo::expand::choose_routines(&computation, routines)? {
        Some(changed) => luffer_hlo::passes::optimize(&changed),
        None => Ok(computation),
    }
}

/// Replaces the types and ops that later stages need not know, and optimises what that leaves.
pub fn expand(computation: Computation) -> Result<Computation> {
    if !luffer_hlo::expand::is_needed(&computation) {
        return Ok(computation);
    }
    Ok(Pipeline::after_expansion().run(&luffer_hlo::expand::expand(&computation)?)?.computation)
}

pub fn select_algorithms(computation: Computation, options: &Options, machine: &Machine) -> Result<Computation> {
    Ok(algorithms::select(&computation, &options.weights, &options.narrow_weights, machine)?.unwrap_or(computation))
}
