//! A value from a layer file before its references are resolved.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reference::Part;
use crate::yaml::{History, Key, Map, Node, Value};

pub type Entries = BTreeMap<Key, Expr>;

#[derive(Clone, Debug)]
pub struct Expr(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    form: Form,
    /// The value as written, which also carries its place and history.
    node: Node,
    /// It discards what it inherits instead of merging with it.
    sealed: bool,
    /// Nothing in it needs resolving, so `node` is its value.
    settled: bool,
}

#[derive(Clone, Debug)]
pub enum Form {
    Plain,
    /// Text with references in it, or a single whole-value reference.
    Text(Vec<Part>),
    List(Vec<Expr>),
    Map(Entries),
    /// A `null`. It is `spent` once it has removed something, so that one in a scope removes either
    /// that scope's own setting or, if there is none, what the scope inherits.
    Removed {
        spent: bool,
    },
    ListEdit {
        base: Option<Expr>,
        append: Option<Expr>,
        remove: Option<Expr>,
    },
    /// A merge that has to wait until a reference shows whether it is a map.
    Deferred {
        base: Expr,
        top: Expr,
        place: Place,
    },
}

impl Expr {
    pub fn new(form: Form, node: Node) -> Self {
        let settled = matches!(form, Form::Plain | Form::Removed { .. });
        Self(Arc::new(Inner { form, node, sealed: false, settled }))
    }

    /// A value taken as it is: no references, operators or removals.
    pub fn data(node: &Node) -> Self {
        match node.as_map() {
            Some(map) => Self::map(node, map.iter().map(|(key, child)| (key.clone(), Self::data(child))).collect()),
            None => Self::new(Form::Plain, node.clone()),
        }
    }

    /// A map with the place and history of `like`.
    pub fn map(like: &Node, entries: Entries) -> Self {
        let nodes = |removed: bool| -> Map {
            let wanted = entries.iter().filter(|(_, entry)| entry.is_removed() == removed);
            wanted.map(|(key, entry)| (key.clone(), entry.node().clone())).collect()
        };
        let mut node = like.with_value(Value::Map(nodes(false)));
        let removed = nodes(true);
        if !removed.is_empty() || !like.history().removed.is_empty() {
            node = node.with_history(|history| history.removed = removed);
        }
        let settled = entries.values().all(Self::is_settled);
        Self(Arc::new(Inner { form: Form::Map(entries), node, sealed: false, settled }))
    }

    pub fn list(like: &Node, items: Vec<Expr>) -> Self {
        let node = like.with_value(Value::List(items.iter().map(|item| item.node().clone()).collect()));
        Self::new(if items.iter().all(Self::is_settled) { Form::Plain } else { Form::List(items) }, node)
    }

    pub fn form(&self) -> &Form {
        &self.0.form
    }

    pub fn node(&self) -> &Node {
        &self.0.node
    }

    pub fn entries(&self) -> Option<&Entries> {
        if let Form::Map(entries) = self.form() { Some(entries) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Expr> {
        self.entries()?.get(key)
    }

    pub fn is_settled(&self) -> bool {
        self.0.settled
    }

    pub fn is_sealed(&self) -> bool {
        self.0.sealed
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.form(), Form::Removed { .. })
    }

    pub fn is_same(&self, other: &Expr) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether only resolving it can tell if it is a map.
    pub fn may_be_map(&self) -> bool {
        match self.form() {
            Form::Text(parts) => matches!(parts[..], [Part::Reference(_)]),
            form => matches!(form, Form::Deferred { .. }),
        }
    }

    pub fn sealed(mut self, sealed: bool) -> Self {
        if self.0.sealed != sealed {
            Arc::make_mut(&mut self.0).sealed = sealed;
        }
        self
    }

    /// Changes where the value is said to come from. `edit` must keep what the node holds.
    pub fn relocated(mut self, edit: impl FnOnce(Node) -> Node) -> Self {
        let inner = Arc::make_mut(&mut self.0);
        inner.node = edit(inner.node.clone());
        self
    }

    pub fn with_history(self, edit: impl FnOnce(&mut History)) -> Self {
        self.relocated(|node| node.with_history(edit))
    }

    /// This map with one entry set. Anything but a map counts as an empty one.
    pub fn with(&self, key: &str, entry: Expr) -> Self {
        let mut entries = self.entries().cloned().unwrap_or_default();
        entries.insert(key.into(), entry);
        Self::map(self.node(), entries).sealed(self.is_sealed())
    }
}

/// Where in a spec a value stands, as far as merging cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Root,
    /// `pools` or `nodes`.
    Scopes,
    Scope,
    /// `talos` or `hardening`.
    PatchOwner,
    Patches,
    /// A patch, or anything inside a patch or a list: replaced as a whole, and `null` is just a value.
    Whole,
    Other,
}

impl Place {
    pub fn child(self, key: &str) -> Self {
        match (self, key) {
            (Self::Root, "pools" | "nodes") => Self::Scopes,
            (Self::Root, "controlPlane" | "workers") | (Self::Scopes, _) => Self::Scope,
            (Self::Root | Self::Scope, "talos") | (Self::Root, "hardening") => Self::PatchOwner,
            (Self::Root, "objectPatches") | (Self::PatchOwner, "patches") => Self::Patches,
            (Self::Patches | Self::Whole, _) => Self::Whole,
            _ => Self::Other,
        }
    }
}
