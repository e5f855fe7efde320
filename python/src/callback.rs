//! Python functions that JAX programs call, each through a custom call whose configuration is the function's key.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use luffer::{Result, Tensor};
use luffer_hlo::invalid;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::array::{self, Given};

pub const TARGET: &str = "luffer_python_callback";

static FUNCTIONS: Mutex<BTreeMap<u64, Weak<Function>>> = Mutex::new(BTreeMap::new());

/// It can be found for as long as a lowered module or an executable holds it.
pub struct Function {
    key: u64,
    callable: Py<PyAny>,
}

impl Function {
    pub fn find(config: &[u8]) -> Result<Arc<Self>> {
        let key = str::from_utf8(config).ok().and_then(|key| key.parse().ok());
        let function = key.and_then(|key| FUNCTIONS.lock().get(&key)?.upgrade());
        function.ok_or_else(|| invalid!("the program calls a Python function that this process does not hold"))
    }

    pub fn call(&self, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let operands: Vec<_> = operands.iter().cloned().map(array::give).collect();
        let call = |py: Python| {
            let results = self.callable.bind(py).call1((operands,)).and_then(|results| results.extract::<Vec<Given>>());
            let results = results.map_err(|error| {
                let traceback = error.traceback(py).and_then(|traceback| traceback.format().ok());
                invalid!("{}{error}", traceback.unwrap_or_default())
            })?;
            // Copied, since the function may go on to change its arrays.
            let copy = |tensor: Tensor| Tensor::new(tensor.shape().clone(), tensor.bytes().to_vec());
            results.into_iter().map(|result| copy(array::borrow(result)?)).collect()
        };
        Python::try_attach(call).unwrap_or_else(|| Err(invalid!("Python is shutting down")))
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        FUNCTIONS.lock().remove(&self.key);
    }
}

#[pyclass(frozen, module = "luffer._native")]
pub struct Callback(Arc<Function>);

#[pymethods]
impl Callback {
    #[classattr]
    const TARGET: &str = TARGET;

    #[new]
    fn new(callable: Py<PyAny>) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        let function = Arc::new(Function { key: NEXT_KEY.fetch_add(1, Relaxed), callable });
        FUNCTIONS.lock().insert(function.key, Arc::downgrade(&function));
        Self(function)
    }

    #[getter]
    fn key(&self) -> String {
        self.0.key.to_string()
    }
}
