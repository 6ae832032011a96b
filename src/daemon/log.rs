//! The daemon's log: every write, and each cluster's trouble once, so that an idle daemon is silent.

use std::collections::HashMap;

use crate::model::Effect;
use crate::model::record::State;
use crate::plan::Outcome;

#[derive(Default)]
pub struct Log {
    said: HashMap<String, String>,
}

impl Log {
    pub fn outcomes(&mut self, commit: &str, outcomes: &[Outcome]) {
        let mut said = HashMap::new();
        for outcome in outcomes {
            let cluster = outcome.name.as_str();
            if let Some(change) = &outcome.released {
                let (impact, machines) = Effect::total(&change.effects);
                tracing::info!(cluster, commit, %impact, machines, "released");
                change.warnings.iter().for_each(|warning| tracing::warn!(cluster, commit, "{warning}"));
            }
            outcome.writes.iter().for_each(|(action, id)| tracing::info!(cluster, commit, "{action} {id}"));
            // An unmanaged cluster's message does not change when it starts to differ.
            let differences = outcome
                .hold
                .as_ref()
                .zip(outcome.findings.first())
                .map(|(_, first)| format!("{}; {} {} differs", outcome.message, first.object, first.path));
            let trouble = outcome
                .failure
                .as_ref()
                .map(|failure| &failure.message)
                .or(differences.as_ref())
                .or((outcome.state != State::InSync).then_some(&outcome.message));
            match (trouble, self.said.get(cluster)) {
                (Some(now), before) if Some(now) != before => {
                    tracing::warn!(cluster, commit, state = %outcome.state, "{now}")
                }
                (None, Some(_)) => tracing::info!(cluster, commit, "in sync"),
                _ => {}
            }
            said.extend(trouble.map(|message| (outcome.name.clone(), message.clone())));
        }
        self.said = said;
    }
}
