//! The mean of each element and the updates that address it, which never overflows where the mean itself fits.

use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Term, Value, ensure};

use super::scatter_nd;

/// As [`scatter_nd`]. The mean of integers is rounded down.
pub fn scatter_mean(b: &Builder, x: Value, indices: Value, updates: Value) -> Result<Value> {
    let element = b.element(x);
    ensure!(element.is_float() || element.is_integer(), "cannot take the mean of {}", b.shape(x));
    ensure!(b.element(updates) == element, "expected updates of {element}, found {}", b.shape(updates));
    let groups = Groups { b, x, indices, updates };
    let mean = if element.is_float() { groups.float_mean() } else { groups.integer_mean() };
    mean?.convert(element).value()
}

/// Each element of `x`, with its updates.
struct Groups<'a> {
    b: &'a Builder,
    x: Value,
    indices: Value,
    updates: Value,
}

impl<'a> Groups<'a> {
    /// Each group's sum of a function of its members.
    fn sum(&self, function: impl Fn(Term<'a>) -> Term<'a>) -> Result<Term<'a>> {
        let [x, updates] = [self.x, self.updates].map(|members| function(self.b.term(members)).value());
        Ok(self.b.term(scatter_nd(self.b, x?, self.indices, updates?, Some(BinaryOp::Add))?))
    }

    fn count(&self, element: ElementType) -> Result<Term<'a>> {
        self.sum(|x| x.convert(element).constant(1))
    }

    fn float_mean(&self) -> Result<Term<'a>> {
        use ElementType::F64;
        /// No group has this many members.
        const HEADROOM: f64 = (1_u64 << 48) as f64;
        let count = self.count(F64)?;
        let mean = self.sum(|x| x.convert(F64))? / count;
        if self.b.element(self.x) != F64 {
            return Ok(mean);
        }
        Ok(mean.is_finite().select(mean, self.sum(|x| x / HEADROOM)? / count * HEADROOM))
    }

    /// Sums the members' high and low 32 bits apart, and divides those two digits by long division.
    fn integer_mean(&self) -> Result<Term<'a>> {
        use ElementType::U64;
        // Signed integers are shifted into the unsigned range, so that division rounds down.
        let offset = if self.b.element(self.x).is_signed() { i64::MIN } else { 0 };
        let shifted = |x: Term<'a>| x.convert(ElementType::I64) ^ offset;
        let high = self.sum(|x| shifted(x).convert(U64) >> 32)?;
        let low = self.sum(|x| shifted(x).convert(U64) & 0xffff_ffff_i64)?;
        let count = self.count(U64)?;
        Ok(shifted(((high / count) << 32) + (((high % count) << 32) + low) / count))
    }
}
