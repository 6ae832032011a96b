//! etcd: starting it once, keeping its quorum, and taking members out. Each node says itself which member it is.

use tonic::Code;

use super::converge::Root;
use super::machine::Machine;
use super::nodes::SETTLE;
use super::{Cluster, Result, StepError, retry_for};
use crate::model::metal::Host;
use crate::model::spec::Role;
use crate::talos::Node;
use crate::talos::machine::alarms_reply::Kind as Alarm;
use crate::talos::machine::members_reply::Member;

pub(super) fn member_text(id: u64) -> String {
    format!("{id:016x}")
}

fn describe(member: &Member) -> String {
    format!("{} ({})", member_text(member.id), member.hostname)
}

/// Absent unless its etcd is healthy, and also answers now.
pub(super) async fn healthy_member(node: &Node) -> Result<Option<u64>> {
    Ok(if node.service("etcd").await?.is_healthy { node.member_id().await.ok() } else { None })
}

pub(super) struct HealthyMember<'a> {
    pub host: &'a Host,
    pub node: Node,
    pub id: u64,
}

pub(super) struct Quorum<'a> {
    /// As etcd lists them, with learners.
    members: Vec<Member>,
    /// Those that vote.
    pub healthy: Vec<HealthyMember<'a>>,
}

impl Quorum<'_> {
    fn voters(&self) -> usize {
        self.members.iter().filter(|member| !member.is_learner).count()
    }

    fn healthy_without(&self, host: &Host) -> usize {
        self.healthy.iter().filter(|member| member.host.name != host.name).count()
    }

    /// As the node tells it now, or else as it last did.
    fn id_of(&self, host: &Host) -> Option<String> {
        let live = self.healthy.iter().find(|member| member.host.name == host.name);
        live.map(|member| member_text(member.id)).or(host.identity.member.clone())
    }
}

impl<'a> Cluster<'a> {
    /// Absent if no member is healthy.
    async fn find_quorum(&self) -> Result<Option<Quorum<'a>>> {
        let probes = self.control_planes().map(async |host| {
            let node = self.reach(host).await.ok()?;
            let id = healthy_member(&node).await.ok()??;
            Some(HealthyMember { host, node, id })
        });
        let mut healthy: Vec<_> = futures::future::join_all(probes).await.into_iter().flatten().collect();
        let mut lists = Vec::new();
        for member in &healthy {
            let mut members = member.node.members().await?;
            members.sort_by_key(|member| member.id);
            lists.push(members);
        }
        lists.dedup();
        let Some(members) = lists.pop() else { return Ok(None) };
        // Two nodes at one machine's addresses would count it twice.
        let is_twice = |one: &HealthyMember<'_>| healthy.iter().filter(|other| other.id == one.id).count() > 1;
        if !lists.is_empty() || healthy.iter().any(is_twice) {
            return Err(StepError::Wait("etcd's members disagree on who they are".into()));
        }
        healthy.retain(|own| members.iter().any(|member| member.id == own.id && !member.is_learner));
        Ok(Some(Quorum { members, healthy }))
    }

    pub(super) async fn quorum(&self) -> Result<Quorum<'a>> {
        self.find_quorum().await?.ok_or(StepError::Wait("no etcd member is healthy".into()))
    }

    /// Waits unless etcd keeps a healthy majority while the node is away. Says whether it is etcd's only member.
    pub(super) async fn check_quorum_without(&self, host: &Host, node: &Node) -> Result<bool> {
        if host.role != Role::ControlPlane {
            return Ok(false);
        }
        let quorum = match self.find_quorum().await? {
            Some(quorum) => quorum,
            // There is no quorum to lose. While there is one, even a member that is called unhealthy may be part of it.
            None if !node.service("etcd").await?.is_healthy => return Ok(false),
            None => return Err(StepError::Wait("its etcd does not answer".into())),
        };
        let (all, others) = (quorum.voters(), quorum.healthy_without(host));
        let is_only_member = all == 1 && others == 0;
        if !is_only_member && others <= all / 2 {
            let why = format!("etcd would lose quorum: only {others} of its {all} members would be healthy");
            return Err(StepError::Wait(why));
        }
        Ok(is_only_member)
    }

    pub(super) async fn until_etcd_is_healthy(&self, host: &Host) -> Result<()> {
        let look = async || {
            let member = healthy_member(&self.reach(host).await?).await?;
            member.map(drop).ok_or(StepError::Wait("its etcd is not healthy yet".into()))
        };
        retry_for(SETTLE, look).await
    }

    /// Absent if it is no member.
    fn member_of<'q>(&self, quorum: &'q Quorum<'_>, host: &Host) -> Result<Option<&'q Member>> {
        if let Some(id) = quorum.id_of(host) {
            return Ok(quorum.members.iter().find(|member| member_text(member.id) == id));
        }
        let claimed: Vec<String> = self.control_planes().filter_map(|other| quorum.id_of(other)).collect();
        match quorum.members.iter().find(|member| !claimed.contains(&member_text(member.id))) {
            None => Ok(None),
            Some(member) => Err(StepError::Failed(format!(
                "it has never told which etcd member it is; if that is {}, use `talosctl etcd remove-member` first",
                describe(member)
            ))),
        }
    }

    /// Gives its member, if it has one, and the quorum that is healthy before and after it has gone.
    pub(super) async fn check_may_leave(&self, host: &Host) -> Result<Option<(u64, Quorum<'a>)>> {
        if host.role != Role::ControlPlane {
            return Ok(None);
        }
        let quorum = self.quorum().await?;
        let Some(member) = self.member_of(&quorum, host)? else { return Ok(None) };
        let (id, others) = (member.id, quorum.healthy_without(host));
        let left = quorum.voters() - usize::from(!member.is_learner);
        if quorum.healthy.len() <= quorum.voters() / 2 || others <= left / 2 {
            return Err(StepError::Failed(format!(
                "etcd needs a healthy majority before and after, and {others} of its other {left} members are healthy"
            )));
        }
        Ok(Some((id, quorum)))
    }

    pub(super) async fn leave_etcd(&self, host: &Host) -> Result<()> {
        let Some((id, quorum)) = self.check_may_leave(host).await? else { return Ok(()) };
        self.may_act()?;
        match quorum.healthy.iter().find(|member| member.id == id) {
            Some(own) if own.host.name == host.name => Ok(own.node.leave_etcd().await?),
            Some(other) => Err(StepError::Failed(format!("its etcd member is now that of {}", other.host.name))),
            None => Ok(quorum.healthy[0].node.remove_member(id).await?),
        }
    }

    /// Talos clears all alarms at once, and one for corruption must stay.
    pub(super) async fn clear_space_alarm(&self) -> Result<()> {
        let quorum = self.quorum().await?;
        let Some(HealthyMember { node, .. }) = quorum.healthy.first() else { return Ok(()) };
        let alarms = node.alarms().await?;
        if alarms.contains(&Alarm::Nospace) && !alarms.contains(&Alarm::Corrupt) {
            self.may_act()?;
            node.disarm().await?;
        }
        Ok(())
    }

    /// Notes the members that are no node's, and fails on an alarm. Talos's own check only reads, and misses one.
    pub(super) async fn audit_etcd(&self, root: &mut Root, machines: &[Machine]) -> Result<()> {
        let quorum = self.quorum().await?;
        let claimed: Vec<String> = machines.iter().filter_map(|machine| quorum.id_of(&machine.host())).collect();
        let strays =
            quorum.members.iter().filter(|member| !member.is_learner && !claimed.contains(&member_text(member.id)));
        root.status.stray_members = strays.map(describe).collect();
        let Some(member) = quorum.healthy.first() else { return Ok(()) };
        let alarms = member.node.alarms().await?;
        let why = if alarms.contains(&Alarm::Corrupt) {
            "etcd has the alarm CORRUPT; replace the member that `talosctl etcd alarm list` names, or restore a backup"
        } else if alarms.contains(&Alarm::Nospace) {
            "etcd has the alarm NOSPACE, so Kubernetes cannot write; run `etcd-defrag`, after raising the quota if need be"
        } else {
            return Ok(());
        };
        Err(StepError::Failed(why.into()))
    }

    /// Bootstrapping a second node, or one beside a cluster that runs, would make a second cluster. So it happens only
    /// when varve has itself installed every control plane, and on the one node that is on record.
    pub(super) async fn bootstrap(&self, root: &mut Root, machines: &[Machine]) -> Result<()> {
        let control_planes = || machines.iter().filter(|machine| machine.spec.role == Role::ControlPlane);
        let has_run = |machine: &Machine| {
            let status = &machine.tracked.status;
            status.identity.member.is_some() || (status.joined && !status.installed)
        };
        root.status.bootstrapped |= control_planes().any(has_run);
        if root.status.bootstrapped {
            return self.save(root).await;
        } else if let Some(absent) = control_planes().find(|machine| !machine.tracked.status.joined) {
            return Err(StepError::Wait(format!("etcd starts once {} is installed", absent.host().name)));
        }
        let first = control_planes().next().map(|machine| machine.host().name);
        root.status.bootstrap_node = root.status.bootstrap_node.take().or(first);
        self.save(root).await?;
        let chosen =
            control_planes().map(Machine::host).find(|host| Some(&host.name) == root.status.bootstrap_node.as_ref());
        let host = chosen.ok_or(StepError::Failed("the node that was chosen to start etcd is gone".into()))?;
        let node = self.reach(&host).await?;
        let boot_id = Some(node.boot_id().await?);
        // The request is kept only in memory until etcd has data. Within one boot, another would only restart etcd.
        if root.status.bootstrap_boot != boot_id {
            match node.bootstrap(false).await {
                Err(error) if error.code != Code::AlreadyExists => return Err(StepError::from(error).on(&host)),
                _ => root.status.bootstrap_boot = boot_id,
            }
            self.save(root).await?;
        }
        Err(StepError::Wait(format!("etcd is starting on {}", host.name)))
    }
}
