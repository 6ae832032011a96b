//! The hosts that checks may dial. Whoever runs the daemon names them, so that a commit cannot aim it anywhere else.

use std::str::FromStr;

use reqwest::Url;

use crate::model::format::is_host;

#[derive(Clone, Debug)]
pub struct CheckHost {
    /// As a URL has it. With a leading dot, it is any name that ends so.
    host: String,
    port: Option<u16>,
}

impl FromStr for CheckHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a host, HOST:PORT or *.DOMAIN, like metrics.example:9090";
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().map_err(|_| EXPECTED)?)),
            _ => (text, None),
        };
        let host = host.to_lowercase();
        let is_valid = match (host.strip_prefix("*."), host.strip_prefix('[')) {
            // The end of an address is no domain.
            (Some(domain), _) => is_host(domain) && domain.parse::<std::net::IpAddr>().is_err(),
            (_, Some(address)) => is_host(address.trim_end_matches(']')),
            _ => is_host(&host) && !host.contains(':'),
        };
        is_valid.then(|| Self { host: host.trim_start_matches('*').into(), port }).ok_or(EXPECTED)
    }
}

impl CheckHost {
    pub fn allows(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        let is_host = if self.host.starts_with('.') { host.ends_with(&self.host) } else { host == self.host };
        is_host && (self.port.is_none() || self.port == url.port_or_known_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_allows_only_itself_and_a_wildcard_only_names_below_it() {
        for (given, url, expected) in [
            ("a.example", "https://A.example:8443/x", true),
            ("a.example", "https://a.example.other.example", false),
            ("a.example", "https://other.example/a.example", false),
            ("a.example:443", "https://a.example", true),
            ("a.example:443", "http://a.example", false),
            ("*.a.example", "https://b.c.a.example", true),
            ("*.a.example", "https://a.example", false),
            ("*.a.example", "https://nota.example", false),
            ("[::1]:9090", "http://[::1]:9090", true),
            ("[::1]", "http://[::1]:1", true),
        ] {
            assert_eq!(given.parse::<CheckHost>().unwrap().allows(&url.parse().unwrap()), expected, "{given} {url}");
        }
        for wrong in ["", "*", "*.0.1", "https://a.example", "a.example/x", "::1"] {
            assert!(wrong.parse::<CheckHost>().is_err(), "{wrong}");
        }
    }
}
