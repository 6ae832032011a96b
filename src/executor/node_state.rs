//! The states of a bare-metal node, and what the executor does next in each. Nothing here talks to a node.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::metal::{MachineStatus, Restart};

/// A `MetalMachine` stores this as several fields of its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Nothing has answered at its address yet.
    New,
    /// It was found in maintenance mode, and has been given its first config.
    Installing,
    InService,
    /// It was drained for a reboot, and is not back in service yet.
    Restarting,
    /// It took a config in place then, and is watched before the next node gets it.
    Verifying {
        since: Timestamp,
    },
    /// An operation has wiped it.
    Removed,
}

impl Stage {
    pub fn of(status: &MachineStatus) -> Self {
        if status.removed {
            Self::Removed
        } else if !status.joined {
            if status.installed { Self::Installing } else { Self::New }
        } else if let Some(since) = status.reconfigured {
            Self::Verifying { since }
        } else if status.restart.is_some() {
            Self::Restarting
        } else {
            Self::InService
        }
    }

    pub fn has_joined(self) -> bool {
        !matches!(self, Self::New | Self::Installing)
    }
}

/// What to do with a node that answers, before anything else.
#[derive(Debug, PartialEq, Eq)]
pub enum OnContact {
    Install,
    /// It was part of the cluster, so someone has wiped it. Installing it again is a person's decision.
    RefuseWiped,
    /// varve did not install it, so it is taken on only if it already is what the inventory says.
    Adopt,
    GoOn,
}

pub fn on_contact(stage: Stage, is_in_maintenance: bool) -> OnContact {
    match (stage, is_in_maintenance) {
        (Stage::New | Stage::Installing, true) => OnContact::Install,
        (_, true) => OnContact::RefuseWiped,
        (Stage::New, false) => OnContact::Adopt,
        (_, false) => OnContact::GoOn,
    }
}

/// How a configured node stands against what was released. The first that applies counts, so the image comes before
/// the config, which may have fields that only the new Talos knows.
pub enum Observation {
    OtherImage,
    OtherConfig { needs_reboot: bool },
    Unwell(String),
    Healthy,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Upgrade,
    RebootWithConfig,
    ApplyInPlace,
    Wait(String),
    ReturnToService,
}

impl Step {
    pub fn changes_the_node(&self) -> bool {
        matches!(self, Self::Upgrade | Self::RebootWithConfig | Self::ApplyInPlace)
    }
}

/// Whether the node is new, or has been rebooted and is not back in service. A halt lets it be finished.
pub fn is_in_hand(status: &MachineStatus, boot_id: &str) -> bool {
    status.observed_generation == 0 || status.restart.as_ref().is_some_and(|restart| restart.boot_id != boot_id)
}

pub fn next_step(stage: Stage, observation: Observation, now: Timestamp, settle_time: Duration) -> Step {
    match (observation, stage) {
        (Observation::OtherImage, _) => Step::Upgrade,
        (Observation::OtherConfig { needs_reboot: true }, _) => Step::RebootWithConfig,
        (Observation::OtherConfig { needs_reboot: false }, _) => Step::ApplyInPlace,
        (Observation::Unwell(why), _) => Step::Wait(why),
        // Talos reports the last result of a periodic check, so harm takes a while to show.
        (Observation::Healthy, Stage::Verifying { since })
            if since.checked_add(settle_time).is_ok_and(|end| end > now) =>
        {
            Step::Wait("it is being watched after its new config".into())
        }
        (Observation::Healthy, _) => Step::ReturnToService,
    }
}

/// The reboot to ask for. Absent if the node has had one for this goal already, and another would go the same way.
pub fn owed_restart(status: &MachineStatus, goal: String, boot_id: String) -> Option<Restart> {
    match &status.restart {
        Some(begun) if begun.goal == goal => (begun.boot_id == boot_id).then(|| begun.clone()),
        _ => Some(Restart { goal, boot_id, installed: false }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stage(status: serde_json::Value) -> Stage {
        Stage::of(&serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_node_is_installed_only_if_it_never_was_part_of_the_cluster() {
        use serde_json::json;
        for (status, in_maintenance, configured) in [
            (json!({}), OnContact::Install, OnContact::Adopt),
            (json!({"installed": true}), OnContact::Install, OnContact::GoOn),
            (json!({"installed": true, "joined": true}), OnContact::RefuseWiped, OnContact::GoOn),
            (json!({"joined": true, "restart": {"goal": "", "bootId": ""}}), OnContact::RefuseWiped, OnContact::GoOn),
        ] {
            let stage = stage(status);
            assert_eq!((on_contact(stage, true), on_contact(stage, false)), (in_maintenance, configured));
        }
    }

    #[test]
    fn a_node_returns_to_service_once_it_is_healthy_and_has_been_watched_long_enough() {
        let second = |number: i64| Timestamp::from_second(number).unwrap();
        let at = |now: i64, stage, observation| next_step(stage, observation, second(now), Duration::from_secs(30));
        let verifying = Stage::Verifying { since: second(0) };
        assert!(matches!(at(29, verifying, Observation::Healthy), Step::Wait(_)));
        assert_eq!(at(30, verifying, Observation::Healthy), Step::ReturnToService);
        assert_eq!(at(30, verifying, Observation::Unwell("no".into())), Step::Wait("no".into()));
        assert_eq!(at(0, Stage::Restarting, Observation::Healthy), Step::ReturnToService);
        assert_eq!(at(0, verifying, Observation::OtherConfig { needs_reboot: false }), Step::ApplyInPlace);
    }

    #[test]
    fn a_node_reboots_once_for_each_goal() {
        let begun = Restart { goal: "a".into(), boot_id: "1".into(), installed: true };
        let status = MachineStatus { restart: Some(begun.clone()), ..MachineStatus::default() };
        let owed = |goal: &str, boot_id: &str| owed_restart(&status, goal.into(), boot_id.into());
        assert_eq!(owed("a", "1"), Some(begun));
        assert_eq!(owed("a", "2"), None);
        assert_eq!(owed("b", "2"), Some(Restart { goal: "b".into(), boot_id: "2".into(), installed: false }));
    }
}
