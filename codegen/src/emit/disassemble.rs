//! Linked code as text.

use std::fmt::Write;

use iced_x86::{DecoderOptions, Formatter, IntelFormatter};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

use crate::{Code, Target};

/// Each function's instructions with their offsets. Those of x86-64 are in Intel syntax.
pub fn disassemble(code: &Code, target: Target) -> String {
    let list = if target.level().is_x86() { list_x86 } else { list_aarch64 };
    let mut text = String::new();
    for symbol in &code.symbols {
        let _ = writeln!(text, "{}:", symbol.name);
        list(symbol.range.start, &code.bytes[symbol.range.clone()], &mut text);
    }
    text
}

fn list_x86(start: usize, bytes: &[u8], text: &mut String) {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    for instruction in iced_x86::Decoder::with_ip(64, bytes, start as u64, DecoderOptions::NONE) {
        let _ = write!(text, "{:8x}  ", instruction.ip());
        formatter.format(&instruction, text);
        text.push('\n');
    }
}

fn list_aarch64(start: usize, bytes: &[u8], text: &mut String) {
    for (offset, &word) in (start..).step_by(4).zip(bytes.as_chunks().0) {
        let _ = writeln!(text, "{offset:8x}  {}", aarch64(offset, u32::from_le_bytes(word)));
    }
}

fn aarch64(offset: usize, word: u32) -> String {
    // The decoder lacks `usdot`, which is `sdot` with one more bit.
    if word & 0xffe0_fc00 == 0x4e80_9c00 {
        return format!("u{}", aarch64(offset, word & !0x800));
    }
    let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())) else {
        return format!(".inst {word:#010x}");
    };
    instruction.operands.iter().fold(instruction.to_string(), |text, operand| match *operand {
        Operand::PCOffset(distance) => text.replace(&operand.to_string(), &format!("{:#x}", offset as i64 + distance)),
        _ => text,
    })
}
