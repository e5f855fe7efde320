//! A server of the Open Inference Protocol, on Luffer's public library.
//!
//! A request comes in over a connection (`net`), in one of two encodings (`rest`, `grpc`, both on `protocol`). Its call
//! (`api`) finds the model (`repository`) and its state (`sequences`), and waits for a worker (`schedule`).

#![forbid(unsafe_code)]

mod api;
mod grpc;
mod metrics;
mod net;
mod options;
pub mod protocol;
mod refusal;
mod repository;
mod rest;
mod schedule;
mod sequences;

use std::sync::Arc;
use std::time::Duration;

use luffer::Service;
pub use options::{Limits, Options, Tls};
pub use refusal::Refusal;
use tokio::signal::unix::{SignalKind, signal};

use crate::api::Server;
use crate::net::Network;

/// Serves until SIGTERM or SIGINT, and then finishes the requests that have begun. SIGHUP reads the models again.
pub fn serve(service: Service, options: Options) -> Result<(), Refusal> {
    let threads = service.devices()[0].resources().threads();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(threads.div_ceil(4)).max_blocking_threads(threads + 2).thread_name("luffer-network");
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async { run(Arc::new(Server::new(service, options)?)).await });
    // A model may still be loading.
    runtime.shutdown_background();
    outcome
}

async fn run(server: Arc<Server>) -> Result<(), Refusal> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let network = Network::listen(&server).await?;
    let keep_up = async {
        server.start().await?;
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                _ = seconds.tick() => server.sequences.sweep(),
                _ = hangup.recv() => drop(server.change(|repository| repository.load_all()).await),
            }
        }
    };
    tokio::select! {
        outcome = keep_up => return outcome,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("draining");
    tokio::select! {
        () = network.drain() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopped");
    Ok(())
}
