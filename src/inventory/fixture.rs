//! A small valid inventory for unit tests to vary.

use crate::source::Snapshot;

const BASE: [(&str, &str); 5] = [
    ("varve.yaml", "format: 1\nlayers: [base, 'sites/{site}', 'teams/{team}']\n"),
    (
        "base.yaml",
        "backend: capi
talos: {version: v1.11.6, configVersion: v1.11}
kubernetes: {version: v1.33.7}
network: {endpoint: 127.0.0.10}
machine: {cores: 2, memory: 4Gi, images: {v1.11.6: 111, v1.12.6: 112, v1.13.9: 113}}
controlPlane: {replicas: 3}
pools: {general: {replicas: 2}}
infrastructure:
  template: proxmox
  sourceNode: pve1
  bridge: vmbr0
  dnsServers: [127.0.0.53]
  ipv4: {addresses: [127.0.0.20-127.0.0.99], gateway: 127.0.0.1, prefix: 24}
capi: {cloudController: own}
",
    ),
    ("sites/s.yaml", ""),
    ("teams/t.yaml", ""),
    ("clusters/c.yaml", "layers: {site: s, team: t}\n"),
];

/// Cluster `c`, with this text in its site, team and own file, and with other files added or replaced.
pub fn snapshot([site, team, own]: [&str; 3], files: &[(&str, &str)]) -> Snapshot {
    let own = format!("{own}\nlayers: {{site: s, team: t}}\n");
    Snapshot::of(
        &[&BASE[..], &[("sites/s.yaml", site), ("teams/t.yaml", team), ("clusters/c.yaml", &own)], files].concat(),
    )
}
