use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

pub type Identity = rcgen::CertifiedKey<rcgen::KeyPair>;

pub fn loopback_identity() -> Identity {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

pub struct Served {
    pub url: String,
    _runtime: tokio::runtime::Runtime,
}

/// Serves on loopback until dropped, over TLS if given an identity.
pub fn serve(identity: Option<&Identity>, app: axum::Router) -> Served {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http{}://{}", if identity.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
    match identity {
        None => runtime.spawn(axum::serve(listener, app).into_future()),
        Some(identity) => {
            let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
            let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![identity.cert.der().clone()], key.into())
                .unwrap();
            runtime.spawn(axum::serve(Tls(listener, TlsAcceptor::from(Arc::new(config))), app).into_future())
        }
    };
    Served { url, _runtime: runtime }
}

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
