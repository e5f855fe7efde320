//! What every request passes: the token, the limits on bytes, and the deadline.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::http::{HeaderMap, Request, Response, Version, header};
use axum::response::IntoResponse;
use http_body::Body;
use hyper::body::Incoming;
use tower::ServiceExt;

use super::body::{Arriving, Charge, Leaving, check_size};
use super::peer::{Caller, Peer};
use crate::api::{Server, timed_out};
use crate::refusal::{Refusal, Result, refusal};
use crate::{grpc, rest};

/// One of the two ports.
pub struct Gate {
    server: Arc<Server>,
    router: Router,
    is_public: fn(&str) -> bool,
    refuse: fn(Refusal) -> axum::response::Response,
    /// Hashes compare in constant time.
    token: Option<blake3::Hash>,
}

impl Gate {
    pub fn http(server: &Arc<Server>) -> Self {
        let token = server.options.token.as_ref().map(|token| blake3::hash(token.as_bytes()));
        let router = rest::router(server.clone());
        let server = server.clone();
        Self { server, router, is_public: rest::is_public, refuse: Refusal::into_response, token }
    }

    pub fn grpc(server: &Arc<Server>) -> Self {
        Self {
            router: grpc::router(server.clone()),
            is_public: grpc::is_public,
            refuse: grpc::refuse,
            ..Self::http(server)
        }
    }

    pub async fn pass(&self, peer: Arc<Peer>, request: Request<Incoming>) -> Response<Leaving> {
        let Server { traffic, options, .. } = &*self.server;
        let _busy = peer.begin();
        let charge = Arc::new(Charge::new(traffic));
        let limits = options.limits;
        let admitted = self.admit(&request);
        let limit = grpc::timeout(request.headers()).map_or(limits.timeout, |own| own.min(limits.timeout));
        let is_http1 = request.version() < Version::HTTP_2;
        let mut request = request.map(|body| Arriving { body: Some(body), charge: charge.clone(), limits, is_http1 });
        request.extensions_mut().insert(Caller { peer, charge: charge.clone() });

        let answer = async {
            admitted?;
            let answer = tokio::time::timeout(limit, self.router.clone().oneshot(request)).await;
            let Ok(Ok(response)) = answer else { return Ok((self.refuse)(timed_out(limit))) };
            charge.refusal.get().cloned().map_or(Ok(response), Err)
        };
        let response = answer.await.unwrap_or_else(|refusal| {
            tracing::debug!(error = %refusal, "turned away");
            traffic.turned_away.fetch_add(1, Relaxed);
            (self.refuse)(refusal)
        });
        response.map(|body| Leaving { body, traffic: traffic.clone() })
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<()> {
        if self.token.is_some() && !(self.is_public)(request.uri().path()) && bearer(request.headers()) != self.token {
            return Err(refusal!(Unauthenticated, "expected the server's token, as `Authorization: Bearer TOKEN`"));
        }
        check_size(request.body().size_hint().lower() as usize, &self.server.options.limits)
    }
}

fn bearer(headers: &HeaderMap) -> Option<blake3::Hash> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| blake3::hash(token.trim().as_bytes()))
}
