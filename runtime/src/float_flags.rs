//! A thread's floating-point flags: rounding, the flushing of subnormals, and which exceptions trap.
//!
//! Audio hosts, XLA's threads and libraries built with `-ffast-math` change them, and a new thread inherits them.

/// Runs `body` with the default flags. The thread then has its own again, even if `body` changed them or panicked.
#[inline]
pub fn with_default_float_flags<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(register::Flags);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            // Reading is cheap, but writing stalls the processor.
            if register::read() != self.0 {
                register::write(self.0);
            }
        }
    }

    /// The optimiser takes the flags for constant, and could move inlined arithmetic past a change of them.
    #[inline(never)]
    fn call<T>(body: impl FnOnce() -> T) -> T {
        body()
    }

    let own = Restore(register::read());
    if own.0 & !register::STATUS != register::DEFAULT {
        register::write(own.0 & register::STATUS | register::DEFAULT);
    }
    call(body)
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Flags = u32;

    /// Every exception is masked.
    pub const DEFAULT: Flags = 0x1f80;
    /// Which exceptions have happened.
    pub const STATUS: Flags = 0x3f;

    #[inline]
    pub fn read() -> Flags {
        let mut flags = 0;
        // SAFETY: it writes the four bytes of `flags`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut flags, options(nostack, preserves_flags)) };
        flags
    }

    #[inline]
    pub fn write(flags: Flags) {
        // SAFETY: the flags are the defaults, which Rust assumes, or those that the caller came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const flags, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Flags = u64;

    pub const DEFAULT: Flags = 0;
    /// Another register records exceptions.
    pub const STATUS: Flags = 0;

    #[inline]
    pub fn read() -> Flags {
        let flags;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) flags, options(nostack, preserves_flags)) };
        flags
    }

    #[inline]
    pub fn write(flags: Flags) {
        // SAFETY: the flags are the defaults, which Rust assumes, or those that the caller came with.
        unsafe { asm!("msr fpcr, {}", in(reg) flags, options(nostack, preserves_flags)) };
    }
}
