//! Custom calls of XLA's typed interface.

use super::Site;
use crate::ffi::{self, Call};
use crate::stablehlo::attribute::{Attribute, Attributes};
use crate::stablehlo::ir::Name;
use crate::{CustomCall, Dims, Op, Result, Shape, Tensor, Value, Values, ensure, invalid, unsupported};

impl Site<'_> {
    /// The older interface has its configuration in a string.
    pub(super) fn is_foreign(&self) -> bool {
        let config = self.attributes.get("backend_config").filter(|config| config.dictionary().is_none());
        self.scope.context.module.has_foreign_handlers && config.is_none_or(|config| config.word() == Some(""))
    }

    /// A handler sees an array's own dimensions, and its elements in the order that the call's layouts ask for.
    pub(super) fn foreign_call(&self, name: &str) -> Result<Values> {
        let b = self.b;
        let options = self.dictionary("mhlo.backend_config").or(self.dictionary("backend_config"));
        let attributes = options.map_or(Ok(Vec::new()), entries)?;
        let call = Call { name: name.into(), attributes, aliases: self.aliases()? };
        let laid_out = |(position, &x): (usize, &Value)| {
            b.reshape(b.transpose(x, &self.major_to_minor("operand_layouts", position, b.rank(x))?)?, &b.dims(x))
        };
        let operands = self.operands.iter().enumerate().map(laid_out).collect::<Result<Values>>()?;
        let types = self.frame.function.tensor_types(self.operation.results.clone());
        let results = types.iter().map(|declared| declared.static_shape()).collect::<Result<Vec<Shape>>>()?;
        for &(operand, result) in &call.aliases {
            let shape = operands.get(operand).map(|&x| b.shape(x));
            ensure!(
                shape.is_some() && shape.as_ref() == results.get(result),
                "result {result} cannot alias operand {operand}"
            );
        }
        let has_effects = self.attributes.flag("has_side_effect")?;
        let call = CustomCall { target: ffi::TARGET.into(), config: call.to_bytes(), results, has_effects };
        let restored = |(position, x): (usize, Value)| {
            let order = self.major_to_minor("result_layouts", position, b.rank(x))?;
            let mut inverse: Dims = (0..order.len()).collect();
            inverse.sort_by_key(|&place| order[place]);
            b.transpose(b.reshape(x, &b.shape(x).sizes(&order))?, &inverse)
        };
        b.push(Op::CustomCall(Box::new(call)), &operands)?.into_iter().enumerate().map(restored).collect()
    }

    /// The dimensions, outermost first.
    fn major_to_minor(&self, name: &str, position: usize, rank: usize) -> Result<Dims> {
        let given = self.attributes.get(name).and_then(Attribute::list).and_then(|layouts| layouts.get(position));
        let Some(minor_to_major) = given.and_then(Attribute::integers) else { return Ok((0..rank).collect()) };
        let is_whole = minor_to_major.len() == rank && (0..rank as i64).all(|axis| minor_to_major.contains(&axis));
        ensure!(is_whole, "expected a layout of rank {rank} in `{name}`, found {minor_to_major:?}");
        Ok(minor_to_major.iter().rev().map(|&axis| axis as usize).collect())
    }

    fn aliases(&self) -> Result<Vec<(usize, usize)>> {
        let listed = self.attributes.get("output_operand_aliases").and_then(Attribute::list).unwrap_or_default();
        let alias = |alias: &Attribute| {
            let alias = alias.dictionary().ok_or_else(|| invalid!("expected an alias of an operand"))?;
            Ok((alias.size("operand_index", None)?, alias.sizes("output_tuple_indices")?.first().copied().unwrap_or(0)))
        };
        listed.iter().map(alias).collect()
    }
}

fn entries(dictionary: &Attributes) -> Result<ffi::Dictionary> {
    let entry = |(name, value): &(Name, Attribute)| {
        let typed = match value {
            Attribute::Integer(integer, element) => {
                ffi::Attribute::Numbers(Tensor::scalar(*integer).convert(*element)?)
            }
            Attribute::Float(float, element) => ffi::Attribute::Numbers(Tensor::scalar(*float).convert(*element)?),
            Attribute::Word(text) => ffi::Attribute::Text(text.as_bytes().into()),
            Attribute::String(bytes) => ffi::Attribute::Text(bytes.to_vec()),
            Attribute::Integers(list) => ffi::Attribute::Numbers(Tensor::vector(list.to_vec())),
            Attribute::Dictionary { entries: inner, .. } => ffi::Attribute::Dictionary(entries(inner)?),
            Attribute::Dense(dense) if dense.shape.count() <= ffi::MAX_ELEMENTS => {
                let bytes = dense.data.bytes().iter().copied().cycle().take(dense.shape.bytes()).collect::<Vec<_>>();
                ffi::Attribute::Numbers(Tensor::new(dense.shape.with_dims(&[dense.shape.count()]), bytes)?)
            }
            _ => return Err(unsupported!("the attribute `{name}` is of a kind that handlers cannot take")),
        };
        Ok((name.to_string(), typed))
    };
    let mut entries = dictionary.0.iter().map(entry).collect::<Result<ffi::Dictionary>>()?;
    entries.sort_by(|x, y| x.0.cmp(&y.0));
    Ok(entries)
}
