//! Starting etcd and kube-apiserver.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::Process;
use crate::kube::Api;
use crate::model::{Kind, digest};

const STARTUP: Duration = Duration::from_secs(120);

/// Dropped in this order, so the API server never outlives its store.
pub struct Servers {
    api_server: Process,
    etcd: Process,
}

fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    std::fs::OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?
        .write_all(text.as_bytes())
}

impl Servers {
    pub async fn start(folder: &Path, kubeconfig: &Path) -> Result<(Self, Api)> {
        let bind = || TcpListener::bind("127.0.0.1:0");
        let [client, peer, port] = {
            let held = [bind()?, bind()?, bind()?];
            [held[0].local_addr()?, held[1].local_addr()?, held[2].local_addr()?].map(|address| address.port())
        };
        let file = |name: &str| folder.join(name).display().to_string();
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        // A fresh private key is as good a source of randomness as any.
        let token = digest(&rcgen::KeyPair::generate()?.serialize_pem(), 64);
        write_private(&folder.join("serving.crt"), &serving.cert.pem())?;
        write_private(&folder.join("serving.key"), &serving.signing_key.serialize_pem())?;
        let accounts = rcgen::KeyPair::generate()?;
        write_private(&folder.join("accounts.key"), &accounts.serialize_pem())?;
        write_private(&folder.join("accounts.pub"), &accounts.public_key_pem())?;
        write_private(&folder.join("tokens.csv"), &format!("{token},sandbox-admin,1,system:masters\n"))?;
        let server = format!("https://127.0.0.1:{port}");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": {"server": server, "certificate-authority-data": BASE64_STANDARD.encode(serving.cert.pem())}}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "varve-sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "varve-sandbox",
        });
        write_private(kubeconfig, &crate::yaml::to_string(&config))?;

        let etcd = [
            format!("--data-dir={}", file("etcd")),
            format!("--listen-client-urls=http://127.0.0.1:{client}"),
            format!("--advertise-client-urls=http://127.0.0.1:{client}"),
            format!("--listen-peer-urls=http://127.0.0.1:{peer}"),
            format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer}"),
            format!("--initial-cluster=default=http://127.0.0.1:{peer}"),
            "--unsafe-no-fsync".into(),
        ];
        let api_server = [
            format!("--etcd-servers=http://127.0.0.1:{client}"),
            format!("--secure-port={port}"),
            "--bind-address=127.0.0.1".into(),
            "--advertise-address=127.0.0.1".into(),
            "--endpoint-reconciler-type=none".into(),
            "--service-cluster-ip-range=10.0.0.0/24".into(),
            "--authorization-mode=RBAC".into(),
            format!("--tls-cert-file={}", file("serving.crt")),
            format!("--tls-private-key-file={}", file("serving.key")),
            format!("--token-auth-file={}", file("tokens.csv")),
            format!("--service-account-issuer={server}"),
            format!("--service-account-key-file={}", file("accounts.pub")),
            format!("--service-account-signing-key-file={}", file("accounts.key")),
        ];
        let etcd = Process::spawn(Path::new("etcd"), &etcd, &folder.join("etcd.log"))?;
        let api_server = Process::spawn(Path::new("kube-apiserver"), &api_server, &folder.join("kube-apiserver.log"))?;
        let mut servers = Self { api_server, etcd };
        let api = servers.until_ready(kubeconfig).await?;
        Ok((servers, api))
    }

    pub async fn restart(&mut self, name: &str, kubeconfig: &Path) -> Result<()> {
        match name {
            "etcd" => self.etcd.restart()?,
            "kube-apiserver" => self.api_server.restart()?,
            _ => bail!("the sandbox runs etcd and kube-apiserver, and no `{name}`"),
        }
        self.until_ready(kubeconfig).await.map(drop)
    }

    async fn until_ready(&mut self, kubeconfig: &Path) -> Result<Api> {
        let deadline = Instant::now() + STARTUP;
        loop {
            self.etcd.check()?;
            self.api_server.check()?;
            // The API server makes this namespace once it is up.
            if let Ok(api) = Api::local(kubeconfig).await
                && api.is_ready().await
                && let Ok(Some(_)) = api.get(&Kind::new("v1", "Namespace"), "", "default").await
            {
                return Ok(api);
            } else if Instant::now() > deadline {
                bail!("kube-apiserver was not ready after {} seconds", STARTUP.as_secs());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
