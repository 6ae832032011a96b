//! What the daemon most likely released for a cluster before this change, found by replaying recent commits.
//!
//! That is the base, unless the base was broken or refused for the cluster, or a pool or the whole cluster
//! has left the inventory and kept running. What is merged may never have been released, so the base counts as
//! refused only if it is refused whichever of the commits before it was.

use std::borrow::Cow;

use crate::backend::{Fleet, Member, Rendered};
use crate::diagnostic::Diagnostic;
use crate::model::Release;
use crate::model::config::Config;
use crate::plan::admission::{Before, refusals_on_route};
use crate::plan::{Change, route};
use crate::source::Snapshot;

pub struct Commit {
    pub snapshot: Snapshot,
    /// Absent when `varve.yaml` is broken or not there.
    pub fleet: Option<Fleet>,
}

impl Commit {
    pub fn render(snapshot: Snapshot) -> Self {
        Self { fleet: Fleet::render(&snapshot).ok(), snapshot }
    }

    /// Renders another snapshot, reusing what this one has in common with it.
    pub fn render_next(&self, snapshot: &Snapshot) -> Result<Fleet, crate::diagnostic::Problems> {
        self.fleet
            .as_ref()
            .map_or_else(|| Fleet::render(snapshot), |fleet| fleet.render_again(&self.snapshot, snapshot))
    }

    pub fn parent(&self) -> Option<Self> {
        self.snapshot.parent().map(|snapshot| Self { fleet: self.render_next(&snapshot).ok(), snapshot })
    }

    pub fn rendered(&self, name: &str) -> Option<&Rendered> {
        self.fleet.as_ref()?.get(name)?.rendered.as_deref()
    }
}

pub struct Known<'a> {
    /// How many commits before the base it was last released.
    pub depth: usize,
    pub member: &'a Member,
    pub rendered: &'a Rendered,
    /// With what was kept from earlier commits.
    pub release: Cow<'a, Release>,
    /// It left the inventory before the base, and may have been destroyed or forgotten since.
    pub is_orphan: bool,
    /// What it runs instead, if later commits have not got past its gates. Oldest first.
    pub earlier: Vec<Cow<'a, Release>>,
    /// A release that was taken back in git. If the cluster had taken it by then, it still has it.
    pub reverted: Option<Cow<'a, Release>>,
}

pub fn refusals_from(release: &Release, rendered: &Rendered, config: &Config) -> Vec<Diagnostic> {
    if *release == rendered.release {
        return Vec::new();
    }
    refusals_on_route(&Before { release: Some(release), ..Before::default() }, rendered, config)
}

impl<'a> Known<'a> {
    /// Goes on to the next commit's cluster, and says whether the daemon could have.
    fn follow(&mut self, rendered: &'a Rendered, config: &Config) -> bool {
        let accepts = |release: &Release| refusals_from(release, rendered, config).is_empty();
        let after = |release: &Release| Cow::Owned(Change::between(Some(release), rendered).release);
        self.reverted.take_if(|reverted| accepts(reverted));
        let next = if accepts(&self.release) {
            after(&self.release)
        } else if let Some(earlier) = self.earlier.iter().rfind(|earlier| accepts(earlier)) {
            self.reverted.get_or_insert_with(|| self.release.clone());
            after(earlier)
        } else if self.is_orphan {
            Cow::Borrowed(&rendered.release)
        } else {
            return false;
        };
        if next != self.release {
            self.earlier.push(std::mem::replace(&mut self.release, next));
        }
        true
    }
}

pub enum Baseline<'a> {
    Known(Box<Known<'a>>),
    Absent,
    /// No commit could tell.
    Unknown,
}

impl<'a> Baseline<'a> {
    pub fn known(&self) -> Option<&Known<'a>> {
        if let Self::Known(known) = self { Some(known) } else { None }
    }
}

/// Whether the head leaves the cluster as the base has it, so that no history matters.
pub fn is_untouched(name: &str, base: &Commit, head: &Fleet) -> bool {
    let new = head.get(name).and_then(|member| member.rendered.as_deref());
    base.rendered(name).zip(new).is_some_and(|(old, new)| {
        let removals = |cluster: &Rendered| cluster.cluster.spec.pools.values().filter(|pool| pool.remove).count();
        std::ptr::eq(old, new)
            || (old.release == new.release && removals(old) == removals(new) && route::are_alike(old, new))
    })
}

/// `history` is the base and then its ancestors.
pub fn baseline<'a>(name: &str, history: &'a [Commit], head: &Fleet) -> Baseline<'a> {
    let file = head.get(name).map_or("", |member| &member.entry.file);
    let history = if is_untouched(name, &history[0], head) { &history[..1] } else { history };
    let mut state = Baseline::Unknown;
    for (depth, commit) in history.iter().enumerate().rev() {
        let member = commit.fleet.as_ref().and_then(|fleet| fleet.get(name));
        let is_absent = match &commit.fleet {
            Some(fleet) => {
                member.is_none() && !fleet.may_hide(state.known().map_or(file, |known| &known.member.entry.file))
            }
            None => state.known().is_none() && commit.snapshot.list("clusters").0.is_empty(),
        };
        match (member.zip(commit.rendered(name)), &mut state) {
            (Some((member, rendered)), Baseline::Known(known)) => {
                if !std::ptr::eq(known.rendered, rendered) && !known.follow(rendered, &head.settings.config) {
                    continue;
                }
                known.depth = depth;
                known.member = member;
                known.rendered = rendered;
                known.is_orphan = false;
            }
            (Some((member, rendered)), _) => {
                let release = Cow::Borrowed(&rendered.release);
                state = Baseline::Known(Box::new(Known {
                    depth,
                    member,
                    rendered,
                    release,
                    is_orphan: false,
                    earlier: Vec::new(),
                    reverted: None,
                }));
            }
            (None, Baseline::Known(known)) => known.is_orphan |= is_absent,
            (None, _) if is_absent => state = Baseline::Absent,
            (None, _) => {}
        }
    }
    state
}

/// Whether older commits could change what the preview says.
pub fn wants_history(base: &Commit, head: &Fleet) -> bool {
    let members = head.members.iter().chain(base.fleet.iter().flat_map(|fleet| &fleet.members));
    members.into_iter().any(|member| !is_untouched(member.name(), base, head))
}
