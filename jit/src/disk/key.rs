//! What names an entry: a hash of all that the compiler reads.

use std::hash::{Hash, Hasher};

use luffer_codegen::Options;
use luffer_hlo::{Computation, Instruction, Region};
use rustc_hash::FxHashMap;

use super::{BUILD, TRIPLE};

/// The hexadecimal digits of a hash that are kept.
pub(super) const DIGITS: usize = 32;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub id: String,
    /// The hash of the computation alone.
    pub computation: String,
}

impl Key {
    /// The target, which is among the options, stands for the CPU features and the back end in use.
    pub fn new(computation: &Computation, options: &Options) -> Self {
        let computation = digest(computation, &mut FxHashMap::default());
        let mut whole = Digest::default();
        (BUILD, TRIPLE, options, computation).hash(&mut whole);
        let [id, computation] = [whole.finalize(), computation].map(|hash| hash.to_hex()[..DIGITS].into());
        Self { id, computation }
    }
}

/// Each region is hashed once: regions that share regions would otherwise take exponential time.
fn digest(computation: &Computation, regions: &mut FxHashMap<*const Computation, blake3::Hash>) -> blake3::Hash {
    let mut state = Digest::default();
    (computation.parameter_shapes(), computation.results(), computation.instructions().len()).hash(&mut state);
    let empty = Region::default();
    // The shapes of results follow from the rest.
    for Instruction { op, operands, .. } in computation.instructions() {
        operands.hash(&mut state);
        if op.regions().is_empty() {
            op.hash(&mut state);
            continue;
        }
        let mut bare = op.clone();
        bare.regions_mut().into_iter().for_each(|region| *region = empty.clone());
        bare.hash(&mut state);
        for region in op.regions() {
            let known = regions.get(&Region::as_ptr(region)).copied();
            let hash = known.unwrap_or_else(|| digest(region, regions));
            regions.insert(Region::as_ptr(region), hash);
            hash.hash(&mut state);
        }
    }
    state.finalize()
}

/// BLAKE3, fed in pieces large enough for its vector code.
#[derive(Default)]
struct Digest {
    hasher: blake3::Hasher,
    pending: Vec<u8>,
}

impl Digest {
    fn finalize(&self) -> blake3::Hash {
        self.hasher.clone().update(&self.pending).finalize()
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        const PIECE: usize = 32 << 10;
        if self.pending.len() + bytes.len() < PIECE {
            return self.pending.extend_from_slice(bytes);
        }
        let (filling, rest) = bytes.split_at(PIECE - self.pending.len());
        let (whole, rest) = rest.split_at(rest.len() / PIECE * PIECE);
        self.pending.extend_from_slice(filling);
        self.hasher.update(&self.pending).update(whole);
        self.pending.clear();
        self.pending.extend_from_slice(rest);
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(*self.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }
}
