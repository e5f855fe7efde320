//! Listeners and connections.

mod body;
mod gate;
mod peer;
mod tls;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
pub use peer::Caller;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use self::gate::Gate;
use self::peer::Peer;
use crate::api::Server;
use crate::refusal::{Result, refusal};

/// How long a connection that has been asked to close may go without a request before it is cut.
const CLOSING: Duration = Duration::from_secs(3);
const MAX_HEADER_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 128;

/// Does work on so many bytes of text. If they are many, another thread looks after the connections meanwhile.
pub fn aside<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < 64 << 10 { work() } else { tokio::task::block_in_place(work) }
}

pub struct Network {
    server: Arc<Server>,
    tls: Option<TlsAcceptor>,
    peers: Mutex<Vec<Arc<Peer>>>,
    /// Each listener and connection holds a receiver until it ends.
    draining: watch::Sender<bool>,
}

impl Network {
    pub async fn listen(server: &Arc<Server>) -> Result<Arc<Self>> {
        let options = &server.options;
        let tls = server.options.tls.as_ref().map(tls::acceptor).transpose()?;
        let network = Arc::new(Self {
            server: server.clone(),
            tls,
            peers: Mutex::default(),
            draining: watch::Sender::new(false),
        });
        let (http, grpc) = (bind(&options.http).await?, bind(&options.grpc).await?);
        let addresses = [http.local_addr()?, grpc.local_addr()?];
        tracing::info!(http = %addresses[0], grpc = %addresses[1], tls = options.tls.is_some(), "listening");
        if options.token.is_none() && addresses.iter().any(|address| !address.ip().is_loopback()) {
            tracing::warn!("other machines can reach the server, and it asks for no token");
        }
        for (listener, gate) in [(http, Gate::http(server)), (grpc, Gate::grpc(server))] {
            tokio::spawn(network.clone().accept(listener, Arc::new(gate), network.draining.subscribe()));
        }
        Ok(network)
    }

    /// Stops listening, and waits for the requests that have begun.
    pub async fn drain(&self) {
        self.draining.send_replace(true);
        _ = tokio::time::timeout(self.server.options.limits.timeout + CLOSING, self.draining.closed()).await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, gate: Arc<Gate>, mut draining: watch::Receiver<bool>) {
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = draining.changed() => return,
            };
            match accepted.map(|(stream, _)| (stream, self.admit())) {
                Ok((stream, Some(peer))) => {
                    _ = tokio::spawn(self.clone().connect(stream, peer, gate.clone(), draining.clone()))
                }
                Ok((_, None)) => _ = self.server.traffic.turned_away.fetch_add(1, Relaxed),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// At the limit, an idle connection gives way: the oldest that has never made a request, or else the oldest.
    fn admit(&self) -> Option<Arc<Peer>> {
        let mut peers = self.peers.lock();
        let limits = &self.server.options.limits;
        if peers.len() >= limits.connections {
            let (_, idlest) = peers.iter().enumerate().filter_map(|(at, peer)| Some((peer.idleness()?, at))).min()?;
            peers.swap_remove(idlest).evicted.notify_one();
        }
        Some(peers.push_mut(Peer::new(limits)).clone())
    }

    async fn connect(
        self: Arc<Self>,
        stream: TcpStream,
        peer: Arc<Peer>,
        gate: Arc<Gate>,
        draining: watch::Receiver<bool>,
    ) {
        let connections = &self.server.traffic.connections;
        connections.fetch_add(1, Relaxed);
        _ = stream.set_nodelay(true);
        let serve = async {
            let Some(tls) = &self.tls else { return self.serve(stream, &peer, gate, draining).await };
            let secured = tokio::select! {
                secured = tls.accept(stream) => secured.ok(),
                () = peer.idle_for(CLOSING) => None,
            };
            if let Some(stream) = secured {
                self.serve(stream, &peer, gate, draining).await;
            }
        };
        tokio::select! {
            () = serve => {}
            () = peer.evicted.notified() => {}
        }
        self.peers.lock().retain(|other| !Arc::ptr_eq(other, &peer));
        connections.fetch_sub(1, Relaxed);
    }

    /// If the client closes the connection, its requests' futures are dropped, which cancels their work.
    async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: &Arc<Peer>,
        gate: Arc<Gate>,
        mut draining: watch::Receiver<bool>,
    ) {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(4 * MAX_HEADER_BYTES).header_read_timeout(None);
        builder.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES as u32);
        let caller = peer.clone();
        let service = service_fn(move |request| {
            let (gate, peer) = (gate.clone(), caller.clone());
            async move { Ok::<_, Infallible>(gate.pass(peer, request).await) }
        });
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = peer.idle_for(self.server.options.limits.idle_timeout) => {}
            _ = draining.changed() => {}
        }
        connection.as_mut().graceful_shutdown();
        let overstays = async {
            tokio::time::sleep(CLOSING).await;
            peer.idle_for(CLOSING).await;
        };
        tokio::select! {
            _ = connection => {}
            () = overstays => {}
        }
    }
}

/// A port alone is on loopback.
async fn bind(address: &str) -> Result<TcpListener> {
    /// Tokio's own is 128, which a burst of clients overflows.
    const BACKLOG: u32 = 4096;
    let listen = async {
        let whole = address.parse::<u16>().map_or_else(|_| address.into(), |port| format!("127.0.0.1:{port}"));
        let found = lookup_host(whole).await?.next().ok_or(std::io::ErrorKind::NotFound)?;
        let socket = if found.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(found)?;
        socket.listen(BACKLOG)
    };
    listen.await.map_err(|error| refusal!(Invalid, "cannot listen on {address}: {error}"))
}
