//! The routes of the HTTP port.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::Server;
use crate::metrics;
use crate::net::{Caller, aside};
use crate::protocol::json;
use crate::protocol::messages::{Address, Live};
use crate::refusal::{Kind, Refusal, Result, refusal};

const JSON_LENGTH: &str = "inference-header-content-length";

type Shared = State<Arc<Server>>;

pub fn router(server: Arc<Server>) -> Router {
    let mut router = Router::new()
        .route("/v2", get(async |server: Shared| Json(server.metadata())))
        .route("/v2/health/live", get(async || Json(Live { live: true })))
        .route("/v2/health/ready", get(async |server: Shared| readiness(server.ready().ready, server.ready())))
        .route("/v2/models", get(models))
        .route("/v2/models/stats", get(async |server: Shared| server.statistics(&Address::default()).map(Json)))
        .route("/v2/repository/index", post(index))
        .route("/v2/repository/models/{name}/load", post(load))
        .route("/v2/repository/models/{name}/unload", post(unload))
        .route(
            "/metrics",
            get(async |State(server)| ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(server))),
        )
        .route("/cache", get(report))
        .route("/", get(async || Redirect::temporary("cache")));
    let of_a_model: [(&str, MethodRouter<_>); 5] = [
        ("", get(async |server: Shared, address| server.model_metadata(&address).map(Json))),
        ("/ready", get(model_ready)),
        ("/config", get(async |server: Shared, address| server.repository.find(&address).map(|it| Json(it.config())))),
        ("/stats", get(async |server: Shared, address| server.statistics(&address).map(Json))),
        ("/infer", post(infer)),
    ];
    for (call, handler) in of_a_model {
        router = router.route(&format!("/v2/models/{{name}}{call}"), handler.clone());
        router = router.route(&format!("/v2/models/{{name}}/versions/{{version}}{call}"), handler);
    }
    let wrong_method = async || (StatusCode::METHOD_NOT_ALLOWED, refusal!(Invalid, "this route takes another method"));
    router
        .fallback(async || refusal!(NotFound, "there is no such route"))
        .method_not_allowed_fallback(wrong_method)
        .with_state(server)
}

/// Probes cannot send a token.
pub fn is_public(path: &str) -> bool {
    matches!(path, "/v2/health/live" | "/v2/health/ready")
}

struct Json<T>(T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let body = serde_json::to_vec(&self.0).expect("every key is a string");
        ([(header::CONTENT_TYPE, "application/json")], body).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.codes().0, Json(json!({ "error": self.message }))).into_response();
        match self.kind {
            Kind::Unauthenticated => {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            Kind::Overloaded => response.headers_mut().insert(header::RETRY_AFTER, 1.into()),
            _ => None,
        };
        response
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Address {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(address)| address).map_err(|error| refusal!(Invalid, "{error}"))
    }
}

fn readiness(is_ready: bool, body: impl Serialize) -> Response {
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(body)).into_response()
}

async fn model_ready(server: Shared, address: Address) -> Result<Response> {
    let is_ready = match server.repository.find(&address) {
        Err(refusal) if refusal.kind == Kind::NotFound => return Err(refusal),
        found => found.is_ok(),
    };
    Ok(readiness(is_ready, json!({ "name": address.name, "ready": is_ready })))
}

/// KServe's own addition.
async fn models(server: Shared) -> impl IntoResponse {
    let mut names: Vec<_> = server.repository.ready().iter().map(|version| version.name.clone()).collect();
    names.dedup();
    Json(json!({ "models": names }))
}

async fn report(server: Shared) -> impl IntoResponse {
    let policy = "default-src 'none'; style-src 'unsafe-inline'";
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(server.service.stats().to_html()))
}

/// The connection limits its size.
async fn read(headers: &HeaderMap, body: Body) -> Result<Bytes> {
    if let Some(encoding) = headers.get(header::CONTENT_ENCODING).filter(|&encoding| encoding != "identity") {
        return Err(refusal!(Unsupported, "the content encoding {encoding:?} is not supported"));
    }
    axum::body::to_bytes(body, usize::MAX).await.map_err(|error| refusal!(Invalid, "cannot read the request: {error}"))
}

/// An empty body is an empty object.
async fn read_json<T: DeserializeOwned + Default>(headers: &HeaderMap, body: Body) -> Result<T> {
    match &read(headers, body).await?[..] {
        [] => Ok(T::default()),
        json => serde_json::from_slice(json).map_err(|error| refusal!(Invalid, "the request is malformed: {error}")),
    }
}

async fn index(server: Shared, headers: HeaderMap, body: Body) -> Result<impl IntoResponse> {
    Ok(Json(server.index(&read_json(&headers, body).await?).models))
}

async fn load(server: Shared, address: Address, headers: HeaderMap, body: Body) -> Result<impl IntoResponse> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Load {
        parameters: BTreeMap<String, IgnoredAny>,
    }
    let Load { parameters } = read_json(&headers, body).await?;
    server.load(address.name, parameters.keys().next()).await.map(Json)
}

async fn unload(server: Shared, address: Address) -> Result<impl IntoResponse> {
    server.unload(address.name).await.map(Json)
}

async fn infer(server: Shared, address: Address, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let length = |value: &HeaderValue| {
        let length = value.to_str().ok().and_then(|text| text.parse().ok());
        length.ok_or_else(|| refusal!(Invalid, "expected a number as {JSON_LENGTH}, found {value:?}"))
    };
    let json_bytes = parts.headers.get(JSON_LENGTH).map(length).transpose()?;
    let body = read(&parts.headers, body).await?;
    let text_bytes = json_bytes.unwrap_or(body.len());
    let limit = server.options.limits.elements;
    let decode = || aside(text_bytes, || json::decode(body, json_bytes, limit));
    let encode =
        |response, binary: json::Binary| aside(binary.text_bytes(&response), || json::encode(&response, &binary));
    Ok(match server.infer(&address, Caller::of(&parts.extensions).compiling(), decode, encode).await? {
        (body, None) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
        (body, Some(json_bytes)) => ([(JSON_LENGTH, json_bytes)], body).into_response(),
    })
}
