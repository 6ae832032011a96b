//! Accepting connections, with the certificate that is on disk at that moment.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::source::read_credential;

/// For a client to say what it wants.
const TIMEOUT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(30);
/// Beyond this the oldest is closed, so that idle ones can neither use up file descriptors nor keep a probe out.
const MAX_CONNECTIONS: usize = 256;

pub struct Tls {
    files: (PathBuf, PathBuf),
    /// What the files held when they were last read, usable or not.
    read: Option<(String, String)>,
    acceptor: TlsAcceptor,
}

fn read((certificate, key): &(PathBuf, PathBuf)) -> Result<(String, String)> {
    Ok((read_credential(certificate)?, read_credential(key)?))
}

fn acceptor((chain, key): &(String, String)) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>().ok();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("--tls-key-file holds no PEM key")?;
    let mut config = ServerConfig::builder_with_provider(crate::talos::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain.context("--tls-cert-file is not PEM")?, key)
        .context("cannot use the TLS certificate with its key")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

impl Tls {
    pub fn load(files: (PathBuf, PathBuf)) -> Result<Self> {
        let texts = read(&files)?;
        Ok(Self { acceptor: acceptor(&texts)?, read: Some(texts), files })
    }

    /// Halfway through a rotation the files do not fit each other, and the old pair stays.
    fn current(&mut self) -> TlsAcceptor {
        let texts = read(&self.files);
        if texts.as_ref().ok() != self.read.as_ref() {
            self.read = texts.as_ref().ok().cloned();
            match texts.and_then(|texts| acceptor(&texts)) {
                Ok(acceptor) => {
                    self.acceptor = acceptor;
                    tracing::info!("reloaded the TLS certificate");
                }
                Err(error) => tracing::warn!("keeping the old TLS certificate: {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

pub async fn serve(listener: TcpListener, mut tls: Option<Tls>, app: Router) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let (acceptor, app) = (tls.as_mut().map(Tls::current), app.clone());
        let connection = async move {
            stream.set_nodelay(true)?;
            match acceptor {
                Some(acceptor) => answer(timeout(TIMEOUT, acceptor.accept(stream)).await??, app).await,
                None => answer(stream, app).await,
            }
        };
        open.retain(|task| !task.is_finished());
        for oldest in open.drain(..open.len().saturating_sub(MAX_CONNECTIONS - 1)) {
            oldest.abort();
        }
        open.push_back(tokio::spawn(async {
            connection.await.unwrap_or_else(|error| tracing::debug!("a connection ended: {error}"))
        }));
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, app: Router) -> Result<()> {
    let mut stream = BufReader::new(stream);
    timeout(TIMEOUT, stream.fill_buf()).await??;
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(PING_EVERY);
    builder
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(app))
        .await
        .map_err(anyhow::Error::from_boxed)
}
