//! The meshes and shardings of Shardy's dialect, in which JAX says how tensors are spread.

use super::Module;
use super::attribute::Attribute;
use super::ir::Name;
use crate::sharding::partition::Constraint;
use crate::sharding::{Sharding, Split, are_independent};
use crate::{Result, ensure, invalid};

/// Devices in a grid with named axes.
#[derive(Debug, Default)]
pub(super) struct Mesh {
    pub axes: Vec<(Name, usize)>,
    /// In row-major order. Empty if they count up from 0.
    pub devices: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub name: Name,
    /// For a factor of an axis: the product of the factors before it, and its size.
    pub factor: Option<(usize, usize)>,
}

#[derive(Debug)]
pub(super) struct Annotation {
    /// A mesh, or the name of one.
    pub mesh: Attribute,
    /// The axes that cut each dimension, major first, and whether more may.
    pub dimensions: Vec<(Vec<Axis>, bool)>,
    pub unreduced: Vec<Axis>,
}

impl Mesh {
    pub fn device_count(&self) -> usize {
        self.axes.iter().fold(1, |count, (_, size)| count.saturating_mul(*size))
    }

    /// The split by these axes together; `None` if it has one part.
    pub fn split<'a>(&self, axes: impl Iterator<Item = &'a Axis>, devices: usize) -> Result<Option<Split>> {
        let (mut count, mut parts) = (1, vec![0; devices]);
        for Axis { name, factor } in axes {
            let at = self
                .axes
                .iter()
                .position(|(own, _)| own == name)
                .ok_or_else(|| invalid!("the mesh has no axis '{name}'"))?;
            let (before, size) = factor.unwrap_or((1, self.axes[at].1));
            let fits = self.device_count() == devices
                && size > 0
                && self.axes[at].1.is_multiple_of(before.saturating_mul(size));
            ensure!(fits && count * size <= devices, "axis '{name}' does not fit the program's {devices} devices");
            let stride = self.axes[at..].iter().map(|(_, size)| size).product::<usize>() / (before * size);
            for position in 0..devices {
                let device = self.devices.get(position).copied().unwrap_or(position);
                let part =
                    parts.get_mut(device).ok_or_else(|| invalid!("there is no device {device} among {devices}"))?;
                *part = (*part * size + position / stride % size) % devices;
            }
            count *= size;
        }
        let split = Split { count, parts: parts.into() };
        ensure!(
            split.parts.iter().all(|&part| part < count) && are_independent(&[&split]),
            "an axis or a device is repeated"
        );
        Ok((count > 1).then_some(split))
    }
}

impl Module {
    pub(super) fn mesh_of<'a>(&'a self, annotation: &'a Annotation) -> Result<&'a Mesh> {
        match &annotation.mesh {
            Attribute::Mesh(mesh) => Ok(mesh),
            Attribute::Word(name) => {
                self.meshes.get(name).map(|mesh| &**mesh).ok_or_else(|| invalid!("no mesh @{name} is defined"))
            }
            _ => Err(invalid!("expected a mesh")),
        }
    }

    /// What an annotation says of a tensor, by those axes that `counts` accepts.
    pub(super) fn constraint(
        &self,
        annotation: &Annotation,
        rank: usize,
        devices: usize,
        counts: &dyn Fn(&str) -> bool,
    ) -> Result<Constraint> {
        let mesh = self.mesh_of(annotation)?;
        // A mesh without axes stands for one device, or for none in particular.
        if mesh.axes.is_empty() {
            return Ok(Constraint {
                open: vec![annotation.dimensions.iter().any(|(_, is_open)| *is_open); rank],
                ..Constraint::none(rank)
            });
        }
        let found = annotation.dimensions.len();
        ensure!(found == rank, "expected a sharding of {rank} dimensions, found {found}");
        let split = |axes: &[Axis]| mesh.split(axes.iter().filter(|axis| counts(&axis.name)), devices);
        let splits: Vec<_> = annotation.dimensions.iter().map(|(axes, _)| split(axes)).collect::<Result<_>>()?;
        let unreduced = split(&annotation.unreduced)?;
        ensure!(
            are_independent(&Vec::from_iter(splits.iter().chain([&unreduced]).flatten())),
            "a sharding repeats an axis"
        );
        Ok(Constraint {
            sharding: Sharding { splits, unreduced },
            open: annotation.dimensions.iter().map(|(_, is_open)| *is_open).collect(),
        })
    }
}
