//! Bringing one node to its `MetalMachine`.

use serde::Deserialize;
use serde_json::json;

use super::node_state::{Observation, Stage, owed_restart};
use super::nodes::BOOT;
use super::tracked::Tracked;
use super::{Cluster, Result, StepError};
use crate::kube::Patch;
use crate::machineconfig::{Config, is_installer, is_same_schematic};
use crate::model::metal::{self, Host, MachineSpec, MachineStatus, NEEDS_REBOOT, NO_DRIFT, Restart};
use crate::model::secret::Plaintext;
use crate::model::{Minor, NODE_LABEL, placeholder};
use crate::talos::machine::apply_request::Mode;
use crate::talos::{Node, NodeState};

/// It writes what it finds on a node into the machine's spec, and drift reports name it.
const OBSERVER: &str = "talos-node";

pub(super) struct Machine {
    pub spec: MachineSpec,
    pub tracked: Tracked<MachineStatus>,
}

impl Machine {
    pub fn host(&self) -> Host {
        let name = self.tracked.object.label(NODE_LABEL).unwrap_or_default().into();
        Host {
            name,
            address: self.spec.address.clone(),
            role: self.spec.role,
            pool: None,
            uuid: self.tracked.status.uuid.clone(),
        }
    }

    /// The planner has released something that the node has not been brought to.
    pub fn is_behind(&self) -> bool {
        self.tracked.status.observed_generation != self.tracked.generation() && self.spec.drift == NO_DRIFT
    }

    fn runs_its_image(&self, state: &NodeState) -> bool {
        state.version == self.spec.version && is_same_schematic(state.schematic.as_deref(), &self.spec.schematic)
    }
}

pub(super) fn config_of(state: &NodeState) -> Result<Config> {
    Config::parse(&String::from_utf8_lossy(state.config.expose())).map_err(StepError::Failed)
}

fn listed(paths: &[String]) -> String {
    let more = if paths.len() > 5 { format!(" and {} more", paths.len() - 5) } else { String::new() };
    format!("its config differs at {}{more}", paths[..paths.len().min(5)].join(", "))
}

impl Cluster<'_> {
    /// Control planes first, and without those that were removed.
    pub(super) async fn machines(&self) -> Result<Vec<Machine>> {
        let mut machines = Vec::new();
        for tracked in self
            .load::<MachineStatus>(metal::MACHINE)
            .await?
            .into_iter()
            .filter(|machine| Stage::of(&machine.status) != Stage::Removed)
        {
            let spec = MachineSpec::deserialize(&tracked.object["spec"])
                .map_err(|error| StepError::Failed(format!("{}: {error}", tracked.object.id())))?;
            machines.push(Machine { spec, tracked });
        }
        machines.sort_by_key(|machine| (machine.spec.role, machine.host().name));
        Ok(machines)
    }

    /// The config that the node should have. A secret in it changes only with its revision.
    pub(super) fn wanted(&self, machine: &mut Machine) -> Result<Config> {
        let (bundle, status) = (self.bundle()?, &mut machine.tracked.status);
        let used = placeholder::in_text(&machine.spec.config)
            .filter_map(|found| Some((found.to_owned(), bundle.seal(self.assignment.values.get(found)?.expose()))));
        let seals: std::collections::BTreeMap<_, _> = used.collect();
        if let Some((changed, _)) =
            seals.iter().find(|(name, seal)| status.values.get(*name).is_some_and(|old| old != *seal))
        {
            let name = placeholder::name_in(changed);
            return Err(StepError::Failed(format!(
                "secret `{name}` is not the value in its config; raise its `revision` to roll it out"
            )));
        }
        let config =
            bundle.fill(&machine.spec.config, &status.components, &self.assignment.values).map_err(StepError::Wait)?;
        status.values = seals;
        Ok(config)
    }

    pub(super) async fn send(&self, node: &Node, config: &Config, mode: Mode) -> Result<()> {
        self.may_act()?;
        Ok(node.apply(&Plaintext::new(config.text()), mode).await?)
    }

    /// A node that varve did not install is taken on only as it is.
    pub(super) fn check_first_contact(&self, machine: &mut Machine, state: &NodeState) -> Result<()> {
        let mut paths = config_of(state)?.differences(&self.wanted(machine)?);
        paths.retain(|path| !is_installer(path));
        let why = if !machine.runs_its_image(state) {
            format!("it runs {} or another schematic", state.version)
        } else if !paths.is_empty() {
            listed(&paths)
        } else {
            return Ok(());
        };
        Err(StepError::Failed(format!(
            "it already runs, and {why}; make the inventory say what runs, as `varve import` does"
        )))
    }

    pub(super) async fn upgrade(&self, machine: &mut Machine, node: &Node, state: &NodeState) -> Result<()> {
        machine.tracked.status.rolled_back = false;
        let (host, image) = (machine.host(), machine.spec.installer.clone());
        let (from, to) = (&state.version, &machine.spec.version);
        if to.minor > from.minor.next() || from.minor > to.minor.next() {
            return Err(StepError::Failed(format!("it runs Talos {from}, and {to} would skip a minor version")));
        }
        let goal = format!("image of generation {}", machine.tracked.generation());
        let fell_back = || StepError::Failed(format!("it came back with {}, and not with {image}", state.version));
        let restart = owed_restart(&machine.tracked.status, goal, node.boot_id().await?).ok_or_else(fell_back)?;
        let installs_first = state.version.minor >= Minor::v1(13);
        machine.tracked.status.restart = Some(restart.clone());
        machine.tracked.status.message = format!("upgrading to {}", machine.spec.version);
        self.check_quorum_without(&host, node).await?;
        self.save(&mut machine.tracked).await?;
        if installs_first && !restart.installed {
            node.install(&image).await?;
            machine.tracked.status.restart = Some(Restart { installed: true, ..restart.clone() });
            self.save(&mut machine.tracked).await?;
        }
        let is_only_member = self.prepare_for_restart(&host, node).await?.is_only_member;
        if installs_first {
            node.reboot().await?
        } else {
            node.upgrade(&image, is_only_member).await?
        }
        self.until_rebooted(&host, &restart.boot_id, BOOT).await
    }

    pub(super) async fn apply_in_place(&self, machine: &mut Machine, node: &Node) -> Result<()> {
        let wanted = self.wanted(machine)?;
        // Any config may cost the node its network. Two members have no quorum without either, and yet must be able to change.
        if self.control_planes().count() > 2 {
            self.check_quorum_without(&machine.host(), node).await?;
        }
        machine.tracked.status.reconfigured = Some(jiff::Timestamp::now());
        self.save(&mut machine.tracked).await?;
        self.send(node, &wanted, Mode::NoReboot).await?;
        self.until_taken(machine, &wanted).await
    }

    pub(super) async fn reboot_with_config(&self, machine: &mut Machine, node: &Node) -> Result<()> {
        let (host, wanted) = (machine.host(), self.wanted(machine)?);
        let goal = format!("config of generation {}", machine.tracked.generation());
        let restart = owed_restart(&machine.tracked.status, goal, node.boot_id().await?)
            .ok_or(StepError::Failed("it rebooted without its new config".into()))?;
        machine.tracked.status.restart = Some(restart.clone());
        machine.tracked.status.message = "rebooting for its new config".into();
        self.save(&mut machine.tracked).await?;
        self.prepare_for_restart(&host, node).await?;
        self.send(node, &wanted, Mode::Staged).await?;
        node.reboot().await?;
        self.until_rebooted(&host, &restart.boot_id, BOOT).await
    }

    /// Until a fresh connection shows the config in force.
    async fn until_taken(&self, machine: &mut Machine, wanted: &Config) -> Result<()> {
        let host = machine.host();
        let look = async || {
            let state = self.reach(&host).await?.inspect().await?;
            match &config_of(&state)?.differences(wanted)[..] {
                [] => Ok(self.bundle()?.seal(state.config.expose())),
                paths => Err(StepError::Wait(listed(paths))),
            }
        };
        machine.tracked.status.applied = super::retry_for(super::nodes::SETTLE, look).await?;
        self.save(&mut machine.tracked).await
    }

    /// A node is compared with its spec only while it is behind. Otherwise a difference is drift, for the planner to judge.
    pub(super) async fn observe(&self, machine: &mut Machine, node: &Node, state: &NodeState) -> Result<Observation> {
        if machine.is_behind() {
            let (current, wanted) = (config_of(state)?, self.wanted(machine)?);
            // A node that is taken on may name the same image in another way.
            let counts = |path: &String| !is_installer(path) || machine.tracked.status.restart.is_some();
            if !machine.runs_its_image(state) {
                return Ok(Observation::OtherImage);
            } else if current.differences(&wanted).iter().any(counts) {
                return Ok(Observation::OtherConfig { needs_reboot: current.needs_reboot(&wanted) });
            }
            machine.tracked.status.applied = self.bundle()?.seal(state.config.expose());
        } else {
            self.report_drift(machine, state).await?;
        }
        Ok(self.ailment(&machine.host(), node).await?.map_or(Observation::Healthy, Observation::Unwell))
    }

    pub(super) async fn return_to_service(&self, machine: &mut Machine) -> Result<()> {
        machine.tracked.status.reconfigured = None;
        if Stage::of(&machine.tracked.status) == Stage::Restarting {
            self.workload().await?.uncordon(&machine.host()).await?;
        }
        machine.tracked.status.restart = None;
        machine.tracked.status.observed_generation = machine.tracked.generation();
        // A secret that has changed without its revision is reported even while nothing else is wrong.
        match self.wanted(machine) {
            Ok(_) | Err(StepError::Wait(_)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    /// Writes into the spec how the node differs from it, where the planner sees that as drift and may heal it.
    async fn report_drift(&self, machine: &mut Machine, state: &NodeState) -> Result<()> {
        let seal = self.bundle()?.seal(state.config.expose());
        let drift = if !machine.runs_its_image(state) && !machine.tracked.status.rolled_back {
            format!(
                "{NEEDS_REBOOT}it runs {} with schematic {}",
                state.version,
                state.schematic.as_deref().unwrap_or("none")
            )
        } else if seal == machine.tracked.status.applied {
            NO_DRIFT.into()
        } else {
            let (current, wanted) = (config_of(state)?, self.wanted(machine)?);
            match &current.differences(&wanted)[..] {
                [] => {
                    machine.tracked.status.applied = seal;
                    NO_DRIFT.into()
                }
                paths => {
                    format!("{}{}", if current.needs_reboot(&wanted) { NEEDS_REBOOT } else { "" }, listed(paths))
                }
            }
        };
        if drift != machine.spec.drift {
            let (object, id) = (&machine.tracked.object, machine.tracked.object.id());
            let metadata = json!({"name": id.name, "namespace": id.namespace, "resourceVersion": object["metadata"]["resourceVersion"]});
            let patch = json!({"apiVersion": object["apiVersion"], "kind": id.kind, "metadata": metadata, "spec": {"drift": drift}});
            self.may_act()?;
            machine.tracked.object = self.api.patch(Patch::Merge(OBSERVER), &patch).await?;
            machine.spec.drift = drift;
            machine.tracked.status.observed_generation = machine.tracked.generation();
        }
        Ok(())
    }

    /// Gives a node what has changed in its config other than through its spec: a component's version, or an authority.
    pub(super) async fn refresh_config(&self, machine: &mut Machine) -> Result<()> {
        let host = machine.host();
        let refresh = async {
            let node = self.reach(&host).await?;
            let (state, wanted) = (node.inspect().await?, self.wanted(machine)?);
            let paths = config_of(&state)?.differences(&wanted);
            if machine.is_behind() {
                return Err(StepError::Failed("it has yet to take a change from git".into()));
            } else if !paths.is_empty() && self.bundle()?.seal(state.config.expose()) != machine.tracked.status.applied
            {
                return Err(StepError::Failed(format!("it has drifted, and this would undo that: {}", listed(&paths))));
            } else if !paths.is_empty() {
                self.save(&mut machine.tracked).await?;
                self.send(&node, &wanted, Mode::NoReboot).await?;
            }
            self.until_taken(machine, &wanted).await?;
            self.until_healthy(&host).await
        };
        refresh.await.map_err(|error| error.on(&host))
    }

    pub(super) async fn refresh_configs(&self) -> Result<()> {
        for machine in &mut self.machines().await? {
            self.refresh_config(machine).await?;
        }
        Ok(())
    }
}
