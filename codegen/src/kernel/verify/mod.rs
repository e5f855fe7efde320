//! The verifier of the kernel IR. Both emitters rely on these invariants, and check none of them.
//!
//! **Dominance.** Scopes are structured, so a definition dominates just what follows it in its block.
//! - Each value is defined once: by a `Let`, as a parameter, or by the statement that binds it. A constant needs no
//!   definition.
//! - A value is used only after its definition, and before the end of the block that holds it.
//! - The variables of a loop and the results of a branch outlive it. A loop's index does not.
//!
//! **Types** ([`types`]).
//! - Operands, results and accesses have the types that [`Op`] and [`Access`] state.
//! - Lane numbers are below the function's lanes, which are Cranelift's or the target's.
//! - The target has each instruction that it is asked for.
//!
//! **Loops and branches.**
//! - Conditions are scalar `Bool`s. A counted loop has scalar `I64` bounds, and a step above zero.
//! - A loop's variable, or a branch's result, has the same type on both paths into it.
//! - A `Return` takes an `I32`, and ends its block.
//!
//! **Calls.**
//! - A function has at most six parameters, all `I64`. A call passes as many as its callee has, and gives an `I32`.
//! - Every function that a call or a datum names is linked.
//! - A function with wide vectors makes no calls and has no data, since the wide emitter has neither.
//!
//! **Memory** ([`memory`]).
//! - An access at a constant distance from a frame slot lies within that slot.
//! - One at a constant distance from the function's data lies within them, and is a load.
//! - No function can reach itself, and the frames along any chain of calls fit in [`STACK_BYTES`].
//!
//! Accesses to buffers are the business of the loop IR's verifier, which knows their shapes.
//!
//! [`STACK_BYTES`]: luffer_runtime::abi::STACK_BYTES

mod memory;
#[cfg(test)]
mod tests;
mod types;

use luffer_hlo::{Error, ErrorKind, Result};
pub use memory::verify_stack;

use super::*;
use crate::Target;

/// The C convention passes this many integers in registers, on both architectures.
const MAX_PARAMETERS: usize = 6;

const INDEX: Type = Type { lane: Lane::I64, vector: false };
const STATUS: Type = Type { lane: Lane::I32, vector: false };
const CONDITION: Type = Type { lane: Lane::Bool, vector: false };

/// Fails with a message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(broken(format_args!($($message)*)));
        }
    };
}
use require;

fn broken(message: std::fmt::Arguments) -> Error {
    Error::new(ErrorKind::Internal, format_args!("the kernel IR is broken: {message}"))
}

/// Checks functions that will be linked together, in this order.
pub fn verify(functions: &[Function], target: Target) -> Result<()> {
    for function in functions {
        let scopes = vec![Scope::Undefined; function.values.len()];
        let mut verifier = Verifier { functions, function, target, scopes, visible: Vec::new() };
        verifier.function().map_err(|error| error.at(&function.name))?;
    }
    let frames: Vec<usize> = functions.iter().map(|function| function.frame_bytes() as usize).collect();
    verify_stack(functions, &frames)
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Undefined,
    Open,
    Ended,
}

struct Verifier<'a> {
    functions: &'a [Function],
    function: &'a Function,
    target: Target,
    /// Indexed by value.
    scopes: Vec<Scope>,
    /// The values whose scopes are open, in the order of their definitions.
    visible: Vec<Value>,
}

impl Verifier<'_> {
    fn function(&mut self) -> Result<()> {
        let Function { parameter_count, lanes, data, body, .. } = self.function;
        require!(*parameter_count <= MAX_PARAMETERS, "it has {parameter_count} parameters");
        let allowed = [Target::NARROW_LANES, self.target.lanes()];
        require!(allowed.contains(lanes), "{} has no vectors of {lanes} lanes", self.target);
        require!(data.is_empty() || !self.function.is_wide(), "it has both wide vectors and data");
        for id in self.function.addressed() {
            self.linked(id)?;
        }
        for parameter in (0..*parameter_count as u32).map(Value) {
            self.bind(parameter, INDEX)?;
        }
        self.statements(body)
    }

    fn linked(&self, id: FunctionId) -> Result<&Function> {
        self.functions.get(id.index()).ok_or_else(|| broken(format_args!("there is no function {}", id.0)))
    }

    fn scope_of(&self, value: Value) -> Result<Scope> {
        self.scopes.get(value.index()).copied().ok_or_else(|| broken(format_args!("there is no value {value}")))
    }

    fn define(&mut self, value: Value) -> Result<()> {
        require!(self.scope_of(value)? == Scope::Undefined, "{value} is defined twice");
        self.scopes[value.index()] = Scope::Open;
        self.visible.push(value);
        Ok(())
    }

    /// Defines a value that no `Let` computes.
    fn bind(&mut self, value: Value, ty: Type) -> Result<()> {
        self.define(value)?;
        require!(*self.function.op(value) == Op::Bound, "{value} is both bound and computed");
        self.expect(value, ty)
    }

    /// The type of a value that is used here.
    fn operand(&self, value: Value) -> Result<Type> {
        let scope = self.scope_of(value)?;
        if self.function.constant(value).is_none() {
            require!(scope != Scope::Undefined, "{value} is used before its definition");
            require!(scope != Scope::Ended, "{value} is used outside its block");
        }
        Ok(self.function.ty(value))
    }

    fn expect(&self, value: Value, expected: Type) -> Result<()> {
        let found = self.operand(value)?;
        require!(found == expected, "expected {value} to be {expected}, found {found}");
        Ok(())
    }

    /// Runs `check` in a scope of its own.
    fn scoped<T>(&mut self, check: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.visible.len();
        let outcome = check(self)?;
        for value in self.visible.drain(outer..) {
            self.scopes[value.index()] = Scope::Ended;
        }
        Ok(outcome)
    }

    fn statements(&mut self, block: &Block) -> Result<()> {
        for (position, statement) in block.iter().enumerate() {
            let is_return = matches!(statement, Statement::Return(_));
            require!(!is_return || position + 1 == block.len(), "a statement follows a return");
            self.statement(statement)?;
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            &Statement::Let(value) => {
                self.scope_of(value)?;
                self.computation(value)?;
                self.define(value)
            }
            Statement::Store(access, value) => {
                let ty = self.operand(*value)?;
                let takes_mask = ty.vector && self.function.lanes == 16;
                require!(takes_mask || !matches!(access.active, Active::Where(_)), "the store of {value} has a mask");
                self.access(access, ty)?;
                self.in_bounds(access, ty, true)
            }
            Statement::Prefetch(access) => self.address(access).map(drop),
            Statement::For { index, start, end, step, carried, body } => {
                self.expect(*start, INDEX)?;
                self.expect(*end, INDEX)?;
                require!(*step > 0, "the loop over {index} has a step of zero");
                self.enter_loop(carried)?;
                self.scoped(|this| {
                    this.bind(*index, INDEX)?;
                    this.loop_body(body, carried)
                })
            }
            Statement::While { carried, test, condition, body } => {
                self.enter_loop(carried)?;
                self.scoped(|this| {
                    this.statements(test)?;
                    this.expect(*condition, CONDITION)?;
                    this.loop_body(body, carried)
                })
            }
            Statement::If { condition, then, otherwise, merged } => self.branch(*condition, then, otherwise, merged),
            Statement::Call { callee, arguments, result } => self.call(*callee, arguments, *result),
            Statement::Return(value) => self.expect(*value, STATUS),
        }
    }

    fn enter_loop(&mut self, carried: &[Carried]) -> Result<()> {
        // All are set at once, so none starts as another of them.
        let types = carried.iter().map(|variable| self.operand(variable.initial)).collect::<Result<Vec<_>>>()?;
        carried.iter().zip(types).try_for_each(|(variable, ty)| self.bind(variable.value, ty))
    }

    fn loop_body(&mut self, body: &Block, carried: &[Carried]) -> Result<()> {
        self.statements(body)?;
        carried.iter().try_for_each(|variable| self.expect(variable.next, self.function.ty(variable.value)))
    }

    fn branch(&mut self, condition: Value, then: &Block, otherwise: &Block, merged: &[Merged]) -> Result<()> {
        self.expect(condition, CONDITION)?;
        let types = self.scoped(|this| {
            this.statements(then)?;
            merged.iter().map(|result| this.operand(result.then)).collect::<Result<Vec<_>>>()
        })?;
        self.scoped(|this| {
            this.statements(otherwise)?;
            merged.iter().zip(&types).try_for_each(|(result, &ty)| this.expect(result.otherwise, ty))
        })?;
        merged.iter().zip(types).try_for_each(|(result, ty)| self.bind(result.value, ty))
    }

    fn call(&mut self, callee: Callee, arguments: &[Value], result: Value) -> Result<()> {
        require!(!self.function.is_wide(), "it has both wide vectors and a call");
        let count = arguments.len();
        require!(count <= MAX_PARAMETERS, "a call passes {count} arguments");
        match callee {
            Callee::Address(address) => self.expect(address, INDEX)?,
            Callee::Local(id) => {
                let Function { name, parameter_count, .. } = self.linked(id)?;
                require!(count == *parameter_count, "expected {parameter_count} arguments for {name}, found {count}");
            }
        }
        arguments.iter().try_for_each(|&argument| self.expect(argument, INDEX))?;
        self.bind(result, STATUS)
    }
}
