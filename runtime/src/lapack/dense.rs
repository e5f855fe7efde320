//! The factorisations and solves that need no conversions, on batches of matrices.

use luffer_hlo::{CustomCall, ElementType, Result, Shape};
use luffer_linalg::{Dense, Direct, Solve};
use num_complex::Complex;

use super::{for_each_matrix, option};
use crate::Context;
use crate::memory::{check_room, elements};

/// `None` unless the call is one of these, with the shapes that it needs and no empty one.
pub(super) fn routine(call: &CustomCall, operands: &[Shape]) -> Option<Direct> {
    let x = call.results.first()?;
    let (batch, &[rows, columns]) = x.dims.split_last_chunk()?;
    let number = |name| option(&call.config, name).ok();
    let is_set = |name| number(name).map(|value| value != 0);
    let each = |dims: &[usize]| x.with_dims(&[batch, dims].concat());
    let integers = |dims: &[usize]| each(dims).with_element(ElementType::I32);
    let steps = rows.min(columns);
    // The operands, and the results after the first.
    let (routine, takes, gives) = match call.target.strip_prefix("lapack_")?.get(1..)? {
        "getrf_ffi" => (Direct::Lu, vec![x.clone()], vec![integers(&[steps]), integers(&[])]),
        "cholesky" if rows == columns => (Direct::Cholesky { lower: is_set("lower")? }, vec![x.clone()], vec![]),
        "solve" => {
            let solve = Solve {
                left_side: is_set("left_side")?,
                lower: is_set("lower")?,
                unit_diagonal: is_set("unit_diagonal")?,
                transposed: is_set("transposed")?,
                conjugated: is_set("conjugated")?,
            };
            (Direct::Solve(solve), vec![each(&[if solve.left_side { rows } else { columns }; 2]), x.clone()], vec![])
        }
        "geqrf_ffi" => (Direct::Qr, vec![x.clone()], vec![each(&[steps])]),
        "orgqr_ffi" | "ungqr_ffi" if rows >= columns => {
            let &reflectors = operands.get(1)?.dims.last().filter(|count| (1..=columns).contains(count))?;
            (Direct::FormQ, vec![x.clone(), each(&[reflectors])], vec![])
        }
        "gesdd_ffi" | "gesvd_ffi" if number("mode")? == b'S' && rows >= 2 * columns => {
            let values = each(&[columns]).with_element(x.element.real());
            (Direct::TallSvd, vec![x.clone()], vec![values, x.clone(), each(&[columns; 2]), integers(&[])])
        }
        _ => return None,
    };
    let is_float = matches!(x.element.real(), ElementType::F32 | ElementType::F64);
    (operands == takes && call.results[1..] == gives && is_float && x.count() > 0).then_some(routine)
}

/// `shape` is that of the first result. Each result must be aligned for its elements.
pub(super) fn run(
    context: &Context,
    routine: Direct,
    shape: &Shape,
    operands: &[&[u8]],
    results: &mut [&mut [u8]],
) -> Result<()> {
    let run = match shape.element {
        ElementType::F32 => run_in::<f32>,
        ElementType::F64 => run_in::<f64>,
        ElementType::C64 => run_in::<Complex<f32>>,
        _ => run_in::<Complex<f64>>,
    };
    run(context, routine, shape, operands, results)
}

fn run_in<T: Dense>(
    context: &Context,
    routine: Direct,
    shape: &Shape,
    operands: &[&[u8]],
    results: &mut [&mut [u8]],
) -> Result<()> {
    let (batch, &[_, columns]) = shape.dims.split_last_chunk().expect("the results are matrices");
    let count = batch.iter().product::<usize>();
    if let Direct::Qr | Direct::FormQ | Direct::TallSvd = routine {
        check_room(4 * shape.bytes() / count * count.min(context.runtime.pool().threads()))?;
    }
    let operands: Vec<_> = operands.iter().map(|bytes| elements::<T>(bytes)).collect();
    for_each_matrix(context, count, operands[0].len(), results, |number, results, threads| {
        let operands: Vec<_> =
            operands.iter().map(|all| &all[all.len() / count * number..][..all.len() / count]).collect();
        T::run(routine, &operands, results, columns, threads);
        Ok(())
    })
}
