//! HashiCorp Vault's KV v2 engine. Its address and credentials never come from the inventory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use super::{RETRY_AFTER, Unavailable};
use crate::model::secret::Plaintext;
use crate::source::read_credential;

#[derive(Clone, Default)]
pub struct VaultOptions {
    pub address: Option<String>,
    pub namespace: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub token: Option<Plaintext>,
    pub token_file: Option<PathBuf>,
    pub role_id: Option<String>,
    pub secret_id_file: Option<PathBuf>,
    pub kubernetes_role: Option<String>,
    pub jwt_file: PathBuf,
    pub auth_mount: Option<String>,
}

pub struct Vault {
    options: Arc<VaultOptions>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<Arc<Session>>,
    /// While Vault is down, a thousand secrets must not each wait to find that out.
    failed: Option<(Unavailable, Instant)>,
}

struct Session {
    options: Arc<VaultOptions>,
    http: reqwest::Client,
    token: Option<Plaintext>,
}

fn read_file(path: &Path) -> Result<String, Unavailable> {
    Ok(read_credential(path).map_err(|error| error.to_string())?)
}

fn outage(why: String) -> Unavailable {
    Unavailable { why, is_outage: true }
}

impl Vault {
    pub fn new(options: VaultOptions) -> Self {
        Self { options: Arc::new(options), state: Mutex::default() }
    }

    pub async fn read(
        &self,
        mount: &str,
        path: &str,
        version: Option<u32>,
        key: &str,
    ) -> Result<Plaintext, Unavailable> {
        let path =
            format!("{mount}/data/{path}{}", version.map(|version| format!("?version={version}")).unwrap_or_default());
        let mut refused = None;
        let (status, answer) = loop {
            let session = self.session(refused.as_ref()).await?;
            match session.send(Method::GET, &path, None).await {
                // The token may have expired or been revoked, which only logging in again can tell.
                Ok((403, _)) if refused.is_none() => refused = Some(session),
                Ok(answer) => break answer,
                Err(error) => return Err(self.state.lock().await.failed.insert((error, Instant::now())).0.clone()),
            }
        };
        match (status, &answer["data"]["data"][key]) {
            (200, Json::String(text)) => Ok(Plaintext::new(text.as_str())),
            (200, value @ (Json::Number(_) | Json::Bool(_))) => Ok(Plaintext::new(value.to_string())),
            (200, _) => Err(format!("it has no single value under `{key}`").into()),
            (403, _) => Err("permission denied".to_owned().into()),
            (404, _) => Err("there is no such secret or version in a KV v2 engine".to_owned().into()),
            (status, _) => Err(format!("it answered with status {status}").into()),
        }
    }

    async fn session(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>, Unavailable> {
        let mut state = self.state.lock().await;
        if let Some((error, _)) = state.failed.as_ref().filter(|(_, since)| since.elapsed() < RETRY_AFTER) {
            return Err(error.clone());
        } else if let Some(session) =
            state.session.as_ref().filter(|session| refused.is_none_or(|refused| !Arc::ptr_eq(refused, session)))
        {
            return Ok(session.clone());
        }
        let session = Session::log_in(&self.options).await.map(Arc::new);
        *state =
            State { session: session.clone().ok(), failed: session.clone().err().map(|error| (error, Instant::now())) };
        session.inspect(|session| drop(tokio::spawn(keep_renewed(Arc::downgrade(session)))))
    }
}

impl Session {
    /// Files are read at each login, so they can be rotated.
    async fn log_in(options: &Arc<VaultOptions>) -> Result<Self, Unavailable> {
        // A redirect would carry the token to wherever it points.
        let mut http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(15))
            .redirect(reqwest::redirect::Policy::none());
        if let Some(file) = &options.ca_file {
            http = http.tls_certs_merge(
                reqwest::Certificate::from_pem_bundle(read_file(file)?.as_bytes()).unwrap_or_default(),
            );
        }
        let mut session =
            Self { options: options.clone(), http: http.build().map_err(|error| error.to_string())?, token: None };
        let (method, credentials) = match (&options.role_id, &options.kubernetes_role) {
            (Some(role), _) => (
                "approle",
                json!({"role_id": role, "secret_id": options.secret_id_file.as_deref().map(read_file).transpose()?}),
            ),
            (_, Some(role)) => ("kubernetes", json!({"role": role, "jwt": read_file(&options.jwt_file)?})),
            _ => {
                let token = options
                    .token_file
                    .as_deref()
                    .map(read_file)
                    .transpose()?
                    .map(Plaintext::new)
                    .or(options.token.clone());
                session.token = Some(
                    token.ok_or_else(|| outage("no credentials; set VAULT_TOKEN, or see `varve run --help`".into()))?,
                );
                return Ok(session);
            }
        };
        let (status, answer) = session
            .send(
                Method::POST,
                &format!("auth/{}/login", options.auth_mount.as_deref().unwrap_or(method)),
                Some(&credentials),
            )
            .await?;
        session.token = Some(Plaintext::new(
            answer["auth"]["client_token"]
                .as_str()
                .ok_or(format!("the {method} login was refused with status {status}"))?,
        ));
        Ok(session)
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<(u16, Json), Unavailable> {
        let address = self.options.address.as_deref().ok_or_else(|| outage("VAULT_ADDR is not set".into()))?;
        let mut request = self.http.request(method, format!("{}/v1/{path}", address.trim_end_matches('/')));
        let headers = [
            ("X-Vault-Token", self.token.as_ref().map(Plaintext::expose)),
            ("X-Vault-Namespace", self.options.namespace.as_deref().map(str::as_bytes)),
        ];
        for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            request = request.header(name, value);
        }
        let request = if let Some(body) = body { request.json(body) } else { request };
        let response = request.send().await.map_err(|error| {
            outage(format!("cannot reach it: {}", anyhow::Error::from(error.without_url()).root_cause()))
        })?;
        match response.status().as_u16() {
            status @ (300..400 | 429 | 500..) => {
                Err(outage(format!("it answered with status {status}; it may be sealed, or a standby")))
            }
            status => Ok((status, response.json().await.unwrap_or_default())),
        }
    }
}

/// Ends when the session is replaced, or its token cannot be renewed. A read then logs in again.
async fn keep_renewed(session: Weak<Session>) {
    while let Some(session) = session.upgrade() {
        let wait = match session.send(Method::POST, "auth/token/renew-self", Some(&json!({}))).await {
            Ok((200, answer)) => match answer["auth"]["lease_duration"].as_u64() {
                Some(seconds @ 1..) => Duration::from_secs(seconds) / 3,
                _ => return,
            },
            Ok(_) => return,
            Err(_) => RETRY_AFTER,
        };
        drop(session);
        tokio::time::sleep(wait).await;
    }
}
