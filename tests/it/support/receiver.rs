use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};

use super::http::Served;
use super::serve;

/// Keeps what is posted to it, and lists that back. It stands in for a chat system, and for a forge's statuses.
pub struct Receiver {
    pub url: String,
    pub down: Arc<AtomicBool>,
    posts: Arc<Mutex<Vec<(String, Value)>>>,
    _served: Served,
}

impl Receiver {
    pub fn start() -> Self {
        let (down, posts) = (Arc::<AtomicBool>::default(), Arc::<Mutex<Vec<(String, Value)>>>::default());
        let (is_down, kept) = (down.clone(), posts.clone());
        let answer = move |method: Method, uri: Uri, body: String| async move {
            let mut kept = kept.lock().unwrap();
            if is_down.load(Ordering::SeqCst) {
                return (StatusCode::SERVICE_UNAVAILABLE, Json(Value::Null));
            } else if method == Method::POST {
                let mut body: Value = serde_json::from_str(&body).unwrap();
                body["id"] = json!(kept.len());
                kept.push((uri.path().into(), body));
                return (StatusCode::CREATED, Json(json!({})));
            }
            let commit = uri.path().rsplit('/').nth(1).unwrap();
            (
                StatusCode::OK,
                Json(kept.iter().filter(|(path, _)| path.ends_with(commit)).map(|(_, body)| body.clone()).collect()),
            )
        };
        let served = serve(None, axum::Router::new().fallback(answer));
        Self { url: served.url.clone(), down, posts, _served: served }
    }

    pub fn posts(&self, path: &str) -> Vec<Value> {
        self.posts.lock().unwrap().iter().filter(|(own, _)| own == path).map(|(_, body)| body.clone()).collect()
    }
}
