//! Which output feeds which input.

use luffer_hlo::{ElementType, Result, ensure, invalid, unsupported};

use crate::Port;
use crate::session::position;

/// Positions among a session's outputs and inputs.
#[derive(Clone, Copy)]
pub(super) struct Tie {
    pub output: usize,
    pub input: usize,
}

/// The ties that pairs of names stand for. A `*` in an output's name matches any text, which replaces it in the
/// input's.
pub(super) fn resolve(pairs: &[(&str, &str)], outputs: &[Port], inputs: &[Port]) -> Result<Vec<Tie>> {
    let mut ties: Vec<Tie> = Vec::new();
    for &(output, input) in pairs {
        let Some((head, tail)) = output.split_once('*') else {
            ties.push(Tie { output: position("output", outputs, output)?, input: position("input", inputs, input)? });
            continue;
        };
        ensure!(input.contains('*'), "expected a * in '{input}', since '{output}' has one");
        let before = ties.len();
        for (output, port) in outputs.iter().enumerate() {
            let Some(middle) = port.name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail)) else { continue };
            ties.push(Tie { output, input: position("input", inputs, &input.replacen('*', middle, 1))? });
        }
        ensure!(ties.len() > before, "no output matches '{output}'");
    }
    let mut is_tied = vec![false; inputs.len()];
    for &Tie { output, input } in &ties {
        let [from, to] = [&outputs[output], &inputs[input]];
        ensure!(!std::mem::replace(&mut is_tied[input], true), "input '{}' is tied twice", to.name);
        if let Some(Port { name, declared }) =
            [from, to].into_iter().find(|port| port.declared.element.is_some_and(ElementType::is_host))
        {
            return Err(unsupported!("a state holds only numbers, and '{name}' is {declared}"));
        }
        if from.declared.element.zip(to.declared.element).is_some_and(|(from, to)| from != to) {
            let (expected, found) = (&to.declared, &from.declared);
            return Err(invalid!("input '{}' is {expected}, and output '{}' is {found}", to.name, from.name));
        }
    }
    Ok(ties)
}
