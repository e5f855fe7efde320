//! Computing a size in some arithmetic: on numbers, on other sizes, or as instructions.

use super::algebra::{Atom, Monomial, Size, Symbol};

/// A way to compute sizes, for [`Size::interpret`].
pub trait Arithmetic {
    type Value;

    fn constant(&mut self, value: i64) -> Self::Value;
    fn symbol(&mut self, symbol: Symbol) -> Self::Value;
    fn add(&mut self, x: Self::Value, y: Self::Value) -> Self::Value;
    fn mul(&mut self, x: Self::Value, y: Self::Value) -> Self::Value;
    /// The dividend is never negative, and the divisor is above 1.
    fn div(&mut self, x: Self::Value, divisor: i64) -> Self::Value;
    fn min(&mut self, x: Self::Value, y: Self::Value) -> Self::Value;
    fn max(&mut self, x: Self::Value, y: Self::Value) -> Self::Value;
}

impl Size {
    /// Computes it from its parts.
    #[doc(hidden)]
    pub fn interpret<A: Arithmetic>(&self, a: &mut A) -> A::Value {
        let mut total = None;
        for Monomial { factors, coefficient } in self.terms() {
            let mut product = factors[0].interpret(a);
            for factor in &factors[1..] {
                let factor = factor.interpret(a);
                product = a.mul(product, factor);
            }
            if *coefficient != 1 {
                let coefficient = a.constant(*coefficient);
                product = a.mul(product, coefficient);
            }
            total = Some(if let Some(total) = total { a.add(total, product) } else { product });
        }
        match total {
            Some(total) => offset(a, total, self.constant),
            None => a.constant(self.constant),
        }
    }

    /// Its value, given that of each symbol by index.
    #[doc(hidden)]
    pub fn evaluate(&self, values: &[usize]) -> i64 {
        self.interpret(&mut Numbers(values))
    }

    /// The size with each symbol replaced.
    #[doc(hidden)]
    pub fn substitute(&self, replace: impl FnMut(Symbol) -> Self) -> Self {
        self.interpret(&mut Substitution(replace))
    }
}

impl Atom {
    fn interpret<A: Arithmetic>(&self, a: &mut A) -> A::Value {
        match self {
            Self::Symbol(symbol) => a.symbol(*symbol),
            Self::Quotient(dividend, divisor) => {
                let deficit = dividend.bounds().0.div_euclid(*divisor).min(0);
                let raised = (dividend - deficit.saturating_mul(*divisor)).interpret(a);
                let quotient = a.div(raised, *divisor);
                offset(a, quotient, deficit)
            }
            Self::Min(x, y) | Self::Max(x, y) => {
                let (x, y) = (x.interpret(a), y.interpret(a));
                if matches!(self, Self::Min(..)) { a.min(x, y) } else { a.max(x, y) }
            }
        }
    }
}

fn offset<A: Arithmetic>(a: &mut A, x: A::Value, amount: i64) -> A::Value {
    if amount == 0 {
        return x;
    }
    let amount = a.constant(amount);
    a.add(x, amount)
}

struct Numbers<'a>(&'a [usize]);

impl Arithmetic for Numbers<'_> {
    type Value = i64;

    fn constant(&mut self, value: i64) -> i64 {
        value
    }

    fn symbol(&mut self, symbol: Symbol) -> i64 {
        self.0[symbol.index as usize] as i64
    }

    fn add(&mut self, x: i64, y: i64) -> i64 {
        x.saturating_add(y)
    }

    fn mul(&mut self, x: i64, y: i64) -> i64 {
        x.saturating_mul(y)
    }

    fn div(&mut self, x: i64, divisor: i64) -> i64 {
        x.div_euclid(divisor)
    }

    fn min(&mut self, x: i64, y: i64) -> i64 {
        x.min(y)
    }

    fn max(&mut self, x: i64, y: i64) -> i64 {
        x.max(y)
    }
}

struct Substitution<F>(F);

impl<F: FnMut(Symbol) -> Size> Arithmetic for Substitution<F> {
    type Value = Size;

    fn constant(&mut self, value: i64) -> Size {
        value.into()
    }

    fn symbol(&mut self, symbol: Symbol) -> Size {
        self.0(symbol)
    }

    fn add(&mut self, x: Size, y: Size) -> Size {
        x + y
    }

    fn mul(&mut self, x: Size, y: Size) -> Size {
        x * y
    }

    fn div(&mut self, x: Size, divisor: i64) -> Size {
        x.div_floor(divisor)
    }

    fn min(&mut self, x: Size, y: Size) -> Size {
        x.min(y)
    }

    fn max(&mut self, x: Size, y: Size) -> Size {
        x.max(y)
    }
}
