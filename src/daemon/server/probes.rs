//! The routes that take no token: health, metrics, and the forge's webhook.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State as With};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use http::{StatusCode, header};

use super::State;
use crate::source::read_credential;

const MAX_WEBHOOK_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

type Answer = (StatusCode, &'static str);

pub fn routes(state: &Arc<State>, secret_file: Option<PathBuf>) -> Router {
    let on_push = |With(state): With<Arc<State>>, request: Request| async move {
        match &secret_file {
            Some(file) => webhook(&state, file, request).await,
            None => (StatusCode::NOT_FOUND, "webhooks need --webhook-secret-file\n"),
        }
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/webhook", post(on_push))
        .with_state(state.clone())
}

impl State {
    /// It stays ready through later errors, which is when people need its answers.
    pub(super) fn is_ready(&self) -> bool {
        self.latest.borrow().index.is_some() && self.view.borrow().fleet.is_some()
    }
}

async fn ready(With(state): With<Arc<State>>) -> Answer {
    if state.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "it has not made a pass over an inventory yet\n")
    }
}

async fn metrics(With(state): With<Arc<State>>) -> impl IntoResponse {
    let fetched = state.latest.borrow().fetched;
    let text = state.metrics.text(&state.view.borrow(), fetched, jiff::Timestamp::now());
    let text = text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

/// Nothing in the body is believed, or even parsed.
async fn webhook(state: &State, secret_file: &Path, request: Request) -> Answer {
    let (parts, body) = request.into_parts();
    let Ok(body) = tokio::time::timeout(TIMEOUT, axum::body::to_bytes(body, MAX_WEBHOOK_BYTES)).await else {
        return (StatusCode::REQUEST_TIMEOUT, "the body took too long\n");
    };
    let Ok(body) = body else { return (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 1 MiB\n") };
    match read_credential(secret_file) {
        Ok(secret) if crate::forge::is_authentic(&parts.headers, &body, &secret) => {
            state.prompt.send();
            (StatusCode::ACCEPTED, "fetching\n")
        }
        Ok(_) => (StatusCode::UNAUTHORIZED, "the signature or token is missing or wrong\n"),
        Err(error) => {
            tracing::warn!("cannot check a webhook: {error}");
            (StatusCode::SERVICE_UNAVAILABLE, "the secret cannot be read\n")
        }
    }
}
