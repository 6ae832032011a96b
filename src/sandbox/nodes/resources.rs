//! The resources that a simulated node serves.

use prost::Message;
use serde_json::json;
use tonic::{Request, Response, Status};

use super::server::Line;
use super::service::{Answer, Flow, flow, hostname};
use crate::talos::cosi::{self, Found, Query, machine_status::Stage, resource};

const DEFINITIONS: (&str, &str) = ("meta", "ResourceDefinitions.meta.cosi.dev");

impl Line {
    fn resources(&self, query: &Query) -> Result<Vec<Found>, Status> {
        let rack = self.any()?;
        let (node, asked) = (&rack.nodes[&self.address], (&*query.namespace, &*query.r#type));
        let found = |id: &str, version: String, proto_spec: Vec<u8>, yaml_spec: String| {
            let metadata = resource::Metadata {
                namespace: asked.0.into(),
                r#type: asked.1.into(),
                id: id.into(),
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
        let plain = |id: &str, content: Vec<u8>| found(id, "1".into(), content, "{}".into());
        let extension = |(name, version): (&str, &str)| {
            plain(
                name,
                cosi::ExtensionStatus {
                    metadata: Some(cosi::extension_status::Metadata { name: name.into(), version: version.into() }),
                }
                .encode_to_vec(),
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
            plain(&kind.to_lowercase(), definition.encode_to_vec())
        };
        Ok(match (asked, &node.config) {
            (DEFINITIONS, _) => [cosi::CONFIG, cosi::EXTENSIONS, cosi::STATUS, cosi::SYSTEM].map(definition).into(),
            (cosi::STATUS, config) => {
                let stage = if config.is_some() { Stage::Running } else { Stage::Maintenance };
                vec![plain("machine", cosi::MachineStatus { stage: stage.into() }.encode_to_vec())]
            }
            (cosi::SYSTEM, _) => {
                let uuid = Some(node.setting("uuid").to_owned())
                    .filter(|uuid| !uuid.is_empty())
                    .unwrap_or_else(|| hostname(&self.address));
                vec![plain("systeminformation", cosi::SystemInformation { uuid }.encode_to_vec())]
            }
            (cosi::CONFIG, Some(config)) => {
                vec![plain("v1alpha1", cosi::MachineConfig { yaml: config.clone().into() }.encode_to_vec())]
            }
            (cosi::EXTENSIONS, _) => {
                let schematic =
                    node.image.iter().map(|image| ("schematic", &*image.schematic)).filter(|(_, id)| !id.is_empty());
                schematic
                    .chain(node.setting("extensions").split_whitespace().map(|name| (name, "1")))
                    .map(extension)
                    .collect()
            }
            (cosi::MANIFESTS, Some(config)) => {
                let metadata =
                    json!({"name": format!("kube-proxy-{}", hostname(&self.address)), "namespace": "kube-system"});
                let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"image": node.component("kube-proxy")}});
                let manifest =
                    |name: &str, objects: serde_json::Value| found(name, "1".into(), Vec::new(), objects.to_string());
                let config = crate::machineconfig::Config::parse(config).map_err(Status::internal)?;
                let inline = config.addons().into_iter().map(|(name, text)| {
                    manifest(&format!("99-{name}"), json!(crate::yaml::parse_generated(text).unwrap_or_default()))
                });
                [manifest("10-kube-proxy", json!([object]))].into_iter().chain(inline).collect()
            }
            _ => {
                let (component, _) = cosi::STATIC_PODS
                    .iter()
                    .find(|(_, kind)| *kind == asked)
                    .ok_or(Status::permission_denied("unknown resource"))?;
                vec![found(component, node.config_version(component), Vec::new(), String::new())]
            }
        })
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
