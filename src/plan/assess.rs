//! Where one cluster stands, from git, its record, and what is live.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::compare::{Finding, Rules, compare};
use super::fields::Owners;
use super::{Blocker, Change, Planner, Wait, cause};
use crate::backend::{self, Health, Member, Rendered, Seen};
use crate::model::record::{ClusterRecord, State};
use crate::model::rollout::{Plan, Rollout, Wave};
use crate::model::spec::{Drift, Spec};
use crate::model::{Attributes, Cause, Effect, Live, Object, ObjectId, Release};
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
    pub(super) attributes: &'a Attributes,
    pub wave: &'a Wave,
    /// Why part of it cannot be compared.
    pub(super) unseen: Option<String>,
    pub(super) causes: Vec<Cause>,
    /// The keys of the edits behind `change`.
    pub(super) edits: BTreeSet<String>,
    /// Objects of the last release whose writing or deletion affects machines.
    pub(super) due: Vec<(ObjectId, Vec<Effect>)>,
    pub rollout: Option<Rollout>,
    /// The rest is set by scheduling. This is `change`, or the part of it that need not wait.
    pub releasing: Option<Change>,
    pub wait: Option<Wait>,
    pub plan: Option<Plan>,
    /// A provider that it needs and that is not ready. Nothing is done to it meanwhile.
    pub unready_provider: Option<String>,
    /// Objects that must not be written or deleted yet.
    pub deferred: BTreeSet<ObjectId>,
}

impl<'a> Planner<'a> {
    /// `record` is passed in so that a cluster can be assessed again right after it was written to.
    pub fn assess<'r>(&self, name: &'r str, record: Option<&'r ClusterRecord>, live: &Live) -> Assessment<'r>
    where
        'a: 'r,
    {
        let member = self.fleet.get(name);
        let released = record.and_then(ClusterRecord::release).map(|release| without_deleted(release, live));
        static NONE: Attributes = Attributes::new();
        let in_git = member.filter(|member| member.rendered.is_some() || record.is_none());
        let attributes = in_git.map(|it| &it.entry.attributes).or(record.map(|it| &it.attributes)).unwrap_or(&NONE);
        let mut it = Assessment {
            name,
            is_selected: true,
            attributes,
            wave: self.fleet.settings.config.rollout.wave_of(attributes).1,
            unseen: None,
            causes: Vec::new(),
            edits: BTreeSet::new(),
            due: Vec::new(),
            rollout: record.and_then(|it| it.rollout.clone()).map(|rollout| self.recorded_rollout(name, rollout)),
            releasing: None,
            wait: None,
            plan: None,
            deferred: BTreeSet::new(),
            unready_provider: None,

            member,
            record,
            released,
            change: None,
            is_unfinished: false,
            blocker: None,
            findings: Vec::new(),
            unchecked: Vec::new(),
        };
        if let Some(rendered) = it.rendered() {
            let change = Change::between(it.released.as_ref(), rendered);
            it.change = (Some(&change.release) != it.released.as_ref()).then_some(change);
            if let Some(old) = record.and_then(|record| record.released.as_ref()).filter(|_| it.change.is_some()) {
                (it.causes, it.edits) = cause::since_release(old, rendered);
            }
        }
        it.blocker = self.obstacle(&it, live);
        if !matches!(
            it.blocker,
            Some(Blocker::Unobservable(_) | Blocker::Orphaned | Blocker::Destroying(_) | Blocker::Destroyed(_))
        ) {
            it.compare(live, self.now);
            it.due = it.find_due(live);
            it.unseen =
                it.released.as_ref().and_then(|release| backend::of(release.facts.backend).unseen(release, live));
        }
        let was_upgrading = it.upgrade().is_some();
        self.observe_rollout(&mut it, live);
        if was_upgrading && it.upgrade().is_none() {
            it.blocker = self.obstacle(&it, live);
        }
        if let Some(Blocker::Missing(gone)) = &it.blocker {
            it.plan = Some(it.recreation(gone));
        }
        if it.blocker.is_none() {
            it.blocker = it.judge_against_live(live).map(|refusal| Blocker::Refused(vec![refusal]));
        }
        it
    }
}

/// Once a person has deleted a kept pool, what was kept along with it can go too.
fn without_deleted(release: &Release, live: &Live) -> Release {
    let mut release = release.clone();
    release.kept.retain(|object| !live.is_listed(&object.kind()) || live.find(object).is_some());
    let running: BTreeSet<_> =
        release.kept.iter().filter(|object| object.id().holds_machines()).map(Object::scope).collect();
    release.kept.retain(|object| {
        object.id().is_never_pruned() || object.declared_as().is_some() || running.contains(&object.scope())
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

    pub(super) fn is_applied(&self, object: &Object) -> bool {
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
                    let is_version = finding.path.keys() == super::reality::VERSION;
                    finding.healable &= !(is_version && found.is_some_and(|found| self.is_ahead_of_git(object, found)));
                    findings.push(self.with_source(object, finding));
                }
            }
        }
        if !is_unfinished {
            findings.extend(self.running_differences(release, live));
        }
        for it in backend.mismatches(&Seen { release, live, record: self.record, now }) {
            let is_ignored = Rules::ignored(&policy.ignore, &it.object.kind).any(|path| it.path.starts_with(&path));
            findings.extend((!is_ignored).then(|| Finding::new(&it.object, it.path, it.desired, it.live, false)));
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

    pub fn state(&self) -> State {
        match &self.blocker {
            Some(Blocker::Unobservable(_)) => State::Unknown,
            Some(Blocker::Orphaned) => State::Orphaned,
            Some(Blocker::Destroying(_)) => State::Pending,
            Some(Blocker::Destroyed(_)) => State::Destroyed,
            Some(Blocker::Missing(_)) => State::Missing,
            Some(Blocker::Unmanaged(_)) => State::Unmanaged,
            _ if !self.findings.is_empty() => State::Drifted,
            Some(Blocker::Invalid(_) | Blocker::SecretUnavailable { .. }) => State::Unknown,
            Some(Blocker::Terminating(_) | Blocker::SecretChanged { .. }) => State::Pending,
            _ if self.change.is_some() || self.is_unfinished || self.wait.is_some() => State::Pending,
            _ if self.unseen.is_some() => State::Unknown,
            _ => State::InSync,
        }
    }
}
