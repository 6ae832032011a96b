//! What a cluster's own checks have answered, as far as that counts now.

use super::Assessment;
use crate::backend::Health;
use crate::model::checks::Answer;
use crate::model::digest;
use crate::model::record::condition;
use crate::model::rollout::{Gate, Rollout, RolloutState};
use crate::model::{Impact, Live};
use crate::plan::planner::Acted;
use crate::plan::{CHECKS, Planner, Wait};

/// For a cluster that has checks.
pub struct Checked {
    /// It changes with each write, each step of an operation, and the end of a soak. So no answer from before a stage
    /// passes for one from after it.
    pub occasion: String,
    /// Absent until they have been asked on this occasion.
    pub answer: Option<Answer>,
}

impl Planner<'_> {
    pub(super) fn checked(&self, cluster: &Assessment<'_>) -> Option<Checked> {
        let (record, spec) = (cluster.record?, cluster.spec()?);
        if spec.checks.is_empty() {
            return None;
        }
        let written: Vec<_> = record.owned.iter().map(|owned| &owned.applied).collect();
        let runs = self.operations_on(cluster.name).flat_map(|Acted { target, .. }| &target.steps);
        let runs: Vec<_> = runs.map(|run| (run.started, run.retries)).collect();
        let soak_ends = cluster.rollout.as_ref().filter(|rollout| rollout.awaits_checks).is_some_and(|rollout| {
            RolloutState::after(rollout.healthy_since, cluster.wave, self.now) == RolloutState::Done
        });
        let occasion = digest(&(&spec.checks, written, runs, soak_ends), 16);
        let answered = self.answers.get(cluster.name).filter(|answered| answered.occasion == occasion);
        Some(Checked { answer: answered.map(|answered| answered.answer.clone()), occasion })
    }
}

impl Assessment<'_> {
    /// Absent if it has no checks, or they have passed.
    pub fn wait_for_checks(&self) -> Option<Wait> {
        match &self.checked.as_ref()?.answer {
            None => Some(Wait::Unchecked),
            Some(Answer::Failed(why)) => Some(Wait::ChecksFailing(why.clone())),
            Some(Answer::Passed) => None,
        }
    }

    /// The same, before the next stage or step of a rollout.
    pub fn wait_between_stages(&self, rollout: &Rollout, impact: Impact) -> Option<Wait> {
        let is_waived = rollout.approval.as_ref().is_some_and(|approval| approval.waives(Gate::Health));
        let is_gated = impact.is_disruptive() || (impact > Impact::None && rollout.upgrade.is_some());
        if is_gated && !is_waived && !rollout.is_repair { self.wait_for_checks() } else { None }
    }

    /// Whether a change to the objects with this digest takes back the last rollout, or follows one that has left the
    /// cluster unwell. Its checks may pass only after such a change.
    pub fn is_repaired_by(&self, next: &str, live: &Live) -> bool {
        let (Some(last), Some(record), Some(_)) = (&self.rollout, self.record, &self.checked) else { return false };
        let is_failing = condition(&record.conditions, CHECKS).is_some()
            || matches!(self.wait_for_checks(), Some(Wait::ChecksFailing(_)))
            || self.health(live) != Some(Health::Healthy);
        let is_unproven = last.is_in_flight() || last.awaits_checks;
        !self.only_goes_on() && (last.undo == next || (is_unproven && is_failing))
    }
}
