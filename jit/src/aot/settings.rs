//! A build's settings, as a TOML file.

use std::path::Path;

use luffer_hlo::{Error, Result, invalid};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Build, Shapes};
use crate::sizes::parse_span;

type Value<'a> = Spanned<DeValue<'a>>;

pub(super) fn read(path: &Path) -> Result<Build> {
    let text = std::fs::read_to_string(path).map_err(|error| invalid!("cannot read it: {error}"))?;
    let file = File(&text);
    let table = DeTable::parse(&text)
        .map_err(|error| file.blame(error.span().unwrap_or_default().start, invalid!("{}", error.message())))?;
    let mut build = Build::default();
    for (key, value) in table.get_ref() {
        match &**key.get_ref() {
            "name" => build.name = file.word(value, |name| Ok(name.into()))?,
            "target" => build.target = Some(file.word(value, |triple| Ok(triple.into()))?),
            "emit" => build.emit = file.word(value, str::parse)?,
            "cpu" => build.cpus = file.words(value, str::parse)?,
            "backend" => build.backend = file.word(value, str::parse)?,
            "fetch" => build.fetches = file.words(value, |name| Ok(name.into()))?,
            "shape" => build.shapes = file.shapes(value)?,
            "signature" => build.signatures = file.table(value, |shapes| file.shapes(shapes))?,
            other => {
                let error =
                    invalid!("expected name, target, emit, cpu, backend, fetch, shape or signature, found '{other}'");
                return Err(file.blame(key.span().start, error));
            }
        }
    }
    Ok(build)
}

struct File<'a>(&'a str);

impl File<'_> {
    fn blame(&self, offset: usize, error: Error) -> Error {
        error.at(format_args!("line {}", self.0.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1))
    }

    fn expected(&self, what: &str, value: &Value) -> Error {
        let found = self.0[value.span()].lines().next().unwrap_or_default();
        self.blame(value.span().start, invalid!("expected {what}, found {found}"))
    }

    fn word<T>(&self, value: &Value, parse: fn(&str) -> Result<T>) -> Result<T> {
        let word = value.get_ref().as_str().ok_or_else(|| self.expected("a string", value))?;
        parse(word).map_err(|error| self.blame(value.span().start, error))
    }

    /// A string, or a list of them.
    fn words<T>(&self, value: &Value, parse: fn(&str) -> Result<T>) -> Result<Vec<T>> {
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        items.iter().map(|item| self.word(item, parse)).collect()
    }

    fn table<T>(&self, value: &Value, read: impl Fn(&Value) -> Result<T>) -> Result<Vec<(String, T)>> {
        let table = value.get_ref().as_table().ok_or_else(|| self.expected("a table", value))?;
        table.iter().map(|(key, value)| Ok((key.get_ref().to_string(), read(value)?))).collect()
    }

    fn shapes(&self, value: &Value) -> Result<Shapes> {
        let size = |size: &Value| {
            let Some(integer) = size.get_ref().as_integer() else { return parse_span(size.get_ref().as_str()?) };
            usize::from_str_radix(integer.as_str(), integer.radix()).ok().map(|size| size..=size)
        };
        self.table(value, |dims| {
            let sizes = dims.get_ref().as_array().and_then(|sizes| sizes.iter().map(size).collect());
            sizes.ok_or_else(|| self.expected("a list of sizes, such as [1, 128] or [1, \"1..128\"]", dims))
        })
    }
}
