//! The versions at which a route stops: one minor at a time, and only at pairs that Talos supports.

use std::collections::{BTreeMap, BTreeSet};

use crate::backend::{Rendered, Running};
use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::support::Product;
use crate::model::{Facts, Minor, Scope, Version};

/// A longer way is a typo, and is refused as a skip.
const MAX_MINORS: u16 = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub kubernetes: Version,
    /// For each group of the target.
    pub talos: BTreeMap<Scope, Version>,
}

fn via(product: Product, target: &Rendered) -> &[Version] {
    let via = &target.cluster.spec.upgrades.via;
    if product == Product::Talos { &via.talos } else { &via.kubernetes }
}

fn via_at(product: Product, minor: Minor, target: &Rendered) -> Option<&Version> {
    via(product, target).iter().find(|version| version.minor == minor)
}

/// Those strictly between the two. Routes only go up.
fn minors_between(from: &Version, to: &Version) -> Vec<Minor> {
    if from.minor.major != to.minor.major || to.minor.minor.saturating_sub(from.minor.minor) > MAX_MINORS {
        return Vec::new();
    }
    (from.minor.next().minor..to.minor.minor).map(|minor| Minor { minor, ..from.minor }).collect()
}

fn step_toward(product: Product, from: &Version, to: &Version, target: &Rendered) -> Version {
    let next = minors_between(from, to).first().and_then(|minor| via_at(product, *minor, target));
    next.unwrap_or(to).clone()
}

impl Stop {
    /// A group that `facts` lacks is new, and sets out with the others.
    pub fn of(facts: &Facts, target: &Rendered) -> Self {
        let others = facts.versions().map(|versions| versions.talos);
        let version_of = |scope: &Scope, wanted: &Version| match facts.groups.get(scope) {
            Some(group) => group.talos.clone(),
            None => others.as_ref().filter(|others| others.minor < wanted.minor).unwrap_or(wanted).clone(),
        };
        let groups = target.release.facts.groups.iter();
        Self {
            kubernetes: facts.kubernetes.clone(),
            talos: groups.map(|(scope, group)| (scope.clone(), version_of(scope, &group.talos))).collect(),
        }
    }

    /// Someone may have upgraded the cluster by hand.
    pub fn raised_to(mut self, running: &Running) -> Self {
        let raise = |version: &mut Version, reported: Option<&Version>| {
            if let Some(reported) = reported.filter(|reported| reported.minor > version.minor) {
                *version = reported.clone();
            }
        };
        raise(&mut self.kubernetes, running.kubernetes.as_ref());
        for (scope, talos) in &mut self.talos {
            raise(talos, running.talos_by_group.get(scope).or(running.talos.as_ref()));
        }
        self
    }

    /// Each version, with the one that the target has in its place.
    fn against<'r>(&'r self, target: &'r Rendered) -> impl Iterator<Item = (Product, Scope, &'r Version, &'r Version)> {
        let wanted = &target.release.facts;
        let talos =
            self.talos.iter().map(|(scope, talos)| (Product::Talos, scope.clone(), talos, &wanted.groups[scope].talos));
        talos.chain([(Product::Kubernetes, Scope::Cluster, &self.kubernetes, &wanted.kubernetes)])
    }

    /// Whether some minor of the target is higher, and none is lower.
    pub fn is_on_the_way_to(&self, target: &Rendered) -> bool {
        self.against(target).any(|(.., own, wanted)| own.minor < wanted.minor)
            && self.against(target).all(|(.., own, wanted)| own.minor <= wanted.minor)
    }

    /// The same minors, with git's patch versions for those that the step from `start` brings. So a step that fails
    /// can be mended by an edit of `upgrades.via`.
    pub fn with_patches_of(&self, target: &Rendered, start: &Self) -> Self {
        let patched = |product: Product, own: &Version, before: &Version, wanted: &Version| {
            if own == before {
                own.clone()
            } else if own.minor == wanted.minor {
                wanted.clone()
            } else {
                via_at(product, own.minor, target).unwrap_or(own).clone()
            }
        };
        let wanted = &target.release.facts;
        let talos = |(scope, own): (&Scope, &Version)| {
            (scope.clone(), patched(Product::Talos, own, &start.talos[scope], &wanted.groups[scope].talos))
        };
        Self {
            kubernetes: patched(Product::Kubernetes, &self.kubernetes, &start.kubernetes, &wanted.kubernetes),
            talos: self.talos.iter().map(talos).collect(),
        }
    }

    fn with_next_talos(&self, target: &Rendered) -> Self {
        let next = |(scope, talos): (&Scope, &Version)| {
            (scope.clone(), step_toward(Product::Talos, talos, &target.release.facts.groups[scope].talos, target))
        };
        Self { talos: self.talos.iter().map(next).collect(), kubernetes: self.kubernetes.clone() }
    }

    fn with_next_kubernetes(&self, target: &Rendered) -> Self {
        let kubernetes = step_toward(Product::Kubernetes, &self.kubernetes, &target.release.facts.kubernetes, target);
        Self { kubernetes, talos: self.talos.clone() }
    }

    fn is_supported(&self, config: &Config) -> bool {
        self.talos.values().all(|talos| config.unsupported(talos.minor, self.kubernetes.minor).is_none())
    }
}

/// The stops before the target. There are none if it is one step away.
pub fn between(start: &Stop, target: &Rendered, config: &Config) -> Result<Vec<Stop>, Vec<Diagnostic>> {
    if start.against(target).all(|(.., own, wanted)| minors_between(own, wanted).is_empty()) {
        return Ok(Vec::new());
    }
    let errors: Vec<Diagnostic> = start.against(target).filter_map(|way| missing_versions(way, target)).collect();
    if !errors.is_empty() {
        return Err(errors);
    }
    let end = Stop::of(&target.release.facts, target);
    let mut search = Search { target, config, end, dead_ends: Vec::new() };
    search.from(start).ok_or_else(|| {
        let at = target.cluster.tree.nearest(&["kubernetes", "version"]).at();
        let error = Diagnostic::error(at, "no route to these versions keeps to pairs that Talos supports");
        vec![error.help("see `compatibility` in varve.yaml")]
    })
}

struct Search<'r> {
    target: &'r Rendered,
    config: &'r Config,
    end: Stop,
    dead_ends: Vec<Stop>,
}

impl Search<'_> {
    /// Both versions move at once where they can, since a machine that is replaced takes both in one go.
    fn from(&mut self, here: &Stop) -> Option<Vec<Stop>> {
        let (talos, kubernetes) = (here.with_next_talos(self.target), here.with_next_kubernetes(self.target));
        for next in [talos.with_next_kubernetes(self.target), talos, kubernetes] {
            if next == self.end {
                return Some(Vec::new());
            }
            if next == *here || !next.is_supported(self.config) || self.dead_ends.contains(&next) {
                continue;
            }
            match self.from(&next) {
                Some(rest) => return Some([vec![next], rest].concat()),
                None => self.dead_ends.push(next),
            }
        }
        None
    }
}

/// The error for a way that `upgrades.via` does not cover, with the lines that would.
fn missing_versions(way: (Product, Scope, &Version, &Version), target: &Rendered) -> Option<Diagnostic> {
    let (product, scope, from, to) = way;
    let minors = minors_between(from, to);
    if minors.iter().all(|minor| via_at(product, *minor, target).is_some()) {
        return None;
    }
    let spec = &target.cluster.spec;
    let images = spec.refined(&scope).map_or(&spec.machine, |refined| &refined.machine).versions_with_images();
    let proposal = |minor: &Minor| {
        let with_image = images.iter().filter(|image| product == Product::Talos && image.minor == *minor);
        let known = via_at(product, *minor, target).or(with_image.max_by_key(|image| image.patch)).cloned();
        known.or(product.newest_known(*minor)).unwrap_or(Version { minor: *minor, patch: 0, suffix: String::new() })
    };
    let steps: Vec<Version> = minors.iter().map(proposal).collect();
    let listed: BTreeSet<_> =
        via(product, target).iter().chain(&steps).map(|step| (step.minor, step.to_string())).collect();
    let listed: Vec<String> = listed.into_iter().map(|(_, version)| version).collect();
    let mut help = format!("to step through, set upgrades: {{via: {{{}: [{}]}}}}", product.key(), listed.join(", "));

    let without_image: Vec<String> =
        steps.iter().filter(|step| !images.contains(step)).map(|step| format!("{step}: IMAGE")).collect();
    if product == Product::Talos && !images.is_empty() && !without_image.is_empty() {
        help += &format!(" and add machine: {{images: {{{}}}}}", without_image.join(", "));
    }
    let at = target.cluster.scope(&scope).nearest(&[product.key(), "version"]).at();
    Some(Diagnostic::error(at, format!("{product} {from} to {to} skips a minor version")).help(help))
}
