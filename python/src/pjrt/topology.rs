//! The devices of a job. All that a process has share its cores and its memory.

use luffer::Result;
use luffer::device::Stream;
use luffer_hlo::sharding::Devices;
use luffer_hlo::{ensure, invalid};

use super::abi::{NamedValue, Out, Span, Versioned, functions};
use super::client::Client;
use super::memory::Memory;
use super::mpi;

/// What PJRT calls a client. JAX may keep its parts for as long as the process lives.
pub struct Topology {
    pub process: usize,
    pub process_count: usize,
    devices: Vec<&'static Device>,
    local: Vec<&'static Device>,
    memories: Vec<&'static Memory>,
}

/// A device, and its description.
pub struct Device {
    pub id: usize,
    pub process: usize,
    /// Its place among those of its process.
    local_id: usize,
    is_local: bool,
    names: [String; 2],
    /// The default one first.
    pub memories: [&'static Memory; 3],
    /// Runs on different devices overlap.
    pub stream: Stream,
}

impl Topology {
    fn new(process: usize, process_count: usize, per_process: usize) -> Result<Self> {
        let count = process_count.saturating_mul(per_process);
        let most = Devices::MAX_COUNT;
        ensure!(
            (1..=most).contains(&count) && process < process_count,
            "expected from 1 to {most} devices, found {count}"
        );
        let cpu = &Client::get()?.service.devices()[0];
        let device = |id: usize| {
            let device: &'static Device = Box::leak(Box::new(Device {
                id,
                process: id / per_process,
                local_id: id % per_process,
                is_local: id / per_process == process,
                names: [format!("luffer:{id}"), format!("LufferDevice(id={id})")],
                memories: Memory::of_device(id),
                stream: Stream::new(cpu.clone()),
            }));
            device.memories.iter().for_each(|memory| memory.attach_to(device));
            device
        };
        let devices: Vec<_> = (0..count).map(device).collect();
        let local: Vec<_> = devices.iter().copied().filter(|device| device.is_local).collect();
        let memories = local.iter().flat_map(|device| device.memories).collect();
        Ok(Self { process, process_count, devices, local, memories })
    }

    pub fn device(&self, id: i64) -> Result<&'static Device> {
        let found = usize::try_from(id).ok().and_then(|id| self.devices.get(id));
        found.copied().ok_or_else(|| invalid!("expected a device's id below {}, found {id}", self.devices.len()))
    }

    pub fn first_local(&self) -> &'static Device {
        self.local[0]
    }
}

/// Defines functions that give one fact about a client or a device.
macro_rules! getters {
    ($($name:ident($subject:ident: $of:ty): $type:ty = $value:expr;)*) => {
        functions! {$(
            fn $name($subject: &'static $of, answer: Out<$type>) {
                answer.write($value)
            }
        )*}
    };
}

getters! {
    process(topology: Topology): i32 = topology.process as i32;
    devices(topology: Topology): Span<&'static Device> = Span::of(&topology.devices);
    local_devices(topology: Topology): Span<&'static Device> = Span::of(&topology.local);
    memories(topology: Topology): Span<&'static Memory> = Span::of(&topology.memories);
    description(device: Device): &'static Device = *device;
    id(device: Device): i32 = device.id as i32;
    process_of(device: Device): i32 = device.process as i32;
    local_id(device: Device): i32 = device.local_id as i32;
    is_local(device: Device): bool = device.is_local;
    name(device: Device): Span<u8> = Span::text(&device.names[0]);
    string(device: Device): Span<u8> = Span::text(&device.names[1]);
    memories_of(device: Device): Span<&'static Memory> = Span::of(&device.memories);
    default_memory(device: Device): &'static Memory = device.memories[0];
}

functions! {
    fn create(options: Span<Versioned<NamedValue>>, _store: Out<[usize; 4]>, topology: Out<&'static Topology>) {
        let option = |name: &str, default: usize| {
            let found = options.iter().find(|option| *option.fields.name == *name.as_bytes());
            found.and_then(|option| option.fields.integer()).map_or(default, |value| value as usize)
        };
        let created = Topology::new(option("node_id", 0), option("num_nodes", 1), option("device_count", 1))?;
        if created.process_count > 1 && option("is_chosen", 0) != 0 {
            // All processes must start MPI, even one that takes no part in the first program. That reports any error.
            drop(mpi::Job::join(&created));
        }
        topology.write(Box::leak(Box::new(created)))
    }

    fn look_up(topology: &'call Topology, id: i32, device: Out<&'static Device>) {
        device.write(topology.device((*id).into())?)
    }

    fn look_up_local(topology: &'call Topology, id: i32, device: Out<&'static Device>) {
        device.write(topology.local.get(*id as usize).ok_or_else(|| invalid!("this process has no device {id}"))?)
    }

    fn default_assignment(topology: &'call Topology, replicas: i32, partitions: i32, room: usize, ids: *mut i32) {
        let count = *replicas * *partitions;
        topology.device(i64::from(count) - 1)?;
        ensure!(*room >= count as usize, "expected room for {count} devices, found {room}");
        // SAFETY: there is room.
        (0..count).for_each(|id| unsafe { ids.add(id as usize).write(id) })
    }
}
