//! The operations on a hosted cluster, which are all about its workers.

use crate::backend::capi::{self, DEPLOYMENT};
use crate::backend::{Request, StepOutcome, Task, Unsupported, destroy};
use crate::model::LiveObject;
use crate::model::operation::{Action, Step};
use crate::model::record::Owned;
use crate::model::run::StepRun;
use crate::model::spec::Spec;

pub fn accept(step: &Step, spec: &Spec) -> Result<Vec<String>, Unsupported> {
    match (step.action, step.with.pool.as_deref()) {
        (Action::ReplaceMachines, None) => Ok(Vec::new()),
        (Action::ReplaceMachines, Some("controlPlane")) => {
            Unsupported::because("a hosted control plane has no machines", "name a pool")
        }
        (Action::ReplaceMachines | Action::RemoveNode | Action::Destroy, _) => capi::operate::accept(step, spec),
        (action, _) => Unsupported::because(
            format!("the kamaji back end cannot do `{action}`"),
            "it has `replace-machines`, `remove-node` and `destroy`",
        ),
    }
}

pub fn drive(task: &Task<'_>, run: &mut StepRun) -> StepOutcome {
    match task.step.action {
        Action::Destroy => remove_pools(task, run).unwrap_or_else(|| destroy::destroy(task)),
        _ => capi::operate::drive(task, run),
    }
}

/// Workers are drained through their control plane, so it stays for as long as any pool does.
fn remove_pools(task: &Task<'_>, run: &StepRun) -> Option<StepOutcome> {
    let kinds = [DEPLOYMENT, "Machine"].map(|kind| capi::core_kind(task.release, kind));
    if let Some(unseen) = kinds.iter().find(|kind| !task.live.is_listed(kind)) {
        return Some(task.cannot_see(unseen, run));
    }
    let [pools, machines] = kinds.each_ref().map(|kind| {
        let all = task.live.in_namespace(kind, &task.release.facts.namespace);
        all.filter(|object| object["spec"]["clusterName"] == task.spec.name).collect::<Vec<_>>()
    });
    let is_ours = |pool: &&&LiveObject| {
        task.record.owned(&pool.id()).is_some_and(|owned| owned.uid.as_deref() == Some(pool.uid()))
    };
    if let Some(foreign) = pools.iter().find(|pool| !is_ours(pool) && !pool.is_terminating()) {
        return Some(StepOutcome::Blocked(format!(
            "{} is not varve's, and the control plane stays while it does",
            foreign.id()
        )));
    }
    let recorded = task.record.owned.iter().filter(|owned| owned.id.kind == DEPLOYMENT && owned.uid.is_some()).count();
    let staying: Vec<_> = pools.iter().filter(|pool| !pool.is_terminating()).collect();
    match staying.first() {
        Some(next) if staying.len() == recorded => Some(StepOutcome::Start(Request::Delete(Owned::of(next)))),
        Some(next) => Some(StepOutcome::Continue(Request::Delete(Owned::of(next)))),
        None => pools
            .iter()
            .chain(&machines)
            .next()
            .map(|going| StepOutcome::Working(format!("{} is being deleted", going.id()))),
    }
}
