//! When to make a pass, and who hears of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{Notify, watch};

use super::inventory::{Latest, Prompt, StepError};
use super::log::Log;
use super::metrics::Metrics;
use super::notify::Notifier;
use super::publish::Publisher;
use super::{memory, retry_delay};
use crate::kube::{ApiError, Lease};
use crate::model::record::FleetRecord;
use crate::reconcile::{IncrementalPass, IncrementalReconciler, Progress, Reconciler};

/// Changes come in bursts, and one pass serves a whole burst.
const SETTLE: Duration = Duration::from_millis(100);
const TIDY_AFTER: Duration = Duration::from_secs(1);
const FETCH_GRACE: Duration = Duration::from_secs(10);
/// A pass over this many clusters more than the next leaves memory that is worth giving back.
const MANY: usize = 20;

#[derive(Clone, Copy)]
pub enum Role<'a> {
    Leader(&'a Lease),
    /// It looks, so that it can answer for the fleet and take over quickly.
    Standby,
    ReadOnly,
}

impl<'a> Role<'a> {
    fn lease(self) -> Option<&'a Lease> {
        if let Self::Leader(lease) = self { Some(lease) } else { None }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Leader(_) => "leader",
            Self::Standby => "standby",
            Self::ReadOnly => "readOnly",
        }
    }
}

pub struct Passes<'a> {
    pub reconciler: &'a Reconciler,
    pub origin: String,
    pub latest: watch::Receiver<Latest>,
    pub prompt: Prompt,
    pub changed: Arc<Notify>,
    pub interval: Duration,
    pub log: Log,
    pub metrics: Metrics,
    pub publisher: Publisher,
    pub teller: Notifier,
}

/// What lasts for as long as a role does.
struct Term<'a> {
    role: Role<'a>,
    tender: IncrementalReconciler<'a>,
    fleet: FleetRecord,
    /// The last commit that a standby has pointed the leader to.
    relayed: Option<String>,
    /// When it took the Lease, for as long as its inventory may be older than the last writer's.
    unproven_since: Option<Instant>,
    has_prompted: bool,
}

impl Passes<'_> {
    /// Returns when the Lease is lost.
    pub async fn run(&mut self, role: Role<'_>) -> Result<()> {
        let tender = IncrementalReconciler::new(self.reconciler, self.interval);
        let unproven_since = role.lease().map(|_| Instant::now());
        let mut stint =
            Term { role, tender, fleet: FleetRecord::default(), relayed: None, unproven_since, has_prompted: false };
        let (mut failures, mut most_planned, mut said) = (0u32, 0, None);
        self.publisher.role(role);
        while role.lease().is_none_or(Lease::is_held) {
            let (latest, started) = (self.latest.borrow_and_update().clone(), Instant::now());
            let commit = latest.catalog.as_ref().map(|catalog| catalog.snapshot.revision.id());
            let result = self.pass(&latest, &mut stint).await;
            let trouble = result.as_ref().err().filter(|error| !error.is(409)).map(ToString::to_string);
            if let Some(why) = &trouble {
                if said != trouble {
                    tracing::error!(commit, "the pass failed: {why}");
                }
                self.publisher.blind(why);
                stint.tender.wake_all();
            }
            said = trouble;
            let has_failures = !result.as_ref().is_ok_and(|it| it.as_ref().is_none_or(|it| !it.pass.has_failures()));
            failures = if has_failures { failures + 1 } else { 0 };

            let tended = result.ok().flatten();
            let planned = tended.as_ref().map_or(0, |it| it.fleet.members.len());
            self.metrics.passed(started.elapsed(), planned, has_failures);
            let retry = failures.checked_sub(1).map(|earlier| retry_delay(earlier, self.interval));
            let wait = retry.into_iter().chain(tended.and_then(next_due)).fold(self.interval, Duration::min);
            most_planned = most_planned.max(planned);
            if most_planned >= planned + MANY {
                memory::release();
                most_planned = planned;
            }
            tokio::select! {
                read = self.latest.changed() => read.context("the reader of the inventory has stopped")?,
                () = self.changed.notified() => tokio::select! {
                    () = tokio::time::sleep(SETTLE) => {}
                    _ = self.latest.changed() => {}
                },
                () = tokio::time::sleep(wait) => {}
            }
        }
        Ok(())
    }

    /// Nothing, while there is no usable inventory.
    async fn pass(&mut self, latest: &Latest, stint: &mut Term<'_>) -> Result<Option<IncrementalPass>, ApiError> {
        self.relay(latest, stint).await?;
        let role = self.acting_role(latest, stint).await?;
        // A look at a large fleet would hold up the pass that the fetch is about to bring.
        if latest.trouble.is_none() && stint.unproven_since.is_some_and(|since| since.elapsed() < FETCH_GRACE) {
            return Ok(None);
        }
        let mut tended = None;
        if let Some(catalog) = &latest.catalog {
            if let Some(lease) = role.lease() {
                self.reconciler.put_in_force(&catalog.snapshot.revision, lease).await?;
            }
            let done = tended.insert(stint.tender.pass(catalog, role.lease()).await?);
            if let Role::Standby = role {
                // Both replicas give the same answers, and the leader does not look for strangers.
                done.pass
                    .clusters
                    .retain(|it| done.fleet.get(&it.name).is_some() || done.pass.after.records.contains_key(&it.name));
            } else {
                self.log.outcomes(done.fleet.revision.id(), &done.pass);
                self.log.operations(done.fleet.revision.id(), &done.pass);
            }
            if role.lease().is_some() {
                self.teller.clusters(&done.pass);
            }
            self.publisher.clusters(done, role);
        }
        let current = tended.as_ref().filter(|_| stint.unproven_since.is_none());
        let pass = current.map(|it| &it.pass);
        let progress = match (latest.trouble.as_deref(), current) {
            (Some(StepError::Unread(error)), _) => Progress::Unread(error, pass),
            (Some(StepError::Unusable(revision, problems)), _) => Progress::Unusable(revision, problems, pass),
            (None, Some(tended)) => Progress::Passed(&tended.fleet, &tended.pass),
            (None, None) => return Ok(tended),
        };
        stint.fleet = match stint.role {
            Role::Leader(lease) => match self.reconciler.report(&self.origin, progress, lease).await {
                // A standby has annotated it, which brings another pass.
                Err(error) if error.is(409) => return Ok(tended),
                record => record.inspect(|record| self.teller.commit(record, pass))?,
            },
            Role::Standby => self.reconciler.records.fleet().await?.unwrap_or_default(),
            Role::ReadOnly => self.reconciler.summary(std::mem::take(&mut stint.fleet), &self.origin, progress),
        };
        self.publisher.fleet(&stint.fleet, stint.role);
        Ok(tended)
    }

    /// A new leader only looks, until it has the commit in force or a fetch that began after it took over. With an
    /// older commit it would undo the last leader's work.
    async fn acting_role<'r>(&self, latest: &Latest, stint: &mut Term<'r>) -> Result<Role<'r>, ApiError> {
        let Some((since, catalog)) = stint.unproven_since.zip(latest.catalog.as_ref()) else { return Ok(stint.role) };
        let fleet = self.reconciler.records.fleet().await?.unwrap_or_default();
        let (in_force, commit) = (fleet.in_force.or(fleet.fetched.map(|it| it.commit)), catalog.snapshot.revision.id());
        let has_tried = latest.attempt.is_some_and(|(began, _)| began >= since);
        match in_force.filter(|it| it != commit && !(has_tried && latest.trouble.is_none())) {
            Some(in_force) => {
                if !std::mem::replace(&mut stint.has_prompted, true) {
                    tracing::info!(commit, "the last writer applied {in_force}, so nothing is written before a fetch");
                    self.prompt.send();
                }
                Ok(Role::Standby)
            }
            None => {
                stint.unproven_since = None;
                stint.tender.wake_all();
                Ok(stint.role)
            }
        }
    }

    /// A webhook reaches one replica, which may not be the leader.
    async fn relay(&self, latest: &Latest, stint: &mut Term<'_>) -> Result<(), ApiError> {
        let records = &self.reconciler.records;
        let commit = latest.catalog.as_ref().map(|catalog| catalog.snapshot.revision.id().to_owned());
        match (stint.role, commit) {
            (Role::Standby, Some(commit)) if latest.attempt.is_some_and(|(_, was_prompted)| was_prompted) => {
                let fetched = records.fleet().await?.and_then(|fleet| fleet.fetched);
                if fetched.is_some_and(|it| it.commit != commit) && stint.relayed.as_ref() != Some(&commit) {
                    records.request_fetch(&commit).await?;
                    stint.relayed = Some(commit);
                }
            }
            (Role::Leader(_), commit) => {
                records.fleet().await?;
                let before = std::mem::replace(&mut stint.relayed, records.requested_fetch());
                if stint.relayed != before && stint.relayed != commit {
                    self.prompt.send();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// How soon a pass is due with nothing else happening.
fn next_due(IncrementalPass { pass, is_settling, .. }: IncrementalPass) -> Option<Duration> {
    let until = |time: jiff::Timestamp| time.duration_since(jiff::Timestamp::now()).try_into().unwrap_or(SETTLE);
    [pass.has_more.then_some(SETTLE), is_settling.then_some(TIDY_AFTER), pass.wake.map(until)]
        .into_iter()
        .flatten()
        .min()
}
