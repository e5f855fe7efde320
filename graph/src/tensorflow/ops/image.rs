//! Resizing and cropping images, which have their channels last. Coordinates are f32, as in TensorFlow.

use std::f32::consts::PI;

use luffer_hlo::{ElementType, Result, Term, Value, ensure};

use super::diagonal::identity_like;
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("ResizeNearestNeighbor", |cx| resize(cx, cx.input(0)?, nearest)).constants(&[1]),
        op("ResizeBilinear", |cx| resize(cx, floats(cx)?, bilinear)).constants(&[1]),
        op("ResizeBicubic", |cx| resize(cx, floats(cx)?, bicubic)).constants(&[1]),
        op("ResizeArea", |cx| resize(cx, floats(cx)?, area)).constants(&[1]),
        op("ResizeNearestNeighborGrad", |cx| resize_gradient(cx, &sizes(&cx.ints(1)?)?, nearest)).constants(&[1]),
        op("ResizeBilinearGrad", |cx| filter_gradient(cx, bilinear)).shapes(&[1]),
        op("ResizeBicubicGrad", |cx| filter_gradient(cx, bicubic)).shapes(&[1]),
        op("ScaleAndTranslate", scale_and_translate).constants(&[1, 2, 3]),
        op("CropAndResize", crop_and_resize).constants(&[3]),
    ]
}

/// How one axis is resized.
#[derive(Clone, Copy)]
struct Scaling {
    axis: usize,
    inputs: usize,
    outputs: usize,
    aligns_corners: bool,
    has_half_pixels: bool,
}

impl Scaling {
    /// The inputs for each output.
    fn ratio(self) -> f32 {
        let ends = f32::from(self.aligns_corners && self.outputs > 1);
        (self.inputs as f32 - ends) / (self.outputs as f32 - ends)
    }

    fn source(self, output: usize) -> f32 {
        if self.has_half_pixels { (output as f32 + 0.5) * self.ratio() - 0.5 } else { output as f32 * self.ratio() }
    }
}

fn target_sizes(cx: &Context, input: usize) -> Result<[usize; 2]> {
    let target = cx.ints(input)?;
    check_count("sizes", 2, target.len())?;
    Ok([factor("a height", target[0])?, factor("a width", target[1])?])
}

type Resampler = fn(&Context, Value, Scaling) -> Result<Value>;

/// The width, and then the height.
fn scalings(cx: &Context, input: [usize; 4], target: &[usize]) -> Result<[Scaling; 2]> {
    let aligns_corners = cx.attrs.or("align_corners", false)?;
    let has_half_pixels = cx.attrs.or("half_pixel_centers", false)?;
    Ok([2, 1].map(|axis| Scaling {
        axis,
        inputs: input[axis],
        outputs: target[axis - 1],
        aligns_corners,
        has_half_pixels,
    }))
}

fn resize(cx: &Context, x: Value, along: impl Fn(&Context, Value, Scaling) -> Result<Value>) -> Result<Value> {
    let [_, height, width, _] = &sizes_of(cx, x)?;
    let image = [0, pinned(cx, height), pinned(cx, width), 0];
    scalings(cx, image, &target_sizes(cx, 1)?)?.into_iter().try_fold(x, |x, scaling| along(cx, x, scaling))
}

/// Resizing an identity matrix gives the weights, which the gradient is multiplied by.
fn resize_gradient(cx: &Context, input: &[usize], along: Resampler) -> Result<Value> {
    let (gradient, dims) = (cx.input(0)?, dims_of::<4>(cx, cx.input(0)?)?);
    check_count("sizes", 2, input.len())?;
    scalings(cx, [0, input[0], input[1], 0], &dims[1..])?.into_iter().try_fold(gradient, |gradient, scaling| {
        let identity = identity_like(cx, &cx.shape(gradient).with_dims(&[scaling.inputs; 2]))?;
        let weights = along(cx, identity, Scaling { axis: 0, ..scaling })?;
        einsum(cx, if scaling.axis == 1 { "nowc,oi->niwc" } else { "nhoc,oi->nhic" }, &[gradient, weights])
    })
}

/// The second input is the image that was resized.
fn filter_gradient(cx: &Context, along: Resampler) -> Result<Value> {
    let original = cx.input_shape(1)?;
    cx.convert(resize_gradient(cx, original.dims.get(1..3).unwrap_or_default(), along)?, original.element)
}

fn floats(cx: &Context) -> Result<Value> {
    cx.convert(cx.input(0)?, ElementType::F32)
}

fn nearest(cx: &Context, x: Value, scaling: Scaling) -> Result<Value> {
    let place = |output: usize| (output as f32 + if scaling.has_half_pixels { 0.5 } else { 0.0 }) * scaling.ratio();
    let source = |output| if scaling.aligns_corners { place(output).round() } else { place(output).floor() };
    resize_nearest(cx, x, scaling.axis, scaling.outputs, |output| source(output).into())
}

fn bilinear(cx: &Context, x: Value, scaling: Scaling) -> Result<Value> {
    let filter = Filter { kernel: Kernel::Linear, stretch: 1.0, exclude_outside: false };
    resize_filtered(cx, x, scaling.axis, scaling.outputs, filter, |output| scaling.source(output).into())
}

/// TensorFlow looks the weights up in a table, with 1024 steps to a pixel.
fn bicubic(cx: &Context, x: Value, scaling: Scaling) -> Result<Value> {
    let exclude_outside = scaling.has_half_pixels;
    let filter =
        Filter { kernel: Kernel::Cubic(if exclude_outside { -0.5 } else { -0.75 }), stretch: 1.0, exclude_outside };
    let source = |output| (f64::from(scaling.source(output)) * 1024.0).round_ties_even() / 1024.0;
    resize_filtered(cx, x, scaling.axis, scaling.outputs, filter, source)
}

/// Each input counts by how much of it the output covers.
fn area(cx: &Context, x: Value, scaling: Scaling) -> Result<Value> {
    let ratio = scaling.ratio();
    resize_weighted(cx, x, scaling.axis, scaling.outputs, ratio.ceil() as usize + 1, |output, tap| {
        let (start, end) = (output as f32 * ratio, (output + 1) as f32 * ratio);
        let place = start.floor() + tap as f32;
        (place as i64, (end.min(place + 1.0) - start.max(place)).max(0.0).into())
    })
}

fn lanczos(distance: f32, radius: f32) -> f32 {
    let angle = PI * distance;
    if distance <= 1e-3 { 1.0 } else { radius * angle.sin() * (angle / radius).sin() / (angle * angle) }
}

/// The cubic of Mitchell and Netravali with their two parameters.
fn cubic(d: f32, b: f32, c: f32) -> f32 {
    let near = ((12.0 - 9.0 * b - 6.0 * c) * d + (12.0 * b + 6.0 * c - 18.0)) * d * d + (6.0 - 2.0 * b);
    let far = (((-b - 6.0 * c) * d + (6.0 * b + 30.0 * c)) * d - (12.0 * b + 48.0 * c)) * d + (8.0 * b + 24.0 * c);
    (if d < 1.0 { near } else { far }) / 6.0
}

/// A kernel's radius, and its weight at a distance below that.
type Weighting = (f32, fn(f32) -> f32);

const KERNELS: [(&str, Weighting); 8] = [
    ("lanczos3", (3.0, |d| lanczos(d, 3.0))),
    ("lanczos1", (1.0, |d| lanczos(d, 1.0))),
    ("lanczos5", (5.0, |d| lanczos(d, 5.0))),
    ("gaussian", (1.5, |d| (-2.0 * d * d).exp())),
    ("box", (1.0, |d| f32::from(d < 0.5) + 0.5 * f32::from(d == 0.5))),
    ("triangle", (1.0, |d| 1.0 - d)),
    ("keyscubic", (2.0, |d| cubic(d, 0.0, 0.5))),
    ("mitchellcubic", (2.0, |d| cubic(d, 1.0 / 3.0, 1.0 / 3.0))),
];

fn scale_and_translate(cx: &Context) -> Result<Value> {
    let (radius, weight) = cx.attrs.choice("kernel_type", &KERNELS)?;
    let antialias = cx.attrs.or("antialias", true)?;
    let (scales, shifts) = (cx.floats(2)?, cx.floats(3)?);
    ensure!(
        scales.len() == 2 && shifts.len() == 2 && scales.iter().all(|&scale| scale > 0.0),
        "expected two positive scales and two translations"
    );
    resize(cx, floats(cx)?, |cx, x, Scaling { axis, inputs, outputs, .. }| {
        let ratio = 1.0 / scales[axis - 1] as f32;
        let offset = -ratio * shifts[axis - 1] as f32;
        let stretch = if antialias { ratio.max(1.0) } else { 1.0 };
        let taps = (2.0 * (radius * stretch).ceil() + 1.0).min(inputs as f32) as usize;
        resize_weighted(cx, x, axis, outputs, taps, |output, tap| {
            let centre = (output as f32 + 0.5) * ratio + offset;
            let place = (centre - radius * stretch - 0.5).ceil().max(0.0) + tap as f32;
            let distance = ((place + 0.5 - centre) * (1.0 / stretch)).abs();
            let counts = distance < radius && place < inputs as f32 && (0.0..=inputs as f32).contains(&centre);
            (place as i64, if counts { weight(distance).into() } else { 0.0 })
        })
    })
}

fn crop_and_resize(cx: &Context) -> Result<Value> {
    let (image, boxes, [height, width]) = (floats(cx)?, cx.input(1)?, target_sizes(cx, 3)?);
    let ([_, rows, columns, depth], [count, corners]) = (dims_of(cx, image)?, dims_of(cx, boxes)?);
    check_count("coordinates of a box", 4, corners)?;
    let (grid, dims) = ([count, height, width], [count, height, width, depth]);
    let per_box = |vector| cx.broadcast(vector, &grid, &[0]).map(|value| cx.term(value));
    let coordinates = |axis: usize, last: f64| -> Result<Term> {
        let first_edge = per_box(pick(cx, boxes, 1, axis - 1)?)?;
        let second_edge = per_box(pick(cx, boxes, 1, axis + 1)?)?;
        let steps = cx.term(positions(cx, &grid, axis)?).convert(ElementType::F32);
        Ok(match grid[axis] {
            1 => (first_edge + second_edge) * 0.5 * last,
            size => first_edge * last + steps * ((second_edge - first_edge) * last / (size - 1) as f64),
        })
    };
    let (last_row, last_column) = (rows as f64 - 1.0, columns as f64 - 1.0);
    let y = coordinates(1, last_row)?;
    let x = coordinates(2, last_column)?;
    let images = per_box(cx.input(2)?)?;
    let per_pixel = |term: Term| cx.broadcast(term.value()?, &dims, &[0, 1, 2]).map(|value| cx.term(value));
    let sample = |y: Term, x: Term| {
        let places = [images, y, x].map(|term| term.convert(ElementType::I32).value());
        gather_nd(cx, image, stack(cx, &places.into_iter().collect::<Result<Vec<_>>>()?, 3)?, 0)
            .map(|value| cx.term(value))
    };
    let row = |y: Term| -> Result<Term> {
        let left = sample(y, x.floor())?;
        Ok(left + (sample(y, x.ceil())? - left) * per_pixel(x - x.floor())?)
    };
    let pixels = if cx.attrs.choice("method", &[("bilinear", true), ("nearest", false)])? {
        let top = row(y.floor())?;
        top + (row(y.ceil())? - top) * per_pixel(y - y.floor())?
    } else {
        sample(y.unary(luffer_hlo::UnaryOp::RoundAway), x.unary(luffer_hlo::UnaryOp::RoundAway))?
    };
    let is_inside = per_pixel(y.ge(0.0) & y.le(last_row) & x.ge(0.0) & x.le(last_column))?;
    is_inside.select(pixels, f64::from(cx.attrs.or("extrapolation_value", 0_f32)?)).value()
}
