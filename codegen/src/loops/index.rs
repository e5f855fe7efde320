//! Positions as sums of atoms, and the exact arithmetic on them that reshapes and windows need.

use std::ops::{Add, Mul, Sub};

use luffer_hlo::ElementType;
use smallvec::SmallVec;

use super::{Expr, Id, Nest, NestBuilder};

/// `constant + Σ factor · atom`, with the terms in the order of their atoms and no factor zero.
///
/// The arithmetic wraps, as the generated code's does: only positions that a guard rules out can overflow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Index {
    pub terms: SmallVec<[(Id, i64); 4]>,
    pub constant: i64,
}

impl Index {
    pub fn of(atom: Id) -> Self {
        Self { terms: SmallVec::from_slice(&[(atom, 1)]), constant: 0 }
    }

    pub fn atoms(&self) -> impl Iterator<Item = Id> {
        self.terms.iter().map(|&(atom, _)| atom)
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn add_scaled(&mut self, other: &Self, scale: i64) {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(scale));
        for &(atom, factor) in &other.terms {
            match self.terms.binary_search_by_key(&atom, |&(atom, _)| atom) {
                Ok(place) => self.terms[place].1 = self.terms[place].1.wrapping_add(factor.wrapping_mul(scale)),
                Err(place) => self.terms.insert(place, (atom, factor.wrapping_mul(scale))),
            }
        }
        self.terms.retain(|(_, factor)| *factor != 0);
    }

    /// `(high, low)` such that this is `high * unit + low`, where `low` has the terms that `unit` does not divide.
    fn separate(&self, unit: i64) -> (Self, Self) {
        let (high, low): (SmallVec<_>, _) = self.terms.iter().copied().partition(|(_, factor)| factor % unit == 0);
        let high = high.into_iter().map(|(atom, factor): (Id, i64)| (atom, factor / unit)).collect();
        (Self { terms: high, constant: 0 }, Self { terms: low, constant: self.constant })
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl Add<&Index> for Index {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self.add_scaled(other, 1);
        self
    }
}

impl Sub<&Index> for Index {
    type Output = Self;

    fn sub(mut self, other: &Self) -> Self {
        self.add_scaled(other, -1);
        self
    }
}

impl Add<i64> for Index {
    type Output = Self;

    fn add(self, amount: i64) -> Self {
        Self { constant: self.constant.wrapping_add(amount), ..self }
    }
}

impl Mul<i64> for &Index {
    type Output = Index;

    fn mul(self, scale: i64) -> Index {
        let mut product = Index::default();
        product.add_scaled(self, scale);
        product
    }
}

impl Nest {
    /// The least and greatest value that `index` can take.
    pub fn range(&self, index: &Index) -> (i64, i64) {
        index.terms.iter().fold((index.constant, index.constant), |(least, greatest), &(atom, factor)| {
            let (low, high) = match self[atom].expr {
                Expr::Axis(axis) => (0, self.axes[axis].extent as i64 - 1),
                Expr::Remainder(_, divisor) => (0, divisor - 1),
                Expr::Clamped(_, low, high) => (low, high),
                Expr::Size(ref size) => size.bounds(),
                Expr::SizedQuotient(_, _, extent) => (0, extent - 1),
                Expr::SizedRemainder(_, ref size) => (0, size.capacity() as i64 - 1),
                Expr::Scaled(ref index, ref size) => {
                    let (low, high) = self.range(index);
                    let most = size.capacity() as i64;
                    (low.min(0).saturating_mul(most), high.max(0).saturating_mul(most))
                }
                Expr::Quotient(ref dividend, divisor) => {
                    let (low, high) = self.range(dividend);
                    (low / divisor, high / divisor)
                }
                _ => unreachable!("an index is a sum of atoms"),
            };
            let a = low.saturating_mul(factor);
            let b = high.saturating_mul(factor);
            (least.saturating_add(a.min(b)), greatest.saturating_add(a.max(b)))
        })
    }
}

impl NestBuilder {
    /// The quotient, rounded down, and the remainder.
    pub fn divide(&mut self, dividend: &Index, divisor: i64) -> (Index, Index) {
        let (quotient, rest) = dividend.separate(divisor);
        let (least, greatest) = self.range(&rest);
        let whole = least.div_euclid(divisor);
        let quotient = quotient + whole;
        let rest = rest + whole.wrapping_mul(-divisor);
        if greatest.div_euclid(divisor) == whole {
            return (quotient, rest);
        }
        // Terms that stay below a common factor of the others and the divisor never carry into the quotient.
        let mut factors: SmallVec<[i64; 4]> = rest.terms.iter().map(|(_, factor)| factor.wrapping_abs()).collect();
        factors.sort_unstable();
        let mut unit = divisor;
        for &factor in factors.iter().rev() {
            unit = gcd(unit, factor);
            let (high, low) = rest.separate(unit);
            let (least, greatest) = self.range(&low);
            let carry = least.div_euclid(unit);
            if unit > 1 && greatest.div_euclid(unit) == carry {
                let (inner, remainder) = self.divide(&(high + carry), divisor / unit);
                return (quotient + &inner, &remainder * unit + &low + -carry * unit);
            }
        }
        let inner = self.intern(Expr::Quotient(rest.clone(), divisor), ElementType::I64);
        (quotient + &Index::of(inner), Index::of(self.intern(Expr::Remainder(rest, divisor), ElementType::I64)))
    }

    /// The coordinates of row-major position `position`.
    pub fn coordinates(&mut self, mut position: Index, dims: &[usize]) -> Vec<Index> {
        let mut coordinates = vec![Index::default(); dims.len()];
        let first = dims.iter().position(|&size| size != 1).unwrap_or(dims.len());
        for dimension in (first..dims.len()).rev() {
            (position, coordinates[dimension]) = match dimension == first {
                true => (Index::default(), position),
                false => self.divide(&position, dims[dimension] as i64),
            };
        }
        coordinates
    }

    pub fn position(&mut self, coordinates: &[Index], strides: &[usize]) -> Index {
        let mut position = Index::default();
        coordinates.iter().zip(strides).for_each(|(index, &stride)| position.add_scaled(index, stride as i64));
        self.recombine(position)
    }

    /// Turns each `(x / n) * n + x % n` back into `x`.
    pub fn recombine(&mut self, mut index: Index) -> Index {
        let mut place = index.terms.len();
        while let Some(previous) = place.checked_sub(1) {
            place = previous;
            let (atom, factor) = index.terms[place];
            let Expr::Remainder(dividend, divisor) = self[atom].expr.clone() else { continue };
            let quotient = self.intern(Expr::Quotient(dividend.clone(), divisor), ElementType::I64);
            if let Some(other) = index.terms.iter().position(|&term| term == (quotient, factor.wrapping_mul(divisor))) {
                index.terms.remove(place.max(other));
                index.terms.remove(place.min(other));
                index.add_scaled(&dividend, factor);
                place = index.terms.len();
            }
        }
        index
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loops::Role;

    fn evaluate(nest: &Nest, index: &Index, point: &[i64]) -> i64 {
        let atom = |id: Id| match &nest[id].expr {
            Expr::Axis(axis) => point[*axis],
            Expr::Quotient(dividend, divisor) => {
                u64::try_from(evaluate(nest, dividend, point)).unwrap() as i64 / divisor
            }
            Expr::Remainder(dividend, divisor) => evaluate(nest, dividend, point) % divisor,
            other => panic!("{other:?} is not made here"),
        };
        index.terms.iter().map(|&(id, factor)| atom(id) * factor).sum::<i64>() + index.constant
    }

    #[test]
    fn division_and_ranges_agree_with_integers() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut b = NestBuilder::default();
            let extents = [(); 3].map(|()| rng.usize(2..9));
            let point = extents.map(|extent| rng.i64(0..extent as i64));
            let mut known: Vec<_> = (0..3).map(|axis| (b.axis(extents[axis], Role::Parallel), point[axis])).collect();
            for _ in 0..4 {
                let constant = rng.i64(-6..7) * rng.i64(0..2);
                let mut sum = Index::from(constant);
                let mut value = constant;
                for _ in 0..3 {
                    let (term, term_value) = &known[rng.usize(..known.len())];
                    let factor = rng.i64(-2..5) << rng.u32(..3);
                    sum.add_scaled(term, factor);
                    value += term_value * factor;
                }
                let divisor = rng.i64(1..13);
                let (quotient, remainder) = b.divide(&sum, divisor);
                let whole = b.position(&[quotient.clone(), remainder.clone()], &[divisor as usize, 1]);
                known.extend([(quotient, value.div_euclid(divisor)), (remainder, value.rem_euclid(divisor))]);
                known.push((whole, value));
            }
            for (index, value) in &known {
                let (least, greatest) = b.range(index);
                assert_eq!(evaluate(&b, index, &point), *value);
                assert!((least..=greatest).contains(value));
            }
        }
    }

    #[test]
    fn a_reshape_of_dense_memory_needs_no_division() {
        let mut b = NestBuilder::default();
        let position = b.axis(105, Role::Parallel);
        let coordinates = b.coordinates(position.clone(), &[3, 5, 7]);
        assert_eq!(b.position(&coordinates, &[35, 7, 1]), position);
    }
}
