//! Arithmetic in general registers.

use super::*;
use crate::emit::reciprocal;

/// Code on `rax` and a second operand in `rdx` or `rcx`, for 32 bits and for 64.
type Sequences = [&'static [u8]; 2];

/// `mul edx`.
const MULTIPLY_UNSIGNED: Sequences = [&[0xf7, 0xe2], &[0x48, 0xf7, 0xe2]];
/// `imul edx`.
const MULTIPLY_SIGNED: Sequences = [&[0xf7, 0xea], &[0x48, 0xf7, 0xea]];
/// `xor edx, edx; div ecx`.
const DIVIDE_UNSIGNED: Sequences = [&[0x31, 0xd2, 0xf7, 0xf1], &[0x31, 0xd2, 0x48, 0xf7, 0xf1]];
/// `cdq; idiv ecx`.
const DIVIDE_SIGNED: Sequences = [&[0x99, 0xf7, 0xf9], &[0x48, 0x99, 0x48, 0xf7, 0xf9]];

impl Selector<'_> {
    /// The register's value, if an instruction on `lane` can hold it.
    pub(super) fn immediate(&self, lane: Lane, register: Virtual) -> Option<i32> {
        let bits = self.known(register)?;
        if lane.is_64_bit() { i32::try_from(bits as i64).ok() } else { Some(bits as i32) }
    }

    pub(super) fn general_unary(&mut self, op: Unary, lane: Lane, a: Virtual) -> Virtual {
        let ty = lane.scalar();
        let on_a = |opcode| Instruction::general(opcode, lane).rm(a);
        match op {
            Unary::Neg => self.compute_in(Field::Rm, ty, on_a(NEG)),
            Unary::Not => self.binary_with(Binary::Xor, ty, a, if lane == Lane::Bool { 1 } else { u64::MAX }),
            Unary::Popcount => self.compute(ty, on_a(POPCNT)),
            Unary::LeadingZeros => self.compute(ty, on_a(LZCNT)),
            _ => unreachable!("{op:?} takes floats"),
        }
    }

    pub(super) fn general_binary(&mut self, op: Binary, lane: Lane, a: Virtual, b: Virtual) -> Virtual {
        let ty = lane.scalar();
        let new = |opcode| Instruction::general(opcode, lane);
        let (by_register, by_immediate) = match op {
            Binary::Add => (ADD, LEA),
            Binary::Sub => (SUB, SUB_IMMEDIATE),
            Binary::Mul => (IMUL, IMUL_IMMEDIATE),
            Binary::And => (AND, AND_IMMEDIATE),
            Binary::Or => (OR, OR_IMMEDIATE),
            Binary::Xor => (XOR, XOR_IMMEDIATE),
            Binary::Shl => (SHLX, SHL),
            Binary::ShrLogical => (SHRX, SHR),
            Binary::ShrArithmetic => (SARX, SAR),
            Binary::Div => return self.divide_signed(lane, a, b),
            Binary::DivUnsigned => return self.divide_unsigned(lane, a, b),
            Binary::Min | Binary::Max | Binary::MinUnsigned | Binary::MaxUnsigned => return self.pick(op, ty, a, b),
            Binary::PickLess | Binary::PickGreater => unreachable!("{op:?} takes floats"),
        };
        match (op, self.immediate(lane, b)) {
            (Binary::Add, Some(known)) => self.compute(ty, new(by_immediate).at(Address::based(a, known))),
            (Binary::Mul, Some(known)) => self.compute(ty, new(by_immediate).rm(a).immediate(known)),
            (_, Some(known)) => self.compute_in(Field::Rm, ty, new(by_immediate).rm(a).immediate(known)),
            _ if by_register.scheme == Scheme::Vex => self.compute(ty, new(by_register).rm(a).vvvv(b)),
            _ => self.compute(ty, new(by_register).reg(a).rm(b)),
        }
    }

    fn run(&mut self, code: Sequences, lane: Lane, a: Virtual, b: (Register, Virtual), result: Register) -> Virtual {
        let value = self.fresh(lane.scalar());
        self.program.steps.push(Step::Fixed(Box::new(Fixed {
            code: FixedCode::Pure(code[usize::from(lane.is_64_bit())]),
            arguments: [(Register::RAX, a), b].into_iter().collect(),
            result: Some((result, value)),
            clobbered: Register::RAX.bit() | Register::RDX.bit() | b.0.bit(),
        })));
        value
    }

    fn multiply_high(&mut self, code: Sequences, lane: Lane, a: Virtual, bits: u64) -> Virtual {
        let factor = self.constant(lane.scalar(), bits);
        self.run(code, lane, a, (Register::RDX, factor), Register::RDX)
    }

    fn divide_unsigned(&mut self, lane: Lane, a: Virtual, b: Virtual) -> Virtual {
        let ty = lane.scalar();
        match self.known(b) {
            Some(divisor) if divisor.is_power_of_two() => {
                self.binary_with(Binary::ShrLogical, ty, a, divisor.ilog2().into())
            }
            Some(divisor @ 1..) => {
                let (factor, shift) = reciprocal::unsigned(divisor, 8 * u32::from(lane_bytes(lane)));
                let high = self.multiply_high(MULTIPLY_UNSIGNED, lane, a, factor);
                let rest = self.binary(Binary::Sub, ty, a, high);
                let half = self.binary_with(Binary::ShrLogical, ty, rest, 1);
                let sum = self.binary(Binary::Add, ty, high, half);
                self.binary_with(Binary::ShrLogical, ty, sum, shift.into())
            }
            _ => {
                let never_zero = self.binary_with(Binary::MaxUnsigned, ty, b, 1);
                self.run(DIVIDE_UNSIGNED, lane, a, (Register::RCX, never_zero), Register::RAX)
            }
        }
    }

    fn divide_signed(&mut self, lane: Lane, a: Virtual, b: Virtual) -> Virtual {
        let ty = lane.scalar();
        let bits = 8 * u32::from(lane_bytes(lane));
        if let Some(known @ 1..) = self.known(b) {
            let divisor = if lane.is_64_bit() { known as i64 } else { (known as i32).into() };
            let (factor, shift) = reciprocal::signed(divisor, bits);
            let high = self.multiply_high(MULTIPLY_SIGNED, lane, a, factor);
            let sum = self.binary(Binary::Add, ty, high, a);
            let floor = self.binary_with(Binary::ShrArithmetic, ty, sum, shift.into());
            let sign = self.binary_with(Binary::ShrArithmetic, ty, a, (bits - 1).into());
            let (left, right) = if divisor < 0 { (sign, floor) } else { (floor, sign) };
            return self.binary(Binary::Sub, ty, left, right);
        }
        // 0 and -1 would trap, and a hoisted division may run before its guard. So -a is divided by 1 instead.
        let one = self.constant(ty, 1);
        let negated = self.unary(Unary::Neg, ty, a);
        let successor = self.binary(Binary::Add, ty, b, one);
        let is_special = self.compare_general(Condition::LeUnsigned, lane, successor, one);
        let (dividend, divisor) = (self.move_if(is_special, lane, negated, a), self.move_if(is_special, lane, one, b));
        self.run(DIVIDE_SIGNED, lane, dividend, (Register::RCX, divisor), Register::RAX)
    }
}
