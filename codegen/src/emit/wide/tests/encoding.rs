//! Every opcode, with random operands, against an independent decoder.

use iced_x86::Register::{AH, AL, AX, EAX, K0, R15, RAX, XMM0, YMM0, ZMM0};
use iced_x86::{Decoder, DecoderOptions, OpKind};

use crate::emit::wide::encode::encode;
use crate::emit::wide::instruction::*;
use crate::emit::wide::opcodes::*;

/// The encoder takes only numbers from registers, so any class serves.
fn random_instruction(rng: &mut fastrand::Rng, opcode: Opcode, name: &str) -> Instruction<Register> {
    let is_indexed = name.contains("GATHER") || name.contains("SCATTER");
    let has_evex = matches!(opcode.scheme, Scheme::Evex | Scheme::Either);
    let count = if name.starts_with('K') { 8 } else { [16, 32][usize::from(has_evex && rng.bool())] };
    let mut instruction = Instruction::new(opcode, [16, 32, 64][rng.usize(..2 + usize::from(has_evex))]);
    instruction = instruction.rm(Register(rng.u8(..count))).immediate([7, 0x70][rng.usize(..2)]);
    if matches!(opcode.immediate, Immediate::I32 | Immediate::Shortest) && rng.bool() {
        instruction.immediate = 0x1234;
    }
    instruction[Field::Reg] = (opcode.digit == 0 && !matches!(name, "MOV_IMMEDIATE" | "SETO") && rng.u8(..4) > 0)
        .then(|| Register(rng.u8(..count)));
    instruction[Field::Vvvv] =
        (opcode.scheme != Scheme::Legacy && !is_indexed && rng.bool()).then(|| Register(rng.u8(..count)));
    instruction[Field::Mask] = (has_evex && rng.bool()).then(|| Register(48 + rng.u8(1..8)));
    if opcode == PREFETCHT0 || opcode.span != Span::Never && rng.bool() {
        let displacement = rng.i32(-200..200) << rng.u8(..7);
        let broadcast = opcode.span == Span::Lanes && rng.bool();
        let place = Place { anchor: Anchor::Base, displacement, scale: 1 << rng.u8(..4), broadcast };
        let index = if is_indexed { Register(rng.u8(..count)) } else { Register::general(rng.u8(..16)) };
        let index = Some(index).filter(|&index| index != Register::RSP && (is_indexed || rng.bool()));
        instruction = instruction.at(Address { base: Some(Register::general(rng.u8(..16))), index, place });
    }
    instruction
}

/// The decoder lists each kind of register in order, and `spl` four places after `ah`, which has the same number.
fn number(register: iced_x86::Register) -> u8 {
    let first = [AL, AX, EAX, RAX, XMM0, YMM0, ZMM0, K0].into_iter().rfind(|&first| first <= register);
    first.map_or(0, |first| register as u8 - first as u8 - if (AH..AX).contains(&register) { 4 } else { 0 })
}

fn check(name: &str, instruction: &Instruction<Register>, decoded: &iced_x86::Instruction) {
    let context = format_args!("{name}: {instruction:?} is {decoded}");
    let mnemonic = format!("{:?}", decoded.mnemonic()).to_uppercase();
    let evex_spelling = mnemonic.replace("RNDSCALE", "ROUND").replace("32X4", "128");
    let expected = name.split('_').next().unwrap();
    assert!(
        [&mnemonic, &evex_spelling, evex_spelling.strip_suffix('D').unwrap_or_default()].contains(&expected),
        "{context}"
    );

    let mut registers: Vec<u8> = (0..decoded.op_count())
        .filter(|&at| decoded.op_kind(at) == OpKind::Register)
        .map(|at| number(decoded.op_register(at)))
        .collect();
    let fields = [Field::Reg, Field::Vvvv, Field::Rm].into_iter().take(if instruction.place.is_some() { 2 } else { 3 });
    let ignores = |field| instruction[field] == Some(Register(0));
    for register in fields.filter(|&field| !ignores(field)).filter_map(|field| instruction[field]) {
        let at = registers.iter().position(|&found| found == register.number());
        // EVEX ignores the fifth bit of a general register in the r/m field.
        let at = at.or_else(|| {
            registers
                .iter()
                .position(|&found| found + 16 == register.number())
                .filter(|_| (0..decoded.op_count()).any(|at| (AL..=R15).contains(&decoded.op_register(at))))
        });
        registers.swap_remove(at.unwrap_or_else(|| panic!("{context}")));
    }
    assert_eq!(instruction[Field::Mask].map_or(0, Register::number), number(decoded.op_mask()), "{context}");
    if instruction.opcode.immediate != Immediate::Absent && !name.starts_with("VBLENDV") {
        assert_eq!(decoded.immediate(decoded.op_count() - 1), instruction.immediate as u64, "{context}");
    }
    let Some(Address { base, index, place }) = instruction.address() else { return };
    let named = |register| (register != iced_x86::Register::None).then(|| number(register));
    assert_eq!(named(decoded.memory_base()), base.map(Register::number), "{context}");
    assert_eq!(named(decoded.memory_index()), index.map(Register::number), "{context}");
    assert!(index.is_none() || decoded.memory_index_scale() == place.scale.into(), "{context}");
    assert_eq!(decoded.memory_displacement64() as i64, place.displacement.into(), "{context}");
    assert_eq!(decoded.is_broadcast(), place.broadcast, "{context}");
}

#[test]
fn opcodes_decode_as_what_they_are_named() {
    let mut rng = fastrand::Rng::with_seed(1);
    for &(name, opcode) in ALL {
        // The table does not say which operands and lengths an opcode has, so the decoder rejects some attempts.
        let mut valid = 0;
        for _ in 0..1000 {
            let instruction = random_instruction(&mut rng, opcode, name);
            let mut bytes = Vec::new();
            encode(&instruction, &mut bytes);
            let decoded = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
            if !decoded.is_invalid() {
                assert_eq!(decoded.len(), bytes.len(), "{name}: {instruction:?}");
                check(name, &instruction, &decoded);
                valid += 1;
            }
        }
        assert!(valid >= 10, "{name} decodes only {valid} times");
    }
}
