//! Linked code as text.

use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use crate::{Code, Target};

/// Each function's instructions with their offsets: in Intel syntax for x86-64, and as `.inst` words for AArch64.
pub fn disassemble(code: &Code, target: Target) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);

    let mut text = String::new();
    for symbol in &code.symbols {
        let (start, bytes) = (symbol.range.start, &code.bytes[symbol.range.clone()]);
        let _ = writeln!(text, "{}:", symbol.name);
        if !target.level().is_x86() {
            for (index, word) in bytes.as_chunks().0.iter().enumerate() {
                let _ = writeln!(text, "{:8x}  .inst {:#010x}", start + 4 * index, u32::from_le_bytes(*word));
            }
        } else {
            for instruction in Decoder::with_ip(64, bytes, start as u64, DecoderOptions::NONE) {
                let _ = write!(text, "{:8x}  ", instruction.ip());
                formatter.format(&instruction, &mut text);
                text.push('\n');
            }
        }
    }
    text
}
