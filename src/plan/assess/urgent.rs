//! The emergency lane: git's values for a few settings, and the released values for all the others.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::cause::{path_of_cause, path_of_deletion};
use crate::backend::{self, Rendered};
use crate::inventory::provenance::origins;
use crate::model::{Object, Release, Scope, Size, digest, is_among, placeholder};
use crate::plan::Change;
use crate::yaml::{Node, Path, Scalar, Value};

/// `in_git` with only these settings changed since `spec` was released, or why they cannot be had alone.
pub fn only<'a>(
    settings: &[String],
    in_git: &'a Rendered,
    spec: &Json,
    released: &Release,
) -> Result<&'a Rendered, String> {
    let old = with_released_sizes(spec, released);
    let variant = |settings: &[String]| {
        let edit = |tree: &Node| {
            let picker = Picker { settings, in_git, old: &old };
            picker.pick(&Path::default(), Some(tree), Some(&old)).unwrap_or_else(|| tree.clone())
        };
        let variant = in_git.variant(digest(&(settings, &old), 32), edit);
        variant.as_ref().map_err(|errors| errors.first().map(ToString::to_string).unwrap_or_default())
    };
    // With no setting at all, this must come out as what was released. Otherwise something would come along.
    if !is_as_released(variant(&[])?, in_git, released) {
        return Err("the rest of the change is in a template or a secret, and cannot be left out".into());
    }
    variant(settings)
}

fn is_as_released(without_any: &Rendered, in_git: &Rendered, released: &Release) -> bool {
    let change = Change::between(Some(released), without_any);
    let is_known = |secret: &Object| released.objects.contains(secret) || in_git.release.objects.contains(secret);
    change.effects.is_empty()
        && change.release.facts.versions() == released.facts.versions()
        && change.release.objects.iter().filter(|object| object.id().is_secret()).all(is_known)
}

/// Pools grow ahead of a change that waits, and the released spec does not say so.
fn with_released_sizes(spec: &Json, released: &Release) -> Json {
    let mut spec = spec.clone();
    for (scope, group) in &released.facts.groups {
        let Some(pool) = spec.pointer_mut(&Path::of(&scope.keys()).pointer()) else { continue };
        match (scope, group.size) {
            (Scope::Pool(_), Some(Size::Fixed(replicas))) => pool["replicas"] = json!(replicas),
            (Scope::Pool(_), Some(Size::Autoscaled(bounds))) => pool["autoscale"] = json!(bounds),
            _ => {}
        }
    }
    spec
}

struct Picker<'r> {
    settings: &'r [String],
    in_git: &'r Rendered,
    old: &'r Json,
}

impl Picker<'_> {
    fn tree(&self) -> &Node {
        &self.in_git.cluster.tree
    }

    /// The value to have at `path`, of the one in git and the released one.
    fn pick(&self, path: &Path, new: Option<&Node>, old: Option<&Json>) -> Option<Node> {
        if self.never_waits(path, old) {
            return new.cloned();
        }
        let Some(new) = new else {
            let is_deleted = is_among(&path_of_deletion(path, self.old, self.tree()), self.settings);
            return if is_deleted { None } else { old.map(|old| self.as_node(old, path)) };
        };
        if old == Some(&new.to_json()) {
            return Some(new.clone());
        }
        let keys = path.keys();
        let whole_scope = match Scope::split(&keys) {
            (scope, []) => Some(scope),
            _ => None,
        };
        match old {
            None if matches!(whole_scope, Some(Scope::Pool(_) | Scope::Node(_))) => {
                is_among(path, self.settings).then(|| self.new_scope(path, new))
            }
            None if whole_scope.is_some() => self.pick_entries(path, new, Some(&self.inherited())),
            None | Some(Json::Object(_)) if new.entries().next().is_some() => self.pick_entries(path, new, old),
            _ if self.is_chosen(path, new) => Some(new.clone()),
            _ => old.map(|old| self.as_node(old, path)),
        }
    }

    fn pick_entries(&self, path: &Path, new: &Node, old: Option<&Json>) -> Option<Node> {
        let old_keys = old.and_then(Json::as_object).into_iter().flatten().map(|(key, _)| key.as_str());
        let keys: BTreeSet<&str> = new.entries().map(|(key, _)| &**key).chain(old_keys).collect();
        let entry =
            |key: &str| Some((key.into(), self.pick(&path.key(key), new.get(key), old.and_then(|old| old.get(key)))?));
        let map = new.with_value(Value::Map(keys.into_iter().filter_map(entry).collect()));
        (old.is_some() || map.entries().next().is_some()).then_some(map)
    }

    /// What a scope had while no file refined it.
    fn inherited(&self) -> Json {
        Scope::SECTIONS.into_iter().filter_map(|section| Some((section, self.old.get(section)?.clone()))).collect()
    }

    /// A new pool or node inherits what was released, and not what waits.
    fn new_scope(&self, path: &Path, scope: &Node) -> Node {
        let mut scope = scope.clone();
        for section in Scope::SECTIONS {
            if let Some(picked) = self.pick(&path.key(section), scope.get(section), self.old.get(section)) {
                scope = scope.with_entry(&[section], picked);
            }
        }
        scope
    }

    fn never_waits(&self, path: &Path, old: Option<&Json>) -> bool {
        let keys = path.keys();
        match Scope::split(&keys).1 {
            ["secrets" | "maintenance" | "backups", ..] => true,
            ["machine", "images", _] => old.is_none(),
            rest => backend::only_steers(&self.in_git.cluster.spec, rest),
        }
    }

    fn is_chosen(&self, path: &Path, new: &Node) -> bool {
        // Only git's revision of a secret can be read.
        let reads_a_secret = !placeholder::in_json(&new.to_json()).is_empty();
        let is_named = |value| is_among(&path_of_cause(value, self.old, self.tree()), self.settings);
        reads_a_secret || origins(self.tree(), path).iter().any(is_named)
    }

    fn as_node(&self, old: &Json, path: &Path) -> Node {
        unquoted(&Node::from_json(old, self.tree().nearest(&path.keys()).at()))
    }
}

/// A record does not say how a value was spelt. Most are without quotes, and a wrong guess only ends in a refusal.
fn unquoted(node: &Node) -> Node {
    let Some(Scalar { text, .. }) = node.as_scalar() else { return node.map_children(unquoted) };
    let plain = node.with_text(text, true);
    if plain.to_json() == node.to_json() { plain } else { node.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Fleet;
    use crate::inventory::fixture::snapshot;

    fn fleet(site: &str, team: &str, files: &[(&str, &str)]) -> Fleet {
        Fleet::render(&snapshot([site, team, ""], files)).unwrap()
    }

    fn cluster(fleet: &Fleet) -> &Rendered {
        fleet.members[0].rendered.as_ref().unwrap()
    }

    /// Releasing `setting` alone must give the objects of a commit that has only the fix.
    #[track_caller]
    fn assert_alone(released: &str, waiting: &str, fix: &str, setting: &str) {
        let (old, new, wanted) = (fleet(released, "", &[]), fleet(waiting, fix, &[]), fleet(released, fix, &[]));
        let part = only(&[setting.into()], cluster(&new), &cluster(&old).plain_spec(), &cluster(&old).release);
        assert_ne!(cluster(&wanted).release, cluster(&new).release);
        assert_eq!(part.unwrap().release, cluster(&wanted).release);
    }

    const UPGRADE: &str = "talos: {version: v1.12.6}\nkubernetes: {version: v1.34.3}";
    const SYSCTL: &str = "workers: {talos: {patches: {fix: {machine: {sysctls: {vm.max_map_count: '262144'}}}}}}";

    #[test]
    fn a_fix_leaves_out_whatever_else_waits() {
        for setting in ["talos.patches.fix", "workers.talos.patches.fix", "pools.general.talos.patches"] {
            assert_alone("", UPGRADE, SYSCTL, setting);
        }
        let patch = |value: &str| format!("talos: {{patches: {{a: {{machine: {{env: {{A: {value}}}}}}}}}}}");
        for waiting in ["machine: {cores: 8}", "pools: {general: {remove: true}}", &patch("new"), ""] {
            let fix = "controlPlane: {talos: {patches: {fix: {machine: {env: {B: b}}}}}}";
            assert_alone(&patch("old"), waiting, fix, "talos.patches.fix");
        }
    }

    #[test]
    fn a_new_pool_comes_with_the_versions_that_run() {
        assert_alone("", UPGRADE, "pools: {extra: {replicas: 4, machine: {cores: 16}}}", "pools.extra");
        assert_alone("", "pools: {extra: {replicas: 4}}", SYSCTL, "talos.patches.fix");
    }

    #[test]
    fn a_variable_takes_along_what_reads_it_and_a_version_its_image() {
        let reads = "vars: {ntp: old}\ntalos: {patches: {time: {machine: {time: {servers: ['${vars.ntp}']}}}}}";
        assert_alone(reads, &format!("{reads}\nmachine: {{cores: 8}}"), "vars: {ntp: new}", "vars.ntp");
        let patch_release = "talos: {version: v1.11.7}\nmachine: {images: {v1.11.7: 117}}";
        assert_alone("", "machine: {cores: 8}", patch_release, "talos.version");
    }

    #[test]
    fn a_fix_is_refused_where_a_changed_template_would_come_along() {
        let (_, text) =
            crate::template::built_in_files("proxmox").find(|(file, _)| *file == "machine.yaml.j2").unwrap();
        let edited = text.replace("numSockets: 1", "numSockets: 2");
        assert_ne!(edited, text);
        let (old, new) = (fleet("", "", &[]), fleet("", SYSCTL, &[("templates/proxmox/machine.yaml.j2", &edited)]));
        let part = only(&["talos.patches".into()], cluster(&new), &cluster(&old).plain_spec(), &cluster(&old).release);
        assert!(part.err().unwrap().contains("cannot be left out"));
    }
}
