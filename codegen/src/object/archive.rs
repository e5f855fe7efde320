//! Static libraries, in the GNU format.

use luffer_hlo::Tensor;

use super::Contents;

const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_BYTES: usize = 60;

/// A library of one object, which defines `symbols`. It records no time and no owner.
pub fn archive<'a>(object: Contents, symbols: impl Iterator<Item = &'a str>) -> Contents {
    let (count, names) = symbols.fold((0, String::new()), |(count, names), symbol| (count + 1, names + symbol + "\0"));
    let index_bytes = (4 + 4 * count + names.len()).next_multiple_of(2);
    let object_offset = (MAGIC.len() + HEADER_BYTES + index_bytes) as u32;
    let mut index =
        [&(count as u32).to_be_bytes(), &*object_offset.to_be_bytes().repeat(count), names.as_bytes()].concat();
    index.resize(index_bytes, 0);

    // Members must have even lengths, as an object has.
    let header = |name: &str, bytes: usize| format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{bytes:<10}`\n", 0, 0, 0, 644);
    let object_header = header("model.o/", object.iter().map(|piece| piece.bytes().len()).sum());
    let start = [MAGIC, header("/", index_bytes).as_bytes(), &index, object_header.as_bytes()].concat();
    [Tensor::vector(start)].into_iter().chain(object).collect()
}
