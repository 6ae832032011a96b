//! Operations, from their files to their records, and from there one step at a time.

mod accept;
mod advance;
mod check;
mod start;

use std::collections::{BTreeMap, HashMap};

pub(super) use accept::root_uid;
pub use check::{Resolved, review_operations};
pub(super) use check::{has_expired, meant};

use crate::backend::Request;
use crate::diagnostic::Diagnostic;
use crate::model::Impact;
use crate::model::operation::{describe, worst_impact};
use crate::model::record::{Ledger, Stored};
use crate::model::run::{OperationRecord, Phase};

pub struct OperationPlan {
    /// Stored before any of the acts is made.
    pub record: OperationRecord,
    /// Each for a cluster.
    pub acts: Vec<(String, Request)>,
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
    /// For a cluster, the operation that its own changes must wait for.
    at_work: HashMap<String, String>,
}

impl OperationsPlan {
    pub(super) fn running_on(&self, cluster: &str) -> Option<&str> {
        self.at_work.get(cluster).map(String::as_str)
    }

    fn note_who_is_at_work(&mut self) {
        for (id, OperationPlan { record, .. }) in &self.plans {
            // Between an upgrade's steps, a revert can still cancel the rest.
            let targets = record.targets.iter().filter(|(_, target)| {
                target.is_running() || (target.state == Phase::Running && target.begun && !record.is_upgrade())
            });
            let targets =
                targets.filter(|(_, target)| !target.is_settling() && worst_impact(&record.steps) > Impact::None);
            self.at_work.extend(targets.map(|(name, _)| (name.clone(), id.clone())));
        }
    }

    pub(super) fn conclude(&mut self, stored: &Stored) {
        for OperationPlan { record, .. } in self.plans.values_mut() {
            record.summary = describe(&record.steps);
            record.state = record.targets.values().map(|target| target.state).min().unwrap_or(record.state);
        }
        self.plans.retain(|id, plan| stored.operations.get(id).is_none_or(|old| old.as_deref() != Ok(&plan.record)));
    }
}
