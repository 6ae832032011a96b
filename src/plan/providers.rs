//! Clusters wait for the providers that they need, and a provider stays while anything needs it.

use serde_json::Value as Json;

use super::{Assessment, Blocker, Planner, Wait};
use crate::backend::Rendered;
use crate::backend::management::{KINDS, listed_kinds, providers, readiness, serves, unclaimed_kind};
use crate::diagnostic::Diagnostic;
use crate::model::management::NAME;
use crate::model::{Live, Object, ObjectId, Release};

/// The providers that are not yet running as they are about to be released, each with why.
pub(super) fn unready(all: &[Assessment<'_>], live: &Live) -> Vec<(Object, String)> {
    let Ok(it) = all.binary_search_by_key(&NAME, |it| it.name).map(|index| &all[index]) else { return Vec::new() };
    let coming = it.change.as_ref().filter(|_| it.is_selected && it.blocker.is_none()).map(|change| &change.release);
    let release = coming.or(it.released.as_ref()).filter(|_| it.blocker != Some(Blocker::Orphaned));
    let why = |provider: &Object| Some((provider.clone(), readiness(provider, live).reason()?.to_owned()));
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
        if self.released.is_none()
            && self.rendered().is_some()
            && matches!(self.blocker, Some(Blocker::Unobservable(_)))
        {
            self.blocker = None;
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
    /// The first released cluster or live object in whose manifests `find` finds something.
    fn first_user<T>(&self, live: &Live, find: impl Fn(&Json) -> Option<T>) -> Option<(String, T)> {
        let records = self.records.iter().filter_map(|(name, record)| Some((name, record.as_ref().ok()?)));
        let recorded = records.filter(|(_, it)| it.destroyed.is_none()).find_map(|(name, it)| {
            let found = it.release()?.all_objects().find_map(|object| find(object.manifest()))?;
            Some((format!("cluster `{name}`"), found))
        });
        let mut objects = live.0.keys().flat_map(|kind| live.all(kind));
        recorded.or_else(|| objects.find_map(|object| find(object).map(|found| (object.id().to_string(), found))))
    }

    pub(super) fn provider_user(&self, provider: &Json, live: &Live) -> Option<String> {
        self.first_user(live, |object| serves(provider, object).then_some(())).map(|(user, ())| user)
    }

    pub(super) fn removals_in_use(&self, it: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Vec<Diagnostic> {
        let changes = it.change.iter().flat_map(|change| &change.objects);
        let going = changes.filter(|change| change.action == super::Action::Delete && change.object.id().is_provider());
        let refusal = |provider: &Object| {
            let mut all = rendered.cluster.spec.providers.all();
            let declared = all.find(|declared| provider.declared_as() == Some(&declared.keys().join(".")))?;
            let (at, name) = (rendered.cluster.tree.nearest(&declared.keys()).nearest(&["remove"]).at(), declared.name);
            let (mut manifest, mut kinds) = (provider.manifest().clone(), listed_kinds(provider.manifest()));
            kinds.extend(declared.provider.kinds.iter().map(String::as_str));
            manifest["metadata"]["annotations"][KINDS] = kinds.join(",").into();
            if let Some(user) = self.provider_user(&manifest, live) {
                return Some(Diagnostic::error(at, format!("provider {name} cannot be removed while {user} uses it")));
            } else if !kinds.is_empty() {
                return None;
            }
            // Its name need not be that of its kinds.
            let released = it.released.iter().flat_map(Release::all_objects);
            let known: Vec<&Json> = released.filter(|it| it.id().is_provider()).map(Object::manifest).collect();
            let unclaimed = |object: &Json| unclaimed_kind(provider.id(), &known, object).map(str::to_owned);
            let (user, kind) = self.first_user(live, unclaimed)?;
            let error = Diagnostic::error(at, format!("provider {name} may serve {kind}, which {user} uses"));
            Some(error.help("list the `kinds` that it serves"))
        };
        going.filter_map(|change| refusal(&change.object)).collect()
    }
}
