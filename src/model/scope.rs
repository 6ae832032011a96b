//! The parts of a cluster that can refine `talos`, `machine` and `infrastructure`.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    ControlPlane,
    Workers,
    Pool(String),
    Node(String),
}

impl Scope {
    /// The top-level keys that a scope may refine.
    pub const SECTIONS: [&str; 3] = ["talos", "machine", "infrastructure"];

    pub fn keys(&self) -> Vec<&str> {
        match self {
            Self::Cluster => vec![],
            Self::ControlPlane => vec!["controlPlane"],
            Self::Workers => vec!["workers"],
            Self::Pool(name) => vec!["pools", name],
            Self::Node(name) => vec!["nodes", name],
        }
    }

    /// The scope that a path in a spec lies in, and the rest of the path.
    pub fn split<'a, 'k>(keys: &'a [&'k str]) -> (Self, &'a [&'k str]) {
        match keys {
            ["controlPlane", rest @ ..] => (Self::ControlPlane, rest),
            ["workers", rest @ ..] => (Self::Workers, rest),
            ["pools", name, rest @ ..] => (Self::Pool((*name).to_owned()), rest),
            ["nodes", name, rest @ ..] => (Self::Node((*name).to_owned()), rest),
            _ => (Self::Cluster, keys),
        }
    }

    /// Whether `setting` is at or below `prefix`. A prefix without a scope means every scope, and `workers` means each
    /// pool and node.
    pub fn covers(prefix: &[&str], setting: &[&str]) -> bool {
        let ((wanted_scope, wanted), (scope, rest)) = (Self::split(prefix), Self::split(setting));
        let is_in_scope = match wanted_scope {
            Self::Cluster => true,
            Self::Workers => matches!(scope, Self::Workers | Self::Pool(_) | Self::Node(_)),
            _ => wanted_scope == scope,
        };
        setting.starts_with(prefix) || (is_in_scope && rest.starts_with(wanted))
    }

    pub fn is_section(keys: &[&str]) -> bool {
        keys.first().is_some_and(|key| Self::SECTIONS.contains(key))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Cluster { f.write_str("cluster") } else { f.write_str(&self.keys().join(".")) }
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Self::split(&text.splitn(2, '.').collect::<Vec<_>>()) {
            (Self::Cluster, ["cluster"]) => Ok(Self::Cluster),
            (scope, []) => Ok(scope),
            _ => Err("a scope like controlPlane or pools.general"),
        }
    }
}
