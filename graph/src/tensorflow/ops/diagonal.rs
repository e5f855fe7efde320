//! Diagonals and bands of matrices.

use luffer_hlo::{Builder, Dims, ElementType, Result, Shape, Term, Value, ensure, invalid};

use super::{Op, op, scalar};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    let mut ops = vec![op("MatrixBandPart", band_part), op("Diag", diagonal_tensor), op("DiagPart", tensor_diagonal)];
    for (build, take, set) in [
        ("MatrixDiag", "MatrixDiagPart", "MatrixSetDiag"),
        ("MatrixDiagV2", "MatrixDiagPartV2", "MatrixSetDiagV2"),
        ("MatrixDiagV3", "MatrixDiagPartV3", "MatrixSetDiagV3"),
    ] {
        ops.extend([
            op(build, from_diagonals).constants(&[1, 2, 3]),
            op(take, |cx| Band::of(cx, 1)?.take(cx, cx.input(0)?, filler(cx, 2)?)).constants(&[1]),
            op(set, |cx| Band::of(cx, 2)?.set(cx, cx.input(0)?, cx.input(1)?)).constants(&[2]),
        ]);
    }
    ops
}

pub fn identity_like(b: &Builder, shape: &Shape) -> Result<Value> {
    b.term(diagonal_offsets(b, &shape.dims)?).eq(0).convert(shape.element).value()
}

fn main_diagonal(b: &Builder, x: Value) -> Result<Value> {
    Band { low: 0, high: 0, right_aligned: [false; 2] }.take(b, x, number(b, x, 0)?)
}

fn filler(cx: &Context, index: usize) -> Result<Value> {
    if cx.has_input(index) { scalar(cx, index) } else { number(cx, cx.input(0)?, 0) }
}

/// A negative number of diagonals keeps the whole triangle.
fn band_part(cx: &Context) -> Result<Value> {
    let offsets = cx.term(diagonal_offsets(cx, &cx.input_shape(0)?.dims)?);
    let [below, above] = [scalar(cx, 1)?, scalar(cx, 2)?].map(|count| cx.term(count).convert(ElementType::I64));
    keep_where(cx, (((-offsets).le(below) | below.lt(0)) & (offsets.le(above) | above.lt(0))).value()?, cx.input(0)?)
}

fn diagonal_tensor(cx: &Context) -> Result<Value> {
    let (shape, count) = (cx.input_shape(0)?, cx.input_shape(0)?.count());
    let rows = broadcast_to(cx, flatten(cx, cx.input(0)?)?, &[count, count])?;
    cx.reshape(
        keep_where(cx, cx.term(diagonal_offsets(cx, &[count, count])?).eq(0).value()?, rows)?,
        &shape.dims.repeat(2),
    )
}

fn tensor_diagonal(cx: &Context) -> Result<Value> {
    let shape = cx.input_shape(0)?;
    let (first, second) = shape.dims.split_at(shape.rank() / 2);
    ensure!(first == second, "expected the same dimensions twice, found {shape}");
    cx.reshape(main_diagonal(cx, cx.reshape(cx.input(0)?, &[product(first); 2])?)?, first)
}

/// A range of diagonals, which are stored as rows from the highest down. A single one has no dimension of its own.
struct Band {
    low: i64,
    high: i64,
    /// Whether short diagonals are padded at their start: those above the main one, and those below it.
    right_aligned: [bool; 2],
}

impl Band {
    fn of(cx: &Context, input: usize) -> Result<Self> {
        let range = cx.optional_ints(input)?.unwrap_or(vec![0]);
        let (&[low @ high] | &[low, high]) = &range[..] else {
            return Err(invalid!("expected one or two diagonals, found {range:?}"));
        };
        ensure!(
            low <= high && low.unsigned_abs().max(high.unsigned_abs()) < 1 << 32,
            "{range:?} is no range of diagonals"
        );
        let choices = [
            ("RIGHT_LEFT", [true, false]),
            ("LEFT_RIGHT", [false, true]),
            ("LEFT_LEFT", [false; 2]),
            ("RIGHT_RIGHT", [true; 2]),
        ];
        let right_aligned =
            if cx.node.op.name.ends_with("V3") { cx.attrs.choice("align", &choices)? } else { [false; 2] };
        Ok(Self { low, high, right_aligned })
    }

    /// The dimensions of the band of matrices with the given dimensions: its batch, and then its rows and their length.
    fn stored(&self, dims: &[usize]) -> Result<(Dims, [usize; 2])> {
        let [batch @ .., rows, columns] = dims else {
            return Err(invalid!("expected matrices, found dimensions {dims:?}"));
        };
        let longest = (*rows as i64 + self.high.min(0)).min(*columns as i64 - self.low.max(0));
        Ok((batch.into(), [(self.high - self.low + 1) as usize, size(longest)?]))
    }

    /// Where in its stored row each diagonal starts, and its length.
    fn extent<'b>(&self, diagonal: Term<'b>, matrix: &[usize], longest: usize) -> (Term<'b>, Term<'b>) {
        let length = (diagonal.min(0) + matrix[0] as i64).min(-diagonal.max(0) + matrix[1] as i64);
        let [above, below] = self.right_aligned.map(|is_right| (-length + longest as i64) * i64::from(is_right));
        (diagonal.ge(0).select(above, below), length)
    }

    fn take(&self, b: &Builder, x: Value, filler: Value) -> Result<Value> {
        let dims = b.dims(x);
        let ((batch, band), rank) = (self.stored(&dims)?, dims.len());
        let (diagonal, matrix) = (-b.term(positions(b, &band, 0)?) + self.high, &dims[rank - 2..]);
        let (start, length) = self.extent(diagonal, matrix, band[1]);
        let step = b.term(positions(b, &band, 1)?) - start;
        let places = (step - diagonal.min(0)) * matrix[1] as i64 + step + diagonal.max(0);
        let taken = take(b, b.reshape(x, &[&batch[..], &[product(matrix)]].concat())?, places.value()?, rank - 2, 0)?;
        let padded = select(b, (step.ge(0) & step.lt(length)).value()?, taken, filler)?;
        b.reshape(padded, &[&batch, &band[usize::from(band[0] == 1)..]].concat())
    }

    fn set(&self, b: &Builder, x: Value, values: Value) -> Result<Value> {
        let dims = b.dims(x);
        let ((batch, band), rank) = (self.stored(&dims)?, dims.len());
        let expected = [&batch, &band[usize::from(band[0] == 1)..]].concat();
        ensure!(
            b.dims(values)[..] == expected,
            "expected diagonals of dimensions {expected:?}, found {}",
            b.shape(values)
        );
        let matrix = &dims[rank - 2..];
        let diagonal = b.term(diagonal_offsets(b, matrix)?);
        let (start, _) = self.extent(diagonal, matrix, band[1]);
        let places = (-diagonal + self.high) * band[1] as i64 + start + positions(b, matrix, 1)? - diagonal.max(0);
        let taken =
            take(b, b.reshape(values, &[&batch[..], &[product(&band)]].concat())?, places.value()?, rank - 2, 0)?;
        select(b, (diagonal.ge(self.low) & diagonal.le(self.high)).value()?, taken, x)
    }
}

/// A size of -1 is the least that holds the diagonals; with both, the matrices are square.
fn from_diagonals(cx: &Context) -> Result<Value> {
    let (band, values) = (Band::of(cx, 1)?, cx.input(0)?);
    let own = 1 + usize::from(band.low < band.high);
    let dims = dims_from_rank(cx, values, own)?;
    let least = [dims[dims.len() - 1] as i64 - band.high.min(0), dims[dims.len() - 1] as i64 + band.low.max(0)];
    let given = if cx.has_input(2) { [cx.int(2)?, cx.int(3)?] } else { [-1; 2] };
    let matrix = match given {
        [-1, -1] => [least[0].max(least[1]); 2],
        _ => [0, 1].map(|axis| if given[axis] == -1 { least[axis] } else { given[axis] }),
    };
    band.set(cx, cx.broadcast(filler(cx, 4)?, &[&dims[..dims.len() - own], &sizes(&matrix)?].concat(), &[])?, values)
}
