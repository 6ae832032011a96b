//! Add-ons on Cluster API: manifests through a ClusterResourceSet, and charts through a HelmChartProxy.

use serde_json::json;

use crate::backend::job::Job;
use crate::diagnostic::Diagnostic;
use crate::model::addon::Addon;
use crate::model::{Effect, Impact, Object, Release, Scope, digest, placeholder};
use crate::template::Template;
use crate::yaml;

pub fn render(job: &mut Job<'_>) -> Option<()> {
    let mut rendered = Some(());
    for (name, addon) in job.spec().addons.iter().filter(|(_, addon)| !addon.remove) {
        let template = job.template("addons", job.at(&Scope::Cluster, &["addons"]))?;
        let first = job.drafts.len();
        rendered = render_one(job, &template, name, addon).and(rendered);
        job.declare(first, &["addons", name]);
    }
    rendered
}

fn render_one(job: &mut Job<'_>, template: &Template, name: &str, addon: &Addon) -> Option<()> {
    let (object, tree) = (format!("{}-addon-{name}", job.spec().name), job.cluster.tree.nearest(&["addons", name]));
    // Both controllers put the name into a label.
    if object.len() > 63 {
        return job.fail(Diagnostic::error(
            tree.at(),
            format!("`{object}` is longer than the 63 characters that Cluster API allows"),
        ));
    }
    if let Some(manifests) = job.addon_manifests(name) {
        let has_secrets = placeholder::in_text(&manifests).next().is_some();
        // A new name raises the set's generation, so its status says when the new content has arrived.
        // A Secret keeps its name, because an old one would never be pruned. An empty ConfigMap takes the new one.
        let resource = format!("{object}-{}", digest(&manifests, 10));
        let mut context =
            json!({"name": object, "resource": resource, "manifests": manifests, "hasSecrets": has_secrets});
        job.expand(template, "manifests.yaml.j2", &Scope::Cluster, &mut context)?;
        let hashed = job.drafts.iter_mut().filter(|draft| draft.manifest["metadata"]["name"] == resource);
        hashed.for_each(|draft| draft.manifest["metadata"]["annotations"][Object::BASE_NAME] = json!(object));
        return Some(());
    }
    let values = tree.get("values").map(yaml::to_string);
    if values.as_deref().is_some_and(|values| placeholder::in_text(values).next().is_some()) {
        let error = Diagnostic::error(
            tree.nearest(&["values"]).at(),
            "a chart's values are readable by many, so they cannot hold a secret",
        );
        return job.fail(error.help("deliver a Secret with another add-on's `manifests`, and name it in the values"));
    }
    let mut context = json!({
        "name": object,
        "release": name,
        "chart": addon.chart,
        "namespace": addon.namespace.as_deref().unwrap_or("kube-system"),
        // The provider reads this as a Go template.
        "values": values.map(|values| values.replace("{{", "{{`{{`}}")),
    });
    job.expand(template, "chart.yaml.j2", &Scope::Cluster, &mut context).map(drop)
}

/// An add-on touches no machine, and can break a cluster all the same. So a change to one takes a slot.
pub fn effect(old: &Release, new: &Release) -> Option<Effect> {
    let addons = |release: &'_ Release| -> Vec<_> {
        let mut all: Vec<_> = release.all_objects().filter(|object| object.declared_as().is_some()).collect();
        all.sort_by_key(|object| object.id());
        let content = |object: &Object| ["spec", "data", "stringData"].map(|key| object.manifest()[key].clone());
        all.into_iter().map(content).collect()
    };
    (addons(old) != addons(new)).then_some(Effect { scope: Scope::Cluster, impact: Impact::InPlace, machines: Some(0) })
}
