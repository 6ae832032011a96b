//! `varve demo`: the example inventory, a sandbox, the daemon, and one pushed change.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};

use super::{Answer, files, show};
use crate::daemon::shutdown;
use crate::kube::{RecordStore, SYSTEM_NAMESPACE};
use crate::model::record::{Records, condition};
use crate::plan::HEALTHY;
use crate::report;
use crate::sandbox::{Options, Process, Sandbox};

static EXAMPLE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/inventory-example");

const EDITED_FILE: &str = "sites/fra1.yaml";
const EDIT: (&str, &str) = ("version: v1.11.6", "version: v1.12.6");
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn demo(once: bool, crds: Option<PathBuf>) -> Result<Answer> {
    let folder = tempfile::Builder::new().prefix("varve-demo-").tempdir()?;
    let options = Options { crds, pace: Some(Duration::from_secs(2)) };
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
    let arguments = [Path::new("run"), Path::new("--repo"), &remote, Path::new("--kubeconfig"), &sandbox.kubeconfig];
    let mut daemon = Process::spawn(&varve, &arguments, &log)?;
    let store = RecordStore::new(&sandbox.api, SYSTEM_NAMESPACE, None);
    show_arrival(&store, &mut daemon, &first).await?;

    step(&format!("Changing one line of {EDITED_FILE}: {} → {}", EDIT.0, EDIT.1))?;
    let edited = std::fs::read_to_string(clone.join(EDITED_FILE))?.replace(EDIT.0, EDIT.1);
    std::fs::write(clone.join(EDITED_FILE), edited)?;

    step("varve preview --base main")?;
    let previewed = std::process::Command::new(&varve)
        .args(["preview", "--base", "main"])
        .current_dir(&clone)
        .env_clear()
        .output()?;
    show(&String::from_utf8_lossy(&previewed.stdout))?;

    step("Pushing it, and waiting for the simulated machines")?;
    let second = push(&clone, "Upgrade Talos in fra1")?;
    let records = show_arrival(&store, &mut daemon, &second).await?;
    let mut changed = records.iter().filter_map(|(name, record)| Some((name, record.as_ref().ok()?)));
    let (name, record) = changed
        .find(|(_, record)| record.released.as_ref().is_some_and(|released| released.commit == second))
        .context("the change reached no cluster")?;
    step(&format!("varve status {name}"))?;
    show(&report::status::detail(name, record, jiff::Timestamp::now()))?;
    if once {
        return Ok(());
    }

    step("Your turn. In another terminal:")?;
    let (kubeconfig, bin) = (sandbox.kubeconfig.display(), varve.parent().unwrap_or(folder).display());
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

/// Waits until a commit is applied and every cluster is healthy, then shows the fleet.
async fn show_arrival(store: &RecordStore, daemon: &mut Process, commit: &str) -> Result<Records> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        daemon.check()?;
        let (fleet, records) = (store.fleet().await?.unwrap_or_default(), store.clusters().await?);
        let all_healthy = records
            .values()
            .flatten()
            .all(|record| condition(&record.conditions, HEALTHY).is_some_and(|healthy| healthy.status == "True"));
        let has_arrived = all_healthy && fleet.applied.as_ref().is_some_and(|applied| applied.commit == commit);
        if has_arrived || Instant::now() > deadline {
            show(&report::status::text(&fleet, &records, jiff::Timestamp::now()))?;
            return if has_arrived {
                Ok(records)
            } else {
                bail!("the fleet did not settle in {} seconds", PATIENCE.as_secs())
            };
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
