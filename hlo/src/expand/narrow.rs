//! Narrow floats and 2- and 4-bit integers, kept in whole bytes and computed in f32 or 8-bit integers.

use smallvec::{SmallVec, smallvec};

use super::elementwise::reduce_precision;
use super::narrow_float;
use super::retype::{Encoding, Form, Retyper};
use crate::ElementType::{self, F4E2M1Fn, F16, F32, I8, I32, I64, U4, U8};
use crate::float_format::format_of;
use crate::{BinaryOp, Builder, Instruction, NonFinite, Op, Result, Term, UnaryOp, Value, Values};

pub(super) struct Widened;

fn is_narrow(element: ElementType) -> bool {
    element.is_narrow_float() || element.is_integer() && element.bits() < 8
}

fn holder(element: ElementType, form: Form) -> ElementType {
    match form {
        _ if !is_narrow(element) => element,
        _ if element.is_signed() => I8,
        Form::Working if element.is_float() => F32,
        _ => narrow_float::storage(element),
    }
}

impl Encoding for Widened {
    fn replaces(&self, element: ElementType) -> bool {
        is_narrow(element)
    }

    fn parts(&self, element: ElementType, form: Form) -> SmallVec<[ElementType; 2]> {
        smallvec![holder(element, form)]
    }

    fn step(&self, b: &Builder, element: ElementType, forms: [Form; 2], parts: &[Value]) -> Result<Values> {
        let (x, stored) = (b.term(parts[0]), holder(element, Form::Stored));
        let result = match forms {
            [Form::Original, _] if element == F4E2M1Fn => x.bitcast(U4).convert(stored),
            [_, Form::Original] if element == F4E2M1Fn => x.convert(U4).bitcast(element),
            [Form::Original, _] if element.is_float() => x.bitcast(stored),
            [_, Form::Original] if element.is_float() => x.bitcast(element),
            [Form::Original, _] => x.convert(stored),
            [_, Form::Original] => x.convert(element),
            _ if element.is_integer() => x,
            [_, Form::Working] => narrow_float::decode(x, element),
            _ if let Some(bits) = undecoded(b, parts[0], element) => b.term(bits),
            _ => narrow_float::encode(x, element),
        };
        Ok(smallvec![result.value()?])
    }

    fn lower(&self, retyper: &mut Retyper, instruction: &Instruction) -> Result<()> {
        let Instruction { op, operands, results, .. } = instruction;
        let (form, result) = match op {
            Op::Constant(tensor) => {
                let stored = tensor.shape().with_element(holder(tensor.element(), Form::Stored));
                (Form::Stored, retyper.b.constant(tensor.reinterpret(stored)?)?)
            }
            Op::Bitcast(to) => (Form::Stored, reinterpret(retyper, operands[0], *to)?),
            Op::Reduce { reducer, .. } | Op::ReduceWindow { reducer, .. } | Op::Cumulative { reducer, .. }
                if matches!(reducer.as_binary(), Some(BinaryOp::Add | BinaryOp::Mul)) =>
            {
                (Form::Working, compute(retyper, instruction)?)
            }
            Op::Iota { .. } | Op::Dot { .. } | Op::Convolution(_) => (Form::Working, compute(retyper, instruction)?),
            _ if op.is_elementwise() && *op != Op::Select => (Form::Working, compute(retyper, instruction)?),
            _ => return retyper.forward(instruction, form_to_move(retyper, instruction)),
        };
        retyper.set_all(results, form, &[result]);
        Ok(())
    }
}

/// The bits that a value has just been decoded from.
fn undecoded(b: &Builder, x: Value, element: ElementType) -> Option<Value> {
    b.so_far().definition(x).filter(|it| it.op == Op::Decode(element)).map(|it| it.operands[0])
}

/// An operand in the working form, for an op that need not keep the bits of a NaN.
fn for_arithmetic(retyper: &mut Retyper, operand: Value) -> Result<Value> {
    if retyper.element(operand) != F16 || retyper.is_only_working(operand) {
        return retyper.single(operand, Form::Working);
    }
    narrow_float::decode_quietly(retyper.b.term(retyper.single(operand, Form::Stored)?), F16).value()
}

/// The form in which an op that does no arithmetic of its own takes and gives its values.
fn form_to_move(retyper: &Retyper, instruction: &Instruction) -> Form {
    let computed = |&value: &Value| is_narrow(retyper.element(value)) && retyper.is_only_working(value);
    match instruction.op {
        Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::SelectAndScatter { .. } | Op::Cumulative { .. } => {
            Form::Working
        }
        Op::Sort { .. } | Op::TopK(_) | Op::Broadcast { .. } => Form::Working,
        Op::Select
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Reverse(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Mask { .. }
            if instruction.operands.iter().any(computed) =>
        {
            Form::Working
        }
        _ => Form::Stored,
    }
}

/// A bitcast. Those that pack or unpack parts of bytes are gone by now.
fn reinterpret(retyper: &mut Retyper, operand: Value, to: ElementType) -> Result<Value> {
    let x = retyper.b.term(retyper.single(operand, Form::Stored)?).bitcast(holder(to, Form::Stored));
    if to.bits() < 8 { wrap(x, to.bits()) } else { x }.value()
}

/// Runs the op in wide types, and rounds or wraps its result.
fn compute(retyper: &mut Retyper, instruction: &Instruction) -> Result<Value> {
    let (b, to) = (retyper.b, retyper.element(instruction.result()));
    let mut op = instruction.op.clone();
    let keeps_bits =
        is_exact(&op, to) || matches!(op, Op::Compare { total_order: true, .. } | Op::ReducePrecision { .. });
    let working = |&x: &Value| if keeps_bits { retyper.single(x, Form::Working) } else { for_arithmetic(retyper, x) };
    let mut operands = instruction.operands.iter().map(working).collect::<Result<Values>>()?;
    let from = instruction.operands.first().map_or(to, |&operand| retyper.element(operand));
    let wide = holder(to, Form::Working);
    if matches!(op, Op::Dot { .. } | Op::Convolution(_)) {
        for (operand, &old) in operands.iter_mut().zip(&instruction.operands) {
            if is_narrow(to) && retyper.element(old) != to {
                *operand = convert(b.term(*operand), to).value()?;
            }
        }
    }
    match &mut op {
        Op::Iota { shape, dimension } => {
            shape.element = if shape.dims[*dimension] > i32::MAX as usize { I64 } else { I32 }
        }
        Op::Dot { element, .. } => *element = wide,
        Op::Convolution(convolution) => convolution.element = wide,
        Op::Reduce { reducer, .. } | Op::ReduceWindow { reducer, .. } | Op::Cumulative { reducer, .. } => {
            *reducer = Builder::reducer(reducer.as_binary().expect("only plain reducers are computed wide"), wide)?
        }
        _ => {}
    }
    let result = match op {
        Op::Convert(_) => b.term(operands[0]),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            reduce_precision(b.term(operands[0]), format_of(from), exponent_bits, mantissa_bits)
        }
        Op::Unary(op @ (UnaryOp::Popcount | UnaryOp::LeadingZeros)) => {
            let count = extend(b.term(operands[0]), from.bits(), false).unary(op);
            if op == UnaryOp::Popcount { count } else { count - (8 - from.bits() as i64) }
        }
        Op::Binary(op @ (BinaryOp::ShrLogical | BinaryOp::ShrArithmetic)) => {
            extend(b.term(operands[0]), from.bits(), op == BinaryOp::ShrArithmetic).binary(op, operands[1])
        }
        _ if is_exact(&op, to) => return b.apply(op, &operands),
        _ => b.term(b.apply(op, &operands)?),
    };
    convert(result, to).value()
}

/// Whether the op gives values of the type when it takes them.
fn is_exact(op: &Op, element: ElementType) -> bool {
    let symmetric = element.float_format().is_some_and(|f| f.signed && f.non_finite != NonFinite::NanNegativeZero);
    match op {
        Op::Unary(UnaryOp::Abs | UnaryOp::Neg) | Op::Binary(BinaryOp::Max | BinaryOp::Min) if symmetric => true,
        Op::Binary(BinaryOp::Max | BinaryOp::Min | BinaryOp::And | BinaryOp::Or | BinaryOp::Xor) => {
            element.is_integer()
        }
        _ => false,
    }
}

/// As `Convert`, from a wide type to the working form of any real type.
fn convert(x: Term, to: ElementType) -> Term {
    let wide = holder(to, Form::Working);
    match to.integer_range() {
        _ if !is_narrow(to) => x.convert(to),
        None => narrow_float::round(x, to),
        Some((least, greatest)) if x.element().is_float() => x.convert(wide).max(least as i64).min(greatest as i64),
        Some(_) => wrap(x.convert(wide), to.bits()),
    }
}

fn wrap(x: Term, bits: usize) -> Term {
    extend(x, bits, x.element() != U8)
}

/// Fills a byte from its low bits.
fn extend(x: Term, bits: usize, signed: bool) -> Term {
    let (mask, sign) = ((1 << bits) - 1, 1 << (bits - 1));
    if signed { ((x & mask) ^ sign) - sign } else { x & mask }
}
