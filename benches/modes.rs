//! Each mode on MiniLM under three loads, and the cost of a further signature.
//!
//!     MINILM=model.onnx cargo bench --bench modes -- [CALLS]

mod common;

use std::time::{Duration, Instant};

use common::{Footprint, amount, minilm, sentence, session};
use luffer::Mode;

fn main() {
    further_signatures();
    let (calls, mut random) = (amount(1000), fastrand::Rng::with_seed(0));
    compare("one call of 16 tokens", &[16], 9);
    compare("one call of 128 tokens", &[128], 9);
    compare(&format!("{calls} calls of 128 tokens"), &vec![128; calls], 1);
    let lengths: Vec<_> = (0..calls).map(|_| random.usize(4..=256)).collect();
    compare(&format!("{calls} calls of 4 to 256 tokens"), &lengths, 1);
}

fn further_signatures() {
    const COUNT: u32 = 32;
    let model = minilm();
    let session = session(Mode::Strict, &model);
    let compile_time = || session.service().stats().total.compile_time;
    session.run(&sentence(&model, 256)).unwrap();
    let (first, before) = (compile_time(), Footprint::now());
    (0..COUNT as usize).for_each(|step| drop(session.run(&sentence(&model, 4 + 7 * step)).unwrap()));
    let megabytes = (Footprint::now().megabytes - before.megabytes) / f64::from(COUNT);
    println!("a further signature: {:.1?} to compile, {megabytes:.2} MB resident", (compile_time() - first) / COUNT);
}

/// Prints each mode's least time over some rounds. A mode that falls far behind is stopped.
fn compare(load: &str, lengths: &[usize], rounds: usize) {
    const PATIENCE: u32 = 2;
    let modes = [Mode::Strict, Mode::Lazy, Mode::Async, Mode::Off, Mode::Auto];
    let mut times = [Duration::MAX; 5];
    for _ in 0..rounds {
        for (position, &mode) in modes.iter().enumerate() {
            let limit = if mode == Mode::Auto { Duration::MAX } else { times[0].saturating_mul(PATIENCE) };
            times[position] = times[position].min(serve(mode, lengths, limit).unwrap_or(Duration::MAX));
        }
    }
    let best_other = times[..4].iter().min().unwrap();
    println!("{load}: auto takes {:.2} of the best other mode's time", times[4].div_duration_f64(*best_other));
    for (mode, time) in modes.iter().zip(times) {
        match time {
            Duration::MAX => println!("  {mode:7} over {PATIENCE} times that of strict"),
            time => println!("  {mode:7} {time:.2?}"),
        }
    }
}

/// From making the session to the last result.
fn serve(mode: Mode, lengths: &[usize], limit: Duration) -> Option<Duration> {
    let (model, start) = (minilm(), Instant::now());
    let session = session(mode, &model);
    let finished = lengths.iter().all(|&length| {
        let in_time = start.elapsed() < limit;
        session.run(&sentence(&model, length)).unwrap();
        in_time
    });
    let elapsed = start.elapsed();
    session.service().wait_for_compiles();
    finished.then_some(elapsed)
}
