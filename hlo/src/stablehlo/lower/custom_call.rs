//! Custom calls. Those that JAX emits become HLO; any other is left to the runtime.

use super::Site;
use super::reduction::window;
use crate::sharding::partition::marker;
use crate::stablehlo::attribute::{Attribute, Attributes};
use crate::stablehlo::check::Comparison;
use crate::{CustomCall, Dims, Op, Result, Shape, Values, ensure, invalid, unsupported};

impl<'s> Site<'s> {
    pub(super) fn custom_call(&self) -> Result<Values> {
        let b = self.b;
        let context = self.scope.context;
        if self.attributes.flag("has_side_effect")? && context.lane.borrow().is_none() {
            context.has_whole_effects.set(true);
        }
        match self.attributes.word("call_target_name", None)? {
            "Sharding" | "LayoutConstraint" | "annotate_device_placement" | "xla.sdy.FuncResultSharding" => {
                Ok(self.operands.into())
            }
            // Its rule for sharding is a Python function. Without one, the op works on whole tensors.
            "CustomSPMDPartitioning" => self.call(),
            target if marker::ALL.contains(&target) => Err(invalid!("the target `{target}` is Luffer's own")),
            "dce_sink" => Ok(Values::new()),
            "shape_assertion" => self.shape_assertion(),
            "mhlo.erf" => self.chlo("erf"),
            "mhlo.tan" => self.chlo("tan"),
            "mhlo.topk" => Site { attributes: self.dictionary("mhlo.attributes")?, ..*self }.chlo("top_k"),
            "ApproxTopK" => self.approximate_top_k(self.dictionary("mhlo.backend_config")?.size("top_k", None)?),
            "stablehlo.dynamic_approx_top_k" => {
                self.approximate_top_k(self.size(self.operands.len().saturating_sub(1))?)
            }
            "stablehlo.dynamic_top_k" => b.push(Op::TopK(self.size(1)?), &[self.operand(0)?]),
            "stablehlo.dynamic_reduce_window" => self.dynamic_reduce_window(),
            "stablehlo.dynamic_rng_bit_generator" => {
                self.random_bits(Shape { element: self.result_type(1)?.element, dims: self.sizes(self.operand(1)?)? })
            }
            target if target.starts_with("check.") => self.check(Comparison::of_custom_call(target)?),
            // XLA's names for two of LAPACK's routines, whose letter for the type says nothing new.
            "Qr" => self.lapack("lapack_xgeqrf_ffi"),
            "ProductOfElementaryHouseholderReflectors" => self.lapack("lapack_xorgqr_ffi"),
            "tridiagonal_solve_perturbed_ffi" => self.lapack("lapack_xgtsv_perturbed"),
            target if target.starts_with("lapack_") => self.lapack(target).map_err(|error| error.at(target)),
            target if self.is_foreign() => self.foreign_call(target).map_err(|error| error.at(target)),
            target => self.external(target),
        }
    }

    pub(super) fn dictionary(&self, name: &str) -> Result<&'s Attributes> {
        self.attributes
            .get(name)
            .and_then(Attribute::dictionary)
            .ok_or_else(|| invalid!("expected a dictionary `{name}`"))
    }

    /// The scalar operand at `position`.
    fn size(&self, position: usize) -> Result<usize> {
        let sizes = self.sizes(self.operand(position)?)?;
        if let [size] = sizes[..] { Ok(size) } else { Err(invalid!("expected one size, found {sizes:?}")) }
    }

    fn shape_assertion(&self) -> Result<Values> {
        if self.integers(self.operand(0)?)?.contains(&0) {
            let mut message = self.attributes.word("error_message", Some("a shape assertion failed"))?.to_owned();
            for (position, &operand) in self.operands[1..].iter().enumerate() {
                let shown: Vec<_> = self.integers(operand)?.iter().map(i64::to_string).collect();
                message = message.replace(&format!("{{{position}}}"), &shown.join(", "));
            }
            return Err(invalid!("{message}"));
        }
        Ok(Values::new())
    }

    fn dynamic_reduce_window(&self) -> Result<Values> {
        let [data @ .., extents, strides, lhs, rhs, padding] = self.operands else {
            return Err(invalid!("expected at least 7 operands, found {}", self.operands.len()));
        };
        let lists = [self.integers(*strides)?, self.integers(*lhs)?, self.integers(*rhs)?, self.integers(*padding)?];
        self.b.push(
            Op::ReduceWindow { window: window(&self.sizes(*extents)?, lists)?, reducer: self.called_computation()? },
            data,
        )
    }

    /// The exact answer meets any recall target.
    fn approximate_top_k(&self, k: usize) -> Result<Values> {
        let dimension =
            Site { attributes: self.dictionary("mhlo.backend_config")?, ..*self }.wrapped_dimension("reduction_dim")?;
        let inputs = self.operands.get(..self.operation.results.len()).unwrap_or_default();
        let sorted = self.b.push(Op::Sort { dimension, comparator: self.called_computation()? }, inputs)?;
        let kept = self.result_type(0)?.dims.get(dimension).copied().flatten().unwrap_or(k);
        sorted.into_iter().map(|x| self.b.slice_along(x, dimension, 0..kept)).collect()
    }

    fn external(&self, target: &str) -> Result<Values> {
        let config = match self.attributes.get("mhlo.backend_config").or(self.attributes.get("backend_config")) {
            Some(Attribute::String(bytes)) => bytes.to_vec(),
            Some(Attribute::Word(text)) => text.as_bytes().to_vec(),
            Some(Attribute::Dictionary { entries, .. }) if !entries.0.is_empty() => {
                return Err(unsupported!("custom call {target} with typed attributes is not supported"));
            }
            _ => Vec::new(),
        };
        self.runtime_call(target, config)
    }

    pub(super) fn runtime_call(&self, target: &str, config: Vec<u8>) -> Result<Values> {
        // Symbolic result shapes come as the last operands.
        let types = self.frame.function.tensor_types(self.operation.results.clone());
        let listed = self.attributes.sizes("indices_of_shape_operands")?.len();
        ensure!(
            [0, types.len()].contains(&listed) && listed <= self.operands.len(),
            "expected a shape operand for each result"
        );
        let (operands, shapes) = self.operands.split_at(self.operands.len() - listed);
        let results = types.iter().enumerate().map(|(position, declared)| match shapes.get(position) {
            Some(&sizes) => self.sizes(sizes).map(|dims: Dims| Shape { element: declared.element, dims }),
            None => declared.static_shape(),
        });
        let (results, has_effects) = (results.collect::<Result<_>>()?, self.attributes.flag("has_side_effect")?);
        self.b.push(
            Op::CustomCall(Box::new(CustomCall { target: target.into(), config, results, has_effects })),
            operands,
        )
    }
}
