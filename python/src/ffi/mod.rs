//! Handlers of XLA's foreign function interface, which packages register with JAX for the CPU.

mod api;
mod frame;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use luffer::{Result, Shape, Tensor};
use luffer_hlo::ffi::Call;
use luffer_hlo::{CustomCall, invalid, unsupported};
use parking_lot::Mutex;
use pyo3::prelude::*;

use self::api::{Handler, Stage, States};
use crate::pjrt::Client;

/// Takes a name, and gives the address of the handler for each [`Stage`], 0 for none; or `None`.
static FINDER: OnceLock<Py<PyAny>> = OnceLock::new();
/// By the call's configuration. The state that a handler has made lives as long as the process.
static INSTANCES: Mutex<BTreeMap<Vec<u8>, Arc<Instance>>> = Mutex::new(BTreeMap::new());

#[pyfunction]
pub fn find_handlers_with(finder: Py<PyAny>) {
    FINDER.get_or_init(|| finder);
}

pub struct Instance {
    call: Call,
    handlers: [Option<Handler>; Stage::ALL.len()],
    states: States,
}

impl Instance {
    /// Finds a call's handlers, and instantiates them once.
    pub fn of(config: &[u8]) -> Result<Arc<Self>> {
        if let Some(known) = INSTANCES.lock().get(config) {
            return Ok(known.clone());
        }
        let call = Call::from_bytes(config)?;
        let find = |py: Python| FINDER.get()?.call1(py, (&call.name,)).ok()?.extract::<[usize; 4]>(py).ok();
        let addresses = Python::try_attach(find).flatten();
        let addresses = addresses.ok_or_else(|| unsupported!("Luffer has no custom call target `{}`", call.name))?;
        // SAFETY: JAX holds these as handlers, and null is `None`.
        let handlers = addresses.map(|address| unsafe { std::mem::transmute::<usize, Option<Handler>>(address) });
        let instance = Self { call, handlers, states: States::default() };
        // SAFETY: there are no arrays.
        unsafe { instance.invoke(Stage::Instantiate, &[], &[]) }?;
        Ok(INSTANCES.lock().entry(config.into()).or_insert(instance.into()).clone())
    }

    /// # Safety
    /// As for [`frame::invoke`].
    unsafe fn invoke(
        &self,
        stage: Stage,
        arguments: &[(&Shape, *mut u8)],
        results: &[(&Shape, *mut u8)],
    ) -> Result<()> {
        let Some(handler) = self.handlers[stage as usize] else { return Ok(()) };
        // SAFETY: the caller's promise.
        let outcome = unsafe { frame::invoke(handler, stage, &self.states, &self.call.attributes, arguments, results) };
        outcome.map_err(|error| error.at(&self.call.name))
    }
}

pub fn call(call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let instance = Instance::of(&call.config)?;
    let resources = Client::get()?.resources();
    let mut results = call.results.iter().map(|shape| resources.allocate(shape)).collect::<Result<Vec<_>>>()?;
    let mut outputs: Vec<_> =
        results.iter_mut().map(|it| it.bytes_mut().expect("a new tensor is not shared")).collect();
    let mut arguments: Vec<_> = operands.iter().map(|x| (x.shape(), x.bytes().as_ptr().cast_mut())).collect();
    for &(operand, result) in &instance.call.aliases {
        let pair = operands.get(operand).zip(outputs.get_mut(result));
        let (from, to) = pair.ok_or_else(|| invalid!("result {result} cannot alias operand {operand}"))?;
        to.copy_from_slice(from.bytes());
    }
    let outputs: Vec<_> = call.results.iter().zip(outputs.iter_mut().map(|bytes| bytes.as_mut_ptr())).collect();
    instance.call.aliases.iter().for_each(|&(operand, result)| arguments[operand].1 = outputs[result].1);
    // SAFETY: each address is that of a live tensor of its shape, and no other thread has the new results.
    Stage::ALL[1..].iter().try_for_each(|&stage| unsafe { instance.invoke(stage, &arguments, &outputs) })?;
    Ok(results)
}
