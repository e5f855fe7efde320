//! Tests: modules whose `check` ops and calls say what values should be.

use super::attribute::Attributes;
use super::{Module, bytecode, lower, text, utf8};
use crate::float_format::format_of;
use crate::{Computation, Result, Shape, Source, Tensor, ensure, invalid, unsupported};

/// How a test passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    AsWritten,
    /// Only with the allowance for another order of rounding.
    WithinRounding,
}

/// A computation, and what its results should be.
#[derive(Debug)]
pub struct Test {
    pub computation: Computation,
    /// The constants that stand for inputs, which are parameters so that nothing can fold them.
    pub inputs: Vec<Tensor>,
    pub(super) checks: Vec<Check>,
}

impl Test {
    /// The tests of a file. Text splits into modules at `// -----`.
    pub fn read_all(bytes: &[u8]) -> Result<Vec<Self>> {
        if bytecode::is_bytecode(bytes) {
            return Self::of_module(&bytecode::parse(bytes)?);
        }
        let (mut tests, mut line) = (Vec::new(), 1_u32);
        for part in utf8(bytes)?.split("// -----") {
            tests.extend(Self::of_module(&text::parse(part.trim_start_matches('-'), line)?)?);
            line = line.saturating_add(part.bytes().filter(|&byte| byte == b'\n').count() as u32);
        }
        Ok(tests)
    }

    /// A module's test is its `main`; without one, each public function without arguments is a test.
    fn of_module(module: &Module) -> Result<Vec<Self>> {
        let main = module.function("main").ok();
        let others = module.functions.iter().filter(|f| main.is_none() && f.is_public && f.body.arguments.is_empty());
        let tests = main.into_iter().chain(others).map(|function| {
            ensure!(function.body.arguments.is_empty(), "@{} takes arguments, which a test cannot give", function.name);
            lower::test(module, function)
        });
        tests.collect()
    }

    pub fn check_count(&self) -> usize {
        self.checks.len()
    }

    /// Holds the computation's results against the checks. The error describes the first that fails.
    ///
    /// With `allow_rounding`, an inexact check also passes if no error is above 8·ε times the largest expected
    /// magnitude (2·ε for floats of 16 bits or fewer).
    pub fn judge(&self, results: &[Tensor], allow_rounding: bool) -> Result<Verdict> {
        let fits = results.iter().map(Tensor::shape).eq(self.computation.result_shapes());
        ensure!(fits, "the results do not have the computation's shapes");
        self.checks.iter().try_fold(Verdict::AsWritten, |verdict, check| {
            let expected = match &check.expected {
                Expected::Constant(tensor) => tensor,
                Expected::NextResult => &results[check.position + 1],
            };
            let outcome = check.comparison.judge(&results[check.position], expected, allow_rounding);
            Ok(verdict.max(outcome.map_err(|error| error.at(check.source.name().unwrap_or("check")))?))
        })
    }
}

#[derive(Debug)]
pub(super) struct Check {
    pub comparison: Comparison,
    /// Which result is checked.
    pub position: usize,
    pub expected: Expected,
    pub source: Source,
}

#[derive(Debug)]
pub(super) enum Expected {
    Constant(Tensor),
    NextResult,
}

/// In all of them NaN equals NaN, and complex numbers compare by their parts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Comparison {
    Equal,
    Within(f64),
    /// The least and greatest distance in units in the last place.
    Ulps(u64, u64),
}

impl Comparison {
    pub fn of_op(name: &str, attributes: &Attributes) -> Result<Self> {
        let ulps = |name, default| attributes.integer(name, Some(default)).map(|ulps| ulps as u64);
        match name.strip_suffix("_const").unwrap_or(name) {
            "check.expect_eq" => Ok(Self::Equal),
            "check.expect_almost_eq" => Ok(Self::Within(attributes.float("tolerance", Some(1e-4))?)),
            "check.expect_close" => Ok(Self::Ulps(ulps("min_ulp_difference", 0)?, ulps("max_ulp_difference", 1)?)),
            _ => Err(unsupported!("this check is not supported")),
        }
    }

    pub fn of_custom_call(target: &str) -> Result<Self> {
        match target {
            "check.expect_eq" => Ok(Self::Equal),
            "check.expect_almost_eq" => Ok(Self::Within(1e-3)),
            "check.expect_close" => Ok(Self::Ulps(0, 3)),
            _ => Err(unsupported!("{target} is not supported")),
        }
    }

    fn judge(self, actual: &Tensor, expected: &Tensor, allow_rounding: bool) -> Result<Verdict> {
        let element = expected.element().real();
        let parts = expected.element().bits() / element.bits();
        let as_reals = |tensor: &Tensor| tensor.reinterpret(Shape::new(element, &[tensor.shape().count() * parts]));
        let (actual, expected) = (as_reals(actual)?, as_reals(expected)?);
        let (found, wanted) = (actual.to_f64s(), expected.to_f64s());
        let same = |n: usize| found[n] == wanted[n] || found[n].is_nan() && wanted[n].is_nan();
        let error = |n: usize| if same(n) { 0.0 } else { (found[n] - wanted[n]).abs() };
        let ulps = |n: usize| match found[n].is_finite() && wanted[n].is_finite() {
            true => ordinal(&actual, n, found[n]).abs_diff(ordinal(&expected, n, wanted[n])) as u64,
            false if same(n) => 0,
            false => u64::MAX,
        };
        let passes = |n: usize| match self {
            _ if !element.is_float() => bits(&actual, n) == bits(&expected, n),
            Self::Equal => same(n),
            Self::Within(tolerance) => error(n) <= tolerance,
            Self::Ulps(least, greatest) => (least..=greatest).contains(&ulps(n)),
        };
        let failures: Vec<usize> = (0..wanted.len()).filter(|&n| !passes(n)).collect();
        let Some(&worst) = failures.iter().max_by(|&&m, &&n| error(m).total_cmp(&error(n))) else {
            return Ok(Verdict::AsWritten);
        };
        if allow_rounding && element.is_float() && matches!(self, Self::Within(_) | Self::Ulps(0, _)) {
            let largest = wanted.iter().filter(|x| x.is_finite()).fold(0.0_f64, |largest, x| largest.max(x.abs()));
            let allowance = if element.bits() <= 16 { 2.0 } else { 8.0 } * format_of(element).epsilon() * largest;
            if (0..wanted.len()).all(|n| error(n) <= allowance) {
                return Ok(Verdict::WithinRounding);
            }
        }
        let show = |tensor: &Tensor, value: f64| match element {
            _ if element.is_float() => format!("{value:?}"),
            _ if element.is_signed() => tensor.to_i64s()[worst].to_string(),
            _ => bits(tensor, worst).to_string(),
        };
        let bound = match self {
            Self::Equal => String::new(),
            Self::Within(tolerance) => format!(" within {tolerance}"),
            Self::Ulps(least, greatest) => format!(" at {least} to {greatest} ulps"),
        };
        let part = if parts == 1 { "" } else { [" (real part)", " (imaginary part)"][worst % 2] };
        Err(invalid!(
            "element {}{part}: expected {}{bound}, found {} ({} of {} values fail)",
            worst / parts,
            show(&expected, wanted[worst]),
            show(&actual, found[worst]),
            failures.len(),
            wanted.len()
        ))
    }
}

fn bits(tensor: &Tensor, position: usize) -> u64 {
    let size = tensor.element().bytes();
    tensor.bytes()[position * size..][..size].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// How many floats lie from zero to a finite `value`, with its sign.
fn ordinal(tensor: &Tensor, position: usize, value: f64) -> i128 {
    let bits = i128::from(bits(tensor, position));
    if value.is_sign_negative() { (1 << (tensor.element().bits() - 1)) - bits } else { bits }
}
