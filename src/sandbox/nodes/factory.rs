//! A simulated Image Factory. Like the real one, it serves only the schematics that it has been sent.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::{Shared, lock};

/// The real one writes the schematic again before it hashes it. This one hashes it as it comes.
async fn register(State(rack): State<Shared>, text: String) -> (StatusCode, Json<Value>) {
    let id = format!("{:x}", Sha256::digest(&text));
    lock(&rack).factory.schematics.insert(id.clone(), text);
    (StatusCode::CREATED, Json(json!({"id": id})))
}

async fn manifest(State(rack): State<Shared>, Path((_, id, _)): Path<(String, String, String)>) -> StatusCode {
    if lock(&rack).factory.can_build(&id) { StatusCode::OK } else { StatusCode::NOT_FOUND }
}

pub async fn serve(rack: Shared, listener: TcpListener) {
    let routes =
        Router::new().route("/schematics", post(register)).route("/v2/{name}/{id}/manifests/{version}", get(manifest));
    if let Err(error) = axum::serve(listener, routes.with_state(rack)).await {
        tracing::warn!("the simulated factory has stopped: {error}");
    }
}
