//! Names in messages. A decoder has dozens of inputs, among which the one that matters would be lost.

use std::fmt::Display;

use luffer_hlo::{Result, invalid};

/// The first few items, and how many more there are.
pub fn abridged(mut items: impl Iterator<Item = impl Display>) -> String {
    const SHOWN: usize = 6;
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Refuses a call that gives inputs which are `unknown`, or leaves some `missing`. A misspelling is both.
pub fn check_names<T: Display>(unknown: &[T], missing: &[T]) -> Result<()> {
    let quoted = |names: &[T]| abridged(names.iter().map(|name| format!("'{name}'")));
    let mut faults = Vec::new();
    if !unknown.is_empty() {
        faults.push(format!("no input is named {}", quoted(unknown)));
    }
    match missing {
        [] => {}
        [name] => faults.push(format!("input '{name}' is missing")),
        _ => faults.push(format!("inputs {} are missing", quoted(missing))),
    }
    if faults.is_empty() { Ok(()) } else { Err(invalid!("{}", faults.join("; "))) }
}
