//! From one instruction to its bytes.

use super::instruction::*;
use super::opcodes::*;

/// Appends the instruction. A memory operand without a base is relative to the instruction's end: this then gives the
/// position of its four-byte displacement.
pub fn encode(instruction: &Instruction<Register>, out: &mut Vec<u8>) -> Option<usize> {
    let opcode = instruction.opcode;
    let number = |field: Field| instruction[field].map_or(0, Register::number);
    let reg = instruction[Field::Reg].map_or(opcode.digit, Register::number);
    let (vvvv, rm, index) = (number(Field::Vvvv), number(Field::Rm), number(Field::Index));
    let has_mask = instruction[Field::Mask].is_some_and(|mask| mask.class() == Class::Mask);
    let broadcast = instruction.place.is_some_and(|place| place.broadcast);
    let is_evex = opcode.scheme == Scheme::Evex
        || instruction.length == 64
        || (reg | vvvv | rm | index) >= 16
        || has_mask
        || broadcast;
    debug_assert!(!is_evex || matches!(opcode.scheme, Scheme::Evex | Scheme::Either), "{instruction:?} needs EVEX");

    let w = u8::from(opcode.width == Width::W1 || is_evex && opcode.width == Width::WE);
    let x = if instruction.place.is_some() { index >> 3 & 1 } else { rm >> 4 };
    let rxb = (reg >> 3 & 1) << 2 | x << 1 | rm >> 3 & 1;
    let map = opcode.map as u8;
    let length = instruction.length / 32;
    let vvvv_and_prefix = (!vvvv & 15) << 3 | opcode.prefix as u8;
    if is_evex {
        let mask = if has_mask { number(Field::Mask) } else { 0 };
        let modes = u8::from(instruction.zeroing) << 7 | length << 5 | u8::from(broadcast) << 4;
        let last = modes | (!(vvvv | index) & 16) >> 1 | mask;
        out.extend([0x62, !rxb << 5 | !reg & 16 | map, w << 7 | vvvv_and_prefix | 4, last]);
    } else if opcode.scheme == Scheme::Legacy {
        legacy_prefixes(opcode, w << 3 | rxb, out);
    } else if opcode.map == Map::M0F && w == 0 && rxb & 3 == 0 {
        out.extend([0xc5, !rxb >> 2 << 7 | vvvv_and_prefix | length << 2]);
    } else {
        out.extend([0xc4, !rxb << 5 | map, w << 7 | vvvv_and_prefix | length << 2]);
    }

    let is_short = opcode.immediate == Immediate::Shortest && i8::try_from(instruction.immediate).is_ok();
    out.push(opcode.byte | u8::from(is_short) << 1);
    let mut relative = None;
    match instruction.address() {
        None => out.push(0xc0 | (reg & 7) << 3 | rm & 7),
        Some(address) => {
            // EVEX counts a one-byte displacement in units of the operand.
            let unit = if broadcast { Some(opcode.lane_bytes()) } else { opcode.memory_bytes(instruction.length) };
            relative = memory_operand(reg, address, unit.filter(|_| is_evex).unwrap_or(1).into(), out);
        }
    }
    match opcode.immediate {
        Immediate::Absent => {}
        Immediate::I8 if !has_mask => out.push(instruction.immediate as u8 | number(Field::Mask) << 4),
        Immediate::I32 | Immediate::Shortest if !is_short => out.extend(instruction.immediate.to_le_bytes()),
        _ => out.push(instruction.immediate as u8),
    }
    relative
}

fn legacy_prefixes(opcode: Opcode, rex: u8, out: &mut Vec<u8>) {
    if opcode.prefix != Prefix::NP {
        out.push([0x66, 0xf3, 0xf2][opcode.prefix as usize - 1]);
    }
    // Without REX, byte registers 4 to 7 would be `ah` and its kin.
    if rex != 0 || opcode.span == Span::Bytes(1) {
        out.push(0x40 | rex);
    }
    if opcode.map == Map::M0F {
        out.push(0x0f);
    }
}

fn memory_operand(reg: u8, address: Address<Register>, unit: i32, out: &mut Vec<u8>) -> Option<usize> {
    /// As a base, this number stands for "a SIB byte follows"; as an index, for none.
    const ESCAPE: u8 = 4;
    /// As a base without a displacement, this one stands for the instruction pointer.
    const RELATIVE: u8 = 5;
    let reg = (reg & 7) << 3;
    let displacement = address.place.displacement;
    let Some(base) = address.base.map(|base| base.number() & 7) else {
        out.push(reg | RELATIVE);
        out.extend(displacement.to_le_bytes());
        return Some(out.len() - 4);
    };
    let short = i8::try_from(displacement >> unit.ilog2()).ok().filter(|_| displacement & (unit - 1) == 0);
    let mode = match short {
        Some(0) if base != RELATIVE => 0,
        Some(_) => 0x40,
        None => 0x80,
    };
    if address.index.is_some() || base == ESCAPE {
        let index = address.index.map_or(ESCAPE, |index| index.number() & 7);
        out.extend([mode | reg | ESCAPE, (address.place.scale.ilog2() as u8) << 6 | index << 3 | base]);
    } else {
        out.push(mode | reg | base);
    }
    match short {
        Some(_) if mode == 0 => {}
        Some(short) => out.push(short as u8),
        None => out.extend(displacement.to_le_bytes()),
    }
    None
}
