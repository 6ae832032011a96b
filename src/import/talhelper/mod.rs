//! talhelper's talconfig.yaml to the machine configs that it describes. A setting that is not understood is an error.

mod env;

use serde_json::{Value as Json, json};

use super::metal::{Cluster, Machine};
use crate::backend::Reading;
use crate::diagnostic::Diagnostic;
use crate::inventory::Files;
use crate::machineconfig::generate::{CONTRACTS, Inputs, SPLIT, document};
use crate::machineconfig::{Config, Flavour, Patch};
use crate::model::spec::{Role, Talos};
use crate::model::{Endpoint, Minor, Version};
use crate::yaml::{self, Node};
use env::Env;

const SECRET_FILES: [&str; 4] = ["talsecret.sops.yaml", "talsecret.sops.yml", "talsecret.yaml", "talsecret.yml"];
/// Settings that go into the main document as they are.
const OF_CLUSTER: [(&str, &str); 6] = [
    ("domain", "cluster.network.dnsDomain"),
    ("allowSchedulingOnMasters", "cluster.allowSchedulingOnControlPlanes"),
    ("allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnControlPlanes"),
    ("additionalApiServerCertSans", "cluster.apiServer.certSANs"),
    ("additionalMachineCertSans", "machine.certSANs"),
    ("cniConfig", "cluster.network.cni"),
];
const OF_NODE: [(&str, &str); 11] = [
    ("installDisk", "machine.install.disk"),
    ("installDiskSelector", "machine.install.diskSelector"),
    ("nodeLabels", "machine.nodeLabels"),
    ("nodeAnnotations", "machine.nodeAnnotations"),
    ("nodeTaints", "machine.nodeTaints"),
    ("machineDisks", "machine.disks"),
    ("kernelModules", "machine.kernel.modules"),
    ("nameservers", "machine.network.nameservers"),
    ("disableSearchDomain", "machine.network.disableSearchDomain"),
    ("networkInterfaces", "machine.network.interfaces"),
    ("machineFiles", "machine.files"),
];
const OTHER_KEYS: &str = "clusterName talosVersion kubernetesVersion endpoint clusterPodNets clusterSvcNets patches nodes \
    imageFactory controlPlane worker inlineManifests hostname ipAddress ignoreHostname overridePatches overrideExtraManifests \
    overrideMachineCertSANs extraManifests certSANs talosImageURL noSchematicValidate schematic imageSchematic machineSpec \
    ingressFirewall extensionServices volumes userVolumes filenameTmpl";

type Outcome<T> = Result<T, Vec<Diagnostic>>;

fn fail<T>(at: &Node, message: impl Into<String>) -> Outcome<T> {
    Err(vec![
        Diagnostic::error(at.at(), message.into()).help("`varve import --talosconfig` reads the running nodes instead"),
    ])
}

fn required<T: std::str::FromStr>(tree: &Node, key: &str) -> Outcome<T> {
    tree.get(key)
        .and_then(Node::text)
        .and_then(|text| text.parse().ok())
        .map_or_else(|| fail(tree.nearest(&[key]), format!("`{key}` is missing, secret or not valid")), Ok)
}

fn check_keys(tree: &Node) -> Outcome<()> {
    let is_known = |key: &str| {
        OTHER_KEYS
            .split_whitespace()
            .chain(OF_CLUSTER.iter().chain(&OF_NODE).map(|(key, _)| *key))
            .any(|known| known == key)
    };
    tree.entries()
        .find(|(key, _)| !is_known(key))
        .map_or(Ok(()), |(key, node)| fail(node, format!("varve does not know talhelper's `{key}`")))
}

fn nested(path: &str, value: Json) -> Json {
    path.rsplit('.').fold(value, |inner, key| json!({key: inner}))
}

struct Talconfig<'a> {
    files: &'a Files<'a>,
    env: &'a Env,
    tree: Node,
    version: Version,
}

/// A node, and its role's section, which gives what the node leaves out.
struct Entry<'a> {
    own: &'a Node,
    shared: Option<&'a Node>,
}

impl<'a> Entry<'a> {
    fn get(&self, key: &str) -> Option<&'a Node> {
        self.own.get(key).filter(|node| !node.is_null()).or_else(|| self.shared?.get(key))
    }

    fn json(&self, key: &str) -> Json {
        self.get(key).map(Node::to_json).unwrap_or_default()
    }

    /// The role's items and then the node's, unless `switch` is on.
    fn both(&self, key: &str, switch: &str) -> Vec<&'a Node> {
        let shared = if self.json(switch) == true { None } else { self.shared };
        shared.into_iter().chain([self.own]).filter_map(|tree| tree.get(key)).flat_map(Node::items).collect()
    }
}

impl Talconfig<'_> {
    fn file(&self, name: &str, at: &Node) -> Outcome<String> {
        let text = self
            .files
            .text(name.trim_start_matches('@').trim_start_matches("./"))
            .or_else(|error| fail(at, error.message))?;
        if text.contains("ENC[") { fail(at, "this file is encrypted") } else { Ok(text) }
    }

    /// A list of entries whose `field` may name a file.
    fn with_contents(&self, list: &Node, field: &str) -> Outcome<Json> {
        let read = |item: &Node| {
            let mut entry = item.to_json();
            let is_literal = entry.as_object_mut().and_then(|map| map.remove("skipEnvsubst")) == Some(json!(true));
            if let Some(name) = item.get(field).and_then(Node::text).filter(|text| text.starts_with('@')) {
                let text = self.file(name, item)?;
                entry[field] = json!(if is_literal {
                    text
                } else {
                    self.env.in_text(&text, item).map_err(|error| vec![error])?
                });
            }
            Ok(entry)
        };
        list.items().iter().map(read).collect()
    }

    fn settings(&self, node: &Entry<'_>, role: Role) -> Outcome<Vec<Json>> {
        let mut all = Vec::new();
        let of_cluster = OF_CLUSTER.iter().filter(|(_, path)| {
            role == Role::ControlPlane || !(path.contains("apiServer") || path.contains("Scheduling"))
        });
        let of_cluster = of_cluster.filter_map(|(key, path)| Some((path, self.tree.get(key)?)));
        for (path, value) in of_cluster.chain(OF_NODE.iter().filter_map(|(key, path)| Some((path, node.get(key)?)))) {
            if value.to_json().to_string().contains("{{") {
                return fail(value, "varve cannot expand talhelper's templates");
            }
            // talhelper replaces what was generated.
            if path.ends_with("nodeLabels") {
                all.push(nested(path, json!({"$patch": "delete"})));
            }
            all.push(nested(
                path,
                if path.ends_with(".files") { self.with_contents(value, "content")? } else { value.to_json() },
            ));
        }
        if let Some(manifests) = self.tree.get("inlineManifests") {
            all.push(nested("cluster.inlineManifests", self.with_contents(manifests, "contents")?));
        }
        let names: Json = node.both("certSANs", "overrideMachineCertSANs").into_iter().map(Node::to_json).collect();
        all.push(nested("machine.certSANs", names));
        let is_old = self.version.minor < Minor::v1(12);
        match node.json("hostname") {
            _ if node.json("ignoreHostname") == true => {}
            name if is_old => all.push(nested("machine.network.hostname", name)),
            name => all.push(document("HostnameConfig", json!({"auto": "off", "hostname": name}))),
        }
        if is_old && node.json("machineSpec")["useUKI"] != true {
            all.push(nested(
                "machine.install.extraKernelArgs",
                node.json("schematic")["customization"]["extraKernelArgs"].take(),
            ));
        }
        let mut firewall = node.json("ingressFirewall");
        if firewall.is_object() {
            all.push(document("NetworkDefaultActionConfig", json!({"ingress": firewall["defaultAction"]})));
        }
        let lists = [
            ("NetworkRuleConfig", firewall["rules"].take()),
            ("ExtensionServiceConfig", node.json("extensionServices")),
            ("VolumeConfig", node.json("volumes")),
            ("UserVolumeConfig", node.json("userVolumes")),
        ];
        for (kind, list) in lists {
            all.extend(
                list.as_array()
                    .into_iter()
                    .flatten()
                    .filter(|item| item.is_object())
                    .map(|item| document(kind, item.clone())),
            );
        }
        Ok(all)
    }

    fn patch(&self, config: &mut Config, written: &Node) -> Outcome<()> {
        let text = written.text().unwrap_or_default();
        let (name, content) = if text.starts_with('@') {
            (text.trim_start_matches(['@', '.', '/']), self.file(text, written)?)
        } else {
            ("", text.into())
        };
        if content.contains("{{") {
            return fail(written, "varve cannot expand talhelper's templates");
        }
        // A patch that is written in place has no lines of its own, and its variables are filled in already.
        let locate = |error: Diagnostic| {
            vec![if name.is_empty() { Diagnostic::error(written.at(), error.message) } else { error }]
        };
        for tree in yaml::parse(name, &content)
            .map_err(|errors| errors.into_iter().flat_map(locate).collect::<Vec<_>>())?
            .iter()
            .filter(|tree| !tree.is_null())
        {
            let tree = if name.is_empty() { tree.clone() } else { self.env.in_node(tree).map_err(locate)? };
            Patch::read(&tree).and_then(|patch| config.patch(&patch, self.version.minor)).map_err(locate)?;
        }
        Ok(())
    }

    fn talos(&self, node: &Entry<'_>) -> Outcome<Json> {
        let (mut custom, image) = (node.json("schematic"), node.json("talosImageURL"));
        let (custom, rest) = (custom.get_mut("customization").map(Json::take).unwrap_or_default(), custom);
        let is_plain = custom
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, _)| key == "extraKernelArgs" || key == "systemExtensions");
        let schematic = match image.as_str().map(|image| image.rsplit('/').next().filter(|id| id.len() == 64)) {
            Some(Some(id)) => json!({"id": id}),
            None if is_plain && rest["overlay"]["options"].is_null() => {
                json!({"extensions": custom["systemExtensions"]["officialExtensions"], "extraKernelArgs": custom["extraKernelArgs"], "overlay": rest["overlay"]})
            }
            _ => {
                return fail(
                    node.get("talosImageURL").or(node.get("schematic")).unwrap_or(node.own),
                    "give this image as a `talosImageURL` that ends in its schematic's ID",
                );
            }
        };
        let factory = image
            .as_str()
            .and_then(|image| image.split('/').next())
            .or(self.tree.dig(&["imageFactory", "registryURL"]).and_then(Node::text));
        let is_secure = node.json("machineSpec")["secureboot"] == true || image.to_string().contains("-secureboot/");
        let named = image.as_str().map(|image| json!(Flavour::of_installer(image).platform));
        let platform =
            Some(named.unwrap_or(node.json("machineSpec")["mode"].clone())).filter(|platform| platform != "metal");
        Ok(
            json!({"version": self.version, "platform": platform, "schematic": schematic, "factory": factory.filter(|host| *host != Talos::PUBLIC_FACTORY), "secureBoot": is_secure.then_some(true)}),
        )
    }

    fn machine(&self, own: &Node, name: &str) -> Outcome<Machine> {
        let is_control_plane = own.get("controlPlane").is_some_and(|flag| flag.to_json() == true);
        let (role, section) =
            if is_control_plane { (Role::ControlPlane, "controlPlane") } else { (Role::Worker, "worker") };
        let node = Entry { own, shared: self.tree.get(section) };
        for tree in node.shared.into_iter().chain([own]) {
            check_keys(tree)?;
        }
        let subnets = |key: &str, default: &str| {
            self.tree
                .get(key)
                .and_then(|list| serde_json::from_value(list.to_json()).ok())
                .unwrap_or(vec![default.to_owned()])
        };
        let (endpoint, pod_subnets): (Endpoint, _) =
            (required(&self.tree, "endpoint")?, subnets("clusterPodNets", "10.244.0.0/16"));
        let inputs = Inputs {
            contract: self.version.minor,
            role,
            name,
            endpoint: &endpoint,
            installer: "",
            pod_subnets,
            service_subnets: subnets("clusterSvcNets", "10.96.0.0/12"),
        };
        let mut config = Config::of(&inputs.documents());
        for mut patch in self.settings(&node, role)? {
            crate::backend::drop_nulls(&mut patch);
            config.merge(&Node::from_json(&patch, own.at()), self.version.minor).map_err(|error| vec![error])?;
        }
        let last = self.tree.get("patches").into_iter().flat_map(Node::items);
        for patch in node.both("patches", "overridePatches").into_iter().chain(last) {
            self.patch(&mut config, patch)?;
        }
        for file in node.both("extraManifests", "overrideExtraManifests") {
            self.patch(
                &mut config,
                &file.with_text(&format!("@{}", file.text().unwrap_or_default().trim_start_matches('@')), false),
            )?;
        }
        let (hostname, addresses): (String, String) = (required(own, "hostname")?, required(own, "ipAddress")?);
        let first =
            |text: &str, separator: char| text.split(separator).next().unwrap_or_default().trim().to_lowercase();
        Ok(Machine { name: first(&hostname, '.'), address: first(&addresses, ','), talos: self.talos(&node)?, config })
    }
}

pub fn read(files: &Files<'_>, path: &str) -> Outcome<Cluster> {
    let written = files.map(path)?;
    let name = Env::read(files, "")?.in_node(written.nearest(&["clusterName"])).map_err(|error| vec![error])?;
    let Some(name) = name.text().filter(|name| crate::model::format::is_dns_label(name)).map(str::to_owned) else {
        return fail(&name, "`clusterName` must be a DNS label");
    };
    let folder = format!("secrets/{name}");
    let env = Env::read(files, &folder)?;
    let tree = env.in_node(&written).map_err(|error| vec![error])?;
    check_keys(&tree)?;
    let talconfig = Talconfig { files, env: &env, version: required(&tree, "talosVersion")?, tree: tree.clone() };
    if !(*CONTRACTS.start()..SPLIT).contains(&talconfig.version.minor) {
        return fail(tree.nearest(&["talosVersion"]), "varve reads a talconfig for Talos 1.8 to 1.13");
    }
    let machines = tree
        .get("nodes")
        .into_iter()
        .flat_map(Node::items)
        .map(|node| talconfig.machine(node, &name))
        .collect::<Outcome<Vec<_>>>()?;
    let mut reading = Reading { spec: json!({}), patch_files: env.files.clone(), ..Reading::default() };
    let texts: String = machines.iter().map(|machine| machine.config.text()).collect();
    for (name, declaration) in
        env.secrets.iter().filter(|(name, _)| texts.contains(&crate::model::placeholder::placeholder(name, "1")))
    {
        reading.spec["secrets"][name] = declaration.clone();
    }
    match SECRET_FILES.iter().find_map(|file| Some((file, files.text(file).ok()?))) {
        Some((file, text)) if text.contains("ENC[") => {
            reading.spec["talos"]["secretsBundle"]["sops"] = json!(format!("{folder}/{file}"));
            reading.patch_files.push((format!("{folder}/{file}"), text));
        }
        Some((file, _)) => return fail(&tree, format!("{file} is not encrypted; encrypt it with sops first")),
        None => reading.notes.push("there is no talsecret file, so varve will generate new secrets".into()),
    }
    Ok(Cluster { name, kubernetes: required(&tree, "kubernetesVersion")?, machines, reading })
}
