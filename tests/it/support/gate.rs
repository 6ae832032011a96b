use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::json;

use super::http::Served;
use super::{Repo, Server, eventually, serve};

/// Stands before the API server, so that a test can stop a daemon after any of an operation's writes.
pub struct WriteGate {
    pub kubeconfig: PathBuf,
    allowed: Arc<AtomicUsize>,
    served: Arc<AtomicUsize>,
    _server: Served,
}

impl Server {
    pub fn write_gate(&'static self, repo: &Repo) -> WriteGate {
        let (allowed, served) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let counters = (allowed.clone(), served.clone());
        let forward = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let path = uri.to_string();
            let counts = method != Method::GET && (path.contains("/operations") || path.contains("platform.ontai.dev"));
            let take =
                || counters.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_ok();
            if path.contains("watch=true") || (counts && !take()) {
                return (StatusCode::FORBIDDEN, String::new());
            }
            let send = move || {
                let content_type =
                    headers.get("content-type").map_or("application/json", |value| value.to_str().unwrap());
                self.request(method, &path, content_type, &serde_json::from_slice(&body).unwrap_or_default())
            };
            let (status, answer) = tokio::task::spawn_blocking(send).await.unwrap();
            // The answer to the last write is lost with the daemon.
            if counts && counters.0.load(Ordering::SeqCst) == 0 {
                counters.1.fetch_add(1, Ordering::SeqCst);
                return (StatusCode::BAD_GATEWAY, String::new());
            }
            (StatusCode::from_u16(status).unwrap(), answer.to_string())
        };
        let server = serve(None, axum::Router::new().fallback(forward));
        let mut config = self.config.clone();
        config["clusters"][0]["cluster"] = json!({"server": server.url});
        repo.write("../gate.kubeconfig", config.to_string());
        WriteGate { kubeconfig: repo.scratch("gate.kubeconfig"), allowed, served, _server: server }
    }
}

impl WriteGate {
    /// Returns once that many writes have reached the server. No later one does.
    pub fn let_through(&self, writes: usize) {
        let before = self.served.load(Ordering::SeqCst);
        self.allowed.store(writes, Ordering::SeqCst);
        eventually("the daemon has written", || self.served.load(Ordering::SeqCst) > before);
    }
}
