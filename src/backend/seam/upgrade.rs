//! The steps of a Seam upgrade, and what the published executor gets wrong in them.

use super::request::{declare, honours};
use crate::backend::{Rendered, UpgradePlan};
use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::operation::{Action, Step, With};
use crate::model::spec::Ability;
use crate::model::{Facts, Minor};

pub fn plan_upgrade(running: &Facts, rendered: &Rendered, config: &Config) -> UpgradePlan {
    let spec = &rendered.cluster.spec;
    let Some(old) = running.groups.values().find(|group| !group.kept) else { return UpgradePlan::default() };
    let talos = Some(spec.talos.version.clone()).filter(|new| *new != old.talos);
    let kubernetes = Some(spec.kubernetes.version.clone()).filter(|new| *new != running.kubernetes);
    let mut plan = UpgradePlan::default();
    let mut warn = |ability: Ability, key: &str, why: &str| {
        let warning = Diagnostic::warning(
            rendered.cluster.tree.nearest(&[key, "version"]).at(),
            format!("Seam's published executor {why}, so this upgrade does not start by itself"),
        );
        let help = format!("{}; or accept it with `varve approve`", declare(ability));
        if !honours(spec, ability) {
            plan.warnings.push(warning.help(help));
        }
    };
    let is_custom = spec
        .machine_scopes()
        .iter()
        .map(|scope| spec.talos_in(scope))
        .any(|talos| talos.schematic != Default::default() || talos.secure_boot || talos.factory.is_some());
    if talos.is_some() && is_custom {
        warn(Ability::Schematics, "talos", "installs the stock image, without extensions or Secure Boot");
    } else if talos.as_ref().is_some_and(|new| new.minor >= Minor::v1(14)) {
        warn(Ability::Schematics, "talos", "installs the stock image, which ends with Talos 1.13");
    }
    if kubernetes.is_some() {
        warn(Ability::KubernetesUpgrade, "kubernetes", "upgrades only the kubelets");
    }
    let supports = |talos: Minor, kubernetes: Minor| config.unsupported(talos, kubernetes).is_none();
    let (only_talos, only_kubernetes) = ((talos.clone(), None), (None, kubernetes.clone()));
    let order = match (&talos, &kubernetes) {
        (None, None) => return plan,
        (Some(talos), Some(kubernetes)) if !honours(spec, Ability::StackUpgrade) => {
            if supports(talos.minor, running.kubernetes.minor) {
                vec![only_talos, only_kubernetes]
            } else if supports(old.talos.minor, kubernetes.minor) {
                vec![only_kubernetes, only_talos]
            } else {
                warn(Ability::StackUpgrade, "talos", "mishandles changing both versions at once, as this must");
                vec![(only_talos.0, only_kubernetes.1)]
            }
        }
        _ => vec![(talos, kubernetes)],
    };
    let upgrade =
        |(talos, kubernetes)| Step { action: Action::Upgrade, with: With { talos, kubernetes, ..With::default() } };
    plan.steps = order.into_iter().map(upgrade).collect();
    plan
}
