//! Giving a running node a config: after a dry run, in place or with a reboot, and on trial if it could cut it off.

use std::time::Duration;

use jiff::Timestamp;

use super::converge::Root;
use super::install::check_flavour;
use super::machine::{Look, Machine, config_of, listed};
use super::node_state::{WATCHED, owed_restart};
use super::nodes::{BOOT, SETTLE};
use super::{Cluster, Result, StepError, retry_for};
use crate::machineconfig::{Config, Flavour, encrypted_volumes, may_cut_off, registration_taints};
use crate::model::metal::{Restart, Setback};
use crate::model::secret::Plaintext;
use crate::model::spec::Role;
use crate::talos::{Delivery, Node, facts};

const SHORTEST_TRIAL: Duration = Duration::from_secs(12);
const LONGEST_TRIAL: Duration = Duration::from_secs(60);

fn installer_of(config: &Config) -> Flavour {
    let (main, unattended) = (config.document(""), config.document("UnattendedInstallConfig"));
    Flavour::of_installer(
        main["machine"]["install"]["image"].as_str().or(unattended["installer"]["image"].as_str()).unwrap_or_default(),
    )
}

/// Talos takes such a config, and cannot open the volume at its next boot.
pub(super) async fn check_encryption(node: &Node, config: &Config) -> Result<()> {
    let (wanted, actual) = (encrypted_volumes(config), facts::encrypted_volumes(node).await?);
    if let Some(volume) = actual.as_ref().and_then(|actual| wanted.symmetric_difference(actual).next()) {
        return Err(StepError::Failed(format!(
            "its config changes whether {volume} is encrypted, so its next boot would fail; revert that, or raise its `revision`"
        )));
    }
    Ok(())
}

impl Cluster<'_> {
    /// Gives the node's warnings.
    pub(super) async fn send(&self, node: &Node, config: &Config, delivery: Delivery) -> Result<Vec<String>> {
        let own = self.assignment.values.values().filter_map(|value| str::from_utf8(value.expose()).ok());
        let secrets: Vec<&str> = self.bundle.iter().flat_map(|bundle| bundle.values()).chain(own).collect();
        self.may_act()?;
        Ok(node.apply(&Plaintext::new(config.text()), delivery, &secrets).await?)
    }

    /// Changes nothing. It fails if the node would refuse the config, or would take it and fail at its next boot.
    pub(super) async fn try_out(&self, node: &Node, config: &Config) -> Result<()> {
        check_encryption(node, config).await?;
        self.send(node, config, Delivery::DryRun).await.map(drop)
    }

    /// Has every node that answers try out its config of this release, before the first is changed. One that is to get
    /// another Talos first cannot judge yet, and does so when its turn comes.
    pub(super) async fn rehearse(&self, root: &mut Root, machines: &[Machine], looks: &[Result<Look>]) -> Result<()> {
        if root.status.rehearsed.as_ref() == Some(&self.assignment.release) {
            return Ok(());
        }
        for (machine, look) in machines.iter().zip(looks) {
            let (Some(spec), Ok(look), status) = (self.released_spec(machine), look, &machine.tracked.status) else {
                continue;
            };
            // A dry run would make a trial last.
            if spec.version != look.state.version || Some(spec.revision) > status.revision || status.trial.is_some() {
                continue;
            }
            let config = self
                .bundle()?
                .fill(&spec.config, &status.components, &self.assignment.values)
                .map_err(StepError::Wait)?;
            if !config_of(&look.state)?.differences(&config).is_empty() {
                self.try_out(&look.node, &config).await.map_err(|error| error.on(&machine.host()))?;
            }
        }
        root.status.rehearsed = Some(self.assignment.release.clone());
        self.save(root).await
    }

    /// What comes before a config is sent in any way. Gives the node's present config, and its new one.
    async fn prepare_config(&self, machine: &mut Machine, look: &Look) -> Result<(Config, Config)> {
        machine.check_setback(&machine.goal("config"))?;
        if machine.tracked.status.trial.is_some_and(|since| Timestamp::now() < since + self.trial_time()) {
            return Err(StepError::Wait("its last config is on trial".into()));
        }
        machine.tracked.status.trial = None;
        let (current, wanted) = (config_of(&look.state)?, self.wanted(machine)?);
        if installer_of(&current) != installer_of(&wanted) {
            check_flavour(&look.node, &machine.spec.installer).await?;
        }
        self.try_out(&look.node, &wanted).await?;
        Ok((current, wanted))
    }

    async fn retaint(&self, machine: &Machine, node: &Node, current: &Config, wanted: &Config) -> Result<()> {
        let (old, new) = (registration_taints(current), registration_taints(wanted));
        if machine.spec.role == Role::Worker
            && old != new
            && let Some(name) = node.node_name().await?
        {
            self.may_act()?;
            self.workload().await?.retaint(&name, &old, &new).await?;
        }
        Ok(())
    }

    pub(super) async fn apply_in_place(&self, machine: &mut Machine, look: &Look) -> Result<()> {
        let (node, (current, wanted)) = (&look.node, self.prepare_config(machine, look).await?);
        // Any config may cost the node its network. Two members have no quorum without either, and yet must be able to change.
        if self.control_planes().count() > 2 {
            self.check_quorum_without(&machine.host(), node).await?;
        }
        self.begin_change(machine, node).await?;
        self.retaint(machine, node, &current, &wanted).await?;
        if current.differences(&wanted).iter().any(|path| may_cut_off(path)) {
            self.put_on_trial(machine, node, &wanted).await?;
        }
        self.make_last(machine, &wanted).await
    }

    /// Puts a config in force, and saves it for the next boot.
    async fn make_last(&self, machine: &mut Machine, wanted: &Config) -> Result<()> {
        machine.tracked.status.reconfigured = Some(Timestamp::now());
        self.save(&mut machine.tracked).await?;
        let node = self.reach(&machine.host()).await?;
        machine.tracked.status.warnings = self.send(&node, wanted, Delivery::AtOnce).await?;
        let status = &mut machine.tracked.status;
        status.trial = None;
        if let Some(restart) = &mut status.restart {
            restart.has_next_config = false;
        }
        self.until_taken(machine, wanted).await
    }

    fn trial_time(&self) -> Duration {
        self.options.settle_time.clamp(SHORTEST_TRIAL, LONGEST_TRIAL)
    }

    /// A network takes a moment to break.
    fn probation(&self) -> Duration {
        self.trial_time() / 4
    }

    /// Succeeds if the node can still be reached with the config. Otherwise it undoes that by itself.
    async fn put_on_trial(&self, machine: &mut Machine, node: &Node, wanted: &Config) -> Result<()> {
        let host = machine.host();
        machine.tracked.status.trial = Some(Timestamp::now());
        machine.tracked.status.reconfigured = Some(Timestamp::now());
        self.save(&mut machine.tracked).await?;
        let trial = async {
            // Its reply may well be lost to the very change.
            let sent =
                tokio::time::timeout(self.probation(), self.send(node, wanted, Delivery::Trial(self.trial_time())));
            if let (Ok(Err(refusal @ StepError::Failed(_))), ()) =
                tokio::join!(sent, tokio::time::sleep(self.probation()))
            {
                return Err(refusal);
            }
            let look = async || Ok(self.reach(&host).await?.inspect().await?);
            Ok(retry_for(self.trial_time(), look).await.ok())
        };
        let state = tokio::time::timeout(self.probation() * 3, trial).await.unwrap_or(Ok(None))?;
        match state {
            Some(state) if config_of(&state)?.differences(wanted).is_empty() => Ok(()),
            Some(_) => Err(StepError::Wait("it has not taken its config".into())),
            None => {
                let why = "it could not be reached with its new config, and goes back to the last one by itself";
                machine.tracked.status.setback =
                    Some(Setback { goal: machine.goal("config"), why: why.into(), until: None });
                Err(StepError::Failed(why.into()))
            }
        }
    }

    /// The config that a node runs may not be the one that it boots with, after a kill or a revert.
    pub(super) async fn save_running_config(&self, machine: &mut Machine, look: &Look) -> Result<()> {
        let status = &machine.tracked.status;
        if status.trial.is_some_and(|since| Timestamp::now() < since + self.probation()) {
            return Err(StepError::Wait(WATCHED.into()));
        }
        let is_staged =
            status.restart.as_ref().is_some_and(|restart| restart.has_next_config && restart.boot_id == look.boot_id);
        if status.trial.is_some() || is_staged {
            self.make_last(machine, &config_of(&look.state)?).await?;
        }
        Ok(())
    }

    pub(super) async fn reboot_with_config(&self, machine: &mut Machine, look: &Look) -> Result<()> {
        let (node, (current, wanted)) = (&look.node, self.prepare_config(machine, look).await?);
        let goal = format!("config of generation {}", machine.tracked.generation());
        let restart = owed_restart(&machine.tracked.status, goal, look.boot_id.clone())
            .ok_or(StepError::Failed("it rebooted without its new config".into()))?;
        self.check_quorum_without(&machine.host(), node).await?;
        self.begin_change(machine, node).await?;
        machine.tracked.status.restart = Some(restart.clone());
        machine.tracked.status.message = "rebooting for its new config".into();
        self.save(&mut machine.tracked).await?;
        match self.prepare_machine(machine, node).await {
            Err(StepError::Failed(why)) => {
                return Err(self.abandon_restart(machine, machine.goal("config"), why).await);
            }
            prepared => prepared?,
        };
        self.retaint(machine, node, &current, &wanted).await?;
        machine.tracked.status.restart = Some(Restart { has_next_config: true, ..restart });
        self.save(&mut machine.tracked).await?;
        machine.tracked.status.warnings = self.send(node, &wanted, Delivery::AtNextBoot).await?;
        node.reboot().await?;
        self.until_rebooted(&machine.host(), &look.boot_id, BOOT).await
    }

    /// Until a fresh connection shows that it has the config.
    async fn until_taken(&self, machine: &mut Machine, wanted: &Config) -> Result<()> {
        let host = machine.host();
        let look = async || {
            let state = self.reach(&host).await?.inspect().await?;
            match &config_of(&state)?.differences(wanted)[..] {
                [] => Ok(self.bundle()?.seal(state.config.expose())),
                paths => Err(StepError::Wait(listed(paths))),
            }
        };
        machine.tracked.status.applied = retry_for(SETTLE, look).await?;
        self.save(&mut machine.tracked).await
    }

    /// Gives a node what has changed in its config other than through its spec: a component's version, or an authority.
    pub(super) async fn refresh_config(&self, machine: &mut Machine) -> Result<()> {
        let node = self.reach(&machine.host()).await?;
        let (state, wanted) = (node.inspect().await?, self.wanted(machine)?);
        let paths = config_of(&state)?.differences(&wanted);
        if machine.is_behind() {
            return Err(StepError::Failed("it has yet to take a change from git".into()));
        } else if !paths.is_empty() && self.bundle()?.seal(state.config.expose()) != machine.tracked.status.applied {
            return Err(StepError::Failed(format!("it has drifted, and this would undo that: {}", listed(&paths))));
        } else if !paths.is_empty() {
            self.save(&mut machine.tracked).await?;
            self.send(&node, &wanted, Delivery::AtOnce).await?;
        }
        self.until_taken(machine, &wanted).await
    }
}
