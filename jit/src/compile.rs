//! From HLO to code that can be called.

use std::sync::Arc;

use luffer_codegen::LoadedCode;
use luffer_codegen::{Argument, Artifact, Options, Step};
use luffer_hlo::{Computation, Result, Shape, Tensor};
use luffer_runtime::abi::ALIGNMENT;
use luffer_runtime::{Allocator, Input, Interface, Program};

use crate::disk::{DiskCache, Label};
use crate::{Counts, Service};

/// A signature's code, bound to its weights.
pub(crate) struct Executable {
    pub program: Program,
    /// Kept only for code that was compiled for profiling.
    pub steps: Vec<Step>,
    /// Keeps them where other signatures find them.
    pub prepared: Vec<Arc<Tensor>>,
    /// The memory that goes when this does, prepared weights aside.
    pub bytes: usize,
}

impl Service {
    /// Compiles code that will run. The counts say whether the disk cache spared the work.
    pub(crate) fn compile(
        &self,
        computation: &Computation,
        options: &Options,
        label: impl FnOnce() -> Label,
    ) -> Result<(Artifact, Counts)> {
        match self.disk_for(options) {
            Some(disk) => disk.compile(computation, options, label),
            None => Ok((luffer_codegen::compile(computation, options)?, Counts { compiles: 1, ..Counts::default() })),
        }
    }

    /// A profile names the nodes behind each step, and those are no part of a key.
    fn disk_for(&self, options: &Options) -> Option<&DiskCache> {
        self.0.disk.as_ref().filter(|_| !options.profile)
    }
}

impl Executable {
    /// Loads an artifact whose last parameters are `weights`. `prepared` has the values of its prepared arguments.
    pub fn link(
        artifact: Artifact,
        weights: &[Tensor],
        prepared: Vec<Arc<Tensor>>,
        allocator: &Arc<Allocator>,
    ) -> Result<Self> {
        const PAGE: usize = 4096;
        const LOADER_BYTES: usize = 2048;
        let Artifact { target, code, mut parameters, arguments, results, mut boundary, donations, steps, .. } =
            artifact;
        assert!(target.runs_here(), "code for {target} is about to run on another CPU");
        parameters.truncate(parameters.len() - weights.len());
        if let Some(boundary) = &mut boundary {
            boundary.parameters.truncate(parameters.len());
        }
        let mut bytes = code.bytes.len().next_multiple_of(PAGE) + LOADER_BYTES;
        bytes += arguments.len() * size_of::<Input>() + (parameters.len() + results.len()) * size_of::<Shape>();

        let mut values = prepared.iter();
        let bind = |argument| match argument {
            Argument::Parameter(index) if index < parameters.len() => Ok(Input::Parameter(index)),
            Argument::Parameter(index) => Ok(Input::Bound(weights[index - parameters.len()].clone())),
            Argument::Sizes => Ok(Input::Sizes),
            Argument::Prepared { .. } => Ok(Input::Bound(Tensor::clone(values.next().expect("each one is prepared")))),
            Argument::Constant(tensor) => {
                bytes += tensor.bytes().len();
                aligned(tensor, allocator).map(Input::Bound)
            }
        };
        let inputs = arguments.into_iter().map(bind).collect::<Result<_>>()?;
        let Artifact { workspace_bytes, library_calls, .. } = artifact;
        let interface = Interface { parameters, inputs, results, boundary, donations, workspace_bytes, library_calls };
        let code = LoadedCode::load(&code)?;
        // SAFETY: the interface is the artifact's own, and this CPU runs its target.
        let program = unsafe { Program::new(code.entry(), code, interface) };
        Ok(Self { program, steps, prepared, bytes })
    }
}

/// The tensor, or a copy of it that starts on a cache line.
pub(crate) fn aligned(tensor: Tensor, allocator: &Arc<Allocator>) -> Result<Tensor> {
    if tensor.bytes().as_ptr().addr().is_multiple_of(ALIGNMENT) {
        return Ok(tensor);
    }
    let mut buffer = allocator.allocate_lasting(tensor.bytes().len())?;
    buffer.as_mut_slice().copy_from_slice(tensor.bytes());
    Tensor::new(tensor.shape().clone(), buffer)
}
