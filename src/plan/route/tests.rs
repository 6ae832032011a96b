use super::*;
use crate::backend::Fleet;
use crate::inventory::fixture::snapshot;
use crate::model::Impact;

const VIA: &str = "upgrades: {via: {talos: [v1.12.6], kubernetes: [v1.30.9, v1.31.9, v1.32.9, v1.33.7, v1.34.3]}}";

fn fleet(site: &str, team: &str) -> Fleet {
    let fleet = Fleet::render(&snapshot([site, team, ""], &[])).unwrap();
    assert!(fleet.members[0].rendered.is_some(), "{:?}", fleet.members[0].entry.diagnostics);
    fleet
}

fn cluster(fleet: &Fleet) -> &Rendered {
    fleet.members[0].rendered.as_ref().unwrap()
}

fn versions(talos: &str, kubernetes: &str) -> String {
    format!("talos: {{version: {talos}}}\nkubernetes: {{version: {kubernetes}}}")
}

fn between<'a>(old: &Fleet, new: &'a Fleet) -> Result<Vec<&'a Rendered>, Vec<Diagnostic>> {
    steps(&Stop::of(&cluster(old).release.facts, cluster(new)), cluster(new), &new.settings.config)
}

/// The pairs of the route, or else its first error.
fn route(old: &str, new: &str, team: &str) -> String {
    match between(&fleet(old, ""), &fleet(new, team)) {
        Ok(steps) => {
            let pairs = versions_of(&steps).into_iter().map(|pair| format!("{} {}", pair.talos, pair.kubernetes));
            pairs.collect::<Vec<_>>().join(", ")
        }
        Err(errors) => format!("{}; {}", errors[0].message, errors[0].help.as_ref().unwrap()),
    }
}

#[test]
fn a_route_moves_both_versions_at_once_where_the_pair_is_supported() {
    let (old, new) = (versions("v1.11.6", "v1.32.9"), versions("v1.13.9", "v1.35.0"));
    assert_eq!(route(&old, &new, VIA), "v1.12.6 v1.33.7, v1.13.9 v1.34.3, v1.13.9 v1.35.0");
    assert_eq!(route(&old, &versions("v1.12.6", "v1.33.7"), ""), "v1.12.6 v1.33.7");
}

#[test]
fn a_route_holds_one_version_back_where_talos_does_not_support_the_pair() {
    let policy = "format: 1
layers: [base, 'sites/{site}', 'teams/{team}']
compatibility: {v1.12: {kubernetes: {min: v1.34, max: v1.35}}}";
    let head = |policy| snapshot([&versions("v1.13.9", "v1.34.3"), VIA, ""], &[("varve.yaml", policy)]);
    let (old, new) = (fleet(&versions("v1.11.6", "v1.32.9"), ""), Fleet::render(&head(policy)).unwrap());
    let pairs: Vec<String> = versions_of(&between(&old, &new).unwrap()).iter().map(Versions::to_string).collect();
    assert_eq!(pairs[..2], ["Talos v1.11.6 with Kubernetes v1.33.7", "Talos v1.12.6 with Kubernetes v1.34.3"]);

    let impassable = policy.replace("min: v1.34", "min: v1.35");
    let errors = between(&old, &Fleet::render(&head(&impassable)).unwrap()).err().unwrap();
    assert!(errors[0].message.starts_with("no route"));
}

#[test]
fn what_a_route_lacks_is_printed_as_lines_to_add() {
    let new = versions("v1.13.9", "v1.33.7");
    assert_eq!(
        route("", &new, ""),
        "Talos v1.11.6 to v1.13.9 skips a minor version; to step through, set upgrades: {via: {talos: [v1.12.6]}}"
    );
    assert!(route("", &new, "machine: {images: {v1.12.6: null}}").contains("]}} and add machine: {images: {v1.12."));
    assert_eq!(
        route("", &new, "upgrades: {via: {talos: [v1.12.5]}}"),
        "no proxmox image for Talos v1.12.5, in a step of its route; add it to machine.images in base.yaml: {v1.12.5: IMAGE}"
    );
}

#[test]
fn a_step_renders_as_git_would_with_those_versions_whatever_refers_to_them() {
    let site = |talos: &str, config: &str, kubernetes: &str| {
        format!(
            "vars: {{os: {talos}}}
talos:
  version: ${{vars.os}}
  configVersion: {config}
  patches:
    read: {{machine: {{env: {{A: 'os-${{vars.os}}', B: '${{talos.version}}', C: 'k-${{kubernetes.version}}'}}}}}}
    coincidence: {{machine: {{env: {{D: 1.13.9}}}}}}
kubernetes: {{version: {kubernetes}}}"
        )
    };
    let (old, new) = (fleet("", ""), fleet(&site("v1.13.9", "v1.13", "1.35.0"), VIA));
    let by_hand = fleet(&site("v1.12.6", "v1.12", "1.34.3"), VIA);
    assert_eq!(between(&old, &new).unwrap()[0].release, cluster(&by_hand).release);
}

#[test]
fn each_group_moves_from_its_own_version_and_a_new_one_sets_out_with_the_others() {
    let old = fleet("pools: {general: {talos: {version: v1.12.6}}}", "");
    let new = fleet("talos: {version: v1.13.9}\npools: {fresh: {replicas: 1}}", VIA);
    let steps = between(&old, &new).unwrap();
    let first = steps[0].release.facts.groups.iter().map(|(scope, group)| format!("{scope} {}", group.talos));
    assert_eq!(first.collect::<Vec<_>>(), ["controlPlane v1.12.6", "pools.fresh v1.12.6", "pools.general v1.13.9"]);

    let legs = legs(&cluster(&old).release, &steps, &new.settings.config);
    assert_eq!(Effect::total(&total_effects(&[], &legs)), (Impact::Replace, Some(3 + 2 + 3 + 1)));
}

#[test]
fn two_versions_of_one_minor_are_an_error_at_the_second() {
    let team = "upgrades:\n  via:\n    talos:\n      - v1.12.5\n      - 1.12.6";
    let fleet = Fleet::render(&snapshot(["", team, ""], &[])).unwrap();
    let error = fleet.members[0].entry.diagnostics[0].to_string();
    assert!(error.starts_with("teams/t.yaml:5: v1.12.5 and v1.12.6 are both of v1.12"), "{error}");
}
