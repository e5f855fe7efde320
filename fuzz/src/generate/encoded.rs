//! Products and lookups of tensors that are stored in fewer bits, in the spellings that models have.

use luffer_hlo::ElementType::{self, *};
use luffer_hlo::{
    BinaryOp, Builder, Convolution, ConvolutionLayout, Dims, DotDimensions, IndexDimensions, Op, Packing,
};
use luffer_hlo::{Result, Shape, Tensor, Value, Values, Window, ensure};

use super::{Dice, Scope, one};
use crate::program::Role;

/// Makes f32 tensors from their encodings.
pub(crate) struct Encoder<'a> {
    pub b: &'a Builder,
    pub dice: &'a Dice,
    pub introduce: &'a dyn Fn(Tensor) -> Result<Value>,
}

impl Encoder<'_> {
    /// Integers in a range: any, or only its two ends, or all the same end.
    fn integers(&self, element: ElementType, dims: &[usize], (least, greatest): (i64, i64)) -> Result<Tensor> {
        let dice = self.dice;
        let style = self.dice.count(0..=5);
        let code = |_| match style {
            0 => dice.pick(&[least, greatest]),
            1 => least,
            2 => greatest,
            _ => dice.signed(least..=greatest),
        };
        Tensor::from_vec(dims, (0..dims.iter().product()).map(code).collect())?.convert(element)
    }

    fn codes(&self, element: ElementType, dims: &[usize]) -> Result<Value> {
        let Self { b, dice, .. } = *self;
        let (least, greatest) = element.integer_range().expect("codes are integers");
        let range = match element {
            I8 if dice.percent(40) => (-64, 64),
            U8 if dice.percent(40) => (0, 128),
            _ => (least as i64, greatest as i64),
        };
        let in_byte = 8 / element.bits();
        let last = dims.len() - 1;
        if in_byte == 1 || !dims[last].is_multiple_of(in_byte) || dice.percent(30) {
            return (self.introduce)(self.integers(element, dims, range)?);
        }
        let bytes = self.integers(U8, &[&dims[..last], &[dims[last] / in_byte]].concat(), (0, 255))?;
        b.reshape(b.bitcast((self.introduce)(bytes)?, element)?, dims)
    }

    /// Floats that are stored in, or have come from, any float type.
    fn floats(&self, dims: &[usize], numbers: Vec<f32>) -> Result<Value> {
        let rounded = Tensor::from_vec(dims, numbers)?.convert(self.dice.pick(&[F32, F16, Bf16]))?;
        self.b.convert((self.introduce)(if self.dice.percent(50) { rounded.convert(F32)? } else { rounded })?, F32)
    }

    pub fn halves(&self, dims: &[usize]) -> Result<Value> {
        // The smaller scale makes subnormals of f16.
        let scale = self.dice.pick(&[1.0, 1.0, 1e-4]);
        self.floats(
            dims,
            self.dice.tensor(&Shape::new(F32, dims), 0)?.view::<f32>().iter().map(|x| x * scale).collect(),
        )
    }

    /// One value for all, for each position `across`, or also for each `block` along `down`.
    fn parameter(
        &self,
        dims: &[usize],
        [down, across]: [usize; 2],
        block: usize,
        make: impl Fn(&[usize]) -> Result<Value>,
    ) -> Result<Value> {
        let b = self.b;
        if block == 0 || self.dice.percent(15) {
            let mapping = if across == down || self.dice.percent(40) { &[][..] } else { &[across] };
            return b.broadcast(make(&Shape::new(F32, dims).sizes(mapping))?, dims, mapping);
        }
        let with = |sizes: &[usize]| [&dims[..down], sizes, &dims[down + 1..]].concat();
        let blocks = dims[down].div_ceil(block);
        let mapping: Dims = (0..=dims.len()).filter(|&to| to != down + 1).collect();
        let copies = b.broadcast(make(&with(&[blocks]))?, &with(&[blocks, block]), &mapping)?;
        b.slice_along(b.reshape(copies, &with(&[blocks * block]))?, down, 0..dims[down])
    }

    fn scales(&self, dims: &[usize]) -> Result<Value> {
        let scale = |_| self.dice.pick(&[0.3, 0.011, -0.07, 1.1]) * (1.0 + self.dice.count(0..=7) as f32 / 9.0);
        self.floats(dims, (0..dims.iter().product()).map(scale).collect())
    }

    pub fn quantized(
        &self,
        element: ElementType,
        dims: &[usize],
        axes: [usize; 2],
        block: usize,
        has_zero: bool,
    ) -> Result<Value> {
        let Self { b, dice, .. } = *self;
        let wide = dice.pick(&[F32, F32, I32]);
        let mut x = b.convert(self.codes(element, dims)?, wide)?;
        let (least, greatest) = element.integer_range().expect("codes are integers");
        let zeros = |dims: &[usize]| match dice.count(0..=5) {
            0 | 1 => b.full(&Shape::new(wide, dims), (least + greatest + 1) as i64 / 2),
            2 if wide == F32 => self.scales(dims),
            _ => b.convert((self.introduce)(self.integers(element, dims, (least as i64, greatest as i64))?)?, wide),
        };
        if has_zero {
            x = b.sub(x, self.parameter(dims, axes, block, zeros)?)?;
        }
        let x = b.convert(x, F32)?;
        if dice.percent(10) { Ok(x) } else { b.mul(x, self.parameter(dims, axes, block, |dims| self.scales(dims))?) }
    }

    /// A weight in any encoding. `axes` are those along the sum and across the columns.
    pub fn weight(&self, dims: &[usize], axes: [usize; 2], block: usize) -> Result<Value> {
        let dice = self.dice;
        if dice.percent(20) {
            return self.halves(dims);
        }
        self.quantized(dice.pick(&[I8, I8, I8, U8, U8, I4, U4, U4, I2, U2]), dims, axes, block, dice.percent(60))
    }

    /// Quantizes floats of any sizes with one scale, and dequantizes them.
    pub fn activations(&self, x: Value) -> Result<Value> {
        let Self { b, dice, .. } = *self;
        let element = dice.pick(&[U8, U8, I8]);
        let codes = b.term(x).convert(F32) * 16.0;
        let zero = dice.pick(&[0.0, 0.0, 3.0, 127.0]);
        (((codes + zero).convert(element).convert(F32) - zero) * 0.03).value()
    }
}

impl Scope<'_> {
    /// Runs `build` with an encoder for the first factor, and one whose tensors are mostly weights.
    fn with_encoders<T>(&self, build: impl FnOnce(&Encoder, &Encoder) -> Result<T>) -> Result<T> {
        ensure!(self.depth == 0, "only the whole program has weights");
        let Self { b, dice, .. } = *self;
        let role = dice.pick(&[Role::Weight, Role::Weight, Role::Weight, Role::Weight, Role::Argument]);
        let introduce = |role: Role, x: Tensor| {
            if x.shape().count() == 1 && dice.percent(70) { b.constant(x) } else { role.introduce(b, x) }
        };
        build(
            &Encoder { b, dice, introduce: &|x| introduce(Role::Argument, x) },
            &Encoder { b, dice, introduce: &|x| introduce(role, x) },
        )
    }

    /// A bias, an activation, and a division as before rounding to bytes.
    fn layer_end(&self, mut y: Value, axis: usize, weights: &Encoder) -> Result<Value> {
        let Self { b, dice, .. } = *self;
        if dice.percent(50) {
            y = b.add(y, b.broadcast_like(weights.scales(&[b.dims(y)[axis]])?, y, &[axis])?)?;
        }
        for (op, number) in [(BinaryOp::Max, 0.0), (BinaryOp::Div, 0.37)].into_iter().filter(|_| dice.percent(40)) {
            y = b.binary(op, y, b.scalar(F32, number)?)?;
        }
        Ok(y)
    }
}

pub(super) fn dense_layer(s: &Scope, _: Value) -> Result<Values> {
    let Scope { b, dice, .. } = *s;
    let (depth, columns) =
        (dice.pick(&[16, 33, 40, 64, 64, 96, 128, 130, 160]), dice.pick(&[5, 16, 33, 40, 64, 70, 130]));
    let rows = dice.pick(&[1, 1, 1, 2, 5, 8, 9, 13, 34]);
    let block = dice.pick(&[0, 0, 0, 8, 16, 32, 32, 32, 64, 128]);
    let is_transposed = dice.percent(40);
    s.with_encoders(|inputs, weights| {
        let weight = match is_transposed {
            true => b.transpose(weights.weight(&[columns, depth], [1, 0], block)?, &[1, 0])?,
            false => weights.weight(&[depth, columns], [0, 1], block)?,
        };
        let x = match dice.count(0..=2) {
            0 => inputs.quantized(I8, &[rows, depth], [1, 0], block, false)?,
            1 if block == 0 => {
                inputs.quantized(dice.pick(&[U8, U8, I8]), &[rows, depth], [1, 0], 0, dice.percent(70))?
            }
            _ => s.given(dice.tensor(&Shape::new(F32, &[rows, depth]), 0)?)?,
        };
        let dot = |[x, y]: [Value; 2], contracted: [usize; 2]| {
            let [lhs_contracting, rhs_contracting] = contracted.map(|dimension| Dims::from_slice(&[dimension]));
            b.dot(x, y, DotDimensions { lhs_contracting, rhs_contracting, ..Default::default() })
        };
        if dice.percent(10) {
            one(dot([weight, x], [0, 1]))
        } else {
            one(s.layer_end(dot([x, weight], [1, 0])?, 1, weights))
        }
    })
}

/// One convolution, or two with bytes between them.
pub(super) fn convolution(s: &Scope, _: Value) -> Result<Values> {
    let Scope { b, dice, .. } = *s;
    let spatial = dice.count(1..=2);
    let layout = dice.pick(&[ConvolutionLayout::channels_first(spatial), ConvolutionLayout::channels_last(spatial)]);
    let filter =
        dice.pick(&[ConvolutionLayout::channels_first(spatial), ConvolutionLayout::filter_spatial_first(spatial)]);
    let mut dims: Dims = (0..spatial + 2).map(|_| dice.count(1..=7)).collect();
    (dims[layout.batch], dims[layout.feature]) = (dice.count(1..=2), dice.pick(&[1, 3, 8, 12, 16, 18, 32, 66]));
    let convolve = |x: Value, weights: &dyn Fn(&[usize]) -> Result<Value>, element| {
        let dims = b.dims(x);
        let features = dims[layout.feature];
        let groups = dice.pick(&[1, 1, 1, features, if features.is_multiple_of(2) { 2 } else { 1 }]);
        let window: Window = layout.spatial.iter().map(|&d| s.window_dimension(dims[d], dice.percent(75))).collect();
        let mut sizes = dims.clone();
        sizes[filter.batch] =
            groups * if groups == features { dice.pick(&[1, 1, 2]) } else { dice.pick(&[1, 5, 16, 24, 70]) };
        sizes[filter.feature] = features / groups;
        filter.spatial.iter().zip(&window).for_each(|(&d, window)| sizes[d] = window.size);
        super::afford(sizes.iter().product(), 30_000)?;
        let [input, output] = [layout.clone(), layout.clone()];
        let convolution = Convolution {
            window,
            input,
            filter: filter.clone(),
            output,
            feature_groups: groups,
            batch_groups: 1,
            element,
        };
        b.convolution(x, weights(&sizes)?, convolution)
    };
    s.with_encoders(|inputs, weights| {
        if dice.percent(25) {
            // Exact sums can be rounded to bytes for a second layer.
            let bytes = |encoder: &Encoder, dims: &[usize]| b.convert(encoder.codes(dice.pick(&[I8, U8]), dims)?, I32);
            let sums = convolve(bytes(inputs, &dims)?, &|dims| bytes(weights, dims), I32)?;
            let between = (b.term(sums).shr_arithmetic(7).convert(dice.pick(&[I8, U8])).convert(I32)
                - dice.pick(&[0, 9]))
            .value()?;
            return one(convolve(between, &|dims| bytes(weights, dims), I32));
        }
        let x = match dice.percent(75) {
            true => inputs.quantized(dice.pick(&[U8, U8, I8]), &dims, [0, 0], 0, dice.percent(60))?,
            false => s.given(dice.tensor(&Shape::new(F32, &dims), 0)?)?,
        };
        let weight =
            |dims: &[usize]| weights.weight(dims, [filter.feature, filter.batch], dice.pick(&[0, 0, 0, 0, 16]));
        one(s.layer_end(convolve(x, &weight, F32)?, layout.feature, weights))
    })
}

/// A batched product of bytes, less their zero points.
pub(super) fn bytes(s: &Scope, _: Value) -> Result<Values> {
    let Scope { b, dice, .. } = *s;
    let batch = dice.count(1..=2);
    let depth = dice.pick(&[31, 32, 33, 64, 70]);
    let factor = |free: usize| {
        let order = dice.often_shuffled(0..3);
        let place = |role| order.iter().position(|&other| other == role).into_iter().collect::<Dims>();
        let shape = Shape::new(dice.pick(&[I8, U8]), &[batch, depth, free]);
        let shape = shape.with_dims(&shape.sizes(&order));
        let mut factor = b.convert(s.given(dice.tensor(&shape, 100)?)?, I32)?;
        if dice.percent(60) {
            let mapping = dice.pick(&[Dims::new(), place(1), place(2), place(2)]);
            let zero = s.given(dice.tensor(&shape.with_dims(&shape.sizes(&mapping)), 100)?)?;
            factor = b.sub(factor, b.broadcast(b.convert(zero, I32)?, &shape.dims, &mapping)?)?;
        }
        Ok::<_, luffer_hlo::Error>((factor, place(0), place(1)))
    };
    let (lhs, lhs_batch, lhs_contracting) = factor(dice.pick(&[1, 5, 13, 26]))?;
    let (rhs, rhs_batch, rhs_contracting) = factor(dice.pick(&[1, 7, 16, 70]))?;
    one(b.dot(lhs, rhs, DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting }))
}

/// A few rows of a table that is too large to be decoded whole.
pub(super) fn lookup(s: &Scope, _: Value) -> Result<Values> {
    let dice = s.dice;
    let dims = [1030, dice.pick(&[64, 66])];
    let table = s.with_encoders(|_, weights| weights.weight(&dims, [1, 0], dice.pick(&[0, 32])))?;
    let rows = s.given(Tensor::vector((0..dice.count(1..=5)).map(|_| dice.signed(-2..=1040)).collect()))?;
    let [window, collapsed, index_map] = [1, 0, 0].map(|dimension| Dims::from_slice(&[dimension]));
    let dimensions = IndexDimensions { window, collapsed, index_map, index_vector: 1, ..Default::default() };
    one(s.b.gather(table, rows, dimensions, &[1, dims[1]]))
}

/// The elementwise ops that the compiler's own products are made of.
pub(super) fn recoded(s: &Scope, x: Value) -> Result<Values> {
    let Scope { b, dice, .. } = *s;
    let shape = s.b.shape(x);
    let [x, y, sum] = [U32, U32, I32].map(|element| s.given(dice.tensor(&shape.with_element(element), 100)?));
    let format = dice.pick(&[F16, Bf16]);
    one(match dice.count(0..=2) {
        0 => b.apply(Op::DotAdd(dice.pick(Packing::ALL)), &[x?, y?, sum?]),
        1 => b.apply(Op::Decode(format), &[b.convert(x?, U16)?]),
        _ => b.apply(Op::Encode(format), &[s.given(dice.tensor(&shape.with_element(F32), s.style.wild)?)?]),
    })
}
