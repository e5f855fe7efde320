//! Factorisations of batches of matrices, in LAPACK's conventions. Each round of a loop settles one column.

use super::formula::values;
use super::{conjugate, repeat};
use crate::ElementType::{F32, I32};
use crate::{BinaryOp, Builder, Dims, IndexDimensions, Result, Shape, Term, Value, ensure};

/// The sizes of a batch of matrices. Its vectors are matrices of one row or one column.
struct Matrices {
    shape: Shape,
    /// The numbers of the last two dimensions.
    row: usize,
    column: usize,
}

impl Matrices {
    fn of(b: &Builder, a: Value) -> Result<Self> {
        let shape = b.shape(a);
        ensure!(shape.rank() >= 2, "expected matrices, found {shape}");
        Ok(Self { row: shape.rank() - 2, column: shape.rank() - 1, shape })
    }

    fn of_floats(b: &Builder, a: Value) -> Result<Self> {
        ensure!(b.element(a).real().is_float(), "expected float or complex matrices, found {}", b.shape(a));
        Self::of(b, a)
    }

    /// The dimensions of one number for each place on the diagonal.
    fn diagonal(&self) -> Dims {
        let dims = &self.shape.dims;
        dims[..self.row].iter().copied().chain([dims[self.row].min(dims[self.column])]).collect()
    }

    fn spread<'b>(&self, vector: Term<'b>) -> Term<'b> {
        spread(vector, &self.shape.dims)
    }

    /// The row of `a` that `index`, a 1×1 matrix, names in each matrix.
    fn row_at<'b>(&self, a: Term<'b>, index: Term<'b>) -> Term<'b> {
        let batch: Dims = (0..self.row).collect();
        let dimensions = IndexDimensions {
            window: Dims::from_slice(&[self.column]),
            collapsed: Dims::from_slice(&[self.row]),
            operand_batch: batch.clone(),
            indices_batch: batch,
            index_map: Dims::from_slice(&[self.row]),
            index_vector: self.column,
        };
        let mut sizes: Dims = self.shape.dims[..self.column].iter().map(|&size| size.min(1)).collect();
        sizes.push(self.shape.dims[self.column]);
        a.then(|b, a| b.gather(a, index.value()?, dimensions, &sizes))
    }
}

/// Repeats a tensor along its dimensions of size 1.
fn spread<'b>(x: Term<'b>, dims: &[usize]) -> Term<'b> {
    x.then(|b, x| b.broadcast(x, dims, &(0..dims.len()).collect::<Dims>()))
}

fn spread_like<'b>(x: Term<'b>, like: Term<'b>) -> Term<'b> {
    x.then(|b, _| spread(x, &b.dims(like.value()?)).value())
}

/// The position of each element along a dimension.
fn indices(like: Term<'_>, dimension: usize) -> Term<'_> {
    like.then(|b, x| b.iota(b.shape(x).with_element(I32), dimension))
}

/// The slice of thickness 1 at `index` along a dimension.
fn line<'b>(x: Term<'b>, dimension: usize, index: Term<'b>) -> Term<'b> {
    x.then(|b, x| {
        let (mut starts, mut sizes) = (vec![b.scalar(I32, 0)?; b.rank(x)], b.dims(x));
        (starts[dimension], sizes[dimension]) = (index.value()?, 1);
        b.dynamic_slice(x, &starts, &sizes)
    })
}

/// Reduces a dimension to size 1.
fn reduce(op: BinaryOp, x: Term<'_>, init: f64, dimension: usize) -> Term<'_> {
    x.then(|b, value| {
        let mut dims = b.dims(value);
        dims[dimension] = 1;
        b.reshape(b.reduce(op, value, b.scalar(x.element(), init)?, &[dimension])?, &dims)
    })
}

/// Puts each matrix's one `entry` at `index` in its list.
fn record<'b>(lists: Term<'b>, index: Term<'b>, entry: Term<'b>) -> Term<'b> {
    lists.then(|b, lists| {
        let (mut starts, mut dims) = (vec![b.scalar(I32, 0)?; b.rank(lists)], b.dims(lists));
        let last = dims.len() - 1;
        (starts[last], dims[last]) = (index.value()?, 1);
        b.dynamic_update_slice(lists, b.reshape(entry.value()?, &dims)?, &starts)
    })
}

/// The row and the column of each element, as i32.
pub fn matrix_indices(b: &Builder, a: Value) -> Result<(Value, Value)> {
    let Matrices { row, column, .. } = Matrices::of(b, a)?;
    Ok((indices(b.term(a), row).value()?, indices(b.term(a), column).value()?))
}

/// LU with partial pivoting: both factors in one matrix, and the row (from 0) that each step swapped with its own.
pub fn lu(b: &Builder, a: Value) -> Result<(Value, Value)> {
    let m = Matrices::of_floats(b, a)?;
    let pivots = b.full(&Shape::new(I32, &m.diagonal()), 0)?;
    let state = repeat(b, m.diagonal()[m.row], &[a, pivots], |b, k, state| {
        let [k, a, pivots] = [k, state[0], state[1]].map(|x| b.term(x));
        let column = line(a, m.column, k);
        let places = indices(column, m.row);
        let sizes = places.lt(k).select(-1.0, column.real().abs() + column.imag().abs());
        let is_largest = sizes.eq(spread_like(reduce(BinaryOp::Max, sizes, 0.0, m.row), sizes)) | sizes.is_nan();
        let chosen = reduce(BinaryOp::Min, (!is_largest).select(f64::MAX, places), f64::MAX, m.row);

        let (old_row, new_row) = (line(a, m.row, k), m.row_at(a, chosen));
        let [old, pivot] = [old_row, new_row].map(|row| spread_like(line(row, m.column, k), column));
        let is_chosen = places.eq(spread_like(chosen, places));
        let multipliers = m.spread(is_chosen.select(old, column) / pivot.eq(0.0).select(1.0, pivot));

        let (rows, columns, new_row) = (indices(a, m.row), indices(a, m.column), m.spread(new_row));
        let swapped = rows.eq(k).select(new_row, m.spread(is_chosen).select(m.spread(old_row), a));
        let eliminated = columns.eq(k).select(multipliers, swapped - multipliers * new_row);
        values([(rows.gt(k) & columns.ge(k)).select(eliminated, swapped), record(pivots, k, chosen)])
    })?;
    Ok((state[0], state[1]))
}

/// The Householder vector of step `k`, from what lies below the diagonal in `column`.
fn reflector<'b>(m: &Matrices, column: Term<'b>, k: Term<'b>) -> Term<'b> {
    let places = indices(column, m.row);
    places.lt(k).select(0.0, places.eq(k).select(1.0, column))
}

/// `(I - tau v vᴴ) a`.
fn reflect<'b>(m: &Matrices, a: Term<'b>, v: Term<'b>, tau: Term<'b>) -> Term<'b> {
    let projection = reduce(BinaryOp::Add, m.spread(v.then(conjugate)) * a, 0.0, m.row);
    a - m.spread(v) * m.spread(spread_like(tau, projection) * projection)
}

/// The power of two at or below an f32 or f64, or the least normal number. Its reciprocal is exact.
fn unit_of(size: Term<'_>) -> Term<'_> {
    let least = if size.element() == F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let size = size.then(Builder::stop_gradient);
    (size.bits() & size.constant(f64::INFINITY).bits()).bitcast(size.element()).max(least)
}

/// Applies a function to the real and to the imaginary parts.
fn each_part<'b>(x: Term<'b>, function: impl Fn(Term<'b>) -> Term<'b>) -> Term<'b> {
    if x.element().is_complex() { function(x.real()).complex(function(x.imag())) } else { function(x) }
}

fn larger_part(x: Term<'_>) -> Term<'_> {
    if x.element().is_complex() { x.real().abs().max(x.imag().abs()) } else { x.abs() }
}

/// `|x|²`.
fn squared(x: Term<'_>) -> Term<'_> {
    if x.element().is_complex() { x.real() * x.real() + x.imag() * x.imag() } else { x * x }
}

/// Householder QR: R with the reflectors below it, and their scales.
///
/// As in LAPACK's `larfg`, each reflector is found from a scaled column. One that is subnormal has too few digits to
/// give an orthogonal reflector, and the rounding errors in a matrix of low rank soon become that small.
pub fn qr(b: &Builder, a: Value) -> Result<(Value, Value)> {
    let m = Matrices::of_floats(b, a)?;
    let element = m.shape.element;
    if element.is_narrow_float() {
        let (factors, taus) = qr(b, b.convert(a, F32)?)?;
        return Ok((b.convert(factors, element)?, b.convert(taus, element)?));
    }
    let taus = b.full(&m.shape.with_dims(&m.diagonal()), 0)?;
    let state = repeat(b, m.diagonal()[m.row], &[a, taus], |b, k, state| {
        let [k, a, taus] = [k, state[0], state[1]].map(|x| b.term(x));
        let column = line(a, m.column, k);
        let places = indices(column, m.row);
        let first = line(column, m.row, k);
        let below = places.le(k).select(0.0, column);
        let largest_below = reduce(BinaryOp::Max, larger_part(below), 0.0, m.row);
        let is_settled = largest_below.eq(0.0) & first.imag().eq(0.0);

        let unit = unit_of(largest_below.max(larger_part(first)));
        let [alpha, scaled] = [first, below].map(|x| each_part(x, |part| part * spread_like(1.0 / unit, part)));
        let norm = (squared(alpha) + reduce(BinaryOp::Add, squared(scaled), 0.0, m.row)).sqrt();
        let beta = alpha.real().lt(0.0).select(norm, -norm);
        let head = alpha - beta.convert(element);
        let tau = is_settled.select(0.0, each_part(head, |part| part / -beta));
        let v = reflector(&m, scaled / spread_like(is_settled.select(1.0, head), column), k);

        let diagonal = is_settled.select(first, (beta * unit).convert(element));
        let settled = places.lt(k).select(column, places.eq(k).select(spread_like(diagonal, column), v));
        let (columns, reflected) = (indices(a, m.column), reflect(&m, a, v, tau.then(conjugate)));
        values([columns.lt(k).select(a, columns.eq(k).select(m.spread(settled), reflected)), record(taus, k, tau)])
    })?;
    Ok((state[0], state[1]))
}

/// The first columns of the Q whose reflectors and scales [`qr`] gave.
pub fn householder_product(b: &Builder, a: Value, taus: Value) -> Result<Value> {
    let (m, found) = (Matrices::of_floats(b, a)?, b.shape(taus));
    let count = found.dims.last().copied().filter(|&count| count <= m.diagonal()[m.row]);
    let batch = &m.shape.dims[..m.row];
    let count =
        count.ok_or_else(|| crate::invalid!("expected a scale for each reflector of {}, found {found}", m.shape))?;
    let taus = b.reshape(taus, &[batch, &[1, count]].concat())?;
    let identity = indices(b.term(a), m.row).eq(indices(b.term(a), m.column)).convert(m.shape.element).value()?;
    let state = repeat(b, count, &[identity, a, taus], |b, round, state| {
        let [round, q, a, taus] = [round, state[0], state[1], state[2]].map(|x| b.term(x));
        let k = (count - 1) as f64 - round;
        values([reflect(&m, q, reflector(&m, line(a, m.column, k), k), line(taus, m.column, k)), a, taus])
    })?;
    Ok(state[0])
}

/// [`lu`] with the results of LAPACK's `getrf`: pivots that count from 1, and `info`.
pub fn getrf(b: &Builder, a: Value) -> Result<crate::Values> {
    let (factors, pivots) = lu(b, a)?;
    let is_zero = b.eq(factors, b.full_like(factors, 0)?)?;
    Ok([factors, b.add(pivots, b.full_like(pivots, 1)?)?, first_on_diagonal(b, is_zero)?][..].into())
}

/// LAPACK's `info`: for each matrix, the first set place on its diagonal, counted from 1, or 0.
pub fn first_on_diagonal(b: &Builder, flags: Value) -> Result<Value> {
    let rank = b.rank(flags);
    let (rows, columns) = matrix_indices(b, flags)?;
    let none = b.scalar(I32, i32::MAX)?;
    let places = b.select(b.and(flags, b.eq(rows, columns)?)?, b.add(rows, b.scalar(I32, 1)?)?, none)?;
    let first = b.reduce(BinaryOp::Min, places, none, &[rank - 2, rank - 1])?;
    b.select(b.eq(first, none)?, b.scalar(I32, 0)?, first)
}
