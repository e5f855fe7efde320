//! Ops that move elements without reading them, and so treat quantized tensors as their storage.

use smallvec::SmallVec;

use super::Site;
use crate::size::fixed;
use crate::stablehlo::attribute::sizes;
use crate::{
    BinaryOp, Dims, IndexDimensions, Op, PadDimension, Result, Size, SliceDimension, Value, ensure, invalid,
    unsupported,
};

const GATHER_FIELDS: [&str; 5] =
    ["offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims", "start_index_map"];

impl Site<'_> {
    pub(super) fn movement(&self, name: &str) -> Result<Option<Value>> {
        let (b, attributes) = (self.b, self.attributes);
        let only = || self.operands().map(|[operand]| operand);
        let declared = || self.result_type(0)?.static_shape();
        let result = match name {
            "broadcast_in_dim" => b.broadcast(only()?, &declared()?.dims, &attributes.sizes("broadcast_dimensions")?),
            "reshape" => b.reshape(only()?, &declared()?.dims),
            "transpose" => b.transpose(only()?, &attributes.sizes("permutation")?),
            "reverse" => b.reverse(only()?, &attributes.sizes("dimensions")?),
            "concatenate" => b.concatenate(self.operands, attributes.size("dimension", None)?),
            "bitcast_convert" => b.bitcast(only()?, self.result_type(0)?.element),
            "slice" => {
                let [starts, limits, strides] =
                    ["start_indices", "limit_indices", "strides"].map(|name| attributes.sizes(name));
                self.slice(only()?, [&starts?, &limits?, &strides?])
            }
            "pad" => {
                let lists = ["edge_padding_low", "edge_padding_high", "interior_padding"];
                let [low, high, interior] = lists.map(|name| attributes.integers(name));
                self.pad(self.operands()?, [&low?, &high?, &interior?])
            }
            "dynamic_slice" => b.apply(Op::DynamicSlice(attributes.sizes("slice_sizes")?), self.operands),
            "dynamic_update_slice" => b.apply(Op::DynamicUpdateSlice, self.operands),
            "gather" => self.gather(self.operands()?, &fixed(&attributes.sizes("slice_sizes")?)),
            "broadcast" => {
                let leading = attributes.sizes("broadcast_sizes")?;
                let dims = b.sizes(only()?);
                let mapping: Dims = (leading.len()..leading.len() + dims.len()).collect();
                b.broadcast_sized(only()?, &[&fixed(&leading)[..], &dims].concat(), &mapping)
            }
            "get_dimension_size" => {
                let dimension = attributes.size("dimension", None)?;
                let x = only()?;
                let size = b.sizes(x).get(dimension).filter(|size| i32::try_from(size.capacity()).is_ok()).cloned();
                let size =
                    size.ok_or_else(|| invalid!("{} has no dimension {dimension} whose size fits i32", b.shape(x)))?;
                b.tensor_of_sizes(crate::ElementType::I32, &[], &[size])
            }
            _ if name.contains("dynamic_") => return self.symbolic_movement(name),
            _ => return Ok(None),
        };
        result.map(Some)
    }

    /// The forms that take their sizes as operands.
    fn symbolic_movement(&self, name: &str) -> Result<Option<Value>> {
        let (b, attributes) = (self.b, self.attributes);
        let result = match name {
            "dynamic_broadcast_in_dim" => self.operands().and_then(|[x, sizes]| {
                b.broadcast_sized(x, &self.result_sizes(sizes)?, &attributes.sizes("broadcast_dimensions")?)
            }),
            "dynamic_reshape" => self.operands().and_then(|[x, sizes]| b.reshape_sized(x, &self.result_sizes(sizes)?)),
            "dynamic_gather" => {
                self.operands().and_then(|[x, indices, sizes]| self.gather([x, indices], &self.size_list(sizes)?))
            }
            "dynamic_pad" => self.operands().and_then(|[x, filler, low, high, interior]| {
                let interior = self.integers(interior)?;
                if self.symbolic(low).or(self.symbolic(high)).is_none() {
                    return self.pad([x, filler], [&self.integers(low)?, &self.integers(high)?, &interior]);
                }
                let none = vec![0; interior.len()];
                let mut amounts = self.size_list(low)?.into_iter().zip(self.size_list(high)?).enumerate();
                let spread = self.pad([x, filler], [&none, &none, &interior])?;
                amounts.try_fold(spread, |x, (dimension, (low, high))| b.pad_sized(x, filler, dimension, low, high))
            }),
            "real_dynamic_slice" => self.real_dynamic_slice(),
            _ => return Ok(None),
        };
        result.map(Some)
    }

    fn slice(&self, x: Value, [starts, limits, strides]: [&[usize]; 3]) -> Result<Value> {
        ensure!(
            starts.len() == limits.len() && starts.len() == strides.len(),
            "expected starts, limits and strides of one length, found {starts:?}, {limits:?} and {strides:?}"
        );
        let ranges =
            (0..starts.len()).map(|d| SliceDimension { start: starts[d], limit: limits[d], stride: strides[d] });
        self.b.slice(x, &ranges.collect::<SmallVec<[_; 4]>>())
    }

    fn pad(&self, [x, filler]: [Value; 2], [low, high, interior]: [&[i64]; 3]) -> Result<Value> {
        ensure!(
            low.len() == high.len() && low.len() == interior.len(),
            "expected low, high and interior padding of one length, found {low:?}, {high:?} and {interior:?}"
        );
        let interior = sizes("interior_padding", interior)?;
        let padding = (0..low.len()).map(|d| PadDimension { low: low[d], high: high[d], interior: interior[d] });
        self.b.pad(x, filler, &padding.collect::<SmallVec<[_; 4]>>())
    }

    /// The starts may depend on data, if the limits are the starts plus known sizes.
    fn real_dynamic_slice(&self) -> Result<Value> {
        let (b, [x, starts, limits, strides]) = (self.b, self.operands()?);
        let strides = self.sizes(strides)?;
        if self.symbolic(starts).is_some() || self.known_integers(starts)?.is_some() {
            return self.sized_slice(x, [&self.size_list(starts)?, &self.size_list(limits)?], &strides);
        }
        let sum = b.so_far().definition(limits).filter(|step| step.op == Op::Binary(BinaryOp::Add)).cloned();
        let sizes = match sum.as_ref().map(|sum| &sum.operands[..]) {
            Some(&[first, second]) if first == starts || second == starts => {
                self.size_list(if first == starts { second } else { first })?
            }
            _ => return Err(unsupported!("shapes that depend on data are not supported")),
        };
        let starts = (0..sizes.len()).map(|d| b.reshape(b.slice_along(starts, 0, d..d + 1)?, &[]));
        let dense = b.dynamic_slice_sized(x, &starts.collect::<Result<Vec<_>>>()?, &sizes)?;
        self.sized_slice(dense, [&vec![Size::ZERO; sizes.len()], &sizes], &strides)
    }

    fn sized_slice(&self, x: Value, [starts, limits]: [&[Size]; 2], strides: &[usize]) -> Result<Value> {
        let b = self.b;
        let is_complete = [starts.len(), limits.len(), strides.len()] == [b.rank(x); 3];
        ensure!(
            is_complete,
            "expected starts, limits and strides of one length, found {starts:?}, {limits:?} and {strides:?}"
        );
        (0..starts.len()).try_fold(x, |x, d| {
            let start = &starts[d];
            let limit = &limits[d];
            let stride = strides[d];
            let size = &b.sizes(x)[d];
            let fits = stride > 0 && b.require_at_least(limit, start) && b.require_at_least(size, limit);
            ensure!(fits, "range {start}:{limit}:{stride} does not fit size {size}");
            b.slice_sized(x, d, start.clone(), (limit - start).div_ceil(stride.min(i64::MAX as usize) as i64), stride)
        })
    }

    fn gather(&self, [x, indices]: [Value; 2], slice_sizes: &[Size]) -> Result<Value> {
        self.b.gather_sized(x, indices, self.index_dimensions(GATHER_FIELDS)?, slice_sizes)
    }

    /// From the names that gather or scatter gives the fields.
    pub(super) fn index_dimensions(&self, fields: [&str; 5]) -> Result<IndexDimensions> {
        let [window, collapsed, operand_batch, indices_batch, index_map] =
            fields.map(|name| self.attributes.sizes(name));
        Ok(IndexDimensions {
            window: window?,
            collapsed: collapsed?,
            operand_batch: operand_batch?,
            indices_batch: indices_batch?,
            index_map: index_map?,
            index_vector: self.attributes.size("index_vector_dim", Some(0))?,
        })
    }
}
