//! Shape rules of elementwise ops.

use super::check_equal;
use crate::{BinaryOp, ElementKind, ElementType, Result, Shape, UnaryOp, ensure, invalid};

fn check_kind(operand: &Shape, allowed: &[ElementKind]) -> Result<()> {
    ensure!(
        allowed.contains(&operand.element.kind()),
        "expected elements of a kind in {allowed:?}, found {}",
        operand.element
    );
    Ok(())
}

pub(super) fn unary(op: UnaryOp, operand: &Shape) -> Result<Shape> {
    use ElementKind::*;
    use UnaryOp::*;
    let allowed: &[ElementKind] = match op {
        Abs | Neg | Sign => &[Signed, Unsigned, Float, Complex],
        Not => &[Bool, Signed, Unsigned],
        Popcount | LeadingZeros => &[Signed, Unsigned],
        Floor | Ceil | RoundEven | RoundAway | IsFinite | Erf => &[Float],
        Sqrt | Rsqrt | Cbrt | Exp | Expm1 | Log | Log1p | Logistic | Tanh | Sin | Cos | Tan | Real | Imag => {
            &[Float, Complex]
        }
    };
    check_kind(operand, allowed)?;
    Ok(operand.with_element(match op {
        Abs | Real | Imag => operand.element.real(),
        IsFinite => ElementType::Bool,
        _ => operand.element,
    }))
}

pub(super) fn binary(op: BinaryOp, [lhs, rhs]: [&Shape; 2]) -> Result<Shape> {
    use BinaryOp::*;
    use ElementKind::{Bool, Float, Signed, Unsigned};
    check_equal("rhs", lhs, rhs)?;
    let allowed: &[ElementKind] = match op {
        Add | Mul | Max | Min => &[Bool, Signed, Unsigned, Float, ElementKind::Complex],
        Sub | Div | Pow => &[Signed, Unsigned, Float, ElementKind::Complex],
        Rem => &[Signed, Unsigned, Float],
        Atan2 => &[Float, ElementKind::Complex],
        And | Or | Xor => &[Bool, Signed, Unsigned],
        Shl | ShrLogical | ShrArithmetic => &[Signed, Unsigned],
        Complex => {
            let element =
                lhs.element.complex().ok_or_else(|| invalid!("expected f32 or f64, found {}", lhs.element))?;
            return Ok(lhs.with_element(element));
        }
    };
    check_kind(lhs, allowed)?;
    Ok(lhs.clone())
}

pub(super) fn select([predicate, on_true, on_false]: [&Shape; 3]) -> Result<Shape> {
    check_equal("predicate", &on_true.with_element(ElementType::Bool), predicate)?;
    check_equal("second choice", on_true, on_false)?;
    Ok(on_true.clone())
}

pub(super) fn bitcast(operand: &Shape, element: ElementType) -> Result<Shape> {
    let (from, to) = (operand.element.bits(), element.bits());
    let mut shape = operand.with_element(element);
    shape.check_limits()?;
    if from.min(to) == 6 && [operand.element, element].contains(&ElementType::U8) {
        return Ok(shape);
    }
    ensure!(from.max(to).is_multiple_of(from.min(to)), "cannot regroup {from} bits as {to}");
    if from > to {
        shape.dims.push(from / to);
    } else if from < to {
        ensure!(shape.dims.pop() == Some(to / from), "expected a last dimension of {} to make {element}", to / from);
    }
    Ok(shape)
}

pub(super) fn recode(operand: &Shape, format: ElementType, [from, to]: [ElementType; 2]) -> Result<Shape> {
    ensure!(matches!(format, ElementType::F16 | ElementType::Bf16), "expected the format f16 or bf16, found {format}");
    check_equal("operand", &operand.with_element(from), operand)?;
    Ok(operand.with_element(to))
}

pub(super) fn dot_add([lhs, rhs, sum]: [&Shape; 3]) -> Result<Shape> {
    check_equal("lhs", &sum.with_element(ElementType::U32), lhs)?;
    check_equal("rhs", lhs, rhs)?;
    check_equal("sum", &lhs.with_element(ElementType::I32), sum)?;
    Ok(sum.clone())
}
