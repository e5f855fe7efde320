//! Aligned memory for tensors and workspaces.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::Pod;
use luffer_hlo::{Result, Shape, Storage, Tensor, out_of_memory};
use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::PerProcess;
use crate::abi::ALIGNMENT;
use crate::sweep::Kept;

/// From this size up, `malloc` would hand freed memory back to the system, and each call would fault it in again.
const MAPPED_BYTES: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Memory gets huge pages once it has served this often. A fresh huge page can cost a virtual machine many
/// milliseconds, which a first call should not wait for.
#[cfg(target_os = "linux")]
const USES_FOR_HUGE_PAGES: u32 = 3;
/// How much idle memory survives a request that none of it could serve.
const IDLE_BYTES: usize = 32 << 20;
/// Idle memory of up to so many times the size serves a request, which spares the faults of fresh pages.
const MOST_SLACK: usize = 3;
/// Below this, the two system calls of [`check_room`] would show beside the work.
const CHECKED_BYTES: usize = 16 << 20;

/// Hands out aligned buffers, and recycles the large ones.
#[derive(Default)]
pub struct Allocator {
    /// Oldest first.
    idle: PerProcess<Mutex<Vec<Kept<Block>>>>,
    bytes_in_use: AtomicUsize,
    peak_bytes: AtomicUsize,
    allocations: AtomicUsize,
}

/// What an [`Allocator`] has handed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocatorStats {
    /// Results, workspaces and prepared weights that are alive.
    pub bytes_in_use: usize,
    /// The most that `bytes_in_use` has been.
    pub peak_bytes: usize,
    /// Freed, and kept for reuse.
    pub idle_bytes: usize,
    /// How many buffers were asked for.
    pub allocations: usize,
}

impl Allocator {
    /// A buffer of unspecified content, whose memory serves another once it is dropped.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        if bytes < MAPPED_BYTES {
            return self.allocate_lasting(bytes);
        }
        let capacity = size_class(bytes).ok_or_else(|| out_of_memory(bytes))?;
        let block = self.take_idle(capacity).or_else(|| Block::map(capacity));
        self.lend(block, bytes, true)
    }

    /// A buffer that is expected to live long, and goes back to the system once it is dropped.
    pub fn allocate_lasting(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        self.lend(if bytes < MAPPED_BYTES { Block::heap(bytes) } else { Block::map(bytes) }, bytes, false)
    }

    /// A tensor of unspecified content that nothing else shares.
    pub fn tensor(self: &Arc<Self>, shape: &Shape) -> Result<Tensor> {
        Tensor::new(shape.clone(), self.allocate(shape.bytes())?)
    }

    /// The figures as they are now.
    pub fn stats(&self) -> AllocatorStats {
        AllocatorStats {
            bytes_in_use: self.bytes_in_use.load(Relaxed),
            peak_bytes: self.peak_bytes.load(Relaxed),
            idle_bytes: self.idle.lock().iter().map(|block| block.value.capacity).sum(),
            allocations: self.allocations.load(Relaxed),
        }
    }

    pub(crate) fn sweep(&self) {
        // Unmapping takes long, so it waits until the lock is free.
        let _unwanted: Vec<_> = self.idle.lock().extract_if(.., |block| !block.survives_sweep()).collect();
    }

    fn take_idle(&self, capacity: usize) -> Option<Block> {
        let mut idle = self.idle.lock();
        let holding = |most: usize| idle.iter().rposition(|block| (capacity..=most).contains(&block.value.capacity));
        if let Some(newest) = holding(capacity).or_else(|| holding(capacity.saturating_mul(MOST_SLACK))) {
            let mut block = idle.remove(newest).value;
            drop(idle);
            block.reuse();
            return Some(block);
        }
        let mut left: usize = idle.iter().map(|block| block.value.capacity).sum();
        idle.retain(|block| {
            let keep = left <= IDLE_BYTES;
            left -= block.value.capacity;
            keep
        });
        None
    }

    fn lend(self: &Arc<Self>, block: Option<Block>, bytes: usize, recycled: bool) -> Result<Buffer> {
        let block = block.ok_or_else(|| out_of_memory(bytes))?;
        let in_use = self.bytes_in_use.fetch_add(bytes, Relaxed) + bytes;
        if in_use > self.peak_bytes.load(Relaxed) {
            self.peak_bytes.fetch_max(in_use, Relaxed);
        }
        self.allocations.fetch_add(1, Relaxed);
        Ok(Buffer { block, bytes, recycled, owner: self.clone() })
    }
}

/// Rounds up, so that similar requests share memory. A small page that is never touched costs nothing, so below a huge
/// page the sizes are powers of two. Above it there are four for each.
fn size_class(bytes: usize) -> Option<usize> {
    if bytes <= HUGE_PAGE / 2 {
        return Some(bytes.next_power_of_two());
    }
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2))
}

/// Asks the system for the memory that a library is about to take, since the library would abort if it were refused.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    if bytes < CHECKED_BYTES { Ok(()) } else { Block::map(bytes).map(drop).ok_or_else(|| out_of_memory(bytes)) }
}

/// Bytes as elements. They are copied only if they are not aligned.
pub(crate) fn elements<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    let copy = |_| bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect();
    bytemuck::try_cast_slice(bytes).map_or_else(copy, Cow::Borrowed)
}

/// The same for bytes that `write` fills.
pub(crate) fn with_elements<T: Pod>(bytes: &mut [u8], write: impl FnOnce(&mut [T])) {
    if let Ok(aligned) = bytemuck::try_cast_slice_mut(bytes) {
        return write(aligned);
    }
    let mut aligned = vec![T::zeroed(); bytes.len() / size_of::<T>()];
    write(&mut aligned);
    bytes.copy_from_slice(bytemuck::cast_slice(&aligned));
}

/// Bytes that start on an [`ALIGNMENT`] boundary.
pub struct Buffer {
    block: Block,
    bytes: usize,
    recycled: bool,
    owner: Arc<Allocator>,
}

impl Buffer {
    /// Brings in all its pages, which is quicker than the faults of one thread that writes them.
    pub fn populated(self) -> Self {
        #[cfg(target_os = "linux")]
        if let Memory::Mapped(map) = &self.block.memory {
            // A kernel that refuses only leaves the faults to happen.
            let _ = map.advise_range(memmap2::Advice::PopulateWrite, self.block.start, self.bytes);
        }
        self
    }

    /// Notes that the memory serves once more.
    pub(crate) fn reuse(&mut self) {
        self.block.reuse();
    }

    /// The bytes, to be written.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        let all: &mut [u8] = match &mut self.block.memory {
            Memory::Heap(vector) => vector,
            Memory::Mapped(map) => map,
        };
        &mut all[self.block.start..][..self.bytes]
    }
}

impl Storage for Buffer {
    fn bytes(&self) -> &[u8] {
        let all: &[u8] = match &self.block.memory {
            Memory::Heap(vector) => vector,
            Memory::Mapped(map) => map,
        };
        &all[self.block.start..][..self.bytes]
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(self.as_mut_slice())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.owner.bytes_in_use.fetch_sub(self.bytes, Relaxed);
        if self.recycled {
            let empty = Block { memory: Memory::Heap(Vec::new()), start: 0, capacity: 0, uses: 0 };
            self.owner.idle.lock().push(Kept::new(std::mem::replace(&mut self.block, empty)));
        }
    }
}

struct Block {
    memory: Memory,
    start: usize,
    capacity: usize,
    uses: u32,
}

enum Memory {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

impl Block {
    /// Aligns by hand, since `malloc` is several times faster than `posix_memalign`.
    fn heap(capacity: usize) -> Option<Self> {
        let mut vector = Vec::new();
        vector.try_reserve_exact(capacity + ALIGNMENT - 1).ok()?;
        vector.resize(capacity + ALIGNMENT - 1, 0_u8);
        Some(Self { start: vector.as_ptr().align_offset(ALIGNMENT), memory: Memory::Heap(vector), capacity, uses: 0 })
    }

    /// The pages come when they are first written, so the threads that write share the faults.
    fn map(capacity: usize) -> Option<Self> {
        let slack = if capacity >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let map = MmapMut::map_anon(capacity.checked_add(slack)?).ok()?;
        Some(Self { start: map.as_ptr().align_offset(slack.max(1)), memory: Memory::Mapped(map), capacity, uses: 0 })
    }

    fn reuse(&mut self) {
        self.uses = self.uses.saturating_add(1);
        #[cfg(target_os = "linux")]
        if let (Memory::Mapped(map), USES_FOR_HUGE_PAGES) = (&mut self.memory, self.uses) {
            const MADV_COLLAPSE: i32 = 25;
            let whole_pages = &mut map[self.start..][..self.capacity - self.capacity % HUGE_PAGE];
            for advice in [libc::MADV_HUGEPAGE, MADV_COLLAPSE] {
                // SAFETY: the range is this block's own, and neither advice changes its content. A refusal is harmless.
                unsafe { libc::madvise(whole_pages.as_mut_ptr().cast(), whole_pages.len(), advice) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use luffer_hlo::ErrorKind;

    use super::*;

    #[test]
    fn buffers_are_aligned_and_counted() {
        let allocator = Arc::new(Allocator::default());
        let sizes = [0, 1, 100, MAPPED_BYTES, 2 * HUGE_PAGE + 5];
        let buffers = sizes.map(|bytes| allocator.allocate(bytes).unwrap());
        for (buffer, bytes) in buffers.iter().zip(sizes) {
            assert_eq!((buffer.bytes().len(), buffer.bytes().as_ptr().addr() % ALIGNMENT), (bytes, 0));
        }
        drop(buffers);
        let stats = allocator.stats();
        assert_eq!((stats.bytes_in_use, stats.peak_bytes, stats.allocations), (0, sizes.iter().sum(), 5));
    }

    #[test]
    fn large_buffers_are_recycled_within_a_bound() {
        let allocator = Arc::new(Allocator::default());
        allocator.allocate(1 << 20).unwrap().as_mut_slice()[0] = 7;
        assert_eq!(allocator.allocate((1 << 20) - 100).unwrap().bytes()[0], 7);
        assert_eq!(allocator.allocate(1 << 19).unwrap().bytes()[0], 7);
        drop(allocator.allocate(2 * IDLE_BYTES));
        drop(allocator.allocate(4 << 20));
        assert_eq!(allocator.stats().idle_bytes, 4 << 20);
    }

    #[test]
    fn failed_allocation_is_an_error() {
        for bytes in [1 << 60, usize::MAX] {
            assert_eq!(Arc::new(Allocator::default()).allocate(bytes).err().unwrap().kind, ErrorKind::Limit);
        }
    }
}
