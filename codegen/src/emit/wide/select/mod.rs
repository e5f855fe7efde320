//! Instruction selection. Every value gets its instructions where it is defined; a user that can do better, such as a
//! branch on a comparison, looks through it and leaves them to be removed.

mod compare;
mod control;
mod convert;
mod lanes;
mod memory;
mod scalar;
mod vector;

use luffer_hlo::Packing;
use rustc_hash::FxHashMap;

use super::instruction::*;
use super::opcodes::*;
use super::program::*;
use crate::kernel::{Binary, Condition, Function, Lane, Op, Packed, Type, Unary, Value};

/// The registers that hold a kernel value. If one is enough, both are the same.
type Parts = [Virtual; 2];

struct Selector<'a> {
    function: &'a Function,
    program: Program,
    /// Indexed by kernel value.
    parts: Vec<Option<Parts>>,
    constants: FxHashMap<Contents, Virtual>,
    /// The masks for the two parts, of each vector `Bool` that compares 64-bit lanes.
    part_masks: FxHashMap<Value, Parts>,
}

pub fn select(function: &Function) -> Program {
    let mut program = Program {
        length: 4 * function.lanes as u8,
        frame_bytes: function.frame_bytes(),
        parameters: Vec::new(),
        steps: Vec::with_capacity(2 * function.values.len()),
        joins: Vec::new(),
        registers: Vec::with_capacity(2 * function.values.len()),
        pool: Pool::default(),
    };
    program.steps.push(Step::Nothing);
    program.registers.push(Contents { class: Class::General, bytes: 8, constant: None });
    let parts = vec![None; function.values.len()];
    let (constants, part_masks) = Default::default();
    let mut this = Selector { function, program, parts, constants, part_masks };
    for parameter in (0..function.parameter_count as u32).map(Value) {
        let [register, _] = this.bind_fresh(parameter);
        this.program.parameters.push(register);
    }
    this.statements(&function.body);
    let zero = this.constant(Lane::I32.scalar(), 0);
    this.leave(zero);
    this.program
}

fn part_count(ty: Type) -> usize {
    if ty.vector && ty.lane.is_64_bit() { 2 } else { 1 }
}

fn lane_bytes(lane: Lane) -> u8 {
    if lane.is_64_bit() { 8 } else { 4 }
}

fn sign_bit(lane: Lane) -> u64 {
    1 << (8 * lane_bytes(lane) - 1)
}

fn is_general(ty: Type) -> bool {
    !ty.vector && !ty.lane.is_float()
}

impl Selector<'_> {
    fn has_avx512(&self) -> bool {
        self.program.has_avx512()
    }

    /// The vector length of instructions on `ty`.
    fn length(&self, ty: Type) -> u8 {
        if ty.vector { self.program.length } else { 16 }
    }

    fn contents(&self, ty: Type) -> Contents {
        let (class, bytes) = match ty.lane {
            _ if is_general(ty) => (Class::General, 8),
            Lane::Bool if self.has_avx512() => (Class::Mask, 2),
            _ => (Class::Vector, self.length(ty)),
        };
        Contents { class, bytes, constant: None }
    }

    /// A new register for one part of `ty`.
    fn fresh(&mut self, ty: Type) -> Virtual {
        self.program.add_register(self.contents(ty))
    }

    fn bind_fresh(&mut self, value: Value) -> Parts {
        let ty = self.function.ty(value);
        let parts = self.make_parts(ty, |this, _| this.fresh(ty));
        *self.parts[value.index()].insert(parts)
    }

    fn intern(&mut self, ty: Type, constant: Constant) -> Virtual {
        let contents = Contents { constant: Some(constant), ..self.contents(ty) };
        *self.constants.entry(contents).or_insert_with(|| self.program.add_register(contents))
    }

    /// The low bits of `bits` in every lane.
    fn constant(&mut self, ty: Type, bits: u64) -> Virtual {
        let bytes = lane_bytes(ty.lane);
        let bits = if ty == Lane::Bool.vector() { bits.wrapping_neg() } else { bits } & u64::MAX >> (64 - 8 * bytes);
        let is_vector = self.contents(ty).class == Class::Vector;
        self.intern(ty, if is_vector { Constant::Splat { bits, bytes } } else { Constant::Bits(bits) })
    }

    /// A vector of 32-bit lanes.
    fn dwords(&mut self, dword: impl Fn(usize) -> u32) -> Virtual {
        let offset = self.program.pool.offset((0..self.function.lanes).flat_map(|lane| dword(lane).to_le_bytes()));
        self.intern(Lane::I32.vector(), Constant::Pooled(offset))
    }

    /// The bits of every lane, if the register is such a constant.
    fn known(&self, register: Virtual) -> Option<u64> {
        match self.program.contents(register).constant? {
            Constant::Bits(bits) | Constant::Splat { bits, .. } => Some(bits),
            Constant::Pooled(_) | Constant::FrameAddress(_) => None,
        }
    }

    fn get(&mut self, value: Value) -> Parts {
        self.parts[value.index()].unwrap_or_else(|| {
            let bits = self.function.constant(value).expect("a value is defined before it is used");
            let constant = self.constant(self.function.ty(value), bits);
            *self.parts[value.index()].insert([constant; 2])
        })
    }

    /// A value that has one part.
    fn single(&mut self, value: Value) -> Virtual {
        self.get(value)[0]
    }

    fn make_parts(&mut self, ty: Type, mut part: impl FnMut(&mut Self, usize) -> Virtual) -> Parts {
        let first = part(self, 0);
        [first, if part_count(ty) == 2 { part(self, 1) } else { first }]
    }

    /// Applies `f` to the corresponding parts of the operands.
    fn each_part<const N: usize>(
        &mut self,
        operands: [Value; N],
        mut f: impl FnMut(&mut Self, [Virtual; N]) -> Virtual,
    ) -> Parts {
        let ty = self.function.ty(operands[0]);
        let operands = operands.map(|operand| self.get(operand));
        self.make_parts(ty, |this, part| f(this, operands.map(|operand| operand[part])))
    }

    /// Emits an instruction whose result is a part of `ty`, named by `field`.
    fn compute_in(&mut self, field: Field, ty: Type, instruction: Instruction<Virtual>) -> Virtual {
        let result = self.fresh(ty);
        self.program.steps.push(Step::Compute(instruction, result, field));
        result
    }

    fn compute(&mut self, ty: Type, instruction: Instruction<Virtual>) -> Virtual {
        self.compute_in(Field::Reg, ty, instruction)
    }

    fn effect(&mut self, instruction: Instruction<Virtual>) {
        self.program.steps.push(Step::Effect(instruction));
    }

    /// An instruction at the vector length of `ty`.
    fn on(&self, ty: Type, opcode: Opcode) -> Instruction<Virtual> {
        Instruction::new(opcode, self.length(ty))
    }

    /// Emits the usual form of a vector instruction.
    fn apply(&mut self, opcode: Opcode, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        self.compute(ty, self.on(ty, opcode).vvvv(a).rm(b))
    }

    fn copy(&mut self, from: Virtual) -> Virtual {
        let to = self.program.add_register(Contents { constant: None, ..self.program.contents(from) });
        self.program.steps.push(Step::Copy { to, from });
        to
    }

    fn unary(&mut self, op: Unary, ty: Type, a: Virtual) -> Virtual {
        if is_general(ty) { self.general_unary(op, ty.lane, a) } else { self.vector_unary(op, ty, a) }
    }

    fn binary(&mut self, op: Binary, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        match ty.lane {
            Lane::F32 | Lane::F64 => self.float_binary(op, ty, a, b),
            _ if !ty.vector => self.general_binary(op, ty.lane, a, b),
            Lane::Bool if self.has_avx512() => self.mask_binary(op, a, b),
            _ => self.integer_binary(op, ty, a, b),
        }
    }

    fn binary_with(&mut self, op: Binary, ty: Type, a: Virtual, bits: u64) -> Virtual {
        let b = self.constant(ty, bits);
        self.binary(op, ty, a, b)
    }

    fn value(&mut self, value: Value) -> Parts {
        let ty = self.function.ty(value);
        let whole = match *self.function.op(value) {
            Op::Bound | Op::Constant(_) => return self.get(value),
            Op::Unary(op, a) => return self.each_part([a], |this, [a]| this.unary(op, ty, a)),
            Op::Binary(op, a, b) => {
                let rotation = self.rotation(op, a, b);
                return rotation.unwrap_or_else(|| self.each_part([a, b], |this, [a, b]| this.binary(op, ty, a, b)));
            }
            Op::Fma(a, b, c) => return self.each_part([a, b, c], |this, [a, b, c]| this.fma(ty, a, b, c)),
            Op::DotAdd(packing, sum, a, b) => {
                let [sum, a, b] = [sum, a, b].map(|operand| self.single(operand));
                let opcode = if packing == Packing::Halves { VPDPWSSD } else { VPDPBUSD };
                self.compute(ty, self.on(ty, opcode).reg(sum).vvvv(a).rm(b))
            }
            Op::Packed(op, a, b) => {
                let opcode = match op {
                    Packed::DotHalves => VPMADDWD,
                    Packed::DotPairs => VPMADDUBSW,
                    Packed::AddHalves => VPADDW,
                };
                return self.each_part([a, b], |this, [a, b]| this.apply(opcode, ty, a, b));
            }
            Op::WidenF16(bits) => {
                let halves = self.dense_halves(bits);
                self.compute(ty, self.on(ty, VCVTPH2PS).rm(halves))
            }
            Op::NarrowF16(_) => {
                let halves = self.dense_halves(value);
                self.compute(ty, self.on(ty, VPMOVZXWD).rm(halves))
            }
            Op::Select(condition, on_true, on_false) => return self.select(condition, on_true, on_false),
            Op::Bitcast(a) => return self.each_part([a], |this, [a]| this.bitcast(a, ty)),
            Op::Convert { value, signed } => {
                let parts = self.get(value);
                return self.convert(parts, self.function.ty(value).lane, ty, signed);
            }
            Op::Insert(vector, scalar, lane) => {
                let (vector, scalar) = (self.get(vector), self.single(scalar));
                return self.insert(ty.lane, vector, scalar, lane.into());
            }
            Op::Load(access) => return self.load(&access, ty),
            Op::LaneNumbers => self.dwords(|lane| lane as u32),
            Op::FrameAddress(offset) => self.intern(ty, Constant::FrameAddress(offset as i32)),
            Op::DataAddress(_) => unreachable!("a kernel has no data"),
            Op::Compare(condition, a, b) => self.compare(value, condition, a, b),
            Op::Splat(scalar) => {
                let scalar = self.single(scalar);
                self.splat(ty.lane, scalar)
            }
            Op::Extract(vector, lane) => {
                let vector = self.get(vector);
                self.extract(ty.lane, vector, lane.into())
            }
            Op::Shuffle(a, b, pattern) => {
                let (a, b) = (self.single(a), self.single(b));
                self.shuffle(a, b, |lane| pattern[lane].into())
            }
            Op::Horizontal(op, vector) => {
                let vector = self.get(vector);
                self.horizontal(op, ty.lane, vector)
            }
        };
        [whole; 2]
    }
}
