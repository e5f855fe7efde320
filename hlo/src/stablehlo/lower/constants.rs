//! Constants and iotas.

use super::Site;
use crate::stablehlo::attribute::Dense;
use crate::{Result, Size, Value};

impl Site<'_> {
    pub(super) fn dense(&self, dense: &Dense) -> Result<Value> {
        let data = self.b.constant(dense.data.clone())?;
        if dense.data.dims().is_empty() { self.b.broadcast(data, &dense.shape.dims, &[]) } else { Ok(data) }
    }

    pub(super) fn constant(&self) -> Result<Value> {
        let dense = self.attributes.dense("value")?;
        self.test_input(dense)?.map_or_else(|| self.dense(dense), Ok)
    }

    pub(super) fn iota(&self, sizes: &[Size]) -> Result<Value> {
        self.b.iota_sized(self.result_element()?, sizes, self.attributes.size("iota_dimension", None)?)
    }
}
