//! Executables. Loaded or not, they are the same thing here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use luffer::{Result, Shape};
use luffer_hlo::cost::Cost;
use luffer_hlo::{ensure, invalid, unsupported};
use luffer_runtime::enter;

use super::abi::{NamedValue, Out, Owned, Span, TOKEN_TYPE, Versioned, functions, slice, type_number};
use super::buffer::Buffer;
use super::client::Client;
use super::event::Event;
use super::layouts::{Layout, row_major};
use super::program::{Footprint, Program};

/// A serialised executable is this, the length of its options, those, and its module. The disk cache keeps its code.
const MAGIC: &[u8] = b"luffer executable 1\n";

pub struct Executable {
    shared: Arc<Shared>,
    is_deleted: AtomicBool,
}

struct Shared {
    program: Arc<Program>,
    module: Vec<u8>,
    /// JAX's own, which it asks for again.
    options: Vec<u8>,
    outputs: Outputs,
    /// Of the parameters, and of the results.
    layouts: [Vec<Layout>; 2],
    cost: OnceLock<[Versioned<NamedValue>; 3]>,
}

/// The results, tokens included, as the lists that PJRT asks for.
#[derive(Default)]
struct Outputs {
    types: Vec<u32>,
    ranks: Vec<usize>,
    dims: Vec<usize>,
    memory_kinds: Vec<&'static u8>,
    memory_kind_lengths: Vec<usize>,
}

impl Executable {
    fn new(client: &'static Client, module: &[u8], options: &[u8]) -> Result<Box<Self>> {
        let (program, mut outputs) = (Arc::new(enter(|| Program::new(client, module))?), Outputs::default());
        for shape in &program.results {
            outputs.types.push(type_number(shape.element)?);
            outputs.ranks.push(shape.rank());
            outputs.dims.extend(&shape.dims);
        }
        for &position in &program.token_results {
            outputs.types.insert(position, TOKEN_TYPE);
            outputs.ranks.insert(position, 0);
        }
        outputs.memory_kinds = program.memories.iter().map(|memory| &memory.kind.as_bytes()[0]).collect();
        outputs.memory_kind_lengths = program.memories.iter().map(|memory| memory.kind.len()).collect();
        let mut ranks: Vec<_> = program.parameters.iter().map(Shape::rank).collect();
        program.token_arguments.iter().for_each(|&position| ranks.insert(position, 0));
        let layouts = [&ranks, &outputs.ranks].map(|ranks| ranks.iter().copied().map(row_major).collect());
        let (module, options) = (module.into(), options.into());
        Ok(Self::handle(Arc::new(Shared { program, module, options, outputs, layouts, cost: OnceLock::new() })))
    }

    pub fn layouts(&self) -> &[Vec<Layout>; 2] {
        &self.shared.layouts
    }

    fn handle(shared: Arc<Shared>) -> Box<Self> {
        Box::new(Self { shared, is_deleted: false.into() })
    }
}

/// The fields of a `PJRT_Program` that comes in.
#[repr(C)]
pub struct Source {
    code: Span<u8>,
    format: Span<u8>,
}

/// The same, going out into the caller's memory.
#[repr(C)]
pub struct Listing {
    code: *mut u8,
    length: usize,
    format: Out<Span<u8>>,
}

#[repr(C)]
pub struct ExecuteOptions {
    _send_and_receive: [usize; 4],
    _launch: i32,
    not_donated: Span<usize>,
}

functions! {
    fn compile(client: &'static Client, source: &'call Versioned<Source>, options: Span<u8>, executable: Out<Box<Executable>>) {
        let Source { code, format } = &source.fields;
        if **format != *b"mlir" {
            return Err(unsupported!("expected a StableHLO program, found the format {}", format.escape_ascii()));
        }
        executable.write(Executable::new(client, code, options)?)
    }

    fn execute(
        executable: &'call Executable,
        options: &'call Versioned<ExecuteOptions>,
        argument_lists: *const *const &'call Buffer,
        device_count: usize,
        argument_count: usize,
        result_lists: *const *mut Box<Buffer>,
        done: Option<&'call mut Out<Box<Event>>>,
    ) {
        ensure!(*device_count == 1, "Luffer has one device, and {device_count} were asked for");
        ensure!(!executable.is_deleted.load(Relaxed), "the executable has been deleted");
        // SAFETY: there is one list of arguments, of this length, unless that is zero.
        let arguments = if *argument_count == 0 { &[] } else { unsafe { slice(**argument_lists, *argument_count) } };
        let mut positions = 0..executable.shared.outputs.types.len();
        let event = executable.shared.program.execute(arguments, &options.fields.not_donated, |result| {
            let position = positions.next().expect("there are as many results as were announced");
            // SAFETY: the one list of results has room for as many as were announced.
            unsafe { (**result_lists).add(position).write(result) }
        })?;
        done.as_mut().map(|done| done.write(Box::new(event)))
    }

    fn serialize(executable: &'call Executable, bytes: Out<Owned>) {
        let Shared { program, module, options, .. } = &*executable.shared;
        ensure!(program.callbacks.is_empty(), "a program that calls Python cannot be serialised");
        bytes.write([MAGIC, &(options.len() as u64).to_le_bytes(), options, module].concat().into())
    }

    fn deserialize(client: &'static Client, bytes: Span<u8>, executable: Out<Box<Executable>>, new_options: Span<u8>) {
        let parts = bytes.strip_prefix(MAGIC).and_then(|rest| {
            let (length, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u64::from_le_bytes(*length) as usize)
        });
        let (options, module) = parts.ok_or_else(|| invalid!("expected an executable that this version of Luffer serialised"))?;
        executable.write(Executable::new(client, module, if new_options.is_empty() { options } else { new_options })?)
    }

    fn share(executable: &'call Executable, other: Out<Box<Executable>>) {
        other.write(Executable::handle(executable.shared.clone()))
    }

    fn destroy(executable: Option<Box<Executable>>) {
        executable.take()
    }

    fn delete(executable: &'call Executable) {
        executable.is_deleted.store(true, Relaxed)
    }

    fn is_deleted(executable: &'call Executable, is_deleted: Out<bool>) {
        is_deleted.write(executable.is_deleted.load(Relaxed))
    }

    fn compile_options(executable: &'call Executable, options: Out<Owned>) {
        options.write(executable.shared.options.clone().into())
    }

    /// An empty assignment means the one device.
    fn device_assignment(_executable: usize, assignment: Out<Owned>) {
        assignment.write(Vec::new().into())
    }

    /// The module as it came, which is the only form that JAX can print.
    fn listing(executable: &'call Executable, listing: &'call mut Versioned<Listing>) {
        let (Listing { code, length, format }, module) = (&mut listing.fields, &executable.shared.module);
        format.write(Span::text("mlir"));
        if !code.is_null() {
            ensure!(*length >= module.len(), "expected room for {} bytes, found {length}", module.len());
            // SAFETY: there is room.
            unsafe { code.copy_from_nonoverlapping(module.as_ptr(), module.len()) };
        }
        *length = module.len()
    }

    fn output_count(executable: &'call Executable, count: Out<usize>) {
        count.write(executable.shared.outputs.types.len())
    }

    fn output_types(executable: &'call Executable, types: Out<Span<u32>>) {
        types.write(Span::of(&executable.shared.outputs.types))
    }

    fn output_dims(executable: &'call Executable, count: Out<usize>, lists: Out<[*const usize; 2]>) {
        let Outputs { dims, ranks, .. } = &executable.shared.outputs;
        count.write(ranks.len());
        lists.write([dims.as_ptr(), ranks.as_ptr()])
    }

    fn output_memory_kinds(executable: &'call Executable, count: Out<usize>, kinds: Out<*const &'static u8>, lengths: Out<*const usize>) {
        let Outputs { memory_kinds, memory_kind_lengths, .. } = &executable.shared.outputs;
        count.write(memory_kinds.len());
        kinds.write(memory_kinds.as_ptr());
        lengths.write(memory_kind_lengths.as_ptr())
    }

    fn cost(executable: &'call Executable, count: Out<usize>, properties: Out<*const Versioned<NamedValue>>) {
        let Shared { program, module, cost, .. } = &*executable.shared;
        let optimized = || luffer_hlo::passes::optimize(&super::program::read(module)?.lower(&program.parameters)?);
        let Cost { flops, transcendentals, bytes } = enter(|| optimized().map(|it| Cost::of(&it)))?;
        let named = [("flops", flops), ("transcendentals", transcendentals), ("bytes accessed", bytes)];
        let cost = cost.get_or_init(|| named.map(|(name, value)| NamedValue::float(name, value)));
        count.write(cost.len());
        properties.write(cost.as_ptr())
    }

    fn code_size(executable: &'call Executable, bytes: Out<usize>) {
        bytes.write(executable.shared.program.footprint.code)
    }

    fn memory_stats(executable: &'call Executable, device: Out<Footprint>, host: Out<Footprint>, peak: Out<usize>) {
        let footprint = device.write(executable.shared.program.footprint);
        host.write(Footprint::default());
        peak.write(footprint.peak())
    }
}
