//! Gradients of random programs, against central differences in f64.

use luffer_hlo::ElementType::F64;
use luffer_hlo::eval::{Library, evaluate};
use luffer_hlo::gradient::{Backward, CallRules, Rule};
use luffer_hlo::{Builder, Computation, Dims, ErrorKind, Op, Result, Shape, Tensor, Value, ensure};

use crate::generate::Dice;
use crate::program::{COPY, Role, pruned};

const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-5;

/// Checks the first and the second derivatives. Gives the program of the first, if differences can judge it.
pub fn check(program: &Computation, seed: u64, library: &dyn Library) -> Result<Option<Computation>> {
    let is_coarse = |region: &Computation| {
        let is_narrow = |x| region.shape(x).element.is_inexact() && region.shape(x).element.real() != F64;
        region.values().any(is_narrow)
            || region.instructions().iter().any(|it| matches!(it.op, Op::ReducePrecision { .. }))
    };
    let is_input = |x: Value| program.definition(x).is_some_and(|it| Role::of(it) != Role::Constant);
    let (function, point) =
        program.lift(|x| program.constant(x).filter(|tensor| is_input(x) && tensor.element().is_inexact()))?;
    if point.is_empty() || program.nested().any(is_coarse) {
        return Ok(None);
    }
    let dice = &Dice::smooth(seed);
    let Some(first) = checked_gradient(&function, &point, dice, library)? else { return Ok(None) };
    checked_gradient(&first, &point, dice, library).map_err(|error| error.at("the second derivative"))?;
    let (b, _) = Builder::new([])?;
    let arguments = point.into_iter().map(|x| Role::Argument.introduce(&b, x)).collect::<Result<Vec<_>>>()?;
    let gradients = b.inline(&first, &arguments)?;
    pruned(&b.finish(gradients)?).map(Some)
}

/// The real part of the sum of each value times its weights.
fn weighted(b: &Builder, values: &[Value], weights: &[Tensor]) -> Result<Value> {
    let inexact = values.iter().zip(weights).filter(|(_, weights)| weights.element().is_inexact());
    inexact.into_iter().try_fold(b.scalar(F64, 0)?, |sum, (&x, weights)| {
        let products = b.real(b.mul(x, b.constant(weights.clone())?)?)?;
        b.add(sum, b.sum(products, &(0..b.rank(x)).collect::<Dims>())?)
    })
}

fn checked_gradient(
    function: &Computation,
    point: &[Tensor],
    dice: &Dice,
    library: &dyn Library,
) -> Result<Option<Computation>> {
    let draw = |shape: &Shape| dice.tensor(shape, 0);
    let weights = function.result_shapes().map(draw).collect::<Result<Vec<_>>>()?;
    let direction = function.parameter_shapes().iter().map(draw).collect::<Result<Vec<_>>>()?;
    let objective = |b: &Builder, x: &[Value]| weighted(b, &b.inline(function, x)?, &weights);
    let value_of = |build: &dyn Fn(&Builder, &[Value]) -> Result<Value>| {
        let region = Builder::region(function.parameter_shapes().to_vec(), |b, x| Ok([build(b, x)?]))?;
        Ok::<_, luffer_hlo::Error>(evaluate(&region, point, library)?[0].to_f64s()[0])
    };
    let at = |distance: f64| {
        value_of(&|b, x| {
            let moved =
                |(&x, towards): (&Value, &Tensor)| (b.term(b.constant(towards.clone())?) * distance + x).value();
            objective(b, &x.iter().zip(&direction).map(moved).collect::<Result<Vec<_>>>()?)
        })
    };

    let (b, x) = Builder::new(function.parameter_shapes().to_vec())?;
    let copy: Rule =
        std::sync::Arc::new(|cx: &Backward| (0..cx.inputs().len()).map(|at| cx.cotangent(at).map(Some)).collect());
    b.set_call_rules(&CallRules::from_iter([(COPY.into(), copy)]));
    let gradient = match b.gradients(&x, |x| objective(&b, x)) {
        Err(error) if matches!(error.kind, ErrorKind::Unsupported | ErrorKind::Limit) => return Ok(None),
        gradients => b.finish(gradients?)?,
    };
    let found = value_of(&|b, x| weighted(b, &b.inline(&gradient, x)?, &direction))?;

    let [before, here, after] = [at(-STEP)?, at(0.0)?, at(STEP)?];
    let expected = (after - before) / (2.0 * STEP);
    let finer = (at(STEP / 4.0)? - at(-STEP / 4.0)?) / (STEP / 2.0);
    let allowed = TOLERANCE * (1.0 + expected.abs()) + 100.0 * f64::EPSILON * here.abs() / STEP;
    // At a kink or a jump the differences disagree. Zero times an infinite slope is NaN, as it is in JAX.
    let is_smooth =
        ((after - here) - (here - before)).abs() / STEP < allowed && (expected - finer).abs() < allowed / 4.0;
    if !is_smooth || !found.is_finite() {
        return Ok(None);
    }
    ensure!((found - expected).abs() <= allowed, "expected a slope of {expected}, found {found}");
    Ok(Some(gradient))
}
