//! Importing bare-metal clusters.

use serde_json::Value;

use crate::support::{AgeKey, Metal, Repo, Site, run, tool};

const TALCONFIG: &str = "clusterName: home
talosVersion: ${TALOS}
kubernetesVersion: v1.33.7
endpoint: https://127.7.0.100:6443
allowSchedulingOnControlPlanes: true
cniConfig: {name: none}
patches:
  - '@./patches/all.yaml'
controlPlane:
  schematic: {customization: {systemExtensions: {officialExtensions: [siderolabs/iscsi-tools]}}}
  patches:
    - |-
      - {op: remove, path: /cluster/apiServer/admissionControl}
nodes:
  - {hostname: a.example, ipAddress: 127.7.0.1, controlPlane: true, installDisk: /dev/vda}
  - hostname: b
    ipAddress: 127.7.0.2, 127.7.0.3
    installDiskSelector: {size: '>= 1TB'}
    machineSpec: {mode: nocloud}
    nodeLabels: {zone: $ZONE}
    networkInterfaces: [{interface: eth0, dhcp: true}]
";

#[test]
fn talhelpers_files_become_a_cluster_and_nothing_is_decrypted() {
    let repo = Repo::empty();
    let key = AgeKey::new(&repo, "key");
    run(tool("talosctl", &repo).args(["gen", "secrets", "-o", "../plain.yaml"])).ok();
    key.sops(&repo, "../old/talsecret.sops.yaml", &repo.read("../plain.yaml"), "");
    key.sops(&repo, "../old/talenv.sops.yaml", "PASSWORD: CANARY\n", "");
    repo.write("../old/talenv.yaml", "TALOS: v1.11.6\nZONE: north\n");
    repo.write(
        "../old/patches/all.yaml",
        "machine:\n  env: {PRICE: $$5}\n  registries: {config: {r: {auth: {username: u, password: '${PASSWORD}'}}}}\n",
    );
    let import = |text: &str| {
        repo.write("../old/talconfig.yaml", text).varve(&["import", "--talhelper", "../old/talconfig.yaml"])
    };
    import(&TALCONFIG.replace("$ZONE", "$NONE")).exits(1).says("no talenv file sets `NONE`").says("talconfig.yaml:20");
    import(&TALCONFIG.replace("cniConfig", "novelty"))
        .exits(1)
        .says("does not know talhelper's `novelty`")
        .says("talconfig.yaml:6");
    import(&TALCONFIG.replace("$ZONE", "'{{ .A }}'")).exits(1).says("cannot expand talhelper's templates");
    import(TALCONFIG).ok().says("clusters/home.yaml");
    assert!(repo.read("clusters/home.yaml").contains("${secrets.PASSWORD}"));

    let [a, b] = ["a", "b"].map(|node| {
        let text = repo.varve(&["machineconfig", "home", node, "--reveal", "--age-key-file", "../key"]).ok().out;
        run(tool("talosctl", repo.write("../config.yaml", &text)).args([
            "validate",
            "--strict",
            "-m",
            "metal",
            "-c",
            "../config.yaml",
        ]))
        .ok();
        serde_yaml::from_str::<Value>(&text).unwrap()
    });
    assert_eq!(
        [&a["machine"]["network"]["hostname"], &a["machine"]["install"]["disk"], &a["machine"]["env"]["PRICE"]],
        ["a.example", "/dev/vda", "$5"]
    );
    assert!(b["machine"]["install"]["image"].to_string().contains("/nocloud-installer/"));
    assert_eq!(
        [&b["machine"]["nodeLabels"]["zone"], &b["machine"]["registries"]["config"]["r"]["auth"]["password"]],
        ["north", "CANARY"]
    );
    assert!(
        a["cluster"]["apiServer"]["admissionControl"].is_null()
            && a["machine"]["install"]["image"] != b["machine"]["install"]["image"]
    );
}

#[test]
fn running_nodes_are_imported_and_taken_on_with_nothing_sent_to_them() {
    let metal = Metal::new("found", 20, 2, 1);
    let nodes = ["c1", "c2", "w1"];
    // The cluster is made by the real talosctl alone.
    let patch = r#"{"machine":{"certSANs":["a"],"features":{"hostDNS":{"$patch":"delete"}}},"cluster":{"proxy":{"disabled":true}}}"#;
    let generate = "gen config found https://127.7.20.100:6443 --talos-version v1.10 --kubernetes-version 1.33.7 -o .. --config-patch";
    run(tool("talosctl", &metal.repo).args(generate.split(' ')).arg(patch)).ok();
    for node in nodes {
        metal.set(node, "fault", "");
        let file = if node == "w1" { "../worker.yaml" } else { "../controlplane.yaml" };
        let hostname = format!(r#"{{"machine":{{"network":{{"hostname":"{node}"}}}}}}"#);
        metal.talosctl(node, &["apply-config", "--insecure", "-f", file, "--config-patch", &hostname]).ok();
    }
    crate::support::eventually("it has started", || metal.talosctl("c1", &["bootstrap"]).code == 0);
    crate::support::eventually("all are up", || nodes.iter().all(|node| metal.talosctl(node, &["version"]).code == 0));
    let before = nodes.map(|node| metal.log(node));

    let mut site = Site::of(metal.server, "found", Repo::empty());
    site.env = metal.env.clone();
    let (talosconfig, addresses) = (metal.repo.scratch("talosconfig"), nodes.map(|node| metal.address(node)).join(","));
    let import = ["import", "--talosconfig", talosconfig.to_str().unwrap(), "--node", &addresses];
    site.varve(&import).exits(2).says("give --recipient");
    site.varve(&[&import[..], &["--recipient", &metal.key.recipient]].concat()).ok();
    let text = site.repo.read("clusters/found.yaml");
    assert!(text.matches("certSANs").count() <= 2 && !text.contains("LS0t"), "{text}");

    // A difference is refused, and not applied.
    site.repo.write("clusters/found.yaml", text.replace("hostname: w1", "hostname: other"));
    site.apply();
    site.varve(&["status", "found"]).says("it already runs, and its config differs at machine.network.hostname");
    site.repo.write("clusters/found.yaml", text);
    crate::support::eventually("it is taken on", || site.apply().code == 0 && metal.is_settled());
    assert_eq!(nodes.map(|node| metal.log(node)), before);
}
