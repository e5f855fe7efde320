//! The integration tests: one binary, with a module for each topic.

mod aot;
mod cache;
mod clustering;
mod command;
mod devices;
mod files;
mod gradients;
mod graphs;
mod kernels;
mod limits;
mod onnx;
mod policy;
mod released;
#[cfg(feature = "remote-cache")]
mod remote;
mod seeing;
#[cfg(feature = "server")]
mod serve;
mod sizes;
mod sort;
mod stablehlo;
mod state;
mod sums;
mod support;
mod surface;
mod tensorflow;
mod threads;
