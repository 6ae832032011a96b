//! The operations that Cluster API can do. Every request is safe to repeat: it names a UID, or a recorded time.

use serde_json::json;

use super::health::{control_plane_is_steady, etcd_error, pool_is_steady};
use super::machines::{self, CONTROL_PLANE_LABEL, DEPLOYMENT_LABEL};
use super::{CONTROL_PLANE, DEPLOYMENT, OLD_CORE_API, core_kind};
use crate::backend::{self, Request, StepOutcome, Task, Unsupported};
use crate::model::metal::Host;
use crate::model::operation::{Action, Step};
use crate::model::record::Owned;
use crate::model::run::{Phase, StepRun};
use crate::model::spec::{Role, Spec};
use crate::model::{Live, LiveObject, POOL_LABEL, Release, Scope, time_in};

pub fn accept(step: &Step, spec: &Spec) -> Result<Vec<String>, Unsupported> {
    let control_planes = spec.control_plane.as_ref().and_then(|control_plane| control_plane.replicas);
    match (step.action, step.with.pool.as_deref()) {
        (Action::RemoveNode, _) if step.with.wipe_disks.is_some() => {
            Unsupported::because("on capi, the provider decides what happens to disks", "leave out `wipeDisks`")
        }
        (Action::ReplaceMachines, None | Some("controlPlane")) if control_planes < Some(3) => Unsupported::because(
            "a control plane of fewer than three machines cannot lose one",
            "name a `pool`, or raise `controlPlane.replicas` first",
        ),
        (Action::ReplaceMachines, Some(pool))
            if pool != "controlPlane" && spec.pools.get(pool).is_none_or(|pool| pool.remove) =>
        {
            Unsupported::because(format!("there is no pool `{pool}`"), "select only clusters that have it")
        }
        (Action::RemoveNode | Action::ReplaceMachines | Action::Destroy, _) => Ok(step.with.named_nodes()),
        (action, _) => Unsupported::because(
            format!("the capi back end cannot do `{action}`"),
            "its machines are replaced, not reconfigured; see `replace-machines`",
        ),
    }
}

pub fn drive(task: &Task<'_>, run: &mut StepRun) -> StepOutcome {
    let machine = core_kind(task.release, "Machine");
    if task.step.action == Action::Destroy {
        return backend::destroy::destroy(task);
    } else if !task.live.is_listed(&machine) {
        return task.cannot_see(&machine, run);
    }
    let machines = machines::of_cluster(task.release, task.live, "Machine", &task.spec.name);
    match task.step.action {
        Action::RemoveNode => remove_node(task, run, &machines),
        _ => replace_machines(task, run, &machines),
    }
}

pub fn hosts(spec: &Spec, release: &Release, live: &Live) -> Vec<Host> {
    let machines = machines::of_cluster(release, live, "Machine", &spec.name);
    let host = |machine: &LiveObject| {
        let addresses = machine["status"]["addresses"].as_array()?;
        let address = ["InternalIP", "ExternalIP"]
            .iter()
            .find_map(|kind| addresses.iter().find(|address| address["type"] == *kind))?;
        let deployment = release
            .all_objects()
            .find(|pool| pool.id().kind == DEPLOYMENT && machine.label(DEPLOYMENT_LABEL) == Some(&pool.id().name));
        let node_name = machine["status"]["nodeRef"]["name"].as_str().map(str::to_owned);
        let mut host = Host::new(
            node_name.clone().unwrap_or_else(|| machine.id().name),
            address["address"].as_str()?.into(),
            if machine.label(CONTROL_PLANE_LABEL).is_some() { Role::ControlPlane } else { Role::Worker },
            deployment.and_then(|deployment| deployment.label(POOL_LABEL)).map(str::to_owned),
        );
        host.identity.node_name = node_name;
        Some(host)
    };
    machines.into_iter().filter(|machine| !machine.is_terminating()).filter_map(host).collect()
}

/// Whether etcd keeps its quorum without this machine.
fn can_lose(machine: &LiveObject, machines: &[&LiveObject]) -> bool {
    let members = || machines.iter().filter(|member| member.label(CONTROL_PLANE_LABEL).is_some());
    let is_sound =
        |member: &&&LiveObject| member.uid() != machine.uid() && !member.is_terminating() && machines::is_ready(member);
    machine.label(CONTROL_PLANE_LABEL).is_none() || members().filter(is_sound).count() > members().count() / 2
}

fn remove_node(task: &Task<'_>, run: &mut StepRun, machines: &[&LiveObject]) -> StepOutcome {
    let name = task.step.with.node.as_deref().unwrap_or_default();
    let is_it = |machine: &&&LiveObject| match run.notes.get("machine") {
        Some(uid) => machine.uid() == uid,
        None => machine.id().name == name || machine["status"]["nodeRef"]["name"] == name,
    };
    match machines.iter().find(is_it) {
        None if run.notes.is_empty() => StepOutcome::Failed(format!("the cluster has no Machine or node `{name}`")),
        None => StepOutcome::Done(format!("the Machine of {name} is gone")),
        Some(machine) => {
            run.notes.insert("machine".into(), machine.uid().into());
            if machine.is_terminating() {
                StepOutcome::Settling(format!("{} is being deleted", machine.id()))
            } else if !can_lose(machine, machines) {
                StepOutcome::Failed(format!("without {name}, etcd would not have a healthy majority"))
            } else if may_be_needed_by_etcd(task, machine) {
                StepOutcome::Blocked(format!(
                    "etcd or another service of the control plane is unhealthy, and may need {name}; \
                     if `talosctl etcd status` shows that this is the broken member, delete {} by hand",
                    machine.id()
                ))
            } else {
                StepOutcome::Start(Request::Delete(Owned::of(machine)))
            }
        }
    }
}

/// Ready Nodes do not show which members etcd has. A machine that is not ready is most likely the cause itself.
fn may_be_needed_by_etcd(task: &Task<'_>, machine: &LiveObject) -> bool {
    let control_planes = task.release.objects.iter().filter(|object| object.id().kind == CONTROL_PLANE);
    let is_unhealthy =
        control_planes.filter_map(|object| task.live.find(object)).any(|found| etcd_error(found).is_some());
    is_unhealthy && machine.label(CONTROL_PLANE_LABEL).is_some() && machines::is_ready(machine)
}

fn replace_machines(task: &Task<'_>, run: &mut StepRun, machines: &[&LiveObject]) -> StepOutcome {
    let since = run.started.unwrap_or(task.now);
    let created = |machine: &LiveObject| time_in(&machine["metadata"]["creationTimestamp"]);
    let is_asked = |scope: Scope| match task.step.with.pool.as_deref() {
        Some("controlPlane") => scope == Scope::ControlPlane,
        pool => pool.is_none_or(|pool| scope == Scope::Pool(pool.into())),
    };
    let mut holders = task.release.objects.iter().filter(|object| is_asked(object.scope())).collect::<Vec<_>>();
    holders.retain(|object| matches!(object.id().kind.as_str(), CONTROL_PLANE | DEPLOYMENT));
    if holders.is_empty() {
        return StepOutcome::Failed("no such pool has been released".into());
    }
    for object in holders {
        let id = object.id();
        let Some(holder) = task.live.find(object) else { return StepOutcome::Failed(format!("{id} does not exist")) };
        let is_its = |machine: &LiveObject| match id.kind.as_str() {
            CONTROL_PLANE => machine.label(CONTROL_PLANE_LABEL).is_some(),
            _ => machine.label(DEPLOYMENT_LABEL) == Some(&id.name),
        };
        let old: Vec<&&LiveObject> =
            machines.iter().filter(|machine| is_its(machine) && created(machine) < Some(since)).collect();
        let is_done = if id.kind == CONTROL_PLANE { control_plane_is_steady } else { pool_is_steady };
        let is_steady = is_done(holder) && !old.iter().any(|machine| machine.is_terminating());
        let asked = time_in(&holder["spec"]["rollout"]["after"]).or(time_in(&holder["spec"]["rolloutAfter"]));
        let members = machines.iter().filter(|machine| is_its(machine)).count() as u64;
        match old.first() {
            _ if id.kind == DEPLOYMENT && asked < Some(since) => {
                let metadata = json!({"name": id.name, "namespace": id.namespace, "uid": holder.uid()});
                let version = &holder["apiVersion"];
                let spec = if version == OLD_CORE_API {
                    json!({"rolloutAfter": since})
                } else {
                    json!({"rollout": {"after": since}})
                };
                let patch = json!({"apiVersion": version, "kind": DEPLOYMENT, "metadata": metadata, "spec": spec});
                return StepOutcome::Start(Request::Merge(patch));
            }
            // The Talos control-plane provider has no rollout to ask for, but replaces a machine that is deleted.
            Some(next)
                if id.kind == CONTROL_PLANE
                    && is_steady
                    && holder["spec"]["replicas"] == members
                    && can_lose(next, machines) =>
            {
                return StepOutcome::Start(Request::Delete(Owned::of(next)));
            }
            None if is_steady => {}
            _ if run.state == Phase::Pending => {
                return StepOutcome::Blocked(format!("{id} is not healthy enough to lose a machine"));
            }
            _ => {
                return StepOutcome::Settling(format!(
                    "{id} has {} old machines left, and is not yet healthy",
                    old.len()
                ));
            }
        }
    }
    StepOutcome::Done("every machine is new".into())
}
