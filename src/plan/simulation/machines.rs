//! The simulated machines: what each group of them runs, and what its objects ask it to run.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::inventory::{CONFIG_MARK, Commit, KUBERNETES, TALOS};

pub const CONTROL_PLANE: &str = "c";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Talos,
    Kubernetes,
    Config,
    Size,
}

impl Setting {
    pub const ALL: [Self; 4] = [Self::Talos, Self::Kubernetes, Self::Config, Self::Size];

    pub fn in_git(self, commit: &Commit, group: &str) -> usize {
        match self {
            Self::Talos => commit.talos,
            Self::Kubernetes => commit.kubernetes,
            Self::Config => usize::from(commit.has_new_config && group != CONTROL_PLANE),
            Self::Size => commit.size_of(group),
        }
    }
}

/// The machines of the control plane, of one pool, or of one named node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// A hosted control plane has none.
    pub talos: Option<usize>,
    pub kubernetes: usize,
    pub has_new_config: bool,
    pub size: usize,
    /// What the machines are made from, in their back end's own terms.
    pub source: Json,
}

impl Shape {
    pub fn get(&self, setting: Setting) -> Option<usize> {
        match setting {
            Setting::Talos => self.talos,
            Setting::Kubernetes => Some(self.kubernetes),
            Setting::Config => Some(self.has_new_config.into()),
            Setting::Size => Some(self.size),
        }
    }

    /// Whether the same machines will do, if not as many.
    pub fn is_like(&self, other: &Self) -> bool {
        *self == Self { size: self.size, ..other.clone() }
    }
}

/// By group.
pub type Shapes = BTreeMap<String, Shape>;

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub runs: Shape,
    /// It has just been replaced or rebooted.
    pub is_starting: bool,
    /// The Talos that a rollback would bring back.
    pub earlier_talos: Option<usize>,
    /// It was rolled back, and stays so until it is asked for something else than this.
    pub rolled_back_from: Option<Shape>,
}

impl Group {
    pub fn has_reached(&self, asked: &Shape) -> bool {
        self.runs == *asked || self.rolled_back_from.as_ref() == Some(asked)
    }

    pub fn is_settled(&self, asked: &Shape) -> bool {
        self.has_reached(asked) && !self.is_starting
    }

    pub fn move_to(&mut self, asked: &Shape) {
        assert_no_minor_is_skipped(&self.runs, asked);
        if self.runs.talos != asked.talos {
            self.earlier_talos = self.runs.talos;
        }
        self.is_starting |= !self.runs.is_like(asked);
        self.rolled_back_from = None;
        self.runs = asked.clone();
    }
}

fn assert_no_minor_is_skipped(runs: &Shape, asked: &Shape) {
    if runs.size == 0 || asked.size == 0 {
        return;
    }
    let talos_steps = runs.talos.zip(asked.talos).map_or(0, |(from, to)| from.abs_diff(to));
    let kubernetes_fits = (runs.kubernetes..=runs.kubernetes + 1).contains(&asked.kubernetes);
    assert!(talos_steps <= 1 && kubernetes_fits, "a minor is skipped or undone, from {runs:?} to {asked:?}");
}

pub type Groups = BTreeMap<String, Group>;

fn version_in(value: &Json, versions: [&str; 3]) -> Option<usize> {
    versions.iter().position(|version| mentions(value, &version[1..]))
}

fn mentions(value: &Json, word: &str) -> bool {
    match value {
        Json::String(text) => text.contains(word),
        Json::Array(items) => items.iter().any(|item| mentions(item, word)),
        Json::Object(map) => map.values().any(|child| mentions(child, word)),
        _ => false,
    }
}

pub fn talos_in(value: &Json) -> Option<usize> {
    version_in(value, TALOS)
}

pub fn kubernetes_in(value: &Json) -> Option<usize> {
    version_in(value, KUBERNETES)
}

pub fn has_new_config(value: &Json) -> bool {
    mentions(value, CONFIG_MARK)
}
