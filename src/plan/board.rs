//! The gates: who holds the fleet's slots, who is ahead with which edit, and so who may start.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::wait::{Wait, WaveStatus};
use crate::model::maintenance::Maintenance;
use crate::model::rollout::{Approval, Gate, Policy};
use crate::model::{Attributes, Impact};

/// A cluster, as the gates see it.
#[derive(Clone, Copy)]
pub struct ClusterRef<'a> {
    pub name: &'a str,
    pub attributes: &'a Attributes,
}

/// Work that asks to start.
pub struct Candidate<'a> {
    pub maintenance: &'a Maintenance,
    pub impact: Impact,
    /// The edits for which it follows earlier waves.
    pub edits: &'a BTreeSet<String>,
    /// One that names this very plan.
    pub approval: Option<&'a Approval>,
    /// How it waits without one, if it needs one.
    pub unapproved: Option<Wait>,
    pub needs_slot: bool,
}

pub struct Scheduler<'a> {
    policy: &'a Policy,
    now: Timestamp,
    /// By wave and name, and whether it has failed.
    holders: BTreeMap<usize, BTreeMap<&'a str, (&'a Attributes, bool)>>,
    /// For each edit and wave, the cluster that is most in the way.
    ahead: HashMap<String, BTreeMap<usize, (WaveStatus, &'a str)>>,
    /// Clusters that do not render, each with its wave and the files that it is known to read.
    broken: Vec<(usize, &'a str, &'a [Arc<str>])>,
}

/// Why work of this impact may not start now, as far as time goes.
pub fn closed(maintenance: &Maintenance, impact: Impact, approval: Option<&Approval>, now: Timestamp) -> Option<Wait> {
    let applies = |gate: Gate| !approval.is_some_and(|approval| approval.waive.contains(&gate));
    if let Some((name, until)) = maintenance.freeze_at(now).filter(|_| impact > Impact::None && applies(Gate::Freeze)) {
        return Some(Wait::Freeze { name: name.into(), until });
    }
    let opens = (impact.is_disruptive() && applies(Gate::Window)).then(|| maintenance.window_from(now))?;
    opens.as_ref().is_none_or(|opens| opens.timestamp() > now).then_some(Wait::Window(opens))
}

impl<'a> Scheduler<'a> {
    pub fn new(policy: &'a Policy, now: Timestamp) -> Self {
        Self { policy, now, holders: BTreeMap::new(), ahead: HashMap::new(), broken: Vec::new() }
    }

    fn rank(&self, seat: ClusterRef<'_>) -> usize {
        self.policy.wave_of(seat.attributes).0
    }

    pub fn holds_slot(&mut self, seat: ClusterRef<'a>, has_failed: bool) {
        let holders = self.holders.entry(self.rank(seat)).or_default();
        holders.entry(seat.name).or_insert((seat.attributes, false)).1 |= has_failed;
    }

    pub fn stands(&mut self, seat: ClusterRef<'a>, edits: &BTreeSet<String>, standing: WaveStatus) {
        let (rank, entry) = (self.rank(seat), (standing, seat.name));
        for edit in edits {
            let worst = self.ahead.entry(edit.clone()).or_default().entry(rank).or_insert_with(|| entry.clone());
            if entry.0 > worst.0 {
                *worst = entry.clone();
            }
        }
    }

    /// Where a cluster stands that finished its work, and has been healthy since then or is not.
    pub fn after_finishing(&self, seat: ClusterRef<'_>, healthy_since: Option<Timestamp>) -> Option<WaveStatus> {
        let Some(since) = healthy_since else { return Some(WaveStatus::Rolling) };
        let soak = self.policy.wave_of(seat.attributes).1.soak;
        (!soak.0.is_zero() && soak.after(since) > self.now).then(|| WaveStatus::Soaking(soak.after(since)))
    }

    pub fn is_broken(&mut self, seat: ClusterRef<'a>, reads: &'a [Arc<str>]) {
        self.broken.push((self.rank(seat), seat.name, reads));
    }

    fn earlier_wave(&self, rank: usize, edits: &BTreeSet<String>, soaks: bool) -> Option<Wait> {
        let ahead = edits.iter().filter_map(|edit| self.ahead.get(edit)).flat_map(|waves| waves.range(..rank));
        let files = || edits.iter().filter_map(|edit| Some(edit.rsplit_once('#')?.0)).filter(|file| !file.is_empty());
        // A cluster whose own file cannot be parsed may read any layer.
        let reads = |known: &[Arc<str>], file: &str| {
            known.iter().any(|read| **read == *file) || (known.len() < 2 && !file.starts_with("clusters/"))
        };
        let broken =
            self.broken.iter().filter(|(wave, _, known)| *wave < rank && files().any(|file| reads(known, file)));
        let all = ahead.map(|(wave, (standing, name))| (standing.clone(), *wave, *name));
        let (standing, wave, cluster) = all
            .chain(broken.map(|(wave, name, _)| (WaveStatus::Broken, *wave, *name)))
            .filter(|(standing, ..)| soaks || !matches!(standing, WaveStatus::Soaking(_)))
            .max()?;
        Some(Wait::Wave { wave: self.policy.waves[wave].name.clone(), cluster: cluster.into(), standing })
    }

    fn no_slot(&self, seat: ClusterRef<'_>) -> Option<Wait> {
        let (rank, wave) = self.policy.wave_of(seat.attributes);
        let holders = self.holders.get(&rank).filter(|holders| !holders.contains_key(seat.name))?;
        let limits = wave.max_per.iter().map(|(key, limit)| (Some(key), *limit)).chain([(None, wave.max_parallel())]);
        limits.filter(|(_, limit)| holders.len() >= *limit).find_map(|(key, limit)| {
            let is_peer = |other: &Attributes| key.is_none_or(|key| other.get(key) == seat.attributes.get(key));
            let peers = || holders.iter().filter(|(_, (attributes, _))| is_peer(attributes));
            let (holder, (_, has_failed)) = peers().min_by_key(|(_, (_, has_failed))| !has_failed)?;
            let wait = Wait::Slot { wave: wave.name.clone(), holder: holder.to_string(), has_failed: *has_failed };
            (peers().count() >= limit).then_some(wait)
        })
    }

    /// Gives the request a slot, or the first reason why not.
    pub fn admit(&mut self, seat: ClusterRef<'a>, request: Candidate<'_>) -> Result<(), Wait> {
        let applies = |gate: Gate| !request.approval.is_some_and(|approval| approval.waive.contains(&gate));
        let time = closed(request.maintenance, request.impact, request.approval, self.now);
        let queues = request.needs_slot && applies(Gate::Wave);
        let wait = (time.clone().filter(|wait| matches!(wait, Wait::Freeze { .. })))
            .or_else(|| {
                queues.then(|| self.earlier_wave(self.rank(seat), request.edits, applies(Gate::Soak))).flatten()
            })
            .or(request.unapproved.clone().filter(|_| request.approval.is_none()))
            .or(time)
            .or_else(|| queues.then(|| self.no_slot(seat)).flatten());
        if wait.is_none() && request.impact > Impact::None {
            self.holds_slot(seat, false);
        }
        wait.map_or(Ok(()), Err)
    }
}
