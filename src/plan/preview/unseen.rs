//! Consequences that depend on what is running, which commits cannot show.

use crate::backend::{Fleet, Rendered};
use crate::diagnostic::Diagnostic;
use crate::model::spec::SubnetKind;
use crate::model::{Edition, Scope, Size};
use crate::plan::Change;

/// A copied cluster file whose address was left as it was.
pub fn shared_endpoint(new: &Rendered, head: &Fleet) -> Option<Diagnostic> {
    let endpoint = new.release.facts.endpoint.as_ref()?;
    let mut others = head.members.iter().filter_map(|member| member.rendered.as_deref());
    let other =
        others.find(|other| !std::ptr::eq(*other, new) && other.release.facts.endpoint.as_ref() == Some(endpoint))?;
    let message = format!("cluster `{}` has this endpoint too", other.cluster.spec.name);
    Some(Diagnostic::warning(new.cluster.tree.nearest(&["network", "endpoint"]).at(), message))
}

/// Whether a refusal is of subnets that the cluster may have kept from its first edition, and now writes down.
pub fn may_have_kept_subnets(old: &Rendered, new: &Rendered, refusal: &Diagnostic) -> bool {
    let before = &old.cluster.spec;
    SubnetKind::ALL.into_iter().any(|kind| {
        let written = new.cluster.tree.dig(&["network", kind.key()]);
        before.edition >= Edition::SECOND
            && before.has_edition_subnets(kind)
            && new.cluster.spec.subnets(kind) == [kind.usual()]
            && written.is_some_and(|subnets| *subnets.at() == refusal.span)
    })
}

pub fn unseen_by_git(old: &Rendered, new: &Rendered, change: &Change) -> Vec<Diagnostic> {
    let (before, after, tree) = (&old.cluster.spec, &new.cluster.spec, &new.cluster.tree);
    let mut warnings = Vec::new();
    for (name, _) in after.pools.iter().filter(|(name, pool)| pool.remove && !before.pools.contains_key(*name)) {
        if change.effects.iter().any(|effect| effect.scope == Scope::Pool(name.clone())) {
            continue;
        }
        let message =
            format!("wherever pool `{name}` was kept running after it left the inventory, this deletes its machines");
        warnings.push(Diagnostic::warning(tree.nearest(&["pools", name, "remove"]).at(), message));
    }
    if before.drift != after.drift && after.drift.action == crate::model::spec::DriftAction::Heal {
        let heals_more = before.drift.action != after.drift.action
            || before.drift.ignore.iter().any(|rule| !after.drift.ignore.contains(rule));
        let at = tree.get("drift").or(old.cluster.tree.get("drift")).unwrap_or(tree).at();
        if heals_more {
            let warning =
                Diagnostic::warning(at, "this starts healing live edits, which may replace or remove machines");
            warnings.push(warning.help("`varve drift`, run on this branch, shows what is undone"));
        }
    }
    let paused_at = || tree.get("paused").or(old.cluster.tree.get("paused")).unwrap_or(tree).at();
    if before.paused && !after.paused {
        warnings.push(Diagnostic::warning(
            paused_at(),
            "this ends a pause, and so also releases every change made during it",
        ));
    } else if after.paused && !change.objects.is_empty() {
        warnings.push(Diagnostic::warning(paused_at(), "the change waits until this pause ends"));
    }
    for (scope, group) in &new.release.facts.groups {
        let size = |release: &crate::model::Release| release.facts.groups.get(scope).and_then(|group| group.size);
        if let (Some(Size::Autoscaled(bounds)), Some(Size::Fixed(replicas))) = (size(&old.release), group.size)
            && replicas < bounds.max
        {
            let message = format!("this is refused wherever the autoscaler has grown the pool beyond {replicas}");
            warnings.push(Diagnostic::warning(new.cluster.scope(scope).nearest(&["replicas"]).at(), message));
        }
        if matches!(scope, Scope::Node(_)) {
            continue;
        }
        let Some((was, is)) = before.refined(scope).zip(after.refined(scope)) else { continue };
        let image =
            |refined: &crate::model::spec::Refined| refined.machine.images.get(&group.talos.to_string()).cloned();
        if was.talos.schematic != is.talos.schematic
            && was.talos.version == is.talos.version
            && image(is).is_some()
            && image(was) == image(is)
        {
            let at = new.cluster.scope(scope).nearest(&["machine", "images", &group.talos.to_string()]).at();
            let warning = Diagnostic::warning(
                at,
                "the schematic changes and this image does not, so new machines may boot without the change",
            );
            warnings.push(
                warning.help("build an image from the new schematic; written as {id, schematic}, varve checks it"),
            );
        }
    }
    warnings
}
