//! Each op is tested with the other emitter's, in `emit::tests`. These are the tests of encoding and of allocation.

mod encoding;
mod random;
mod tiles;
