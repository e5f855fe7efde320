//! The kinds of memory that JAX knows on a CPU. They differ only in name.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::abi::{Out, Span, Versioned, functions};

/// A `PJRT_Memory`. Callers attach data of their own through the table that it starts with.
#[repr(C)]
pub struct Memory {
    table: &'static Versioned<Table>,
    id: i32,
    pub kind: &'static str,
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

pub static DEVICE: Memory = Memory::new(0, "device");
static PINNED_HOST: Memory = Memory::new(1, "pinned_host");
static UNPINNED_HOST: Memory = Memory::new(2, "unpinned_host");
pub static MEMORIES: [&Memory; 3] = [&DEVICE, &PINNED_HOST, &UNPINNED_HOST];

functions! {
    fn id(memory: &'call Memory, id: Out<i32>) {
        id.write(memory.id)
    }

    fn kind(memory: &'call Memory, kind: Out<Span<u8>>) {
        kind.write(Span::text(memory.kind))
    }
}

impl Memory {
    const fn new(id: i32, kind: &'static str) -> Self {
        Self { table: &TABLE, id, kind, attached: Mutex::new(BTreeMap::new()) }
    }

    pub fn named(kind: Option<&str>) -> &'static Self {
        MEMORIES.into_iter().find(|memory| Some(memory.kind) == kind).unwrap_or(&DEVICE)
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
