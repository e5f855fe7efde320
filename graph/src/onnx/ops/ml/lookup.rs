//! Tables: from a key to its position, and from a position to its value.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{Builder, ElementType, Result, Tensor, Value, invalid};
use rustc_hash::FxHashMap;

use super::{Parts, expanded, required_table, table};
use crate::helpers::*;
use crate::kind::check_text_size;
use crate::onnx::ops::strings::{self, NUMBERS, TEXT};
use crate::{Attributes, Context, OpDefinition, TensorId};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        expanded("LabelEncoder", label_encoder),
        expanded("CategoryMapper", category_mapper),
        expanded("OneHotEncoder", one_hot_encoder),
    ]
}

/// The first position of each of some strings.
pub struct Finder {
    positions: FxHashMap<String, i64>,
    count: i64,
}

impl Finder {
    pub fn new(keys: &Tensor) -> Result<Self> {
        let keys = keys.strings()?;
        Ok(Self {
            positions: keys.iter().enumerate().rev().map(|(at, key)| (key.clone(), at as i64)).collect(),
            count: keys.len() as i64,
        })
    }

    pub fn position(&self, key: &str) -> Option<i64> {
        self.positions.get(key).copied()
    }

    /// For a string that is no key, the number of keys.
    pub fn positions(&self, x: &Tensor) -> Result<Tensor> {
        Tensor::from_vec(x.dims(), x.strings()?.iter().map(|key| self.position(key).unwrap_or(self.count)).collect())
    }
}

impl Parts<'_> {
    /// The i64 position of each element among `keys`. One that is none of them is an error if `must_exist`, and otherwise
    /// has the number of keys.
    pub fn find(&mut self, x: TensorId, keys: Tensor, must_exist: bool) -> Result<TensorId> {
        let count = keys.shape().count();
        if keys.element() == ElementType::String {
            let finder = Finder::new(&keys)?;
            let op = self.op().kinds(NUMBERS).kernel(move |call| {
                let strings = call.input(0)?.strings()?;
                match strings.iter().find(|key| must_exist && finder.position(key).is_none()) {
                    Some(unknown) => Err(invalid!("{unknown:?} is none of the categories")),
                    None => Ok(vec![finder.positions(call.input(0)?)?]),
                }
            });
            return self.add(op, x, Vec::new()).map(|[positions]| positions);
        }
        let order = unique(&keys, 0, true, Nans::Equal)?.first;
        let weights = vec![slices(&keys, 0, &order)?, dims_tensor(&order)];
        let lower = move |cx: &Context| {
            let [x, sorted, order] = cx.inputs()?;
            let positions = search(cx, cx.convert(x, cx.element(sorted))?, sorted, order, count)?;
            // An object file has nobody to tell, so the check is asked for like that of an index.
            if must_exist && cx.checks.indices {
                Bounds::new(&[count]).check_when_run(
                    cx,
                    positions,
                    &format!("{}: an unknown category", cx.node.place()),
                )?;
            }
            Ok(positions)
        };
        self.lowered(x, weights, lower).map(|[positions]| positions)
    }

    /// The value at each position.
    pub fn pick(&mut self, positions: TensorId, values: Tensor) -> Result<TensorId> {
        if values.element() != ElementType::String {
            return self
                .lowered(positions, vec![values], |cx| take(cx, cx.input(1)?, cx.input(0)?, 0, 0))
                .map(|[picked]| picked);
        }
        let op = self.op().kinds(TEXT).kernel(move |call| {
            let positions = call.input(0)?;
            let strings = values.strings()?;
            let picked = positions.to_i64s().into_iter().filter_map(|position| strings.get(position as usize));
            check_text_size(picked.clone().map(String::len))?;
            Ok(vec![Tensor::from_strings(positions.dims(), picked)?])
        });
        self.add(op, positions, Vec::new()).map(|[picked]| picked)
    }

    fn translate(&mut self, keys: Tensor, values: Tensor, default: Option<Tensor>) -> Result<Vec<TensorId>> {
        check_count("values", keys.shape().count(), values.shape().count())?;
        let dims = [values.shape().count() + 1];
        let values = match (values.strings(), default) {
            (Ok(strings), None) => Tensor::from_strings(&dims, strings.iter().map(String::as_str).chain(["_Unused"]))?,
            (Ok(strings), Some(default)) => Tensor::from_strings(&dims, strings.iter().chain(default.strings()?))?,
            (Err(_), default) => {
                let default =
                    default.unwrap_or_else(|| Tensor::scalar(if values.element().is_float() { -0.0 } else { -1.0 }));
                Tensor::new(
                    values.shape().with_dims(&dims),
                    [values.bytes(), default.convert(values.element())?.bytes()].concat(),
                )?
            }
        };
        let positions = self.find(self.input()?, keys, false)?;
        Ok(vec![self.pick(positions, values)?])
    }

    /// From strings to integers if the input is strings, and otherwise back.
    fn translate_either_way(&mut self, attrs: &Attributes, strings: Tensor, numbers: Tensor) -> Result<Vec<TensorId>> {
        let [to_number, to_string] = ["default_int64", "default_string"].map(|name| table(attrs, &[name]));
        match self.builder.so_far().tensor(self.input()?).kind.is_text {
            true => self.translate(strings, numbers, to_number?),
            false => self.translate(numbers, strings, to_string?),
        }
    }
}

/// Binary search in distinct, sorted keys, whose positions `order` holds. A NaN is the last, and equals a NaN.
fn search(b: &Builder, x: Value, sorted: Value, order: Value, missing: usize) -> Result<Value> {
    let [count] = dims_of(b, sorted)?;
    let x = b.term(x);
    let key = |at: Value| take(b, sorted, at, 0, 0).map(|key| b.term(key));
    let mut first = b.term(broadcast_to(b, b.scalar(ElementType::I32, 0)?, &b.sizes(x.value()?))?);
    let mut length = count;
    while length > 1 {
        let middle = first + (length / 2) as i64;
        first = (x.ge(key(middle.value()?)?) | x.is_nan()).select(middle, first);
        length -= length / 2;
    }
    let found = key(first.value()?)?;
    (x.eq(found) | x.is_nan() & found.is_nan())
        .select(b.term(take(b, order, first.value()?, 0, 0)?), missing as i64)
        .value()
}

fn label_encoder(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    if let Some(classes) = attrs.get::<&[String]>("classes_strings")? {
        return parts.translate_either_way(
            attrs,
            strings::vector(classes)?,
            Tensor::vector(Vec::from_iter(0..classes.len() as i64)),
        );
    }
    let keys = required_table(attrs, &["keys_tensor", "keys_strings", "keys_int64s", "keys_floats"])?;
    let values = required_table(attrs, &["values_tensor", "values_strings", "values_int64s", "values_floats"])?;
    attrs.ignore(&["default_string", "default_int64", "default_float"]);
    let default = match values.element() {
        ElementType::String => "default_string",
        element if element.is_float() => "default_float",
        _ => "default_int64",
    };
    parts.translate(keys, values, table(attrs, &["default_tensor", default])?)
}

fn category_mapper(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    parts.translate_either_way(
        attrs,
        required_table(attrs, &["cats_strings"])?,
        required_table(attrs, &["cats_int64s"])?,
    )
}

fn one_hot_encoder(parts: &mut Parts, attrs: &Attributes) -> Result<Vec<TensorId>> {
    let categories = required_table(attrs, &["cats_strings", "cats_int64s"])?;
    let count = categories.shape().count();
    let positions = parts.find(parts.input()?, categories, !attrs.or("zeros", true)?)?;
    let encode = move |cx: &Context| cx.convert(one_hot(cx, cx.input(0)?, count, cx.input_rank(0)?)?, ElementType::F32);
    parts.lowered::<1, _>(positions, Vec::new(), encode).map(Vec::from)
}
