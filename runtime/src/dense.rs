//! LU, Cholesky and triangular solves on batches of matrices, straight in their results' memory.

use bytemuck::Pod;
use luffer_hlo::eval::Library;
use luffer_hlo::{CustomCall, ElementType, Result, Shape};
use luffer_linalg::{Dense, Solve, Threads};
use num_complex::Complex;

use crate::Context;
use crate::lapack::option;
use crate::memory::{elements, with_elements};

/// About how many elements of matrices one task takes.
const TASK_ELEMENTS: usize = 1 << 12;

#[derive(Clone, Copy)]
pub(crate) enum Routine {
    Lu,
    Cholesky { lower: bool },
    Solve(Solve),
}

impl Routine {
    /// `None` unless the call is one of these, with the shapes that it needs and no empty one.
    pub fn of(call: &CustomCall, operands: &[Shape]) -> Option<Self> {
        let (a, x) = (operands.first()?, operands.last()?);
        let (batch, &[rows, columns]) = x.dims.split_last_chunk()?;
        let is_set = |name| option(&call.config, name).ok().map(|value| value != 0);
        let integers = |dims: &[usize]| Shape::new(ElementType::I32, &[batch, dims].concat());
        let square = |n| x.with_dims(&[batch, &[n, n]].concat());
        let (routine, fits) = match (call.target.strip_prefix("lapack_")?.get(1..)?, operands.len()) {
            ("getrf_ffi", 1) => (Self::Lu, call.results == [x.clone(), integers(&[rows.min(columns)]), integers(&[])]),
            ("cholesky", 1) => {
                (Self::Cholesky { lower: is_set("lower")? }, call.results == [square(rows)] && rows == columns)
            }
            ("solve", 2) => {
                let solve = Solve {
                    left_side: is_set("left_side")?,
                    lower: is_set("lower")?,
                    unit_diagonal: is_set("unit_diagonal")?,
                    transposed: is_set("transposed")?,
                    conjugated: is_set("conjugated")?,
                };
                let n = if solve.left_side { rows } else { columns };
                (Self::Solve(solve), *a == square(n) && call.results == [x.clone()])
            }
            _ => return None,
        };
        let is_float = matches!(x.element.real(), ElementType::F32 | ElementType::F64);
        (fits && is_float && x.count() > 0).then_some(routine)
    }

    /// `shape` is that of the last operand.
    pub fn run(self, context: &Context, shape: &Shape, operands: &[&[u8]], results: &mut [&mut [u8]]) -> Result<()> {
        match shape.element {
            ElementType::F32 => self.run_in::<f32>(context, shape, operands, results),
            ElementType::F64 => self.run_in::<f64>(context, shape, operands, results),
            ElementType::C64 => self.run_in::<Complex<f32>>(context, shape, operands, results),
            _ => self.run_in::<Complex<f64>>(context, shape, operands, results),
        }
        context.check_cancelled()
    }

    fn run_in<T: Dense + Pod>(self, context: &Context, shape: &Shape, operands: &[&[u8]], results: &mut [&mut [u8]]) {
        let pool = context.runtime.pool();
        let threads = Threads { count: pool.threads(), for_each: &|count, task| pool.for_each(count, task) };
        let (batch, &[rows, columns]) = shape.dims.split_last_chunk().expect("the operands are matrices");
        let (count, size, steps) = (batch.iter().product::<usize>(), rows * columns, rows.min(columns));
        let (first, given) = (elements::<T>(operands[0]), elements::<T>(operands[operands.len() - 1]));
        // Each matrix's pivots, and then its `info`.
        let mut integers = vec![0; count * (steps + 1)];
        let one = |number: usize, x: &mut [T], integers: &mut [i32]| {
            let from = given[number * size..][..size].chunks(TASK_ELEMENTS << 4);
            pool.for_each_item(x.chunks_mut(TASK_ELEMENTS << 4).zip(from), |(to, from)| to.copy_from_slice(from));
            match self {
                Self::Lu => integers[steps] = T::lu(x, columns, &mut integers[..steps], threads),
                Self::Cholesky { lower } => T::cholesky(x, rows, lower, threads),
                Self::Solve(solve) => {
                    let n = if solve.left_side { rows } else { columns };
                    T::solve(&first[number * n * n..][..n * n], n, x, solve, threads)
                }
            }
        };
        let each = TASK_ELEMENTS.div_ceil(first.len() / count);
        with_elements(results[0], |all: &mut [T]| {
            let tasks = all.chunks_mut(each * size).zip(integers.chunks_mut(each * (steps + 1))).enumerate();
            pool.for_each_item(tasks, |(task, (all, integers))| {
                let matrices = all.chunks_mut(size).zip(integers.chunks_mut(steps + 1));
                for (number, (x, integers)) in (*task * each..).zip(matrices) {
                    if context.check_cancelled().is_ok() {
                        one(number, x, integers);
                    }
                }
            });
        });
        if let [_, pivots, infos] = results {
            let outputs = pivots.chunks_mut(4 * steps).zip(infos.chunks_mut(4));
            for ((pivots, info), integers) in outputs.zip(integers.chunks(steps + 1)) {
                pivots.copy_from_slice(bytemuck::cast_slice(&integers[..steps]));
                info.copy_from_slice(&integers[steps].to_ne_bytes());
            }
        }
    }
}
