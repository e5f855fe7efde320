//! An XLA-like JIT compilation service for CPUs.
//!
//! ```no_run
//! use luffer::{Session, Tensor};
//!
//! let session = Session::open("model.onnx")?;
//! let image = Tensor::from_vec(&[1, 3, 224, 224], vec![0.5_f32; 3 * 224 * 224])?;
//! let outputs = session.run(&[image])?;
//! println!("{:?}", outputs[0].values::<f32>()?);
//! # Ok::<(), luffer::Error>(())
//! ```
//!
//! A [`Model`] comes from a file, from text, from a [`graph::GraphBuilder`] or from an [`hlo::Builder`]. A [`Session`]
//! runs it on a [`Service`], which decides what to compile and when, and keeps the code.
//!
//! ```
//! use std::time::Duration;
//!
//! use luffer::{CancelToken, Config, ErrorKind, Mode, Model, RunOptions, Service, Tensor};
//!
//! let model = Model::parse("square", "hlo 1 @main(%x: f32[2]) { %y = mul(%x, %x) return %y }")?;
//! let mut config = Config::new(Mode::Strict);
//! config.threads = Some(1);
//! let session = Service::new(config)?.session(&model)?;
//!
//! let options = RunOptions::default().with_cancel(CancelToken::with_timeout(Duration::from_secs(60))?);
//! let outputs = session.run_with(vec![Tensor::vector(vec![3.0_f32, 4.0])], &options)?;
//! assert_eq!(*outputs[0].values::<f32>()?, [9.0, 16.0]);
//! assert_eq!(session.run(&[Tensor::scalar(3.0_f32)]).unwrap_err().kind, ErrorKind::Invalid);
//! # Ok::<(), luffer::Error>(())
//! ```
//!
//! # Compatibility
//!
//! What these pages show keeps working in later releases. So does `luffer-core`, which has the same items, and a
//! feature for each reader. What the pages hide, and the other crates `luffer-*`, may change in any.
//!
//! - Enums may gain variants, and structs of options or results may gain fields. Those that can be written as literals
//!   never will: [`Shape`], and the descriptions of dimensions in [`hlo`].
//! - Traits gain only methods that have a default.
//! - Four other crates show through, at these versions: `smallvec` 1 in [`Dims`], [`hlo::Sizes`] and [`hlo::Window`],
//!   `half` 2 and `num-complex` 0.4 as [`Element`]s, and `bytemuck` 1 in the vectors that are [`Storage`].

#![deny(unsafe_code)]
#![warn(missing_docs)]

#[cfg(feature = "command")]
extern crate self as luffer;

#[cfg(feature = "command")]
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod command;

pub use luffer_core::*;

/// Keeps the manual's examples compiling.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/jit.md"), include_str!("../docs/kernels.md"), include_str!("../docs/sizes.md"))]
#[doc = include_str!("../docs/gradients.md")]
struct Manual;
