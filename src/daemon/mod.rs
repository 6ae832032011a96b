//! The daemon: a pass whenever git or the management cluster changes.

mod inventory;
mod log;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};

use crate::kube::{self, Api, ApiError, Lease, Patience};
use crate::model::Selector;
use crate::reconcile::{Mode, Pass, Progress, Reconciler};
use crate::source::{Source, Trust};
use inventory::{Latest, Trouble};

/// Changes come in bursts, and one pass serves a whole burst.
const SETTLE: Duration = Duration::from_millis(100);

pub struct Daemon {
    pub api: Api,
    pub namespace: String,
    pub source: Source,
    pub trust: Trust,
    pub secrets: crate::secret::Options,
    pub executor: crate::executor::Options,
    pub rev: Option<String>,
    pub selector: Selector,
    pub interval: Duration,
    pub read_only: bool,
}

/// Doubles from a second, up to five minutes or ten intervals, whichever is less.
fn retry_delay(failures: u32, interval: Duration) -> Duration {
    interval
        .min(Duration::from_secs(1))
        .saturating_mul(1 << failures.min(16))
        .min(interval.saturating_mul(10))
        .min(Duration::from_secs(300))
}

/// Resolves on Ctrl-C, SIGTERM or a closed terminal. Signals are caught from the moment this is called.
pub fn shutdown() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate, mut hangup) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

impl Daemon {
    pub async fn run(self) -> Result<()> {
        let mut stop = std::pin::pin!(shutdown()?);
        let Self { api, namespace, source, trust, secrets, executor, rev, selector, interval, read_only } = self;
        if !read_only {
            kube::install(&api, &namespace).await?;
        }
        let changed = Arc::new(Notify::new());
        let reconciler =
            Reconciler::new(&api, &namespace, selector, Some(changed.clone())).with_options(executor, secrets);
        let origin = source.describe();
        tracing::info!(source = origin, read_only, "started");
        let mut passes = Passes {
            reconciler: &reconciler,
            origin,
            latest: inventory::follow(source, trust, rev, interval),
            changed,
            interval,
            log: log::Log::default(),
        };
        if read_only {
            tokio::select! { () = passes.run(None) => {}, () = stop => {} }
            return Ok(());
        }
        let mut has_led = false;
        loop {
            let lease = tokio::select! {
                lease = Lease::acquire(&api, &namespace, Patience::Daemon) => lease,
                () = &mut stop => return Ok(()),
            };
            match lease {
                Ok(lease) => {
                    has_led = true;
                    // A pass may be dropped at any point: its intent is on record before it acts.
                    let tenure = lease.tenure();
                    let stopped = tokio::select! {
                        () = passes.run(Some(&lease)) => false,
                        () = reconciler.executor.serve(&tenure, interval) => false,
                        () = &mut stop => true,
                    };
                    reconciler.executor.assign([]);
                    lease.release().await;
                    if stopped {
                        return Ok(());
                    }
                    tracing::warn!("lost the Lease");
                }
                Err(error) if has_led || matches!(error.downcast_ref(), Some(ApiError::Unreachable(_))) => {
                    tracing::warn!("{error:#}");
                    tokio::time::sleep(retry_delay(1, interval)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

struct Passes<'a> {
    reconciler: &'a Reconciler,
    origin: String,
    latest: watch::Receiver<Latest>,
    changed: Arc<Notify>,
    interval: Duration,
    log: log::Log,
}

impl Passes<'_> {
    /// Returns when the Lease is lost.
    async fn run(&mut self, lease: Option<&Lease>) {
        let mut failures: u32 = 0;
        while lease.is_none_or(Lease::is_held) {
            let latest = self.latest.borrow_and_update().clone();
            let pass =
                self.pass(&latest, lease).await.inspect_err(|error| tracing::error!("the pass failed: {error}")).ok();
            failures = if pass.as_ref().is_none_or(Pass::has_failures) { failures + 1 } else { 0 };
            let until =
                |time: jiff::Timestamp| time.duration_since(jiff::Timestamp::now()).try_into().unwrap_or(SETTLE);
            let sooner = [
                failures.checked_sub(1).map(|earlier| retry_delay(earlier, self.interval)),
                pass.and_then(|pass| if pass.has_more { Some(SETTLE) } else { pass.wake.map(until) }),
            ];
            let wait = sooner.into_iter().flatten().fold(self.interval, Duration::min);
            tokio::select! {
                Ok(()) = self.latest.changed() => {}
                () = self.changed.notified() => tokio::time::sleep(SETTLE).await,
                () = tokio::time::sleep(wait) => {}
            }
        }
    }

    async fn pass(&mut self, latest: &Latest, lease: Option<&Lease>) -> Result<Pass, ApiError> {
        let mut pass = Pass::default();
        if let Some(fleet) = &latest.fleet {
            match lease {
                Some(lease) => pass = self.reconciler.pass(fleet, Mode::Write(lease)).await?,
                None => pass.clusters = self.reconciler.survey(fleet).await?.clusters,
            };
            self.log.outcomes(fleet.revision.id(), &pass.clusters);
            self.log.operations(&pass);
        }
        let progress = match (latest.trouble.as_deref(), &latest.fleet) {
            (Some(Trouble::Unread(error)), _) => Some(Progress::Unread(error)),
            (Some(Trouble::Unusable(revision, problems)), _) => Some(Progress::Unusable(revision, problems)),
            (None, fleet) => fleet.as_ref().map(|fleet| Progress::Passed(fleet, &pass)),
        };
        if let Some((progress, lease)) = progress.zip(lease) {
            self.reconciler.report(&self.origin, progress, lease).await?;
        }
        Ok(pass)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_slow_down_to_a_ceiling() {
        let delays = [0, 1, 4, 9, 1000].map(|failures| retry_delay(failures, Duration::from_secs(30)).as_secs());
        assert_eq!(delays, [1, 2, 16, 300, 300]);
    }
}
