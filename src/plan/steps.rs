//! What to write for one assessed cluster, and the record to store before writing it.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::fields::Owners;
use super::{Action, Assessment, Blocker, Planner};
use crate::model::config::FORMAT;
use crate::model::record::{ClusterRecord, Owned, Released};
use crate::model::run::Phase;
use crate::model::secret::Values;
use crate::model::spec::DriftAction;
use crate::model::{Live, LiveObject, Object, ObjectId, Size, operation, placeholder};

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
    /// `contested` objects are not healed: another writer keeps changing them back.
    pub fn steps(
        &self,
        it: &mut Assessment<'_>,
        live: &Live,
        contested: &BTreeSet<ObjectId>,
        values: &Values,
    ) -> Steps {
        let mut record = ClusterRecord { format: FORMAT, ..it.record.cloned().unwrap_or_default() };
        if let Some(member) = it.member.filter(|member| member.rendered.is_some() || it.record.is_none()) {
            (record.file, record.attributes) = (member.entry.file.to_string(), member.entry.attributes.clone());
        }
        let requested = record.requests.adopt.as_ref().and_then(|digest| {
            self.adoption(it, live).filter(|plan| plan.digest == *digest && plan.refusals.is_empty())
        });
        if requested.is_some() {
            (it.blocker, it.releasing) = (None, it.change.clone());
        }
        record.spent_approval = it.spent_approval().or(record.spent_approval);
        recreate_if_approved(it, &mut record, live);
        self.note_operations(it, &mut record);
        (record.wave, record.rollout, record.plan) = (it.wave.name.clone(), it.rollout.clone(), it.plan.clone());
        let Some(rendered) = it.rendered().filter(|_| it.blocker.as_ref().is_none_or(Blocker::allows_healing)) else {
            return Steps { record, is_release: false, writes: Vec::new(), looked_up: Values::new() };
        };
        let change = it.releasing.as_ref();
        let is_whole = change.map(|change| &change.release) == it.change.as_ref().map(|change| &change.release);
        match (change, &mut record.released, &it.released) {
            (Some(change), Some(old), _) if !is_whole => old.release = change.release.clone(),
            (Some(change), old, _) => {
                *old = Some(Released {
                    commit: self.fleet.revision.id().to_owned(),
                    time: self.now,
                    release: change.release.clone(),
                    spec: rendered.plain_spec(),
                    templates: rendered.templates.clone(),
                    sources: super::cause::sources(rendered),
                    causes: it.causes.clone(),
                    effects: change.effects.clone(),
                });
            }
            (None, Some(old), Some(release)) => {
                old.release = release.clone();
                if it.blocker.is_none() && is_whole {
                    (old.spec, old.templates) = (rendered.plain_spec(), rendered.templates.clone());
                }
            }
            (None, ..) => {}
        }
        for (_, id) in requested.iter().flat_map(|plan| &plan.objects).filter(|(action, _)| *action == Action::Adopt) {
            record.owned.retain(|owned| owned.id != *id);
            record.owned.push(Owned { take_over: true, ..Owned::new(id) });
        }
        let objects = record.release().map(|release| release.objects.clone()).unwrap_or_default();
        let looked_up = record
            .release()
            .and_then(|release| Some(crate::backend::of(release.facts.backend).setup()?.look_ups(release, live)))
            .unwrap_or_default();
        let writes = objects
            .iter()
            .filter(|object| !it.deferred.contains(object.id()))
            .filter_map(|object| self.write(it, object, live, contested, [values, &looked_up], &mut record.owned))
            .collect();
        Steps { record, is_release: change.is_some(), writes, looked_up }
    }

    fn note_operations(&self, it: &Assessment<'_>, record: &mut ClusterRecord) {
        let acted = self.acted.get(it.name).into_iter().flatten().filter(|(.., target)| target.begun);
        record.operations.extend(acted.filter_map(|(id, operation, _)| Some((id.to_string(), operation.expires?))));
        record.operations.retain(|_, expires| *expires >= self.now);
        let runs = self
            .acted
            .get(it.name)
            .into_iter()
            .flatten()
            .flat_map(|(_, it, target)| it.steps.iter().zip(&target.steps));
        let backups =
            runs.filter(|(step, run)| step.action == operation::Action::EtcdBackup && run.state == Phase::Succeeded);
        record.backed_up = backups.map(|(_, run)| run.started).fold(record.backed_up, Option::max);
        if let Some(Blocker::Destroyed(id)) = &it.blocker {
            (record.destroyed, record.owned) = (Some(id.clone()), Vec::new());
        }
    }

    fn write(
        &self,
        it: &Assessment<'_>,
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
        let policy = it.drift_policy();
        let was_released = it.released.as_ref().and_then(|release| release.objects.iter().find(|old| old.id() == id));
        let heals = || {
            policy.action == DriftAction::Heal
                && !contested.contains(id)
                && it.findings.iter().any(|finding| finding.healable && finding.object == *id)
        };
        let has_no_findings = it.findings.iter().all(|finding| finding.object != *id);
        let has_same_secrets = placeholder::in_json(object.manifest()).contains(&placeholder::AS_FOUND)
            || was_released.is_some_and(|old| {
                it.has_secrets_as_written(old)
                    && placeholder::in_json(old.manifest()) == placeholder::in_json(object.manifest())
            });
        // Git's values go with git's manifest: a new password does not fit the old user name.
        let takes_new_values = || {
            let mut in_git = it.rendered().into_iter().flat_map(|rendered| &rendered.release.objects);
            !id.configures_machines()
                && in_git.find(|new| new.id() == id).is_none_or(|new| new == object)
                && it.findings.iter().all(|finding| finding.object != *id || !finding.healable)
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
                    && !id.is_template()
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
            _ if it.is_applied(object) && was_released == Some(object) => heals().then_some(Action::Heal)?,
            None => Action::Create,
            Some(_) => Action::Update,
        };
        let mut body = it.body(object, it.released.as_ref().or(it.rendered().map(|it| &it.release))?, live);
        // Sending even the live value would make it varve's, and so no longer drift.
        if existing.is_some_and(|found| it.is_ahead_of_git(object, found)) {
            body["spec"].as_object_mut()?.remove("version");
        }
        let owns_replicas = existing.is_some_and(|found| Owners::of(found).at(&["spec", "replicas"]).include_varve());
        let least = match it.rendered().and_then(|rendered| rendered.release.facts.groups.get(&object.scope())?.size) {
            Some(Size::Autoscaled(bounds)) => bounds.min.into(),
            _ => 0,
        };
        let lets_go = owns_replicas && id.holds_machines() && body["spec"]["replicas"].is_null();
        let hand_over = existing
            .and_then(|found| found["spec"]["replicas"].as_u64())
            .filter(|_| lets_go)
            .map(|size| size.max(least));
        Some(Write { action, object: object.clone(), body, existing: existing.cloned(), has_same_secrets, hand_over })
    }
}

/// Forgetting that the vanished objects ever existed makes them new.
fn recreate_if_approved(it: &mut Assessment<'_>, record: &mut ClusterRecord, live: &Live) {
    let is_approved = it.plan.as_ref().is_some_and(|plan| it.approval_of(&plan.digest).is_some());
    let mut anchors = record.owned.iter().filter(|owned| owned.id.is_anchor());
    let is_going = anchors.any(|owned| live.get(&owned.kind(), &owned.id).is_some_and(LiveObject::is_terminating));
    if matches!(it.blocker, Some(Blocker::Missing(_))) && is_approved && !is_going {
        for owned in record.owned.iter_mut().filter(|owned| live.get(&owned.kind(), &owned.id).is_none()) {
            (owned.uid, owned.applied) = (None, None);
        }
        it.plan = None;
        record.errands.clear();
    }
}
