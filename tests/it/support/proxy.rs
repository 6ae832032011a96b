use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, Response, Uri};
use base64::prelude::*;
use serde_json::json;
use tokio::sync::{Notify, Semaphore};

use super::http::Served;
use super::{Site, serve};

pub enum Answer {
    Forward,
    Throttle,
    Unauthorized,
    Outage,
    /// Until `release`.
    Hold,
}

type Rule = Box<dyn FnMut(&str) -> Answer + Send>;

struct Shared {
    rule: Mutex<Rule>,
    /// Each as METHOD PATH.
    requests: Mutex<Vec<String>>,
    answered: Mutex<Vec<(String, u16)>>,
    received: Mutex<Vec<u8>>,
    held: Semaphore,
    expiry: Notify,
}

/// Stands before the API server, watches included, to count requests and to get in their way.
pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _served: Served,
}

fn status(code: u16, reason: &str) -> serde_json::Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

impl Proxy {
    pub fn start(site: &Site) -> Self {
        let (config, rule): (_, Rule) = (&site.server.config, Box::new(|_| Answer::Forward));
        let (requests, answered, received, expiry) = Default::default();
        let shared =
            Arc::new(Shared { rule: Mutex::new(rule), requests, answered, received, held: Semaphore::new(0), expiry });
        let text = |pointer: &str| config.pointer(pointer).unwrap().as_str().unwrap().to_owned();
        let authority = BASE64_STANDARD.decode(text("/clusters/0/cluster/certificate-authority-data")).unwrap();
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([reqwest::Certificate::from_pem(&authority).unwrap()]);
        let (client, server, token, state) =
            (client.build().unwrap(), text("/clusters/0/cluster/server"), text("/users/0/user/token"), shared.clone());
        let forward = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let line = format!("{method} {uri}");
            state.requests.lock().unwrap().push(line.clone());
            let answer = state.rule.lock().unwrap()(&line);
            match answer {
                Answer::Forward => {}
                Answer::Hold => state.held.acquire().await.unwrap().forget(),
                Answer::Unauthorized => {
                    return Response::builder()
                        .status(401)
                        .body(status(401, "Unauthorized").to_string().into())
                        .unwrap();
                }
                Answer::Outage => {
                    let body = status(500, "etcdserver: leader changed; access denied").to_string();
                    return Response::builder().status(500).body(body.into()).unwrap();
                }
                Answer::Throttle => {
                    let body = status(429, "TooManyRequests").to_string();
                    return Response::builder().status(429).header("Retry-After", "1").body(body.into()).unwrap();
                }
            }
            let mut request = client.request(method, format!("{server}{uri}")).bearer_auth(token).body(body);
            for (name, value) in headers.iter().filter(|(name, _)| *name == "content-type" || *name == "accept") {
                request = request.header(name, value);
            }
            let response = request.send().await.unwrap();
            let (code, is_watch) = (response.status().as_u16(), line.contains("watch=true"));
            state.answered.lock().unwrap().push((line, code));
            let chunks = futures::stream::unfold(Some((response, state)), move |open| async move {
                let (mut response, state) = open?;
                let chunk = tokio::select! {
                    chunk = response.chunk() => chunk.ok()??,
                    () = state.expiry.notified(), if is_watch => {
                        return Some((Ok(format!("{}\n", json!({"type": "ERROR", "object": status(410, "Expired")})).into()), None));
                    }
                };
                state.received.lock().unwrap().extend(&chunk);
                Some((Ok::<_, std::io::Error>(chunk), Some((response, state))))
            });
            Response::builder().status(code).body(Body::from_stream(chunks)).unwrap()
        };
        let served = serve(None, axum::Router::new().fallback(forward));
        let mut config = config.clone();
        config["clusters"][0]["cluster"] = json!({"server": served.url});
        site.repo.write("../proxy.kubeconfig", config.to_string());
        Self { kubeconfig: site.repo.scratch("proxy.kubeconfig"), shared, _served: served }
    }

    /// `varve`, reaching the API server through this proxy.
    pub fn command(&self, site: &Site) -> Command {
        let mut command = site.command();
        command.env("VARVE_KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn rule(&self, rule: impl FnMut(&str) -> Answer + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn release(&self) {
        self.shared.held.add_permits(1000);
    }

    pub fn expire_watches(&self) {
        self.shared.expiry.notify_waiters();
    }

    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// All that the server has sent back.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.shared.received.lock().unwrap()).into_owned()
    }

    /// The server's status for the last request with this text in it that it has answered.
    pub fn status_of(&self, text: &str) -> Option<u16> {
        self.shared.answered.lock().unwrap().iter().rfind(|(line, _)| line.contains(text)).map(|(_, code)| *code)
    }
}
