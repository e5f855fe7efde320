//! Compiles functions side by side, and joins them into one blob without relocations.

use cranelift_codegen::Context;
use cranelift_codegen::binemit::Reloc;
use luffer_hlo::{Error, ErrorKind, Result};

use super::{Emitted, Referent, clif, emitter, internal, wide};
use crate::kernel::{self, Datum, Function};
use crate::{Code, Emitter, Options, Symbol, Target, threads};

/// Functions start on cache lines, which also aligns their constant pools.
const FUNCTION_ALIGNMENT: usize = 64;
const DATUM_BYTES: usize = size_of::<i64>();

/// The code of `functions`, in their order. Each is followed by its data.
pub fn link(functions: &[Function], options: &Options) -> Result<Code> {
    let target = options.target;
    if options.verify {
        kernel::verify(functions, target)?;
    }
    let costs: Vec<usize> = functions.iter().map(cost).collect();
    let emitted = threads::map(&costs, || None, |context, index| compile(context, &functions[index], target));
    let emitted: Vec<Emitted> = emitted.into_iter().collect::<Result<_>>()?;
    if options.verify {
        // Only now is it known what each function spills.
        kernel::verify_stack(functions, &Vec::from_iter(emitted.iter().map(|emitted| emitted.stack_bytes)))?;
    }
    join(functions, &emitted, target)
}

fn join(functions: &[Function], emitted: &[Emitted], target: Target) -> Result<Code> {
    let mut symbols = Vec::new();
    let mut data_starts = Vec::new();
    let mut length = 0_usize;
    for (function, emitted) in functions.iter().zip(emitted) {
        let start = length.next_multiple_of(FUNCTION_ALIGNMENT);
        let data_start = (start + emitted.bytes.len()).next_multiple_of(DATUM_BYTES);
        symbols.push(Symbol { name: function.name.clone(), range: start..start + emitted.instructions });
        data_starts.push(data_start);
        length = data_start + DATUM_BYTES * function.data.len();
    }

    // Padding is an instruction that traps.
    let mut bytes = vec![if target.level().is_x86() { 0xcc } else { 0 }; length];
    for (number, (function, emitted)) in functions.iter().zip(emitted).enumerate() {
        let start = symbols[number].range.start;
        let distance = |site: usize, to: Referent| match to {
            Referent::Function(id) => symbols[id.index()].range.start as i64 - site as i64,
            Referent::Data => data_starts[number] as i64 - site as i64,
        };
        bytes[start..][..emitted.bytes.len()].copy_from_slice(&emitted.bytes);
        for reference in &emitted.references {
            let site = start + reference.offset;
            patch(&mut bytes[site..], reference.kind, distance(site, reference.to) + reference.addend)?;
        }
        for (site, datum) in (data_starts[number]..).step_by(DATUM_BYTES).zip(&function.data) {
            let value = match *datum {
                Datum::Integer(integer) => integer,
                Datum::DistanceTo(id) => distance(site, Referent::Function(id)),
            };
            bytes[site..][..DATUM_BYTES].copy_from_slice(&value.to_le_bytes());
        }
    }
    Ok(Code { bytes, symbols })
}

/// Roughly the time that a function takes to compile. Cranelift spends several times as long on a value.
fn cost(function: &Function) -> usize {
    match emitter(function) {
        Emitter::Cranelift => 8 * function.values.len() + 100,
        Emitter::Wide => function.values.len(),
    }
}

/// A thread keeps one context for all that it gives Cranelift.
fn compile(context: &mut Option<Context>, function: &Function, target: Target) -> Result<Emitted> {
    let compiled = match emitter(function) {
        Emitter::Cranelift => clif::compile(context.get_or_insert_with(Context::new), function, target),
        Emitter::Wide => Ok(wide::compile(function)),
    };
    compiled.map_err(|error| error.at(&function.name))
}

/// Makes the instruction at the start of `site` refer to the byte `distance` after it.
fn patch(site: &mut [u8], kind: Reloc, distance: i64) -> Result<()> {
    let within = |bits: u32| {
        if distance.abs() < 1 << bits {
            return Ok(());
        }
        let message = format!("the code spans more than the {} MiB that a call can reach", 1 << (bits - 20));
        Err(Error::new(ErrorKind::Limit, message))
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
            let register = old & 31;
            let low = distance as u32 & 0xfff;
            let high = distance >> 12;
            let add_or_sub = if high < 0 { 0xd140_0000 } else { 0x9140_0000 };
            write(0, 0x1000_0000 | (low & 3) << 29 | (low >> 2) << 5 | register);
            write(4, add_or_sub | (high.unsigned_abs() as u32) << 10 | register << 5 | register);
        }
        Reloc::Aarch64AddAbsLo12Nc => {}
        _ => return Err(internal(format_args!("Cranelift asked for the relocation {kind}"))),
    }
    Ok(())
}
