//! Bringing each operation's record up to date with people's decisions and with what is live. Nothing starts here.

use super::accept::{Source, find, root_uid};
use super::target::{clear_finished_steps, note_outcome, take_decision};
use super::{OperationPlan, OperationsPlan};
use crate::backend::{self, Health, Request, StepOutcome, Task};
use crate::model::backups::Backup;
use crate::model::lifecycle::{Event, Lifecycle};
use crate::model::operation::{Action, Step, worst_impact};
use crate::model::rollout::RolloutState;
use crate::model::run::{OperationRecord, Phase, StepRun, Target};
use crate::model::{Impact, Live, ObjectId, digest};
use crate::plan::{Assessment, Planner, Wait};

/// What a step does next if the gates allow it, and its record in that case.
pub struct ProposedStep {
    pub id: String,
    pub cluster: String,
    pub(super) run: StepRun,
    pub(super) next: StepOutcome,
}

enum Next {
    Nothing,
    /// For a step that is under way, and so needs no gate.
    Request(Request),
    AskTheGates(Box<ProposedStep>),
}

/// One operation on one cluster.
struct Observer<'r, 'a> {
    planner: &'r Planner<'a>,
    id: &'r str,
    operation: &'r OperationRecord,
    source: &'r Source,
    /// Absent if varve knows no such cluster.
    cluster: Option<&'r Assessment<'a>>,
    live: &'r Live,
}

impl<'a> Planner<'a> {
    pub(in crate::plan) fn observe_operations(
        &self,
        mut operations: OperationsPlan,
        all: &[Assessment<'a>],
        live: &Live,
    ) -> (OperationsPlan, Vec<ProposedStep>) {
        let mut proposals = Vec::new();
        for (id, OperationPlan { record, requests }) in &mut operations.plans {
            let mut targets = std::mem::take(&mut record.targets);
            let source = self.source_of(id, record);
            let has_followers = targets.values().any(|target| target.state == Phase::Pending);
            for (name, target) in &mut targets {
                let cluster = find(all, name);
                if cluster.is_some_and(|cluster| !cluster.is_selected) {
                    continue;
                }
                requests.extend(clear_finished_steps(target, live).into_iter().map(|request| (name.clone(), request)));
                let is_cleared = target.steps.iter().all(|run| run.finished.is_none() || run.object.is_none());
                if let Some(decision) = record.requests.decisions.get(name)
                    && decision.turn == target.turn
                    && is_cleared
                {
                    take_decision(target, decision, self.now);
                }
                if record.seeks_snapshot(name, target)
                    && let Some(Ok(latest)) = self.latest_snapshot(name)
                {
                    target.snapshot = Some(latest.clone());
                }
                let observer = Observer { planner: self, id, operation: record, source: &source, cluster, live };
                match observer.follow_step(target) {
                    Next::Nothing => {}
                    Next::Request(request) => requests.push((name.clone(), request)),
                    Next::AskTheGates(proposal) => proposals.push(*proposal),
                }
                observer.release_slot(target, has_followers);
                if observer.needs_checks(target, has_followers) {
                    operations.need_checks.insert(name.clone());
                }
            }
            record.targets = targets;
        }
        (operations, proposals)
    }

    fn latest_snapshot(&self, cluster: &str) -> Option<&'a Result<Backup, String>> {
        self.latest_snapshots?.get(cluster)
    }

    /// Whether another cluster has the object on record, or wants it.
    fn is_shared(&self, object: &ObjectId, cluster: &str) -> bool {
        let is_recorded = self.owners.get(object).is_some_and(|owners| owners.iter().any(|owner| *owner != cluster));
        let is_destroyed = |name: &str| self.record(name).is_some_and(|record| record.destroyed.is_some());
        let others = self.fleet.members.iter().filter(|other| other.name() != cluster && !is_destroyed(other.name()));
        let mut wanted = others.flat_map(|other| &other.rendered).flat_map(|rendered| &rendered.release.objects);
        is_recorded || wanted.any(|theirs| theirs.id() == object)
    }
}

impl Observer<'_, '_> {
    fn follow_step(&self, target: &mut Target) -> Next {
        if !target.lifecycle().is_active() {
            return Next::Nothing;
        }
        let Some(index) = target.current() else {
            target.step(Event::AllStepsSucceeded);
            target.message.clear();
            return Next::Nothing;
        };
        let mut run = target.steps[index].clone();
        let next = match self.ask_backend(target, index, &mut run) {
            Some(next) => next,
            None if run.state == Phase::Running => StepOutcome::Unknown("the cluster's record is gone".into()),
            None => StepOutcome::Blocked("varve does not manage this cluster".into()),
        };
        let is_under_way = run.state == Phase::Running || run.object.is_some();
        let is_given_up = target.stopping && matches!(next, StepOutcome::Settling(_));
        if is_under_way && !is_given_up && !matches!(next, StepOutcome::Start(_) | StepOutcome::Blocked(_)) {
            return note_outcome(target, run, next, self.planner.now).map_or(Next::Nothing, Next::Request);
        }
        // No step is running, whatever an earlier pass set out to do.
        target.steps[index].state = Phase::Pending;
        if !target.begun {
            target.step(Event::NeverStarted);
        }
        if let Some((outcome, message)) = self.reason_to_stop(target) {
            target.step(Event::Stopped(outcome));
            target.message = message;
            target.plan = None;
            target.holds.clear();
            return Next::Nothing;
        }
        let Some(cluster) = self.cluster else { return Next::Nothing };
        Next::AskTheGates(Box::new(ProposedStep { id: self.id.into(), cluster: cluster.name.into(), run, next }))
    }

    /// Absent if the cluster has no release.
    fn ask_backend(&self, target: &Target, index: usize, run: &mut StepRun) -> Option<StepOutcome> {
        let cluster = self.cluster?;
        let (release, spec) = (cluster.released.as_ref()?, cluster.spec()?);
        if self.operation.steps.iter().any(Step::wants_latest) && target.snapshot.is_none() {
            let why = self.planner.latest_snapshot(cluster.name).and_then(|latest| latest.clone().err());
            return Some(StepOutcome::Blocked(why.unwrap_or("looking for its latest snapshot".into())));
        }
        let mut step = self.operation.steps[index].clone();
        if step.wants_latest() {
            step.with.snapshot = target.snapshot.as_ref().map(|snapshot| snapshot.key.clone());
        }
        let task = Task {
            step: &step,
            // The step's object is named by this digest, so the tuple must stay as it is.
            key: digest(&(self.id, cluster.name, index, run.retries), 10),
            operation: self.id,
            is_cancelled: target.stopping,
            spec: &spec,
            record: cluster.record?,
            release,
            is_shared: &|object| self.planner.is_shared(object, cluster.name),
            live: self.live,
            now: self.planner.now,
        };
        Some(backend::of(release.facts.backend).drive(&task, run))
    }

    /// Whether it holds the steps of an upgrade that the cluster no longer follows.
    fn is_superseded(&self) -> bool {
        let current = self.cluster.and_then(Assessment::upgrade);
        self.operation.is_upgrade() && current.is_none_or(|upgrade| upgrade.operation != self.id)
    }

    /// Why it must not start another step, and how it ends instead.
    fn reason_to_stop(&self, target: &Target) -> Option<(Phase, String)> {
        let operation = self.operation;
        let root = self.cluster.and_then(|cluster| root_uid(cluster.record?));
        let cancelled = |why: &str| Some((Phase::Cancelled, why.to_owned()));
        if target.stopping {
            cancelled(&format!("{} cancelled it", target.decisions.last()?.signature.by))
        } else if self.is_superseded() {
            cancelled("a later release took its place")
        } else if operation.has(Action::is_destructive) && root != Some(&target.root) {
            cancelled("the cluster is not the one that it was accepted for")
        } else if target.begun || operation.is_upgrade() {
            None
        } else if operation.expires.is_some_and(|expires| expires < self.planner.expiry_clock()) {
            Some((Phase::Expired, "it expired before it could start".into()))
        } else if matches!(self.source, Source::Gone) {
            cancelled("its file left git before it started")
        } else {
            None
        }
    }

    /// While other targets have yet to follow, a closed one's health is still noted, since they wait for its soak.
    fn release_slot(&self, target: &mut Target, has_followers: bool) {
        let is_harmless = worst_impact(&self.operation.steps) == Impact::None;
        match target.lifecycle() {
            Lifecycle::NeedsPerson(Phase::Failed) if is_harmless || self.is_superseded() => {
                target.step(Event::Released)
            }
            Lifecycle::AwaitingHealth => self.note_health(target, has_followers),
            Lifecycle::Closed(Phase::Succeeded) if has_followers => self.note_health(target, has_followers),
            _ => {}
        }
    }

    /// An upgrade's rollout waits for health itself.
    fn needs_health(&self) -> bool {
        worst_impact(&self.operation.steps) > Impact::None
            && !self.operation.is_upgrade()
            && !self.operation.has(Action::ends_the_cluster)
    }

    fn is_unhealthy(&self) -> bool {
        self.cluster.and_then(|cluster| cluster.health(self.live)).is_some_and(|health| health != Health::Healthy)
    }

    fn needs_checks(&self, target: &Target, has_followers: bool) -> bool {
        let Some(cluster) = self.cluster.filter(|cluster| cluster.checked.is_some()) else { return false };
        let is_watched = match target.lifecycle() {
            Lifecycle::AwaitingHealth => true,
            Lifecycle::Closed(Phase::Succeeded) => {
                has_followers
                    && RolloutState::after(target.healthy_since, cluster.wave, self.planner.now) != RolloutState::Done
            }
            _ => false,
        };
        is_watched && self.needs_health() && !self.is_unhealthy()
    }

    fn note_health(&self, target: &mut Target, has_followers: bool) {
        let cluster = self.cluster.filter(|_| self.needs_checks(target, has_followers));
        let unchecked = cluster.and_then(Assessment::wait_for_checks);
        if (self.needs_health() && self.is_unhealthy()) || matches!(unchecked, Some(Wait::ChecksFailing(_))) {
            target.healthy_since = None;
        } else if unchecked.is_none() {
            target.healthy_since.get_or_insert(self.planner.now);
            target.step(Event::Released);
        }
        target.message = match (target.lifecycle(), unchecked) {
            (Lifecycle::AwaitingHealth, Some(wait)) => wait.to_string(),
            (Lifecycle::AwaitingHealth, None) => "waiting for the cluster to be healthy".into(),
            _ => String::new(),
        };
    }
}
