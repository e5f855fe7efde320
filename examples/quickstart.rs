//! Runs a small model uncompiled and compiled, and compares the two.
//!
//!     cargo run --release --example quickstart

use std::time::{Duration, Instant};

use luffer::{Config, Mode, Model, Result, Service, Session, Tensor};

fn main() -> Result<()> {
    let model = Model::parse("feed_forward", include_str!("feed_forward.mlir"))?;
    let inputs = [waves([128, 64])?, waves([64, 256])?, waves([256, 64])?];

    let uncompiled = Service::new(Config::new(Mode::Off))?.session(&model)?;
    let compiled = Service::new(Config::new(Mode::Strict))?.session(&model)?;
    let (expected, found) = (uncompiled.run(&inputs)?, compiled.run(&inputs)?);
    let (expected, found) = (expected[0].values::<f32>()?, found[0].values::<f32>()?);
    let difference = expected.iter().zip(&*found).map(|(x, y)| (x - y).abs()).max_by(f32::total_cmp);

    let (slow, fast) = (median_call(&uncompiled, &inputs)?, median_call(&compiled, &inputs)?);
    println!("compiling   {:>9.2?} once", compiled.service().stats().total.compile_time);
    println!("uncompiled  {slow:>9.2?} a call");
    println!("compiled    {fast:>9.2?} a call, {:.1} times as fast", slow.div_duration_f64(fast));
    println!("The results differ by at most {:.1e}.", difference.unwrap_or(0.0));
    Ok(())
}

fn waves(dims: [usize; 2]) -> Result<Tensor> {
    Tensor::from_vec(&dims, (0..dims[0] * dims[1]).map(|index| (index as f32).sin() / 8.0).collect())
}

fn median_call(session: &Session, inputs: &[Tensor]) -> Result<Duration> {
    let time_call = |_| {
        let start = Instant::now();
        session.run(inputs).map(|_| start.elapsed())
    };
    let mut times = (0..101).map(time_call).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2])
}
