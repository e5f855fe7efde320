//! The typing rule of each op and of accesses.

use super::*;

fn is_integer(ty: Type) -> bool {
    matches!(ty.lane, Lane::I32 | Lane::I64)
}

fn is_number(ty: Type) -> bool {
    ty.lane != Lane::Bool
}

fn unary_takes(op: Unary, ty: Type) -> bool {
    use Unary::*;
    match op {
        Neg => is_number(ty),
        Abs | Sqrt | Floor | Ceil | Truncate | RoundEven => ty.lane.is_float(),
        Not => !ty.lane.is_float(),
        Popcount | LeadingZeros => is_integer(ty) && !ty.vector,
    }
}

fn binary_takes(op: Binary, ty: Type) -> bool {
    use Binary::*;
    match op {
        Add | Sub | Mul | Min | Max => is_number(ty),
        Div => ty.lane.is_float() || is_integer(ty) && !ty.vector,
        DivUnsigned => is_integer(ty) && !ty.vector,
        MinUnsigned | MaxUnsigned | Shl | ShrLogical | ShrArithmetic => is_integer(ty),
        PickLess | PickGreater => ty.lane.is_float(),
        And | Or | Xor => true,
    }
}

fn comparison_takes(condition: Condition, ty: Type) -> bool {
    use Condition::*;
    match condition {
        Eq | Ne | Lt | Le => is_number(ty),
        LtUnsigned | LeUnsigned => is_integer(ty),
    }
}

impl Verifier<'_> {
    /// Checks the op that a `Let` computes.
    pub(super) fn computation(&self, value: Value) -> Result<()> {
        let op = self.function.op(value);
        let result = self.function.ty(value);
        let operands = op.operands().into_iter().map(|operand| self.operand(operand)).collect::<Result<Vec<_>>>()?;
        if let Op::Load(access) = op {
            self.access(access, result)?;
            return self.in_bounds(access, result, false);
        }
        let names = || operands.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        require!(self.is_well_typed(op, &operands, result), "{value} = {op:?} cannot make {result} of ({})", names());
        match *op {
            Op::Fma(..) => require!(self.target.has_fma(), "{} has no fused multiply-add", self.target),
            Op::DotAdd(packing, ..) => {
                let is_composed =
                    !self.target.level().is_x86() && matches!(packing, Packing::Bytes | Packing::SignedBytes);
                require!(
                    is_composed || self.target.has_dot_add(packing),
                    "{} has no dot product of {}",
                    self.target,
                    packing.name()
                )
            }
            Op::Packed(Packed::DotPairs, ..) => {
                require!(self.target.level().is_x86(), "only x86 has dot products of pairs")
            }
            Op::FrameAddress(_) | Op::DataAddress(_) => _ = self.extent(op)?,
            _ => {}
        }
        Ok(())
    }

    fn is_well_typed(&self, op: &Op, operands: &[Type], result: Type) -> bool {
        let lanes = self.function.lanes;
        let is_uniform = operands.iter().all(|&operand| operand == result);
        let is_lane = |lane: u8| usize::from(lane) < lanes;
        match *op {
            Op::Bound | Op::Constant(_) | Op::Load(_) => false,
            Op::LaneNumbers => result == Lane::I32.vector(),
            Op::FrameAddress(_) | Op::DataAddress(_) => result == INDEX,
            Op::Unary(op, _) => is_uniform && unary_takes(op, result),
            Op::Binary(op, ..) => is_uniform && binary_takes(op, result),
            Op::Fma(..) => is_uniform && result.lane.is_float(),
            Op::DotAdd(..) | Op::Packed(..) => is_uniform && result == Lane::I32.vector(),
            Op::WidenF16(_) => {
                self.function.is_wide() && [operands[0], result] == [Lane::I32, Lane::F32].map(Lane::vector)
            }
            Op::NarrowF16(_) => {
                self.function.is_wide() && [operands[0], result] == [Lane::F32, Lane::I32].map(Lane::vector)
            }
            Op::Compare(condition, ..) => {
                let ty = operands[0];
                operands[1] == ty && comparison_takes(condition, ty) && result == ty.with_lane(Lane::Bool)
            }
            Op::Select(..) => {
                [CONDITION, result.with_lane(Lane::Bool)].contains(&operands[0]) && operands[1..] == [result; 2]
            }
            Op::Convert { .. } | Op::Bitcast(_) => {
                let from = operands[0];
                let keeps_width = from.lane.is_64_bit() == result.lane.is_64_bit();
                let changes_lane = from != result && from.vector == result.vector;
                changes_lane && is_number(from) && is_number(result) && (keeps_width || !matches!(op, Op::Bitcast(_)))
            }
            Op::Splat(_) => result.vector && operands == [result.lane.scalar()],
            Op::Extract(_, lane) => !result.vector && operands == [result.lane.vector()] && is_lane(lane),
            Op::Insert(.., lane) => result.vector && operands == [result, result.lane.scalar()] && is_lane(lane),
            Op::Shuffle(.., pattern) => {
                let has_sources = pattern[..lanes].iter().all(|&source| usize::from(source) < 2 * lanes);
                is_uniform && result.vector && matches!(result.lane, Lane::I32 | Lane::F32) && has_sources
            }
            Op::Horizontal(op, _) => {
                !result.vector && operands == [result.lane.vector()] && op.commutes() && binary_takes(op, operands[0])
            }
        }
    }

    /// Checks the base and the index. Gives whether each lane has an address of its own.
    pub(super) fn address(&self, access: &Access) -> Result<bool> {
        self.expect(access.base, INDEX)?;
        let Some((index, scale)) = access.index else { return Ok(false) };
        require!(matches!(scale, 1 | 2 | 4 | 8), "{index} is scaled by {scale}");
        let is_vector = self.operand(index)?.vector;
        self.expect(index, if is_vector { Lane::I32.vector() } else { INDEX })?;
        Ok(is_vector)
    }

    /// Checks a load or a store of `ty`.
    pub(super) fn access(&self, access: &Access, ty: Type) -> Result<()> {
        let has_vector_index = self.address(access)?;
        require!(ty.vector || !has_vector_index, "an access to {ty} has a vector index");
        let fits = match access.memory {
            Memory::Whole => is_number(ty),
            Memory::F16 => {
                ty == Lane::F32.vector() && self.function.is_wide() && access.active == Active::All && !has_vector_index
            }
            _ => ty.lane == Lane::I32,
        };
        require!(fits, "{ty} cannot be kept in memory as {:?}", access.memory);
        match access.active {
            Active::All => {}
            Active::First(count) => {
                let is_partial = ty.vector && (1..self.function.lanes).contains(&count.into());
                require!(is_partial, "an access to {ty} takes the first {count} lanes");
            }
            Active::Where(mask) => self.expect(mask, ty.with_lane(Lane::Bool))?,
        }
        Ok(())
    }
}
