//! From a field of a rendered object back to the inventory line behind it.

use serde_json::Value as Json;

use super::Rendered;
use super::finish::is_target;
use crate::diagnostic::Span;
use crate::model::{Object, Scope};
use crate::yaml::{Node, Path};

impl Rendered {
    /// Absent when the value is the template's own, or could come from several settings.
    pub fn line_behind(&self, object: &Object, path: &Path) -> Option<&Span> {
        let (spec, tree, scope) = (&self.cluster.spec, &self.cluster.tree, object.scope());
        let pointer = path.pointer();
        let patches = spec
            .object_patches
            .iter()
            .rev()
            .filter(|(_, patch)| is_target(&patch.target, object.manifest(), Some(&scope)));
        let mut operations =
            patches.flat_map(|(name, _)| tree.nearest(&["objectPatches", name, "ops"]).items().iter().rev());
        let writes_it = |operation: &&Node| {
            let target = operation.get("path").and_then(Node::text).unwrap_or_default();
            pointer
                .strip_prefix(target.trim_end_matches("/-"))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if let Some(operation) = operations.find(writes_it) {
            return Some(operation.at());
        }
        let mut extras = tree.get("objects").into_iter().flat_map(Node::children).flat_map(Node::one_or_many);
        let is_it = |extra: &&Node| {
            extra.get("kind").and_then(Node::text) == Some(&object.id().kind)
                && extra.dig(&["metadata", "name"]).and_then(Node::text) == Some(&object.id().name)
        };
        if let Some(extra) = extras.find(is_it) {
            return Some(extra.nearest_to_pointer(&pointer).at());
        }
        let setting = match super::of(spec.backend).setting_behind(&object.id().kind, &path.keys()) {
            Some(keys) => self.cluster.scope(&scope).dig(keys).or_else(|| tree.dig(keys)),
            None => self.setting_with_value(&scope, object.manifest().pointer(&pointer)?, path),
        };
        setting.map(Node::at)
    }

    /// Templates can be anyone's, so look for the one setting that holds the value, best by its name.
    fn setting_with_value(&self, scope: &Scope, value: &Json, path: &Path) -> Option<&Node> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let field = path.keys().last()?.to_lowercase();
        let mut found: Vec<(bool, &Node)> = Vec::new();
        let roots = match scope {
            Scope::Cluster => ["labels", "layers", "infrastructure", "seam"]
                .iter()
                .filter_map(|key| self.cluster.tree.get(key))
                .collect(),
            scope => vec![self.cluster.scope(scope)],
        };
        for root in roots {
            root.each_leaf(&mut Path::default(), &mut |setting, leaf| {
                let is_namesake = setting.keys().last().is_some_and(|key| field.contains(&key.to_lowercase()));
                let mut candidates = [leaf].into_iter().chain(leaf.items());
                let holder = candidates.find(|node| node.text() == Some(&text) || node.to_json() == *value);
                // A small number turns up everywhere by chance.
                if let Some(node) = holder
                    && (is_namesake || text.len() > 2)
                {
                    found.push((is_namesake, node));
                }
            });
        }
        if found.iter().any(|(is_namesake, _)| *is_namesake) {
            found.retain(|(is_namesake, _)| *is_namesake);
        }
        if let [(_, only)] = found[..] { Some(only) } else { None }
    }
}
