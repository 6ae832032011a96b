//! A simulated node's listener. Each connection gets the TLS that the node's config asks for at that moment.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value as Json;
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
    pub address: String,
    pub boot_id: String,
}

pub fn decoded(value: &Json) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default())
        .unwrap_or_default()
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

fn tls(rack: &Shared, address: &str) -> Result<(ServerConfig, String)> {
    let (rack, hosts) = (lock(rack), vec![address.to_owned()]);
    let node = rack.nodes.get(address).filter(|node| node.is_up()).context("it is down")?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let (builder, own) = if node.config.is_some() {
        let machine = &node.main["machine"];
        let accepted = machine["acceptedCAs"].as_array().into_iter().flatten().chain([&machine["ca"]]);
        let roots = Credentials::roots(&accepted.map(|authority| decoded(&authority["crt"])).collect::<String>());
        let authority =
            rack.authorities.get(&decoded(&machine["ca"]["crt"])).context("no control plane can sign for it")?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
        (builder.with_client_cert_verifier(verifier), authority.issue("", jiff::SignedDuration::from_hours(24), hosts)?)
    } else {
        let throwaway = rcgen::generate_simple_self_signed(hosts)?;
        (builder.with_no_client_auth(), Pair { crt: throwaway.cert.pem(), key: throwaway.signing_key.serialize_pem() })
    };
    let (chain, key) = own.for_rustls()?;
    let mut config = builder.with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((config, node.boot_id.clone()))
}

async fn answer(rack: Shared, address: String, stream: TcpStream) -> Result<()> {
    let (config, boot_id) = tls(&rack, &address)?;
    stream.set_nodelay(true)?;
    let stream = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
    let line = Line { rack, address, boot_id };
    let routes = tonic::service::Routes::new(MachineServiceServer::new(line.clone()))
        .add_service(ImageServiceServer::new(line.clone()))
        .add_service(LifecycleServiceServer::new(line.clone()))
        .add_service(StateServer::new(line));
    let service = hyper_util::service::TowerToHyperService::new(routes);
    Ok(hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}
