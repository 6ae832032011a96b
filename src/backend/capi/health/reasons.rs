//! Controllers' conditions as one line for a person, without what may quote a secret.

use serde_json::Value as Json;

use crate::backend::Health;
use crate::backend::capi::machines::{self, Machines};
use crate::diagnostic::excerpt;
use crate::model::spec::BackendKind;
use crate::model::{LiveObject, Release};

const MAX_CHARACTERS: usize = 600;
const WITHHELD: &str = "its message is not copied here, as it may quote a secret";

/// The conditions whose messages never quote an object's spec.
const ALWAYS_QUOTED: [&str; 8] = [
    "NodeHealthy",
    "NodeReady",
    "HealthCheckSucceeded",
    "Deleting",
    "ScalingUp",
    "WorkersAvailable",
    "EtcdClusterHealthyCondition",
    "ControlPlaneComponentsHealthy",
];

/// The steps by which a Machine comes up, in both API versions.
const MACHINE_STEPS: [&str; 7] = [
    "BootstrapConfigReady",
    "BootstrapReady",
    "InfrastructureReady",
    "NodeReady",
    "NodeHealthy",
    "HealthCheckSucceeded",
    "Ready",
];

pub struct Reasons<'a> {
    release: &'a Release,
}

/// The first of these conditions that an object has, and that is not true.
pub fn first_unmet<'a>(object: &'a LiveObject, names: &[&str]) -> Option<&'a Json> {
    names.iter().filter_map(|name| object.condition(name)).find(|condition| condition["status"] != "True")
}

/// Whether a provider has given up on a step, as opposed to not having got to it yet.
pub fn is_failure(condition: &Json) -> bool {
    let reason = condition["reason"].as_str().unwrap_or_default();
    let is_about_node = matches!(condition["type"].as_str(), Some("NodeReady" | "NodeHealthy"));
    condition["status"] == "False" && !is_about_node && (reason.ends_with("Failed") || condition["severity"] == "Error")
}

pub fn not_observed(object: &LiveObject) -> String {
    format!("{} has not been seen by its controller yet", object.id())
}

/// Conditions list their parts on several lines, each after an asterisk.
fn one_line(message: &str) -> String {
    let words: Vec<&str> = message.split_whitespace().filter(|word| *word != "*").collect();
    excerpt(&words.join(" "), MAX_CHARACTERS)
}

impl<'a> Reasons<'a> {
    pub fn of(release: &'a Release) -> Self {
        Self { release }
    }

    /// A hosted cluster's configs hold its tokens.
    fn may_quote_specs(&self) -> bool {
        self.release.facts.backend != BackendKind::Kamaji && !self.release.has_secrets_in_plain_objects()
    }

    pub fn failure_message(&self, object: &LiveObject) -> Option<String> {
        let message = object["status"]["failureMessage"].as_str()?;
        if self.may_quote_specs() {
            return Some(format!("{}: {}", object.id(), one_line(message)));
        }
        Some(format!("{} has failed; {WITHHELD}", object.id()))
    }

    pub fn condition(&self, object: &LiveObject, condition: &Json) -> String {
        let name = condition["type"].as_str().unwrap_or_default();
        describe(object, condition, ALWAYS_QUOTED.contains(&name) || self.may_quote_specs())
    }

    /// By the first of these conditions that is not true, or else in general words.
    pub fn unready(&self, object: &LiveObject, conditions: &[&str]) -> String {
        match first_unmet(object, conditions) {
            Some(condition) => self.condition(object, condition),
            None => format!("{} is not ready and up to date yet", object.id()),
        }
    }

    /// The worst of the machines that should be running and are not.
    pub fn unready_machine<'m>(&self, machines: impl Iterator<Item = &'m LiveObject>) -> Health {
        let unready = machines.filter(|machine| !machine.is_terminating() && !machines::is_ready(machine));
        unready.map(|machine| self.machine(machine)).fold(Health::Healthy, Health::or_worse)
    }

    fn machine(&self, machine: &LiveObject) -> Health {
        if let Some(why) = self.failure_message(machine) {
            return Health::Failed(why);
        }
        match first_unmet(machine, &MACHINE_STEPS) {
            Some(step) if is_failure(step) => Health::Failed(self.condition(machine, step)),
            Some(step) => Health::Progressing(self.condition(machine, step)),
            None => Health::Progressing(format!("{} has no Node yet", machine.id())),
        }
    }

    /// Its message says what holds a drain up.
    pub fn deletion(&self, machine: &LiveObject) -> String {
        match machine.condition("Deleting").filter(|condition| condition["status"] == "True") {
            Some(condition) => self.condition(machine, condition),
            None => format!("{} is being deleted", machine.id()),
        }
    }
}

pub fn describe(object: &LiveObject, condition: &Json, may_quote: bool) -> String {
    let text = |key: &str| condition[key].as_str().unwrap_or_default();
    let summary = || format!("{}: {} is {} ({})", object.id(), text("type"), text("status"), text("reason"));
    match text("message") {
        "" => summary(),
        message if may_quote => format!("{}: {}", object.id(), one_line(message)),
        _ => format!("{}; {WITHHELD}", summary()),
    }
}

/// What is left of a rollout, and whether it waits for a person.
pub fn outdated(holder: &LiveObject, machines: &Machines<'_>) -> Option<String> {
    let (id, next, count) = (holder.id(), machines.outdated.first()?.id(), machines.outdated.len());
    if !machines::is_replaced_on_delete(holder) {
        return Some(format!("{id} has yet to replace {count} of its machines"));
    }
    let is_last_member = id.kind == super::CONTROL_PLANE && machines.all().count() < 3;
    let advice = if is_last_member {
        "with fewer than three, etcd would not survive that, so change its strategy to RollingUpdate".to_owned()
    } else {
        format!("next, run `kubectl delete machine --namespace {} {}`", next.namespace, next.name)
    };
    Some(format!("{id} has yet to replace {count} of its machines, and does so only when you delete one; {advice}"))
}
