//! The machine's `f32` multiply-add peak on all its threads, which products are measured against.

#[cfg(target_arch = "x86_64")]
fn main() {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_set1_ps, _mm512_fmadd_ps, _mm512_set1_ps};
    use std::hint::black_box;
    use std::time::Instant;

    const SUMS: usize = 12;
    const STEPS: usize = 100_000_000;

    macro_rules! spin {
        ($feature:literal, $splat:ident, $fma:ident) => {{
            #[target_feature(enable = $feature)]
            fn spin() {
                let (x, mut sums) = black_box(($splat(0.5), [$splat(1.0); SUMS]));
                for _ in 0..STEPS {
                    for sum in &mut sums {
                        *sum = $fma(*sum, x, x);
                    }
                }
                black_box(sums);
            }
            spin as unsafe fn()
        }};
    }
    let (spin, lanes) = if is_x86_feature_detected!("avx512f") {
        (spin!("avx512f", _mm512_set1_ps, _mm512_fmadd_ps), 16)
    } else if is_x86_feature_detected!("fma") {
        (spin!("fma", _mm256_set1_ps, _mm256_fmadd_ps), 8)
    } else {
        return println!("This CPU has no multiply-add.");
    };
    let (threads, start) = (std::thread::available_parallelism().map_or(1, usize::from), Instant::now());
    std::thread::scope(|scope| {
        for _ in 0..threads {
            // SAFETY: the CPU has the feature.
            scope.spawn(move || unsafe { spin() });
        }
    });
    let operations = threads * STEPS * SUMS * 2 * lanes;
    println!("{:.0} GFLOP/s on {threads} threads", operations as f64 / start.elapsed().as_secs_f64() / 1e9);
}

#[cfg(not(target_arch = "x86_64"))]
fn main() {
    println!("This measures only x86-64.");
}
