//! Whether to write one object of a release, and what to send.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::model::record::Owned;
use crate::model::secret::Values;
use crate::model::{Live, LiveObject, Object, ObjectId, ObjectRole, Size, placeholder, replicas};
use crate::plan::assess::live_impact::{owns_version, version_path};
use crate::plan::drift::fields::Owners;
use crate::plan::{Action, Assessment};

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

/// One cluster in one pass.
pub struct Writer<'r, 'a> {
    pub cluster: &'r Assessment<'a>,
    pub live: &'r Live,
    /// Objects that are not healed, because another writer keeps changing them back.
    pub contested: &'r BTreeSet<ObjectId>,
    pub secrets: &'r Values,
    pub looked_up: &'r Values,
}

impl Writer<'_, '_> {
    /// `owned` is the record's entry for the object.
    pub fn write(&self, object: &Object, owned: &Owned) -> Option<Write> {
        let (cluster, existing) = (self.cluster, self.live.find(object));
        let action = self.action(object, existing, owned)?;
        let release = cluster.released.as_ref().or(cluster.rendered().map(|rendered| &rendered.release))?;
        let mut body = cluster.body(object, release, self.live);
        // Sending even the live value would make it varve's, and so no longer drift.
        if cluster.is_ahead_of_git(object, self.live) && !existing.is_some_and(|found| owns_version(found, release)) {
            body["spec"].as_object_mut()?.remove(version_path(release)[1]);
        }
        Some(Write {
            action,
            object: object.clone(),
            existing: existing.cloned(),
            has_same_secrets: self.has_same_secrets(object),
            hand_over: existing.and_then(|found| self.size_to_hand_over(object, &body, found)),
            body,
        })
    }

    fn action(&self, object: &Object, existing: Option<&LiveObject>, owned: &Owned) -> Option<Action> {
        if let Some(found) = existing {
            if owned.take_over {
                return Some(Action::Adopt);
            }
            if self.takes_new_secrets(object, found) || self.needs_refresh(object, found) {
                return Some(Action::Update);
            }
        }
        // An object that comes back, as a template does on a revert, was not compared and may be gone.
        if self.cluster.is_applied(object) && self.as_released(object) == Some(object) {
            let heals = self.cluster.needs_healing(object) && !self.contested.contains(object.id());
            return heals.then_some(Action::Heal);
        }
        Some(if existing.is_some() { Action::Update } else { Action::Create })
    }

    fn as_released(&self, object: &Object) -> Option<&Object> {
        self.cluster.released.as_ref()?.objects.iter().find(|old| old.id() == object.id())
    }

    /// Git's values go with git's manifest: a new password does not fit the old user name.
    fn takes_new_secrets(&self, object: &Object, found: &LiveObject) -> bool {
        if self.secrets.is_empty() || object.role().configures_machines() {
            return false;
        }
        let mut in_git = self.cluster.rendered().into_iter().flat_map(|rendered| &rendered.release.objects);
        let has_drifted =
            self.cluster.findings.iter().any(|finding| finding.healable && finding.object == *object.id());
        !has_drifted
            && in_git.find(|new| new.id() == object.id()).is_none_or(|new| new == object)
            && placeholder::first_stale(object.manifest(), found, self.secrets).is_some()
    }

    /// Whether to write an object again that has neither changed nor drifted.
    fn needs_refresh(&self, object: &Object, found: &LiveObject) -> bool {
        if self.cluster.findings.iter().any(|finding| finding.object == *object.id()) {
            return false;
        }
        // It was written before there was something to look up.
        let lacks_a_look_up = object.role() != ObjectRole::Template
            && !self.looked_up.is_empty()
            && placeholder::first_stale(object.manifest(), found, self.looked_up).is_some();
        // After a move or a restore varve owns none of its fields, so git could not remove one.
        let owners = Owners::of(found);
        lacks_a_look_up || (owners.iter().any(|owner| owner.is_creator()) && !owners.include_varve())
    }

    fn has_same_secrets(&self, object: &Object) -> bool {
        let placeholders = placeholder::in_json(object.manifest());
        let is_unchanged = |old: &Object| {
            self.cluster.has_secrets_as_written(old) && placeholder::in_json(old.manifest()) == placeholders
        };
        placeholders.contains(&placeholder::AS_FOUND) || self.as_released(object).is_some_and(is_unchanged)
    }

    fn size_to_hand_over(&self, object: &Object, body: &Json, found: &LiveObject) -> Option<u64> {
        let lets_go = object.role() == ObjectRole::Machines
            && replicas(body).is_none()
            && Owners::of(found).at(&["spec", "replicas"]).include_varve();
        if !lets_go {
            return None;
        }
        let group = self.cluster.rendered().and_then(|rendered| rendered.release.facts.groups.get(&object.scope()));
        let least = match group.and_then(|group| group.size) {
            Some(Size::Autoscaled(bounds)) => bounds.min.into(),
            _ => 0,
        };
        Some(replicas(found)?.max(least))
    }
}
