//! One library with two ways in: Python imports it as `luffer._native`, and JAX loads it as a PJRT plugin.

#![cfg(feature = "extension")]

mod array;
mod callback;
mod ffi;
mod interrupt;
mod pjrt;
mod session;
mod state;

use std::ffi::OsString;
use std::process::ExitCode;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(luffer, Error, PyException, "A model or its inputs are wrong, or Luffer cannot run them.");

fn raise(error: luffer::Error) -> PyErr {
    Error::new_err(error.message)
}

/// Runs the `luffer` command, and returns its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| (luffer::command::run(arguments) != ExitCode::SUCCESS).into())
}

/// Refuses a call whose inputs are not the model's, as Rust's `run_named` does.
#[pyfunction]
fn check_names(unknown: Vec<String>, missing: Vec<String>) -> PyResult<()> {
    luffer_jit::names::check_names(&unknown, &missing).map_err(raise)
}

/// The entries of the disk cache as JSON: those in `folder`, or else where the environment puts them.
#[pyfunction]
fn cache_entries(py: Python, folder: Option<std::path::PathBuf>) -> PyResult<String> {
    session::without_gil(py, || {
        let folder = folder
            .map_or_else(|| luffer::Config::default().with_environment().map(|it| it.cache_dir), |it| Ok(Some(it)))?;
        folder.map_or(Ok("[]".into()), |folder| luffer::command::cache_listing(&folder))
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Error, array::Memory, cache_entries, callback::Callback, check_names, command, ffi::find_handlers_with,
        pjrt::mpi::find_mpi_among, pjrt::mpi::leave_job, session::Session, state::State,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
