//! Clusters' histories.

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::Format;
use super::text::{
    BOLD, DIM, GREEN, PLAIN, RED, YELLOW, cell, clean, count, paint, say, short_commit, some_names, table,
};
use crate::model::Impact;
use crate::model::journal::{Entry, Event};
use crate::model::record::ClusterRecord;
use crate::model::rollout::Gate;

/// Either end may be open.
#[derive(Clone, Copy, Default)]
pub struct Dates {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub struct History<'a> {
    /// Oldest first, each with its cluster.
    pub entries: Vec<(&'a str, &'a Entry)>,
    /// Clusters that have dropped entries of these dates.
    cut_short: Vec<&'a str>,
}

impl<'a> History<'a> {
    pub fn of(records: &[(&'a str, &'a ClusterRecord)], Dates { since, until }: Dates) -> Self {
        let mut history = Self { entries: Vec::new(), cut_short: Vec::new() };
        for (name, ClusterRecord { journal, .. }) in records {
            let is_within = |entry: &&Entry| Some(entry.time) >= since && until.is_none_or(|until| entry.time < until);
            history.entries.extend(journal.entries.iter().filter(is_within).map(|entry| (*name, entry)));
            if journal.dropped_until.is_some() && journal.dropped_until >= since {
                history.cut_short.push(name);
            }
        }
        history.entries.sort_by_key(|(_, entry)| entry.time);
        history
    }

    pub fn remarks(&self) -> String {
        match &self.cut_short[..] {
            [] => String::new(),
            names => format!("note: older entries of {} have been dropped for room\n", some_names(names)),
        }
    }

    pub fn write(&self, format: Format) -> String {
        if format == Format::Json {
            return super::json(&self.entries.iter().map(|(cluster, entry)| json(cluster, entry)).collect::<Vec<_>>());
        }
        let headings: Vec<_> = self.entries.iter().map(|(cluster, entry)| heading(cluster, entry)).collect();
        let mut out = String::new();
        for (heading, (_, entry)) in table("", &headings).lines().zip(&self.entries) {
            say!(out, "{heading}");
            out += &details(entry);
        }
        say!(out, "{}", paint(DIM, count(self.entries.len(), "event")));
        out
    }
}

/// Every field is there, if only as null.
pub fn json(cluster: &str, entry: &Entry) -> Json {
    let Entry {
        time,
        event,
        summary,
        commit,
        author,
        approver,
        reason,
        waived,
        causes,
        impact,
        outcome,
        operation,
        ..
    } = entry;
    json!({
        "time": time, "cluster": cluster, "event": event, "summary": summary, "commit": commit, "author": author,
        "approver": approver, "reason": reason, "waived": waived, "causes": causes, "impact": impact,
        "outcome": outcome, "operation": operation,
    })
}

fn heading(cluster: &str, entry: &Entry) -> Vec<super::text::Cell> {
    let style = match (entry.event, entry.outcome.as_deref()) {
        (Event::Failed | Event::Stalled | Event::Halted | Event::Destroyed, _) => RED,
        (Event::Finished, Some("succeeded")) => GREEN,
        (Event::Finished, _) => YELLOW,
        _ => PLAIN,
    };
    let remark = match (entry.event, &entry.outcome) {
        (Event::Finished, Some(outcome)) => format!(": {outcome}"),
        (Event::Started, _) if entry.impact > Impact::None => format!(" (impact {})", entry.impact),
        _ => String::new(),
    };
    let what = cell(format!("{}{remark}", entry.summary));
    vec![(DIM, entry.time.to_string()), (BOLD, cluster.into()), (style, entry.event.to_string()), what]
}

/// An end repeats its start, so only the start has these.
fn details(entry: &Entry) -> String {
    let mut out = String::new();
    if matches!(entry.event, Event::Finished | Event::Failed | Event::Stalled) {
        return out;
    }
    let authorship = |commit: &Option<String>, author: &Option<String>| {
        let parts = [commit.as_deref().map(short_commit), author.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let causes = entry.causes.iter().map(|blamed| {
        [super::plans::cause(&blamed.cause), vec![(DIM, authorship(&blamed.commit, &blamed.author))]].concat()
    });
    out += &table("    ", &causes.collect::<Vec<_>>());
    if entry.commit.is_some() && entry.causes.iter().all(|cause| cause.commit.is_none()) {
        say!(out, "    {}", paint(DIM, authorship(&entry.commit, &entry.author)));
    }
    if let Some(by) = &entry.approver {
        let verb = if matches!(entry.event, Event::Halted | Event::Resumed) { "" } else { "approved " };
        let gates: Vec<String> = entry.waived.iter().map(Gate::to_string).collect();
        let waiver = if gates.is_empty() { String::new() } else { format!(", waiving {}", gates.join(" and ")) };
        let reason = entry.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        say!(out, "    {}", clean(format!("{verb}by {by}{waiver}{reason}")));
    }
    out
}
