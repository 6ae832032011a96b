//! A spec to a `KubernetesCluster`.

use serde_json::{Value as Json, json};

use crate::backend::job::Job;
use crate::diagnostic::Diagnostic;
use crate::inventory::Completeness;
use crate::model::spec::{Pool, Spec};
use crate::model::{Scope, digest};
use crate::template::Template;

/// The `data` block, with nulls for what nothing gives. Format 1 fixes how the UID is made.
pub fn data(spec: &Spec) -> Json {
    let own = spec.viti.clone().unwrap_or_default();
    let or_layer = |value: Option<String>, layer: &str| value.or_else(|| spec.layers.0.get(layer).cloned());
    let hex = digest(&(&spec.namespace, &spec.name), 30);
    let uid = format!("{}-{}-8{}-a{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..]);
    json!({
        "provider": "talos",
        "clusterId": own.cluster_id.as_ref().unwrap_or(&spec.name),
        "clusterUid": own.cluster_uid.unwrap_or(uid),
        "networkNamespaceName": own.network_namespace_name,
        "datacenter": or_layer(own.datacenter, "site"),
        "environment": or_layer(own.environment, "environment"),
        "project": or_layer(own.project, "customer"),
        "workspace": own.workspace.as_ref().unwrap_or(&spec.namespace),
        "region": or_layer(own.region, "region"),
        "zone": or_layer(own.zone, "zone"),
        "workorder": own.workorder,
    })
}

pub fn render(job: &mut Job<'_>) -> Option<()> {
    let (spec, at) = (job.spec(), job.at(&Scope::Cluster, &["viti"]));
    let (data, before) = (data(spec), job.diagnostics.len());
    let absent = data.as_object()?.iter().filter(|(_, value)| value.is_null()).map(|(key, _)| format!("`viti.{key}`"));
    if let absent @ [_, ..] = &absent.collect::<Vec<_>>()[..] {
        let error = Diagnostic::error(at, format!("the viti back end needs {}", absent.join(", ")));
        job.diagnostics.push(error.help("set each in one of the cluster's layers"));
    }
    let replicas = spec.control_plane.as_ref().and_then(|control_plane| control_plane.replicas);
    if replicas.is_none_or(|replicas| replicas.is_multiple_of(2)) {
        let at = job.at(&Scope::Cluster, &["controlPlane", "replicas"]);
        job.diagnostics.push(Diagnostic::error(at, "Viti needs an odd number of `controlPlane.replicas`"));
    }
    if spec.live_pools().all(|(_, pool)| pool.replicas == Some(0)) {
        let at = job.at(&Scope::Cluster, &["pools"]);
        job.diagnostics.push(Diagnostic::error(at, "Viti needs at least one worker, in one of the `pools`"));
    }
    let template = job.template("viti", at)?;
    let infrastructure = job.inputs(&Scope::ControlPlane, &template, Completeness::Whole);
    let pools: Vec<Option<Json>> =
        spec.live_pools().map(|(name, pool)| pool_context(job, &template, name, pool)).collect();
    (job.diagnostics.len() == before).then_some(())?;
    let mut context = json!({
        "data": data,
        "talos": {"version": spec.talos.version},
        "controlPlane": {"replicas": replicas, "infrastructure": infrastructure},
        "pools": pools,
    });
    job.expand(&template, "cluster.yaml.j2", &Scope::Cluster, &mut context).map(drop)
}

fn pool_context(job: &mut Job<'_>, template: &Template, name: &str, pool: &Pool) -> Option<Json> {
    let scope = Scope::Pool(name.into());
    if pool.autoscale.is_some() || pool.replicas.is_none() {
        let error = Diagnostic::error(
            job.cluster.scope(&scope).nearest(&["autoscale"]).at(),
            format!("on Viti, pool `{name}` needs `replicas`"),
        );
        return job.fail(error.help("its operator ignores autoscaling; drop an inherited one with `autoscale: null`"));
    }
    let taints =
        pool.taints.iter().map(|(key, taint)| json!({"key": key, "value": taint.value, "effect": taint.effect}));
    Some(json!({
        "name": name,
        "replicas": pool.replicas,
        "labels": pool.labels,
        "taints": taints.collect::<Json>(),
        "infrastructure": job.inputs(&scope, template, Completeness::Whole)?,
    }))
}
