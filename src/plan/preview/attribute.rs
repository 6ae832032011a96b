//! Which of the edits that reach a cluster change it, and which lose to something else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::edits::Edit;
use crate::backend::Rendered;
use crate::diagnostic::Span;
use crate::inventory::provenance::{Origin, Winner, places};
use crate::model::{Cause, Effect};
use crate::plan::assess::cause::{effective_values, may_cause};
use crate::yaml::{Node, Path};

#[derive(Clone, Debug)]
pub struct Held {
    pub cause: Arc<Cause>,
    pub by: Winner,
}

fn stands_in(node: &Option<Node>, is_there: impl Fn(&Span) -> bool) -> bool {
    node.as_ref().is_some_and(|node| places(node).into_iter().any(is_there))
}

/// A cause, and the effects that it has a part in.
type Blamed = (Arc<Cause>, Vec<Effect>);

/// `effects` is absent if the cluster does not change.
pub fn attribute(
    edits: &[Arc<Edit>],
    old: &Rendered,
    new: &Rendered,
    effects: Option<&Vec<Effect>>,
) -> (Vec<Blamed>, Vec<Held>) {
    if edits.is_empty() {
        return Default::default();
    }
    let (old_values, new_values) = (effective_values(old), effective_values(new));
    let feeds =
        effects.map_or_else(|| vec![Vec::new(); edits.len()], |_| settings_fed(edits, &old_values, &new_values));
    let blame = |paths: &[&Path]| {
        // A template may make anything of a setting, so an effect that nothing explains is everyone's.
        let is_unexplained = |effect: &Effect| !feeds.iter().flatten().any(|path| may_cause(path, effect));
        let is_its = |effect: &&Effect| paths.iter().any(|path| may_cause(path, effect)) || is_unexplained(effect);
        effects.into_iter().flatten().filter(is_its).cloned().collect()
    };
    let causes = edits.iter().zip(&feeds).filter(|(_, paths)| !paths.is_empty());
    let causes = causes.map(|(edit, paths)| (edit.cause.clone(), blame(paths)));
    let others = edits.iter().zip(&feeds).filter(|(_, paths)| paths.is_empty());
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

/// For each edit, the changed settings that it goes into. The empty path stands for any.
fn settings_fed<'a>(edits: &[Arc<Edit>], old: &'a [Origin<'_>], new: &'a [Origin<'_>]) -> Vec<Vec<&'a Path>> {
    static ANY: Path = Path(Vec::new());
    let mut feeds = vec![Vec::new(); edits.len()];
    let mut pairs = BTreeMap::<&Path, [Option<&Origin<'_>>; 2]>::new();
    for (side, values) in [old, new].into_iter().enumerate() {
        for value in values {
            pairs.entry(&value.path).or_default()[side] = Some(value);
        }
    }
    // Says whether any edit feeds the setting.
    let mut mark = |path: &'a Path, feeds_it: &dyn Fn(&Edit) -> bool| {
        let mut is_fed = false;
        for (_, paths) in edits.iter().zip(&mut feeds).filter(|(edit, _)| feeds_it(edit)) {
            paths.push(path);
            is_fed = true;
        }
        is_fed
    };
    let mut explained = mark(&ANY, &|edit| edit.old.is_none() && edit.new.is_none());
    for (path, [before, after]) in pairs {
        if before.zip(after).is_some_and(|(before, after)| before.node.alike(after.node, &|a, b| a == b)) {
            continue;
        }
        let [was_from, is_from] = [before, after].map(|value| value.map_or_else(BTreeSet::new, Origin::sources));
        let gave_old = |edit: &Edit| stands_in(&edit.old, |place| was_from.contains(place));
        explained |= mark(path, &|edit| {
            stands_in(&edit.new, |place| is_from.contains(place)) || (edit.new.is_none() && gave_old(edit))
        }) || mark(path, &gave_old)
            || mark(path, &|edit| edit.is_structural);
    }
    // A template may read any variable, and moving a patch to another scope changes only the order.
    if !explained {
        mark(&ANY, &|_| true);
    }
    feeds
}
