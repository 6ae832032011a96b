//! A daemon's passes, each over just the clusters that something has happened to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::idle::{Candidate, Resting};
use super::{Mode, Pass, Reconciler, now};
use crate::backend::{ClusterIndex, Fleet, IndexEntry};
use crate::kube::{ApiError, Lease};
use crate::model::management;
use crate::model::record::Stored;
use crate::plan::Pruning;
use crate::source::Snapshot;

pub struct IncrementalReconciler<'a> {
    reconciler: &'a Reconciler,
    interval: Duration,
    resting: Resting,
    /// The clusters of the last pass, which need not be rendered again.
    last: Option<(Snapshot, Arc<Fleet>)>,
}

pub struct IncrementalPass {
    /// Without the clusters that were resting.
    pub fleet: Arc<Fleet>,
    pub pass: Pass,
    /// Another pass would let clusters rest, or free the memory of those that now do.
    pub is_settling: bool,
}

/// Clusters that are in a pass for another's sake.
struct Guests {
    /// Of operations that are not over.
    targets: HashSet<String>,
    sharers: HashSet<String>,
}

impl<'a> IncrementalReconciler<'a> {
    pub fn new(reconciler: &'a Reconciler, interval: Duration) -> Self {
        Self { reconciler, interval, resting: Resting::default(), last: None }
    }

    pub fn wake_all(&mut self) {
        self.resting = Resting::default();
    }

    fn render(&mut self, snapshot: Snapshot) -> Result<Fleet, ApiError> {
        let rendered = match self.last.take() {
            Some((was, fleet)) => fleet.render_again(&was, &snapshot),
            None => Fleet::render(&snapshot),
        };
        // The catalog was made from the same bytes.
        rendered.map_err(|_| ApiError::Unreachable("the inventory that was read is no longer readable".into()))
    }

    /// The records of the clusters that are awake.
    async fn gather(&mut self, catalog: &ClusterIndex) -> Result<(Stored, Guests), ApiError> {
        let store = &self.reconciler.records;
        let (ledger, operations) = (store.fleet().await?.unwrap_or_default().ledger, store.operations().await?);
        let current = operations.values().flatten().filter(|record| record.is_current());
        let targets: HashSet<String> = current.flat_map(|record| record.targets.keys().cloned()).collect();
        targets.iter().for_each(|name| self.resting.wake(name));

        let records = store.clusters_where(|name| !self.resting.contains(name)).await?;
        let is_awake = |card: &&Arc<IndexEntry>| {
            records.contains_key(&card.name)
                || (!self.resting.contains(&card.name) && self.reconciler.selector.matches(&card.attributes))
        };
        let (awake, others): (Vec<_>, Vec<_>) = catalog.all().iter().partition(is_awake);
        let owned = records.values().flatten().flat_map(|record| &record.owned).map(|owned| owned.id.key());
        let mut keys: HashSet<u64> = awake.iter().flat_map(|card| card.keys()).chain(owned).collect();
        let mut sharers = self.resting.wake_sharers(&mut keys);
        let unselected = others.into_iter().filter(|card| !self.resting.contains(&card.name));
        sharers.extend(
            unselected
                .filter(|card| card.keys().filter(|key| keys.remove(key)).count() > 0)
                .map(|card| card.name.clone()),
        );

        let records = store.clusters_where(|name| !self.resting.contains(name)).await?;
        Ok((Stored { records, operations, ledger }, Guests { targets, sharers }))
    }

    /// Without a Lease, it only looks.
    pub async fn pass(&mut self, catalog: &ClusterIndex, lease: Option<&Lease>) -> Result<IncrementalPass, ApiError> {
        let reconciler = self.reconciler;
        // News is taken before anything is read, so whatever this pass misses wakes its cluster for the next.
        let news = [&reconciler.observer, &reconciler.records.observer].map(|observer| observer.take_changes());
        self.resting.wake_changed(catalog, &news[0], &news[1], Instant::now());
        let (mut stored, guests) = match self.gather(catalog).await {
            Err(error) if error.is(403) && lease.is_none() => return self.report_without_records(catalog).await,
            gathered => gathered?,
        };
        let mut snapshot = catalog.part(|card| {
            let is_ours = reconciler.selector.matches(&card.attributes) || stored.records.contains_key(&card.name);
            guests.targets.contains(&card.name)
                || guests.sharers.contains(&card.name)
                || (is_ours && !self.resting.contains(&card.name))
        });
        let mut fleet = self.render(snapshot.clone())?;
        let needs_all = lease.is_some() && needs_all(&fleet, &stored);
        if needs_all {
            (self.resting, self.last) = (Resting::default(), Some((snapshot, fleet.into())));
            (snapshot, stored) = (catalog.snapshot.clone(), reconciler.records.all().await?);
            fleet = self.render(snapshot.clone())?.with_origins(&snapshot, now());
        }
        let fleet = self.last.insert((snapshot, fleet.into())).1.clone();

        let mut pass = match lease {
            Some(lease) => {
                reconciler.pass_over(&fleet, stored, &|name| self.resting.contains(name), Mode::Write(lease)).await?
            }
            None => {
                let survey = reconciler.drift_report_of(&fleet, &stored, &self.resting.left_out()).await?;
                Pass {
                    clusters: survey.clusters,
                    waves: survey.waves,
                    before: stored.clone(),
                    after: stored,
                    ..Pass::default()
                }
            }
        };
        pass.idle = self.resting.outcomes();
        pass.waves = self.resting.count_in(pass.waves, &fleet.settings.config.rollout);
        // Where a watch is refused, every pass lists, and one more would gain nothing.
        let is_settling = !needs_all
            && self.let_rest(catalog, &fleet, &pass, &guests)
            && news.iter().all(|changes| !changes.is_partial);
        [&reconciler.observer, &reconciler.records.observer].iter().for_each(|observer| observer.pack());
        Ok(IncrementalPass { fleet, pass, is_settling })
    }

    /// For an identity that may not read the records.
    async fn report_without_records(&mut self, catalog: &ClusterIndex) -> Result<IncrementalPass, ApiError> {
        self.wake_all();
        let fleet = self.render(catalog.snapshot.clone())?;
        let fleet = self.last.insert((catalog.snapshot.clone(), fleet.into())).1.clone();
        let pass = Pass { clusters: self.reconciler.drift_report(&fleet).await?.clusters, ..Pass::default() };
        Ok(IncrementalPass { fleet, pass, is_settling: false })
    }

    /// Says whether any cluster now rests, or has changed and so may next time.
    fn let_rest(&mut self, catalog: &ClusterIndex, fleet: &Fleet, pass: &Pass, guests: &Guests) -> bool {
        let cards: HashMap<&str, &Arc<IndexEntry>> =
            catalog.standalone.iter().map(|card| (&*card.name, card)).collect();
        let mut is_settling = false;
        for outcome in pass.clusters.iter().filter(|outcome| !guests.targets.contains(&outcome.name)) {
            let rendered = fleet.get(&outcome.name).and_then(|member| member.rendered.as_deref());
            let Some((card, rendered)) = cards.get(&*outcome.name).zip(rendered) else { continue };
            let [before, record] =
                [&pass.before, &pass.after].map(|stored| stored.records.get(&outcome.name)?.as_deref().ok());
            let wave = fleet.settings.config.rollout.wave_of(&card.attributes).1;
            let has_executor = self.reconciler.executor.serves(&card.name);
            let candidate = Candidate { card, rendered, record, outcome, has_executor };
            if before.map(std::ptr::from_ref) != record.map(std::ptr::from_ref) {
                is_settling = true;
            } else if outcome.is_idle(record, wave, now()) {
                self.resting.add(&candidate, self.interval, Instant::now());
                is_settling |= !guests.sharers.contains(&outcome.name);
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
