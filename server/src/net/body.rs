//! Bodies whose bytes count against the server's limits for as long as they are held.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use crate::Limits;
use crate::metrics::Traffic;
use crate::refusal::{Refusal, Result, refusal};

/// Bytes that have arrived, or are yet to leave. A client that only claims a length holds none.
pub struct Charge {
    traffic: Arc<Traffic>,
    bytes: AtomicUsize,
    /// Why the body was cut short.
    pub refusal: OnceLock<Refusal>,
}

impl Charge {
    pub fn new(traffic: &Arc<Traffic>) -> Self {
        Self { traffic: traffic.clone(), bytes: AtomicUsize::new(0), refusal: OnceLock::new() }
    }

    /// Gives its own total and the server's.
    fn add(&self, bytes: usize) -> [usize; 2] {
        [&self.bytes, &self.traffic.buffered_bytes].map(|total| total.fetch_add(bytes, Relaxed) + bytes)
    }

    pub fn release(&self) {
        self.traffic.buffered_bytes.fetch_sub(self.bytes.swap(0, Relaxed), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}

pub fn check_size(bytes: usize, limits: &Limits) -> Result<()> {
    match bytes > limits.request_bytes {
        true => Err(refusal!(TooLarge, "the request is larger than the limit of {} bytes", limits.request_bytes)),
        false => Ok(()),
    }
}

pub struct Arriving {
    /// `None` once it has ended.
    pub body: Option<Incoming>,
    pub charge: Arc<Charge>,
    pub limits: Limits,
    pub is_http1: bool,
}

impl Arriving {
    fn admit(&self, bytes: usize) -> Result<()> {
        /// Requests this small, such as probes, pass whatever else is held. The limit on connections bounds them.
        const SMALL: usize = 4096;
        let [own, all] = self.charge.add(bytes);
        check_size(own, &self.limits)?;
        match own > SMALL && all > self.limits.buffered_bytes {
            true => Err(refusal!(Overloaded, "the server holds {} bytes of other requests", all - own)),
            false => Ok(()),
        }
    }
}

impl Body for Arriving {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let Some(frame) = ready!(Pin::new(body).poll_frame(cx)).transpose()? else {
            self.body = None;
            return Poll::Ready(None);
        };
        if let Err(refusal) = self.admit(frame.data_ref().map_or(0, Bytes::len)) {
            let status = tonic::Status::from(self.charge.refusal.get_or_init(|| refusal).clone());
            return Poll::Ready(Some(Err(status.into())));
        }
        Poll::Ready(Some(Ok(frame)))
    }
}

impl Drop for Arriving {
    /// Closing on a client that is still sending would reset the connection, and lose it the refusal.
    fn drop(&mut self) {
        const LINGER: Duration = Duration::from_secs(5);
        let unread = self.body.take().filter(|body| self.is_http1 && !body.is_end_stream());
        if let (Some(mut body), Ok(runtime)) = (unread, tokio::runtime::Handle::try_current()) {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {}
            }));
        }
    }
}

pub struct Leaving {
    pub body: axum::body::Body,
    pub traffic: Arc<Traffic>,
}

struct Charged {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body for Leaving {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx).map_ok(|frame| {
            frame.map_data(|bytes| {
                let charge = Charge::new(&self.traffic);
                charge.add(bytes.len());
                Bytes::from_owner(Charged { bytes, _charge: charge })
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
