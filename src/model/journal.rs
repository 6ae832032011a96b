//! A cluster's history, as its record keeps it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rollout::{Approval, Gate};
use super::{Cause, Impact, digest};

const MAX_ENTRIES: usize = 100;
/// Of JSON. The record must fit in etcd, and a daemon holds them all.
const MAX_BYTES: usize = 64 << 10;
/// So that a fight over a field does not push out all else.
const MAX_HEALS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Created,
    Adopted,
    /// A change that passed no gate.
    Changed,
    /// These four are of a rollout or an operation. One that fails or stalls may still finish.
    Started,
    Failed,
    Stalled,
    Finished,
    /// Drift that passed no gate was put back.
    Healed,
    Halted,
    Resumed,
    Destroyed,
    /// From a later varve.
    #[default]
    #[serde(other)]
    Other,
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    /// Counts the cluster's entries.
    pub number: u32,
    pub time: Timestamp,
    pub event: Event,
    pub summary: String,
    /// The commit that wrote its first cause, or its operation's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Of that commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// Who approved it, or who halted or resumed the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub waived: BTreeSet<Gate>,
    /// Worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<BlamedCause>,
    pub impact: Impact,
    /// Absent for what has only begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    /// The serial of the rollout that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlamedCause {
    #[serde(flatten)]
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

impl Entry {
    /// The same whenever it is sent, and unlike that of any entry of an earlier cluster of this name.
    pub fn id(&self, cluster: &str) -> String {
        digest(&("history", cluster, self.number, self.time), 16)
    }

    pub fn approved_by(self, approval: Option<&Approval>) -> Self {
        let Some(Approval { signature, waive, .. }) = approval else { return self };
        let reason = Some(signature.reason.clone()).filter(|reason| !reason.is_empty());
        Self { approver: Some(signature.by.clone()), reason, waived: waive.clone(), ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Journal {
    /// In the order in which they were written.
    pub entries: Vec<Entry>,
    /// The time of the newest entry that has been dropped for room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_until: Option<Timestamp>,
    /// The number of the last entry that the notification URL has taken.
    pub delivered: u32,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn last_number(&self) -> u32 {
        self.entries.last().map_or(0, |last| last.number)
    }

    pub fn after(&self, number: u32) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.number > number)
    }

    pub fn add(&mut self, entry: Entry) {
        self.entries.push(Entry { number: self.last_number() + 1, ..entry });
        let heals: Vec<usize> =
            (0..self.entries.len()).filter(|index| self.entries[*index].event == Event::Healed).collect();
        if heals.len() > MAX_HEALS {
            self.entries.remove(heals[0]);
        }
        let size = |entry: &Entry| serde_json::to_vec(entry).map_or(0, |bytes| bytes.len());
        let mut bytes: usize = self.entries.iter().map(size).sum();
        while self.entries.len() > MAX_ENTRIES || (bytes > MAX_BYTES && self.entries.len() > 1) {
            let dropped = self.entries.remove(0);
            bytes -= size(&dropped);
            self.dropped_until = self.dropped_until.max(Some(dropped.time));
        }
    }

    /// The receiver has taken the entry with this id, and all before it.
    pub fn note_delivered(&mut self, cluster: &str, id: &str) {
        let taken = self.after(self.delivered).find(|entry| entry.id(cluster) == id).map(|entry| entry.number);
        self.delivered = taken.unwrap_or(self.delivered);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(entries: impl IntoIterator<Item = Entry>) -> Journal {
        let mut journal = Journal::default();
        for entry in entries {
            journal.add(entry);
        }
        journal
    }

    #[test]
    fn it_is_bounded_in_entries_and_in_bytes_and_keeps_the_newest() {
        let many = filled(vec![Entry::default(); 250]);
        assert_eq!((many.entries.len(), many.entries[0].number, many.last_number()), (100, 151, 250));
        let large = filled(vec![Entry { summary: "x".repeat(10_000), ..Entry::default() }; 20]);
        assert_eq!((large.entries.len(), large.last_number()), (6, 20));
    }

    #[test]
    fn heals_push_out_only_each_other() {
        let entry = |event| Entry { event, ..Entry::default() };
        let journal = filled([vec![entry(Event::Created)], vec![entry(Event::Healed); 500]].concat());
        assert_eq!(
            (journal.entries.len(), journal.entries[0].event, journal.dropped_until),
            (11, Event::Created, None)
        );
    }
}
