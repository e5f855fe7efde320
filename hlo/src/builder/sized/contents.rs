//! Symbolic evaluation of small tensors of whole numbers, since programs compute their shapes with ordinary ops.

use rustc_hash::FxHashMap;

use crate::size::Relation;
use crate::*;

/// No shape is longer.
const MAX_ELEMENTS: usize = Shape::MAX_RANK;
/// How far up a value's definition is followed.
const MAX_DEPTH: usize = 24;

impl Builder {
    /// The elements of a value, if they follow from sizes and constants. A `bool` is 0 or 1.
    ///
    /// Unless it `may_assume`, a comparison counts only if the ranges decide it.
    #[doc(hidden)]
    pub fn contents(&self, value: Value, may_assume: bool) -> Option<Vec<Size>> {
        let computation = &*self.so_far();
        Evaluator { b: self, computation, may_assume, known: FxHashMap::default() }.value(self.own(value).ok()?, 0)
    }

    /// The tensor with these contents.
    #[doc(hidden)]
    pub fn tensor_of_sizes(&self, element: ElementType, dims: &[usize], sizes: &[Size]) -> Result<Value> {
        if let Some(known) = sizes.iter().map(Size::as_constant).collect::<Option<Vec<i64>>>() {
            return self.constant(Tensor::from_vec(dims, known)?.convert(element)?);
        }
        let parts = sizes.iter().map(|size| self.reshape(self.size(size)?, &[1])).collect::<Result<Vec<_>>>()?;
        self.convert(self.reshape(self.concatenate(&parts, 0)?, dims)?, element)
    }
}

struct Evaluator<'a> {
    b: &'a Builder,
    computation: &'a Computation,
    may_assume: bool,
    known: FxHashMap<Value, Option<Vec<Size>>>,
}

/// The whole numbers that a type holds exactly, with room to spare for a float's quotient to round down correctly.
fn exact_range(element: ElementType) -> Option<(i128, i128)> {
    match element {
        ElementType::Bool => Some((0, 1)),
        ElementType::F32 => Some((-1 << 22, 1 << 22)),
        ElementType::F64 => Some((-1 << 50, 1 << 50)),
        _ => element.integer_range(),
    }
}

impl Evaluator<'_> {
    fn value(&mut self, value: Value, depth: usize) -> Option<Vec<Size>> {
        let shape = self.computation.shape(value);
        if depth > MAX_DEPTH
            || shape.count() > MAX_ELEMENTS
            || self.b.has_run_time_size(value)
            || self.b.is_watched(value)
        {
            return None;
        }
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let (least, most) = exact_range(shape.element)?;
        let instruction = self.computation.definition(value)?;
        // Arithmetic on sizes saturates, so only a constant may be at the end of the range.
        let margin = i128::from(shape.element.bits() == 64 && matches!(instruction.op, Op::Unary(_) | Op::Binary(_)));
        let fits = |size: &Size| {
            let (low, high) = size.bounds();
            let [least, most] = [least.max(i128::from(i64::MIN) + margin), most.min(i128::from(i64::MAX) - margin)];
            least <= low.into() && most >= high.into()
        };
        let contents = self.instruction(instruction, depth + 1).filter(|sizes| sizes.iter().all(fits));
        self.known.insert(value, contents.clone());
        contents
    }

    fn instruction(&mut self, instruction: &Instruction, depth: usize) -> Option<Vec<Size>> {
        let Instruction { op, operands, results, .. } = instruction;
        let &[result] = &results[..] else { return None };
        let element = self.computation.shape(result).element;
        let rounded = |this: &mut Self, round: fn(&Size, i64) -> Option<Size>| {
            this.fractions(operands[0], depth)?.iter().map(|(above, below)| round(above, *below)).collect()
        };
        match op {
            Op::Size(size) => Some(vec![size.clone()]),
            Op::Constant(tensor) if element.is_float() || element == ElementType::U64 => {
                let whole = |x: f64| (x.fract() == 0.0 && x.abs() < 1e15).then(|| Size::from(x as i64));
                tensor.to_f64s().into_iter().map(whole).collect()
            }
            Op::Constant(tensor) => Some(tensor.to_i64s().into_iter().map(Size::from).collect()),
            Op::Iota { .. } => {
                let positions = eval::apply(op, Vec::new(), &[self.computation.shape(result).clone()], &eval::Plain);
                Some(positions.ok()?[0].to_i64s().into_iter().map(Size::from).collect())
            }
            Op::Unary(UnaryOp::Floor) => rounded(self, |above, below| Some(above.div_floor(below))),
            Op::Unary(UnaryOp::Ceil) => rounded(self, |above, below| Some(above.div_ceil(below))),
            Op::Convert(to) if to.is_integer() => {
                rounded(self, |above, below| (below == 1 || above.bounds().0 >= 0).then(|| above.div_floor(below)))
            }
            Op::Convert(_) | Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } | Op::Select => {
                let x: Vec<_> = operands.iter().map(|&operand| self.value(operand, depth)).collect::<Option<_>>()?;
                (0..x[0].len())
                    .map(|at| self.element(op, element, &x.iter().map(|x| &x[at]).collect::<Vec<_>>()))
                    .collect()
            }
            Op::Reduce { reducer, .. } if self.computation.shape(result).count() == 1 => {
                let op = Op::Binary(reducer.as_binary()?);
                let init = self.value(operands[1], depth)?.remove(0);
                self.value(operands[0], depth)?
                    .iter()
                    .try_fold(init, |x, y| self.element(&op, element, &[&x, y]))
                    .map(|x| vec![x])
            }
            Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_) | Op::Slice(_) => {
                self.moved(instruction, 1, depth)
            }
            Op::Pad(_) | Op::Concatenate(_) => self.moved(instruction, operands.len(), depth),
            Op::Gather { .. } | Op::DynamicSlice(_) => self.moved(instruction, 1, depth),
            _ => None,
        }
    }

    /// Numerators and denominators, which see through the one float division or scaling before a rounding.
    fn fractions(&mut self, value: Value, depth: usize) -> Option<Vec<(Size, i64)>> {
        if let Some(whole) = self.value(value, depth) {
            return Some(whole.into_iter().map(|size| (size, 1)).collect());
        }
        let Instruction { op, operands, .. } = self.computation.definition(value)?;
        let &[x, by] = &operands[..] else { return None };
        let element = self.computation.shape(value).element;
        let by = match self.computation.definition(by)? {
            Instruction { op: Op::Broadcast { .. }, operands, .. } => operands[0],
            _ => by,
        };
        let by =
            self.computation.constant(by).filter(|by| element.is_float() && by.shape().count() > 0 && by.is_splat());
        let by = by?.to_f64s()[0];
        let divisor = match op {
            Op::Binary(BinaryOp::Div) => by,
            Op::Binary(BinaryOp::Mul) if by.log2().fract() == 0.0 => by.recip(),
            _ => return None,
        };
        let is_exact = divisor.fract() == 0.0 && (1.0..1e6).contains(&divisor);
        Some(self.value(x, depth).filter(|_| is_exact)?.into_iter().map(|size| (size, divisor as i64)).collect())
    }

    /// Runs the op on the positions of its first `data` operands' elements. The other operands must be constants.
    fn moved(&mut self, instruction: &Instruction, data: usize, depth: usize) -> Option<Vec<Size>> {
        let mut elements = Vec::new();
        let mut tensors = Vec::new();
        for (position, &operand) in instruction.operands.iter().enumerate() {
            let contents = self.value(operand, depth)?;
            let numbers: Vec<i64> = match position < data {
                true => (elements.len() as i64..).take(contents.len()).collect(),
                false => contents.iter().map(Size::as_constant).collect::<Option<_>>()?,
            };
            elements.extend(contents);
            tensors.push(Tensor::from_vec(&self.computation.shape(operand).dims, numbers).ok()?);
        }
        let shape = self.computation.shape(instruction.result()).with_element(ElementType::I64);
        let positions = eval::apply(&instruction.op, tensors, &[shape], &eval::Plain).ok()?;
        positions[0].to_i64s().into_iter().map(|position| elements.get(position as usize).cloned()).collect()
    }

    fn element(&self, op: &Op, element: ElementType, x: &[&Size]) -> Option<Size> {
        use BinaryOp::*;
        let is_bool = element == ElementType::Bool;
        Some(match (op, x) {
            (Op::Convert(ElementType::Bool), &[x]) => self.compare(Direction::Ne, x)?,
            (Op::Convert(_), &[x]) => x.clone(),
            (Op::Unary(UnaryOp::Neg), &[x]) => -x,
            (Op::Unary(UnaryOp::Abs), &[x]) => x.clone().max(-x),
            (Op::Unary(UnaryOp::Not), &[x]) if is_bool => Size::ONE - x,
            (Op::Binary(And | Mul), &[x, y]) if is_bool => x * y,
            (Op::Binary(Or | Add), &[x, y]) if is_bool => x.clone().max(y),
            (Op::Binary(Xor), &[x, y]) if is_bool => x + y - x * y * 2,
            (Op::Binary(Add), &[x, y]) => x + y,
            (Op::Binary(Sub), &[x, y]) => x - y,
            (Op::Binary(Mul), &[x, y]) => x * y,
            (Op::Binary(Min), &[x, y]) => x.clone().min(y),
            (Op::Binary(Max), &[x, y]) => x.clone().max(y),
            (Op::Binary(op @ (Div | Rem)), &[x, y]) if y.proves(Relation::NotZero) == Some(true) => {
                let truncated = || {
                    let divisor = y.as_constant().filter(|&y| y > 0 && (element.is_integer() || *op == Rem))?;
                    let is_natural = self.compare(Direction::Ge, x)? == Size::ONE;
                    Some(if is_natural { x.div_floor(divisor) } else { x.div_ceil(divisor) })
                };
                let quotient = x.div_exact(y).or_else(truncated)?;
                if *op == Div { quotient } else { x - quotient * y }
            }
            (&Op::Compare { direction, .. }, &[x, y]) => self.compare(direction, &(x - y))?,
            (Op::Select, &[condition, x, y]) => if condition.as_constant()? != 0 { x } else { y }.clone(),
            _ => return None,
        })
    }

    /// How a difference compares with zero.
    fn compare(&self, direction: Direction, difference: &Size) -> Option<Size> {
        let (size, relation, negates) = match direction {
            Direction::Eq => (difference.clone(), Relation::Zero, false),
            Direction::Ne => (difference.clone(), Relation::Zero, true),
            Direction::Ge => (difference.clone(), Relation::NotNegative, false),
            Direction::Lt => (difference.clone(), Relation::NotNegative, true),
            Direction::Le => (-difference, Relation::NotNegative, false),
            Direction::Gt => (-difference, Relation::NotNegative, true),
        };
        let assume =
            || if relation == Relation::Zero { self.b.are_equal(&size, 0) } else { self.b.is_at_least(&size, 0) };
        let holds = size.proves(relation).or_else(|| self.may_assume.then(assume))?;
        Some(i64::from(holds != negates).into())
    }
}
