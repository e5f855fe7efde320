//! A multiply-add with one rounding, on any CPU (Boldo and Melquiond, "Emulation of FMA and correctly rounded sums").

use crate::ElementType::{F64, I64};
use crate::gradient::Backward;
use crate::{Builder, Result, Term, Value, ensure};

/// `x * y + z`, correctly rounded. In f64 the product is rounded too if it overflows or lies below 2^-969.
pub fn multiply_add(b: &Builder, x: Value, y: Value, z: Value) -> Result<Value> {
    let rule = |cx: &Backward| {
        let g = cx.cotangent(0)?;
        Ok(vec![Some(cx.mul(g, cx.inputs()[1])?), Some(cx.mul(g, cx.inputs()[0])?), Some(g)])
    };
    Ok(b.with_gradient(&[x, y, z], |x| Ok(vec![rounded_once(b, x[0], x[1], x[2])?]), rule)?[0])
}

fn rounded_once(b: &Builder, x: Value, y: Value, z: Value) -> Result<Value> {
    let element = b.element(x);
    ensure!(element.is_float(), "expected floats, found {element}");
    let [x, y, z] = [x, y, z].map(|operand| b.term(operand).convert(F64));
    let product = x * y;
    if element != F64 {
        // The product is exact, and a number rounded to odd rounds to a narrower type as the exact one would.
        return sum_to_odd(product, z).convert(element).value();
    }
    let ((x_high, x_low), (y_high, y_low)) = (halves(x), halves(y));
    let product_error = (x_high * y_high - product) + x_high * y_low + x_low * y_high + x_low * y_low;
    let (sum, sum_error) = exact_sum(product, z);
    let correction = sum_to_odd(sum_error, product_error);
    let plain = (z.is_infinite() & x.is_finite() & y.is_finite()).select(z, sum);
    (correction.is_finite() & correction.ne(0.0)).select(sum + correction, plain).value()
}

/// Two numbers of 26 bits that add up to `x`. Working on the bits leaves nothing that could be fused.
fn halves(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let high = ((x.bits() + (1_i64 << 26)) & (-1_i64 << 27)).bitcast(F64);
    (high, x - high)
}

/// The rounded sum, and what rounding took from it.
fn exact_sum<'b>(x: Term<'b>, y: Term<'b>) -> (Term<'b>, Term<'b>) {
    let sum = x + y;
    let y_part = sum - x;
    (sum, (x - (sum - y_part)) + (y - y_part))
}

/// The sum, rounded to its odd neighbour if it is inexact.
fn sum_to_odd<'b>(x: Term<'b>, y: Term<'b>) -> Term<'b> {
    let (sum, error) = exact_sum(x, y);
    let truncated = sum.bits() - (sum.bits() ^ error.bits()).lt(0).convert(I64);
    error.abs().gt(0.0).select((truncated | 1).bitcast(F64), sum)
}
