//! Outputs: saved, compared or summed up.

use std::path::{Path, PathBuf};

use luffer::{Result, Session, Shape, Tensor, files};
use luffer_hlo::{ensure, invalid};

use crate::terminal::table;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Save the outputs as .npz, .safetensors or .npy
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Fail unless the outputs match the arrays in this file
    #[arg(long, value_name = "FILE")]
    pub expect: Option<PathBuf>,
    /// For --expect: the largest error in a float, as a share of its array's largest finite magnitude
    #[arg(long, default_value_t = 1e-4, value_name = "SHARE")]
    pub tolerance: f64,
}

impl OutputArgs {
    pub fn deliver(&self, session: &Session, outputs: &[Tensor]) -> Result<()> {
        let named = by_name(session, outputs);
        if let Some(path) = &self.output {
            files::write(path, &named)?;
        }
        self.expect.as_ref().map_or(Ok(()), |path| self.compare(path, &named))
    }

    fn compare(&self, path: &Path, outputs: &[(&str, &Tensor)]) -> Result<()> {
        let arrays = files::read(path)?;
        ensure!(!arrays.is_empty(), "{} holds no array to compare with", path.display());
        for array in arrays {
            let name = array.name.as_deref();
            let found = outputs.iter().find(|(key, _)| name.map_or(outputs.len() == 1, |name| name == *key));
            let &(name, found) = found.ok_or_else(|| {
                let names: Vec<_> = outputs.iter().map(|(name, _)| *name).collect();
                invalid!("{}: '{}' is none of the outputs ({})", path.display(), name.unwrap_or(""), names.join(", "))
            })?;
            let outcome = array.typed(found.element()).and_then(|expected| agree(&expected, found, self.tolerance));
            outcome.map_err(|error| error.at(format_args!("output '{name}' differs from {}", path.display())))?;
        }
        Ok(())
    }
}

/// A tensor that is fetched twice appears once.
fn by_name<'a>(session: &'a Session, outputs: &'a [Tensor]) -> Vec<(&'a str, &'a Tensor)> {
    let mut seen = std::collections::HashSet::new();
    session.outputs().iter().map(|port| &*port.name).zip(outputs).filter(|(name, _)| seen.insert(*name)).collect()
}

fn agree(expected: &Tensor, found: &Tensor, tolerance: f64) -> Result<()> {
    let greatest = reals(expected)?.iter().filter(|x| x.is_finite()).fold(0.0, |most: f64, x| most.max(x.abs()));
    agree_within(expected, found, |_| tolerance * greatest)
}

/// `bound` gives the error that an expected value allows. Integers, NaNs and infinities must match exactly.
pub fn agree_within(expected: &Tensor, found: &Tensor, bound: impl Fn(f64) -> f64) -> Result<()> {
    ensure!(expected.shape() == found.shape(), "expected {}, found {}", expected.shape(), found.shape());
    let (element, wanted, got) = (expected.element(), reals(expected)?, reals(found)?);
    let [expected_bits, found_bits] = [expected, found].map(|tensor| tensor.bytes().chunks(element.real().bytes()));
    let is_close = |x: f64, y: f64| x.is_nan() && y.is_nan() || x.is_finite() && (x - y).abs() <= bound(x);
    let mut wrong = expected_bits.zip(found_bits).enumerate().filter_map(|(index, (x, y))| {
        (x != y && !(element.real().is_float() && is_close(wanted[index], got[index]))).then_some(index)
    });
    let Some(first) = wrong.next() else { return Ok(()) };
    let (place, count) = (first / (1 + usize::from(element.is_complex())), 1 + wrong.count());
    Err(invalid!(
        "expected {} at element {place}, found {} ({count} of {} differ)",
        wanted[first],
        got[first],
        got.len()
    ))
}

pub fn summarise(session: &Session, outputs: &[Tensor]) -> Result<()> {
    let row = |(name, tensor): (&str, &Tensor)| Ok([name.into(), tensor.shape().to_string(), summary(tensor)?]);
    table(by_name(session, outputs).into_iter().map(row).collect::<Result<Vec<_>>>()?)
}

fn summary(tensor: &Tensor) -> Result<String> {
    const SHOWN: usize = 6;
    let (element, values) = (tensor.element(), reals(tensor)?);
    let float =
        |x: f64| if x == 0.0 || (1e-3..1e6).contains(&x.abs()) { format!("{x:.4}") } else { format!("{x:.3e}") };
    let show = |x: f64| if element.real().is_float() { float(x) } else { x.to_string() };
    let shown: Vec<_> = match element {
        _ if element.is_complex() => {
            values.chunks(2).take(SHOWN).map(|z| format!("({}, {})", show(z[0]), show(z[1]))).collect()
        }
        _ if element.is_signed() => tensor.to_i64s().iter().take(SHOWN).map(i64::to_string).collect(),
        _ if element.is_unsigned() => {
            tensor.to_i64s().iter().take(SHOWN).map(|x| x.cast_unsigned().to_string()).collect()
        }
        _ => values.iter().take(SHOWN).map(|&x| show(x)).collect(),
    };
    if tensor.shape().count() <= SHOWN {
        return Ok(format!("[{}]", shown.join(", ")));
    }
    let numbers = || values.iter().copied().filter(|x| !x.is_nan());
    let [least, most] = [f64::min, f64::max].map(|pick| show(numbers().fold(f64::NAN, pick)));
    let mean = float(numbers().sum::<f64>() / numbers().count() as f64);
    let nans = values.len() - numbers().count();
    let nans = if nans > 0 { format!(", {nans} NaN") } else { String::new() };
    Ok(format!("[{}, …]  min {least}, max {most}, mean {mean}{nans}", shown.join(", ")))
}

/// The values, with both parts of complex numbers.
pub fn reals(tensor: &Tensor) -> Result<Vec<f64>> {
    let part = tensor.element().real();
    Ok(tensor.reinterpret(Shape::new(part, &[tensor.bytes().len() / part.bytes()]))?.to_f64s())
}
