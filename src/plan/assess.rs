//! Where one cluster stands, from git, its record, and what is live.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::compare::{Finding, Rules, compare};
use super::fields::Owners;
use super::{Change, Hold, refusal};
use crate::backend::{self, Fleet, Member, Rendered};
use crate::diagnostic::Diagnostic;
use crate::model::record::{ClusterRecord, Records, State};
use crate::model::spec::Drift;
use crate::model::{CLUSTER_LABEL, Facts, Kind, Listing, Live, LiveObject, Object, ObjectId, Release, Selector};
use crate::yaml::Path;

/// Every kind that planning for the selected clusters looks at.
pub fn kinds_to_observe(fleet: &Fleet, records: &Records, selector: &Selector) -> BTreeSet<Kind> {
    let planner = Planner::new(fleet, records);
    let mut kinds = BTreeSet::new();
    for name in planner.selected(selector) {
        let rendered = fleet.get(name).and_then(|member| member.rendered.as_deref());
        kinds.extend(rendered.iter().flat_map(|rendered| &rendered.release.objects).map(Object::kind));
        kinds.extend(planner.record(name).iter().flat_map(|record| &record.owned).map(|owned| owned.kind()));
    }
    kinds
}

pub struct Planner<'a> {
    pub fleet: &'a Fleet,
    pub(super) records: &'a Records,
    /// The clusters whose records list each object.
    pub(super) owners: HashMap<&'a ObjectId, Vec<&'a str>>,
    /// Released clusters that no valid file describes.
    strays: Vec<(&'a str, &'a Facts)>,
}

pub struct Assessment<'a> {
    pub name: &'a str,
    pub member: Option<&'a Member>,
    pub record: Option<&'a ClusterRecord>,
    /// The last release, without kept objects that have since been deleted.
    pub released: Option<Release>,
    /// What git asks for beyond that, whether or not it may happen.
    pub change: Option<Change>,
    /// Some of the last release has not reached the server yet.
    pub is_unfinished: bool,
    pub hold: Option<Hold>,
    pub findings: Vec<Finding>,
    /// Secrets that could not be read, and so were not compared.
    pub unchecked: Vec<ObjectId>,
}

impl<'a> Planner<'a> {
    pub fn new(fleet: &'a Fleet, records: &'a Records) -> Self {
        let (mut owners, mut strays) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (name, record) in records.iter().filter_map(|(name, record)| Some((name.as_str(), record.as_ref().ok()?))) {
            record.owned.iter().for_each(|owned| owners.entry(&owned.id).or_default().push(name));
            strays.extend(record.release().filter(|_| fleet.get(name).is_none()).map(|release| (name, &release.facts)));
        }
        Self { fleet, records, owners, strays }
    }

    pub fn record(&self, name: &str) -> Option<&'a ClusterRecord> {
        self.records.get(name)?.as_deref().ok()
    }

    /// A record that this version cannot read must not be written over.
    pub fn can_record(&self, name: &str) -> bool {
        self.records.get(name).is_none_or(Result::is_ok)
    }

    /// Clusters in git or on record. One in git that is not selected is left out, never orphaned.
    pub fn selected(&self, selector: &Selector) -> BTreeSet<&'a str> {
        let was_selected = |name: &str| self.record(name).map(|record| selector.matches(&record.attributes));
        let in_git = self.fleet.members.iter().filter(|member| match (&member.rendered, was_selected(member.name())) {
            (None, Some(was)) => was,
            _ => member.is_selected(selector),
        });
        let gone = self
            .records
            .keys()
            .filter(|name| self.fleet.get(name).is_none() && was_selected(name).unwrap_or(selector.is_empty()));
        in_git.map(Member::name).chain(gone.map(String::as_str)).collect()
    }

    /// `record` is passed in so that a cluster can be assessed again right after it was written to.
    pub fn assess<'r>(&self, name: &'r str, record: Option<&'r ClusterRecord>, live: &Live) -> Assessment<'r>
    where
        'a: 'r,
    {
        let member = self.fleet.get(name);
        let released = record.and_then(ClusterRecord::release).map(|release| without_deleted(release, live));
        let mut it = Assessment {
            name,
            member,
            record,
            released,
            change: None,
            is_unfinished: false,
            hold: None,
            findings: Vec::new(),
            unchecked: Vec::new(),
        };
        if let Some(rendered) = it.rendered() {
            let change = Change::between(it.released.as_ref(), rendered);
            it.change = (Some(&change.release) != it.released.as_ref()).then_some(change);
        }
        it.hold = self.obstacle(&it, live);
        if !matches!(it.hold, Some(Hold::Unobservable(_) | Hold::Orphaned)) {
            it.compare(live);
        }
        if it.hold.is_none() {
            it.hold = it.judge_against_live(live).map(|refusal| Hold::Refused(vec![refusal]));
        }
        it
    }

    /// The checks, in the order in which they outrank each other.
    fn obstacle(&self, it: &Assessment<'_>, live: &Live) -> Option<Hold> {
        if let Some(Err(why)) = self.records.get(it.name) {
            return Some(Hold::Unobservable(why.clone()));
        }
        if it.member.is_none() && !it.record.is_some_and(|record| self.fleet.may_hide(&record.file)) {
            return Some(Hold::Orphaned);
        }
        let released = || it.released.iter().flat_map(|release| &release.objects);
        let desired = || it.rendered().into_iter().flat_map(|rendered| &rendered.release.objects);
        let definitions: Vec<&Object> = desired().filter(|object| object.id().is_crd()).collect();
        let created = || {
            released().filter(|object| {
                it.record.and_then(|record| record.owned(object.id())).is_some_and(|owned| owned.uid.is_some())
            })
        };
        if let Some(why) = created().chain(desired()).find_map(|object| unobservable(object, live, &definitions)) {
            return Some(Hold::Unobservable(why));
        }
        let mut anchors = created().filter(|object| object.id().is_anchor());
        if let Some(gone) = anchors.find(|anchor| live.find(anchor).is_none_or(LiveObject::is_terminating)) {
            return Some(Hold::Missing(gone.id().clone()));
        }
        let Some(rendered) = it.rendered() else {
            let error =
                it.member.and_then(|member| member.entry.diagnostics.iter().find(|diagnostic| diagnostic.is_error()));
            let unreadable = || format!("its file, {}, cannot be read", it.record.map_or("", |record| &record.file));
            return Some(Hold::Invalid(error.map_or_else(unreadable, Diagnostic::to_string)));
        };
        let refusals = if it.change.is_some() { self.refusals(it, rendered, live) } else { Vec::new() };
        let mut in_force = if refusals.is_empty() { desired().collect::<Vec<_>>() } else { released().collect() };
        in_force.sort_by_key(|object| !object.id().is_anchor());
        let existing = || in_force.iter().filter_map(|object| Some((object.id(), live.find(object)?)));
        if let Some((id, _)) = existing().find(|(id, found)| !id.is_namespace() && !self.is_ours(it, id, found)) {
            Some(Hold::Unmanaged(id.clone()))
        } else if rendered.cluster.spec.paused {
            Some(Hold::Paused)
        } else if it
            .released
            .as_ref()
            .is_some_and(|release| backend::of(release.facts.backend).is_paused(release, live))
        {
            Some(Hold::PausedByBackend)
        } else if !refusals.is_empty() {
            Some(Hold::Refused(refusals))
        } else {
            existing().find(|(_, found)| found.is_terminating()).map(|(id, _)| Hold::Terminating(id.clone()))
        }
    }

    /// A record must list it. After `clusterctl move` its UID is new, but its labels and managers are not.
    pub(super) fn is_ours(&self, it: &Assessment<'_>, id: &ObjectId, found: &LiveObject) -> bool {
        let others = self.owners.get(id).into_iter().flatten().filter_map(|name| self.record(name));
        let mut entries = it.record.into_iter().chain(others).filter_map(|record| record.owned(id)).peekable();
        entries.peek().is_some()
            && (entries.any(|owned| owned.uid.as_deref() == Some(found.uid()))
                || found.label(CLUSTER_LABEL) == Some(it.name)
                || Owners::of(found).include_varve())
    }

    fn refusals(&self, it: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Vec<Diagnostic> {
        // A first release that the server never took pins nothing, so its mistake can be corrected.
        let old = it.released.as_ref().filter(|release| backend::live_root(release, live).is_some());
        let is_adoptable = it.released.is_none() && backend::live_root(&rendered.release, live).is_some();
        if is_adoptable {
            return Vec::new();
        }
        let running = old.map(|old| backend::of(old.facts.backend).running(old, live)).unwrap_or_default();
        let mut found = refusal::refusals(old, rendered, &self.fleet.settings.config, &running);
        if old.is_none() {
            found.extend(refusal::probable_rename(rendered, self.strays.iter().copied()));
        }
        for (object, at) in rendered.release.objects.iter().zip(&rendered.places) {
            let other = self.owners.get(object.id()).into_iter().flatten().find(|name| **name != it.name);
            if let Some(other) = other.filter(|_| {
                object.label(CLUSTER_LABEL).is_some() || object.id().is_anchor() || object.id().holds_machines()
            }) {
                found.push(Diagnostic::error(at, format!("{} belongs to cluster `{other}`", object.id())));
            }
            let scope = object.scope();
            let mut before = old.into_iter().flat_map(Release::all_objects).filter(|before| before.id() == object.id());
            let was_autoscaled =
                object.id().holds_machines() && before.any(|before| before.manifest()["spec"]["replicas"].is_null());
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
        Some(Listing::NotInstalled) | None => {
            Some(format!("the management cluster does not serve {kind}; install its CRD"))
        }
    }
}

/// Once a person has deleted a kept pool, what was kept along with it can go too.
fn without_deleted(release: &Release, live: &Live) -> Release {
    let mut release = release.clone();
    release.kept.retain(|object| !live.is_listed(&object.kind()) || live.find(object).is_some());
    let running: BTreeSet<_> =
        release.kept.iter().filter(|object| object.id().holds_machines()).map(Object::scope).collect();
    release.kept.retain(|object| object.id().is_never_pruned() || running.contains(&object.scope()));
    release.facts.groups.retain(|scope, group| !group.kept || running.contains(scope));
    release
}

impl<'a> Assessment<'a> {
    pub fn rendered(&self) -> Option<&'a Rendered> {
        self.member?.rendered.as_deref()
    }

    /// From git, or while its file is broken, as it was last released.
    pub fn drift_policy(&self) -> Drift {
        let recorded = || Some(self.record?.released.as_ref()?.drift());
        self.rendered().map(|rendered| rendered.cluster.spec.drift.clone()).or_else(recorded).unwrap_or_default()
    }

    pub(super) fn is_applied(&self, object: &Object) -> bool {
        self.record
            .and_then(|record| record.owned(object.id())?.applied.as_ref())
            .is_some_and(|applied| *applied == object.digest())
    }

    /// Compares live with the last release, or for a cluster that varve never released, with git.
    fn compare(&mut self, live: &Live) {
        let in_git =
            self.rendered().map(|rendered| &rendered.release).filter(|_| matches!(self.hold, Some(Hold::Unmanaged(_))));
        let Some(release) = self.released.as_ref().or(in_git) else { return };
        let (backend, policy) = (backend::of(release.facts.backend), self.drift_policy());
        let (mut findings, mut unchecked, mut is_unfinished) = (Vec::new(), Vec::new(), false);
        for object in &release.objects {
            let (found, applied) = (live.find(object), self.is_applied(object));
            if object.id().is_secret() && !live.is_listed(&object.kind()) {
                unchecked.push(object.id().clone());
            } else if object.id().is_namespace() && found.is_some_and(|found| !Owners::of(found).include_varve()) {
                // Someone else's namespace is used as it is.
            } else if self.released.is_some() && !applied {
                is_unfinished = true;
            } else {
                let rules = Rules { backend, ignore: &policy.ignore, applied };
                findings.extend(
                    compare(object, found, &rules).into_iter().map(|finding| self.with_source(object, finding)),
                );
            }
        }
        if !is_unfinished {
            findings.extend(self.running_differences(release, live));
        }
        (self.findings, self.unchecked, self.is_unfinished) = (findings, unchecked, is_unfinished);
    }

    /// The line is given only while git still says what was released.
    fn with_source(&self, object: &Object, mut finding: Finding) -> Finding {
        let pointer = finding.path.pointer();
        finding.source = self.rendered().and_then(|rendered| {
            let current = rendered.release.objects.iter().find(|current| current.id() == object.id())?;
            let is_current = !finding.desired.is_null()
                && current.manifest().pointer(&pointer) == object.manifest().pointer(&pointer);
            rendered.line_behind(current, &finding.path).filter(|_| is_current && !pointer.is_empty()).cloned()
        });
        finding
    }

    fn running_differences(&self, release: &Release, live: &Live) -> Vec<Finding> {
        let (backend, facts) = (backend::of(release.facts.backend), &release.facts);
        let Some(root) = backend::root(release) else { return Vec::new() };
        let mut running = backend.running(release, live);
        // A cluster that is still rolling out is on its way, not drifted.
        if matches!(backend.health(release, live), backend::Health::Progressing(_)) {
            (running.talos, running.kubernetes) = (None, None);
        }
        let talos = facts.groups.values().find(|group| !group.kept).map(|group| &group.talos);
        let pairs = [
            ("talos", ["talos", "version"], json!(talos), json!(running.talos)),
            ("kubernetes", ["kubernetes", "version"], json!(facts.kubernetes), json!(running.kubernetes)),
            ("endpoint", ["network", "endpoint"], json!(facts.endpoint), json!(running.endpoint)),
        ];
        let ignored: Vec<Path> = Rules::ignored(&self.drift_policy().ignore, &root.id().kind).collect();
        let differing = pairs.into_iter().filter(|(.., wanted, is)| wanted != is && !wanted.is_null() && !is.is_null());
        let findings = differing.map(|(name, keys, wanted, running)| {
            let setting = self.rendered().and_then(|rendered| rendered.cluster.tree.dig(&keys));
            let source = setting.filter(|node| node.to_json() == wanted).map(|node| node.at().clone());
            Finding { source, ..Finding::new(root.id(), Path::of(&["running", name]), wanted, running, false) }
        });
        findings.filter(|finding| !ignored.iter().any(|path| finding.path.starts_with(path))).collect()
    }

    pub fn state(&self) -> State {
        match &self.hold {
            Some(Hold::Unobservable(_)) => State::Unknown,
            Some(Hold::Orphaned) => State::Orphaned,
            Some(Hold::Missing(_)) => State::Missing,
            Some(Hold::Unmanaged(_)) => State::Unmanaged,
            _ if !self.findings.is_empty() => State::Drifted,
            Some(Hold::Invalid(_) | Hold::SecretUnavailable { .. }) => State::Unknown,
            Some(Hold::Terminating(_) | Hold::SecretChanged { .. }) => State::Pending,
            _ if self.change.is_some() || self.is_unfinished => State::Pending,
            _ => State::InSync,
        }
    }
}
