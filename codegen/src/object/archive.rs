//! Static libraries, in the GNU format.

const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_BYTES: usize = 60;

/// A library of one object, which defines `symbols`. It records no time and no owner.
pub fn archive<'a>(object: &[u8], symbols: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let (count, names) = symbols.fold((0, String::new()), |(count, names), symbol| (count + 1, names + symbol + "\0"));
    let index_bytes = (4 + 4 * count + names.len()).next_multiple_of(2);
    let object_offset = (MAGIC.len() + HEADER_BYTES + index_bytes) as u32;
    let mut index =
        [&(count as u32).to_be_bytes(), &*object_offset.to_be_bytes().repeat(count), names.as_bytes()].concat();
    index.resize(index_bytes, 0);

    let mut library = MAGIC.to_vec();
    for (name, contents) in [("/", &*index), ("model.o/", object)] {
        library.extend(format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, contents.len()).bytes());
        library.extend_from_slice(contents);
        library.resize(library.len().next_multiple_of(2), b'\n');
    }
    library
}
