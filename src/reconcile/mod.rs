//! Observe, plan, and carry out one pass. Safe to kill and run again at any point.

mod backoff;
mod cluster;
mod fleet;
mod prune;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::Notify;

use crate::backend::Fleet;
use crate::kube::{Api, ApiError, Lease, Observer, RecordStore};
use crate::model::Selector;
use crate::plan::{Adoption, Outcome, Planner, Survey, kinds_to_observe, root_kinds};
use crate::secret::{self, Sources};
use backoff::Backoff;
pub use fleet::Progress;

const CONCURRENT_CLUSTERS: usize = 16;

/// What a pass may do.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Write(&'a Lease),
    /// Send every write for the server to check and discard.
    DryRun,
}

pub struct Reconciler {
    api: Api,
    observer: Observer,
    pub records: RecordStore,
    selector: Selector,
    secrets: Sources,
    backoff: Backoff,
}

impl Reconciler {
    /// With `changed`, live objects stay watched between passes, and it is notified of each change.
    pub fn new(api: &Api, namespace: &str, selector: Selector, changed: Option<Arc<Notify>>) -> Self {
        let (observer, records) = (Observer::new(api, "", changed.clone()), RecordStore::new(api, namespace, changed));
        Self {
            api: api.clone(),
            observer,
            records,
            selector,
            secrets: Sources::new(secret::Options::default(), None),
            backoff: Backoff::default(),
        }
    }

    /// Where a pass gets secrets' values. A survey never asks for one.
    pub fn with_secrets(self, options: secret::Options) -> Self {
        Self { secrets: Sources::new(options, Some(self.api.clone())), ..self }
    }

    /// Only gets and lists.
    pub async fn survey(&self, fleet: &Fleet) -> Result<Survey, ApiError> {
        let records = match self.records.clusters().await {
            // There may be records, so nothing can be said about who manages what.
            Err(error) if error.is(403) => {
                fleet.members.iter().map(|member| (member.name().to_owned(), Err(error.to_string()))).collect()
            }
            records => records?,
        };
        let mut kinds = kinds_to_observe(fleet, &records, &self.selector);
        kinds.extend(root_kinds().filter(|_| self.selector.is_empty()));
        let live = self.observer.observe(kinds).await?;
        Ok(Planner::new(fleet, &records).survey(&live, &self.selector))
    }

    /// The plan for each selected cluster that is unmanaged, and where each other one stands.
    pub async fn adoptions(&self, fleet: &Fleet) -> Result<(Vec<Adoption>, Vec<Outcome>), ApiError> {
        let records = self.records.clusters().await?;
        let live = self.observer.observe(kinds_to_observe(fleet, &records, &self.selector)).await?;
        let planner = Planner::new(fleet, &records);
        let (mut plans, mut others) = (Vec::new(), Vec::new());
        for it in
            planner.selected(&self.selector).into_iter().map(|name| planner.assess(name, planner.record(name), &live))
        {
            match planner.adoption(&it, &live) {
                Some(plan) => plans.push(plan),
                None => others.push(Outcome::of(&it)),
            }
        }
        Ok((plans, others))
    }

    /// One cluster's trouble is in its outcome. An error means that no cluster could be looked at.
    pub async fn pass(&self, fleet: &Fleet, mode: Mode<'_>) -> Result<Vec<Outcome>, ApiError> {
        self.secrets.forget_expired();
        // Records are read first: whatever they say was created is then in the listing too.
        let mut records = self.records.clusters().await?;
        let live = self.observer.observe(kinds_to_observe(fleet, &records, &self.selector)).await?;
        let planner = Planner::new(fleet, &records);
        let contested = self.backoff.contested();
        let work: Vec<_> = planner
            .selected(&self.selector)
            .into_iter()
            .map(|name| self.cluster(&planner, name, &live, &contested, mode))
            .collect();
        let done: Vec<_> = futures::stream::iter(work).buffer_unordered(CONCURRENT_CLUSTERS).collect().await;

        let mut outcomes = Vec::new();
        let mut settled = BTreeSet::new();
        for (outcome, record) in done.into_iter().flatten() {
            if let Some(record) = record {
                records.insert(outcome.name.clone(), Ok(Arc::new(record)));
            }
            if outcome.failure.is_none() {
                settled.insert(outcome.name.clone());
            }
            outcomes.push(outcome);
        }
        outcomes.sort_by(|a, b| a.name.cmp(&b.name));
        if let Mode::Write(lease) = mode {
            self.prune(fleet, records, &live, &settled, &mut outcomes, lease).await?;
        }
        Ok(outcomes)
    }
}

/// To the second, as Kubernetes keeps time.
fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

fn require(lease: &Lease) -> Result<(), ApiError> {
    if lease.is_held() {
        Ok(())
    } else {
        Err(ApiError::Unreachable("the Lease was lost, so nothing more is written".into()))
    }
}
