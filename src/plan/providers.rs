//! Clusters wait for the providers that they need, and a provider stays while anything needs it.

use super::{Assessment, Hold, Planner, Wait};
use crate::backend::management::{providers, readiness, serves, user_of};
use crate::backend::{Health, Rendered};
use crate::diagnostic::Diagnostic;
use crate::model::management::NAME;
use crate::model::{Live, Object, ObjectId};

/// The providers that are not yet running as they are about to be released, each with why.
pub(super) fn unready(all: &[Assessment<'_>], live: &Live) -> Vec<(Object, String)> {
    let Ok(it) = all.binary_search_by_key(&NAME, |it| it.name).map(|index| &all[index]) else { return Vec::new() };
    let coming = it.change.as_ref().filter(|_| it.is_selected && it.hold.is_none()).map(|change| &change.release);
    let release = coming.or(it.released.as_ref()).filter(|_| it.hold != Some(Hold::Orphaned));
    let why = |provider: &Object| match readiness(provider, live) {
        Health::Healthy => None,
        Health::Progressing(why) | Health::Failed(why) => Some((provider.clone(), why)),
    };
    release.into_iter().flat_map(providers).filter_map(why).collect()
}

impl Assessment<'_> {
    /// Says whether it must wait. If so, nothing of it is released, written or deleted.
    pub(super) fn wait_for_providers(&mut self, unready: &[(Object, String)]) -> bool {
        let objects = || self.released.iter().chain(self.rendered().map(|it| &it.release)).flat_map(|it| &it.objects);
        let is_needed = |provider: &Object| objects().any(|object| serves(provider.manifest(), object.manifest()));
        let Some((_, why)) = unready.iter().find(|(provider, _)| self.name != NAME && is_needed(provider)) else {
            return false;
        };
        let held: Vec<ObjectId> = objects().map(|object| object.id().clone()).collect();
        // The provider brings the CRDs that a new cluster lacks.
        if self.released.is_none() && self.rendered().is_some() && matches!(self.hold, Some(Hold::Unobservable(_))) {
            self.hold = None;
        }
        let has_work =
            self.change.is_some() || self.is_unfinished || self.findings.iter().any(|finding| finding.healable);
        self.wait = has_work.then(|| Wait::Provider(why.clone()));
        self.unready_provider = Some(why.clone());
        self.deferred.extend(held);
        true
    }
}

impl Planner<'_> {
    /// A released cluster or a live object that needs the provider.
    pub(super) fn provider_user(&self, provider: &serde_json::Value, live: &Live) -> Option<String> {
        let records = self.records.iter().filter_map(|(name, record)| Some((name, record.as_ref().ok()?)));
        let mut releases =
            records.filter(|(_, it)| it.destroyed.is_none()).filter_map(|(name, it)| Some((name, it.release()?)));
        let recorded =
            releases.find(|(_, release)| release.all_objects().any(|object| serves(provider, object.manifest())));
        recorded
            .map(|(name, _)| format!("cluster `{name}`"))
            .or_else(|| user_of(provider, live).map(|id| id.to_string()))
    }

    pub(super) fn removals_in_use(&self, it: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Vec<Diagnostic> {
        let changes = it.change.iter().flat_map(|change| &change.objects);
        let going = changes.filter(|change| change.action == super::Action::Delete && change.object.id().is_provider());
        let refusal = |provider: &Object| {
            let (user, keys) = (self.provider_user(provider.manifest(), live)?, provider.declared_as()?.split('.'));
            let at = rendered.cluster.tree.nearest(&keys.chain(["remove"]).collect::<Vec<_>>()).at();
            Some(Diagnostic::error(
                at,
                format!("provider {} cannot be removed while {user} uses it", provider.id().name),
            ))
        };
        going.filter_map(|change| refusal(&change.object)).collect()
    }
}
