//! Whole machine configs to a `talos` cluster's spec: the contract that fits best, and patches for the rest.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};

use super::layers::{self, Layout};
use super::tree::map_texts;
use super::{Complete, Import, Imported, Options, render, tree};
use crate::backend::{Reading, secret_in};
use crate::diagnostic::{Problems, Span};
use crate::machineconfig::bundle::Bundle;
use crate::machineconfig::generate::{COMPONENTS, CONTRACTS, Inputs, slot};
use crate::machineconfig::{Config, Flavour, extension_image, install_disk, is_same_schematic, schematic_id};
use crate::model::platform::Platform;
use crate::model::spec::{Role, Schematic, Talos};
use crate::model::{Endpoint, Minor, Scope, Version, placeholder};
use crate::source::Snapshot;
use crate::yaml::Node;

pub struct Machine {
    pub name: String,
    pub address: String,
    /// Its `talos` section, but for the contract and patches.
    pub talos: Json,
    /// With slots for the bundle's secrets and the components' versions.
    pub config: Config,
}

pub struct Cluster {
    pub name: String,
    pub kubernetes: Version,
    pub machines: Vec<Machine>,
    /// More of the spec, and the files and notes that go with it.
    pub reading: Reading,
}

/// A node as its API shows it.
pub struct Running {
    pub address: String,
    pub version: Version,
    pub schematic: Option<String>,
    pub extensions: Vec<String>,
    /// Absent if it does not say.
    pub flavour: Option<Flavour>,
    pub config: Config,
}

fn role_of(config: &Config) -> Role {
    if config.document("")["machine"]["type"] == "worker" { Role::Worker } else { Role::ControlPlane }
}

/// A setting, from the main document or from the one that has it in newer contracts.
fn setting(config: &Config, legacy: &str, kind: &str, pointer: &str) -> Json {
    let (main, own) = (config.document(""), config.document(kind));
    main.pointer(legacy).or(own.pointer(pointer)).cloned().unwrap_or_default()
}

fn installer(config: &Config) -> String {
    setting(config, "/machine/install/image", "UnattendedInstallConfig", "/installer/image")
        .as_str()
        .unwrap_or_default()
        .into()
}

impl Running {
    fn talos(&self) -> Json {
        let listed = Schematic {
            extensions: self.extensions.iter().map(|name| format!("siderolabs/{}", extension_image(name))).collect(),
            ..Schematic::default()
        };
        let id = schematic_id(&listed, &Node::string("", Span::file(""))).unwrap_or_default();
        let schematic = if is_same_schematic(self.schematic.as_deref(), &id) {
            json!({"extensions": listed.extensions})
        } else {
            json!({"id": self.schematic})
        };
        let image = installer(&self.config);
        let factory = image
            .split('/')
            .next()
            .filter(|host| self.schematic.is_some() && !["", Talos::PUBLIC_FACTORY, "ghcr.io"].contains(host));
        let Flavour { platform, secure_boot } = self.flavour.clone().unwrap_or_else(|| Flavour::of_installer(&image));
        let platform =
            serde_json::from_value::<Platform>(json!(platform)).ok().filter(|platform| *platform != Platform::Metal);
        json!({"version": self.version, "schematic": schematic, "factory": factory, "platform": platform, "secureBoot": secure_boot.then_some(true)})
    }
}

impl Cluster {
    /// Also gives the secrets, which the caller must store.
    pub fn running(nodes: &[Running]) -> Result<(Self, Bundle), String> {
        let first = &nodes
            .iter()
            .find(|node| role_of(&node.config) == Role::ControlPlane)
            .ok_or("none of the nodes is a control plane")?
            .config;
        let (bundle, name) =
            (Bundle::of(first)?, setting(first, "/cluster/clusterName", "KubeClusterConfig", "/clusterName"));
        let image = setting(first, "/cluster/apiServer/image", "KubeAPIServerConfig", "/image");
        let kubernetes: Version = image
            .as_str()
            .and_then(|image| image.rsplit(':').next()?.parse().ok())
            .ok_or("its API server's image names no version")?;
        let with_slots = |text: &str| {
            let component = COMPONENTS.iter().find(|component| text.ends_with(&format!("/{component}:{kubernetes}")));
            let versioned =
                component.map(|component| text.replace(&format!(":{kubernetes}"), &format!(":{}", slot(component))));
            bundle.slot_for(text).or(versioned).unwrap_or_else(|| text.into())
        };
        let mut machines = Vec::new();
        for node in nodes {
            if node.config.document("")["machine"]["token"] != bundle.get("trustdinfo.token") {
                return Err(format!("{} belongs to another cluster", node.address));
            }
            let hostname = setting(&node.config, "/machine/network/hostname", "HostnameConfig", "/hostname");
            let name = hostname.as_str().and_then(|name| name.split('.').next()).map(str::to_lowercase);
            let documents: Vec<Json> =
                node.config.0.iter().map(|document| map_texts(&document.to_json(), &with_slots)).collect();
            let name = name.unwrap_or_else(|| format!("node-{}", node.address.replace(['.', ':'], "-")));
            machines.push(Machine {
                name,
                address: node.address.clone(),
                talos: node.talos(),
                config: Config::of(&documents),
            });
        }
        let name = name.as_str().ok_or("its config names no cluster")?.to_owned();
        Ok((Self { name, kubernetes, machines, reading: Reading::default() }, bundle))
    }
}

/// What to delete from `base`, and then what to merge in, to get `target`.
fn difference(base: &Json, target: &Json) -> (Json, Json) {
    let deletion = json!({"$patch": "delete"});
    match (base, target) {
        _ if base == target => Default::default(),
        (Json::Object(old), Json::Object(new)) => {
            let (mut unset, mut set) = (Map::new(), Map::new());
            for key in old.keys().chain(new.keys()) {
                let (gone, added) = difference(&base[key], &target[key]);
                if !gone.is_null() {
                    unset.insert(key.clone(), gone);
                }
                if !added.is_null() {
                    set.insert(key.clone(), added);
                }
            }
            [unset, set].map(|map| if map.is_empty() { Json::Null } else { map.into() }).into()
        }
        (Json::Array(old), Json::Array(new)) if old.is_empty() => (Json::Null, json!(new)),
        (_, Json::Null) if [json!([]), json!({})].contains(base) => Default::default(),
        // A list would be appended to, and Talos ignores a patch's zero values.
        (Json::Array(_) | Json::Object(_), _) | (_, Json::Null) => (deletion, target.clone()),
        _ if !base.is_null() && [json!(""), json!(0), json!(false)].contains(target) => (deletion, target.clone()),
        _ => (Json::Null, target.clone()),
    }
}

/// Documents by their `apiVersion`, `kind` and `name`, without those.
fn by_identity(documents: impl Iterator<Item = Json>) -> Json {
    let split = |mut document: Json| {
        let identity = ["apiVersion", "kind", "name"]
            .into_iter()
            .filter_map(|key| Some((key, document.as_object_mut()?.remove(key)?)));
        (identity.collect::<Json>().to_string(), document)
    };
    documents.map(split).collect()
}

fn as_patch(documents: &Json) -> Option<Json> {
    let join = |(identity, body): (&String, &Json)| {
        let mut document = body.clone();
        json_patch::merge(&mut document, &serde_json::from_str(identity).unwrap_or(json!({})));
        document
    };
    match &documents.as_object()?.iter().map(join).collect::<Vec<_>>()[..] {
        [] => None,
        [only] => Some(only.clone()),
        all => Some(json!(all)),
    }
}

/// Takes out of `set` what `unset` deletes, since a narrower scope's deletion would come after it.
fn spare(set: &mut Json, unset: &Json) {
    if let Json::Object(map) = set {
        map.retain(|key, child| {
            spare(child, &unset[key]);
            unset[key].get("$patch").is_none() && (unset[key].is_null() || *child != json!({}))
        });
    }
}

/// A node's settings: `talos`, `unset` and `set`.
type Parts = Json;

/// Moves what all of them say alike out of them.
fn lift(mut members: Vec<&mut Parts>) -> Parts {
    let Some(mut shared) = tree::common(&members.iter().map(|parts| &**parts).collect::<Vec<_>>(), false) else {
        return json!({});
    };
    for parts in members.iter_mut() {
        tree::subtract(&mut parts["unset"], &shared["unset"]);
    }
    for parts in members.iter() {
        spare(&mut shared["set"], &parts["unset"]);
    }
    for parts in members.iter_mut() {
        for key in ["set", "talos"] {
            tree::subtract(&mut parts[key], &shared[key]);
        }
    }
    shared
}

/// Patches of one name replace each other, so each scope has its own names.
fn section(scope: &str, parts: &Parts) -> Json {
    let mut talos = parts["talos"].as_object().cloned().unwrap_or_default();
    let patches = [("1-unset", "unset"), ("2-set", "set")]
        .into_iter()
        .filter_map(|(name, key)| Some((format!("{scope}-{name}"), as_patch(&parts[key])?)));
    let patches: Map<String, Json> = patches.collect();
    if !patches.is_empty() {
        talos.insert("patches".into(), patches.into());
    }
    if talos.is_empty() { json!({}) } else { json!({"talos": talos}) }
}

fn spec(cluster: &Cluster, options: &Options) -> Result<Json, String> {
    let first = cluster
        .machines
        .iter()
        .find(|machine| role_of(&machine.config) == Role::ControlPlane)
        .ok_or("it has no control plane")?;
    let endpoint = setting(&first.config, "/cluster/controlPlane/endpoint", "KubeClusterConfig", "/endpoint");
    let endpoint: Endpoint =
        endpoint.as_str().unwrap_or_default().parse().map_err(|_| "its endpoint is not a plain URL")?;
    let subnets = |key: &str| -> Vec<String> {
        serde_json::from_value(setting(
            &first.config,
            &format!("/cluster/network/{key}"),
            "KubeNetworkConfig",
            &format!("/{key}"),
        ))
        .unwrap_or_default()
    };
    let parts_for = |contract: Minor, machine: &Machine| -> Parts {
        let (role, installer) = (role_of(&machine.config), installer(&machine.config));
        let inputs = Inputs {
            contract,
            role,
            name: &cluster.name,
            endpoint: &endpoint,
            installer: &installer,
            pod_subnets: subnets("podSubnets"),
            service_subnets: subnets("serviceSubnets"),
        };
        let (unset, set) = difference(
            &by_identity(inputs.documents().into_iter()),
            &by_identity(machine.config.0.iter().map(Node::to_json)),
        );
        let mut talos = tree::pruned(&machine.talos).unwrap_or_default();
        // No patch would state a disk that is Talos's default.
        if let Some(disk) = install_disk(&machine.config).filter(|disk| disk == "/dev/sda") {
            talos["installDisk"] = json!(disk);
        }
        json!({"talos": talos, "unset": unset, "set": set})
    };
    let oldest =
        cluster.machines.iter().filter_map(|machine| machine.talos["version"].as_str()?.parse::<Minor>().ok()).min();
    let contracts =
        (CONTRACTS.start().minor..=CONTRACTS.end().minor).map(Minor::v1).filter(|contract| Some(*contract) <= oldest);
    let contract = contracts
        .rev()
        .min_by_key(|contract| parts_for(*contract, first).to_string().len())
        .ok_or("its Talos is older than v1.8")?;
    let mut nodes: BTreeMap<&str, (&Machine, Parts)> =
        cluster.machines.iter().map(|machine| (&*machine.name, (machine, parts_for(contract, machine)))).collect();
    if nodes.len() < cluster.machines.len() {
        return Err("two of its nodes have the same name".into());
    }
    let is_reference = |text: &str| text.starts_with("<talos:") || placeholder::in_text(text).next() == Some(text);
    let secret = nodes.values().find_map(|(_, parts)| {
        secret_in(&map_texts(&parts["set"], &|text| if is_reference(text) { "" } else { text }.into()))
    });
    if let Some(field) = secret
        && !options.allow_secrets
    {
        return Err(format!(
            "a config has what looks like a secret in `{field}`; --allow-plaintext-secrets writes it to git all the same"
        ));
    }
    let mut spec = section("cluster", &lift(nodes.values_mut().map(|(_, parts)| parts).collect()));
    for (role, key, scope) in
        [(Role::ControlPlane, "controlPlane", "control-plane"), (Role::Worker, "workers", "workers")]
    {
        let members: Vec<_> = nodes
            .values_mut()
            .filter(|(machine, _)| role_of(&machine.config) == role)
            .map(|(_, parts)| parts)
            .collect();
        let shared = if members.len() > 1 { section(scope, &lift(members)) } else { json!({}) };
        if shared != json!({}) {
            spec[key] = shared;
        }
    }
    for (name, (machine, parts)) in &nodes {
        spec["nodes"][name] = section("node", parts);
        json_patch::merge(
            &mut spec["nodes"][name],
            &json!({"address": machine.address, "role": role_of(&machine.config)}),
        );
    }
    let network = json!({"endpoint": format!("https://{}", endpoint.authority()), "podSubnets": subnets("podSubnets"), "serviceSubnets": subnets("serviceSubnets")});
    let talos = json!({"version": first.talos["version"], "configVersion": contract});
    json_patch::merge(
        &mut spec,
        &json!({"backend": "talos", "talos": talos, "kubernetes": {"version": cluster.kubernetes}, "network": network}),
    );
    json_patch::merge(&mut spec, &Some(cluster.reading.spec.clone()).filter(Json::is_object).unwrap_or(json!({})));
    Ok(spec)
}

/// Writes nothing unless the new files give every node the config that it has.
pub fn import(mut cluster: Cluster, inventory: &Snapshot, options: &Options) -> Result<Import, Problems> {
    let (existing, layout, name) =
        (layers::existing_files(inventory), Layout::new(inventory, options)?, cluster.name.clone());
    let mut imported =
        Imported { name: name.clone(), notes: std::mem::take(&mut cluster.reading.notes), ..Imported::default() };
    let spec = if layout.known.contains(&name) {
        Err("it is in the inventory already".into())
    } else {
        spec(&cluster, options)
    };
    let files = spec.and_then(|spec| {
        let layers = options.mapping.get(&name).cloned().unwrap_or_default();
        let mut files = layout.arrange(
            &[Complete { name: name.clone(), layers, reading: Reading { spec, ..cluster.reading } }],
            &existing,
        );
        if let Some(text) = files.get_mut(&layers::cluster_file(&name)) {
            let marks: Vec<String> = placeholder::in_text(text).map(str::to_owned).collect();
            for mark in &marks {
                *text = text.replace(mark, &format!("${{secrets.{}}}", placeholder::name_in(mark)));
            }
        }
        let fleet = render(existing.iter().chain(&files)).map_err(|_| "the inventory would not be valid")?;
        let member = fleet.get(&name).ok_or("its name cannot be a cluster's")?;
        let error = || {
            member
                .entry
                .diagnostics
                .iter()
                .find(|diagnostic| diagnostic.is_error())
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        let objects = &member.rendered.as_ref().ok_or_else(error)?.release.objects;
        for machine in &cluster.machines {
            let object = objects.iter().find(|object| object.scope() == Scope::Node(machine.name.clone()));
            let made = Config::parse(
                object.and_then(|object| object.manifest()["spec"]["config"].as_str()).unwrap_or_default(),
            )?;
            if let Some(path) =
                made.differences(&machine.config).iter().find(|path| !crate::machineconfig::is_installer(path))
            {
                return Err(format!("the config of {} would differ at {path}", machine.name));
            }
        }
        Ok(files)
    });
    imported.file = files.is_ok().then(|| layers::cluster_file(&name));
    imported.error = files.as_ref().err().cloned();
    Ok(Import { clusters: vec![imported], files: files.unwrap_or_default(), unused: Vec::new() })
}
