//! What a pass puts on record for forecasts: a cluster's remaining work, and how long its last stage took.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde_json::json;

use super::stages;
use crate::model::operation::Step;
use crate::model::record::ClusterRecord;
use crate::model::rollout::{Approval, Rollout, WaveStatus};
use crate::model::run::{Phase, StepRun};
use crate::model::time::Period;
use crate::model::work::{Begun, Leg, Part, Stage, Work};
use crate::model::{Effect, Impact, Live, Release, Scope};
use crate::plan::admission::gates;
use crate::plan::{Assessment, Blocker, ClusterPlan, Decision, Planner, Wait, route};

/// One cluster in one pass.
struct Surveyor<'r, 'a> {
    planner: &'r Planner<'a>,
    cluster: &'r Assessment<'r>,
    decision: &'r Decision,
    /// As it is once this pass has released what it may.
    release: &'r Release,
    live: &'r Live,
}

impl Planner<'_> {
    pub fn note_work(
        &self,
        ClusterPlan { assessment: cluster, decision }: &ClusterPlan<'_>,
        live: &Live,
        record: &mut ClusterRecord,
    ) {
        let earlier = record.work.take();
        let Some(released) = &cluster.released else { return };
        let release = decision.releasing.as_ref().map_or(released, |change| &change.release);
        let surveyor = Surveyor { planner: self, cluster, decision, release, live };
        record.work = surveyor.work(earlier.as_ref());
        record.pace = earlier.and_then(|earlier| surveyor.measure(&earlier, record.work.as_ref())).or(record.pace);
    }
}

fn stage_under_way(work: &Work) -> Option<(&Stage, &Begun)> {
    Some((work.legs.first()?.first()?, work.begun.as_ref().filter(|begun| begun.stage_since.is_some())?))
}

impl Surveyor<'_, '_> {
    fn work(&self, earlier: Option<&Work>) -> Option<Work> {
        let (cluster, decision) = (self.cluster, self.decision);
        let (mut legs, stuck) = (self.coming_legs(), self.why_stuck());
        let mut edits: BTreeSet<String> =
            if legs.is_empty() { Default::default() } else { cluster.waiting_edits().cloned().collect() };
        let mut begun = None;
        if let Some(rollout) = decision.in_flight() {
            let earlier =
                earlier.filter(|work| work.begun.as_ref().is_some_and(|begun| begun.serial == rollout.serial));
            let left = self.stages_left(rollout, earlier);
            begun = Some(self.begun(rollout, left.first(), earlier, stuck.is_some()));
            legs.insert(0, left);
            edits.extend(rollout.edits.iter().cloned());
        }
        if legs.is_empty() && decision.holdups.is_empty() {
            return None;
        }
        let maintenance = match cluster.rendered() {
            Some(rendered) if !legs.is_empty() => json!(gates::maintenance_under(cluster.gates.as_ref(), rendered)),
            _ => Default::default(),
        };
        let approval = self.approval();
        Some(Work {
            summary: self.summary(earlier),
            rank: cluster.rank,
            limits: cluster.wave.limits(),
            maintenance,
            edits,
            waived: approval.map(|approval| approval.waive.clone()).unwrap_or_default(),
            lacks_approval: approval.is_none() && decision.plan.as_ref().is_some_and(|plan| plan.needs_approval),
            estimate: cluster.spec().map(|spec| spec.upgrades.estimate()).unwrap_or_default(),
            legs,
            begun,
            stuck,
            is_apart: cluster.blocker.as_ref().is_some_and(|blocker| !blocker.needs_a_person())
                && decision.in_flight().is_none(),
        })
    }

    fn summary(&self, earlier: Option<&Work>) -> String {
        let cluster = self.cluster;
        match (&cluster.change, cluster.released.as_ref().zip(cluster.in_git())) {
            (Some(change), Some((old, new))) => change.summary(&old.facts, &new.release.facts),
            _ => earlier.map_or("bring it back to what was released".into(), |earlier| earlier.summary.clone()),
        }
    }

    fn approval(&self) -> Option<&Approval> {
        let of_plan = self
            .decision
            .plan
            .as_ref()
            .and_then(|plan| self.cluster.approval_of(&plan.digest).or(plan.approval.as_ref()));
        of_plan.or(self.decision.in_flight().and_then(|rollout| rollout.approval.as_ref()))
    }

    /// Those that have not begun.
    fn coming_legs(&self) -> Vec<Leg> {
        let (cluster, config) = (self.cluster, &self.planner.fleet.settings.config);
        let (Some(goal), Some(in_git)) = (&cluster.goal, cluster.in_git()) else { return Vec::new() };
        let (mut legs, mut reached) = (Vec::new(), self.release);
        if let Some(change) = cluster.change.as_ref().filter(|change| change.release != *self.release) {
            legs.push(route::Leg::new(&self.release.facts, goal.step, change.effects.clone(), config));
            reached = &change.release;
        } else if self.decision.in_flight().is_none() && self.decision.plan.is_some() {
            return Vec::from_iter(
                Some(stages::of(&self.pending_effects(), &[], &[], &reached.facts)).filter(|leg| !leg.is_empty()),
            );
        }
        let later =
            if goal.only.is_empty() { goal.later.clone() } else { route::steps_from(&reached.facts, in_git, config) };
        legs.extend(route::legs(reached, &later, config));
        stages::of_route(&legs, &in_git.release.facts)
    }

    fn pending_effects(&self) -> Vec<Effect> {
        self.cluster.pending.iter().flat_map(|(_, effects)| effects.clone()).collect()
    }

    fn stages_left(&self, rollout: &Rollout, earlier: Option<&Work>) -> Leg {
        let mut stages =
            earlier.and_then(|work| work.legs.first().cloned()).unwrap_or_else(|| self.all_stages(rollout));
        let is_done = |stage: &&Stage| match &stage.part {
            Part::Group(scope) => self.cluster.has_finished(scope, self.release, self.live),
            Part::Step(index) => self.run_of(rollout, *index).is_some_and(|run| run.state == Phase::Succeeded),
            Part::Rest => false,
        };
        let done = stages.iter().take_while(is_done).count();
        stages.drain(..done);
        stages
    }

    fn all_stages(&self, rollout: &Rollout) -> Leg {
        let effects = match (&self.decision.releasing, self.cluster.record.and_then(|record| record.released.as_ref()))
        {
            _ if rollout.undo.is_empty() && rollout.edits.is_empty() => self.pending_effects(),
            (Some(change), _) if !change.effects.is_empty() => change.effects.clone(),
            (_, released) => released.map(|released| released.effects.clone()).unwrap_or_default(),
        };
        let (groups, steps): (&[Scope], &[Step]) =
            rollout.upgrade.as_ref().map_or((&[], &[]), |upgrade| (&upgrade.stages, &upgrade.steps));
        let groups = self.cluster.spec().map_or_else(|| groups.to_vec(), |spec| route::last_of_batches(groups, &spec));
        stages::of(&effects, &groups, steps, &self.release.facts)
    }

    fn run_of(&self, rollout: &Rollout, index: usize) -> Option<&StepRun> {
        self.planner.step_runs(self.cluster.name, rollout.upgrade.as_ref()?).get(index)
    }

    fn begun(&self, rollout: &Rollout, first: Option<&Stage>, earlier: Option<&Work>, is_stuck: bool) -> Begun {
        let is_held = |scope: &Scope| {
            self.release
                .objects
                .iter()
                .any(|object| object.scope() == *scope && self.decision.deferred.contains(object.id()))
        };
        let since = match first.map(|stage| &stage.part) {
            Some(Part::Group(scope)) if !is_held(scope) => Some(self.planner.now),
            Some(Part::Rest) if self.decision.deferred.is_empty() => Some(self.planner.now),
            Some(Part::Step(index)) => self.run_of(rollout, *index).and_then(|run| run.started),
            _ => None,
        };
        let same = earlier.and_then(stage_under_way).filter(|(stage, _)| Some(*stage) == first).map(|(_, begun)| begun);
        Begun {
            serial: rollout.serial,
            started: rollout.started,
            holds_slot: rollout.holds_slot(),
            stage_since: same.and_then(|begun| begun.stage_since).or(since),
            was_stuck: is_stuck || same.is_some_and(|begun| begun.was_stuck),
        }
    }

    fn why_stuck(&self) -> Option<String> {
        let (cluster, rollout) = (self.cluster, self.decision.in_flight());
        let is_elsewhere = |name: &str| self.planner.peers.iter().any(|peer| peer.name == name);
        let why = match (&cluster.blocker, &self.decision.wait) {
            (Some(Blocker::Paused | Blocker::PausedByBackend), _) => "the end of its pause",
            (Some(blocker), _) => return Some(format!("a person, as it is {}", blocker.reason())),
            _ if cluster.halt.is_some() => "the end of its halt",
            _ if rollout.is_some_and(|rollout| rollout.failure.is_some()) => "a person, as its rollout has failed",
            _ if rollout.is_some_and(Rollout::is_stalled) => "a person, as its rollout has stalled",
            (_, Some(Wait::Degraded)) => "its own health",
            (_, Some(Wait::ChecksFailing(_))) => "its checks, which fail",
            (_, Some(Wait::Inseparable(_))) => "a person, as its urgent fix cannot go alone",
            (_, Some(Wait::Wave { wave, status: WaveStatus::Broken, .. })) => return Some(format!("wave {wave}")),
            (_, Some(Wait::Wave { wave, cluster, .. })) if is_elsewhere(cluster) => {
                return Some(format!("wave {wave} on another management cluster"));
            }
            _ => return None,
        };
        Some(why.into())
    }

    /// The time for each machine, if a stage that restarted some has just ended well.
    fn measure(&self, earlier: &Work, current: Option<&Work>) -> Option<Period> {
        let (stage, begun) = stage_under_way(earlier)?;
        let rollout = self.cluster.rollout.as_ref().filter(|rollout| rollout.serial == begun.serial)?;
        let same = current.filter(|work| work.begun.as_ref().is_some_and(|now| now.serial == begun.serial));
        let has_ended = match same {
            Some(work) => work.legs[0].first() != Some(stage),
            None => !rollout.is_in_flight(),
        };
        let is_typical = !begun.was_stuck && stage.impact.is_disruptive() && stage.impact != Impact::Remove;
        let seconds = self.planner.now.duration_since(begun.stage_since?).as_secs() / i64::from(stage.turns.max(1));
        // A record cannot hold a period of more than a year.
        (has_ended && is_typical).then(|| Period(SignedDuration::from_secs(seconds.clamp(1, 86_400))))
    }
}
