//! What the formulas of this module share.

use crate::{Builder, ElementType, Result, Term, Value, ensure};

pub(super) fn values<const N: usize>(terms: [Term<'_>; N]) -> Result<[Value; N]> {
    terms.iter().try_for_each(|term| term.value().map(drop))?;
    Ok(terms.map(|term| term.value().expect("no term failed")))
}

/// A formula of floats, which widens narrow ones to f32.
pub(super) fn real_formula<'b, const N: usize>(
    b: &'b Builder,
    operands: [Value; N],
    body: impl FnOnce([Term<'b>; N]) -> Term<'b>,
) -> Result<Value> {
    let element = b.element(operands[0]);
    ensure!(element.is_float(), "expected floats, found {element}");
    let wide = if element.is_narrow_float() { ElementType::F32 } else { element };
    body(operands.map(|operand| b.term(operand).convert(wide))).convert(element).value()
}

/// The polynomial with these coefficients, from the constant up.
pub(super) fn polynomial<'b>(x: Term<'b>, coefficients: &[f64]) -> Term<'b> {
    let (&highest, rest) = coefficients.split_last().unwrap_or((&0.0, &[]));
    rest.iter().rev().fold(x.constant(highest), |sum, &coefficient| sum * x + coefficient)
}

/// The Chebyshev series with these coefficients, cut off where the type of `t` cannot tell.
pub(super) fn chebyshev<'b>(t: Term<'b>, series: &[f64]) -> Term<'b> {
    let negligible = series[0].abs() * t.element().float_format().map_or(0.0, |format| format.epsilon()) / 8.0;
    let count = series.iter().rposition(|weight| weight.abs() > negligible).map_or(1, |last| last + 1);
    // Horner's rule takes half the steps of Clenshaw's, so the latter runs here, on polynomials.
    let (mut next, mut after) = (vec![0.0; count], vec![0.0; count]);
    for degree in (0..count).rev() {
        let factor = if degree == 0 { 1.0 } else { 2.0 };
        for power in 0..count {
            after[power] = if power == 0 { series[degree] } else { factor * next[power - 1] } - after[power];
        }
        std::mem::swap(&mut next, &mut after);
    }
    polynomial(t, &next)
}
