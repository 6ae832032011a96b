use std::net::TcpListener;
use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Background, Repo, eventually, tool};

/// A real Vault dev server on loopback, with TLS from its own CA.
pub struct Vault {
    pub url: String,
    pub ca_file: PathBuf,
    _process: Background,
}

impl Vault {
    pub const ROOT: &str = "canary-root-token";

    pub fn start(repo: &Repo) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process =
            Background::spawn(tool("vault", repo).args(["server", "-dev-tls", "-dev-no-store-token"]).args([
                format!("-dev-listen-address={address}"),
                format!("-dev-root-token-id={}", Self::ROOT),
                format!("-dev-tls-cert-dir={}", repo.scratch("").display()),
            ]));
        let vault =
            Self { url: format!("https://{address}"), ca_file: repo.scratch("vault-ca.pem"), _process: process };
        eventually("Vault stores secrets", || vault.send(Method::POST, "secret/data/up", json!({"data": {}})).is_ok());
        vault
    }

    fn send(&self, method: Method, path: &str, body: Value) -> anyhow::Result<Value> {
        let ca = reqwest::Certificate::from_pem(&std::fs::read(&self.ca_file)?)?;
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([ca]).build()?;
        let request = client.request(method, format!("{}/v1/{path}", self.url)).header("X-Vault-Token", Self::ROOT);
        let response = request.json(&body).send()?;
        anyhow::ensure!(response.status().is_success(), "{path}: {}", response.text()?);
        Ok(response.json().unwrap_or_default())
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body).unwrap()
    }
}
