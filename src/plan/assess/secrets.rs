//! What secrets' present values mean for a cluster's plan.

use crate::model::secret::Values;
use crate::model::{Listing, Live, Object, placeholder};
use crate::plan::{Assessment, Blocker};

impl Assessment<'_> {
    /// Whether this pass may write to the cluster, and so needs its secrets' values.
    pub fn needs_values(&self) -> bool {
        let is_requested = self.record.is_some_and(|record| record.requests.adopt.is_some());
        self.is_selected
            && self.blocker.as_ref().is_none_or(|blocker| match blocker {
                Blocker::Unmanaged(_) => is_requested,
                Blocker::Missing(gone) => self.approval_of(&self.recreation(gone).digest).is_some(),
                blocker => blocker.allows_healing(),
            })
    }

    /// Whether the live object still has varve's values where this one has placeholders.
    pub fn has_secrets_as_written(&self, object: &Object) -> bool {
        let touches_one = |pointer: String| {
            // An item that is added to a list may move the others.
            let list = || object.manifest().pointer(pointer.rsplit_once('/')?.0).filter(|parent| parent.is_array());
            list().or(object.manifest().pointer(&pointer)).is_some_and(|part| !placeholder::in_json(part).is_empty())
        };
        let mut findings = self.findings.iter().filter(|finding| finding.object == *object.id());
        self.is_applied(object) && !findings.any(|finding| touches_one(finding.path.pointer()))
    }

    /// A value in machine configuration changes only with its revision. Without that, the next rotation or
    /// new pool would carry it along unannounced.
    fn changed_without_revision(&self, live: &Live, values: &Values) -> Option<Blocker> {
        if values.is_empty() {
            return None;
        }
        let rendered = self.rendered()?;
        let released = self.released.iter().flat_map(|release| &release.objects);
        let released = released.filter(|object| self.has_secrets_as_written(object));
        let is_new_to_varve = |object: &&Object| {
            self.record.and_then(|record| record.owned(object.id())).is_none_or(|owned| owned.take_over)
        };
        let mut objects = released
            .chain(rendered.release.objects.iter().filter(is_new_to_varve))
            .filter(|object| object.role().configures_machines() && !object.id().keeps_placeholders());
        let stale =
            objects.find_map(|object| placeholder::first_stale(object.manifest(), live.find(object)?, values))?;
        let name = placeholder::name_in(&stale);
        Some(Blocker::SecretChanged { name: name.into(), at: rendered.secrets.get(name)?.at.clone() })
    }

    /// Comes before the gates, so that a cluster which cannot be written takes no slot.
    pub fn with_secrets(self, live: &Live, values: &Values) -> Self {
        if !self.needs_values() {
            return self;
        }
        match self.unreadable_secrets(live).or_else(|| self.changed_without_revision(live, values)) {
            Some(blocker) => Self { blocker: Some(blocker), ..self },
            None => self,
        }
    }

    /// A report can do without Secrets, but a write could land on someone else's.
    fn unreadable_secrets(&self, live: &Live) -> Option<Blocker> {
        let secret = self.rendered()?.release.objects.iter().find(|object| object.id().is_secret())?;
        if let Listing::Unreadable(why) = live.0.get(&secret.kind())? {
            Some(Blocker::Unobservable(why.clone()))
        } else {
            None
        }
    }
}
