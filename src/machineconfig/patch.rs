//! One named patch. Its content is Talos's business; only its outline is checked.

use crate::diagnostic::Diagnostic;
use crate::model::Minor;
use crate::yaml::{self, Node};

pub struct Patch<'a> {
    pub node: &'a Node,
    /// Strategic-merge documents, or else RFC 6902 operations.
    pub parts: &'a [Node],
    pub is_json_patch: bool,
}

impl<'a> Patch<'a> {
    pub fn read(node: &'a Node) -> Result<Self, Diagnostic> {
        let parts = node.one_or_many();
        if let Some(odd) = parts.iter().find(|part| part.as_map().is_none()) {
            return Err(Diagnostic::error(
                odd.at(),
                "a patch is a map, a list of documents, or a list of RFC 6902 operations",
            )
            .help("write it as YAML rather than as text, or read it with {$file: PATH}"));
        }
        let is_operation = |part: &&Node| part.get("op").is_some() && part.get("path").is_some();
        let operations = parts.iter().filter(is_operation).count();
        if operations > 0 && (operations < parts.len() || node.as_list().is_none()) {
            return Err(Diagnostic::error(node.at(), "RFC 6902 operations must stand in a list of their own"));
        }
        if operations == 0 {
            parts.iter().try_for_each(check_deletions)?;
        }
        Ok(Self { node, parts, is_json_patch: operations > 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(|part| part.entries().next().is_none())
    }

    /// The text that Talos reads. Format 1 fixes it byte for byte.
    pub fn text(&self) -> String {
        if self.is_json_patch {
            return yaml::to_string(self.node);
        }
        self.parts.iter().map(yaml::to_string).collect::<Vec<_>>().join("---\n")
    }
}

/// Each value that the patches give to the field at `keys`, in order.
pub fn patched_values<'a>(patches: impl Iterator<Item = &'a Node>, keys: &[&str]) -> Vec<&'a Node> {
    let value_in = |part: &'a Node| {
        let Some(pointer) = part.get("op").and(part.get("path")).and_then(Node::text) else {
            return part.dig(keys);
        };
        // An operation may set something above the field, the field itself, or something inside it.
        let path: Vec<&str> = pointer.split('/').skip(1).collect();
        let value = part.get("value")?;
        match keys.strip_prefix(&path[..]) {
            Some(rest) => value.dig(rest),
            None => path.starts_with(keys).then_some(value),
        }
    };
    patches.flat_map(Node::one_or_many).filter_map(value_in).collect()
}

/// The last of those, which for a scalar is the one in force.
pub fn patched_value<'a>(patches: impl Iterator<Item = &'a Node>, keys: &[&str]) -> Option<&'a Node> {
    patched_values(patches, keys).pop()
}

/// Talos finds a list item to delete by its first other key, and the order of keys is not kept.
fn check_deletions(node: &Node) -> Result<(), Diagnostic> {
    match node.items().iter().find(|item| item.get("$patch").is_some() && item.entries().count() > 2) {
        Some(item) => Err(Diagnostic::error(item.at(), "Talos matches a list item to delete by one key only")
            .help("keep `$patch: delete` and the key that identifies the item")),
        None => node.children().try_for_each(check_deletions),
    }
}

/// Talos refuses RFC 6902 operations on a config of several documents.
pub fn check_order(patches: &[Patch<'_>], contract: Minor) -> Result<(), Diagnostic> {
    let mut why = (contract >= Minor::v1(12)).then(|| format!("a {contract} config always has several"));
    for patch in patches {
        if let Some(why) = &why
            && patch.is_json_patch
        {
            let message = format!("RFC 6902 operations need a config of one document, and {why}");
            return Err(Diagnostic::error(patch.node.at(), message).help("write it as a strategic-merge patch"));
        }
        if let Some(document) = patch.parts.iter().find(|part| part.get("kind").is_some()) {
            why.get_or_insert_with(|| format!("{} adds another", document.at()));
        }
    }
    Ok(())
}
