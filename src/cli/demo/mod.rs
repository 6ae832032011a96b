//! `varve demo`: the example inventory in a sandbox, an upgrade across two minor versions, and an operation.

mod shop;
mod stage;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use self::shop::Shop;
use self::stage::{Stage, step};
use super::{Answer, show};
use crate::daemon::shutdown;
use crate::model::record::{FleetRecord, Stored, condition};
use crate::plan::{HEALTHY, SYNCED};
use crate::sandbox::{Options, Sandbox};

const METAL: &str = include_str!("metal.yaml");
const EDITED_FILE: &str = "sites/fra1.yaml";
const EDIT: (&str, &str) = ("version: v1.11.6", "version: v1.13.9");
const CANARY: &str = "acme-staging-fra1";
const PROD: &str = "acme-prod-fra1";
const OPERATION: &str = "demo-backup";

pub async fn demo(once: bool, crds: Option<PathBuf>) -> Result<Answer> {
    let folder = tempfile::Builder::new().prefix("varve-demo-").tempdir()?;
    let options = Options { crds, pace: Some(Duration::from_secs(1)), has_strict_nodes: true };
    tokio::select! {
        result = perform(folder.path(), &options, once) => result?,
        () = shutdown()? => {}
    }
    Ok(Answer::Fine)
}

async fn perform(folder: &Path, options: &Options, once: bool) -> Result<()> {
    step(&format!("Starting a sandbox: {}", super::sandbox::describe(options)))?;
    let sandbox = Sandbox::start(folder, options).await?;
    let shop = Shop::open(&sandbox.local.api, CANARY).await?;

    step(&format!(
        "Pushing the example inventory, with a check of a simulated shop on {CANARY}, and starting the daemon"
    ))?;
    let mut stage = Stage::set(folder, &sandbox)?;
    stage.edit(&format!("clusters/acme/{CANARY}.yaml"), |text| {
        format!("{text}checks:\n  shop: {{http: {{url: \"{}\"}}}}\n", shop.url)
    })?;
    let commit = stage.push("Describe the fleet")?;
    stage.start_daemon()?;
    stage.until(|fleet, stored| has_arrived(fleet, stored, &commit)).await?;
    stage.varve(&["status"]).await?;

    upgrade(&mut stage, &shop).await?;
    back_up(&mut stage).await?;
    add_bare_metal(&mut stage).await?;
    if once {
        return Ok(());
    }
    step("Your turn. In another terminal:")?;
    show(&stage.invitation()?)?;
    stage.stay_up().await
}

async fn upgrade(stage: &mut Stage, shop: &Shop) -> Result<()> {
    step(&format!("Changing one line of {EDITED_FILE}: {} → {}", EDIT.0, EDIT.1))?;
    stage.edit(EDITED_FILE, |text| text.replace(EDIT.0, EDIT.1))?;
    stage.varve(&["preview", "--base", "main"]).await?;
    stage.varve(&["forecast", "--base", "main"]).await?;

    step("Pushing it. The shop breaks with the first stage, and its check stops the wave")?;
    let commit = stage.push("Upgrade Talos in fra1")?;
    stage.until(|_, stored| has_reason(stored, CANARY, "ChecksFailing")).await?;
    stage.varve(&["status", "--select", "site=fra1"]).await?;

    stage.varve(&["halt", "--all", "--reason", "the shop is down"]).await?;
    stage.until(|_, stored| stored.records.values().flatten().all(|record| record.halt.is_some())).await?;
    step("Mending the shop. Nothing goes on until someone says so")?;
    shop.mend();
    stage.varve(&["status", "--select", "site=fra1"]).await?;
    stage.varve(&["resume", "--all", "--reason", "the shop is mended"]).await?;

    stage.until(|_, stored| has_reason(stored, PROD, "WaitingForApproval")).await?;
    stage.varve(&["forecast"]).await?;
    stage.varve(&["approve", "--wave", "prod", "--waive", "window", "--reason", "demo"]).await?;
    stage.until(|fleet, stored| has_arrived(fleet, stored, &commit)).await?;
    stage.varve(&["history", CANARY, PROD]).await?;
    stage.varve(&["versions", "--select", "site=fra1"]).await
}

async fn back_up(stage: &mut Stage) -> Result<()> {
    stage.varve(&["op", "new", "etcd-backup", "--select", "site=osl1", "--id", OPERATION]).await?;
    stage.push("Back up etcd in osl1")?;
    stage
        .until(|_, stored| stored.operations.get(OPERATION).into_iter().flatten().any(|record| record.is_over()))
        .await?;
    stage.varve(&["op", "show", OPERATION]).await
}

async fn add_bare_metal(stage: &mut Stage) -> Result<()> {
    step("Adding a bare-metal cluster, whose simulated nodes wait in maintenance mode")?;
    stage.write("clusters/acme/acme-metal.yaml", METAL)?;
    let commit = stage.push("Add a bare-metal cluster")?;
    stage
        .until(|fleet, stored| stored.records.contains_key("acme-metal") && has_arrived(fleet, stored, &commit))
        .await?;
    stage.varve(&["status", "acme-metal"]).await
}

fn has_reason(stored: &Stored, cluster: &str, reason: &str) -> bool {
    let mut record = stored.records.get(cluster).into_iter().flatten();
    record.any(|record| condition(&record.conditions, SYNCED).is_some_and(|synced| synced.reason == reason))
}

fn has_arrived(fleet: &FleetRecord, stored: &Stored, commit: &str) -> bool {
    let mut records = stored.records.values().flatten();
    fleet.applied.as_ref().is_some_and(|applied| applied.commit == commit)
        && records.all(|record| {
            record.work.is_none()
                && condition(&record.conditions, HEALTHY).is_some_and(|healthy| healthy.status == "True")
        })
}
