//! Making the backup jobs that a cluster's schedule asks for.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::jobs::{Job, created};
use super::{Next, Result, Session};
use crate::model::metal::{self, JobSpec};
use crate::model::operation::{Action, Step};
use crate::model::run::Phase;
use crate::model::{CLUSTER_LABEL, Kind, digest};

const SCHEDULED: &str = "varve.dev/scheduled";
const RETRY_BACKUP: SignedDuration = SignedDuration::from_mins(10);

/// Each cluster has a moment of its own in the period, so that a fleet's backups do not all start together.
fn next_after(last: Timestamp, period: SignedDuration, cluster: &str) -> Timestamp {
    let period = period.as_secs().max(1);
    let own_moment = i64::from_str_radix(&digest(&cluster, 12), 16).unwrap_or(0);
    // The first backup is at any moment, and the second must not follow on its heels.
    let earliest = last.as_second() + 1 + period / 10;
    Timestamp::from_second(earliest + (own_moment - earliest).rem_euclid(period)).unwrap_or(Timestamp::MAX)
}

impl Session<'_> {
    /// The last scheduled job of each kind stays, and tells when the next is due.
    pub(super) async fn schedule(&self, jobs: &[Job]) -> Result<Next> {
        let (Some(backups), true) = (&self.assignment.backups, self.assignment.is_current) else {
            return Ok(Next::Idle);
        };
        for (action, recurring) in
            [(Action::EtcdBackup, &backups.etcd), (Action::ConfigBackup, &backups.machine_configs)]
        {
            let Some(period) = recurring.as_ref().and_then(|recurring| recurring.every) else { continue };
            let is_its =
                |job: &&Job| job.object.label(SCHEDULED).is_some() && job.object["spec"]["action"] == json!(action);
            let last = jobs.iter().rfind(is_its);
            if last.is_none_or(|job| self.is_outdated(job, period.0)) {
                self.replace_job(last, action).await?;
                return Ok(Next::AtOnce);
            }
        }
        Ok(Next::Idle)
    }

    fn is_outdated(&self, job: &Job, period: SignedDuration) -> bool {
        let now = Timestamp::now();
        let may_retry = job.status.state == Phase::Failed && now.duration_since(created(job)) >= RETRY_BACKUP;
        may_retry || now >= next_after(created(job), period, &self.assignment.name)
    }

    async fn replace_job(&self, last: Option<&Job>, action: Action) -> Result<()> {
        self.may_act()?;
        if let Some(last) = last {
            self.api.delete(&Kind::of(&last.object), &last.object.id(), last.object.uid()).await?;
        }
        let (kind, cluster) = (metal::kind(metal::JOB), &self.assignment.name);
        let labels = json!({CLUSTER_LABEL: cluster, SCHEDULED: "true"});
        let metadata =
            json!({"name": format!("{cluster}.{action}"), "namespace": self.assignment.namespace, "labels": labels});
        let step = Step { action, with: Default::default() };
        let spec = JobSpec { cluster: cluster.clone(), step, nodes: Vec::new(), stop: false };
        self.api
            .create(&json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}))
            .await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_that_start_together_spread_out_and_then_keep_their_period() {
        let (start, period) = (Timestamp::from_second(1_800_000_000).unwrap(), SignedDuration::from_hours(6));
        let mut by_hour = [0; 7];
        for cluster in (0..600).map(|number| format!("c{number}")) {
            let second = next_after(start, period, &cluster);
            by_hour[second.duration_since(start).as_hours() as usize] += 1;
            let late_start = second + SignedDuration::from_secs(30);
            assert_eq!(next_after(late_start, period, &cluster), second + period);
        }
        assert!(by_hour.iter().all(|clusters| (1..150).contains(clusters)), "{by_hour:?}");
    }
}
