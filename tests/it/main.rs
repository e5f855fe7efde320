//! The integration tests: one binary, with a module for each topic.

mod command;
mod stablehlo;
mod support;
