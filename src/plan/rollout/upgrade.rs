//! The stages and steps of a change of versions, or of any other that restarts machines.

use std::collections::BTreeSet;

use crate::backend::{self, Rendered, UpgradePlan};
use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::operation::{Action, Step};
use crate::model::rollout::{Rollout, Upgrade};
use crate::model::run::{Phase, StepRun, Target};
use crate::model::{Effect, Facts, Impact, Live, Release, Scope, digest};
use crate::plan::{Assessment, Planner};

/// The upgrade that a change leaves in force.
#[derive(Default)]
pub struct NextUpgrade {
    pub upgrade: Option<Upgrade>,
    /// What may go wrong in a new one. A person must accept these.
    pub warnings: Vec<Diagnostic>,
}

pub struct UnfinishedSteps {
    pub message: String,
    pub are_stuck: bool,
}

/// Where all machines run one Talos, naming a node for the first time must not hide an upgrade.
fn same_talos(old: &Facts, new: &Facts) -> bool {
    let unnamed = if new.backend.has_one_talos_version() { old.groups.values().next() } else { None };
    new.groups.iter().all(|(scope, group)| old.groups.get(scope).or(unnamed).is_none_or(|old| old.talos == group.talos))
}

/// How to get from `running` to what is rendered, if git has changed a version since `released`.
fn plan_versions(running: &Facts, released: &Facts, rendered: &Rendered, config: &Config) -> Option<UpgradePlan> {
    let new = &rendered.release.facts;
    if released.kubernetes == new.kubernetes && same_talos(released, new) {
        return None;
    }
    let mut plan = backend::of(new.backend).plan_upgrade(running, released, rendered, config);
    if !plan.steps.is_empty() || !plan.stages.is_empty() {
        plan.steps.splice(..0, backup(rendered));
    }
    Some(plan)
}

/// As [`Planner::next_upgrade`], for a cluster that has finished all earlier changes. It names no operation.
pub fn first_upgrade(released: &Facts, rendered: &Rendered, effects: &[Effect], config: &Config) -> NextUpgrade {
    let UpgradePlan { stages, steps, warnings } =
        plan_versions(released, released, rendered, config).unwrap_or_default();
    let upgrade = Upgrade { from: released.clone(), abandoned: Vec::new(), stages, steps, operation: String::new() };
    NextUpgrade { upgrade: with_stages(upgrade, released, rendered, effects), warnings }
}

/// Absent if it has neither stages nor steps.
fn with_stages(mut upgrade: Upgrade, released: &Facts, rendered: &Rendered, effects: &[Effect]) -> Option<Upgrade> {
    upgrade.stages.extend(stages_for(effects, rendered));
    order_stages(&mut upgrade, released, &rendered.release.facts);
    (!upgrade.stages.is_empty() || !upgrade.steps.is_empty()).then_some(upgrade)
}

fn backup(rendered: &Rendered) -> Option<Step> {
    let (step, spec) = (Step { action: Action::EtcdBackup, with: Default::default() }, &rendered.cluster.spec);
    (spec.backups.is_some() && backend::of(spec.backend).accept(&step, spec).is_ok()).then_some(step)
}

fn restarts_machines(effect: &Effect) -> bool {
    matches!(effect.impact, Impact::Replace | Impact::Reboot)
}

/// Whatever replaces or reboots machines goes one group at a time, where the back end has an object for each.
fn stages_for(effects: &[Effect], rendered: &Rendered) -> Vec<Scope> {
    let mut stages = backend::of(rendered.cluster.spec.backend).stages(rendered);
    stages.retain(|scope| effects.iter().any(|effect| effect.scope == *scope && restarts_machines(effect)));
    stages
}

/// Each once, the control plane first. A new pool's kubelets must not get ahead of the control plane either.
fn order_stages(upgrade: &mut Upgrade, released: &Facts, new: &Facts) {
    if upgrade.stages.is_empty() {
        return;
    }
    let is_new = |scope: &&Scope| [&upgrade.from, released].iter().any(|old| !old.groups.contains_key(scope));
    upgrade.stages.extend(new.groups.keys().filter(is_new).cloned());
    let mut seen = BTreeSet::new();
    upgrade
        .stages
        .retain(|scope| (*scope == Scope::Cluster || new.groups.contains_key(scope)) && seen.insert(scope.clone()));
    upgrade.stages.sort_by_key(|scope| *scope != Scope::ControlPlane);
}

/// What some machines may still run. A live version counts only where git changes that version, so that one which
/// drifted is not "upgraded" back by an unrelated commit.
fn oldest_facts(cluster: &Assessment<'_>, released: &Release, new: &Facts, live: &Live) -> Facts {
    let mut facts = cluster.upgrade().map_or(&released.facts, |upgrade| &upgrade.from).clone();
    if !same_talos(&released.facts, new)
        && let Some(talos) = backend::of(facts.backend).running(released, live).talos
    {
        for group in facts.groups.values_mut() {
            group.talos = talos.clone();
        }
    }
    facts
}

/// For an upgrade that takes the place of the cluster's unfinished one, if it has one.
fn abandoned(cluster: &Assessment<'_>, released: &Facts) -> Vec<Facts> {
    let Some(unfinished) = cluster.upgrade() else { return Vec::new() };
    let mut abandoned = unfinished.abandoned.clone();
    if !abandoned.iter().any(|known| same_talos(known, released)) {
        abandoned.push(released.clone());
    }
    abandoned
}

fn operation_id(cluster: &Assessment<'_>, steps: &[Step]) -> String {
    let released_at = cluster.record.and_then(|record| Some(record.released.as_ref()?.time));
    let key = digest(&(cluster.next_serial(), steps, released_at), 8);
    if steps.is_empty() { String::new() } else { format!("upgrade.{}.{key}", cluster.name) }
}

impl<'a> Planner<'a> {
    pub fn next_upgrade(
        &self,
        cluster: &Assessment<'_>,
        rendered: &Rendered,
        effects: &[Effect],
        live: &Live,
    ) -> NextUpgrade {
        let same_versions = || NextUpgrade {
            upgrade: cluster.upgrade().cloned().or_else(|| self.staged_change(cluster, rendered, effects)),
            warnings: Vec::new(),
        };
        let NextUpgrade { upgrade, warnings } = self.new_upgrade(cluster, rendered, live).unwrap_or_else(same_versions);
        let known = upgrade.zip(cluster.released.as_ref());
        let upgrade = known.and_then(|(upgrade, released)| with_stages(upgrade, &released.facts, rendered, effects));
        NextUpgrade { upgrade, warnings }
    }

    /// For a change that restarts machines and moves no version. The fix of an unfinished rollout gets no backup of its
    /// own, which the cluster may be too ill to give.
    fn staged_change(&self, cluster: &Assessment<'_>, rendered: &Rendered, effects: &[Effect]) -> Option<Upgrade> {
        if !effects.iter().any(restarts_machines) {
            return None;
        }
        let steps = if cluster.in_flight().is_some() { Vec::new() } else { Vec::from_iter(backup(rendered)) };
        let (from, operation) = (cluster.released.as_ref()?.facts.clone(), operation_id(cluster, &steps));
        Some(Upgrade { from, abandoned: Vec::new(), stages: Vec::new(), steps, operation })
    }

    fn new_upgrade(&self, cluster: &Assessment<'_>, rendered: &Rendered, live: &Live) -> Option<NextUpgrade> {
        let released = cluster.released.as_ref()?;
        let from = oldest_facts(cluster, released, &rendered.release.facts, live);
        let (running, warning) = self.with_attempts(cluster, &from, rendered);
        let UpgradePlan { mut stages, steps, mut warnings } =
            plan_versions(&running, &released.facts, rendered, &self.fleet.settings.config)?;
        warnings.extend(warning);
        stages.extend(cluster.upgrade().into_iter().flat_map(|upgrade| upgrade.stages.clone()));
        let operation = operation_id(cluster, &steps);
        Some(NextUpgrade {
            upgrade: Some(Upgrade { from, abandoned: abandoned(cluster, &released.facts), stages, steps, operation }),
            warnings,
        })
    }

    /// The run of an upgrade's steps, once its operation is on record.
    pub(super) fn upgrade_run(&self, cluster: &str, upgrade: &Upgrade) -> Option<&'a Target> {
        self.stored.operations.get(&upgrade.operation)?.as_ref().ok()?.targets.get(cluster)
    }

    pub fn step_runs(&self, cluster: &str, upgrade: &Upgrade) -> &'a [StepRun] {
        self.upgrade_run(cluster, upgrade).map_or(&[], |target| &target.steps)
    }

    /// The recorded rollout, with the versions that its finished steps have brought.
    pub fn recorded_rollout(&self, cluster: &str, mut rollout: Rollout) -> Rollout {
        let Some(upgrade) = &mut rollout.upgrade else { return rollout };
        let runs = self.step_runs(cluster, upgrade);
        for (step, _) in upgrade.steps.iter().zip(runs).filter(|(_, run)| run.state == Phase::Succeeded) {
            if let Some(kubernetes) = &step.with.kubernetes {
                upgrade.from.kubernetes = kubernetes.clone();
            }
            if let Some(talos) = &step.with.talos {
                upgrade.abandoned.clear();
                for group in upgrade.from.groups.values_mut() {
                    group.talos = talos.clone();
                }
            }
        }
        rollout
    }

    /// A step that failed may have upgraded some nodes, so going back from it is an upgrade too.
    fn with_attempts(
        &self,
        cluster: &Assessment<'_>,
        from: &Facts,
        rendered: &Rendered,
    ) -> (Facts, Option<Diagnostic>) {
        let (mut running, mut warning, spec) = (from.clone(), None, &rendered.cluster.spec);
        let Some(upgrade) = cluster.upgrade() else { return (running, None) };
        let was_tried = |run: &StepRun| run.state != Phase::Succeeded && (run.started.is_some() || run.retries > 0);
        for (step, _) in
            upgrade.steps.iter().zip(self.step_runs(cluster.name, upgrade)).filter(|(_, run)| was_tried(run))
        {
            if let Some(tried) = &step.with.talos {
                for group in running.groups.values_mut().filter(|group| group.talos == spec.talos.version) {
                    group.talos = tried.clone();
                }
            }
            if from.kubernetes == spec.kubernetes.version
                && let Some(tried) = &step.with.kubernetes
            {
                running.kubernetes = tried.clone();
                warning = (tried.minor > from.kubernetes.minor).then(|| {
                    let at = rendered.cluster.tree.nearest(&["kubernetes", "version"]).at();
                    let message =
                        format!("some nodes may run Kubernetes {tried} already, and it cannot go back a minor version");
                    Diagnostic::warning(at, message)
                        .help("if the control plane never ran it, `varve approve` the way back")
                });
            }
        }
        (running, warning)
    }

    pub fn unfinished_steps(&self, cluster: &str, upgrade: &Upgrade) -> Option<UnfinishedSteps> {
        let id = &upgrade.operation;
        let (message, are_stuck) = match self.upgrade_run(cluster, upgrade) {
            _ if upgrade.steps.is_empty() => return None,
            Some(Target { state: Phase::Succeeded, .. }) => return None,
            None => (format!("operation {id} is about to start"), false),
            Some(Target { state: Phase::Pending | Phase::Running, message, .. }) => {
                (format!("operation {id}: {message}"), false)
            }
            Some(Target { state, message, .. }) => {
                (format!("operation {id} is {state}: {message}; see `varve op retry`"), true)
            }
        };
        Some(UnfinishedSteps { message, are_stuck })
    }
}
