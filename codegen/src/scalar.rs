//! HLO's elementwise ops in the kernel IR, on scalars and vectors alike.
//!
//! An integer narrower than 32 bits lives in an `I32` lane, extended as its sign says.

use luffer_hlo::{BinaryOp, Computation, Direction, ElementType, Op, Packing, Result, Tensor, UnaryOp, unsupported};
use smallvec::SmallVec;

use crate::kernel::{Access, Binary, Builder, Condition, Lane, Memory, Type, Unary, Value, math};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarOp {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Direction),
    Select,
    Convert,
    /// Between types of one width.
    Bitcast,
    /// `a * b + c`, rounded once or twice.
    MulAdd,
    Decode(ElementType),
    Encode(ElementType),
    DotAdd(Packing),
}

impl ScalarOp {
    pub fn of(op: &Op) -> Option<Self> {
        Some(match *op {
            Op::Unary(op) => Self::Unary(op),
            Op::Binary(op) => Self::Binary(op),
            Op::Compare { direction, .. } => Self::Compare(direction),
            Op::Select => Self::Select,
            Op::Convert(_) => Self::Convert,
            Op::Bitcast(_) => Self::Bitcast,
            Op::Decode(format) => Self::Decode(format),
            Op::Encode(format) => Self::Encode(format),
            Op::DotAdd(packing) => Self::DotAdd(packing),
            _ => return None,
        })
    }

    /// Roughly how many instructions it takes on a vector of `element`.
    pub fn cost(self, element: ElementType) -> usize {
        use {BinaryOp::*, UnaryOp::*};
        let instructions = match self {
            Self::Unary(Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Logistic | Tanh | Erf) | Self::Binary(Div) => 20,
            Self::Unary(Sin | Cos | Tan | Cbrt | Popcount | LeadingZeros) | Self::Binary(Rem | Pow | Atan2) => 50,
            Self::Encode(_) => 4,
            _ => 1,
        };
        instructions * element.bytes().div_ceil(4)
    }
}

/// Whether generated code computes on the type. It only moves the bytes of the others.
pub fn is_native(element: ElementType) -> bool {
    use ElementType::*;
    matches!(element, Bool | F32 | F64) || element.is_integer() && element.bits() >= 8
}

pub fn lane(element: ElementType) -> Lane {
    match element {
        ElementType::Bool => Lane::Bool,
        ElementType::F32 => Lane::F32,
        ElementType::F64 => Lane::F64,
        ElementType::I64 | ElementType::U64 => Lane::I64,
        _ => Lane::I32,
    }
}

fn memory(element: ElementType) -> Memory {
    match (element.bytes(), element.is_signed()) {
        (1, true) => Memory::I8,
        (1, false) => Memory::U8,
        (2, true) => Memory::I16,
        (2, false) => Memory::U16,
        _ => Memory::Whole,
    }
}

/// The bits of a tensor's element, as its lane holds them.
pub fn bits(tensor: &Tensor, position: usize) -> u64 {
    let size = tensor.element().bytes().min(8);
    let mut bytes = [0; 8];
    bytes[..size].copy_from_slice(&tensor.bytes()[position * size..][..size]);
    let bits = u64::from_le_bytes(bytes);
    let unused = 64 - 8 * size;
    if tensor.element().is_signed() { ((bits << unused) as i64 >> unused) as u64 } else { bits }
}

/// Reads an element, or a vector of them, as [`Builder::load`] does. The element decides `access.memory`.
pub fn load(b: &Builder, element: ElementType, vector: bool, access: Access) -> Value {
    read(b, element, vector, access, Builder::load)
}

/// The same, as [`Builder::load_in_order`] does.
pub fn load_in_order(b: &Builder, element: ElementType, vector: bool, access: Access) -> Value {
    read(b, element, vector, access, Builder::load_in_order)
}

fn read(
    b: &Builder,
    element: ElementType,
    vector: bool,
    access: Access,
    load: fn(&Builder, Type, Access) -> Value,
) -> Value {
    let stored = if element == ElementType::Bool { ElementType::U8 } else { element };
    let value = load(b, Type { lane: lane(stored), vector }, Access { memory: memory(element), ..access });
    convert(b, value, stored, element)
}

pub fn store(b: &Builder, element: ElementType, access: Access, value: Value) {
    let stored = if element == ElementType::Bool { ElementType::U8 } else { element };
    b.store(Access { memory: memory(element), ..access }, convert(b, value, element, stored));
}

/// What [`interpret`] computes with.
pub trait Scalars {
    type Value: Copy;

    fn constant(&mut self, element: ElementType, bits: u64) -> Self::Value;

    /// `from` is the type of the last operand.
    fn apply(&mut self, op: ScalarOp, from: ElementType, to: ElementType, operands: &[Self::Value]) -> Self::Value;
}

/// Runs a region whose values all have one element, such as a reducer or a comparator.
pub fn interpret<S: Scalars>(scalars: &mut S, region: &Computation, arguments: &[S::Value]) -> Result<Vec<S::Value>> {
    let values = interpret_all(scalars, region, arguments)?;
    Ok(region.results().iter().map(|result| values[result.index()]).collect())
}

/// The same, giving every value of the region.
pub fn interpret_all<S: Scalars>(
    scalars: &mut S,
    region: &Computation,
    arguments: &[S::Value],
) -> Result<Vec<S::Value>> {
    let mut values = arguments.to_vec();
    for instruction in region.instructions() {
        let operands: SmallVec<[_; 4]> = instruction.operands.iter().map(|operand| values[operand.index()]).collect();
        let mut shapes = instruction.operands.iter().chain(&instruction.results).map(|&value| region.shape(value));
        let is_scalar = shapes.all(|shape| shape.count() == 1 && is_native(shape.element));
        let element = |values: &[luffer_hlo::Value]| region.shape(values[values.len() - 1]).element;
        match (&instruction.op, ScalarOp::of(&instruction.op)) {
            (_, Some(op)) if is_scalar => {
                values.push(scalars.apply(op, element(&instruction.operands), element(&instruction.results), &operands))
            }
            (Op::Constant(tensor), _) if is_scalar => values.push(scalars.constant(tensor.element(), bits(tensor, 0))),
            (Op::Reshape(_) | Op::Broadcast { .. } | Op::Transpose(_) | Op::Barrier, _) if is_scalar => {
                values.extend(operands)
            }
            (Op::Case(branches), _) if is_scalar => {
                let (last, others) = branches.split_last().expect("a case has a branch");
                let mut results = interpret(scalars, last, &operands[1..])?;
                for (number, branch) in others.iter().enumerate() {
                    let number = scalars.constant(ElementType::I32, number as u64);
                    let index = operands[0];
                    let equal = ScalarOp::Compare(Direction::Eq);
                    let taken = scalars.apply(equal, ElementType::I32, ElementType::Bool, &[index, number]);
                    let found = interpret(scalars, branch, &operands[1..])?;
                    for ((result, found), shape) in results.iter_mut().zip(found).zip(branch.result_shapes()) {
                        *result =
                            scalars.apply(ScalarOp::Select, shape.element, shape.element, &[taken, found, *result]);
                    }
                }
                values.extend(results);
            }
            (op, _) => {
                return Err(unsupported!(
                    "`{}` in a reducer or comparator, which compiles only if it is elementwise on scalars",
                    op.name()
                ));
            }
        }
    }
    Ok(values)
}

impl Scalars for &Builder {
    type Value = Value;

    fn constant(&mut self, element: ElementType, bits: u64) -> Value {
        Builder::constant(self, lane(element).scalar(), bits)
    }

    fn apply(&mut self, op: ScalarOp, from: ElementType, to: ElementType, operands: &[Value]) -> Value {
        apply(self, op, from, to, operands)
    }
}

pub fn apply_region(mut b: &Builder, region: &Computation, arguments: &[Value]) -> Result<Vec<Value>> {
    interpret(&mut b, region, arguments)
}

/// `from` is the type of the last operand, and `to` that of the result.
pub fn apply(b: &Builder, op: ScalarOp, from: ElementType, to: ElementType, operands: &[Value]) -> Value {
    let x = operands[0];
    match op {
        ScalarOp::Unary(op) if from.is_float() => float_unary(b, op, x),
        ScalarOp::Unary(op) => integer_unary(b, op, from, x),
        ScalarOp::Binary(op) if from.is_float() => float_binary(b, op, x, operands[1]),
        ScalarOp::Binary(op) => integer_binary(b, op, from, x, operands[1]),
        ScalarOp::Compare(direction) => compare(b, direction, from, x, operands[1]),
        ScalarOp::Select => b.select(x, operands[1], operands[2]),
        ScalarOp::Convert => convert(b, x, from, to),
        ScalarOp::Bitcast => wrap(b, to, b.bitcast(x, lane(to))),
        ScalarOp::Decode(ElementType::F16) => b.widen_f16(x),
        ScalarOp::Encode(ElementType::F16) => b.narrow_to_f16(x),
        ScalarOp::Decode(_) => b.widen_bf16(x),
        ScalarOp::Encode(_) => b.narrow_to_bf16(x),
        ScalarOp::DotAdd(packing) => {
            let [x, y, sum] = [0, 1, 2].map(|position| b.splat(operands[position]));
            let total = b.dot_add(packing, x, y, sum);
            if operands.iter().any(|&operand| b.ty(operand).vector) { total } else { b.extract(total, 0) }
        }
        ScalarOp::MulAdd => wrap(b, to, b.mul_add(x, operands[1], operands[2])),
    }
}

/// The instruction of a commutative and associative op, up to rounding and [`wrap`].
pub fn combiner(op: BinaryOp, element: ElementType) -> Option<Binary> {
    Some(match (op, element) {
        (BinaryOp::Or, _) | (BinaryOp::Add | BinaryOp::Max, ElementType::Bool) => Binary::Or,
        (BinaryOp::And, _) | (BinaryOp::Mul | BinaryOp::Min, ElementType::Bool) => Binary::And,
        (BinaryOp::Xor, _) => Binary::Xor,
        (BinaryOp::Add, _) => Binary::Add,
        (BinaryOp::Mul, _) => Binary::Mul,
        (BinaryOp::Max, ElementType::U32 | ElementType::U64) => Binary::MaxUnsigned,
        (BinaryOp::Min, ElementType::U32 | ElementType::U64) => Binary::MinUnsigned,
        (BinaryOp::Max, _) => Binary::Max,
        (BinaryOp::Min, _) => Binary::Min,
        _ => return None,
    })
}

/// The value that a [`combiner`] leaves every other unchanged with.
pub fn identity(b: &Builder, combiner: Binary, element: ElementType) -> Value {
    let zero = b.constant(lane(element).scalar(), 0);
    match (combiner, element.integer_range()) {
        (Binary::Add, None) => b.float(zero, -0.0),
        (Binary::Mul, None) => b.float(zero, 1.0),
        (Binary::Max, None) => b.float(zero, f64::NEG_INFINITY),
        (Binary::Min, None) => b.float(zero, f64::INFINITY),
        (Binary::Mul, _) => b.integer(zero, 1),
        (Binary::And, _) => b.integer(zero, -1),
        (Binary::Max, Some((least, _))) => b.integer(zero, least as i64),
        (Binary::Min | Binary::MinUnsigned, Some((_, greatest))) => b.integer(zero, greatest as i64),
        _ => zero,
    }
}

/// Brings a lane back into the range of a narrow integer type.
pub fn wrap(b: &Builder, element: ElementType, x: Value) -> Value {
    match element.bits() as i64 {
        bits @ (8 | 16) if element.is_signed() => {
            b.shr_arithmetic(b.shl(x, b.integer(x, 32 - bits)), b.integer(x, 32 - bits))
        }
        8 | 16 => zero_extend(b, element, x),
        _ => x,
    }
}

fn zero_extend(b: &Builder, element: ElementType, x: Value) -> Value {
    if element.bits() < 32 { b.and(x, b.integer(x, (1 << element.bits()) - 1)) } else { x }
}

fn float_unary(b: &Builder, op: UnaryOp, x: Value) -> Value {
    match op {
        UnaryOp::Abs => b.unary(Unary::Abs, x),
        UnaryOp::Neg => b.unary(Unary::Neg, x),
        UnaryOp::Floor => b.unary(Unary::Floor, x),
        UnaryOp::Ceil => b.unary(Unary::Ceil, x),
        UnaryOp::RoundEven => b.unary(Unary::RoundEven, x),
        UnaryOp::Sqrt => b.unary(Unary::Sqrt, x),
        UnaryOp::Sign => {
            let unit = b.or(b.and(x, b.float(x, -0.0)), b.float(x, 1.0));
            b.select(b.compare(Condition::Lt, b.float(x, 0.0), b.unary(Unary::Abs, x)), unit, x)
        }
        UnaryOp::IsFinite => b.compare(Condition::Lt, b.unary(Unary::Abs, x), b.float(x, f64::INFINITY)),
        UnaryOp::Rsqrt => math::rsqrt(b, x),
        UnaryOp::Cbrt => math::cbrt(b, x),
        UnaryOp::Exp => math::exp(b, x),
        UnaryOp::Expm1 => math::expm1(b, x),
        UnaryOp::Log => math::log(b, x),
        UnaryOp::Log1p => math::log1p(b, x),
        UnaryOp::Logistic => math::logistic(b, x),
        UnaryOp::Tanh => math::tanh(b, x),
        UnaryOp::Sin => math::sin(b, x),
        UnaryOp::Cos => math::cos(b, x),
        UnaryOp::Tan => math::tan(b, x),
        UnaryOp::Erf => math::erf(b, x),
        UnaryOp::Not
        | UnaryOp::Popcount
        | UnaryOp::LeadingZeros
        | UnaryOp::RoundAway
        | UnaryOp::Real
        | UnaryOp::Imag => {
            unreachable!("shape inference and expansion leave no `{}` of floats", op.name())
        }
    }
}

fn integer_unary(b: &Builder, op: UnaryOp, element: ElementType, x: Value) -> Value {
    let count = |op| b.lane_by_lane([zero_extend(b, element, x)], |[x]| b.unary(op, x));
    match op {
        UnaryOp::Not => wrap(b, element, b.unary(Unary::Not, x)),
        UnaryOp::Neg => wrap(b, element, b.unary(Unary::Neg, x)),
        UnaryOp::Abs if element.is_signed() => wrap(b, element, b.max(x, b.unary(Unary::Neg, x))),
        UnaryOp::Abs => x,
        UnaryOp::Sign if element.is_signed() => b.max(b.min(x, b.integer(x, 1)), b.integer(x, -1)),
        UnaryOp::Sign => b.binary(Binary::MinUnsigned, x, b.integer(x, 1)),
        UnaryOp::Popcount => count(Unary::Popcount),
        UnaryOp::LeadingZeros => b.sub(count(Unary::LeadingZeros), b.integer(x, (32 - element.bits() as i64).max(0))),
        _ => unreachable!("shape inference leaves no `{}` of integers", op.name()),
    }
}

fn float_binary(b: &Builder, op: BinaryOp, x: Value, y: Value) -> Value {
    match op {
        BinaryOp::Add => b.add(x, y),
        BinaryOp::Sub => b.sub(x, y),
        BinaryOp::Mul => b.mul(x, y),
        BinaryOp::Div => b.div(x, y),
        BinaryOp::Max => extremum(b, Binary::Max, Binary::PickGreater, x, y),
        BinaryOp::Min => extremum(b, Binary::Min, Binary::PickLess, x, y),
        BinaryOp::Rem => math::rem(b, x, y),
        BinaryOp::Pow => math::pow(b, x, y),
        BinaryOp::Atan2 => math::atan2(b, x, y),
        _ => unreachable!("shape inference and expansion leave no `{}` of floats", op.name()),
    }
}

/// Against a known bound, a plain pick already lets NaN through.
fn extremum(b: &Builder, exact: Binary, pick: Binary, x: Value, y: Value) -> Value {
    let (x, bound) = if b.as_constant(x).is_some() { (y, x) } else { (x, y) };
    let known = b.as_constant(bound).map(|bits| match b.ty(bound).lane {
        Lane::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    });
    match known {
        Some(known) if known.abs() > 0.0 => b.binary(pick, bound, x),
        // Adding +0 turns -0 into +0, and changes nothing else.
        Some(known) if known.to_bits() == 0 && exact == Binary::Max => b.add(b.binary(pick, bound, x), bound),
        _ => b.binary(exact, x, bound),
    }
}

fn integer_binary(b: &Builder, op: BinaryOp, element: ElementType, x: Value, y: Value) -> Value {
    let shift = |op, x| {
        let in_range = b.compare(Condition::LtUnsigned, y, b.integer(y, element.bits() as i64));
        let count = b.and(y, b.integer(y, element.bits() as i64 - 1));
        wrap(b, element, b.select(in_range, b.binary(op, x, count), b.integer(x, 0)))
    };
    match (op, combiner(op, element)) {
        (BinaryOp::Add | BinaryOp::Mul, Some(combiner)) => wrap(b, element, b.binary(combiner, x, y)),
        (_, Some(combiner)) => b.binary(combiner, x, y),
        (BinaryOp::Sub, _) => wrap(b, element, b.sub(x, y)),
        (BinaryOp::Div, _) => wrap(b, element, divide(b, element, x, y)),
        (BinaryOp::Rem, _) => b.sub(x, b.mul(divide(b, element, x, y), y)),
        (BinaryOp::Shl, _) => shift(Binary::Shl, x),
        (BinaryOp::ShrLogical, _) => shift(Binary::ShrLogical, zero_extend(b, element, x)),
        (BinaryOp::ShrArithmetic, _) => {
            let signed = ElementType::integer(true, element.bits()).expect("each width has a signed type");
            let most = b.integer(y, element.bits() as i64 - 1);
            let count = b.select(b.compare(Condition::LtUnsigned, y, most), y, most);
            wrap(b, element, b.shr_arithmetic(wrap(b, signed, x), count))
        }
        _ => unreachable!("shape inference and expansion leave no `{}` of integers", op.name()),
    }
}

/// Division by zero gives all ones, and `MIN / -1` wraps.
fn divide(b: &Builder, element: ElementType, x: Value, y: Value) -> Value {
    let signed = element.is_signed() || element.bits() < 32;
    if let (false, Some(divisor @ 1..)) = (element.is_signed(), b.as_constant(y))
        && divisor.is_power_of_two()
    {
        return b.shr_logical(x, b.integer(x, divisor.trailing_zeros().into()));
    }
    let equals = |value| b.compare(Condition::Eq, y, b.integer(y, value));
    let by_zero = equals(0);
    let negates = if signed { equals(-1) } else { b.boolean(false) };
    let divisor = b.select(b.or(by_zero, negates), b.integer(y, 1), y);
    let quotient = if element.bits() <= 32 && (b.ty(x).vector || b.ty(y).vector) {
        // An f64 quotient of 32-bit integers truncates to the exact one.
        let [x, divisor] = [x, divisor].map(|value| b.convert(value, Lane::F64, signed));
        b.convert(b.div(x, divisor), Lane::I32, signed)
    } else {
        let op = if signed { Binary::Div } else { Binary::DivUnsigned };
        b.lane_by_lane([x, divisor], |[x, divisor]| b.binary(op, x, divisor))
    };
    b.select(by_zero, b.integer(x, -1), b.select(negates, b.unary(Unary::Neg, x), quotient))
}

fn compare(b: &Builder, direction: Direction, element: ElementType, x: Value, y: Value) -> Value {
    let [x, y] = match element {
        ElementType::Bool => [x, y].map(|value| convert(b, value, element, ElementType::I32)),
        _ => [x, y],
    };
    let (less, at_most) = match element {
        ElementType::U32 | ElementType::U64 => (Condition::LtUnsigned, Condition::LeUnsigned),
        _ => (Condition::Lt, Condition::Le),
    };
    match direction {
        Direction::Eq => b.compare(Condition::Eq, x, y),
        Direction::Ne => b.compare(Condition::Ne, x, y),
        Direction::Lt => b.compare(less, x, y),
        Direction::Le => b.compare(at_most, x, y),
        Direction::Gt => b.compare(less, y, x),
        Direction::Ge => b.compare(at_most, y, x),
    }
}

pub fn convert(b: &Builder, x: Value, from: ElementType, to: ElementType) -> Value {
    let zero = |element| b.constant(lane(element).scalar(), 0);
    match to.integer_range() {
        _ if from == to => x,
        _ if to == ElementType::Bool => b.compare(Condition::Ne, x, zero(from)),
        None if from == ElementType::Bool => b.select(x, b.float(zero(to), 1.0), zero(to)),
        Some(_) if from == ElementType::Bool => b.select(x, b.integer(zero(to), 1), zero(to)),
        None => b.convert(x, lane(to), from.is_signed() || from.bits() < 32),
        Some((least, greatest)) if from.is_float() && to.bits() < 32 => {
            // A pick takes its second operand for NaN.
            let x = if least == 0 { x } else { b.select(b.compare(Condition::Eq, x, x), x, zero(from)) };
            let raised = b.binary(Binary::PickGreater, x, b.float(x, least as f64));
            b.convert(b.binary(Binary::PickLess, raised, b.float(x, greatest as f64)), Lane::I32, true)
        }
        Some((least, greatest)) if from.is_float() => {
            // Both bounds are zero or a power of two, so exact.
            let low = b.float(x, least as f64);
            let limit = b.float(x, (greatest + 1) as f64);
            let inside = b.and(b.compare(Condition::Lt, low, x), b.compare(Condition::Lt, x, limit));
            let truncated = b.convert(b.select(inside, x, zero(from)), lane(to), to.is_signed() || to.bits() < 32);
            let capped = b.select(b.compare(Condition::Le, limit, x), b.integer(zero(to), greatest as i64), truncated);
            b.select(b.compare(Condition::Le, x, low), b.integer(zero(to), least as i64), capped)
        }
        Some((least, greatest)) => {
            let moved = b.convert(x, lane(to), from.is_signed());
            let fits = from.integer_range().is_some_and(|from| least <= from.0 && from.1 <= greatest);
            if fits { moved } else { wrap(b, to, moved) }
        }
    }
}
