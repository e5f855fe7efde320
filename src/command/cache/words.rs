//! The parts of an entry's header, for people.

use std::time::{Duration, UNIX_EPOCH};

use crate::command::terminal::time;

/// As many digits of an id as people need.
pub fn short(id: &str) -> &str {
    id.get(..10).unwrap_or(id)
}

/// The start of a text that may be too long for a line.
pub fn clipped(text: &str) -> String {
    text.char_indices().nth(110).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

pub fn milliseconds(milliseconds: f64) -> String {
    time(Duration::try_from_secs_f64(milliseconds / 1e3).unwrap_or_default())
}

/// Such as `3 h ago`, for a time in seconds since 1970.
pub fn age(seconds: u64) -> String {
    let now = UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs());
    let elapsed = now.saturating_sub(seconds);
    let (unit, name) =
        [(86_400, "d"), (3600, "h"), (60, "min")].into_iter().find(|&(unit, _)| elapsed >= unit).unwrap_or((1, "s"));
    format!("{} {name} ago", elapsed / unit)
}

/// Such as `1 entry` and `2 entries`.
pub fn entries(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}
