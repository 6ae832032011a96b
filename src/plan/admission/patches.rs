//! The refusals that settings get, for the fields that they render as. Otherwise a patch would get past them.

use serde_json::Value as Json;

use super::refusal::skips;
use crate::backend::{self, Rendered, changed_fields};
use crate::diagnostic::{Diagnostic, Span};
use crate::model::{Facts, Object, Release, Version};

/// `old` and the rendered release agree on every fixed setting.
pub fn refusals(old: &Release, rendered: &Rendered) -> Vec<Diagnostic> {
    let backend = backend::of(old.facts.backend);
    let mut new = rendered.release.clone();
    backend.carry_over(old, &mut new, &rendered.cluster.spec);
    let mut found = Vec::new();
    for after in new.objects.iter().filter(|object| object.role().moves_machines()) {
        let Some(before) = old.objects.iter().find(|before| before.id() == after.id() && *before != after) else {
            continue;
        };
        for field in changed_fields(before.manifest(), after.manifest()) {
            let Some(setting) = backend.setting_behind(&after.id().kind, &field.keys()) else { continue };
            let at = || rendered.line_behind(after, &field).unwrap_or(rendered.cluster.tree.nearest(&["name"]).at());
            let name = setting.join(".");
            // An import's patch may have kept the field out. Without patches, it says what the setting always did.
            let is_patched =
                rendered.cluster.spec.object_patches.values().any(|patch| patch.target.kind == after.id().kind);
            let was_absent = before.manifest().pointer(&field.pointer()).is_none();
            if old.facts.fixed.contains_key(&name) && (is_patched || !was_absent) {
                let message = format!(
                    "`{name}` cannot change once released, and this changes `{field}` of the {}",
                    after.id().kind
                );
                found.push(Diagnostic::error(at(), message).help("put it back"));
                continue;
            }
            let version =
                |object: &Object| Version::of(object.manifest().pointer(&field.pointer()).unwrap_or(&Json::Null));
            let Some((from, to)) = version(before).zip(version(after)) else { continue };
            let is_as_set = |facts: &Facts, version: &Version| version_set(facts, after, &name) == Some(version);
            // Where no patch is involved, the setting itself is refused.
            if !is_as_set(&old.facts, &from) || !is_as_set(&new.facts, &to) {
                found.extend(version_step(&name, &from, &to, at()));
            }
        }
    }
    found
}

fn version_set<'a>(facts: &'a Facts, object: &Object, setting: &str) -> Option<&'a Version> {
    match setting {
        "talos.version" => facts.groups.get(&object.scope()).or(facts.groups.values().next()).map(|group| &group.talos),
        _ => Some(&facts.kubernetes),
    }
}

fn version_step(setting: &str, from: &Version, to: &Version, at: &Span) -> Option<Diagnostic> {
    match setting {
        "talos.version" => skips("Talos", from, to, at),
        "kubernetes.version" if to.minor < from.minor => {
            Some(Diagnostic::error(at, format!("Kubernetes cannot go back from {from} to {to}")))
        }
        "kubernetes.version" => skips("Kubernetes", from, to, at),
        _ => None,
    }
}
