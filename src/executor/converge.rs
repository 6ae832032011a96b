//! One look at a bare-metal cluster: install new nodes, start etcd once, and change the others one at a time.

use tonic::Code;

use super::machine::Machine;
use super::nodes::Contact;
use super::tracked::Tracked;
use super::{Cluster, Next, Result, Session, StepError};
use crate::machineconfig::bundle::all_at;
use crate::model::Version;
use crate::model::metal::{self, ClusterStatus};
use crate::model::spec::Role;
use crate::talos::machine::apply_request::Mode;
use crate::talos::{Node, NodeState};

type Root = Tracked<ClusterStatus>;

/// Whether it is ready, whether it has failed, and why.
fn verdict(result: &Result<()>) -> (bool, bool, String) {
    (
        result.is_ok(),
        matches!(result, Err(StepError::Failed(_))),
        result.as_ref().err().map_or("", StepError::message).into(),
    )
}

impl Session<'_> {
    pub(super) async fn converge(&self) -> Result<Next> {
        let Some(mut root) = self.load::<ClusterStatus>(metal::CLUSTER).await?.pop() else { return Ok(Next::Idle) };
        let result = async { self.open_or_create(&mut root).await?.converge(&mut root).await }.await;
        if !matches!(result, Ok(Next::AtOnce)) {
            (root.status.ready, root.status.failed, root.status.message) = verdict(&result.clone().map(drop));
            self.save(&mut root).await?;
        }
        Ok(result.unwrap_or_else(|error| if matches!(error, StepError::Wait(_)) { Next::Soon } else { Next::Idle }))
    }
}

impl Cluster<'_> {
    async fn converge(&self, root: &mut Root) -> Result<Next> {
        let target: Version =
            serde::Deserialize::deserialize(&root.object["spec"]["kubernetesVersion"]).map_err(anyhow::Error::from)?;
        let running = root.status.kubernetes_version.get_or_insert(target.clone()).clone();
        self.save(root).await?;
        let mut machines = self.machines().await?;
        if machines.is_empty() {
            return Err(StepError::Wait("it has no nodes".into()));
        }
        let looks = futures::future::join_all(machines.iter_mut().map(|machine| self.look(machine, &running))).await;
        let bootstrapped = self.bootstrap(root, &machines).await;
        // After a change that has not ended well, the next node would only go the same way.
        let (mut is_held, mut next) = (false, Next::Idle);
        for (machine, look) in machines.iter_mut().zip(looks) {
            let result = match look {
                Ok(_) if machine.is_behind() && is_held => Err(StepError::Wait("waiting for its turn".into())),
                Ok((node, state)) => match self.tend(machine, &node, &state).await {
                    Ok(true) => return Ok(Next::AtOnce),
                    result => result.map(drop),
                },
                Err(error) => Err(error),
            };
            let status = &mut machine.tracked.status;
            is_held |= result.is_err()
                && root.status.bootstrapped
                && status.observed_generation > 0
                && machine.spec.drift == metal::NO_DRIFT
                && status.observed_generation != machine.tracked.object["metadata"]["generation"];
            (status.ready, status.failed, status.message) = verdict(&result);
            next = if matches!(result, Err(StepError::Wait(_))) { Next::Soon } else { next };
            self.save(&mut machine.tracked).await?;
        }
        bootstrapped?;
        let is_mixed = machines.iter().any(|machine| machine.tracked.status.components != all_at(&target));
        if running != target || is_mixed {
            if let Some(unready) = machines.iter().find(|machine| !machine.tracked.status.ready) {
                return Err(StepError::Wait(format!(
                    "the upgrade to Kubernetes {target} waits for {}",
                    unready.host().name
                )));
            }
            (root.status.ready, root.status.message) = (false, format!("upgrading to Kubernetes {target}"));
            self.save(root).await?;
            self.upgrade_kubernetes(&mut machines, &running, &target).await?;
            root.status.kubernetes_version = Some(target);
        }
        let addons = addons_of(&machines);
        if addons.is_some() && addons != root.status.addons {
            self.apply_manifests(crate::model::addon::INLINE_PREFIX).await?;
            root.status.addons = addons;
        }
        root.status.observed_generation = root.generation();
        Ok(next)
    }

    /// Notes what is there, and installs a node that is new.
    async fn look(&self, machine: &mut Machine, kubernetes: &Version) -> Result<(Node, NodeState)> {
        let contact = self.contact(&machine.host()).await;
        let status = &mut machine.tracked.status;
        status.unreachable = !matches!(contact, Ok((Contact::Configured(_), _)));
        if !status.joined {
            status.components = all_at(kubernetes);
        }
        match contact? {
            (Contact::Maintenance(_), _) if status.joined => Err(StepError::Failed(format!(
                "it has been wiped; to install it again, delete {}",
                machine.tracked.object.id()
            ))),
            (Contact::Maintenance(node), uuid) => {
                (status.uuid, status.installed) = (Some(uuid), true);
                status.values.clear();
                let config = self.wanted(machine)?;
                self.save(&mut machine.tracked).await?;
                self.send(&node, &config, Mode::Auto).await?;
                Err(StepError::Wait("installing".into()))
            }
            (Contact::Configured(node), uuid) => {
                let state = node.inspect().await?;
                (status.version, status.schematic, status.extensions) =
                    (Some(state.version.clone()), state.schematic.clone(), state.extensions.clone());
                if !status.joined && !status.installed {
                    status.values.clear();
                    self.check_first_contact(machine, &state)?;
                }
                (machine.tracked.status.uuid, machine.tracked.status.joined) = (Some(uuid), true);
                Ok((node, state))
            }
        }
    }

    /// Says whether it changed the node.
    async fn tend(&self, machine: &mut Machine, node: &Node, state: &NodeState) -> Result<bool> {
        let host = machine.host();
        if !machine.is_behind() {
            self.report_drift(machine, state).await?;
        } else if self.advance(machine, node, state).await? {
            return Ok(true);
        }
        self.check_health(&host, node).await?;
        // Talos reports the last result of a periodic check, so harm takes a while to show.
        let watched_until =
            machine.tracked.status.reconfigured.and_then(|time| time.checked_add(self.options.settle_time).ok());
        if watched_until > Some(jiff::Timestamp::now()) {
            return Err(StepError::Wait("it is being watched after its new config".into()));
        }
        machine.tracked.status.reconfigured = None;
        if machine.tracked.status.restart.is_some() {
            self.workload().await?.uncordon(&host).await?;
        }
        (machine.tracked.status.restart, machine.tracked.status.observed_generation) =
            (None, machine.tracked.generation());
        // A secret that has changed without its revision is reported even while nothing else is wrong.
        self.wanted(machine)
            .map(|_| false)
            .or_else(|error| if matches!(error, StepError::Wait(_)) { Ok(false) } else { Err(error) })
    }

    /// Bootstrapping a second node, or one beside a cluster that runs, would make a second cluster. So it happens only
    /// when varve has itself installed every control plane, and on the one node that is on record.
    async fn bootstrap(&self, root: &mut Root, machines: &[Machine]) -> Result<()> {
        let control_planes = || machines.iter().filter(|machine| machine.spec.role == Role::ControlPlane);
        root.status.bootstrapped |=
            control_planes().any(|machine| machine.tracked.status.joined && !machine.tracked.status.installed);
        if root.status.bootstrapped {
            return Ok(());
        } else if let Some(absent) = control_planes().find(|machine| !machine.tracked.status.joined) {
            return Err(StepError::Wait(format!("etcd starts once {} is installed", absent.host().name)));
        }
        let first = control_planes().next().map(|machine| machine.host().name);
        root.status.bootstrap_node = root.status.bootstrap_node.take().or(first);
        self.save(root).await?;
        let chosen =
            control_planes().map(Machine::host).find(|host| Some(&host.name) == root.status.bootstrap_node.as_ref());
        let host = chosen.ok_or(StepError::Failed("the node that was chosen to start etcd is gone".into()))?;
        match self.reach(&host).await?.bootstrap(false).await {
            Err(error) if error.code != Code::AlreadyExists => return Err(StepError::from(error).on(&host)),
            _ => root.status.bootstrapped = true,
        }
        self.save(root).await
    }
}

/// A digest of the add-ons, once every control plane runs with the same ones.
fn addons_of(machines: &[Machine]) -> Option<String> {
    let digest_of = |machine: &Machine| {
        let config =
            crate::machineconfig::Config::parse(&machine.spec.config).ok().filter(|_| machine.tracked.status.ready)?;
        Some(config.addons()).filter(|addons| !addons.is_empty()).map(|addons| crate::model::digest(&addons, 16))
    };
    let mut digests =
        machines.iter().filter(|machine| machine.spec.role == crate::model::spec::Role::ControlPlane).map(digest_of);
    digests.next()?.filter(|first| digests.all(|other| other.as_ref() == Some(first)))
}
