//! Talos and Kubernetes versions, with or without their `v`.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor {
    pub major: u16,
    pub minor: u16,
}

impl Minor {
    pub const fn v1(minor: u16) -> Self {
        Self { major: 1, minor }
    }

    pub fn next(self) -> Self {
        Self { minor: self.minor.saturating_add(1), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub minor: Minor,
    pub patch: u16,
    /// A pre-release or build part, with its `-` or `+`.
    pub suffix: String,
}

impl Version {
    /// A pre-release comes before its release. Pre-releases of one version are in no order.
    pub fn precedes(&self, other: &Self) -> bool {
        let rank = |version: &Self| (version.minor, version.patch, !version.suffix.starts_with('-'));
        rank(self) < rank(other)
    }

    pub fn without_v(&self) -> String {
        self.to_string().split_off(1)
    }

    pub fn of(value: &serde_json::Value) -> Option<Self> {
        value.as_str()?.parse().ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Versions {
    pub talos: Version,
    pub kubernetes: Version,
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Talos {} with Kubernetes {}", self.talos, self.kubernetes)
    }
}

fn numbers(text: &str) -> Option<Vec<u16>> {
    let number = |part: &str| part.parse().ok().filter(|number: &u16| number.to_string() == part);
    text.strip_prefix('v').unwrap_or(text).split('.').map(number).collect()
}

impl FromStr for Minor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match numbers(text).as_deref() {
            // The patch number has no bearing on a minor release's contract.
            Some(&[major, minor] | &[major, minor, _]) => Ok(Self { major, minor }),
            _ => Err("a minor version like v1.11"),
        }
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (core, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let tidy = suffix.len() != 1 && suffix.chars().all(|c| c.is_ascii_alphanumeric() || "-+.".contains(c));
        match numbers(core).as_deref() {
            Some(&[major, minor, patch]) if tidy => {
                Ok(Self { minor: Minor { major, minor }, patch, suffix: suffix.into() })
            }
            _ => Err("a full version like v1.12.6"),
        }
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}{}", self.minor, self.patch, self.suffix)
    }
}
