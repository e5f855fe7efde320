//! How large a function is once its calls are inlined. A short file can call for an exponential amount.

use rustc_hash::FxHashMap;

use crate::error::check_limit;
use crate::stablehlo::Module;
use crate::stablehlo::ir::{Function, Operation, Region};
use crate::stablehlo::nesting::check_depth;
use crate::{Computation, Result, unsupported};

pub(super) fn check(module: &Module, function: &Function) -> Result<()> {
    let size = Sizes { module, known: FxHashMap::default() }.function(function, 1)?;
    check_limit("operations once calls are inlined", size, Computation::MAX_INSTRUCTIONS)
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
        check_depth(depth)?;
        let mut size = function.signature_size(region) / Computation::VALUES_PER_OP;
        for operation in &region.operations {
            let values = function.size_of(operation.operands.iter().copied().chain(operation.results.clone()));
            size = size.saturating_add(1 + values / Computation::VALUES_PER_OP);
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
        ("custom_call", attributes) => attributes.get("called_computations")?.list()?.first()?.word(),
        _ => None,
    }
}
