use serde_json::{Value, json};

use crate::support::chart::run_under;
use crate::support::{Repo, Server, Site, Vault};

const NAME: &str = "management-providers";
const MANAGEMENT: &str = "\
providers:
  core:
    cluster-api: {version: v1.12.10}
  bootstrap:
    talos: {version: v0.6.12}
  controlPlane:
    talos: {version: v0.5.12}
  ipam:
    in-cluster: {version: v1.0.3}
  addon:
    helm: {version: v0.6.4}
  infrastructure:
    proxmox: {version: v0.9.0, variables: {PROXMOX_SECRET: '${secrets.proxmox}', PROXMOX_TOKEN: '${secrets.token}'}}
    nimbus: {version: v0.1.0, fetch: {oci: registry.example/nimbus}}
secrets:
  proxmox: {kubernetes: credentials-of-proxmox, key: secret}
  token: {vault: secret/proxmox, key: token}
";

#[test]
fn providers_come_from_git_core_first_and_clusters_wait_for_them() {
    let (mut site, file) = (Site::new(Server::simulated(), "provided", 1), "management.yaml");
    let (server, vault) = (site.server, Vault::start(&site.repo));
    server.create("Secret", "default", "credentials-of-proxmox", json!({"stringData": {"secret": "hunter2"}}));
    vault.post("secret/data/proxmox", json!({"data": {"token": "canary-pve"}}));
    site.env = vec![
        ("VAULT_ADDR", (&vault.url).into()),
        ("VAULT_CACERT", (&vault.ca_file).into()),
        ("VAULT_TOKEN", Vault::ROOT.into()),
    ];
    let stall = "objectPatches: {stall: {target: {kind: CoreProvider}, ops: [{op: add, path: /metadata/annotations/sandbox.varve.dev~1fault, value: stall}]}}\n";
    site.repo.write(file, format!("{MANAGEMENT}{stall}"));
    site.varve(&["validate"]).ok().says("1 cluster is valid");
    site.apply().ok();
    assert_eq!(
        (site.reason(NAME), site.reason("provided-0")),
        ("WaitingForDependency".into(), "WaitingForProvider".into())
    );
    assert!(server.list("InfrastructureProvider", "").is_empty() && server.list("Cluster", "provided-0").is_empty());

    let roles = json!({"providers": true});
    site.repo.write(file, MANAGEMENT).commit();
    run_under(&site, roles.clone(), "both are up", || site.is_healthy(NAME) && site.is_healthy("provided-0"));
    site.assert_idle(NAME);
    let (kind, namespace) = ("InfrastructureProvider", "proxmox-infrastructure-system");
    let secret = server.get(kind, namespace, "proxmox")["spec"]["configSecret"]["name"].take();
    assert_eq!(
        site.secret(namespace, secret.as_str().unwrap()),
        json!({"PROXMOX_SECRET": "hunter2", "PROXMOX_TOKEN": "canary-pve"})
    );

    // The commit that upgrades a provider and changes a cluster does so in that order.
    let fault = |value: Value| {
        server.patch(
            kind,
            namespace,
            "proxmox",
            json!({"metadata": {"annotations": {"sandbox.varve.dev/fault": value}}}),
        )
    };
    fault(json!("stall"));
    site.repo.replace(file, "v0.9.0", "v0.9.1").replace(
        "defaults.yaml",
        "general: {replicas: 2}",
        "general: {replicas: 3}",
    );
    let cause = site.repo.preview().ok().cluster(NAME)["causes"][0].take();
    assert_eq!(
        (&cause["file"], &cause["line"], &cause["path"]),
        (&json!(file), &json!(13), &json!("providers.infrastructure.proxmox.version"))
    );
    site.apply().ok().says("InfrastructureProvider proxmox is being upgraded from v0.9.0 to v0.9.1");
    assert_eq!(site.pool("provided-0", "general")["spec"]["replicas"], 2);
    fault(Value::Null);
    site.converge(&[NAME, "provided-0"]);
    assert_eq!(site.pool("provided-0", "general")["spec"]["replicas"], 3);

    site.repo.commit();
    site.repo.replace(file, "v0.9.1", "v0.9.0");
    site.repo.preview().exits(1).says("provider proxmox cannot go back from v0.9.1 to v0.9.0");
    site.apply().exits(1).says("management.yaml:13");
    site.repo.replace(file, "v0.9.0", "v0.9.1, remove: true");
    site.varve(&["validate"]).exits(1).says("cannot be removed while cluster `provided-0` uses it");
    // Nor while an orphan does.
    site.repo.remove("clusters/provided-0.yaml");
    site.apply().exits(1).says("cannot be removed while cluster `provided-0` uses it");
    site.repo.git(&["checkout", "."]);

    // Healing puts a setting back, and not a version that someone has raised.
    server.patch(kind, namespace, "proxmox", json!({"spec": {"version": "v0.9.2", "configSecret": {"name": "other"}}}));
    let drift = || site.varve(&["drift", "--select", &format!("name={NAME}")]).exits(1);
    drift().says("spec.configSecret.name").omits("hunter2");
    site.apply().ok();
    assert_eq!(server.get(kind, namespace, "proxmox")["spec"]["version"], "v0.9.2");
    drift().says("spec.version").omits("spec.configSecret.name");
    site.repo.replace(file, "v0.9.1", "v0.9.2");

    let nimbus = || server.get(kind, "nimbus-infrastructure-system", "nimbus");
    site.repo.replace(file, "    nimbus", "    #nimbus");
    site.converge(&[NAME]);
    site.varve(&["status"]).says("providers.infrastructure.nimbus");
    assert!(!nimbus().is_null());
    // Nor while a cluster that is not varve's may use it.
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "CloudCluster", "name": "stranger"});
    server.create("Cluster", "default", "stranger", json!({"spec": {"paused": true, "infrastructureRef": reference}}));
    site.repo.replace(file, "    #nimbus", "    nimbus: {remove: true} #");
    site.apply().exits(1).says("provider nimbus may serve").says("management.yaml:14");
    site.repo.replace(file, "remove: true", "remove: true, kinds: [CloudCluster]");
    site.apply().exits(1).says("cannot be removed while Cluster/default/stranger uses it");
    assert!(!nimbus().is_null());
    server.delete("Cluster", "default", "stranger");
    run_under(&site, roles, "it is removed", || nimbus().is_null() && site.is_healthy(NAME));
}

#[test]
fn a_broken_management_file_fails_at_its_line_and_blocks_no_cluster() {
    for (from, to, expected) in [
        ("{version: v0.6.12}", "{}", "management.yaml:5"),
        ("cluster-api:", "capi:", "must be called cluster-api"),
        ("  ipam:", "  ipan:", "did you mean `ipam`?"),
        ("${secrets.proxmox}", "${secrets.proxmos}", "management.yaml:13"),
    ] {
        let repo = Repo::generated("unprovided", 1);
        repo.write("management.yaml", MANAGEMENT.replace(from, to));
        repo.varve(&["validate"]).exits(1).says(expected);
        repo.varve(&["render", "unprovided-0"]).ok();
    }
}
