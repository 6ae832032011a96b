//! Providers' credentials, judged across management.yaml and all clusters.

use std::collections::BTreeMap;

use crate::backend::{Fleet, Rendered};
use crate::diagnostic::{Diagnostic, Problems, Span};
use crate::model::management::{Declared, NAME};
use crate::model::{Object, ObjectId, Release};

/// With all of these, the Proxmox provider reads no cluster's Secret. With fewer, it has no credentials.
pub const PROXMOX_VARIABLES: [&str; 3] = ["PROXMOX_URL", "PROXMOX_TOKEN", "PROXMOX_SECRET"];

/// Adds what is wrong with the credentials of `clusters`, which are among those of `fleet`.
pub fn check_credentials(fleet: &Fleet, clusters: &[(&str, &Rendered)], problems: &mut Problems) {
    check_proxmox(fleet, clusters, problems);
    check_vsphere(fleet, clusters, problems);
}

fn of_kind<'a>(release: &'a Release, kind: &str) -> Option<&'a Object> {
    release.objects.iter().find(|object| object.id().kind == kind)
}

fn credentials_line(rendered: &Rendered) -> &Span {
    let infrastructure = rendered.cluster.tree.nearest(&["infrastructure"]);
    let setting = ["credentialsSecret", "credentials", "template"].into_iter().find_map(|key| infrastructure.get(key));
    setting.unwrap_or(infrastructure).at()
}

fn check_proxmox(fleet: &Fleet, clusters: &[(&str, &Rendered)], problems: &mut Problems) {
    let Some(management) = fleet.get(NAME).and_then(|member| member.rendered.as_deref()) else { return };
    let is_proxmox = |declared: &Declared<'_>| declared.section == "infrastructure" && declared.name == "proxmox";
    let Some(declared) = management.cluster.spec.providers.all().find(is_proxmox) else { return };
    let variables = &declared.provider.variables;
    // Its variables are in a Secret that git does not show.
    if declared.provider.remove || (variables.is_empty() && declared.provider.config_secret.is_some()) {
        return;
    }
    let provider = management.cluster.tree.nearest(&declared.keys()).nearest(&["variables"]).at();
    let missing: Vec<&str> =
        PROXMOX_VARIABLES.into_iter().filter(|name| variables.get(*name).is_none_or(String::is_empty)).collect();
    if !missing.is_empty() && missing.len() < PROXMOX_VARIABLES.len() {
        let message =
            format!("without {}, the Proxmox provider ignores the rest of its credentials", missing.join(" and "));
        problems.add(Diagnostic::warning(provider, message).help("give it all three, or none"));
    }
    for (name, rendered) in clusters {
        let Some(cluster) = of_kind(&rendered.release, "ProxmoxCluster") else { continue };
        let has_own = cluster.manifest()["spec"]["credentialsRef"].is_object();
        let (message, help) = match (has_own, missing.is_empty()) {
            (true, true) => (
                "the Proxmox provider has credentials of its own, so it ignores these and asks its own server for the machines",
                format!("take them out of {provider}, and give every cluster its own"),
            ),
            (false, false) => (
                "neither this cluster nor the Proxmox provider has credentials",
                format!("set `infrastructure.credentials`, or {} at {provider}", missing.join(", ")),
            ),
            _ => continue,
        };
        let severity = rendered.cluster.spec.edition.severity();
        problems.add_for(name, Diagnostic::new(severity, credentials_line(rendered), message).help(help));
    }
}

/// The Secret that the cluster's provider takes for its own, so that no other cluster can use it.
pub fn exclusive_secret(release: &Release) -> Option<ObjectId> {
    let cluster = of_kind(release, "VSphereCluster")?;
    let identity = &cluster.manifest()["spec"]["identityRef"];
    let name = identity["name"].as_str()?;
    (identity["kind"] == "Secret").then(|| ObjectId::secret(&cluster.id().namespace, name))
}

fn check_vsphere(fleet: &Fleet, clusters: &[(&str, &Rendered)], problems: &mut Problems) {
    let mut users = BTreeMap::<ObjectId, usize>::new();
    for secret in fleet.members.iter().filter_map(|member| exclusive_secret(&member.rendered.as_ref()?.release)) {
        *users.entry(secret).or_default() += 1;
    }
    for (name, rendered) in clusters {
        if exclusive_secret(&rendered.release).is_some_and(|secret| users[&secret] > 1) {
            let message = "several clusters name this Secret, and the vSphere provider lets only the first use it";
            let fault = Diagnostic::new(rendered.cluster.spec.edition.severity(), credentials_line(rendered), message);
            problems
                .add_for(name, fault.help("give each its own, or share a VSphereClusterIdentity through `identity`"));
        }
    }
}
