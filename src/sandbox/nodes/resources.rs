//! The resources that a simulated node serves.

use prost::Message;
use serde_json::{Value as Json, json};
use tonic::{Request, Response, Status};

use super::config::Loaded;
use super::machine::{Install, Machine};
use super::rack::Rack;
use super::server::Line;
use super::service::{Answer, Flow, flow};
use crate::model::{Minor, digest};
use crate::talos::cosi::machine_status::{self, Stage, Unmet};
use crate::talos::cosi::{self, Found, Query, resource, unattended_install::Phase};

const DEFINITIONS: (&str, &str) = ("meta", "ResourceDefinitions.meta.cosi.dev");

struct Item {
    id: String,
    version: String,
    proto_spec: Vec<u8>,
    yaml_spec: String,
}

fn item(id: &str, content: impl Message) -> Item {
    Item { id: id.into(), version: "1".into(), proto_spec: content.encode_to_vec(), yaml_spec: "{}".into() }
}

/// Talos counts up. Any number that changes with the config does as well.
pub fn config_version(config: &Loaded, component: &str) -> String {
    u32::from_str_radix(&digest(config.section(component), 6), 16).unwrap_or_default().to_string()
}

/// ConfigMaps stand for Talos's own components.
pub fn manifests(config: &Loaded) -> Vec<(String, Vec<Json>)> {
    let own = |manifest: &str, name: &str| {
        let metadata = json!({"name": format!("{name}-{}", config.cluster_name()), "namespace": "kube-system"});
        let data = json!({"image": config.image("kube-proxy").unwrap_or_default()});
        (
            manifest.to_owned(),
            vec![json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})],
        )
    };
    let inline = config
        .inline_manifests()
        .map(|(name, text)| (format!("99-{name}"), crate::yaml::parse_generated(text).unwrap_or_default()));
    [own("10-kube-proxy", "kube-proxy"), own("11-core-dns", "coredns")].into_iter().chain(inline).collect()
}

fn static_pods(config: &Loaded) -> impl Iterator<Item = &'static str> {
    cosi::STATIC_PODS.into_iter().map(|(component, _)| component).filter(|component| config.image(component).is_some())
}

fn unmet_conditions(rack: &Rack, node: &Machine) -> Vec<Unmet> {
    let name = node.hostname();
    let mut services = Vec::new();
    if node.is_control_plane() && !rack.is_healthy_member(node) {
        services.push(format!("etcd not {}", if node.member.is_some() { "healthy" } else { "running" }));
    }
    if !node.is_healthy("kubelet") {
        services.push("kubelet not healthy".into());
    }
    let pods = node.running.iter().flat_map(static_pods).filter(|component| !node.is_healthy(component));
    let pods = pods.map(|component| format!("kube-system/{component}-{name} not ready")).collect();
    let readiness = match (node.is_registered, rack.is_node_ready(node)) {
        (false, _) => vec![format!("node {name:?} status is not available yet")],
        (true, false) => vec![format!("node {name:?} is not ready")],
        (true, true) => Vec::new(),
    };
    let all: [(&str, Vec<String>); 3] = [("services", services), ("staticPods", pods), ("nodeReady", readiness)];
    let unmet = all.into_iter().filter(|(_, reasons)| !reasons.is_empty());
    unmet.map(|(name, reasons)| Unmet { name: name.into(), reason: reasons.join(", ") }).collect()
}

fn machine_status(rack: &Rack, node: &Machine) -> cosi::MachineStatus {
    let stage = match (&node.config, &node.install) {
        (None, _) => Stage::Maintenance,
        (_, Some(_)) => Stage::Installing,
        _ if node.is_stuck_booting() || (node.is_control_plane() && node.member.is_none() && !node.has_left) => {
            Stage::Booting
        }
        _ => Stage::Running,
    };
    // It is ready in any other stage.
    let unmet_conditions =
        if matches!(stage, Stage::Booting | Stage::Running) { unmet_conditions(rack, node) } else { Vec::new() };
    cosi::MachineStatus {
        stage: stage.into(),
        status: Some(machine_status::Status { ready: unmet_conditions.is_empty(), unmet_conditions }),
    }
}

fn hardware(node: &Machine, asked: (&str, &str)) -> Option<Vec<Item>> {
    let own = digest(&(&node.name, node.setting("serial")), 32);
    let disk = |path: &str| cosi::Disk {
        dev_path: path.into(),
        size: 480_000_000_000,
        model: "simulated".into(),
        ..Default::default()
    };
    Some(match asked {
        cosi::SYSTEM => match node.setting_or("uuid", &own) {
            "none" => Vec::new(),
            uuid => vec![item("systeminformation", cosi::SystemInformation { uuid: uuid.into() })],
        },
        cosi::LINKS => {
            let (r#type, address) = (cosi::link_status::Type::Ether.into(), [&[2], &own.as_bytes()[..5]].concat());
            let physical = cosi::LinkStatus {
                r#type,
                permanent_addr: address,
                link_state: true,
                driver: "simulated".into(),
                ..Default::default()
            };
            let dummy = cosi::LinkStatus {
                r#type,
                hardware_addr: vec![0, 0, 0, 0, 0, 1],
                kind: "dummy".into(),
                ..Default::default()
            };
            vec![item("dummy0", dummy), item("eth0", physical)]
        }
        cosi::PLATFORM => vec![item("platformmetadata", cosi::PlatformMetadata { platform: node.platform().into() })],
        cosi::SECURITY => {
            vec![item("securitystate", cosi::SecurityState { secure_boot: node.setting("secureBoot") == "true" })]
        }
        cosi::DISKS => {
            let medium = item("sr0", cosi::Disk { cdrom: true, readonly: true, ..disk("/dev/sr0") });
            node.disks().map(|path| item(path, disk(path))).chain([medium]).collect()
        }
        cosi::SYSTEM_DISK => {
            let path = node
                .config
                .as_ref()
                .and_then(Loaded::install_disk)
                .or(node.disks().next())
                .filter(|_| node.image.is_some());
            Vec::from_iter(path.map(|path| item("system-disk", cosi::SystemDisk { dev_path: path.into() })))
        }
        cosi::VOLUMES => {
            let phase = if node.is_stuck_booting() { 1 } else { cosi::volume_status::Phase::Ready.into() };
            let volume = |(name, is_encrypted): (&&str, &bool)| {
                item(name, cosi::VolumeStatus { phase, encryption_provider: (*is_encrypted).into() })
            };
            node.volumes.iter().map(volume).collect()
        }
        _ => return None,
    })
}

fn software(rack: &Rack, node: &Machine, asked: (&str, &str)) -> Option<Vec<Item>> {
    let extension = |(name, version): (&str, &str)| {
        item(
            name,
            cosi::ExtensionStatus {
                metadata: Some(cosi::extension_status::Metadata { name: name.into(), version: version.into() }),
            },
        )
    };
    let definition = |(namespace, kind): (&str, &str)| {
        let name = kind.split('.').next().unwrap_or_default().to_lowercase();
        let definition = cosi::Definition {
            resource_type: kind.into(),
            display_type: name.clone(),
            default_namespace: namespace.into(),
            all_aliases: vec![name],
        };
        item(&kind.to_lowercase(), definition)
    };
    Some(match (asked, &node.config) {
        (DEFINITIONS, _) => [cosi::CONFIG, cosi::EXTENSIONS, cosi::STATUS, cosi::SYSTEM].map(definition).into(),
        (cosi::STATUS, _) => vec![item("machine", machine_status(rack, node))],
        (cosi::EXTENSIONS, _) => {
            let schematic =
                node.image.iter().map(|image| ("schematic", &*image.schematic)).filter(|(_, id)| !id.is_empty());
            schematic
                .chain(node.setting("extensions").split_whitespace().map(|name| (name, "1")))
                .map(extension)
                .collect()
        }
        (cosi::UNATTENDED, _) if node.minor() >= Minor::v1(14) => {
            let (phase, error) = match node.install {
                Some(Install::Running { .. }) => (Phase::Installing, ""),
                Some(Install::Failed) => (Phase::Failed, "failed to pull the installer"),
                None => (Phase::Installed, ""),
            };
            vec![item("unattended-install", cosi::UnattendedInstall { phase: phase.into(), error: error.into() })]
        }
        (cosi::CONFIG, Some(config)) => {
            vec![item("v1alpha1", cosi::MachineConfig { yaml: config.text.as_bytes().into() })]
        }
        (cosi::NODE_NAME, Some(_)) => {
            vec![item("nodename", cosi::Nodename { nodename: node.hostname(), skip_node_registration: false })]
        }
        (cosi::PODS, Some(config)) => static_pods(config).map(|component| item(component, ())).collect(),
        (cosi::MANIFESTS, Some(config)) => manifests(config)
            .into_iter()
            .map(|(name, objects)| Item { yaml_spec: json!(objects).to_string(), ..item(&name, ()) })
            .collect(),
        (_, config) => {
            let ((component, _), config) =
                cosi::STATIC_PODS.iter().find(|(_, kind)| *kind == asked).zip(config.as_ref())?;
            let id = if node.minor() >= Minor::v1(14) { format!("final-{component}") } else { component.to_string() };
            vec![Item { version: config_version(config, component), ..item(&id, ()) }]
        }
    })
}

impl Line {
    fn resources(&self, query: &Query) -> Result<Vec<Found>, Status> {
        let rack = self.any()?;
        let (node, asked) = (&rack.nodes[&self.name], (&*query.namespace, &*query.r#type));
        let items = hardware(node, asked)
            .or_else(|| software(&rack, node, asked))
            .ok_or(Status::permission_denied("unknown resource"))?;
        let found = |Item { id, version, proto_spec, yaml_spec }| {
            let metadata = resource::Metadata {
                namespace: asked.0.into(),
                r#type: asked.1.into(),
                id,
                version,
                phase: "running".into(),
            };
            Found {
                resource: Some(cosi::Resource {
                    metadata: Some(metadata),
                    spec: Some(resource::Spec { proto_spec, yaml_spec }),
                }),
            }
        };
        Ok(items.into_iter().map(found).collect())
    }
}

#[tonic::async_trait]
impl cosi::state_server::State for Line {
    type ListStream = Flow<Found>;

    async fn get(&self, query: Request<Query>) -> Answer<Found> {
        let is_wanted = |found: &Found| {
            let mut metadata = found.resource.iter().flat_map(|resource| &resource.metadata);
            metadata.any(|metadata| metadata.id == query.get_ref().id)
        };
        self.resources(query.get_ref())?
            .into_iter()
            .find(is_wanted)
            .map(Response::new)
            .ok_or(Status::not_found("no such resource"))
    }

    async fn list(&self, query: Request<Query>) -> Answer<Flow<Found>> {
        flow(self.resources(query.get_ref())?)
    }
}
