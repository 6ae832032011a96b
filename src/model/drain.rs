//! The `drain` section of a spec.

use schemars::JsonSchema;
use serde::Deserialize;

use super::time::Period;

/// How varve's own executor empties a node.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Drain {
    /// How long pods may stay on it. Without this, a drain waits for as long as a disruption budget says no.
    pub timeout: Option<Period>,
    #[serde(default)]
    pub on_timeout: OnTimeout,
}

/// `stop` uncordons the node and fails. `delete` deletes the pods that a disruption budget keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnTimeout {
    #[default]
    Stop,
    Delete,
}
