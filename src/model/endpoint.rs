//! A cluster's Kubernetes API address, written as a host, `host:port` or URL.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::format::is_host;

const DEFAULT_PORT: u16 = 6443;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// From Cluster API's `controlPlaneEndpoint`, once that is filled in.
    pub fn of(value: &serde_json::Value) -> Option<Self> {
        let host = value["host"].as_str().filter(|host| !host.is_empty())?.to_lowercase();
        Some(Self { host, port: value["port"].as_u64()?.try_into().ok()? })
    }

    pub fn authority(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "a host, host:port or https:// URL";
        let (authority, default_port) = match text.strip_prefix("https://") {
            Some(rest) => (rest.strip_suffix('/').unwrap_or(rest), 443),
            None => (text, DEFAULT_PORT),
        };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if authority.parse::<Ipv6Addr>().is_err() && !authority.ends_with(']') => {
                (host, port.parse().ok().filter(|port| *port > 0).ok_or(EXPECTED)?)
            }
            _ => (authority, default_port),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host).to_ascii_lowercase();
        let host = host.parse::<IpAddr>().map_or(host, |address| address.to_string());
        is_host(&host).then_some(Self { host, port }).ok_or(EXPECTED)
    }
}

/// The shortest form that reads back the same.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port == DEFAULT_PORT { f.write_str(&self.host) } else { f.write_str(&self.authority()) }
    }
}
