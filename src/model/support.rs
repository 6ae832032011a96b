//! What upstream says of each minor version, as far as this release of varve knows.

use std::fmt;

use jiff::civil::{Date, date};

use super::{Minor, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Talos,
    Kubernetes,
}

struct Series {
    minor: u16,
    newest_patch: u16,
    supported_until: Option<Date>,
}

const fn series(minor: u16, newest_patch: u16, supported_until: Date) -> Series {
    Series { minor, newest_patch, supported_until: Some(supported_until) }
}

/// Community support for a minor ends when the next is released, so the newest has no date.
const TALOS: &[Series] = &[
    series(8, 4, date(2024, 12, 17)),
    series(9, 6, date(2025, 4, 30)),
    series(10, 9, date(2025, 9, 1)),
    series(11, 6, date(2025, 12, 22)),
    series(12, 12, date(2026, 4, 27)),
    series(13, 10, date(2026, 9, 3)),
    Series { minor: 14, newest_patch: 6, supported_until: None },
];

/// From the Kubernetes project's release schedule.
const KUBERNETES: &[Series] = &[
    series(26, 15, date(2024, 2, 28)),
    series(27, 16, date(2024, 7, 16)),
    series(28, 15, date(2024, 10, 22)),
    series(29, 15, date(2025, 2, 28)),
    series(30, 14, date(2025, 7, 15)),
    series(31, 14, date(2025, 11, 11)),
    series(32, 13, date(2026, 2, 28)),
    series(33, 13, date(2026, 6, 28)),
    series(34, 12, date(2026, 10, 27)),
    series(35, 12, date(2027, 2, 28)),
    series(36, 8, date(2027, 6, 28)),
    series(37, 4, date(2027, 10, 28)),
];

impl Product {
    /// Its section of a spec.
    pub fn key(self) -> &'static str {
        match self {
            Self::Talos => "talos",
            Self::Kubernetes => "kubernetes",
        }
    }

    fn series(self, minor: Minor) -> Option<&'static Series> {
        let all = if self == Self::Talos { TALOS } else { KUBERNETES };
        all.iter().find(|series| Minor::v1(series.minor) == minor)
    }

    pub fn newest_known(self, minor: Minor) -> Option<Version> {
        Some(Version { minor, patch: self.series(minor)?.newest_patch, suffix: String::new() })
    }

    pub fn supported_until(self, minor: Minor) -> Option<Date> {
        self.series(minor)?.supported_until
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}
