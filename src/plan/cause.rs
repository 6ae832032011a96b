//! Which settings differ between two specs, and so which lines caused a change.

use serde_json::Value as Json;

use crate::backend::{self, Rendered};
use crate::inventory::provenance::{Origin, origins};
use crate::model::{Cause, Scope};
use crate::yaml::{Node, Path};

const MAX_RECORDED: usize = 20;

/// The values of a spec that can reach its objects. `vars` count only through what reads them.
pub fn effective_values(rendered: &Rendered) -> Vec<Origin<'_>> {
    let spec = &rendered.cluster.spec;
    let machine_scopes = spec.machine_scopes();
    let mut values = origins(&rendered.cluster.tree, &Path::default());
    values.retain(|value| {
        let keys = value.path.keys();
        let (scope, rest) = Scope::split(&keys);
        let is_used = match rest {
            ["vars" | "secrets" | "locked" | "drift" | "paused", ..] => false,
            ["machine", "images", version, ..] if spec.talos_in(&scope).version.to_string() != *version => false,
            ["infrastructure", ..] if scope == Scope::Cluster => true,
            ["talos", "version"] if scope == Scope::Cluster && spec.backend.has_named_nodes() => true,
            // Each scope repeats what it inherits, and only the narrowest copy has any effect.
            _ => !Scope::is_section(rest) || machine_scopes.contains(&scope),
        };
        is_used && backend::unapplied(spec, &keys).is_none()
    });
    values
}

/// The daemon has no git history to consult, only the spec that it last released.
pub fn since_release(old_spec: &Json, rendered: &Rendered) -> Vec<Cause> {
    let mut causes: Vec<Cause> = Vec::new();
    for value in effective_values(rendered) {
        let (old, new) =
            (old_spec.pointer(&value.path.pointer()), Some(value.node.to_json()).filter(|new| !new.is_null()));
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
        if causes.len() < MAX_RECORDED
            && !causes
                .iter()
                .any(|known| (&known.file, known.line, &known.path) == (&cause.file, cause.line, &cause.path))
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
