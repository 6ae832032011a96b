//! What one infrastructure provider's CRDs accept, and its controller cannot work with.

use super::Subject;
use crate::diagnostic::Diagnostic;
use crate::model::Edition;
use crate::model::spec::SubnetKind;

pub fn hetzner(subject: &Subject<'_>) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    if subject.spec_of("HetznerCluster").is_some_and(|cluster| cluster["controlPlaneEndpoint"]["port"].is_null()) {
        let message = "without an endpoint's port, the Hetzner provider never makes the load balancer";
        let help = "set `edition: 2`, or give the HetznerCluster controlPlaneEndpoint: {port: 6443}";
        found.push(Diagnostic::warning(subject.at_template(), message).help(help));
    }
    for template in subject.of_kind("HCloudMachineTemplate") {
        let image = template.manifest()["spec"]["template"]["spec"]["imageName"].as_str();
        if image.is_some_and(|image| image.parse::<u64>().is_ok()) {
            let scope = template.scope();
            let version = subject.cluster.spec.talos_in(&scope).version.to_string();
            let at = subject.in_scope(&scope, &["machine", "images", &version]);
            let warning = Diagnostic::warning(
                at,
                "this looks like a snapshot's ID, and the Hetzner provider finds none by its ID",
            );
            found.push(warning.help("label the snapshot `caph-image-name: NAME`, and write that name"));
        }
    }
    found
}

pub fn kubevirt(subject: &Subject<'_>) -> Vec<Diagnostic> {
    let spec = &subject.cluster.spec;
    if spec.edition >= Edition::SECOND || !SubnetKind::ALL.into_iter().any(|kind| spec.has_edition_subnets(kind)) {
        return Vec::new();
    }
    let message =
        "the default subnets are most likely the management cluster's too, and then no machine gets an address";
    let help = format!(
        "for a new cluster, set `edition: 2`, or network: {{podSubnets: [{}], serviceSubnets: [{}]}}; for one that runs, write down those that it has",
        SubnetKind::Pods.nested(),
        SubnetKind::Services.nested(),
    );
    vec![Diagnostic::warning(subject.at_template(), message).help(help)]
}

pub fn seam(subject: &Subject<'_>) -> Vec<Diagnostic> {
    if subject.spec_of("SeamInfrastructureCluster").is_none() {
        return Vec::new();
    }
    let message =
        "Seam's provider and the Talos control-plane provider wait for each other, so no machine is ever made";
    vec![subject.fault(subject.at_template(), message).help("for machines that exist already, use `backend: talos`")]
}

pub fn vsphere(subject: &Subject<'_>) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let is_meant = subject.cluster.tree.dig(&["infrastructure", "insecure"]).is_some_and(|flag| flag.to_json() == true);
    if !is_meant && subject.spec_of("VSphereCluster").is_some_and(|cluster| cluster["thumbprint"].is_null()) {
        let message =
            "without a thumbprint, the vSphere provider sends its credentials to whoever answers at this address";
        let warning = Diagnostic::warning(subject.at(&["infrastructure", "server"]), message);
        found.push(warning.help("set `infrastructure.thumbprint`, or `insecure: true` to accept that"));
    }
    for template in subject.of_kind("VSphereMachineTemplate") {
        let device = &template.manifest()["spec"]["template"]["spec"]["network"]["devices"][0];
        if device["addressesFromPools"].is_array() && device["nameservers"].is_null() {
            let at = subject.in_scope(&template.scope(), &["infrastructure", "addressPool"]);
            let warning =
                Diagnostic::warning(at, "an address pool gives no name servers, so machines fall back to public ones");
            found.push(warning.help("set `infrastructure.nameservers`"));
        }
    }
    found
}
