//! What is left to do to a cluster's machines, and under which gates. A record has it, so a forecast needs no git.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::rollout::Gate;
use super::time::Period;
use super::{Impact, Scope};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Work {
    pub summary: String,
    /// The place of its wave in the order.
    pub rank: usize,
    pub limits: Limits,
    /// The windows and freezes in force.
    #[serde(skip_serializing_if = "Json::is_null")]
    pub maintenance: Json,
    pub edits: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub waived: BTreeSet<Gate>,
    /// It needs one, and has none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_approval: bool,
    /// For one machine.
    pub estimate: Period,
    /// Each takes a slot of its own. There are none for a cluster that is only in others' way.
    pub legs: Vec<Leg>,
    /// The rollout of its first leg, if that has begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begun: Option<Begun>,
    /// What it waits for, if time alone will not end that. It names no other cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck: Option<String>,
    /// It is paused or orphaned, so nobody waits for it to end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_apart: bool,
}

/// Of a wave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    pub max_parallel: usize,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub max_per: BTreeMap<String, usize>,
    pub soak: Period,
}

/// The stages that are left of one rollout.
pub type Leg = Vec<Stage>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub part: Part,
    pub impact: Impact,
    /// How many times it takes as long as one machine does.
    pub turns: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    Group(Scope),
    /// Of the upgrade's operation, by index. The cluster keeps its slot while one of these waits for a window.
    Step(usize),
    /// The removals after the stages, or all of a change that has none.
    Rest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Begun {
    pub serial: u32,
    pub started: Timestamp,
    pub holds_slot: bool,
    /// When the first of the stages that are left began, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_since: Option<Timestamp>,
    /// That stage has been stuck, so its length says nothing about the next.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_stuck: bool,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(Scope::Cluster) | Self::Step(_) | Self::Rest => f.write_str("the whole cluster"),
            Self::Group(scope) => scope.fmt(f),
        }
    }
}
