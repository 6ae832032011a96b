//! Taking nodes out of a cluster, and wiping them.

use super::job_state::NodeProgress;
use super::jobs::Job;
use super::nodes::{Contact, SETTLE, is_host};
use super::{Cluster, Result, StepError, retry_for};
use crate::model::Minor;
use crate::model::metal::Host;
use crate::model::spec::Role;
use crate::talos::Node;

/// From Talos 1.14 these may be volumes of their own, beside EPHEMERAL.
pub(super) async fn own_volumes<'a>(node: &Node, labels: &[&'a str]) -> Result<Vec<&'a str>> {
    Ok(if node.inspect().await?.version.minor >= Minor::v1(14) { labels.to_vec() } else { Vec::new() })
}

impl Cluster<'_> {
    /// Back to maintenance mode. A node whose address was in its config comes back at another, or at none.
    pub(super) async fn wipe(&self, job: &mut Job, host: &Host) -> Result<()> {
        match self.contact(host).await {
            Ok((Contact::Configured(node), uuid)) => {
                let more = [vec!["EPHEMERAL"], own_volumes(&node, &["CRI", "KUBELET", "ETCD", "LOG"]).await?].concat();
                job.status.note_begun(&host.name, &uuid);
                self.save(job).await?;
                node.wipe("STATE", &more).await?;
            }
            Err(error) if job.status.progress(&host.name) == NodeProgress::Pending => return Err(error),
            _ => {}
        }
        let is_wiped = async || match self.contact(host).await?.0 {
            Contact::Maintenance(_) => Ok(()),
            Contact::Configured(_) => Err(StepError::Wait("it is being wiped".into())),
        };
        match retry_for(SETTLE, is_wiped).await {
            Err(_) if self.contact(host).await.is_err() => {
                job.status.remark("not all that were told to wipe themselves came back at their addresses");
                self.save(job).await
            }
            result => result,
        }
    }

    async fn leave_etcd(&self, host: &Host, node: Option<&Node>) -> Result<()> {
        let quorum = self.quorum().await?;
        let Some(member) = quorum.members.iter().find(|member| is_host(member, host)) else { return Ok(()) };
        let (all, others) = (quorum.members.len(), quorum.healthy_without(host));
        let survivor = quorum.healthy.iter().find(|(other, _)| other.name != host.name);
        let keeps_majority = quorum.healthy.len() > all / 2 && others > (all - 1) / 2;
        let (Some((_, survivor)), true) = (survivor, keeps_majority) else {
            return Err(StepError::Failed(format!(
                "etcd needs a healthy majority before and after, and {others} of its other {} members are healthy",
                all - 1
            )));
        };
        self.may_act()?;
        let is_healthy = quorum.healthy.len() > others;
        match node {
            Some(node) if is_healthy => Ok(node.leave_etcd().await?),
            _ => Ok(survivor.remove_member(member.id).await?),
        }
    }

    pub(super) async fn remove_node(&self, job: &mut Job, host: &Host) -> Result<()> {
        let was_reached = job.status.progress(&host.name) != NodeProgress::Pending;
        // Its etcd member and its Node are found by address.
        if let Some(heir) =
            self.assignment.hosts.iter().find(|other| other.address == host.address && other.name != host.name)
        {
            return Err(StepError::Failed(format!(
                "{} has its address now; remove its etcd member, Node and MetalMachine by hand",
                heir.name
            )));
        }
        let node = match retry_for(SETTLE, async || self.contact(host).await).await {
            Ok((Contact::Configured(node), _)) => Some(node),
            Ok((Contact::Maintenance(_), _)) => None,
            Err(_) if was_reached => None,
            // It is dead, or its address is someone else's now.
            Err(error) => {
                job.status.remark(&format!("it was not wiped, as {}", error.message()));
                self.save(job).await?;
                None
            }
        };
        if !was_reached && let Some(node) = &node {
            if self.control_planes().all(|other| other.name == host.name) {
                return Err(StepError::Failed("it is the last control plane; see `reset`".into()));
            }
            self.may_act()?;
            match self.ailment(host, node).await? {
                None => self.workload().await?.drain(host, true).await?,
                Some(why) => {
                    job.status.note_undrained(&host.name, &why);
                    self.save(job).await?;
                }
            }
        }
        if host.role == Role::ControlPlane {
            self.leave_etcd(host, node.as_ref()).await?;
        }
        if node.is_some() {
            self.wipe(job, host).await?;
        }
        let workload = self.workload().await?;
        match workload.node(host).await? {
            Some(object) => {
                self.may_act()?;
                workload.delete_node(&object).await
            }
            None => Ok(()),
        }
    }
}
