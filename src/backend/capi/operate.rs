//! The operations that Cluster API can do. Every act is safe to repeat: it names a UID, or a recorded time.

use jiff::Timestamp;
use serde_json::json;

use super::status::{control_plane_is_done, deployment_is_done};
use super::{CONTROL_PLANE, DEPLOYMENT, OLD_CORE_API, core_kind};
use crate::backend::{self, Act, Move, Objection, Task};
use crate::model::metal::Host;
use crate::model::operation::{Action, Step};
use crate::model::record::Owned;
use crate::model::run::{Phase, StepRun};
use crate::model::spec::{Role, Spec};
use crate::model::{Live, LiveObject, POOL_LABEL, Release, Scope};

const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

pub fn accept(step: &Step, spec: &Spec) -> Result<Vec<String>, Objection> {
    let control_planes = spec.control_plane.as_ref().and_then(|control_plane| control_plane.replicas);
    match (step.action, step.with.pool.as_deref()) {
        (Action::RemoveNode, _) if step.with.wipe_disks.is_some() => {
            Objection::because("on capi, the provider decides what happens to disks", "leave out `wipeDisks`")
        }
        (Action::ReplaceMachines, None | Some("controlPlane")) if control_planes < Some(3) => Objection::because(
            "a control plane of fewer than three machines cannot lose one",
            "name a `pool`, or raise `controlPlane.replicas` first",
        ),
        (Action::ReplaceMachines, Some(pool))
            if pool != "controlPlane" && spec.pools.get(pool).is_none_or(|it| it.remove) =>
        {
            Objection::because(format!("there is no pool `{pool}`"), "select only clusters that have it")
        }
        (Action::RemoveNode | Action::ReplaceMachines | Action::Destroy, _) => Ok(step.with.named_nodes()),
        (action, _) => Objection::because(
            format!("the capi back end cannot do `{action}`"),
            "its machines are replaced, not reconfigured; see `replace-machines`",
        ),
    }
}

pub fn drive(task: &Task<'_>, run: &mut StepRun) -> Move {
    let machine = core_kind(task.release, "Machine");
    if task.step.action == Action::Destroy {
        return backend::destroy::destroy(task);
    } else if !task.live.is_listed(&machine) {
        return task.cannot_see(&machine, run);
    }
    let all = task.live.in_namespace(&machine, &task.release.facts.namespace);
    let machines: Vec<&LiveObject> = all.filter(|machine| machine["spec"]["clusterName"] == task.spec.name).collect();
    match task.step.action {
        Action::RemoveNode => remove_node(task, run, &machines),
        _ => replace_machines(task, run, &machines),
    }
}

pub fn hosts(spec: &Spec, release: &Release, live: &Live) -> Vec<Host> {
    let machines = live
        .in_namespace(&core_kind(release, "Machine"), &release.facts.namespace)
        .filter(|it| it["spec"]["clusterName"] == spec.name && !it.is_terminating());
    let host = |machine: &LiveObject| {
        let addresses = machine["status"]["addresses"].as_array()?;
        let address =
            ["InternalIP", "ExternalIP"].iter().find_map(|kind| addresses.iter().find(|it| it["type"] == *kind))?;
        let deployment = release.all_objects().find(|it| {
            it.id().kind == DEPLOYMENT && machine.label("cluster.x-k8s.io/deployment-name") == Some(&it.id().name)
        });
        Some(Host {
            name: machine["status"]["nodeRef"]["name"].as_str().map_or_else(|| machine.id().name, str::to_owned),
            address: address["address"].as_str()?.into(),
            role: if machine.label(CONTROL_PLANE_LABEL).is_some() { Role::ControlPlane } else { Role::Worker },
            pool: deployment.and_then(|it| it.label(POOL_LABEL)).map(str::to_owned),
            uuid: None,
        })
    };
    machines.filter_map(host).collect()
}

/// Whether etcd keeps its quorum without this machine.
fn can_lose(machine: &LiveObject, machines: &[&LiveObject]) -> bool {
    let members = || machines.iter().filter(|member| member.label(CONTROL_PLANE_LABEL).is_some());
    let is_sound =
        |it: &&&LiveObject| it.uid() != machine.uid() && !it.is_terminating() && it.condition_is("Ready", "True");
    machine.label(CONTROL_PLANE_LABEL).is_none() || members().filter(is_sound).count() > members().count() / 2
}

fn remove_node(task: &Task<'_>, run: &mut StepRun, machines: &[&LiveObject]) -> Move {
    let name = task.step.with.node.as_deref().unwrap_or_default();
    let is_it = |machine: &&&LiveObject| match run.notes.get("machine") {
        Some(uid) => machine.uid() == uid,
        None => machine.id().name == name || machine["status"]["nodeRef"]["name"] == name,
    };
    match machines.iter().find(is_it) {
        None if run.notes.is_empty() => Move::Failed(format!("the cluster has no Machine or node `{name}`")),
        None => Move::Done(format!("the Machine of {name} is gone")),
        Some(machine) => {
            run.notes.insert("machine".into(), machine.uid().into());
            match () {
                () if machine.is_terminating() => Move::Settling(format!("{} is being deleted", machine.id())),
                () if can_lose(machine, machines) => Move::Start(Act::Delete(Owned::of(machine))),
                () => Move::Failed(format!("without {name}, etcd would not have a healthy majority")),
            }
        }
    }
}

fn replace_machines(task: &Task<'_>, run: &mut StepRun, machines: &[&LiveObject]) -> Move {
    let since = run.started.unwrap_or(task.now);
    let created = |machine: &LiveObject| machine["metadata"]["creationTimestamp"].as_str()?.parse::<Timestamp>().ok();
    let is_asked = |scope: Scope| match task.step.with.pool.as_deref() {
        Some("controlPlane") => scope == Scope::ControlPlane,
        pool => pool.is_none_or(|pool| scope == Scope::Pool(pool.into())),
    };
    let mut holders = task.release.objects.iter().filter(|object| is_asked(object.scope())).collect::<Vec<_>>();
    holders.retain(|object| matches!(object.id().kind.as_str(), CONTROL_PLANE | DEPLOYMENT));
    if holders.is_empty() {
        return Move::Failed("no such pool has been released".into());
    }
    for object in holders {
        let id = object.id();
        let Some(holder) = task.live.find(object) else { return Move::Failed(format!("{id} does not exist")) };
        let is_its = |machine: &LiveObject| match id.kind.as_str() {
            CONTROL_PLANE => machine.label(CONTROL_PLANE_LABEL).is_some(),
            _ => machine.label("cluster.x-k8s.io/deployment-name") == Some(&id.name),
        };
        let old: Vec<&&LiveObject> = machines.iter().filter(|it| is_its(it) && created(it) < Some(since)).collect();
        let is_done = if id.kind == CONTROL_PLANE { control_plane_is_done } else { deployment_is_done };
        let is_steady = holder.is_observed() && is_done(holder) && !old.iter().any(|it| it.is_terminating());
        let asked = holder["spec"]["rollout"]["after"].as_str().or(holder["spec"]["rolloutAfter"].as_str());
        let asked = asked.and_then(|text| text.parse::<Timestamp>().ok());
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
                return Move::Start(Act::Merge(patch));
            }
            // The Talos control-plane provider has no rollout to ask for, but replaces a machine that is deleted.
            Some(next)
                if id.kind == CONTROL_PLANE
                    && is_steady
                    && holder["spec"]["replicas"] == members
                    && can_lose(next, machines) =>
            {
                return Move::Start(Act::Delete(Owned::of(next)));
            }
            None if is_steady => {}
            _ if run.state == Phase::Pending => {
                return Move::Blocked(format!("{id} is not healthy enough to lose a machine"));
            }
            _ => return Move::Settling(format!("{id} has {} old machines left, and is not yet healthy", old.len())),
        }
    }
    Move::Done("every machine is new".into())
}
