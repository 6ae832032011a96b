//! The gates. Before a change, a heal or an operation starts on machines, it is told to wait here or given a slot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::wait::{Wait, WaveStatus};
use crate::model::maintenance::Maintenance;
use crate::model::rollout::{Approval, Gate, Policy};
use crate::model::{Attributes, Impact};

#[cfg(test)]
mod tests;

#[derive(Clone, Copy)]
pub struct ClusterRef<'a> {
    pub name: &'a str,
    pub attributes: &'a Attributes,
}

/// Work that asks to start.
pub struct Candidate<'a> {
    pub maintenance: &'a Maintenance,
    pub impact: Impact,
    /// The edits in git that earlier waves must finish first.
    pub edits: &'a BTreeSet<String>,
    /// An approval of this very plan.
    pub approval: Option<&'a Approval>,
    /// The wait to report if an approval is required and missing.
    pub unapproved: Option<Wait>,
    pub needs_slot: bool,
}

impl Candidate<'_> {
    fn obeys_wave_limits(&self) -> bool {
        self.needs_slot && !is_waived(Gate::Wave, self.approval)
    }
}

/// Knows who holds the fleet's slots, and who is ahead with which edit.
pub struct Scheduler<'a> {
    policy: &'a Policy,
    now: Timestamp,
    /// By wave, and then by name.
    holders: BTreeMap<usize, BTreeMap<&'a str, Holder<'a>>>,
    /// For each edit and wave, the cluster that is most in the way.
    ahead: HashMap<String, BTreeMap<usize, Obstacle<'a>>>,
    broken: Vec<Broken<'a>>,
}

struct Holder<'a> {
    attributes: &'a Attributes,
    has_failed: bool,
}

/// A cluster of an earlier wave. The greater is more in the way.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Obstacle<'a> {
    status: WaveStatus,
    wave: usize,
    cluster: &'a str,
}

/// A cluster that does not render, so its edits are not known.
struct Broken<'a> {
    wave: usize,
    cluster: &'a str,
    known_files: &'a [Arc<str>],
}

impl Broken<'_> {
    /// If only its own file is known, that could not be parsed, and it may read any layer.
    fn may_read(&self, file: &str) -> bool {
        let is_unparsed = self.known_files.len() < 2;
        self.known_files.iter().any(|known| **known == *file) || (is_unparsed && !file.starts_with("clusters/"))
    }
}

impl<'a> Scheduler<'a> {
    /// Gives the candidate a slot, or the first reason why not.
    pub fn admit(&mut self, cluster: ClusterRef<'a>, candidate: &Candidate<'_>) -> Result<(), Wait> {
        check_freeze(candidate.maintenance, candidate.impact, candidate.approval, self.now)?;
        self.check_earlier_waves(cluster, candidate)?;
        check_approval(candidate)?;
        check_window(candidate.maintenance, candidate.impact, candidate.approval, self.now)?;
        self.check_slots(cluster, candidate)?;
        if candidate.impact > Impact::None {
            self.hold_slot(cluster, false);
        }
        Ok(())
    }

    fn check_earlier_waves(&self, cluster: ClusterRef<'_>, candidate: &Candidate<'_>) -> Result<(), Wait> {
        if !candidate.obeys_wave_limits() {
            return Ok(());
        }
        let is_excused = |obstacle: &Obstacle<'_>| {
            matches!(obstacle.status, WaveStatus::Soaking(_)) && is_waived(Gate::Soak, candidate.approval)
        };
        let obstacles = self.obstacles(self.rank(cluster), candidate.edits);
        match obstacles.into_iter().filter(|obstacle| !is_excused(obstacle)).max() {
            Some(Obstacle { status, wave, cluster }) => {
                Err(Wait::Wave { wave: self.policy.waves[wave].name.clone(), cluster: cluster.into(), status })
            }
            None => Ok(()),
        }
    }

    /// The clusters of waves before `rank` that are not through with one of these edits.
    fn obstacles(&self, rank: usize, edits: &BTreeSet<String>) -> Vec<Obstacle<'a>> {
        let by_wave = edits.iter().filter_map(|edit| self.ahead.get(edit));
        let mut obstacles: Vec<_> =
            by_wave.flat_map(|waves| waves.range(..rank)).map(|(_, ahead)| ahead.clone()).collect();
        // An edit's key is FILE#HASH.
        let files = || edits.iter().filter_map(|edit| Some(edit.rsplit_once('#')?.0)).filter(|file| !file.is_empty());
        for broken in &self.broken {
            if broken.wave < rank && files().any(|file| broken.may_read(file)) {
                obstacles.push(Obstacle { status: WaveStatus::Broken, wave: broken.wave, cluster: broken.cluster });
            }
        }
        obstacles
    }

    fn check_slots(&self, cluster: ClusterRef<'_>, candidate: &Candidate<'_>) -> Result<(), Wait> {
        let (rank, wave) = self.policy.wave_of(cluster.attributes);
        let Some(holders) = self.holders.get(&rank) else { return Ok(()) };
        if !candidate.obeys_wave_limits() || holders.contains_key(cluster.name) {
            return Ok(());
        }
        let per_key = wave.max_per.iter().map(|(key, limit)| (Some(key), *limit));
        for (key, limit) in per_key.chain([(None, wave.max_parallel())]) {
            let is_peer =
                |holder: &Holder<'_>| key.is_none_or(|key| holder.attributes.get(key) == cluster.attributes.get(key));
            let peers = || holders.iter().filter(|(_, holder)| is_peer(holder));
            // The first test spares a large fleet the counting. A holder that has failed is the one to name.
            if holders.len() >= limit
                && peers().count() >= limit
                && let Some((name, holder)) = peers().min_by_key(|(_, holder)| !holder.has_failed)
            {
                return Err(Wait::Slot {
                    wave: wave.name.clone(),
                    holder: name.to_string(),
                    has_failed: holder.has_failed,
                });
            }
        }
        Ok(())
    }

    pub fn new(policy: &'a Policy, now: Timestamp) -> Self {
        Self { policy, now, holders: BTreeMap::new(), ahead: HashMap::new(), broken: Vec::new() }
    }

    fn rank(&self, cluster: ClusterRef<'_>) -> usize {
        self.policy.wave_of(cluster.attributes).0
    }

    pub fn hold_slot(&mut self, cluster: ClusterRef<'a>, has_failed: bool) {
        let holders = self.holders.entry(self.rank(cluster)).or_default();
        let holder = holders.entry(cluster.name).or_insert(Holder { attributes: cluster.attributes, has_failed });
        holder.has_failed |= has_failed;
    }

    pub fn note_status(&mut self, cluster: ClusterRef<'a>, edits: &BTreeSet<String>, status: WaveStatus) {
        let obstacle = Obstacle { status, wave: self.rank(cluster), cluster: cluster.name };
        for edit in edits {
            let waves = self.ahead.entry(edit.clone()).or_default();
            let worst = waves.entry(obstacle.wave).or_insert_with(|| obstacle.clone());
            if obstacle.status > worst.status {
                *worst = obstacle.clone();
            }
        }
    }

    pub fn note_broken(&mut self, cluster: ClusterRef<'a>, known_files: &'a [Arc<str>]) {
        self.broken.push(Broken { wave: self.rank(cluster), cluster: cluster.name, known_files });
    }
}

/// The gates for the next stage of work that has its slot already.
pub fn check_time(
    maintenance: &Maintenance,
    impact: Impact,
    approval: Option<&Approval>,
    now: Timestamp,
) -> Result<(), Wait> {
    check_freeze(maintenance, impact, approval, now)?;
    check_window(maintenance, impact, approval, now)
}

fn check_freeze(
    maintenance: &Maintenance,
    impact: Impact,
    approval: Option<&Approval>,
    now: Timestamp,
) -> Result<(), Wait> {
    match maintenance.freeze_at(now) {
        Some((name, until)) if impact > Impact::None && !is_waived(Gate::Freeze, approval) => {
            Err(Wait::Freeze { name: name.into(), until })
        }
        _ => Ok(()),
    }
}

fn check_approval(candidate: &Candidate<'_>) -> Result<(), Wait> {
    match &candidate.unapproved {
        Some(wait) if candidate.approval.is_none() => Err(wait.clone()),
        _ => Ok(()),
    }
}

fn check_window(
    maintenance: &Maintenance,
    impact: Impact,
    approval: Option<&Approval>,
    now: Timestamp,
) -> Result<(), Wait> {
    if !impact.is_disruptive() || is_waived(Gate::Window, approval) {
        return Ok(());
    }
    match maintenance.window_from(now) {
        Some(opens) if opens.timestamp() <= now => Ok(()),
        opens => Err(Wait::Window(opens)),
    }
}

fn is_waived(gate: Gate, approval: Option<&Approval>) -> bool {
    approval.is_some_and(|approval| approval.waive.contains(&gate))
}
