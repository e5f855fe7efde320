//! What a run draws on, whether it is compiled or evaluated.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use luffer_hlo::eval::{Gemm, Library};
use luffer_hlo::{CustomCall, Error, ErrorKind, FftKind, Op, Result, Tensor, ensure, infer, unsupported};

use crate::fft::Planners;
use crate::workspaces::Workspaces;
use crate::{Allocator, CancelToken, ThreadPool, gemm, lapack, sweep, with_default_float_flags};

/// The threads and memory of one device.
pub struct Runtime {
    pool: ThreadPool,
    allocator: Arc<Allocator>,
    workspaces: Workspaces,
    pub(crate) planners: Planners,
    sweeps: sweep::Schedule,
}

impl Runtime {
    pub fn new(threads: usize) -> Self {
        Self {
            pool: ThreadPool::new(threads),
            allocator: Arc::default(),
            workspaces: Workspaces::default(),
            planners: Planners::default(),
            sweeps: sweep::Schedule::new(),
        }
    }

    pub fn pool(&self) -> &ThreadPool {
        &self.pool
    }

    pub fn allocator(&self) -> &Arc<Allocator> {
        &self.allocator
    }

    /// A context that cannot be cancelled and has no custom calls.
    pub fn context(&self) -> Context<'_> {
        static NONE: CustomCalls = CustomCalls(BTreeMap::new());
        Context { runtime: self, custom_calls: &NONE, cancel: None }
    }

    /// Lends `body` at least `bytes` of aligned memory.
    pub(crate) fn with_workspace<R>(&self, bytes: usize, body: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        self.workspaces.lend(&self.allocator, bytes, body)
    }

    /// Frees what is kept for reuse and has not been needed lately. Every call does this, with the time of its start.
    #[inline]
    pub fn release_unused_memory(&self, now: Instant) {
        if self.sweeps.claim(now) {
            self.workspaces.sweep();
            self.allocator.sweep();
            self.planners.sweep();
        }
    }
}

/// Takes a custom call's description and operands, and gives its results.
pub type CustomCallTarget = Arc<dyn Fn(&CustomCall, &[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// The routines that custom calls can name.
#[derive(Clone, Default)]
pub struct CustomCalls(BTreeMap<String, CustomCallTarget>);

impl CustomCalls {
    /// Adds a target, in place of any other of that name.
    pub fn register(&mut self, name: impl Into<String>, target: CustomCallTarget) {
        self.0.insert(name.into(), target);
    }

    /// Whether the runtime has this routine itself.
    pub fn is_built_in(call: &CustomCall) -> bool {
        call.target.strip_prefix("lapack_").is_some_and(|name| lapack::is_known(name, &call.config))
    }
}

/// The surroundings of one run.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub runtime: &'a Runtime,
    pub custom_calls: &'a CustomCalls,
    pub cancel: Option<&'a CancelToken>,
}

impl Library for Context<'_> {
    fn gemm_f32(&self, gemm: Gemm<'_, f32>) {
        gemm::multiply(&self.runtime.pool, gemm, matrixmultiply::sgemm);
    }

    fn gemm_f64(&self, gemm: Gemm<'_, f64>) {
        gemm::multiply(&self.runtime.pool, gemm, matrixmultiply::dgemm);
    }

    fn fft(&self, kind: FftKind, lengths: &[usize], operand: &Tensor) -> Result<Tensor> {
        let shape = infer::result_shapes(&Op::Fft { kind, lengths: lengths.into() }, &[operand.shape()])?.remove(0);
        let Runtime { pool, allocator, planners, .. } = self.runtime;
        let mut result = allocator.allocate(shape.bytes())?;
        planners.transform(pool, kind, lengths, operand.element(), operand.bytes(), result.as_mut_slice())?;
        Tensor::new(shape, result)
    }

    fn custom_call(&self, call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        if let Some(error) = luffer_hlo::bounds::failure(call, operands) {
            return Err(error);
        }
        let name = &call.target;
        let target: &dyn Fn(&CustomCall, &[Tensor]) -> _ =
            match (self.custom_calls.0.get(name), name.strip_prefix("lapack_")) {
                (Some(registered), _) => &**registered,
                (None, Some(routine)) => &move |call, operands| lapack::call(self, routine, call, operands),
                (None, None) => return Err(unsupported!("no custom call target `{name}` is registered")),
            };
        let checked = || {
            // A user's routine may leave other flags behind.
            let results = with_default_float_flags(|| target(call, operands))?;
            let (expected, found) = (call.results.len(), results.len());
            ensure!(expected == found, "expected {expected} results, found {found}");
            for (expected, found) in call.results.iter().zip(results.iter().map(Tensor::shape)) {
                ensure!(expected == found, "expected a result of {expected}, found {found}");
            }
            Ok(results)
        };
        catch_panic(checked).map_err(|error| error.at(format_args!("custom call `{name}`")))
    }

    fn check_cancelled(&self) -> Result<()> {
        self.cancel.map_or(Ok(()), CancelToken::check)
    }
}

/// Turns a panic in `body` into an error.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::new(ErrorKind::Internal, format_args!("panicked: {}", text.unwrap_or("no message"))))
    })
}
