//! The rules of docs/architecture.md.

use std::fs;
use std::path::{Path, PathBuf};

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// In the order of lib.rs.
fn modules() -> Vec<String> {
    let root = fs::read_to_string(source().join("lib.rs")).unwrap();
    root.lines().filter_map(|line| Some(line.strip_prefix("mod ")?.strip_suffix(';')?.to_owned())).collect()
}

fn files(path: &Path) -> Vec<(PathBuf, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => {
            let path = if path.extension().is_none() { path.with_extension("rs") } else { path.to_owned() };
            Vec::from_iter(
                (path.extension().unwrap() == "rs").then(|| (path.clone(), fs::read_to_string(path).unwrap())),
            )
        }
    }
}

/// The modules that a file names after `crate::`, alone or in braces.
fn named_in(text: &str) -> Vec<&str> {
    fn first_word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let paths = text.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_word).collect()
}

#[test]
fn a_module_uses_only_those_above_it_in_the_documented_order() {
    assert_eq!(named_in("use crate::{a, b::C};\nlet x = crate::d::e();"), ["a", "b", "d"]);
    let modules = modules();
    for (rank, module) in modules.iter().enumerate() {
        for (path, text) in files(&source().join(module)) {
            let upward: Vec<_> =
                named_in(&text).into_iter().filter(|name| modules[rank + 1..].iter().any(|it| it == name)).collect();
            assert!(upward.is_empty(), "{} uses {upward:?}", path.display());
        }
    }
    let page = fs::read_to_string(source().join("../docs/architecture.md")).unwrap();
    let cells = page.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    let documented: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert_eq!(documented, modules.iter().filter(|name| *name != "fuzz").collect::<Vec<_>>());
}

#[test]
fn decisions_are_pure_and_one_module_names_the_yaml_crates() {
    let modules = modules();
    let rank = |name: &str| modules.iter().position(|module| module == name).unwrap();
    for module in &modules {
        let mut banned = if module == "yaml" { vec![] } else { vec!["serde_yaml", "granit_parser"] };
        if (rank("model")..=rank("report")).contains(&rank(module)) {
            banned.extend([
                "async ",
                "tokio",
                "std::fs",
                "std::env",
                "std::net::Tcp",
                "std::process",
                "Timestamp::now",
                "Instant::now",
            ]);
        }
        for (path, text) in files(&source().join(module)) {
            // This test is told by its environment how many histories to run.
            if path.ends_with("plan/simulation/mod.rs") {
                continue;
            }
            assert_eq!(banned.iter().find(|word| text.contains(*word)), None, "in {}", path.display());
        }
    }
}

#[test]
fn the_planner_and_the_reconciler_name_no_back_end_and_no_kind() {
    let banned = ["BackendKind", "kind == \"", "kind != \"", "kind.ends_with", "by_kind", "\"seam\"", "\"capi\""];
    let is_test =
        |path: &Path| ["simulation", "compatibility", "tests"].iter().any(|name| path.iter().any(|part| part == *name));
    for (path, text) in ["plan", "reconcile"].iter().flat_map(|module| files(&source().join(module))) {
        if !is_test(&path.strip_prefix(source()).unwrap().with_extension("")) {
            assert_eq!(banned.iter().find(|word| text.contains(*word)), None, "in {}", path.display());
        }
    }
}
