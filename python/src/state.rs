//! What `luffer.State` wraps.

use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;

use crate::array::{self, Given, Returned};
use crate::session::{ports, run, without_gil};
use crate::{Error, raise};

#[pyclass(frozen, module = "luffer._native")]
pub struct State(Mutex<luffer::State>);

impl State {
    pub fn new(state: luffer::State) -> Self {
        Self(Mutex::new(state))
    }

    /// Two runs of one state would have no order, so the second is refused.
    fn lock(&self) -> PyResult<MutexGuard<'_, luffer::State>> {
        self.0.try_lock().map_err(|_| Error::new_err("another thread is running this state; give each a copy"))
    }
}

#[pymethods]
impl State {
    fn run(
        &self,
        py: Python,
        inputs: Vec<Given>,
        stops_at_ctrl_c: bool,
        timeout: Option<std::time::Duration>,
    ) -> PyResult<Vec<Returned>> {
        let state = &mut *self.lock()?;
        let inputs = array::borrow_all(inputs, state.inputs(), &[])?;
        let inputs = array::copy_for_variables(inputs, state.session().model())?;
        let lent: Vec<_> = inputs.iter().map(|input| input.bytes().as_ptr().addr()).collect();
        run(py, stops_at_ctrl_c, timeout, |options| {
            let outputs = state.run_with(inputs, options)?;
            state.disown(|address| lent.contains(&address)).map(|()| outputs)
        })
    }

    fn ports(&self) -> PyResult<String> {
        self.lock().map(|state| ports([state.inputs(), state.outputs()]))
    }

    fn get(&self, py: Python, input: &str) -> PyResult<Option<Returned>> {
        let state = &*self.lock()?;
        without_gil(py, || Ok(state.get(input)?.map(array::give)))
    }

    fn set(&self, input: &str, value: Given) -> PyResult<()> {
        self.lock()?.set(input, array::copy(value).map_err(raise)?).map_err(raise)
    }

    fn reset(&self) -> PyResult<()> {
        self.lock().map(|mut state| state.reset())
    }

    fn copy(&self) -> PyResult<Self> {
        self.lock().map(|state| Self::new(state.clone()))
    }
}
