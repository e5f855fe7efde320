//! Random numbers.

use smallvec::smallvec;

use super::Site;
use crate::compose::{self, Generator};
use crate::{ElementType, Result, Shape, Tensor, Value, Values, unsupported};

impl Site<'_> {
    pub(super) fn random_bits(&self, shape: Shape) -> Result<Values> {
        let generator = match self.attributes.word("rng_algorithm", None)? {
            "THREE_FRY" => Generator::ThreeFry,
            "PHILOX" | "DEFAULT" => Generator::Philox,
            other => return Err(unsupported!("algorithm {other} is not supported")),
        };
        let (state, bits) = compose::random_bits(self.b, generator, self.operand(0)?, &shape)?;
        Ok(smallvec![state, bits])
    }

    /// There is no hidden state: each `rng` of a module has a stream of its own, the same in every run.
    pub(super) fn rng(&self) -> Result<Value> {
        let (b, [first, second, sizes]) = (self.b, self.operands()?);
        let stream = (self.scope.context.operation_count.get() as u64) << 32 | u64::from(self.operation.results.start);
        let state = b.constant(Tensor::vector(vec![stream, 0]))?;
        let shape = self.result_shape(sizes)?.with_element(ElementType::U64);
        let (_, bits) = compose::random_bits(b, Generator::ThreeFry, state, &shape)?;
        match self.attributes.word("rng_distribution", None)? {
            "UNIFORM" => compose::uniform(b, bits, first, second),
            "NORMAL" => compose::normal(b, bits, first, second),
            other => Err(unsupported!("distribution {other} is not supported")),
        }
    }
}
