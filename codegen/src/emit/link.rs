//! Compiles functions side by side, and joins them into one blob without relocations.

use cranelift_codegen::Context;
use cranelift_codegen::binemit::Reloc;
use luffer_hlo::{Error, ErrorKind, Result};

use super::{Emitted, Reference, clif, emitter, internal, wide};
use crate::kernel::Function;
use crate::{Code, Emitter, Options, Symbol, Target, threads};

type Compiled = (Emitted, Vec<Reference>);

/// The code of `functions`, in their order.
pub fn link(functions: &[Function], options: &Options) -> Result<Code> {
    let target = options.target;
    let costs: Vec<usize> = functions.iter().map(cost).collect();
    let compiled = threads::map(&costs, Context::new, |context, index| compile(context, &functions[index], target));
    let compiled: Vec<Compiled> = compiled.into_iter().collect::<Result<_>>()?;
    // Padding is an instruction that traps.
    let padding = if target.level().is_x86() { 0xcc } else { 0 };
    let mut code = Code::default();
    code.bytes.reserve(compiled.iter().map(|(emitted, _)| emitted.bytes.len().next_multiple_of(64)).sum());
    for (function, (emitted, _)) in functions.iter().zip(&compiled) {
        let start = code.bytes.len().next_multiple_of(64);
        code.bytes.resize(start, padding);
        code.bytes.extend_from_slice(&emitted.bytes);
        code.symbols.push(Symbol { name: function.name.clone(), range: start..start + emitted.instructions });
    }
    for (symbol, (_, references)) in code.symbols.iter().zip(&compiled) {
        for reference in references {
            let site = symbol.range.start + reference.offset;
            let distance =
                code.symbols[reference.callee.0 as usize].range.start as i64 + reference.addend - site as i64;
            patch(&mut code.bytes[site..], reference.kind, distance)?;
        }
    }
    Ok(code)
}

/// Roughly the time that a function takes to compile. Cranelift spends several times as long on a value.
fn cost(function: &Function) -> usize {
    match emitter(function) {
        Emitter::Cranelift => 8 * function.values.len() + 100,
        Emitter::Wide => function.values.len(),
    }
}

fn compile(context: &mut Context, function: &Function, target: Target) -> Result<Compiled> {
    let compiled = match emitter(function) {
        Emitter::Cranelift => clif::compile(context, function, target),
        Emitter::Wide => wide::compile(function, target),
    };
    compiled.map_err(|error| error.at(&function.name))
}

/// Makes the instruction at the start of `site` refer to the byte `distance` after it.
fn patch(site: &mut [u8], kind: Reloc, distance: i64) -> Result<()> {
    let within = |bits: u32| {
        let message = || format!("the code spans more than the {} MiB that a call can reach", 1 << (bits - 20));
        (distance.abs() < 1 << bits).then_some(()).ok_or_else(|| Error::new(ErrorKind::Limit, message()))
    };
    let old = u32::from_le_bytes([site[0], site[1], site[2], site[3]]);
    let mut write = |at: usize, word: u32| site[at..at + 4].copy_from_slice(&word.to_le_bytes());
    match kind {
        Reloc::X86PCRel4 | Reloc::X86CallPCRel4 => {
            within(31)?;
            write(0, distance as u32);
        }
        Reloc::Arm64Call => {
            within(27)?;
            write(0, old | (distance >> 2) as u32 & 0x03ff_ffff);
        }
        // `adrp; add` would tie the blob to a page boundary. It becomes `adr` for the low twelve bits of the distance
        // and `add` or `sub` for the next twelve.
        Reloc::Aarch64AdrPrelPgHi21 => {
            within(23)?;
            let (register, low, high) = (old & 31, distance as u32 & 0xfff, distance >> 12);
            let add_or_sub = if high < 0 { 0xd140_0000 } else { 0x9140_0000 };
            write(0, 0x1000_0000 | (low & 3) << 29 | (low >> 2) << 5 | register);
            write(4, add_or_sub | (high.unsigned_abs() as u32) << 10 | register << 5 | register);
        }
        Reloc::Aarch64AddAbsLo12Nc => {}
        _ => return Err(internal(format_args!("Cranelift asked for the relocation {kind}"))),
    }
    Ok(())
}
