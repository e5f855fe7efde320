//! Fourier transforms of primitives, in time n log n for any length.
//!
//! A short transform is a matrix product. A long one of length `p q` is Cooley and Tukey's: transforms of length `p`,
//! twiddle factors, and transforms of length `q`. One without a small factor is Bluestein's convolution with a chirp.

use std::f64::consts::TAU;

use num_complex::Complex64;

use crate::ElementType::C128;
use crate::compose::conjugate;
use crate::{Builder, Dims, DotDimensions, FftKind, PadDimension, Result, Shape, Tensor, Value};

/// The longest transform that is one product.
const RADIX: usize = 32;

pub(super) fn transform(b: &Builder, kind: FftKind, lengths: &[usize], x: Value) -> Result<Value> {
    let op = crate::Op::Fft { kind, lengths: lengths.into() };
    let shape = crate::infer::result_shapes(&op, &[&b.shape(x)])?.remove(0);
    if shape.count() == 0 || b.shape(x).count() == 0 {
        return b.full(&shape, 0);
    }
    let last = shape.rank() - 1;
    let length = lengths[lengths.len() - 1];
    let outer = |x, sign| (shape.rank() - lengths.len()..last).try_fold(x, |x, axis| along(b, x, axis, sign));
    let scaled = |x| b.div(x, b.scalar(shape.element.real(), lengths.iter().product::<usize>() as f64)?);
    match kind {
        FftKind::Forward => outer(along(b, x, last, -1.0)?, -1.0),
        FftKind::Inverse => {
            let sums = outer(along(b, x, last, 1.0)?, 1.0)?;
            b.complex(scaled(b.real(sums)?)?, scaled(b.imag(sums)?)?)
        }
        FftKind::RealForward => {
            let spectrum = along(b, b.convert(x, shape.element)?, last, -1.0)?;
            outer(b.slice_along(spectrum, last, 0..length / 2 + 1)?, -1.0)
        }
        FftKind::RealInverse => {
            let half = outer(x, 1.0)?;
            let mirrored = conjugate(b, b.reverse(b.slice_along(half, last, 1..length.div_ceil(2))?, &[last])?)?;
            scaled(b.real(along(b, b.concatenate(&[half, mirrored], last)?, last, 1.0)?)?)
        }
    }
}

/// `Σ x[j] exp(sign 2πi j k / n)` along one axis.
fn along(b: &Builder, x: Value, axis: usize, sign: f64) -> Result<Value> {
    let dims = b.dims(x);
    let block = [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()];
    b.reshape(middle(b, b.reshape(x, &block)?, sign)?, &dims)
}

/// The same along the middle one of three dimensions.
fn middle(b: &Builder, x: Value, sign: f64) -> Result<Value> {
    let dims = b.dims(x);
    let [before, n, after] = [dims[0], dims[1], dims[2]];
    let Some(p) = (2..=RADIX.min(n)).rev().find(|&p| n.is_multiple_of(p)) else {
        return if n == 1 { Ok(x) } else { by_chirp(b, x, sign) };
    };
    let q = n / p;
    let roots = |[rows, columns]: [usize; 2], n: usize| {
        table(b, x, &[rows, columns], |at| root(sign, at / columns * (at % columns), n))
    };
    let [lhs_contracting, rhs_contracting] = [1, 0].map(|dimension| Dims::from_elem(dimension, 1));
    let dimensions = DotDimensions { lhs_contracting, rhs_contracting, ..DotDimensions::default() };
    let short = b.dot(b.reshape(x, &[before, p, q, after])?, roots([p, p], p)?, dimensions)?;
    let short = b.transpose(short, &[0, 1, 3, 2])?;
    if q == 1 {
        return b.reshape(short, &dims);
    }
    let twiddled = b.mul(short, b.broadcast(roots([q, p], n)?, &b.dims(short), &[1, 2])?)?;
    b.reshape(middle(b, b.reshape(twiddled, &[before, q, p * after])?, sign)?, &dims)
}

/// With `j k = (j² + k² - (k - j)²) / 2`, the sum is a convolution, which transforms of a power of two give.
fn by_chirp(b: &Builder, x: Value, sign: f64) -> Result<Value> {
    let n = b.dims(x)[1];
    let long = (2 * n - 1).next_power_of_two();
    let chirp = |sign, k: usize| root(sign, (k as u128 * k as u128 % (2 * n) as u128) as usize, 2 * n);
    let times = |x, factors| b.mul(x, b.broadcast(b.reshape(factors, &[b.dims(x)[1]])?, &b.dims(x), &[1])?);
    let weights = table(b, x, &[n], |k| chirp(sign, k))?;
    let filter = table(b, x, &[1, long, 1], |k| match k.min(long - k) {
        distance if distance < n => chirp(-sign, distance) / long as f64,
        _ => Complex64::ZERO,
    })?;
    let mut padding = [PadDimension::default(); 3];
    padding[1].high = (long - n) as i64;
    let padded = b.pad(times(x, weights)?, b.scalar(b.element(x), 0)?, &padding)?;
    let convolved = middle(b, times(middle(b, padded, -1.0)?, middle(b, filter, -1.0)?)?, 1.0)?;
    times(b.slice_along(convolved, 1, 0..n)?, weights)
}

/// `exp(sign 2πi k / n)`, exactly on the axes.
fn root(sign: f64, k: usize, n: usize) -> Complex64 {
    let (quarters, rest) = (4 * (k % n) / n, 4 * (k % n) % n);
    let (sine, cosine) = libm::sincos(TAU * rest as f64 / (4 * n) as f64);
    let rotated = Complex64::new(cosine, sine) * Complex64::I.powu(quarters as u32);
    Complex64::new(rotated.re, sign * rotated.im)
}

/// A constant of the type of `like`, from each element's position.
fn table(b: &Builder, like: Value, dims: &[usize], element: impl Fn(usize) -> Complex64) -> Result<Value> {
    let parts = (0..dims.iter().product()).map(element).flat_map(|z| [z.re, z.im]).collect();
    b.constant(Tensor::vector(parts).reinterpret(Shape::new(C128, dims))?.convert(b.element(like))?)
}
