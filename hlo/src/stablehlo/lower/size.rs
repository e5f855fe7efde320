//! How large a function is once its calls are inlined. A short file can call for an exponential amount.

use rustc_hash::FxHashMap;

use crate::stablehlo::Module;
use crate::stablehlo::attribute::Attribute;
use crate::stablehlo::ir::{Function, MAX_NESTING, Operation, Region, over_limit, too_deep};
use crate::{Computation, Result, unsupported};

/// An op counts once more for each so many tensors that it takes or gives.
const TENSORS_PER_OP: usize = 8;

pub(super) fn check(module: &Module, function: &Function) -> Result<()> {
    if (Sizes { module, known: FxHashMap::default() }).function(function, 0)? > Computation::MAX_INSTRUCTIONS {
        return Err(over_limit(format_args!("{} operations once calls are inlined", Computation::MAX_INSTRUCTIONS)));
    }
    Ok(())
}

struct Sizes<'m> {
    module: &'m Module,
    /// `None` while a function is being measured.
    known: FxHashMap<&'m str, Option<usize>>,
}

impl<'m> Sizes<'m> {
    fn function(&mut self, function: &'m Function, depth: usize) -> Result<usize> {
        if let Some(known) = self.known.get(&*function.name) {
            return known.ok_or_else(|| unsupported!("@{} calls itself, which is not supported", function.name));
        }
        self.known.insert(&function.name, None);
        let size = self.region(function, &function.body, depth)?;
        self.known.insert(&function.name, Some(size));
        Ok(size)
    }

    fn region(&mut self, function: &'m Function, region: &'m Region, depth: usize) -> Result<usize> {
        if depth == MAX_NESTING {
            return Err(too_deep());
        }
        let mut size = 0_usize;
        for operation in &region.operations {
            let ids = operation.operands.iter().copied().chain(operation.results.clone());
            let tensors: usize = ids.map(|id| function.type_of(id).tensor_count()).sum();
            size = size.saturating_add(1 + tensors / TENSORS_PER_OP);
            for region in &operation.regions {
                size = size.saturating_add(self.region(function, region, depth + 1)?);
            }
            if let Some(callee) = callee(operation).and_then(|name| self.module.function(name).ok()) {
                size = size.saturating_add(self.function(callee, depth + 1)?);
            }
        }
        Ok(size)
    }
}

/// The function that an op names.
pub(super) fn callee(operation: &Operation) -> Option<&str> {
    match (&*operation.name, &operation.attributes) {
        ("call", attributes) => attributes.get("callee")?.word(),
        ("composite", attributes) => attributes.get("decomposition")?.word(),
        ("custom_call", attributes) if let Attribute::List(names) = attributes.get("called_computations")? => {
            names.first()?.word()
        }
        _ => None,
    }
}
