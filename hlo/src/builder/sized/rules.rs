//! What each op does with run-time sizes: those of its results, and the masks that keep what lies beyond out of them.

use crate::*;

impl Builder {
    pub(in crate::builder) fn push_sized(&self, op: Op, operands: &[Value]) -> Result<Values> {
        let single = match (&op, operands) {
            (Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } | Op::Select | Op::Convert(_), _)
            | (Op::ReducePrecision { .. } | Op::Decode(_) | Op::Encode(_) | Op::DotAdd(_) | Op::Mask { .. }, _) => {
                let arrays = if let Op::Mask { .. } = op { 1 } else { operands.len() };
                let (mut conformed, sizes) = self.conformed(&operands[..arrays])?;
                conformed.extend_from_slice(&operands[arrays..]);
                return self.labelled(op, &conformed, &sizes);
            }
            (&Op::Bitcast(to), &[x]) => self.bitcast_sized(x, to),
            (Op::Transpose(order), &[x]) => {
                let sizes = order.iter().map(|&dimension| self.size_of(x, dimension)).collect::<Result<Sizes>>()?;
                return self.labelled(op, operands, &sizes);
            }
            (Op::Reverse(dimensions), &[x]) => self.reverse_sized(x, dimensions),
            (Op::Slice(ranges), &[x]) => self.slice_ranges(x, ranges),
            (Op::Pad(padding), &[x, filler]) => self.pad_fixed(x, filler, padding),
            (&Op::Concatenate(dimension), _) => self.concatenate_sized(operands, dimension),
            (Op::DynamicSlice(dims), [x, starts @ ..]) => self.dynamic_slice_sized(*x, starts, &size::fixed(dims)),
            (Op::DynamicUpdateSlice, [x, update, starts @ ..]) => self.update_slice_sized(*x, *update, starts),
            (Op::Gather { dimensions, slice_sizes }, &[x, indices]) => {
                self.gather_sized(x, indices, (**dimensions).clone(), &size::fixed(slice_sizes))
            }
            (Op::Scatter { dimensions, .. }, _) if operands.len() >= 3 => {
                let (operands, sizes) = self.scatter_operands(operands, dimensions)?;
                return self.labelled(op, &operands, &sizes);
            }
            (Op::Dot { dimensions, .. }, &[lhs, rhs]) => {
                let (operands, sizes) = self.dot_operands(lhs, rhs, dimensions)?;
                return self.labelled(op, &operands, &sizes);
            }
            (Op::Convolution(convolution), &[input, filter]) if convolution.batch_groups == 1 => {
                self.convolution_sized(input, filter, convolution)
            }
            (Op::Reduce { dimensions, reducer }, _) => return self.reduce_sized(operands, dimensions, reducer),
            (Op::ReduceWindow { window, .. }, _) => {
                let (inputs, inits) = operands.split_at(operands.len() / 2);
                let (inputs, sizes) = self.conformed(inputs)?;
                let output = |(dimension, size): (&WindowDimension, &Size)| dimension.sized_output(size);
                let sizes = window.iter().zip(&sizes).map(output).collect::<Result<Sizes>>()?;
                // Padding holds the init.
                let mask = |(x, &init): (Value, &Value)| self.masked(x, 0..self.rank(x), init);
                let masked = inputs.into_iter().zip(inits).map(mask).collect::<Result<Vec<_>>>()?;
                return self.labelled(op, &[&masked, inits].concat(), &sizes);
            }
            (Op::Cumulative { dimension, reverse: true, reducer }, _)
                if !self.size_of(operands[0], *dimension)?.is_constant() =>
            {
                let forward = Op::Cumulative { dimension: *dimension, reverse: false, reducer: reducer.clone() };
                let reversed = |values: &[Value]| values.iter().map(|&x| self.reverse(x, &[*dimension])).collect();
                let inputs: Result<Values> = reversed(operands);
                return reversed(&self.push(forward, &inputs?)?);
            }
            (Op::Cumulative { .. }, _) => return self.batched(op, operands, 0..0),
            (&Op::Sort { dimension, .. }, _) => return self.batched(op, operands, dimension..dimension + 1),
            (&Op::TopK(k), &[x]) if self.rank(x) > 0 => return self.top_k_sized(x, k),
            (Op::Cholesky { .. }, &[x]) => {
                return self.batched(op, operands, self.rank(x).saturating_sub(2)..self.rank(x));
            }
            (Op::Fft { lengths, .. }, &[x]) => {
                let first = self.rank(x).saturating_sub(lengths.len());
                self.pin_dimensions(x, first..self.rank(x))?;
                let result = self.raw(op, &[self.masked_with_zeros(x)?])?;
                let sizes = [&self.sizes(x)[..first], &self.sizes(result)[first..]].concat();
                self.with_sizes(result, &sizes)
            }
            (Op::While { .. } | Op::Case(_) | Op::Call(_), _) => return self.control_sized(op, operands),
            (Op::Barrier, _) => {
                let results = self.append(op, operands)?;
                results.iter().zip(operands).for_each(|(&result, &x)| self.label(result, &self.sizes(x)));
                return Ok(results);
            }
            // The rest have only static dimensions to go by.
            _ => {
                operands.iter().try_for_each(|&x| self.pin_dimensions(x, 0..self.rank(x)))?;
                return self.append(op, operands);
            }
        };
        Ok(Values::from_slice(&[single?]))
    }

    /// Appends an instruction whose results all have these sizes.
    fn labelled(&self, op: Op, operands: &[Value], sizes: &[Size]) -> Result<Values> {
        self.assumptions().check()?;
        self.append(op, operands)?.into_iter().map(|result| self.with_sizes(result, sizes)).collect()
    }

    /// Values that must have the same sizes, and those.
    pub(super) fn conformed(&self, values: &[Value]) -> Result<(Values, Sizes)> {
        let sizes = self.sizes(*values.first().ok_or_else(|| invalid!("expected at least one operand"))?);
        Ok((values.iter().map(|&x| self.conform_all(x, &sizes)).collect::<Result<_>>()?, sizes))
    }

    /// An op that keeps its operands' sizes, and mixes elements only along the `fixed` dimensions or towards the end.
    fn batched(&self, op: Op, operands: &[Value], fixed: std::ops::Range<usize>) -> Result<Values> {
        let (operands, sizes) = self.conformed(operands)?;
        self.pin_dimensions(operands[0], fixed)?;
        let masked = operands.iter().map(|&x| self.masked_with_zeros(x)).collect::<Result<Values>>()?;
        self.labelled(op, &masked, &sizes)
    }

    fn bitcast_sized(&self, x: Value, to: ElementType) -> Result<Value> {
        let rank = self.rank(x);
        if to.bits() > self.element(x).bits() {
            self.pin_dimensions(x, rank.checked_sub(1))?;
        }
        let result = self.raw(Op::Bitcast(to), &[x])?;
        let mut sizes = self.sizes(result);
        sizes.iter_mut().zip(self.sizes(x)).for_each(|(size, own)| *size = own);
        self.with_sizes(result, &sizes)
    }

    fn dot_operands(&self, lhs: Value, mut rhs: Value, dimensions: &DotDimensions) -> Result<([Value; 2], Sizes)> {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
        for (&left, &right) in lhs_batch.iter().zip(rhs_batch).chain(lhs_contracting.iter().zip(rhs_contracting)) {
            rhs = self.conform(rhs, right, &self.size_of(lhs, left)?)?;
        }
        let free = |x: Value, named: [&[usize]; 2]| self.capacity(x).dimensions_except(&named);
        let left =
            lhs_batch.iter().copied().chain(free(lhs, [lhs_batch, lhs_contracting])).map(|d| self.size_of(lhs, d));
        let right = free(rhs, [rhs_batch, rhs_contracting]).into_iter().map(|d| self.size_of(rhs, d));
        let sizes = left.chain(right).collect::<Result<_>>()?;
        Ok(([self.as_factor(lhs)?, self.as_factor(rhs)?], sizes))
    }

    fn as_factor(&self, x: Value) -> Result<Value> {
        // This type has no zero.
        if self.element(x) == ElementType::F8E8M0Fnu {
            self.pin_dimensions(x, 0..self.rank(x))?;
        }
        self.masked_with_zeros(x)
    }

    fn convolution_sized(&self, input: Value, filter: Value, convolution: &Convolution) -> Result<Value> {
        let Convolution { window, input: layout, output, .. } = convolution;
        self.pin_dimensions(filter, 0..self.rank(filter))?;
        self.pin_dimensions(input, [layout.feature])?;
        let result = self.raw(Op::Convolution(convolution.clone().into()), &[self.as_factor(input)?, filter])?;
        let mut sizes = self.sizes(result);
        sizes[output.batch] = self.size_of(input, layout.batch)?;
        for ((dimension, &from), &to) in window.iter().zip(&layout.spatial).zip(&output.spatial) {
            sizes[to] = dimension.sized_output(&self.size_of(input, from)?)?;
        }
        self.with_sizes(result, &sizes)
    }

    fn reduce_sized(&self, operands: &[Value], dimensions: &[usize], reducer: &Region) -> Result<Values> {
        let (inputs, inits) = operands.split_at(operands.len() / 2);
        let (inputs, sizes) = self.conformed(inputs)?;
        let kept: Sizes = (0..sizes.len()).filter(|d| !dimensions.contains(d)).map(|d| sizes[d].clone()).collect();
        let op = |reducer: Region| Op::Reduce { dimensions: dimensions.into(), reducer };
        if dimensions.iter().all(|&dimension| sizes.get(dimension).is_none_or(Size::is_constant)) {
            return self.labelled(op(reducer.clone()), &[&inputs, inits].concat(), &kept);
        }
        let element = self.element(inputs[0]);
        let filler = match reducer.as_binary() {
            Some(binary) if binary.is_idempotent(element) => Some(inits[0]),
            Some(binary) => binary.neutral(element).map(|neutral| self.constant(neutral)).transpose()?,
            None => None,
        };
        if let Some(filler) = filler {
            let masked = self.masked(inputs[0], dimensions.iter().copied(), filler)?;
            return self.labelled(op(reducer.clone()), &[masked, inits[0]], &kept);
        }
        // A flag would hide a sum, whose error would then grow.
        let is_sum =
            |it: &Instruction| it.op == Op::Binary(BinaryOp::Add) && !reducer.shape(it.result()).element.is_integer();
        if reducer.instructions().iter().any(is_sum) {
            self.pin_dimensions(inputs[0], dimensions.iter().copied())?;
        }
        let [yes, no] = [1, 0].map(|flag| self.scalar(ElementType::Bool, flag));
        let (yes, no) = (yes?, no?);
        let flags = self.masked(self.broadcast_sized(yes, &sizes, &[])?, dimensions.iter().copied(), no)?;
        let inputs = inputs.iter().map(|&x| self.masked_with_zeros(x)).collect::<Result<Vec<_>>>()?;
        let mut results =
            self.labelled(op(skipping(reducer)?), &[&inputs[..], &[flags], inits, &[yes]].concat(), &kept)?;
        results.pop();
        Ok(results)
    }

    fn top_k_sized(&self, x: Value, k: usize) -> Result<Values> {
        let element = self.element(x);
        let last = self.rank(x) - 1;
        let mut sizes = self.sizes(x);
        ensure!(self.require_at_least(&sizes[last], k), "cannot take the top {k} of {}", sizes[last]);
        // Of equals the first wins, so the least value in the total order never does.
        let least = match element.integer_range() {
            Some((least, _)) => self.scalar(element, least as i64)?,
            None if matches!(element, ElementType::F32 | ElementType::F64) => {
                self.constant(Tensor::new(Shape::scalar(element), vec![0xff_u8; element.bytes()])?)?
            }
            None => {
                self.pin_dimensions(x, [last])?;
                self.scalar(element, 0)?
            }
        };
        sizes[last] = k.into();
        self.labelled(Op::TopK(k), &[self.masked(x, 0..=last, least)?], &sizes)
    }

    fn control_sized(&self, op: Op, operands: &[Value]) -> Result<Values> {
        let regions: Vec<_> = op.regions().into_iter().map(|region| self.region_sizes(region)).collect();
        let Some(last) = regions.last() else { return self.append(op, operands) };
        let (selector, arguments) = operands.split_at(usize::from(matches!(op, Op::Case(_))).min(operands.len()));
        let given: Vec<Sizes> = arguments.iter().map(|&x| self.sizes(x)).collect();
        let agree = |expected: &[Sizes], found: &[Sizes]| {
            for (expected, found) in expected.iter().zip(found) {
                for (x, y) in expected.iter().zip(found).filter(|(x, y)| x != y) {
                    // The capacities must agree as well, which a guard would not see to.
                    ensure!(self.require_equal(x, y), "expected sizes {expected:?} of a region, found {found:?}");
                    self.assumptions().check()?;
                    [x, y].into_iter().for_each(|size| _ = self.pin(size));
                }
            }
            self.assumptions().check()
        };
        regions.iter().try_for_each(|region| agree(&given, &region.parameters))?;
        match op {
            Op::While { .. } => agree(&given, &last.results)?,
            _ => regions.iter().try_for_each(|region| agree(&last.results, &region.results))?,
        }
        let mut masked = Values::from_slice(selector);
        for &x in arguments {
            let is_given = self.so_far().definition(x).is_none();
            masked.push(if is_given { x } else { self.masked_with_zeros(x)? });
        }
        let results = self.append(op, &masked)?;
        results.iter().zip(&last.results).for_each(|(&result, sizes)| self.label(result, sizes));
        Ok(results)
    }
}

/// A reducer of one more operand, a flag, which passes over the side whose flag is not set.
fn skipping(reducer: &Computation) -> Result<Region> {
    let count = reducer.results().len();
    let side = || reducer.result_shapes().cloned().chain([Shape::scalar(ElementType::Bool)]);
    Builder::region(side().chain(side()), |b, x| {
        let (first, second) = x.split_at(count + 1);
        let mut results = b.inline(reducer, &[&first[..count], &second[..count]].concat())?;
        for (number, result) in results.iter_mut().enumerate() {
            *result = b.select(second[count], b.select(first[count], *result, second[number])?, first[number])?;
        }
        results.push(b.or(first[count], second[count])?);
        Ok(results)
    })
}
