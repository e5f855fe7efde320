//! Turns each stored value of a computation into the work that writes it.

use luffer_hlo::size::Extent;
use luffer_hlo::{Computation, Dims, ElementType, Instruction, Op, Result, Shape, Size, Value};
use luffer_runtime::abi::LibraryCall;

use rustc_hash::FxHashMap;

use super::dense::is_within;
use super::fusion::{self, Fusion, Join};
use super::lower::Lowering;
use super::needs::Needs;
use super::*;
use crate::loops::{Index, Role};

/// One computation while it is planned.
pub(super) struct Scope<'a> {
    pub planner: &'a mut Planner,
    pub computation: &'a Computation,
    pub fusion: Fusion,
    pub needs: Needs<'a>,
    /// The dense output that a result belongs in.
    pub destinations: FxHashMap<Value, Place>,
    /// Filled as the values are stored.
    pub places: Vec<Option<Place>>,
    pub flow: Vec<Flow<Work>>,
}

impl Planner {
    /// The work that leaves a computation's results in `targets`, which it may overwrite from the start.
    ///
    /// Only a bounded program's own results have `extents`.
    pub(super) fn region(
        &mut self,
        computation: &Computation,
        arguments: Vec<Place>,
        targets: &[BufferId],
        extents: Option<&[Extent]>,
    ) -> Result<Vec<Flow<Work>>> {
        let first_own = BufferId(self.buffers.len() as u32);
        let mut places: Vec<_> = arguments.into_iter().map(Some).collect();
        places.resize(computation.value_count(), None);
        let wanted: Option<Vec<_>> = extents.map(|extents| extents.iter().map(|extent| extent.sizes.clone()).collect());
        let dense_output = |position: usize| {
            let extent =
                extents.map(|extents| &extents[position]).filter(|extent| extent.is_dense && !extent.is_static())?;
            let place = Place::row_major(targets[position], computation.shape(computation.results()[position]));
            Some(Place { dense: Some(extent.sizes.clone()), ..place })
        };
        let results = computation.results().iter().copied().enumerate();
        let mut scope = Scope {
            planner: self,
            computation,
            fusion: fusion::decide(computation),
            needs: Needs::new(computation, wanted.as_deref()),
            destinations: results
                .clone()
                .filter_map(|(position, result)| Some((result, dense_output(position)?)))
                .collect(),
            places,
            flow: Vec::new(),
        };
        for instruction in computation.instructions() {
            if instruction.results.first().is_none_or(|&result| scope.fusion.has_own_work(result)) {
                let name = instruction.source.name().unwrap_or(instruction.op.name());
                scope.instruction(instruction).map_err(|error| error.at(name))?;
            }
        }
        let mut returns = Vec::new();
        for (position, result) in results {
            let target = targets[position];
            match dense_output(position) {
                _ if scope.place(result).buffer == target => returns.push((target, target)),
                Some(place) => scope.copy(result, &place, &wanted.as_ref().expect("it has an extent")[position]),
                None => returns.push((scope.at_capacity(result)?.buffer, target)),
            }
        }
        let flow = scope.flow;
        Ok(self.coalesce(flow, returns, first_own))
    }
}

/// A nest over some sizes, in a scope. It borrows only the fields that it reads.
macro_rules! nest_over {
    ($scope:expr, $sizes:expr) => {{
        let mut nest = Lowering::new($scope.computation, &$scope.places, &$scope.fusion.use_counts);
        let at: Vec<_> = $sizes.iter().map(|size| nest.b.sized_axis(size, Role::Parallel)).collect();
        let point = nest.point(at, None);
        (nest, point)
    }};
}

pub(super) use nest_over;

impl<'a> Scope<'a> {
    pub fn place(&self, value: Value) -> Place {
        self.places[value.index()].clone().expect("a value is stored before it is read")
    }

    pub fn shape(&self, value: Value) -> &'a Shape {
        self.computation.shape(value)
    }

    /// Gives each result a row-major buffer of its own.
    pub fn fresh(&mut self, results: &[Value]) -> Vec<BufferId> {
        let fresh = |&result: &Value| {
            let place = self.planner.temporary(self.computation.shape(result));
            self.places[result.index()].insert(place).buffer
        };
        results.iter().map(fresh).collect()
    }

    /// The layout that suits a nest, unless one of the results that it writes has no choice.
    pub fn order(&self, results: &[Value], nest: &Lowering, at: &[Index]) -> Dims {
        let is_fixed = results.iter().any(|result| self.fusion.row_major[result.index()]);
        if is_fixed { (0..at.len()).collect() } else { layout::choose(&nest.b, at) }
    }

    /// Writes a value, stored or not, to a place.
    pub fn write(&mut self, value: Value, to: &Place) -> Result<()> {
        let work = match &self.places[value.index()] {
            _ if self.shape(value).count() == 0 => return Ok(()),
            Some(from) if from.dense.is_some() || to.dense.is_some() => {
                self.copy(value, to, &self.needs.of(value));
                return Ok(());
            }
            Some(from) if from.strides == to.strides => Work::copy(from.buffer, to.buffer),
            None if let Some(view @ Instruction { op: Op::Reshape(_), .. }) = self.computation.definition(value)
                && let Some(from) = self.row_major_source(view)
                && to.dense.is_none()
                && to.strides == row_major_strides(&self.shape(value).dims) =>
            {
                Work::copy(from, to.buffer)
            }
            _ => {
                let (mut nest, point) = nest_over!(self, self.needs.of(value));
                let element = nest.value(value, &point)?;
                nest.store(to, &point.at, element);
                nest.finish()
            }
        };
        self.flow.push(Flow::Do(work));
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction) -> Result<()> {
        let Instruction { op, operands, results, .. } = instruction;
        match op {
            Op::While { condition, body } => self.while_loop(instruction, condition, body)?,
            Op::Case(branches) => self.case(instruction, branches)?,
            Op::Fft { .. } | Op::CustomCall(_) => {
                let shapes = |values: &[Value]| values.iter().map(|&value| self.shape(value).clone()).collect();
                let call = LibraryCall { op: op.clone(), operands: shapes(operands), results: shapes(results) };
                let buffer = |&operand: &Value| Ok(self.at_capacity(operand)?.buffer);
                let mut buffers = operands.iter().map(buffer).collect::<Result<Vec<_>>>()?;
                buffers.extend(self.fresh(results));
                self.push(instruction, Action::Library(call), buffers);
            }
            _ if results.iter().all(|&result| self.shape(result).count() == 0) => _ = self.fresh(results),
            Op::Constant(tensor) if tensor.shape().count() > 1 || !crate::scalar::is_native(tensor.element()) => {
                let buffer = self.planner.buffer(tensor.shape(), Home::Input(Argument::Constant(tensor.clone())));
                self.places[results[0].index()] = Some(Place::row_major(buffer, tensor.shape()));
            }
            _ if fusion::is_alias(self.computation, instruction) => {
                for (&operand, &result) in operands.iter().zip(results) {
                    let loses_size =
                        |sizes: &[Size]| sizes.iter().skip(self.shape(result).rank()).any(|size| !size.is_constant());
                    let place = self.place(operand);
                    let place =
                        if place.dense.as_deref().is_some_and(loses_size) { self.at_capacity(operand)? } else { place };
                    self.places[result.index()] = Some(place.aliased(self.shape(result)));
                }
            }
            Op::Reshape(_) | Op::Transpose(_) if let Some(buffer) = self.row_major_source(instruction) => {
                self.places[results[0].index()] = Some(Place::row_major(buffer, self.shape(results[0])));
            }
            Op::Concatenate(dimension) if self.fusion.join(results[0]) != Join::Interleaved => {
                self.concatenate(instruction, *dimension)?
            }
            Op::DynamicUpdateSlice => self.update_slice(instruction)?,
            Op::Scatter { dimensions, combiner } => self.scatter(instruction, dimensions, combiner)?,
            Op::SelectAndScatter { window, select, scatter } => {
                self.select_and_scatter(instruction, window, select, scatter)?
            }
            Op::Cumulative { dimension, reverse, reducer } => {
                self.cumulative(instruction, *dimension, *reverse, reducer)?
            }
            Op::Sort { dimension, .. } => self.sort(instruction, *dimension)?,
            Op::TopK(_) => self.sort(instruction, self.shape(operands[0]).rank() - 1)?,
            _ => self.fused(instruction)?,
        }
        Ok(())
    }

    /// The buffer that already holds the result of a reshape or a transposition in row-major order.
    fn row_major_source(&self, view: &Instruction) -> Option<BufferId> {
        let value = if matches!(view.op, Op::Reshape(_)) { view.operands[0] } else { view.result() };
        let place = self.places[value.index()].clone().or_else(|| {
            let Instruction { op: Op::Transpose(order), operands, .. } = self.computation.definition(value)? else {
                return None;
            };
            let place = self.places[operands[0].index()].clone()?;
            Some(Place { strides: order.iter().map(|&dimension| place.strides[dimension]).collect(), ..place })
        })?;
        let dims = &self.shape(value).dims;
        let agrees = (0..dims.len()).all(|d| dims[d] == 1 || place.strides[d] == dims[d + 1..].iter().product());
        (agrees && place.dense.is_none()).then_some(place.buffer)
    }

    fn push(&mut self, instruction: &Instruction, action: Action, buffers: Vec<BufferId>) {
        let origin = vec![(instruction.op.name(), instruction.source.clone())];
        self.flow.push(Flow::Do(Work { action, buffers, origin }));
    }

    fn fused(&mut self, instruction: &'a Instruction) -> Result<()> {
        let side_outputs = self.fusion.side_outputs(instruction.result());
        let results: &[Value] = &side_outputs.chain(instruction.results.iter().copied()).collect::<Vec<_>>();
        let need = self.needs.of_all(results);
        let (mut nest, point) = nest_over!(self, need);
        let elements = if instruction.results.len() == 1 {
            results.iter().map(|&result| nest.value(result, &point)).collect::<Result<_>>()?
        } else {
            nest.credit(instruction);
            nest.reduction(instruction, &point)?
        };
        let order = self.order(results, &nest, &point.at);
        let outputs: Vec<_> =
            results.iter().map(|&result| self.destination(result, |sizes| is_within(&need, sizes))).collect();
        let place = |(&result, output): (&Value, Option<Place>)| {
            output.unwrap_or_else(|| self.planner.ordered(self.computation.shape(result), &order))
        };
        let places: Vec<Place> = results.iter().zip(outputs).map(place).collect();
        places.iter().zip(elements).for_each(|(place, element)| nest.store(place, &point.at, element));
        self.flow.push(Flow::Do(nest.finish()));
        results.iter().zip(places).for_each(|(result, place)| self.places[result.index()] = Some(place));
        Ok(())
    }

    /// The largest part chooses the layout.
    fn concatenate(&mut self, instruction: &'a Instruction, dimension: usize) -> Result<()> {
        let result = instruction.result();
        let parts: Vec<Value> =
            instruction.operands.iter().copied().filter(|&part| self.shape(part).count() > 0).collect();
        let wanted = self.needs.of(result);
        let output = self.destination(result, |sizes| sizes[dimension].is_constant() && is_within(&wanted, sizes));
        let mut nests = Vec::new();
        let mut offset = 0;
        for parts in parts.chunks(if self.fusion.join(result) == Join::Together { parts.len() } else { 1 }) {
            // Other users may need more of a part than the result does.
            let mut need = wanted.clone();
            need[dimension] = self.needs.of_all(parts)[dimension].clone();
            let (mut nest, point) = nest_over!(self, need);
            let size = self.shape(parts[0]).dims[dimension];
            let mut stores = Vec::new();
            nest.credit(instruction);
            for &part in parts {
                let mut at = point.at.to_vec();
                at[dimension].constant += offset;
                offset += size as i64;
                stores.push((at, nest.value(part, &point)?));
            }
            nests.push((nest, stores, size));
        }
        let (largest, stores, size) = nests.iter().max_by_key(|(.., size)| size).expect("the result has elements");
        let order =
            if *size > 1 { self.order(&[result], largest, &stores[0].0) } else { (0..stores[0].0.len()).collect() };
        let place = output.unwrap_or_else(|| self.planner.ordered(self.computation.shape(result), &order));
        for (mut nest, stores, _) in nests {
            stores.into_iter().for_each(|(at, element)| nest.store(&place, &at, element));
            self.flow.push(Flow::Do(nest.finish()));
        }
        self.places[result.index()] = Some(place);
        Ok(())
    }

    /// How far along a dimension a value is read: less than all only if its users are slices that follow it closely.
    fn prefix_read(&self, value: Value, dimension: usize) -> usize {
        const NEARBY: usize = 64;
        let following = self.computation.instructions().iter().skip(self.computation.position(value).unwrap_or(0));
        let limit = |user: &Instruction| match &user.op {
            Op::Slice(dimensions) if user.operands[0] == value => Some(dimensions[dimension].limit),
            _ => None,
        };
        let limits: Vec<usize> = following.take(NEARBY).filter_map(limit).collect();
        if limits.len() < self.fusion.use_counts[value.index()] as usize {
            return self.shape(value).dims[dimension];
        }
        limits.into_iter().max().unwrap_or(0)
    }

    /// Rows are sorted where they are dense, so another dimension than the last takes a transposition each way.
    fn sort(&mut self, instruction: &Instruction, dimension: usize) -> Result<()> {
        let Instruction { op, operands, results, .. } = instruction;
        let rank = self.shape(operands[0]).rank();
        let order: Dims = (0..rank).filter(|&other| other != dimension).chain([dimension]).collect();
        let mut buffers = Vec::new();
        for &operand in operands {
            let mut place = self.at_capacity(operand)?;
            if dimension + 1 != rank {
                place = self.planner.ordered(self.shape(operand), &order);
                self.write(operand, &place)?;
            }
            buffers.push(place.buffer);
        }
        for &result in results {
            buffers.push(
                self.places[result.index()].insert(self.planner.ordered(self.computation.shape(result), &order)).buffer,
            );
        }
        let matrix = |&value: &Value| {
            let shape = self.shape(value);
            shape.with_dims(&[shape.count() / shape.dims[dimension], shape.dims[dimension]])
        };
        let sorting = Sorting {
            op: op.clone(),
            operands: operands.iter().map(matrix).collect(),
            results: results.iter().map(matrix).collect(),
            wanted: results.iter().map(|&result| self.prefix_read(result, dimension)).collect(),
        };
        if sorting.wanted.iter().any(|&wanted| wanted > 0) {
            buffers.push(self.planner.temporary(&Shape::new(ElementType::U8, &[sorting.scratch_bytes()])).buffer);
            self.push(instruction, Action::Sort(sorting), buffers);
        }
        for &result in results {
            if self.fusion.row_major[result.index()] && dimension + 1 != rank {
                let place = self.planner.temporary(self.shape(result));
                self.write(result, &place)?;
                self.places[result.index()] = Some(place);
            }
        }
        Ok(())
    }
}

impl Planner {
    pub(super) fn ordered(&mut self, shape: &Shape, order: &[usize]) -> Place {
        Place { buffer: self.buffer(shape, Home::Temporary), strides: layout::strides(&shape.dims, order), dense: None }
    }
}
