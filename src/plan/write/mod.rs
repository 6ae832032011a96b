//! What to write for one assessed cluster, and the record to store before writing it.

pub mod adopt;
pub mod outcome;
pub mod prune;
pub mod status;

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::backend::{self, Rendered};
use crate::model::config::FORMAT;
use crate::model::record::{ClusterRecord, Owned, Released};
use crate::model::run::Phase;
use crate::model::secret::Values;
use crate::model::spec::DriftAction;
use crate::model::{Live, LiveObject, Object, ObjectId, ObjectRole, Release, Size, digest, operation, placeholder};
use crate::plan::assess::cause;
use crate::plan::drift::fields::Owners;
use crate::plan::{Action, Assessment, Blocker, ClusterPlan, Decision, Planner, Wait};

pub struct Steps {
    /// Stored first, so that whatever happens next, the record knows every object that may exist.
    pub record: ClusterRecord,
    pub is_release: bool,
    pub writes: Vec<Write>,
    /// The values of its look-ups.
    pub looked_up: Values,
}

pub struct Write {
    pub action: Action,
    pub object: Object,
    /// The manifest, with ignored fields as they are live. Its placeholders are filled in as it is sent.
    pub body: Json,
    /// The live object that this must hit, so that a deleted one is never recreated by accident.
    pub existing: Option<LiveObject>,
    /// `existing` holds the values that varve wrote for these very placeholders.
    pub has_same_secrets: bool,
    /// The pool goes to an autoscaler, and its size would be lost if varve merely stopped sending it.
    /// This is the size to leave it at.
    pub hand_over: Option<u64>,
}

impl Planner<'_> {
    /// The plan of an unmanaged cluster, once the adoption that a person has asked for is taken into account.
    pub fn with_adoption<'a>(&self, plan: ClusterPlan<'a>, live: &Live) -> ClusterPlan<'a> {
        let cluster = &plan.assessment;
        let Some(requested) = cluster.record.and_then(|record| record.requests.adopt.as_ref()) else { return plan };
        let adoption = self.adoption(cluster, live);
        if !adoption.as_ref().is_some_and(|adoption| adoption.digest == *requested && adoption.refusals.is_empty()) {
            return plan;
        }
        ClusterPlan {
            decision: Decision { releasing: cluster.change.clone(), adoption, ..plan.decision },
            assessment: Assessment { blocker: None, ..plan.assessment },
        }
    }

    /// `contested` objects are not healed: another writer keeps changing them back.
    pub fn steps(&self, plan: &ClusterPlan<'_>, live: &Live, contested: &BTreeSet<ObjectId>, values: &Values) -> Steps {
        let ClusterPlan { assessment: cluster, decision } = plan;
        let mut record = self.next_record(plan, live);
        let is_looked_after = cluster.blocker.as_ref().is_none_or(Blocker::allows_healing);
        let (Some(rendered), true) = (cluster.rendered(), is_looked_after) else {
            return Steps { record, is_release: false, writes: Vec::new(), looked_up: Values::new() };
        };
        self.note_release(plan, rendered, &mut record);
        for (action, id) in decision.adoption.iter().flat_map(|adoption| &adoption.objects) {
            if *action == Action::Adopt {
                record.owned.retain(|owned| owned.id != *id);
                record.owned.push(Owned { take_over: true, ..Owned::new(id) });
            }
        }
        let objects = record.release().map(|release| release.objects.clone()).unwrap_or_default();
        let look_ups = |release: &Release| Some(backend::of(release.facts.backend).setup()?.look_ups(release, live));
        let looked_up = record.release().and_then(look_ups).unwrap_or_default();
        let writes = objects
            .iter()
            .filter(|object| !decision.deferred.contains(object.id()))
            .filter_map(|object| self.write(cluster, object, live, contested, [values, &looked_up], &mut record.owned))
            .collect();
        Steps { record, is_release: decision.releasing.is_some(), writes, looked_up }
    }

    /// The record with all that this pass has decided, but for a new release.
    fn next_record(&self, plan: &ClusterPlan<'_>, live: &Live) -> ClusterRecord {
        let ClusterPlan { assessment: cluster, decision } = plan;
        let mut record = ClusterRecord {
            format: FORMAT,
            wave: cluster.wave.name.clone(),
            rollout: decision.rollout.clone(),
            plan: decision.plan.clone(),
            awaits_approval: decision.wait.as_ref().is_some_and(Wait::is_for_approval)
                || matches!(cluster.blocker, Some(Blocker::Missing(_))),
            ..cluster.record.cloned().unwrap_or_default()
        };
        if let Some(member) = cluster.member.filter(|member| member.rendered.is_some() || cluster.record.is_none()) {
            record.file = member.entry.file.to_string();
            record.attributes = member.entry.attributes.clone();
        }
        record.spent_approval = spent_approval(plan).or(record.spent_approval);
        recreate_if_approved(cluster, &mut record, live);
        self.note_operations(cluster, &mut record);
        record
    }

    fn note_release(&self, plan: &ClusterPlan<'_>, rendered: &Rendered, record: &mut ClusterRecord) {
        let (cluster, releasing) = (&plan.assessment, plan.decision.releasing.as_ref());
        let is_whole = releasing.map(|change| &change.release) == cluster.change.as_ref().map(|change| &change.release);
        match (releasing, &mut record.released, &cluster.released) {
            // The rest of the change still waits, and its causes are found from the old spec.
            (Some(change), Some(old), _) if !is_whole => old.release = change.release.clone(),
            (Some(change), old, _) => {
                *old = Some(Released {
                    commit: self.fleet.revision.id().to_owned(),
                    time: self.now,
                    release: change.release.clone(),
                    spec: rendered.plain_spec(),
                    templates: rendered.templates.clone(),
                    sources: cause::sources(rendered),
                    causes: cluster.causes.clone(),
                    effects: change.effects.clone(),
                });
            }
            (None, Some(old), Some(release)) => {
                old.release = release.clone();
                if cluster.blocker.is_none() && is_whole {
                    old.spec = rendered.plain_spec();
                    old.templates = rendered.templates.clone();
                }
            }
            (None, ..) => {}
        }
    }

    fn note_operations(&self, cluster: &Assessment<'_>, record: &mut ClusterRecord) {
        let acted = self.acted.get(cluster.name).into_iter().flatten().filter(|(.., target)| target.begun);
        record.operations.extend(acted.filter_map(|(id, operation, _)| Some((id.to_string(), operation.expires?))));
        record.operations.retain(|_, expires| *expires >= self.now);
        let runs = self
            .acted
            .get(cluster.name)
            .into_iter()
            .flatten()
            .flat_map(|(_, operation, target)| operation.steps.iter().zip(&target.steps));
        let backups =
            runs.filter(|(step, run)| step.action == operation::Action::EtcdBackup && run.state == Phase::Succeeded);
        record.backed_up = backups.map(|(_, run)| run.started).fold(record.backed_up, Option::max);
        if let Some(Blocker::Destroyed(id)) = &cluster.blocker {
            (record.destroyed, record.owned) = (Some(id.clone()), Vec::new());
        }
    }

    fn write(
        &self,
        cluster: &Assessment<'_>,
        object: &Object,
        live: &Live,
        contested: &BTreeSet<ObjectId>,
        [values, looked_up]: [&Values; 2],
        owned: &mut Vec<Owned>,
    ) -> Option<Write> {
        let (id, existing) = (object.id(), live.find(object));
        if id.is_namespace() && existing.is_some_and(|found| !Owners::of(found).include_varve()) {
            return None;
        }
        let index = owned.iter().position(|entry| entry.id == *id).unwrap_or_else(|| {
            owned.push(Owned::new(id));
            owned.len() - 1
        });
        owned[index].api_version = object.kind().api_version;
        if let Some(found) = existing {
            owned[index].uid = Some(found.uid().to_owned());
        }
        let policy = cluster.drift_policy();
        let was_released =
            cluster.released.as_ref().and_then(|release| release.objects.iter().find(|old| old.id() == id));
        let heals = || {
            policy.action == DriftAction::Heal
                && !contested.contains(id)
                && cluster.findings.iter().any(|finding| finding.healable && finding.object == *id)
        };
        let has_no_findings = cluster.findings.iter().all(|finding| finding.object != *id);
        let has_same_secrets = placeholder::in_json(object.manifest()).contains(&placeholder::AS_FOUND)
            || was_released.is_some_and(|old| {
                cluster.has_secrets_as_written(old)
                    && placeholder::in_json(old.manifest()) == placeholder::in_json(object.manifest())
            });
        // Git's values go with git's manifest: a new password does not fit the old user name.
        let takes_new_values = || {
            let mut in_git = cluster.rendered().into_iter().flat_map(|rendered| &rendered.release.objects);
            !object.role().configures_machines()
                && in_git.find(|new| new.id() == id).is_none_or(|new| new == object)
                && cluster.findings.iter().all(|finding| finding.object != *id || !finding.healable)
        };
        // An object that comes back, as a template does on a revert, was not compared and may be gone.
        let action = match existing {
            Some(_) if owned[index].take_over => Action::Adopt,
            Some(found)
                if !values.is_empty()
                    && placeholder::first_stale(object.manifest(), found, values).is_some()
                    && takes_new_values() =>
            {
                Action::Update
            }
            // It was written before there was something to look up.
            Some(found)
                if has_no_findings
                    && object.role() != ObjectRole::Template
                    && !looked_up.is_empty()
                    && placeholder::first_stale(object.manifest(), found, looked_up).is_some() =>
            {
                Action::Update
            }
            // A move or a restore has made it anew, and git cannot remove a field that varve does not own.
            Some(found)
                if has_no_findings
                    && Owners::of(found).iter().any(|owner| owner.is_creator())
                    && !Owners::of(found).include_varve() =>
            {
                Action::Update
            }
            _ if cluster.is_applied(object) && was_released == Some(object) => heals().then_some(Action::Heal)?,
            None => Action::Create,
            Some(_) => Action::Update,
        };
        let mut body = cluster.body(
            object,
            cluster.released.as_ref().or(cluster.rendered().map(|rendered| &rendered.release))?,
            live,
        );
        // Sending even the live value would make it varve's, and so no longer drift.
        if existing.is_some_and(|found| cluster.is_ahead_of_git(object, found)) {
            body["spec"].as_object_mut()?.remove("version");
        }
        let owns_replicas = existing.is_some_and(|found| Owners::of(found).at(&["spec", "replicas"]).include_varve());
        let least =
            match cluster.rendered().and_then(|rendered| rendered.release.facts.groups.get(&object.scope())?.size) {
                Some(Size::Autoscaled(bounds)) => bounds.min.into(),
                _ => 0,
            };
        let lets_go = owns_replicas && object.role() == ObjectRole::Machines && body["spec"]["replicas"].is_null();
        let hand_over = existing
            .and_then(|found| found["spec"]["replicas"].as_u64())
            .filter(|_| lets_go)
            .map(|size| size.max(least));
        Some(Write { action, object: object.clone(), body, existing: existing.cloned(), has_same_secrets, hand_over })
    }
}

/// The digest of the cluster's approval, once its plan has started or has left git.
fn spent_approval(ClusterPlan { assessment: cluster, decision }: &ClusterPlan<'_>) -> Option<String> {
    let approval = cluster.record?.approval()?;
    let is_spent = match (&decision.plan, &cluster.blocker) {
        (Some(plan), _) => plan.digest != approval.plan,
        (None, None) => cluster.change.is_none() || decision.wait.is_none(),
        (None, Some(blocker)) => cluster.change.is_none() && *blocker == Blocker::Paused,
    };
    is_spent.then(|| digest(approval, 16))
}

/// Forgetting that the vanished objects ever existed makes them new.
fn recreate_if_approved(cluster: &Assessment<'_>, record: &mut ClusterRecord, live: &Live) {
    let is_approved = record.plan.as_ref().is_some_and(|plan| cluster.approval_of(&plan.digest).is_some());
    let mut present = record.owned.iter().filter_map(|owned| live.get(&owned.kind(), &owned.id));
    let is_going = present.any(|found| found.role() == ObjectRole::Cluster && found.is_terminating());
    if matches!(cluster.blocker, Some(Blocker::Missing(_))) && is_approved && !is_going {
        for owned in record.owned.iter_mut().filter(|owned| live.get(&owned.kind(), &owned.id).is_none()) {
            owned.uid = None;
            owned.applied = None;
        }
        record.plan = None;
        record.setup_marks.clear();
    }
}
