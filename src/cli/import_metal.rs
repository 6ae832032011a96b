//! `varve import` of a bare-metal cluster, from talhelper's files or from its running nodes.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value as Json, json};

use super::args::ImportArgs;
use super::inspect::print_errors;
use crate::diagnostic::Problems;
use crate::import::metal::{Cluster, Running};
use crate::inventory::{Files, Inventory};
use crate::machineconfig::Config;
use crate::source::{Snapshot, Source};
use crate::talos::{Credentials, Node, facts};

/// Nothing, after printing what is wrong.
pub fn from_talhelper(path: &Path) -> Result<Option<Cluster>> {
    let folder = path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
    let (snapshot, name) = (Source::folder_snapshot(folder)?, path.file_name().context("--talhelper takes a file")?);
    let read = crate::import::talhelper::read(&Files::new(&snapshot), &name.to_string_lossy());
    Ok(read.map_err(|errors| print_errors(&Problems::from_iter(errors), &snapshot)).ok())
}

pub async fn from_nodes(talosconfig: &Path, args: &ImportArgs, inventory: Option<&Snapshot>) -> Result<Cluster> {
    let settings = inventory
        .and_then(|snapshot| Inventory::load(snapshot).ok())
        .map(|inventory| inventory.settings.config.secrets.recipients.clone());
    let recipients = [args.recipient.clone(), settings.unwrap_or_default()].concat();
    ensure!(
        !recipients.is_empty(),
        "the cluster's secrets are written encrypted; give --recipient, or `secrets.recipients` in varve.yaml"
    );
    let text = std::fs::read(talosconfig).with_context(|| format!("cannot read {}", talosconfig.display()))?;
    let (credentials, file): (_, Json) =
        (Credentials::from_talosconfig(&text)?, crate::yaml::parse_credentials(&text).unwrap_or_default());
    let context = &file["contexts"][file["context"].as_str().unwrap_or_default()];
    let listed = context["nodes"].as_array().into_iter().flatten().filter_map(|node| Some(node.as_str()?.to_owned()));
    let addresses = if args.node.is_empty() { listed.collect() } else { args.node.clone() };
    ensure!(!addresses.is_empty(), "name every node with --node");
    let read = async |address: String| -> Result<Running> {
        let look = async {
            let node = Node::connect(&address, &credentials).await?;
            futures::future::try_join(node.inspect(), facts::flavour(&node)).await
        };
        let (state, flavour) = look.await.with_context(|| format!("cannot read {address}"))?;
        let config = Config::parse(&String::from_utf8_lossy(state.config.expose()))
            .map_err(|why| anyhow!("{address}: {why}"))?;
        Ok(Running {
            address,
            version: state.version,
            schematic: state.schematic,
            extensions: state.extensions,
            flavour,
            config,
        })
    };
    let nodes = futures::future::try_join_all(addresses.into_iter().map(read)).await?;
    let (mut cluster, bundle) = Cluster::running(&nodes).map_err(|why| anyhow!(why))?;
    let (path, sealed) =
        (format!("secrets/{}/talos.age", cluster.name), crate::secret::encrypt(&bundle.text(), &recipients, true));
    cluster.reading.spec = json!({"talos": {"secretsBundle": {"age": path}}});
    cluster.reading.patch_files.push((path, String::from_utf8(sealed.map_err(|why| anyhow!(why))?)?));
    Ok(cluster)
}
