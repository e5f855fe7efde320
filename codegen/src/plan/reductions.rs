//! Reductions, windows and contractions, as the reduction of a nest.

use luffer_hlo::size::fixed;
use luffer_hlo::{
    BinaryOp, Computation, Convolution, Dims, DotDimensions, ElementType, Instruction, Op, Result, Size, Sizes, Value,
};

use super::lower::{Lowering, Point};
use crate::loops::{Expr, Id, Index, NestBuilder, Role};
use crate::scalar::{self, ScalarOp, Scalars};

/// A reduction of at most this many steps is written out, and fuses like any elementwise op.
const MAX_UNROLLED: usize = 4;

/// Each step of a decoding contraction is several products, which are worth a tile.
pub(super) fn most_unrolled(op: &Op) -> usize {
    if matches!(op, Op::Contract(_)) { 1 } else { MAX_UNROLLED }
}

/// The extents that an instruction reduces over for each element of its result.
fn extents(computation: &Computation, instruction: &Instruction) -> Option<Dims> {
    let operand = |position: usize| computation.shape(instruction.operands[position]);
    Some(match instruction.op.product() {
        Op::Reduce { dimensions, .. } => {
            let mut in_order = dimensions.clone();
            in_order.sort_unstable();
            operand(0).sizes(&in_order)
        }
        Op::ReduceWindow { window, .. } => window.iter().map(|dimension| dimension.size).collect(),
        Op::Dot { dimensions, .. } => operand(0).sizes(&dimensions.lhs_contracting),
        Op::Convolution(convolution) => {
            let features = operand(1).dims[convolution.filter.feature];
            convolution.window.iter().map(|dimension| dimension.size).chain([features]).collect()
        }
        _ => return None,
    })
}

pub(super) fn steps(computation: &Computation, instruction: &Instruction) -> Option<usize> {
    Some(extents(computation, instruction)?.into_iter().fold(1, usize::saturating_mul))
}

fn most_steps(lengths: &[Size]) -> usize {
    lengths.iter().map(Size::capacity).fold(1, usize::saturating_mul)
}

/// The [extents], as far as masks leave any terms that matter.
pub(super) fn lengths(computation: &Computation, instruction: &Instruction) -> Option<Sizes> {
    let operands = &instruction.operands;
    let mut lengths = fixed(&extents(computation, instruction)?);
    let length = |value, dimension, is_neutral: &dyn Fn(Value) -> bool| {
        let mut masks = masks(computation, value).take_while(|&(_, _, filler)| is_neutral(filler));
        masks.find(|&(masked, ..)| masked == dimension).map(|(_, length, _)| length)
    };
    let mut shorten = |position: usize, length: Option<&Size>| {
        // Without an axis, there would be no loop to end.
        if let Some(length) = length.map(|length| lengths[position].clone().min(length)).filter(|it| it.capacity() > 1)
        {
            lengths[position] = length;
        }
    };
    match &instruction.op {
        Op::Dot { dimensions, .. } => {
            let is_zero =
                |filler| computation.constant(filler).is_some_and(|zero| zero.bytes().iter().all(|&byte| byte == 0));
            for (position, (&left, &right)) in
                dimensions.lhs_contracting.iter().zip(&dimensions.rhs_contracting).enumerate()
            {
                // Zero times NaN is not zero, so both factors must end.
                let left = length(operands[0], left, &is_zero);
                shorten(position, left.filter(|_| left == length(operands[1], right, &is_zero)));
            }
        }
        Op::Reduce { dimensions, reducer } if let Some(op) = reducer.as_binary() => {
            let element = computation.shape(operands[0]).element;
            let is_neutral = |filler| match computation.constant(filler) {
                _ if op.is_idempotent(element) => filler == operands[1],
                constant => constant.is_some() && constant == op.neutral(element).as_ref(),
            };
            let mut in_order = dimensions.clone();
            in_order.sort_unstable();
            in_order
                .iter()
                .enumerate()
                .for_each(|(position, &d)| shorten(position, length(operands[0], d, &is_neutral)));
        }
        _ => {}
    }
    Some(lengths)
}

/// The dimension, length and filler of each mask that a value ends in, the last first.
pub(crate) fn masks(computation: &Computation, mut value: Value) -> impl Iterator<Item = (usize, &Size, Value)> {
    std::iter::from_fn(move || {
        let Instruction { op: Op::Mask { dimension, length }, operands, .. } = computation.definition(value)? else {
            return None;
        };
        value = operands[0];
        Some((*dimension, length, operands[1]))
    })
}

/// The op of a reducer that may take its terms in any order.
fn combiner(reducer: &Computation) -> Option<BinaryOp> {
    let op = reducer.as_binary()?;
    let element = reducer.parameter_shapes()[0].element;
    (scalar::combiner(op, element).is_some() && !(op == BinaryOp::Mul && element.is_float())).then_some(op)
}

impl<'a> Lowering<'a> {
    /// Runs `step` on each position within `lengths` and the values so far, and gives the last values.
    pub fn iterate(
        &mut self,
        lengths: &[Size],
        initial: Vec<Id>,
        combiner: Option<BinaryOp>,
        mut step: impl FnMut(&mut Self, &[Index], &[Id]) -> Result<Vec<Id>>,
    ) -> Result<Vec<Id>> {
        let extents: Dims = lengths.iter().map(Size::capacity).collect();
        let steps = most_steps(lengths);
        if steps <= MAX_UNROLLED {
            return (0..steps as i64).try_fold(initial, |running, number| {
                let at = self.b.coordinates(number.into(), &extents);
                step(self, &at, &running)
            });
        }
        self.in_loops(lengths, initial, combiner, step)
    }

    fn in_loops(
        &mut self,
        lengths: &[Size],
        initial: Vec<Id>,
        combiner: Option<BinaryOp>,
        step: impl FnOnce(&mut Self, &[Index], &[Id]) -> Result<Vec<Id>>,
    ) -> Result<Vec<Id>> {
        let at: Vec<Index> = lengths.iter().map(|length| self.b.sized_axis(length, Role::Reduction)).collect();
        let running = self.b.running(&initial);
        let next = step(self, &at, &running)?;
        Ok(self.b.reduce(&initial, &next, combiner))
    }

    /// The element of each of the instruction's results.
    pub fn reduction(&mut self, instruction: &'a Instruction, point: &Point) -> Result<Vec<Id>> {
        let extents = lengths(self.computation, instruction).expect("the instruction is a reduction");
        let operands = &instruction.operands[..];
        let (inputs, inits) = operands.split_at(operands.len() / 2);
        let source = self.computation.shape(operands[0]);
        let mut initial = || inits.iter().map(|&init| self.scalar(init)).collect::<Result<Vec<_>>>();
        match &instruction.op {
            Op::Reduce { dimensions, reducer } => {
                let initial = initial()?;
                self.iterate(&extents, initial, combiner(reducer), |this, steps, running| {
                    let mut kept = point.at.iter();
                    let mut reduced = steps.iter();
                    let next = |dimension| if dimensions.contains(&dimension) { reduced.next() } else { kept.next() };
                    let point =
                        this.point((0..source.rank()).filter_map(next).cloned().collect::<Vec<_>>(), point.guard);
                    if reducer.as_binary() == Some(BinaryOp::Add)
                        && let Some([x, y]) = this.factors(inputs[0], &point)?
                    {
                        return Ok(vec![this.b.op(ScalarOp::MulAdd, source.element, &[x, y, running[0]])]);
                    }
                    let terms = inputs.iter().map(|&input| this.value(input, &point)).collect::<Result<Vec<_>>>()?;
                    scalar::interpret(&mut this.b, reducer, &[running, &terms].concat())
                })
            }
            Op::ReduceWindow { window, reducer } => {
                let initial = initial()?;
                self.iterate(&extents, initial.clone(), combiner(reducer), |this, taps, running| {
                    let (at, inside) = this.under_window(window, &point.at, taps, &source.dims);
                    let mut arguments = running.to_vec();
                    for (&input, &init) in inputs.iter().zip(&initial) {
                        arguments.push(this.padded(input, at.clone(), inside, point.guard, init)?);
                    }
                    scalar::interpret(&mut this.b, reducer, &arguments)
                })
            }
            Op::Dot { .. } | Op::Convolution(_) => self.sum_of_products(instruction, &extents, point),
            Op::Contract(contraction) => self.contract(instruction, &contraction.step, &extents, point),
            _ => unreachable!("only reductions have extents"),
        }
    }

    /// The input's position under the taps of the window at `at`, and whether an element is there.
    pub fn under_window(
        &mut self,
        window: &[luffer_hlo::WindowDimension],
        at: &[Index],
        taps: &[Index],
        dims: &[usize],
    ) -> (Vec<Index>, Id) {
        let spread = |d: usize| &at[d] * window[d].stride as i64 + &(&taps[d] * window[d].rhs_dilation as i64);
        let spread: Vec<Index> = (0..window.len()).map(spread).collect();
        self.unpad(&spread, window.iter().map(|dimension| (dimension.low, dimension.lhs_dilation)), dims)
    }

    fn sum_of_products(&mut self, instruction: &Instruction, extents: &[Size], point: &Point) -> Result<Vec<Id>> {
        let element = self.computation.shape(instruction.result()).element;
        let zero = self.b.constant(element, 0);
        if most_steps(extents) > MAX_UNROLLED {
            self.b.sum_like_blas();
        }
        self.iterate(extents, vec![zero], Some(BinaryOp::Add), |this, steps, running| {
            let factors = this.meeting(instruction, point, steps)?;
            let [x, y] = [factors[0], factors[1]].map(|factor| this.b.op(ScalarOp::Convert, element, &[factor]));
            Ok(vec![if element == ElementType::Bool {
                let both = this.b.and(x, y);
                this.b.op(ScalarOp::Binary(BinaryOp::Or), element, &[running[0], both])
            } else {
                this.b.op(ScalarOp::MulAdd, element, &[x, y, running[0]])
            }])
        })
    }

    fn contract(
        &mut self,
        instruction: &Instruction,
        step: &Computation,
        extents: &[Size],
        point: &Point,
    ) -> Result<Vec<Id>> {
        let zero = self.b.constant(self.computation.shape(instruction.result()).element, 0);
        let has_loops = most_steps(extents) > 1;
        let add_term = |this: &mut Self, steps: &[Index], running: &[Id]| {
            let elements = this.meeting(instruction, point, steps)?;
            if has_loops {
                this.b.sum_like_blas();
                this.b.decode_factors([elements[0], elements[1]]);
            }
            scalar::interpret(&mut Fusing(&mut this.b), step, &[running, &elements].concat())
        };
        let combiner = Some(BinaryOp::Add);
        if has_loops {
            self.in_loops(extents, vec![zero], combiner, add_term)
        } else {
            self.iterate(extents, vec![zero], combiner, add_term)
        }
    }

    /// The element of each operand of a product that one step takes.
    fn meeting(
        &mut self,
        Instruction { op, operands, .. }: &Instruction,
        point: &Point,
        steps: &[Index],
    ) -> Result<Vec<Id>> {
        let (places, inside) = match op.product() {
            Op::Dot { dimensions, .. } => (self.dot_places(dimensions, operands, point, steps), None),
            Op::Convolution(convolution) => self.convolution_places(convolution, operands, point, steps),
            _ => unreachable!("only products have factors"),
        };
        let element = |(position, &operand): (usize, &Value)| match (op.side(position), inside) {
            (0, Some(inside)) => {
                let zero = self.b.constant(self.computation.shape(operand).element, 0);
                self.padded(operand, places[0].clone(), inside, point.guard, zero)
            }
            (side, _) => self.element(operand, places[side].clone(), point.guard),
        };
        operands.iter().enumerate().map(element).collect()
    }

    fn dot_places(&self, dot: &DotDimensions, operands: &[Value], point: &Point, steps: &[Index]) -> [Vec<Index>; 2] {
        let mut free = point.at[dot.lhs_batch.len()..].iter();
        let mut factor = |value: Value, batch: &Dims, contracting: &Dims| {
            let place = |list: &Dims, dimension| list.iter().position(|&listed| listed == dimension);
            let index = |dimension| match (place(batch, dimension), place(contracting, dimension)) {
                (Some(number), _) => point.at.get(number),
                (_, Some(number)) => steps.get(number),
                _ => free.next(),
            };
            (0..self.computation.shape(value).rank()).filter_map(index).cloned().collect()
        };
        [
            factor(operands[0], &dot.lhs_batch, &dot.lhs_contracting),
            factor(operands[1], &dot.rhs_batch, &dot.rhs_contracting),
        ]
    }

    /// With whether the input has an element there.
    fn convolution_places(
        &mut self,
        convolution: &Convolution,
        operands: &[Value],
        point: &Point,
        steps: &[Index],
    ) -> ([Vec<Index>; 2], Option<Id>) {
        let Convolution { window, input, filter, output, feature_groups, .. } = convolution;
        let [input_shape, filter_shape] = [0, 1].map(|position| self.computation.shape(operands[position]));
        let taps = &steps[..window.len()];
        let feature = &steps[window.len()];
        let column = &point.at[output.feature];
        let arrange = |layout: &luffer_hlo::ConvolutionLayout, batch: &Index, feature: Index, spatial: &[Index]| {
            let mut at = vec![batch.clone(); spatial.len() + 2];
            at[layout.feature] = feature;
            layout.spatial.iter().zip(spatial).for_each(|(&dimension, index)| at[dimension] = index.clone());
            at
        };
        let places: Vec<Index> = output.spatial.iter().map(|&dimension| point.at[dimension].clone()).collect();
        let (pixel, inside) = self.under_window(window, &places, taps, &input_shape.sizes(&input.spatial));
        let (group, _) = self.b.divide(column, (filter_shape.dims[filter.batch] / feature_groups) as i64);
        let channel = &group * filter_shape.dims[filter.feature] as i64 + feature;
        (
            [arrange(input, &point.at[output.batch], channel, &pixel), arrange(filter, column, feature.clone(), taps)],
            Some(inside),
        )
    }
}

/// Builds a step in which each product of floats is fused with its sum.
struct Fusing<'a>(&'a mut NestBuilder);

impl Scalars for Fusing<'_> {
    type Value = Id;

    fn constant(&mut self, element: ElementType, bits: u64) -> Id {
        self.0.constant(element, bits)
    }

    fn apply(&mut self, op: ScalarOp, _: ElementType, to: ElementType, operands: &[Id]) -> Id {
        if let (ScalarOp::Binary(BinaryOp::Add), ElementType::F32, &[sum, term]) = (op, to, operands)
            && let Expr::Apply(ScalarOp::Binary(BinaryOp::Mul), factors) = self.0[term].expr.clone()
        {
            return self.0.op(ScalarOp::MulAdd, to, &[factors[0], factors[1], sum]);
        }
        self.0.op(op, to, operands)
    }
}
