//! The plugin, and the service that all devices of a process share.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use luffer::device::{Launch, Resources, Stream};
use luffer::kernel::Kernel;
use luffer::{Mode, Result, Service};
use luffer_hlo::sharding::Exchange;
use parking_lot::Mutex;

use super::abi::{NamedValue, Out, Span, Versioned, functions};
use super::event::Event;
use crate::callback::{self, Function};

/// How far Python may run ahead of the device. Each waiting run keeps its inputs alive.
const MAX_IN_FLIGHT: usize = 32;

pub struct Client {
    pub service: Service,
    pub mode: Mode,
    /// Programs that send messages keep their order, whichever devices they run on.
    pub exchanges: Stream,
    in_flight: Mutex<VecDeque<Event>>,
}

impl Client {
    pub fn get() -> Result<&'static Self> {
        static CLIENT: LazyLock<Result<Client>> = LazyLock::new(Client::new);
        CLIENT.as_ref().map_err(Clone::clone)
    }

    fn new() -> Result<Self> {
        // JAX's users count on a function giving the same bits at every call.
        let mut config = luffer::Config::new(Mode::Strict).with_environment()?;
        config.extensions.add_custom_call(callback::TARGET, |key, operands| Function::find(key)?.call(operands));
        config.extensions.add_custom_call_target(luffer_hlo::ffi::TARGET, Arc::new(crate::ffi::call));
        config.extensions.add_custom_call_target(Exchange::TARGET, Arc::new(super::mpi::exchange));
        let (mode, service) = (config.mode, Service::new(config)?);
        Ok(Self { mode, exchanges: Stream::new(service.devices()[0].clone()), service, in_flight: Mutex::default() })
    }

    pub fn resources(&self) -> &Resources {
        self.service.devices()[0].resources()
    }

    /// Runs `kernel` after all that were queued before it.
    pub fn enqueue(&self, stream: &Stream, kernel: Arc<dyn Kernel>) -> Event {
        let event = Event(Some(stream.launch(Launch::new(kernel, Vec::new()))));
        let mut in_flight = self.in_flight.lock();
        in_flight.push_back(event.clone());
        if in_flight.len() > MAX_IN_FLIGHT {
            let oldest = in_flight.pop_front();
            drop(in_flight);
            // Its error belongs to its own results.
            drop(oldest.as_ref().map(Event::wait));
        }
        event
    }
}

/// The newest StableHLO that the reader knows. JAX writes its programs for this version or its own, whichever is older.
static ATTRIBUTES: [Versioned<NamedValue>; 2] = [
    NamedValue::list("stablehlo_current_version", &[1, 25, 3]),
    NamedValue::list("stablehlo_minimum_version", &[0, 9, 0]),
];

/// A statistic, and whether it is known.
#[repr(C)]
pub struct Statistic(i64, bool);

/// Defines functions that give one constant about a client, a device, a memory, a buffer or an executable.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        functions! {$(
            fn $name(_subject: usize, answer: Out<$type>) {
                answer.write($value)
            }
        )*}
    };
}

constants! {
    platform_name: Span<u8> = Span::text("luffer");
    platform_version: Span<u8> = Span::text(concat!("Luffer ", env!("CARGO_PKG_VERSION")));
    empty: [usize; 2] = [0, 0];
    one: usize = 1;
    yes: bool = true;
}

functions! {
    fn nothing() {}

    fn plugin_attributes(attributes: Out<Span<Versioned<NamedValue>>>) {
        attributes.write(Span::of(&ATTRIBUTES))
    }

    fn device_attributes(_device: usize, attributes: Out<[usize; 3]>, free: Out<extern "C" fn(usize)>) {
        extern "C" fn ignore(_: usize) {}
        attributes.write([0; 3]);
        free.write(ignore)
    }

    fn memory_stats(_device: usize, in_use: Out<i64>, optional: Out<[Statistic; 10]>) {
        let stats = Client::get()?.resources().allocator_stats();
        in_use.write(stats.bytes_in_use as i64);
        let [peak, allocations, .., pool, _] = optional.write([const { Statistic(0, false) }; _]);
        [*peak, *allocations, *pool] =
            [stats.peak_bytes, stats.allocations, stats.bytes_in_use + stats.idle_bytes].map(|n| Statistic(n as i64, true));
    }
}
