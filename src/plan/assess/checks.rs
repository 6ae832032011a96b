//! What keeps a cluster from following git, whatever the gates say.

use crate::backend::{self, Rendered};
use crate::diagnostic::Diagnostic;
use crate::model::operation::Action;
use crate::model::rollout::Plan;
use crate::model::run::Phase;
use crate::model::{CLUSTER_LABEL, Listing, Live, LiveObject, Object, ObjectId, ObjectRole, Release, digest, replicas};
use crate::plan::admission::{self, Before, refusal};
use crate::plan::drift::fields::Owners;
use crate::plan::operations::root_uid;
use crate::plan::planner::Acted;
use crate::plan::{Assessment, Blocker, Planner};

impl Assessment<'_> {
    /// Making a vanished object again, bound to the UID that it had.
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

/// The objects that exist, each with the id that it was rendered under.
type Existing<'a> = [(&'a ObjectId, &'a LiveObject)];

impl Planner<'_> {
    pub fn find_blocker(&self, cluster: &Assessment<'_>, live: &Live) -> Option<Blocker> {
        self.check(cluster, live).err()
    }

    /// The checks, in the order in which they outrank each other.
    fn check(&self, cluster: &Assessment<'_>, live: &Live) -> Result<(), Blocker> {
        self.check_record(cluster)?;
        self.check_destruction(cluster)?;
        self.check_in_inventory(cluster)?;
        check_observable(cluster, live)?;
        check_nothing_vanished(cluster, live)?;
        let rendered = check_valid(cluster)?;

        let refusals = self.refusals(cluster, rendered, live);
        let in_force = if refusals.is_empty() { Some(&rendered.release) } else { cluster.released.as_ref() };
        let existing = existing_objects(in_force, live);
        self.check_ownership(cluster, &existing)?;
        check_pause(cluster, rendered, live)?;
        if !refusals.is_empty() {
            return Err(Blocker::Refused(refusals));
        }
        check_nothing_terminating(&existing)
    }

    fn check_record(&self, cluster: &Assessment<'_>) -> Result<(), Blocker> {
        match self.records.get(cluster.name) {
            Some(Err(why)) => Err(Blocker::Unobservable(why.clone())),
            _ => Ok(()),
        }
    }

    fn check_destruction(&self, cluster: &Assessment<'_>) -> Result<(), Blocker> {
        let Some(record) = cluster.record else { return Ok(()) };
        if let Some(id) = &record.destroyed {
            return Err(Blocker::Destroyed(id.clone()));
        }
        for Acted { id, operation, target } in self.operations_on(cluster.name) {
            let Some(index) = operation.steps.iter().position(|step| step.action == Action::Destroy) else { continue };
            let Some(run) = target.steps.get(index) else { continue };
            if root_uid(record) != Some(&target.root) {
                // It was about an earlier cluster of this name.
            } else if run.state == Phase::Succeeded {
                return Err(Blocker::Destroyed(id.to_string()));
            } else if target.lifecycle().holds_slot() && run.started.is_some() {
                return Err(Blocker::Destroying(id.to_string()));
            }
        }
        Ok(())
    }

    /// A cluster whose file cannot be read may still be in it.
    fn check_in_inventory(&self, cluster: &Assessment<'_>) -> Result<(), Blocker> {
        let may_be_hidden = cluster.record.is_some_and(|record| self.fleet.may_hide(&record.file));
        if cluster.member.is_some() || may_be_hidden { Ok(()) } else { Err(Blocker::Orphaned) }
    }

    fn check_ownership(&self, cluster: &Assessment<'_>, existing: &Existing<'_>) -> Result<(), Blocker> {
        match existing.iter().find(|(id, found)| !id.is_namespace() && !self.is_ours(cluster, id, found)) {
            Some((id, _)) => Err(Blocker::Unmanaged((*id).clone())),
            None => Ok(()),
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

    /// Those of `admission`, and those that only the records and the live objects can show.
    fn refusals(&self, cluster: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Vec<Diagnostic> {
        let is_adoptable = cluster.released.is_none() && backend::live_root(&rendered.release, live).is_some();
        if cluster.change.is_none() || is_adoptable {
            return Vec::new();
        }
        // A first release that the server never took pins nothing, so its mistake can be corrected.
        let release = cluster.released.as_ref().filter(|release| backend::live_root(release, live).is_some());
        let upgrade = cluster.upgrade();
        let mut running = release.map(|old| backend::of(old.facts.backend).running(old, live)).unwrap_or_default();
        running.kubernetes = running.kubernetes.or(upgrade.map(|upgrade| upgrade.from.kubernetes.clone()));
        let neighbours = if release.is_none() { self.released_with_endpoint_of(rendered) } else { Vec::new() };
        let before = Before { release, running, upgrade, orphans: &self.orphans, neighbours: &neighbours };

        let mut found = self.refusals_of_goal(cluster, &before, rendered);
        found.extend(self.removals_in_use(cluster, rendered, live));
        for (object, at) in rendered.release.objects.iter().zip(&rendered.places) {
            let mut owners = self.owners.get(object.id()).into_iter().flatten();
            if let Some(other) = owners.find(|name| **name != cluster.name)
                && object.is_exclusive()
            {
                found.push(Diagnostic::error(at, format!("{} belongs to cluster `{other}`", object.id())));
            }
            if let Some(size) = release.and_then(|old| autoscaled_size_above(object, old, live)) {
                found.push(refusal::shrinking_switch(rendered, &object.scope(), &["replicas"], size));
            }
        }
        found
    }

    /// The next step is judged as the one step that it is. No route starts unless all of it is allowed.
    fn refusals_of_goal(&self, cluster: &Assessment<'_>, before: &Before<'_>, step: &Rendered) -> Vec<Diagnostic> {
        let config = &self.fleet.settings.config;
        let direct = admission::refusals(before, step, config);
        match cluster.later_steps().last() {
            Some(last) if direct.is_empty() => admission::refusals_on_route(
                &Before { release: Some(&step.release), ..Before::default() },
                last,
                config,
            ),
            None if !direct.is_empty() => {
                let lacking = admission::refusals_on_route(before, step, config);
                if lacking.is_empty() { direct } else { lacking }
            }
            _ => direct,
        }
    }
}

/// The size to which an autoscaler has grown a pool, if `object` would now fix it at a smaller one.
fn autoscaled_size_above(object: &Object, old: &Release, live: &Live) -> Option<u32> {
    if object.role() != ObjectRole::Machines {
        return None;
    }
    let before = old.all_objects().find(|before| before.id() == object.id())?;
    let (wanted, size) = (replicas(object.manifest())?, replicas(live.find(object)?)?);
    (replicas(before.manifest()).is_none() && wanted < size).then_some(size as u32)
}

/// The objects of the last release that have been seen to exist.
fn created<'c>(cluster: &'c Assessment<'_>) -> impl Iterator<Item = &'c Object> {
    let has_uid =
        |object: &&Object| cluster.record.and_then(|record| record.owned(object.id())?.uid.as_ref()).is_some();
    cluster.released.iter().flat_map(|release| &release.objects).filter(has_uid)
}

fn check_observable(cluster: &Assessment<'_>, live: &Live) -> Result<(), Blocker> {
    let desired = || cluster.rendered().into_iter().flat_map(|rendered| &rendered.release.objects);
    let definitions: Vec<&Object> = desired().filter(|object| object.id().is_crd()).collect();
    match created(cluster).chain(desired()).find_map(|object| unobservable(object, live, &definitions)) {
        Some(why) => Err(Blocker::Unobservable(why)),
        None => Ok(()),
    }
}

fn check_nothing_vanished(cluster: &Assessment<'_>, live: &Live) -> Result<(), Blocker> {
    let mut essential = created(cluster).filter(|object| object.role() == ObjectRole::Cluster);
    match essential.find(|object| live.find(object).is_none_or(LiveObject::is_terminating)) {
        Some(gone) => Err(Blocker::Missing(gone.id().clone())),
        None => Ok(()),
    }
}

fn check_valid<'a>(cluster: &Assessment<'a>) -> Result<&'a Rendered, Blocker> {
    if let Some(rendered) = cluster.rendered() {
        return Ok(rendered);
    }
    let mut diagnostics = cluster.member.into_iter().flat_map(|member| &member.entry.diagnostics);
    Err(Blocker::Invalid(match diagnostics.find(|diagnostic| diagnostic.is_error()) {
        Some(error) => error.to_string(),
        None => format!("its file, {}, cannot be read", cluster.record.map_or("", |record| &record.file)),
    }))
}

/// The cluster's own objects come first, so that a blocker names one of those.
fn existing_objects<'a>(release: Option<&'a Release>, live: &'a Live) -> Vec<(&'a ObjectId, &'a LiveObject)> {
    let mut objects: Vec<&Object> = release.into_iter().flat_map(|release| &release.objects).collect();
    objects.sort_by_key(|object| object.role() != ObjectRole::Cluster);
    objects.into_iter().filter_map(|object| Some((object.id(), live.find(object)?))).collect()
}

fn check_pause(cluster: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Result<(), Blocker> {
    if rendered.cluster.spec.paused {
        return Err(Blocker::Paused);
    }
    match &cluster.released {
        Some(release) if backend::of(release.facts.backend).is_paused(release, live) => Err(Blocker::PausedByBackend),
        _ => Ok(()),
    }
}

fn check_nothing_terminating(existing: &Existing<'_>) -> Result<(), Blocker> {
    match existing.iter().find(|(_, found)| found.is_terminating()) {
        Some((id, _)) => Err(Blocker::Terminating((*id).clone())),
        None => Ok(()),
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
