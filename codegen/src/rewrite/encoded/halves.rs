//! Weights of 16-bit floats, and f32 ones that [hold no other values](crate::rewrite::Narrow).

use luffer_hlo::ElementType::{self, Bf16, F32};
use luffer_hlo::{Instruction, Op, Result, Value};

use super::Encodings;
use crate::rewrite::Narrow;
use crate::rewrite::pack::{Mode, Packer, Roles};
use crate::rewrite::views::Views;

/// With more rows, widening a weight for each row of tiles costs more than widening a panel apart.
pub const MAX_HALF_ROWS: usize = 32;
/// The same where widening takes a dozen instructions: one row of tiles.
const MAX_EMULATED_ROWS: usize = 6;

impl Encodings<'_> {
    /// The 16 bits that each element of an f32 value comes from or fits in, and their format.
    pub(super) fn halves(&self, x: Value) -> Result<Option<(Value, ElementType)>> {
        let b = self.packer.b;
        let views = Views::of(&b.so_far(), x);
        let definition = b.so_far().definition(views.base).cloned();
        let (bits, format) = match (definition, self.narrow(x)) {
            (Some(Instruction { op: Op::Decode(format), operands, .. }), _) => (operands[0], format),
            (_, Some(Narrow::Half(format))) if self.widens_quickly(format) => {
                (b.apply(Op::Encode(format), &[views.base])?, format)
            }
            _ => return Ok(None),
        };
        Ok(Some((views.apply(b, bits)?, format)))
    }

    fn widens_quickly(&self, format: ElementType) -> bool {
        format == Bf16 || self.packer.machine.loads_f16
    }

    /// A weight's f32s, as computed from its packed halves, and the packer for a product with them.
    pub(super) fn widened(&self, x: Value, roles: &Roles) -> Result<Option<(Packer<'_>, Value)>> {
        let b = self.packer.b;
        let found = if self.packer.is_weight { self.halves(x)? } else { None };
        let Some((bits, format)) = found else { return Ok(None) };
        let width = self.packer.panel_width(b.dims(x)[roles.column] / roles.groups, F32);
        let floats = b.apply(Op::Decode(format), &[self.packer.in_panels(bits, roles, width)?])?;
        let most_rows = if self.widens_quickly(format) { MAX_HALF_ROWS } else { MAX_EMULATED_ROWS };
        Ok(Some((
            Packer { mode: if roles.rows > most_rows { Mode::Always } else { Mode::Never }, ..self.packer },
            floats,
        )))
    }
}
