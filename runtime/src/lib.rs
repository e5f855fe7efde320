//! Memory, threads and the calling convention of compiled code.

pub mod abi;
