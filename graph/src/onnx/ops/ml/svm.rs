//! Support vector machines, as libsvm evaluates them.

use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Size, Tensor, Value, ensure};

use super::linear::products;
use super::scores::{Transform, both_classes, classify};
use super::{Parts, class_labels, expanded, floats, matrix, samples};
use crate::helpers::*;
use crate::{Attributes, Context, OpDefinition, Operand, TensorId, lower};

pub fn ops() -> Vec<OpDefinition> {
    vec![expanded("SVMRegressor", regressor), expanded("SVMClassifier", classifier)]
}

#[derive(Clone, Copy)]
enum Form {
    Linear,
    Polynomial,
    Gaussian,
    Sigmoid,
}

#[derive(Clone, Copy)]
struct Kernel {
    form: Form,
    gamma: f64,
    offset: f64,
    degree: f64,
}

impl Kernel {
    fn of(attrs: &Attributes) -> Result<Self> {
        let forms =
            [("LINEAR", Form::Linear), ("POLY", Form::Polynomial), ("RBF", Form::Gaussian), ("SIGMOID", Form::Sigmoid)];
        let given = floats(attrs, "kernel_params")?;
        let [gamma, offset, degree] = [0, 1, 2].map(|at| given.get(at).map_or(0.0, |&value| value.into()));
        Ok(Self { form: attrs.choice("kernel_type", &forms)?, gamma, offset, degree })
    }

    /// Its value for each sample of input 0 and each vector of input 1.
    fn values(self, cx: &Context) -> Result<Value> {
        let x = cx.convert(samples(cx, cx.input(0)?)?, ElementType::F32)?;
        let vectors = cx.input(1)?;
        let affine = || Ok::<_, luffer_hlo::Error>(cx.term(products(cx, x, vectors)?) * self.gamma + self.offset);
        match self.form {
            Form::Linear => products(cx, x, vectors),
            Form::Polynomial if matches!(self.degree, 2.0 | 3.0) => {
                let base = affine()?;
                if self.degree == 2.0 { base * base } else { base * base * base }.value()
            }
            Form::Polynomial => affine()?.pow(self.degree).value(),
            Form::Sigmoid => affine()?.tanh().value(),
            // From differences, since expanding the square cancels where features have a large mean.
            Form::Gaussian => {
                let ([rows, features], [count, _]) = (sizes_of(cx, x)?, sizes_of(cx, vectors)?);
                let all = [rows, features, count];
                let columns = cx.broadcast_sized(transpose_matrices(cx, vectors, true)?, &all, &[1, 2])?;
                let differences = cx.sub(cx.broadcast_sized(x, &all, &[0, 1])?, columns)?;
                (cx.term(sum(cx, cx.mul(differences, differences)?, &[1])?) * -self.gamma).exp().value()
            }
        }
    }
}

/// Without support vectors, the coefficients are a linear model's. It gives a score for each of `rows`.
fn linear(attrs: &Attributes, rows: usize) -> Result<(Kernel, Vec<Tensor>)> {
    attrs.ignore(&["support_vectors"]);
    Ok((Kernel { form: Form::Linear, ..Kernel::of(attrs)? }, vec![matrix(attrs, "coefficients", rows)?]))
}

fn intercept(attrs: &Attributes) -> Result<f32> {
    Ok(floats(attrs, "rho")?.first().copied().unwrap_or(0.0))
}

fn regressor(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    let transform = Transform::of(attrs)?;
    let rho = intercept(attrs)?;
    let is_detector = attrs.or("one_class", false)?;
    let (kernel, weights) = match attrs.or("n_supports", 0)? {
        0 => linear(attrs, 1)?,
        count => {
            (Kernel::of(attrs)?, vec![matrix(attrs, "support_vectors", count)?, matrix(attrs, "coefficients", 1)?])
        }
    };
    let lower = move |cx: &Context| {
        let values = kernel.values(cx)?;
        let scores = cx.term(cx.optional(2)?.map_or(Ok(values), |rows| products(cx, values, rows))?) + f64::from(rho);
        transform.apply(cx, if is_detector { scores.gt(0.0).select(scores.constant(1), -1.0) } else { scores }.value()?)
    };
    parts.lowered::<1, _>(parts.input()?, weights, lower).map(Vec::from)
}

fn classifier(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    let labels = class_labels(attrs)?;
    let transform = Transform::of(attrs)?;
    let counts = sizes(attrs.or("vectors_per_class", &[][..])?)?;
    let [classes, scores] = if counts.iter().all(|&count| count == 0) {
        attrs.ignore(&["prob_a", "prob_b"]);
        let (kernel, weights) = linear(attrs, labels.dims()[0])?;
        let rho = intercept(attrs)?;
        parts.lowered(parts.input()?, weights, move |cx| classify(cx, plus(cx, kernel.values(cx)?, rho)?, transform))?
    } else {
        check_count("numbers of vectors", labels.dims()[0], counts.len())?;
        let kernel = Kernel::of(attrs)?;
        parts.lowered(parts.input()?, one_vs_one(attrs, &counts)?, move |cx| vote(cx, kernel, transform))?
    };
    Ok(vec![parts.pick(classes, labels)?, scores])
}

/// Each pair of classes has a classifier. The weights are the support vectors; each pair's coefficients, and its
/// intercept; whether each class is its first, and its second; and any slopes and offsets for Platt scaling.
fn one_vs_one(attrs: &Attributes, counts: &[usize]) -> Result<Vec<Tensor>> {
    let classes = counts.len();
    let total = counts.iter().sum::<usize>();
    let vectors = matrix(attrs, "support_vectors", total)?;
    let given = floats(attrs, "coefficients")?;
    ensure!(classes > 1, "expected at least two classes");
    check_count("coefficients", (classes - 1) * total, given.len())?;
    check_limit("a table of coefficients", product(&[classes, classes, total.max(classes)]) / 2, 1 << 28)?;
    let pairs: Vec<_> =
        (0..classes).flat_map(|first| (first + 1..classes).map(move |second| [first, second])).collect();
    let owners: Vec<_> = (0..classes).flat_map(|class| std::iter::repeat_n(class, counts[class])).collect();
    let coefficient = |[first, second]: [usize; 2], vector: usize| match owners[vector] {
        owner if owner == first => given[(second - 1) * total + vector],
        owner if owner == second => given[first * total + vector],
        _ => 0.0,
    };
    let coefficients = pairs.iter().flat_map(|&pair| (0..total).map(move |vector| coefficient(pair, vector)));
    let each = |name| Tensor::from_vec(&[pairs.len()], floats(attrs, name)?.to_vec()).map_err(|error| error.at(name));
    let mut weights = vec![vectors, Tensor::from_vec(&[pairs.len(), total], coefficients.collect())?, each("rho")?];
    for side in 0..2 {
        let flags = pairs.iter().flat_map(|pair| (0..classes).map(move |class| f32::from(pair[side] == class)));
        weights.push(Tensor::from_vec(&[pairs.len(), classes], flags.collect())?);
    }
    if !floats(attrs, "prob_a")?.is_empty() | !floats(attrs, "prob_b")?.is_empty() {
        weights.extend([each("prob_a")?, each("prob_b")?]);
    }
    Ok(weights)
}

fn vote(cx: &Context, kernel: Kernel, transform: Transform) -> Result<[Value; 2]> {
    let [_, _, coefficients, intercepts, firsts, seconds] = cx.inputs()?;
    let margins = add_bias(cx, products(cx, kernel.values(cx)?, coefficients)?, Some(intercepts), 1)?;
    let wins = cx.term(margins).gt(0.0).convert(ElementType::F32);
    let votes = cx.add(matmul(cx, wins.value()?, firsts)?, matmul(cx, (1.0 - wins).value()?, seconds)?)?;
    let scores = match cx.optional(6)?.zip(cx.optional(7)?) {
        Some((slopes, offsets)) => {
            let odds = add_bias(cx, cx.mul(margins, along(cx, slopes, margins, 1)?)?, Some(offsets), 1)?;
            couple(cx, clamp(cx, cx.logistic(cx.neg(odds)?)?, 1e-7, 1.0 - 1e-7)?)?
        }
        None if cx.dims(firsts)[1] == 2 => both_classes(cx, margins, false)?,
        None => margins,
    };
    Ok([arg_extreme(cx, votes, 1, true)?, transform.apply(cx, scores)?])
}

/// Pairwise coupling (Wu, Lin and Weng's second method): the classes' probabilities `p` that minimise `pᵀQp`, from the
/// `chances` that each pair's first class wins. libsvm stops coordinate descent early, and its models' users expect
/// those very numbers, so each sample stops where it would there.
fn couple(cx: &Context, chances: Value) -> Result<Value> {
    const MAX_SWEEPS: i64 = 100;
    let [rows, _] = sizes_of(cx, chances)?;
    let [_, classes] = dims_of(cx, cx.input(4)?)?;
    let pair = |first: usize, second: usize| (first * (2 * classes - first - 3) / 2 + second - 1) as i32;
    let table = (0..classes * classes)
        .map(|at| (at / classes, at % classes))
        .map(|(i, j)| if i == j { 0 } else { pair(i.min(j), i.max(j)) });
    let picked =
        cx.term(take(cx, chances, cx.constant(Tensor::from_vec(&[classes, classes], table.collect())?)?, 1, 0)?);
    let offsets = cx.term(diagonal_offsets(cx, &[rows.clone(), classes.into(), classes.into()])?);
    // How likely the class of a column beats that of a row.
    let beats = offsets.eq(0).select(0.0, offsets.lt(0).select(picked, 1.0 - picked));
    let diagonal = spread(cx, sum(cx, (beats * beats).value()?, &[2])?, beats.value()?, &[2])?;
    let q = offsets.eq(0).select(cx.term(diagonal), -beats * (1.0 - beats)).value()?;

    let start = broadcast_to(cx, number(cx, q, 1.0 / classes as f64)?, &[rows, Size::from(classes)])?;
    let more = |b: &Builder, state: &[Value], q: &[Operand]| {
        let is_open = unsettled(b, state[1], q[0].value(b)?, classes)?;
        b.and(b.lt(state[0], int(b, MAX_SWEEPS)?)?, reduce(b, BinaryOp::Or, is_open, &[0])?)
    };
    let results = lower::while_loop(cx, &[int(cx, 0)?, start], &[Operand::computed(cx, q)], more, |b, state, q| {
        let swept = lower::scan(b, classes, &state[1..], &[], q, |b, step| {
            Ok(vec![descend(b, step.state[0], step.invariants[0].value(b)?, step.index)?])
        })?;
        let is_open = spread(b, unsettled(b, state[1], q[0].value(b)?, classes)?, state[1], &[1])?;
        Ok(vec![plus(b, state[0], 1)?, b.select(is_open, swept[0], state[1])?])
    })?;
    Ok(results[1])
}

/// `Qp - pᵀQp`, which is zero at the minimum.
fn residuals(b: &Builder, p: Value, q: Value) -> Result<Value> {
    let qp = sum(b, b.mul(q, spread(b, p, q, &[1])?)?, &[2])?;
    b.sub(qp, spread(b, sum(b, b.mul(p, qp)?, &[1])?, qp, &[1])?)
}

fn unsettled(b: &Builder, p: Value, q: Value, classes: usize) -> Result<Value> {
    b.term(reduce(b, BinaryOp::Max, b.abs(residuals(b, p, q)?)?, &[1])?).ge(0.005 / classes as f64).value()
}

fn descend(b: &Builder, p: Value, q: Value, class: Value) -> Result<Value> {
    let curvature = take(b, take(b, q, class, 1, 0)?, class, 1, 0)?;
    let step = b.term(spread(b, b.div(take(b, residuals(b, p, q)?, class, 1, 0)?, curvature)?, p, &[1])?);
    let is_moved = b.term(positions(b, &b.sizes(p), 1)?).eq(class);
    (is_moved.select(b.term(p) - step, p) / (1.0 - step)).value()
}
