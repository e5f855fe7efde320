//! The verifier. In a computation, and in every region within it:
//!
//! 1. Values are numbered densely: the parameters, then each instruction's results in order.
//! 2. Each value records the instruction that defines it.
//! 3. An operand is defined before its use, and every result of the computation is defined.
//! 4. Parameters are within the limits on shapes, and all other shapes are what inference gives.
//! 5. The summaries of effects and of nesting depth are true, and the depth is within its limit.
//!
//! The builder keeps all of these, so a breach is the fault of a pass.

use rustc_hash::FxHashSet;

use crate::{Computation, Error, ErrorKind, Instruction, Region, Result, Shape, ensure};

pub fn verify(computation: &Computation) -> Result<()> {
    check(computation, &mut FxHashSet::default()).map_err(|error| Error::new(ErrorKind::Internal, error))
}

fn check(computation: &Computation, checked: &mut FxHashSet<*const Computation>) -> Result<()> {
    let Computation { parameter_count, instructions, results, shapes, definitions, has_effects, depth } = computation;
    let count = parameter_count + instructions.iter().map(|instruction| instruction.results.len()).sum::<usize>();
    let recorded = [shapes.len(), parameter_count + definitions.len()];
    ensure!(recorded == [count; 2], "expected shapes and definitions of {count} values, found {recorded:?}");
    computation.parameter_shapes().iter().try_for_each(Shape::check_limits)?;

    let ops = || instructions.iter().map(|instruction| &instruction.op);
    let deepest = ops().map(|op| op.depth()).max().unwrap_or(0);
    ensure!(*depth == deepest && deepest <= Computation::MAX_DEPTH, "expected depth {deepest}, found {depth}");
    ensure!(*has_effects == ops().any(|op| op.has_effects()), "the summary of effects is wrong");

    let mut defined = *parameter_count;
    for (position, instruction) in instructions.iter().enumerate() {
        let place = |error: Error| error.at(format_args!("instruction {position} ({})", instruction.op.name()));
        check_instruction(computation, position, defined).map_err(place)?;
        for region in instruction.op.regions() {
            if checked.insert(Region::as_ptr(region)) {
                check(region, checked).map_err(place)?;
            }
        }
        defined += instruction.results.len();
    }
    for result in results {
        ensure!(result.index() < count, "the result {result} is not defined");
    }
    Ok(())
}

/// Checks the instruction at `position`, before which there are `defined` values.
fn check_instruction(computation: &Computation, position: usize, defined: usize) -> Result<()> {
    let Instruction { op, operands, results, .. } = &computation.instructions[position];
    for operand in operands {
        ensure!(operand.index() < defined, "{operand} is used before it is defined");
    }
    let shapes = computation.infer(op, operands)?;
    ensure!(shapes.len() == results.len(), "expected {} results, found {}", shapes.len(), results.len());
    for ((&result, expected), number) in results.iter().zip(&shapes).zip(defined..) {
        ensure!(result.index() == number, "expected the result %{number}, found {result}");
        ensure!(computation.position(result) == Some(position), "{result} records another definition");
        let found = computation.shape(result);
        ensure!(found == expected, "expected {result} to be {expected}, found {found}");
    }
    Ok(())
}
