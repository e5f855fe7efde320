//! The read-only section, which follows the rest of the file.
//!
//! Cranelift would copy it three times, which is most of the time that a large model takes to build. So Cranelift
//! writes the section empty, and its header is then pointed at the tensors themselves.

use std::mem::offset_of;

use cranelift_module::DataId;
use cranelift_object::ObjectProduct;
use cranelift_object::object::elf::SectionHeader64;
use cranelift_object::object::read::elf::ElfFile64;
use cranelift_object::object::{LittleEndian, Object, ObjectSection};
use luffer_hlo::{Error, ErrorKind, Result, Tensor};
use luffer_runtime::abi::ALIGNMENT;

use super::Contents;
use crate::emit::internal;

/// Code reaches its data by 32-bit offsets, and the rest of a program needs room too.
const MAX_BYTES: usize = 1900 << 20;

#[derive(Default)]
pub(super) struct Weights {
    /// Each with its symbol and its offset.
    tensors: Vec<(DataId, usize, Tensor)>,
    bytes: usize,
}

impl Weights {
    pub fn add(&mut self, id: DataId, tensor: &Tensor) -> Result<()> {
        self.tensors.push((id, self.bytes, tensor.clone()));
        self.bytes += tensor.bytes().len().next_multiple_of(ALIGNMENT);
        let message = || format!("the weights are above an object file's limit of {} MiB", MAX_BYTES >> 20);
        if self.bytes <= MAX_BYTES { Ok(()) } else { Err(Error::new(ErrorKind::Limit, message())) }
    }

    pub fn finish(self, mut product: ObjectProduct) -> Result<Contents> {
        for (id, offset, tensor) in &self.tensors {
            let symbol = product.object.symbol_mut(product.data_symbol(*id));
            (symbol.value, symbol.size) = (*offset as u64, tensor.bytes().len() as u64);
        }
        let mut head = product.emit().map_err(internal)?;
        head.resize(head.len().next_multiple_of(ALIGNMENT), 0);

        type Header = SectionHeader64<LittleEndian>;
        let file = ElfFile64::<LittleEndian>::parse(&*head).map_err(internal)?;
        let headers = file.elf_header().e_shoff.get(LittleEndian) as usize;
        if let Some(index) = file.section_by_name(".rodata").map(|section| section.index().0) {
            for (field, value) in
                [(offset_of!(Header, sh_offset), head.len()), (offset_of!(Header, sh_size), self.bytes)]
            {
                let start = headers + index * size_of::<Header>() + field;
                head[start..][..size_of::<u64>()].copy_from_slice(&(value as u64).to_le_bytes());
            }
        }
        let padded = |(.., tensor): (_, _, Tensor)| {
            let padding = tensor.bytes().len().wrapping_neg() % ALIGNMENT;
            [tensor, Tensor::vector(vec![0_u8; padding])]
        };
        Ok([Tensor::vector(head)].into_iter().chain(self.tensors.into_iter().flat_map(padded)).collect())
    }
}
