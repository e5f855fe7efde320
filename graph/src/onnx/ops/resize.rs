//! Resize and its forerunner Upsample, one axis at a time.

use std::ops::{Add, Div, Mul, Sub};

use luffer_hlo::ElementType::{F32, F64, I64};
use luffer_hlo::{Builder, Result, Size, Tensor, Term, Value, ensure};

use super::{axes_or_all, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![op("Resize", resize).constants(&[1, 2, 3]), op("Upsample", upsample).constants(&[1])]
}

/// How an output's position maps to the input.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    CropAndResize,
}

/// A coordinate: a number during lowering, or a term of the computation.
trait Real: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    fn number(self, value: f64) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn rounded_to_f32(self) -> Self;
}

impl Real for f64 {
    fn number(self, value: f64) -> Self {
        value
    }

    fn floor(self) -> Self {
        self.floor()
    }

    fn ceil(self) -> Self {
        self.ceil()
    }

    fn rounded_to_f32(self) -> Self {
        (self as f32).into()
    }
}

impl Real for Term<'_> {
    fn number(self, value: f64) -> Self {
        self.constant(value)
    }

    fn floor(self) -> Self {
        self.floor()
    }

    fn ceil(self) -> Self {
        self.ceil()
    }

    fn rounded_to_f32(self) -> Self {
        self.convert(F32).convert(F64)
    }
}

#[derive(Clone, Copy)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

impl Rounding {
    fn apply<T: Real>(self, x: T) -> T {
        // Scales are f32, so a coordinate that is whole or a tie in f32 is meant to be one.
        let x = x.rounded_to_f32();
        match self {
            Self::HalfDown => (x - x.number(0.5)).ceil(),
            Self::HalfUp => (x + x.number(0.5)).floor(),
            Self::Down => x.floor(),
            Self::Up => x.ceil(),
        }
    }
}

#[derive(Clone, Copy)]
enum Method {
    Nearest(Rounding),
    Filtered { kernel: Kernel, antialias: bool, exclude_outside: bool },
}

struct Axis {
    axis: usize,
    inputs: Size,
    outputs: Size,
    /// `None` stands for outputs over inputs.
    scale: Option<f64>,
    /// The part of the input that `CropAndResize` takes, from 0 to 1.
    region: [f64; 2],
}

impl Axis {
    fn scaled(b: &Builder, axis: usize, inputs: Size, scale: f64) -> Result<Self> {
        ensure!(scale > 0.0 && scale.is_finite(), "expected a scale above 0, found {scale}");
        Ok(Self { axis, outputs: scaled_size(b, &inputs, scale), inputs, scale: Some(scale), region: [0.0, 1.0] })
    }

    fn source<T: Real>(&self, b: &Builder, mapping: Mapping, x: T, [inputs, outputs]: [T; 2]) -> T {
        let [half, one, start, end] = [0.5, 1.0, self.region[0], self.region[1]].map(|value| x.number(value));
        let scale = self.scale.map_or_else(|| outputs / inputs, |scale| x.number(scale));
        let half_pixel = (x + half) / scale - half;
        match mapping {
            Mapping::PytorchHalfPixel | Mapping::AlignCorners if b.are_equal(&self.outputs, 1) => x.number(0.0),
            Mapping::CropAndResize if b.are_equal(&self.outputs, 1) => (start + end) * half * (inputs - one),
            Mapping::HalfPixel | Mapping::PytorchHalfPixel => half_pixel,
            Mapping::HalfPixelSymmetric => (inputs - outputs / scale) * half + half_pixel,
            Mapping::AlignCorners => x * (inputs - one) / (outputs - one),
            Mapping::Asymmetric => x / scale,
            Mapping::TfHalfPixel => half_pixel + half,
            Mapping::CropAndResize => start * (inputs - one) + x * (end - start) * (inputs - one) / (outputs - one),
        }
    }

    /// The inputs and outputs, which cannot then be run-time sizes.
    fn pinned(&self, b: &Builder) -> [usize; 2] {
        [&self.inputs, &self.outputs].map(|size| pinned(b, size))
    }

    fn resample(&self, b: &Builder, x: Value, mapping: Mapping, method: Method) -> Result<Value> {
        if self.scale.map_or(self.inputs == self.outputs, |scale| scale == 1.0) && self.region == [0.0, 1.0] {
            return Ok(x);
        }
        let is_fixed = self.inputs.is_constant() && self.outputs.is_constant();
        if !is_fixed && let Some(resampled) = self.resample_sized(b, x, mapping, method)? {
            return Ok(resampled);
        }
        let [inputs, outputs] = self.pinned(b);
        let source = |output| self.source(b, mapping, output as f64, [inputs as f64, outputs as f64]);
        match method {
            Method::Nearest(round) => resize_nearest(b, x, self.axis, outputs, |output| round.apply(source(output))),
            Method::Filtered { kernel, antialias, exclude_outside } => {
                let scale = self.scale.unwrap_or(outputs as f64 / inputs as f64);
                let stretch = if antialias { scale.recip().max(1.0) } else { 1.0 };
                resize_filtered(b, x, self.axis, outputs, Filter { kernel, stretch, exclude_outside }, source)
            }
        }
    }

    /// Computes the coordinates at run time. `None` if the method needs to know the sizes.
    fn resample_sized(&self, b: &Builder, x: Value, mapping: Mapping, method: Method) -> Result<Option<Value>> {
        let needs_table =
            matches!(method, Method::Filtered { antialias, exclude_outside, .. } if antialias || exclude_outside);
        if needs_table || !b.is_at_least(&self.inputs, 1) {
            return Ok(None);
        }
        if let Some(count) = self.repeats(b, mapping, method) {
            return repeat(b, x, self.axis, count).map(Some);
        }
        let real = |size: &Size| Ok(b.term(b.size(size)?).convert(F64));
        let outputs = b.term(positions(b, &[&self.outputs], 0)?).convert(F64);
        let sources = self.source(b, mapping, outputs, [real(&self.inputs)?, real(&self.outputs)?]);
        let sources = sources.then(|b, sources| broadcast_to(b, sources, &[&self.outputs]));
        Ok(Some(match method {
            Method::Nearest(round) => take(b, x, round.apply(sources).convert(I64).value()?, self.axis, 0)?,
            Method::Filtered { kernel, .. } => resize_at(b, x, self.axis, kernel, sources.value()?)?,
        }))
    }

    /// How many times each element is repeated, if resizing does no more than that.
    fn repeats(&self, b: &Builder, mapping: Mapping, method: Method) -> Option<usize> {
        let count = self.outputs.div_exact(&self.inputs)?.as_constant().filter(|count| (1..=1024).contains(count))?;
        let is_whole = self.scale.is_none_or(|scale| scale == count as f64);
        let is_periodic = is_whole && !matches!(mapping, Mapping::AlignCorners | Mapping::CropAndResize);
        let Method::Nearest(round) = method else { return None };
        // The pattern is the same for every element, so the middle one of three shows it.
        let source = |output| self.source(b, mapping, output as f64, [3.0, 3.0 * count as f64]);
        (is_periodic && (count..2 * count).all(|output| round.apply(source(output)) == 1.0)).then_some(count as usize)
    }
}

/// The product is rounded as shape inference rounds it, in f32. A run-time size stays one if a fraction gives the same
/// over its whole range.
fn scaled_size(b: &Builder, inputs: &Size, scale: f64) -> Size {
    const MOST_TRIED: i64 = 1 << 22;
    let scaled = |inputs: i64| (inputs as f32 * scale as f32) as i64;
    let as_fraction = || {
        let (least, most) = Some(inputs.bounds()).filter(|(least, most)| least < most && *most <= MOST_TRIED)?;
        let mut fractions = (1..=1024).map(|over| ((scale * over as f64).round() as i64, over));
        let (times, over) = fractions.find(|&(times, over)| (times as f64 / over as f64) as f32 == scale as f32)?;
        let agrees = times <= MOST_TRIED && (least.max(0)..=most).all(|size| scaled(size) == size * times / over);
        agrees.then(|| (inputs.clone() * times).div_floor(over))
    };
    if scale == 1.0 { inputs.clone() } else { as_fraction().unwrap_or_else(|| scaled(b.pin(inputs)).into()) }
}

/// Runs `resample` in floats unless it only picks elements. Integers are then rounded.
fn in_working_type(
    b: &Builder,
    x: Value,
    method: Method,
    resample: impl FnOnce(Value) -> Result<Value>,
) -> Result<Value> {
    match method {
        Method::Nearest(_) => resample(x),
        _ if b.element(x).is_float() => widened(b, x, resample),
        _ => widened(b, x, |x| b.round_even(resample(x)?)),
    }
}

fn upsample(cx: &Context) -> Result<Value> {
    let scales = match cx.version() {
        ..7 => vec![
            1.0,
            1.0,
            cx.attrs.require::<f32>("height_scale")?.into(),
            cx.attrs.require::<f32>("width_scale")?.into(),
        ],
        7..9 => cx.attrs.require::<&[f32]>("scales")?.iter().map(|&scale| scale.into()).collect(),
        _ => cx.floats(1)?,
    };
    let x = cx.input(0)?;
    check_count("scales", cx.rank(x), scales.len())?;
    let linear = Method::Filtered { kernel: Kernel::Linear, antialias: false, exclude_outside: false };
    let modes = [("nearest", Method::Nearest(Rounding::Down)), ("linear", linear), ("bilinear", linear)];
    let method = cx.attrs.choice("mode", &modes)?;
    let along = |x, (axis, &scale): (usize, &f64)| {
        let method =
            if scale < 1.0 && matches!(method, Method::Nearest(_)) { Method::Nearest(Rounding::Up) } else { method };
        Axis::scaled(cx, axis, cx.sizes(x)[axis].clone(), scale)?.resample(cx, x, Mapping::Asymmetric, method)
    };
    in_working_type(cx, x, method, |x| scales.iter().enumerate().try_fold(x, along))
}

fn resize(cx: &Context) -> Result<Value> {
    if cx.version() < 11 {
        return upsample(cx);
    }
    let mappings = [
        ("half_pixel", Mapping::HalfPixel),
        ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
        ("pytorch_half_pixel", Mapping::PytorchHalfPixel),
        ("align_corners", Mapping::AlignCorners),
        ("asymmetric", Mapping::Asymmetric),
        ("tf_half_pixel_for_nn", Mapping::TfHalfPixel),
        ("tf_crop_and_resize", Mapping::CropAndResize),
    ];
    let mapping = cx.attrs.choice("coordinate_transformation_mode", &mappings)?;
    let method = method(cx)?;
    let filler = cx.attrs.or("extrapolation_value", 0_f32)?;
    let mut axes = resized_axes(cx)?;
    if mapping == Mapping::CropAndResize && cx.optional_operand(1).is_some_and(|region| region.shape(cx).count() > 0) {
        let region = cx.floats(1)?;
        check_count("bounds of the region", 2 * axes.len(), region.len())?;
        let (starts, ends) = region.split_at(axes.len());
        for ((axis, &start), &end) in axes.iter_mut().zip(starts).zip(ends) {
            axis.region = [start, end];
        }
    }
    // A pass along an inner axis costs most for each element, so it comes where the tensor is smallest.
    axes.sort_by_key(|axis| {
        if axis.outputs.capacity() > axis.inputs.capacity() {
            (1, -(axis.axis as isize))
        } else {
            (0, axis.axis as isize)
        }
    });
    let resample = |x| axes.iter().try_fold(x, |x, axis| axis.resample(cx, x, mapping, method));
    let mut y = in_working_type(cx, cx.input(0)?, method, resample)?;
    for axis in axes.iter().filter(|axis| axis.region.iter().any(|bound| !(0.0..=1.0).contains(bound))) {
        let [inputs, outputs] = axis.pinned(cx);
        let source = |output| axis.source(cx, mapping, output as f64, [inputs as f64, outputs as f64]);
        let inside = (0..outputs).map(|output| (0.0..=inputs as f64 - 1.0).contains(&source(output)));
        let inside = along(cx, cx.constant(Tensor::from_bools(&[outputs], inside)?)?, y, axis.axis)?;
        y = cx.select(inside, y, number(cx, y, filler)?)?;
    }
    Ok(y)
}

fn method(cx: &Context) -> Result<Method> {
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let antialias = cx.attrs.or("antialias", false)?;
    let exclude_outside = cx.attrs.or("exclude_outside", false)?;
    let filtered = |kernel| Method::Filtered { kernel, antialias, exclude_outside };
    let nearest = Method::Nearest(cx.attrs.choice("nearest_mode", &roundings)?);
    let cubic = filtered(Kernel::Cubic(cx.attrs.or("cubic_coeff_a", -0.75_f32)?.into()));
    cx.attrs.choice("mode", &[("nearest", nearest), ("linear", filtered(Kernel::Linear)), ("cubic", cubic)])
}

/// From `sizes` if they are given, and otherwise from `scales`.
fn resized_axes(cx: &Context) -> Result<Vec<Axis>> {
    let own = cx.input_sizes(0)?;
    let axes = axes_or_all(cx.attrs.get("axes")?, own.len())?;
    let policies =
        [("stretch", None), ("not_larger", Some(f64::min as fn(f64, f64) -> f64)), ("not_smaller", Some(f64::max))];
    let policy = cx.attrs.choice("keep_aspect_ratio_policy", &policies)?;
    let Some(wanted) = cx.has_input(3).then(|| cx.size_list(3)).transpose()?.filter(|wanted| !wanted.is_empty()) else {
        let scales = cx.floats(2)?;
        check_count("scales", axes.len(), scales.len())?;
        return axes
            .into_iter()
            .zip(scales)
            .map(|(axis, scale)| Axis::scaled(cx, axis, own[axis].clone(), scale))
            .collect();
    };
    check_count("sizes", axes.len(), wanted.len())?;
    let stretched = |(axis, outputs): (usize, Size)| Axis {
        axis,
        inputs: own[axis].clone(),
        outputs,
        scale: None,
        region: [0.0, 1.0],
    };
    let mut axes: Vec<_> = axes.into_iter().zip(checked_sizes(cx, &wanted)?).map(stretched).collect();
    let ratio = |[inputs, outputs]: [usize; 2]| if inputs == outputs { 1.0 } else { outputs as f64 / inputs as f64 };
    if let Some(common) = policy.and_then(|choose| axes.iter().map(|axis| ratio(axis.pinned(cx))).reduce(choose)) {
        for axis in &mut axes {
            axis.outputs = size((common * pinned(cx, &axis.inputs) as f64).round() as i64)?.into();
            axis.scale = Some(common);
        }
    }
    Ok(axes)
}
