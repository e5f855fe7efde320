//! Loops and branches between steps, which kernels and the driver share.

use std::cell::RefCell;

use luffer_hlo::ElementType;
use luffer_runtime::abi::Status;

use super::forward::{Run, Stored};
use crate::flow::{BufferId, Flow};
use crate::kernel::{Access, Binary, Builder, Condition, Lane, Statement, Value};
use crate::scalar;

pub(super) trait Steps {
    type Step;

    fn run(&self, step: &Self::Step);
    fn address(&self, buffer: BufferId) -> Value;
    /// The address of the word that asks loops to stop.
    fn cancel_flag(&self) -> Value;

    /// The elements that a loop keeps in registers from pass to pass.
    fn carried(&self, _flow: &Flow<Self::Step>) -> Vec<(BufferId, Run)> {
        Vec::new()
    }

    /// What is known to be in the buffers, if the steps keep track of that.
    fn stored(&self) -> Option<&RefCell<Stored>> {
        None
    }
}

pub(super) fn follow<S: Steps>(b: &Builder, steps: &S, list: &[Flow<S::Step>]) {
    let read = |buffer, run: Run| {
        let load = || {
            scalar::load_in_order(
                b,
                run.element,
                false,
                Access::at(steps.address(buffer), run.first as i32 * run.element.bytes() as i32),
            )
        };
        steps.stored().and_then(|stored| stored.borrow().recall(b, buffer, run)).unwrap_or_else(load)
    };
    // Where control flow joins, only these are known.
    let assume = |cells: &[(BufferId, Run)], values: &[Value]| {
        let mut known = Stored::default();
        cells.iter().zip(values).for_each(|(&(buffer, run), &value)| known.remember(buffer, run, value));
        steps.stored().map(|stored| stored.replace(known));
    };
    for flow in list {
        match flow {
            Flow::Do(step) => steps.run(step),
            Flow::While(flag, [test, body]) => {
                let cells = steps.carried(flow);
                let current = || cells.iter().map(|&(buffer, run)| read(buffer, run)).collect::<Vec<_>>();
                let test = |values: &[Value]| {
                    assume(&cells, values);
                    follow(b, steps, test);
                    read(*flag, Run::one(ElementType::Bool, 0))
                };
                let last = b.while_loop(&current(), test, |_| {
                    let asked = b.load_in_order(Lane::I32.scalar(), Access::at(steps.cancel_flag(), 0));
                    b.when(is_set(b, asked), || b.push(Statement::Return(b.integer(asked, Status::Cancelled as i64))));
                    follow(b, steps, body);
                    current()
                });
                assume(&cells, &last);
            }
            Flow::Case(index, branches) => {
                let index = read(*index, Run::one(ElementType::I32, 0));
                let chosen = b.binary(Binary::MinUnsigned, index, b.integer(index, branches.len() as i64 - 1));
                for (number, branch) in branches.iter().enumerate() {
                    b.when(b.compare(Condition::Eq, chosen, b.integer(index, number as i64)), || {
                        follow(b, steps, branch)
                    });
                    assume(&[], &[]);
                }
                b.fence();
            }
        }
    }
}

fn is_set(b: &Builder, word: Value) -> Value {
    b.compare(Condition::Ne, word, b.integer(word, 0))
}

/// Returns from the function unless a call went well.
pub(super) fn check(b: &Builder, status: Value) {
    b.when(is_set(b, status), || b.push(Statement::Return(status)));
}

/// Entry `position` of a table of pointers.
pub(super) fn pointer(b: &Builder, table: Value, position: usize) -> Value {
    b.load(Lane::I64.scalar(), Access::at(table, 8 * position as i32))
}
