//! The evaluator's matrix product: `matrixmultiply`, split over the pool.

use luffer_hlo::eval::Gemm;

use crate::ThreadPool;

/// Fewer multiplications than this are not worth another thread.
const TASK_PRODUCTS: usize = 1 << 18;
/// Bands are whole register tiles.
const TILE: usize = 16;

type Routine<T> =
    unsafe fn(usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize);

/// The result, of which each task writes its own band.
struct Banded<T>(*mut T);

// SAFETY: tasks write disjoint elements.
unsafe impl<T: Send> Sync for Banded<T> {}

pub(crate) fn multiply<T: From<u8> + Copy + Send + Sync>(pool: &ThreadPool, gemm: Gemm<'_, T>, routine: Routine<T>) {
    let Gemm { rows, depth, columns, a, a_strides, b, b_strides, c } = gemm;
    let c = &mut c[..rows * columns];
    if c.is_empty() || depth == 0 {
        return c.fill(0.into());
    }
    let last = |strides: [usize; 2], rows: usize, columns: usize| {
        (rows - 1).saturating_mul(strides[0]).saturating_add((columns - 1).saturating_mul(strides[1]))
    };
    assert!(last(a_strides, rows, depth) < a.len() && last(b_strides, depth, columns) < b.len());

    // Every task packs the whole of one operand, so split the larger.
    let length = rows.max(columns);
    let tasks = (c.len().saturating_mul(depth) / TASK_PRODUCTS).clamp(1, pool.threads());
    let band = length.div_ceil(tasks).next_multiple_of(TILE);
    let c = &Banded(c.as_mut_ptr());
    pool.for_each(length.div_ceil(band), &|task| {
        let (start, size) = (task * band, band.min(length - task * band));
        let (row, column, m, n) = if rows >= columns { (start, 0, size, columns) } else { (0, start, rows, size) };
        let (a, b) = (a[row * a_strides[0]..].as_ptr(), b[column * b_strides[1]..].as_ptr());
        let [[a0, a1], [b0, b1]] = [a_strides, b_strides].map(|strides| strides.map(usize::cast_signed));
        // SAFETY: the operands' last elements were checked above, and this band of `c` is this task's alone.
        unsafe {
            let c = c.0.add(row * columns + column);
            routine(m, depth, n, 1.into(), a, a0, a1, b, b0, b1, 0.into(), c, columns.cast_signed(), 1);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_cover_the_product() {
        let pool = ThreadPool::new(3);
        for (rows, depth, columns) in [(200, 70, 61), (37, 90, 250), (3, 0, 2), (1, 5, 1)] {
            let ramp = |count: usize| (0..count).map(|index| (index % 7) as f32 - 3.0).collect::<Vec<_>>();
            let (a, b, mut c) = (ramp(rows * depth), ramp(depth * columns), vec![f32::NAN; rows * columns]);
            let (a_strides, b_strides) = ([depth, 1], [1, depth]);
            let gemm = Gemm { rows, depth, columns, a: &a, a_strides, b: &b, b_strides, c: &mut c };
            multiply(&pool, gemm, matrixmultiply::sgemm);
            for (index, &found) in c.iter().enumerate() {
                let (row, column) = (index / columns, index % columns);
                assert_eq!(found, (0..depth).map(|k| a[row * depth + k] * b[column * depth + k]).sum::<f32>());
            }
        }
    }
}
