//! Weights that are quantized block by block, with several codes in a byte.

use luffer_hlo::ElementType::{self, F32, I8, I64, U8};
use luffer_hlo::bounds::Bounds;
use luffer_hlo::{BinaryOp, Builder, Result, Size, Value, ensure, invalid};

use super::{with_bias, without_switches};
use crate::helpers::*;
use crate::onnx::ops::op;
use crate::{Context, Halves, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("MatMulNBits", matmul_n_bits),
        op("GatherBlockQuantized", gather).halves(Halves::Stored).half_if(|node, _| node.reads_half(2)),
    ]
}

fn bits(cx: &Context) -> Result<usize> {
    let bits = cx.attrs.or("bits", 4_usize)?;
    ensure!(matches!(bits, 2 | 4 | 8), "expected 2, 4 or 8 bits, found {bits}");
    Ok(bits)
}

/// The codes in the bytes along the last dimension, low bits first.
fn unpacked(b: &Builder, bytes: Value, bits: usize) -> Result<Value> {
    ensure!(b.element(bytes) == U8, "expected packed codes in u8, found {}", b.element(bytes));
    let sizes = sizes_from_rank(b, bytes, 1)?;
    let last = b.rank(bytes) - 1;
    let codes = b.bitcast(bytes, ElementType::integer(false, bits).expect("each width has an unsigned type"))?;
    b.reshape_sized(codes, &spliced(&sizes, last, &[&sizes[last] * (8 / bits)]))
}

/// The first `count` along an axis, of which there must be as many.
fn first(b: &Builder, x: Value, axis: usize, count: usize) -> Result<Value> {
    b.slice_along(x, axis, 0..count)
}

fn matmul_n_bits(cx: &Context) -> Result<Value> {
    without_switches(cx, &["weight_prepacked"])?;
    let [depth, columns, block] = ["K", "N", "block_size"].map(|name| factor(name, cx.attrs.require(name)?));
    let depth = depth?;
    let columns = columns?;
    let block = block?;
    let bits = bits(cx)?;
    ensure!(
        block >= 16 && block.is_power_of_two(),
        "expected a block size that is a power of two from 16, found {block}"
    );
    let x = cx.convert(cx.input(0)?, F32)?;
    let blocks = depth.div_ceil(block);
    let sizes = sizes_from_rank(cx, x, 1)?;
    let last = cx.rank(x) - 1;
    ensure!(cx.require_equal(&sizes[last], depth), "expected rows of K = {depth} elements, found {}", sizes[last]);
    let level = cx.attrs.or("accuracy_level", 0_usize)?;
    ensure!(level <= 4, "expected an accuracy level from 0 to 4, found {level}");

    // An input as a row for each column of the product.
    let matrix = |index, what, length: usize| {
        check_count(what, product(&[columns, length]), cx.input_shape(index)?.count())?;
        cx.reshape(cx.input(index)?, &[columns, length])
    };
    let product = if cx.input_shape(1)?.count() == 0 {
        broadcast_to(cx, cx.scalar(F32, 0)?, &spliced(&sizes, last, &[columns.into()]))?
    } else {
        let groups = cx.optional(4)?.map(|groups| first(cx, flatten(cx, groups)?, 0, depth)).transpose()?;
        let length = if groups.is_some() { depth } else { blocks * block };
        let of_codes = |of_blocks| {
            let of_blocks = cx.convert(of_blocks, F32)?;
            groups.map_or_else(|| repeat(cx, of_blocks, 1, block), |groups| take(cx, of_blocks, groups, 1, 0))
        };
        let zeros = match cx.optional_operand(3).map(|zeros| zeros.element()) {
            None => cx.scalar(F32, 1 << (bits - 1))?,
            Some(U8) => of_codes(first(
                cx,
                unpacked(cx, matrix(3, "bytes of zero points", (blocks * bits).div_ceil(8))?, bits)?,
                1,
                blocks,
            )?)?,
            Some(_) => of_codes(matrix(3, "zero points", blocks)?)?,
        };
        let codes = first(cx, unpacked(cx, matrix(1, "bytes of codes", blocks * block * bits / 8)?, bits)?, 1, length)?;
        let weights = cx.mul(cx.sub(cx.convert(codes, F32)?, zeros)?, of_codes(matrix(2, "scales", blocks)?)?)?;
        let weights = cx.transpose(weights, &[1, 0])?;
        if level == 4 && groups.is_none() {
            matmul(cx, rounded_to_bytes(cx, with_size(cx, x, last, length)?, block)?, weights)?
        } else {
            matmul(cx, x, first(cx, weights, 0, depth)?)?
        }
    };
    cx.convert(with_bias(cx, cx.convert(product, cx.input_element(0)?)?, 5)?, cx.input_element(0)?)
}

/// Quantizes each block of the last dimension to signed bytes, and dequantizes it again.
fn rounded_to_bytes(b: &Builder, x: Value, block: usize) -> Result<Value> {
    let sizes = b.sizes(x);
    let last = b.rank(x) - 1;
    let count = divide_size(b, "elements", &sizes[last], block)?;
    let blocks = b.reshape_sized(x, &spliced(&sizes, last, &[count, block.into()]))?;
    let largest = reduce(b, BinaryOp::Max, b.abs(blocks)?, &[last + 1])?;
    let of_codes = |of_blocks| b.reshape_sized(spread(b, of_blocks, blocks, &[last + 1])?, &sizes);
    // A block of zeros gives NaN here, which becomes the code 0.
    let codes = b.convert(b.round_even(b.mul(x, of_codes(b.div(number(b, x, 127)?, largest)?)?)?)?, I8)?;
    b.mul(b.convert(codes, F32)?, of_codes(over(b, largest, 127)?)?)
}

/// Only what is looked up is decoded. An index out of range gives zeros.
fn gather(cx: &Context) -> Result<Value> {
    let [data, indices, scales] = cx.inputs()?;
    let element = cx.element(data);
    let rank = rank_from(cx, data, 1)?;
    let (gathered, quantized) =
        (axis(cx.attrs.or("gather_axis", 0)?, rank)?, axis(cx.attrs.or("quantize_axis", 1)?, rank)?);
    let bits = if element == U8 { bits(cx)? } else { bits(cx).map(|_| 8)? };
    ensure!(bits == 8 || gathered + 1 < rank, "cannot gather along the axis that codes are packed along");
    let mut dims = cx.dims(data);
    dims[rank - 1] *= 8 / bits;
    let block = Some(size(cx.attrs.or("block_size", 128)?)?)
        .filter(|&block| block > 0)
        .unwrap_or(dims[quantized])
        .clamp(1, dims[quantized].max(1));
    let mut of_blocks = dims.clone();
    of_blocks[quantized] = dims[quantized].div_ceil(block);

    cx.check_indices(1, &Bounds::wrapping(&[dims[gathered]]))?;
    let indices = wrap_indices(cx, cx.convert(indices, I64)?, &[dims[gathered]])?;
    let codes = take(cx, data, indices, gathered, 0)?;
    let codes = cx.convert(if bits < 8 { unpacked(cx, codes, bits)? } else { codes }, F32)?;
    let parameter = |table| {
        let table = broadcast_to(cx, table, &of_blocks)
            .map_err(|_| invalid!("expected {of_blocks:?} for the blocks, found {}", cx.shape(table)))?;
        if gathered == quantized {
            return cx.convert(take(cx, table, cx.div(indices, int(cx, block as i64)?)?, gathered, 0)?, F32);
        }
        let along = if quantized < gathered { quantized } else { quantized + cx.rank(indices) - 1 };
        let rows = cx.convert(take(cx, table, indices, gathered, 0)?, F32)?;
        first(cx, repeat(cx, rows, along, block)?, along, dims[quantized])
    };
    let zeros = match cx.optional(3)? {
        Some(packed) if bits < 8 => parameter(first(cx, unpacked(cx, packed, bits)?, rank - 1, of_blocks[rank - 1])?)?,
        Some(zeros) => parameter(zeros)?,
        None => cx.scalar(F32, if element == U8 { 1 << (bits - 1) } else { 0 })?,
    };
    let values = cx.mul(cx.sub(codes, zeros)?, parameter(scales)?)?;
    let is_inside = cx.and(cx.ge(indices, int(cx, 0)?)?, cx.lt(indices, cx.size(Size::from(dims[gathered]))?)?)?;
    let is_inside = cx.broadcast_like(is_inside, values, &Vec::from_iter(gathered..gathered + cx.rank(indices)))?;
    cx.convert(keep_where(cx, is_inside, values)?, working_type(cx.element(scales)))
}
