//! Looking up what `snapshot: latest` stands for.

use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;

use super::Reconciler;
use crate::diagnostic::excerpt;
use crate::executor::list_backups;
use crate::model::backups::{Backup, LatestSnapshots, latest_snapshot};
use crate::model::record::Stored;

/// A pass waits for the store, so it is not asked in each.
const REMEMBER: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Lookups(Mutex<Option<(Instant, LatestSnapshots)>>);

impl Reconciler {
    pub(super) async fn latest_snapshots(&self, stored: &Stored) -> LatestSnapshots {
        let recent = self.snapshot_lookups.0.lock().take().filter(|(at, _)| at.elapsed() < REMEMBER);
        let (at, mut known) = recent.unwrap_or((Instant::now(), LatestSnapshots::new()));
        let mut latest = LatestSnapshots::new();
        for operation in stored.operations.values().flatten() {
            for (name, _) in operation.targets.iter().filter(|(name, target)| operation.seeks_snapshot(name, target)) {
                let found = match known.remove(name).or(latest.remove(name)) {
                    Some(found) => found,
                    None => self
                        .look_up(name, stored)
                        .await
                        .map_err(|error| excerpt(&format!("cannot find its latest snapshot: {error:#}"), 300)),
                };
                latest.insert(name.clone(), found);
            }
        }
        *self.snapshot_lookups.0.lock() = Some((at, latest.clone()));
        latest
    }

    async fn look_up(&self, cluster: &str, stored: &Stored) -> anyhow::Result<Backup> {
        let record = stored.records.get(cluster).and_then(|record| record.as_ref().ok()).context("it has no record")?;
        let listing = list_backups(&self.api, cluster, record, self.executor.backup_folder());
        let all = tokio::time::timeout(TIMEOUT, listing).await.context("the store did not answer in time")??;
        latest_snapshot(&all).cloned().context("the store has none")
    }
}
