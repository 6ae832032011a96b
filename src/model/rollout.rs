//! The order in which changes reach the fleet, and what records say about that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::operation::Step;
use super::time::Period;
use super::{Attributes, Cause, Effect, Facts, ObjectId, Scope, Selector};

/// `rollout` in varve.yaml.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// The first that matches a cluster is its wave. Unmatched clusters form a last one, called `rest`.
    #[serde(default)]
    pub waves: Vec<Wave>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Wave {
    #[schemars(extend("format" = "dns-label"))]
    pub name: String,
    /// Left out, it matches every cluster.
    #[serde(default)]
    pub select: Selector,
    /// How many of its clusters change at once. Defaults to 1.
    #[schemars(range(min = 1, max = 1_000_000))]
    max_parallel: Option<usize>,
    /// How many at once among those that share a layer or label, such as {site: 1}.
    #[serde(default)]
    #[schemars(extend("additionalProperties" = {"type": "integer", "minimum": 1}))]
    pub max_per: BTreeMap<String, usize>,
    /// How long its clusters must stay healthy before later waves follow.
    #[serde(default)]
    pub soak: Period,
    /// Its clusters wait for `varve approve`.
    #[serde(default)]
    pub approval: bool,
}

impl Wave {
    pub fn max_parallel(&self) -> usize {
        self.max_parallel.unwrap_or(1)
    }
}

impl Policy {
    /// A cluster's wave, and its place in the order.
    pub fn wave_of(&self, attributes: &Attributes) -> (usize, &Wave) {
        static REST: LazyLock<Wave> = LazyLock::new(|| Wave { name: "rest".into(), ..Wave::default() });
        let mut waves = self.waves.iter().enumerate();
        waves.find(|(_, wave)| wave.select.matches(attributes)).unwrap_or((self.waves.len(), &REST))
    }
}

/// A gate that an approval can lift.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum Gate {
    Window,
    Soak,
    Wave,
    Freeze,
}

/// Who asked for something, as the API server knew them, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Signature {
    pub by: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Approval {
    /// The digest of the one plan that it holds for.
    pub plan: String,
    pub waive: BTreeSet<Gate>,
    #[serde(flatten)]
    pub signature: Signature,
}

/// What a cluster waits to do, as `varve approve` shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    pub digest: String,
    pub summary: String,
    pub needs_approval: bool,
    pub effects: Vec<Effect>,
    pub causes: Vec<Cause>,
    pub warnings: Vec<String>,
}

/// The latest change to a cluster that took a slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// Counts the cluster's rollouts, so that no approval fits two.
    pub serial: u32,
    pub started: Timestamp,
    /// When health was first observed. Until then it holds its slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished: Option<Timestamp>,
    /// Soaking counts from here, and starts again after any trouble.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Keys of the settings that it changes. Clusters that share one are changed by the same edit.
    pub edits: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// The digest of the objects before it, by which a revert is known.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub undo: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
    /// Objects whose change health does not show, until the back end has confirmed that machines took it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unconfirmed: BTreeSet<ObjectId>,
}

/// Where a rollout is, as later waves see it. It holds its slot until it first leaves `Rolling` for `Soaking` or `Done`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutState {
    /// It is being written, or its cluster is not healthy, be that yet or again.
    Rolling,
    Failed,
    Soaking {
        until: Timestamp,
    },
    Done,
}

impl RolloutState {
    /// Of work that has not failed, on a cluster that has been healthy since then, or is not.
    pub fn after(healthy_since: Option<Timestamp>, wave: &Wave, now: Timestamp) -> Self {
        match healthy_since.map(|since| wave.soak.after(since)) {
            None => Self::Rolling,
            Some(until) if until > now && !wave.soak.0.is_zero() => Self::Soaking { until },
            Some(_) => Self::Done,
        }
    }
}

impl Rollout {
    pub fn is_in_flight(&self) -> bool {
        self.finished.is_none()
    }

    pub fn state(&self, wave: &Wave, now: Timestamp) -> RolloutState {
        if self.failure.is_some() { RolloutState::Failed } else { RolloutState::after(self.healthy_since, wave, now) }
    }
}

/// A change of versions, until it has finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    /// What some of its machines may still run.
    pub from: Facts,
    /// What it was heading for before git changed again. Some machines may run these too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<Facts>,
    /// Each is written once those before it are healthy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Scope>,
    /// These run as the operation `operation`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub operation: String,
}

/// How many of a wave's clusters are where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaveProgress {
    pub name: String,
    pub clusters: usize,
    pub waiting: usize,
    pub rolling: usize,
    pub failed: usize,
    pub soaking: usize,
}
