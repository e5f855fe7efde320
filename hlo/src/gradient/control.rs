//! Rules of calls, branches and loops. Each runs its region again, so that nothing within one has to be kept.

use super::activity::Activity;
use super::{Backward, Cotangents, trips};
use crate::*;

/// Running a region again must not show. A failed check of indices has already ended the run.
fn check_repeatable(b: &Builder, region: &Region) -> Result<()> {
    b.tape_of(region)?;
    let calls = region.nested().flat_map(Computation::instructions);
    for Instruction { op, .. } in calls {
        if let Op::CustomCall(call) = op
            && call.has_effects
            && call.target != bounds::TARGET
        {
            return Err(unsupported!("a region that calls `{}` for its effects has none", call.target));
        }
    }
    Ok(())
}

pub(super) fn call(cx: &Backward, callee: &Region) -> Result<Cotangents> {
    check_repeatable(cx, callee)?;
    cx.through(|arguments| cx.inline(callee, arguments))
}

fn chosen(values: &[Value], flags: &[bool]) -> Vec<Value> {
    values.iter().zip(flags).filter_map(|(&value, &flag)| flag.then_some(value)).collect()
}

/// Undoes [`chosen`].
fn placed(values: &[Value], flags: &[bool]) -> Cotangents {
    let mut values = values.iter().copied();
    flags.iter().map(|&flag| if flag { values.next() } else { None }).collect()
}

/// The region from the arguments of `forward` and the cotangents of its results, to those of the wanted arguments.
fn pulled_back(
    b: &Builder,
    forward: &Region,
    arguments: &[Value],
    is_fixed: &[bool],
    wanted: &[bool],
    cotangents: &[Option<Value>],
) -> Result<Region> {
    check_repeatable(b, forward)?;
    let given: Vec<bool> = cotangents.iter().map(Option::is_some).collect();
    // An inner loop's limit may be among them.
    let known =
        |(&x, &is_fixed): (&Value, &bool)| b.contents(x, false).filter(|_| is_fixed && b.element(x).is_integer());
    let known: Vec<_> = arguments.iter().zip(is_fixed).map(known).collect();
    let operands: Vec<Value> = arguments.iter().chain(cotangents.iter().flatten()).copied().collect();
    b.region_like(&operands, |b, parameters| {
        let (arguments, cotangents) = parameters.split_at(arguments.len());
        let restate = |(&x, known): (&Value, &Option<Vec<Size>>)| {
            known.as_ref().map_or(Ok(x), |known| b.tensor_of_sizes(b.element(x), &b.dims(x), known))
        };
        let arguments = arguments.iter().zip(&known).map(restate).collect::<Result<Vec<_>>>()?;
        let seeded = |x: &[Value]| Ok(b.inline(forward, x)?.into_iter().zip(placed(cotangents, &given)).collect());
        let handed = b.pull_back(&arguments, wanted, seeded)?;
        (0..arguments.len())
            .filter(|&at| wanted[at])
            .map(|at| b.or_zeros(handed[at], arguments[at]))
            .collect::<Result<Vec<_>>>()
    })
}

pub(super) fn case(cx: &Backward, branches: &[Region]) -> Result<Cotangents> {
    let (arguments, wanted) = (&cx.inputs[1..], &cx.wanted[1..]);
    let back = |branch| pulled_back(cx, branch, arguments, &vec![true; arguments.len()], wanted, cx.cotangents);
    let operands: Vec<Value> = arguments.iter().chain(cx.cotangents.iter().flatten()).copied().collect();
    Ok(placed(&cx.case(cx.inputs[0], branches.iter().map(back).collect::<Result<_>>()?, &operands)?, cx.wanted))
}

/// A first loop runs forward again, and keeps on a stack each pass's state. A second one takes those from the last to
/// the first, and pulls the cotangents back through the body.
pub(super) fn while_loop(cx: &Backward, condition: &Region, body: &Region) -> Result<Cotangents> {
    check_repeatable(cx, condition)?;
    let state = cx.inputs;
    let most = trips::bound(cx, condition, body, state)?;
    if cx.are_equal(&most, 0) {
        return Ok(cx.cotangents.to_vec());
    }
    let varies = varying_state(cx, body)?;
    let last = (0..state.len()).filter(|&at| varies[at]).map(|at| cx.cotangent(at)).collect::<Result<Vec<_>>>()?;
    let is_fixed = passes::unchanged_state(body);
    let step_back = pulled_back(cx, body, state, &is_fixed, &varies, &placed(&last, &varies))?;

    // Only what the rules read is kept. An output that the loop fills row by row would otherwise take quadratic room.
    let reads = passes::optimize(&step_back)?.use_counts();
    let is_kept: Vec<bool> = (0..state.len()).map(|at| reads[at] > 0 && !is_fixed[at]).collect();
    let (trips, stacks) = run_keeping(cx, [condition, body], &is_kept, &most)?;

    let operands = [&[cx.size(0)?, trips], &last[..], &stacks, &chosen(state, &is_fixed)].concat();
    let has_more = cx.region_like(&operands, |b, x| Ok([b.and(b.lt(x[0], x[1])?, b.lt(x[0], b.size(&most)?)?)?]))?;
    let back = cx.region_like(&operands, |b, x| {
        let (cotangents, rest) = x[2..].split_at(last.len());
        let (stacks, fixed) = rest.split_at(stacks.len());
        let row = (b.term(x[1]) - x[0] - 1).value()?;
        let (stacks, fixed) = (placed(stacks, &is_kept), placed(fixed, &is_fixed));
        let part = |at: usize| match (stacks[at], fixed[at]) {
            (Some(stack), _) => read_row(b, stack, row),
            (_, Some(fixed)) => Ok(fixed),
            _ => b.broadcast_sized(b.scalar(cx.element(state[at]), 0)?, &cx.sizes(state[at]), &[]),
        };
        let arguments = (0..state.len()).map(part).collect::<Result<Vec<_>>>()?;
        let earlier = b.push(Op::Call(step_back.clone()), &[&arguments, cotangents].concat())?;
        Ok([&[(b.term(x[0]) + 1).value()?, x[1]], &earlier[..], rest].concat())
    })?;
    Ok(placed(&cx.while_loop(&operands, has_more, back)?[2..], &varies))
}

/// The parts of the state that vary after any number of passes.
fn varying_state(cx: &Backward, body: &Region) -> Result<Vec<bool>> {
    let tape = cx.tape_of(body)?;
    let mut varies = cx.wanted.to_vec();
    loop {
        let activity = Activity::of(&tape.steps, chosen(&tape.parameters, &varies), &|x| body.shape(x).element);
        let next: Vec<bool> =
            tape.results.iter().zip(&varies).map(|(&x, &varied)| varied || activity.varies(x)).collect();
        if next == varies {
            return Ok(varies);
        }
        varies = next;
    }
}

/// Runs the loop. It gives the number of passes, and for each part that is kept, its value before each.
fn run_keeping(
    cx: &Backward,
    [condition, body]: [&Region; 2],
    is_kept: &[bool],
    most: &Size,
) -> Result<(Value, Vec<Value>)> {
    let count = cx.inputs.len();
    let mut operands = [&[cx.size(0)?], cx.inputs].concat();
    for part in chosen(cx.inputs, is_kept) {
        let sizes: Sizes = [most.clone()].into_iter().chain(cx.sizes(part)).collect();
        let stack = cx.broadcast_sized(cx.scalar(cx.element(part), 0)?, &sizes, &[]);
        operands.push(stack.map_err(|error| error.at(format_args!("keeping the state of up to {most} passes")))?);
    }
    let goes_on = cx.region_like(&operands, |b, x| b.inline(condition, &x[1..=count]))?;
    let pass = cx.region_like(&operands, |b, x| {
        let (state, stacks) = x[1..].split_at(count);
        let mut next = [&[(b.term(x[0]) + 1).value()?], &b.inline(body, state)?[..]].concat();
        for (&stack, part) in stacks.iter().zip(chosen(state, is_kept)) {
            let row = b.broadcast_sized(part, &row_sizes(b, stack), &(1..b.rank(stack)).collect::<Dims>())?;
            next.push(b.dynamic_update_slice(stack, row, &row_starts(b, stack, x[0])?)?);
        }
        Ok(next)
    })?;
    let results = cx.while_loop(&operands, goes_on, pass)?;
    Ok((results[0], results[1 + count..].to_vec()))
}

fn row_sizes(b: &Builder, stack: Value) -> Sizes {
    [Size::ONE].into_iter().chain(b.sizes(stack).into_iter().skip(1)).collect()
}

fn row_starts(b: &Builder, stack: Value, row: Value) -> Result<Vec<Value>> {
    Ok([vec![row], vec![b.size(0)?; b.rank(stack) - 1]].concat())
}

fn read_row(b: &Builder, stack: Value, row: Value) -> Result<Value> {
    let sizes = row_sizes(b, stack);
    b.reshape_sized(b.dynamic_slice_sized(stack, &row_starts(b, stack, row)?, &sizes)?, &sizes[1..])
}
