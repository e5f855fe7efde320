//! Plane rotations.

use faer::MatMut;

use crate::field::{Field, columns};
use crate::scaling::{SQUARABLE, unit_of};

#[derive(Clone, Copy)]
pub struct Rotation {
    pub cos: f64,
    pub sin: f64,
}

impl Rotation {
    pub const IDENTITY: Self = Self { cos: 1.0, sin: 0.0 };

    /// The Givens rotation that [turns](Self::turn) `(x, y)` into `(r, 0)`, and that `r`.
    pub fn annihilating(x: f64, y: f64) -> (Self, f64) {
        if y == 0.0 {
            return (Self::IDENTITY, x);
        }
        let in_range = |x: f64, y: f64, unit: f64| {
            let r = (x * x + y * y).sqrt().copysign(x);
            (Self { cos: x / r, sin: y / r }, r * unit)
        };
        let size = x.abs().max(y.abs());
        let unit = unit_of(size);
        if SQUARABLE.contains(&size) { in_range(x, y, 1.0) } else { in_range(x / unit, y / unit, unit) }
    }

    pub fn turn<T: Field>(self, x: T, y: T) -> (T, T) {
        (x.times(self.cos) + y.times(self.sin), y.times(self.cos) - x.times(self.sin))
    }

    /// Turns columns `k` and `k + 1`.
    pub fn turn_columns<T: Field>(self, a: MatMut<T>, k: usize) {
        if a.nrows() > 0 {
            let [left, right] = columns(a.subcols_mut(k, 2));
            left.iter_mut().zip(right).for_each(|(x, y)| (*x, *y) = self.turn(*x, *y));
        }
    }
}
