//! A plugin's ops and kernels, as the registry holds them.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use luffer_hlo::{Result, Tensor, invalid};

use super::abi::{self, Text};
use super::context::{Context, finish};
use crate::{AsyncKernel, Asynchronous, Completion, KernelContext, KernelDefinition, KernelRegistry};
use crate::{NodeInfo, OpName, OpSchema};

/// # Safety
/// `op` keeps to the header.
pub unsafe extern "C" fn register_op(context: &mut Context, op: *const abi::Op) {
    context.attempt(|context| {
        // SAFETY: the caller's promise.
        let op = unsafe { abi::sized("luffer_op", op) }?;
        let OpName { domain, name } = op_name(op.domain, op.name)?;
        let attributes = op.attributes.read();
        let mut schema = attributes.iter().fold(OpSchema::new(&domain, &name), |op, name| op.attribute(name, None));
        if let Some(shapes) = op.shapes {
            schema = schema.shapes(move |node, inputs| {
                let mut context = Context::of_shapes(Arc::new(node.clone()), inputs);
                // SAFETY: whoever loaded the plugin vouched for it.
                unsafe { shapes(&mut context) };
                context.check().map(|()| context.output_shapes)
            });
        }
        registry(context).map(|registry| registry.add_schema(schema))
    });
}

/// # Safety
/// `kernel` keeps to the header.
pub unsafe extern "C" fn register_kernel(context: &mut Context, kernel: *const abi::Kernel) {
    context.attempt(|context| {
        // SAFETY: the caller's promise.
        let kernel = unsafe { abi::sized("luffer_kernel", kernel) }?;
        let op = op_name(kernel.domain, kernel.op)?;
        let compute = kernel.compute.ok_or_else(|| invalid!("the kernel for {op} has no `compute`"))?;
        let &abi::Kernel { create, destroy, asynchronous, .. } = kernel;
        let mut definition = KernelDefinition::new(&op.domain, &op.name, move |node| {
            let mut context = Context::of_shapes(Arc::new(node.clone()), &[]);
            // SAFETY: whoever loaded the plugin vouched for it.
            let state = create.map_or(null_mut(), |create| unsafe { create(&mut context) });
            context.check()?;
            let instance = Instance { node: context.node, state, compute, destroy, finishes: asynchronous != 0 };
            Ok(Asynchronous(Arc::new(instance)))
        });
        for (input, types) in kernel.types.read().iter().enumerate().filter(|(_, types)| !types.is_empty()) {
            definition.constraints.push((input, types.split(',').map(abi::element_type).collect::<Result<_>>()?));
        }
        definition.device = kernel.device.read().unwrap_or(definition.device);
        (definition.label, definition.priority) = (kernel.label.read(), kernel.priority);
        registry(context).map(|registry| registry.add_kernel(definition))
    });
}

/// # Safety
/// The names keep to the header.
pub unsafe extern "C" fn register_gradient(context: &mut Context, domain: Text, op: Text, gradient: Text) {
    context.attempt(|context| {
        let entry = (op_name(domain, op)?, gradient.read());
        registry(context).map(|registry| registry.gradients.push(entry))
    });
}

fn registry(context: &mut Context) -> Result<&mut KernelRegistry> {
    context.registry.as_mut().ok_or_else(|| invalid!("only `luffer_plugin_init` can register ops and kernels"))
}

fn op_name(domain: Text, name: Text) -> Result<OpName> {
    let name = name.read().ok_or_else(|| invalid!("an op has no name"))?;
    Ok(OpName { domain: domain.read().unwrap_or_default(), name })
}

/// A plugin's kernel for one node.
struct Instance {
    node: Arc<NodeInfo>,
    state: *mut c_void,
    compute: unsafe extern "C" fn(*mut c_void, *mut Context),
    destroy: Option<unsafe extern "C" fn(*mut c_void)>,
    /// Whether the plugin calls `finish` itself.
    finishes: bool,
}

// SAFETY: the header says that any number of threads use the state.
unsafe impl Send for Instance {}
// SAFETY: as above.
unsafe impl Sync for Instance {}

impl AsyncKernel for Arc<Instance> {
    fn start(&self, context: KernelContext, inputs: Vec<Tensor>, done: Completion) {
        // The state has to outlive the run, even if the session does not.
        let alive = self.clone();
        let done = Completion::new(move |outcome| {
            drop(alive);
            done.finish(outcome);
        });
        let call = Context::of_run(self.node.clone(), context.resources.clone(), inputs, done);
        // SAFETY: whoever loaded the plugin vouched for it, and exactly one side calls `finish`.
        unsafe {
            (self.compute)(self.state, call);
            if !self.finishes {
                finish(call);
            }
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the state came from the plugin's `create`, and no run is left.
            unsafe { destroy(self.state) }
        }
    }
}
