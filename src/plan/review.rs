//! Everything that `validate` says: errors, and warnings about what is legal but probably unmeant.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use crate::backend::{Fleet, Member, Rendered, Schemas, check_credentials};
use crate::diagnostic::{Diagnostic, Problems, Severity, Span};
use crate::inventory::provenance::origins;
use crate::machineconfig::schematic_id;
use crate::model::format::same_meaning;
use crate::model::rollout::Wave;
use crate::model::support::Product;
use crate::model::{Kind, Object, Scope, Version};
use crate::plan::admission::{self, Before};
use crate::plan::assess::cause::effective_values;
use crate::source::Snapshot;
use crate::yaml::{Node, Path};

/// The inventory's folder of CRDs to check objects against.
pub const SAVED_CRDS: &str = "crds";

pub fn rendered_kinds<'a>(members: impl IntoIterator<Item = &'a Member>) -> BTreeSet<Kind> {
    let rendered = members.into_iter().filter_map(|member| member.rendered.as_deref());
    rendered.flat_map(|rendered| &rendered.release.objects).map(Object::kind).collect()
}

/// Reviews `members`, against the CRDs in `crds` or else those saved in the inventory, if any.
pub fn review(snapshot: &Snapshot, fleet: &Fleet, members: &[&Member], crds: Option<&Snapshot>) -> Problems {
    let mut problems = fleet.problems(members.iter().copied());
    let place = crds.map(|given| (given, "")).or(snapshot.exists(SAVED_CRDS).then_some((snapshot, SAVED_CRDS)));
    let schemas = place.and_then(|(snapshot, folder)| {
        Schemas::load(snapshot, folder, rendered_kinds(members.iter().copied()))
            .map_err(|error| problems.add(error))
            .ok()
    });
    let rendered: Vec<(&str, &Rendered)> =
        members.iter().filter_map(|member| Some((member.name(), member.rendered.as_deref()?))).collect();
    let check = |(name, rendered): &(&str, &Rendered)| {
        // Each is judged as if it were new. That is only a warning, since one that already runs must stay manageable.
        let refusals = admission::refusals(&Before::default(), rendered, &fleet.settings.config)
            .into_iter()
            .map(|error| Diagnostic { severity: Severity::Warning, ..error });
        let found: Vec<Diagnostic> = refusals
            .chain(pinned_installers(rendered))
            .chain(unlikely_versions(rendered))
            .chain(schemas.iter().flat_map(|schemas| schemas.check(rendered)))
            .collect();
        (name.to_string(), found)
    };
    for (name, found) in rendered.par_iter().map(check).collect::<Vec<_>>() {
        for diagnostic in found {
            problems.add_for(&name, diagnostic);
        }
    }
    check_credentials(fleet, &rendered, &mut problems);
    for (name, warning) in admission::network::overlapping_addresses(&rendered) {
        problems.add_for(name, warning);
    }
    for warning in unknown_wave_keys(fleet) {
        problems.add(warning);
    }
    // A line that is idle for these clusters may matter to one that was left out or is broken.
    let sees_all = rendered.len() == fleet.members.len();
    if sees_all && snapshot.hidden_files() == 0 && !rendered.is_empty() {
        for warning in empty_waves(fleet).into_iter().chain(idle_locks(&rendered)) {
            problems.add(warning);
        }
    }
    for (at, (inherited, names)) in
        idle_overrides(&rendered).into_iter().filter(|(at, _)| sees_all || at.file.starts_with("clusters/"))
    {
        let warning = Diagnostic::warning(
            at,
            format!("this repeats what it inherits from {inherited}, and would hide a change there"),
        );
        let warning = warning.help("remove it, or add its path to `locked` if it is meant as a pin");
        for name in names {
            problems.add_for(name, warning.clone());
        }
    }
    problems
}

/// A misspelt key would put a wave's clusters in another one, without its approval.
fn unknown_wave_keys(fleet: &Fleet) -> Vec<Diagnostic> {
    let labels = fleet.members.iter().flat_map(|member| member.entry.attributes.keys().map(String::as_str));
    let known: BTreeSet<&str> = labels.chain(fleet.settings.layer_names()).chain(["name"]).collect();
    let waves = fleet.settings.tree.nearest(&["rollout", "waves"]).items();
    let keys =
        waves.iter().flat_map(|wave| ["select", "maxPer"].map(|key| wave.get(key))).flatten().flat_map(Node::entries);
    let warn = |key: &str, at: &Span| {
        Diagnostic::warning(at, format!("no cluster has a layer or label `{key}`")).suggest(key, known.iter().copied())
    };
    keys.filter(|(key, _)| !known.contains(&***key)).map(|(key, node)| warn(key, node.key_span())).collect()
}

/// A misspelt value would put a wave's clusters in another one too.
fn empty_waves(fleet: &Fleet) -> Vec<Diagnostic> {
    let policy = &fleet.settings.config.rollout;
    let used: BTreeSet<usize> = fleet.members.iter().map(|member| policy.wave_of(&member.entry.attributes).0).collect();
    let written = fleet.settings.tree.nearest(&["rollout", "waves"]).items();
    let empty = policy.waves.iter().zip(written).enumerate().filter(|(rank, _)| !used.contains(rank));
    let warn = |(_, (wave, node)): (usize, (&Wave, &Node))| {
        Diagnostic::warning(node.nearest(&["select"]).at(), format!("wave `{}` has no cluster", wave.name))
            .help("the first wave that matches wins, and unmatched clusters go last, without approval")
    };
    empty.map(warn).collect()
}

/// Locks on a pool or a node that no cluster under them has.
fn idle_locks(clusters: &[(&str, &Rendered)]) -> Vec<Diagnostic> {
    let mut locks = BTreeMap::<&Span, (Scope, bool)>::new();
    for (_, rendered) in clusters {
        let tree = &rendered.cluster.tree;
        for lock in tree.get("locked").into_iter().flat_map(Node::items) {
            let Some(Ok(path)) = lock.nearest(&["path"]).text().map(str::parse::<Path>) else { continue };
            let scope = Scope::split(&path.keys()).0;
            let exists = !matches!(scope, Scope::Pool(_) | Scope::Node(_)) || tree.dig(&scope.keys()).is_some();
            locks.entry(lock.at()).or_insert((scope, false)).1 |= exists;
        }
    }
    let idle = locks.into_iter().filter(|(_, (_, exists))| !exists);
    idle.map(|(at, (scope, _))| Diagnostic::warning(at, format!("no cluster that this lock binds has `{scope}`")))
        .collect()
}

/// Lines that equal what they override for every cluster that uses them.
fn idle_overrides<'a>(clusters: &[(&'a str, &'a Rendered)]) -> BTreeMap<&'a Span, (&'a Span, Vec<&'a str>)> {
    let overrides_in = |rendered: &'a Rendered| -> Vec<(&'a Span, Option<&'a Span>)> {
        let values =
            effective_values(rendered).into_iter().chain(origins(&rendered.cluster.tree, &Path::of(&["vars"])));
        let judged = values.map(|value| {
            let repeats = |old: &&Node| {
                value.lock().is_none()
                    && value.node.history().via.is_empty()
                    && !old.is_null()
                    && old.alike(value.node, &same_meaning)
            };
            (value.node.at(), value.node.history().overrode.first().filter(repeats).map(Node::at))
        });
        judged.collect()
    };
    let judged: Vec<_> = clusters.par_iter().map(|(name, rendered)| (*name, overrides_in(rendered))).collect();
    let mut idle = BTreeMap::<_, (_, Vec<_>)>::new();
    for (name, overrides) in &judged {
        for (at, inherited) in overrides.iter().filter_map(|(at, inherited)| Some((*at, (*inherited)?))) {
            idle.entry(at).or_insert((inherited, Vec::new())).1.push(*name);
        }
    }
    for (at, _) in judged.iter().flat_map(|(_, overrides)| overrides).filter(|(_, inherited)| inherited.is_none()) {
        idle.remove(at);
    }
    idle
}

/// No minor of Talos or Kubernetes has had nearly so many patch releases.
const MOST_PATCHES: u16 = 30;

fn unlikely_versions(rendered: &Rendered) -> Vec<Diagnostic> {
    let (cluster, facts) = (&rendered.cluster, &rendered.release.facts);
    let talos = facts.groups.iter().map(|(scope, group)| (Product::Talos, &group.talos, cluster.scope(scope)));
    let all = talos.chain([(Product::Kubernetes, &facts.kubernetes, &cluster.tree)]);
    let warn = |(product, version, tree): (Product, &Version, &Node)| {
        let warning = Diagnostic::warning(
            tree.nearest(&[product.key(), "version"]).at(),
            format!("{product} {version} looks like a typo"),
        );
        Some(
            warning
                .help(format!("the newest that varve knows of that minor is {}", product.newest_known(version.minor)?)),
        )
    };
    all.filter(|(_, version, _)| version.patch > MOST_PATCHES).filter_map(warn).collect()
}

fn pinned_installers(rendered: &Rendered) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for (scope, group) in &rendered.release.facts.groups {
        let documents = rendered.cluster.patches(scope).flat_map(Node::one_or_many);
        for document in documents {
            let by_operation = match document.get("path").and_then(Node::text) {
                Some("/machine/install/image") => document.get("value"),
                _ => None,
            };
            let Some(image) = document.dig(&["machine", "install", "image"]).or(by_operation) else { continue };
            let tag = image.text().and_then(|text| text.split('@').next()?.rsplit_once(':')?.1.parse::<Version>().ok());
            let schematic = &rendered.cluster.spec.talos_in(scope).schematic;
            let id = if *schematic == Default::default() { None } else { schematic_id(schematic, image).ok() };
            if let Some(tag) = tag.filter(|tag| *tag != group.talos) {
                let warning = Diagnostic::warning(
                    image.at(),
                    format!("this installs Talos {tag}, but `talos.version` is {}", group.talos),
                );
                found
                    .push(warning.help("end it with :${talos.version}, or remove it and let varve name the installer"));
            } else if id.is_some_and(|id| image.text().is_some_and(|text| !text.contains(&id))) {
                let warning = Diagnostic::warning(image.at(), "this installer image overrides `talos.schematic`");
                found.push(warning.help("remove it, and let varve name the installer"));
            }
        }
    }
    found
}
