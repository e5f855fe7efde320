//! The methods of `inference.GRPCInferenceService`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt};
use prost::Message;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic::server::Grpc;
use tonic::{Status, Streaming};
use tonic_prost::{ProstCodec, ProstEncoder};
use tower::service_fn;

use crate::api::{Server, timed_out};
use crate::net::{Caller, aside};
use crate::protocol::messages::*;
use crate::protocol::protobuf::{Envelope, InferResponse};
use crate::refusal::{Refusal, Result, refusal};

const SERVICE: &str = "/inference.GRPCInferenceService/";

pub fn router(server: Arc<Server>) -> Router {
    let unknown = async || refuse(refusal!(Unsupported, "there is no such service"));
    Router::new().route(&format!("{SERVICE}{{method}}"), post(call)).fallback(unknown).with_state(server)
}

/// Probes cannot send a token.
pub fn is_public(path: &str) -> bool {
    matches!(path.strip_prefix(SERVICE), Some("ServerLive" | "ServerReady"))
}

pub fn refuse(refusal: Refusal) -> Response {
    Status::from(refusal).into_http()
}

/// The header `grpc-timeout`: up to eight digits, and a unit.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let units = [('H', 3600.0), ('M', 60.0), ('S', 1.0), ('m', 1e-3), ('u', 1e-6), ('n', 1e-9)];
    let read = |(letter, unit): (char, f64)| Some(f64::from(text.strip_suffix(letter)?.parse::<u32>().ok()?) * unit);
    units.into_iter().find_map(read).map(Duration::from_secs_f64)
}

async fn call(State(server): State<Arc<Server>>, request: Request) -> Response {
    let uri = request.uri().clone();
    let caller = Caller::of(request.extensions()).clone();
    let server = &server;
    let limit = server.options.limits.request_bytes;
    match &uri.path()[SERVICE.len()..] {
        "ModelInfer" => {
            let answer = |bytes| async { infer(server, &caller, open(bytes)?).await };
            unary_bytes(request, limit, answer).await
        }
        "ModelStreamInfer" => {
            let answer = service_fn(|requests: tonic::Request<_>| {
                std::future::ready(Ok(tonic::Response::new(stream(
                    server.clone(),
                    caller.clone(),
                    requests.into_inner(),
                ))))
            });
            Grpc::new(RawCodec::default())
                .max_decoding_message_size(limit)
                .streaming(answer, request)
                .await
                .into_response()
        }
        "ServerLive" => unary(request, |()| async { Ok(Live { live: true }) }).await,
        "ServerReady" => unary(request, |()| async { Ok(server.ready()) }).await,
        "ServerMetadata" => unary(request, |()| async { Ok(server.metadata()) }).await,
        "ModelReady" => {
            unary(request, |it| async move { Ok(Ready { ready: server.repository.find(&it).is_ok() }) }).await
        }
        "ModelMetadata" => unary(request, |it| async move { server.model_metadata(&it) }).await,
        "ModelConfig" => {
            unary(request, |it| async move { Ok(ConfigResponse { config: server.repository.find(&it)?.config() }) })
                .await
        }
        "ModelStatistics" => unary(request, |it| async move { server.statistics(&it) }).await,
        "RepositoryIndex" => unary(request, |it| async move { Ok(server.index(&it)) }).await,
        "RepositoryModelLoad" => {
            let load = |it: ChangeRequest| async move { server.load(it.model_name, it.parameters.keys().next()).await };
            unary(request, load).await
        }
        "RepositoryModelUnload" => unary(request, |it: ChangeRequest| server.unload(it.model_name)).await,
        method => refuse(refusal!(Unsupported, "the method {method} is not supported")),
    }
}

async fn unary<T: Message + Default, U: Message + Default + 'static, F: Future<Output = Result<U>>>(
    request: Request,
    answer: impl Fn(T) -> F,
) -> Response {
    const MAX_BYTES: usize = 64 << 10;
    let answer = &answer;
    unary_bytes(request, MAX_BYTES, |bytes| async move {
        answer(T::decode(bytes).map_err(|error| refusal!(Invalid, "the request is malformed: {error}"))?).await
    })
    .await
}

async fn unary_bytes<U: Message + Default + 'static, F: Future<Output = Result<U>>>(
    request: Request,
    limit: usize,
    answer: impl Fn(Bytes) -> F,
) -> Response {
    let service = service_fn(|request: tonic::Request<Bytes>| {
        let answer = answer(request.into_inner());
        async move { Ok(tonic::Response::new(answer.await?)) }
    });
    Grpc::new(RawCodec::default()).max_decoding_message_size(limit).unary(service, request).await.into_response()
}

fn open(bytes: Bytes) -> Result<(Envelope, usize)> {
    let size = bytes.len();
    aside(size / 8, || Ok((Envelope::decode(bytes)?, size)))
}

async fn infer(server: &Server, caller: &Caller, (envelope, size): (Envelope, usize)) -> Result<InferResponse> {
    let [name, version, _] = envelope.address();
    let decode = || aside(size / 8, || Ok((envelope.open(server.options.limits.elements)?, ())));
    server.infer(&Address { name, version }, caller.compiling(), decode, |response, ()| Ok(response.into())).await
}

/// Answers one request after another, so that a sequence's stay in order.
fn stream(
    server: Arc<Server>,
    caller: Caller,
    requests: Streaming<Bytes>,
) -> impl Stream<Item = Result<StreamResponse, Status>> {
    requests.then(move |bytes| {
        let (server, caller) = (server.clone(), caller.clone());
        async move {
            let _busy = caller.begin();
            let limit = server.options.limits.timeout;
            let request = open(bytes?)?;
            let address = request.0.address();
            let outcome = tokio::time::timeout(limit, infer(&server, &caller, request)).await;
            caller.release();
            Ok(match outcome.unwrap_or_else(|_| Err(timed_out(limit))) {
                Ok(response) => StreamResponse { error_message: String::new(), infer_response: Some(response) },
                Err(refusal) => StreamResponse {
                    error_message: refusal.message,
                    infer_response: Some(InferResponse::empty(address)),
                },
            })
        }
    })
}

/// Leaves a request as bytes, so that it can be looked at before it is decoded.
#[derive(Default)]
struct RawCodec<U>(ProstCodec<U, ()>);

struct RawDecoder;

impl<U: Message + Default + 'static> Codec for RawCodec<U> {
    type Encode = U;
    type Decode = Bytes;
    type Encoder = ProstEncoder<U>;
    type Decoder = RawDecoder;

    fn encoder(&mut self) -> Self::Encoder {
        self.0.encoder()
    }

    fn decoder(&mut self) -> Self::Decoder {
        RawDecoder
    }
}

impl Decoder for RawDecoder {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(source.copy_to_bytes(source.remaining())))
    }
}
