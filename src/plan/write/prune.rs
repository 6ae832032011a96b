//! Which objects that a record lists, and no release wants, may be deleted now.

use crate::backend::{self, Health};
use crate::model::record::{ClusterRecord, Owned};
use crate::model::{Kind, Listing, Live, LiveObject, ObjectId, ObjectRole, Release, refers_to};
use crate::plan::{Blocker, Planner};

#[derive(Default)]
pub struct Pruning {
    /// Each with the UID that it must still have.
    pub delete: Vec<Owned>,
    /// Already gone, replaced by someone else's, or now another cluster's alone.
    pub forget: Vec<ObjectId>,
}

impl Pruning {
    pub fn candidates(record: &ClusterRecord) -> impl Iterator<Item = &Owned> {
        record.owned.iter().filter(|owned| {
            record.release().is_some_and(|release| release.all_objects().all(|object| *object.id() != owned.id))
        })
    }

    /// What must have been listed before anything of this cluster's is deleted.
    pub fn kinds(record: &ClusterRecord) -> Vec<Kind> {
        let dependent = record.release().map(|release| backend::of(release.facts.backend).dependent_kinds(release));
        record.owned.iter().map(Owned::kind).chain(dependent.into_iter().flatten()).collect()
    }
}

impl Planner<'_> {
    pub fn prune(&self, name: &str, live: &Live) -> Pruning {
        let mut pruning = Pruning::default();
        let Some((record, release)) = self.record(name).and_then(|record| Some((record, record.release()?))) else {
            return pruning;
        };
        let cluster = self.assess(name, Some(record), live);
        let sees_all = Pruning::kinds(record)
            .iter()
            .all(|kind| matches!(live.0.get(kind), Some(Listing::Listed { .. } | Listing::NotInstalled)));
        if !sees_all || cluster.is_unfinished || !cluster.blocker.as_ref().is_none_or(Blocker::allows_healing) {
            return pruning;
        }
        for owned in Pruning::candidates(record) {
            let found = live.get(&owned.kind(), &owned.id).filter(|found| {
                owned.uid.as_deref().map_or_else(|| self.is_ours(&cluster, &owned.id, found), |uid| uid == found.uid())
            });
            let mut others = self.owners[&owned.id]
                .iter()
                .filter(|other| **other != name)
                .filter_map(|other| self.record(other)?.release());
            match found {
                _ if others.any(|other| other.all_objects().any(|object| *object.id() == owned.id)) => {
                    pruning.forget.push(owned.id.clone());
                }
                Some(found) if found.role().is_never_pruned() => pruning.forget.push(owned.id.clone()),
                None => pruning.forget.push(owned.id.clone()),
                Some(found)
                    if found.is_terminating() || self.is_wanted(&owned.id) || is_in_use(found, release, live) => {}
                Some(found) if found.role() == ObjectRole::Provider && self.provider_user(found, live).is_some() => {}
                Some(found) => pruning.delete.push(Owned { uid: Some(found.uid().to_owned()), ..owned.clone() }),
            }
        }
        pruning
    }

    /// By a cluster that has not been able to release it yet.
    fn is_wanted(&self, id: &ObjectId) -> bool {
        let mut releases =
            self.fleet.members.iter().filter_map(|member| member.rendered.as_deref()).map(|rendered| &rendered.release);
        releases.any(|release| release.objects.iter().any(|object| object.id() == id))
    }
}

fn is_in_use(found: &LiveObject, release: &Release, live: &Live) -> bool {
    let id = &found.id();
    let own = || release.all_objects().filter_map(|object| live.find(object));
    let neighbours = live.0.keys().flat_map(|kind| live.in_namespace(kind, &id.namespace));
    // A controller in mid-rollout may yet create something from the template that it last saw.
    let is_rolling = || {
        own().any(|object| object["status"].get("observedGeneration").is_some())
            && backend::of(release.facts.backend).health(release, live) != Health::Healthy
    };
    own().chain(neighbours).any(|user| refers_to(&user["spec"], id) && user.id() != *id)
        || (found.role() == ObjectRole::Template && is_rolling())
}
