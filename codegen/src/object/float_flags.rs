//! Keeps a thread's floating-point flags away from an object's code, as the runtime does for the JIT's.

use cranelift::prelude::types::{I32, I64};
use cranelift::prelude::{InstBuilder, IntCC, Value};
use cranelift_module::{FuncId, Linkage};
use luffer_hlo::Result;

use super::entry::RUN;
use super::{Body, Platform, Prototype, Writer};

/// The register that holds the flags, for which Cranelift has no instructions.
struct Register {
    /// Returns it.
    read: &'static [&'static [u8]],
    /// Sets it to its argument.
    write: &'static [&'static [u8]],
    default: i64,
    /// The bits that only record which exceptions have happened.
    status: i64,
}

const MXCSR: Register = Register {
    read: &[
        &[0x0f, 0xae, 0x5c, 0x24, 0xfc], // stmxcsr [rsp - 4]
        &[0x8b, 0x44, 0x24, 0xfc],       // mov eax, [rsp - 4]
        &[0xc3],                         // ret
    ],
    write: &[
        &[0x89, 0x7c, 0x24, 0xfc],       // mov [rsp - 4], edi
        &[0x0f, 0xae, 0x54, 0x24, 0xfc], // ldmxcsr [rsp - 4]
        &[0xc3],                         // ret
    ],
    default: 0x1f80,
    status: 0x3f,
};

const FPCR: Register = Register {
    read: &[
        &0xd53b_4400_u32.to_le_bytes(), // mrs x0, fpcr
        &0xd65f_03c0_u32.to_le_bytes(), // ret
    ],
    write: &[
        &0xd51b_4400_u32.to_le_bytes(), // msr fpcr, x0
        &0xd65f_03c0_u32.to_le_bytes(), // ret
    ],
    default: 0,
    status: 0,
};

impl Writer<'_> {
    /// A function that takes the address of another and its four arguments, and calls it with the default flags. The
    /// thread then has its own again.
    pub(super) fn with_default_flags(&mut self, name: &str, platform: &Platform) -> Result<FuncId> {
        const ACCESS: Prototype = (&[I64], I64);
        let register = if platform.is_x86() { MXCSR } else { FPCR };
        let read = self.define_bytes(&format!("{name}.read_flags"), (&[], I64), &register.read.concat())?;
        let write = self.define_bytes(&format!("{name}.write_flags"), ACCESS, &register.write.concat())?;
        self.define(&format!("{name}.with_default_flags"), Linkage::Local, (&[I64; 5], I32), |f, parameters| {
            let own = f.call(read, &[]);
            let [status, default] = [register.status, register.default].map(|bits| f.b.ins().iconst(I64, bits));
            let happened = f.b.ins().band(own, status);
            let wanted = f.b.ins().bor(happened, default);
            f.change_flags(write, own, wanted);
            let result = f.call_at(parameters[0], RUN, &parameters[1..]);
            let left = f.call(read, &[]);
            f.change_flags(write, left, own);
            result
        })
    }
}

impl Body<'_> {
    /// Writing stalls the processor, so it is skipped where it would change nothing.
    fn change_flags(&mut self, write: FuncId, from: Value, to: Value) {
        let [change, done] = [(); 2].map(|()| self.b.create_block());
        let differs = self.b.ins().icmp(IntCC::NotEqual, from, to);
        self.b.ins().brif(differs, change, &[], done, &[]);
        self.b.switch_to_block(change);
        self.call(write, &[to]);
        self.b.ins().jump(done, &[]);
        self.b.switch_to_block(done);
    }
}
