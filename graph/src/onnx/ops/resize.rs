//! Resize and its forerunner Upsample, one axis at a time.

use luffer_hlo::{Builder, Result, Tensor, Value, ensure};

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

type Rounding = fn(f64) -> f64;

#[derive(Clone, Copy)]
enum Method {
    Nearest(Rounding),
    Filtered { kernel: Kernel, antialias: bool, exclude_outside: bool },
}

struct Axis {
    axis: usize,
    inputs: usize,
    outputs: usize,
    scale: f64,
    /// The part of the input that `CropAndResize` takes, from 0 to 1.
    region: [f64; 2],
}

impl Axis {
    /// The size is rounded as shape inference rounds it, in f32.
    fn scaled(axis: usize, inputs: usize, scale: f64) -> Result<Self> {
        ensure!(scale > 0.0 && scale.is_finite(), "expected a scale above 0, found {scale}");
        let outputs = if scale == 1.0 { inputs } else { size((inputs as f32 * scale as f32) as i64)? };
        Ok(Self { axis, inputs, outputs, scale, region: [0.0, 1.0] })
    }

    fn source(&self, mapping: Mapping, output: usize) -> f64 {
        let x = output as f64;
        let inputs = self.inputs as f64;
        let outputs = self.outputs as f64;
        let [start, end] = self.region;
        let half_pixel = (x + 0.5) / self.scale - 0.5;
        match mapping {
            Mapping::PytorchHalfPixel | Mapping::AlignCorners if self.outputs == 1 => 0.0,
            Mapping::CropAndResize if self.outputs == 1 => (start + end) / 2.0 * (inputs - 1.0),
            Mapping::HalfPixel | Mapping::PytorchHalfPixel => half_pixel,
            Mapping::HalfPixelSymmetric => (inputs - outputs / self.scale) / 2.0 + half_pixel,
            Mapping::AlignCorners => x * (inputs - 1.0) / (outputs - 1.0),
            Mapping::Asymmetric => x / self.scale,
            Mapping::TfHalfPixel => half_pixel + 0.5,
            Mapping::CropAndResize => start * (inputs - 1.0) + x * (end - start) * (inputs - 1.0) / (outputs - 1.0),
        }
    }

    fn resample(&self, b: &Builder, x: Value, mapping: Mapping, method: Method) -> Result<Value> {
        if self.scale == 1.0 && self.region == [0.0, 1.0] {
            return Ok(x);
        }
        let source = |output| self.source(mapping, output);
        match method {
            // Scales are f32, so a coordinate that is whole or a tie in f32 is meant to be one.
            Method::Nearest(round) => {
                resize_nearest(b, x, self.axis, self.outputs, |output| round((source(output) as f32).into()))
            }
            Method::Filtered { kernel, antialias, exclude_outside } => {
                let stretch = if antialias { self.scale.recip().max(1.0) } else { 1.0 };
                resize_filtered(b, x, self.axis, self.outputs, Filter { kernel, stretch, exclude_outside }, source)
            }
        }
    }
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
    let modes = [("nearest", Method::Nearest(f64::floor)), ("linear", linear), ("bilinear", linear)];
    let method = cx.attrs.choice("mode", &modes)?;
    let along = |x, (axis, &scale): (usize, &f64)| {
        let method =
            if scale < 1.0 && matches!(method, Method::Nearest(_)) { Method::Nearest(f64::ceil) } else { method };
        if let Some(count) = repeats(cx, axis, scale, Mapping::Asymmetric, method) {
            return repeat(cx, x, axis, count);
        }
        Axis::scaled(axis, pinned(cx, &cx.sizes(x)[axis]), scale)?.resample(cx, x, Mapping::Asymmetric, method)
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
    let mut x = cx.input(0)?;
    let mut axes = resized_axes(cx, |axis, scale| {
        let Some(count) = repeats(cx, axis, scale, mapping, method) else { return Ok(false) };
        x = repeat(cx, x, axis, count)?;
        Ok(true)
    })?;
    if mapping == Mapping::CropAndResize && cx.optional_operand(1).is_some_and(|region| region.shape(cx).count() > 0) {
        let region = cx.floats(1)?;
        check_count("bounds of the region", 2 * axes.len(), region.len())?;
        let (starts, ends) = region.split_at(axes.len());
        for ((axis, &start), &end) in axes.iter_mut().zip(starts).zip(ends) {
            axis.region = [start, end];
        }
    }
    // A pass along an inner axis costs most for each element, so it comes where the tensor is smallest.
    axes.sort_by_key(
        |axis| if axis.outputs > axis.inputs { (1, -(axis.axis as isize)) } else { (0, axis.axis as isize) },
    );
    let resample = |x| axes.iter().try_fold(x, |x, axis| axis.resample(cx, x, mapping, method));
    let mut y = in_working_type(cx, x, method, resample)?;
    for axis in axes.iter().filter(|axis| axis.region.iter().any(|bound| !(0.0..=1.0).contains(bound))) {
        let inside =
            (0..axis.outputs).map(|output| (0.0..=axis.inputs as f64 - 1.0).contains(&axis.source(mapping, output)));
        let inside = along(cx, cx.constant(Tensor::from_bools(&[axis.outputs], inside)?)?, y, axis.axis)?;
        y = cx.select(inside, y, number(cx, y, filler)?)?;
    }
    Ok(y)
}

fn method(cx: &Context) -> Result<Method> {
    let roundings: [(_, Rounding); 4] = [
        ("round_prefer_floor", |x| (x - 0.5).ceil()),
        ("round_prefer_ceil", |x| (x + 0.5).floor()),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let antialias = cx.attrs.or("antialias", false)?;
    let exclude_outside = cx.attrs.or("exclude_outside", false)?;
    let filtered = |kernel| Method::Filtered { kernel, antialias, exclude_outside };
    let nearest = Method::Nearest(cx.attrs.choice("nearest_mode", &roundings)?);
    let cubic = filtered(Kernel::Cubic(cx.attrs.or("cubic_coeff_a", -0.75_f32)?.into()));
    cx.attrs.choice("mode", &[("nearest", nearest), ("linear", filtered(Kernel::Linear)), ("cubic", cubic)])
}

/// How many times each element is repeated, if an axis has a run-time size and resizing it does no more than that.
fn repeats(cx: &Context, axis: usize, scale: f64, mapping: Mapping, method: Method) -> Option<usize> {
    let is_periodic = scale == 1.0 || mapping != Mapping::AlignCorners;
    let is_whole = scale.fract() == 0.0 && (1.0..=64.0).contains(&scale);
    if cx.input_sizes(0).ok()?[axis].is_constant() || !is_whole || !is_periodic || mapping == Mapping::CropAndResize {
        return None;
    }
    // The pattern is the same for every element, so the middle one of three shows it.
    let (probe, count) = (Axis::scaled(axis, 3, scale).ok()?, scale as usize);
    let takes_middle = |output| match method {
        Method::Nearest(round) => round(probe.source(mapping, output)) == 1.0,
        _ => probe.source(mapping, output) == 1.0,
    };
    (count..2 * count).all(takes_middle).then_some(count)
}

/// From `sizes` if they are given, and otherwise from `scales`. Each axis is first offered to `take`, with its scale.
fn resized_axes(cx: &Context, mut take: impl FnMut(usize, f64) -> Result<bool>) -> Result<Vec<Axis>> {
    let own = cx.input_sizes(0)?;
    let dim = |axis: usize| pinned(cx, &own[axis]);
    let axes = axes_or_all(cx.attrs.get("axes")?, own.len())?;
    let policies =
        [("stretch", None), ("not_larger", Some(f64::min as fn(f64, f64) -> f64)), ("not_smaller", Some(f64::max))];
    let policy = cx.attrs.choice("keep_aspect_ratio_policy", &policies)?;
    let Some(wanted) = cx.has_input(3).then(|| cx.size_list(3)).transpose()?.filter(|wanted| !wanted.is_empty()) else {
        let scales = cx.floats(2)?;
        check_count("scales", axes.len(), scales.len())?;
        let mut left = Vec::new();
        for (axis, scale) in axes.into_iter().zip(scales) {
            if !take(axis, scale)? {
                left.push(Axis::scaled(axis, dim(axis), scale)?);
            }
        }
        return Ok(left);
    };
    check_count("sizes", axes.len(), wanted.len())?;
    let mut left = Vec::new();
    for (axis, wanted) in axes.into_iter().zip(checked_sizes(cx, &wanted)?) {
        let whole = wanted.div_exact(&own[axis]).and_then(|scale| scale.as_constant()).filter(|_| policy.is_none());
        if !whole.map_or(Ok(false), |scale| take(axis, scale as f64))? {
            let (inputs, outputs) = (dim(axis), pinned(cx, &wanted));
            let scale = if inputs == outputs { 1.0 } else { outputs as f64 / inputs as f64 };
            left.push(Axis { axis, inputs, outputs, scale, region: [0.0, 1.0] });
        }
    }
    if let Some(common) = policy.and_then(|choose| left.iter().map(|axis| axis.scale).reduce(choose)) {
        for axis in &mut left {
            axis.outputs = size((common * axis.inputs as f64).round() as i64)?;
            axis.scale = common;
        }
    }
    Ok(left)
}
