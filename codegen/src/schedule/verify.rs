//! The verifier of a schedule. Beside [each nest's own](crate::loops::verify), its invariants are:
//!
//! - A nest is valid for the buffers of every launch of its kernel, and so is each piece that it is generated as.
//! - No input is written.
//! - A kernel of blocks has one block axis in each nest, with that many points. Other kernels have none.
//! - A block touches only its own slice of a local or reused buffer, which is all that its task has.
//! - A kernel's local buffers fit its share of the stack.
//! - Only a serial kernel has loops and branches.

use luffer_hlo::{Error, ErrorKind, Result};

use super::*;
use crate::loops::verify::{Verdict, require};

pub fn verify(schedule: &Schedule) -> Result<()> {
    for launch in schedule.launches() {
        if let Callee::Routine(number) = launch.callee
            && let Routine::Loops(kernel) = &schedule.routines[number]
        {
            let buffers: Vec<&Buffer> = launch.buffers.iter().map(|id| &schedule.buffers[id.index()]).collect();
            verify_kernel(kernel, &buffers).map_err(|fault| {
                Error::new(ErrorKind::Internal, format_args!("invalid loops in {}: {fault}", schedule.names()[number]))
            })?;
        }
    }
    Ok(())
}

fn verify_kernel(kernel: &Kernel, passed: &[&Buffer]) -> Verdict {
    let local_bytes = |slot: &Slot| if let Slot::Local(bytes) = slot { bytes.next_multiple_of(64) } else { 0 };
    let frame: usize = kernel.slots.iter().map(local_bytes).sum();
    require!(frame <= FRAME_BYTES, "its local buffers take {frame} bytes of stack");
    let is_straight = kernel.body.iter().all(|flow| flow.selector().is_none());
    require!(is_straight || kernel.threading == Threading::Serial, "threads share a loop or a branch");

    let mut parts = Vec::new();
    kernel.body.iter().for_each(|flow| flow.for_each_step(|part| parts.push(part)));
    parts
        .into_iter()
        .try_for_each(|part| verify_part(part, kernel, passed).map_err(|fault| format!("{fault}\n{}", part.nest)))
}

fn verify_part(Part { nest, slots, .. }: &Part, kernel: &Kernel, passed: &[&Buffer]) -> Verdict {
    let blocks = if let Threading::Blocks(blocks) = kernel.threading { Some(blocks) } else { None };
    let block_extents = nest.axes_with(Role::Block).map(|axis| nest.axes[axis].extent);
    require!(block_extents.eq(blocks), "its block axes do not match {:?}", kernel.threading);

    let slots: Vec<Slot> = slots.iter().map(|slot| kernel.slots[slot.index()]).collect();
    let bytes = |slot: &Slot| match *slot {
        Slot::Passed(position) => passed[position].shape.bytes(),
        Slot::Local(bytes) => bytes * blocks.unwrap_or(1),
        Slot::Reused { position, .. } => passed[position].shape.bytes() / REUSING_TASKS * blocks.unwrap_or(1),
    };
    let bytes: Vec<usize> = slots.iter().map(bytes).collect();
    nest.verify(&bytes)?;
    nest.clone().split_index_set().into_iter().try_for_each(|piece| piece.coalesced().verify(&bytes))?;

    for store in &nest.stores {
        let is_input =
            matches!(slots[store.to.slot], Slot::Passed(position) if matches!(passed[position].home, Home::Input(_)));
        require!(!is_input, "b{} is an input, and is written", store.to.slot);
    }
    for (access, node) in nest.accesses() {
        if let (Slot::Local(bytes) | Slot::Reused { bytes, .. }, Some(_)) = (slots[access.slot], blocks) {
            require!(stays_in_slice(nest, access, node, bytes), "a block leaves its slice of b{}", access.slot);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use luffer_hlo::text;

    use super::*;
    use crate::{Argument, Level, Options, Target, plan};

    /// One kernel of blocks, whose rows' sums are local.
    fn normalised_rows() -> Schedule {
        let text = "hlo 1 @add(%a: f32[], %b: f32[]) { %c = add(%a, %b) return %c }
            @main(%x: f32[512,1024]) {
                %zero = constant f32[] {0}
                %sums = reduce(%x, %zero) dimensions=[1] reducer=@add
                %spread = broadcast(%sums) to=[512, 1024] mapping=[0]
                %y = div(%x, %spread)
                return %y
            }";
        let options = Options::new(Target::new(Level::Avx2));
        let plan = plan::plan(&text::parse(text).unwrap(), vec![Argument::Parameter(0)], &options).unwrap();
        schedule(plan, &Machine::new(options.target))
    }

    #[track_caller]
    fn rejects(fault: &str, breaking: impl FnOnce(&mut Kernel, &mut [Buffer])) {
        let mut schedule = normalised_rows();
        verify(&schedule).unwrap();
        let [Routine::Loops(kernel)] = &mut schedule.routines[..] else { panic!("expected one kernel") };
        breaking(kernel, &mut schedule.buffers);
        let found = verify(&schedule).unwrap_err().message;
        assert!(found.contains(fault), "{found}");
    }

    #[test]
    fn broken_schedules_are_rejected() {
        let resize_local = |kernel: &mut Kernel, resize: fn(usize) -> usize| {
            for slot in &mut kernel.slots {
                if let Slot::Local(bytes) = slot {
                    *bytes = resize(*bytes);
                }
            }
        };
        rejects("bytes of stack", |kernel, _| resize_local(kernel, |_| STACK_BYTES));
        rejects("leaves its slice", |kernel, _| resize_local(kernel, |bytes| 2 * bytes));
        rejects("block axes do not match", |kernel, _| kernel.threading = Threading::Spread);
        rejects("an access reaches", |_, buffers| buffers[0].shape.dims[1] -= 1);
        rejects("is an input", |_, buffers| buffers[1].home = Home::Input(Argument::Parameter(1)));
    }
}
