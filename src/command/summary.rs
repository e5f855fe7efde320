//! Tensors on one line each: the first elements, and the range of all.

use luffer::{Result, Tensor};

use crate::command::compare::reals;
use crate::command::terminal::table;

const SHOWN: usize = 6;

pub fn print(tensors: &[(&str, &Tensor)]) -> Result<()> {
    let row = |&(name, tensor): &(&str, &Tensor)| Ok([name.into(), tensor.shape().to_string(), summary(tensor)?]);
    table(tensors.iter().map(row).collect::<Result<Vec<_>>>()?)
}

fn summary(tensor: &Tensor) -> Result<String> {
    let listed = |mut parts: Vec<String>| {
        parts.extend((parts.len() < tensor.shape().count()).then(|| "…".into()));
        format!("[{}]", parts.join(", "))
    };
    if let Ok(strings) = tensor.strings() {
        return Ok(listed(strings.iter().take(SHOWN).map(|text| format!("{text:?}")).collect()));
    }
    if let Ok(items) = tensor.items() {
        return Ok(listed(items.take(1).map(summary).collect::<Result<_>>()?));
    }
    if let Ok((keys, values)) = tensor.entries() {
        return Ok(format!("{}: {}", summary(keys)?, summary(values)?));
    }
    let values = reals(tensor)?;
    let start = first_elements(tensor, &values).join(", ");
    if tensor.shape().count() <= SHOWN {
        return Ok(format!("[{start}]"));
    }
    let show = |x: f64| if tensor.element().real().is_float() { float(x) } else { x.to_string() };
    let numbers = || values.iter().copied().filter(|x| !x.is_nan());
    let [least, most] = [f64::min, f64::max].map(|pick| show(numbers().fold(f64::NAN, pick)));
    let mean = float(numbers().sum::<f64>() / numbers().count() as f64);
    let nans = values.len() - numbers().count();
    let nans = if nans > 0 { format!(", {nans} NaN") } else { String::new() };
    Ok(format!("[{start}, …]  min {least}, max {most}, mean {mean}{nans}"))
}

fn first_elements(tensor: &Tensor, reals: &[f64]) -> Vec<String> {
    let element = tensor.element();
    if element.is_complex() {
        return reals.chunks(2).take(SHOWN).map(|z| format!("({}, {})", float(z[0]), float(z[1]))).collect();
    }
    if element.is_float() {
        return reals.iter().copied().take(SHOWN).map(float).collect();
    }
    // An `f64` would round the widest integers.
    let integer = |x: i64| if element.is_signed() { x.to_string() } else { x.cast_unsigned().to_string() };
    tensor.to_i64s().into_iter().take(SHOWN).map(integer).collect()
}

fn float(x: f64) -> String {
    if x == 0.0 || (1e-3..1e6).contains(&x.abs()) { format!("{x:.4}") } else { format!("{x:.3e}") }
}
