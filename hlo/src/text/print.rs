//! Printing computations and ops.

use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashMap;

use super::VERSION;
use super::attributes::Record;
use super::literal::{Literal, joined};
use crate::{Computation, Instruction, Op, Region};

/// The most elements of a constant that an outline shows.
const MAX_OUTLINED: usize = 16;

/// `{:#}` gives an outline for people, without sources or the values of large constants. It cannot be read back.
impl Display for Computation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer::start(f)?.computation(self, true)
    }
}

/// One op without operands, after the version line and its regions. [`parse_op`](super::parse_op) reads it.
pub fn print_op(op: &Op) -> String {
    let print = |f: &mut Formatter| {
        let mut printer = Printer::start(f)?;
        printer.regions_of(op)?;
        printer.op(op, "")
    };
    fmt::from_fn(print).to_string()
}

struct Printer<'a, 'b> {
    f: &'a mut Formatter<'b>,
    /// The regions printed so far, by address: equal regions may differ in their sources.
    numbers: FxHashMap<*const Computation, usize>,
}

impl<'a, 'b> Printer<'a, 'b> {
    fn start(f: &'a mut Formatter<'b>) -> Result<Self, fmt::Error> {
        writeln!(f, "hlo {VERSION}")?;
        Ok(Self { f, numbers: FxHashMap::default() })
    }

    fn regions_of(&mut self, op: &Op) -> fmt::Result {
        for region in op.regions() {
            if !self.numbers.contains_key(&Region::as_ptr(region)) {
                self.computation(region, false)?;
                self.numbers.insert(Region::as_ptr(region), self.numbers.len());
            }
        }
        Ok(())
    }

    fn computation(&mut self, computation: &Computation, is_main: bool) -> fmt::Result {
        computation.instructions().iter().try_for_each(|instruction| self.regions_of(&instruction.op))?;
        let name = if is_main { "main".to_owned() } else { self.numbers.len().to_string() };
        let parameters: Vec<_> = computation.parameters().map(|x| format!("{x}: {}", computation.shape(x))).collect();
        writeln!(self.f, "\n@{name}({}) {{", joined(&parameters, ", "))?;
        computation.instructions().iter().try_for_each(|instruction| self.instruction(computation, instruction))?;
        let space = if computation.results().is_empty() { "" } else { " " };
        writeln!(self.f, "  return{space}{}\n}}", joined(computation.results(), ", "))
    }

    fn instruction(&mut self, computation: &Computation, instruction: &Instruction) -> fmt::Result {
        let Instruction { op, operands, results, source } = instruction;
        write!(self.f, "  {}{}", joined(results, ", "), if results.is_empty() { "" } else { " = " })?;
        self.op(op, &if operands.is_empty() { String::new() } else { format!("({})", joined(operands, ", ")) })?;
        if let Some(name) = source.name().filter(|_| !self.f.alternate()) {
            write!(self.f, " source={}", Literal::String(name.into()).display(&|_| 0))?;
        }
        if !results.is_empty() && !matches!(op, Op::Constant(_) | Op::Iota { .. }) {
            write!(self.f, " -> {}", joined(results.iter().map(|&result| computation.shape(result)), ", "))?;
        }
        writeln!(self.f)
    }

    fn op(&mut self, op: &Op, operands: &str) -> fmt::Result {
        write!(self.f, "{}{operands}", op.name())?;
        match op {
            Op::Constant(tensor) if self.f.alternate() && tensor.shape().count() > MAX_OUTLINED => {
                write!(self.f, " {} {{…}}", tensor.shape())?;
            }
            Op::Constant(tensor) => write!(self.f, " {tensor}")?,
            _ => {}
        }
        let number = |region: &Region| self.numbers[&Region::as_ptr(region)];
        op.literals().iter().try_for_each(|(name, value)| write!(self.f, " {name}={}", value.display(&number)))
    }
}
