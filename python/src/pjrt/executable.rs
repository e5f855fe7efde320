//! Executables. Loaded or not, they are the same thing here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use luffer::Result;
use luffer_hlo::cost::Cost;
use luffer_hlo::sharding::{self, Sharding};
use luffer_hlo::{ensure, invalid, unsupported};
use luffer_runtime::enter;

use super::abi::{NamedValue, Out, Owned, Span, TOKEN_TYPE, Versioned, functions, slice, type_number};
use super::buffer::Buffer;
use super::event::Event;
use super::layouts::{Layout, row_major};
use super::memory::KINDS;
use super::placement::{assigned, serialize_assignment, serialize_sharding};
use super::program::{Footprint, Program};
use super::topology::{Device, Topology};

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
    /// That of each partition.
    devices: Vec<&'static Device>,
    /// Those of this process, and the replica and the partition of each.
    local: (Vec<&'static Device>, Vec<[i32; 2]>),
    outputs: Outputs,
    /// Of the parameters, and of the results.
    shardings: [Texts; 2],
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

/// Strings of bytes, as the two lists that PJRT asks for.
#[derive(Default)]
struct Texts {
    _owner: Vec<Vec<u8>>,
    starts: Vec<usize>,
    lengths: Vec<usize>,
}

impl Texts {
    /// A program for one device has none.
    fn of_shardings(layouts: &[sharding::Layout], tokens: &[usize], devices: usize) -> Self {
        if devices == 1 {
            return Self::default();
        }
        let mut texts: Vec<_> = layouts.iter().map(|layout| serialize_sharding(&layout.sharding, devices)).collect();
        tokens.iter().for_each(|&position| texts.insert(position, serialize_sharding(&Sharding::default(), devices)));
        let starts = texts.iter().map(|text| text.as_ptr().expose_provenance()).collect();
        Self { starts, lengths: texts.iter().map(Vec::len).collect(), _owner: texts }
    }

    fn count_and_lists(&self) -> [usize; 3] {
        let lists = [&self.starts, &self.lengths].map(|list| list.as_ptr().expose_provenance());
        if self.starts.is_empty() { [0; 3] } else { [self.starts.len(), lists[0], lists[1]] }
    }
}

impl Executable {
    fn new(topology: &Topology, module: &[u8], options: &[u8]) -> Result<Box<Self>> {
        let devices = assigned(topology, options)?;
        let program = Arc::new(enter(|| Program::new(topology, module, &devices))?);
        let mut outputs = Outputs::default();
        let own = devices.iter().zip(0..).filter(|(device, _)| device.process == topology.process);
        let local = own.map(|(&device, partition)| (device, [0, partition])).unzip();
        let shardings = [(&program.parameters, &program.token_arguments), (&program.results, &program.token_results)]
            .map(|(layouts, tokens)| Texts::of_shardings(layouts, tokens, devices.len()));
        for shape in program.results.iter().map(|layout| &layout.tile) {
            outputs.types.push(type_number(shape.element)?);
            outputs.ranks.push(shape.rank());
            outputs.dims.extend(&shape.dims);
        }
        for &position in &program.token_results {
            outputs.types.insert(position, TOKEN_TYPE);
            outputs.ranks.insert(position, 0);
        }
        outputs.memory_kinds = program.memories.iter().map(|&kind| &KINDS[kind].as_bytes()[0]).collect();
        outputs.memory_kind_lengths = program.memories.iter().map(|&kind| KINDS[kind].len()).collect();
        let mut ranks: Vec<_> = program.parameters.iter().map(|layout| layout.tile.rank()).collect();
        program.token_arguments.iter().for_each(|&position| ranks.insert(position, 0));
        let layouts = [&ranks, &outputs.ranks].map(|ranks| ranks.iter().copied().map(row_major).collect());
        let (module, options) = (module.into(), options.into());
        Ok(Self::handle(Arc::new(Shared {
            program,
            module,
            options,
            devices,
            local,
            outputs,
            shardings,
            layouts,
            cost: OnceLock::new(),
        })))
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
    fn compile(topology: &'static Topology, source: &'call Versioned<Source>, options: Span<u8>, executable: Out<Box<Executable>>) {
        let Source { code, format } = &source.fields;
        if **format != *b"mlir" {
            return Err(unsupported!("expected a StableHLO program, found the format {}", format.escape_ascii()));
        }
        executable.write(Executable::new(topology, code, options)?)
    }

    fn execute(
        executable: &'call Executable,
        options: &'call Versioned<ExecuteOptions>,
        argument_lists: *const *const &'call Buffer,
        device_count: usize,
        argument_count: usize,
        result_lists: *const *mut Box<Buffer>,
        done: *mut Box<Event>,
        device: Option<&'static Device>,
    ) {
        let devices = if device.is_some() && executable.shared.devices.len() == 1 { device.as_slice() } else { &executable.shared.local.0 };
        ensure!(*device_count == devices.len(), "expected arguments for {} devices, found {device_count}", devices.len());
        ensure!(!executable.is_deleted.load(Relaxed), "the executable has been deleted");
        if devices.is_empty() {
            return Ok(());
        }
        // SAFETY: there is a list of arguments for each device, of this length, unless that is zero.
        let list = |lane: usize| if *argument_count == 0 { &[] } else { unsafe { slice(*argument_lists.add(lane), *argument_count) } };
        let arguments: Vec<_> = (0..devices.len()).map(list).collect();
        let event = executable.shared.program.execute(devices, &arguments, &options.fields.not_donated, |lane, position, result| {
            // SAFETY: each device's list of results has room for as many as were announced.
            unsafe { (*result_lists.add(lane)).add(position).write(result) }
        })?;
        // SAFETY: a list of events has room for one for each device.
        (0..devices.len()).filter(|_| !done.is_null()).for_each(|lane| unsafe { done.add(lane).write(Box::new(event.clone())) })
    }

    fn partition_count(executable: &'call Executable, count: Out<usize>) {
        count.write(executable.shared.devices.len())
    }

    fn local_devices(executable: &'call Executable, devices: Out<Span<&'static Device>>) {
        devices.write(Span::of(&executable.shared.local.0))
    }

    fn local_partitions(executable: &'call Executable, ids: Out<Span<[i32; 2]>>) {
        ids.write(Span::of(&executable.shared.local.1))
    }

    fn parameter_shardings(executable: &'call Executable, count_and_lists: Out<[usize; 3]>) {
        count_and_lists.write(executable.shared.shardings[0].count_and_lists())
    }

    fn output_shardings(executable: &'call Executable, count_and_lists: Out<[usize; 3]>) {
        count_and_lists.write(executable.shared.shardings[1].count_and_lists())
    }

    fn serialize(executable: &'call Executable, bytes: Out<Owned>) {
        let Shared { program, module, options, .. } = &*executable.shared;
        ensure!(program.callbacks.is_empty(), "a program that calls Python cannot be serialised");
        bytes.write([MAGIC, &(options.len() as u64).to_le_bytes(), options, module].concat().into())
    }

    fn deserialize(topology: &'static Topology, bytes: Span<u8>, executable: Out<Box<Executable>>, new_options: Span<u8>) {
        let parts = bytes.strip_prefix(MAGIC).and_then(|rest| {
            let (length, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u64::from_le_bytes(*length) as usize)
        });
        let (options, module) = parts.ok_or_else(|| invalid!("expected an executable that this version of Luffer serialised"))?;
        executable.write(Executable::new(topology, module, if new_options.is_empty() { options } else { new_options })?)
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

    fn device_assignment(executable: &'call Executable, assignment: Out<Owned>) {
        assignment.write(serialize_assignment(&executable.shared.devices).into())
    }

    /// The module as it came, which is the only form that JAX can print.
    fn listing(executable: &'call Executable, listing: &'call mut Versioned<Listing>) {
        let (Listing { code, length, format }, module) = (&mut listing.fields, &executable.shared.module);
        if executable.shared.devices.len() > 1 {
            return Err(unsupported!("a partitioned program has no form that JAX can print"));
        }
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
        let whole = |layout: &sharding::Layout| layout.sharding.whole_shape(&layout.tile);
        let parameters = program.parameters.iter().map(whole).collect::<Result<Vec<_>>>()?;
        let optimized = || luffer_hlo::passes::optimize(&super::program::read(module)?.lower(&parameters)?);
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
