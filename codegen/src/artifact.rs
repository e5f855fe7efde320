//! What compilation produces: the one form that the JIT, the disk cache and object files take.

use std::ops::Range;

use luffer_hlo::size::Boundary;
use luffer_hlo::{Region, Shape, Tensor};
use luffer_runtime::abi::LibraryCall;

use crate::Target;

#[derive(Clone, Debug)]
pub struct Artifact {
    pub target: Target,
    pub code: Code,
    /// The computation's parameters.
    pub parameters: Vec<Shape>,
    /// What to pass as each input of the entry point.
    pub arguments: Vec<Argument>,
    pub results: Vec<Shape>,
    /// With run-time sizes, the true ones. The shapes above are then capacities.
    pub boundary: Option<Boundary>,
    /// `(parameter, result)`: the result may be given the parameter's own memory.
    pub donations: Vec<(usize, usize)>,
    pub workspace_bytes: usize,
    pub library_calls: Vec<LibraryCall>,
    /// The kernels, in the order that they first run.
    pub steps: Vec<Step>,
    /// The buffer plan: each tensor in the workspace.
    pub buffers: Vec<PlannedBuffer>,
}

/// Position-independent machine code without relocations, to be placed on a 64-byte boundary.
///
/// It starts with the [`Entry`](luffer_runtime::abi::Entry).
#[derive(Clone, Debug, Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub symbols: Vec<Symbol>,
}

/// The instructions of one function, without its constant pool.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    pub range: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Parameter(usize),
    Constant(Tensor),
    /// The value of each of the boundary's symbols, as a `usize`.
    Sizes,
    /// The one result of `computation` on the parameters `weights`. Signatures that ask for the same share it.
    Prepared {
        computation: Region,
        weights: Vec<usize>,
    },
}

/// One launch of a kernel or a library call.
#[derive(Clone, Debug)]
pub struct Step {
    /// The function that runs, which identical steps share.
    pub kernel: String,
    /// What compiled that function. `None` for a library call.
    pub emitter: Option<Emitter>,
    /// The HLO ops fused into it.
    pub ops: Vec<String>,
    /// The nodes or lines that those came from.
    pub sources: Vec<String>,
    pub tasks: Tasks,
}

/// Into how many tasks a kernel's work is cut. That is chosen at each launch, and changes no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tasks {
    /// For few threads, which gain more from long tasks than from many.
    pub usual: usize,
    pub most: usize,
}

impl Tasks {
    /// With more than one for each thread, those that start late can be relieved.
    pub(crate) const PER_THREAD: usize = 2;

    pub const fn exactly(count: usize) -> Self {
        Self { usual: count, most: count }
    }

    pub fn on(self, threads: usize) -> usize {
        (Self::PER_THREAD * threads).clamp(self.usual, self.most)
    }
}

/// What turns a function of the kernel IR into machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emitter {
    Cranelift,
    /// Luffer's own, for the vectors that Cranelift lacks.
    Wide,
}

impl Emitter {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cranelift => "cranelift",
            Self::Wide => "wide",
        }
    }
}

impl Step {
    /// Where its code came from, as reports name it.
    pub fn backend(&self) -> &'static str {
        self.emitter.map_or("library", Emitter::name)
    }
}

#[derive(Clone, Debug)]
pub struct PlannedBuffer {
    pub shape: Shape,
    pub offset: usize,
    /// The steps during which it holds a value.
    pub live: Range<usize>,
}
