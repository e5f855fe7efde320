//! Cholesky factors, by halving the matrix until a part fits the L1 cache.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::prelude::*;
use faer::{Accum, Par};

use crate::field::Number;
use crate::{Threads, Triangle};

const LEAF: usize = 64;
/// The side of a task's tile in the update of the rest.
const TILE: usize = 160;

/// Factors the lower triangle in place, and leaves the other alone. `None` unless the matrix is positive definite.
pub fn cholesky<T: Number>(mut a: MatMut<T>, threads: Threads) -> Option<()> {
    let n = a.nrows();
    if n <= LEAF {
        // `faer`'s vector code is for columns.
        let mut leaf = a.to_owned();
        let mut memory = MemBuffer::new(cholesky_in_place_scratch::<T>(n, Par::Seq, default()));
        cholesky_in_place(leaf.as_mut(), default(), Par::Seq, MemStack::new(&mut memory), default()).ok()?;
        a.copy_from_triangular_lower(&leaf);
        return Some(());
    }
    let half = (n / 2).next_multiple_of(16);
    let (mut corner, _, mut below, mut rest) = a.split_at_mut(half, half);
    cholesky(corner.rb_mut(), threads)?;
    let triangle = Triangle { a: corner.rb(), is_lower: true, is_conjugated: true, has_unit_diagonal: false };
    threads.solve(triangle, below.rb_mut().transpose_mut());
    subtract_square(rest.rb_mut(), below.rb(), threads);
    cholesky(rest, threads)
}

/// `c ← c - a aᴴ`, in the lower triangle.
fn subtract_square<T: Number>(c: MatMut<T>, a: MatRef<T>, threads: Threads) {
    let side = c.nrows().div_ceil(c.nrows().div_ceil(TILE)).next_multiple_of(8);
    let bands = pieces(c, side).into_iter().enumerate();
    let tiles = bands.flat_map(|(row, band)| {
        let tiles = pieces(band.transpose_mut(), side).into_iter().take(row + 1).enumerate();
        tiles.map(move |(column, tile)| (row * side, column * side, tile.transpose_mut()))
    });
    threads.each(tiles.collect(), |(row, column, c)| {
        let (left, right) = (a.subrows(row, c.nrows()), a.subrows(column, c.ncols()).adjoint());
        let whole = BlockStructure::Rectangular;
        if row != column {
            return matmul(c, Accum::Add, left, right, -T::one(), Par::Seq);
        }
        triangular::matmul(
            c,
            BlockStructure::TriangularLower,
            Accum::Add,
            left,
            whole,
            right,
            whole,
            -T::one(),
            Par::Seq,
        )
    });
}

/// Bands of up to so many rows.
fn pieces<T>(mut a: MatMut<'_, T>, rows: usize) -> Vec<MatMut<'_, T>> {
    let mut bands = Vec::new();
    while a.nrows() > rows {
        let band;
        (band, a) = a.split_at_row_mut(rows);
        bands.push(band);
    }
    bands.push(a);
    bands
}
