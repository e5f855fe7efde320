//! Along which dimensions each op can work tile by tile.

use crate::*;

/// What an op does along a dimension of an operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// Its parts are those of this dimension of the results.
    Kept(usize),
    /// It is reduced, together with the others that have this number. Each part gives a term of the result.
    Reduced(usize),
    /// Elements move along it, so it is gathered. The results are cut along it again.
    Moved(usize),
    Gathered,
}

pub(super) struct Rule {
    /// For each operand. Any further ones are gathered.
    pub roles: Vec<Vec<Role>>,
    pub reducer: Option<BinaryOp>,
}

pub(super) fn rule(computation: &Computation, Instruction { op, operands, results, .. }: &Instruction) -> Rule {
    use Role::*;
    let dims = |position: usize| &computation.shape(operands[position]).dims;
    let result = results.first().map_or(&[][..], |&result| &computation.shape(result).dims);
    // Each operand of the results' rank has their dimensions.
    let aligned = |is_untouched: &dyn Fn(usize) -> bool| {
        let role = |dimension| if is_untouched(dimension) { Kept(dimension) } else { Moved(dimension) };
        let roles = |position| (0..dims(position).len()).map(role).collect();
        (0..operands.len()).map(|at| if dims(at).len() == result.len() { roles(at) } else { Vec::new() }).collect()
    };
    let batched = |minor: usize| aligned(&|dimension| dimension + minor < result.len());
    let mut reducer = None;
    let roles = match op {
        _ if op.is_elementwise() => batched(0),
        Op::Bitcast(_) => {
            vec![(0..dims(0).len()).map(|at| if at < result.len() { Kept(at) } else { Gathered }).collect()]
        }
        Op::Transpose(order) => {
            vec![placed(dims(0).len(), order.iter().enumerate().map(|(to, &from)| (from, Kept(to))))]
        }
        Op::Broadcast { mapping, .. } => {
            vec![
                dims(0)
                    .iter()
                    .zip(mapping)
                    .map(|(&size, &to)| if size == result[to] { Kept(to) } else { Gathered })
                    .collect(),
            ]
        }
        // A dimension's parts stay whole if as many elements lie around it as around a new one.
        Op::Reshape(_) => {
            let outer = |dims: &[usize], at: usize| dims[..at].iter().product::<usize>();
            let twin = |from| (0..result.len()).find(|&to| result[to] > 1 && outer(result, to) == outer(dims(0), from));
            vec![
                (0..dims(0).len())
                    .map(|from| twin(from).filter(|_| dims(0)[from] > 1).map_or(Gathered, Kept))
                    .collect(),
            ]
        }
        Op::Slice(_) | Op::DynamicSlice(_) => aligned(&|dimension| dims(0)[dimension] == result[dimension]),
        Op::DynamicUpdateSlice => aligned(&|dimension| dims(1)[dimension] == result[dimension]),
        Op::Pad(padding) => aligned(&|dimension| padding[dimension] == PadDimension::default()),
        Op::Reverse(reversed) => aligned(&|dimension| !reversed.contains(&dimension)),
        &(Op::Concatenate(along) | Op::Cumulative { dimension: along, .. } | Op::Sort { dimension: along, .. }) => {
            aligned(&|dimension| dimension != along)
        }
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => aligned(&|at| window[at].is_trivial()),
        Op::TopK(_) => batched(1),
        Op::Cholesky { .. } | Op::TriangularSolve(_) => batched(2),
        Op::Fft { lengths, .. } => batched(lengths.len()),
        Op::Reduce { dimensions, reducer: region } => {
            let element = computation.shape(operands[0]).element;
            // Each part starts from the init.
            let repeats =
                |op: &BinaryOp| op.is_idempotent(element) || *op == BinaryOp::Add && is_zero(computation, operands[1]);
            reducer = region.as_binary().filter(repeats);
            let kept = computation.shape(operands[0]).dimensions_except(&[dimensions]).into_iter().zip((0..).map(Kept));
            let reduced = dimensions.iter().filter(|_| reducer.is_some()).map(|&at| (at, Reduced(at)));
            vec![placed(dims(0).len(), kept.chain(reduced)); operands.len() / 2]
        }
        Op::Dot { dimensions, .. } => {
            reducer = Some(BinaryOp::Add);
            let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = &**dimensions;
            let mut free = (lhs_batch.len()..).map(Kept);
            let mut side = |position: usize, batch: &Dims, summed: &Dims| {
                let others = computation.shape(operands[position]).dimensions_except(&[batch, summed]);
                let named =
                    batch.iter().copied().zip((0..).map(Kept)).chain(summed.iter().copied().zip((0..).map(Reduced)));
                placed(dims(position).len(), named.chain(others.into_iter().zip(&mut free)))
            };
            vec![side(0, lhs_batch, lhs_contracting), side(1, rhs_batch, rhs_contracting)]
        }
        Op::Convolution(convolution) if convolution.batch_groups == 1 => {
            reducer = Some(BinaryOp::Add);
            let Convolution { input, filter, output, feature_groups, .. } = &**convolution;
            let [summed, made] = if *feature_groups == 1 { [Reduced(0), Kept(output.feature)] } else { [Gathered; 2] };
            let spatial = input.spatial.iter().zip(&output.spatial).map(|(&from, &to)| (from, Moved(to)));
            vec![
                placed(result.len(), spatial.chain([(input.batch, Kept(output.batch)), (input.feature, summed)])),
                placed(result.len(), [(filter.batch, made), (filter.feature, summed)]),
            ]
        }
        Op::Gather { dimensions, .. } => {
            let pairs = Pairs::of(dimensions, [dims(0), dims(1), result]);
            let kept = |pairs: Vec<(usize, usize)>| pairs.into_iter().map(|(own, window)| (own, Kept(window)));
            vec![placed(dims(0).len(), kept(pairs.operand)), placed(dims(1).len(), kept(pairs.indices))]
        }
        Op::Scatter { dimensions, combiner } if operands.len() == 3 => {
            reducer = combiner.as_binary().filter(|&op| op == BinaryOp::Add && is_zero(computation, operands[0]));
            let pairs = Pairs::of(dimensions, [dims(0), dims(1), dims(2)]);
            let role = |window: usize| match pairs.operand.iter().find(|pair| pair.1 == window) {
                Some(&(own, _)) => Kept(own),
                None if reducer.is_some() && !dimensions.window.contains(&window) => Reduced(window),
                None => Gathered,
            };
            let is_paired = |own: usize| pairs.operand.iter().any(|pair| pair.0 == own);
            vec![
                (0..result.len()).map(|own| if is_paired(own) { Kept(own) } else { Moved(own) }).collect(),
                placed(dims(1).len(), pairs.indices.iter().map(|&(own, window)| (own, role(window)))),
                (0..dims(2).len()).map(role).collect(),
            ]
        }
        _ => Vec::new(),
    };
    Rule { roles, reducer }
}

fn placed(rank: usize, known: impl IntoIterator<Item = (usize, Role)>) -> Vec<Role> {
    let mut roles = vec![Role::Gathered; rank];
    known.into_iter().for_each(|(dimension, role)| roles[dimension] = role);
    roles
}

/// The dimensions of a gather's or a scatter's operand and indices, each with that of the windows which runs beside it.
struct Pairs {
    operand: Vec<(usize, usize)>,
    indices: Vec<(usize, usize)>,
}

impl Pairs {
    fn of(dimensions: &IndexDimensions, [operand, indices, windows]: [&[usize]; 3]) -> Self {
        let IndexDimensions { window, collapsed, operand_batch, indices_batch, index_map, index_vector } = dimensions;
        let outside = (0..windows.len()).filter(|dimension| !window.contains(dimension));
        let indices: Vec<_> = (0..indices.len()).filter(|dimension| dimension != index_vector).zip(outside).collect();
        let beside = |index: &usize| indices.iter().find(|pair| pair.0 == *index).map(|pair| pair.1);
        let batch = operand_batch.iter().copied().zip(indices_batch.iter().filter_map(beside));
        let spanned = (0..operand.len()).filter(|own| !collapsed.contains(own) && !operand_batch.contains(own));
        let is_whole = |&(own, within): &(usize, usize)| operand[own] == windows[within] && !index_map.contains(&own);
        Self { operand: batch.chain(spanned.zip(window.iter().copied()).filter(is_whole)).collect(), indices }
    }
}

fn is_zero(computation: &Computation, mut x: Value) -> bool {
    while let Some(Instruction { op, operands, .. }) = computation.definition(x)
        && (matches!(op, Op::Broadcast { .. } | Op::Convert(_)) || super::partition::marker::is_constraint(op))
    {
        x = operands[0];
    }
    computation.constant(x).is_some_and(Tensor::has_only_zero_bits)
}

/// The op on tiles, for those that state sizes. `roles` and `first` are those of its first operand's tile.
pub(super) fn on_tiles(op: &Op, roles: &[Role], first: &[usize], result: &[usize]) -> Op {
    let mut op = op.clone();
    let kept = (0..roles.len()).filter(|&dimension| matches!(roles[dimension], Role::Kept(_)));
    match &mut op {
        Op::Broadcast { dims, .. } | Op::Reshape(dims) | Op::DynamicSlice(dims) => *dims = result.into(),
        Op::Slice(ranges) => kept.for_each(|at| ranges[at] = SliceDimension { start: 0, limit: first[at], stride: 1 }),
        Op::Gather { slice_sizes, .. } => kept.for_each(|at| slice_sizes[at] = slice_sizes[at].min(first[at])),
        _ => {}
    }
    op
}
