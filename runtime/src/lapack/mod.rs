//! The `lapack_*_ffi` custom calls of JAX, on batches of matrices.
//!
//! A call's configuration lists its options as `name=number`, with spaces between.

mod dense;

use std::borrow::Cow;
use std::sync::OnceLock;

use luffer_hlo::eval::Library;
use luffer_hlo::{CustomCall, ElementType, Result, Shape, Tensor, ensure, invalid, reserved, unsupported};
use luffer_linalg::{Kind, Matrix, Results, Routine, SingularVectors, Threads};

use crate::Context;
use crate::memory::{check_room, elements};

pub const HAS_FACTORISATIONS: bool = true;

/// About how many elements of an operand one task takes.
const PARALLEL_ELEMENTS: usize = 1024;

pub(crate) fn is_known(name: &str, config: &[u8]) -> bool {
    routine(name, config).is_ok()
}

/// Works in the caller's buffers. `None` if the call needs conversions, or the results are not aligned.
pub(crate) fn call_directly(
    context: &Context,
    call: &CustomCall,
    shapes: &[Shape],
    operands: &[&[u8]],
    results: &mut [&mut [u8]],
) -> Option<Result<()>> {
    let routine = dense::routine(call, shapes)?;
    let is_aligned = results.iter().all(|result| result.as_ptr().cast::<f64>().is_aligned());
    is_aligned.then(|| dense::run(context, routine, &call.results[0], operands, results))
}

fn option(config: &[u8], name: &str) -> Result<u8> {
    let config = String::from_utf8_lossy(config);
    let value = config.split(' ').find_map(|option| option.strip_prefix(name)?.strip_prefix('='));
    value.and_then(|value| value.parse().ok()).ok_or_else(|| invalid!("expected the option `{name}`"))
}

/// `name` is LAPACK's, with its letter for the element type.
fn routine(name: &str, config: &[u8]) -> Result<Routine> {
    let option = |name| option(config, name);
    Ok(match name.get(1..).unwrap_or_default() {
        "getrf_ffi" => Routine::Lu,
        "gtsv_ffi" => Routine::TridiagonalSolve,
        "gtsv_perturbed" => Routine::PerturbedTridiagonalSolve,
        "geqrf_ffi" => Routine::Qr,
        "geqp3_ffi" => Routine::PivotedQr,
        "orgqr_ffi" | "ungqr_ffi" => Routine::FormQ,
        "ormqr_ffi" | "unmqr_ffi" => Routine::ApplyQ { left: option("left")? != 0, adjoint: option("transpose")? != 0 },
        "gehrd_ffi" if option("low")? == 1 => Routine::Hessenberg,
        "sytrd_ffi" | "hetrd_ffi" => Routine::Tridiagonal { lower: option("uplo")? == b'L' },
        "syevd_ffi" | "heevd_ffi" => Routine::SelfAdjointEigen { lower: option("uplo")? == b'L' },
        "geev_ffi" => Routine::Eigen { left: option("compute_left")? == b'V', right: option("compute_right")? == b'V' },
        "gees_ffi" if option("sort")? == b'N' => Routine::Schur,
        "gesdd_ffi" | "gesvd_ffi" if option("mode")? == b'A' => Routine::Svd(SingularVectors::Full),
        "gesdd_ffi" | "gesvd_ffi" if option("mode")? == b'S' => Routine::Svd(SingularVectors::Thin),
        "gesdd_ffi" | "gesvd_ffi" if option("mode")? == b'N' => Routine::Svd(SingularVectors::No),
        _ => return Err(unsupported!("this routine is not supported")),
    })
}

pub(crate) fn call(context: &Context, name: &str, call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let shapes: Vec<_> = operands.iter().map(|operand| operand.shape().clone()).collect();
    if let Some(direct) = dense::routine(call, &shapes) {
        let operands: Vec<_> = operands.iter().map(Tensor::bytes).collect();
        return filled(context, &call.results, |results| {
            dense::run(context, direct, &call.results[0], &operands, results)
        });
    }
    let routine = routine(name, &call.config)?;
    let misfit =
        || invalid!("cannot take {}", operands.iter().map(|x| x.shape().to_string()).collect::<Vec<_>>().join(", "));
    let widest = operands.iter().max_by_key(|operand| operand.dims().len()).ok_or_else(misfit)?;
    let (batch, _) = widest.dims().split_last_chunk::<2>().ok_or_else(misfit)?;
    let sizes = operands.iter().enumerate().map(|(position, operand)| {
        let is_flags = routine == Routine::PivotedQr && position == 1;
        let fits = operand.element() == if is_flags { ElementType::I32 } else { widest.element() };
        match *operand.dims().strip_prefix(batch).filter(|_| fits)? {
            [rows] => Some((rows, 1)),
            [rows, columns] => Some((rows, columns)),
            _ => None,
        }
    });
    let sizes = sizes.collect::<Option<Vec<_>>>().filter(|sizes| routine.accepts(sizes)).ok_or_else(misfit)?;
    let count: usize = batch.iter().product();
    if call.results.iter().all(|shape| shape.count() == 0) {
        return call.results.iter().map(|shape| Tensor::new(shape.clone(), Vec::<u8>::new())).collect();
    }
    // A model may declare any results, and empty operands may have any batch.
    for (position, shape) in call.results.iter().enumerate() {
        let is_known = matches!(shape.element.real(), ElementType::F32 | ElementType::F64 | ElementType::I32);
        ensure!(is_known && shape.count().is_multiple_of(count), "result {position} cannot be {shape}");
    }
    // Operands and results are copied as `f64`, and a routine makes a few matrices of their size.
    let all: usize = operands.iter().map(Tensor::shape).chain(&call.results).map(part_count).sum();
    let at_once = count.min(context.runtime.pool().threads());
    check_room((all + 5 * at_once * (all / count)) * size_of::<f64>())?;

    let kind =
        Kind { is_complex: widest.element().is_complex(), is_single: widest.element().real() == ElementType::F32 };
    let solve = |number: usize, outputs: &mut [&mut [u8]], threads: Threads| {
        let parts = operands.iter().map(|operand| {
            let length = operand.bytes().len() / count;
            parts_of(operand.element(), &operand.bytes()[number * length..][..length])
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let matrices = sizes.iter().zip(&parts).map(|(&(rows, columns), parts)| Matrix { rows, columns, parts });
        write(&call.results, outputs, routine.run(&Vec::from_iter(matrices), kind, threads))
    };
    filled(context, &call.results, |results| for_each_matrix(context, count, widest.shape().count(), results, solve))
}

/// Shares a batch of `count` matrices, of so many `elements` in all, among the threads. `solve` takes a matrix's
/// number, its part of each result, and threads for work of its own.
fn for_each_matrix(
    context: &Context,
    count: usize,
    elements: usize,
    results: &mut [&mut [u8]],
    solve: impl Fn(usize, &mut [&mut [u8]], Threads) -> Result<()> + Sync,
) -> Result<()> {
    let pool = context.runtime.pool();
    let threads = Threads { count: pool.threads(), for_each: &|count, task| pool.for_each(count, task) };
    let mut rests: Vec<_> = results.iter_mut().map(|all| (all.len() / count, &mut **all)).collect();
    let mut parts = reserved(count * rests.len())?;
    for _ in 0..count {
        parts.extend(rests.iter_mut().map(|(length, rest)| rest.split_off_mut(..*length).unwrap_or_default()));
    }
    let (each, failure) = (PARALLEL_ELEMENTS.div_ceil((elements / count).max(1)), OnceLock::new());
    pool.for_each_item(parts.chunks_mut(each * rests.len()).enumerate(), |(task, parts)| {
        let mut matrices = (*task * each..).zip(parts.chunks_mut(rests.len()));
        let run = |(number, parts)| context.check_cancelled().and_then(|()| solve(number, parts, threads));
        if let Err(error) = matrices.try_for_each(run) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Tensors whose bytes `fill` writes.
fn filled(
    context: &Context,
    shapes: &[Shape],
    fill: impl FnOnce(&mut [&mut [u8]]) -> Result<()>,
) -> Result<Vec<Tensor>> {
    let allocate = |shape: &Shape| context.runtime.allocator().allocate(shape.bytes());
    let mut buffers = shapes.iter().map(allocate).collect::<Result<Vec<_>>>()?;
    fill(&mut buffers.iter_mut().map(|buffer| buffer.as_mut_slice()).collect::<Vec<_>>())?;
    shapes.iter().zip(buffers).map(|(shape, buffer)| Tensor::new(shape.clone(), buffer)).collect()
}

fn part_count(shape: &Shape) -> usize {
    shape.count() << usize::from(shape.element.is_complex())
}

fn parts_of(element: ElementType, bytes: &[u8]) -> Result<Cow<'_, [f64]>> {
    Ok(match element.real() {
        ElementType::F64 => elements(bytes),
        ElementType::F32 => elements::<f32>(bytes).iter().map(|&part| f64::from(part)).collect(),
        ElementType::I32 => elements::<i32>(bytes).iter().map(|&part| f64::from(part)).collect(),
        _ => return Err(unsupported!("cannot take matrices of {element}")),
    })
}

/// Writes one matrix's results. One that failed gets NaN, and an `info` of 1.
fn write(shapes: &[Shape], outputs: &mut [&mut [u8]], outcome: Option<Results>) -> Result<()> {
    for (position, (shape, output)) in shapes.iter().zip(outputs).enumerate() {
        let element = shape.element.real();
        let length = output.len() / element.bytes();
        let parts = match outcome.as_ref().map(|results| results.get(position)) {
            None => &vec![if element.is_integer() { 1.0 } else { f64::NAN }; length],
            Some(Some(parts)) if parts.is_empty() => {
                output.fill(0);
                continue;
            }
            Some(Some(parts)) if parts.len() == length => parts,
            Some(_) => return Err(invalid!("result {position} cannot be {shape}")),
        };
        let words = output.as_chunks_mut::<4>().0.iter_mut().zip(parts);
        match element {
            ElementType::F32 => words.for_each(|(word, &part)| *word = (part as f32).to_ne_bytes()),
            ElementType::I32 => words.for_each(|(word, &part)| *word = (part as i32).to_ne_bytes()),
            _ => output.copy_from_slice(bytemuck::cast_slice(parts)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use luffer_hlo::eval::evaluate;
    use luffer_hlo::stablehlo::Module;

    use super::*;
    use crate::Runtime;

    fn run(target: &str, options: &str, a: &Tensor, results: &[&str]) -> Result<Vec<Vec<f64>>> {
        let sizes: String = a.dims().iter().map(|size| format!("{size}x")).collect();
        let types = results.iter().map(|result| format!("tensor<{result}>")).collect::<Vec<_>>().join(", ");
        let values = (0..results.len()).map(|n| format!("%r#{n}")).collect::<Vec<_>>().join(", ");
        let module = Module::parse(&format!(
            "func.func @main(%a: tensor<{sizes}f32>) -> ({types}) {{
               %r:{} = stablehlo.custom_call @{target}(%a) {{mhlo.backend_config = {{{options}}}}}
                 : (tensor<{sizes}f32>) -> ({types})
               return {values} : {types}
             }}",
            results.len()
        ))?;
        let results =
            evaluate(&module.lower(&[a.shape().clone()])?, std::slice::from_ref(a), &Runtime::new(2).context())?;
        Ok(results.iter().map(Tensor::to_f64s).collect())
    }

    #[test]
    fn a_matrix_that_fails_leaves_the_rest_of_its_batch_alone() {
        let a = Tensor::from_vec(&[2, 2, 2], vec![2.0, 9.0, 1.0, 2.0, f32::NAN, 0.0, 0.0, 1.0]).unwrap();
        let eigh =
            |values| run("lapack_ssyevd_ffi", "mode = 86 : ui8, uplo = 76 : ui8", &a, &["2x2x2xf32", values, "2xi32"]);
        let results = eigh("2x2xf32").unwrap();
        assert_eq!((&results[1][..2], &results[2][..]), (&[1.0, 3.0][..], &[0.0, 1.0][..]));
        assert!(results[1][2].is_nan());
        assert!(eigh("2x3xf32").unwrap_err().message.ends_with("result 1 cannot be f32[2,3]"));
    }

    #[test]
    fn small_and_large_matrices_follow_one_convention() {
        // The larger is past the size up to which the reader composes these from primitives.
        for n in [3, 70] {
            let cyclic = (0..n * n).map(|at| if at / n == (at % n + 1) % n { 2_f32 } else { 0.0 });
            let (a, square) = (Tensor::from_vec(&[n, n], cyclic.collect()).unwrap(), format!("{n}x{n}xf32"));
            let lu = run("lapack_sgetrf_ffi", "", &a, &[&square, &format!("{n}xi32"), "i32"]).unwrap();
            assert_eq!(lu[1], Vec::from_iter((2..=n).chain([n]).map(|row| row as f64)));
            let qr = run("lapack_sgeqrf_ffi", "", &a, &[&square, &format!("{n}xf32")]).unwrap();
            assert_eq!((qr[0][0], qr[0][n], qr[1][0], qr[1][n - 1]), (-2.0, 1.0, 1.0, 0.0));
        }
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let a = Tensor::from_vec(&[1, 2], vec![0_f32; 2]).unwrap();
        let error = |target| run(target, "uplo = 76 : ui8", &a, &["f32"]).unwrap_err().message;
        assert!(error("lapack_ssyevd_ffi").ends_with("cannot take f32[1,2]"));
        assert!(error("lapack_sgglse_ffi").ends_with("`lapack_sgglse_ffi`: this routine is not supported"));

        let batch = Tensor::from_vec(&[1 << 39, 0, 0], Vec::<f32>::new()).unwrap();
        let error = run("lapack_sgehrd_ffi", "low = 1 : i32", &batch, &["i32"]).unwrap_err();
        assert!(error.message.ends_with("result 0 cannot be i32[]"), "{error}");
    }
}
