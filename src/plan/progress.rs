//! How far a cluster's latest rollout has got, and which of its writes must wait their turn.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{Assessment, Blocker, Planner, Pruning, SYNCED, Wait};
use crate::backend::{self, Health, Rendered};
use crate::diagnostic::Diagnostic;
use crate::model::operation::Action;
use crate::model::record::condition;
use crate::model::rollout::{Rollout, Upgrade};
use crate::model::run::{Phase, Target};
use crate::model::spec::DriftAction;
use crate::model::{Effect, Facts, Impact, Live, Object, ObjectId, Release, Scope};

/// As long as the built-in health check gives a new machine.
const LONGEST_RESIZE: SignedDuration = SignedDuration::from_mins(20);

/// Writing it may set machines moving, as writing a template does not.
fn moves_machines(object: &Object) -> bool {
    object.id().configures_machines() && !object.id().is_template()
}

/// A pool that grows or shrinks during the soak is not ill, unless a machine takes too long or was there before.
fn is_harmless_resize(health: Option<&Health>, rollout: &Rollout, now: Timestamp) -> bool {
    let (Some(Health::Resizing { since, .. }), Some(healthy_since)) = (health, rollout.healthy_since) else {
        return false;
    };
    since.is_none_or(|since| since >= healthy_since && now.duration_since(since) < LONGEST_RESIZE)
}

impl Assessment<'_> {
    /// Its rollout, while that holds a slot.
    pub fn in_flight(&self) -> Option<&Rollout> {
        self.rollout.as_ref().filter(|rollout| rollout.finished.is_none())
    }

    pub(super) fn upgrade(&self) -> Option<&Upgrade> {
        self.rollout.as_ref()?.upgrade.as_ref()
    }

    pub(super) fn health(&self, live: &Live) -> Option<Health> {
        let release = self.released.as_ref()?;
        let backend = backend::of(release.facts.backend);
        let is_unconfirmed =
            |object: &&Object| self.in_flight().is_some_and(|rollout| rollout.unconfirmed.contains(object.id()));
        let confirmations = release
            .objects
            .iter()
            .filter(is_unconfirmed)
            .filter_map(|object| Some(backend.confirmer()?.confirmation(object, live)));
        Some(confirmations.fold(backend.health(release, live), Health::or_worse))
    }

    /// Those of its rollout's unconfirmed objects that the back end still has to confirm.
    fn still_unconfirmed(&self, live: &Live) -> BTreeSet<ObjectId> {
        let Some((rollout, release)) = self.in_flight().zip(self.released.as_ref()) else { return BTreeSet::new() };
        let is_confirmed = |object: &Object| {
            self.is_applied(object)
                && self.due.iter().all(|(id, _)| id != object.id())
                && backend::of(release.facts.backend)
                    .confirmer()
                    .is_none_or(|confirmer| confirmer.confirmation(object, live) == Health::Healthy)
        };
        let awaited = release.objects.iter().filter(|object| rollout.unconfirmed.contains(object.id()));
        awaited.filter(|object| !is_confirmed(object)).map(|object| object.id().clone()).collect()
    }

    /// The objects of `release` that are about to be written, and that its back end will have to confirm.
    pub(super) fn to_confirm(&self, release: &Release, live: &Live) -> BTreeSet<ObjectId> {
        let Some(confirmer) = backend::of(release.facts.backend).confirmer() else { return BTreeSet::new() };
        let is_written =
            |object: &&Object| !self.is_applied(object) || self.due.iter().any(|(id, _)| id == object.id());
        let written = release.objects.iter().filter(is_written);
        written
            .filter(|object| confirmer.needs_confirmation(object, release, live))
            .map(|object| object.id().clone())
            .collect()
    }

    /// What the last release still asks of machines: writes that were not made, healing, and pools to delete.
    pub(super) fn find_due(&self, live: &Live) -> Vec<(ObjectId, Vec<Effect>)> {
        let (Some(release), Some(record)) = (&self.released, self.record) else { return Vec::new() };
        let is_drifted = |object: &Object| self.findings.iter().any(|it| it.healable && it.object == *object.id());
        let is_due = |object: &&Object| {
            (self.is_unfinished && !self.is_applied(object))
                || (is_drifted(object) && self.drift_policy().action == DriftAction::Heal)
        };
        let writes = release.objects.iter().filter(|object| moves_machines(object)).filter(is_due);
        let writes =
            writes.map(|object| (object.id(), self.effects_on_live(release, live, |it| it.id() == object.id())));
        let going = Pruning::candidates(record).filter(|owned| owned.id.holds_machines());
        let going = going.filter(|owned| live.get(&owned.kind(), &owned.id).is_some());
        let removal = || vec![Effect { scope: Scope::Cluster, impact: Impact::Remove, machines: None }];
        let all = writes.chain(going.map(|owned| (&owned.id, removal())));
        all.filter(|(_, effects)| !effects.is_empty()).map(|(id, effects)| (id.clone(), effects)).collect()
    }
}

impl<'a> Planner<'a> {
    /// The run of an upgrade's steps, once its operation is on record.
    fn upgrade_run(&self, name: &str, upgrade: &Upgrade) -> Option<&'a Target> {
        self.stored.operations.get(&upgrade.operation)?.as_ref().ok()?.targets.get(name)
    }

    /// The recorded rollout, with the versions that its finished steps have brought.
    pub(super) fn recorded_rollout(&self, name: &str, mut rollout: Rollout) -> Rollout {
        if let Some(upgrade) = &mut rollout.upgrade {
            let runs = self.upgrade_run(name, upgrade).map_or(&[][..], |target| &target.steps);
            for (step, _) in upgrade.steps.iter().zip(runs).filter(|(_, run)| run.state == Phase::Succeeded) {
                upgrade.from.kubernetes = step.with.kubernetes.clone().unwrap_or(upgrade.from.kubernetes.clone());
                for group in upgrade.from.groups.values_mut() {
                    group.talos = step.with.talos.clone().unwrap_or(group.talos.clone());
                }
            }
        }
        rollout
    }

    /// A step that failed may have upgraded some nodes, so going back from it is an upgrade too.
    pub(super) fn with_attempts(
        &self,
        it: &Assessment<'_>,
        from: &Facts,
        rendered: &Rendered,
    ) -> (Facts, Option<Diagnostic>) {
        let (mut running, mut doubt, spec) = (from.clone(), None, &rendered.cluster.spec);
        let runs =
            it.upgrade().and_then(|upgrade| Some(upgrade.steps.iter().zip(&self.upgrade_run(it.name, upgrade)?.steps)));
        let attempts = runs
            .into_iter()
            .flatten()
            .filter(|(_, run)| run.state != Phase::Succeeded && (run.started.is_some() || run.retries > 0));
        for (step, _) in attempts {
            for group in running.groups.values_mut().filter(|group| group.talos == spec.talos.version) {
                group.talos = step.with.talos.clone().unwrap_or(group.talos.clone());
            }
            if let Some(tried) = step.with.kubernetes.as_ref().filter(|_| from.kubernetes == spec.kubernetes.version) {
                running.kubernetes = tried.clone();
                doubt = (tried.minor > from.kubernetes.minor).then(|| {
                    let at = rendered.cluster.tree.nearest(&["kubernetes", "version"]).at();
                    Diagnostic::warning(
                        at,
                        format!("some nodes may run Kubernetes {tried} already, and it cannot go back a minor version"),
                    )
                    .help("if the control plane never ran it, `varve approve` the way back")
                });
            }
        }
        (running, doubt)
    }

    /// What is left of the upgrade's steps, and whether they are stuck.
    fn unfinished_steps(&self, it: &Assessment<'_>) -> Option<(String, bool)> {
        let upgrade = it.upgrade().filter(|upgrade| !upgrade.steps.is_empty())?;
        let id = &upgrade.operation;
        match self.upgrade_run(it.name, upgrade) {
            None => Some((format!("operation {id} is about to start"), false)),
            Some(target) if target.state == Phase::Succeeded => None,
            Some(Target { state: Phase::Pending | Phase::Running, message, .. }) => {
                Some((format!("operation {id}: {message}"), false))
            }
            Some(Target { state, message, .. }) => {
                Some((format!("operation {id} is {state}: {message}; see `varve op retry`"), true))
            }
        }
    }

    /// Frees the slot once all is written and healthy.
    pub(super) fn observe_rollout(&self, it: &mut Assessment<'_>, live: &Live) {
        if it.rollout.is_none() {
            return;
        }
        let (steps, health) = (self.unfinished_steps(it), it.health(live));
        let synced = it.record.and_then(|record| condition(&record.conditions, SYNCED));
        let rejection = synced.filter(|synced| synced.reason == "ApplyFailed" && it.is_unfinished);
        let is_seen = !matches!(it.blocker, Some(Blocker::Unobservable(_)));
        let is_written = is_seen && !it.is_unfinished && it.due.is_empty() && steps.is_none();
        let is_done = is_written && health == Some(Health::Healthy);
        let unconfirmed = it.still_unconfirmed(live);
        let Some(rollout) = &mut it.rollout else { return };
        rollout.unconfirmed = unconfirmed;
        if is_done || matches!(it.blocker, Some(Blocker::Destroyed(_))) {
            rollout.finished.get_or_insert(self.now);
            rollout.healthy_since.get_or_insert(self.now);
            (rollout.upgrade, rollout.failure) = (None, None);
            return;
        }
        if is_written && is_harmless_resize(health.as_ref(), rollout, self.now) {
            return;
        }
        rollout.healthy_since = None;
        rollout.failure = (steps.filter(|(_, is_stuck)| *is_stuck).map(|(why, _)| why))
            .or(rejection.map(|synced| synced.message.clone()))
            .or(matches!(health, Some(Health::Failed(_))).then(|| "its back end reports a failure".into()));
    }

    /// The objects of `release` that the upgrade's order holds back, and what the upgrade is waiting for.
    pub(super) fn staged(&self, it: &Assessment<'_>, release: &Release, live: &Live) -> (Vec<ObjectId>, Option<Wait>) {
        let Some(upgrade) = it.upgrade() else { return Default::default() };
        let unwritten = |wanted: &dyn Fn(&Object) -> bool| -> Vec<ObjectId> {
            let objects = release.objects.iter().filter(|it| moves_machines(it) && wanted(it));
            objects.filter(|object| !it.is_applied(object)).map(|object| object.id().clone()).collect()
        };
        let steps = self.unfinished_steps(it).map(|(why, _)| why);
        let backs_up = upgrade.steps.first().is_some_and(|step| step.action == Action::EtcdBackup);
        if backs_up && self.upgrade_run(it.name, upgrade).is_none_or(|target| target.current() == Some(0)) {
            return (unwritten(&|_| true), steps.map(Wait::Backup));
        }
        for (index, scope) in upgrade.stages.iter().enumerate() {
            let is_healthy = backend::of(release.facts.backend).health(&release.part(scope), live) == Health::Healthy;
            if !is_healthy || !unwritten(&|object| object.scope() == *scope).is_empty() {
                let later = unwritten(&|object| upgrade.stages[index + 1..].contains(&object.scope()));
                let wait = (!later.is_empty()).then(|| Wait::Stage(scope.clone()));
                return (later, wait);
            }
        }
        (Vec::new(), steps.map(Wait::Upgrade))
    }
}
