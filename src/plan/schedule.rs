//! One pass over the whole fleet: which changes and operations start, and why the others wait.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::board::{ClusterRef, Scheduler};
use super::operations::OperationsPlan;
use super::wait::WaveStatus;
use super::{Assessment, Blocker, Planner, Wait};
use crate::model::rollout::WaveProgress;
use crate::model::{Effect, Impact, Live, ObjectId};

#[derive(Default)]
pub struct Schedule {
    pub operations: OperationsPlan,
    pub waves: Vec<WaveProgress>,
    /// When time alone next lets something start.
    pub wake: Option<Timestamp>,
}

impl<'a> Assessment<'a> {
    pub(super) fn seat(&self) -> ClusterRef<'a> {
        ClusterRef { name: self.name, attributes: self.attributes }
    }

    /// Whether later waves wait for it. One that nobody expects to move would hold them for good.
    pub(super) fn counts(&self, now: Timestamp) -> bool {
        let is_frozen = self.rendered().is_some_and(|it| it.cluster.spec.maintenance.freeze_at(now).is_some());
        let is_apart = matches!(
            self.blocker,
            Some(
                Blocker::Paused
                    | Blocker::PausedByBackend
                    | Blocker::Orphaned
                    | Blocker::Destroyed(_)
                    | Blocker::Destroying(_)
            )
        );
        self.released.is_some() && !is_apart && (!is_frozen || self.in_flight().is_some())
    }

    fn take_place(&self, board: &mut Scheduler<'a>, now: Timestamp) {
        let seat = self.seat();
        if let Some(rollout) = self.in_flight() {
            board.holds_slot(seat, rollout.failure.is_some());
        }
        if !self.counts(now) {
            return;
        }
        if let Some(rollout) = &self.rollout {
            let failed = rollout.failure.as_ref().map(|_| WaveStatus::Failed);
            let standing = failed.or_else(|| board.after_finishing(seat, rollout.healthy_since));
            standing.into_iter().for_each(|standing| board.stands(seat, &rollout.edits, standing));
        }
        let is_gated = self.change.as_ref().is_some_and(|change| Effect::total(&change.effects).0 > Impact::None);
        match (&self.blocker, self.member) {
            (Some(_), Some(member)) if member.rendered.is_none() => board.is_broken(seat, &member.entry.reads),
            (Some(_), None) => board.is_broken(seat, &[]),
            (Some(_), _) => board.stands(seat, &self.edits, WaveStatus::Broken),
            (None, _) if is_gated => board.stands(seat, &self.edits, WaveStatus::Waiting),
            _ => {}
        }
    }
}

impl<'a> Planner<'a> {
    /// `all` is sorted by name. `contested` objects are not healed: another writer keeps changing them back.
    pub fn schedule(&self, all: &mut [Assessment<'a>], live: &Live, contested: &BTreeSet<ObjectId>) -> Schedule {
        let mut board = Scheduler::new(&self.fleet.settings.config.rollout, self.now);
        let mut operations = self.accept_operations(all);
        let proposals = self.observe_operations(&mut operations, all, live);
        all.iter().for_each(|it| it.take_place(&mut board, self.now));
        self.seat_operations(&operations, all, &mut board);
        let unready = super::providers::unready(all, live);
        for it in all.iter_mut().filter(|it| it.is_selected) {
            if !it.wait_for_providers(&unready) {
                self.admit(it, &mut board, operations.running_on(it.name), contested, live);
            }
        }
        let mut waits = self.start_operations(&mut operations, proposals, all, &mut board, live);
        operations.conclude(self.stored);
        waits.extend(all.iter().filter_map(|it| it.wait.as_ref().and_then(Wait::until)));
        Schedule {
            waves: self.waves(all, &board),
            wake: waits.into_iter().filter(|time| *time > self.now).min(),
            operations,
        }
    }

    fn waves(&self, all: &[Assessment<'a>], board: &Scheduler<'a>) -> Vec<WaveProgress> {
        let mut waves = BTreeMap::<usize, WaveProgress>::new();
        for it in all.iter().filter(|it| it.name != crate::model::management::NAME) {
            let (rank, wave) = self.fleet.settings.config.rollout.wave_of(it.attributes);
            let progress =
                waves.entry(rank).or_insert_with(|| WaveProgress { name: wave.name.clone(), ..Default::default() });
            let soaks = it.rollout.as_ref().and_then(|rollout| board.after_finishing(it.seat(), rollout.healthy_since));
            progress.clusters += 1;
            match it.in_flight() {
                Some(rollout) if rollout.failure.is_some() => progress.failed += 1,
                Some(_) => progress.rolling += 1,
                None if it.wait.is_some() => progress.waiting += 1,
                None => progress.soaking += usize::from(matches!(soaks, Some(WaveStatus::Soaking(_)))),
            }
        }
        waves.into_values().collect()
    }
}
