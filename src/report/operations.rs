//! Operations as their records show them.

use std::collections::BTreeMap;

use anstyle::Style;
use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::plans::{approval, signed, waiting_approval};
use super::status::age;
use super::text::{BOLD, DIM, GREEN, RED, YELLOW, cell, clean, header, paint, say, short_commit, table};
use crate::model::operation::describe;
use crate::model::run::{OperationRecord, Operations, Phase};

fn style(phase: Phase) -> Style {
    match phase {
        Phase::Unknown | Phase::Failed => RED,
        Phase::Running | Phase::Pending => YELLOW,
        Phase::Succeeded => GREEN,
        _ => DIM,
    }
}

fn tally(record: &OperationRecord) -> String {
    let mut counts = BTreeMap::<Phase, usize>::new();
    for target in record.targets.values() {
        *counts.entry(target.state).or_default() += 1;
    }
    counts.iter().map(|(phase, number)| format!("{number} {phase}")).collect::<Vec<_>>().join(", ")
}

/// One line, with the message of the target that most needs attention.
pub fn brief(id: &str, record: &OperationRecord) -> String {
    let worst = record.targets.iter().find(|(_, target)| target.state == record.state && !target.message.is_empty());
    let note = worst.map(|(name, target)| format!("; {name}: {}", target.message)).unwrap_or_default();
    format!(
        "operation {}  {}  {}\n",
        paint(BOLD, id),
        paint(style(record.state), record.state),
        clean(tally(record) + &note)
    )
}

pub fn list(operations: &Operations, now: Timestamp) -> String {
    let mut sorted: Vec<_> = operations.iter().collect();
    sorted.sort_by_key(|(_, record)| record.as_ref().ok().map(|record| record.accepted));
    let rows = sorted.into_iter().map(|(id, record)| match record {
        Err(why) => vec![cell(id), (RED, "unknown".into()), cell(why)],
        Ok(record) => vec![
            cell(id),
            (style(record.state), record.state.to_string()),
            cell(crate::diagnostic::excerpt(&record.summary, 60)),
            cell(tally(record)),
            cell(age(record.accepted, now)),
            cell(&record.author),
        ],
    });
    table(
        "",
        &[header(&["id", "state", "steps", "clusters", "accepted", "author"])]
            .into_iter()
            .chain(rows)
            .collect::<Vec<_>>(),
    )
}

pub fn detail(id: &str, record: &OperationRecord, now: Timestamp) -> String {
    let mut out = String::new();
    say!(out, "{}  {}  {}", paint(BOLD, id), paint(style(record.state), record.state), clean(&record.description));
    let time = |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
    let facts = [
        ("steps", describe(&record.steps)),
        ("file", record.file.clone()),
        ("commit", short_commit(&record.commit).to_owned()),
        ("author", record.author.clone()),
        ("accepted", record.accepted.to_string()),
        ("expires", time(record.expires)),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    out += &table("  ", &facts.map(|(name, value)| vec![(DIM, name.into()), cell(value)]).collect::<Vec<_>>());
    for (name, target) in &record.targets {
        say!(out, "\n{}  {}  {}", paint(BOLD, name), paint(style(target.state), target.state), clean(&target.message));
        if let Some(given) = &target.approval {
            say!(out, "  {}", approval(given));
        } else if let Some(given) = record.waiting_approval(name) {
            say!(out, "  {}", waiting_approval(given, now));
        }
        if let Some(snapshot) = &target.snapshot {
            say!(out, "  {}", clean(super::snapshots::chosen(snapshot, now)));
        }
        for decision in &target.decisions {
            say!(out, "  {} {}", decision.verdict.name(), clean(signed(&decision.signature)));
        }
        let steps = if target.has_acted() { &target.steps[..] } else { &[] };
        let runs = record.steps.iter().zip(steps).map(|(step, run)| {
            let state = (style(run.state), run.state.to_string());
            let times = format!("{} – {}", time(run.started), time(run.finished));
            vec![cell(step.action), state, (DIM, times), cell(run.nodes.join(" ")), cell(&run.message)]
        });
        out += &table("  ", &runs.collect::<Vec<_>>());
    }
    out
}

pub fn json(id: &str, record: &Result<std::sync::Arc<OperationRecord>, String>) -> Json {
    let mut described =
        record.as_ref().map_or_else(|why| json!({"state": Phase::Unknown, "message": why}), |record| json!(record));
    described["id"] = json!(id);
    described
}
