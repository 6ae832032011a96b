//! An add-on's health.

use serde_json::Value as Json;

use super::Context;
use super::reasons::{self, first_unmet};
use crate::backend::Health;
use crate::model::LiveObject;

const APPLIED: &str = "ResourcesApplied";

/// Its controller raises `observedGeneration` only when it succeeds, so a failure must be looked for first.
pub(super) fn resource_set(context: &Context<'_>, set: &LiveObject) -> Health {
    let is_refusal = |condition: &&Json| {
        let is_current = condition.get("observedGeneration").is_none_or(|seen| *seen == set["metadata"]["generation"]);
        // Any other reason also stands for a cluster that is not up yet.
        is_current && matches!(condition["reason"].as_str(), Some("NotApplied" | "ApplyFailed" | "WrongSecretType"))
    };
    if let Some(refusal) = first_unmet(set, &[APPLIED]).filter(is_refusal) {
        let mut resources = set["spec"]["resources"].as_array().into_iter().flatten();
        let has_secrets =
            resources.any(|resource| resource["kind"] == "Secret") || context.release.has_secrets_in_plain_objects();
        return Health::Failed(reasons::describe(set, detailed(set).unwrap_or(refusal), !has_secrets));
    }
    if set.is_observed() && set.condition_is(APPLIED, "True") {
        return Health::Healthy;
    }
    if set.is_observed() || set.condition_is(APPLIED, "False") {
        return Health::Progressing(context.reasons.unready(set, &[]));
    }
    Health::Progressing(reasons::not_observed(set))
}

/// Only the older form of the condition has the workload cluster's own answer.
fn detailed(set: &LiveObject) -> Option<&Json> {
    let conditions = set["status"]["deprecated"]["v1beta1"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == APPLIED && condition["status"] == "False")
}

pub(super) fn chart(context: &Context<'_>, chart: &LiveObject) -> Health {
    // Its values hold no secret, but its repository's URL may.
    let may_quote = !context.release.has_secrets_in_plain_objects();
    if !chart.is_observed() {
        return Health::Progressing(reasons::not_observed(chart));
    }
    match first_unmet(chart, &["HelmReleaseProxySpecsUpToDate", "HelmReleaseProxiesReady", "Ready"]) {
        Some(condition) if reasons::is_failure(condition) => {
            Health::Failed(reasons::describe(chart, condition, may_quote))
        }
        Some(condition) => Health::Progressing(reasons::describe(chart, condition, may_quote)),
        None if chart.condition_is("Ready", "True") => Health::Healthy,
        None => Health::Progressing(format!("{} is not ready yet", chart.id())),
    }
}
