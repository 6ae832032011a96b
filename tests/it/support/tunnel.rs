use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// A forward proxy, as `HTTPS_PROXY` names one. It answers CONNECT, and dials loopback only.
pub struct Tunnel {
    pub url: String,
    targets: Arc<Mutex<BTreeSet<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Tunnel {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let targets = Arc::<Mutex<BTreeSet<String>>>::default();
        let seen = targets.clone();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, seen.clone()));
            }
        });
        Self { url, targets, _runtime: runtime }
    }

    /// Whether it was asked for the host and port of this URL.
    pub fn has_carried(&self, url: &str) -> bool {
        let authority = url.trim_start_matches("https://").split('/').next().unwrap();
        self.targets.lock().unwrap().contains(authority)
    }

    pub fn is_unused(&self) -> bool {
        self.targets.lock().unwrap().is_empty()
    }
}

async fn relay(client: TcpStream, targets: Arc<Mutex<BTreeSet<String>>>) -> anyhow::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let target = head.split(' ').nth(1).unwrap_or_default();
    targets.lock().unwrap().insert(target.to_owned());

    let address: SocketAddr = target.parse()?;
    anyhow::ensure!(address.ip().is_loopback());
    let mut server = TcpStream::connect(address).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
