//! What every procedure needs of nodes: that each is the machine it was, that it is healthy, and that etcd keeps its quorum without it.

use std::time::Duration;

use super::{Cluster, Result, StepError, retry_for};
use crate::model::metal::Host;
use crate::model::spec::Role;
use crate::talos::cosi::machine_status::Stage;
use crate::talos::machine::members_reply::Member;
use crate::talos::{Credentials, Node};

pub(super) const BOOT: Duration = Duration::from_secs(15 * 60);
pub(super) const SETTLE: Duration = Duration::from_secs(120);

pub(super) enum Contact {
    Configured(Node),
    Maintenance(Node),
}

pub(super) struct Prepared {
    /// Of etcd.
    pub is_only_member: bool,
    /// Why it still has its pods, if it does.
    pub undrained: Option<String>,
}

pub(super) fn is_host(member: &Member, host: &Host) -> bool {
    let has_address =
        |url: &String| url.parse::<crate::model::Endpoint>().is_ok_and(|endpoint| endpoint.host == host.address);
    member.peer_urls.iter().any(has_address) || member.hostname == host.name
}

/// etcd's voting members, and those of them that are healthy.
pub(super) struct Quorum<'a> {
    pub members: Vec<Member>,
    pub healthy: Vec<(&'a Host, Node)>,
}

impl Quorum<'_> {
    pub fn healthy_without(&self, host: &Host) -> usize {
        self.healthy.iter().filter(|(other, _)| other.name != host.name).count()
    }
}

impl<'a> Cluster<'a> {
    /// Also gives its UUID. A machine other than the one on record is never talked to further.
    pub(super) async fn contact(&self, host: &Host) -> Result<(Contact, String)> {
        let configured = async {
            let node = Node::connect(&host.address, &self.credentials).await?;
            node.uuid().await.map(|uuid| (Contact::Configured(node), uuid))
        };
        let (contact, uuid) = match configured.await {
            Ok(found) => found,
            Err(error) => {
                let unreachable = || StepError::Wait(format!("cannot reach {}: {error}", host.address));
                let node =
                    Node::connect(&host.address, &Credentials::for_maintenance()?).await.map_err(|_| unreachable())?;
                node.stage().await.ok().filter(|stage| *stage == Stage::Maintenance).ok_or_else(unreachable)?;
                let uuid = node.uuid().await?;
                (Contact::Maintenance(node), uuid)
            }
        };
        match &host.uuid {
            Some(known) if *known != uuid => {
                Err(StepError::Failed(format!("another machine answers at {}: {uuid}, not {known}", host.address)))
            }
            _ => Ok((contact, uuid)),
        }
    }

    pub(super) async fn reach(&self, host: &Host) -> Result<Node> {
        match self.contact(host).await?.0 {
            Contact::Configured(node) => Ok(node),
            Contact::Maintenance(_) => Err(StepError::Wait("it is in maintenance mode".into())),
        }
    }

    /// What the node itself says is wrong with it. A call that fails says nothing either way, and is an error.
    pub(super) async fn ailment(&self, host: &Host, node: &Node) -> Result<Option<String>> {
        for service in (host.role == Role::ControlPlane).then_some("etcd").into_iter().chain(["kubelet"]) {
            if !node.service(service).await?.1 {
                return Ok(Some(format!("its {service} is not healthy yet")));
            }
        }
        Ok((node.stage().await? != Stage::Running).then(|| "it is still booting".into()))
    }

    pub(super) async fn check_health(&self, host: &Host, node: &Node) -> Result<()> {
        self.ailment(host, node).await?.map_or(Ok(()), |why| Err(StepError::Wait(why)))
    }

    pub(super) async fn until_healthy(&self, host: &Host) -> Result<()> {
        retry_for(SETTLE, async || self.check_health(host, &self.reach(host).await?).await).await
    }

    pub(super) fn control_planes(&self) -> impl Iterator<Item = &'a Host> + use<'a> {
        self.session.assignment.hosts.iter().filter(|host| host.role == Role::ControlPlane)
    }

    pub(super) async fn quorum(&self) -> Result<Quorum<'a>> {
        let probes = self.control_planes().map(async |host| {
            let node = self.reach(host).await.ok()?;
            node.service("etcd").await.ok()?.1.then_some((host, node))
        });
        let mut healthy: Vec<_> = futures::future::join_all(probes).await.into_iter().flatten().collect();
        let mut lists = Vec::new();
        for (_, node) in &healthy {
            let mut members = node.members().await?;
            members.retain(|member| !member.is_learner);
            members.sort_by_key(|member| member.id);
            lists.push(members);
        }
        lists.dedup();
        let [members] = <[_; 1]>::try_from(lists).map_err(|lists| {
            StepError::Wait(
                if lists.is_empty() { "no etcd member is healthy" } else { "etcd's members disagree on who they are" }
                    .into(),
            )
        })?;
        healthy.retain(|(host, _)| members.iter().any(|member| is_host(member, host)));
        Ok(Quorum { members, healthy })
    }

    /// Waits unless etcd keeps a healthy majority while the node is away. Says whether it is etcd's only member.
    pub(super) async fn check_quorum_without(&self, host: &Host, node: &Node) -> Result<bool> {
        // One whose etcd is down already takes nothing with it.
        if host.role != Role::ControlPlane || !node.service("etcd").await?.1 {
            return Ok(false);
        }
        let quorum = self.quorum().await?;
        let (all, others) = (quorum.members.len(), quorum.healthy_without(host));
        if all != 1 && others <= all / 2 {
            let why = format!("etcd would lose quorum: only {others} of its {all} members would be healthy");
            return Err(StepError::Wait(why));
        }
        Ok(all == 1)
    }

    /// Makes the node safe to take down.
    pub(super) async fn prepare_for_restart(&self, host: &Host, node: &Node) -> Result<Prepared> {
        self.check_quorum_without(host, node).await?;
        let mut undrained = None;
        if self.assignment.hosts.len() > 1 {
            // A sick node may be just what keeps Kubernetes from answering.
            undrained = self.ailment(host, node).await?;
            match &undrained {
                None => self.workload().await?.drain(host, false).await?,
                Some(why) => tracing::warn!(cluster = self.assignment.name, "{} is not drained, as {why}", host.name),
            }
        }
        self.may_act()?;
        Ok(Prepared { is_only_member: self.check_quorum_without(host, node).await?, undrained })
    }

    pub(super) async fn until_rebooted(&self, host: &Host, boot_id: &str, limit: Duration) -> Result<()> {
        let has_rebooted = async || {
            let current = self.reach(host).await?.boot_id().await?;
            if current == boot_id { Err(StepError::Wait("it has not rebooted".into())) } else { Ok(()) }
        };
        retry_for(limit, has_rebooted).await
    }

    pub(super) async fn back_in_service(&self, host: &Host) -> Result<()> {
        self.until_healthy(host).await?;
        retry_for(SETTLE, async || self.workload().await?.uncordon(host).await).await
    }
}
