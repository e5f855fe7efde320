//! Makes a failing program smaller, one edit at a time, for as long as it still fails.

use luffer_hlo::passes::Pipeline;
use luffer_hlo::{Builder, Computation, Instruction, Op, Region, Result, Source, Tensor, Value, Values};

use crate::oracle::Oracle;
use crate::program::{Role, pruned, replay};

/// Says whether an edited program is kept, which ends the search.
type Accept<'a> = &'a mut dyn FnMut(Result<Computation>) -> bool;

pub fn shrink(mut program: Computation, oracle: &Oracle, mut fails: impl FnMut(&Computation) -> bool) -> Computation {
    // Edits that failed once are likely to fail again, so each round takes up where the last one stopped.
    let mut skipped = 0;
    loop {
        let mut smaller = None;
        let mut tried = 0;
        let limit = size(&program);
        edit_program(&program, oracle, &mut |edited| {
            let Some(edited) = edited.and_then(|edited| pruned(&edited)).ok().filter(|edited| size(edited) < limit)
            else {
                return false;
            };
            tried += 1;
            smaller = (tried > skipped && fails(&edited)).then_some(edited);
            smaller.is_some()
        });
        match smaller {
            Some(smaller) => (program, skipped) = (smaller, tried - 1),
            None if skipped > 0 => skipped = 0,
            None => return program,
        }
    }
}

fn size(computation: &Computation) -> usize {
    let weigh = |instruction: &Instruction| match (&instruction.op, Role::of(instruction)) {
        (Op::Constant(_), Role::Argument) => 1,
        (Op::Constant(_), _) => 2,
        (op, _) => 3 + instruction.operands.len() + op.regions().into_iter().map(|region| size(region)).sum::<usize>(),
    };
    computation.results().len() + computation.instructions().iter().map(weigh).sum::<usize>()
}

fn edit_program(program: &Computation, oracle: &Oracle, accept: Accept) -> bool {
    let returning = |results: &[Value]| {
        let (b, _) = Builder::new([])?;
        // Nothing is replaced, so values keep their numbers.
        replay(&b, program, &[], |_, _, _| None)?;
        b.finish(results.iter().copied())
    };
    let results = program.results();
    let values = oracle.values(program, Vec::new()).unwrap_or_default();
    let as_arguments = |position| {
        replaced(program, position, |b, instruction, _| {
            let argument = |result: &Value| Role::Argument.introduce(b, values[result.index()].center.clone());
            instruction.results.iter().map(argument).collect()
        })
    };
    let without_dead_state = || Ok(Pipeline::only(["dce"])?.run(program)?.computation);
    program.values().filter(|&value| program.constant(value).is_none()).any(|value| accept(returning(&[value])))
        || (0..results.len()).any(|dropped| accept(returning(&[&results[..dropped], &results[dropped + 1..]].concat())))
        || !values.is_empty() && (0..program.instructions().len()).rev().any(|position| accept(as_arguments(position)))
        || accept(without_dead_state())
        || edit_region(program, accept)
}

/// The edits that keep a computation's signature.
fn edit_region(region: &Computation, accept: Accept) -> bool {
    region.instructions().iter().enumerate().rev().any(|(position, Instruction { op, operands, results, .. })| {
        let is_like_result =
            |&operand: &usize| results.len() == 1 && region.shape(operands[operand]) == region.shape(results[0]);
        let bypassed = |operand: usize| replaced(region, position, |_, _, x| Ok(x[operand..=operand].into()));
        let ones = |b: &Builder, _: &Instruction, _: &[Value]| {
            let one = |shape: &luffer_hlo::Shape| {
                b.broadcast(b.constant(Tensor::scalar(1).convert(shape.element)?)?, &shape.dims, &[])
            };
            results.iter().map(|&result| one(region.shape(result))).collect()
        };
        if (0..operands.len()).filter(is_like_result).any(|operand| accept(bypassed(operand)))
            || accept(replaced(region, position, ones))
        {
            return true;
        }
        // Scalar regions stay as they are, since the oracle relies on their being associative.
        let bodies =
            if matches!(op, Op::While { .. } | Op::Case(_) | Op::Call(_)) { op.regions() } else { Default::default() };
        bodies.into_iter().enumerate().any(|(index, body)| {
            let is_condition = index == 0 && matches!(op, Op::While { .. });
            let inlined =
                |b: &Builder, _: &Instruction, x: &[Value]| b.inline(body, &x[x.len() - body.parameters().len()..]);
            !is_condition && accept(replaced(region, position, inlined))
                || edit_region(body, &mut |edited| {
                    accept(replaced(region, position, |b, _, x| {
                        let mut op = op.clone();
                        *op.regions_mut()[index] = Region::new(pruned(&edited.clone()?)?);
                        b.push(op, x)
                    }))
                })
        })
    })
}

/// The computation with what `build` makes in place of one instruction.
fn replaced(
    computation: &Computation,
    position: usize,
    build: impl Fn(&Builder, &Instruction, &[Value]) -> Result<Values>,
) -> Result<Computation> {
    let (b, parameters) = Builder::new(computation.parameter_shapes().to_vec())?;
    let results = replay(&b, computation, &parameters, |at, instruction, operands| {
        (at == position).then(|| {
            b.set_source(Source::default());
            build(&b, instruction, operands)
        })
    })?;
    b.finish(results)
}

#[cfg(test)]
mod tests {
    use luffer_hlo::eval::Plain;

    use super::*;

    #[test]
    fn only_the_culprit_is_left() {
        let is_dot = |instruction: &Instruction| matches!(instruction.op, Op::Dot { .. });
        let has_dot = |program: &Computation| program.instructions().iter().any(is_dot);
        let mut programs = (0..).map(|seed| crate::generate::generate(seed, false).unwrap());
        let program = programs.find(|program| has_dot(program) && program.instructions().len() > 15).unwrap();
        assert!(shrink(program, &Oracle(&Plain), has_dot).instructions().len() <= 3);
    }
}
