//! Conversion between element types, by value and by bits.

use num_complex::Complex64;

use super::buffer::build;
use super::elementwise::{self, CHUNK, widened};
use super::number::Number;
use crate::{ElementType, Op, Result, Shape, Tensor};

/// Converts at most `N` elements.
pub(super) fn convert<const N: usize>(from: ElementType, to: ElementType, input: &[u8], output: &mut [u8]) {
    match (from.integer_range(), to.integer_range()) {
        _ if from == to => output.copy_from_slice(input),
        (Some(_), Some(_)) => widened::<i128, N>(from, input, |x| i128::store(to, x, output)),
        (Some(_), None) => widened::<i128, N>(from, input, |x| {
            let float = if to.real() == ElementType::F64 { to_nearest } else { to_odd };
            f64::store(to, &mapped::<_, _, N>(x, float)[..x.len()], output);
        }),
        (None, Some((least, greatest))) => widened::<f64, N>(from, input, |x| {
            let integer = |x: f64| match to {
                ElementType::Bool => (x != 0.0).into(),
                ElementType::U64 => (x as u64).into(),
                _ => i128::from(x as i64).clamp(least, greatest),
            };
            i128::store(to, &mapped::<_, _, N>(x, integer)[..x.len()], output);
        }),
        (None, None) if from.is_complex() && to.is_complex() => {
            widened::<Complex64, N>(from, input, |x| Complex64::store(to, x, output));
        }
        (None, None) if from == ElementType::F32 && to.is_narrow_float() => {
            widened::<f32, N>(from, input, |x| f32::store(to, x, output));
        }
        (None, None) => widened::<f64, N>(from, input, |x| f64::store(to, x, output)),
    }
}

fn mapped<S: Copy, T: Copy + Default, const N: usize>(values: &[S], function: impl Fn(S) -> T) -> [T; N] {
    let mut results = [T::default(); N];
    results.iter_mut().zip(values).for_each(|(result, &value)| *result = function(value));
    results
}

fn to_nearest(x: i128) -> f64 {
    if x < 0 { x as i64 as f64 } else { x as u64 as f64 }
}

/// Folds the bits that f64 cannot hold into one that it can, so that rounding further is as good as rounding once.
fn to_odd(x: i128) -> f64 {
    const LOW: i128 = (1 << 11) - 1;
    to_nearest(if x.abs() < 1 << 53 || x & LOW == 0 { x } else { x & !LOW | (LOW + 1) })
}

pub(super) fn bitcast(x: &Tensor, shape: &Shape) -> Result<Tensor> {
    let (from, to) = (x.element(), shape.element);
    if from.bits().min(to.bits()) >= 8 {
        return x.reinterpret(shape.clone());
    }
    let common = from.bits().min(to.bits());
    let (given, taken) = if x.shape().dims == shape.dims { (common, common) } else { (from.bits(), to.bits()) };
    let mut bits = x.bytes().chunks(from.bytes()).flat_map(|x| (0..given).map(|bit| x[bit / 8] >> (bit % 8) & 1));
    build(shape, |output| {
        for element in output.chunks_mut(to.bytes()) {
            (0..taken).zip(&mut bits).for_each(|(place, bit)| element[place / 8] |= bit << (place % 8));
            if to.is_signed() && to.bits() < 8 {
                i128::store(to, &[element[0].into()], element);
            }
        }
    })
}

impl Tensor {
    /// The values in another type. Floats round to nearest, or saturate if they become integers; integers wrap.
    pub fn convert(&self, element: ElementType) -> Result<Self> {
        if self.element() == element {
            return Ok(self.clone());
        }
        let shape = self.shape().with_element(element);
        self.shape().check_limits().and(shape.check_limits())?;
        elementwise::map(&Op::Convert(element), std::slice::from_ref(self), &shape)
    }

    /// The values, converted to `shape`'s element type.
    pub fn from_f64s(shape: Shape, values: &[f64]) -> Result<Self> {
        Self::from_vec(&shape.dims, values.to_vec())?.convert(shape.element)
    }

    /// The elements converted to f64; of complex numbers, the real parts. A host value has none.
    pub fn to_f64s(&self) -> Vec<f64> {
        self.converted()
    }

    /// The elements converted to i64: floats saturate, and u64 wraps. A host value has none.
    pub fn to_i64s(&self) -> Vec<i64> {
        self.converted()
    }

    fn converted<T: crate::Element>(&self) -> Vec<T> {
        if self.element().is_host() {
            return Vec::new();
        }
        let mut values = vec![T::zeroed(); self.shape().count()];
        let apply = if values.len() == 1 { elementwise::apply::<1> } else { elementwise::apply::<CHUNK> };
        apply(&Op::Convert(T::TYPE), self.element(), T::TYPE, &[self.bytes()], bytemuck::cast_slice_mut(&mut values));
        values
    }

    /// Element `index` of an integer or boolean tensor.
    pub(crate) fn integer(&self, index: usize) -> i128 {
        let (mut value, width) = ([0], self.element().bytes());
        i128::load(self.element(), &self.bytes()[index * width..][..width], &mut value);
        value[0]
    }
}
