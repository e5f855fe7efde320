//! Prefetches, for which Cranelift has no instruction.
//!
//! Each is written as a load with a trap code of its own. That keeps it from being dropped, and has Cranelift report
//! where it went. There the opcode becomes that of the prefetch with the same length and addressing:
//! `movzx eax, byte [rdi+64]` turns into `prefetcht0 [rdi+64]`, and `ldr x3, [x0, #64]` into `prfm pldl1keep, [x0, #64]`.

use super::*;
use crate::kernel::Access;

pub(super) const MARK: ir::TrapCode = ir::TrapCode::unwrap_user(1);

impl Translator<'_> {
    pub(super) fn prefetch(&mut self, access: &Access) {
        let (register, offset) = self.address(access, 0, 1);
        let flags = MemFlagsData::new().with_trap_code(Some(MARK));
        if self.is_x86 {
            self.ins().uload8(types::I32, flags, register, offset);
        } else {
            self.ins().load(types::I64, flags, register, offset);
        }
    }
}

/// `site` starts with a marked load. One that stayed a load could fault, so any other encoding is an error.
pub(super) fn patch(site: &mut [u8], target: Target) -> Result<()> {
    let unknown = || internal("Cranelift made no plain load of a prefetch");
    if target.level().is_x86() {
        let rex_bytes = usize::from(site[0] & 0xf0 == 0x40);
        let [0x0f, opcode @ 0xb6, modrm, ..] = &mut site[rex_bytes..] else { return Err(unknown()) };
        *opcode = 0x18;
        *modrm = *modrm & 0xc7 | 1 << 3;
    } else {
        let word = site.first_chunk_mut().ok_or_else(unknown)?;
        let load = u32::from_le_bytes(*word);
        // With a scaled offset, an unscaled one, or an index register.
        if load & 0xffc0_0000 != 0xf940_0000 && !matches!(load & 0xffe0_0c00, 0xf840_0000 | 0xf860_0800) {
            return Err(unknown());
        }
        // The field of the destination register becomes the kind of prefetch.
        *word = ((load ^ 0x00c0_0000) & !31).to_le_bytes();
    }
    Ok(())
}
