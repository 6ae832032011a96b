//! Laying specs out in files: what a layer's clusters share goes in the layer.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::{Complete, Options, Texts, snapshot, to_file, tree};
use crate::diagnostic::Problems;
use crate::inventory::{Files, Inventory, is_yaml};
use crate::model::{Attributes, Edition, LiveObject};
use crate::source::Snapshot;

const USUAL_LAYERS: [&str; 4] = ["environment", "customer", "site", "provider"];
/// These say which cluster it is, however many happen to agree.
const OWN_KEYS: [&str; 3] = ["namespace", "adopted", "objects"];
/// These render nothing that exists, so a cluster can inherit them unchanged.
const HARMLESS_KEYS: [&str; 3] = ["capi", "vars", "drift"];

pub fn cluster_file(name: &str) -> String {
    format!("clusters/{name}.yaml")
}

pub fn existing_files(inventory: &Snapshot) -> Texts {
    let files = Files::new(inventory);
    let paths = inventory.list("").0.into_iter().filter(|path| is_yaml(path) || path.ends_with(".j2"));
    paths.filter_map(|path| Some((path.clone(), files.text(&path).ok()?))).collect()
}

pub struct Layout {
    /// The layers' names, in order.
    names: Vec<String>,
    has_root_file: bool,
    /// The clusters that the inventory has already.
    pub known: BTreeSet<String>,
}

impl Layout {
    pub fn new(inventory: &Snapshot, options: &Options) -> Result<Self, Problems> {
        if !["varve.yaml", "varve.yml"].iter().any(|file| inventory.exists(file)) {
            let given = options.layer_labels.keys().chain(options.mapping.values().flat_map(Attributes::keys));
            let invented: BTreeSet<&String> = given.filter(|name| !USUAL_LAYERS.contains(&name.as_str())).collect();
            let names = USUAL_LAYERS.map(str::to_owned).into_iter().chain(invented.into_iter().cloned()).collect();
            return Ok(Self { names, has_root_file: false, known: BTreeSet::new() });
        }
        let inventory = Inventory::load(inventory).map_err(Problems::from_iter)?;
        let names = inventory.settings.layer_names().into_iter().map(str::to_owned).collect();
        Ok(Self {
            names,
            has_root_file: true,
            known: inventory.entries.iter().map(|entry| entry.name.clone()).collect(),
        })
    }

    /// From the mapping, or the label given for the layer, or a label that bears the layer's name.
    pub fn layers_of(&self, root: &LiveObject, options: &Options) -> Attributes {
        let labels = || root["metadata"]["labels"].as_object().into_iter().flatten();
        let value = |layer: &String| {
            let labelled = match options.layer_labels.get(layer) {
                Some(label) => root.label(label),
                None => root
                    .label(layer)
                    .or_else(|| labels().find(|(key, _)| key.ends_with(&format!("/{layer}")))?.1.as_str()),
            };
            options
                .mapping
                .get(&root.id().name)
                .and_then(|layers| layers.get(layer))
                .map(String::as_str)
                .or(labelled)
                .filter(|value| !value.is_empty())
        };
        self.names.iter().filter_map(|layer| Some((layer.clone(), value(layer)?.to_owned()))).collect()
    }

    fn root_file(&self, clusters: &[Complete]) -> String {
        let rule = |layer: &String| match clusters.iter().filter(|cluster| cluster.layers.contains_key(layer)).count() {
            0 => None,
            users if users == clusters.len() => Some(json!(format!("{layer}s/{{{layer}}}"))),
            _ => Some(json!({"path": format!("{layer}s/{{{layer}}}"), "optional": true})),
        };
        crate::yaml::to_string(&json!({"format": 1, "layers": self.names.iter().filter_map(rule).collect::<Vec<_>>()}))
    }

    /// The new files. An existing file is never changed: a cluster overrides what it must.
    pub fn arrange(&self, clusters: &[Complete], existing: &Texts) -> Texts {
        let mut files: Texts =
            clusters.iter().flat_map(|cluster| cluster.reading.patch_files.iter().cloned()).collect();
        if !self.has_root_file {
            files.insert("varve.yaml".to_owned(), self.root_file(clusters));
        }
        files.extend(
            clusters.iter().map(|cluster| (cluster_file(&cluster.name), to_file(&json!({"layers": cluster.layers})))),
        );
        let layer_files = self.lift(clusters, existing, &snapshot(existing.iter().chain(&files)));
        files.extend(layer_files);

        let with_layers = snapshot(existing.iter().chain(&files));
        let Ok(inventory) = Inventory::load(&with_layers) else { return files };
        let expand = |patch: &Json| match patch["$file"]
            .as_str()
            .and_then(|path| inventory.files.documents(path).ok())
            .as_deref()
        {
            Some([only]) => only.to_json(),
            Some(documents) => documents.iter().map(|document| document.to_json()).collect(),
            None => patch.clone(),
        };
        for cluster in clusters {
            let mut inherited =
                inventory.inherited_by(&cluster_file(&cluster.name)).map_or(json!({}), |node| node.to_json());
            if let Json::Object(settings) = &mut inherited {
                settings.retain(|key, _| !HARMLESS_KEYS.contains(&key.as_str()));
            }
            let mut own = tree::difference(&cluster.reading.spec, &inherited, false, &expand).unwrap_or(json!({}));
            // Images of other versions are what the next upgrade needs.
            if let Some(Json::Object(images)) = own.pointer_mut("/machine/images") {
                images.retain(|_, image| !image.is_null());
            }
            // What runs was not rendered by the edition that it would inherit.
            if let Some(edition) = own.get_mut("edition") {
                *edition = json!(Edition::FIRST);
            }
            if !cluster.layers.is_empty() {
                own["layers"] = json!(cluster.layers);
            }
            files.insert(cluster_file(&cluster.name), to_file(&own));
        }
        files.retain(|path, text| existing.get(path) != Some(text));
        files
    }

    /// Each layer file that does not exist yet, with what all its clusters share and no wider one has.
    fn lift(&self, clusters: &[Complete], existing: &Texts, inventory: &Snapshot) -> Texts {
        let Ok(inventory) = Inventory::load(inventory) else { return Texts::new() };
        let mut members = BTreeMap::<(usize, String), Vec<usize>>::new();
        for (index, cluster) in clusters.iter().enumerate() {
            // New defaults would reach the clusters that are there already.
            let stems = self.known.is_empty().then(|| (0, "defaults".to_owned())).into_iter();
            let stems = stems
                .chain(inventory.settings.named_files(&cluster.layers).map(|(position, stem)| (position + 1, stem)));
            for stem in stems {
                members.entry(stem).or_default().push(index);
            }
        }
        let mut rest: Vec<Json> = clusters.iter().map(|cluster| cluster.reading.spec.clone()).collect();
        for spec in rest.iter_mut().filter_map(Json::as_object_mut) {
            spec.retain(|key, _| !OWN_KEYS.contains(&key.as_str()));
        }
        let mut files = Texts::new();
        // A value goes in the widest layer that it can.
        let mut members: Vec<_> = members.into_iter().collect();
        members.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
        for ((_, stem), members) in members
            .into_iter()
            .filter(|((_, stem), _)| !["yaml", "yml"].iter().any(|end| existing.contains_key(&format!("{stem}.{end}"))))
        {
            // One cluster says nothing about what its layer's others will share.
            let specs: Vec<_> = members.iter().map(|index| &rest[*index]).collect();
            let shared = if members.len() > 1 { tree::common(&specs, false).unwrap_or_default() } else { Json::Null };
            for index in &members {
                tree::subtract(&mut rest[*index], &shared);
            }
            files.insert(format!("{stem}.yaml"), to_file(&shared));
        }
        files
    }
}
