//! Clusters wait for the providers that they need, and a provider stays while anything needs it.

use serde_json::Value as Json;

use crate::backend::Rendered;
use crate::backend::management::{KINDS, listed_kinds, providers, readiness, serves, unclaimed_kind};
use crate::diagnostic::Diagnostic;
use crate::model::management::NAME;
use crate::model::{Live, Object, ObjectRole, Release};
use crate::plan::{Assessment, Blocker, Planner};

/// The providers that are not yet running as they are about to be released, each with why.
fn unready_providers(all: &[Assessment<'_>], live: &Live) -> Vec<(Object, String)> {
    let Some(management) = all.iter().find(|cluster| cluster.name == NAME) else { return Vec::new() };
    let release = match (&management.blocker, &management.change) {
        (Some(Blocker::Orphaned), _) => None,
        // A change that has to pass the gates may wait for a slot that one of the clusters holds.
        (None, Some(change)) if management.is_selected && change.effects.is_empty() => Some(&change.release),
        _ => management.released.as_ref(),
    };
    let why = |provider: &Object| Some((provider.clone(), readiness(provider, live).reason()?.to_owned()));
    release.into_iter().flat_map(providers).filter_map(why).collect()
}

/// The same clusters, each with the provider that it must wait for, if any.
pub fn note_unready<'a>(mut all: Vec<Assessment<'a>>, live: &Live) -> Vec<Assessment<'a>> {
    let unready = unready_providers(&all, live);
    for cluster in all.iter_mut().filter(|cluster| cluster.is_selected && cluster.name != NAME) {
        let is_needed = |provider: &Object| {
            cluster.released_and_desired().any(|object| serves(provider.manifest(), object.manifest()))
        };
        let Some((_, why)) = unready.iter().find(|(provider, _)| is_needed(provider)) else { continue };
        cluster.unready_provider = Some(why.clone());
        // The provider brings the CRDs that a new cluster lacks.
        if cluster.released.is_none() && cluster.rendered().is_some() {
            cluster.blocker.take_if(|blocker| matches!(blocker, Blocker::Unobservable(_)));
        }
    }
    all
}

impl Planner<'_> {
    /// The first released cluster or live object in whose manifests `find` finds something.
    fn first_user<T>(&self, live: &Live, find: impl Fn(&Json) -> Option<T>) -> Option<(String, T)> {
        let records = self.records.iter().filter_map(|(name, record)| Some((name, record.as_ref().ok()?)));
        let recorded = records.filter(|(_, record)| record.destroyed.is_none()).find_map(|(name, record)| {
            let found = record.release()?.all_objects().find_map(|object| find(object.manifest()))?;
            Some((format!("cluster `{name}`"), found))
        });
        let mut objects = live.0.keys().flat_map(|kind| live.all(kind));
        recorded.or_else(|| objects.find_map(|object| find(object).map(|found| (object.id().to_string(), found))))
    }

    pub fn provider_user(&self, provider: &Json, live: &Live) -> Option<String> {
        self.first_user(live, |object| serves(provider, object).then_some(())).map(|(user, ())| user)
    }

    pub fn removals_in_use(&self, cluster: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Vec<Diagnostic> {
        let changes = cluster.change.iter().flat_map(|change| &change.objects);
        let going = changes.filter(|change| {
            change.action == crate::plan::Action::Delete && change.object.role() == ObjectRole::Provider
        });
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
            let released = cluster.released.iter().flat_map(Release::all_objects);
            let known: Vec<&Json> =
                released.filter(|object| object.role() == ObjectRole::Provider).map(Object::manifest).collect();
            let unclaimed = |object: &Json| unclaimed_kind(provider.id(), &known, object).map(str::to_owned);
            let (user, kind) = self.first_user(live, unclaimed)?;
            let error = Diagnostic::error(at, format!("provider {name} may serve {kind}, which {user} uses"));
            Some(error.help("list the `kinds` that it serves"))
        };
        going.filter_map(|change| refusal(&change.object)).collect()
    }
}
