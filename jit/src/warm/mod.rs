//! Compiling a session for shapes that are yet to be requested.

mod combinations;

use std::collections::BTreeSet;

pub use combinations::{Choices, named_shapes};
use combinations::{Combination, combinations};
use luffer_device::RunOptions;
use luffer_hlo::{Dims, Error, ErrorKind, Result, Tensor, ensure, invalid};
use luffer_runtime::{Busy, enter};

use crate::Session;
use crate::samples::Samples;
use crate::sizes::Dynamic;

pub struct Warmed {
    /// How many shapes ran.
    pub shapes: usize,
    /// Why the model rejected the others.
    pub rejected: Vec<Error>,
}

impl Session {
    /// Compiles for these shapes now, by running on made-up inputs. No variable changes.
    ///
    /// Each gives the shapes of an input or the sizes of a symbolic dimension, as in `input_ids=1x16,1x32` or
    /// `length=1..512`. A [run-time size](crate::SessionOptions::dynamic) takes one run for each of its ranges.
    /// Combinations that the model rejects are passed over, unless it rejects them all.
    pub fn warm(&self, shapes: &[&str]) -> Result<()> {
        let shapes = shapes.iter().copied().map(named_shapes).collect::<Result<Vec<_>>>()?;
        self.warm_with(&shapes, &vec![None; self.inputs().len()], |_| ()).map(drop)
    }

    /// `given` has an entry for each input. `advance` is told the number of combinations before each.
    #[doc(hidden)]
    pub fn warm_with(
        &self,
        shapes: &[(String, Vec<Choices>)],
        given: &[Option<Tensor>],
        mut advance: impl FnMut(usize),
    ) -> Result<Warmed> {
        let _busy = Busy::begin()?;
        let dynamic = Dynamic::new(&self.0.options.dynamic, self.inputs())?;
        let combinations = combinations(shapes, self.inputs(), &dynamic)?;
        ensure!(!combinations.is_empty(), "each combination of these shapes gives some dimension two sizes");
        let mut options = RunOptions::default();
        options.is_warming = true;

        let (mut served, mut rejected) = (BTreeSet::new(), Vec::new());
        for Combination { shapes, ranges } in &combinations {
            advance(combinations.len());
            if served.contains(ranges) {
                continue;
            }
            let blame = |error: Error| if shapes.is_empty() { error } else { error.at(describe(shapes)) };
            let inputs = Samples { shapes, is_allowed: true }.complete(self.inputs(), given.to_vec()).map_err(blame)?;
            match self.0.check(&inputs).and_then(|()| enter(|| self.0.plan.rehearse(inputs, &options))).map_err(blame) {
                Ok(()) => _ = served.insert(ranges),
                Err(error) if error.kind == ErrorKind::Invalid => rejected.push(error),
                Err(error) => return Err(error),
            }
        }
        if served.is_empty() {
            return Err(rejected.pop().unwrap_or_else(|| invalid!("there is no shape to compile for")));
        }
        Ok(Warmed { shapes: served.len(), rejected })
    }
}

fn describe(shapes: &[(String, Dims)]) -> String {
    let sizes = |dims: &Dims| dims.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
    shapes.iter().map(|(name, dims)| format!("{name}={}", sizes(dims))).collect::<Vec<_>>().join(" ")
}
