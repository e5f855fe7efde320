//! The wide emitter, which takes the kernels whose vectors have 8 lanes (AVX2) or 16 (AVX-512).
//!
//! A kernel is a leaf: it makes no call and names no other function, so its code needs nothing of the linker. It clears
//! the upper halves of the vector registers as it returns, since the 128-bit code around it would otherwise wait on
//! them.
//!
//! | Stage | Does |
//! |---|---|
//! | [`select`] | Turns kernel statements into x86 instructions on virtual registers, still structured and in SSA form |
//! | [`simplify`] | Drops what nothing uses, and makes loads and broadcasts their users' memory operands |
//! | [`liveness`] | Finds where each register is used and how many each loop needs |
//! | [`allocate`] | Assigns machine registers in one forward scan |
//! | [`assemble`] | Lays out the frame, and encodes |
//!
//! | Kernel type | Registers |
//! |---|---|
//! | Scalar `Bool` | A general one, whose low 32 bits are 0 or 1 |
//! | Scalar number | The low bits of a general or a vector one; the other bits mean nothing |
//! | Vector of `Bool` | A mask register, or on AVX2 a vector of 32-bit lanes that are all zeros or all ones |
//! | Vector of 64-bit lanes | Two *parts* |

mod allocate;
mod assemble;
mod encode;
mod instruction;
mod liveness;
mod opcodes;
mod program;
mod select;
mod simplify;
#[cfg(test)]
mod tests;

use super::Emitted;
use crate::kernel::Function;

pub(super) fn compile(function: &Function) -> Emitted {
    let mut program = select::select(function);
    simplify::simplify(&mut program);
    let liveness = liveness::analyse(&program);
    let mut pool = std::mem::take(&mut program.pool);
    let allocation = allocate::allocate(&program, &liveness, &mut pool);
    assemble::assemble(&program, &liveness, &allocation, &pool)
}
