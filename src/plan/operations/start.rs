//! Operations at the gates: they use the same slots and windows as changes, one at a time on a cluster.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::OperationsPlan;
use super::accept::{Source, find};
use super::advance::{ProposedStep, make};
use crate::backend::{self, StepOutcome};
use crate::model::operation::{Action, worst_impact};
use crate::model::run::{OperationRecord, Phase, Target};
use crate::model::{Impact, Live, digest};
use crate::plan::board::{Candidate, Scheduler, closed};
use crate::plan::wait::WaveStatus;
use crate::plan::{Assessment, Blocker, Planner, Wait};

/// Clusters that an operation is on are changed by the same edit.
fn as_edit(id: &str) -> BTreeSet<String> {
    [id.to_owned()].into()
}

enum Stop {
    Gate(Wait),
    Other(String),
}

impl<'a> Planner<'a> {
    pub(in crate::plan) fn seat_operations(
        &self,
        out: &OperationsPlan,
        all: &[Assessment<'a>],
        board: &mut Scheduler<'a>,
    ) {
        let records = out.plans.iter().map(|(id, plan)| (id, &plan.record));
        for (id, record) in records.filter(|(_, it)| !it.is_upgrade() && worst_impact(&it.steps) > Impact::None) {
            for (it, target) in record.targets.iter().filter_map(|(name, target)| Some((find(all, name)?, target))) {
                let has_failed = matches!(target.state, Phase::Failed | Phase::Unknown);
                if target.open {
                    board.holds_slot(it.seat(), has_failed);
                }
                let standing = match target.state {
                    _ if target.open => Some(if has_failed { WaveStatus::Failed } else { WaveStatus::Rolling }),
                    Phase::Pending => Some(WaveStatus::Waiting),
                    Phase::Succeeded => board.after_finishing(it.seat(), target.healthy_since),
                    _ => None,
                };
                standing
                    .filter(|_| it.counts(self.now))
                    .into_iter()
                    .for_each(|standing| board.stands(it.seat(), &as_edit(id), standing));
            }
        }
    }

    /// Returns the times at which some that wait may go on.
    pub(in crate::plan) fn start_operations(
        &self,
        out: &mut OperationsPlan,
        mut proposals: Vec<ProposedStep>,
        all: &[Assessment<'a>],
        board: &mut Scheduler<'a>,
        live: &Live,
    ) -> Vec<Timestamp> {
        let mut open = HashMap::<String, Vec<(String, Phase, bool)>>::new();
        for (id, plan) in &out.plans {
            for (name, target) in plan.record.targets.iter().filter(|(_, target)| target.open) {
                let is_idle = plan.record.is_upgrade() && target.state == Phase::Running && !target.is_running();
                open.entry(name.clone())
                    .or_default()
                    .extend((!is_idle).then(|| (id.clone(), target.state, target.is_settling())));
            }
        }
        proposals.sort_by_key(|proposal| out.plans[&proposal.id].record.accepted);
        let mut times = Vec::new();
        for ProposedStep { id, cluster, run, next } in proposals {
            let (Some(plan), Some(it)) = (out.plans.get_mut(&id), find(all, &cluster)) else { continue };
            let Some(mut target) = plan.record.targets.remove(&cluster) else { continue };
            let record = &plan.record;
            let others = open.entry(cluster.clone()).or_default();
            let in_the_way =
                others.iter().filter(|(other, ..)| *other != id).find(|(_, state, is_settling)| match state {
                    Phase::Running => !(*is_settling && record.has(Action::is_destructive)),
                    Phase::Failed | Phase::Pending => false,
                    _ => !record.has(Action::is_last_resort) && worst_impact(&record.steps) > Impact::None,
                });
            let unready = match &next {
                StepOutcome::Blocked(why) => Some(why),
                StepOutcome::Failed(why) if !target.open => Some(why),
                _ => None,
            };
            let stop = (self.cluster_forbids(&id, record, &target, it, live))
                .or(in_the_way.map(|(other, ..)| Stop::Gate(Wait::Operation(other.clone()))))
                .or(unready.cloned().map(Stop::Other));
            match self.gate(&id, record, &mut target, it, stop, board) {
                Some(Stop::Other(why)) => target.message = why,
                Some(Stop::Gate(wait)) => {
                    times.extend(wait.until());
                    target.message = wait.to_string();
                }
                None => {
                    others.push((id.clone(), Phase::Running, false));
                    plan.acts.extend(make(&mut target, run, next, self.now).map(|act| (cluster.clone(), act)));
                }
            }
            plan.record.targets.insert(cluster, target);
        }
        times
    }

    fn cluster_forbids(
        &self,
        id: &str,
        record: &OperationRecord,
        target: &Target,
        it: &Assessment<'_>,
        live: &Live,
    ) -> Option<Stop> {
        let is_destructive = record.has(Action::is_destructive);
        let is_paused = it.spec().is_some_and(|spec| spec.paused)
            || it.released.as_ref().is_some_and(|release| backend::of(release.facts.backend).is_paused(release, live));
        let blocker = it.blocker.as_ref().filter(|blocker| match blocker {
            Blocker::Refused(_) | Blocker::Destroying(_) => false,
            Blocker::Unobservable(_) | Blocker::Destroyed(_) => true,
            _ => is_paused || !is_destructive,
        });
        let step = &record.steps[target.current()?];
        let is_changing = it.in_flight().is_some() && worst_impact(&record.steps) > Impact::None;
        match () {
            () if blocker.is_some() => {
                Some(Stop::Other(if is_paused { "the cluster is paused".into() } else { blocker?.to_string() }))
            }
            () if it.unready_provider.is_some() => {
                it.unready_provider.clone().map(|why| Stop::Gate(Wait::Provider(why)))
            }
            () if record.is_upgrade() => {
                let is_superseded = (it.change.is_some() && it.blocker.is_none()) || it.is_upgrade_withdrawn();
                let is_unwritten = it.is_unfinished && step.action != Action::EtcdBackup;
                (is_superseded || is_unwritten).then_some(Stop::Gate(Wait::Rollout))
            }
            () if !target.begun && matches!(self.source_of(id, record), Source::Unclear) => {
                Some(Stop::Other("its file has changed or is broken since it was accepted".into()))
            }
            // Removing a bad machine may be what a stuck rollout needs.
            () if is_changing && target.state == Phase::Pending && (!is_destructive || it.releasing.is_some()) => {
                Some(Stop::Gate(Wait::Rollout))
            }
            () => None,
        }
    }

    /// `stop` is what holds it up before the gates. Its plan can be approved all the same.
    fn gate(
        &self,
        id: &str,
        record: &OperationRecord,
        target: &mut Target,
        it: &Assessment<'a>,
        stop: Option<Stop>,
        board: &mut Scheduler<'a>,
    ) -> Option<Stop> {
        let plan = digest(&(id, &record.digest, it.name, &target.root, target.turn), 16);
        let approval = record.requests.approvals.get(it.name).filter(|approval| approval.plan == plan);
        let inherited =
            it.rollout.as_ref().filter(|_| record.is_upgrade()).and_then(|rollout| rollout.approval.as_ref());
        target.approval = approval.or(inherited).cloned().or(target.approval.take().filter(|_| target.open));
        target.plan = Some(plan);
        let spec = it.spec();
        let (None, Some(spec)) = (&stop, &spec) else {
            return stop.or(Some(Stop::Other("its spec is not known".into())));
        };
        if target.open || record.is_upgrade() {
            let impact = record.steps[target.current()?].impact();
            return closed(&spec.maintenance, impact, target.approval.as_ref(), self.now).map(Stop::Gate);
        }
        let impact = worst_impact(&record.steps);
        let needs_approval = record.has(Action::is_destructive) || (it.wave.approval && impact > Impact::None);
        let request = Candidate {
            maintenance: &spec.maintenance,
            impact,
            edits: &as_edit(id),
            approval,
            unapproved: needs_approval.then(|| Wait::Approval(id.into())),
            needs_slot: impact > Impact::None && !record.has(Action::is_last_resort),
        };
        board.admit(it.seat(), request).err().map(Stop::Gate)
    }
}
