//! A daemon's passes, each over just the clusters that something has happened to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::idle::{Candidate, IdleClusters};
use super::peers::{Elsewhere, PeerReports};
use super::{Mode, Pass, Reconciler, now};
use crate::backend::{ClusterIndex, Fleet, IndexEntry};
use crate::kube::{ApiError, Lease};
use crate::model::halt::Halts;
use crate::model::management;
use crate::model::record::Stored;
use crate::plan::Pruning;
use crate::source::Snapshot;

pub struct IncrementalReconciler<'a> {
    reconciler: &'a Reconciler,
    interval: Duration,
    idle: IdleClusters,
    /// Those that the idle clusters were planned with.
    halts: Halts,
    /// The clusters of the last pass, which need not be rendered again.
    last: Option<(Snapshot, Arc<Fleet>)>,
}

pub struct IncrementalPass {
    /// Without the clusters that were idle.
    pub fleet: Arc<Fleet>,
    pub pass: Pass,
    /// Another pass would find more clusters idle, or free the memory of those that now are.
    pub is_settling: bool,
}

/// Clusters that are in a pass for another's sake.
struct Dependents {
    /// Of operations that are not over.
    targets: HashSet<String>,
    sharers: HashSet<String>,
}

impl<'a> IncrementalReconciler<'a> {
    pub fn new(reconciler: &'a Reconciler, interval: Duration) -> Self {
        Self { reconciler, interval, idle: IdleClusters::default(), halts: Halts::default(), last: None }
    }

    pub fn wake_all(&mut self) {
        self.idle = IdleClusters::default();
    }

    fn render(&mut self, snapshot: Snapshot) -> Result<Fleet, ApiError> {
        let rendered = match self.last.take() {
            Some((was, fleet)) => fleet.render_again(&was, &snapshot),
            None => Fleet::render(&snapshot),
        };
        // The index was made from the same bytes.
        rendered.map_err(|_| ApiError::Unreachable("the inventory that was read is no longer readable".into()))
    }

    /// The records of the clusters that are awake.
    async fn gather(&mut self, index: &ClusterIndex) -> Result<(Stored, Dependents), ApiError> {
        let store = &self.reconciler.records;
        let (ledger, operations) = (store.fleet().await?.unwrap_or_default().ledger, store.operations().await?);
        let halts = store.halts().await?;
        if halts != self.halts {
            self.wake_all();
            self.halts = halts.clone();
        }
        let current = operations.values().flatten().filter(|record| record.is_current());
        let targets: HashSet<String> = current.flat_map(|record| record.targets.keys().cloned()).collect();
        for name in &targets {
            self.idle.wake(name);
        }

        let records = store.clusters_where(|name| !self.idle.contains(name)).await?;
        let is_awake = |entry: &&Arc<IndexEntry>| {
            records.contains_key(&entry.name)
                || (!self.idle.contains(&entry.name) && self.reconciler.selector.matches(&entry.attributes))
        };
        let (awake, others): (Vec<_>, Vec<_>) = index.all().iter().partition(is_awake);
        let owned = records.values().flatten().flat_map(|record| &record.owned).map(|owned| owned.id.key());
        let mut keys: HashSet<u64> = awake.iter().flat_map(|entry| entry.keys()).chain(owned).collect();
        let mut sharers = self.idle.wake_sharers(&mut keys);
        let unselected = others.into_iter().filter(|entry| !self.idle.contains(&entry.name));
        sharers.extend(
            unselected
                .filter(|entry| entry.keys().filter(|key| keys.remove(key)).count() > 0)
                .map(|entry| entry.name.clone()),
        );

        // A new cluster may be a copy of one that has its endpoint.
        let is_released = |name: &str| records.get(name).into_iter().flatten().any(|record| record.released.is_some());
        let endpoints: HashSet<u64> =
            awake.iter().filter(|entry| !is_released(&entry.name)).filter_map(|entry| entry.endpoint).collect();
        for entry in index.all().iter().filter(|entry| entry.endpoint.is_some_and(|own| endpoints.contains(&own))) {
            if self.idle.is_managed(&entry.name) {
                self.idle.wake(&entry.name);
                sharers.insert(entry.name.clone());
            }
        }

        let records = store.clusters_where(|name| !self.idle.contains(name)).await?;
        Ok((Stored { records, operations, halts, ledger }, Dependents { targets, sharers }))
    }

    /// Without a Lease, it only looks.
    pub async fn pass(
        &mut self,
        index: &ClusterIndex,
        peers: &PeerReports,
        lease: Option<&Lease>,
    ) -> Result<IncrementalPass, ApiError> {
        let reconciler = self.reconciler;
        // Changes are taken before anything is read, so whatever this pass misses wakes its cluster for the next.
        let changes = [&reconciler.observer, &reconciler.records.observer].map(|observer| observer.take_changes());
        self.idle.wake_changed(index, &changes[0], &changes[1], Instant::now());
        for name in reconciler.deliveries.take_unrecorded() {
            self.idle.wake(&name);
        }
        let (mut stored, dependents) = match self.gather(index).await {
            Err(error) if error.is(403) && lease.is_none() => return self.report_without_records(index).await,
            gathered => gathered?,
        };
        let mut snapshot = index.part(|entry| {
            let is_ours = reconciler.selector.matches(&entry.attributes) || stored.records.contains_key(&entry.name);
            dependents.targets.contains(&entry.name)
                || dependents.sharers.contains(&entry.name)
                || (is_ours && !self.idle.contains(&entry.name))
        });
        let mut fleet = self.render(snapshot.clone())?;
        let needs_all = lease.is_some() && needs_all(&fleet, &stored);
        if needs_all {
            self.wake_all();
            self.last = Some((snapshot, fleet.into()));
            snapshot = index.snapshot.clone();
            stored = reconciler.records.all().await?;
            fleet = self.render(snapshot.clone())?.with_origins(now());
        }
        let fleet = self.last.insert((snapshot, fleet.into())).1.clone();

        let mut pass = match lease {
            Some(lease) => {
                let elsewhere = self.elsewhere(index, peers, &fleet, &stored);
                reconciler
                    .pass_over(&fleet, stored, &|name| self.idle.contains(name), elsewhere, Mode::Write(lease))
                    .await?
            }
            None => {
                let report = reconciler.drift_report_of(&fleet, &stored, &self.idle.left_out()).await?;
                Pass {
                    clusters: report.clusters,
                    waves: report.waves,
                    before: stored.clone(),
                    after: stored,
                    ..Pass::default()
                }
            }
        };
        pass.idle = self.idle.outcomes();
        pass.waves = self.idle.count_in(pass.waves, &fleet.settings.config.rollout);
        // Where a watch is refused, every pass lists, and one more would gain nothing.
        let is_settling = !needs_all
            && self.set_aside(index, &fleet, &pass, &dependents)
            && changes.iter().all(|changes| !changes.is_partial);
        reconciler.observer.pack();
        reconciler.records.observer.pack();
        Ok(IncrementalPass { fleet, pass, is_settling })
    }

    fn elsewhere(&self, index: &ClusterIndex, peers: &PeerReports, fleet: &Fleet, stored: &Stored) -> Elsewhere {
        let is_own = |entry: &&Arc<IndexEntry>| {
            self.reconciler.selector.matches(&entry.attributes)
                || stored.records.contains_key(&entry.name)
                || self.idle.contains(&entry.name)
        };
        let own = index.all().iter().filter(is_own).map(|entry| &entry.attributes);
        let others = index.all().iter().filter(|entry| !is_own(entry));
        peers.about(
            &fleet.settings.config.rollout,
            own,
            others.map(|entry| (&*entry.name, &entry.attributes)).collect(),
        )
    }

    /// For an identity that may not read the records.
    async fn report_without_records(&mut self, index: &ClusterIndex) -> Result<IncrementalPass, ApiError> {
        self.wake_all();
        let fleet = self.render(index.snapshot.clone())?;
        let fleet = self.last.insert((index.snapshot.clone(), fleet.into())).1.clone();
        let pass = Pass { clusters: self.reconciler.drift_report(&fleet).await?.clusters, ..Pass::default() };
        Ok(IncrementalPass { fleet, pass, is_settling: false })
    }

    /// Says whether any cluster has become idle, or has changed and so may be next time.
    fn set_aside(&mut self, index: &ClusterIndex, fleet: &Fleet, pass: &Pass, dependents: &Dependents) -> bool {
        let entries: HashMap<&str, &Arc<IndexEntry>> =
            index.standalone.iter().map(|entry| (&*entry.name, entry)).collect();
        let mut is_settling = false;
        for outcome in pass.clusters.iter().filter(|outcome| !dependents.targets.contains(&outcome.name)) {
            let rendered = fleet.get(&outcome.name).and_then(|member| member.rendered.as_deref());
            let Some((entry, rendered)) = entries.get(&*outcome.name).zip(rendered) else { continue };
            let [before, record] =
                [&pass.before, &pass.after].map(|stored| stored.records.get(&outcome.name)?.as_deref().ok());
            let wave = fleet.settings.config.rollout.wave_of(&entry.attributes).1;
            let has_executor = self.reconciler.executor.serves(&entry.name);
            let candidate = Candidate { entry, rendered, record, outcome, has_executor };
            if before.map(std::ptr::from_ref) != record.map(std::ptr::from_ref) {
                is_settling = true;
            } else if outcome.is_idle(record, wave, now()) {
                self.idle.add(&candidate, self.interval, Instant::now());
                is_settling |= !dependents.sharers.contains(&outcome.name);
            }
        }
        is_settling
    }
}

/// A new operation chooses its targets among all clusters, and a provider may go only if none uses it.
fn needs_all(fleet: &Fleet, stored: &Stored) -> bool {
    let mut ids = fleet.operations.iter().filter_map(|file| Some(&file.content.as_ref()?.0.id));
    let mut providers = stored.records.get(management::NAME).into_iter().flatten();
    ids.any(|id| !stored.operations.contains_key(id))
        || stored.ledger.operations_since.is_none()
        || providers.any(|record| Pruning::candidates(record).next().is_some())
}
