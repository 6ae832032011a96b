//! Effects on machines, in words.

use super::text::count;
use crate::model::{Effect, Impact};

/// Counted machines, and groups whose size the inventory does not decide.
fn machines<'a>(effects: impl Iterator<Item = &'a Effect> + Clone) -> String {
    let known: u32 = effects.clone().filter_map(|effect| effect.machines).sum();
    let uncounted = |is_pool: bool| {
        effects
            .clone()
            .filter(|effect| {
                effect.machines.is_none() && matches!(effect.scope, crate::model::Scope::Pool(_)) == is_pool
            })
            .count()
    };
    let parts =
        [(known as usize, "machine"), (uncounted(true), "autoscaled pool"), (uncounted(false), "whole cluster")];
    parts
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, noun)| count(number, noun))
        .collect::<Vec<_>>()
        .join(" and ")
}

/// Such as "2 machines are removed", for each impact that there is, worst first.
pub fn sentences<'a>(effects: impl Iterator<Item = &'a Effect> + Clone) -> Vec<String> {
    let words = [
        (Impact::Remove, "removed"),
        (Impact::Replace, "replaced"),
        (Impact::Reboot, "rebooted"),
        (Impact::InPlace, "changed in place"),
    ];
    let sentence = |(impact, word): (Impact, &str)| {
        let affected = machines(effects.clone().filter(move |effect| effect.impact == impact));
        let verb = if affected.starts_with("1 ") && !affected.contains(" and ") { "is" } else { "are" };
        (!affected.is_empty()).then(|| format!("{affected} {verb} {word}"))
    };
    words.into_iter().filter_map(sentence).collect()
}

/// For a place beside the worst impact: the machines, or if not all of them suffer it, which suffer what.
pub fn affected<'a>(effects: impl Iterator<Item = &'a Effect> + Clone) -> String {
    match &sentences(effects.clone())[..] {
        [_] => machines(effects),
        several => several.join(", "),
    }
}

/// Such as "replace: 5 machines".
pub fn impact(effects: &[Effect]) -> String {
    match (Effect::total(effects).0, affected(effects.iter())) {
        (impact, affected) if affected.is_empty() => impact.to_string(),
        (impact, affected) => format!("{impact}: {affected}"),
    }
}
