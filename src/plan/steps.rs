//! What to write for one assessed cluster, and the record to store before writing it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value as Json;

use super::fields::Owners;
use super::{Action, Assessment, Hold, Planner, cause};
use crate::model::config::FORMAT;
use crate::model::record::{ClusterRecord, Owned, Released};
use crate::model::secret::Values;
use crate::model::spec::DriftAction;
use crate::model::{Listing, Live, LiveObject, Object, ObjectId, Size, placeholder};

pub struct Steps {
    /// Stored first, so that whatever happens next, the record knows every object that may exist.
    pub record: ClusterRecord,
    pub is_release: bool,
    pub writes: Vec<Write>,
}

pub struct Write {
    pub action: Action,
    pub object: Object,
    /// The manifest, with ignored fields as they are live. Its placeholders are filled in as it is sent.
    pub body: Json,
    /// The live object that this must hit, so that a deleted one is never recreated by accident.
    pub existing: Option<LiveObject>,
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
        now: Timestamp,
    ) -> Steps {
        let mut record = ClusterRecord { format: FORMAT, ..it.record.cloned().unwrap_or_default() };
        if let Some(member) = it.member.filter(|member| member.rendered.is_some() || it.record.is_none()) {
            (record.file, record.attributes) = (member.entry.file.to_string(), member.entry.attributes.clone());
        }
        let requested = record.requests.adopt.as_ref().and_then(|digest| {
            self.adoption(it, live).filter(|plan| plan.digest == *digest && plan.refusals.is_empty())
        });
        if requested.is_some() {
            it.hold = None;
        }
        if let Some(hold) =
            it.changed_without_revision(live, values).filter(|_| it.hold.as_ref().is_none_or(Hold::allows_upkeep))
        {
            it.hold = Some(hold);
        }
        require_readable_secrets(it, live);
        let Some(rendered) = it.rendered().filter(|_| it.hold.as_ref().is_none_or(Hold::allows_upkeep)) else {
            return Steps { record, is_release: false, writes: Vec::new() };
        };
        let change = it.change.as_ref().filter(|_| it.hold.is_none());
        match (change, &mut record.released, &it.released) {
            (Some(change), old, _) => {
                *old = Some(Released {
                    commit: self.fleet.revision.id().to_owned(),
                    time: now,
                    release: change.release.clone(),
                    spec: rendered.cluster.tree.to_json(),
                    causes: old.as_ref().map(|old| cause::since_release(&old.spec, rendered)).unwrap_or_default(),
                    effects: change.effects.clone(),
                });
            }
            (None, Some(old), Some(release)) => {
                old.release = release.clone();
                if it.hold.is_none() {
                    old.spec = rendered.cluster.tree.to_json();
                }
            }
            (None, ..) => {}
        }
        for (_, id) in requested.iter().flat_map(|plan| &plan.objects).filter(|(action, _)| *action == Action::Adopt) {
            record.owned.retain(|owned| owned.id != *id);
            record.owned.push(Owned { take_over: true, ..Owned::new(id) });
        }
        let objects = record.release().map(|release| release.objects.clone()).unwrap_or_default();
        let writes = objects
            .iter()
            .filter_map(|object| self.write(it, object, live, contested, values, &mut record.owned))
            .collect();
        Steps { record, is_release: change.is_some(), writes }
    }

    fn write(
        &self,
        it: &Assessment<'_>,
        object: &Object,
        live: &Live,
        contested: &BTreeSet<ObjectId>,
        values: &Values,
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
        // An object that comes back, as a template does on a revert, was not compared and may be gone.
        let action = match existing {
            Some(_) if owned[index].take_over => Action::Adopt,
            Some(found)
                if !values.is_empty()
                    && has_no_findings
                    && !id.configures_machines()
                    && placeholder::first_stale(object.manifest(), found, values).is_some() =>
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
        let body = it.body(object, it.released.as_ref().or(it.rendered().map(|it| &it.release))?, live);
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
        Some(Write { action, object: object.clone(), body, existing: existing.cloned(), hand_over })
    }
}

/// A report can do without Secrets, but a write could land on someone else's.
fn require_readable_secrets(it: &mut Assessment<'_>, live: &Live) {
    let mut objects = it.rendered().into_iter().flat_map(|rendered| &rendered.release.objects);
    if let Some(Listing::Unreadable(why)) =
        objects.find(|object| object.id().is_secret()).and_then(|secret| live.0.get(&secret.kind()))
    {
        it.hold = Some(Hold::Unobservable(why.clone()));
    }
}
