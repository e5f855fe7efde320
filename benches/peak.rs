//! The machine's peaks on all its threads, which products are measured against: `f32` multiply-adds, and reading
//! memory.

use std::hint::black_box;
use std::time::Instant;

fn main() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    multiply_add(threads);
    read_memory(threads);
}

/// The best of several passes, in which each thread follows up to eight streams at once.
fn read_memory(threads: usize) {
    const LINE: usize = 8;
    let words: Vec<u64> = (0..1 << 27).collect();
    let read = |share: &[u64], streams: usize| {
        let (lines, mut sums) = (share.as_chunks::<LINE>().0, [0; LINE]);
        let length = lines.len() / streams;
        for position in 0..length {
            for stream in 0..streams {
                let line = lines[stream * length + position];
                sums = std::array::from_fn(|word| sums[word] ^ line[word]);
            }
        }
        black_box(sums);
    };
    let pass = |streams: usize| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for share in words.chunks(words.len().div_ceil(threads)) {
                scope.spawn(move || read(share, streams));
            }
        });
        start.elapsed()
    };
    let best = [1, 2, 4, 8].repeat(5).into_iter().map(pass).min().expect("there are passes");
    println!("{:.1} GB/s on {threads} threads", size_of_val(&words[..]) as f64 / best.as_secs_f64() / 1e9);
}

#[cfg(target_arch = "x86_64")]
fn multiply_add(threads: usize) {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_set1_ps, _mm512_fmadd_ps, _mm512_set1_ps};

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
    let start = Instant::now();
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
fn multiply_add(_threads: usize) {
    println!("Multiply-adds are measured only on x86-64.");
}
