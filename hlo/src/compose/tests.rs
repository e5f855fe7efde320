//! The composed functions against references in higher precision, and the factorisations against their definitions.

use std::f64::consts::PI;

use super::*;
use crate::ElementType::{C128, F32, F64, I64, U32, U64};
use crate::eval::{Plain, evaluate};
use crate::{DotDimensions, Shape, Tensor};

fn run<const N: usize>(inputs: &[Tensor], body: impl FnOnce(&Builder, &[Value]) -> Result<[Value; N]>) -> Vec<Tensor> {
    let computation = Builder::region(inputs.iter().map(|input| input.shape().clone()), body).unwrap();
    evaluate(&computation, inputs, &Plain).unwrap()
}

/// Holds `function` within `bound` ulps of `reference`, or of `floor` where that is larger.
fn check(function: Unary, reference: impl Fn(f64) -> f64, points: &[f64], bound: f64, floor: f64) {
    for (element, least_normal) in [(F32, f32::MIN_POSITIVE.into()), (F64, f64::MIN_POSITIVE)] {
        let format = element.float_format().unwrap();
        let input = Tensor::from_f64s(Shape::new(element, &[points.len()]), points).unwrap();
        let found = run(std::slice::from_ref(&input), |b, x| Ok([function(b, x[0])?]))[0].to_f64s();
        for (x, found) in input.to_f64s().into_iter().zip(found) {
            let expected = format.decode(format.encode(reference(x)));
            let ulp = libm::scalbn(format.epsilon(), libm::ilogb(expected.abs().max(floor).max(least_normal)));
            let same = found == expected || found.is_nan() && expected.is_nan();
            let close = expected.is_finite() && (found - expected).abs() <= bound * ulp;
            assert!(same || close, "{element} at {x:e}: expected {expected:e}, found {found:e}");
        }
    }
}

type Unary = fn(&Builder, Value) -> Result<Value>;

fn between(low: f64, high: f64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..1000).map(|_| low + (high - low) * random.f64()).collect()
}

fn everywhere() -> Vec<f64> {
    let sizes = between(-30.0, 30.0).into_iter().map(f64::exp).chain(between(0.0, 2.0));
    let sizes = sizes.chain([0.0, 1.0, 89.0, 710.0, 3e38, 1e308, f64::INFINITY, f64::NAN]);
    sizes.flat_map(|size| [size, -size]).collect()
}

#[test]
fn elementary_functions() {
    let acosh_of = |x: f64| if x < 1.0 { f64::NAN } else { libm::acosh(x) };
    let functions: [(Unary, &dyn Fn(f64) -> f64); 10] = [
        (asin, &libm::asin),
        (acos, &libm::acos),
        (atan, &libm::atan),
        (asinh, &libm::asinh),
        (acosh, &acosh_of),
        (atanh, &libm::atanh),
        (sinh, &libm::sinh),
        (cosh, &libm::cosh),
        (exp2, &libm::exp2),
        (log2, &libm::log2),
    ];
    functions.into_iter().for_each(|(function, reference)| check(function, reference, &everywhere(), 4.0, 0.0));
    check(log2, libm::log2, &Vec::from_iter((-120..120).map(|n| 2_f64.powi(n))), 0.0, 0.0);
}

#[test]
fn error_functions() {
    check(erfc, libm::erfc, &[everywhere(), between(-6.0, 28.0)].concat(), 6.0, 0.0);
    let by_bisection = |x: f64| {
        let is_below = |y: f64| if x.abs() < 0.5 { libm::erf(y) < x.abs() } else { libm::erfc(y) > 1.0 - x.abs() };
        let (low, _) = (0..200).fold((0.0_f64, 7.0), |(low, high), _| match low.midpoint(high) {
            middle if is_below(middle) => (middle, high),
            middle => (low, middle),
        });
        if x.abs() < 1.0 { low.copysign(x) } else { x / (1.0 - x.abs()).sqrt() }
    };
    let tails = between(-37.0, 0.0).into_iter().map(|log| 1.0 - log.exp()).collect();
    check(erf_inv, by_bisection, &[everywhere(), tails].concat(), 6.0, 0.0);
}

#[test]
fn bessel() {
    let by_series = |x: f64| {
        let sum = (1..150).rev().fold(1.0, |sum, k| 1.0 + sum * x * x / f64::from(4 * k * (k + 1)));
        sum * x / 2.0 * (-x.abs()).exp()
    };
    check(bessel_i1e, by_series, &between(-25.0, 25.0), 16.0, 0.0);
}

#[test]
fn gamma_functions() {
    let points = [everywhere(), between(-12.0, 12.0)].concat();
    check(lgamma, libm::lgamma, &points, 16.0, 1.0);
    let harmonic = |x: f64| (1..x as u32).rev().map(|k| 1.0 / f64::from(k)).sum::<f64>();
    let integers = Vec::from_iter((1..40).map(f64::from));
    check(digamma, |x| harmonic(x) - std::f64::consts::EULER_GAMMA, &integers, 16.0, 1.0);
    let step: Unary = |b, x| b.sub(digamma(b, b.add(x, b.full_like(x, 1)?)?)?, digamma(b, x)?);
    check(step, f64::recip, &[-7.25, -2.5, -0.75, -0.125, 0.25, 0.625, 3.5, 8.5], 16.0, 1.0);
    let trigamma: Unary = |b, x| polygamma(b, b.full_like(x, 1)?, x);
    let rest = |x: f64| PI * PI / 6.0 - (1..x as u32).rev().map(|k| f64::from(k * k).recip()).sum::<f64>();
    check(trigamma, rest, &integers, 16.0, 1.0);
    check(
        |b, s| zeta(b, s, b.full_like(s, 1)?),
        |s| if s < 1.0 { f64::NAN } else { PI.powi(4) / 90.0 },
        &[0.5, 4.0],
        16.0,
        1.0,
    );
}

#[test]
fn neighbours_and_high_products() {
    let from = [0.0, -0.0, 1.0, -1.0, f32::MAX, f32::INFINITY, 1e-45, 2.0];
    let towards = [-1.0, 1.0, 0.0, 0.0, f32::INFINITY, 0.0, -1.0, 2.0];
    let found = run(&[from, towards].map(|x| Tensor::vector(x.to_vec())), |b, x| Ok([next_after(b, x[0], x[1])?]));
    assert_eq!(found[0], Tensor::vector(from.into_iter().zip(towards).map(|(x, y)| libm::nextafterf(x, y)).collect()));

    let mut random = fastrand::Rng::with_seed(2);
    let [x, y] = [(); 2].map(|()| Vec::from_iter((0..100).map(|_| random.i64(..))));
    let found =
        run(&[Tensor::vector(x.clone()), Tensor::vector(y.clone())], |b, x| Ok([multiply_high(b, x[0], x[1])?]));
    let expected = x.into_iter().zip(y).map(|(x, y)| ((i128::from(x) * i128::from(y)) >> 64) as i64);
    assert_eq!(found[0], Tensor::vector(expected.collect()));
}

/// The generators' answers to an all-zero key and counter are published with them.
#[test]
fn random_bits_have_their_known_answers() {
    for (generator, words) in [
        (Generator::ThreeFry, vec![0x6b20_0159_u32, 0x99ba_4efe]),
        (Generator::Philox, vec![0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]),
    ] {
        let shape = Shape::new(U32, &[words.len()]);
        let found = run(&[Tensor::vector(vec![0_u64; 2])], |b, x| {
            random_bits(b, generator, x[0], &shape).map(Into::into).map(|both: [_; 2]| both)
        });
        assert_eq!(found, [Tensor::vector(vec![0_u64, 1]), Tensor::vector(words)]);
    }
}

#[test]
fn distributions_have_their_moments() {
    let found = run(&[Tensor::vector(vec![7_u64, 0])], |b, x| {
        let (_, bits) = random_bits(b, Generator::ThreeFry, x[0], &Shape::new(U64, &[4000]))?;
        let integers = uniform(b, bits, b.scalar(I64, -3)?, b.scalar(I64, 5)?)?;
        let [two, five] = [b.scalar(F32, 2)?, b.scalar(F32, 5)?];
        Ok([integers, uniform(b, bits, two, five)?, normal(b, bits, five, two)?])
    });
    for (drawn, (mean, variance)) in found.iter().map(Tensor::to_f64s).zip([(0.5, 5.25), (3.5, 0.75), (5.0, 4.0)]) {
        let moment = |power| drawn.iter().map(|x| (x - mean).powi(power)).sum::<f64>() / drawn.len() as f64;
        assert!(moment(1).abs() < 0.1 && (moment(2) / variance - 1.0).abs() < 0.07, "{} {}", moment(1), moment(2));
    }
}

fn random_matrices(rows: usize, columns: usize) -> Tensor {
    let parts = between(-1.0, 1.0)[..4 * rows * columns].to_vec();
    Tensor::new(Shape::new(C128, &[2, rows, columns]), parts).unwrap()
}

fn product(b: &Builder, x: Value, y: Value) -> Result<Value> {
    let one = |dimension| [dimension].into_iter().collect();
    b.dot(
        x,
        y,
        DotDimensions { lhs_batch: one(0), rhs_batch: one(0), lhs_contracting: one(2), rhs_contracting: one(1) },
    )
}

/// The first `count` rows of the upper triangle.
fn upper(b: &Builder, a: Value, count: usize) -> Result<Value> {
    let (rows, columns) = matrix_indices(b, a)?;
    b.slice_along(b.term(rows).le(columns).select(b.term(a), 0.0).value()?, 1, 0..count)
}

fn assert_close(found: &[f64], expected: &[f64]) {
    assert!(found.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-13), "expected {expected:?}, found {found:?}");
}

#[test]
fn factors_multiply_to_the_matrix() {
    for (height, width) in [(5, 5), (6, 3), (2, 4)] {
        let (a, count) = (random_matrices(height, width), height.min(width));
        let found = run(std::slice::from_ref(&a), |b, x| {
            let ((factors, pivots), (reflectors, taus)) = (lu(b, x[0])?, qr(b, x[0])?);
            let (rows, columns) = matrix_indices(b, factors)?;
            let lower = b.term(rows).gt(columns).select(b.term(factors), b.term(rows).eq(columns).convert(C128));
            let lu = product(b, b.slice_along(lower.value()?, 2, 0..count)?, upper(b, factors, count)?)?;
            let q = householder_product(b, b.slice_along(reflectors, 2, 0..count)?, taus)?;
            Ok([lu, pivots, product(b, q, upper(b, reflectors, count)?)?])
        });
        let parts = a.view::<f64>();
        assert_close(&found[2].view(), &parts);
        let mut rows: Vec<_> = parts.chunks(2 * width).collect();
        for (step, pivot) in found[1].to_i64s().into_iter().enumerate() {
            rows[step / count * height..].swap(step % count, pivot as usize);
        }
        assert_close(&found[0].view(), &rows.concat());
    }
}

#[test]
fn multiply_add_rounds_once() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut number = || match random.u8(..20) {
        0 => [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY][random.usize(..4)],
        // Short mantissas make ties.
        1..8 => 1.0 + libm::scalbn(random.i32(-9..9).into(), -random.i32(10..53)),
        _ => libm::scalbn(random.f64() - 0.5, random.i32(-60..60)),
    };
    let (x, y): (Vec<f64>, Vec<f64>) = (0..20_000).map(|_| (number(), number())).unzip();
    let z: Vec<f64> = (0..x.len()).map(|n| if n % 3 == 0 { -x[n] * y[n] } else { number() }).collect();
    for element in [F32, F64] {
        let inputs = [&x, &y, &z].map(|all| Tensor::from_f64s(Shape::new(element, &[all.len()]), all).unwrap());
        let found = run(&inputs, |b, x| Ok([multiply_add(b, x[0], x[1], x[2])?]))[0].to_f64s();
        let [x, y, z] = inputs.map(|input| input.to_f64s());
        for (n, found) in found.into_iter().enumerate() {
            let narrow = (x[n] as f32).mul_add(y[n] as f32, z[n] as f32);
            let expected = if element == F32 { narrow.into() } else { x[n].mul_add(y[n], z[n]) };
            let same = found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan();
            assert!(same, "{element}: {} * {} + {}: expected {expected}, found {found}", x[n], y[n], z[n]);
        }
    }
}

#[test]
fn an_empty_batch_has_empty_factors() {
    let a = Tensor::from_vec::<f32>(&[0, 2, 2], Vec::new()).unwrap();
    let results = run(&[a], |b, x| Ok([lu(b, x[0])?.1, qr(b, x[0])?.1]));
    assert!(results.iter().all(|result| result.dims() == [0, 2]));
}
