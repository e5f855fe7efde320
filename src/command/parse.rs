//! The values of options.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use luffer::{Dims, Error, Result};
use luffer_hlo::invalid;
use luffer_jit::sizes::parse_span;
use luffer_runtime::ThreadPool;

/// One of `all`, each of which help and completions list by its name.
pub fn choice<T>(all: &[T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T> + use<T>
where
    T: FromStr<Err = Error> + Copy + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|name| name.parse::<T>())
}

pub fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=ThreadPool::MAX_THREADS as u64)
}

pub fn share(text: &str) -> Result<f64> {
    amount(text).ok_or_else(|| invalid!("expected a number that is not negative, such as 1e-3"))
}

pub fn seconds(text: &str) -> Result<Duration> {
    duration(text, 1.0).ok_or_else(|| invalid!("expected a number of seconds"))
}

/// A time with its unit.
pub fn period(text: &str) -> Result<Duration> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86_400.0)];
    let period = units.into_iter().find_map(|(letter, unit)| duration(text.strip_suffix(letter)?, unit));
    period.ok_or_else(|| invalid!("expected a number and one of s, m, h and d, such as 30d"))
}

pub fn named_dims(text: &str) -> Result<(String, Dims)> {
    let dims = named(text, |size| size.trim().parse().ok());
    dims.ok_or_else(|| invalid!("expected NAME=SIZES, such as input_ids=1x128"))
}

pub fn named_ranges(text: &str) -> Result<(String, Vec<RangeInclusive<usize>>)> {
    named(text, parse_span).ok_or_else(|| invalid!("expected NAME=SIZES, such as input_ids=1x128 or length=1..256"))
}

fn named<T, List: FromIterator<T>>(text: &str, size: impl Fn(&str) -> Option<T>) -> Option<(String, List)> {
    let (name, dims) = text.rsplit_once('=')?;
    Some((name.into(), dims.split(['x', ',']).filter(|_| !dims.is_empty()).map(size).collect::<Option<_>>()?))
}

pub fn dynamic_size(text: &str) -> Result<(String, Option<usize>)> {
    let Some((name, most)) = text.rsplit_once('=') else { return Ok((text.into(), None)) };
    let most = most.trim().parse().map_err(|_| invalid!("expected NAME or NAME=MAX, such as sequence_length=512"))?;
    Ok((name.into(), Some(most)))
}

fn amount(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|&amount| amount >= 0.0)
}

fn duration(text: &str, unit_in_seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(amount(text)? * unit_in_seconds).ok()
}
