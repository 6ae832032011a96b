//! The fleet page's files, and the JSON that it reads.

use std::sync::Arc;

use axum::extract::{Path, State as With};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::{HeaderValue, StatusCode, header};
use tonic::{Code, Status};

use super::State;
use crate::api::v1;
use crate::model::Selector;

const ASSETS: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("../page/app.js")),
    ("/views.js", "text/javascript; charset=utf-8", include_str!("../page/views.js")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn is_asset(path: &str) -> bool {
    ASSETS.iter().any(|(own, ..)| *own == path)
}

pub fn routes(state: &Arc<State>) -> Router {
    let data = Router::new()
        .route("/v1/fleet", get(fleet))
        .route("/v1/clusters/{*name}", get(cluster))
        .route("/v1/operations", get(operations));
    let all = ASSETS
        .into_iter()
        .fold(data, |all, (path, kind, text)| all.route(path, get(([(header::CONTENT_TYPE, kind)], text))));
    all.route_layer(axum::middleware::map_response(harden)).with_state(state.clone())
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn refusal(status: Status) -> Response {
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, format!("{}\n", status.message())).into_response()
}

fn answer(result: Result<impl serde::Serialize, Status>) -> Response {
    result.map_or_else(refusal, |message| Json(message).into_response())
}

async fn fleet(With(state): With<Arc<State>>) -> Response {
    answer(state.fleet(&Selector::default()))
}

async fn cluster(With(state): With<Arc<State>>, Path(name): Path<String>) -> Response {
    answer(state.cluster(&name).await)
}

async fn operations(With(state): With<Arc<State>>) -> Response {
    answer(state.current().map(|view| v1::ListOperationsResponse { operations: view.operations_on(None) }))
}
