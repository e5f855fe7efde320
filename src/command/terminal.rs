//! What the command prints, and in which form.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use luffer::Result;
use luffer_hlo::invalid;
pub use luffer_jit::words::{count, printable, size, time};

use crate::command::progress;

/// As `println!`, but a failure to write is an error.
macro_rules! say {
    ($($text:tt)*) => { $crate::command::terminal::write_line(format_args!($($text)*)) };
}

/// As `eprintln!`, but control characters are escaped, and a failure to write is ignored.
macro_rules! tell {
    ($($text:tt)*) => { $crate::command::terminal::write_message(&format!($($text)*)) };
}

pub fn write_line(text: fmt::Arguments) -> Result<()> {
    progress::suspend(|| writeln!(io::stdout().lock(), "{text}"))
        .map_err(|error| invalid!("cannot write to standard output: {error}"))
}

pub fn write_message(text: &str) {
    let lines: String = text.lines().map(|line| printable(line) + "\n").collect();
    let _ = progress::suspend(|| io::stderr().write_all(lines.as_bytes()));
}

/// Prints indented rows in columns. Control characters in a model's names are escaped.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        say!("{}", line.trim_end())
    })
}

/// The unit of times in JSON.
pub fn millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

/// The first `most` items, and how many more there are.
pub fn abridged(items: &[String], most: usize) -> String {
    match items.split_at_checked(most) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} +{}", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}
