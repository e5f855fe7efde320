//! Turning constants into parameters, which puts them out of the compiler's sight.

use crate::{Builder, Computation, Instruction, Result, Tensor, Value, Values};

impl Computation {
    /// Each value that `given` has a tensor for becomes a parameter after the others. Also gives those tensors.
    #[doc(hidden)]
    pub fn lift<'a>(&self, given: impl Fn(Value) -> Option<&'a Tensor>) -> Result<(Self, Vec<Tensor>)> {
        let lifted = |step: &Instruction| if let [result] = step.results[..] { given(result) } else { None };
        let tensors: Vec<_> = self.instructions().iter().filter_map(lifted).cloned().collect();
        let (b, mut copies) =
            Builder::new(self.parameter_shapes().iter().chain(tensors.iter().map(Tensor::shape)).cloned())?;
        let mut added = copies.split_off(self.parameter_count).into_iter();
        for step in self.instructions() {
            if lifted(step).is_some() {
                copies.extend(added.next());
            } else {
                let operands: Values = step.operands.iter().map(|operand| copies[operand.index()]).collect();
                b.set_source(step.source.clone());
                copies.extend(b.push(step.op.clone(), &operands)?);
            }
        }
        Ok((b.finish(self.results().iter().map(|result| copies[result.index()]))?, tensors))
    }
}
