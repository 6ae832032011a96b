//! Installs the chart, and runs the daemon under exactly the roles that it grants.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{Background, Run, Site, eventually, run_with_input};

pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

pub fn helm(release: &str, mut values: Value) -> Run {
    values["repo"]["url"] = json!("https://git.example/fleet.git");
    let mut command = Command::new("helm");
    command.args([
        "template",
        release,
        &format!("{PROJECT}/deploy/chart"),
        "--namespace",
        "varve-system",
        "--values",
        "-",
    ]);
    run_with_input(&mut command, &values.to_string())
}

/// Applies the chart, with the site's namespace in place of `varve-system`. Returns its account's kubeconfig.
pub fn install(site: &Site, values: Value) -> String {
    if site.server.get("Namespace", "", &site.system).is_null() {
        site.server.create("Namespace", "", &site.system, json!({}));
    }
    let kubectl = |arguments: &[&str], input: &str| run_with_input(site.server.kubectl().args(arguments), input);
    let apply = ["apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "--filename", "-"];
    kubectl(&apply, &fs::read_to_string(format!("{PROJECT}/deploy/chart/crds/varve.yaml")).unwrap()).ok();
    site.server.patch(
        "Namespace",
        "",
        &site.system,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}}),
    );
    kubectl(&apply, &helm(&site.system, values).ok().out.replace("varve-system", &site.system)).ok();
    let account = format!("--as=system:serviceaccount:{0}:{0}", site.system);
    eventually("its role is in force", || kubectl(&["get", "fleets", "-n", &site.system, &account], "").code == 0);
    site.server.kubeconfig_with(&site.server.token(&site.system, &site.system, None))
}

pub fn daemon_under(site: &Site, values: Value, arguments: &[&str]) -> Background {
    site.repo.write("../account.kubeconfig", install(site, values));
    site.daemon(&[&["--interval", "1s", "--kubeconfig", "../account.kubeconfig"], arguments].concat())
}

#[track_caller]
pub fn assert_never_refused(daemon: &Background) {
    assert!(!["forbidden", "missing permission", "status 403"].iter().any(|text| daemon.log().contains(text)));
}

/// Runs the daemon until `holds`, without a refusal, and stops it cleanly.
#[track_caller]
pub fn run_under(site: &Site, values: Value, what: &str, holds: impl FnMut() -> bool) {
    let mut daemon = daemon_under(site, values, &[]);
    eventually(what, holds);
    assert_never_refused(&daemon);
    assert_eq!(daemon.terminate(), Some(0));
}
