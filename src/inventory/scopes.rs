//! A spec as one scope sees it: `talos`, `machine` and `infrastructure` refined from wide to narrow.

use super::expr::{Expr, Place};
use super::merge::merge;
use super::resolve::Resolver;
use crate::model::Scope;
use crate::yaml::Node;

/// A scope and the wider ones that it inherits from, widest first, starting with the cluster.
pub struct Chain(pub Vec<Scope>);

impl Chain {
    pub fn cluster() -> Self {
        Self(vec![Scope::Cluster])
    }

    pub fn scope(&self) -> &Scope {
        self.0.last().unwrap_or(&Scope::Cluster)
    }

    /// Every scope of a cluster but the cluster itself.
    pub fn all(root: &Expr, resolver: &mut Resolver) -> Vec<Self> {
        let mut names = |key: &str| -> Vec<String> {
            let map = resolver.dig(root, &[key]).and_then(|map| resolver.force(&map));
            map.iter().flat_map(|map| map.node().entries()).map(|(name, _)| name.to_string()).collect()
        };
        let (pools, nodes) = (names("pools"), names("nodes"));
        let mut chains = vec![vec![Scope::ControlPlane], vec![Scope::Workers]];
        chains.extend(pools.into_iter().map(|name| vec![Scope::Workers, Scope::Pool(name)]));
        for name in nodes {
            let is_control_plane = resolver.text_at(&["nodes", &name, "role"]).as_deref() == Some("controlplane");
            let role = if is_control_plane { Scope::ControlPlane } else { Scope::Workers };
            let pool = resolver.text_at(&["nodes", &name, "pool"]).map(Scope::Pool);
            chains.push([role].into_iter().chain(pool).chain([Scope::Node(name)]).collect());
        }
        chains.into_iter().map(|scopes| Self([vec![Scope::Cluster], scopes].concat())).collect()
    }

    /// `root` with this scope's sections in place of the cluster's, and with `pool` and `node` defined.
    pub fn view(&self, root: &Expr, resolver: &mut Resolver) -> Expr {
        let mut entries = root.entries().cloned().unwrap_or_default();
        for scope in &self.0[1..] {
            let Some(own) = own_settings(root, scope, resolver) else { continue };
            for section in Scope::SECTIONS {
                if let Some(refinement) = own.get(section) {
                    entries
                        .insert(section.into(), merge(entries.get(section), refinement, Place::Scope.child(section)));
                }
            }
            let (variable, name) = match scope {
                Scope::Pool(name) => ("pool", name),
                Scope::Node(name) => ("node", name),
                _ => continue,
            };
            entries.insert(variable.into(), own.with("name", Expr::data(&Node::string(name, own.node().at().clone()))));
        }
        Expr::map(root.node(), entries)
    }

    /// The names of the effective patches: by the narrowest scope that sets each, then by name.
    pub fn patch_order(&self, root: &Expr, patches: &Node, resolver: &mut Resolver) -> Vec<String> {
        let own: Vec<Option<Expr>> = (self.0.iter())
            .map(|scope| {
                resolver
                    .dig(root, &[scope.keys(), vec!["talos", "patches"]].concat())
                    .and_then(|map| resolver.force(&map))
            })
            .collect();
        // A scope's patch that lost to a lock does not move the one that stays.
        let rank = |name: &str, patch: &Node| {
            own.iter().rposition(|map| {
                map.as_ref().and_then(|map| map.get(name)).is_some_and(|own| own.node().key_span() == patch.key_span())
            })
        };
        let mut ranked: Vec<_> =
            patches.entries().map(|(name, patch)| (rank(name, patch).unwrap_or(0), name.to_string())).collect();
        ranked.sort();
        ranked.into_iter().map(|(_, name)| name).collect()
    }
}

/// What the layers say under the scope's own key.
pub fn own_settings(root: &Expr, scope: &Scope, resolver: &mut Resolver) -> Option<Expr> {
    let own = resolver.dig(root, &scope.keys())?;
    resolver.force(&own).filter(|own| !own.is_removed())
}
