//! Removes the `Let`s whose values nothing uses.

use super::*;

/// Gives whether each value is still used.
pub(super) fn remove_unused(function: &mut Function) -> Vec<bool> {
    let mut used = vec![false; function.values.len()];
    sweep(&mut function.body, &function.values, &mut used);
    used
}

/// Walks backwards, so every use of a value is seen before its definition.
fn sweep(block: &mut Block, values: &[(Op, Type)], used: &mut [bool]) {
    fn mark(used: &mut [bool], operands: impl IntoIterator<Item = Value>) {
        operands.into_iter().for_each(|operand| used[operand.index()] = true);
    }
    let ends = |carried: &[Carried]| carried.iter().flat_map(|c| [c.initial, c.next]).collect::<Vec<_>>();
    for statement in block.iter_mut().rev() {
        match statement {
            Statement::Let(value) if used[value.index()] => mark(used, values[value.index()].0.operands()),
            Statement::Let(_) => {}
            Statement::Store(access, value) => mark(used, access.operands().into_iter().chain([*value])),
            Statement::Prefetch(access) => mark(used, access.operands()),
            Statement::For { start, end, carried, body, .. } => {
                mark(used, ends(carried).into_iter().chain([*start, *end]));
                sweep(body, values, used);
            }
            Statement::While { carried, test, condition, body } => {
                mark(used, ends(carried).into_iter().chain([*condition]));
                sweep(body, values, used);
                sweep(test, values, used);
            }
            Statement::If { condition, then, otherwise, merged } => {
                mark(used, merged.iter().flat_map(|m| [m.then, m.otherwise]).chain([*condition]));
                sweep(then, values, used);
                sweep(otherwise, values, used);
            }
            Statement::Call { callee, arguments, .. } => {
                let address = if let Callee::Address(address) = callee { Some(*address) } else { None };
                mark(used, arguments.iter().copied().chain(address));
            }
            Statement::Return(value) => mark(used, [*value]),
        }
    }
    block.retain(|statement| !matches!(statement, Statement::Let(value) if !used[value.index()]));
}
