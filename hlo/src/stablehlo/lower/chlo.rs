//! CHLO, the dialect of ops that frameworks print beside StableHLO's.

use smallvec::smallvec;

use super::Site;
use crate::stablehlo::attribute::Attribute;
use crate::{Builder, Dims, ElementType, Op, Result, Term, Value, Values, compose, unsupported};

pub(super) fn unary(name: &str) -> Option<fn(&Builder, Value) -> Result<Value>> {
    Some(match name {
        "acos" => compose::acos,
        "acosh" => compose::acosh,
        "asin" => compose::asin,
        "asinh" => compose::asinh,
        "atan" => compose::atan,
        "atanh" => compose::atanh,
        "bessel_i1e" => compose::bessel_i1e,
        "conj" => compose::conjugate,
        "cosh" => compose::cosh,
        "digamma" => compose::digamma,
        "erf" => Builder::erf,
        "erf_inv" => compose::erf_inv,
        "erfc" => compose::erfc,
        "is_inf" => |b, x| with_infinities(b, x).is_infinite().value(),
        "is_neg_inf" => |b, x| with_infinities(b, x).eq(f64::NEG_INFINITY).value(),
        "is_pos_inf" => |b, x| with_infinities(b, x).eq(f64::INFINITY).value(),
        "lgamma" => compose::lgamma,
        "sinh" => compose::sinh,
        "square" => compose::square,
        "tan" => Builder::tan,
        _ => return None,
    })
}

/// `x` in a type that has infinities. In some narrow floats an infinite constant would become the greatest number.
fn with_infinities(b: &Builder, x: Value) -> Term<'_> {
    if b.element(x).is_narrow_float() { b.term(x).convert(ElementType::F32) } else { b.term(x) }
}

impl Site<'_> {
    pub(super) fn chlo(&self, name: &str) -> Result<Values> {
        let b = self.b;
        let binary = |function: fn(&Builder, Value, Value) -> Result<Value>| {
            self.operands().and_then(|[x, y]| function(b, x, y))
        };
        let result = match name {
            _ if let Some(function) = unary(name) => function(b, self.operands::<1>()?[0])?,
            "next_after" => binary(compose::next_after)?,
            "polygamma" => binary(compose::polygamma)?,
            "zeta" => binary(compose::zeta)?,
            "mulhi" => binary(compose::multiply_high)?,
            "top_k" => return b.push(Op::TopK(self.attributes.size("k", None)?), self.operands),
            "constant_like" => {
                let element = self.result_element()?;
                let filler = match self.attributes.get("value") {
                    // Not every integer is an f64.
                    Some(&Attribute::Integer(integer, _)) => b.scalar(element, integer)?,
                    _ => b.scalar(element, self.attributes.float("value", None)?)?,
                };
                b.broadcast_like(filler, self.operand(0)?, &[])?
            }
            _ if let Some(plain) = name.strip_prefix("broadcast_") => {
                let site = Site { operands: &self.broadcast_operands()?, ..*self };
                return site
                    .elementwise(plain)?
                    .map_or_else(|| site.chlo(plain.trim_start_matches("broadcast_")), |result| Ok(smallvec![result]));
            }
            _ => return Err(unsupported!("this op is not supported")),
        };
        Ok(smallvec![result])
    }

    /// Aligns the operands at their last dimensions, or the lesser of them as `broadcast_dimensions` says.
    fn broadcast_operands(&self) -> Result<Values> {
        let (b, given) = (self.b, self.attributes.sizes("broadcast_dimensions")?);
        let rank = self.operands.iter().map(|&x| b.rank(x)).max().unwrap_or(0);
        let mapping = |x: Value| -> Dims {
            if b.rank(x) < rank && !given.is_empty() { given.clone() } else { (rank - b.rank(x)..rank).collect() }
        };
        let mut dims = crate::Sizes::from_elem(1.into(), rank);
        for &x in self.operands {
            for (target, size) in
                mapping(x).into_iter().zip(b.sizes(x)).filter(|(target, size)| *target < rank && !b.are_equal(size, 1))
            {
                dims[target] = size;
            }
        }
        self.operands.iter().map(|&x| b.broadcast_sized(x, &dims, &mapping(x))).collect()
    }
}
