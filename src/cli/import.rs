//! `varve import`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value as Json, json};

use super::args::ImportArgs;
use super::inspect::print_errors;
use super::shared::{Format, Shared};
use super::{Answer, files, import_metal, print, print_stderr, show};
use crate::backend;
use crate::diagnostic::{Diagnostic, Problems};
use crate::import::Options;
use crate::inventory::{Completeness, Files, Shape, conform, is_yaml};
use crate::kube::{Api, Observer};
use crate::model::spec::Labels;
use crate::model::{Attributes, Kind, Listing, LiveObject, ObjectId};
use crate::report;
use crate::source::Source;
use crate::yaml::{self, Node};

pub async fn import(shared: &Shared, args: &ImportArgs) -> Result<Answer> {
    let format = shared.format(&[Format::Json])?;
    let layer = |argument: &String| {
        argument
            .split_once('=')
            .map(|(layer, label)| (layer.to_owned(), label.to_owned()))
            .context("--layer takes LAYER=LABEL")
    };
    let options = Options {
        names: args.clusters.clone(),
        selector: shared.selector()?,
        layer_labels: args.layer.iter().map(layer).collect::<Result<_>>()?,
        mapping: args.mapping.as_deref().map(mapping).transpose()?.unwrap_or_default(),
        talos_version: args.talos_version.clone(),
        allow_secrets: args.allow_plaintext_secrets,
    };
    let mut left_out = Vec::new();
    let metal = match (&args.talhelper, &args.talosconfig) {
        (Some(path), _) => match import_metal::from_talhelper(path)? {
            None => return Ok(Answer::No),
            cluster => cluster,
        },
        (_, Some(path)) => {
            let inventory = shared.source().and_then(|source| source.snapshot(None)).ok();
            Some(import_metal::from_nodes(path, args, inventory.as_ref()).await?)
        }
        _ => None,
    };
    let next = if metal.is_some() {
        "`varve machineconfig` to read each node's config, and commit"
    } else {
        "`varve drift` until it shows no findings, commit, and `varve adopt`"
    };
    let objects = match &args.from {
        _ if metal.is_some() => Vec::new(),
        Some(path) => match manifests(path, &mut left_out)? {
            Some(objects) => objects,
            None => return Ok(Answer::No),
        },
        None => live_objects(&shared.api().await?).await?,
    };
    if !args.dry_run && !shared.repo.contains(':') {
        std::fs::create_dir_all(&shared.repo).with_context(|| format!("cannot create {}", shared.repo))?;
    }
    let source = shared.source()?;
    let (folder, snapshot) = (source.folder()?, source.snapshot(None)?);
    let import = match metal {
        Some(cluster) => crate::import::metal::import(cluster, &snapshot, &options),
        None => crate::import::import(&objects, &snapshot, &options),
    };
    let import = match import {
        Ok(import) => import,
        Err(problems) => return Ok(Answer::no_if(print_errors(&problems, &snapshot))),
    };
    if let Some(name) = args.clusters.iter().find(|name| import.clusters.iter().all(|cluster| cluster.name != **name)) {
        bail!("found no cluster `{name}`");
    }
    ensure!(!import.clusters.is_empty(), "found no cluster to import");
    // A management cluster always has leftovers, such as old templates; a folder has what someone wrote.
    if args.from.is_some() {
        left_out.extend(import.unused.iter().map(ObjectId::to_string));
    }
    if !args.dry_run {
        files::create(&folder, &import.files.clone().into_iter().collect())?;
    }
    match format {
        Format::Json => print(&report::json(
            &json!({"clusters": import.clusters, "files": import.files.keys().collect::<Vec<_>>(), "leftOut": left_out}),
        ))?,
        _ => show(&report::adopt::import_text(&import, &left_out, args.dry_run))?,
    }
    if !args.dry_run && !import.files.is_empty() {
        print_stderr(&format!("next: {next}\n"));
    }
    Ok(Answer::no_if(import.clusters.iter().any(|cluster| cluster.error.is_some())))
}

fn mapping(path: &Path) -> Result<BTreeMap<String, Attributes>> {
    let (name, bytes) =
        (path.display().to_string(), std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?);
    let first = |errors: Vec<Diagnostic>| anyhow!("{}", errors[0]);
    let documents = yaml::decode(&name, &bytes)
        .map_err(|error| vec![error])
        .and_then(|text| yaml::parse(&name, &text))
        .map_err(first)?;
    let Some(written) = documents.first() else { return Ok(BTreeMap::new()) };
    let (shape, mut errors) = (Shape::of(schemars::schema_for!(BTreeMap<String, Labels>).as_value()), Vec::new());
    let tree = conform(written, &shape, &name, Completeness::Whole, &mut errors);
    if errors.is_empty() { Ok(serde_json::from_value(tree.to_json())?) } else { Err(first(errors)) }
}

/// The objects in a folder or a file, in today's API versions. Nothing, after printing what is wrong.
fn manifests(path: &Path, left_out: &mut Vec<String>) -> Result<Option<Vec<LiveObject>>> {
    let only = if path.is_file() { path.file_name().map(|name| name.to_string_lossy()) } else { None };
    let snapshot = Source::folder_snapshot(if only.is_some() {
        path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
    } else {
        path
    })?;
    let (paths, unreadable) = snapshot.list(only.as_deref().unwrap_or_default());
    let mut errors: Vec<Diagnostic> = unreadable.iter().map(|place| place.diagnostic()).collect();
    let (files, mut objects) = (Files::new(&snapshot), BTreeMap::new());
    for file in paths.iter().filter(|file| is_yaml(file) || file.ends_with(".json")) {
        let documents = files.documents(file).map_err(|found| errors.extend(found)).unwrap_or_default();
        for node in documents
            .iter()
            .flat_map(|document| document.get("items").map_or(std::slice::from_ref(document), Node::items))
        {
            let mut object = node.to_json();
            if ObjectId::of(&object).name.is_empty() || ObjectId::of(&object).kind.is_empty() {
                left_out.push(format!("{}, which is not a named object", node.at()));
                continue;
            } else if object["metadata"]["namespace"].is_null() {
                object["metadata"]["namespace"] = json!("default");
            }
            backend::drop_nulls(&mut object);
            let obsolete = backend::modernise(&mut object);
            let id = ObjectId::of(&object);
            left_out.extend(
                obsolete.iter().map(|field| format!("{id} spec.{field}, which its current API version does not have")),
            );
            if objects.insert(id.clone(), LiveObject::from(object)).is_some() {
                errors.push(Diagnostic::error(node.at(), format!("{id} is in these manifests twice")));
            }
        }
    }
    Ok((!print_errors(&Problems::from_iter(errors), &snapshot)).then(|| objects.into_values().collect()))
}

/// The back ends' kinds, and then the kinds that those objects refer to.
async fn live_objects(api: &Api) -> Result<Vec<LiveObject>> {
    let observer = Observer::new(api, "", None);
    let mut objects = Vec::new();
    let mut seen = BTreeSet::new();
    let mut kinds: Vec<Kind> = backend::importers().flat_map(|importer| importer.imported_kinds()).collect();
    while !kinds.is_empty() {
        seen.extend(kinds.iter().map(|kind| (kind.group().to_owned(), kind.kind.clone())));
        for (kind, listing) in observer.observe(std::mem::take(&mut kinds)).await?.0 {
            match listing {
                Listing::Listed { objects: listed, .. } => objects.extend(listed.values().cloned().map(modernised)),
                // An older management cluster may serve it in another version.
                Listing::NotInstalled => {
                    kinds.extend(api.served_kind(kind.group(), &kind.kind).await?.filter(|other| *other != kind))
                }
                Listing::Unreadable(why) => bail!(why),
            }
        }
        let mut referred = BTreeSet::new();
        for object in &objects {
            references(&object["spec"], &mut referred);
        }
        for (group, kind) in referred.into_iter().filter(|wanted| !seen.contains(wanted)).collect::<Vec<_>>() {
            kinds.extend(api.served_kind(&group, &kind).await?);
            seen.insert((group, kind));
        }
    }
    Ok(objects)
}

fn modernised(object: LiveObject) -> LiveObject {
    backend::modernised(&object).map_or(object, LiveObject::from)
}

fn references(value: &Json, found: &mut BTreeSet<(String, String)>) {
    let kind = Kind::of(value);
    let group = value["apiGroup"].as_str().unwrap_or(kind.group());
    if ["infrastructure", "bootstrap", "controlplane"].iter().any(|role| group == format!("{role}.cluster.x-k8s.io")) {
        found.insert((group.to_owned(), kind.kind.clone()));
    }
    for child in value.as_object().into_iter().flat_map(|map| map.values()) {
        references(child, found);
    }
}
