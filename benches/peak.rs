//! The machine's `f32` multiply-add peak with AVX-512 on all its threads, which products are measured against.

#[cfg(target_arch = "x86_64")]
fn main() {
    use std::arch::x86_64::{_mm512_fmadd_ps, _mm512_set1_ps};
    use std::hint::black_box;
    use std::time::Instant;

    const SUMS: usize = 12;
    const STEPS: usize = 100_000_000;

    #[target_feature(enable = "avx512f")]
    fn spin() {
        let (x, mut sums) = black_box((_mm512_set1_ps(0.5), [_mm512_set1_ps(1.0); SUMS]));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = _mm512_fmadd_ps(*sum, x, x);
            }
        }
        black_box(sums);
    }

    if !is_x86_feature_detected!("avx512f") {
        return println!("This CPU has no AVX-512.");
    }
    let (threads, start) = (std::thread::available_parallelism().map_or(1, usize::from), Instant::now());
    std::thread::scope(|scope| {
        for _ in 0..threads {
            // SAFETY: the CPU has the feature.
            scope.spawn(|| unsafe { spin() });
        }
    });
    println!(
        "{:.0} GFLOP/s on {threads} threads",
        (threads * STEPS * SUMS * 32) as f64 / start.elapsed().as_secs_f64() / 1e9
    );
}

#[cfg(not(target_arch = "x86_64"))]
fn main() {
    println!("This CPU has no AVX-512.");
}
