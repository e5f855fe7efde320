//! The kinds of memory that JAX knows on a CPU. They differ only in name.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::abi::{Out, Span, Versioned, functions};
use super::topology::Device;

/// A `PJRT_Memory`. Callers attach data of their own through the table that it starts with.
#[repr(C)]
pub struct Memory {
    table: &'static Versioned<Table>,
    id: usize,
    kind: usize,
    device: OnceLock<[&'static Device; 1]>,
    attached: Mutex<BTreeMap<Address, Attachment>>,
}

/// A pointer that only the caller follows.
type Address = usize;
type Destructor = Option<extern "C" fn(Address)>;

/// The fields of a `PJRT_Memory_FunctionTable`.
#[repr(C)]
struct Table {
    instance_bytes: usize,
    get_user_data: extern "C" fn(&Memory, key: Address) -> Address,
    set_user_data: extern "C" fn(&Memory, key: Address, data: Address, Destructor),
}

static TABLE: Versioned<Table> = Versioned::new(Table {
    // The part of a memory that the header describes.
    instance_bytes: size_of::<&Table>(),
    get_user_data: Memory::get_user_data,
    set_user_data: Memory::set_user_data,
});

pub const KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

functions! {
    fn id(memory: &'call Memory, id: Out<i32>) {
        id.write(memory.id as i32)
    }

    fn kind(memory: &'call Memory, kind: Out<Span<u8>>) {
        kind.write(Span::text(KINDS[memory.kind]))
    }

    fn kind_id(memory: &'call Memory, id: Out<i32>) {
        id.write(memory.kind as i32)
    }

    fn devices(memory: &'static Memory, devices: Out<Span<&'static Device>>) {
        devices.write(Span::of(memory.device.wait()))
    }
}

impl Memory {
    /// One of each kind.
    pub fn of_device(device: usize) -> [&'static Self; 3] {
        std::array::from_fn(|kind| {
            let id = device * KINDS.len() + kind;
            &*Box::leak(Box::new(Self { table: &TABLE, id, kind, device: OnceLock::new(), attached: Mutex::default() }))
        })
    }

    pub fn attach_to(&self, device: &'static Device) {
        self.device.get_or_init(|| [device]);
    }

    pub fn device(&self) -> &'static Device {
        self.device.wait()[0]
    }

    pub fn kind_named(name: Option<&str>) -> usize {
        KINDS.iter().position(|&kind| Some(kind) == name).unwrap_or(0)
    }

    extern "C" fn get_user_data(&self, key: Address) -> Address {
        self.attached.lock().get(&key).map_or(0, |attachment| attachment.data)
    }

    extern "C" fn set_user_data(&self, key: Address, data: Address, destructor: Destructor) {
        // Its destructor may come back here, so it runs once the lock is free.
        let _replaced = self.attached.lock().insert(key, Attachment { data, destructor });
    }
}

struct Attachment {
    data: Address,
    destructor: Destructor,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            destructor(self.data);
        }
    }
}
