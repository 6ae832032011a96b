//! Which settings differ between two specs, and so which lines caused a change.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::backend::{self, Rendered};
use crate::inventory::provenance::{Origin, origins, origins_where};
use crate::model::record::Released;
use crate::model::{Cause, Effect, Impact, Scope, digest};
use crate::yaml::{Node, Path};

const MAX_RECORDED: usize = 20;

/// The values of a spec that can reach its objects. `vars` count only through what reads them.
pub fn effective_values(rendered: &Rendered) -> Vec<Origin<'_>> {
    let spec = &rendered.cluster.spec;
    let machine_scopes = spec.machine_scopes();
    let has_cluster_wide_talos =
        spec.backend.has_named_nodes() || backend::why_unsupported(spec, &["workers", "talos", "version"]).is_some();
    origins_where(&rendered.cluster.tree, |keys| {
        let (scope, rest) = Scope::split(keys);
        let is_used = match rest {
            ["vars" | "secrets", ..] => false,
            _ if backend::only_steers(spec, rest) => false,
            ["machine", "images", version, ..] if spec.talos_in(&scope).version.to_string() != *version => false,
            ["infrastructure", ..] if scope == Scope::Cluster => true,
            ["talos", "version"] if scope == Scope::Cluster && has_cluster_wide_talos => true,
            // Each scope repeats what it inherits, and only the narrowest copy has any effect.
            _ => !Scope::is_section(rest) || machine_scopes.contains(&scope),
        };
        is_used && backend::why_unsupported(spec, keys).is_none()
    })
}

/// Whether a change to the setting can have a part in the effect.
pub fn may_cause(setting: &Path, effect: &Effect) -> bool {
    let keys = setting.keys();
    let (scope, rest) = Scope::split(&keys);
    let is_of_its_kind = match rest {
        [] | ["objectPatches" | "objects", ..] => true,
        ["labels" | "layers" | "maintenance" | "backups", ..] if scope == Scope::Cluster => false,
        ["addons", ..] => effect.impact == Impact::InPlace || effect.scope == Scope::Cluster,
        ["healthCheck", ..] => effect.is_unlisted(),
        ["replicas", ..] if scope == Scope::ControlPlane => effect.impact == Impact::Remove || effect.is_unlisted(),
        ["replicas" | "autoscale" | "remove", ..] => effect.impact == Impact::Remove,
        _ => effect.impact != Impact::Remove,
    };
    is_of_its_kind
        && (scope == Scope::Cluster
            || scope == effect.scope
            || matches!(effect.scope, Scope::Node(_)) && !matches!(scope, Scope::Node(_)))
}

/// The daemon has no git history to consult, only the spec that it last released.
///
/// Also gives a key for each edit, as `FILE#HASH`. Any cluster that the edit reaches gets the same key.
pub fn since_release(old: &Released, rendered: &Rendered) -> (Vec<Cause>, BTreeSet<String>) {
    let mut causes = all_since(&old.spec, rendered);
    let keys = edit_keys(&causes, old, rendered);
    causes.truncate(MAX_RECORDED);
    (causes, keys)
}

fn edit_keys(causes: &[Cause], old: &Released, rendered: &Rendered) -> BTreeSet<String> {
    fn removed(old: &Json, new: Option<&Node>, path: Path, found: &mut Vec<Path>) {
        match (old.as_object(), new) {
            (_, None) => found.push(path),
            (Some(map), Some(new)) => {
                for (key, old) in map {
                    removed(old, new.get(key), path.key(key), found);
                }
            }
            _ => {}
        }
    }
    let key = |file: &str, path: &Path| format!("{file}#{}", digest(&Scope::split(&path.keys()).1, 8));
    let mut gone = Vec::new();
    removed(&old.spec, Some(&rendered.cluster.tree), Path::default(), &mut gone);
    // Deleting a pin, or adding to a list that a later layer extends, edits a file other than the winning one.
    let new = rendered.sources();
    let moved: BTreeSet<&String> =
        old.sources.keys().chain(new.keys()).filter(|file| old.sources.get(*file) != new.get(*file)).collect();
    let edited = causes.iter().flat_map(|cause| {
        let path: Path = cause.path.parse().unwrap_or_default();
        moved.iter().copied().chain([&cause.file]).map(move |file| key(file, &path))
    });
    let mut keys: BTreeSet<String> = edited.chain(gone.iter().map(|path| key("", path))).collect();
    if keys.is_empty() || old.templates != rendered.templates {
        keys.insert("#templates".into());
    }
    keys
}

fn all_since(old_spec: &Json, rendered: &Rendered) -> Vec<Cause> {
    let mut causes: Vec<Cause> = Vec::new();
    for value in effective_values(rendered) {
        let old = value.path.0.iter().try_fold(old_spec, |old, step| old.get(step.as_key()?));
        let new = Some(value.node.to_json()).filter(|new| !new.is_null());
        if old == new.as_ref() {
            continue;
        }
        let (node, path) =
            changed_variable(&value, old_spec, &rendered.cluster.tree).unwrap_or((value.node, value.path.clone()));
        let cause = Cause {
            file: node.at().file.to_string(),
            line: node.at().line,
            path: shortest_path(&rendered.cluster.tree, &path, node).to_string(),
            old: old_spec.pointer(&path.pointer()).cloned().filter(is_short),
            new: Some(node.to_json()).filter(is_short),
        };
        if !causes.iter().any(|known| (&known.file, known.line, &known.path) == (&cause.file, cause.line, &cause.path))
        {
            causes.push(cause);
        }
    }
    causes
}

/// For a value that a scope inherits from the cluster, its path there.
pub fn shortest_path(tree: &Node, path: &Path, node: &Node) -> Path {
    let inherited = Path::of(Scope::split(&path.keys()).1);
    if tree.find(&inherited).is_some_and(|wide| wide.at() == node.at()) { inherited } else { path.clone() }
}

fn is_short(value: &Json) -> bool {
    !value.is_null() && value.to_string().len() <= 200
}

fn changed_variable<'a>(value: &Origin<'_>, old_spec: &Json, tree: &'a Node) -> Option<(&'a Node, Path)> {
    let read = value.via();
    let mut variables = origins(tree, &Path::of(&["vars"]))
        .into_iter()
        .filter(|variable| read.iter().any(|node| node.at() == variable.node.at()));
    let changed =
        variables.rfind(|variable| old_spec.pointer(&variable.path.pointer()) != Some(&variable.node.to_json()))?;
    Some((changed.node, changed.path))
}
