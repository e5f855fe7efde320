//! Types narrower than a byte, between the form that [`ElementType`] asks for and NumPy's. Wider ones pass unchanged.

use crate::ElementType;

fn canonical(element: ElementType, byte: u8) -> u8 {
    if element == ElementType::Bool { (byte != 0).into() } else { element.stored_byte(byte) }
}

/// Whether [`from_host`] would change nothing.
pub fn is_canonical(element: ElementType, bytes: &[u8]) -> bool {
    element.bits() >= 8 || bytes.iter().all(|&byte| canonical(element, byte) == byte)
}

/// Gives each byte the spare bits that [`ElementType`] asks for.
pub fn from_host(element: ElementType, bytes: &mut [u8]) {
    if element.bits() < 8 {
        bytes.iter_mut().for_each(|byte| *byte = canonical(element, *byte));
    }
}

/// Clears those spare bits, as NumPy has them.
pub fn to_host(element: ElementType, bytes: &mut [u8]) {
    if element.is_signed() && element.bits() < 8 {
        bytes.iter_mut().for_each(|byte| *byte &= (1 << element.bits()) - 1);
    }
}
