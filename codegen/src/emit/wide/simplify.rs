//! Selection emits every value and lets users look through it. This removes what that leaves unused, and turns a load
//! with one user into that user's memory operand.

use super::instruction::*;
use super::opcodes::Role;
use super::program::*;

pub fn simplify(program: &mut Program) {
    let use_counts = remove_unused(program);
    sink_loads(program, &use_counts);
}

/// Gives how often each register is still used.
fn remove_unused(program: &mut Program) -> Vec<u32> {
    let mut counts = vec![0; program.registers.len()];
    let mut flags_are_read = false;
    for position in (0..program.steps.len()).rev() {
        let step = &program.steps[position];
        let is_needed = match step {
            Step::Compute(_, to, _) | Step::Copy { to, .. } => counts[to.index()] > 0,
            Step::Effect(instruction) if instruction.opcode.role == Role::SetsFlags => {
                std::mem::take(&mut flags_are_read)
            }
            Step::Fixed(fixed) if matches!(fixed.code, FixedCode::Pure(_)) => {
                fixed.result.is_some_and(|(_, result)| counts[result.index()] > 0)
            }
            _ => true,
        };
        if !is_needed {
            program.steps[position] = Step::Nothing;
            continue;
        }
        flags_are_read |= match step {
            Step::Compute(instruction, ..) => instruction.opcode.role == Role::ReadsFlags,
            Step::Loop { skip: flags, .. } | Step::Repeat { when: flags, .. } => flags.is_some(),
            _ => matches!(step, Step::Break { .. } | Step::If(_)),
        };
        program.for_each_use(step, |register| counts[register.index()] += 1);
    }
    counts
}

fn sink_loads(program: &mut Program, use_counts: &[u32]) {
    let has_avx512 = program.has_avx512();
    // The position of each load that has one user. None may move past `barrier`, the last store or change of control.
    let mut loads = vec![0; program.registers.len()];
    let mut barrier = 0;
    for position in 0..program.steps.len() {
        let (earlier, rest) = program.steps.split_at_mut(position);
        let (user, result) = match &mut rest[0] {
            Step::Compute(user, to, field) => (user, Some((*to, *field))),
            Step::Effect(user) if user.opcode.role == Role::SetsFlags => (user, None),
            Step::Nothing | Step::Copy { .. } => continue,
            _ => {
                barrier = position;
                continue;
            }
        };
        if user.place.is_none() && !matches!(result, Some((_, Field::Rm))) {
            let sunk = [Some(Field::Rm), user.partner()].into_iter().flatten().find_map(|field| {
                let load = Some(loads[user[field]?.index()] as usize).filter(|&load| load > barrier)?;
                Some((field, load, as_operand(&earlier[load], user, has_avx512)?))
            });
            if let Some((field, load, address)) = sunk {
                user.swap(field, Field::Rm);
                *user = user.at(address);
                earlier[load] = Step::Nothing;
            }
        }
        let is_load = matches!(user.opcode.role, Role::Move | Role::Broadcast) && user.place.is_some();
        if let Some((to, _)) = result.filter(|(to, _)| is_load && use_counts[to.index()] == 1) {
            loads[to.index()] = position as u32;
        }
    }
}

/// The operand through which `user` sees what `load` gives, and touches no other memory.
fn as_operand(load: &Step, user: &Instruction<Virtual>, has_avx512: bool) -> Option<Address<Virtual>> {
    let Step::Compute(load, ..) = load else { return None };
    let mut address = load.address()?;
    let bytes = load.opcode.memory_bytes(load.length)?;
    address.place.broadcast = load.opcode.role == Role::Broadcast;
    let fits = if address.place.broadcast {
        has_avx512 && user.opcode.broadcasts(bytes)
    } else {
        user.opcode.memory_bytes(user.length)? <= bytes
    };
    (fits && load[Field::Mask].is_none()).then_some(address)
}
