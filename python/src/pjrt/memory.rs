//! The device's one memory, to which callers attach data of their own through the table that it starts with.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::abi::Versioned;

/// A `PJRT_Memory`.
#[repr(C)]
pub struct Memory {
    table: &'static Versioned<Table>,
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

pub static MEMORY: Memory = Memory { table: &TABLE, attached: Mutex::new(BTreeMap::new()) };

impl Memory {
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
