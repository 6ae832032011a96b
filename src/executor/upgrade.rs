//! Giving a node another Talos image: pull, drain, install, reboot.

use tonic::Code;

use super::configure::check_encryption;
use super::install::check_flavour;
use super::machine::{Look, Machine, config_of};
use super::node_state::owed_restart;
use super::nodes::BOOT;
use super::{Cluster, Result, StepError};
use crate::model::Minor;
use crate::model::metal::Restart;
use crate::talos::{Node, NodeError};

/// Only a call that got no answer is worth making again at once.
fn verdict(error: NodeError, remark: impl FnOnce(String) -> String) -> StepError {
    match error.code {
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => StepError::Wait(error.message),
        _ => StepError::Failed(remark(error.message)),
    }
}

impl Cluster<'_> {
    pub(super) async fn upgrade(&self, machine: &mut Machine, look: &Look) -> Result<()> {
        let (node, image) = (&look.node, machine.spec.installer.clone());
        let (from, to) = (&look.state.version, &machine.spec.version);
        if to.minor > from.minor.next() || from.minor > to.minor.next() {
            return Err(StepError::Failed(format!(
                "it runs Talos {from}, and {to} would skip a minor version; give this node one between as its `talos.version`"
            )));
        }
        machine.tracked.status.rolled_back = false;
        let goal = format!("image of generation {}", machine.tracked.generation());
        machine.check_setback(&goal)?;
        let fell_back = || StepError::Failed(format!("it came back with {from}, and not with {image}"));
        let restart =
            owed_restart(&machine.tracked.status, goal.clone(), node.boot_id().await?).ok_or_else(fell_back)?;
        check_flavour(node, &image).await?;
        check_encryption(node, &config_of(&look.state)?).await?;
        self.check_quorum_without(&machine.host(), node).await?;
        match self.pull_and_install(machine, look, restart.clone()).await {
            Err(StepError::Failed(why)) => Err(self.abandon_restart(machine, goal, why).await),
            Err(wait) => Err(wait),
            Ok(()) => self.until_rebooted(&machine.host(), &restart.boot_id, BOOT).await,
        }
    }

    async fn pull_and_install(&self, machine: &mut Machine, look: &Look, restart: Restart) -> Result<()> {
        let (node, image, running) = (&look.node, machine.spec.installer.clone(), look.state.version.minor);
        if machine.tracked.status.restart.as_ref() != Some(&restart) {
            let remark = self.order_installer(machine).await?;
            let pulled = node.pull_installer(&image, running).await;
            pulled.map_err(|error| verdict(error, |why| format!("it cannot pull {image}: {why}{remark}")))?;
        }
        self.begin_change(machine, node).await?;
        machine.tracked.status.restart = Some(restart.clone());
        machine.tracked.status.message = format!("upgrading to {}", machine.spec.version);
        self.save(&mut machine.tracked).await?;

        let is_only_member = self.prepare_machine(machine, node).await?.is_only_member;
        if running < Minor::v1(13) {
            return node.upgrade(&image, is_only_member).await.map_err(|error| verdict(error, |why| why));
        }
        if !restart.installed {
            self.install_image(machine, node, restart).await?;
            // An install takes minutes.
            self.check_quorum_without(&machine.host(), node).await?;
        }
        self.may_act()?;
        Ok(node.reboot().await?)
    }

    async fn install_image(&self, machine: &mut Machine, node: &Node, restart: Restart) -> Result<()> {
        machine.tracked.status.restart = Some(Restart { has_next_image: true, ..restart.clone() });
        self.save(&mut machine.tracked).await?;
        match node.install(&machine.spec.installer).await.map_err(|error| verdict(error, |why| why)) {
            Ok(()) => {
                machine.tracked.status.restart = Some(Restart { has_next_image: true, installed: true, ..restart })
            }
            Err(failure @ StepError::Failed(_)) => {
                machine.tracked.status.restart = Some(restart);
                return Err(failure);
            }
            Err(wait) => return Err(wait),
        }
        self.save(&mut machine.tracked).await
    }
}
