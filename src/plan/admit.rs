//! Whether one cluster's change, or its healing, starts now.

use std::collections::BTreeSet;

use super::board::{Candidate, Scheduler, closed};
use super::{Assessment, Blocker, Change, Planner, Wait};
use crate::backend::{self, Rendered, Seen, UpgradePlan};
use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::operation::{Action, Step, worst_impact};
use crate::model::rollout::{Approval, Plan, Rollout, Upgrade};
use crate::model::spec::BackendKind;
use crate::model::{Effect, Facts, Impact, Live, Object, ObjectId, Release, Scope, addon, digest};

fn same_talos(old: &Facts, new: &Facts) -> bool {
    new.groups.iter().all(|(scope, group)| {
        let unnamed = || old.groups.values().next().filter(|_| new.backend == BackendKind::Seam);
        old.groups.get(scope).or_else(unnamed).is_none_or(|old| old.talos == group.talos)
    })
}

/// How to get from `running` to what is rendered, if git has changed a version since `released`.
pub(super) fn route(running: &Facts, released: &Facts, rendered: &Rendered, config: &Config) -> Option<UpgradePlan> {
    let (new, spec) = (&rendered.release.facts, &rendered.cluster.spec);
    if released.kubernetes == new.kubernetes && same_talos(released, new) {
        return None;
    }
    let backend = backend::of(new.backend);
    let mut route = backend.route(running, released, rendered, config);
    let backup = Step { action: Action::EtcdBackup, with: Default::default() };
    if !(route.steps.is_empty() && route.stages.is_empty())
        && spec.backups.is_some()
        && backend.accept(&backup, spec).is_ok()
    {
        route.steps.insert(0, backup);
    }
    Some(route)
}

impl<'a> Assessment<'a> {
    pub(super) fn approval_of(&self, digest: &str) -> Option<&'a Approval> {
        self.record?.approval().filter(|approval| approval.plan == digest)
    }

    /// Its approval's digest, once that plan has started or has left git.
    pub(super) fn spent_approval(&self) -> Option<String> {
        let approval = self.record?.approval()?;
        let is_spent = match (&self.plan, &self.blocker) {
            (Some(plan), _) => plan.digest != approval.plan,
            (None, None) => self.change.is_none() || self.wait.is_none(),
            (None, Some(blocker)) => self.change.is_none() && *blocker == Blocker::Paused,
        };
        is_spent.then(|| digest(approval, 16))
    }

    /// Git asks for an older Kubernetes than was released. Though that is refused, it means "stop".
    pub(super) fn is_upgrade_withdrawn(&self) -> bool {
        let versions = self.rendered().zip(self.released.as_ref());
        matches!(self.blocker, Some(Blocker::Refused(_)))
            && versions.is_some_and(|(new, old)| new.release.facts.kubernetes.minor < old.facts.kubernetes.minor)
    }

    fn next_serial(&self) -> u32 {
        self.rollout.as_ref().map_or(1, |rollout| rollout.serial.wrapping_add(1))
    }

    /// What some of its machines may still run. A live version counts only where git changes that version, so
    /// that one which drifted is not "upgraded" back by an unrelated commit.
    fn running_facts(&self, new: &Facts, live: &Live) -> Option<Facts> {
        let released = self.released.as_ref()?;
        let mut facts = self.upgrade().map_or(&released.facts, |upgrade| &upgrade.from).clone();
        let running = backend::of(facts.backend).running(released, live);
        if let Some(talos) = running.talos.filter(|_| !same_talos(&released.facts, new)) {
            facts.groups.values_mut().for_each(|group| group.talos = talos.clone());
        }
        Some(facts)
    }
}

impl<'a> Planner<'a> {
    /// Decides what this pass may write to the cluster. `busy` is an operation that is at work on it.
    pub(super) fn admit(
        &self,
        it: &mut Assessment<'a>,
        board: &mut Scheduler<'a>,
        busy: Option<&str>,
        contested: &BTreeSet<ObjectId>,
        live: &Live,
    ) {
        let Some(rendered) = it.rendered().filter(|_| it.blocker.as_ref().is_none_or(Blocker::allows_healing)) else {
            return;
        };
        if it.blocker.is_none() {
            match self.admit_change(it, rendered, board, busy, live) {
                Ok(()) => it.releasing = it.change.clone(),
                Err(wait) => (it.wait, it.releasing) = (Some(wait), ahead_of_the_gates(it, rendered, contested, live)),
            }
        }
        let has_new_slot =
            it.rollout.as_ref().map(|it| it.serial) != it.record.and_then(|it| Some(it.rollout.as_ref()?.serial));
        if !has_new_slot {
            self.admit_due(it, rendered, board, busy, contested, live);
        }
        if let Some(release) = it.releasing.as_ref().map(|change| &change.release).or(it.released.as_ref()) {
            let unconfirmed = it.to_confirm(release, live);
            if let Some(rollout) = it.rollout.as_mut().filter(|rollout| rollout.finished.is_none()) {
                rollout.unconfirmed.extend(unconfirmed);
            }
            let (held, wait) = self.staged(it, release, live);
            it.deferred.extend(held);
            it.wait = it.wait.take().or(wait);
            let seen = Seen { release, live, record: it.record, now: self.now };
            if let Some((mut held, what)) =
                backend::of(release.facts.backend).setup().and_then(|setup| setup.awaited(&seen))
            {
                let is_there = |object: &Object| it.is_applied(object) && live.find(object).is_some();
                held.retain(|id| release.objects.iter().any(|object| object.id() == id && !is_there(object)));
                it.wait = it.wait.take().or((!held.is_empty()).then_some(Wait::Awaited(what)));
                it.deferred.extend(held);
            }
        }
    }

    /// The upgrade that the change leaves in force, and the doubts about a new one.
    fn upgrade_for(&self, it: &Assessment<'_>, rendered: &Rendered, live: &Live) -> (Option<Upgrade>, Vec<Diagnostic>) {
        let new = &rendered.release.facts;
        let routed = it.running_facts(new, live).zip(it.released.as_ref()).and_then(|(from, released)| {
            let (running, doubt) = self.with_attempts(it, &from, rendered);
            let mut route = route(&running, &released.facts, rendered, &self.fleet.settings.config)?;
            route.warnings.extend(doubt);
            Some((route, from))
        });
        let (mut upgrade, warnings) = match routed {
            None => (it.upgrade().cloned(), Vec::new()),
            Some((UpgradePlan { mut stages, steps, warnings }, from)) => {
                stages.extend(it.upgrade().into_iter().flat_map(|upgrade| upgrade.stages.clone()));
                let key =
                    digest(&(it.next_serial(), &steps, it.record.and_then(|it| Some(it.released.as_ref()?.time))), 8);
                let operation = if steps.is_empty() { String::new() } else { format!("upgrade.{}.{key}", it.name) };
                (Some(Upgrade { from, stages, steps, operation }), warnings)
            }
        };
        // A new pool's kubelets must not get ahead of the control plane either.
        if let Some(upgrade) = upgrade.as_mut().filter(|upgrade| !upgrade.stages.is_empty()) {
            let mut seen = BTreeSet::new();
            upgrade.stages.extend(new.groups.keys().filter(|scope| !upgrade.from.groups.contains_key(scope)).cloned());
            upgrade.stages.retain(|scope| {
                (*scope == Scope::Cluster || new.groups.contains_key(scope)) && seen.insert(scope.clone())
            });
            upgrade.stages.sort_by_key(|scope| *scope != Scope::ControlPlane);
        }
        (upgrade.filter(|upgrade| !(upgrade.stages.is_empty() && upgrade.steps.is_empty())), warnings)
    }

    fn admit_change(
        &self,
        it: &mut Assessment<'a>,
        rendered: &'a Rendered,
        board: &mut Scheduler<'a>,
        busy: Option<&str>,
        live: &Live,
    ) -> Result<(), Wait> {
        let (Some(change), Some(old)) = (&it.change, it.record.and_then(|record| record.released.as_ref())) else {
            return Ok(());
        };
        let (upgrade, warnings) = self.upgrade_for(it, rendered, live);
        let is_rerouted = upgrade.as_ref().map(|it| &it.operation) != it.upgrade().map(|it| &it.operation);
        let new_steps = upgrade.as_ref().filter(|_| is_rerouted).map_or(&[][..], |upgrade| &upgrade.steps);
        let impact = Effect::total(&change.effects).0.max(worst_impact(new_steps));
        if let Some(id) = busy.filter(|_| impact > Impact::None || is_rerouted) {
            return Err(Wait::Operation(id.into()));
        } else if impact == Impact::None {
            it.rollout.iter_mut().filter(|it| it.finished.is_none()).for_each(|it| it.upgrade = upgrade.clone());
            return Ok(());
        }
        let losses = backend::of(old.release.facts.backend).losses(rendered, live);
        let (before, after) = (old.release.digest(), change.release.digest());
        let plan = Plan {
            digest: digest(&(it.next_serial(), &before, &after, &change.effects, new_steps), 16),
            summary: format!("change {} objects", change.objects.len()),
            needs_approval: it.wave.approval || !warnings.is_empty() || !losses.is_empty(),
            effects: change.effects.clone(),
            causes: it.causes.clone(),
            warnings: warnings.iter().chain(&losses).chain(&change.warnings).map(Diagnostic::to_string).collect(),
        };
        // Taking back a rollout that has not finished is a repair, and earlier waves have nothing to prove about it.
        let (is_revert, none) = (it.in_flight().is_some_and(|rollout| rollout.undo == after), BTreeSet::new());
        let approval = it.approval_of(&plan.digest);
        let unapproved = warnings.first().map(|doubt| Wait::Executor(doubt.to_string()));
        let request = Candidate {
            maintenance: &rendered.cluster.spec.maintenance,
            impact,
            edits: if is_revert { &none } else { &it.edits },
            approval,
            unapproved: unapproved.or(plan.needs_approval.then(|| Wait::Approval(it.name.into()))),
            needs_slot: true,
        };
        board.admit(it.seat(), request).inspect_err(|_| it.plan = Some(plan))?;
        it.rollout = Some(Rollout { undo: before, upgrade, ..self.new_rollout(it, board, it.edits.clone(), approval) });
        Ok(())
    }

    fn new_rollout(
        &self,
        it: &Assessment<'a>,
        board: &Scheduler<'a>,
        mut edits: BTreeSet<String>,
        approval: Option<&Approval>,
    ) -> Rollout {
        // Later waves may still be waiting for the edits of the last one to soak.
        let unsoaked = it.rollout.iter().filter(|last| board.after_finishing(it.seat(), last.healthy_since).is_some());
        edits.extend(unsoaked.flat_map(|last| last.edits.clone()));
        Rollout {
            serial: it.next_serial(),
            started: self.now,
            edits,
            approval: approval.cloned(),
            unconfirmed: it.in_flight().map(|last| last.unconfirmed.clone()).unwrap_or_default(),
            ..Rollout::default()
        }
    }

    /// Writes of the last release that affect machines need a slot too, and a window each time.
    fn admit_due(
        &self,
        it: &mut Assessment<'a>,
        rendered: &'a Rendered,
        board: &mut Scheduler<'a>,
        busy: Option<&str>,
        contested: &BTreeSet<ObjectId>,
        live: &Live,
    ) {
        let due = it.due.iter().filter(|(id, _)| !contested.contains(id));
        let effects: Vec<Effect> = due.flat_map(|(_, effects)| effects.clone()).collect();
        if effects.is_empty() {
            return;
        }
        let losses = backend::of(rendered.release.facts.backend).losses(rendered, live);
        let (maintenance, impact) = (&rendered.cluster.spec.maintenance, Effect::total(&effects).0);
        let plan = Plan {
            digest: digest(&(it.next_serial(), it.released.as_ref().map(Release::digest), &it.due), 16),
            summary: format!("bring {} back to what was released", it.due[0].0),
            needs_approval: (it.wave.approval || !losses.is_empty()) && it.in_flight().is_none(),
            warnings: losses.iter().map(Diagnostic::to_string).collect(),
            effects,
            ..Plan::default()
        };
        let approval = it.approval_of(&plan.digest);
        let wait = if let Some(id) = busy.filter(|id| it.upgrade().is_none_or(|upgrade| upgrade.operation != *id)) {
            Some(Wait::Operation(id.into()))
        } else if it.wait.is_some() && it.is_unfinished {
            // Git has moved on, so what has not started of the last release stays unstarted.
            it.wait.clone()
        } else if it.is_unfinished && it.is_upgrade_withdrawn() {
            return it.deferred.extend(it.due.iter().map(|(id, _)| id.clone()));
        } else if let Some(rollout) = it.rollout.as_mut().filter(|rollout| rollout.finished.is_none()) {
            rollout.approval = approval.cloned().or(rollout.approval.take());
            closed(maintenance, impact, rollout.approval.as_ref(), self.now)
        } else {
            let unapproved = plan.needs_approval.then(|| Wait::Approval(it.name.into()));
            let request =
                Candidate { maintenance, impact, edits: &BTreeSet::new(), approval, unapproved, needs_slot: true };
            let wait = board.admit(it.seat(), request).err();
            if wait.is_none() {
                it.rollout = Some(self.new_rollout(it, board, BTreeSet::new(), approval));
            }
            wait
        };
        if let Some(wait) = wait {
            it.deferred.extend(it.due.iter().map(|(id, _)| id.clone()));
            it.wait.get_or_insert(wait);
            it.plan.get_or_insert(plan);
        }
    }
}

/// More machines and new credentials need not wait behind the rest of a change.
fn ahead_of_the_gates(
    it: &Assessment<'_>,
    rendered: &Rendered,
    contested: &BTreeSet<ObjectId>,
    live: &Live,
) -> Option<Change> {
    let old = it.released.as_ref()?;
    let mut release = backend::of(old.facts.backend).scaled_up(old, &rendered.release);
    // Writing an object undoes its live edits too, and only those that are due to be healed pass the gates first.
    let is_gated = |id: &ObjectId| it.due.iter().any(|(due, _)| due == id) && !contested.contains(id);
    let is_written = |object: &Object| !old.objects.contains(object) && !is_gated(object.id());
    if release != *old && Effect::total(&it.effects_on_live(&release, live, is_written)).0 > Impact::None {
        release = old.clone();
    }
    let is_credential = |object: &&Object| object.id().is_secret() && !addon::is_manifest_secret(object.manifest());
    for secret in rendered.release.objects.iter().filter(is_credential) {
        let mut rotated = release.clone();
        let Some(held) = rotated.objects.iter_mut().find(|held| held.id() == secret.id()) else { continue };
        *held = secret.clone();
        // More than a new password, such as another CA to trust, waits with the rest.
        if backend::of(old.facts.backend).effects(&release, &rotated).is_empty() {
            release = rotated;
        }
    }
    Change::only_updates(old, release)
}
