//! The objects through which varve's planner and its own Talos executor talk. The planner writes their specs, and
//! the executor their statuses, as it would be with any other back end.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::operation::Step;
use super::run::Phase;
use super::spec::Role;
use super::{Kind, LiveObject, Version};

pub const GROUP: &str = "talos.varve.dev";
pub const CLUSTER: &str = "MetalCluster";
pub const MACHINE: &str = "MetalMachine";
pub const JOB: &str = "TalosJob";
/// What a machine's `spec.drift` says while its node is as it should be.
pub const NO_DRIFT: &str = "none";
/// Begins `spec.drift` where putting the node right takes a reboot.
pub const NEEDS_REBOOT: &str = "needs a reboot: ";

pub fn kind(name: &str) -> Kind {
    Kind::new(&format!("{GROUP}/v1alpha1"), name)
}

/// One that is absent is empty. One that cannot be read is an error, since it may pin a machine or end a job.
pub fn status_of<T: for<'de> Deserialize<'de> + Default>(object: &LiveObject) -> Result<T, String> {
    match Option::deserialize(&object["status"]) {
        Ok(status) => Ok(status.unwrap_or_default()),
        Err(error) => Err(format!("the status of {} cannot be read: {error}", object.id())),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    pub observed_generation: u64,
    pub ready: bool,
    pub failed: bool,
    pub message: String,
    /// Its secrets have existed, so they are never made again.
    pub has_secrets: bool,
    /// The one node on which etcd may be started, chosen before it is.
    pub bootstrap_node: Option<String>,
    pub bootstrapped: bool,
    pub kubernetes_version: Option<Version>,
    pub certificates_expire: Option<Timestamp>,
    /// A digest of the add-ons that were last applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addons: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct MachineSpec {
    pub address: String,
    pub role: Role,
    pub version: Version,
    pub schematic: String,
    pub installer: String,
    /// With placeholders, here too.
    pub config: String,
    /// The executor writes here how the node differs, so that healing it goes through the planner's gates.
    pub drift: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    /// The generation that the node has been brought to.
    pub observed_generation: u64,
    pub ready: bool,
    pub failed: bool,
    pub unreachable: bool,
    pub message: String,
    /// The hardware that first answered at its address.
    pub uuid: Option<String>,
    /// varve found it in maintenance mode, so it was part of no cluster.
    pub installed: bool,
    /// It has run as part of the cluster, so finding it wiped is no reason to install it.
    pub joined: bool,
    pub removed: bool,
    pub rolled_back: bool,
    pub version: Option<Version>,
    pub schematic: Option<String>,
    pub extensions: Vec<String>,
    /// The version of each Kubernetes component in its config.
    pub components: BTreeMap<String, Version>,
    /// Keyed hashes of the config last sent, and of each secret's value in it.
    pub applied: String,
    pub values: BTreeMap<String, String>,
    pub restart: Option<Restart>,
    /// When it was last given a config in place, until it has stayed healthy since.
    pub reconfigured: Option<Timestamp>,
}

/// A reboot that is about to be, or has been, asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    /// What it is for. For another goal, it is tried afresh.
    pub goal: String,
    pub boot_id: String,
    /// Installing twice would overwrite the image to fall back to.
    #[serde(default)]
    pub installed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSpec {
    pub cluster: String,
    #[serde(flatten)]
    pub step: Step,
    /// Empty means all.
    #[serde(default)]
    pub nodes: Vec<String>,
    /// Its operation was cancelled. The node in hand is finished, and no other is started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    pub state: Phase,
    pub message: String,
    /// What has been done, or is about to be.
    pub notes: BTreeMap<String, String>,
    /// Since when it has got no further.
    pub stalled: Option<Timestamp>,
}

/// A machine that the Talos API can reach.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub address: String,
    pub role: Role,
    pub pool: Option<String>,
    pub uuid: Option<String>,
}
