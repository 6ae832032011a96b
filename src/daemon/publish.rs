//! Keeping the view that the servers show up to date with each pass.

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;
use tokio::sync::watch;

use super::passes::Role;
use crate::api::{View, convert, v1};
use crate::model::record::{ClusterRecord, FleetRecord, State};
use crate::model::run::Operations;
use crate::plan::{Outcome, restate};
use crate::reconcile::{IncrementalPass, now};

const MAX_FINDINGS: usize = 50;

pub struct Publisher {
    view: watch::Sender<View>,
    /// Those that the view shows.
    operations: Operations,
}

impl Publisher {
    pub fn new(view: watch::Sender<View>) -> Self {
        Self { view, operations: Operations::new() }
    }

    pub fn role(&self, role: Role<'_>) {
        self.view.send_modify(|view| view.fleet.iter_mut().for_each(|fleet| fleet.role = role.name().into()));
    }

    pub fn fleet(&self, record: &FleetRecord, role: Role<'_>) {
        let fleet = Some(convert::fleet(record, role.name()));
        self.view.send_if_modified(|view| std::mem::replace(&mut view.fleet, fleet) != view.fleet);
    }

    /// What the last pass saw may no longer be true.
    pub fn blind(&self, why: &str) {
        self.view.send_modify(|view| {
            view.doubt("", "Unobservable", why, now());
            view.fleet.iter_mut().for_each(|fleet| (fleet.reason, fleet.message) = ("Unobservable".into(), why.into()));
        });
    }

    pub fn clusters(&mut self, tended: &IncrementalPass, role: Role<'_>) {
        let (pass, shown) = (&tended.pass, self.view.borrow().clone());
        let described = pass.clusters.par_iter().map(|it| describe(it, tended, shown.clusters.get(&it.name), role));
        let clusters: Vec<_> =
            described.filter(|new| shown.clusters.get(&new.name).is_none_or(|old| **old != *new)).collect();
        let names: HashSet<&str> = pass.outcomes().map(|outcome| &*outcome.name).collect();
        let before = std::mem::replace(&mut self.operations, pass.after.operations.clone());
        let is_same = |id: &String| {
            let pointer = |all: &Operations| Some(all.get(id)?.as_ref().map(Arc::as_ptr).map_err(String::clone));
            pointer(&before) == pointer(&self.operations)
        };
        let operations =
            self.operations.iter().filter(|(id, _)| !is_same(id)).map(|(id, it)| convert::operation(id, it));
        let operations: Vec<_> = operations.collect();
        self.view.send_if_modified(|view| {
            let size = view.clusters.len() + view.operations.len();
            view.clusters.retain(|name, it| !it.peer.is_empty() || names.contains(&**name));
            view.operations.retain(|id, it| !it.peer.is_empty() || self.operations.contains_key(id));
            let changes = size - view.clusters.len() - view.operations.len() + clusters.len() + operations.len();
            view.clusters.extend(clusters.into_iter().map(|it| (it.name.clone(), it.into())));
            view.operations.extend(operations.into_iter().map(|it| (it.id.clone(), it.into())));
            changes > 0
        });
    }
}

/// The writer's record knows more than a look does, such as a write that failed.
fn describe(
    outcome: &Outcome,
    tended: &IncrementalPass,
    shown: Option<&Arc<v1::Cluster>>,
    role: Role<'_>,
) -> v1::Cluster {
    let stored = tended.pass.after.records.get(&outcome.name).and_then(|record| record.as_deref().ok());
    let (mut record, member) = (stored.cloned().unwrap_or_default(), tended.fleet.get(&outcome.name));
    if let Some(member) = member.filter(|_| record.file.is_empty()) {
        (record.file, record.attributes) = (member.entry.file.to_string(), member.entry.attributes.clone());
    }
    let wave = tended.fleet.settings.config.rollout.wave_of(&record.attributes).1;
    // The record may have refused the news, or have no writer. But a standby's `pending` may be its own older commit.
    let is_belied = record.state == State::InSync
        && !matches!((outcome.state, role), (State::InSync, _) | (State::Pending, Role::Standby));
    if matches!(role, Role::ReadOnly) || is_belied || record.conditions.is_empty() {
        // So that a condition keeps its time.
        let earlier = shown.filter(|_| stored.is_none()).and_then(|it| convert::record(&it.record_json, "").ok());
        earlier.into_iter().for_each(|it: Arc<ClusterRecord>| record.conditions = it.conditions.clone());
        restate(&mut record, outcome.state, outcome.reason, &outcome.message, now());
        record.wave = wave.name.clone();
    }
    let healthy_since = record.rollout.as_ref().and_then(|rollout| rollout.healthy_since);
    let is_soaking = healthy_since.is_some_and(|since| wave.soak.after(since) > now());
    let spec =
        member.and_then(|it| it.rendered.as_ref()).filter(|_| record.released.is_none()).map(|it| it.plain_spec());
    let findings = outcome.findings.iter().take(MAX_FINDINGS).map(convert::finding).collect();
    v1::Cluster { findings, ..convert::cluster(&outcome.name, record, spec.as_deref(), is_soaking) }
}
