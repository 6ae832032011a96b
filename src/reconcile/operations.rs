//! Carrying out operations: store the record, and only then make its requests.

use futures::StreamExt;
use tokio::sync::Semaphore;

use super::cluster::failure;
use super::{CONCURRENT_CLUSTERS, Reconciler, now};
use crate::backend::Request;
use crate::kube::{ApiError, Lease, Patch};
use crate::model::config::FORMAT;
use crate::model::record::{FleetRecord, Stored};
use crate::model::run::{OperationRecord, Phase};
use crate::plan::{Failure, OperationPlan, OperationsPlan};

const MANAGER: &str = "varve-operation";

/// What a pass did about one operation.
pub struct OperationOutcome {
    pub id: String,
    pub record: OperationRecord,
    pub is_stored: bool,
    pub failure: Option<Failure>,
}

/// What a dry run reports.
pub(super) fn unstored(planned: &OperationsPlan) -> Vec<OperationOutcome> {
    planned.plans.iter().map(|(id, plan)| OperationOutcome::unstored(id, plan)).collect()
}

impl OperationOutcome {
    fn unstored(id: &str, plan: &OperationPlan) -> Self {
        Self { id: id.into(), record: plan.record.clone(), is_stored: false, failure: None }
    }
}

impl Reconciler {
    pub(super) async fn operate(
        &self,
        planned: &OperationsPlan,
        stored: &Stored,
        lease: &Lease,
    ) -> Result<Vec<OperationOutcome>, ApiError> {
        let turns = Semaphore::new(CONCURRENT_CLUSTERS);
        let work: Vec<_> =
            planned.plans.iter().map(|(id, plan)| self.operation(id, plan, stored, &turns, lease)).collect();
        let mut outcomes: Vec<OperationOutcome> =
            futures::stream::iter(work).buffered(CONCURRENT_CLUSTERS).collect().await;
        if planned.ledger != stored.ledger && outcomes.iter().all(|outcome| outcome.failure.is_none()) {
            lease.ensure_held()?;
            let fleet = self.records.fleet().await?.unwrap_or_default();
            match self.records.save_fleet(&FleetRecord { format: FORMAT, ledger: planned.ledger, ..fleet }).await {
                // Whatever changed the Fleet brings another pass.
                Err(error) if error.is(409) => {}
                result => result?,
            }
        }
        for id in &planned.forget {
            lease.ensure_held()?;
            if let Err(error) = self.records.delete_operation(id).await {
                let record =
                    stored.operations.get(id).into_iter().flatten().map(|record| OperationRecord::clone(record));
                let failure = Some(Failure { is_refusal: false, ..failure("cannot delete its old record", &error) });
                outcomes.extend(record.map(|record| OperationOutcome {
                    id: id.clone(),
                    record,
                    is_stored: false,
                    failure: failure.clone(),
                }));
            }
        }
        Ok(outcomes)
    }

    async fn operation(
        &self,
        id: &str,
        plan: &OperationPlan,
        stored: &Stored,
        turns: &Semaphore,
        lease: &Lease,
    ) -> OperationOutcome {
        let mut outcome = OperationOutcome::unstored(id, plan);
        let save = async |record: &OperationRecord| {
            let saved = self.save_operation(id, record, lease).await;
            saved.err().map(|error| Failure { is_refusal: false, ..failure("cannot write its record", &error) })
        };
        outcome.failure = save(&plan.record).await;
        if outcome.failure.is_some() {
            return outcome;
        }
        outcome.is_stored = true;
        let requests: Vec<_> = plan
            .requests
            .iter()
            .map(|(cluster, request)| async move { (cluster, self.send_request(request, stored, turns, lease).await) })
            .collect();
        for (cluster, result) in futures::stream::iter(requests).buffered(CONCURRENT_CLUSTERS).collect::<Vec<_>>().await
        {
            match result {
                // Whatever got in between, the next pass sees it.
                Err(error) if error.is(409) => {}
                Err(error) if error.is(400) || error.is(404) || error.is(422) => {
                    outcome.record.refuse(cluster, error.to_string(), now())
                }
                Err(error) => outcome.failure = Some(Failure { is_refusal: false, ..failure(cluster, &error) }),
                Ok(()) => {}
            }
        }
        if outcome.record != plan.record {
            let unsaved = save(&outcome.record).await;
            outcome.is_stored = unsaved.is_none();
            outcome.failure = unsaved.or(outcome.failure);
        }
        let before = stored.operations.get(id).and_then(|record| record.as_ref().ok());
        for (cluster, target) in &outcome.record.targets {
            let was =
                before.and_then(|record| record.targets.get(cluster)).map_or(Phase::Pending, |target| target.state);
            if was != target.state {
                let message = format!("operation {id} is {}. {}", target.state, target.message);
                tracing::debug!(cluster, "{message}");
                self.records
                    .event(lease, Some(cluster), target.state < Phase::Running, "Operation", message.trim_end())
                    .await;
            }
        }
        outcome
    }

    async fn save_operation(&self, id: &str, record: &OperationRecord, lease: &Lease) -> Result<(), ApiError> {
        lease.ensure_held()?;
        self.records.save_operation(id, record).await
    }

    async fn send_request(
        &self,
        request: &Request,
        stored: &Stored,
        turns: &Semaphore,
        lease: &Lease,
    ) -> Result<(), ApiError> {
        let _turn = turns.acquire().await;
        // The next pass finds that it never arrived, and asks the gates again.
        if !matches!(request, Request::Delete(_)) && self.has_new_orders(&stored.halts).await? {
            return Ok(());
        }
        lease.ensure_held()?;
        match request {
            Request::Create(object) => self.observer.note(&self.api.create(object).await?),
            Request::Merge(patch) => match self.api.patch(Patch::Merge(MANAGER), patch).await {
                // What its absence means is for the next pass to say.
                Err(error) if error.is(404) => {}
                result => self.observer.note(&result?),
            },
            Request::Delete(owned) => {
                self.api.delete(&owned.kind(), &owned.id, owned.uid.as_deref().unwrap_or_default()).await?
            }
        }
        Ok(())
    }
}
