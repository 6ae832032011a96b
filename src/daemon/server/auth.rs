//! Who may use the API and the page's data.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{Method, header, uri::Authority};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::api::is_loopback;
use crate::kube::{Api, Permission, Verdict};
use crate::model::digest;

const REMEMBER: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 1000;
/// So that strangers cannot use up the daemon's share of the API server.
const CONCURRENT_REVIEWS: usize = 2;

#[derive(Clone, Copy)]
pub enum Access {
    /// Anyone on this machine.
    Local,
    /// A proxy decides.
    Open,
    Token,
}

pub struct Guard {
    access: Access,
    api: Api,
    namespace: String,
    allowed: Mutex<HashMap<(String, Permission), Instant>>,
    reviews: Semaphore,
}

/// Nothing, for what holds no data.
fn needed_for(path: &str) -> Option<Permission> {
    let (verb, resource) = match path {
        _ if super::page::is_asset(path) || path.starts_with("/grpc.health.v1.Health/") => return None,
        "/varve.v1.FleetService/Sync" => ("create", "fleets/sync"),
        "/varve.v1.FleetService/Preview" | "/varve.v1.FleetService/PreviewForecast" => ("create", "fleets/preview"),
        _ => ("list", "managedclusters"),
    };
    Some(Permission { verb, resource })
}

/// A web page elsewhere can point its own name at loopback, but cannot hide that name.
fn is_addressed_locally(request: &http::request::Parts) -> bool {
    let from_header = || request.headers.get(header::HOST)?.to_str().ok()?.parse::<Authority>().ok();
    request.uri.authority().cloned().or_else(from_header).is_some_and(|authority| is_loopback(authority.host()))
}

impl Guard {
    pub fn new(access: Access, state: &super::State) -> Self {
        let (api, namespace) = (state.api.clone(), state.namespace.clone());
        Self { access, api, namespace, allowed: Mutex::default(), reviews: Semaphore::new(CONCURRENT_REVIEWS) }
    }

    async fn review(&self, token: Option<String>, needed: Permission) -> Result<(), Status> {
        let token = token.ok_or_else(|| Status::unauthenticated("this needs a Kubernetes token"))?;
        let (key, allowed) = ((digest(&token, 64), needed), || self.allowed.lock());
        if allowed().get(&key).is_some_and(|since| since.elapsed() < REMEMBER) {
            return Ok(());
        }
        let _turn = self.reviews.acquire().await;
        identify(&self.api, &token, needed, &self.namespace).await?;
        let mut allowed = allowed();
        let is_full = allowed.len() >= MAX_REMEMBERED;
        allowed.retain(|_, since| !is_full && since.elapsed() < REMEMBER);
        allowed.insert(key, Instant::now());
        Ok(())
    }
}

/// The name of the token's holder, if they have the permission.
pub async fn identify(api: &Api, token: &str, needed: Permission, namespace: &str) -> Result<String, Status> {
    match api.judge(token, needed, namespace).await {
        Ok(Verdict::Allowed(user)) => Ok(user),
        Ok(Verdict::BadToken) => Err(Status::unauthenticated("the management cluster does not accept this token")),
        Ok(Verdict::Denied(user)) => {
            let Permission { verb, resource } = needed;
            Err(Status::permission_denied(format!("{user} may not {verb} {resource} of varve.dev in {namespace}")))
        }
        Err(error) => {
            tracing::warn!("cannot review a token: {}", error.withheld());
            Err(Status::unavailable("the token could not be checked"))
        }
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (request, body) = request.into_parts();
    let text = |name| request.headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let is_grpc = text(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/grpc"));
    let token = text(header::AUTHORIZATION).and_then(|value| Some(value.strip_prefix("Bearer ")?.trim().to_owned()));
    let is_page = super::page::is_asset(request.uri.path()) || request.uri.path().starts_with("/v1/");
    let verdict = match (guard.access, needed_for(request.uri.path())) {
        // A browser sends no gRPC for another site, so no other site can start anything.
        _ if !(is_grpc || (is_page && matches!(request.method, Method::GET | Method::HEAD))) => {
            Err(Status::not_found("there is no such page"))
        }
        (Access::Local, _) if !is_addressed_locally(&request) => {
            Err(Status::permission_denied("this server answers only to localhost"))
        }
        (Access::Token, Some(needed)) => guard.review(token.filter(|token| !token.is_empty()), needed).await,
        _ => Ok(()),
    };
    match verdict {
        Ok(()) => next.run(Request::from_parts(request, body)).await,
        Err(status) if is_grpc => status.into_http::<axum::body::Body>().into_response(),
        Err(status) => super::page::refusal(status),
    }
}
