//! Choosing among a case's variants by what the CPU offers.
//!
//! Under a hypervisor `cpuid` takes longer than a small model runs, and an object keeps no state in which to remember
//! the answer. So the choice is an indirect function, which glibc resolves as it loads the program.

use cranelift::prelude::types::I64;
use cranelift::prelude::{InstBuilder, IntCC};
use cranelift_module::{FuncId, Linkage};
use luffer_hlo::Result;

use super::entry::{RUN_SIZED, Support};
use super::{Platform, Prototype, Refusal, Variant, Writer};
use crate::Level;

/// Takes a leaf below its subleaf, and returns its `ecx` above its `ebx`; for a subleaf but 0, its `eax`.
const CPUID: &[&[u8]] = &[
    &[0x53],                   // push rbx
    &[0x89, 0xf8],             // mov eax, edi
    &[0x48, 0xc1, 0xef, 0x20], // shr rdi, 32
    &[0x89, 0xf9],             // mov ecx, edi
    &[0x0f, 0xa2],             // cpuid
    &[0x48, 0xc1, 0xe1, 0x20], // shl rcx, 32
    &[0x48, 0x01, 0xd9],       // add rcx, rbx
    &[0x85, 0xff],             // test edi, edi
    &[0x48, 0x0f, 0x44, 0xc1], // cmovz rax, rcx
    &[0x5b],                   // pop rbx
    &[0xc3],                   // ret
];

/// Takes leaf 1, and returns the sets of registers that the operating system saves: none, if it lacks `xgetbv`.
const SAVED_REGISTERS: &[&[u8]] = &[
    &[0x31, 0xc0],                   // xor eax, eax
    &[0x48, 0x0f, 0xba, 0xe7, 0x3b], // bt rdi, 32 + 27
    &[0x73, 0x05],                   // jnc to the ret
    &[0x31, 0xc9],                   // xor ecx, ecx
    &[0x0f, 0x01, 0xd0],             // xgetbv
    &[0xc3],                         // ret
];

/// A CPU too old to have the last three also saves no wide registers, so what it says of them does not matter.
const LEAVES: [i64; 4] = [1, 7, 0x8000_0001, 1 << 32 | 7];

/// The bits that must be set in each of [`LEAVES`], and in the saved registers.
fn requirements(level: Level) -> [u64; 5] {
    let ebx = |bits: &[u32]| bits.iter().map(|bit| 1 << bit).sum::<u64>();
    let ecx = |bits: &[u32]| ebx(bits) << 32;
    let (below, added) = match level {
        Level::Neon | Level::NeonDotProd | Level::NeonI8mm => return [0; 5],
        // SSE3, SSSE3, SSE4.1, SSE4.2 and POPCNT.
        Level::Baseline => return [ecx(&[0, 9, 19, 20, 23]), 0, 0, 0, 0],
        // FMA, AVX and F16C; BMI1, AVX2 and BMI2; LZCNT; the XMM and YMM registers.
        Level::Avx2 => (Level::Baseline, [ecx(&[12, 28, 29]), ebx(&[3, 5, 8]), ecx(&[5]), 0, 0b110]),
        Level::Avx2Vnni => (Level::Avx2, [0, 0, 0, 1 << 4, 0]),
        // AVX-512 F, DQ, CD, BW and VL; the mask and ZMM registers.
        Level::Avx512 => (Level::Avx2, [0, ebx(&[16, 17, 28, 30, 31]), 0, 0, 0b1110_0000]),
        Level::Avx512Vnni => (Level::Avx512, [0, ecx(&[11]), 0, 0, 0]),
    };
    std::array::from_fn(|word| requirements(below)[word] | added[word])
}

impl<'a> Writer<'a> {
    /// The function that runs the best of `variants`, with the prototype of a sized run.
    pub(super) fn by_cpu(
        &mut self,
        platform: &Platform,
        name: &str,
        variants: &'a [Variant],
        support: Support,
    ) -> Result<FuncId> {
        let define = |variant: &'a Variant| {
            Ok((variant.target.level(), self.variant(&format!("{name}.{}", variant.target), variant, support)?))
        };
        let mut choices = variants.iter().map(define).collect::<Result<Vec<_>>>()?;
        choices.sort();
        if let [(level, only)] = choices[..]
            && !level.is_x86()
        {
            return Ok(only);
        }
        if platform.has_indirect_functions() {
            // It is declared with the parameters of the function that it chooses, whose status passes through.
            let chooser = self.chooser(name, (RUN_SIZED.0, I64), &choices)?;
            self.indirect.push(chooser);
            return Ok(chooser);
        }
        let chooser = self.chooser(name, (&[], I64), &choices)?;
        self.define(&format!("{name}.best"), Linkage::Local, RUN_SIZED, |f, arguments| {
            let chosen = f.call(chooser, &[]);
            f.call_at(chosen, RUN_SIZED, arguments)
        })
    }

    /// A function that returns the address of the last of `choices` that the CPU runs.
    fn chooser(&mut self, symbol: &str, prototype: Prototype, choices: &[(Level, FuncId)]) -> Result<FuncId> {
        let name = |part: &str| format!("{symbol}.{part}");
        let cpuid = self.define_bytes(&name("cpuid"), (&[I64], I64), &CPUID.concat())?;
        let saved = self.define_bytes(&name("saved_registers"), (&[I64], I64), &SAVED_REGISTERS.concat())?;
        let refuse =
            self.define(&name("refuse"), Linkage::Local, RUN_SIZED, |f, _| f.status(Refusal::UnsupportedCpu as i64))?;
        self.define(&name("choose"), Linkage::Local, prototype, |f, _| {
            let mut words = Vec::from(LEAVES.map(|leaf| {
                let leaf = f.b.ins().iconst(I64, leaf);
                f.call(cpuid, &[leaf])
            }));
            words.push(f.call(saved, &words[..1]));
            let mut chosen = f.function_address(refuse);
            for &(level, function) in choices {
                let mut candidate = f.function_address(function);
                for (&word, required) in words.iter().zip(requirements(level)) {
                    let required = f.b.ins().iconst(I64, required as i64);
                    let found = f.b.ins().band(word, required);
                    let is_met = f.b.ins().icmp(IntCC::Equal, found, required);
                    candidate = f.b.ins().select(is_met, candidate, chosen);
                }
                chosen = candidate;
            }
            chosen
        })
    }
}
