//! Whether a result is the expected one.

use luffer::{Result, Shape, Tensor};
use luffer_hlo::{ensure, invalid};

/// `tolerance` is a share of the largest finite magnitude that is expected.
pub fn agree(expected: &Tensor, found: &Tensor, tolerance: f64) -> Result<()> {
    let greatest = reals(expected)?.iter().filter(|x| x.is_finite()).fold(0.0, |most: f64, x| most.max(x.abs()));
    agree_within(expected, found, |_| tolerance * greatest)
}

/// `bound` gives the error that an expected value allows. Integers, NaNs and infinities must match exactly.
pub fn agree_within(expected: &Tensor, found: &Tensor, bound: impl Fn(f64) -> f64 + Copy) -> Result<()> {
    ensure!(expected.shape() == found.shape(), "expected {}, found {}", expected.shape(), found.shape());
    if let (Ok(expected), Ok(found)) = (expected.items(), found.items()) {
        let check = |(at, (expected, found))| {
            agree_within(expected, found, bound).map_err(|error| error.at(format_args!("item {at}")))
        };
        return expected.zip(found).enumerate().try_for_each(check);
    }
    if expected.element().is_host() {
        ensure!(expected == found, "expected {:.200}, found {:.200}", expected.to_string(), found.to_string());
        return Ok(());
    }
    let (element, wanted, got) = (expected.element(), reals(expected)?, reals(found)?);
    let part = element.real();
    let is_same = |index: usize| {
        let bytes = index * part.bytes()..(index + 1) * part.bytes();
        expected.bytes()[bytes.clone()] == found.bytes()[bytes]
    };
    let is_close = |x: f64, y: f64| (x.is_nan() && y.is_nan()) || (x.is_finite() && (x - y).abs() <= bound(x));
    let is_right = |index| is_same(index) || (part.is_float() && is_close(wanted[index], got[index]));
    let mut wrong = (0..got.len()).filter(|&index| !is_right(index));
    let Some(first) = wrong.next() else { return Ok(()) };
    let place = if element.is_complex() { first / 2 } else { first };
    let (count, all) = (1 + wrong.count(), got.len());
    Err(invalid!("expected {} at element {place}, found {} ({count} of {all} differ)", wanted[first], got[first]))
}

/// The values, with both parts of complex numbers.
pub fn reals(tensor: &Tensor) -> Result<Vec<f64>> {
    let part = tensor.element().real();
    if part.is_host() {
        return Ok(Vec::new());
    }
    Ok(tensor.reinterpret(Shape::new(part, &[tensor.bytes().len() / part.bytes()]))?.to_f64s())
}
