//! The attributes of Shardy's dialect.

use std::sync::Arc;

use super::Reader;
use super::stream::Stream;
use crate::stablehlo::attribute::{Attribute, sizes};
use crate::stablehlo::sdy::{Annotation, Axis, Mesh};
use crate::{Result, invalid};

const MANUAL_AXES: u64 = 0;
const MESH: u64 = 2;
const SHARDING: u64 = 6;
const SHARDINGS: u64 = 7;
const UNREDUCED_SHARDING: u64 = 15;
const UNREDUCED_SHARDINGS: u64 = 16;

fn size(fields: &mut Stream) -> Result<usize> {
    Ok(sizes("a size", &[fields.signed()?])?[0])
}

impl<'a> Reader<'a> {
    pub(super) fn sdy_attribute(&mut self, code: u64, fields: &mut Stream) -> Result<Attribute> {
        Ok(match code {
            MANUAL_AXES | SHARDINGS | UNREDUCED_SHARDINGS => {
                Attribute::of_items(fields.list(|fields| self.attribute(fields))?)?
            }
            MESH => {
                let axes = fields.list(|fields| {
                    let mut axis = self.part(fields.index()?)?;
                    Ok((self.word(&mut axis)?, size(&mut axis)?))
                })?;
                Attribute::Mesh(Arc::new(Mesh { axes, devices: fields.list(size)? }))
            }
            SHARDING | UNREDUCED_SHARDING => {
                let mesh = self.attribute(fields)?;
                let dimensions = fields.list(|fields| {
                    let mut dimension = self.part(fields.index()?)?;
                    Ok((self.axes(&mut dimension)?, dimension.byte()? == 0))
                })?;
                let _replicated = self.axes(fields)?;
                let unreduced = if code == SHARDING { Vec::new() } else { self.axes(fields)? };
                Attribute::Sharding(Arc::new(Annotation { mesh, dimensions, unreduced }))
            }
            _ => Attribute::Opaque,
        })
    }

    /// The fields of an attribute whose kind follows from its place.
    fn part(&self, index: usize) -> Result<Stream<'a>> {
        let mut fields = super::stream::lookup(&self.tables.attributes, index, "attribute")?.bytes;
        fields.varint().map(|_| fields)
    }

    fn word(&mut self, fields: &mut Stream) -> Result<crate::stablehlo::ir::Name> {
        match self.string(fields.index()?)? {
            Attribute::Word(name) => Ok(name),
            _ => Err(invalid!("expected the name of an axis in UTF-8")),
        }
    }

    fn axes(&mut self, fields: &mut Stream) -> Result<Vec<Axis>> {
        crate::error::check_limit("axes", { *fields }.count()?, crate::Shape::MAX_RANK)?;
        fields.list(|fields| {
            let mut axis = self.part(fields.index()?)?;
            let name = self.word(&mut axis)?;
            let (index, has_factor) = axis.flagged()?;
            let factor = has_factor.then(|| self.part(index).and_then(|mut it| Ok((size(&mut it)?, size(&mut it)?))));
            Ok(Axis { name, factor: factor.transpose()? })
        })
    }
}
