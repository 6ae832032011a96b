//! From maintenance mode to a node that has booted from its own disk.

use std::time::Duration;

use jiff::Timestamp;

use super::machine::Machine;
use super::{Cluster, Result, StepError};
use crate::machineconfig::{Config, Flavour, install_disk};
use crate::model::metal::Installs;
use crate::talos::cosi::{self, machine_status::Stage, unattended_install::Phase};
use crate::talos::{Delivery, Node, facts};

const MAX_INSTALLS: u32 = 3;
/// A node may go on answering in maintenance mode for a moment after it has taken a config.
const LINGERS: Duration = Duration::from_secs(30);

fn installing() -> StepError {
    StepError::Wait("installing".into())
}

/// With another platform's installer a machine loses its addresses, and with other Secure Boot it does not start.
pub(super) async fn check_flavour(node: &Node, installer: &str) -> Result<()> {
    let wanted = Flavour::of_installer(installer);
    match facts::flavour(node).await? {
        Some(own) if own != wanted => Err(StepError::Failed(format!(
            "it booted on {own}, and its installer is for {wanted}; set `talos.platform` and `talos.secureBoot` to match"
        ))),
        _ => Ok(()),
    }
}

async fn check_disk(node: &Node, config: &Config) -> Result<()> {
    let Some(wanted) = install_disk(config) else { return Ok(()) };
    let disks = facts::disks(node).await?;
    if disks.iter().any(|disk| disk.path == wanted || disk.symlinks.contains(&wanted)) {
        return Ok(());
    }
    let listed: Vec<String> =
        disks.iter().map(|disk| format!("{} ({} GB)", disk.path, disk.bytes / 1_000_000_000)).collect();
    let listed = if listed.is_empty() { "none".into() } else { listed.join(", ") };
    Err(StepError::Failed(format!("it has no disk {wanted}; it has {listed}")))
}

/// From Talos 1.13 a node answers as a configured one while it still runs from its boot medium.
pub(super) async fn check_booted_from_disk(node: &Node) -> Result<()> {
    if let Some(install) = node.find::<cosi::UnattendedInstall>(cosi::UNATTENDED, "unattended-install").await? {
        match install.phase() {
            Phase::Installed => {}
            Phase::Failed => {
                let why = crate::diagnostic::excerpt(&install.error, 200);
                return Err(StepError::Failed(format!("its install failed: {why}; reboot it once that is mended")));
            }
            _ => return Err(installing()),
        }
    }
    let has_booted = matches!(node.status().await?.stage(), Stage::Booting | Stage::Running);
    if has_booted && facts::system_disk(node).await?.is_some() { Ok(()) } else { Err(installing()) }
}

impl Cluster<'_> {
    /// For a node in maintenance mode. One whose install fails comes back to that, and says nothing of why.
    pub(super) async fn install(&self, machine: &mut Machine, node: &Node) -> Result<()> {
        let goal = machine.goal("install");
        machine.check_setback(&goal)?;
        let earlier = machine.tracked.status.installs.clone().filter(|installs| installs.goal == goal);
        let lingers = self.options.settle_time.min(LINGERS);
        if earlier.as_ref().is_some_and(|installs| Timestamp::now() < installs.last + lingers) {
            return Ok(());
        }
        let count = earlier.map_or(0, |installs| installs.count);
        if count >= MAX_INSTALLS {
            machine.tracked.status.installs = None;
            let why = format!(
                "it is back in maintenance mode after {count} installs, and only its console says why; \
                 most often it cannot pull {} or write its disk",
                machine.spec.installer
            );
            return Err(self.set_back(machine, goal, why));
        }
        machine.tracked.status.values.clear();
        let config = self.wanted(machine)?;
        // A machine that has Talos on a disk already runs no installer.
        if facts::system_disk(node).await?.is_none() {
            check_flavour(node, &machine.spec.installer).await?;
            check_disk(node, &config).await?;
            self.order_installer(machine).await?;
        }
        machine.tracked.status.installed = true;
        self.save(&mut machine.tracked).await?;
        machine.tracked.status.warnings = self.send(node, &config, Delivery::Install).await?;
        machine.tracked.status.installs = Some(Installs { goal, count: count + 1, last: Timestamp::now() });
        Ok(())
    }
}
