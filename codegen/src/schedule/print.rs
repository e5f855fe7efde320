//! A schedule as text, for people.

use std::fmt::{self, Display, Formatter};

use super::*;

/// The ops that a kernel may be named after, the weightiest first.
const WEIGHTY: [&str; 12] = [
    "convolution",
    "convolution_with",
    "dot",
    "dot_with",
    "sort",
    "top_k",
    "scatter",
    "select_and_scatter",
    "cumulative",
    "reduce_window",
    "reduce",
    "gather",
];

impl Schedule {
    /// Names each routine after the weightiest op of its first launch.
    pub fn names(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.routines.len()];
        for launch in self.launches().into_iter().rev() {
            let Callee::Routine(number) = launch.callee else { continue };
            let mut ops = launch.origin.iter().map(|&(op, _)| op);
            let weighty = WEIGHTY.into_iter().find(|&name| ops.clone().any(|op| op == name));
            names[number] = format!("{}_{number}", weighty.or(ops.next()).unwrap_or("copy"));
        }
        names
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, routine) in self.names().iter().zip(&self.routines) {
            if let Routine::Loops(kernel) = routine {
                writeln!(f, "{name}: {kernel}")?;
            }
        }
        Ok(())
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.threading {
            Threading::Serial => f.write_str("serial")?,
            Threading::Spread => f.write_str("spread")?,
            Threading::Blocks(blocks) => write!(f, "{blocks} blocks")?,
        }
        for (number, slot) in self.slots.iter().enumerate() {
            if let Slot::Reused { bytes, .. } = slot {
                write!(f, ", s{number} is reused ({bytes} bytes)")?;
            } else if let Slot::Local(bytes) = slot {
                write!(f, ", s{number} is local ({bytes} bytes)")?;
            }
        }
        writeln!(f)?;
        self.body.iter().try_for_each(|flow| write_flow(f, flow))
    }
}

fn write_flow(f: &mut Formatter<'_>, flow: &Flow<Part>) -> fmt::Result {
    match flow {
        Flow::Do(Part { nest, slots, .. }) => {
            let names: Vec<_> = slots.iter().enumerate().map(|(own, slot)| format!("b{own}=s{}", slot.0)).collect();
            return writeln!(f, "[{}] {nest}", names.join(" "));
        }
        Flow::While(flag, _) => write!(f, "while s{} ", flag.0)?,
        Flow::Case(index, _) => write!(f, "case s{} ", index.0)?,
    }
    for list in flow.lists() {
        f.write_str("{\n")?;
        list.iter().try_for_each(|flow| write_flow(f, flow))?;
        f.write_str("}")?;
    }
    writeln!(f)
}
