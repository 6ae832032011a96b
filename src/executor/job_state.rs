//! How far a job has got, on each node and as a whole. Its status stores that in `notes`, whose keys only this file knows.

use jiff::{SignedDuration, Timestamp};

use super::StepError;
use crate::model::metal::JobStatus;
use crate::model::run::Phase;

/// A job that waited for ever would hold up backups, and whatever might mend the cluster.
const GIVE_UP: SignedDuration = SignedDuration::from_mins(30);

#[derive(Debug, PartialEq, Eq)]
pub enum NodeProgress<'a> {
    Pending,
    /// The machine is pinned, and may have been told to do something. A cancel no longer stops before it.
    Begun,
    /// It may have been told to reboot, during this boot.
    Rebooting {
        boot_id: &'a str,
    },
    Done,
}

impl NodeProgress<'_> {
    pub fn owes_reboot(&self, current_boot_id: &str) -> bool {
        match self {
            Self::Pending | Self::Begun => true,
            Self::Rebooting { boot_id } => *boot_id == current_boot_id,
            Self::Done => false,
        }
    }
}

/// What a job has seen or done of the cluster as a whole.
#[derive(Clone, Copy)]
pub enum Milestone {
    ChecksPassed,
    SnapshotVerified,
    SnapshotUploaded,
}

impl Milestone {
    fn key(self) -> &'static str {
        match self {
            Self::ChecksPassed => "checked",
            Self::SnapshotVerified => "verified",
            Self::SnapshotUploaded => "uploaded",
        }
    }
}

impl JobStatus {
    fn note_of(&self, prefix: &str, node: &str) -> Option<&str> {
        self.notes.get(&format!("{prefix}.{node}")).map(String::as_str)
    }

    /// Anything new counts as progress.
    fn note(&mut self, key: String, value: &str) {
        if self.notes.insert(key, value.into()).is_none() {
            self.stalled = None;
        }
    }

    pub fn progress(&self, node: &str) -> NodeProgress<'_> {
        if self.note_of("done", node).is_some() {
            NodeProgress::Done
        } else if let Some(boot_id) = self.note_of("boot", node) {
            NodeProgress::Rebooting { boot_id }
        } else if self.pinned_uuid(node).is_some() {
            NodeProgress::Begun
        } else {
            NodeProgress::Pending
        }
    }

    /// The machine that first answered for the node.
    pub fn pinned_uuid(&self, node: &str) -> Option<&str> {
        self.note_of("uuid", node)
    }

    pub fn has_begun(&self) -> bool {
        !self.notes.is_empty()
    }

    /// Whether it could stop here, and leave nothing half done.
    pub fn is_between_nodes(&self) -> bool {
        let mut begun = self.notes.keys().filter_map(|key| key.strip_prefix("uuid."));
        !self.notes.contains_key("from") && begun.all(|node| self.progress(node) == NodeProgress::Done)
    }

    pub fn done_nodes(&self) -> Vec<&str> {
        self.notes.keys().filter_map(|key| key.strip_prefix("done.")).collect()
    }

    pub fn note_begun(&mut self, node: &str, uuid: &str) {
        self.note(format!("uuid.{node}"), uuid);
    }

    pub fn note_rebooting(&mut self, node: &str, boot_id: &str) {
        self.note(format!("boot.{node}"), boot_id);
    }

    pub fn note_done(&mut self, node: &str) {
        self.note(format!("done.{node}"), "");
    }

    pub fn has_reached(&self, milestone: Milestone) -> bool {
        self.notes.contains_key(milestone.key())
    }

    pub fn reach(&mut self, milestone: Milestone) {
        self.note(milestone.key().into(), "");
    }

    pub fn lose(&mut self, milestone: Milestone) {
        self.notes.remove(milestone.key());
    }

    /// For the job's last message. It replaces the one before.
    pub fn remark(&mut self, text: &str) {
        self.note("remark".into(), &format!("; {text}"));
    }

    pub fn note_undrained(&mut self, node: &str, why: &str) {
        self.note(format!("remark.{node}"), &format!("; {node} was not drained, as {why}"));
    }

    pub fn remarks(&self) -> String {
        self.notes.iter().filter(|(key, _)| key.starts_with("remark")).map(|(_, remark)| remark.as_str()).collect()
    }

    /// The seal of the authority that a rotation started from, which is `current` on its first call. It is empty once a
    /// rotation has been seen under way.
    pub fn rotating_from(&mut self, current: &str, is_rotating: bool) -> String {
        let first = self.notes.entry("from".into()).or_insert_with(|| current.into());
        if is_rotating {
            first.clear();
        }
        first.clone()
    }

    /// A backup is not worth waiting for: the next one comes anyway.
    pub(super) fn note_error(&mut self, error: &StepError, may_wait: bool, now: Timestamp) {
        self.message = error.message().into();
        if !may_wait || matches!(error, StepError::Failed(_)) {
            self.state = Phase::Failed;
        } else if now.duration_since(*self.stalled.get_or_insert(now)) >= GIVE_UP {
            self.state = Phase::Failed;
            self.message += &format!("; gave up after {GIVE_UP:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_rebooted_once_by_the_notes_that_format_1_wrote() {
        let notes = json!({"uuid.a": "1", "boot.a": "x", "done.a": "", "uuid.b": "2", "boot.b": "y", "uuid.c": "3"});
        let job: JobStatus = serde_json::from_value(json!({"notes": notes})).unwrap();
        let progress = ["a", "b", "c", "d"].map(|node| job.progress(node));
        use NodeProgress::*;
        assert_eq!(progress, [Done, Rebooting { boot_id: "y" }, Begun, Pending]);
        assert_eq!(progress.each_ref().map(|node| node.owes_reboot("y")), [false, true, true, true]);
        assert!(!progress[1].owes_reboot("z"));
    }

    #[test]
    fn a_job_gives_up_after_half_an_hour_without_progress() {
        let mut job = JobStatus { state: Phase::Running, ..JobStatus::default() };
        let wait_at = |job: &mut JobStatus, minute: i64| {
            job.note_error(&StepError::Wait("no".into()), true, Timestamp::from_second(minute * 60).unwrap());
            job.state
        };
        assert_eq!([0, 29].map(|minute| wait_at(&mut job, minute)), [Phase::Running; 2]);
        job.note_done("a");
        assert_eq!(
            [31, 60, 61].map(|minute| wait_at(&mut job, minute)),
            [Phase::Running, Phase::Running, Phase::Failed]
        );
    }
}
