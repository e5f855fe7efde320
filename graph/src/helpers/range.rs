//! Ranges whose length is a run-time size.

use luffer_hlo::{Result, Size, Value};

use crate::Context;

/// The range from input 0 to before input 1 in steps of input 2, if those are whole and an end is a run-time size.
pub fn sized_range(cx: &Context) -> Result<Option<Value>> {
    if cx.contents(0).or(cx.contents(1)).is_none() {
        return Ok(None);
    }
    let whole = |index: usize| match (cx.contents(index), cx.known(index).map(|known| known.to_f64s()).as_deref()) {
        (Some([size]), _) => Some(size.clone()),
        (_, Some(&[number])) if number.fract() == 0.0 && number.abs() < 1e6 => Some(Size::from(number as i64)),
        _ => None,
    };
    let step = whole(2).and_then(|step| step.as_constant()).filter(|&step| step != 0);
    let (Some(start), Some(end), Some(step)) = (whole(0), whole(1), step) else { return Ok(None) };
    let count = ((end - &start) * step.signum()).div_ceil(step.abs()).max(0);
    let positions = cx.term(super::positions(cx, &[count], 0)?) * step + cx.size(start)?;
    positions.convert(cx.input_element(0)?).value().map(Some)
}
