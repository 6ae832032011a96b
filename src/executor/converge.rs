//! One look at a bare-metal cluster: install new nodes, start etcd once, and change the others one at a time.

use serde::Deserialize;
use tonic::Code;

use super::machine::Machine;
use super::node_state::{OnContact, Stage, Step, is_in_hand, next_step, on_contact};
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

/// What one look at a node came to.
enum Outcome {
    /// Everything is looked at again before any other node is changed.
    Changed,
    Ready,
}

fn has_failed<T>(result: &Result<T>) -> bool {
    matches!(result, Err(StepError::Failed(_)))
}

fn message_of<T>(result: &Result<T>) -> String {
    result.as_ref().err().map_or("", StepError::message).into()
}

impl Session<'_> {
    pub(super) async fn converge(&self) -> Result<Next> {
        let Some(mut root) = self.load::<ClusterStatus>(metal::CLUSTER).await?.pop() else { return Ok(Next::Idle) };
        let result = async { self.open_or_create(&mut root).await?.converge(&mut root).await }.await;
        if !matches!(result, Ok(Next::AtOnce)) {
            root.status.ready = result.is_ok();
            root.status.failed = has_failed(&result);
            root.status.message = message_of(&result);
            self.save(&mut root).await?;
        }
        Ok(match result {
            Ok(next) => next,
            Err(StepError::Wait(_)) => Next::Soon,
            Err(StepError::Failed(_)) => Next::Idle,
        })
    }
}

impl Cluster<'_> {
    async fn converge(&self, root: &mut Root) -> Result<Next> {
        let target = Version::deserialize(&root.object["spec"]["kubernetesVersion"]).map_err(anyhow::Error::from)?;
        let running = root.status.kubernetes_version.get_or_insert(target.clone()).clone();
        self.save(root).await?;
        let mut machines = self.machines().await?;
        if machines.is_empty() {
            return Err(StepError::Wait("it has no nodes".into()));
        }
        let contacts =
            futures::future::join_all(machines.iter_mut().map(|machine| self.greet(machine, &running))).await;
        let bootstrapped = self.bootstrap(root, &machines).await;
        let next = self.reconcile_nodes(&mut machines, contacts, root.status.bootstrapped).await?;
        if next == Next::AtOnce {
            return Ok(next);
        }
        bootstrapped?;
        self.reconcile_kubernetes(root, &mut machines, &running, target).await?;
        let addons = addons_of(&machines);
        if addons.is_some() && addons != root.status.addons {
            self.apply_manifests(crate::model::addon::INLINE_PREFIX).await?;
            root.status.addons = addons;
        }
        root.status.observed_generation = root.generation();
        Ok(next)
    }

    /// Notes what is there, and installs a node that is new.
    async fn greet(&self, machine: &mut Machine, kubernetes: &Version) -> Result<(Node, NodeState)> {
        let contact = self.contact(&machine.host()).await;
        let status = &mut machine.tracked.status;
        let stage = Stage::of(status);
        status.unreachable = !matches!(contact, Ok((Contact::Configured(_), _)));
        if !stage.has_joined() {
            status.components = all_at(kubernetes);
        }
        let (contact, uuid) = contact?;
        let action = on_contact(stage, matches!(contact, Contact::Maintenance(_)));
        let (Contact::Configured(node) | Contact::Maintenance(node)) = contact;
        match action {
            OnContact::RefuseWiped => {
                let id = machine.tracked.object.id();
                Err(StepError::Failed(format!("it has been wiped; to install it again, delete {id}")))
            }
            OnContact::Install => {
                status.uuid = Some(uuid);
                status.installed = true;
                status.values.clear();
                let config = self.wanted(machine)?;
                self.save(&mut machine.tracked).await?;
                self.send(&node, &config, Mode::Auto).await?;
                Err(StepError::Wait("installing".into()))
            }
            OnContact::Adopt | OnContact::GoOn => {
                let state = node.inspect().await?;
                status.version = Some(state.version.clone());
                status.schematic = state.schematic.clone();
                status.extensions = state.extensions.clone();
                if action == OnContact::Adopt {
                    status.values.clear();
                    self.check_first_contact(machine, &state)?;
                }
                machine.tracked.status.uuid = Some(uuid);
                machine.tracked.status.joined = true;
                Ok((node, state))
            }
        }
    }

    /// Changes at most one node.
    async fn reconcile_nodes(
        &self,
        machines: &mut [Machine],
        contacts: Vec<Result<(Node, NodeState)>>,
        is_bootstrapped: bool,
    ) -> Result<Next> {
        // After a change that has not ended well, the next node would only go the same way.
        let mut is_held = false;
        let mut next = Next::Idle;
        for (machine, contact) in machines.iter_mut().zip(contacts) {
            let result = match contact {
                Ok(_) if machine.is_behind() && is_held => Err(StepError::Wait("waiting for its turn".into())),
                Ok((node, state)) => self.reconcile_node(machine, &node, &state).await,
                Err(error) => Err(error),
            };
            match result {
                Ok(Outcome::Changed) => return Ok(Next::AtOnce),
                Err(StepError::Wait(_)) => next = Next::Soon,
                Ok(Outcome::Ready) | Err(StepError::Failed(_)) => {}
            }
            let has_been_ready = machine.tracked.status.observed_generation > 0;
            is_held |= result.is_err() && is_bootstrapped && has_been_ready && machine.is_behind();
            machine.tracked.status.ready = result.is_ok();
            machine.tracked.status.failed = has_failed(&result);
            machine.tracked.status.message = message_of(&result);
            self.save(&mut machine.tracked).await?;
        }
        Ok(next)
    }

    async fn reconcile_node(&self, machine: &mut Machine, node: &Node, state: &NodeState) -> Result<Outcome> {
        let observation = self.observe(machine, node, state).await?;
        let stage = Stage::of(&machine.tracked.status);
        let step = next_step(stage, observation, jiff::Timestamp::now(), self.options.settle_time);
        if step.changes_the_node() && !is_in_hand(&machine.tracked.status, &node.boot_id().await?) {
            self.may_start_on_a_node().await?;
        }
        match step {
            Step::Upgrade => self.upgrade(machine, node, state).await?,
            Step::RebootWithConfig => self.reboot_with_config(machine, node).await?,
            Step::ApplyInPlace => self.apply_in_place(machine, node).await?,
            Step::Wait(why) => return Err(StepError::Wait(why)),
            Step::ReturnToService => return self.return_to_service(machine).await.map(|()| Outcome::Ready),
        }
        Ok(Outcome::Changed)
    }

    async fn reconcile_kubernetes(
        &self,
        root: &mut Root,
        machines: &mut [Machine],
        running: &Version,
        target: Version,
    ) -> Result<()> {
        let is_mixed = machines.iter().any(|machine| machine.tracked.status.components != all_at(&target));
        if *running == target && !is_mixed {
            return Ok(());
        }
        if let Some(unready) = machines.iter().find(|machine| !machine.tracked.status.ready) {
            return Err(StepError::Wait(format!(
                "the upgrade to Kubernetes {target} waits for {}",
                unready.host().name
            )));
        }
        root.status.ready = false;
        root.status.message = format!("upgrading to Kubernetes {target}");
        self.save(root).await?;
        self.upgrade_kubernetes(machines, running, &target).await?;
        root.status.kubernetes_version = Some(target);
        Ok(())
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
        if !machine.tracked.status.ready {
            return None;
        }
        let config = crate::machineconfig::Config::parse(&machine.spec.config).ok()?;
        Some(config.addons()).filter(|addons| !addons.is_empty()).map(|addons| crate::model::digest(&addons, 16))
    };
    let mut digests = machines.iter().filter(|machine| machine.spec.role == Role::ControlPlane).map(digest_of);
    digests.next()?.filter(|first| digests.all(|other| other.as_ref() == Some(first)))
}
