//! Calling compiled code: the one place where tensors become pointers.

mod host;
mod interface;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;

use luffer_hlo::eval::Library;
use luffer_hlo::{Result, Shape, Tensor};

use self::host::Call;
pub use self::interface::{Input, Interface};
use crate::abi::{ALIGNMENT, Entry};
use crate::{Context, Timeline};

/// Compiled code that is safe to call, from any number of threads.
pub struct Program {
    entry: Entry,
    interface: Interface,
    /// For each result, the parameter whose memory it may take.
    donors: Vec<Option<usize>>,
    /// The same pairs, by parameter.
    heirs: Vec<Option<usize>>,
    _code: Box<dyn Send + Sync>,
}

impl Program {
    /// # Safety
    /// `entry` must follow the calling convention with exactly this interface, for as long as `code` lives.
    pub unsafe fn new(entry: Entry, code: impl Send + Sync + 'static, interface: Interface) -> Self {
        let mut donors = vec![None; interface.results.len()];
        let mut heirs = vec![None; interface.parameters.len()];
        for &(parameter, result) in &interface.donations {
            assert_eq!(interface.parameters[parameter], interface.results[result]);
            if let Some(boundary) = &interface.boundary {
                let (from, to) = (&boundary.parameters[parameter], &boundary.results[result]);
                assert!(from == to || !(from.is_dense || to.is_dense), "{from} cannot be donated to {to}");
            }
            let earlier = [donors[result].replace(parameter), heirs[parameter].replace(result)];
            assert_eq!(earlier, [None; 2], "memory is donated once");
        }
        Self { entry, interface, donors, heirs, _code: Box::new(code) }
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// Runs the code. A donated argument that no other tensor shares is overwritten, even by a run that fails. A
    /// shared one is copied first.
    ///
    /// `sizes` has the value of each of the boundary's symbols.
    pub fn run(
        &self,
        context: Context,
        sizes: &[usize],
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
    ) -> Result<Vec<Tensor>> {
        self.run_with(context, sizes, arguments, timeline, |shape| context.runtime.allocator().tensor(shape))
    }

    /// As [`run`](Self::run), with the results' memory from `allocate`.
    pub fn run_with(
        &self,
        context: Context,
        sizes: &[usize],
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
        allocate: impl Fn(&Shape) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let run = |scratch: &mut [u8]| self.run_in(scratch, context, sizes, arguments, timeline, allocate);
        context.runtime.with_workspace(self.scratch_bytes(), run)?
    }

    /// The memory that a run needs beside its arguments and results.
    pub fn scratch_bytes(&self) -> usize {
        self.table_bytes().saturating_add(self.interface.workspace_bytes)
    }

    /// The memory of a run's scratch and results.
    pub fn bytes_needed(&self, sizes: &[usize]) -> usize {
        let results = (0..self.donors.len()).map(|index| self.interface.result(index, sizes).bytes());
        results.fold(self.scratch_bytes(), usize::saturating_add)
    }

    /// The tables of pointers go before the workspace, so that no number of them needs an allocation.
    fn table_bytes(&self) -> usize {
        ((self.interface.inputs.len() + self.interface.results.len()) * size_of::<usize>()).next_multiple_of(ALIGNMENT)
    }

    /// As [`run_with`](Self::run_with), in the caller's own aligned [scratch memory](Self::scratch_bytes).
    pub fn run_in(
        &self,
        scratch: &mut [u8],
        context: Context,
        sizes: &[usize],
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
        allocate: impl Fn(&Shape) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        assert!(scratch.len() >= self.scratch_bytes() && scratch.as_ptr().addr().is_multiple_of(ALIGNMENT));
        let Interface { inputs, library_calls, .. } = &self.interface;
        self.interface.check(sizes, arguments)?;
        context.check_cancelled()?;
        let (table, workspace) = scratch.split_at_mut(self.table_bytes());
        let (input_table, output_table) = bytemuck::cast_slice_mut(table).split_at_mut(inputs.len());
        let results = self.bind(input_table, output_table, sizes, arguments, allocate)?;
        let call = Call::new(context, library_calls, timeline);
        let (inputs, outputs) = (input_table.as_ptr().cast(), output_table.as_ptr().cast());
        // SAFETY: every buffer has the size that the interface states, and nothing else can reach an output.
        let status = unsafe { (self.entry)(inputs, outputs, workspace.as_mut_ptr(), &call.host()) };
        call.outcome(status).map(|()| results)
    }

    /// Fills the tables of addresses, and gives the tensors that will hold the results.
    ///
    /// A writable address stands for a mutable borrow of the storage, which lasts until the run ends. Any call of its
    /// methods meanwhile could move or free the bytes, so a donated argument is also read through that address.
    fn bind(
        &self,
        input_table: &mut [Address],
        output_table: &mut [Address],
        sizes: &[usize],
        arguments: &mut [Tensor],
        allocate: impl Fn(&Shape) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let mut results = Vec::with_capacity(self.donors.len());
        for (index, (&donor, address)) in self.donors.iter().zip(&mut *output_table).enumerate() {
            *address = donor.and_then(|donor| writable(&mut arguments[donor]));
            if let (Some(donor), Some(_)) = (donor, &address) {
                results.push(arguments[donor].clone());
                continue;
            }
            let shape = &*self.interface.result(index, sizes);
            let fresh = results.push_mut(allocate(shape)?);
            assert_eq!(fresh.shape(), shape);
            if let Some(shared) = donor {
                fresh.bytes_mut().expect("a new tensor is not shared").copy_from_slice(whole(&arguments[shared]));
            }
            *address = Some(writable(fresh).expect("a new tensor is not shared"));
        }
        for (input, address) in self.interface.inputs.iter().zip(input_table) {
            *address = match *input {
                Input::Parameter(index) => {
                    self.heirs[index].map_or_else(|| readable(&arguments[index]), |heir| output_table[heir])
                }
                Input::Bound(ref tensor) => readable(tensor),
                Input::Sizes => NonZeroUsize::new(sizes.as_ptr().expose_provenance()),
            };
        }
        Ok(results)
    }
}

/// An entry of a table of pointers.
type Address = Option<NonZeroUsize>;

/// Safe code can implement `Storage`, so the length that it gave before is not relied on.
fn whole(tensor: &Tensor) -> &[u8] {
    let bytes = tensor.bytes();
    assert!(bytes.len() == tensor.shape().bytes(), "a tensor's storage has changed its length");
    bytes
}

fn readable(tensor: &Tensor) -> Address {
    NonZeroUsize::new(whole(tensor).as_ptr().expose_provenance())
}

/// As [`readable`], unless the bytes are shared or read-only.
fn writable(tensor: &mut Tensor) -> Address {
    let length = tensor.shape().bytes();
    NonZeroUsize::new(tensor.bytes_mut().filter(|bytes| bytes.len() == length)?.as_mut_ptr().expose_provenance())
}
