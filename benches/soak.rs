//! Threads, mixed models and shapes, eviction and background compiles, with every result checked.
//!
//!     cargo bench --bench soak -- [SECONDS]
//!
//! It fails on a wrong result, or if the process holds more at the end than it did halfway.

mod common;

use std::thread;
use std::time::{Duration, Instant};

use common::{Footprint, amount, encoder, noise, polynomial, sentence, session};
use luffer::{Config, Mode, Model, RunOptions, Service, Tensor};

const THREADS: u64 = 8;
const ROUNDS: u32 = 10;

/// Inputs, with the output that the evaluator gives for them.
type Case = (Vec<Tensor>, Tensor);

fn main() {
    let (encoder, polynomial) = (encoder(1, 2).unwrap(), polynomial(3));
    let feed_forward = Model::parse("feed_forward", include_str!("../examples/feed_forward.mlir")).unwrap();
    let models = [
        (&encoder, cases(&encoder, (1..=24).map(|length| sentence(&encoder, length)))),
        (&polynomial, cases(&polynomial, (0..40).map(|size| vec![noise(&[size, 7 * size + 1])]))),
        (&feed_forward, cases(&feed_forward, [vec![noise(&[128, 64]), noise(&[64, 256]), noise(&[256, 64])]])),
    ];
    let services = [Mode::Async, Mode::Auto, Mode::Lazy, Mode::Strict].map(|mode| {
        let mut config = Config::new(mode);
        config.cache_bytes = 128 << 10;
        Service::new(config).unwrap()
    });

    let mut footprints = Vec::new();
    for round in 0..ROUNDS {
        let end = Instant::now() + Duration::from_secs(amount(10) as u64) / ROUNDS;
        // New sessions in each round, so that clusters begin and end too.
        let sessions =
            services.each_ref().map(|service| models.each_ref().map(|(model, _)| service.session(model).unwrap()));
        let work = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            while Instant::now() < end {
                let model = random.usize(..models.len());
                let (session, (inputs, expected)) =
                    (&random.choice(&sessions).unwrap()[model], random.choice(&models[model].1).unwrap());
                let outputs = if random.bool() {
                    session.run(inputs)
                } else {
                    session.run_async(inputs.clone(), &RunOptions::default()).wait()
                };
                check(expected, &outputs.unwrap()[0]);
            }
        };
        thread::scope(|scope| {
            (0..THREADS).for_each(|seat| drop(scope.spawn(move || work(u64::from(round) * THREADS + seat))))
        });
        services.iter().for_each(Service::wait_for_compiles);
        let totals = services.each_ref().map(|service| service.stats().total);
        let (calls, evictions) =
            totals.iter().fold((0, 0), |sum, total| (sum.0 + total.hits + total.misses, sum.1 + total.evictions));
        println!("{calls:9} calls, {evictions:7} evictions: {}", footprints.push_mut(Footprint::now()));
    }
    let (halfway, last) = (footprints[footprints.len() / 2], footprints[footprints.len() - 1]);
    assert!(last.megabytes.is_nan() || last.megabytes < 1.2 * halfway.megabytes, "memory grows");
    assert!(last.mappings <= halfway.mappings * 3 / 2 && last.descriptors <= halfway.descriptors, "handles leak");
}

fn cases(model: &Model, inputs: impl IntoIterator<Item = Vec<Tensor>>) -> Vec<Case> {
    let reference = session(Mode::Off, model);
    inputs.into_iter().map(|inputs| (inputs.clone(), reference.run(&inputs).unwrap().remove(0))).collect()
}

fn check(expected: &Tensor, found: &Tensor) {
    assert_eq!(expected.shape(), found.shape());
    for (expected, found) in expected.values::<f32>().unwrap().iter().zip(&*found.values::<f32>().unwrap()) {
        assert!((expected - found).abs() < 1e-4, "expected {expected}, found {found}");
    }
}
