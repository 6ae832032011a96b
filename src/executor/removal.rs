//! Taking nodes out of a cluster, and wiping them.

use super::jobs::Job;
use super::nodes::{Contact, SETTLE, is_host, undrained_remark};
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
        let key = format!("uuid.{}", host.name);
        match self.contact(host).await {
            Ok((Contact::Configured(node), uuid)) => {
                let more = [vec!["EPHEMERAL"], own_volumes(&node, &["CRI", "KUBELET", "ETCD", "LOG"]).await?].concat();
                self.note(job, key, &uuid).await?;
                node.wipe("STATE", &more).await?;
            }
            Err(error) if !job.status.notes.contains_key(&key) => return Err(error),
            _ => {}
        }
        let is_wiped = async || match self.contact(host).await?.0 {
            Contact::Maintenance(_) => Ok(()),
            Contact::Configured(_) => Err(StepError::Wait("it is being wiped".into())),
        };
        match retry_for(SETTLE, is_wiped).await {
            Err(_) if self.contact(host).await.is_err() => {
                self.note(
                    job,
                    "remark".into(),
                    "; not all that were told to wipe themselves came back at their addresses",
                )
                .await
            }
            result => result,
        }
    }

    async fn leave_etcd(&self, host: &Host, node: Option<&Node>) -> Result<()> {
        let quorum = self.quorum().await?;
        let Some(member) = quorum.members.iter().find(|member| is_host(member, host)) else { return Ok(()) };
        let (all, others) = (quorum.members.len(), quorum.healthy_without(host));
        let survivor = quorum.healthy.iter().find(|(other, _)| other.name != host.name);
        let Some((_, survivor)) = survivor.filter(|_| quorum.healthy.len() > all / 2 && others > (all - 1) / 2) else {
            return Err(StepError::Failed(format!(
                "etcd needs a healthy majority before and after, and {others} of its other {} members are healthy",
                all - 1
            )));
        };
        self.may_act()?;
        match node.filter(|_| quorum.healthy.len() > others) {
            Some(node) => Ok(node.leave_etcd().await?),
            None => Ok(survivor.remove_member(member.id).await?),
        }
    }

    pub(super) async fn remove_node(&self, job: &mut Job, host: &Host) -> Result<()> {
        let was_reached = job.status.notes.contains_key(&format!("uuid.{}", host.name));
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
                self.note(job, "remark".into(), &format!("; it was not wiped, as {}", error.message())).await?;
                None
            }
        };
        if let Some(node) = node.as_ref().filter(|_| !was_reached) {
            if self.control_planes().all(|other| other.name == host.name) {
                return Err(StepError::Failed("it is the last control plane; see `reset`".into()));
            }
            self.may_act()?;
            match self.ailment(host, node).await? {
                None => self.workload().await?.drain(host, true).await?,
                Some(why) => self.note(job, format!("remark.{}", host.name), &undrained_remark(host, &why)).await?,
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
