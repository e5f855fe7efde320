//! The last changes to HLO: those that depend on the target, or on which parameters are weights.

mod pack;
mod reductions;
mod scales;
mod weights;

use luffer_hlo::passes::{PASSES, Pipeline, optimize};
use luffer_hlo::{Builder, Computation, Instruction, Op, Region, Result, Value, Values, expand};

use crate::{Argument, Options, Target};

/// What code is generated for, and what to pass as each of its parameters.
pub fn rewrite(computation: &Computation, options: &Options) -> Result<(Computation, Vec<Argument>)> {
    let mut current = optimize(computation)?;
    if let Some(folded) = scales::fold(&current, &options.weights)? {
        current = folded;
    }
    if expand::is_needed(&current) {
        // These two would undo expansions: give convolutions their reversals and holes back, and compute on views.
        let passes = PASSES.iter().map(|pass| pass.name).filter(|name| !["contractions", "conversions"].contains(name));
        current = Pipeline::only(passes)?.run(&expand::expand(&current)?)?.computation;
    }
    if let Some(shaped) = shape_folds(&current, &options.weights, options.target)? {
        current = shaped;
    }
    weights::separate(current, &options.weights)
}

/// Gives products and reductions the forms that run fastest. `None` if there are none.
fn shape_folds(old: &Computation, weights: &[usize], target: Target) -> Result<Option<Computation>> {
    let may_change = |instruction: &Instruction| match instruction.op {
        Op::Dot { .. } | Op::Convolution(_) | Op::While { .. } | Op::Case(_) => true,
        _ => reductions::parts(old, instruction).is_some(),
    };
    if !old.instructions().iter().any(may_change) {
        return Ok(None);
    }
    let fixed = weights::masses(old, weights);
    let (b, mut values) = Builder::new(old.parameter_shapes().iter().cloned())?;
    for instruction in old.instructions() {
        b.set_source(instruction.source.clone());
        let operands: Values = instruction.operands.iter().map(|operand| values[operand.index()]).collect();
        let is_weight = |value: Value| fixed[value.index()].is_some_and(|mass| mass > 0);
        let packer = || pack::Packer { b: &b, target, is_free: is_weight(instruction.operands[1]) };
        let mut op = instruction.op.clone();
        match &op {
            Op::Dot { dimensions, element } => {
                values.push(packer().dot(dimensions, *element, operands[0], operands[1])?)
            }
            Op::Convolution(convolution) => values.push(packer().convolution(convolution, operands[0], operands[1])?),
            Op::While { .. } | Op::Case(_) => {
                for region in op.regions_mut() {
                    *region = shape_folds(region, &[], target)?.map_or_else(|| region.clone(), Region::new);
                }
                values.extend(b.push(op, &operands)?);
            }
            _ => match reductions::parts(old, instruction) {
                Some(parts) => values.push(reductions::split(&b, &op, &operands, parts)?),
                None => values.extend(b.push(op, &operands)?),
            },
        }
    }
    b.finish(old.results().iter().map(|result| values[result.index()])).map(Some)
}
