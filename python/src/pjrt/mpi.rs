//! Messages between the processes of a job, through whichever MPI started them.
//!
//! Only point-to-point calls on bytes are used. Those are the same in MPICH and Open MPI but for their handles, which
//! are integers in one and addresses in the other. Either fits a register.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use luffer::{Result, Tensor};
use luffer_hlo::sharding::Exchange;
use luffer_hlo::{CustomCall, ensure, invalid};
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::client::Client;
use super::topology::Topology;

const HOW_TO_LAUNCH: &str = "Install MPI with `pip install 'luffer[mpi]'`, start the processes with `mpiexec -n N \
                             python …`, and give `jax.distributed.initialize` each one's rank as its process id";

/// `MPI_THREAD_SERIALIZED`.
const SERIALIZED: c_int = 2;
/// A count is an `int`.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// In place of a program's fingerprint, from a process that is ending.
const FAREWELL: u64 = 0;

type Handle = usize;
type Start = unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;

static LIBRARIES: OnceLock<Vec<String>> = OnceLock::new();
static JOB: OnceLock<Result<Mutex<Job>>> = OnceLock::new();

pub struct Job {
    library: Library,
    send: Start,
    receive: Start,
    wait: unsafe extern "C" fn(*mut Handle, Handle) -> c_int,
    /// A communicator of its own, so that a program may use MPI too.
    world: Handle,
    byte: Handle,
    ignore_status: Handle,
    rank: usize,
    size: usize,
    must_finalize: bool,
}

/// Names the libraries to try, in order.
#[pyfunction]
pub fn find_mpi_among(libraries: Vec<String>) {
    LIBRARIES.get_or_init(|| libraries);
}

/// Tells the other processes that this one runs no more programs, and waits until they say the same.
#[pyfunction]
pub fn leave_job(py: Python) {
    let (Some(Ok(job)), Ok(client)) = (JOB.get(), Client::get()) else { return };
    py.detach(|| {
        client.exchanges.sync();
        let job = job.lock();
        job.agree(&Vec::from_iter(0..job.size), FAREWELL);
        if job.must_finalize {
            // SAFETY: this is its signature, and nothing is in flight.
            drop(unsafe { job.function::<unsafe extern "C" fn() -> c_int>("MPI_Finalize").map(|finalize| finalize()) });
        }
    });
}

impl Job {
    pub fn join(topology: &Topology) -> Result<&'static Mutex<Self>> {
        let start = || {
            let job = Self::start()?;
            let (expected, found) = ((topology.process, topology.process_count), (job.rank, job.size));
            ensure!(
                expected == found,
                "this is process {} of {} to JAX, and rank {} of {} to MPI",
                expected.0,
                expected.1,
                found.0,
                found.1
            );
            Ok(Mutex::new(job))
        };
        JOB.get_or_init(start).as_ref().map_err(|error| invalid!("{error}. {HOW_TO_LAUNCH}"))
    }

    fn start() -> Result<Self> {
        let names = LIBRARIES.get().map_or(&[][..], Vec::as_slice);
        // SAFETY: the user installed it as MPI. Open MPI's own plugins need its symbols to be global.
        let library = names.iter().find_map(|name| unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }.ok());
        let library = library.ok_or_else(|| {
            invalid!("programs over several processes need MPI, and none of {} loads", names.join(", "))
        })?;
        // SAFETY: these are the standard's signatures, and each handle that comes back has room.
        unsafe {
            let address = |name: &str| symbol::<*mut c_void>(&library, name).map(|address| address.expose_provenance());
            let [world, byte, ignore_status] = match address("ompi_mpi_comm_world") {
                Ok(world) => [world, address("ompi_mpi_byte")?, 0],
                Err(_) => [0x4400_0000, 0x4c00_010d, 1],
            };
            let (send, receive, wait) =
                (symbol(&library, "MPI_Isend")?, symbol(&library, "MPI_Irecv")?, symbol(&library, "MPI_Wait")?);
            let mut job = Self {
                library,
                send,
                receive,
                wait,
                world: 0,
                byte,
                ignore_status,
                rank: 0,
                size: 0,
                must_finalize: false,
            };
            let ask = |name: &str| -> Result<c_int> {
                let mut answer = 0;
                job.function::<unsafe extern "C" fn(*mut c_int) -> c_int>(name)?(&mut answer);
                Ok(answer)
            };
            let is_started = ask("MPI_Initialized")? != 0;
            if !is_started {
                type Init = unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, *mut c_int) -> c_int;
                job.function::<Init>("MPI_Init_thread")?(null_mut(), null_mut(), SERIALIZED, &mut 0);
            }
            ensure!(ask("MPI_Query_thread")? >= SERIALIZED, "this MPI cannot be called from another thread");
            let [mut rank, mut size] = [0; 2];
            job.function::<unsafe extern "C" fn(Handle, *mut c_int) -> c_int>("MPI_Comm_rank")?(world, &mut rank);
            job.function::<unsafe extern "C" fn(Handle, *mut c_int) -> c_int>("MPI_Comm_size")?(world, &mut size);
            job.function::<unsafe extern "C" fn(Handle, *mut Handle) -> c_int>("MPI_Comm_dup")?(world, &mut job.world);
            Ok(Self { rank: rank as usize, size: size as usize, must_finalize: !is_started, ..job })
        }
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        unsafe { symbol(&self.library, name) }
    }

    /// Sends and receives all at once. MPI itself ends the job if that fails.
    fn transfer<'a>(
        &self,
        sent: impl Iterator<Item = (usize, &'a [u8])>,
        received: impl Iterator<Item = (usize, &'a mut [u8])>,
    ) {
        let mut requests = Vec::new();
        let mut start = |call: Start, peer: usize, bytes: *mut u8, length: usize| {
            for offset in (0..length).step_by(MAX_MESSAGE_BYTES) {
                let count = (length - offset).min(MAX_MESSAGE_BYTES) as c_int;
                let mut request = 0;
                // SAFETY: the bytes are borrowed until every request has ended, and a send only reads them.
                unsafe { call(bytes.add(offset), count, self.byte, peer as c_int, 0, self.world, &mut request) };
                requests.push(request);
            }
        };
        received.for_each(|(peer, bytes)| start(self.receive, peer, bytes.as_mut_ptr(), bytes.len()));
        sent.for_each(|(peer, bytes)| start(self.send, peer, bytes.as_ptr().cast_mut(), bytes.len()));
        for request in &mut requests {
            // SAFETY: it is a request that has not ended.
            unsafe { (self.wait)(request, self.ignore_status) };
        }
    }

    /// Ends the job unless all these processes are about to run the same program. Otherwise some would wait for ever.
    pub fn agree(&self, processes: &[usize], fingerprint: u64) {
        let peers: Vec<usize> = processes.iter().copied().filter(|&process| process != self.rank).collect();
        let (own, mut theirs) = (fingerprint.to_le_bytes(), vec![[0; 8]; peers.len()]);
        self.transfer(
            peers.iter().map(|&peer| (peer, &own[..])),
            peers.iter().copied().zip(theirs.iter_mut().map(|bytes| &mut bytes[..])),
        );
        if let Some((peer, &other)) = peers.iter().zip(&theirs).find(|(_, other)| **other != own) {
            let doing = |fingerprint| {
                if fingerprint == FAREWELL { "is ending".into() } else { format!("runs program {fingerprint:016x}") }
            };
            self.abort(&format!("it {}, and process {peer} {}", doing(fingerprint), doing(u64::from_le_bytes(other))));
        }
    }

    pub fn abort(&self, reason: &str) -> ! {
        eprintln!("luffer: process {} ends the job: {reason}", self.rank);
        // SAFETY: this is its signature.
        drop(unsafe {
            self.function::<unsafe extern "C" fn(Handle, c_int) -> c_int>("MPI_Abort").map(|abort| abort(self.world, 1))
        });
        std::process::abort()
    }
}

/// # Safety
/// `T` is the symbol's type, and is not used once the library is gone.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<T>(name.as_bytes()) }.map(|symbol| *symbol).map_err(|error| invalid!("MPI: {error}"))
}

/// The custom call through which compiled code reaches other processes.
pub fn exchange(call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let Exchange { targets, sources } = Exchange::of(call, operands.len())?;
    let job = JOB.get().and_then(|job| job.as_ref().ok()).ok_or_else(|| invalid!("this process is in no job"))?;
    let resources = Client::get()?.resources();
    let mut results = call.results.iter().map(|shape| resources.allocate(shape)).collect::<Result<Vec<_>>>()?;
    let rooms = results.iter_mut().map(|result| result.bytes_mut().expect("a new tensor is not shared"));
    job.lock().transfer(targets.into_iter().zip(operands.iter().map(Tensor::bytes)), sources.into_iter().zip(rooms));
    Ok(results)
}
