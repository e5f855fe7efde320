//! Threads, mixed models and shapes, eviction, background compiles and the disk cache, with every result checked.
//!
//!     cargo bench --bench soak -- [SECONDS]
//!
//! It fails on a wrong result, or if the process holds more at the end than it did in the first half.

mod common;

use std::thread;
use std::time::{Duration, Instant};

use common::{Footprint, amount, encoder, noise, polynomial, sentence, session};
use fastrand::Rng;
use luffer::stats::Counts;
use luffer::{CancelToken, Config, Mode, Model, RunOptions, Service, Session, SessionOptions, Tensor};

const THREADS: usize = 8;
const ROUNDS: u32 = 10;
/// As a share of the largest element of a result.
const TOLERANCE: f32 = 1e-4;

/// A model, and inputs with the output that the evaluator gives for each.
struct Subject {
    model: Model,
    cases: Vec<(Vec<Tensor>, Tensor)>,
}

fn main() {
    let (subjects, folder) = (subjects(), tempfile::tempdir().unwrap());
    let services = [Mode::Async, Mode::Auto, Mode::Lazy, Mode::Strict].map(|mode| {
        let mut config = Config::new(mode);
        (config.cache_bytes, config.cache_dir_bytes) = (128 << 10, 512 << 10);
        config.cache_dir = matches!(mode, Mode::Auto | Mode::Strict).then(|| folder.path().join("cache"));
        Service::new(config).unwrap()
    });
    let total = |count: fn(Counts) -> u64| services.iter().map(|service| count(service.stats().total)).sum::<u64>();
    let background_compiles = || services[0].stats().total.compiles;

    println!("seconds      calls  compiles  in background  disk hits  evictions");
    let (start, mut random, mut footprints) = (Instant::now(), Rng::with_seed(0), Vec::new());
    for round in 1..=ROUNDS {
        let end = start + Duration::from_secs(amount(10) as u64) * round / ROUNDS;
        let sessions =
            subjects.each_ref().map(|it| services.each_ref().map(|service| service.session(&it.model).unwrap()));
        thread::scope(|scope| {
            for mut random in (0..THREADS).map(|_| random.fork()) {
                let (subjects, sessions) = (&subjects, &sessions);
                scope.spawn(move || {
                    while Instant::now() < end {
                        let which = random.usize(..subjects.len());
                        subjects[which].call(random.choice(&sessions[which]).unwrap(), &mut random);
                    }
                });
            }
        });
        services.iter().for_each(Service::wait_for_compiles);
        println!(
            "{:7} {:10} {:9} {:14} {:10} {:10} {}",
            start.elapsed().as_secs(),
            total(|counts| counts.hits + counts.misses),
            total(|counts| counts.compiles),
            background_compiles(),
            total(|counts| counts.disk_hits),
            total(|counts| counts.evictions),
            footprints.push_mut(Footprint::now())
        );
    }

    assert!(background_compiles() > 0 && total(|counts| counts.evictions) > 0, "the load was too light");
    assert_eq!(total(|counts| counts.failed_compiles), 0, "compiles failed");
    let growth = |measure: fn(&Footprint) -> f64| {
        let early = footprints[..footprints.len() / 2].iter().map(measure).fold(1.0, f64::max);
        measure(&footprints[footprints.len() - 1]).max(0.0) / early
    };
    assert!(growth(|footprint| footprint.megabytes) < 1.15, "memory grows");
    assert!(growth(|footprint| footprint.mappings as f64) < 1.25, "mappings leak");
    assert!(growth(|footprint| footprint.descriptors as f64) <= 1.0, "descriptors leak");
}

fn subjects() -> [Subject; 3] {
    let encoder = encoder(1, 2).unwrap();
    let sentences: Vec<_> = (1..=24).map(|length| sentence(&encoder, length)).collect();
    let feed_forward = Model::parse("feed_forward", include_str!("../examples/feed_forward.mlir")).unwrap();
    [
        Subject::new(encoder, sentences),
        Subject::new(polynomial(3), (0..40).map(|size| vec![noise(&[size, 7 * size + 1])])),
        Subject::new(feed_forward, [vec![noise(&[128, 64]), noise(&[64, 256]), noise(&[256, 64])]]),
    ]
}

impl Subject {
    /// Each signature gets two sets of values, so that a stale result is a wrong one.
    fn new(model: Model, inputs: impl IntoIterator<Item = Vec<Tensor>>) -> Self {
        let reference = session(Mode::Off, &model);
        let inputs = inputs.into_iter().flat_map(|inputs| [inputs.iter().map(reversed).collect(), inputs]);
        let cases = inputs.map(|inputs| (inputs.clone(), reference.run(&inputs).unwrap().remove(0))).collect();
        Self { model, cases }
    }

    /// Makes one call, in any of the ways that there are, and checks its result.
    fn call(&self, session: &Session, random: &mut Rng) {
        let (inputs, expected) = random.choice(&self.cases).unwrap();
        let deadline = || RunOptions::default().with_cancel(CancelToken::with_timeout(Duration::MAX).unwrap());
        let outputs = match random.u8(..100) {
            // A cluster of its own, which ends while others run, and perhaps while it compiles.
            0 => {
                let own = SessionOptions::default().donate(&session.inputs()[0].name);
                session.service().session_with(&self.model, &own).unwrap().run(inputs)
            }
            1..5 => session.run_with(inputs.clone(), &deadline()),
            5..50 => session.run_async(inputs.clone(), &RunOptions::default()).wait(),
            _ => session.run(inputs),
        };
        check(expected, &outputs.unwrap()[0]);
    }
}

fn reversed(tensor: &Tensor) -> Tensor {
    let bytes: Vec<u8> = tensor.bytes().rchunks(tensor.element().bytes()).flatten().copied().collect();
    Tensor::new(tensor.shape().clone(), bytes).unwrap()
}

fn check(expected: &Tensor, found: &Tensor) {
    assert_eq!(expected.shape(), found.shape());
    let [expected, found] = [expected, found].map(|tensor| tensor.values::<f32>().unwrap());
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    for (expected, found) in expected.iter().zip(&*found) {
        assert!((expected - found).abs() <= TOLERANCE * largest, "expected {expected}, found {found}");
    }
}
