//! The loop IR as text, for people.

use std::fmt::{self, Display, Formatter};

use super::*;

struct In<'a, T>(&'a Nest, &'a T);

impl Display for Id {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.0)
    }
}

impl Display for In<'_, Index> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(nest, index) = self;
        for (place, &(atom, factor)) in index.terms.iter().enumerate() {
            f.write_str(if place == 0 { "" } else { " + " })?;
            if factor != 1 {
                write!(f, "{factor}*")?;
            }
            match nest[atom].expr {
                Expr::Axis(axis) => write!(f, "i{axis}")?,
                _ => write!(f, "{atom}")?,
            }
        }
        match index.constant {
            constant if index.terms.is_empty() => write!(f, "{constant}"),
            0 => Ok(()),
            constant => write!(f, " + {constant}"),
        }
    }
}

impl Display for In<'_, Access> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(nest, access) = self;
        write!(f, "b{}[{}]", access.slot, In(nest, &access.at))?;
        access.guard.map_or(Ok(()), |guard| write!(f, " if {guard}"))
    }
}

impl Display for Nest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("nest")?;
        for (number, axis) in self.axes.iter().enumerate() {
            let role = match axis.role {
                Role::Parallel => "parallel",
                Role::Reduction => "reduction",
                Role::Block => "block",
            };
            write!(f, "{} {role} i{number}<{}", if number == 0 { "" } else { "," }, axis.extent)?;
        }
        for Limit { index, size } in &self.domain {
            write!(f, ", where {} < {size}", In(self, index))?;
        }
        for (id, node) in self.ids().zip(&self.nodes).filter(|(_, node)| !matches!(node.expr, Expr::Axis(_))) {
            write!(f, "\n  {id}: {} = ", node.element)?;
            match &node.expr {
                Expr::Quotient(index, divisor) => write!(f, "({}) / {divisor}", In(self, index)),
                Expr::Remainder(index, divisor) => write!(f, "({}) % {divisor}", In(self, index)),
                Expr::Clamped(value, low, high) => write!(f, "clamp {value} to {low}..={high}"),
                Expr::Size(size) => write!(f, "{size}"),
                Expr::Scaled(index, size) => write!(f, "({}) * ({size})", In(self, index)),
                Expr::SizedQuotient(index, size, _) => write!(f, "({}) / ({size})", In(self, index)),
                Expr::SizedRemainder(index, size) => write!(f, "({}) % ({size})", In(self, index)),
                Expr::Constant(bits) => write!(f, "{bits:#x}"),
                Expr::Number(index) => write!(f, "{}", In(self, index)),
                Expr::Within(index, limit) => write!(f, "0 <= {} < {limit}", In(self, index)),
                Expr::Load(access) => write!(f, "{}", In(self, access)),
                Expr::Apply(op, operands) => {
                    write!(f, "{op}").and_then(|()| operands.iter().try_for_each(|id| write!(f, " {id}")))
                }
                Expr::Running(number) => write!(f, "running a{number}"),
                Expr::Total(number) => write!(f, "total a{number}"),
                Expr::Axis(axis) => write!(f, "i{axis}"),
            }?;
        }
        for (number, Accumulator { initial, next }) in self.accumulators.iter().enumerate() {
            write!(f, "\n  a{number} starts as {initial}, becomes {next}")?;
        }
        for store in &self.stores {
            let when = if store.stepwise { " at each step" } else { "" };
            write!(f, "\n  {} = {}{when}", In(self, &store.to), store.value)?;
        }
        Ok(())
    }
}

impl Display for ScalarOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(direction) => direction.name(),
            Self::Select => "select",
            Self::Convert => "convert",
            Self::Bitcast => "bitcast",
            Self::MulAdd => "mul_add",
            Self::Decode(format) => return write!(f, "decode.{format}"),
            Self::Encode(format) => return write!(f, "encode.{format}"),
            Self::DotAdd(packing) => return write!(f, "dot_add.{}", packing.name()),
        })
    }
}
