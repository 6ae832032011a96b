use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};

use super::fixture::snapshot;
use super::provenance::origins;
use super::{Cluster, Inventory};
use crate::model::Scope;

fn load(layers: [&str; 3], files: &[(&str, &str)]) -> Result<Cluster, Vec<String>> {
    let describe =
        |errors: &[crate::diagnostic::Diagnostic]| errors.iter().map(ToString::to_string).collect::<Vec<_>>();
    let snapshot = snapshot(layers, files);
    let entry = Inventory::load(&snapshot).map_err(|errors| describe(&errors))?.entries.remove(0);
    entry.cluster.ok_or_else(|| describe(&entry.diagnostics))
}

#[track_caller]
fn value_with(layers: [&str; 3], files: &[(&str, &str)], path: &str) -> Json {
    load(layers, files).unwrap().tree.find(&path.parse().unwrap()).map(|node| node.to_json()).unwrap_or_default()
}

#[track_caller]
fn value(layers: [&str; 3], path: &str) -> Json {
    value_with(layers, &[], path)
}

#[track_caller]
fn assert_error_with(layers: [&str; 3], files: &[(&str, &str)], expected: &str) {
    let errors = load(layers, files).err().unwrap_or_default();
    assert!(errors.len() == 1 && errors[0].contains(expected), "expected only {expected:?}, got {errors:#?}");
}

#[track_caller]
fn assert_error(layers: [&str; 3], expected: &str) {
    assert_error_with(layers, &[], expected);
}

fn plain_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        (0..9).prop_map(Json::from),
        "[a-c1 ]{0,2}".prop_map(Json::from)
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Json::from),
            4 => prop::collection::btree_map("[a-c]", inner, 0..4).prop_map(|map| map.into_iter().collect()),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(7386), ..Config::default() })]

    #[test]
    fn merging_plain_values_agrees_with_rfc_7386(patches in prop::array::uniform3(plain_json())) {
        let patches = patches.map(|patch| json!({"x": patch}));
        let mut expected = json!({});
        patches.iter().for_each(|patch| json_patch::merge(&mut expected, patch));
        let texts = patches.map(|patch| format!("vars: {patch}"));
        prop_assert_eq!(value(texts.each_ref().map(String::as_str), "vars"), expected);
    }

    #[test]
    fn no_file_makes_loading_panic(words in prop::collection::vec(prop::sample::select(&[
        "vars: ", "pools: ", "talos: ", "patches: ", "locked: ", "machine: ", "workers: ", "nodes: ", "a: ", "$append: ", "$remove: ",
        "$replace: ", "$file: ", "$include: ", "{", "{", "}", "}", "[", "]", ", ", "\n", "\n  ", "null", "'${vars}'", "'${vars.a}'",
        "'${pools}'", "'x${pool.name}'", "sites/s.yaml", "&a ", "*a ", "<<: ", "vars", "1",
    ][..]), 0..14)) {
        let text = words.concat();
        if let Err(errors) = load([&text, &text, ""], &[]) {
            prop_assert!(!errors.is_empty());
        }
    }
}

#[test]
fn operators_edit_or_discard_what_is_inherited() {
    let site = "vars: {list: [a, b], map: {a: 1}, b: b}";
    assert_eq!(
        value(
            [site, "vars: {list: {$append: [c]}}", "vars: {list: {$remove: ['${vars.b}'], $append: [d]}}"],
            "vars.list"
        ),
        json!(["a", "c", "d"])
    );
    assert_eq!(
        value([site, "vars: {map: {$replace: {b: 2}}}", "vars: {map: {c: 3}}"], "vars.map"),
        json!({"b": 2, "c": 3})
    );
    assert_eq!(value([site, "vars: {list: null}", "vars: {list: {$append: [z]}}"], "vars.list"), json!(["z"]));
    assert_error([site, "vars: {map: {$append: [z]}}", ""], "teams/t.yaml:1: only a list can be edited");
    assert_error([site, "vars: {list: {$apend: [z]}}", ""], "did you mean `$append`?");
    assert_error([site, "vars: {list: {$append: z}}", ""], "`$append` takes a list");
}

#[test]
fn a_patch_is_replaced_as_a_whole_and_keeps_its_nulls() {
    let site = "talos: {patches: {a: {machine: {x: 1}}, b: {machine: {y: 1}}}}";
    assert_eq!(
        value([site, "talos: {patches: {a: {machine: {z: null}}, b: null}}", ""], "talos.patches"),
        json!({"a": {"machine": {"z": null}}})
    );
}

#[test]
fn file_is_literal_and_include_resolves() {
    let files =
        [("p.yaml", "text: ${name}\n"), ("two.yaml", "a: 1\n---\nb: 2\n"), ("loop.yaml", "x: {$include: loop.yaml}")];
    let site = "vars: {a: {$file: p.yaml}, b: {$include: p.yaml}, c: {$file: two.yaml}, d: '${vars.a.text}'}";
    assert_eq!(
        value_with([site, "", ""], &files, "vars"),
        json!({"a": {"text": "${name}"}, "b": {"text": "c"}, "c": [{"a": 1}, {"b": 2}], "d": "${name}"})
    );
    assert_error_with(["vars: {$include: loop.yaml}", "", ""], &files, "files include each other");
    assert_error_with(["vars: {$file: q.yaml}", "", ""], &files, "there is no file `q.yaml` (did you mean `p.yaml`?)");
    for path in ["../x.yaml", "/etc/passwd", ".git/config"] {
        assert_error([&format!("vars: {{$file: {path}}}"), "", ""], "outside");
    }
}

#[test]
fn a_narrower_scope_beats_a_later_layer() {
    let layers = [
        "workers: {machine: {cores: 8}}\npools: {big: {replicas: 1, machine: {cores: 32}}}",
        "",
        "machine: {cores: 4}",
    ];
    assert_eq!(
        ["controlPlane", "pools.general", "pools.big"].map(|scope| value(layers, &format!("{scope}.machine.cores"))),
        [4, 8, 32]
    );
    assert_eq!(value(layers, "pools.big.machine.memory"), "4Gi");
}

#[test]
fn operators_in_a_scope_act_on_the_wider_scope() {
    let site = "talos: {schematic: {extensions: [a]}, patches: {p: {machine: {}}}}";
    let pool = "pools: {general: {talos: {schematic: {extensions: {$append: [b]}}, patches: {p: null}}}}";
    let layers = [site, pool, "talos: {schematic: {extensions: {$append: [c]}}}"];
    assert_eq!(value(layers, "pools.general.talos.schematic.extensions"), json!(["a", "c", "b"]));
    assert_eq!(value(layers, "pools.general.talos.patches"), json!({}));
    // A null takes back the scope's own setting first.
    assert_eq!(
        value(
            ["workers: {machine: {cores: 8}}", "workers: {machine: {cores: null}}", ""],
            "pools.general.machine.cores"
        ),
        2
    );
}

#[test]
fn patches_go_in_scope_order_then_by_name() {
    let site = "talos: {patches: {z: {n: 1}, b: {n: 0}, a: {n: x}}}\nworkers: {talos: {patches: {m: {n: 2}}}}";
    let cluster = load([site, "pools: {general: {talos: {patches: {a: {n: 3}}}}}", ""], &[]).unwrap();
    assert_eq!(
        cluster.patches(&Scope::Pool("general".into())).map(|patch| patch.to_json()["n"].clone()).collect::<Vec<_>>(),
        [0, 1, 2, 3]
    );
}

#[test]
fn a_lock_holds_in_every_scope() {
    let site = "talos: {version: v1.11.6}\nlocked: [talos.version]";
    for team in [
        "talos: {version: v1.12.6}",
        "pools: {general: {talos: {version: v1.12.6}}}",
        "workers: {talos: '${vars.t}'}\nvars: {t: {version: v1.12.6}}",
        "talos: {$replace: {configVersion: v1.11}}",
    ] {
        assert_eq!(value([site, team, ""], "pools.general.talos.version"), "v1.11.6", "{team}");
        assert_error([site, "", team], "`talos.version` is locked by sites/s.yaml:2");
    }
    assert_eq!(value([site, "talos: {version: v1.12.6}", "talos: {version: 1.11.6}"], "talos.version"), "v1.11.6");
    let cluster = load([site, "talos: {version: v1.12.6}", ""], &[]).unwrap();
    let origin = &origins(&cluster.tree, &"controlPlane.talos.version".parse().unwrap())[0];
    assert_eq!(
        (origin.lock().unwrap().to_string(), origin.held()[0].at().to_string()),
        ("sites/s.yaml:2".into(), "teams/t.yaml:1".into())
    );
}

#[test]
fn locks_accumulate_have_exceptions_and_must_name_a_setting() {
    let raise = "machine: {cores: 9}";
    assert_eq!(value(["locked: [{path: machine.cores, except: {name: c}}]", "", raise], "machine.cores"), 9);
    assert_error(
        ["locked: [{path: machine.cores, except: {name: d}}]", "locked: [paused]", raise],
        "is locked by sites/s.yaml:1",
    );
    assert_eq!(
        value(
            ["locked: [machine]", "machine: {cores: 4}\nlocked: [machine.cores]", "machine: {cores: 2}"],
            "controlPlane.machine.cores"
        ),
        2
    );
    assert_eq!(value(["locked: [machine.disk]", "machine: {disk: 9Gi}", ""], "controlPlane.machine.disk"), Json::Null);
    assert_error(["locked: [talos.verison]", "", ""], "did you mean `version`?");
    assert_error(["locked: [paused]", "locked: null", ""], "locks accumulate");
}

#[test]
fn references_keep_their_type_and_see_their_scope() {
    let site = "vars: {n: 8, big: {cores: '${vars.n}'}, v: 1.30, text: 'v${vars.v}-${layers.site}-$${x}-${machine.images[\"v1.12.6\"]}'}";
    let layers =
        [site, "workers: {machine: '${vars.big}', talos: {patches: {p: {name: '${pool.name}-${machine.cores}'}}}}", ""];
    assert_eq!(value(layers, "vars.text"), "v1.30-s-${x}-112");
    assert_eq!(
        [value(layers, "pools.general.machine.cores"), value(layers, "pools.general.machine.memory")],
        [json!(8), json!("4Gi")]
    );
    assert_eq!(value(layers, "pools.general.talos.patches.p.name"), "general-8");
}

#[test]
fn bad_references_are_errors() {
    assert_error(
        ["vars: {ntp: a, b: '${vars.npt}'}", "", ""],
        "sites/s.yaml:1: `${vars.npt}` is not defined (did you mean `vars.ntp`?)",
    );
    assert_error(["vars:\n  a: x${vars.b}\n  b: ${vars.a}", "", ""], "sites/s.yaml:2: references form a cycle");
    assert_error(["vars: {a: {b: '${vars.a}'}}", "", ""], "references form a cycle");
    assert_error(["vars: {a: [], b: 'x${vars.a}'}", "", ""], "cannot be part of a text");
    assert_error(["talos: {patches: {p: {a: '${pool.name}'}}}", "", ""], "only in the settings of a pool");
    assert_eq!(value(["vars: {a: '${vars.nowhere}'}", "vars: {a: 1}", ""], "vars.a"), 1);
}

#[test]
fn reference_bombs_are_refused() {
    for body in ["['${vars.aN}', '${vars.aN}', '${vars.aN}']", "'${vars.aN}${vars.aN}${vars.aN}'"] {
        let levels = (1..25).map(|level| format!("  a{level}: {}\n", body.replace('N', &(level - 1).to_string())));
        let errors = load([&format!("vars:\n  a0: x\n{}", levels.collect::<String>()), "", ""], &[]).err().unwrap();
        assert!(errors[0].contains("references expand to more than"), "{errors:?}");
    }
}

#[test]
fn a_fields_type_decides_how_a_scalar_reads() {
    let own = "labels: {a: 1.30, b: no, c: 0755, d: true}\npaused: yes\ntalos: {version: 1.12.6, configVersion: 1.10}\nvars: {mode: 0755}";
    assert_eq!(value(["", "", own], "labels"), json!({"a": "1.30", "b": "no", "c": "0755", "d": "true"}));
    assert_eq!(
        ["paused", "talos.version", "talos.configVersion", "vars.mode"].map(|path| value(["", "", own], path)),
        [json!(true), json!("v1.12.6"), json!("v1.10"), json!("0755")]
    );
    assert_error(["machine: {cores: 010}", "", ""], "`cores` must be a whole number");
    assert_error(["kubernetes: {version: 1.30}", "", ""], "must be a full version like v1.12.6, not `1.30`");
}

#[test]
fn mistakes_are_caught_even_where_a_later_layer_hides_them() {
    assert_error(["machine: {cores: many}", "machine: {cores: 2}", ""], "sites/s.yaml:1");
    assert_error(["machine: {coers: null}", "", ""], "did you mean `cores`?");
    assert_error(["name: x", "", ""], "belongs in a cluster's own file");
    assert_error(
        ["talos: {configVersion: null}", "", ""],
        "sites/s.yaml:1: `configVersion` is required, and this removes it",
    );
    assert_error(
        ["pools: {general: {remove: true}}", "", "pools: {general: {replicas: 9}}"],
        "which sites/s.yaml:1 removes",
    );
}

#[test]
fn layers_can_be_reordered_and_invented() {
    let config = "format: 1\nlayers: [base, 'teams/{team}', 'sites/{site}', 'teams/{team}/{site}', {path: 'racks/{rack}', optional: true}]";
    let layers = ["vars: {a: site}", "vars: {a: team}", ""];
    assert_eq!(value_with(layers, &[("varve.yaml", config)], "vars.a"), "site");
    assert_eq!(value_with(layers, &[("varve.yaml", config), ("teams/t/s.yml", "vars: {a: both}")], "vars.a"), "both");
    for (own, expected) in [
        ("{site: s}", "does not name its team"),
        ("{site: s, team: t, rack: r}", "there is no racks/r.yaml"),
        ("{site: s, taem: t}", "did you mean `team`?"),
    ] {
        assert_error_with(layers, &[("varve.yaml", config), ("clusters/c.yaml", &format!("layers: {own}"))], expected);
    }
    assert_error_with(layers, &[("sites/s.yml", "")], "both sites/s.yaml and sites/s.yml exist");
    assert_error_with(layers, &[("varve.yaml", "format: 2\nnew: 1")], "reads only inventory format 1");
    assert_error_with(layers, &[("clusters/x/c.yaml", "layers: {site: s, team: t}")], "two clusters are named `c`");
}

#[test]
fn a_value_remembers_what_it_overrode() {
    let cluster = load(
        [
            "machine: {cores: 3}\nworkers: {machine: {cores: 4}}",
            "machine: {$replace: {cores: 5}}",
            "workers: {machine: {cores: 6}}",
        ],
        &[],
    )
    .unwrap();
    let origin = &origins(&cluster.tree, &"pools.general.machine.cores".parse().unwrap())[0];
    let trail: Vec<String> = [origin.node]
        .into_iter()
        .chain(origin.overridden())
        .map(|node| format!("{} {}", node.to_json(), node.at()))
        .collect();
    assert_eq!(
        trail,
        ["6 clusters/c.yaml:1", "4 sites/s.yaml:2", "5 teams/t.yaml:1", "3 sites/s.yaml:1", "2 base.yaml:5"]
    );
}
