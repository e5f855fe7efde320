//! The values where a derivative is not unique, and the errors. The random programs check the rest.

use crate::eval::{Plain, evaluate};
use crate::*;

/// The gradient for `%x` of a program whose result is `%y`.
fn gradient(x: &str, body: &str) -> Result<Vec<f64>> {
    let x = text::parse_tensor(x).unwrap();
    let regions = "@max(%a: f64[], %b: f64[]) { %c = max(%a, %b) return %c }
        @below(%a: f64[]) { %t = constant f64[] {10} %c = compare(%a, %t) direction=lt return %c }
        @double(%a: f64[]) { %c = add(%a, %a) return %c }";
    let program = text::parse(&format!("hlo 1 {regions} @main(%x: {}) {{ {body} return %y }}", x.shape())).unwrap();
    let region = Builder::region([x.shape().clone()], |b, x| b.gradients(x, |x| Ok(b.inline(&program, x)?[0])))?;
    Ok(evaluate(&region, &[x], &Plain)?[0].to_f64s())
}

#[test]
fn ties_and_kinks_follow_jax() {
    assert_eq!(gradient("f64[3] {-2, 0, 3}", "%y = abs(%x)").unwrap(), [-1.0, 1.0, 1.0]);
    let with = |op| format!("%z = constant f64[2] {{0, 1}} %y = {op}(%x, %z)");
    assert_eq!(gradient("f64[2] {0, 2}", &with("max")).unwrap(), [0.5, 1.0]);
    assert_eq!(gradient("f64[2] {0, 0}", &with("pow")).unwrap(), [0.0, 1.0]);
    let greatest = "%i = constant f64[] {-inf} %y = reduce(%x, %i) dimensions=[0] reducer=@max";
    assert_eq!(gradient("f64[3] {2, 1, 2}", greatest).unwrap(), [0.5, 0.0, 0.5]);
}

#[test]
fn integers_carry_none() {
    let through_integers = "%i = convert(%x) to=i32 %f = convert(%i) to=f64 %y = mul(%f, %x)";
    assert_eq!(gradient("f64[] {2.5}", through_integers).unwrap(), [2.0]);
}

#[test]
fn what_has_no_rule_is_an_error() {
    for (body, cause) in [
        ("%y = while(%x) condition=@below body=@double", "trip count"),
        ("%i = bitcast(%x) to=i64 %y = bitcast(%i) to=f64", "from the bits"),
    ] {
        let error = gradient("f64[] {1}", body).unwrap_err();
        assert!(error.kind == ErrorKind::Unsupported && error.message.contains(cause), "{error}");
    }
}

#[test]
fn composed_functions_have_their_slopes_at_awkward_points() {
    type Function = fn(&Builder, Value) -> Result<Value>;
    let cases: [(Function, f64); 10] = [
        (compose::asinh, -0.0),
        (compose::sinh, 0.0),
        (compose::atanh, 0.0),
        (compose::acosh, 1.5),
        (compose::log2, 4.0),
        (compose::erfc, 0.0),
        (compose::erf_inv, 0.0),
        (compose::lgamma, 1.0),
        (compose::digamma, -2.5),
        (|b, x| compose::polygamma(b, b.full_like(x, 1)?, x), 2.0),
    ];
    for (number, (function, x)) in cases.into_iter().enumerate() {
        let both = |b: &Builder, x: &[Value]| Ok([function(b, x[0])?, b.gradients(x, |x| function(b, x[0]))?[0]]);
        let region = Builder::region([Shape::scalar(ElementType::F64)], both).unwrap();
        let at = |x: f64, result: usize| evaluate(&region, &[Tensor::scalar(x)], &Plain).unwrap()[result].to_f64s()[0];
        let (expected, found) = ((at(x + 1e-6, 0) - at(x - 1e-6, 0)) / 2e-6, at(x, 1));
        assert!((expected - found).abs() < 1e-7, "case {number}: expected {expected}, found {found}");
    }
}

/// Its loop scales each column by a power of two, which is made from bits and is constant to differentiation.
#[test]
fn qr_has_the_gradient_that_differences_give() {
    fn objective(b: &Builder, a: Value) -> Result<Value> {
        let (factors, taus) = compose::qr(b, a)?;
        b.sum(b.add(compose::householder_product(b, factors, taus)?, factors)?, &[0, 1])
    }
    let numbers = [3.0, -1.0, 0.5, 2.0, 7.0, -4.0, -5.0, 1.5, 6.0];
    for dims in [[3, 3], [3, 2]] {
        let both = |b: &Builder, x: &[Value]| Ok([objective(b, x[0])?, b.gradients(x, |x| objective(b, x[0]))?[0]]);
        let region = Builder::region([Shape::new(ElementType::F64, &dims)], both).unwrap();
        let moved = |position: usize, distance: f64, result: usize| {
            let mut a = numbers[..dims[0] * dims[1]].to_vec();
            a[position] += distance;
            evaluate(&region, &[Tensor::from_vec(&dims, a).unwrap()], &Plain).unwrap()[result].to_f64s()
        };
        for (position, found) in moved(0, 0.0, 1).into_iter().enumerate() {
            let expected = (moved(position, 1e-6, 0)[0] - moved(position, -1e-6, 0)[0]) / 2e-6;
            assert!((expected - found).abs() < 1e-6, "{dims:?} at {position}: expected {expected}, found {found}");
        }
    }
}
