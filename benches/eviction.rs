//! Resident memory while distinct signatures pass through a cache of 64 MB.
//!
//!     cargo bench --bench eviction -- [SIGNATURES]

mod common;

use common::{Footprint, amount, noise, polynomial};
use luffer::{Config, Mode, Service};

fn main() {
    let (signatures, mut config) = (amount(50_000), Config::new(Mode::Strict));
    config.cache_bytes = 64_000_000;
    let service = Service::new(config).unwrap();
    let session = service.session(&polynomial(1)).unwrap();
    for number in 1..=signatures {
        session.run(&[noise(&[1 + number / 250, 1 + number % 250])]).unwrap();
        if number % signatures.div_ceil(10) == 0 {
            let (footprint, stats) = (Footprint::now(), service.stats());
            println!(
                "{number:6} signatures, {:6} evicted, {:4.1} MB cached: {footprint}",
                stats.total.evictions,
                stats.bytes as f64 / 1e6
            );
        }
    }
}
