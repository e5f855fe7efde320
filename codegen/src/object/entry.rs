//! What stands between a C caller and an artifact's entry point: the table of inputs, and the host.

use std::mem::offset_of;

use cranelift::prelude::types::{I32, I64};
use cranelift::prelude::{InstBuilder, IntCC, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cranelift_module::{FuncId, Linkage};
use luffer_hlo::Result;
use luffer_runtime::abi::{ALIGNMENT, Host};

use super::{Binding, Body, Prototype, Refusal, Variant, Writer};

/// Exports, entry points and a parallel-for all take four words.
pub(super) const RUN: Prototype = (&[I64; 4], I32);

const WORD: usize = size_of::<u64>();

/// A `luffer_threads` is laid out as the start of a [`Host`] is.
const THREAD_FIELDS: [usize; 2] = [offset_of!(Host, context), offset_of!(Host, parallel_for)];

impl<'a> Writer<'a> {
    /// The function that runs `variant`, with the prototype of an export. `serial` serves callers without threads.
    pub(super) fn variant(&mut self, name: &str, variant: &'a Variant, serial: FuncId) -> Result<FuncId> {
        let entry = self.define_bytes(&format!("{name}.code"), RUN, &variant.code.bytes)?;
        self.code.push((entry, &variant.code));
        let tensors = variant.inputs.iter().filter_map(|input| match input {
            Binding::Data(tensor) => Some(tensor),
            _ => None,
        });
        let mut data = tensors.map(|tensor| self.data(tensor)).collect::<Result<Vec<_>>>()?.into_iter();
        self.define(name, Linkage::Local, RUN, |f, parameters| {
            let [inputs, outputs, workspace, threads] = [0, 1, 2, 3].map(|position| parameters[position]);
            f.refuse_unless(workspace, Refusal::NoWorkspace);
            let beyond = f.offset(workspace, ALIGNMENT - 1);
            let mask = f.b.ins().iconst(I64, -(ALIGNMENT as i64));
            let workspace = f.b.ins().band(beyond, mask);
            let table = f.offset(workspace, variant.table_offset());
            for (position, input) in variant.inputs.iter().enumerate() {
                let address = match input {
                    Binding::Input(index) => f.load(inputs, index * WORD),
                    Binding::Output(index) => f.load(outputs, index * WORD),
                    Binding::Data(_) => f.data_address(data.next().expect("each tensor is defined")),
                };
                f.store(table, position * WORD, address);
            }
            let host = f.host(threads, serial);
            f.call(entry, &[table, outputs, workspace, host])
        })
    }

    /// A parallel-for that stays on the calling thread.
    pub(super) fn serial_for(&mut self, name: &str) -> Result<FuncId> {
        self.define(name, Linkage::Local, RUN, |f, parameters| {
            let [task, arguments, count] = [1, 2, 3].map(|position| parameters[position]);
            let [test, body, done] = [(); 3].map(|()| f.b.create_block());
            let (index, zero) = (f.b.append_block_param(test, I64), f.b.ins().iconst(I64, 0));
            f.b.ins().jump(test, &[zero.into()]);
            f.b.switch_to_block(test);
            let is_left = f.b.ins().icmp(IntCC::UnsignedLessThan, index, count);
            f.b.ins().brif(is_left, body, &[], done, &[]);
            f.b.switch_to_block(body);
            f.call_at(task, (&[I64; 2], I32), &[arguments, index]);
            let next = f.offset(index, 1);
            f.b.ins().jump(test, &[next.into()]);
            f.b.switch_to_block(done);
            f.status(0)
        })
    }
}

impl Body<'_> {
    /// A [`Host`] on the stack. Code without library calls or profiling reads only its threads and its cancel flag.
    fn host(&mut self, threads: Value, serial: FuncId) -> Value {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, (size_of::<Host>() + WORD) as u32, 3);
        let slot = self.b.create_sized_stack_slot(slot);
        let (host, zero) = (self.b.ins().stack_addr(I64, slot, 0), self.b.ins().iconst(I64, 0));
        let (serial, never) = (self.function_address(serial), self.offset(host, size_of::<Host>()));
        self.store(never, 0, zero);
        self.store(host, offset_of!(Host, cancel), never);
        self.store(host, offset_of!(Host, context), zero);
        self.store(host, offset_of!(Host, parallel_for), serial);
        let source = self.b.ins().select(threads, threads, host);
        for field in THREAD_FIELDS {
            let word = self.load(source, field);
            self.store(host, field, word);
        }
        host
    }

    fn refuse_unless(&mut self, condition: Value, refusal: Refusal) {
        let [go_on, refuse] = [(); 2].map(|()| self.b.create_block());
        self.b.ins().brif(condition, go_on, &[], refuse, &[]);
        self.b.switch_to_block(refuse);
        let status = self.status(refusal as i64);
        self.b.ins().return_(&[status]);
        self.b.switch_to_block(go_on);
    }

    pub(super) fn status(&mut self, status: i64) -> Value {
        self.b.ins().iconst(I32, status)
    }

    fn offset(&mut self, base: Value, distance: usize) -> Value {
        let distance = self.b.ins().iconst(I64, distance as i64);
        self.b.ins().iadd(base, distance)
    }

    fn load(&mut self, base: Value, offset: usize) -> Value {
        self.b.ins().load(I64, MemFlagsData::trusted(), base, offset as i32)
    }

    fn store(&mut self, base: Value, offset: usize, word: Value) {
        self.b.ins().store(MemFlagsData::trusted(), word, base, offset as i32);
    }
}
