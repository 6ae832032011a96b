//! A simulated node's listener. Each connection gets the TLS that the node's config asks for at that moment.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::WebPkiClientVerifier;

use super::{Shared, lock};
use crate::talos::cosi::state_server::StateServer;
use crate::talos::machine::{
    image_service_server::ImageServiceServer, lifecycle_service_server::LifecycleServiceServer,
    machine_service_server::MachineServiceServer,
};
use crate::talos::pki::Pair;
use crate::talos::{Credentials, PORT, provider};

/// One connection to one node. It ends with the boot in which it was made.
#[derive(Clone)]
pub struct Line {
    pub rack: Shared,
    /// The machine's.
    pub name: String,
    pub address: String,
    pub boot_id: String,
}

pub async fn serve(rack: Shared, address: IpAddr) {
    let listener = match TcpListener::bind((address, PORT)).await {
        Ok(listener) => listener,
        Err(error) => return tracing::warn!("cannot simulate a node at {address}: {error}"),
    };
    while let Ok((stream, _)) = listener.accept().await {
        let answering = answer(rack.clone(), address.to_string(), stream);
        tokio::spawn(async {
            answering.await.unwrap_or_else(|error| tracing::debug!("a simulated node hung up: {error}"))
        });
    }
}

fn tls(shared: &Shared, address: &str) -> Result<(ServerConfig, Line)> {
    let (rack, hosts) = (lock(shared), vec![address.to_owned()]);
    let node = rack.nodes.values().find(|node| node.answers_at(address)).context("it is down")?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let (builder, own) = if let Some(config) = &node.config {
        let roots = Credentials::roots(&config.accepted_authorities());
        let authority = rack.authorities.get(&config.authority().crt).context("no control plane can sign for it")?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
        (builder.with_client_cert_verifier(verifier), authority.issue("", jiff::SignedDuration::from_hours(24), hosts)?)
    } else {
        let throwaway = rcgen::generate_simple_self_signed(hosts)?;
        (builder.with_no_client_auth(), Pair { crt: throwaway.cert.pem(), key: throwaway.signing_key.serialize_pem() })
    };
    let (chain, key) = own.for_rustls()?;
    let mut config = builder.with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((
        config,
        Line { rack: shared.clone(), name: node.name.clone(), address: address.into(), boot_id: node.boot_id.clone() },
    ))
}

async fn answer(rack: Shared, address: String, stream: TcpStream) -> Result<()> {
    let (config, line) = tls(&rack, &address)?;
    stream.set_nodelay(true)?;
    let stream = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
    let routes = tonic::service::Routes::new(MachineServiceServer::new(line.clone()))
        .add_service(ImageServiceServer::new(line.clone()))
        .add_service(LifecycleServiceServer::new(line.clone()))
        .add_service(StateServer::new(line));
    let service = hyper_util::service::TowerToHyperService::new(routes);
    Ok(hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}
