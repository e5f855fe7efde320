//! What the caller decides about a compilation.

use luffer_hlo::size::Boundary;

use crate::{Narrow, Target};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// The parameters that never change between calls. Work on them alone moves to prepared arguments.
    pub weights: Vec<usize>,
    /// The weights that use fewer bits than their type has. See [`narrowable`](crate::narrowable).
    pub narrow_weights: Vec<(usize, Narrow)>,
    /// `(parameter, result)` pairs of one shape, which the caller may give the same memory.
    pub donations: Vec<(usize, usize)>,
    /// Whether the code may call the runtime's routines. An object file has none.
    pub has_library: bool,
    /// Whether the code reports the start and end of each step.
    pub profile: bool,
    /// The true sizes of parameters and results, if the computation has run-time sizes.
    pub boundary: Option<Boundary>,
    /// Whether the verifiers check each form of the program. They do by default where debug assertions are on.
    pub verify: bool,
}

impl Options {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            weights: Vec::new(),
            narrow_weights: Vec::new(),
            donations: Vec::new(),
            has_library: true,
            profile: false,
            boundary: None,
            verify: cfg!(debug_assertions),
        }
    }
}
