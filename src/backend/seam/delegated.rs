//! `spec.capi`, by which an older Seam has Cluster API make the cluster. It acts on it once, at creation.

use serde_json::{Value as Json, json};

use crate::backend::job::Job;
use crate::backend::{Rendered, root};
use crate::diagnostic::Diagnostic;
use crate::model::spec::{SeamCapi, SeamMode, Spec};
use crate::model::{Release, Scope};

pub fn settings(spec: &Spec) -> Option<&SeamCapi> {
    spec.seam.as_ref()?.capi.as_ref().filter(|capi| capi.enabled != Some(false))
}

/// Null for a cluster without it.
pub fn render(job: &mut Job<'_>) -> Option<Json> {
    let (spec, tree) = (job.spec(), job.cluster.tree.nearest(&["seam", "capi"]));
    let Some(capi) = settings(spec) else { return Some(Json::Null) };
    let replicas = spec.control_plane.as_ref().and_then(|control_plane| control_plane.replicas);
    let error = if spec.seam.as_ref()?.mode != Some(SeamMode::Bootstrap) {
        Diagnostic::error(tree.at(), "`seam.capi` creates a cluster, so it needs `seam.mode: bootstrap`")
    } else if replicas.is_none() {
        Diagnostic::error(tree.at(), "`seam.capi` needs `controlPlane.replicas`")
    } else if let Some((name, _)) =
        spec.live_pools().find(|(_, pool)| pool.replicas.is_none() || pool.autoscale.is_some())
    {
        Diagnostic::error(
            job.cluster.scope(&Scope::Pool(name.clone())).at(),
            format!("with `seam.capi`, pool `{name}` needs `replicas`, and cannot be autoscaled"),
        )
    } else if let Some(name) = capi.machines.keys().find(|name| !spec.pools.contains_key(*name)) {
        Diagnostic::error(tree.nearest(&["machines", name]).key_span(), format!("there is no pool `{name}`"))
            .suggest(name, spec.pools.keys().map(String::as_str))
    } else {
        let workers = spec.live_pools().map(|(name, pool)| json!({"name": name, "replicas": pool.replicas, "seamInfrastructureMachineNames": capi.machines.get(name)}));
        return Some(json!({
            "enabled": true,
            "talosVersion": spec.talos.version,
            "kubernetesVersion": spec.kubernetes.version,
            "controlPlane": {"replicas": replicas},
            "workers": workers.collect::<Json>(),
            "ciliumPackRef": capi.cilium_pack_ref,
        }));
    };
    job.fail(error)
}

pub fn refusal(old: &Release, rendered: &Rendered) -> Option<Diagnostic> {
    let [before, after] = [old, &rendered.release]
        .map(|release| root(release).map_or(&Json::Null, |root| &root.manifest()["spec"]["capi"]));
    let settings: [(&str, &[&str]); 6] = [
        ("enabled", &["seam", "capi"]),
        ("talosVersion", &["talos", "version"]),
        ("kubernetesVersion", &["kubernetes", "version"]),
        ("controlPlane", &["controlPlane", "replicas"]),
        ("workers", &["pools"]),
        ("ciliumPackRef", &["seam", "capi", "ciliumPackRef"]),
    ];
    let (_, keys) = settings.into_iter().find(|(field, _)| before[field] != after[field])?;
    let message = format!(
        "`{}` cannot change on this cluster: Seam acts on `spec.capi` only when it creates one",
        keys.join(".")
    );
    Some(
        Diagnostic::error(rendered.cluster.tree.nearest(keys).at(), message)
            .help("put it back, or pin it in the cluster's own file"),
    )
}
