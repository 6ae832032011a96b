//! Records and outcomes as messages, and back to records for `status --server`.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::v1;
use crate::inventory::provenance::Origin;
use crate::model::journal::Entry;
use crate::model::record::{ClusterRecord, FleetRecord, Mark, READY, condition};
use crate::model::rollout::Signature;
use crate::model::run::OperationRecord;
use crate::model::{Cause, Effect, Version};
use crate::plan::{ClusterPreview, Finding, Forecast, HEALTHY, Outcome, SYNCED};
use crate::report::versions::{Row, Standing};
use crate::yaml::Node;

fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data serialises")
}

/// An enum as JSON spells it.
fn word(value: &impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn time(time: Option<Timestamp>) -> String {
    time.map(|time| time.to_string()).unwrap_or_default()
}

/// For a `record_json`. Without one, `message` says why.
pub fn record<T: DeserializeOwned>(text: &str, message: &str) -> Result<Arc<T>, String> {
    serde_json::from_str(text).map(Arc::new).map_err(|_| message.to_owned())
}

pub fn fleet(record: &FleetRecord, role: &str) -> v1::Fleet {
    let commit = |mark: &Mark| v1::Commit {
        id: mark.commit.clone(),
        committed_at: time(mark.committed_at),
        reached_at: mark.time.to_string(),
    };
    let waves = record.waves.iter().map(|wave| v1::Wave {
        name: wave.name.clone(),
        clusters: wave.clusters as u32,
        waiting: wave.waiting as u32,
        rolling: wave.rolling as u32,
        failed: wave.failed as u32,
        soaking: wave.soaking as u32,
        stalled: wave.stalled as u32,
    });
    let ready = condition(&record.conditions, READY);
    v1::Fleet {
        source: record.source.clone(),
        role: role.into(),
        fetched: record.fetched.as_ref().map(commit),
        applied: record.applied.as_ref().map(commit),
        reason: ready.map(|condition| condition.reason.clone()).unwrap_or_default(),
        message: ready.map(|condition| condition.message.clone()).unwrap_or_default(),
        errors: record.errors.clone(),
        waves: waves.collect(),
        record_json: json_text(record),
    }
}

fn cause(cause: &Cause) -> v1::Cause {
    let (file, path) = (cause.file.clone(), cause.path.clone());
    v1::Cause { file, line: cause.line, path, old_json: json_text(&cause.old), new_json: json_text(&cause.new) }
}

pub fn finding(finding: &Finding) -> v1::Finding {
    v1::Finding {
        object: finding.object.to_string(),
        path: finding.path.to_string(),
        desired_json: json_text(&finding.desired),
        live_json: json_text(&finding.live),
        manager: finding.manager.clone().unwrap_or_default(),
        source: finding.source.as_ref().map(ToString::to_string).unwrap_or_default(),
    }
}

pub fn outcome(outcome: &Outcome) -> v1::Cluster {
    v1::Cluster {
        name: outcome.name.clone(),
        state: outcome.state.to_string(),
        reason: outcome.reason.into(),
        message: outcome.message.clone(),
        findings: outcome.findings.iter().map(finding).collect(),
        ..Default::default()
    }
}

/// `spec` is what git has, for a cluster that was never released.
pub fn cluster(name: &str, mut record: ClusterRecord, spec: Option<&Json>, is_soaking: bool) -> v1::Cluster {
    record.plan = record.approved_plan();
    let spec = record.released.as_ref().map(|released| &*released.spec).or(spec).unwrap_or(&Json::Null);
    let setting = |pointer: &str| spec.pointer(pointer).and_then(Json::as_str).unwrap_or_default().to_owned();
    let (synced, health) = (condition(&record.conditions, SYNCED), condition(&record.conditions, HEALTHY));
    let in_flight = record.rollout.as_ref().filter(|rollout| rollout.finished.is_none());
    let rollout = match in_flight {
        Some(rollout) if rollout.failure.is_some() => "failed",
        Some(rollout) if rollout.parked => "waiting",
        Some(_) => "rolling",
        None if record.plan.is_some() => "waiting",
        None if is_soaking => "soaking",
        None => "",
    };
    let plan = record.plan.as_ref().map(|plan| {
        let ((impact, machines), causes) = (Effect::total(&plan.effects), plan.causes.iter().map(cause).collect());
        v1::Plan {
            digest: plan.digest.clone(),
            needs_approval: plan.needs_approval,
            impact: word(&impact),
            machines,
            causes,
        }
    });
    let mut cluster = v1::Cluster {
        name: name.into(),
        state: record.state.to_string(),
        reason: synced.map(|condition| condition.reason.clone()).unwrap_or_default(),
        message: synced.map(|condition| condition.message.clone()).unwrap_or_default(),
        attributes: record.attributes.clone(),
        backend: setting("/backend"),
        talos_version: setting("/talos/version"),
        kubernetes_version: setting("/kubernetes/version"),
        health: health.map(|condition| condition.reason.clone()).unwrap_or_default(),
        wave: record.wave.clone(),
        rollout: rollout.into(),
        rollout_failure: in_flight.and_then(|rollout| rollout.failure.clone()).unwrap_or_default(),
        released: record.released.as_ref().map(|released| v1::Commit {
            id: released.commit.clone(),
            reached_at: released.time.to_string(),
            ..Default::default()
        }),
        plan,
        halt: record.halt.clone().map(|Signature { by, time, reason }| v1::Halt { by, time: time.to_string(), reason }),
        backed_up_at: time(record.backed_up),
        certificates_expire_at: time(record.certificates_expire),
        ..Default::default()
    };
    record.owned = Default::default();
    record.machines = Default::default();
    record.history = Default::default();
    record.journal = Default::default();
    if let Some(released) = &mut record.released {
        released.release.objects = Default::default();
        released.release.kept = Default::default();
        released.sources = Default::default();
        let versions = ["talos", "kubernetes"].into_iter().filter_map(|key| Some((key, released.spec.get(key)?)));
        released.spec =
            Arc::new(versions.map(|(key, section)| (key, json!({"version": section["version"]}))).collect());
    }
    cluster.record_json = json_text(&record);
    cluster
}

pub fn operation(id: &str, record: &Result<Arc<OperationRecord>, String>) -> v1::Operation {
    let record = match record {
        Ok(record) => record,
        Err(why) => {
            return v1::Operation {
                id: id.into(),
                state: "unknown".into(),
                summary: why.clone(),
                ..Default::default()
            };
        }
    };
    let targets = record.targets.iter().map(|(name, target)| v1::Target {
        cluster: name.clone(),
        state: target.state.to_string(),
        message: target.message.clone(),
    });
    v1::Operation {
        id: id.into(),
        peer: String::new(),
        state: record.state.to_string(),
        summary: record.summary.clone(),
        commit: record.commit.clone(),
        author: record.author.clone(),
        accepted_at: record.accepted.to_string(),
        targets: targets.collect(),
        record_json: json_text(record),
    }
}

pub fn value(value: &Origin<'_>) -> v1::Value {
    let origin = |node: &Node| v1::Origin {
        value_json: json_text(&node.to_json()),
        file: node.at().file.to_string(),
        line: node.at().line,
    };
    v1::Value {
        path: value.path.to_string(),
        origin: Some(origin(value.node)),
        overridden: value.overridden().into_iter().map(origin).collect(),
        via: value.via().into_iter().map(origin).collect(),
        lock: value.lock().map(ToString::to_string).unwrap_or_default(),
    }
}

pub fn change(cluster: &ClusterPreview<'_>) -> v1::ClusterChange {
    let (impact, machines) = cluster.impact();
    let causes = cluster.causes.iter().map(|found| cause(found)).collect();
    v1::ClusterChange {
        name: cluster.name.into(),
        change: word(&cluster.verdict),
        impact: word(&impact),
        machines,
        causes,
    }
}

pub fn forecast(forecast: &Forecast, report: v1::Report) -> v1::GetForecastResponse {
    let clusters = forecast.clusters.iter().map(|cluster| v1::ClusterForecast {
        name: cluster.name.clone(),
        wave: cluster.wave.clone(),
        start: time(cluster.start),
        end: time(cluster.end),
        waits_for: cluster.waits_for.clone().unwrap_or_default(),
    });
    v1::GetForecastResponse { finish: time(forecast.finish()), clusters: clusters.collect(), report: Some(report) }
}

pub fn history_entry(cluster: &str, entry: &Entry) -> v1::HistoryEntry {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    v1::HistoryEntry {
        time: entry.time.to_string(),
        cluster: cluster.into(),
        event: word(&entry.event),
        summary: entry.summary.clone(),
        commit: text(&entry.commit),
        author: text(&entry.author),
        approver: text(&entry.approver),
        waived: entry.waived.iter().map(word).collect(),
        reason: text(&entry.reason),
        causes: entry.causes.iter().map(|blamed| cause(&blamed.cause)).collect(),
        impact: word(&entry.impact),
        outcome: text(&entry.outcome),
    }
}

pub fn versions(row: &Row<'_>) -> v1::ClusterVersions {
    let product = |standing: &Standing, next: Option<&Version>| v1::ProductVersions {
        running: standing.running.to_string(),
        wanted: standing.wanted.to_string(),
        next: word(&next),
        end_of_support: word(&standing.end_of_support),
    };
    let next = row.next_step.as_ref();
    v1::ClusterVersions {
        name: row.name.into(),
        talos: Some(product(&row.talos, next.map(|step| &step.talos))),
        kubernetes: Some(product(&row.kubernetes, next.map(|step| &step.kubernetes))),
    }
}
