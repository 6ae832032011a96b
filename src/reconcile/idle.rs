//! The clusters that a daemon leaves out of its passes, because planning them again would change nothing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::{self, ClusterIndex, IndexEntry, Rendered};
use crate::kube::ChangeSet;
use crate::model::record::{ClusterRecord, State};
use crate::model::rollout::{Policy, WaveProgress};
use crate::model::secret::Locator;
use crate::model::{ObjectId, metal, quick_hash};
use crate::plan::{LeftOut, Outcome};

/// A beat is the interval, or this if that is shorter.
const LONGEST_BEAT: Duration = Duration::from_secs(30);
/// For what only time changes, a rest ends after once to twice this many beats.
const BATCHES: u32 = 10;

struct Rest {
    card: Arc<IndexEntry>,
    outcome: Arc<Outcome>,
    /// Its objects, and the places where its back end looks for others.
    keys: Vec<u64>,
    until: Instant,
}

#[derive(Default)]
pub struct Resting {
    rests: BTreeMap<String, Rest>,
    first_beat: Option<Instant>,
}

/// A cluster as a pass that wrote nothing to it has left it.
pub struct Candidate<'a> {
    pub card: &'a Arc<IndexEntry>,
    pub rendered: &'a Rendered,
    pub record: Option<&'a ClusterRecord>,
    pub outcome: &'a Outcome,
    pub has_executor: bool,
}

/// Empty parts stand for any.
fn place(group: &str, kind: &str, namespace: &str) -> u64 {
    quick_hash(&(group, kind, namespace))
}

/// Always on a beat. Ending one by one, rests would keep an idle daemon busy: each pass has a tidying pass after it,
/// which would find more of them over.
fn end_of_rest(name: &str, interval: Duration, first_beat: Instant, now: Instant) -> Instant {
    let beat = interval.min(LONGEST_BEAT);
    let since_beat = (now - first_beat).as_nanos().checked_rem(beat.as_nanos()).unwrap_or(0);
    let batch = (quick_hash(&name) % u64::from(BATCHES)) as u32;
    now + beat * (1 + BATCHES + batch) - Duration::from_nanos(since_beat as u64)
}

impl Candidate<'_> {
    fn keys(&self) -> Vec<u64> {
        let release = &self.rendered.release;
        let own = &release.facts.namespace;
        let related = backend::of(release.facts.backend).related(release);
        let places = related.iter().map(|(kind, namespace)| place(kind.group(), &kind.kind, namespace));
        let executor = if self.has_executor { place("", "", own) } else { place(metal::GROUP, metal::JOB, own) };
        let owned = self.record.into_iter().flat_map(|record| &record.owned).map(|owned| owned.id.key());
        let keys: HashSet<u64> = self.card.keys().chain(owned).chain(places).chain([executor]).collect();
        keys.into_iter().collect()
    }
}

impl Resting {
    pub fn contains(&self, name: &str) -> bool {
        self.rests.contains_key(name)
    }

    pub fn outcomes(&self) -> Vec<Arc<Outcome>> {
        self.rests.values().map(|rest| rest.outcome.clone()).collect()
    }

    pub fn left_out(&self) -> LeftOut {
        let objects = self.rests.values().flat_map(|rest| rest.keys.iter().copied()).collect();
        LeftOut { objects, names: self.rests.keys().cloned().collect() }
    }

    pub fn add(&mut self, cluster: &Candidate<'_>, interval: Duration, now: Instant) {
        // Nothing says when these change.
        let mut secrets = cluster.rendered.secrets.values().filter(|secret| secret.is_used);
        let is_polled =
            secrets.any(|secret| matches!(secret.locator, Locator::Vault { .. } | Locator::Kubernetes { .. }));
        let first_beat = *self.first_beat.get_or_insert(now);
        let until = if is_polled { now + interval } else { end_of_rest(&cluster.card.name, interval, first_beat, now) };
        let rest =
            Rest { card: cluster.card.clone(), outcome: cluster.outcome.clone().into(), keys: cluster.keys(), until };
        self.rests.insert(cluster.card.name.clone(), rest);
    }

    pub fn wake(&mut self, name: &str) {
        self.rests.remove(name);
    }

    /// Wakes those that git, live objects, their records or time may have changed.
    pub fn wake_changed(&mut self, catalog: &ClusterIndex, objects: &ChangeSet, records: &ChangeSet, now: Instant) {
        let cards: HashSet<*const IndexEntry> = catalog.standalone.iter().map(Arc::as_ptr).collect();
        let keys_of = |id @ ObjectId { group, kind, namespace, .. }: &ObjectId| {
            [id.key(), place(group, kind, namespace), place(group, kind, ""), place("", "", namespace)]
        };
        let changed: HashSet<u64> = objects.objects.iter().flat_map(keys_of).collect();
        records.objects.iter().for_each(|id| self.wake(&id.name));
        self.rests.retain(|_, rest| {
            !(objects.is_partial || records.is_partial)
                && now < rest.until
                && cards.contains(&Arc::as_ptr(&rest.card))
                && (changed.is_empty() || !rest.keys.iter().any(|key| changed.contains(key)))
        });
    }

    /// For each of `keys` that resting clusters have too, wakes one of them and takes the key out. Sharers render an
    /// object alike, so one is enough to say that it is varve's and still wanted.
    pub fn wake_sharers(&mut self, keys: &mut HashSet<u64>) -> HashSet<String> {
        let mut woken = HashSet::new();
        for is_managed in [true, false] {
            for (name, rest) in
                self.rests.iter().filter(|(_, rest)| (rest.outcome.state == State::InSync) == is_managed)
            {
                if rest.keys.iter().filter(|key| keys.remove(key)).count() > 0 {
                    woken.insert(name.clone());
                }
            }
        }
        woken.iter().for_each(|name| self.wake(name));
        woken
    }

    /// Adds the resting clusters to the counts of the others.
    pub fn count_in(&self, waves: Vec<WaveProgress>, policy: &Policy) -> Vec<WaveProgress> {
        let rank = |name: &str| policy.waves.iter().position(|wave| wave.name == name).unwrap_or(policy.waves.len());
        let mut all: BTreeMap<usize, WaveProgress> = waves.into_iter().map(|wave| (rank(&wave.name), wave)).collect();
        for rest in self.rests.values() {
            let name = &policy.wave_of(&rest.card.attributes).1.name;
            all.entry(rank(name))
                .or_insert_with(|| WaveProgress { name: name.clone(), ..Default::default() })
                .clusters += 1;
        }
        all.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_end_in_batches_after_ten_to_twenty_beats() {
        for (interval, beat) in [(2, 2), (30, 30), (3600, 30)] {
            let (interval, beat, start) = (Duration::from_secs(interval), Duration::from_secs(beat), Instant::now());
            let mut ends = HashSet::new();
            for cluster in 0..1000 {
                let now = start + beat * cluster / 1000;
                let end = end_of_rest(&format!("cluster-{cluster}"), interval, start, now);
                assert!((beat * 10..=beat * 20).contains(&(end - now)), "{:?} at {interval:?}", end - now);
                ends.insert(end);
            }
            assert_eq!(ends.len(), 10);
        }
    }
}
