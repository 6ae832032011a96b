//! A rollout as stages whose length can be reckoned.

use crate::model::operation::{Action, Step};
use crate::model::work::{Leg, Part, Stage};
use crate::model::{Effect, Facts, Impact, Scope};
use crate::plan::route;

/// Machines restart one after the other. An autoscaled pool is taken to be at its largest.
fn turns<'a>(effects: impl IntoIterator<Item = &'a Effect>, facts: &Facts) -> u32 {
    let size = |effect: &Effect| Some(facts.groups.get(&effect.scope)?.size?.largest());
    let restarting = effects.into_iter().filter(|effect| matches!(effect.impact, Impact::Replace | Impact::Reboot));
    restarting.map(|effect| effect.machines.or_else(|| size(effect)).unwrap_or(1)).sum::<u32>().max(1)
}

/// `facts` are of the release that it leads to. A backup is taken to need no time.
pub fn of(effects: &[Effect], groups: &[Scope], steps: &[Step], facts: &Facts) -> Leg {
    let mut stages = Vec::new();
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.action == Action::Upgrade) {
        let turns = if step.impact().is_disruptive() { turns(effects, facts) } else { 1 };
        stages.push(Stage { part: Part::Step(index), impact: step.impact(), turns });
    }
    for scope in groups {
        let own = || effects.iter().filter(|effect| effect.scope == *scope && effect.impact != Impact::Remove);
        // A stage of the whole cluster has its effects on the groups. Any other without one has nothing to do.
        if let Some(impact) =
            own().map(|effect| effect.impact).max().or((*scope == Scope::Cluster).then_some(Impact::InPlace))
        {
            stages.push(Stage { part: Part::Group(scope.clone()), impact, turns: turns(own(), facts) });
        }
    }
    let impact = Effect::total(effects).0;
    if stages.is_empty() && impact > Impact::None {
        stages.push(Stage { part: Part::Rest, impact, turns: turns(effects, facts) });
    } else if effects.iter().any(|effect| effect.impact == Impact::Remove && !groups.contains(&effect.scope))
        && !groups.is_empty()
    {
        stages.push(Stage { part: Part::Rest, impact, turns: 1 });
    }
    stages
}

/// Without those that touch no machine.
pub fn of_route(legs: &[route::Leg], facts: &Facts) -> Vec<Leg> {
    let all = legs.iter().map(|leg| of(&leg.effects, &leg.stages, &leg.steps, facts));
    all.filter(|stages| !stages.is_empty()).collect()
}
