//! Devices, events and streams.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use luffer::device::{Callback, Cpu, Device, Event, Launch, Outcome, Resources, Stream};
use luffer::graph::Node;
use luffer::kernel::{Kernel, KernelContext};
use luffer::{Error, ErrorKind, Mode, Result, RunOptions, SessionOptions, Tensor};

use crate::graphs::{Sketch, check_polynomial, floats, kernel, polynomial, run, service, session};

fn launch(body: impl Fn() -> Outcome + Send + Sync + 'static) -> Launch {
    Launch::new(Arc::new(move |_: KernelContext, _: &mut [Tensor]| body()), Vec::new())
}

#[test]
fn sync_waits_for_kernels_and_their_callbacks() {
    let (device, done) = (Cpu::new("cpu", 1), Arc::new(AtomicUsize::new(0)));
    for _ in 0..50 {
        let done = done.clone();
        let count = move |outcome: &Outcome| _ = done.fetch_add(outcome.as_ref().unwrap().len(), SeqCst);
        device.compute_async(launch(|| Ok(vec![floats(&[])])), Box::new(count));
    }
    device.sync().unwrap();
    assert_eq!(done.load(SeqCst), 50);
}

#[test]
fn an_event_is_a_future() {
    struct Signal(mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let (session, (gate, open)) = (session(Mode::Strict, &polynomial()), Event::pending());
    let stream = Stream::new(session.service().devices()[0].clone());
    stream.wait_for(gate);
    let mut event = pin!(stream.launch(Launch::new(session.kernel(), vec![floats(&[2.0])])));
    let (signal, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Signal(signal)));
    assert!(event.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    open.finish(Ok(Vec::new()));
    woken.recv().unwrap();
    assert_eq!(event.poll(&mut Context::from_waker(&waker)), Poll::Ready(Ok(vec![floats(&[6.0])])));
    assert_eq!(session.run_async(vec![floats(&[3.0])], &RunOptions::default()).wait(), Ok(vec![floats(&[12.0])]));
}

#[test]
fn a_stream_keeps_its_order() {
    let (stream, log) = (Stream::new(Arc::new(Cpu::new("cpu", 4))), Arc::new(Mutex::new(Vec::new())));
    for number in 0..200 {
        let log = log.clone();
        stream.launch(launch(move || {
            log.lock().unwrap().push(number);
            Ok(Vec::new())
        }));
    }
    stream.sync();
    assert!(log.lock().unwrap().iter().copied().eq(0..200));
}

#[test]
fn a_stream_may_wait_for_any_number_of_events() {
    let (stream, (gate, open)) = (Stream::new(Arc::new(Cpu::new("cpu", 1))), Event::pending());
    (0..100_000).for_each(|_| stream.wait_for(gate.clone()));
    let last = stream.launch(launch(|| Ok(Vec::new())));
    assert!(!last.is_ready());
    open.finish(Ok(Vec::new()));
    assert_eq!(last.wait(), Ok(Vec::new()));
}

#[test]
fn errors_and_panics_reach_the_caller_and_leave_the_device_usable() {
    let (device, options) = (Cpu::new("cpu", 2), RunOptions::default());
    let failing = launch(|| Err(Error::new(ErrorKind::Invalid, "boom")));
    for launch in [failing, launch(|| panic!("boom"))] {
        assert!(device.compute(&*launch.kernel, &mut [], &options).unwrap_err().message.contains("boom"));
        assert!(device.compute_async(launch, Box::new(|_| panic!("too"))).wait().unwrap_err().message.contains("boom"));
    }
    assert_eq!(device.compute_async(launch(|| Ok(Vec::new())), Box::new(|_| {})).wait(), Ok(Vec::new()));
    assert_eq!(device.sync(), Ok(()));
}

/// It ends only if both kernels run at once.
#[test]
fn independent_nodes_overlap() {
    let barrier = Arc::new(Barrier::new(2));
    let meet = move |x: &Tensor| Ok((barrier.wait(), x.clone()).1);
    let service = service(Mode::Strict, |config| _ = config.extensions.add_kernel(kernel("Meet", meet)));
    let mut g = Sketch::with_extensions(service.extensions());
    let both = ["a", "b"].map(|name| g.add(Node::new("Meet", [g.x]).named(name)));
    let sum = g.op("sum", "Add", both);
    assert_eq!(run(&service.session(&g.finish([sum])).unwrap(), &[2.0]), [4.0]);
}

/// A device that runs everything at once on the caller's thread, and counts it.
struct Counting {
    resources: Resources,
    kernels: AtomicUsize,
}

impl Device for Counting {
    fn name(&self) -> &str {
        "counting"
    }

    fn resources(&self) -> &Resources {
        &self.resources
    }

    fn compute(&self, kernel: &dyn Kernel, inputs: &mut [Tensor], options: &RunOptions) -> Outcome {
        self.kernels.fetch_add(1, SeqCst);
        KernelContext::new(&self.resources, options).run(kernel, inputs)
    }

    fn compute_async(&self, mut launch: Launch, done: Callback) -> Event {
        let outcome = self.compute(&*launch.kernel, &mut launch.inputs, &launch.options);
        done(&outcome);
        Event::ready(outcome)
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn every_kernel_runs_through_its_own_device() {
    let counting = Arc::new(Counting { resources: Resources::new(3), kernels: AtomicUsize::new(0) });
    let service =
        service(Mode::Strict, |config| config.devices = vec![Arc::new(Cpu::new("cpu:0", 1)), counting.clone()]);
    let options = SessionOptions::default().on_device("counting").keep_uncompiled("square");
    check_polynomial(&service.session_with(&polynomial(), &options).unwrap(), 1000);
    assert_eq!(counting.kernels.load(SeqCst), 2);
    let [idle, used] = [0, 1].map(|device| service.devices()[device].resources());
    assert_eq!((idle.threads(), idle.allocator_stats().allocations, used.threads()), (1, 0, 3));
    assert!(used.allocator_stats().peak_bytes >= 4000);
}
