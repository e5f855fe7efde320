//! Shares the work of one compilation between threads.

use std::cmp::Reverse;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use luffer_runtime::{StartCpu, thread_builder, with_default_float_flags};

/// The work that repays starting a thread. A unit is about the time that one value takes the wide emitter.
const COST_PER_THREAD: usize = 2000;

/// `job` of each index into `costs`, in order. Each thread keeps a state of its own between its jobs.
pub fn map<S, R: Send>(
    costs: &[usize],
    state: impl Fn() -> S + Sync,
    job: impl Fn(&mut S, usize) -> R + Sync,
) -> Vec<R> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let mut order: Vec<usize> = (0..costs.len()).collect();
    order.sort_by_key(|&index| Reverse(costs[index]));
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = state();
        let claims = std::iter::from_fn(|| order.get(next.fetch_add(1, Ordering::Relaxed)));
        claims.map(|&index| (index, job(&mut state, index))).collect::<Vec<_>>()
    };
    // Other threads can only take what is left beside the largest job.
    let spare_cost: usize = order.iter().skip(1).map(|&index| costs[index]).sum();
    let others = match spare_cost / COST_PER_THREAD {
        0 => 0,
        wanted => wanted.min(costs.len() - 1).min(*CORES - 1),
    };
    let mut results = thread::scope(|scope| {
        // A thread that cannot start leaves its share to the rest.
        let start = |start_cpu: StartCpu| {
            let help = move || {
                start_cpu.leave();
                with_default_float_flags(work)
            };
            (0..others).flat_map(|_| thread_builder("luffer-codegen").spawn_scoped(scope, help)).collect()
        };
        let others = if others == 0 { Vec::new() } else { StartCpu::start(start) };
        let mut results = work();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
