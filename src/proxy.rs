//! Dialling through the proxy that `HTTPS_PROXY` names, unless `NO_PROXY` has the host.
//!
//! The HTTP clients do this themselves. This is for gRPC, by the same library's rules.

use std::io;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::TcpStream;
use tower::ServiceExt;

/// A connection to the host of an https:// URL, for the caller to start TLS on.
pub async fn dial(url: Uri) -> io::Result<TcpStream> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    let Some(proxy) = Matcher::from_env().intercept(&url) else {
        return direct.oneshot(url).await.map(|stream| stream.into_inner()).map_err(io::Error::other);
    };
    let failure =
        |why: &dyn std::fmt::Display| io::Error::other(format!("through the proxy {}: {why}", name(proxy.uri())));
    if proxy.uri().scheme_str() != Some("http") {
        return Err(failure(&"gRPC needs an http:// proxy, or its host in NO_PROXY"));
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    tunnel.oneshot(url).await.map(|stream| stream.into_inner()).map_err(|error| failure(&error))
}

/// Without the password that its URL may have.
pub fn name(proxy: &Uri) -> &str {
    let authority = proxy.authority().map_or("", |authority| authority.as_str());
    authority.rsplit('@').next().unwrap_or_default()
}
