//! Replacing the ops that read run-time sizes by static ones.

use rustc_hash::FxHashMap;

use super::Size;
use super::bounded::padding;
use crate::{Builder, Computation, Op, Region, Result, Tensor, Values, ensure};

/// The computation, still at its capacities, for one value of each symbol.
pub fn specialize(computation: &Computation, values: &[usize]) -> Result<Computation> {
    Specializer { values, regions: FxHashMap::default() }.computation(computation)
}

struct Specializer<'a> {
    values: &'a [usize],
    /// What became of each region so far, by address.
    regions: FxHashMap<*const Computation, Region>,
}

impl Specializer<'_> {
    fn size(&self, size: &Size) -> Result<i64> {
        for symbol in size.symbols() {
            let found = self.values.get(symbol.index as usize);
            ensure!(found.is_some_and(|&x| symbol.admits(x)), "expected a value for {symbol:#} in {:?}", self.values);
        }
        Ok(size.evaluate(self.values))
    }

    fn region(&mut self, region: &Region) -> Result<Region> {
        if let Some(known) = self.regions.get(&Region::as_ptr(region)) {
            return Ok(known.clone());
        }
        let specialized = Region::new(self.computation(region)?);
        self.regions.insert(Region::as_ptr(region), specialized.clone());
        Ok(specialized)
    }

    fn computation(&mut self, old: &Computation) -> Result<Computation> {
        let (b, mut copies) = Builder::new(old.parameter_shapes().iter().cloned())?;
        for instruction in old.instructions() {
            b.set_source(instruction.source.clone());
            let x: Values = instruction.operands.iter().map(|operand| copies[operand.index()]).collect();
            match &instruction.op {
                Op::Size(size) => copies.push(b.constant(Tensor::scalar(self.size(size)?))?),
                Op::Mask { dimension, length } => {
                    let dims = b.dims(x[0]);
                    let length = self.size(length)?.clamp(0, dims[*dimension] as i64);
                    let kept = b.slice_along(x[0], *dimension, 0..length as usize)?;
                    copies.push(b.pad(kept, x[1], &padding(&b.dims(kept), &dims))?);
                }
                op => {
                    let mut op = op.clone();
                    for region in op.regions_mut() {
                        *region = self.region(region)?;
                    }
                    copies.extend(b.push(op, &x)?);
                }
            }
        }
        b.finish(old.results().iter().map(|result| copies[result.index()]))
    }
}
