//! Elementwise ops.

use super::Site;
use crate::{BinaryOp, Direction, ElementType, Op, Result, UnaryOp, Value, compose, ensure, invalid};

fn plain_op(name: &str) -> Option<Op> {
    use {BinaryOp::*, UnaryOp::*};
    Some(match name {
        "add" => Op::Binary(Add),
        "subtract" => Op::Binary(Sub),
        "multiply" => Op::Binary(Mul),
        "divide" => Op::Binary(Div),
        "remainder" => Op::Binary(Rem),
        "power" => Op::Binary(Pow),
        "maximum" => Op::Binary(Max),
        "minimum" => Op::Binary(Min),
        "atan2" => Op::Binary(Atan2),
        "and" => Op::Binary(And),
        "or" => Op::Binary(Or),
        "xor" => Op::Binary(Xor),
        "shift_left" => Op::Binary(Shl),
        "shift_right_logical" => Op::Binary(ShrLogical),
        "shift_right_arithmetic" => Op::Binary(ShrArithmetic),
        "complex" => Op::Binary(Complex),
        "abs" => Op::Unary(Abs),
        "negate" => Op::Unary(Neg),
        "sign" => Op::Unary(Sign),
        "not" => Op::Unary(Not),
        "popcnt" => Op::Unary(Popcount),
        "count_leading_zeros" => Op::Unary(LeadingZeros),
        "floor" => Op::Unary(Floor),
        "ceil" => Op::Unary(Ceil),
        "round_nearest_even" => Op::Unary(RoundEven),
        "round_nearest_afz" => Op::Unary(RoundAway),
        "is_finite" => Op::Unary(IsFinite),
        "sqrt" => Op::Unary(Sqrt),
        "rsqrt" => Op::Unary(Rsqrt),
        "cbrt" => Op::Unary(Cbrt),
        "exponential" => Op::Unary(Exp),
        "exponential_minus_one" => Op::Unary(Expm1),
        "log" => Op::Unary(Log),
        "log_plus_one" => Op::Unary(Log1p),
        "logistic" => Op::Unary(Logistic),
        "tanh" => Op::Unary(Tanh),
        "sine" => Op::Unary(Sin),
        "cosine" => Op::Unary(Cos),
        "tan" => Op::Unary(Tan),
        "real" => Op::Unary(Real),
        "imag" => Op::Unary(Imag),
        _ => return None,
    })
}

impl Site<'_> {
    pub(super) fn elementwise(&self, name: &str) -> Result<Option<Value>> {
        let (b, attributes) = (self.b, self.attributes);
        let result = match name {
            _ if let Some(op) = plain_op(name) => b.apply(op, self.operands),
            "compare" => self.compare(),
            "select" => self.operands().and_then(|[predicate, on_true, on_false]| {
                let predicate =
                    if b.rank(predicate) == 0 { b.broadcast_like(predicate, on_true, &[])? } else { predicate };
                b.apply(Op::Select, &[predicate, on_true, on_false])
            }),
            "clamp" => self.operands().and_then(|[low, x, high]| b.clamp(low, x, high)),
            "convert" | "uniform_quantize" | "uniform_dequantize" => {
                b.convert(self.operands::<1>()?[0], self.result_element()?)
            }
            "reduce_precision" => {
                let bits = |name| attributes.size(name, None).map(|bits| bits.min(64) as u32);
                let op = Op::ReducePrecision {
                    exponent_bits: bits("exponent_bits")?,
                    mantissa_bits: bits("mantissa_bits")?,
                };
                b.apply(op, self.operands)
            }
            "fma" => self.operands().and_then(|[x, y, z]| compose::multiply_add(b, x, y, z)),
            "exp2" => compose::exp2(b, self.operands::<1>()?[0]),
            "log2" => compose::log2(b, self.operands::<1>()?[0]),
            _ => return Ok(None),
        };
        result.map(Some)
    }

    fn compare(&self) -> Result<Value> {
        let name = self.attributes.word("comparison_direction", None)?;
        let direction = Direction::ALL.iter().copied().find(|direction| direction.name().eq_ignore_ascii_case(name));
        let direction = direction.ok_or_else(|| invalid!("expected a comparison direction, found {name}"))?;
        let element = self.b.element(self.operand(0)?);
        let kind = self.attributes.word("compare_type", Some("NOTYPE"))?;
        let fits = match kind {
            "NOTYPE" => true,
            "SIGNED" => element.is_signed(),
            "UNSIGNED" => element.is_unsigned() || element == ElementType::Bool,
            "FLOAT" | "TOTALORDER" => element.real().is_float(),
            _ => false,
        };
        ensure!(fits, "cannot compare {element} as {kind}");
        self.b.apply(Op::Compare { direction, total_order: kind == "TOTALORDER" }, self.operands)
    }
}
