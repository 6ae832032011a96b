//! Whether a change may happen at all, and on which terms. `validate`, `preview` and the daemon all ask here. They
//! differ only in how much they know of the cluster as it is.

pub mod gates;
pub mod network;
mod patches;
pub mod refusal;

use serde_json::Value as Json;

use crate::backend::{self, Rendered, Running};
use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::operation::{Step, worst_impact};
use crate::model::rollout::Upgrade;
use crate::model::{Effect, Facts, Impact, Live, Release};
use crate::plan::route::{self, Stop};

/// The cluster before the change. `validate` knows nothing of it, `preview` knows the base commit's release, and the
/// daemon also knows what runs.
#[derive(Default)]
pub struct Before<'a> {
    /// Absent for a new cluster.
    pub release: Option<&'a Release>,
    /// Where the controllers report nothing, the release stands in.
    pub running: Running,
    /// An unfinished one. It says what some machines may still run.
    pub upgrade: Option<&'a Upgrade>,
    /// Clusters that have left the inventory, and that a new one may be a rename of.
    pub orphans: &'a [(&'a str, &'a Facts)],
    /// Other released clusters with its endpoint, that a new one may be a copy of. Each has its spec.
    pub neighbours: &'a [(&'a str, &'a Json)],
}

/// Why the cluster must not become `rendered` in one step.
pub fn refusals(before: &Before<'_>, rendered: &Rendered, config: &Config) -> Vec<Diagnostic> {
    let mut found = refusal::unsupported_versions(before.release.map(|old| &old.facts), rendered, config);
    found.extend(refusal::removed_from_kubernetes(before.release.map(|old| &old.facts), rendered));
    match before.release {
        None => {
            let rename = refusal::probable_rename(rendered, before.orphans);
            found.extend(rename.or_else(|| network::probable_copy(rendered, before.neighbours)));
        }
        Some(old) => {
            // Beside one of these, the others would only be noise.
            let fixed = refusal::fixed_settings(old, rendered);
            if !fixed.is_empty() {
                return fixed;
            }
            found.extend(refusal::version_steps(&old.facts, rendered, &before.running));
            found.extend(patches::refusals(old, rendered));
            found.extend(refusal::shrinking_switches(&old.facts, rendered));
            found.extend(backend::of(old.facts.backend).refusals(old, rendered, &before.running));
        }
    }
    if found.is_empty()
        && let Some(upgrade) = before.upgrade
    {
        found.extend(refusal::version_steps(&upgrade.from, rendered, &Running::default()));
        // Machines may take what is released before the next report shows it.
        for abandoned in upgrade.abandoned.iter().chain(before.release.map(|old| &old.facts)) {
            found.extend(refusal::talos_steps(abandoned, rendered, &Running::default()));
        }
    }
    found.sort();
    found.dedup();
    found
}

/// The same, for a cluster that may take a route to `target`. Each step is judged from the one before.
pub fn refusals_on_route(before: &Before<'_>, target: &Rendered, config: &Config) -> Vec<Diagnostic> {
    let Some(old) = before.release else { return refusals(before, target, config) };
    let start = Stop::of(&old.facts, target).raised_to(&before.running);
    let steps = match route::steps(&start, target, config) {
        Ok(steps) => steps,
        Err(errors) => return without_a_route(old, target, config, errors),
    };
    let mut found = refusals(before, steps[0], config);
    for pair in steps.windows(2) {
        if found.is_empty() {
            found = refusals(&Before { release: Some(&pair[0].release), ..Before::default() }, pair[1], config);
        }
    }
    found
}

/// No route would mend a fixed setting or an unsupported pair, so those come first.
fn without_a_route(old: &Release, target: &Rendered, config: &Config, mut errors: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let fixed = refusal::fixed_settings(old, target);
    if !fixed.is_empty() {
        return fixed;
    }
    errors.extend(refusal::unsupported_versions(Some(&old.facts), target, config));
    errors.sort();
    errors.dedup();
    errors
}

/// A change to a released cluster that is not refused.
pub struct Proposal<'a> {
    pub rendered: &'a Rendered,
    pub effects: &'a [Effect],
    /// The steps of the upgrade that it starts, if it does, and what may go wrong in that.
    pub upgrade_steps: &'a [Step],
    pub upgrade_risks: &'a [Diagnostic],
}

/// What the gates are told about a change.
pub struct Terms {
    /// With none, it passes no gate.
    pub impact: Impact,
    pub needs_approval: bool,
    /// What a person accepts by approving it, in any wave.
    pub risks: Vec<Diagnostic>,
}

impl Proposal<'_> {
    /// `wave_asks` says whether the gates that it has to pass include an approval.
    pub fn terms(&self, wave_asks: bool, live: &Live) -> Terms {
        let impact = Effect::total(self.effects).0.max(worst_impact(self.upgrade_steps));
        if impact == Impact::None {
            return Terms { impact, needs_approval: false, risks: Vec::new() };
        }
        let mut risks = self.upgrade_risks.to_vec();
        risks.extend(backend::of(self.rendered.release.facts.backend).losses(self.rendered, live));
        Terms { impact, needs_approval: wave_asks || !risks.is_empty(), risks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Fleet;
    use crate::inventory::fixture::snapshot;

    fn fleet(site: &str) -> Fleet {
        Fleet::render(&snapshot([site, "", ""], &[])).unwrap()
    }

    fn rendered(fleet: &Fleet) -> &Rendered {
        fleet.members[0].rendered.as_deref().unwrap()
    }

    fn upgrade_from(from: &Facts, abandoned: Vec<Facts>) -> Upgrade {
        Upgrade { from: from.clone(), abandoned, stages: Vec::new(), steps: Vec::new(), operation: String::new() }
    }

    fn refused(before: &Before<'_>, site: &str) -> String {
        let new = fleet(site);
        let found = refusals(before, rendered(&new), &new.settings.config);
        found.into_iter().map(|refusal| refusal.message).collect()
    }

    #[test]
    fn a_version_is_judged_against_the_oldest_that_is_known_to_run() {
        let [oldest, released] =
            ["v1.32.9", "v1.33.7"].map(|version| fleet(&format!("kubernetes: {{version: {version}}}")));
        let (oldest, release) = (&rendered(&oldest).release.facts, Some(&rendered(&released).release));
        let next = "kubernetes: {version: v1.34.3}";
        let skips = "Kubernetes v1.32.9 to v1.34.3 skips a minor version";

        assert_eq!(refused(&Before::default(), next), "");
        assert_eq!(refused(&Before { release, ..Before::default() }, next), "");
        let upgrade = Some(&upgrade_from(oldest, Vec::new()));
        assert_eq!(refused(&Before { release, upgrade, ..Before::default() }, next), skips);
        let running = Running { kubernetes: Some(oldest.kubernetes.clone()), ..Running::default() };
        assert_eq!(refused(&Before { release, running, ..Before::default() }, next), skips);
    }

    #[test]
    fn talos_skips_no_minor_from_a_version_that_an_unfinished_upgrade_has_passed_through() {
        let [oldest, released] = ["v1.11.6", "v1.12.6"].map(|version| fleet(&format!("talos: {{version: {version}}}")));
        let release = &rendered(&released).release;
        let upgrade = upgrade_from(&release.facts, vec![rendered(&oldest).release.facts.clone()]);
        let before = Before { release: Some(release), upgrade: Some(&upgrade), ..Before::default() };
        assert_eq!(refused(&before, "talos: {version: v1.13.9}"), "Talos v1.11.6 to v1.13.9 skips a minor version");
    }

    #[test]
    fn only_a_new_cluster_is_taken_for_an_orphan_with_its_endpoint() {
        let old = fleet("");
        let release = &rendered(&old).release;
        let orphans = &[("gone", &release.facts)];
        assert!(refused(&Before { orphans, ..Before::default() }, "").contains("probably a rename"));
        assert_eq!(refused(&Before { orphans, release: Some(release), ..Before::default() }, ""), "");
    }
}
