//! `varve demo`: the example inventory, a sandbox, the daemon, a rollout in waves, and an operation.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};

use super::{Answer, files, show};
use crate::daemon::shutdown;
use crate::kube::{RecordStore, SYSTEM_NAMESPACE};
use crate::localapi::Process;
use crate::model::record::{FleetRecord, Stored, condition};
use crate::plan::{HEALTHY, SYNCED};
use crate::report;
use crate::sandbox::{Options, Sandbox};

static EXAMPLE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/inventory-example");

const METAL: &str = include_str!("demo-metal.yaml");
const EDITED_FILE: &str = "sites/fra1.yaml";
const EDIT: (&str, &str) = ("version: v1.11.6", "version: v1.12.6");
const OPERATION: &str = "demo-backup";
const TIMEOUT: Duration = Duration::from_secs(120);

pub async fn demo(once: bool, crds: Option<PathBuf>) -> Result<Answer> {
    let folder = tempfile::Builder::new().prefix("varve-demo-").tempdir()?;
    let options = Options { crds, pace: Some(Duration::from_secs(1)), has_strict_nodes: true };
    tokio::select! { result = perform(folder.path(), &options, once) => result?, () = shutdown()? => {} }
    Ok(Answer::Fine)
}

fn step(text: &str) -> Result<()> {
    let bold = anstyle::Style::new().bold();
    show(&format!("\n{bold}==> {text}{bold:#}\n"))
}

/// Runs git apart from the user's own settings, such as hooks and signing.
fn git(folder: &Path, arguments: &[&str]) -> Result<String> {
    let output = (std::process::Command::new("git").current_dir(folder))
        .args(["-c", "user.name=varve demo", "-c", "user.email=demo@varve.invalid"])
        .args(arguments)
        .envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")])
        .env_remove("GIT_DIR")
        .env_remove("GIT_WORK_TREE")
        .env_remove("GIT_INDEX_FILE")
        .output()
        .context("cannot run git")?;
    if !output.status.success() {
        bail!("git {} failed: {}", arguments[0], String::from_utf8_lossy(&output.stderr));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn push(clone: &Path, message: &str) -> Result<String> {
    git(clone, &["add", "--all"])?;
    git(clone, &["commit", "--message", message])?;
    git(clone, &["push", "--set-upstream", "origin", "main"])?;
    git(clone, &["rev-parse", "HEAD"])
}

async fn perform(folder: &Path, options: &Options, once: bool) -> Result<()> {
    step(&format!("Starting a sandbox: {}", super::sandbox::describe(options)))?;
    let sandbox = Sandbox::start(folder, options).await?;

    step("Pushing the example inventory to a git repository, and starting the daemon")?;
    let (remote, clone, log) = (folder.join("fleet.git"), folder.join("fleet"), folder.join("daemon.log"));
    git(folder, &["init", "--bare", "--initial-branch=main", "fleet.git"])?;
    git(folder, &["init", "--initial-branch=main", "fleet"])?;
    git(&clone, &["remote", "add", "origin", &remote.to_string_lossy()])?;
    files::create(&clone, &files::embedded(&EXAMPLE))?;
    files::create(folder, &super::scaffold::schema_files("schemas/"))?;
    let first = push(&clone, "Describe the fleet")?;
    let varve = std::env::current_exe()?;
    let arguments =
        [Path::new("run"), Path::new("--repo"), &remote, Path::new("--kubeconfig"), &sandbox.local.kubeconfig];
    let mut daemon = Process::spawn(&varve, &arguments, &log)?;
    let store = RecordStore::new(&sandbox.local.api, SYSTEM_NAMESPACE, None);
    until(&store, &mut daemon, |fleet, stored| has_arrived(fleet, stored, &first)).await?;
    let run = |arguments: &[&str]| -> Result<()> {
        step(&format!("varve {}", arguments.join(" ")))?;
        let mut command = std::process::Command::new(&varve);
        let output = command
            .args(arguments)
            .current_dir(&clone)
            .env_clear()
            .env("VARVE_KUBECONFIG", &sandbox.local.kubeconfig)
            .output()?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        show(&String::from_utf8_lossy(&output.stdout))
    };
    run(&["status"])?;

    step(&format!("Changing one line of {EDITED_FILE}: {} → {}", EDIT.0, EDIT.1))?;
    let edited = std::fs::read_to_string(clone.join(EDITED_FILE))?.replace(EDIT.0, EDIT.1);
    std::fs::write(clone.join(EDITED_FILE), edited)?;

    run(&["preview", "--base", "main"])?;

    step("Pushing it, and waiting for the simulated machines of the first wave")?;
    let second = push(&clone, "Upgrade Talos in fra1")?;
    until(&store, &mut daemon, |_, stored| has_reason(stored, "WaitingForApproval")).await?;
    run(&["status"])?;
    run(&["approve", "--wave", "prod", "--waive", "window", "--reason", "demo"])?;
    until(&store, &mut daemon, |fleet, stored| has_arrived(fleet, stored, &second)).await?;
    run(&["status", "acme-prod-fra1"])?;

    run(&["op", "new", "etcd-backup", "--select", "site=osl1", "--id", OPERATION])?;
    push(&clone, "Back up etcd in osl1")?;
    until(&store, &mut daemon, |_, stored| {
        stored.operations.get(OPERATION).is_some_and(|record| record.as_ref().is_ok_and(|record| record.is_over()))
    })
    .await?;
    run(&["op", "show", OPERATION])?;

    step("Adding a bare-metal cluster, whose simulated nodes wait in maintenance mode")?;
    std::fs::write(clone.join("clusters/acme/acme-metal.yaml"), METAL)?;
    let third = push(&clone, "Add a bare-metal cluster")?;
    until(&store, &mut daemon, |fleet, stored| {
        stored.records.contains_key("acme-metal") && has_arrived(fleet, stored, &third)
    })
    .await?;
    run(&["status", "acme-metal"])?;
    if once {
        return Ok(());
    }

    step("Your turn. In another terminal:")?;
    let (kubeconfig, bin) = (sandbox.local.kubeconfig.display(), varve.parent().unwrap_or(folder).display());
    show(&format!(
        "  export KUBECONFIG={kubeconfig} PATH={bin}:$PATH\n  cd {}\n  $EDITOR environments/dev.yaml\n  varve preview --base origin/main\n  \
         git commit -am 'Try varve' && git push\n  varve status\n\n\
         The daemon logs to {}. Ctrl-C here stops everything and removes it all.\n",
        clone.display(),
        log.display()
    ))?;
    loop {
        daemon.check()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn has_reason(stored: &Stored, reason: &str) -> bool {
    stored
        .records
        .values()
        .flatten()
        .any(|record| condition(&record.conditions, SYNCED).is_some_and(|synced| synced.reason == reason))
}

fn has_arrived(fleet: &FleetRecord, stored: &Stored, commit: &str) -> bool {
    let mut records = stored.records.values().flatten();
    fleet.applied.as_ref().is_some_and(|applied| applied.commit == commit)
        && records.all(|record| condition(&record.conditions, HEALTHY).is_some_and(|healthy| healthy.status == "True"))
}

async fn until(store: &RecordStore, daemon: &mut Process, holds: impl Fn(&FleetRecord, &Stored) -> bool) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        daemon.check()?;
        let (fleet, stored) = (store.fleet().await?.unwrap_or_default(), store.all().await?);
        if holds(&fleet, &stored) {
            return Ok(());
        } else if Instant::now() > deadline {
            show(&report::status::text(&fleet, &stored.records, &stored.operations, &Default::default()))?;
            bail!("the fleet did not get there in {} seconds", TIMEOUT.as_secs());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
