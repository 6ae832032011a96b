//! Which gates a change has to pass. One that comes with a loosening of its own gates passes the old ones once.

use std::borrow::Cow;

use serde::Deserialize;

use crate::backend::Rendered;
use crate::model::Attributes;
use crate::model::maintenance::Maintenance;
use crate::model::record::ClusterRecord;
use crate::model::rollout::{Gates, Policy, Rollout, Wave};
use crate::yaml::Node;

/// As git has them.
pub fn of(rendered: &Rendered, wave: &Wave) -> Gates {
    Gates {
        wave: wave.name.clone(),
        approval: wave.approval,
        maintenance: rendered.cluster.tree.get("maintenance").map(Node::to_json),
        release: rendered.release.digest(),
        are_former: false,
    }
}

/// The gates for a change that takes a cluster from `old` ones to `new` ones. A commit that changes only the gates
/// does lift them.
pub fn across(old: Gates, new: Gates) -> Gates {
    let are_same = (&old.wave, old.approval, &old.maintenance) == (&new.wave, new.approval, &new.maintenance);
    if are_same || (old.release == new.release && !old.are_former) { new } else { Gates { are_former: true, ..old } }
}

/// Former gates stay until the change that they came with has finished, or has left git.
pub fn in_force(record: &ClusterRecord, rendered: &Rendered, wave: &Wave, has_gated_change: bool) -> Gates {
    let new = of(rendered, wave);
    let is_rolling = record.rollout.as_ref().is_some_and(Rollout::is_in_flight);
    match &record.gates {
        Some(old) if has_gated_change || (old.are_former && is_rolling) => across(old.clone(), new),
        _ => new,
    }
}

/// The cluster's wave and its place in the order: the former one, if that came later.
pub fn wave_under<'a>(gates: Option<&Gates>, policy: &'a Policy, attributes: &Attributes) -> (usize, &'a Wave) {
    let current = policy.wave_of(attributes);
    let former = gates.filter(|gates| gates.are_former).and_then(|gates| policy.wave_named(&gates.wave));
    former.filter(|(rank, _)| *rank > current.0).unwrap_or(current)
}

pub fn need_approval(gates: Option<&Gates>, wave: &Wave) -> bool {
    wave.approval || gates.is_some_and(|gates| gates.approval)
}

/// Former windows take the place of the new ones, which they may never overlap. The freezes of both hold.
pub fn maintenance_under<'a>(gates: Option<&Gates>, rendered: &'a Rendered) -> Cow<'a, Maintenance> {
    let current = &rendered.cluster.spec.maintenance;
    let former = gates.filter(|gates| gates.are_former).and_then(|gates| gates.maintenance.as_ref());
    // It was valid when it was stored.
    let Some(Ok(mut both)) = former.map(Maintenance::deserialize) else { return Cow::Borrowed(current) };
    if both.windows.is_empty() {
        both.windows = current.windows.clone();
    }
    for (name, freeze) in &current.freezes {
        let known = both.freezes.entry(name.clone()).or_insert(freeze.clone());
        known.from.0 = known.from.0.min(freeze.from.0);
        known.until.0 = known.until.0.max(freeze.until.0);
    }
    Cow::Owned(both)
}
