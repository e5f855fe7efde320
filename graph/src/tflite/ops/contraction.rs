//! Convolutions and matrix products: of floats, of codes, and hybrid.

use luffer_hlo::ElementType::{F64, I16, I32, I64};
use luffer_hlo::{
    Convolution, ConvolutionLayout, Dims, Result, Size, UnaryOp, Value, Window, WindowDimension, unsupported,
};

use super::codes::{Activation, quantized_by_range};
use super::fixed_point::per_channel;
use super::{Site, op};
use crate::OpDefinition;
use crate::helpers::*;

pub fn ops() -> Vec<OpDefinition> {
    let filter = |batch, feature, spatial: &[usize]| ConvolutionLayout { batch, feature, spatial: spatial.into() };
    let plane = |dilations: usize| Fields { strides: &[2, 1], dilations: Some(dilations), activation: dilations - 1 };
    let volume = Fields { strides: &[1, 3, 2], dilations: Some(5), activation: 4 };
    vec![
        op("CONV_2D", move |s| convolve(s, plane(4), filter(0, 3, &[1, 2]))),
        op("DEPTHWISE_CONV_2D", move |s| convolve(s, plane(5), filter(3, 0, &[1, 2]))),
        op("CONV_3D", move |s| convolve(s, volume, filter(4, 3, &[0, 1, 2]))),
        op("TRANSPOSE_CONV", move |s| {
            transposed_convolution(s, Fields { dilations: None, ..plane(4) }, filter(0, 3, &[1, 2]))
        })
        .constants(&[0]),
        op("CONV_3D_TRANSPOSE", move |s| transposed_convolution(s, volume, filter(3, 4, &[0, 1, 2]))).constants(&[0]),
        op("FULLY_CONNECTED", fully_connected),
        op("BATCH_MATMUL", batch_matmul),
    ]
}

/// A product of an input and weights, whose last axis is the weights' channels, and a bias.
struct Layer {
    /// Those of the input, the weights and the bias.
    slots: [usize; 3],
    activation: Activation,
    /// If it is hybrid: the axes that one scale of the input spans, and whether there is a zero point.
    hybrid: (Dims, bool),
    /// Its kernel scales sums in f64, rather than in fixed point.
    scales_in_floats: bool,
}

impl Layer {
    /// `view` shapes the input for `product`.
    fn apply(
        self,
        s: &Site,
        view: impl Fn(Value) -> Result<Value>,
        product: impl Fn(Value, Value) -> Result<Value>,
    ) -> Result<Value> {
        let [input, weights, bias] = self.slots;
        let with_bias = |sums: Value, bias| add_bias(s, sums, bias, rank_from(s, sums, 1)? - 1);
        if !s.is_quantized(input) {
            let x = view(s.input(input)?)?;
            let x = if s.is_quantized(weights) { quantized_by_range(s, x, &self.hybrid.0, self.hybrid.1)? } else { x };
            return s.store(with_bias(product(x, s.real(weights)?)?, s.optional_real(bias)?)?, self.activation);
        }
        // An f64 holds any sum of 16-bit codes, and multiplies faster than an i64.
        let is_wide = s.spec(input)?.element == Some(I16);
        let terms = if is_wide { F64 } else { I32 };
        let bias = s.has(bias).then(|| s.input(bias)).transpose()?;
        let total = bias.map_or(if is_wide { I64 } else { I32 }, |bias| s.element(bias));
        let sums =
            with_bias(s.convert(product(view(s.centred(input, terms)?)?, s.centred(weights, terms)?)?, total)?, bias)?;
        let (from, to) = (f64::from(s.scale(input)?), f64::from(s.output_scale()?));
        let is_legacy = s.spec(input)?.numbers()?.is_unsigned() && !self.scales_in_floats;
        let ratio =
            |&scale: &f32| if is_legacy { f64::from(from as f32 * scale) / to } else { from * f64::from(scale) / to };
        let ratios: Vec<_> = s.scales(weights)?.iter().map(ratio).collect();
        if !self.scales_in_floats {
            return s.requantize(sums, &ratios, self.activation);
        }
        let steps = s.term(sums).convert(F64) * per_channel(s, ratios, F64, sums)?;
        s.store_steps(steps.unary(UnaryOp::RoundAway).value()?, self.activation)
    }
}

/// Where a convolution has its options. The padding is the first.
#[derive(Clone, Copy)]
struct Fields {
    /// For each spatial dimension.
    strides: &'static [usize],
    /// The first of them. They are in the order of the strides.
    dilations: Option<usize>,
    activation: usize,
}

impl Fields {
    fn window(self, s: &Site, input: &[Size], filter: &[usize]) -> Result<Window> {
        check_count("dimensions", self.strides.len() + 2, input.len())?;
        let dimension = |(axis, &field): (usize, &usize)| {
            let dilation = self.dilations.map_or(Ok(1), |first| s.options.or(first + field - 1, 1_i32))?;
            let mut dimension = WindowDimension {
                stride: factor("a stride", s.options.int(field)?)?,
                rhs_dilation: factor("a dilation", dilation.into())?,
                ..WindowDimension::of_size(factor("a window size", filter[axis] as i64)?)
            };
            if !s.options.flag(0)? {
                pad_same(s, &mut dimension, input[1 + axis].clone(), true);
            }
            Ok(dimension)
        };
        self.strides.iter().enumerate().map(dimension).collect()
    }
}

/// Its input features, and its spatial sizes.
fn filter_dims(s: &Site, layout: &ConvolutionLayout) -> Result<(usize, Dims)> {
    let shape = s.shape(s.input(1)?);
    check_count("dimensions of the filter", layout.spatial.len() + 2, shape.rank())?;
    Ok((shape.dims[layout.feature], shape.sizes(&layout.spatial)))
}

fn convolution(
    s: &Site,
    window: &Window,
    filter: &ConvolutionLayout,
    feature_groups: usize,
    [x, weights]: [Value; 2],
) -> Result<Value> {
    let layout = ConvolutionLayout::channels_last(window.len());
    let input = layout.clone();
    let output = layout;
    let element = s.element(x);
    s.convolution(
        x,
        weights,
        Convolution {
            window: window.clone(),
            input,
            filter: filter.clone(),
            output,
            feature_groups,
            batch_groups: 1,
            element,
        },
    )
}

fn convolve(s: &Site, fields: Fields, filter: ConvolutionLayout) -> Result<Value> {
    let sizes = s.sizes(s.input(0)?);
    let (depth, taps) = filter_dims(s, &filter)?;
    let window = fields.window(s, &sizes, &taps)?;
    let groups = divide("channels", pinned(s, &sizes[sizes.len() - 1]), depth)?;
    let scales = s.scales(1).unwrap_or_default();
    let hybrid =
        ((1..sizes.len()).collect(), groups > 1 || filter.batch != 0 || scales.iter().any(|scale| *scale != scales[0]));
    let layer =
        Layer { slots: [0, 1, 2], activation: s.activation(fields.activation)?, hybrid, scales_in_floats: false };
    layer.apply(s, Ok, |x, weights| convolution(s, &window, &filter, groups, [x, weights]))
}

/// It is padded as the convolution that it undoes, whose input has the sizes that the first input gives.
fn transposed_convolution(s: &Site, fields: Fields, filter: ConvolutionLayout) -> Result<Value> {
    let outputs = checked_sizes(s, &s.cx.size_list(0)?)?;
    let (_, taps) = filter_dims(s, &filter)?;
    let forward = fields.window(s, &outputs, &taps)?;
    let inputs = s.sizes(s.input(2)?);
    check_count("dimensions", outputs.len(), inputs.len())?;
    let backward = |axis: usize| transposed(s, &forward[axis], outputs[1 + axis].clone(), inputs[1 + axis].clone());
    let window: Window = (0..forward.len()).map(backward).collect();
    let hybrid = ((1..inputs.len()).collect(), true);
    let layer =
        Layer { slots: [2, 1, 3], activation: s.activation(fields.activation)?, hybrid, scales_in_floats: false };
    layer.apply(s, Ok, |x, weights| convolution(s, &window, &filter, 1, [x, weights]))
}

fn fully_connected(s: &Site) -> Result<Value> {
    let [activation, weights_format, keep_num_dims, asymmetric_inputs] = [0, 1, 2, 3];
    if s.options.flag(weights_format)? {
        return Err(unsupported!("shuffled weights are not supported"));
    }
    let sizes = sizes_from_rank(s, s.input(0)?, 1)?;
    let [units, depth] = sizes_of(s, s.input(1)?)?;
    let rows = reshaped_sizes(s, &sizes, &[Size::from(-1), depth])?;
    let hybrid = (Dims::from_slice(&[1]), s.options.flag(asymmetric_inputs)?);
    let layer = Layer { slots: [0, 1, 2], activation: s.activation(activation)?, hybrid, scales_in_floats: true };
    let result = layer.apply(
        s,
        |x| s.reshape_sized(x, &rows),
        |x, weights| matmul(s, x, transpose_matrices(s, weights, true)?),
    )?;
    if s.options.flag(keep_num_dims)? {
        s.reshape_sized(result, &spliced(&sizes, sizes.len() - 1, &[units]))
    } else {
        Ok(result)
    }
}

fn batch_matmul(s: &Site) -> Result<Value> {
    let [adjoint_x, adjoint_y, asymmetric_inputs] = [0, 1, 2];
    let hybrid = (Dims::from_slice(&[rank_from(s, s.input(0)?, 2)? - 1]), s.options.flag(asymmetric_inputs)?);
    let layer = Layer { slots: [0, 1, 2], activation: Activation::None, hybrid, scales_in_floats: false };
    let view = |x| transpose_matrices(s, x, s.options.flag(adjoint_x)?);
    layer.apply(s, view, |x, y| matmul(s, x, transpose_matrices(s, y, s.options.flag(adjoint_y)?)?))
}
