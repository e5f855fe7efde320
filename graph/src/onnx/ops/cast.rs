//! Conversion between element types.

use luffer_hlo::{Builder, ElementType, Result, Value, ensure};

use super::{element_type, like, op, strings};
use crate::helpers::*;
use crate::onnx::tensor::named_element_type;
use crate::{Attribute, Attributes, Context, Halves, Node, OpDefinition, Operand};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("Cast", |cx| cast(cx, target(&cx.attrs)?))
            .halves(Halves::Stored)
            .half_if(gives_half)
            .expansion(strings::cast),
        op("CastLike", |cx| cast(cx, cx.input_element(1)?))
            .shapes(&[1])
            .halves(Halves::Stored)
            .half_if(like::<1>)
            .expansion(strings::cast),
        op("BitCast", bit_cast).halves(Halves::Rounded).half_if(gives_half),
    ]
}

/// Before opset 6, the type went by its name.
pub fn target(attrs: &Attributes) -> Result<ElementType> {
    match attrs.raw("to") {
        Some(Attribute::String(name)) => named_element_type(name),
        _ => element_type(attrs.require("to")?),
    }
}

fn gives_half(node: &Node, _: usize) -> bool {
    target(&node.attrs()) == Ok(ElementType::F16)
}

#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    Nearest,
}

/// What the attributes say of a number that a float of 8 bits does not hold.
#[derive(Clone, Copy)]
pub struct Narrowing {
    saturate: bool,
    rounding: Rounding,
}

impl Narrowing {
    pub fn of(attrs: &Attributes) -> Result<Self> {
        let modes = [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
        Ok(Self { saturate: attrs.or("saturate", true)?, rounding: attrs.choice("round_mode", &modes)? })
    }

    pub fn convert(self, b: &Builder, x: Value, to: ElementType) -> Result<Value> {
        match to {
            ElementType::F8E8M0Fnu => to_power_of_two(b, x, self.rounding, self.saturate),
            _ if to.is_float() && to.bits() == 8 && self.saturate => saturated(b, x, to),
            // The specification leaves floats that are out of range open, and ONNX's reference wraps them.
            _ if to.is_integer() && to.bits() < 8 && b.element(x).is_float() => {
                b.convert(b.convert(x, ElementType::I32)?, to)
            }
            _ => b.convert(x, to),
        }
    }
}

fn cast(cx: &Context, to: ElementType) -> Result<Operand> {
    let narrowing = Narrowing::of(&cx.attrs)?;
    if cx.input_element(0)? == to {
        return cx.operand(0).cloned();
    }
    Ok(Operand::computed(cx, narrowing.convert(cx, cx.input(0)?, to)?))
}

/// Converts to a float type, whose greatest finite value stands for all that is greater.
pub fn saturated(b: &Builder, x: Value, to: ElementType) -> Result<Value> {
    let greatest = to.float_format().map_or(f64::INFINITY, |format| format.decode(format.max_finite()));
    b.convert(clamp(b, widen(b, x)?, -greatest, greatest)?, to)
}

/// Rounds the bits of an f32 to its exponent, which is all that the type holds.
fn to_power_of_two(b: &Builder, x: Value, rounding: Rounding, saturate: bool) -> Result<Value> {
    const ONE: u32 = 1 << 23;
    const NAN: u32 = 0xff;
    let x = b.convert(x, ElementType::F32)?;
    let bits = b.bitcast(b.abs(x)?, ElementType::U32)?;
    // The least power is a subnormal f32, so what rounds to it has a bound of its own.
    let (increment, second_power) = match rounding {
        Rounding::Up => (ONE - 1, ONE / 2 + 1),
        Rounding::Nearest => (ONE / 2, ONE / 4 * 3),
        Rounding::Down => (0, ONE),
    };
    let exponent = b.shr_logical(plus(b, bits, increment)?, number(b, bits, 23)?)?;
    let exponent = keep_where(b, b.ge(bits, number(b, bits, second_power)?)?, exponent)?;
    let (undefined, greatest) = match saturate {
        true => (b.ne(x, x)?, NAN - 1),
        false => (b.lt(bits, number(b, bits, ONE / 2)?)?, NAN),
    };
    let exponent = b.select(undefined, number(b, bits, NAN)?, b.min(exponent, number(b, bits, greatest)?)?)?;
    b.bitcast(b.convert(exponent, ElementType::U8)?, ElementType::F8E8M0Fnu)
}

/// A boolean counts as a byte.
fn bit_cast(cx: &Context) -> Result<Value> {
    let stored = |element| if element == ElementType::Bool { ElementType::U8 } else { element };
    let (from, to) = (cx.input_element(0)?, target(&cx.attrs)?);
    ensure!(stored(from).bits() == stored(to).bits(), "expected types of one width, found {from} and {to}");
    cx.convert(cx.bitcast(cx.convert(cx.input(0)?, stored(from))?, stored(to))?, to)
}
