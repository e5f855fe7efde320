//! Symbolic integers, as polynomials over symbols, quotients, minima and maxima.
//!
//! Like terms are merged and kept in order, so `2 * (n + 1) - n` and `n + 2` are the same value. Arithmetic saturates,
//! which leaves a size that no shape accepts.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

/// A run-time size, and the range that it stays in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    /// Its position among the values that a call is given.
    pub index: u32,
    pub least: i64,
    pub most: i64,
}

impl Symbol {
    pub fn admits(self, value: usize) -> bool {
        i64::try_from(value).is_ok_and(|value| (self.least..=self.most).contains(&value))
    }
}

/// An integer that may depend on run-time sizes. Make one from a number, or from others by `+`, `-` and `*`.
///
/// Equality and order are those of the formulas, and say nothing of their values. For those there are `min` and `max`.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size {
    pub(super) variable: Option<Arc<Variable>>,
    pub(super) constant: i64,
}

/// A size for each dimension.
pub type Sizes = SmallVec<[Size; 4]>;

/// The terms of a size that is not constant, in the order of their factors.
pub(super) struct Variable {
    pub terms: Vec<Monomial>,
    pub bounds: OnceLock<(i64, i64)>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Monomial {
    /// In order.
    pub factors: SmallVec<[Atom; 1]>,
    pub coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Atom {
    Symbol(Symbol),
    /// Rounded down. The dividend's coefficients are from 0 to below the divisor, and share no factor with it.
    Quotient(Size, i64),
    Min(Size, Size),
    Max(Size, Size),
}

impl Size {
    #[doc(hidden)]
    pub const ZERO: Self = Self::of(0);
    #[doc(hidden)]
    pub const ONE: Self = Self::of(1);

    /// A constant.
    #[doc(hidden)]
    pub const fn of(constant: i64) -> Self {
        Self { variable: None, constant }
    }

    pub(super) fn from_terms(constant: i64, terms: impl IntoIterator<Item = Monomial>) -> Self {
        let mut terms: Vec<Monomial> = terms.into_iter().collect();
        terms.sort_unstable();
        terms.dedup_by(|next, kept| {
            let is_alike = next.factors == kept.factors;
            if is_alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            is_alike
        });
        terms.retain(|term| term.coefficient != 0);
        let constant = match terms.first() {
            Some(first) if first.factors.is_empty() => constant.saturating_add(terms.remove(0).coefficient),
            _ => constant,
        };
        let variable = (!terms.is_empty()).then(|| Arc::new(Variable { terms, bounds: OnceLock::new() }));
        Self { variable, constant }
    }

    fn from_atom(atom: Atom) -> Self {
        match atom.bounds() {
            (least, most) if least == most => Self::of(least),
            _ => Self::from_terms(0, [Monomial { factors: smallvec![atom], coefficient: 1 }]),
        }
    }

    pub(super) fn terms(&self) -> &[Monomial] {
        self.variable.as_ref().map_or(&[], |variable| &variable.terms)
    }

    /// The value, if it depends on no run-time size.
    pub fn as_constant(&self) -> Option<i64> {
        self.variable.is_none().then_some(self.constant)
    }

    #[doc(hidden)]
    pub fn is_constant(&self) -> bool {
        self.variable.is_none()
    }

    #[doc(hidden)]
    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    /// The symbol, if this is no more than one.
    #[doc(hidden)]
    pub fn as_symbol(&self) -> Option<Symbol> {
        let ([Monomial { factors, coefficient: 1 }], 0) = (self.terms(), self.constant) else { return None };
        if let [Atom::Symbol(symbol)] = factors[..] { Some(symbol) } else { None }
    }

    /// The distinct symbols in it, in order.
    #[doc(hidden)]
    pub fn symbols(&self) -> SmallVec<[Symbol; 4]> {
        let mut symbols: SmallVec<_> = self.atoms().flat_map(Atom::symbols).collect();
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    /// How many atoms it has, those within others included.
    #[doc(hidden)]
    pub fn complexity(&self) -> usize {
        let within = |atom: &Atom| match atom {
            Atom::Symbol(_) => 0,
            Atom::Quotient(dividend, _) => dividend.complexity(),
            Atom::Min(x, y) | Atom::Max(x, y) => x.complexity() + y.complexity(),
        };
        self.atoms().map(|atom| 1 + within(atom)).sum()
    }

    pub(super) fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms().iter().flat_map(|term| &term.factors)
    }

    /// The quotient, rounded down.
    ///
    /// # Panics
    ///
    /// If the divisor is not positive.
    pub fn div_floor(&self, divisor: i64) -> Self {
        assert!(divisor > 0, "expected a positive divisor, found {divisor}");
        let part = |split: fn(i64, i64) -> i64| {
            let terms = self.terms().iter().map(|term| term.with_coefficient(split(term.coefficient, divisor)));
            Self::from_terms(split(self.constant, divisor), terms)
        };
        let (whole, rest) = (part(i64::div_euclid), part(i64::rem_euclid));
        if rest.is_constant() {
            return whole;
        }
        let common = rest.terms().iter().fold(divisor, |common, term| gcd(common, term.coefficient));
        if common > 1 {
            let terms = rest.terms().iter().map(|term| term.with_coefficient(term.coefficient / common));
            return whole + Self::from_terms(rest.constant / common, terms).div_floor(divisor / common);
        }
        // ⌊(⌊n / a⌋ + k) / d⌋ = ⌊(n + a·k) / (a·d)⌋, so a chain of strides is one quotient.
        for term in rest.terms() {
            if let ([Atom::Quotient(dividend, inner)], 1) = (&term.factors[..], term.coefficient)
                && let Some(both) = inner.checked_mul(divisor).filter(|&both| both <= i64::from(u32::MAX))
            {
                let others = &rest - Self::from_terms(0, [term.clone()]);
                return whole + (dividend + others * *inner).div_floor(both);
            }
        }
        whole + Self::from_atom(Atom::Quotient(rest, divisor))
    }

    /// The quotient, rounded up.
    ///
    /// # Panics
    ///
    /// If the divisor is not positive.
    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self + (divisor - 1)).div_floor(divisor)
    }

    /// The polynomial that gives this one when multiplied by `divisor`, if long division finds it.
    #[doc(hidden)]
    pub fn div_exact(&self, divisor: &Self) -> Option<Self> {
        let leading = |size: &Self| {
            let highest = size.terms().iter().max_by_key(|term| (term.factors.len(), &term.factors));
            highest.cloned().unwrap_or(Monomial { factors: SmallVec::new(), coefficient: size.constant })
        };
        let mut quotient = Self::ZERO;
        let mut rest = self.clone();
        let by = leading(divisor);
        // Each step removes the leading term for good, unless a coefficient saturates.
        for _ in 0..64 {
            if rest == Self::ZERO {
                return (*divisor != Self::ZERO).then_some(quotient);
            }
            let mut term = leading(&rest);
            if term.coefficient.checked_rem(by.coefficient)? != 0 {
                return None;
            }
            term.coefficient /= by.coefficient;
            for factor in &by.factors {
                term.factors.remove(term.factors.iter().position(|own| own == factor)?);
            }
            let step = Self::from_terms(0, [term]);
            rest = rest - &step * divisor;
            quotient = quotient + step;
        }
        None
    }

    /// The lesser of two sizes.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), Ordering::Less)
    }

    /// The greater of two sizes.
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), Ordering::Greater)
    }

    fn extreme(self, other: Self, wanted: Ordering) -> Self {
        let [first, second] = if self <= other { [self, other] } else { [other, self] };
        match ((&first - &second).bounds(), wanted) {
            ((_, ..=0), Ordering::Less) | ((0.., _), Ordering::Greater) => first,
            ((_, ..=0) | (0.., _), _) => second,
            (_, Ordering::Less) => Self::from_atom(Atom::Min(first, second)),
            _ => Self::from_atom(Atom::Max(first, second)),
        }
    }
}

impl Monomial {
    fn with_coefficient(&self, coefficient: i64) -> Self {
        Self { factors: self.factors.clone(), coefficient }
    }
}

impl Atom {
    pub(super) fn symbols(&self) -> SmallVec<[Symbol; 4]> {
        match self {
            Self::Symbol(symbol) => smallvec![*symbol],
            Self::Quotient(dividend, _) => dividend.symbols(),
            Self::Min(x, y) | Self::Max(x, y) => x.symbols().into_iter().chain(y.symbols()).collect(),
        }
    }
}

fn gcd(x: i64, y: i64) -> i64 {
    if y == 0 { x } else { gcd(y, x % y) }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self::of(value)
    }
}

impl From<i32> for Size {
    fn from(value: i32) -> Self {
        Self::of(value.into())
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        Self::of(value.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

/// A symbol whose range has one value gives a constant.
#[doc(hidden)]
impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Self {
        Self::from_atom(Atom::Symbol(symbol))
    }
}

fn add(x: &Size, y: &Size) -> Size {
    let constant = x.constant.saturating_add(y.constant);
    match (&x.variable, &y.variable) {
        (None, variable) | (variable, None) => Size { variable: variable.clone(), constant },
        _ => Size::from_terms(constant, x.terms().iter().chain(y.terms()).cloned()),
    }
}

fn sub(x: &Size, y: &Size) -> Size {
    if x.variable == y.variable { Size::of(x.constant.saturating_sub(y.constant)) } else { add(x, &-y) }
}

fn mul(x: &Size, y: &Size) -> Size {
    let constant = x.constant.saturating_mul(y.constant);
    match (x.as_constant(), y.as_constant()) {
        (Some(_), Some(_)) => return Size::of(constant),
        (Some(1), _) => return y.clone(),
        (_, Some(1)) => return x.clone(),
        _ => {}
    }
    let scaled = |term: &Monomial, factor: i64| term.with_coefficient(term.coefficient.saturating_mul(factor));
    let mut terms: Vec<_> = y.terms().iter().map(|term| scaled(term, x.constant)).collect();
    for left in x.terms() {
        terms.push(scaled(left, y.constant));
        for right in y.terms() {
            let mut term = scaled(left, right.coefficient);
            term.factors.extend(right.factors.iter().cloned());
            term.factors.sort_unstable();
            terms.push(term);
        }
    }
    Size::from_terms(constant, terms)
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                $method(&self, &other.into())
            }
        }

        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                $method(self, &other.into())
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul);

impl Neg for &Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * -1
    }
}

impl Neg for Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * -1
    }
}

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(Self::ONE, Mul::mul)
    }
}

// The bounds follow from the terms, so they take no part in comparisons.

impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        self.terms == other.terms
    }
}

impl Eq for Variable {}

impl PartialOrd for Variable {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Variable {
    fn cmp(&self, other: &Self) -> Ordering {
        if std::ptr::eq(self, other) { Ordering::Equal } else { self.terms.cmp(&other.terms) }
    }
}

impl Hash for Variable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.terms.hash(state);
    }
}
