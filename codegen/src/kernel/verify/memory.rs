//! The memory that functions own: frame slots, data, and the stack as a whole.

use std::ops::Range;

use luffer_runtime::abi::STACK_BYTES;

use super::*;

impl Verifier<'_> {
    /// The bytes that may be reached from a frame or a data address, counted from that address.
    pub(super) fn extent(&self, address: &Op) -> Result<Range<i128>> {
        if let Op::DataAddress(position) = *address {
            let position = i128::from(position);
            let length = self.function.data.len() as i128;
            require!(position <= length, "there is no datum {position}");
            return Ok(-8 * position..8 * (length - position));
        }
        let slot = self.function.slots.iter().find(|slot| *address == Op::FrameAddress(slot.start));
        let slot = slot.ok_or_else(|| broken(format_args!("{address:?} is the start of no slot")))?;
        Ok(0..slot.len() as i128)
    }

    fn integer(&self, value: Value) -> Option<i128> {
        self.function.constant(value).map(|bits| (bits as i64).into())
    }

    /// The frame or data address that the access is a constant distance from, and that distance.
    fn constant_place(&self, access: &Access) -> Option<(&Op, i128)> {
        let mut distance = i128::from(access.offset);
        match access.index {
            Some((index, _)) if self.function.ty(index).vector => return None,
            Some((index, scale)) => distance += self.integer(index)? * i128::from(scale),
            None => {}
        }
        let mut op = self.function.op(access.base);
        loop {
            let (rest, term) = match *op {
                Op::FrameAddress(_) | Op::DataAddress(_) => return Some((op, distance)),
                Op::Binary(Binary::Add, rest, term) => (rest, self.integer(term)?),
                Op::Binary(Binary::Sub, rest, term) => (rest, -self.integer(term)?),
                _ => return None,
            };
            distance += term;
            op = self.function.op(rest);
        }
    }

    pub(super) fn in_bounds(&self, access: &Access, ty: Type, is_store: bool) -> Result<()> {
        let Some((origin, start)) = self.constant_place(access) else { return Ok(()) };
        require!(!is_store || !matches!(origin, Op::DataAddress(_)), "it stores to its data");
        let lanes = match access.active {
            Active::All if ty.vector => self.function.lanes,
            Active::All => 1,
            Active::First(count) => count.into(),
            // The mask is what keeps it in bounds.
            Active::Where(_) => return Ok(()),
        };
        let touched = start..start + (lanes * access.memory.bytes(ty.lane)) as i128;
        let extent = self.extent(origin)?;
        let is_within = extent.start <= touched.start && touched.end <= extent.end;
        require!(is_within, "it touches bytes {touched:?} of {origin:?}, which has {extent:?}");
        Ok(())
    }
}

/// Checks that no chain of calls takes more than the stated stack, if each function takes its entry in `frames`.
///
/// A call through an address may reach any function whose address is among any data. What the host's own functions
/// take is not counted.
pub fn verify_stack(functions: &[Function], frames: &[usize]) -> Result<()> {
    let mut addressed: Vec<FunctionId> = functions.iter().flat_map(Function::addressed).collect();
    addressed.sort_unstable_by_key(|id| id.0);
    addressed.dedup();
    let mut chains = Chains { functions, frames, addressed: &addressed, depths: vec![Depth::Unknown; functions.len()] };
    for (number, function) in functions.iter().enumerate() {
        let bytes = chains.depth(FunctionId(number as u32))?;
        let name = &function.name;
        require!(bytes <= STACK_BYTES, "{name} and its callees take {bytes} bytes of a stack of {STACK_BYTES}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Depth {
    Unknown,
    /// The function is on the chain that is being followed.
    Pending,
    Bytes(usize),
}

/// A depth-first search of the call graph.
struct Chains<'a> {
    functions: &'a [Function],
    frames: &'a [usize],
    addressed: &'a [FunctionId],
    depths: Vec<Depth>,
}

impl Chains<'_> {
    fn depth(&mut self, id: FunctionId) -> Result<usize> {
        let function = &self.functions[id.index()];
        match self.depths[id.index()] {
            Depth::Bytes(bytes) => return Ok(bytes),
            Depth::Pending => return Err(broken(format_args!("{} can call itself", function.name))),
            Depth::Unknown => self.depths[id.index()] = Depth::Pending,
        }
        let mut callees = Vec::new();
        self.find_callees(&function.body, &mut callees);
        let mut deepest = 0;
        for callee in callees {
            deepest = deepest.max(self.depth(callee)?);
        }
        let bytes = self.frames[id.index()] + deepest;
        self.depths[id.index()] = Depth::Bytes(bytes);
        Ok(bytes)
    }

    fn find_callees(&self, block: &Block, found: &mut Vec<FunctionId>) {
        for statement in block {
            match statement {
                Statement::Call { callee: Callee::Local(id), .. } => found.push(*id),
                Statement::Call { callee: Callee::Address(_), .. } => found.extend(self.addressed),
                Statement::For { body, .. } => self.find_callees(body, found),
                Statement::While { test: first, body: second, .. }
                | Statement::If { then: first, otherwise: second, .. } => {
                    self.find_callees(first, found);
                    self.find_callees(second, found);
                }
                Statement::Let(_) | Statement::Store(..) | Statement::Prefetch(_) | Statement::Return(_) => {}
            }
        }
    }
}
