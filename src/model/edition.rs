//! Editions carry every change to built-in templates and defaults that would alter an existing cluster's objects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnostic::Severity;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Edition(#[schemars(range(min = 1, max = 2))] u8);

impl Edition {
    pub const FIRST: Self = Self(1);
    pub const SECOND: Self = Self(2);

    /// How to report a mistake that an earlier release of varve accepted: its inventories must stay valid.
    pub fn severity(self) -> Severity {
        if self == Self::FIRST { Severity::Warning } else { Severity::Error }
    }
}

impl Default for Edition {
    fn default() -> Self {
        Self::FIRST
    }
}
