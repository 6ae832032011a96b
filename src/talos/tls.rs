//! TLS to a node: mutual, or for one in maintenance mode, unverified.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::pki::{self, Pair};
use crate::machineconfig::bundle::Bundle;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

#[derive(Clone)]
pub struct Credentials(pub(super) Arc<ClientConfig>);

impl Pair {
    pub fn for_rustls(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let key = PrivateKeyDer::try_from(pki::key_from(&self.key)?.serialize_der()).map_err(anyhow::Error::msg)?;
        Ok((vec![CertificateDer::from_pem_slice(self.crt.as_bytes()).ok().context("a certificate is not PEM")?], key))
    }
}

impl Credentials {
    pub fn roots(authorities: &str) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        roots
    }

    fn new(mut config: ClientConfig) -> Self {
        config.alpn_protocols = vec![b"h2".to_vec()];
        Self(Arc::new(config))
    }

    fn mutual(authorities: &str, client: &Pair) -> Result<Self> {
        let (chain, key) = client.for_rustls()?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(Self::new(builder.with_root_certificates(Self::roots(authorities)).with_client_auth_cert(chain, key)?))
    }

    /// An administrator's, for long enough to finish any one procedure.
    pub fn of(bundle: &Bundle) -> Result<Self> {
        let client = Pair::authority(bundle, "os").issue("os:admin", SignedDuration::from_hours(24), Vec::new())?;
        Self::mutual(&(bundle.pem("certs.os.crt") + &bundle.pem("certs.os.other.crt")), &client)
    }

    pub fn from_talosconfig(text: &[u8]) -> Result<Self> {
        let file = crate::yaml::parse_credentials(text).context("the talosconfig is not YAML")?;
        let context = &file["contexts"][file["context"].as_str().unwrap_or_default()];
        let pem = |key: &str| {
            let decoded =
                context[key].as_str().and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
            decoded.with_context(|| format!("the talosconfig's current context has no `{key}`"))
        };
        Self::mutual(&pem("ca")?, &Pair { crt: pem("crt")?, key: pem("key")? })
    }

    /// A node in maintenance mode has a throwaway certificate, so nothing about it can be verified.
    pub fn for_maintenance() -> Result<Self> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(Self::new(builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyIssuer)).with_no_client_auth()))
    }
}

#[derive(Debug)]
struct AnyIssuer;

impl ServerCertVerifier for AnyIssuer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
