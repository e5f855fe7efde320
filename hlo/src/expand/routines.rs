//! Which factorisations and transforms a runtime's library does. Without one, they are made of primitives.

use super::fourier;
use crate::ElementType::{F32, F64};
use crate::{
    Builder, Computation, CustomCall, Instruction, MatrixForm, Op, Region, Result, Shape, Value, Values, compose,
};

/// From this order on, the library's blocked routines beat a loop over rows.
const LEAST_ORDER: usize = 24;

/// What compiled code can call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routines {
    None,
    Transforms,
    All,
}

/// `None` if nothing changes, in regions too.
pub fn choose(old: &Computation, routines: Routines) -> Result<Option<Computation>> {
    let changes = |region: &Computation, Instruction { op, operands, .. }: &Instruction| match op {
        Op::Cholesky { .. } | Op::TriangularSolve(_) => {
            routines == Routines::All && suits_library(region.shape(operands[0]))
        }
        Op::Fft { .. } => routines == Routines::None,
        Op::CustomCall(call) => routines == Routines::None && composition(call, operands.len()).is_some(),
        _ => false,
    };
    if !old.nested().any(|region| region.instructions().iter().any(|instruction| changes(region, instruction))) {
        return Ok(None);
    }
    let (b, mut values) = Builder::new(old.parameter_shapes().iter().cloned())?;
    for instruction in old.instructions() {
        b.set_source(instruction.source.clone());
        let operands: Values = instruction.operands.iter().map(|operand| values[operand.index()]).collect();
        let mut op = instruction.op.clone();
        for region in op.regions_mut() {
            *region = choose(region, routines)?.map_or_else(|| region.clone(), Region::new);
        }
        let results = if changes(old, instruction) { replace(&b, &op, &operands)? } else { b.push(op, &operands)? };
        let shapes = instruction.results.iter().map(|&result| old.shape(result).clone());
        let fits = results.iter().map(|&result| b.shape(result)).eq(shapes);
        crate::ensure!(fits, "the results of `{}` do not fit its operands", instruction.op.name());
        values.extend(results);
    }
    b.finish(old.results().iter().map(|result| values[result.index()])).map(Some)
}

fn suits_library(a: &Shape) -> bool {
    matches!(a.element.real(), F32 | F64) && a.count() > 0 && a.dims[a.rank() - 1] >= LEAST_ORDER
}

fn replace(b: &Builder, op: &Op, operands: &[Value]) -> Result<Values> {
    let last = operands[operands.len() - 1];
    let call = |name: &str, options: &[(&str, bool)]| {
        let options: Vec<_> = options.iter().map(|&(name, is_set)| format!("{name}={}", u8::from(is_set))).collect();
        let target = format!("lapack_x{name}");
        let config = options.join(" ").into_bytes();
        b.push(
            Op::CustomCall(Box::new(CustomCall { target, config, results: vec![b.shape(last)], has_effects: false })),
            operands,
        )
    };
    match op {
        Op::Cholesky { lower } => call("cholesky", &[("lower", *lower)]),
        Op::TriangularSolve(_) if b.shape(last).count() == 0 => Ok([last][..].into()),
        Op::TriangularSolve(solve) => call(
            "solve",
            &[
                ("left_side", solve.left_side),
                ("lower", solve.lower),
                ("unit_diagonal", solve.unit_diagonal),
                ("transposed", solve.form != MatrixForm::Plain),
                ("conjugated", solve.form == MatrixForm::Adjoint),
            ],
        ),
        Op::Fft { kind, lengths } => Ok([fourier::transform(b, *kind, lengths, last)?][..].into()),
        Op::CustomCall(call) if let Some(compose) = composition(call, operands.len()) => compose(b, operands),
        _ => b.push(op.clone(), operands),
    }
}

type Composition = fn(&Builder, &[Value]) -> Result<Values>;

fn composition(call: &CustomCall, operands: usize) -> Option<Composition> {
    Some(match (call.target.strip_prefix("lapack_")?.get(1..)?, operands) {
        ("getrf_ffi", 1) => |b, x| compose::getrf(b, x[0]),
        ("geqrf_ffi", 1) => |b, x| compose::qr(b, x[0]).map(|(factors, scales)| [factors, scales][..].into()),
        ("orgqr_ffi" | "ungqr_ffi", 2) => |b, x| Ok([compose::householder_product(b, x[0], x[1])?][..].into()),
        _ => return None,
    })
}
