//! Bringing each target's record up to date with people's decisions and with what is live.

use jiff::Timestamp;

use super::accept::{Source, find, root_uid};
use super::{OperationPlan, OperationsPlan};
use crate::backend::{self, Health, Request, StepOutcome, Task};
use crate::diagnostic::excerpt;
use crate::model::operation::{Action, Step, worst_impact};
use crate::model::run::{Decision, OperationRecord, Phase, StepRun, Target, Verdict};
use crate::model::{Impact, Listing, Live, ObjectId, digest};
use crate::plan::{Assessment, Planner};

const MAX_DECISIONS: usize = 10;

/// A move that the gates must allow first, and the step as it stands if they do.
pub struct ProposedStep {
    pub id: String,
    pub cluster: String,
    pub(super) run: StepRun,
    pub(super) next: StepOutcome,
}

/// A target that goes on after a failure is pending again, since other work may have started on its cluster.
fn decide(target: &mut Target, decision: &Decision, now: Timestamp) {
    let (verdict, by) = (decision.verdict, &decision.signature.by);
    let fits = verdict.fits(target);
    target.turn += 1;
    if !fits {
        return;
    }
    target.decisions.push(decision.clone());
    target.decisions.drain(..target.decisions.len().saturating_sub(MAX_DECISIONS));
    let run = target.current().map(|index| &mut target.steps[index]);
    match (verdict, target.state, run) {
        (Verdict::Cancel, Phase::Pending | Phase::Running, _) => target.stopping = true,
        (Verdict::Retry, _, Some(run)) => {
            *run = StepRun {
                nodes: std::mem::take(&mut run.nodes),
                retries: run.retries + 1,
                claims: run.claims,
                ..StepRun::default()
            };
            (target.state, target.stopping) = (Phase::Pending, false);
        }
        (Verdict::Succeeded, _, Some(run)) => {
            (run.state, run.finished, run.message) =
                (Phase::Succeeded, Some(now), format!("{by} says that it succeeded"));
            target.state = Phase::Pending;
        }
        (Verdict::Failed, _, Some(run)) => {
            (run.state, target.state, target.open) = (Phase::Failed, Phase::Failed, false)
        }
        _ => target.open = false,
    }
}

/// Deletes the objects of finished steps: Seam retries a failed one for ever, and its executor mixes them up.
fn tidy(target: &mut Target, live: &Live) -> Vec<Request> {
    let mut acts = Vec::new();
    for run in target.steps.iter_mut().filter(|run| run.finished.is_some()) {
        let Some(owned) = &run.object else { continue };
        match live.get(&owned.kind(), &owned.id) {
            Some(found) if found.is_terminating() => {}
            Some(_) => {
                run.claims += 1;
                acts.push(Request::Delete(owned.clone()));
            }
            None if matches!(live.0.get(&owned.kind()), None | Some(Listing::Unreadable(_))) => {}
            None => run.object = None,
        }
    }
    acts
}

/// Records a move on the target's current step, and returns what to do about it.
pub(super) fn make(target: &mut Target, mut run: StepRun, next: StepOutcome, now: Timestamp) -> Option<Request> {
    let index = target.current()?;
    run.started.get_or_insert(now);
    target.begun |= !matches!(next, StepOutcome::Start(_));
    run.settling = matches!(next, StepOutcome::Settling(_));
    let (state, message, act) = match next {
        StepOutcome::Start(act) => (Phase::Running, "starting".into(), Some(act)),
        StepOutcome::Continue(act) => (Phase::Running, run.message.clone(), Some(act)),
        StepOutcome::Working(why) | StepOutcome::Settling(why) | StepOutcome::Blocked(why) => {
            (Phase::Running, why, None)
        }
        StepOutcome::Done(how) => (Phase::Succeeded, how, None),
        StepOutcome::Cancelled(how) => (Phase::Cancelled, how, None),
        StepOutcome::Failed(why) => (Phase::Failed, why, None),
        StepOutcome::Unknown(why) => {
            (Phase::Unknown, format!("{why}; say what happened with `varve op resolve`"), None)
        }
    };
    (run.state, run.message) = (state, excerpt(&message, 300));
    run.claims += u32::from(act.is_some());
    run.finished = (state != Phase::Running).then_some(now);
    target.message = if state == Phase::Succeeded { String::new() } else { run.message.clone() };
    target.open = state != Phase::Cancelled;
    target.plan = None;
    target.steps[index] = run;
    target.state = if state == Phase::Succeeded && target.current().is_some() { Phase::Running } else { state };
    act
}

impl OperationRecord {
    /// The server would not have an act on this cluster.
    pub fn refuse(&mut self, cluster: &str, why: String, now: Timestamp) {
        let Some(target) = self.targets.get_mut(cluster).filter(|target| target.state == Phase::Running) else {
            return;
        };
        if let Some(index) = target.current() {
            make(target, target.steps[index].clone(), StepOutcome::Failed(why), now);
            self.state = self.state.min(Phase::Failed);
        }
    }
}

impl<'a> Planner<'a> {
    pub(in crate::plan) fn observe_operations(
        &self,
        out: &mut OperationsPlan,
        all: &[Assessment<'a>],
        live: &Live,
    ) -> Vec<ProposedStep> {
        let mut proposals = Vec::new();
        for (id, OperationPlan { record, acts }) in &mut out.plans {
            let mut targets = std::mem::take(&mut record.targets);
            let (source, is_awaited) =
                (self.source_of(id, record), targets.values().any(|target| target.state == Phase::Pending));
            for (name, target) in &mut targets {
                let cluster = find(all, name);
                if cluster.is_some_and(|cluster| !cluster.is_selected) {
                    continue;
                }
                acts.extend(tidy(target, live).into_iter().map(|act| (name.clone(), act)));
                let is_tidy = target.steps.iter().all(|run| run.finished.is_none() || run.object.is_none());
                if let Some(decision) =
                    record.requests.decisions.get(name).filter(|decision| decision.turn == target.turn && is_tidy)
                {
                    decide(target, decision, self.now);
                }
                if matches!(target.state, Phase::Pending | Phase::Running) {
                    let stop = self.reason_to_stop(id, record, target, cluster, &source);
                    let (act, proposal) = self.observe_target(id, record, target, cluster, stop, live);
                    acts.extend(act.map(|act| (name.clone(), act)));
                    proposals.extend(proposal);
                }
                self.close(id, record, target, cluster, is_awaited, live);
            }
            record.targets = targets;
        }
        out.note_who_is_at_work();
        proposals
    }

    /// Why it must not start another step.
    fn reason_to_stop(
        &self,
        id: &str,
        record: &OperationRecord,
        target: &Target,
        cluster: Option<&Assessment<'_>>,
        source: &Source,
    ) -> Option<(Phase, String)> {
        let root = cluster.and_then(|cluster| root_uid(cluster.record?));
        let cancelled = |why: &str| Some((Phase::Cancelled, why.to_owned()));
        if target.stopping {
            cancelled(&format!("{} cancelled it", target.decisions.last()?.signature.by))
        } else if record.is_upgrade()
            && cluster.and_then(Assessment::upgrade).is_none_or(|upgrade| upgrade.operation != id)
        {
            cancelled("a later release took its place")
        } else if record.has(Action::is_destructive) && root != Some(&target.root) {
            cancelled("the cluster is not the one that it was accepted for")
        } else if target.begun || record.is_upgrade() {
            None
        } else if record.expires.is_some_and(|expires| expires < self.expiry_clock()) {
            Some((Phase::Expired, "it expired before it could start".into()))
        } else if matches!(source, Source::Gone) {
            cancelled("its file left git before it started")
        } else {
            None
        }
    }

    fn drive(
        &self,
        id: &str,
        step: &Step,
        target: &Target,
        run: &mut StepRun,
        cluster: &Assessment<'_>,
        live: &Live,
    ) -> Option<StepOutcome> {
        let (record, release, spec) = (cluster.record?, cluster.released.as_ref()?, cluster.spec()?);
        let is_shared = |object: &ObjectId| {
            let mut others = self.fleet.members.iter().filter(|other| other.name() != cluster.name);
            self.owners.get(object).is_some_and(|owners| owners.iter().any(|owner| *owner != cluster.name))
                || others.any(|other| {
                    let is_destroyed = self.record(other.name()).is_some_and(|record| record.destroyed.is_some());
                    !is_destroyed
                        && other
                            .rendered
                            .iter()
                            .flat_map(|rendered| &rendered.release.objects)
                            .any(|theirs| theirs.id() == object)
                })
        };
        let key = digest(&(id, cluster.name, target.current()?, run.retries), 10);
        let task = Task {
            step,
            key,
            operation: id,
            is_cancelled: target.stopping,
            spec: &spec,
            record,
            release,
            is_shared: &is_shared,
            live,
            now: self.now,
        };
        Some(backend::of(release.facts.backend).drive(&task, run))
    }

    fn observe_target(
        &self,
        id: &str,
        record: &OperationRecord,
        target: &mut Target,
        cluster: Option<&Assessment<'_>>,
        stop: Option<(Phase, String)>,
        live: &Live,
    ) -> (Option<Request>, Option<ProposedStep>) {
        let Some(index) = target.current() else {
            (target.state, target.message) = (Phase::Succeeded, String::new());
            return (None, None);
        };
        let mut run = target.steps[index].clone();
        let driven = cluster.and_then(|cluster| self.drive(id, &record.steps[index], target, &mut run, cluster, live));
        let next = match driven {
            None if run.state == Phase::Running => StepOutcome::Unknown("the cluster's record is gone".into()),
            None => StepOutcome::Blocked("varve does not manage this cluster".into()),
            Some(next) => next,
        };
        let is_under_way = run.state == Phase::Running || run.object.is_some();
        let is_given_up = target.stopping && matches!(next, StepOutcome::Settling(_));
        if is_under_way && !is_given_up && !matches!(next, StepOutcome::Start(_) | StepOutcome::Blocked(_)) {
            return (make(target, run, next, self.now), None);
        }
        // Nothing is at work, whatever an earlier pass set out to do.
        target.steps[index].state = Phase::Pending;
        if !target.begun {
            (target.state, target.open) = (Phase::Pending, false);
        }
        if let Some((state, message)) = stop {
            (target.state, target.message, target.open, target.plan) = (state, message, false, None);
            return (None, None);
        }
        (None, cluster.map(|cluster| ProposedStep { id: id.into(), cluster: cluster.name.into(), run, next }))
    }

    /// Frees the slot of a target that has succeeded, once its cluster is healthy.
    fn close(
        &self,
        id: &str,
        record: &OperationRecord,
        target: &mut Target,
        cluster: Option<&Assessment<'_>>,
        is_awaited: bool,
        live: &Live,
    ) {
        let is_superseded =
            record.is_upgrade() && cluster.and_then(Assessment::upgrade).is_none_or(|upgrade| upgrade.operation != id);
        let is_harmless = worst_impact(&record.steps) == Impact::None;
        match target.state {
            Phase::Failed if is_harmless || is_superseded => target.open = false,
            Phase::Succeeded if target.open || is_awaited => {
                let needs_health = !is_harmless && !record.is_upgrade() && !record.has(Action::ends_the_cluster);
                let health = cluster.and_then(|cluster| cluster.health(live)).filter(|_| needs_health);
                let is_healthy = health.is_none_or(|health| health == Health::Healthy);
                target.healthy_since = is_healthy.then(|| target.healthy_since.unwrap_or(self.now));
                target.open &= !is_healthy;
                target.message =
                    if target.open { "waiting for the cluster to be healthy".into() } else { String::new() };
            }
            _ => {}
        }
    }
}
