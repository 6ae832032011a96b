//! What keeps a cluster from following git, whatever the gates say.

use crate::backend::{self, Rendered, Running};
use crate::diagnostic::Diagnostic;
use crate::model::operation::Action;
use crate::model::rollout::Plan;
use crate::model::run::Phase;
use crate::model::{CLUSTER_LABEL, Listing, Live, LiveObject, Object, ObjectId, ObjectRole, Release, digest};
use crate::plan::assess::refusal;
use crate::plan::drift::fields::Owners;
use crate::plan::operations::root_uid;
use crate::plan::{Assessment, Blocker, Planner};

impl Assessment<'_> {
    /// Making a vanished object anew, bound to the UID that it had.
    pub fn recreation(&self, gone: &ObjectId) -> Plan {
        let uid = self.record.and_then(|record| record.owned(gone)?.uid.as_ref());
        Plan {
            digest: digest(&(gone, uid, self.released.as_ref().map(|release| &release.objects)), 16),
            summary: format!("create {gone} again, as last released; nothing of the old cluster's data comes back"),
            needs_approval: true,
            ..Plan::default()
        }
    }
}

impl Planner<'_> {
    fn destruction(&self, cluster: &Assessment<'_>) -> Option<Blocker> {
        let record = cluster.record?;
        let mut acted = self.acted.get(cluster.name).into_iter().flatten();
        let by_operation = acted.find_map(|(id, operation, target)| {
            let (_, run) =
                operation.steps.iter().zip(&target.steps).find(|(step, _)| step.action == Action::Destroy)?;
            match run.state {
                _ if root_uid(record) != Some(&target.root) => None,
                Phase::Succeeded => Some(Blocker::Destroyed(id.to_string())),
                _ => (target.open && run.started.is_some()).then(|| Blocker::Destroying(id.to_string())),
            }
        });
        record.destroyed.clone().map(Blocker::Destroyed).or(by_operation)
    }

    /// The checks, in the order in which they outrank each other.
    pub fn find_blocker(&self, cluster: &Assessment<'_>, live: &Live) -> Option<Blocker> {
        if let Some(Err(why)) = self.records.get(cluster.name) {
            return Some(Blocker::Unobservable(why.clone()));
        }
        if let Some(blocker) = self.destruction(cluster) {
            return Some(blocker);
        }
        if cluster.member.is_none() && !cluster.record.is_some_and(|record| self.fleet.may_hide(&record.file)) {
            return Some(Blocker::Orphaned);
        }
        let released = || cluster.released.iter().flat_map(|release| &release.objects);
        let desired = || cluster.rendered().into_iter().flat_map(|rendered| &rendered.release.objects);
        let definitions: Vec<&Object> = desired().filter(|object| object.id().is_crd()).collect();
        let created = || {
            released().filter(|object| {
                cluster.record.and_then(|record| record.owned(object.id())).is_some_and(|owned| owned.uid.is_some())
            })
        };
        if let Some(why) = created().chain(desired()).find_map(|object| unobservable(object, live, &definitions)) {
            return Some(Blocker::Unobservable(why));
        }
        let mut essential = created().filter(|object| object.role() == ObjectRole::Cluster);
        if let Some(gone) = essential.find(|object| live.find(object).is_none_or(LiveObject::is_terminating)) {
            return Some(Blocker::Missing(gone.id().clone()));
        }
        let Some(rendered) = cluster.rendered() else {
            let error = cluster
                .member
                .and_then(|member| member.entry.diagnostics.iter().find(|diagnostic| diagnostic.is_error()));
            let unreadable =
                || format!("its file, {}, cannot be read", cluster.record.map_or("", |record| &record.file));
            return Some(Blocker::Invalid(error.map_or_else(unreadable, Diagnostic::to_string)));
        };
        let refusals = if cluster.change.is_some() { self.refusals(cluster, rendered, live) } else { Vec::new() };
        let mut in_force = if refusals.is_empty() { desired().collect::<Vec<_>>() } else { released().collect() };
        in_force.sort_by_key(|object| object.role() != ObjectRole::Cluster);
        let existing = || in_force.iter().filter_map(|object| Some((object.id(), live.find(object)?)));
        if let Some((id, _)) = existing().find(|(id, found)| !id.is_namespace() && !self.is_ours(cluster, id, found)) {
            Some(Blocker::Unmanaged(id.clone()))
        } else if rendered.cluster.spec.paused {
            Some(Blocker::Paused)
        } else if cluster
            .released
            .as_ref()
            .is_some_and(|release| backend::of(release.facts.backend).is_paused(release, live))
        {
            Some(Blocker::PausedByBackend)
        } else if !refusals.is_empty() {
            Some(Blocker::Refused(refusals))
        } else {
            existing().find(|(_, found)| found.is_terminating()).map(|(id, _)| Blocker::Terminating(id.clone()))
        }
    }

    /// A record must list it. After `clusterctl move` its UID is new, but its labels and managers are not.
    pub fn is_ours(&self, cluster: &Assessment<'_>, id: &ObjectId, found: &LiveObject) -> bool {
        let others = self.owners.get(id).into_iter().flatten().filter_map(|name| self.record(name));
        let mut entries = cluster.record.into_iter().chain(others).filter_map(|record| record.owned(id)).peekable();
        entries.peek().is_some()
            && (entries.any(|owned| owned.uid.as_deref() == Some(found.uid()))
                || found.label(CLUSTER_LABEL) == Some(cluster.name)
                || Owners::of(found).include_varve())
    }

    fn refusals(&self, cluster: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Vec<Diagnostic> {
        // A first release that the server never took pins nothing, so its mistake can be corrected.
        let old = cluster.released.as_ref().filter(|release| backend::live_root(release, live).is_some());
        let is_adoptable = cluster.released.is_none() && backend::live_root(&rendered.release, live).is_some();
        if is_adoptable {
            return Vec::new();
        }
        let mut running = old.map(|old| backend::of(old.facts.backend).running(old, live)).unwrap_or_default();
        let from = cluster.upgrade().map(|upgrade| &upgrade.from);
        running.kubernetes = running.kubernetes.or(from.map(|from| from.kubernetes.clone()));
        let mut found = refusal::refusals(old, rendered, &self.fleet.settings.config, &running);
        // Until an upgrade has finished, some machines may be a step further behind.
        if let Some(from) = from.filter(|_| found.is_empty()) {
            found.extend(refusal::version_steps(from, rendered, &Running::default()));
        }
        if old.is_none() {
            found.extend(refusal::probable_rename(rendered, self.strays.iter().copied()));
        }
        found.extend(self.removals_in_use(cluster, rendered, live));
        for (object, at) in rendered.release.objects.iter().zip(&rendered.places) {
            let other = self.owners.get(object.id()).into_iter().flatten().find(|name| **name != cluster.name);
            if let Some(other) = other
                && object.is_exclusive()
            {
                found.push(Diagnostic::error(at, format!("{} belongs to cluster `{other}`", object.id())));
            }
            let scope = object.scope();
            let mut before = old.into_iter().flat_map(Release::all_objects).filter(|before| before.id() == object.id());
            let was_autoscaled = object.role() == ObjectRole::Machines
                && before.any(|before| before.manifest()["spec"]["replicas"].is_null());
            let sizes = object.manifest()["spec"]["replicas"]
                .as_u64()
                .zip(live.find(object).and_then(|found| found["spec"]["replicas"].as_u64()));
            if let Some((_, size)) = sizes.filter(|(wanted, size)| was_autoscaled && wanted < size) {
                found.push(refusal::shrinking_switch(rendered, &scope, &["replicas"], size as u32));
            }
        }
        found
    }
}

fn unobservable(object: &Object, live: &Live, definitions: &[&Object]) -> Option<String> {
    let (kind, id) = (object.kind(), object.id());
    let is_defined_here = definitions.iter().any(|crd| crd.manifest()["spec"]["names"]["kind"] == kind.kind);
    match live.0.get(&kind) {
        Some(Listing::Listed { namespaced: false, .. }) if !id.namespace.is_empty() => {
            Some(format!("{kind} has no namespace; write `namespace: \"\"` in its metadata"))
        }
        Some(Listing::Listed { .. }) => None,
        Some(Listing::Unreadable(why)) => (!id.is_secret()).then(|| why.clone()),
        Some(Listing::NotInstalled) | None if is_defined_here => None,
        Some(Listing::NotInstalled) | None => Some(backend::not_served(&kind)),
    }
}
