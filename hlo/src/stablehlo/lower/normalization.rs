//! Batch normalisation.

use smallvec::smallvec;

use super::Site;
use crate::{Result, Value, Values, ensure};

impl Site<'_> {
    pub(super) fn batch_norm(&self, name: &str) -> Result<Values> {
        let (b, x, scale) = (self.b, self.operand(0)?, self.operand(1)?);
        let (shape, feature) = (b.shape(x), self.attributes.size("feature_index", None)?);
        ensure!(feature < shape.rank(), "expected a feature index below rank {}, found {feature}", shape.rank());
        let others = shape.dimensions_except(&[&[feature]]);
        let count = b.scalar(shape.element, shape.sizes(&others).iter().product::<usize>() as u64)?;
        let epsilon = b.scalar(shape.element, self.attributes.float("epsilon", None)?)?;
        let spread = |per_feature: Value| b.broadcast(per_feature, &shape.dims, &[feature]);
        let mean_of = |x: Value| b.div(b.sum(x, &others)?, count);
        let deviation = |variance: Value| b.sqrt(b.add(variance, epsilon)?);
        let normalize = |centered: Value, variance: Value| b.div(centered, spread(deviation(variance)?)?);
        let affine = |normal: Value, offset: Value| b.add(b.mul(spread(scale)?, normal)?, spread(offset)?);

        match name {
            "batch_norm_inference" => {
                let [_, _, offset, mean, variance] = self.operands()?;
                Ok(smallvec![affine(normalize(b.sub(x, spread(mean)?)?, variance)?, offset)?])
            }
            "batch_norm_training" => {
                let ([_, _, offset], mean) = (self.operands()?, mean_of(x)?);
                let centered = b.sub(x, spread(mean)?)?;
                let variance = mean_of(b.mul(centered, centered)?)?;
                Ok(smallvec![affine(normalize(centered, variance)?, offset)?, mean, variance])
            }
            _ => {
                let [_, _, mean, variance, gradient] = self.operands()?;
                let normal = normalize(b.sub(x, spread(mean)?)?, variance)?;
                let (of_scale, of_offset) = (b.sum(b.mul(gradient, normal)?, &others)?, b.sum(gradient, &others)?);
                let through_statistics =
                    b.add(spread(b.div(of_offset, count)?)?, b.mul(normal, spread(b.div(of_scale, count)?)?)?)?;
                let of_x = b.mul(spread(b.div(scale, deviation(variance)?)?)?, b.sub(gradient, through_statistics)?)?;
                Ok(smallvec![of_x, of_scale, of_offset])
            }
        }
    }
}
