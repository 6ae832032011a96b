//! The states of a bare-metal node, and what the executor does next in each. Nothing here talks to a node.

use std::collections::BTreeSet;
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
    Joined,
    /// An operation has wiped it.
    Removed,
}

impl Stage {
    pub fn of(status: &MachineStatus) -> Self {
        if status.removed {
            Self::Removed
        } else if !status.joined {
            if status.installed { Self::Installing } else { Self::New }
        } else {
            Self::Joined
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

/// How a configured node differs from what was released. The first that applies counts, so the image comes before
/// the config, which may have fields that only the new Talos knows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Image,
    ConfigWithReboot,
    ConfigInPlace,
}

pub const WATCHED: &str = "it is being watched after its change";

/// What is wrong with a node. Each has a key that is the same on any node, and a sentence.
#[derive(Clone, Default)]
pub struct Ailments(Vec<(String, String)>);

impl Ailments {
    /// The key for a node that has not finished booting.
    pub const STAGE: &str = "stage";

    pub fn add(&mut self, key: &str, why: String) {
        self.0.push((key.into(), why));
    }

    pub fn keys(&self) -> BTreeSet<String> {
        self.0.iter().map(|(key, _)| key.clone()).collect()
    }

    pub fn summary(&self) -> Option<String> {
        let sentences: Vec<&str> = self.0.iter().take(3).map(|(_, why)| why.as_str()).collect();
        (!sentences.is_empty()).then(|| sentences.join("; "))
    }
}

pub fn is_changing(status: &MachineStatus) -> bool {
    status.restart.is_some() || status.reconfigured.is_some() || status.component.is_some()
}

/// Whether the node is new, or has been rebooted and is not back in service. A halt lets it be finished.
pub fn is_in_hand(status: &MachineStatus, boot_id: &str) -> bool {
    status.observed_generation == 0 || status.restart.as_ref().is_some_and(|restart| restart.boot_id != boot_id)
}

/// Why a node's change does not count as having ended well yet. What ailed it before is not held against the change.
pub fn why_unverified(
    status: &MachineStatus,
    mut ailments: Ailments,
    now: Timestamp,
    settle_time: Duration,
) -> Option<String> {
    let was_there =
        |key: &String| key != Ailments::STAGE && status.ailed_before.as_ref().is_some_and(|keys| keys.contains(key));
    ailments.0.retain(|(key, _)| !was_there(key));
    ailments.summary().or(is_watched(status, now, settle_time).then(|| WATCHED.into()))
}

/// Talos reports the last result of a periodic check, so harm takes a while to show.
pub fn is_watched(status: &MachineStatus, now: Timestamp, settle_time: Duration) -> bool {
    status.reconfigured.is_some_and(|since| since.checked_add(settle_time).is_ok_and(|end| end > now))
}

/// The reboot to ask for. Absent if the node has had one for this goal already, and another would go the same way.
pub fn owed_restart(status: &MachineStatus, goal: String, boot_id: String) -> Option<Restart> {
    match &status.restart {
        Some(begun) if begun.goal == goal => (begun.boot_id == boot_id).then(|| begun.clone()),
        // What it was given for its next boot is still there.
        Some(begun) if begun.boot_id == boot_id => Some(Restart {
            goal,
            installed: false,
            has_next_image: begun.has_next_image || begun.installed,
            ..begun.clone()
        }),
        _ => Some(Restart { goal, boot_id, ..Restart::default() }),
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
        let ailed_before = Some(["old".to_owned(), Ailments::STAGE.into()].into());
        let status = MachineStatus { reconfigured: Some(second(0)), ailed_before, ..MachineStatus::default() };
        let at = |now: i64, keys: &[&str]| {
            let ailments = Ailments(keys.iter().map(|key| (key.to_string(), key.to_string())).collect());
            why_unverified(&status, ailments, second(now), Duration::from_secs(30))
        };
        assert_eq!([at(29, &[]), at(29, &["old"])], [Some(WATCHED.to_owned()), Some(WATCHED.into())]);
        assert_eq!([at(30, &[]), at(30, &["old"])], [None, None]);
        assert_eq!([at(30, &["old", "new"]), at(30, &["stage"])], [Some("new".to_owned()), Some("stage".into())]);
    }

    #[test]
    fn a_node_reboots_once_for_each_goal() {
        let begun = Restart { goal: "a".into(), boot_id: "1".into(), installed: true, ..Restart::default() };
        let status = MachineStatus { restart: Some(begun.clone()), ..MachineStatus::default() };
        let owed = |goal: &str, boot_id: &str| owed_restart(&status, goal.into(), boot_id.into());
        assert_eq!(owed("a", "1"), Some(begun));
        assert_eq!(owed("a", "2"), None);
        assert_eq!(owed("b", "2"), Some(Restart { goal: "b".into(), boot_id: "2".into(), ..Restart::default() }));
        assert!(owed("b", "1").is_some_and(|restart| restart.has_next_image && !restart.installed));
    }
}
