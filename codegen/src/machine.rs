//! What the compiler assumes of the processor. Packing, grouping, tiling and prefetching all derive their sizes from
//! this.
//!
//! Nothing here is probed at run time. Cache sizes decide how a sum is cut, and so its rounding, and code for one
//! target must give the same bits on every machine that runs it. So each figure is the least among the processors that
//! matter: AMD's since Zen 2, Intel's servers since Skylake, and Arm's Neoverse.

use luffer_hlo::{ElementType, Packing};

use crate::{Level, Target};

#[derive(Clone, Copy)]
pub struct Machine {
    /// The 32-bit lanes of a vector.
    pub lanes: usize,
    pub vector_registers: usize,
    /// Vector operations that start in each cycle. All of those processors have two multiply-add units.
    pub vector_units: usize,
    pub has_fma: bool,
    /// The bytes that one instruction multiplies, four in each lane, and adds to a sum.
    pub byte_dot: Option<Packing>,
    /// Whether one multiplies them in pairs, whose sums must fit 16 bits.
    pub has_pair_dot: bool,
    /// Whether a load can widen f16 to f32.
    pub loads_f16: bool,
    /// Whether a gather or a scatter beats moving the lanes one by one. Measured, only AVX-512's do.
    pub has_fast_gather: bool,
    /// Whether a store takes a mask. AVX2's does too, but is slower on AMD's processors than its lanes one by one.
    pub has_masked_store: bool,
    /// Whether an address takes an index and a displacement together. If not, each pointer costs a loop an addition.
    pub has_full_addresses: bool,
    /// Independent multiply-adds that keep the units busy: two units, times a latency of four cycles.
    pub sums_in_flight: usize,
    /// The length of a chain of dependent instructions past which the scheduler no longer sees the next chain. Measured
    /// on `exp` and `tanh`.
    pub long_chain: usize,

    pub line_bytes: usize,
    /// The data caches of one core, as on Zen 2 and 3.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// What a core reads in a cycle from the L2 cache, and from beyond it. Measured on Zen 3.
    pub l2_bytes_per_cycle: usize,
    pub memory_bytes_per_cycle: usize,
    /// Accesses this far apart are not one stream to the hardware prefetcher. Measured on column sums.
    pub stream_gap_bytes: usize,

    /// Less work than this is done before a second thread would have helped: about five microseconds, or several times
    /// what it takes to hand a task to an awake worker and fetch its results.
    pub parallel_cycles: usize,
}

impl Target {
    /// Whether one instruction multiplies such integers and adds them to a sum.
    pub const fn has_dot_add(self, packing: Packing) -> bool {
        let has_vnni = matches!(self.level(), Level::Avx2Vnni | Level::Avx512Vnni);
        match packing {
            // `vpdpbusd`, or its twin `usdot`.
            Packing::Bytes => has_vnni || matches!(self.level(), Level::NeonI8mm),
            // `sdot`.
            Packing::SignedBytes => matches!(self.level(), Level::NeonDotProd | Level::NeonI8mm),
            // `vpdpwssd`, which Cranelift does not know.
            Packing::Halves => has_vnni && self.is_wide(),
            Packing::Pairs => false,
        }
    }
}

impl Machine {
    pub fn new(target: Target) -> Self {
        Self {
            lanes: target.lanes(),
            vector_registers: target.vector_registers(),
            vector_units: 2,
            has_fma: target.has_fma(),
            byte_dot: [Packing::Bytes, Packing::SignedBytes].into_iter().find(|&packing| target.has_dot_add(packing)),
            has_pair_dot: target.level().is_x86(),
            loads_f16: target.is_wide(),
            has_fast_gather: target.lanes() == 16,
            has_masked_store: target.lanes() == 16,
            has_full_addresses: target.level().is_x86(),
            sums_in_flight: 8,
            long_chain: 20,
            line_bytes: 64,
            l1_bytes: 32 << 10,
            l2_bytes: 512 << 10,
            l2_bytes_per_cycle: 24,
            memory_bytes_per_cycle: 8,
            stream_gap_bytes: 1024,
            parallel_cycles: 16_000,
        }
    }

    /// How many vectors of `element` the registers hold. A vector of 64-bit lanes takes two.
    pub fn vectors(&self, element: ElementType) -> usize {
        self.vector_registers / element.bytes().div_ceil(4)
    }

    /// The width, in vectors, of the register tile of a contraction with so many columns. A packed panel is as wide.
    ///
    /// An eighth of the registers across leaves room for six rows of accumulators, which needs the fewest loads for
    /// each multiply-add. A slightly narrower tile is better if it divides the columns, so that none is left over.
    pub fn tile_width(&self, columns: usize, element: ElementType) -> usize {
        let widest = self.vectors(element) / 8;
        let vectors = columns.div_ceil(self.lanes);
        if vectors <= widest {
            return vectors;
        }
        // Among many tiles a leftover one matters less than the loads that a narrow one adds.
        let is_wide_enough = |width: usize| width > 2 || width == 2 && vectors < 16;
        let divides = |&width: &usize| vectors.is_multiple_of(width) && is_wide_enough(width);
        (widest.div_ceil(2)..=widest).rev().find(divides).unwrap_or(widest)
    }
}
