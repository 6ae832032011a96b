//! The typed reasons for which work that may happen does not happen yet.

use std::fmt;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::model::Scope;
use crate::model::rollout::RolloutState;
use crate::model::time::friendly;

/// Where a cluster of an earlier wave is with an edit, from least to most in the way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaveStatus {
    Soaking(Timestamp),
    Waiting,
    Rolling,
    Broken,
    Failed,
}

impl WaveStatus {
    /// Absent once it is in no one's way.
    pub fn of(state: RolloutState) -> Option<Self> {
        match state {
            RolloutState::Rolling => Some(Self::Rolling),
            RolloutState::Failed => Some(Self::Failed),
            RolloutState::Soaking { until } => Some(Self::Soaking(until)),
            RolloutState::Done => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Another operation is at work on the cluster.
    Operation(String),
    /// The cluster's own change comes first.
    Rollout,
    Freeze {
        name: String,
        until: Timestamp,
    },
    Wave {
        wave: String,
        cluster: String,
        status: WaveStatus,
    },
    /// With what to name in `varve approve`.
    Approval(String),
    /// Why the back end's executor is not trusted with an upgrade.
    Executor(String),
    Window(Option<ZonedDateTime>),
    Slot {
        wave: String,
        holder: String,
        has_failed: bool,
    },
    Backup(String),
    Stage(Scope),
    Upgrade(String),
    /// Some of its objects need something that does not exist yet.
    Awaited(String),
    Provider(String),
}

impl Wait {
    /// The `reason` of the `Synced` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Operation(_) | Self::Rollout => "Busy",
            Self::Freeze { .. } => "Frozen",
            Self::Wave { status: WaveStatus::Soaking(_), .. } => "WaitingForSoak",
            Self::Wave { .. } => "WaitingForWave",
            Self::Approval(_) => "WaitingForApproval",
            Self::Executor(_) => "ExecutorUnfit",
            Self::Window(_) => "WaitingForWindow",
            Self::Slot { .. } => "WaitingForSlot",
            Self::Awaited(_) => "WaitingForDependency",
            Self::Provider(_) => "WaitingForProvider",
            Self::Backup(_) | Self::Stage(_) | Self::Upgrade(_) => "Upgrading",
        }
    }

    pub fn is_for_approval(&self) -> bool {
        matches!(self, Self::Approval(_) | Self::Executor(_))
    }

    /// When it ends with nothing else happening.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Freeze { until, .. } | Self::Wave { status: WaveStatus::Soaking(until), .. } => Some(*until),
            Self::Window(opens) => opens.as_ref().map(ZonedDateTime::timestamp),
            _ => None,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let utc = |time: &Timestamp| friendly(&time.to_zoned_datetime(TimeZone::UTC));
        match self {
            Self::Operation(id) => write!(f, "waiting for operation {id}"),
            Self::Rollout => f.write_str("waiting for the cluster's own change to finish"),
            Self::Freeze { name, until } => write!(f, "waiting for freeze `{name}` to end, {}", utc(until)),
            Self::Wave { wave, cluster, status } => match status {
                WaveStatus::Soaking(until) => write!(f, "waiting for wave {wave} to soak, until {}", utc(until)),
                WaveStatus::Waiting => write!(f, "waiting for wave {wave}, where {cluster} has not started"),
                WaveStatus::Rolling => write!(f, "waiting for wave {wave}, where {cluster} is not healthy yet"),
                WaveStatus::Broken => write!(f, "held by wave {wave}, where {cluster} cannot take the change"),
                WaveStatus::Failed => write!(f, "held by wave {wave}, where {cluster} failed"),
            },
            Self::Approval(name) => write!(f, "waiting for `varve approve {name}`"),
            Self::Executor(why) | Self::Upgrade(why) => f.write_str(why),
            Self::Window(Some(opens)) => write!(f, "waiting for its window, {}", friendly(opens)),
            Self::Window(None) => f.write_str("waiting for a window, and none will open"),
            Self::Slot { wave, holder, has_failed: true } => {
                write!(f, "held by {holder}, which failed in a slot of wave {wave}")
            }
            Self::Slot { wave, holder, .. } => write!(f, "waiting for a slot in wave {wave}, such as that of {holder}"),
            Self::Awaited(what) => write!(f, "waiting for {what}"),
            Self::Provider(why) => write!(f, "waiting for a provider: {why}"),
            Self::Backup(why) => write!(f, "the upgrade waits for its etcd backup: {why}"),
            Self::Stage(scope) => write!(f, "upgrading {scope}; the rest follows once that is healthy"),
        }
    }
}
