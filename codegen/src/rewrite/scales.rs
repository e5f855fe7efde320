//! Folds a scale for each channel, as batch normalisation has, into the weights of the convolution before it.

use luffer_hlo::{BinaryOp, Builder, Computation, Instruction, Op, Result, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::weights::{Mass, masses};

/// `(convolution + bias) * scale`, where only the convolution's input changes from call to call.
struct Scaled<'a> {
    convolution: &'a Instruction,
    /// The dimension of the filter, and of the result, along which the channels run.
    axes: [usize; 2],
    /// The sum, and the vector that it adds.
    bias: Option<(Value, Value)>,
    scale: Value,
}

struct Finder<'a> {
    computation: &'a Computation,
    masses: Vec<Option<Mass>>,
    uses: Vec<u32>,
}

impl<'a> Finder<'a> {
    /// The two operands of a binary op, of which the second is the same in every call.
    fn with_fixed(&self, instruction: &Instruction, op: BinaryOp) -> Option<[Value; 2]> {
        let (true, &[x, y]) = (instruction.op == Op::Binary(op), &instruction.operands[..]) else { return None };
        [[x, y], [y, x]].into_iter().find(|[_, fixed]| self.masses[fixed.index()].is_some())
    }

    fn used_once(&self, value: Value) -> Option<&'a Instruction> {
        self.computation.definition(value).filter(|_| self.uses[value.index()] == 1)
    }

    /// The vector that `value` spreads along an axis.
    fn vector(&self, value: Value, axis: usize) -> Option<Value> {
        let Instruction { op: Op::Broadcast { dims, mapping }, operands, .. } = self.computation.definition(value)?
        else {
            return None;
        };
        let source = self.computation.shape(operands[0]);
        let size = source.dims[mapping.iter().position(|&target| target == axis)?];
        (size == dims[axis] && size == source.count()).then_some(operands[0])
    }

    fn scaled(&self, product: &Instruction) -> Option<Scaled<'a>> {
        let [x, scale] = self.with_fixed(product, BinaryOp::Mul)?;
        let sum = self.with_fixed(self.used_once(x)?, BinaryOp::Add);
        let convolution = self.used_once(sum.map_or(x, |[convolved, _]| convolved))?;
        let (Op::Convolution(attributes), &[_, filter]) = (&convolution.op, &convolution.operands[..]) else {
            return None;
        };
        let element = attributes.element;
        let axes = [attributes.filter.batch, attributes.output.feature];
        // Narrow weights would round once more.
        let is_wide =
            element.is_float() && !element.is_narrow_float() && self.computation.shape(filter).element == element;
        self.masses[filter.index()].filter(|mass| mass.count > 0 && is_wide)?;
        let bias = match sum {
            Some([_, bias]) => Some((x, self.vector(bias, axes[1])?)),
            None => None,
        };
        Some(Scaled { convolution, axes, bias, scale: self.vector(scale, axes[1])? })
    }
}

/// `None` if there is nothing to fold.
pub(super) fn fold(old: &Computation, weights: &[usize]) -> Result<Option<Computation>> {
    if !old.instructions().iter().any(|instruction| matches!(instruction.op, Op::Convolution(_))) {
        return Ok(None);
    }
    let finder = Finder { computation: old, masses: masses(old, weights), uses: old.use_counts() };
    let found =
        old.instructions().iter().filter_map(|product| finder.scaled(product).map(|scaled| (product.result(), scaled)));
    let found: FxHashMap<Value, Scaled> = found.collect();
    if found.is_empty() {
        return Ok(None);
    }
    let parts = found.values().flat_map(|scaled| [Some(scaled.convolution.result()), scaled.bias.map(|(sum, _)| sum)]);
    let absorbed: FxHashSet<Value> = parts.flatten().collect();

    let (b, mut values) = Builder::new(old.parameter_shapes().iter().cloned())?;
    for Instruction { op, operands, results, source } in old.instructions() {
        b.set_source(source.clone());
        let operands: Values = operands.iter().map(|operand| values[operand.index()]).collect();
        match results.first() {
            Some(result) if found.contains_key(result) => values.push(found[result].build(&b, &values)?),
            // Its one reader is rebuilt too, so any value can stand in its place.
            Some(result) if absorbed.contains(result) => values.push(operands[0]),
            _ => values.extend(b.push(op.clone(), &operands)?),
        }
    }
    b.finish(old.results().iter().map(|result| values[result.index()])).map(Some)
}

impl Scaled<'_> {
    fn build(&self, b: &Builder, values: &[Value]) -> Result<Value> {
        let vector = |old: Value| b.reshape(values[old.index()], &[b.shape(values[old.index()]).count()]);
        let [input, filter] = [0, 1].map(|index| values[self.convolution.operands[index].index()]);
        let scale = vector(self.scale)?;
        b.set_source(self.convolution.source.clone());
        let filter = b.mul(filter, b.broadcast(scale, &b.dims(filter), &self.axes[..1])?)?;
        let convolved = b.apply(self.convolution.op.clone(), &[input, filter])?;
        let Some((_, bias)) = self.bias else { return Ok(convolved) };
        b.add(convolved, b.broadcast(b.mul(vector(bias)?, scale)?, &b.dims(convolved), &self.axes[1..])?)
    }
}

#[cfg(test)]
mod tests {
    use luffer_hlo::eval::{Plain, evaluate};
    use luffer_hlo::{Tensor, text};

    use super::*;

    fn program(results: &str) -> Computation {
        let layout = "{batch=0 feature=1 spatial=[2]}";
        let source = format!(
            "hlo 1
            @main(%x: f32[1,1,3], %w: f32[2,1,2], %bias: f32[2], %scale: f32[2,1]) {{
              %y = convolution(%x, %w) window=[{{size=2}}] input={layout} filter={layout} output={layout} element=f32
              %biases = broadcast(%bias) to=[1,2,2] mapping=[1]
              %sum = add(%biases, %y)
              %scales = broadcast(%scale) to=[1,2,2] mapping=[1,2]
              %product = mul(%sum, %scales)
              return {results}
            }}"
        );
        text::parse(&source).unwrap()
    }

    #[test]
    fn a_scale_moves_into_the_filter_and_the_bias() {
        let folded = fold(&program("%product"), &[1, 2, 3]).unwrap().unwrap();
        assert_eq!(folded.definition(folded.results()[0]).unwrap().op, Op::Binary(BinaryOp::Add));
        let arguments = ["f32[1,1,3] {1, 2, 3}", "f32[2,1,2] {1, 1, 2, -1}", "f32[2] {1, 2}", "f32[2,1] {2, 3}"];
        let arguments: Vec<Tensor> = arguments.map(|argument| text::parse_tensor(argument).unwrap()).into();
        assert_eq!(evaluate(&folded, &arguments, &Plain).unwrap()[0].to_f64s(), [8.0, 12.0, 6.0, 9.0]);
    }

    #[test]
    fn what_changes_or_has_another_reader_stays() {
        for (results, weights) in [("%product", &[2, 3][..]), ("%product", &[1, 2]), ("%product, %y", &[1, 2, 3])] {
            assert!(fold(&program(results), weights).unwrap().is_none());
        }
    }
}
