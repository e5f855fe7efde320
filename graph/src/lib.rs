//! The dataflow graph, its readers and its lowering to HLO.
//!
//! A [`Graph`] lists [`Node`]s in an order in which they can run. Each node points to an [`OpDefinition`], which is
//! a lowering to HLO or, where HLO cannot express the op, a host kernel. A [`Cluster`] lowers a set of nodes to one
//! computation once its arguments' shapes are known.

// Each reader uses a part of the helpers.
#![cfg_attr(not(all(feature = "onnx", feature = "tflite")), allow(unused))]

mod attribute;
mod budget;
mod builder;
pub mod file;
pub mod gradient;
mod graph;
mod half;
mod helpers;
mod host;
mod kind;
mod lower;
mod node;
#[cfg(feature = "onnx")]
pub mod onnx;
mod opening;
mod registry;
mod signature;
#[cfg(feature = "tensorflow")]
pub mod tensorflow;
#[cfg(feature = "tensorflow")]
mod textproto;
#[cfg(feature = "tflite")]
pub mod tflite;
mod types;
mod variables;

pub use attribute::{Attribute, Attributes, FromAttribute};
pub use builder::GraphBuilder;
pub use graph::{Graph, NodeId, Origin, TensorId, TensorInfo};
pub use half::{Halves, round_half};
pub use host::{Call, Interpreter, Runner};
pub use kind::Kind;
pub use lower::{Argument, Checks, Cluster, Context, Operand};
pub use node::Node;
pub use opening::Opening;
pub use registry::{OpDefinition, Registry, Use};
pub use signature::Signature;
#[cfg(feature = "tensorflow")]
pub use textproto::Tree;
pub use types::{Dimension, TensorType};
