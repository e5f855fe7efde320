//! Locations. Their aliases are mostly defined at the end of the file, so they are looked up ahead.

use rustc_hash::FxHashMap;

use super::Parser;
use crate::Result;
use crate::stablehlo::ir::Location;
use crate::stablehlo::nesting::Nesting;

#[derive(Default)]
pub(super) struct Aliases<'a> {
    /// Where each definition that is not yet read goes on after its `=`.
    unread: Option<FxHashMap<&'a str, usize>>,
    read: FxHashMap<&'a str, Location>,
}

fn find_definitions(text: &str) -> FxHashMap<&str, usize> {
    let mut offset = 0;
    let definitions = text.split_inclusive('\n').filter_map(|line| {
        offset += line.len();
        let (name, meaning) = line.trim_start().strip_prefix('#')?.split_once('=')?;
        Some((name.trim_end(), offset - meaning.len()))
    });
    definitions.collect()
}

impl Parser<'_> {
    /// `loc(…)`, if that comes next.
    pub fn location(&mut self) -> Result<Location> {
        if !self.eat_text("loc(") {
            return Ok(Location::default());
        }
        let location = self.inner_location()?;
        self.expect(b')').map(|()| location)
    }

    fn inner_location(&mut self) -> Result<Location> {
        self.nested(|parser| match parser.peek() {
            b'#' => parser.location_alias(),
            b'"' => parser.named_location(),
            _ if parser.eat_text("callsite(") => {
                let callee = parser.inner_location()?;
                parser.expect_text("at")?;
                // Chains of callers are long, and only the callee is wanted.
                if parser.peek() == b'#' {
                    parser.suffix(b'#').map(drop)?
                } else {
                    drop(parser.inner_location()?)
                }
                parser.expect(b')').map(|()| callee)
            }
            _ if parser.eat_text("fused") => {
                (parser.peek() == b'<').then(|| parser.skip_brackets()).transpose()?;
                let mut fused = Location::default();
                parser.expect(b'[')?;
                parser.list(b']', |parser| parser.inner_location().map(|part| fused = fused.clone().or(part)))?;
                Ok(fused)
            }
            _ => parser.expect_text("unknown").map(|()| Location::default()),
        })
    }

    /// `"file":line:column to …` or `"name"(location)`.
    fn named_location(&mut self) -> Result<Location> {
        let name = self.key()?;
        if self.eat(b':') {
            let line = self.size()? as u64;
            self.take_while(|byte| byte.is_ascii_digit() || b": to".contains(&byte));
            return Ok(Location { name: None, line: Some((name, line)) });
        }
        let mut location = Location { name: Some(name).filter(|name| !name.is_empty()), line: None };
        if self.eat(b'(') {
            location = location.or(self.inner_location()?);
            self.expect(b')')?;
        }
        Ok(location)
    }

    fn location_alias(&mut self) -> Result<Location> {
        let (name, text) = (self.suffix(b'#')?, self.text);
        if let Some(definition) = self.locations.unread.get_or_insert_with(|| find_definitions(text)).remove(name) {
            let resume = std::mem::replace(&mut self.at, definition);
            let location = self.location()?;
            self.at = resume;
            self.locations.read.insert(name, location);
        }
        Ok(self.locations.read.get(name).cloned().unwrap_or_default())
    }
}
