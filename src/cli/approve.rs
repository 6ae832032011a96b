//! `varve approve`: a person's yes to the very plans that are shown.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::args::ApproveArgs;
use super::shared::{Format, Shared};
use super::{Answer, print, print_stderr, show};
use crate::kube::{Api, RecordStore};
use crate::model::Selector;
use crate::model::operation::describe;
use crate::model::record::{State, Stored};
use crate::model::rollout::{Approval, Plan, Signature};
use crate::model::run::OperationRequests;
use crate::report::{self, count};

struct Waiting<'a> {
    cluster: &'a str,
    operation: Option<&'a str>,
    plan: Plan,
}

pub async fn signature(api: &Api, reason: Option<&str>) -> Result<Signature> {
    let reason = crate::diagnostic::excerpt(reason.unwrap_or_default(), 200);
    Ok(Signature { by: api.user().await?, time: crate::reconcile::now(), reason })
}

fn find<'a>(stored: &'a Stored, args: &'a ApproveArgs, selector: &Selector) -> Result<Vec<Waiting<'a>>> {
    let record = |name: &str| stored.records.get(name)?.as_deref().ok();
    let is_chosen = |name: &str| {
        record(name).is_some_and(|record| {
            selector.matches(&record.attributes) && args.wave.as_ref().is_none_or(|wave| *wave == record.wave)
        })
    };
    let change = |name: &'a String| Some(Waiting { cluster: name, operation: None, plan: record(name)?.plan.clone()? });
    if args.names.is_empty() {
        // Making a vanished cluster again is never part of a batch.
        let names = stored
            .records
            .keys()
            .filter(|name| is_chosen(name) && record(name).is_some_and(|record| record.state != State::Missing));
        return Ok(names.filter_map(change).collect());
    }
    let mut found = Vec::new();
    for name in &args.names {
        match (stored.operations.get(name), change(name)) {
            (Some(_), Some(_)) => {
                bail!("`{name}` is both a cluster and an operation; for the cluster, use --select name={name}")
            }
            (Some(Ok(operation)), _) => found.extend(operation.targets.iter().filter_map(|(cluster, target)| {
                let summary = format!("operation {name}: {}", describe(&operation.steps));
                let plan = Plan { digest: target.plan.clone()?, summary, ..Plan::default() };
                Some(Waiting { cluster, operation: Some(name), plan })
            })),
            (_, Some(change)) => found.push(change),
            _ if !stored.records.contains_key(name) => return Err(super::status::no_record(name, &stored.records)),
            _ => {
                let mut operations = stored
                    .operations
                    .iter()
                    .filter_map(|(id, operation)| Some((id, operation.as_ref().ok()?.targets.get(name)?)));
                let hint = operations
                    .find(|(_, target)| target.plan.is_some())
                    .map(|(id, _)| format!("; for its operation, run `varve approve {id}`"));
                print_stderr(&format!("{name} has no change that waits{}\n", hint.unwrap_or_default()));
            }
        }
    }
    found.retain(|waiting| is_chosen(waiting.cluster));
    Ok(found)
}

fn is_confirmed(question: &str) -> Result<bool> {
    print_stderr(&format!("{question} [y/N] "));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim(), "y" | "Y" | "yes"))
}

pub async fn approve(shared: &Shared, args: &ApproveArgs) -> Result<Answer> {
    let (format, selector) = (shared.format(&[Format::Json])?, shared.selector()?);
    ensure!(
        !args.names.is_empty() || !selector.is_empty() || args.wave.is_some(),
        "name clusters or an operation, or use --wave or --select"
    );
    ensure!(
        args.waive.is_empty() || args.reason.as_ref().is_some_and(|reason| !reason.trim().is_empty()),
        "--waive needs a --reason"
    );
    let api = shared.api().await?;
    let store = RecordStore::new(&api, &shared.system_namespace, None);
    let stored = store.all().await?;
    let waiting = find(&stored, args, &selector)?;
    if format == Format::Text {
        show(
            &waiting.iter().map(|waiting| report::operations::plan(waiting.cluster, &waiting.plan)).collect::<String>(),
        )?;
    }
    let is_other = waiting.iter().any(|waiting| !args.plan.is_empty() && !args.plan.contains(&waiting.plan.digest));
    let asks = format == Format::Text && !args.yes && args.plan.is_empty() && std::io::stdin().is_terminal();
    let refusal = if waiting.is_empty() {
        Some("nothing there waits; a commit shows here once the daemon or `varve apply` has seen it")
    } else if is_other {
        Some("what waits is not the plan that --plan names, so nothing was approved")
    } else if asks && !args.dry_run && !is_confirmed("Approve?")? {
        Some("nothing was approved")
    } else {
        None
    };
    let approves = refusal.is_none() && !args.dry_run;
    if approves {
        let (signature, waive) = (signature(&api, args.reason.as_deref()).await?, args.waive.iter().copied().collect());
        let blank = Approval { plan: String::new(), waive, expires: None, signature };
        for Waiting { cluster, operation, plan } in &waiting {
            let approval = Approval { plan: plan.digest.clone(), ..blank.clone() };
            match operation {
                None => store.approve(cluster, &approval).await?,
                Some(id) => {
                    let approvals = [(cluster.to_string(), approval)].into();
                    store.request_of_operation(id, &OperationRequests { approvals, ..Default::default() }).await?;
                }
            }
        }
    }
    let plans = waiting
        .iter()
        .map(|waiting| json!({"cluster": waiting.cluster, "operation": waiting.operation, "plan": waiting.plan}));
    match format {
        Format::Json => print(&report::json(&json!({"approved": approves, "plans": plans.collect::<Vec<_>>()})))?,
        _ if approves => print(&format!("approved {}\n", count(waiting.len(), "plan")))?,
        _ => {}
    }
    if let Some(why) = refusal {
        print_stderr(&format!("{why}\n"));
    }
    Ok(Answer::no_if(refusal.is_some()))
}
