//! A real etcd and kube-apiserver on loopback. `bootstrap` keeps its records there, and the sandbox builds on it.

mod process;

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

pub use process::Process;

use crate::kube::Api;
use crate::model::{Kind, digest};

const STARTUP: Duration = Duration::from_secs(120);

/// Both servers end when this is dropped, or when this process dies.
pub struct LocalApi {
    pub api: Api,
    pub kubeconfig: PathBuf,
    servers: Servers,
}

/// Dropped in this order, so the API server never outlives its store.
struct Servers {
    api_server: Process,
    etcd: Process,
}

struct Ports {
    etcd: u16,
    etcd_peer: u16,
    api_server: u16,
}

impl LocalApi {
    /// Keeps its data, credentials and logs in `folder`, and carries on from the data that is there.
    pub async fn start(folder: &Path) -> Result<Self> {
        let ports = Ports::free()?;
        let kubeconfig = write_credentials(folder, &ports)?;
        let etcd = Process::spawn(Path::new("etcd"), &etcd_flags(folder, &ports), &folder.join("etcd.log"))?;
        let log = folder.join("kube-apiserver.log");
        let api_server = Process::spawn(Path::new("kube-apiserver"), &api_server_flags(folder, &ports), &log)?;
        let mut servers = Servers { api_server, etcd };
        let api = servers.until_ready(&kubeconfig).await?;
        Ok(Self { api, kubeconfig, servers })
    }

    pub async fn restart(&mut self, server: &str) -> Result<()> {
        match server {
            "etcd" => self.servers.etcd.restart()?,
            "kube-apiserver" => self.servers.api_server.restart()?,
            _ => bail!("the sandbox runs etcd and kube-apiserver, and no `{server}`"),
        }
        self.servers.until_ready(&self.kubeconfig).await.map(drop)
    }
}

impl Servers {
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

impl Ports {
    fn free() -> std::io::Result<Self> {
        // All are held at once, so that they differ.
        let bind = || TcpListener::bind("127.0.0.1:0");
        let held = [bind()?, bind()?, bind()?];
        let port = |index: usize| held[index].local_addr().map(|address| address.port());
        Ok(Self { etcd: port(0)?, etcd_peer: port(1)?, api_server: port(2)? })
    }
}

fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())
}

/// Returns the path of the administrator's kubeconfig.
fn write_credentials(folder: &Path, ports: &Ports) -> Result<PathBuf> {
    let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    write_private(&folder.join("serving.crt"), &serving.cert.pem())?;
    write_private(&folder.join("serving.key"), &serving.signing_key.serialize_pem())?;
    let accounts = rcgen::KeyPair::generate()?;
    write_private(&folder.join("accounts.key"), &accounts.serialize_pem())?;
    write_private(&folder.join("accounts.pub"), &accounts.public_key_pem())?;
    // A fresh private key is as good a source of randomness as any.
    let token = digest(&rcgen::KeyPair::generate()?.serialize_pem(), 64);
    write_private(&folder.join("tokens.csv"), &format!("{token},sandbox-admin,1,system:masters\n"))?;
    let server = format!("https://127.0.0.1:{}", ports.api_server);
    let authority = BASE64_STANDARD.encode(serving.cert.pem());
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "varve-sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "varve-sandbox",
    });
    let kubeconfig = folder.join("kubeconfig");
    write_private(&kubeconfig, &crate::yaml::to_string(&config))?;
    Ok(kubeconfig)
}

fn etcd_flags(folder: &Path, Ports { etcd, etcd_peer, .. }: &Ports) -> Vec<String> {
    vec![
        format!("--data-dir={}", folder.join("etcd").display()),
        format!("--listen-client-urls=http://127.0.0.1:{etcd}"),
        format!("--advertise-client-urls=http://127.0.0.1:{etcd}"),
        format!("--listen-peer-urls=http://127.0.0.1:{etcd_peer}"),
        format!("--initial-advertise-peer-urls=http://127.0.0.1:{etcd_peer}"),
        format!("--initial-cluster=default=http://127.0.0.1:{etcd_peer}"),
        "--unsafe-no-fsync".into(),
    ]
}

fn api_server_flags(folder: &Path, Ports { etcd, api_server, .. }: &Ports) -> Vec<String> {
    let file = |name: &str| folder.join(name).display().to_string();
    vec![
        format!("--etcd-servers=http://127.0.0.1:{etcd}"),
        format!("--secure-port={api_server}"),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        "--endpoint-reconciler-type=none".into(),
        "--service-cluster-ip-range=10.0.0.0/24".into(),
        "--authorization-mode=RBAC".into(),
        format!("--tls-cert-file={}", file("serving.crt")),
        format!("--tls-private-key-file={}", file("serving.key")),
        format!("--token-auth-file={}", file("tokens.csv")),
        format!("--service-account-issuer=https://127.0.0.1:{api_server}"),
        format!("--service-account-key-file={}", file("accounts.pub")),
        format!("--service-account-signing-key-file={}", file("accounts.key")),
    ]
}
