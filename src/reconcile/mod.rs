//! Observe, plan, and carry out one pass. Safe to kill and run again at any point.

mod assign;
mod backoff;
mod checks;
mod cluster;
mod deliveries;
mod fleet;
mod idle;
mod incremental;
mod operations;
mod orders;
mod peers;
mod prune;
mod send;
mod setup;
mod snapshots;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::checks::{Checker, Question};
use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use crate::backend::{self, Fleet};
use crate::diagnostic::Diagnostic;
use crate::executor::{self, Executor, Turn};
use crate::kube::{Api, ApiError, HaltStore, Lease, Observer, RecordStore};
use crate::model::halt::Halts;
use crate::model::record::Stored;
use crate::model::rollout::WaveProgress;
use crate::model::run::Phase;
use crate::model::secret::Values;
use crate::model::{Live, Selector};
use crate::plan::{
    Adoption, Assessment, Blocker, Branch, ClusterPlan, DriftReport, LeftOut, Outcome, Planner, Preview,
};
use crate::secret::{self, Sources};
use backoff::Backoff;
pub use checks::{CheckHost, CheckOptions};
pub use deliveries::Deliveries;
pub use fleet::Progress;
pub use incremental::{IncrementalPass, IncrementalReconciler};
pub use operations::OperationOutcome;
pub use orders::{give_order, no_record};
use peers::Elsewhere;
pub use peers::{PeerReports, unseen_wave_warning};

const CONCURRENT_CLUSTERS: usize = 16;
const MAX_FOLLOW_UPS: usize = 100;

/// What a pass may do.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Write(&'a Lease),
    /// Send every write for the server to check and discard.
    DryRun,
}

/// What one pass did.
#[derive(Default)]
pub struct Pass {
    pub clusters: Vec<Outcome>,
    /// Those whose records changed.
    pub operations: Vec<OperationOutcome>,
    /// Why operation files are not acted on.
    pub errors: Vec<Diagnostic>,
    pub waves: Vec<WaveProgress>,
    /// Earlier waves that it could not see all of.
    pub unseen_waves: BTreeSet<String>,
    /// When time alone next lets something start.
    pub wake: Option<Timestamp>,
    /// It stored something that the next pass can act on at once.
    pub has_more: bool,
    /// The clusters that it left out because nothing about them has changed, as they were last seen.
    pub idle: Vec<Arc<Outcome>>,
    /// The records of the others, before and after.
    pub before: Stored,
    pub after: Stored,
}

impl Pass {
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.clusters.iter().chain(self.idle.iter().map(|outcome| &**outcome))
    }

    pub fn has_failures(&self) -> bool {
        self.clusters.iter().any(|outcome| outcome.failure.is_some())
            || self.operations.iter().any(|outcome| outcome.failure.is_some())
    }
}

pub struct Reconciler {
    api: Api,
    observer: Observer,
    pub records: RecordStore,
    halts: HaltStore,
    selector: Selector,
    secrets: Sources,
    backoff: Backoff,
    setup_attempts: setup::Attempts,
    snapshot_lookups: snapshots::Lookups,
    pub executor: Executor,
    pub checker: Checker,
    pub deliveries: Arc<Deliveries>,
    /// How many of the current pass's clusters are done, and of how many.
    pub progress: watch::Sender<(usize, usize)>,
}

impl Reconciler {
    /// With `changed`, live objects stay watched between passes, and it is notified of each change.
    pub fn new(api: &Api, namespace: &str, selector: Selector, changed: Option<Arc<Notify>>) -> Self {
        let (observer, records) =
            (Observer::new(api, "", changed.clone()), RecordStore::new(api, namespace, changed.clone()));
        let halts = HaltStore::new(api, namespace);
        Self {
            api: api.clone(),
            observer,
            records,
            selector,
            secrets: Sources::new(secret::Options::default(), None),
            backoff: Backoff::default(),
            setup_attempts: Default::default(),
            snapshot_lookups: Default::default(),
            executor: Executor::new(api, halts.clone(), Default::default()),
            halts,
            checker: Checker::new(api, CheckOptions::default()),
            deliveries: Deliveries::new(changed).into(),
            progress: Default::default(),
        }
    }

    /// What a pass needs beyond a drift report, which neither reads a secret nor talks to a node.
    pub fn with_options(self, executor: executor::Options, options: secret::Options) -> Self {
        Self {
            executor: Executor::new(&self.api, self.halts.clone(), executor),
            secrets: Sources::new(options, Some(self.api.clone())),
            ..self
        }
    }

    pub fn with_checks(self, options: CheckOptions) -> Self {
        Self { checker: Checker::new(&self.api, options), ..self }
    }

    /// For a new leader. Its watches may each be at another point of what the last one wrote.
    pub fn list_afresh(&self) {
        self.observer.forget();
        self.records.observer.forget();
    }

    /// Only gets and lists.
    pub async fn drift_report(&self, fleet: &Fleet) -> Result<DriftReport, ApiError> {
        self.drift_report_with(fleet, self.visible_records().await?).await
    }

    /// The inner error is the refusal to list the clusters' records.
    pub async fn visible_records(&self) -> Result<Result<Stored, ApiError>, ApiError> {
        let records = match self.records.clusters().await {
            Err(error) if error.is(403) => return Ok(Err(error)),
            records => records?,
        };
        // Operations and halts only add to what a cluster may be waiting for.
        let operations = self
            .records
            .operations()
            .await
            .or_else(|error| if error.is(403) { Ok(Default::default()) } else { Err(error) })?;
        let halts = self
            .records
            .halts()
            .await
            .or_else(|error| if error.is(403) { Ok(Default::default()) } else { Err(error) })?;
        Ok(Ok(Stored { records, operations, halts, ..Stored::default() }))
    }

    pub async fn drift_report_with(
        &self,
        fleet: &Fleet,
        stored: Result<Stored, ApiError>,
    ) -> Result<DriftReport, ApiError> {
        // There may be records, so nothing can be said about who manages what.
        let stored = stored.unwrap_or_else(|error| {
            let records = fleet.members.iter().map(|member| (member.name().to_owned(), Err(error.to_string())));
            Stored { records: records.collect(), ..Stored::default() }
        });
        self.drift_report_of(fleet, &stored, &LeftOut::default()).await
    }

    async fn drift_report_of(
        &self,
        fleet: &Fleet,
        stored: &Stored,
        left_out: &LeftOut,
    ) -> Result<DriftReport, ApiError> {
        let planner = Planner::new(fleet, stored, now());
        let mut wanted = planner.wanted(&self.selector);
        if self.selector.is_empty() {
            wanted.kinds.extend(backend::root_kinds());
        }
        let live = self.observer.observe_wanted(&wanted).await?;
        Ok(planner.drift_report(&live, &self.selector, left_out))
    }

    /// Only gets and lists, and reads no secret's value.
    pub async fn correct<'a>(&self, preview: &mut Preview<'a>, branch: &Branch<'a>) -> Result<(), ApiError> {
        if !preview.clusters.is_empty() || !preview.policy.is_empty() || preview.repaired > 0 {
            let stored = self.records.all().await?;
            let planner = Planner::new(branch.head, &stored, now());
            let live = self.observer.observe_wanted(&planner.wanted(&self.selector)).await?;
            preview.against_live(branch, &planner, &live, &self.selector);
        }
        Ok(())
    }

    /// The plan for each selected cluster that is unmanaged, and where each other one stands.
    pub async fn adoptions(&self, fleet: &Fleet) -> Result<(Vec<Adoption>, Vec<Outcome>), ApiError> {
        let stored = self.records.all().await?;
        let planner = Planner::new(fleet, &stored, now());
        let live = self.observer.observe_wanted(&planner.wanted(&self.selector)).await?;
        let (mut plans, mut others) = (Vec::new(), Vec::new());
        for assessment in
            planner.selected(&self.selector).into_iter().map(|name| planner.assess(name, planner.record(name), &live))
        {
            match planner.adoption(&assessment, &live) {
                Some(plan) => plans.push(plan),
                None => others.push(Outcome::of(&ClusterPlan::unscheduled(assessment, None))),
            }
        }
        Ok((plans, others))
    }

    /// A pass over a large fleet takes a while, and a halt must not wait for its end.
    async fn has_new_orders(&self, planned_with: &Halts) -> Result<bool, ApiError> {
        Ok(self.halts.read().await? != *planned_with)
    }

    async fn free_slot<'a>(&self, cluster: Assessment<'a>, mode: Mode<'_>) -> Assessment<'a> {
        let (Mode::Write(lease), Some(record)) = (mode, cluster.record_that_frees_its_slot()) else { return cluster };
        match self.claim(cluster.name, &record, lease).await {
            Ok(()) => cluster,
            Err(error) => {
                tracing::warn!(cluster = cluster.name, "it keeps its slot, as its record cannot be written: {error}");
                cluster.keeping_its_slot()
            }
        }
    }

    /// The cluster as its secrets leave it, and their values.
    async fn read_secrets<'a>(&self, cluster: Assessment<'a>, live: &Live) -> (Assessment<'a>, Values) {
        let (Some(rendered), true) = (cluster.rendered(), cluster.needs_values()) else {
            return (cluster, Values::new());
        };
        match self.secrets.values(&rendered.secrets).await {
            Ok(values) => (cluster.with_secrets(live, &values), values),
            Err(error) => {
                let blocker = Blocker::SecretUnavailable { why: error.why, is_outage: error.is_outage };
                (Assessment { blocker: Some(blocker), ..cluster }, Values::new())
            }
        }
    }

    /// One cluster's failure is in its outcome. An error means that no cluster could be looked at.
    pub async fn pass(&self, fleet: &Fleet, mode: Mode<'_>) -> Result<Pass, ApiError> {
        let stored = self.records.all().await?;
        let (own, others): (Vec<_>, Vec<_>) = fleet
            .members
            .iter()
            .partition(|member| member.is_selected(&self.selector) || stored.records.contains_key(member.name()));
        let own = own.into_iter().map(|member| &member.entry.attributes);
        let others = others.into_iter().map(|member| (member.name(), &member.entry.attributes)).collect();
        let elsewhere = PeerReports::default().about(&fleet.settings.config.rollout, own, others);
        self.pass_over(fleet, stored, &|_| false, elsewhere, mode).await
    }

    /// Records are read first: whatever they say was created is then in the listing too.
    async fn pass_over(
        &self,
        fleet: &Fleet,
        stored: Stored,
        is_idle: &dyn Fn(&str) -> bool,
        Elsewhere { clusters: peers, unseen_waves }: Elsewhere,
        mode: Mode<'_>,
    ) -> Result<Pass, ApiError> {
        self.secrets.forget_expired();
        let (snapshots, answers) = (self.latest_snapshots(&stored).await, self.checker.answers());
        let planner =
            Planner::new(fleet, &stored, now()).with_peers(&peers).with_answers(&answers).with_snapshots(&snapshots);
        let live = &self.observer.observe_wanted(&planner.wanted(&self.selector)).await?;
        let contested = self.backoff.contested();
        let assessments = planner.assess_all(&self.selector, live).into_iter();

        let prepare = |cluster| async move { self.read_secrets(self.free_slot(cluster, mode).await, live).await };
        let reads: Vec<_> = assessments.map(prepare).collect();
        let (all, values): (Vec<_>, Vec<_>) = futures::stream::iter(reads).buffered(CONCURRENT_CLUSTERS).unzip().await;
        let plan = planner.plan(all, live, &contested);
        let operations = match mode {
            Mode::Write(lease) => self.operate(&plan.operations, &stored, lease).await?,
            Mode::DryRun => operations::unstored(&plan.operations),
        };
        let has_more =
            operations.iter().any(|outcome| outcome.failure.is_none() && outcome.record.state < Phase::Expired);
        let errors = plan.operations.errors;
        let mut pass = Pass { operations, errors, waves: plan.waves, wake: plan.wake, has_more, ..Pass::default() };

        let clusters: Vec<_> = plan.clusters.into_iter().zip(&values).collect();
        let assignments = clusters.iter().map(|(cluster, values)| self.assignment(cluster, values, live));
        self.executor.assign(futures::future::join_all(assignments).await.into_iter().flatten(), is_idle);

        self.checker.ask(clusters.iter().filter_map(|(cluster, _)| Question::of(cluster)));
        let selected = clusters.into_iter().filter(|(cluster, _)| cluster.assessment.is_selected);
        let work: Vec<_> =
            selected.map(|(cluster, values)| self.cluster(&planner, cluster, values, live, &contested, mode)).collect();
        self.progress.send_replace((0, work.len()));
        let done = futures::stream::iter(work).buffer_unordered(CONCURRENT_CLUSTERS);
        let done: Vec<_> = done.inspect(|_| self.progress.send_modify(|(done, _)| *done += 1)).collect().await;

        let mut after = stored.clone();
        let mut prunable = BTreeSet::new();
        for done in done.into_iter().flatten() {
            if let Some(record) = done.record {
                after.records.insert(done.outcome.name.clone(), Ok(Arc::new(record)));
            }
            if done.may_prune {
                prunable.insert(done.outcome.name.clone());
            }
            pass.has_more |= done.has_more;
            pass.clusters.push(done.outcome);
        }
        pass.clusters.sort_by(|a, b| a.name.cmp(&b.name));
        if let Mode::Write(lease) = mode {
            self.prune(fleet, &after, live, &prunable, &mut pass.clusters, lease).await;
        }
        let saved = pass.operations.iter().filter(|outcome| outcome.is_stored);
        after.operations.extend(saved.map(|outcome| (outcome.id.clone(), Ok(Arc::new(outcome.record.clone())))));
        Ok(Pass { before: stored.clone(), after, unseen_waves, ..pass })
    }

    /// Passes until all that is left is to wait.
    pub async fn settle(&self, fleet: &Fleet, lease: &Lease) -> Result<Pass, ApiError> {
        self.put_in_force(&fleet.revision, lease).await?;
        let mut pass = self.pass(fleet, Mode::Write(lease)).await?;
        let mut is_executors_turn = true;
        for _ in 0..MAX_FOLLOW_UPS {
            if self.checker.run_once(&self.executor).await || pass.has_more {
                is_executors_turn = true;
            } else if !is_executors_turn {
                break;
            } else {
                // The executor's work may end a stage or a step, and so let more start.
                match self.executor.run_once(&lease.lease_guard()).await {
                    Turn::NoClusters => break,
                    turn => is_executors_turn = turn == Turn::HasMore,
                }
            }
            let earlier = std::mem::replace(&mut pass, self.pass(fleet, Mode::Write(lease)).await?);
            for old in earlier.clusters {
                if let Ok(index) = pass.clusters.binary_search_by(|new| new.name.cmp(&old.name)) {
                    pass.clusters[index].after(old);
                }
            }
            let known: BTreeSet<String> = pass.operations.iter().map(|outcome| outcome.id.clone()).collect();
            pass.operations.extend(earlier.operations.into_iter().filter(|outcome| !known.contains(&outcome.id)));
        }
        Ok(pass)
    }
}

/// To the second, as Kubernetes keeps time.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}
