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
            write!(f, " i{number}<{} ({:?})", axis.extent, axis.role)?;
        }
        for (id, node) in self.ids().zip(&self.nodes).filter(|(_, node)| !matches!(node.expr, Expr::Axis(_))) {
            write!(f, "\n  {id}: {} = ", node.element)?;
            match &node.expr {
                Expr::Quotient(index, divisor) => write!(f, "({}) / {divisor}", In(self, index)),
                Expr::Remainder(index, divisor) => write!(f, "({}) % {divisor}", In(self, index)),
                Expr::Clamped(value, low, high) => write!(f, "clamp {value} to {low}..={high}"),
                Expr::Constant(bits) => write!(f, "{bits:#x}"),
                Expr::Number(index) => write!(f, "{}", In(self, index)),
                Expr::Within(index, limit) => write!(f, "0 <= {} < {limit}", In(self, index)),
                Expr::Load(access) => write!(f, "{}", In(self, access)),
                Expr::Apply(op, operands) => {
                    write!(f, "{op:?}").and_then(|()| operands.iter().try_for_each(|id| write!(f, " {id}")))
                }
                other => write!(f, "{other:?}"),
            }?;
        }
        for Accumulator { initial, next } in &self.accumulators {
            write!(f, "\n  fold from {initial} by {next}")?;
        }
        self.stores.iter().try_for_each(|store| write!(f, "\n  {} = {}", In(self, &store.to), store.value))
    }
}
