//! Subnets cannot change under a running cluster, though edition 2 has other defaults for KubeVirt.

use serde_json::json;

use crate::backend::{Rendered, root};
use crate::diagnostic::Diagnostic;
use crate::model::Release;
use crate::model::spec::{Spec, SubnetKind};

/// Puts into `new` the default subnets that the cluster was released with, where its spec states none.
pub fn keep_released(old: &Release, new: &mut Release, spec: &Spec) {
    let Some(cluster) = root(new).map(|root| root.id().clone()) else { return };
    for kind in SubnetKind::ALL.into_iter().filter(|kind| spec.has_edition_subnets(*kind)) {
        let Some(released) = old.facts.fixed.get(kind.setting()) else { continue };
        if !kind.is_default(released) || new.facts.fixed.get(kind.setting()) == Some(released) {
            continue;
        }
        new.facts.fixed.insert(kind.setting().into(), released.clone());
        for object in new.objects.iter_mut().filter(|object| *object.id() == cluster) {
            let mut manifest = object.manifest().clone();
            let blocks = format!("/spec/clusterNetwork/{}/cidrBlocks", kind.name());
            // An object patch may have set them, and then it still does.
            if let Some(blocks) = manifest.pointer_mut(&blocks).filter(|blocks| **blocks == json!(spec.subnets(kind))) {
                *blocks = json!([released]);
            }
            *object = manifest.into();
        }
    }
}

/// Says that `release` has kept subnets that `render` does not show.
pub fn warning(release: &Release, rendered: &Rendered) -> Option<Diagnostic> {
    let kept = SubnetKind::ALL.into_iter().filter_map(|kind| {
        let subnet = release.facts.fixed.get(kind.setting())?;
        let is_kept = rendered.release.facts.fixed.get(kind.setting()) != Some(subnet);
        is_kept.then(|| format!("{}: [{subnet}]", kind.key()))
    });
    let settings = kept.reduce(|first, second| format!("{first}, {second}"))?;
    let message = "this edition has other default subnets, and the cluster keeps those that it was released with";
    let warning = Diagnostic::warning(rendered.cluster.tree.nearest(&["edition"]).at(), message);
    Some(warning.help(format!("so that git says so too, write network: {{{settings}}}")))
}
