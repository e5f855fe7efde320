//! Loops and branches between steps, which kernels and the driver share.

use luffer_hlo::ElementType;
use luffer_runtime::abi::Status;

use crate::flow::{BufferId, Flow};
use crate::kernel::{Access, Binary, Builder, Condition, Lane, Statement, Value};
use crate::scalar;

pub(super) trait Steps {
    type Step;

    fn run(&self, step: &Self::Step);
    fn address(&self, buffer: BufferId) -> Value;
    /// The address of the word that asks loops to stop.
    fn cancel_flag(&self) -> Value;
}

pub(super) fn follow<S: Steps>(b: &Builder, steps: &S, list: &[Flow<S::Step>]) {
    let read = |element, address| scalar::load_in_order(b, element, false, Access::at(address, 0));
    for flow in list {
        match flow {
            Flow::Do(step) => steps.run(step),
            Flow::While(flag, [test, body]) => {
                let test = |_: &[Value]| {
                    follow(b, steps, test);
                    read(ElementType::Bool, steps.address(*flag))
                };
                b.while_loop(&[], test, |_| {
                    let cancelled = b.constant(Lane::I32.scalar(), Status::Cancelled as u64);
                    b.when(is_set(b, read(ElementType::I32, steps.cancel_flag())), || {
                        b.push(Statement::Return(cancelled))
                    });
                    follow(b, steps, body);
                    Vec::new()
                });
            }
            Flow::Case(index, branches) => {
                let index = read(ElementType::I32, steps.address(*index));
                let chosen = b.binary(Binary::MinUnsigned, index, b.integer(index, branches.len() as i64 - 1));
                for (number, branch) in branches.iter().enumerate() {
                    b.when(b.compare(Condition::Eq, chosen, b.integer(index, number as i64)), || {
                        follow(b, steps, branch)
                    });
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
