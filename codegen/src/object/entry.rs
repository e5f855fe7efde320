//! What stands between a C caller and an artifact's entry point: the table of inputs, and the host.

use std::mem::offset_of;

use cranelift::prelude::types::{I32, I64};
use cranelift::prelude::{InstBuilder, IntCC, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cranelift_module::{FuncId, Linkage};
use luffer_hlo::Result;
use luffer_runtime::abi::{ALIGNMENT, Host};

use super::{Binding, Body, Platform, Prototype, Refusal, Variant, Writer};

/// Exports, entry points and a parallel-for all take four words.
pub(super) const RUN: Prototype = (&[I64; 4], I32);

/// The sizes come before those.
pub(super) const RUN_SIZED: Prototype = (&[I64; 5], I32);

const TASK: Prototype = (&[I64; 2], I32);

pub(super) const WORD: usize = size_of::<u64>();

/// The functions that all of an object's exports use.
#[derive(Clone, Copy)]
pub(super) struct Support {
    with_default_flags: FuncId,
    serial_for: FuncId,
    threaded_for: FuncId,
}

impl<'a> Writer<'a> {
    pub(super) fn support(&mut self, name: &str, platform: &Platform) -> Result<Support> {
        let with_default_flags = self.with_default_flags(name, platform)?;
        Ok(Support {
            with_default_flags,
            serial_for: self.serial_for(name)?,
            threaded_for: self.threaded_for(name, with_default_flags)?,
        })
    }

    /// The function that runs `variant`, with the prototype of a sized run.
    pub(super) fn variant(&mut self, name: &str, variant: &'a Variant, support: Support) -> Result<FuncId> {
        let entry = self.define_bytes(&format!("{name}.code"), RUN, &variant.code.bytes)?;
        self.code.push((entry, &variant.code));
        let tensors = variant.inputs.iter().filter_map(|input| match input {
            Binding::Data(tensor) => Some(tensor),
            _ => None,
        });
        let mut data = tensors.map(|tensor| self.data(tensor)).collect::<Result<Vec<_>>>()?.into_iter();
        self.define(name, Linkage::Local, RUN_SIZED, |f, parameters| {
            let [sizes, inputs, outputs, workspace, threads] = [0, 1, 2, 3, 4].map(|position| parameters[position]);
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
                    Binding::Sizes => sizes,
                };
                f.store(table, position * WORD, address);
            }
            let host = f.host(threads, support);
            let entry = f.function_address(entry);
            f.call(support.with_default_flags, &[entry, table, outputs, workspace, host])
        })
    }

    /// A parallel-for that stays on the calling thread.
    fn serial_for(&mut self, name: &str) -> Result<FuncId> {
        self.define(&format!("{name}.serial_for"), Linkage::Local, RUN, |f, parameters| {
            let [task, arguments, count] = [1, 2, 3].map(|position| parameters[position]);
            let [test, body, done] = [(); 3].map(|()| f.b.create_block());
            let index = f.b.append_block_param(test, I64);
            let zero = f.b.ins().iconst(I64, 0);
            f.b.ins().jump(test, &[zero.into()]);
            f.b.switch_to_block(test);
            let is_left = f.b.ins().icmp(IntCC::UnsignedLessThan, index, count);
            f.b.ins().brif(is_left, body, &[], done, &[]);
            f.b.switch_to_block(body);
            f.call_at(task, TASK, &[arguments, index]);
            let next = f.offset(index, 1);
            f.b.ins().jump(test, &[next.into()]);
            f.b.switch_to_block(done);
            f.status(0)
        })
    }

    /// A parallel-for whose context is a `luffer_threads`. Those threads have flags of their own, so they are given a
    /// task that wraps the real one, and whose arguments are the real one and its arguments.
    fn threaded_for(&mut self, name: &str, with_default_flags: FuncId) -> Result<FuncId> {
        let wrapper = self.define(&format!("{name}.task"), Linkage::Local, TASK, |f, parameters| {
            let [task, arguments] = [0, WORD].map(|field| f.load(parameters[0], field));
            let unused = f.b.ins().iconst(I64, 0);
            f.call(with_default_flags, &[task, arguments, parameters[1], unused, unused])
        })?;
        self.define(&format!("{name}.threaded_for"), Linkage::Local, RUN, |f, parameters| {
            let [threads, task, arguments, count] = [0, 1, 2, 3].map(|position| parameters[position]);
            let wrapped = f.stack_memory(2 * WORD);
            f.store(wrapped, 0, task);
            f.store(wrapped, WORD, arguments);
            let [context, parallel_for] = [0, WORD].map(|field| f.load(threads, field));
            let wrapper = f.function_address(wrapper);
            f.call(with_default_flags, &[parallel_for, context, wrapper, wrapped, count])
        })
    }
}

impl Body<'_> {
    /// A [`Host`] on the stack. Code without library calls or profiling reads only its threads and its cancel flag.
    fn host(&mut self, threads: Value, support: Support) -> Value {
        let host = self.stack_memory(size_of::<Host>() + WORD);
        let never = self.offset(host, size_of::<Host>());
        let zero = self.b.ins().iconst(I64, 0);
        self.store(never, 0, zero);
        self.store(host, offset_of!(Host, cancel), never);
        self.store(host, offset_of!(Host, threads), zero);
        let [threaded, serial] = [support.threaded_for, support.serial_for].map(|id| self.function_address(id));
        let parallel_for = self.b.ins().select(threads, threaded, serial);
        self.store(host, offset_of!(Host, parallel_for), parallel_for);
        self.store(host, offset_of!(Host, context), threads);
        host
    }

    pub(super) fn stack_memory(&mut self, bytes: usize) -> Value {
        let slot = self.b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes as u32, 3));
        self.b.ins().stack_addr(I64, slot, 0)
    }

    pub(super) fn refuse_unless(&mut self, condition: Value, refusal: Refusal) {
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

    pub(super) fn load(&mut self, base: Value, offset: usize) -> Value {
        self.b.ins().load(I64, MemFlagsData::trusted(), base, offset as i32)
    }

    pub(super) fn store(&mut self, base: Value, offset: usize, word: Value) {
        self.b.ins().store(MemFlagsData::trusted(), word, base, offset as i32);
    }
}
