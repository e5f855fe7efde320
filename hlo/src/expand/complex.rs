//! Complex tensors as pairs of real ones.

use smallvec::{SmallVec, smallvec};

use super::complex_math::{self, Complex};
use super::retype::{Encoding, Form, Retyper};
use crate::{BinaryOp, Builder, Dims, ElementType, Instruction, Op, Region, Result, UnaryOp, Value, Values};

/// The stored and the working form are the same: the real parts, then the imaginary parts.
pub(super) struct Pairs;

impl Encoding for Pairs {
    fn replaces(&self, element: ElementType) -> bool {
        element.is_complex()
    }

    fn parts(&self, element: ElementType, _: Form) -> SmallVec<[ElementType; 2]> {
        smallvec![element.real(); 2]
    }

    fn step(&self, b: &Builder, element: ElementType, forms: [Form; 2], parts: &[Value]) -> Result<Values> {
        match forms {
            [Form::Original, _] => separate(b, b.bitcast(parts[0], element.real())?),
            [_, Form::Original] => Ok(smallvec![b.bitcast(interleave(b, parts)?, element)?]),
            _ => Ok(parts.into()),
        }
    }

    fn lower(&self, retyper: &mut Retyper, instruction: &Instruction) -> Result<()> {
        let Instruction { op, operands, results, .. } = instruction;
        let b = retyper.b;
        let parts = match op {
            Op::Constant(tensor) => {
                let real = crate::Shape::new(tensor.element().real(), &with_pairs(tensor.dims()));
                separate(b, b.constant(tensor.reinterpret(real)?)?)?
            }
            Op::Iota { shape, dimension } => {
                convert(b, &[b.iota(shape.with_element(shape.element.real()), *dimension)?], shape.element)?
            }
            Op::Convert(to) => convert(b, &retyper.get(operands[0], Form::Stored)?, *to)?,
            Op::Bitcast(to) => bitcast(b, &retyper.get(operands[0], Form::Stored)?, *to, &retyper.dims(results[0]))?,
            Op::Binary(BinaryOp::Complex) => retyper.get_all(operands, Form::Stored)?,
            Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } => {
                elementwise(b, op, &retyper.get_all(operands, Form::Stored)?)?
            }
            Op::Dot { .. } | Op::Convolution(_) => contract(retyper, instruction)?,
            Op::Sort { dimension, .. } => {
                let comparator = comparator(retyper, instruction)?;
                b.push(Op::Sort { dimension: *dimension, comparator }, &retyper.get_all(operands, Form::Stored)?)?
            }
            Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::Barrier => {
                return retyper.forward(instruction, Form::Stored);
            }
            _ if op.regions().iter().all(|region| region.as_binary() == Some(BinaryOp::Add)) => {
                part_by_part(retyper, instruction)?
            }
            _ => return retyper.forward(instruction, Form::Stored),
        };
        retyper.set_all(results, Form::Stored, &parts);
        Ok(())
    }
}

fn with_pairs(dims: &[usize]) -> Dims {
    dims.iter().copied().chain([2]).collect()
}

/// From a real tensor with a last dimension of 2.
fn separate(b: &Builder, interleaved: Value) -> Result<Values> {
    let (dims, last) = (b.dims(interleaved), b.rank(interleaved) - 1);
    (0..2).map(|part| b.reshape(b.slice_along(interleaved, last, part..part + 1)?, &dims[..last])).collect()
}

fn interleave(b: &Builder, parts: &[Value]) -> Result<Value> {
    let dims: Dims = b.dims(parts[0]).into_iter().chain([1]).collect();
    b.concatenate(&[b.reshape(parts[0], &dims)?, b.reshape(parts[1], &dims)?], dims.len() - 1)
}

fn convert(b: &Builder, parts: &[Value], to: ElementType) -> Result<Values> {
    let re = b.convert(parts[0], to.real())?;
    Ok(match parts.get(1) {
        _ if !to.is_complex() => smallvec![re],
        Some(&im) => smallvec![re, b.convert(im, to.real())?],
        None => smallvec![re, b.full_like(re, 0)?],
    })
}

fn bitcast(b: &Builder, parts: &[Value], to: ElementType, dims: &[usize]) -> Result<Values> {
    let x = if let &[real] = parts { real } else { interleave(b, parts)? };
    let dims = if to.is_complex() { with_pairs(dims) } else { dims.into() };
    let grouped = match to.real().bits() / b.element(x).bits() {
        0 | 1 => x,
        ratio => b.reshape(x, &[&dims[..], &[ratio]].concat())?,
    };
    let result = b.reshape(b.bitcast(grouped, to.real())?, &dims)?;
    if to.is_complex() { separate(b, result) } else { Ok(smallvec![result]) }
}

fn elementwise(b: &Builder, op: &Op, parts: &[Value]) -> Result<Values> {
    let at = |first: usize| Complex { re: b.term(parts[first]), im: b.term(parts[first + 1]) };
    let (x, y) = (at(0), at(parts.len() - 2));
    let real = match *op {
        Op::Unary(UnaryOp::Real) => x.re,
        Op::Unary(UnaryOp::Imag) => x.im,
        Op::Unary(UnaryOp::Abs) => x.norm(),
        Op::Compare { direction, .. } => x.compare(direction, y),
        _ => {
            let Complex { re, im } = complex_math::apply(op, x, y)?;
            return Ok(smallvec![re.value()?, im.value()?]);
        }
    };
    Ok(smallvec![real.value()?])
}

/// A dot or a convolution, as up to four real ones.
fn contract(retyper: &mut Retyper, instruction: &Instruction) -> Result<Values> {
    let (b, to, mut op) = (retyper.b, retyper.element(instruction.result()), instruction.op.clone());
    match &mut op {
        Op::Dot { element, .. } => *element = to.real(),
        Op::Convolution(convolution) => convolution.element = to.real(),
        _ => {}
    }
    let mut factor = |position: usize| convert(b, &retyper.get(instruction.operands[position], Form::Stored)?, to);
    let (x, y) = (factor(0)?, factor(1)?);
    let product = |left: usize, right: usize| b.apply(op.clone(), &[x[left], y[right]]);
    if !to.is_complex() {
        return Ok(smallvec![product(0, 0)?]);
    }
    Ok(smallvec![b.sub(product(0, 0)?, product(1, 1)?)?, b.add(product(0, 1)?, product(1, 0)?)?])
}

/// An op that only moves or adds elements treats the real and the imaginary parts alike.
fn part_by_part(retyper: &mut Retyper, instruction: &Instruction) -> Result<Values> {
    let mut op = instruction.op.clone();
    for region in op.regions_mut() {
        *region = Builder::reducer(BinaryOp::Add, retyper.element(instruction.result()).real())?;
    }
    let operands = instruction.operands.iter().map(|&operand| retyper.get(operand, Form::Stored));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let apply = |part: usize| {
        retyper.b.apply(op.clone(), &operands.iter().map(|parts| parts[part % parts.len()]).collect::<Values>())
    };
    (0..2).map(apply).collect()
}

/// A sort's comparator takes both elements of the real parts, and then both of the imaginary parts.
fn comparator(retyper: &mut Retyper, sort: &Instruction) -> Result<Region> {
    let retyped = retyper.op(&sort.op, Form::Stored)?.regions()[0].clone();
    let mut order = Vec::new();
    for &operand in &sort.operands {
        let offsets: &[usize] = if retyper.element(operand).is_complex() { &[0, 2, 1, 3] } else { &[0, 1] };
        let first = order.len();
        order.extend(offsets.iter().map(|offset| first + offset));
    }
    Builder::region(retyped.parameter_shapes().iter().cloned(), |b, x| {
        b.inline(&retyped, &order.iter().map(|&position| x[position]).collect::<Values>())
    })
}
