//! NumPy's format for one array: a Python literal that describes it, then its bytes.

use std::io::{self, Read, Write};

use luffer_hlo::{Builder, Dims, ElementKind, ensure, eval, invalid, narrow, unsupported};

use super::{Array, damaged, fill};
use crate::{ElementType, Result, Shape, Tensor};

pub const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 16;

/// `source` holds at most `length` bytes.
pub fn read(source: &mut dyn Read, length: u64) -> Result<Array> {
    let header = read_header(source)?;
    let malformed = || invalid!("expected a NumPy header, found {}", header.trim().escape_debug());
    let description = field(&header, "descr").ok_or_else(malformed)?;
    let quoted = description.strip_prefix(['\'', '"']).and_then(|rest| rest.split(['\'', '"']).next());
    let code = quoted.ok_or_else(|| unsupported!("expected an array of numbers, found one of records"))?;
    let plain = code.trim_start_matches(['<', '>', '|', '=']);
    let letters = plain.strip_prefix('U').and_then(|letters| letters.parse().ok()).filter(|&letters| letters > 0);
    let (element, is_raw) = if letters.is_some() { (ElementType::U32, false) } else { element_of(plain)? };
    let is_fortran = field(&header, "fortran_order").ok_or_else(malformed)?.starts_with("True");
    let mut shape = Shape { element, dims: field(&header, "shape").and_then(tuple).ok_or_else(malformed)? };
    if is_fortran {
        shape.dims.reverse();
    }
    let rank = shape.rank();
    shape.dims.extend(letters);
    ensure!(shape.bytes() as u64 <= length, "truncated: {shape} takes {} bytes, found {length}", shape.bytes());

    let mut tensor = fill(shape, source)?;
    if code.starts_with('>') {
        let bytes = tensor.bytes_mut().expect("a new tensor is not shared");
        bytes.chunks_exact_mut(element.real().bytes()).for_each(<[u8]>::reverse);
    }
    let tensor = if is_fortran { transposed(tensor, rank)? } else { tensor };
    Ok(Array { name: None, tensor: if letters.is_some() { decode_strings(&tensor)? } else { tensor }, is_raw })
}

/// NumPy's strings are rows of code points, which zeros fill up.
fn decode_strings(rows: &Tensor) -> Result<Tensor> {
    let (&width, dims) = rows.dims().split_last().expect("it has a dimension of letters");
    let decode = |row: &[u32]| {
        let letters = row[..row.iter().rposition(|&point| point != 0).map_or(0, |last| last + 1)].iter();
        letters.map(|&point| char::from_u32(point).ok_or_else(|| invalid!("{point:#x} is no character"))).collect()
    };
    Tensor::from_strings(dims, rows.values()?.chunks(width).map(decode).collect::<Result<Vec<String>>>()?)
}

fn write_strings(out: &mut dyn Write, dims: &[usize], strings: &[String]) -> io::Result<()> {
    let width = strings.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
    write_header(out, &format!("U{width}"), dims)?;
    strings.iter().try_for_each(|text| {
        let points = text.chars().map(u32::from).chain(std::iter::repeat(0)).take(width);
        out.write_all(&points.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
    })
}

fn write_header(out: &mut dyn Write, code: &str, dims: &[usize]) -> io::Result<()> {
    let dims: String = dims.iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({dims}), }}");
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    out.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(out, "{header:0$}", length - 1)
}

pub fn write(out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let element = tensor.element();
    if let Ok(strings) = tensor.strings() {
        return write_strings(out, tensor.dims(), strings);
    }
    write_header(out, &type_code(element).unwrap_or_else(|| format!("V{}", element.bytes())), tensor.dims())?;
    if element.bits() < 8 {
        let mut bytes = tensor.bytes().to_vec();
        narrow::to_host(element, &mut bytes);
        return out.write_all(&bytes);
    }
    out.write_all(tensor.bytes())
}

fn read_header(source: &mut dyn Read) -> Result<String> {
    let (mut start, mut length) = ([0; 8], [0; 4]);
    source.read_exact(&mut start).map_err(damaged)?;
    ensure!(start.starts_with(MAGIC), "expected a NumPy array");
    let version = start[MAGIC.len()];
    ensure!((1..=3).contains(&version), "expected version 1, 2 or 3 of the .npy format, found {version}");
    source.read_exact(&mut length[..if version == 1 { 2 } else { 4 }]).map_err(damaged)?;
    let length = u32::from_le_bytes(length) as usize;
    ensure!(length <= MAX_HEADER_BYTES, "expected a header of at most {MAX_HEADER_BYTES} bytes, found {length}");
    let mut header = vec![0; length];
    source.read_exact(&mut header).map_err(damaged)?;
    Ok(String::from_utf8_lossy(&header).into_owned())
}

/// The header from the value of `key` on.
fn field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    Some(header.split_once(key)?.1.split_once(':')?.1.trim_start())
}

fn tuple(text: &str) -> Option<Dims> {
    let sizes = text.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim).filter(|size| !size.is_empty());
    sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect()
}

/// NumPy's name for a type, without the byte order.
fn type_code(element: ElementType) -> Option<String> {
    let kind = match element.kind() {
        ElementKind::Bool => 'b',
        ElementKind::Signed if element.bits() >= 8 => 'i',
        ElementKind::Unsigned if element.bits() >= 8 => 'u',
        ElementKind::Float if element.bits() >= 16 && element != ElementType::Bf16 => 'f',
        ElementKind::Complex => 'c',
        _ => return None,
    };
    Some(format!("{kind}{}", element.bytes()))
}

/// The type, and whether it only stands for raw bytes.
fn element_of(code: &str) -> Result<(ElementType, bool)> {
    match code {
        // `ml_dtypes` calls one of its 8-bit floats `f1`.
        "V1" | "f1" => Ok((ElementType::U8, true)),
        "V2" => Ok((ElementType::U16, true)),
        "O" => Err(unsupported!("expected an array of numbers or of `str`, found pickled Python objects")),
        _ => match ElementType::ALL.iter().find(|&&element| type_code(element).as_deref() == Some(code)) {
            Some(&element) => Ok((element, false)),
            None => Err(unsupported!("expected an array of numbers, found NumPy's type '{code}'")),
        },
    }
}

/// Reverses the first `rank` dimensions.
fn transposed(tensor: Tensor, rank: usize) -> Result<Tensor> {
    let reversed: Dims = (0..rank).rev().chain(rank..tensor.dims().len()).collect();
    let computation = Builder::region([tensor.shape().clone()], |b, x| Ok([b.transpose(x[0], &reversed)?]))?;
    Ok(eval::evaluate(&computation, &[tensor], &eval::Plain)?.remove(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(header: &str, data: &[u8]) -> Result<Array> {
        let file = [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat();
        read(&mut &file[..], file.len() as u64)
    }

    #[test]
    fn fortran_order_and_big_endian() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let array = parse(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]).unwrap();
        assert_eq!(array.tensor, Tensor::from_vec(&[2, 3], vec![1_i16, 2, 3, 4, 5, 256]).unwrap());
    }

    #[test]
    fn every_type_survives_a_round_trip() {
        for &element in ElementType::ALL {
            let tensor = Tensor::from_f64s(Shape::new(element, &[2, 1]), &[1.0, -2.0]).unwrap();
            let mut file = Vec::new();
            write(&mut file, &tensor).unwrap();
            assert_eq!(read(&mut &file[..], u64::MAX).unwrap().typed(element).unwrap(), tensor);
        }
    }

    #[test]
    fn strings_survive_a_round_trip() {
        let (tensor, mut file) = (Tensor::from_strings(&[3, 1], ["", "größe", "a"]).unwrap(), Vec::new());
        write(&mut file, &tensor).unwrap();
        assert_eq!(read(&mut &file[..], u64::MAX).unwrap().tensor, tensor);
    }

    #[test]
    fn bad_files_are_refused() {
        for (code, shape, cause) in [
            ("'<f4'", "(3,)", "truncated"),
            ("'<f4'", "(99999999999, 99999999999)", "truncated"),
            ("'<f4'", "(-1,)", "expected a NumPy header"),
            ("'|S8'", "()", "type 'S8'"),
            ("'|O'", "()", "pickled"),
            ("[('a', '<f4')]", "()", "records"),
        ] {
            let error = parse(&format!("{{'descr': {code}, 'fortran_order': False, 'shape': {shape}}}"), &[0; 8]);
            assert!(error.unwrap_err().message.contains(cause), "{code} {shape}");
        }
    }
}
