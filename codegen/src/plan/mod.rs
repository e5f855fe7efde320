//! From HLO to loop nests over buffers: what fuses, how each stored tensor is laid out, and which share memory.

mod coalesce;
mod control;
mod dense;
mod fusion;
mod layout;
mod lower;
mod needs;
mod reductions;
mod region;
mod scans;
mod updates;

use luffer_hlo::{Computation, Dims, Result, Shape, Sizes, Source, row_major_strides};
use luffer_runtime::abi::LibraryCall;

pub(crate) use self::layout::reshape_runs;
pub(crate) use self::reductions::masks;
use crate::flow::{BufferId, Flow, Touches};
use crate::loops::Nest;
use crate::sort::Sorting;
use crate::{Argument, Options};

#[derive(Default)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub flow: Vec<Flow<Work>>,
}

pub struct Buffer {
    pub shape: Shape,
    pub home: Home,
    /// The buffer that is the same memory: for a donated input its output, and otherwise this one.
    pub storage: BufferId,
}

pub enum Home {
    Input(Argument),
    Output(usize),
    Temporary,
}

pub struct Work {
    pub action: Action,
    /// A nest's slots; otherwise the operands, then the results.
    pub buffers: Vec<BufferId>,
    pub origin: Origin,
}

/// The name and source of each instruction that a piece of work does.
pub type Origin = Vec<(&'static str, Source)>;

pub enum Action {
    Nest(Nest),
    /// Of every byte. None is left in a finished plan.
    Copy,
    Sort(Sorting),
    Library(LibraryCall),
}

impl Touches for Work {
    fn buffers(&self) -> &[BufferId] {
        &self.buffers
    }
}

/// Where a tensor's elements are. They fill the buffer, in some order of the dimensions.
#[derive(Clone)]
struct Place {
    buffer: BufferId,
    strides: Dims,
    /// The run-time sizes of an input or an output that holds no more than those. The strides are then of the capacity.
    dense: Option<Sizes>,
}

impl Place {
    fn row_major(buffer: BufferId, shape: &Shape) -> Self {
        Self { buffer, strides: row_major_strides(&shape.dims), dense: None }
    }
}

/// A plan in the making.
#[derive(Default)]
struct Planner {
    buffers: Vec<Buffer>,
    /// For each buffer, the one that it has been merged into, or itself.
    merged: Vec<BufferId>,
}

impl Planner {
    fn buffer(&mut self, shape: &Shape, home: Home) -> BufferId {
        let id = BufferId(self.buffers.len() as u32);
        self.buffers.push(Buffer { shape: shape.clone(), home, storage: id });
        self.merged.push(id);
        id
    }

    fn temporary(&mut self, shape: &Shape) -> Place {
        Place::row_major(self.buffer(shape, Home::Temporary), shape)
    }
}

pub fn plan(computation: &Computation, arguments: Vec<Argument>, options: &Options) -> Result<Plan> {
    let mut planner = Planner::default();
    let input = |(shape, argument): (&Shape, Argument)| {
        let extent = match (&argument, &options.boundary) {
            (Argument::Parameter(index), Some(boundary)) => Some(&boundary.parameters[*index]),
            _ => None,
        };
        let dense = extent.filter(|extent| extent.is_dense && !extent.is_static()).map(|extent| extent.sizes.clone());
        Place { dense, ..Place::row_major(planner.buffer(shape, Home::Input(argument)), shape) }
    };
    let inputs: Vec<Place> = computation.parameter_shapes().iter().zip(arguments).map(input).collect();
    let output = |(number, shape)| planner.buffer(shape, Home::Output(number));
    let outputs: Vec<BufferId> = computation.result_shapes().enumerate().map(output).collect();
    for &(parameter, result) in &options.donations {
        planner.buffers[inputs[parameter].buffer.index()].storage = outputs[result];
    }
    let flow = planner.region(computation, inputs, &outputs, options.boundary.as_ref().map(|it| &it.results[..]))?;
    Ok(planner.finish(flow))
}
