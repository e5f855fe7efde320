//! Bounds on sizes: interval arithmetic, sharpened by eliminating atoms that share a symbol with other terms.
//!
//! Intervals alone put `n - ⌊n / 2⌋`, for `n` in `0..=8`, in `-4..=8`. With `⌊n / 2⌋ = (n - r) / 2` it is `(n + r) / 2`
//! for some `r` in `0..=1`, which lies in `0..=4`.

use super::algebra::{Atom, Monomial, Size, Symbol};

type Interval = (i64, i64);

/// How many atoms may be eliminated in turn. Each can double the work.
const MAX_ELIMINATIONS: usize = 4;

/// What is known of a size whose arithmetic may have saturated.
const ANYTHING: Interval = (i64::MIN, i64::MAX);

impl Size {
    /// A least and a greatest value. They need not be reached.
    #[doc(hidden)]
    pub fn bounds(&self) -> (i64, i64) {
        let Some(variable) = &self.variable else { return (self.constant, self.constant) };
        let of_terms = || sharpened(&Self { constant: 0, ..self.clone() }, MAX_ELIMINATIONS);
        add(*variable.bounds.get_or_init(of_terms), (self.constant, self.constant))
    }

    /// `[c, rest]` such that this is `c * atom + rest`, unless a term has a power of the atom.
    pub(super) fn linear_in(&self, atom: &Atom) -> Option<[Self; 2]> {
        let (mut with, without): (Vec<_>, Vec<_>) =
            self.terms().iter().cloned().partition(|term| term.factors.contains(atom));
        for term in &mut with {
            term.factors.remove(term.factors.iter().position(|factor| factor == atom)?);
            if term.factors.contains(atom) {
                return None;
            }
        }
        Some([Self::from_terms(0, with), Self::from_terms(self.constant, without)])
    }
}

impl Atom {
    pub(super) fn bounds(&self) -> Interval {
        match self {
            Self::Symbol(Symbol { least, most, .. }) => (*least, *most),
            Self::Quotient(dividend, divisor) => match dividend.bounds() {
                ANYTHING => ANYTHING,
                (least, most) => (least.div_euclid(*divisor), most.div_euclid(*divisor)),
            },
            Self::Min(x, y) => each(i64::min, x.bounds(), y.bounds()),
            Self::Max(x, y) => each(i64::max, x.bounds(), y.bounds()),
        }
    }
}

fn by_intervals(size: &Size) -> Interval {
    let of_term =
        |term: &Monomial| term.factors.iter().map(Atom::bounds).fold((term.coefficient, term.coefficient), mul);
    size.terms().iter().map(of_term).fold((size.constant, size.constant), add)
}

fn sharpened(size: &Size, eliminations: usize) -> Interval {
    let plain = by_intervals(size);
    let is_exact =
        size.terms().len() < 2 || size.terms().iter().all(|term| matches!(term.factors[..], [Atom::Symbol(_)]));
    if is_exact || eliminations == 0 || plain == ANYTHING {
        return plain;
    }
    // A symbol comes last, when no other atom holds it.
    let atom = size.atoms().max().expect("there are terms");
    let Some([slope, rest]) = size.linear_in(atom) else { return plain };
    let inner = |size: Size| sharpened(&size, eliminations - 1);
    let at = |value: &Size| inner(&slope * value + &rest);
    let sharp = match atom {
        Atom::Symbol(symbol) => hull(at(&symbol.least.into()), at(&symbol.most.into())),
        Atom::Quotient(dividend, divisor) => {
            match add(inner(&slope * dividend + &rest * *divisor), mul(by_intervals(&slope), (1 - divisor, 0))) {
                ANYTHING => ANYTHING,
                (least, most) => (-(-least).div_euclid(*divisor), most.div_euclid(*divisor)),
            }
        }
        Atom::Min(x, y) | Atom::Max(x, y) => match (by_intervals(&slope), atom) {
            ((0.., _), Atom::Min(..)) | ((_, ..=0), Atom::Max(..)) => each(i64::min, at(x), at(y)),
            ((0.., _) | (_, ..=0), _) => each(i64::max, at(x), at(y)),
            _ => hull(at(x), at(y)),
        },
    };
    (plain.0.max(sharp.0), plain.1.min(sharp.1))
}

fn each(pick: fn(i64, i64) -> i64, x: Interval, y: Interval) -> Interval {
    (pick(x.0, y.0), pick(x.1, y.1))
}

fn hull(x: Interval, y: Interval) -> Interval {
    (x.0.min(y.0), x.1.max(y.1))
}

fn add(x: Interval, y: Interval) -> Interval {
    if x == ANYTHING || y == ANYTHING {
        return ANYTHING;
    }
    narrowed(i128::from(x.0) + i128::from(y.0), i128::from(x.1) + i128::from(y.1))
}

fn mul(x: Interval, y: Interval) -> Interval {
    let corners = [(x.0, y.0), (x.0, y.1), (x.1, y.0), (x.1, y.1)].map(|(x, y)| i128::from(x) * i128::from(y));
    narrowed(corners.into_iter().fold(i128::MAX, i128::min), corners.into_iter().fold(i128::MIN, i128::max))
}

fn narrowed(least: i128, most: i128) -> Interval {
    if least > i64::MIN.into() && most < i64::MAX.into() { (least as i64, most as i64) } else { ANYTHING }
}
