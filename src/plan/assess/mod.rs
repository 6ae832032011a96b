//! Where one cluster stands, from git, its record, and what is live.

pub mod blocker;
pub mod cause;
pub mod change;
pub mod checks;
pub mod live_impact;
pub mod pending;
pub mod providers;
pub mod refusal;
pub mod secrets;

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use crate::backend::{self, Health, Member, Rendered, Seen};
use crate::model::record::ClusterRecord;
use crate::model::rollout::{Approval, Rollout, Upgrade, Wave};
use crate::model::spec::{Drift, Spec};
use crate::model::{Attributes, Cause, Effect, Live, Object, ObjectId, ObjectRole, Release};
use crate::plan::drift::fields::Owners;
use crate::plan::drift::{Finding, Rules, compare};
use crate::plan::{Blocker, Change, Planner};
use crate::yaml::Path;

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
    pub blocker: Option<Blocker>,
    pub findings: Vec<Finding>,
    /// Secrets that could not be read, and so were not compared.
    pub unchecked: Vec<ObjectId>,
    /// This pass acts on it. Others are assessed only for the slots and waves that they hold.
    pub is_selected: bool,
    pub attributes: &'a Attributes,
    pub wave: &'a Wave,
    /// Why part of it cannot be compared.
    pub unseen: Option<String>,
    pub causes: Vec<Cause>,
    /// The keys of the edits behind `change`.
    pub edits: BTreeSet<String>,
    /// Objects of the last release whose writing or deletion affects machines.
    pub pending: Vec<(ObjectId, Vec<Effect>)>,
    /// Its latest rollout, as it stands before this pass starts anything.
    pub rollout: Option<Rollout>,
    /// A provider that it needs and that is not ready. Nothing is done to it meanwhile.
    pub unready_provider: Option<String>,
}

impl<'a> Planner<'a> {
    /// `record` is passed in so that a cluster can be assessed again right after it was written to.
    pub fn assess<'r>(&self, name: &'r str, record: Option<&'r ClusterRecord>, live: &Live) -> Assessment<'r>
    where
        'a: 'r,
    {
        let mut cluster = self.against_git(name, record, live);
        cluster.blocker = self.find_blocker(&cluster, live);
        if cluster.blocker.as_ref().is_none_or(Blocker::allows_comparing) {
            cluster.compare(live, self.now);
            cluster.pending = cluster.find_pending(live);
            let unseen = |release: &Release| backend::of(release.facts.backend).unseen(release, live);
            cluster.unseen = cluster.released.as_ref().and_then(unseen);
        }
        let was_upgrading = cluster.upgrade().is_some();
        cluster.rollout = self.observed_rollout(&cluster, live);
        // The end of an upgrade may end a refusal of the next.
        if was_upgrading && cluster.upgrade().is_none() {
            cluster.blocker = self.find_blocker(&cluster, live);
        }
        if cluster.blocker.is_none() {
            cluster.blocker = cluster.judge_against_live(live).map(|refusal| Blocker::Refused(vec![refusal]));
        }
        cluster
    }

    /// What git asks for beyond the last release, and because of which lines.
    fn against_git<'r>(&self, name: &'r str, record: Option<&'r ClusterRecord>, live: &Live) -> Assessment<'r>
    where
        'a: 'r,
    {
        static NO_ATTRIBUTES: Attributes = Attributes::new();
        let member = self.fleet.get(name);
        let rendered = member.and_then(|member| member.rendered.as_deref());
        // While its file is broken, it stays in the wave that is on record.
        let attributes = match (member, record) {
            (Some(member), _) if rendered.is_some() || record.is_none() => &member.entry.attributes,
            (_, Some(record)) => &record.attributes,
            (_, None) => &NO_ATTRIBUTES,
        };
        let released = record.and_then(ClusterRecord::release).map(|release| without_deleted(release, live));
        let change = rendered.map(|rendered| Change::between(released.as_ref(), rendered));
        let change = change.filter(|change| Some(&change.release) != released.as_ref());
        let (causes, edits) = match (record.and_then(|record| record.released.as_ref()), rendered) {
            (Some(old), Some(rendered)) if change.is_some() => cause::since_release(old, rendered),
            _ => Default::default(),
        };
        Assessment {
            name,
            member,
            record,
            released,
            change,
            causes,
            edits,
            attributes,
            wave: self.fleet.settings.config.rollout.wave_of(attributes).1,
            rollout: record
                .and_then(|record| record.rollout.clone())
                .map(|rollout| self.recorded_rollout(name, rollout)),
            is_selected: true,
            is_unfinished: false,
            blocker: None,
            findings: Vec::new(),
            unchecked: Vec::new(),
            unseen: None,
            pending: Vec::new(),
            unready_provider: None,
        }
    }
}

/// Once a person has deleted a kept pool, what was kept along with it can go too.
fn without_deleted(release: &Release, live: &Live) -> Release {
    let mut release = release.clone();
    release.kept.retain(|object| !live.is_listed(&object.kind()) || live.find(object).is_some());
    let running: BTreeSet<_> =
        release.kept.iter().filter(|object| object.role() == ObjectRole::Machines).map(Object::scope).collect();
    release.kept.retain(|object| {
        let is_kept_for_itself =
            object.role().is_never_pruned() || object.role() == ObjectRole::Extra || object.declared_as().is_some();
        is_kept_for_itself || running.contains(&object.scope())
    });
    release.facts.groups.retain(|scope, group| !group.kept || running.contains(scope));
    release
}

impl<'a> Assessment<'a> {
    pub fn rendered(&self) -> Option<&'a Rendered> {
        self.member?.rendered.as_deref()
    }

    /// From git, or else as it was last released.
    pub fn spec(&self) -> Option<Cow<'a, Spec>> {
        let recorded = || Spec::deserialize(&*self.record?.released.as_ref()?.spec).ok().map(Cow::Owned);
        self.rendered().map(|rendered| Cow::Borrowed(&rendered.cluster.spec)).or_else(recorded)
    }

    /// From git, or while its file is broken, as it was last released.
    pub fn drift_policy(&self) -> Drift {
        let recorded = || Some(self.record?.released.as_ref()?.drift());
        self.rendered().map(|rendered| rendered.cluster.spec.drift.clone()).or_else(recorded).unwrap_or_default()
    }

    pub fn is_applied(&self, object: &Object) -> bool {
        self.record
            .and_then(|record| record.owned(object.id())?.applied.as_ref())
            .is_some_and(|applied| *applied == object.digest())
    }

    /// Compares live with the last release, or for a cluster that varve never released, with git.
    fn compare(&mut self, live: &Live, now: jiff::Timestamp) {
        let in_git = self
            .rendered()
            .map(|rendered| &rendered.release)
            .filter(|_| matches!(self.blocker, Some(Blocker::Unmanaged(_))));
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
                for mut finding in compare(object, found, &rules) {
                    let is_version = finding.path.keys() == crate::plan::assess::live_impact::VERSION;
                    finding.healable &= !(is_version && found.is_some_and(|found| self.is_ahead_of_git(object, found)));
                    findings.push(self.with_source(object, finding));
                }
            }
        }
        if !is_unfinished {
            findings.extend(self.running_differences(release, live));
        }
        for mismatch in backend.mismatches(&Seen { release, live, record: self.record, now }) {
            if !Rules::ignored(&policy.ignore, &mismatch.object.kind).any(|path| mismatch.path.starts_with(&path)) {
                findings.push(Finding::new(&mismatch.object, mismatch.path, mismatch.desired, mismatch.live, false));
            }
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
        let is_on_its_way =
            || matches!(backend.health(release, live), Health::Progressing(_) | Health::Resizing { .. });
        if self.upgrade().is_some() || is_on_its_way() {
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

    /// Its rollout, while that holds a slot.
    pub fn in_flight(&self) -> Option<&Rollout> {
        self.rollout.as_ref().filter(|rollout| rollout.is_in_flight())
    }

    pub fn upgrade(&self) -> Option<&Upgrade> {
        self.rollout.as_ref()?.upgrade.as_ref()
    }

    pub fn next_serial(&self) -> u32 {
        self.rollout.as_ref().map_or(1, |rollout| rollout.serial.wrapping_add(1))
    }

    pub fn approval_of(&self, digest: &str) -> Option<&'a Approval> {
        self.record?.approval().filter(|approval| approval.plan == digest)
    }

    /// Git asks for an older Kubernetes than was released. Though that is refused, it means "stop".
    pub fn is_upgrade_withdrawn(&self) -> bool {
        let versions = self.rendered().zip(self.released.as_ref());
        matches!(self.blocker, Some(Blocker::Refused(_)))
            && versions.is_some_and(|(new, old)| new.release.facts.kubernetes.minor < old.facts.kubernetes.minor)
    }

    pub fn released_and_desired(&self) -> impl Iterator<Item = &Object> {
        let releases = self.released.iter().chain(self.rendered().map(|rendered| &rendered.release));
        releases.flat_map(|release| &release.objects)
    }
}
