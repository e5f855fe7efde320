//! Expansions: rewrites from HLO to HLO that leave the code generator fewer types and ops to know.
//!
//! After [`expand`], in every region:
//!
//! - Instructions compute only on `bool`, 8- to 64-bit integers, `f32` and `f64`.
//! - Any other type is only that of a parameter or result of the whole computation, of a constant, or of an operand or
//!   result of `Fft` or `CustomCall`. Such a value meets the rest through *views*, which change no byte. Every
//!   `Bitcast` or `Convert` from or to one of these types is a view:
//!
//!   | Type | Viewed as | By |
//!   |---|---|---|
//!   | `c64[…]`, `c128[…]` | `f32[…,2]`, `f64[…,2]` | `Bitcast` |
//!   | 16-bit floats | `u16` | `Bitcast` |
//!   | 8- and 6-bit floats | `u8` | `Bitcast` |
//!   | `i2`, `i4` and `u2`, `u4` | `i8` and `u8` | `Convert` |
//!   | `f4e2m1fn` | `u8` | `Bitcast` to `u4`, then `Convert` |
//!
//! - Arithmetic on 16-bit floats goes through `Decode` and `Encode`.
//! - There is no `ReducePrecision`, `Cholesky`, `TriangularSolve`, `RoundAway`, `Real`, `Imag`, `Complex` or integer
//!   `Pow`, and no `Compare` in total order. Every `Bitcast` keeps its operand's bytes.
//! - No `Convolution` has batch groups, lhs dilation or a reversed window.

mod bitcast;
mod complex;
mod complex_math;
mod convolution;
mod elementwise;
mod fourier;
mod linear_algebra;
mod narrow;
mod narrow_float;
mod retype;
mod routines;
mod rules;
mod select_and_scatter;
#[cfg(test)]
mod tests;

pub(crate) use self::select_and_scatter::select_then_scatter;
use std::borrow::Cow;

use self::retype::Encoding;
pub use self::routines::{Routines, choose as choose_routines};
use self::rules::Rule;
use crate::{Computation, Instruction, Result};

enum Expansion {
    Rules(&'static [Rule]),
    Types(&'static dyn Encoding),
}

/// Each may leave work for those after it, never for those before.
const EXPANSIONS: [Expansion; 5] = [
    Expansion::Rules(&[convolution::RULE, linear_algebra::RULE, select_and_scatter::RULE]),
    Expansion::Types(&complex::Pairs),
    Expansion::Rules(&[bitcast::RULE]),
    Expansion::Types(&narrow::Widened),
    Expansion::Rules(&[elementwise::RULE]),
];

/// Whether [`expand`] may have work to do. This is one quick walk.
pub fn is_needed(computation: &Computation) -> bool {
    computation.nested().any(|region| EXPANSIONS.iter().any(|expansion| expansion.applies_directly(region)))
}

/// The result gains from being optimised again.
pub fn expand(computation: &Computation) -> Result<Computation> {
    let mut current = Cow::Borrowed(computation);
    for expansion in EXPANSIONS {
        let expanded = match expansion {
            Expansion::Rules(rules) => rules::apply(&current, rules)?,
            Expansion::Types(encoding) => retype::apply(&current, encoding)?,
        };
        current = expanded.map_or(current, Cow::Owned);
    }
    Ok(current.into_owned())
}

impl Expansion {
    /// Leaves regions aside.
    fn applies_directly(&self, computation: &Computation) -> bool {
        match self {
            Self::Rules(rules) => {
                let matches = |instruction: &Instruction| rules::find(rules, computation, instruction).is_some();
                computation.instructions().iter().any(matches)
            }
            Self::Types(encoding) => {
                computation.values().any(|value| encoding.replaces(computation.shape(value).element))
            }
        }
    }
}
