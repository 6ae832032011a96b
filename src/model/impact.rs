//! What a change does to machines.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Impact {
    #[default]
    None,
    InPlace,
    Reboot,
    Replace,
    Remove,
}

impl Impact {
    pub fn is_disruptive(self) -> bool {
        self >= Self::Reboot
    }
}

impl fmt::Display for Impact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::InPlace => "inPlace",
            Self::Reboot => "reboot",
            Self::Replace => "replace",
            Self::Remove => "remove",
        })
    }
}

/// One impact on the machines of one scope.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Effect {
    pub scope: super::Scope,
    pub impact: Impact,
    /// Absent where an autoscaler decides, or the inventory does not list the machines.
    pub machines: Option<u32>,
}

impl Effect {
    /// It disturbs no machine that varve can count, and is not known to be harmless either.
    pub fn unlisted(scope: super::Scope) -> Self {
        Self { scope, impact: Impact::InPlace, machines: Some(0) }
    }

    pub fn is_unlisted(&self) -> bool {
        self.impact == Impact::InPlace && self.machines == Some(0)
    }

    /// The worst impact, and how many machines are affected at all.
    pub fn total(effects: &[Effect]) -> (Impact, Option<u32>) {
        let impact = effects.iter().map(|effect| effect.impact).max().unwrap_or_default();
        (impact, effects.iter().map(|effect| effect.machines).sum())
    }
}
