//! When each cluster starts and ends: the daemon's own gates, asked again and again as a clock moves on.

mod clock;
pub mod stages;
mod work;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::maintenance::Maintenance;
use crate::model::record::{ClusterRecord, Records};
use crate::model::rollout::Holdup;
use crate::model::time::Period;
use crate::model::work::{Stage, Work};
use crate::model::{Attributes, Impact, Selector, digest};

/// A cluster that has work to do, or is in the way of one that has.
#[derive(Clone, Default)]
pub struct Subject {
    pub name: String,
    pub attributes: Attributes,
    pub wave: String,
    pub backend: &'static str,
    pub work: Work,
    pub holdups: Vec<Holdup>,
}

#[derive(Default)]
pub struct Forecast {
    pub at: Timestamp,
    /// By name.
    pub clusters: Vec<ClusterForecast>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterForecast {
    pub name: String,
    pub wave: String,
    pub start: Option<Timestamp>,
    /// Absent if time alone does not get it there.
    pub end: Option<Timestamp>,
    /// What it waits for before it starts, in order. Without an end, what stops it.
    pub waits_for: Option<String>,
    pub summary: String,
    pub impact: Impact,
    /// When its machines are worked on.
    pub spans: Vec<Span>,
    pub time_per_machine: Period,
    /// That time comes from stages that have run, and not from `upgrades.estimate`.
    pub is_measured: bool,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub attributes: Attributes,
    /// The same in each forecast of one change.
    #[serde(skip)]
    pub key: String,
    #[serde(skip)]
    pub lacks_approval: bool,
    #[serde(skip)]
    pub is_apart: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// By back end, the median of the times that one machine has taken.
#[derive(Clone, Default)]
pub struct Paces(BTreeMap<&'static str, Period>);

impl Paces {
    pub fn of(records: &Records) -> Self {
        let mut measured = BTreeMap::<_, Vec<Period>>::new();
        for record in records.values().flatten() {
            if let Some((release, pace)) = record.release().zip(record.pace) {
                measured.entry(release.facts.backend.name()).or_default().push(pace);
            }
        }
        let median = |mut paces: Vec<Period>| {
            paces.sort();
            paces[paces.len() / 2]
        };
        Self(measured.into_iter().map(|(backend, paces)| (backend, median(paces))).collect())
    }
}

impl Subject {
    pub fn recorded(name: &str, record: &ClusterRecord) -> Option<Self> {
        Some(Self {
            name: name.into(),
            attributes: record.attributes.clone(),
            wave: record.wave.clone(),
            backend: record.release()?.facts.backend.name(),
            work: record.work.clone()?,
            holdups: record.holdups.clone(),
        })
    }

    fn maintenance(&self) -> Maintenance {
        Maintenance::deserialize(&self.work.maintenance).unwrap_or_default()
    }

    /// Before the clock has run.
    fn blank_forecast(&self, paces: &Paces) -> ClusterForecast {
        let (work, measured) = (&self.work, paces.0.get(self.backend).copied());
        let pace = measured.unwrap_or(work.estimate);
        ClusterForecast {
            name: self.name.clone(),
            wave: self.wave.clone(),
            start: work.begun.as_ref().map(|begun| begun.started),
            waits_for: work.stuck.clone(),
            summary: work.summary.clone(),
            impact: work.legs.iter().flatten().map(|stage| stage.impact).max().unwrap_or_default(),
            time_per_machine: pace,
            is_measured: measured.is_some(),
            warnings: self.overlong_stages(pace),
            attributes: self.attributes.clone(),
            key: digest(&(&self.name, &work.edits), 16),
            lacks_approval: work.lacks_approval,
            is_apart: work.is_apart,
            ..ClusterForecast::default()
        }
    }

    /// A window only gates a stage's start, so such a stage runs on past its end.
    fn overlong_stages(&self, pace: Period) -> Vec<String> {
        let Some(window) = self.maintenance().longest_window() else { return Vec::new() };
        let stages = self
            .work
            .legs
            .iter()
            .flatten()
            .filter(|stage| stage.impact.is_disruptive() && length(stage, pace) > window);
        let warning = |stage: &Stage| {
            format!(
                "the stage of {} takes about {}, longer than its window of {window}",
                stage.part,
                length(stage, pace)
            )
        };
        stages.map(warning).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

fn length(stage: &Stage, pace: Period) -> Period {
    Period(pace.0.saturating_mul(stage.turns.try_into().unwrap_or(i32::MAX)))
}

impl Forecast {
    /// `subjects` is sorted by name.
    pub fn new(subjects: &[Subject], paces: &Paces, at: Timestamp) -> Self {
        let blank = subjects.iter().map(|subject| subject.blank_forecast(paces)).collect();
        let all = clock::run(subjects, blank, at).into_iter().zip(subjects);
        Self {
            at,
            clusters: all.filter(|(_, subject)| !subject.work.legs.is_empty()).map(|(cluster, _)| cluster).collect(),
        }
    }

    /// Of the rollouts that are under way or wait.
    pub fn of_records(records: &Records, at: Timestamp) -> Self {
        let subjects = records.iter().filter_map(|(name, record)| Subject::recorded(name, record.as_ref().ok()?));
        Self::new(&subjects.collect::<Vec<_>>(), &Paces::of(records), at)
    }

    /// The others still take their slots, and are not named.
    pub fn narrowed(mut self, selector: &Selector) -> Self {
        self.clusters.retain(|cluster| selector.matches(&cluster.attributes));
        self
    }

    /// Those that keep the rollout from having an end.
    pub fn stuck(&self) -> impl Iterator<Item = &ClusterForecast> {
        self.clusters.iter().filter(|cluster| cluster.end.is_none() && !cluster.is_apart)
    }

    /// Absent if there is nothing to do, or a cluster is stuck.
    pub fn finish(&self) -> Option<Timestamp> {
        if self.stuck().next().is_some() { None } else { self.clusters.iter().filter_map(|cluster| cluster.end).max() }
    }
}
