//! Matrix products and triangular solves on the caller's threads. Shapes alone decide how the work is cut, so the
//! number of threads changes no bit.

use std::sync::Mutex;

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::*;
use faer::prelude::*;
use faer::traits::math_utils::one;
use faer::traits::{ComplexField, Conjugate};
use faer::{Accum, Conj, Par};
use rayon_core::ThreadPoolBuilder;

use crate::field::{Number, for_each_place};

/// A task has at least so many multiply-adds: some tens of microseconds.
const TASK_PRODUCTS: usize = 1 << 20;
/// Each task packs its own parts of the factors, which shows in a narrower one.
const LEAST_SIDE: usize = 96;
/// Into at most 2 to this power tasks.
const MAX_HALVINGS: usize = 6;

/// `faer` cuts its work in two from twice this order on, and further at each fourfold one.
const ORDER_FOR_A_PART: usize = 128;

/// Runs a function for each number below a count.
pub type ForEach<'a> = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Sync + 'a;

#[derive(Clone, Copy)]
pub struct Threads<'a> {
    pub count: usize,
    pub for_each: &'a ForEach<'a>,
}

/// A triangular matrix.
#[derive(Clone, Copy)]
pub struct Triangle<'a, T> {
    pub a: MatRef<'a, T>,
    pub is_lower: bool,
    pub is_conjugated: bool,
    pub has_unit_diagonal: bool,
}

impl Threads<'_> {
    pub const ONE: Self = Self { count: 1, for_each: &|count, task| (0..count).for_each(task) };

    pub(crate) fn each<T: Send>(self, mut items: Vec<T>, task: impl Fn(T) + Sync) {
        if items.len() == 1 {
            return task(items.remove(0));
        }
        let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
        let take = |number: usize| items[number].lock().ok()?.take();
        (self.for_each)(items.len(), &|number| task(take(number).expect("each task runs once")));
    }

    /// Runs one of `faer`'s methods on a matrix of order `n`. It shares its work through Rayon, so these threads become
    /// the workers of a pool that lasts as long as the job. One of them alone would finish it.
    pub(crate) fn lend<R: Send + 'static>(self, n: usize, job: impl FnOnce(Par) -> R + Send + 'static) -> Option<R> {
        if n < 2 * ORDER_FOR_A_PART {
            return Some(job(Par::Seq));
        }
        let parts = 1 << (n / ORDER_FOR_A_PART).ilog2().div_ceil(2).min(3);
        let mut workers = Vec::new();
        let builder = ThreadPoolBuilder::new().num_threads(self.count.min(parts)).panic_handler(drop);
        let collect = |worker| {
            workers.push(worker);
            Ok(())
        };
        let pool = builder.spawn_handler(collect).build().ok()?;
        let (sender, receiver) = std::sync::mpsc::channel();
        pool.spawn(move || drop(sender.send(job(Par::rayon(parts)))));
        drop(pool);
        self.each(workers, |worker| match rayon_core::current_thread_index() {
            None => worker.run(),
            // The caller's thread works for a pool of its own already, and cannot join another.
            Some(_) => std::thread::scope(|scope| drop(scope.spawn(|| worker.run()))),
        });
        receiver.recv().ok()
    }

    /// Copies between any two layouts.
    pub(crate) fn copy<T: Number>(self, to: MatMut<T>, from: MatRef<T>) {
        // An element takes about as long as so many multiply-adds.
        self.each(tiles(to, 32, true), |([top, left], mut to)| {
            for_each_place(to.shape(), |row, column| to[(row, column)] = from[(top + row, left + column)])
        });
    }

    /// `c ← c - a b`.
    pub(crate) fn subtract_product<T: ComplexField>(
        self,
        c: MatMut<T>,
        a: MatRef<T>,
        b: MatRef<impl Conjugate<Canonical = T>>,
    ) {
        self.each(tiles(c, a.ncols(), true), |([row, column], c)| {
            let (a, b) = (a.subrows(row, c.nrows()), b.subcols(column, c.ncols()));
            matmul(c, Accum::Add, a, b, -one::<T>(), Par::Seq)
        });
    }

    /// `aᴴ b`. A long sum with few results is cut along its length.
    pub(crate) fn inner_products<T: ComplexField>(self, a: MatRef<T>, b: MatRef<T>) -> Mat<T> {
        let (depth, results) = (a.nrows(), a.ncols() * b.ncols());
        let parts = if b.ncols() < 2 * LEAST_SIDE { (depth * results / TASK_PRODUCTS).clamp(1, 8) } else { 1 };
        let mut sums = vec![Mat::zeros(a.ncols(), b.ncols()); parts];
        let tasks = sums
            .iter_mut()
            .enumerate()
            .flat_map(|(part, sum)| tiles(sum.as_mut(), depth / parts, true).into_iter().map(move |tile| (part, tile)));
        self.each(tasks.collect(), |(part, ([row, column], c))| {
            let terms = depth * part / parts..depth * (part + 1) / parts;
            let (a, b) = (a.get(terms.clone(), row..row + c.nrows()), b.get(terms, column..column + c.ncols()));
            matmul(c, Accum::Replace, a.adjoint(), b, one::<T>(), Par::Seq)
        });
        sums.into_iter().reduce(|total, sum| total + sum).expect("there is a part")
    }

    /// `x ← triangle⁻¹ x`.
    pub fn solve<T: ComplexField>(self, triangle: Triangle<T>, x: MatMut<T>) {
        let Triangle { a, is_lower, is_conjugated, has_unit_diagonal } = triangle;
        let conj = if is_conjugated { Conj::Yes } else { Conj::No };
        self.each(tiles(x, a.nrows() / 2, false), |(_, x)| match (is_lower, has_unit_diagonal) {
            (true, true) => solve_unit_lower_triangular_in_place_with_conj(a, conj, x, Par::Seq),
            (true, false) => solve_lower_triangular_in_place_with_conj(a, conj, x, Par::Seq),
            (false, true) => solve_unit_upper_triangular_in_place_with_conj(a, conj, x, Par::Seq),
            (false, false) => solve_upper_triangular_in_place_with_conj(a, conj, x, Par::Seq),
        });
    }
}

/// Equal parts of a result whose elements each take `depth` multiply-adds, with the row and column where they start.
fn tiles<T>(c: MatMut<'_, T>, depth: usize, cuts_rows: bool) -> Vec<([usize; 2], MatMut<'_, T>)> {
    let mut tiles = vec![([0, 0], c)];
    for _ in 0..MAX_HALVINGS {
        let (rows, columns) = tiles[0].1.shape();
        let by_rows = cuts_rows && rows > columns;
        if rows * columns * depth < 2 * TASK_PRODUCTS || if by_rows { rows } else { columns } < 2 * LEAST_SIDE {
            break;
        }
        tiles = tiles.into_iter().flat_map(|(start, tile)| halves(start, tile, by_rows)).collect();
    }
    tiles
}

fn halves<T>([row, column]: [usize; 2], tile: MatMut<'_, T>, by_rows: bool) -> [([usize; 2], MatMut<'_, T>); 2] {
    let half = (if by_rows { tile.nrows() } else { tile.ncols() } / 2).next_multiple_of(4);
    let (first, second) = if by_rows { tile.split_at_row_mut(half) } else { tile.split_at_col_mut(half) };
    [([row, column], first), (if by_rows { [row + half, column] } else { [row, column + half] }, second)]
}

/// `a b`, on this thread. The operator `*` would start Rayon's global pool.
pub(crate) fn product<T: ComplexField>(a: MatRef<impl Conjugate<Canonical = T>>, b: MatRef<T>) -> Mat<T> {
    let mut c = Mat::zeros(a.nrows(), b.ncols());
    matmul(c.as_mut(), Accum::Replace, a, b, one::<T>(), Par::Seq);
    c
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_lent_even_from_within_a_rayon_pool() {
        let threads = Threads { count: 4, ..Threads::ONE };
        let lend = || threads.lend(1000, |_| rayon_core::join(rayon_core::current_num_threads, || 7));
        assert_eq!(lend(), Some((2, 7)));
        assert_eq!(ThreadPoolBuilder::new().num_threads(3).build().unwrap().install(lend), Some((2, 7)));
    }
}
