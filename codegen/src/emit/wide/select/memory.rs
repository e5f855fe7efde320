//! Loads and stores. What the target has no instruction for goes lane by lane, and leaves other lanes' memory alone.

use super::*;
use crate::kernel::{Access, Active, Memory};

/// Displacements stay within this, which leaves room to add the offset of a lane or of the frame.
const MAX_DISPLACEMENT: i64 = 1 << 30;

/// The lanes of one part that touch memory.
#[derive(Clone, Copy)]
enum Touched {
    None,
    All,
    Masked(Virtual),
}

impl Selector<'_> {
    /// Moves the constant terms of `value * scale` to the displacement, and gives what is left.
    fn without_constant(&self, mut value: Value, scale: u8, displacement: &mut i64) -> Option<Value> {
        loop {
            let (rest, term, sign) = match *self.function.op(value) {
                Op::Binary(Binary::Add, rest, term) => (Some(rest), term, 1),
                Op::Binary(Binary::Sub, rest, term) => (Some(rest), term, -1),
                _ => (None, value, 1),
            };
            let bytes =
                self.function.constant(term).and_then(|term| (term as i64).checked_mul(sign * i64::from(scale)));
            match bytes.and_then(|bytes| bytes.checked_add(*displacement)) {
                Some(sum) if (-MAX_DISPLACEMENT..MAX_DISPLACEMENT).contains(&sum) => *displacement = sum,
                _ => return Some(value),
            }
            value = rest?;
        }
    }

    /// The address of the first lane; or, with a vector index, the address without the index.
    fn address(&mut self, access: &Access) -> Address<Virtual> {
        let mut displacement = i64::from(access.offset);
        let (mut index, mut scale) = match access.index {
            Some((index, scale)) if self.function.ty(index).vector => (None, scale),
            Some((index, scale)) => (self.without_constant(index, scale, &mut displacement), scale),
            None => (None, 1),
        };
        if let Some(Op::Binary(Binary::Shl, inner, count)) = index.map(|index| *self.function.op(index))
            && let Some(count @ ..4) = self.function.constant(count)
            && scale << count <= 8
        {
            scale <<= count;
            index = self.without_constant(inner, scale, &mut displacement);
        }
        let mut base = match self.without_constant(access.base, 1, &mut displacement) {
            Some(base) => self.single(base),
            None => self.constant(Lane::I64.scalar(), 0),
        };
        if displacement.abs() > MAX_DISPLACEMENT {
            base = self.binary_with(Binary::Add, Lane::I64.scalar(), base, std::mem::take(&mut displacement) as u64);
        }
        let mut address = match self.program.contents(base).constant {
            Some(Constant::FrameAddress(offset)) => Address::anchored(Anchor::Frame, offset + displacement as i32),
            _ => Address::based(base, displacement as i32),
        };
        (address.index, address.place.scale) = (index.map(|index| self.single(index)), scale);
        address
    }

    fn address_of(&mut self, address: Address<Virtual>) -> Virtual {
        self.compute(Lane::I64.scalar(), Instruction::general(LEA, Lane::I64).at(address))
    }

    fn vector_index(&mut self, access: &Access) -> Option<Virtual> {
        let (index, _) = access.index?;
        self.function.ty(index).vector.then(|| self.single(index))
    }

    fn lane_address(&mut self, access: &Access, lane: Lane, index: usize) -> Address<Virtual> {
        let address = self.address(access);
        let Some(indices) = self.vector_index(access) else {
            return address.plus(index * access.memory.bytes(lane));
        };
        let index = self.extract(Lane::I32, [indices; 2], index);
        Address { index: Some(self.convert_scalar(index, Lane::I32, Lane::I64, true)), ..address }
    }

    /// The address of each part, with its share of a vector index.
    fn part_addresses(&mut self, access: &Access, ty: Type) -> [Address<Virtual>; 2] {
        let address = self.address(access);
        let Some(indices) = self.vector_index(access) else {
            return [address, address.plus(self.program.length.into())];
        };
        let indices = if part_count(ty) == 2 { self.halves(indices) } else { [indices; 2] };
        indices.map(|index| Address { index: Some(index), ..address })
    }

    fn active_count(&self, access: &Access) -> usize {
        if let Active::First(count) = access.active { count.into() } else { self.function.lanes }
    }

    fn touched(&mut self, access: &Access, ty: Type) -> [Touched; 2] {
        if let Active::Where(mask) = access.active {
            return self.masks(mask, ty).map(Touched::Masked);
        }
        let per_part = self.lanes_per_part(ty.lane);
        [0, per_part].map(|first| match self.active_count(access).saturating_sub(first) {
            0 => Touched::None,
            count if count >= per_part => Touched::All,
            count => Touched::Masked(self.mask_of(ty.lane, (1 << count) - 1)),
        })
    }

    /// A mask that a gather or a scatter may clear as it goes.
    fn spendable_mask(&mut self, touched: Touched) -> Virtual {
        let mask = if let Touched::Masked(mask) = touched { mask } else { self.constant(Lane::Bool.vector(), 1) };
        self.copy(mask)
    }

    pub(super) fn prefetch(&mut self, access: &Access) {
        let address = self.lane_address(access, Lane::I32, 0);
        self.effect(Instruction::new(PREFETCHT0, 16).at(address));
    }

    pub(super) fn load(&mut self, access: &Access, ty: Type) -> Parts {
        if !ty.vector {
            return [self.load_lane(access, ty.lane, 0); 2];
        }
        let is_gather = self.vector_index(access).is_some();
        if access.memory != Memory::Whole && (is_gather || access.active != Active::All && !self.has_avx512()) {
            let count = self.active_count(access);
            return self.assemble(ty.lane, count, |this, index| this.load_lane(access, ty.lane, index));
        }
        let opcode = match access.memory {
            Memory::I8 => VPMOVSXBD,
            Memory::U8 => VPMOVZXBD,
            Memory::I16 => VPMOVSXWD,
            Memory::U16 => VPMOVZXWD,
            Memory::F16 => VCVTPH2PS,
            Memory::Whole => VMOVUPS.float(ty),
        };
        let addresses = self.part_addresses(access, ty);
        let touched = self.touched(access, ty);
        self.make_parts(ty, |this, part| {
            let instruction = match touched[part] {
                Touched::None => return this.constant(ty, 0),
                touched if is_gather => this.gather(ty, touched),
                Touched::All => this.on(ty, opcode),
                Touched::Masked(mask) if this.has_avx512() => {
                    Instruction { zeroing: true, ..this.on(ty, opcode).mask(mask) }
                }
                Touched::Masked(mask) => {
                    this.on(ty, if ty.lane.is_64_bit() { VMASKMOVPD } else { VMASKMOVPS }).vvvv(mask)
                }
            };
            this.compute(ty, instruction.at(addresses[part]))
        })
    }

    /// The result is a copy too, because it must not share a register with the index or the mask.
    fn gather(&mut self, ty: Type, touched: Touched) -> Instruction<Virtual> {
        let zero = self.constant(ty, 0);
        let mask = self.spendable_mask(touched);
        let result = self.copy(zero);
        let gather = self.on(ty, VGATHERDPS.sized(ty.lane)).reg(result);
        if self.has_avx512() { gather.mask(mask) } else { gather.vvvv(mask) }
    }

    /// An inactive lane reads zeros from the pool, which costs no branch.
    fn load_lane(&mut self, access: &Access, lane: Lane, index: usize) -> Virtual {
        let mut address = self.lane_address(access, lane, index);
        if let Active::Where(mask) = access.active {
            let zeros = Address::anchored(Anchor::Pool, self.program.pool.offset([0; 8]));
            let wanted = self.address_of(address);
            let zeros = self.address_of(zeros);
            let is_active = if self.function.ty(mask).vector {
                let mask = self.get(mask);
                let bit = self.extract(Lane::Bool, mask, index);
                self.is_set(bit)
            } else {
                self.flags(mask)
            };
            address = Address::based(self.move_if(is_active, Lane::I64, wanted, zeros), 0);
        }
        let opcode = match access.memory {
            Memory::I8 => MOVSX_8,
            Memory::U8 => MOVZX_8,
            Memory::I16 => MOVSX_16,
            Memory::U16 => MOVZX_16,
            Memory::F16 => unreachable!("only whole vectors load f16"),
            Memory::Whole if lane.is_float() => VMOVD,
            Memory::Whole => MOV,
        };
        self.compute(lane.scalar(), Instruction::general(opcode, lane).at(address))
    }

    pub(super) fn store(&mut self, access: &Access, value: Value) {
        let ty = self.function.ty(value);
        let parts = self.get(value);
        let bytes = access.memory.bytes(ty.lane);
        let count = self.active_count(access);
        let is_scatter = self.vector_index(access).is_some();
        if !ty.vector {
            self.store_lane(access, ty.lane, 0, parts[0]);
        } else if is_scatter && (bytes < 4 || !self.has_avx512()) {
            for index in 0..count {
                let scalar = self.extract(ty.lane, parts, index);
                self.store_lane(access, ty.lane, index, scalar);
            }
        } else if self.has_avx512() {
            let opcode = match bytes {
                _ if is_scatter => VSCATTERDPS.sized(ty.lane),
                1 => VPMOVDB,
                2 => VPMOVDW,
                _ => VMOVUPS_STORE.float(ty),
            };
            let addresses = self.part_addresses(access, ty);
            let touched = self.touched(access, ty);
            for part in 0..part_count(ty) {
                let store = self.on(ty, opcode).reg(parts[part]).at(addresses[part]);
                let store = match touched[part] {
                    Touched::None => continue,
                    touched if is_scatter => store.mask(self.spendable_mask(touched)),
                    Touched::All => store,
                    Touched::Masked(mask) => store.mask(mask),
                };
                self.effect(store);
            }
        } else {
            let parts = if bytes < 4 { [self.pack(parts[0], bytes); 2] } else { parts };
            let address = self.address(access);
            self.store_prefix(parts, count * bytes, address);
        }
    }

    fn store_lane(&mut self, access: &Access, lane: Lane, index: usize, scalar: Virtual) {
        let opcode = match access.memory.bytes(lane) {
            1 => MOV_STORE8,
            2 => MOV_STORE16,
            _ if lane.is_float() => VMOVD_OUT.sized(lane),
            _ => MOV_STORE.sized(lane),
        };
        let address = self.lane_address(access, lane, index);
        self.effect(Instruction::new(opcode, 16).reg(scalar).at(address));
    }

    /// Moves the low `bytes` of each of AVX2's eight dwords to the front.
    pub(super) fn pack(&mut self, vector: Virtual, bytes: usize) -> Virtual {
        let source = |byte: usize| ((byte / bytes * 4 + byte % bytes) % 16) as u8;
        let pattern = self.dwords(|dword| u32::from_le_bytes(std::array::from_fn(|byte| source(dword % 4 * 4 + byte))));
        let chunks = self.apply(VPSHUFB, Lane::I32.vector(), vector, pattern);
        self.shuffle(chunks, chunks, |dword| (dword / bytes * 4 + dword % bytes) % 8)
    }

    /// Stores the first `bytes` of AVX2 vectors in ever smaller pieces, since masked stores are slow on many CPUs.
    fn store_prefix(&mut self, parts: Parts, bytes: usize, address: Address<Virtual>) {
        let mut done = 0;
        while done < bytes {
            let size = 1 << (bytes - done).min(32).ilog2();
            let part = parts[done / 32];
            let piece = |opcode| Instruction::new(opcode, 16).immediate((done % 16 / size) as i32);
            let store = match size {
                1 => piece(VPEXTRB),
                2 => piece(VPEXTRW),
                4 => piece(VPEXTRD),
                8 => piece(VPEXTRD.sized(Lane::I64)),
                _ => Instruction::new(VMOVUPS_STORE, size as u8),
            };
            let chunk = self.chunk(part, done % 32 / 16);
            self.effect(store.reg(chunk).at(address.plus(done)));
            done += size;
        }
    }
}
