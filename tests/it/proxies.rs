//! Every client follows `HTTPS_PROXY` and `NO_PROXY`.

use std::process::Command;

use serde_json::json;

use crate::support::{
    Background, GitServer, Metal, Proxy, Repo, Server, Site, Tunnel, Vault, eventually, loopback_identity, run, varve,
};

/// Nothing listens there, so it shows only which way a client went.
const NOWHERE: &str = "https://127.0.0.1:1";

fn address_of(server: &Server) -> &str {
    server.config["clusters"][0]["cluster"]["server"].as_str().unwrap()
}

/// The command ends with `code` either way, and reaches `url` through the proxy unless that is turned off for it.
#[track_caller]
fn assert_follows_the_variables(command: &mut Command, url: &str, code: i32) {
    let tunnel = Tunnel::start();
    command.env("HTTPS_PROXY", &tunnel.url);
    run(command.env("NO_PROXY", "other.example,127.0.0.0/8")).exits(code);
    assert!(tunnel.is_unused(), "NO_PROXY was ignored");
    run(command.env("NO_PROXY", "other.example")).exits(code);
    assert!(tunnel.has_carried(url), "HTTPS_PROXY was ignored");
}

#[test]
fn the_management_cluster_is_reached_through_a_proxy_from_the_environment_or_the_kubeconfig() {
    let site = Site::applied("tunnel", 1);
    assert_follows_the_variables(site.command().arg("drift"), address_of(site.server), 0);

    let tunnel = Tunnel::start();
    run(site.command().arg("drift").env("https_proxy", tunnel.url.trim_start_matches("http://"))).ok();
    assert!(tunnel.has_carried(address_of(site.server)));

    let (tunnel, mut config) = (Tunnel::start(), site.server.config.clone());
    config["clusters"][0]["cluster"]["proxy-url"] = json!(tunnel.url);
    site.repo.write("../tunnel.kubeconfig", config.to_string());
    site.varve(&["drift", "--kubeconfig", "../tunnel.kubeconfig"]).ok();
    assert!(tunnel.has_carried(address_of(site.server)));

    for scheme in ["http", "socks4"] {
        let dead = run(site.command().arg("drift").env("HTTPS_PROXY", format!("{scheme}://me:canary@127.0.0.1:1")));
        dead.exits(2).says("through the proxy 127.0.0.1:1").omits("canary");
    }
}

#[test]
fn git_and_a_forge_are_reached_through_a_proxy() {
    let repo = Repo::generated("c", 1);
    repo.commit();
    let git = GitServer::start(&repo);
    git.push(&repo, "main");
    let mut validate = git.grant(repo.command());
    assert_follows_the_variables(validate.arg("validate").env("HOME", repo.scratch("")), &git.url, 0);

    let mut comment = repo.command();
    comment.args(["preview", "--base", "main", "--comment"]).envs([
        ("GITEA_ACTIONS", "true"),
        ("GITHUB_SERVER_URL", NOWHERE),
        ("GITHUB_REPOSITORY", "owner/fleet"),
        ("GITHUB_REF", "refs/pull/1/head"),
        ("GITEA_TOKEN", "token"),
    ]);
    assert_follows_the_variables(&mut comment, NOWHERE, 2);
}

#[test]
fn vault_is_reached_through_a_proxy() {
    let site = Site::new(Server::bare(), "tunnel-vault", 1);
    let vault = Vault::start(&site.repo);
    vault.post("secret/data/db", json!({"data": {"password": "one"}}));
    site.use_secrets("tunnel-vault-0", json!({"a": {"vault": "secret/db", "key": "password"}}));
    let mut check = site.command();
    check.args(["secret", "check"]).env("VAULT_ADDR", &vault.url).env("VAULT_CACERT", &vault.ca_file);
    assert_follows_the_variables(check.env("VAULT_TOKEN", Vault::ROOT), &vault.url, 0);
}

#[test]
fn a_daemon_notifies_and_is_asked_through_a_proxy() {
    let (site, tunnel, identity) = (Site::new(Server::bare(), "tunnel-api", 1), Tunnel::start(), loopback_identity());
    site.repo
        .write("../tls.crt", identity.cert.pem())
        .write("../tls.key", identity.signing_key.serialize_pem())
        .write("../notify.url", NOWHERE)
        .write("varve.yaml", "format: 1\nrollout: {waves: [{name: all, approval: true}]}\n");
    site.apply().ok();
    site.repo.append("clusters/tunnel-api-0.yaml", "machine: {cores: 6}\n");
    let mut command = site.command();
    command.args(["run", "--listen", "0", "--tls-cert-file", "../tls.crt", "--tls-key-file", "../tls.key"]);
    command.env("VARVE_NOTIFY_URL_FILE", site.repo.scratch("notify.url")).env("HTTPS_PROXY", &tunnel.url);
    let daemon = Background::spawn(&mut command);
    eventually("it tells of the approval that it waits for", || tunnel.has_carried(NOWHERE));

    let url = format!("https://{}", daemon.address("the API and the fleet page"));
    let mut status = varve();
    status.args(["status", "--server", &url, "--server-ca-file"]).arg(site.repo.scratch("tls.crt"));
    assert_follows_the_variables(&mut status, &url, 0);
}

#[test]
fn talos_nodes_their_cluster_and_a_bucket_are_reached_through_a_proxy() {
    let (mut metal, tunnel) = (Metal::new("tunnel-metal", 61, 1, 1), Tunnel::start());
    // The sandbox is also the workload cluster, so the management cluster gets another address.
    let front = Proxy::start(&metal);
    metal.site.env.push(("VARVE_KUBECONFIG", front.kubeconfig.clone().into()));
    metal.site.env.push(("HTTPS_PROXY", tunnel.url.clone().into()));
    metal.repo.append(&metal.file, "backups: {s3: {bucket: backups, credentialsSecret: s3}}\n");
    metal.settle();
    assert!(tunnel.has_carried(&format!("{}:50000", metal.address("c1"))));
    metal.operate("drained", "action: reboot\nwith: {node: w1}", "succeeded");
    assert!(tunnel.has_carried(address_of(metal.server)));

    let credentials = json!({"accessKeyID": "id", "secretAccessKey": "key", "region": "r", "endpoint": NOWHERE});
    metal.server.create("Secret", metal.name, "s3", json!({"stringData": credentials}));
    metal.request("save", "action: etcd-backup");
    let _daemon = metal.daemon(&[]);
    eventually("the bucket is dialled", || tunnel.has_carried(NOWHERE));
}
