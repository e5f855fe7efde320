//! Expansions that replace one instruction by others, and keep its types.

use rustc_hash::FxHashMap;

use crate::{Builder, Computation, ElementType, Instruction, Op, Region, Result, Value, Values};

pub(super) struct Rule {
    /// Takes the op, and the element types of its first operand and first result.
    pub applies: fn(&Op, ElementType, ElementType) -> bool,
    pub expand: fn(&Builder, &Op, &[Value]) -> Result<Value>,
}

/// The first of the rules that applies to an instruction.
pub(super) fn find<'r>(rules: &'r [Rule], computation: &Computation, instruction: &Instruction) -> Option<&'r Rule> {
    let element = |values: &Values| values.first().map(|&value| computation.shape(value).element);
    let (operand, result) = (element(&instruction.operands)?, element(&instruction.results)?);
    rules.iter().find(|rule| (rule.applies)(&instruction.op, operand, result))
}

/// Applies the rules once to every instruction, in regions too. Gives `None` if none applies.
pub(super) fn apply(computation: &Computation, rules: &[Rule]) -> Result<Option<Computation>> {
    Expander { rules, regions: FxHashMap::default() }.computation(computation)
}

struct Expander<'a> {
    rules: &'a [Rule],
    /// What became of each region so far, by address.
    regions: FxHashMap<*const Computation, Option<Region>>,
}

impl Expander<'_> {
    fn region(&mut self, region: &Region) -> Result<Option<Region>> {
        if let Some(known) = self.regions.get(&Region::as_ptr(region)) {
            return Ok(known.clone());
        }
        let expanded = self.computation(region)?.map(Region::new);
        self.regions.insert(Region::as_ptr(region), expanded.clone());
        Ok(expanded)
    }

    fn computation(&mut self, old: &Computation) -> Result<Option<Computation>> {
        let mut changes = false;
        for instruction in old.instructions() {
            changes |= find(self.rules, old, instruction).is_some();
            for region in instruction.op.regions() {
                changes |= self.region(region)?.is_some();
            }
        }
        if !changes {
            return Ok(None);
        }
        let (b, mut values) = Builder::new(old.parameter_shapes().iter().cloned())?;
        for instruction in old.instructions() {
            b.set_source(instruction.source.clone());
            let operands: Values = instruction.operands.iter().map(|operand| values[operand.index()]).collect();
            let mut op = instruction.op.clone();
            for region in op.regions_mut() {
                *region = self.region(region)?.unwrap_or_else(|| region.clone());
            }
            match find(self.rules, old, instruction) {
                Some(rule) => values.push((rule.expand)(&b, &op, &operands)?),
                None => values.extend(b.push(op, &operands)?),
            }
        }
        b.finish(old.results().iter().map(|result| values[result.index()])).map(Some)
    }
}
