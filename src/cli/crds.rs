//! `varve crds`.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::shared::{Format, Shared};
use super::{Answer, files, print, print_stderr};
use crate::backend::trimmed_definition;
use crate::model::Kind;
use crate::{kube, plan, report, yaml};

const HEADER: &str = "# Saved by `varve crds pull`, for checking objects without a cluster.\n";
/// Pulled whether or not a cluster uses them yet.
const BACKEND_GROUPS: [&str; 3] = ["cluster.x-k8s.io", "ontai.dev", "vitistack.io"];

pub fn print_own(shared: &Shared) -> Result<Answer> {
    let definitions = kube::definitions();
    print(&match shared.format(&[Format::Yaml, Format::Json])? {
        Format::Json => report::json(&json!({"apiVersion": "v1", "kind": "List", "items": definitions})),
        _ => definitions.iter().map(|definition| format!("---\n{}", yaml::to_string(definition))).collect(),
    })?;
    Ok(Answer::Fine)
}

pub async fn pull(shared: &Shared) -> Result<Answer> {
    let folder = shared.source()?.folder()?.join(plan::SAVED_CRDS);
    let Some((_, fleet)) = super::inspect::load(shared)? else { return Ok(Answer::No) };
    let used = plan::rendered_kinds(&fleet.members);
    let listed = shared.api().await?.list(&Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition"), "").await;
    let mut definitions = listed.context("cannot list the management cluster's CRDs")?;
    definitions.retain(|definition| {
        let group = definition["spec"]["group"].as_str().unwrap_or_default();
        BACKEND_GROUPS.iter().any(|suffix| group.ends_with(suffix))
            || used.iter().any(|kind| kind.group() == group && definition["spec"]["names"]["kind"] == kind.kind)
    });
    ensure!(!definitions.is_empty(), "this cluster has no CRD of any back end; is it the management cluster?");
    let file = |definition: &crate::model::LiveObject| {
        (format!("{}.yaml", definition.id().name), yaml::to_string(&trimmed_definition(definition)))
    };
    files::replace_generated(&folder, HEADER, &definitions.iter().map(file).collect())?;
    print_stderr(&format!("saved {} to {}; commit them\n", report::count(definitions.len(), "CRD"), folder.display()));
    Ok(Answer::Fine)
}
