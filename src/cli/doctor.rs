//! `varve doctor`.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::args::DoctorArgs;
use super::inspect::{load, member, selected};
use super::progress::spinner;
use super::shared::{Format, Shared};
use super::{Answer, print, show};
use crate::doctor::{self, Needs, Verdict};
use crate::kube::ServiceAccount;
use crate::model::format::is_dns_label;
use crate::report;

pub async fn doctor(shared: &Shared, args: &DoctorArgs) -> Result<Answer> {
    let format = shared.format(&[Format::Json])?;
    let selector = shared.selector()?;
    let account = args.service_account.as_deref().map(service_account).transpose()?;
    let Some((_, fleet)) = tokio::task::block_in_place(|| load(shared))? else { return Ok(Answer::No) };
    for name in &args.clusters {
        member(&fleet, name)?;
    }
    let mut members = selected(&fleet, &selector)?;
    members.retain(|member| args.clusters.is_empty() || args.clusters.iter().any(|name| name == member.name()));
    ensure!(!members.is_empty(), "there is no cluster to check");

    let needs = Needs::of(&members, &shared.system_namespace, args.read_only);
    let bar = spinner("checking");
    let observed = shared.api().await?.examine(&needs, account.as_ref()).await?;
    drop(bar);
    let checks = doctor::checks(&needs, &observed);
    match format {
        Format::Json => print(&report::json(&json!({"checks": checks})))?,
        _ => show(&report::doctor::text(&checks))?,
    }
    Ok(match checks.iter().map(|check| check.verdict).max() {
        Some(Verdict::Failed) => Answer::No,
        Some(Verdict::Unknown) => Answer::Incomplete,
        Some(Verdict::Passed) | None => Answer::Fine,
    })
}

fn service_account(text: &str) -> Result<ServiceAccount> {
    let parts = text.split_once('/').filter(|(namespace, name)| is_dns_label(namespace) && !name.is_empty());
    let (namespace, name) = parts.context("--service-account takes NAMESPACE/NAME, such as varve-system/varve")?;
    Ok(ServiceAccount { namespace: namespace.into(), name: name.into() })
}
