//! Deleting what releases have left behind, after everything else and on a fresh listing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Reconciler;
use super::cluster::failure;
use crate::backend::Fleet;
use crate::kube::{ApiError, Lease};
use crate::model::record::{ClusterRecord, Stored};
use crate::model::{Live, Wanted};
use crate::plan::{Action, Outcome, Planner, Pruning};

/// A pool's deployment goes, then its templates, then the record forgets them.
const ROUNDS: usize = 3;

/// Beyond this, one listing of everything is cheaper.
const MAX_NAMESPACES: usize = 8;

/// Where anything can be that bears on what these clusters may prune. An empty name means everywhere.
fn namespaces<'a>(records: impl Iterator<Item = &'a ClusterRecord>) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for record in records {
        all.extend(record.owned.iter().map(|owned| owned.id.namespace.clone()).filter(|name| !name.is_empty()));
        let related = record.release().map(|release| crate::backend::of(release.facts.backend).related(release));
        all.extend(related.into_iter().flatten().map(|(_, namespace)| namespace));
    }
    if all.is_empty() || all.contains("") || all.len() > MAX_NAMESPACES { [String::new()].into() } else { all }
}

impl Reconciler {
    pub(super) async fn prune(
        &self,
        fleet: &Fleet,
        mut stored: Stored,
        seen: &Live,
        settled: &BTreeSet<String>,
        outcomes: &mut [Outcome],
        lease: &Lease,
    ) -> Result<(), ApiError> {
        for round in 0..ROUNDS {
            let planner = Planner::new(fleet, &stored, super::now());
            let has_candidates = |name: &&String| {
                planner.record(name).is_some_and(|record| Pruning::candidates(record).next().is_some())
            };
            let names: Vec<&String> = settled.iter().filter(has_candidates).collect();
            if names.is_empty() {
                break;
            }
            let needed = names.iter().filter_map(|name| planner.record(name)).flat_map(Pruning::kinds);
            let wanted = Wanted {
                kinds: needed.chain(seen.0.keys().cloned()).chain(self.observer.watched_kinds()).collect(),
                secrets: names.iter().flat_map(|name| planner.secrets_of(name)).collect(),
            };
            let namespaces = namespaces(names.iter().filter_map(|name| planner.record(name)));
            let plan = |live: &Live| -> Vec<(&String, Pruning)> {
                let plans = names.iter().map(|name| (*name, planner.prune(name, live)));
                plans.filter(|(_, pruning)| !pruning.delete.is_empty() || !pruning.forget.is_empty()).collect()
            };
            // A daemon's cache is enough to see that there is nothing to do, but not to delete by.
            if round == 0 && self.observer.is_cached() && plan(&self.observer.observe_wanted(&wanted).await?).is_empty()
            {
                break;
            }
            let mut changed = Vec::new();
            let mut deleted = false;
            for (name, pruning) in plan(&self.observer.observe_afresh(&wanted, &namespaces).await?) {
                let (Some(record), Some(outcome)) =
                    (planner.record(name), outcomes.iter_mut().find(|outcome| outcome.name == *name))
                else {
                    continue;
                };
                deleted |= !pruning.delete.is_empty();
                match self.carry_out(&pruning, record, outcome, lease).await {
                    Ok(record) => changed.push((name.clone(), Ok(Arc::new(record)))),
                    Err(error) => outcome.failure = Some(failure("cannot prune", &error)),
                }
            }
            stored.records.extend(changed);
            if !deleted {
                break;
            }
        }
        Ok(())
    }

    async fn carry_out(
        &self,
        pruning: &Pruning,
        record: &ClusterRecord,
        outcome: &mut Outcome,
        lease: &Lease,
    ) -> Result<ClusterRecord, ApiError> {
        if !pruning.delete.is_empty() {
            self.claim(&outcome.name, record, lease).await?;
        }
        for owned in &pruning.delete {
            lease.ensure_held()?;
            self.api.delete(&owned.kind(), &owned.id, owned.uid.as_deref().unwrap_or_default()).await?;
            self.records.event(lease, Some(&outcome.name), false, "Pruned", &format!("deleted {}", owned.id)).await;
            outcome.writes.push((Action::Delete, owned.id.clone()));
        }
        let mut record = record.clone();
        if !pruning.forget.is_empty() {
            record.owned.retain(|owned| !pruning.forget.contains(&owned.id));
            self.claim(&outcome.name, &record, lease).await?;
        }
        Ok(record)
    }
}
