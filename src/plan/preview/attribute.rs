//! Which of the edits that reach a cluster change it, and which lose to something else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::edits::Edit;
use crate::backend::Rendered;
use crate::diagnostic::Span;
use crate::inventory::provenance::{Origin, Winner, places};
use crate::model::Cause;
use crate::plan::cause::effective_values;
use crate::yaml::{Node, Path};

#[derive(Clone, Debug)]
pub struct Held {
    pub cause: Arc<Cause>,
    pub by: Winner,
}

fn stands_in(node: &Option<Node>, is_there: impl Fn(&Span) -> bool) -> bool {
    node.as_ref().is_some_and(|node| places(node).into_iter().any(is_there))
}

pub fn attribute(
    edits: &[Arc<Edit>],
    old: &Rendered,
    new: &Rendered,
    is_changed: bool,
) -> (Vec<Arc<Cause>>, Vec<Held>) {
    if edits.is_empty() {
        return Default::default();
    }
    let (old_values, new_values) = (effective_values(old), effective_values(new));
    let mut is_cause = vec![false; edits.len()];
    if is_changed {
        mark_causes(edits, &old_values, &new_values, &mut is_cause);
    }
    let causes = edits.iter().zip(&is_cause).filter(|(_, is_cause)| **is_cause).map(|(edit, _)| edit.cause.clone());
    let others = edits.iter().zip(&is_cause).filter(|(_, is_cause)| !**is_cause);
    let held = others.filter_map(|(edit, _)| {
        // A deleted line can only be looked for in the base.
        let (node, values) = if edit.new.is_some() { (&edit.new, &new_values) } else { (&edit.old, &old_values) };
        let own = places(node.as_ref()?);
        let by = values.iter().flat_map(Origin::beaten).find(|(loser, _)| own.contains(loser))?.1;
        let is_in_use = values.iter().any(|value| !value.sources().is_disjoint(&own));
        (!is_in_use).then(|| Held { cause: edit.cause.clone(), by })
    });
    (causes.collect(), held.collect())
}

fn mark_causes(edits: &[Arc<Edit>], old: &[Origin<'_>], new: &[Origin<'_>], is_cause: &mut [bool]) {
    let mut pairs = BTreeMap::<&Path, [Option<&Origin<'_>>; 2]>::new();
    for (side, values) in [old, new].into_iter().enumerate() {
        values.iter().for_each(|value| pairs.entry(&value.path).or_default()[side] = Some(value));
    }
    let mut mark = |is_it: &dyn Fn(&Edit) -> bool| {
        edits.iter().zip(&mut *is_cause).filter(|(edit, _)| is_it(edit)).map(|(_, is_cause)| *is_cause = true).count()
            > 0
    };
    let mut explained = mark(&|edit| edit.old.is_none() && edit.new.is_none());
    for [before, after] in pairs.into_values() {
        if before.zip(after).is_some_and(|(before, after)| before.node.alike(after.node, &|a, b| a == b)) {
            continue;
        }
        let [was_from, is_from] = [before, after].map(|value| value.map_or_else(BTreeSet::new, Origin::sources));
        let gave_old = |edit: &Edit| stands_in(&edit.old, |place| was_from.contains(place));
        explained |= mark(&|edit| {
            stands_in(&edit.new, |place| is_from.contains(place)) || (edit.new.is_none() && gave_old(edit))
        }) || mark(&gave_old)
            || mark(&|edit| edit.is_structural);
    }
    // A template may read any variable, and moving a patch to another scope changes only the order.
    if !explained {
        mark(&|_| true);
    }
}
