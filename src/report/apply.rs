//! What one pass did, or in a dry run would do.

use serde_json::{Value as Json, json};

use super::text::{BOLD, DIM, RED, YELLOW, cell, clean, count, impact_style, paint, say, state_style, table};
use crate::diagnostic::Problems;
use crate::model::record::State;
use crate::model::run::OperationRecord;
use crate::model::{Effect, Impact};
use crate::plan::{Failure, Outcome};

fn total(outcome: &Outcome) -> (Impact, Option<u32>) {
    Effect::total(outcome.released.as_ref().map_or(&[], |change| &change.effects))
}

/// An operation whose record a pass changed, and what went wrong with that.
pub struct Operated<'a> {
    pub id: &'a str,
    pub record: &'a OperationRecord,
    pub failure: Option<&'a Failure>,
}

pub fn text(outcomes: &[Outcome], operations: &[Operated<'_>], dry_run: bool) -> String {
    let mut out = String::new();
    for outcome in outcomes {
        let is_waiting = outcome.blocker.is_some()
            || outcome.wait.is_some()
            || (outcome.state != State::InSync && outcome.writes.is_empty());
        if outcome.writes.is_empty()
            && outcome.failure.is_none()
            && outcome.kept.is_empty()
            && outcome.stuck.is_none()
            && !is_waiting
        {
            continue;
        }
        let impact = match (total(outcome).0, &outcome.released) {
            (Impact::None, _) | (_, None) => String::new(),
            (impact, Some(change)) => {
                format!("  {}", paint(impact_style(impact), super::effects::impact(&change.effects)))
            }
        };
        say!(out, "{}{impact}", paint(BOLD, &outcome.name));
        out += &table(
            "  ",
            &outcome.writes.iter().map(|(action, id)| vec![(DIM, action.to_string()), cell(id)]).collect::<Vec<_>>(),
        );
        if let Some(failure) = &outcome.failure {
            say!(out, "  {} {}", paint(RED, "failed:"), clean(&failure.message));
        } else if is_waiting {
            say!(
                out,
                "  {} {}",
                paint(state_style(outcome.state), format!("{}:", outcome.state)),
                clean(&outcome.message)
            );
        }
        if let Some(why) = &outcome.stuck
            && outcome.failure.is_none()
        {
            say!(out, "  {} {}", paint(RED, "its rollout failed, and holds its slot:"), clean(why));
        }
        if !outcome.kept.is_empty() {
            say!(out, "  {} {}, no longer in the inventory", paint(YELLOW, "kept:"), clean(outcome.kept.join(", ")));
        }
    }
    for Operated { id, record, failure } in operations {
        out += &super::operations::brief(id, record);
        if let Some(failure) = failure {
            say!(out, "  {} {}", paint(RED, "failed:"), clean(&failure.message));
        }
    }
    let writes: usize = outcomes.iter().map(|outcome| outcome.writes.len()).sum();
    let done = if dry_run { "would be written (dry run)" } else { "written" };
    say!(
        out,
        "{} {done}; {}",
        count(writes, "object"),
        super::status::tally(outcomes.iter().map(|outcome| outcome.state))
    );
    out
}

pub fn json(
    commit: &str,
    outcomes: &[Outcome],
    operations: &[Operated<'_>],
    problems: &Problems,
    dry_run: bool,
) -> Json {
    let cluster = |outcome: &Outcome| {
        let (impact, machines) = total(outcome);
        json!({
            "name": outcome.name,
            "state": outcome.state,
            "reason": outcome.reason,
            "message": outcome.message,
            "error": outcome.failure.as_ref().map(|failure| &failure.message),
            "impact": impact,
            "machines": machines,
            "objects": outcome.writes.iter().map(|(action, id)| json!({"action": action, "object": id.to_string()})).collect::<Vec<_>>(),
            "kept": outcome.kept,
        })
    };
    let operation = |Operated { id, record, failure }: &Operated<'_>| {
        let error = failure.map(|failure| &failure.message);
        json!({"id": id, "state": record.state, "error": error})
    };
    json!({
        "commit": commit,
        "operations": operations.iter().map(operation).collect::<Vec<_>>(),
        "dryRun": dry_run,
        "clusters": outcomes.iter().map(cluster).collect::<Vec<_>>(),
        "errors": problems.errors().collect::<Vec<_>>(),
    })
}
