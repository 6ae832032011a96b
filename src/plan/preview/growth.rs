//! More replicas do not wait at the gates. So a change that does wait also replaces the machines added meanwhile.

use crate::backend;
use crate::model::{Effect, Impact, Release};

/// `effects`, as they are once `old` has grown to the sizes of `new`.
pub fn after_early_growth(effects: &[Effect], old: &Release, new: &Release) -> Vec<Effect> {
    let backend = backend::of(old.facts.backend);
    let grown = backend.scaled_up(old, new);
    let has_grown = |effect: &Effect| grown.facts.groups.get(&effect.scope) != old.facts.groups.get(&effect.scope);
    let mut effects = effects.to_vec();
    if grown.facts == old.facts {
        return effects;
    }
    for later in backend.effects(&grown, new).into_iter().filter(has_grown) {
        match effects.iter_mut().find(|effect| effect.scope == later.scope && effect.impact == later.impact) {
            Some(effect) => effect.machines = later.machines,
            // It had no machine before.
            None if later.impact == Impact::Replace => effects.push(later),
            None => {}
        }
    }
    effects
}
