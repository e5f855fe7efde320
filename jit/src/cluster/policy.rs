//! When to compile.

use luffer_hlo::Result;

use super::cost::Estimate;
use crate::{Config, Counts, Mode};

/// TensorFlow's rule: a cluster is megamorphic after more compiles than this…
const MEGAMORPHIC_COMPILES: u64 = 10;
/// …with fewer runs for each than this. A signature with this many requests of its own is hot.
const RUNS_PER_COMPILE: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Compile,
    CompileInBackground,
    Evaluate,
}

/// What is known when a request misses.
pub(super) struct History {
    /// Which of its signature's requests this is, from 1.
    pub request: u64,
    pub signature: Counts,
    pub cluster: Counts,
}

pub(super) fn is_megamorphic(cluster: &Counts) -> bool {
    cluster.compiles > MEGAMORPHIC_COMPILES && cluster.requests() < RUNS_PER_COMPILE * cluster.compiles
}

pub(super) fn decide(
    config: &Config,
    history: &History,
    estimate: impl FnOnce() -> Result<Estimate>,
) -> Result<Decision> {
    let least = if is_megamorphic(&history.cluster) { RUNS_PER_COMPILE } else { 1 };
    Ok(match config.mode {
        Mode::Strict => Decision::Compile,
        Mode::Lazy if history.request >= least.max(config.lazy_threshold) => Decision::Compile,
        Mode::Async if history.request >= least => Decision::CompileInBackground,
        Mode::Auto if compiling_pays(history, estimate)? => Decision::Compile,
        Mode::Lazy | Mode::Async | Mode::Auto | Mode::Off => Decision::Evaluate,
    })
}

/// Rent or buy: compile once the uncompiled runs, past and expected, would cost as much as compiling.
///
/// A signature is expected to be requested as often as the cluster's others were, and at least this once.
fn compiling_pays(history: &History, estimate: impl FnOnce() -> Result<Estimate>) -> Result<bool> {
    let History { request, signature, cluster } = history;
    let mean = |time: std::time::Duration, count: u64| (count > 0).then(|| time.as_secs_f64() / count as f64);
    let measured_run = mean(signature.uncompiled_time, signature.uncompiled_runs);
    let (run, compile) = match (measured_run, mean(cluster.compile_time, cluster.executables())) {
        (Some(run), Some(compile)) => (run, compile),
        (run, compile) => {
            let estimate = estimate()?;
            (run.unwrap_or(estimate.uncompiled_seconds), compile.unwrap_or(estimate.compile_seconds))
        }
    };
    let usual = (cluster.requests() - request.min(&cluster.requests())) / cluster.signatures.saturating_sub(1).max(1);
    let expected = usual.saturating_sub(request - 1).max(1);
    Ok(signature.uncompiled_time.as_secs_f64() + run * expected as f64 >= compile)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn auto(request: u64, signature: Counts, cluster: Counts, uncompiled_seconds: f64) -> Decision {
        let estimate = || Ok(Estimate { uncompiled_seconds, compile_seconds: 0.010 });
        decide(&Config::new(Mode::Auto), &History { request, signature, cluster }, estimate).unwrap()
    }

    fn ran(runs: u64, millis: u64) -> Counts {
        let uncompiled_time = Duration::from_millis(millis);
        Counts { misses: runs + 1, signatures: 1, uncompiled_runs: runs, uncompiled_time, ..Counts::default() }
    }

    #[test]
    fn auto_trusts_the_estimate_at_first() {
        assert_eq!(auto(1, ran(0, 0), ran(0, 0), 0.001), Decision::Evaluate);
        assert_eq!(auto(1, ran(0, 0), ran(0, 0), 0.020), Decision::Compile);
    }

    #[test]
    fn auto_compiles_once_the_measured_runs_add_up() {
        assert_eq!(auto(5, ran(4, 4), ran(4, 4), 1.0), Decision::Evaluate);
        assert_eq!(auto(11, ran(10, 10), ran(10, 10), 0.0), Decision::Compile);
    }

    #[test]
    fn auto_expects_a_signature_to_be_as_popular_as_the_others() {
        let cluster = |hits| Counts { hits, misses: 1, signatures: 11, ..Counts::default() };
        assert_eq!(auto(1, ran(0, 0), cluster(20), 0.001), Decision::Evaluate);
        assert_eq!(auto(1, ran(0, 0), cluster(200), 0.001), Decision::Compile);
    }
}
