//! Inputs and outputs that are dense at run-time sizes.
//!
//! Nests read and write them where they are, with run-time strides. Sorts, library calls and copies know only
//! capacities, and get such a tensor through a temporary.

use luffer_hlo::{ElementType, Result, Shape, Size, Sizes, Value};

use super::lower::Lowering;
use super::region::Scope;
use super::{Flow, Place};
use crate::loops::Role;

/// Whether no size is ever above its bound.
pub(super) fn is_within(sizes: &[Size], bounds: &[Size]) -> bool {
    sizes.iter().zip(bounds).all(|(size, bound)| (bound - size).bounds().0 >= 0)
}

impl Place {
    /// The same bytes under a shape that may have gained or lost a last dimension.
    pub(super) fn aliased(&self, shape: &Shape) -> Self {
        let sizes = |dense: &Sizes| {
            let size = |(dimension, &own): (usize, &usize)| dense.get(dimension).cloned().unwrap_or(own.into());
            shape.dims.iter().enumerate().map(size).collect()
        };
        Self { dense: self.dense.as_ref().map(sizes), ..Self::row_major(self.buffer, shape) }
    }
}

impl Scope<'_> {
    /// The dense output that a value can be written straight to, if its stores `fit` those sizes.
    pub fn destination(&self, value: Value, fit: impl FnOnce(&[Size]) -> bool) -> Option<Place> {
        self.destinations.get(&value).filter(|place| place.dense.as_deref().is_some_and(fit)).cloned()
    }

    /// The place of a stored value, which is copied first if it is dense.
    pub fn at_capacity(&mut self, value: Value) -> Result<Place> {
        if let Some(sizes) = self.place(value).dense {
            let place = self.planner.temporary(self.shape(value));
            self.copy(value, &place, &sizes);
            self.places[value.index()] = Some(place);
        }
        Ok(self.place(value))
    }

    /// Copies so much of a stored value of any type.
    pub fn copy(&mut self, value: Value, to: &Place, sizes: &[Size]) {
        let shape = self.shape(value);
        if sizes.iter().any(|size| size.capacity() == 0) {
            return;
        }
        // Complex numbers move as pairs, and narrow ones as the bytes that store them.
        let parts = if shape.element.is_complex() { 2 } else { 1 };
        let unit =
            ElementType::integer(false, (8 * shape.element.bytes() / parts) as _).expect("each width has a type");
        let in_parts = |place: &Place| Place {
            buffer: place.buffer,
            strides: place.strides.iter().map(|stride| stride * parts).chain([1]).collect(),
            dense: place.dense.as_ref().map(|sizes| sizes.iter().cloned().chain([parts.into()]).collect()),
        };
        let mut nest = Lowering::new(self.computation, &self.places, &self.fusion.use_counts);
        let at: Vec<_> =
            sizes.iter().chain([&parts.into()]).map(|size| nest.b.sized_axis(size, Role::Parallel)).collect();
        let point = nest.point(at, None);
        let element = nest.load(unit, &in_parts(&self.place(value)), shape.count() * parts, &point);
        nest.store(&in_parts(to), &point.at, element);
        let mut work = nest.finish();
        work.origin.push(("copy", Default::default()));
        self.flow.push(Flow::Do(work));
    }
}
