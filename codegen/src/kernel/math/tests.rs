//! Each function against `libm`, on special values and on seeded samples of every magnitude.
//!
//! `f32` results are compared with `f64` ones, which are as good as exact. `f64` results are compared with `libm`'s
//! own, which may be an ulp off themselves. `LUFFER_MATH_SAMPLES` asks for more samples.

use std::f64::consts::FRAC_PI_2;

use crate::Target;
use crate::emit::testing::{Form, test_or_compile_each_target};
use crate::kernel::{Builder, Lane, Value, math};

fn encode(lane: Lane, x: f64) -> u64 {
    if lane == Lane::F32 { (x as f32).to_bits().into() } else { x.to_bits() }
}

fn decode(lane: Lane, bits: u64) -> f64 {
    if lane == Lane::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn special_values() -> Vec<f64> {
    let single = [f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX, 88.72283, 88.72284, 103.9, 252.89821, 7.729179e28];
    // The last of each list is the float nearest to a multiple of π/2.
    let double = [5e-324, f64::MIN_POSITIVE, f64::MAX, 709.78, 709.79, 745.1, 6381956970095103.0 * 2f64.powi(797)];
    let plain = [0.0, 0.5, 1.0, 2.0, 3.0, 27.0, 1e-8, 1e22, f64::INFINITY, f64::NAN];
    single.map(f64::from).into_iter().chain(double).chain(plain).flat_map(|x| [x, -x]).collect()
}

fn sample(random: &mut fastrand::Rng, lane: Lane) -> f64 {
    let sign = if random.bool() { 1.0 } else { -1.0 };
    let unit = random.f64();
    sign * match random.u8(..8) {
        0 => decode(lane, random.u64(..)),
        1 => 1.0 + (unit - 0.5) * 2f64.powi(random.i32(-50..0)),
        2 => FRAC_PI_2 * (random.u64(..) >> random.u8(20..64)) as f64,
        3 => unit * 2f64.powi(random.i32(-30..45)),
        4 => unit * if lane == Lane::F32 { 110.0 } else { 760.0 },
        5 => (unit * 40.0).round(),
        6 => unit * 6.0,
        _ => unit,
    }
}

fn error_in_ulp(lane: Lane, found: f64, exact: f64) -> f64 {
    let rounded = decode(lane, encode(lane, exact));
    if found.is_nan() || exact.is_nan() {
        return if found.is_nan() == exact.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if found.is_sign_negative() != exact.is_sign_negative() || rounded.is_infinite() || exact == 0.0 {
        return if found.to_bits() == rounded.to_bits() { 0.0 } else { f64::INFINITY };
    }
    let (epsilon, least) = match lane {
        Lane::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    (found - exact).abs() / (f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits()).max(least) * epsilon)
}

fn check(
    target: Target,
    bound: f64,
    function: impl Fn(&Builder, Value, Value) -> Value,
    reference: impl Fn(f64, f64) -> f64,
) {
    let count = std::env::var("LUFFER_MATH_SAMPLES").map_or(10_000, |count| count.parse().unwrap());
    for lane in [Lane::F32, Lane::F64] {
        let mut random = fastrand::Rng::with_seed(7);
        let special = special_values();
        let special = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
        let rows = special.chain((0..count).map(|_| (sample(&mut random, lane), sample(&mut random, lane))));
        let (xs, ys): (Vec<_>, Vec<_>) = rows.map(|(x, y)| (encode(lane, x), encode(lane, y))).unzip();
        let allowed = if lane == Lane::F64 && bound > 0.0 { (bound + 1.0).floor() } else { bound };
        let run = |form: Form| form.map(&[(lane, &xs), (lane, &ys)], |b, row| function(b, row[0], row[1]));
        // Whichever emitter a kernel goes to, a value has the same bits.
        let others: Vec<_> = Form::both(target).map(run).collect();
        let Some(scalars) = run(Form { target: target.narrow(), vector: false }) else { continue };
        for (row, &bits) in scalars.iter().enumerate() {
            let [x, y, found] = [xs[row], ys[row], bits].map(|bits| decode(lane, bits));
            let error = error_in_ulp(lane, found, reference(x, y));
            assert!(error <= allowed, "{lane:?} at {x:e}, {y:e}: {found:e} is {error} ulp off");
            for other in others.iter().flatten().map(|results| results[row]) {
                let agree = other == bits || found.is_nan() && decode(lane, other).is_nan();
                assert!(agree, "{lane:?} at {x:e}, {y:e}: scalars and vectors, or the emitters, differ");
            }
        }
    }
}

macro_rules! bounds {
    ($($name:ident($x:ident $(, $y:ident)?) within $bound:literal of $reference:expr;)*) => {
        test_or_compile_each_target!($($name,)* whole_powers_and_roots_are_exact);
        $(
        fn $name(target: Target) {
            check(target, $bound, |b, $x, _second| { $(let $y = _second;)? math::$name(b, $x $(, $y)?) }, |$x, _second| { $(let $y = _second;)? $reference });
        }
    )*};
}

bounds! {
    exp(x) within 1.25 of libm::exp(x);
    expm1(x) within 1.25 of libm::expm1(x);
    logistic(x) within 3.0 of libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs()));
    tanh(x) within 3.0 of libm::tanh(x);
    erf(x) within 2.5 of libm::erf(x);
    log(x) within 1.5 of libm::log(x);
    log1p(x) within 1.5 of libm::log1p(x);
    // `libm`'s is over a hundred ulp off where the exponent passes 2^31.
    pow(x, y) within 1.0 of x.powf(y);
    cbrt(x) within 0.51 of libm::cbrt(x);
    rsqrt(x) within 1.5 of 1.0 / x.sqrt();
    sin(x) within 1.0 of libm::sin(x);
    cos(x) within 1.0 of libm::cos(x);
    tan(x) within 1.5 of libm::tan(x);
    atan2(y, x) within 2.0 of libm::atan2(y, x);
    rem(x, y) within 0.0 of x % y;
}

fn whole_powers_and_roots_are_exact(target: Target) {
    for (form, lane) in Form::both(target).flat_map(|form| [(form, Lane::F32), (form, Lane::F64)]) {
        let limit = 2f64.powi(if lane == Lane::F32 { 24 } else { 53 });
        let column = |values: &[f64]| values.iter().map(|&x| encode(lane, x)).collect::<Vec<_>>();
        for exponent in [1, 2, 3, 5, 11] {
            let bases: Vec<_> = (-3000..3000).map(f64::from).filter(|base| base.abs().powi(exponent) < limit).collect();
            let powers = column(&bases.iter().map(|base| base.powi(exponent)).collect::<Vec<_>>());
            let raise = |b: &Builder, x: &[Value]| math::pow(b, x[0], b.float(x[0], exponent.into()));
            assert!(
                form.map(&[(lane, &column(&bases))], raise).is_none_or(|found| found == powers),
                "{form:?} {lane:?}"
            );
            if exponent == 3 {
                let roots = form.map(&[(lane, &powers)], |b, x| math::cbrt(b, x[0]));
                assert!(roots.is_none_or(|found| found == column(&bases)), "{form:?} {lane:?}");
            }
        }
    }
}
