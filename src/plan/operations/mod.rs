//! Operations, from their files to their records, and from there one step at a time.

mod accept;
mod check;
mod observe;
mod start;
mod target;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub(super) use accept::root_uid;
pub use check::{Resolved, review_operations};
pub(super) use check::{has_expired, meant};

use super::Wait;
use crate::backend::Request;
use crate::diagnostic::Diagnostic;
use crate::model::Impact;
use crate::model::operation::{describe, worst_impact};
use crate::model::record::{Ledger, Stored};
use crate::model::run::{OperationRecord, Phase};

pub struct OperationPlan {
    /// Stored before any of the requests is made.
    pub record: OperationRecord,
    /// Each for a cluster.
    pub requests: Vec<(String, Request)>,
}

/// What one pass makes of operations.
#[derive(Default)]
pub struct OperationsPlan {
    /// By id. In the end, only those with something to store.
    pub plans: BTreeMap<String, OperationPlan>,
    /// Stored once all of `plans` are.
    pub ledger: Ledger,
    /// Records that history no longer needs.
    pub forget: Vec<String>,
    /// Why files are not acted on.
    pub errors: Vec<Diagnostic>,
    /// The clusters on which an operation cannot end, or go on soaking, without a word from their checks.
    pub need_checks: BTreeSet<String>,
}

/// By cluster, what the next steps of its operations wait for at the gates.
pub(super) type StepWaits = HashMap<String, Vec<Wait>>;

impl OperationsPlan {
    /// By cluster, the operation that its own changes must wait for.
    pub(super) fn running(&self) -> HashMap<&str, &str> {
        let mut running = HashMap::new();
        for (id, OperationPlan { record, .. }) in &self.plans {
            if worst_impact(&record.steps) == Impact::None {
                continue;
            }
            for (cluster, target) in &record.targets {
                // Between an upgrade's steps, a revert can still cancel the rest.
                let has_steps_to_come = target.state == Phase::Running && target.begun && !record.is_upgrade();
                if (target.is_running() || has_steps_to_come) && !target.is_settling() {
                    running.insert(cluster.as_str(), id.as_str());
                }
            }
        }
        running
    }

    /// Whether a next step of this operation has been to the gates, and has not started.
    pub(super) fn waits_at_the_gates(&self, id: &str) -> bool {
        self.plans.get(id).is_some_and(|plan| plan.record.targets.values().any(|target| target.plan.is_some()))
    }

    /// With each record's summary, and without those that are stored as they are.
    pub(super) fn changed_since(mut self, stored: &Stored) -> Self {
        for OperationPlan { record, .. } in self.plans.values_mut() {
            record.summary = describe(&record.steps);
            record.state = record.targets.values().map(|target| target.state).min().unwrap_or(record.state);
        }
        self.plans.retain(|id, plan| stored.operations.get(id).is_none_or(|old| old.as_deref() != Ok(&plan.record)));
        self
    }
}
