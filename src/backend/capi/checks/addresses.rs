//! Whether the endpoint, the machines' addresses and the cluster's subnets keep clear of each other.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::Subject;
use crate::backend::Rendered;
use crate::diagnostic::{Diagnostic, Span};
use crate::model::placeholder;
use crate::model::spec::SubnetKind;
use crate::yaml::Node;

/// Every IPv4 address sorts before any IPv6 one, so ranges of different families never overlap.
type Addresses = RangeInclusive<IpAddr>;

/// An address, a range or a CIDR, as the Proxmox provider reads them.
fn parse(text: &str) -> Option<Addresses> {
    if let Ok(network) = text.parse::<IpNet>() {
        return Some(network.network()..=network.broadcast());
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.parse::<IpAddr>().ok()?, last.parse::<IpAddr>().ok()?);
    (first.is_ipv4() == last.is_ipv4() && first <= last).then_some(first..=last)
}

fn overlapped_subnet(subject: &Subject<'_>, addresses: &Addresses) -> Option<SubnetKind> {
    let overlaps = |subnet: Addresses| subnet.start() <= addresses.end() && addresses.start() <= subnet.end();
    let subnets = |kind: &SubnetKind| subject.cluster.spec.subnets(*kind);
    SubnetKind::ALL.into_iter().find(|kind| subnets(kind).iter().filter_map(|subnet| parse(subnet)).any(overlaps))
}

fn endpoint_address(subject: &Subject<'_>) -> Option<IpAddr> {
    subject.cluster.spec.network.endpoint.as_ref()?.host.parse().ok()
}

pub fn endpoint(subject: &Subject<'_>) -> Vec<Diagnostic> {
    let clash = endpoint_address(subject).and_then(|address| overlapped_subnet(subject, &(address..=address)));
    let fault = |kind: SubnetKind| {
        let message = format!("the endpoint is inside `{}`, where nodes cannot reach it", kind.setting());
        subject.fault(subject.at(&["network", "endpoint"]), message).help("move one of the two")
    };
    clash.map(fault).into_iter().collect()
}

/// The addresses that its machines take theirs from, each with its line.
pub fn machine_addresses(rendered: &Rendered) -> Vec<(Addresses, &Span)> {
    let lists = ["ipv4", "ipv6"].map(|family| rendered.cluster.tree.dig(&["infrastructure", family, "addresses"]));
    let entries = lists.into_iter().flatten().flat_map(Node::items);
    entries.filter_map(|entry| Some((parse(entry.text()?)?, entry.at()))).collect()
}

pub fn proxmox_pools(subject: &Subject<'_>) -> Vec<Diagnostic> {
    let Some(cluster) = subject.spec_of("ProxmoxCluster") else { return Vec::new() };
    let mut found = Vec::new();
    for (family, field) in [("ipv4", "ipv4Config"), ("ipv6", "ipv6Config")] {
        let at = subject.at(&["infrastructure", family, "addresses"]);
        let entries = cluster[field]["addresses"].as_array().into_iter().flatten().filter_map(|entry| entry.as_str());
        for entry in entries.filter(|entry| placeholder::in_text(entry).next().is_none()) {
            let Some(pool) = parse(entry) else {
                found.push(subject.fault(at, "expected an address, a range like 192.0.2.20-192.0.2.99, or a CIDR"));
                continue;
            };
            if endpoint_address(subject).is_some_and(|address| pool.contains(&address)) {
                let message = "the endpoint is among the machines' addresses, which the Proxmox provider refuses";
                let help = format!("leave it out of the addresses at {at}");
                found.push(subject.fault(subject.at(&["network", "endpoint"]), message).help(help));
            }
            if let Some(kind) = overlapped_subnet(subject, &pool) {
                let message =
                    format!("these addresses overlap `{}`, and Talos gives a kubelet none of those", kind.setting());
                found.push(subject.fault(at, message).help("move one of the two"));
            }
        }
    }
    found
}
