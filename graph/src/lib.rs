//! The dataflow graph, its readers and its lowering to HLO.
//!
//! A [`Graph`] lists [`Node`]s in an order in which they can run. Each node points to an [`OpDefinition`], which is
//! a lowering to HLO or, where HLO cannot express the op, a host kernel. A [`Cluster`] lowers a set of nodes to one
//! computation once its arguments' shapes are known.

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
pub mod onnx;
mod opening;
mod registry;
mod signature;
pub mod tensorflow;
mod textproto;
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
pub use textproto::Tree;
pub use types::{Dimension, TensorType};
