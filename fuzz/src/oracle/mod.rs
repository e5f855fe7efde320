//! What a program may return: the evaluator's values, each with the distance that the numerical contract allows.
//!
//! A radius of zero demands the same bits, or any NaN for a NaN. An infinite radius demands nothing: it marks a value
//! that rounding may decide, such as the floor of an inexact sum.

mod elementwise;
mod reduction;
mod scaled;
mod sparse;

use luffer_hlo::eval::{Library, evaluate};
use luffer_hlo::{BinaryOp, Builder, Computation, ElementType, FloatFormat, Op, Result, Shape, Tensor, ensure};

const UNKNOWN: f64 = f64::INFINITY;
/// No generated loop runs this long, but shrinking can make one endless.
const MAX_TRIPS: usize = 200;

#[derive(Clone)]
pub struct Ball {
    pub center: Tensor,
    /// An f64 for each element; `None` if all are zero.
    radii: Option<Tensor>,
    /// Whether the elements were only ever moved, so that even a NaN has known bits.
    untouched: bool,
    /// The error that a later product inherits, if its other factor is folded into a convolution's weights.
    slack: f64,
}

impl Ball {
    pub fn given(center: Tensor) -> Self {
        Self { untouched: matches!(center.element(), ElementType::F32 | ElementType::F64), ..Self::exact(center) }
    }

    fn exact(center: Tensor) -> Self {
        Self { center, radii: None, untouched: false, slack: 0.0 }
    }

    fn new(center: Tensor, radii: Vec<f64>) -> Self {
        let radii = radii.iter().any(|&radius| radius != 0.0).then(|| Tensor::from_vec(center.dims(), radii));
        Self { radii: radii.map(|radii| radii.expect("each element has a radius")), ..Self::exact(center) }
    }

    fn unknown(center: Tensor) -> Self {
        let radii = vec![UNKNOWN; center.shape().count()];
        Self::new(center, radii)
    }

    /// The result of an op that may be off by `errors(element)`: by what it inherits, and by its own doing.
    fn rounded(center: Tensor, errors: impl Fn(usize) -> (f64, f64)) -> Self {
        let limits = center.element().real().float_format().filter(|format| format.signed).map(Limits::of);
        let radius = |(index, size): (usize, f64)| match (errors(index), &limits) {
            ((0.0, 0.0), _) => 0.0,
            ((0.0, own), _) if own < UNKNOWN && !size.is_finite() && !center.element().is_complex() => 0.0,
            ((inherited, own), Some(limits)) => {
                let radius = inherited + own + limits.epsilon * (size + inherited + own) + limits.least;
                if size + radius < limits.greatest { radius } else { UNKNOWN }
            }
            _ => UNKNOWN,
        };
        let radii = magnitudes(&center).into_iter().enumerate().map(radius).collect();
        Self::new(center, radii)
    }

    fn is_exact(&self) -> bool {
        self.radii.is_none()
    }

    pub fn radii(&self) -> Vec<f64> {
        self.radii.as_ref().map_or_else(|| vec![0.0; self.center.shape().count()], |radii| radii.view().into_owned())
    }

    fn has_nan(&self) -> bool {
        self.center.element().real().is_float() && parts(&self.center).iter().any(|x| x.is_nan())
    }

    /// Says where `found` lies outside the ball.
    pub fn admit(&self, found: &Tensor) -> Result<()> {
        let shape = self.center.shape();
        let width = self.center.element().real().bytes();
        ensure!(found.shape() == shape, "expected {shape}, found {}", found.shape());
        if *found == self.center {
            return Ok(());
        }
        let x = parts(&self.center);
        let y = parts(found);
        let radii = self.radii();
        let element = |part: usize| part * width / shape.element.bytes();
        let is_wrong = |&part: &usize| {
            let radius = radii[element(part)];
            let bytes = part * width..(part + 1) * width;
            let is_close = radius == UNKNOWN || radius > 0.0 && (x[part] - y[part]).abs() <= radius;
            !(is_close
                || self.center.bytes()[bytes.clone()] == found.bytes()[bytes]
                || x[part].is_nan() && y[part].is_nan())
        };
        let wrong: Vec<_> = (0..x.len()).filter(is_wrong).collect();
        let Some(&first) = wrong.first() else { return Ok(()) };
        let count = wrong.len();
        let index = element(first);
        let (expected, radius, found) = (x[first], radii[index], y[first]);
        Err(luffer_hlo::invalid!(
            "{count} wrong in {shape}; at {index}, expected {expected:?} ± {radius:?}, found {found:?}"
        ))
    }
}

struct Limits {
    epsilon: f64,
    least: f64,
    greatest: f64,
}

impl Limits {
    fn of(format: FloatFormat) -> Self {
        Self { epsilon: format.epsilon(), least: format.decode(1), greatest: format.decode(format.max_finite()) }
    }
}

/// The elements, with real and imaginary parts in turn.
fn parts(x: &Tensor) -> Vec<f64> {
    let part = x.element().real();
    x.reinterpret(Shape::new(part, &[x.bytes().len() / part.bytes()])).expect("the size is the same").to_f64s()
}

fn magnitudes(x: &Tensor) -> Vec<f64> {
    match x.element().is_complex() {
        true => parts(x).chunks(2).map(|z| z[0].abs() + z[1].abs()).collect(),
        false => parts(x).into_iter().map(f64::abs).collect(),
    }
}

pub struct Oracle<'a>(pub &'a dyn Library);

impl Oracle<'_> {
    pub fn results(&self, computation: &Computation, arguments: Vec<Ball>) -> Result<Vec<Ball>> {
        let values = self.values(computation, arguments)?;
        Ok(computation.results().iter().map(|result| values[result.index()].clone()).collect())
    }

    /// Every value of the computation.
    pub fn values(&self, computation: &Computation, mut values: Vec<Ball>) -> Result<Vec<Ball>> {
        for instruction in computation.instructions() {
            let operands: Vec<_> = instruction.operands.iter().map(|operand| values[operand.index()].clone()).collect();
            let slack = operands.iter().map(|operand| operand.slack).fold(0.0, f64::max);
            let mut results = self.apply(&instruction.op, operands)?;
            if let [result] = &mut results[..] {
                let widen = match instruction.op {
                    Op::Binary(BinaryOp::Add) => sparse::bound,
                    _ => scaled::bound,
                };
                *result = widen(computation, instruction, &values, result.clone());
            }
            values.extend(results.into_iter().map(|ball| Ball { slack: ball.slack.max(slack), ..ball }));
        }
        Ok(values)
    }

    fn evaluate(&self, op: &Op, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let shapes = operands.iter().map(|operand| operand.shape().clone());
        evaluate(&*Builder::region(shapes, |b, x| b.push(op.clone(), x))?, operands, self.0)
    }

    fn apply(&self, op: &Op, mut x: Vec<Ball>) -> Result<Vec<Ball>> {
        let centers = |x: &[Ball]| self.evaluate(op, &x.iter().map(|x| x.center.clone()).collect::<Vec<_>>());
        let unless_decided = |decided: bool, results: Vec<Ball>| {
            results.into_iter().map(|ball| if decided { ball } else { Ball::unknown(ball.center) }).collect()
        };
        Ok(match op {
            Op::Constant(tensor) => vec![Ball::given(tensor.clone())],
            Op::Iota { .. } | Op::Size(_) | Op::Mask { .. } => vec![Ball::exact(centers(&x)?.remove(0))],
            Op::Barrier | Op::CustomCall(_) => x,
            Op::Call(callee) => self.results(callee, x)?,
            Op::Case(branches) => {
                let index = x.remove(0);
                let branch = &branches[(index.center.view::<u32>()[0] as usize).min(branches.len() - 1)];
                unless_decided(index.is_exact(), self.results(branch, x)?)
            }
            Op::While { condition, body } => {
                let mut decided = true;
                for trip in 0.. {
                    ensure!(trip < MAX_TRIPS, "a loop runs more than {MAX_TRIPS} times");
                    let goes_on = self.results(condition, x.clone())?.remove(0);
                    decided &= goes_on.is_exact();
                    if goes_on.center.bytes() == [0] {
                        break;
                    }
                    x = self.results(body, x)?;
                }
                unless_decided(decided, x)
            }
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare { .. }
            | Op::Select
            | Op::Convert(_)
            | Op::ReducePrecision { .. }
            | Op::DotAdd(_) => {
                vec![elementwise::bound(op, &x, centers(&x)?.remove(0))]
            }
            Op::Bitcast(_) | Op::Decode(_) | Op::Encode(_) => {
                let decided = x[0].is_exact() && (x[0].untouched || !x[0].has_nan());
                unless_decided(decided, vec![Ball::exact(centers(&x)?.remove(0))])
            }
            Op::Broadcast { .. }
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Reverse(_)
            | Op::Slice(_)
            | Op::Pad(_)
            | Op::Concatenate(_) => vec![self.moved(op, &x, &[], centers(&x)?.remove(0))?],
            Op::DynamicSlice(_) | Op::Gather { .. } | Op::DynamicUpdateSlice => {
                let (data, indices) = x.split_at(if *op == Op::DynamicUpdateSlice { 2 } else { 1 });
                unless_decided(
                    indices.iter().all(Ball::is_exact),
                    vec![self.moved(op, data, indices, centers(&x)?.remove(0))?],
                )
            }
            Op::Dot { .. }
            | Op::Contract(_)
            | Op::Convolution(_)
            | Op::Scatter { .. }
            | Op::Reduce { .. }
            | Op::ReduceWindow { .. }
            | Op::SelectAndScatter { .. }
            | Op::Cumulative { .. }
            | Op::Sort { .. }
            | Op::TopK(_)
            | Op::Cholesky { .. }
            | Op::TriangularSolve(_)
            | Op::Fft { .. } => centers(&x)?.into_iter().map(|center| reduction::bound(op, &x, center)).collect(),
        })
    }

    /// Radii move as their elements do.
    fn moved(&self, op: &Op, data: &[Ball], indices: &[Ball], center: Tensor) -> Result<Ball> {
        if data.iter().all(Ball::is_exact) {
            return Ok(Ball { untouched: data.iter().all(|x| x.untouched), ..Ball::exact(center) });
        }
        let radii = data.iter().map(|x| Tensor::from_vec(x.center.dims(), x.radii()));
        let operands = radii.chain(indices.iter().map(|x| Ok(x.center.clone()))).collect::<Result<Vec<_>>>()?;
        Ok(Ball::new(center, self.evaluate(op, &operands)?[0].to_f64s()))
    }
}

#[cfg(test)]
mod tests {
    use luffer_hlo::eval::Plain;
    use luffer_hlo::text;

    use super::*;

    fn admits(data: &str, instructions: &str, found: &str) -> bool {
        let program =
            text::parse(&format!("hlo 1 @main() {{ %x = constant {data} {instructions} return %y }}")).unwrap();
        let ball = Oracle(&Plain).results(&program, Vec::new()).unwrap().remove(0);
        ball.admit(&text::parse_tensor(found).unwrap()).is_ok()
    }

    #[test]
    fn only_inexact_sums_may_differ() {
        let dot = "%y = dot(%x, %x) lhs_contracting=[0] rhs_contracting=[0] element=f32";
        assert!(admits("f32[2] {3, 4}", dot, "f32[] {25}"));
        assert!(!admits("f32[2] {3, 4}", dot, "f32[] {25.000002}"));
        assert!(admits("f32[2] {0.3, 0.4}", dot, "f32[] {0.25000003}"));
        assert!(!admits("f32[2] {0.3, 0.4}", dot, "f32[] {0.250001}"));
    }

    #[test]
    fn signs_of_zero_matter_and_those_of_nan_do_not() {
        assert!(admits("f32[2] {0, nan}", "%y = neg(%x)", "f32[2] {-0.0, nan}"));
        assert!(!admits("f32[2] {0, nan}", "%y = neg(%x)", "f32[2] {0, nan}"));
        assert!(!admits("f32[2] {0, nan}", "%y = neg(%x)", "f32[2] {-0.0, inf}"));
    }
}
