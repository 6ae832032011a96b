//! Simulated Talos nodes: real gRPC servers with real mutual TLS on loopback addresses, and nothing behind them.
//!
//! Each is described by a ConfigMap in the namespace `sandbox-nodes`, named after its address, and one is made for
//! every `MetalMachine` at a loopback address. The sandbox's own API server stands in for their Kubernetes.

mod kubelet;
mod rack;
mod resources;
mod server;
mod service;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use super::simulated::MANAGER;
use crate::kube::{Api, ApiError, Observer, Patch};
use crate::model::{Kind, metal};
use rack::Rack;

pub const NAMESPACE: &str = "sandbox-nodes";

type Shared = Arc<Mutex<Rack>>;

fn lock(rack: &Shared) -> parking_lot::MutexGuard<'_, Rack> {
    let mut rack = rack.lock();
    rack.tick();
    rack
}

pub async fn run(api: Api, pace: Duration, kubeconfig: Vec<u8>) {
    let (rack, changed) = (Arc::new(Mutex::new(Rack::new(pace, kubeconfig))), Arc::new(Notify::new()));
    let (observer, mut servers) = (Observer::new(&api, "", Some(changed.clone())), tokio::task::JoinSet::new());
    loop {
        if let Err(error) = step(&api, &observer, &rack, &mut servers).await {
            tracing::debug!("the simulated nodes will retry: {error}");
        }
        let wait = if servers.is_empty() { Duration::from_secs(5) } else { Duration::from_millis(200) };
        tokio::time::timeout(wait, changed.notified()).await.unwrap_or_default();
    }
}

async fn step(
    api: &Api,
    observer: &Observer,
    rack: &Shared,
    servers: &mut tokio::task::JoinSet<()>,
) -> Result<(), ApiError> {
    let (maps, machines) = (Kind::new("v1", "ConfigMap"), metal::kind(metal::MACHINE));
    let live =
        observer.observe([maps.clone(), machines.clone(), Kind::new("v1", "Node"), Kind::new("v1", "Pod")]).await?;
    let loopback =
        |text: &str| text.parse::<IpAddr>().ok().filter(|address| address.is_loopback() && address.is_ipv4());
    let map = |name: &str, data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": NAMESPACE}, "data": data});
    for address in live
        .all(&machines)
        .filter_map(|machine| machine["spec"]["address"].as_str())
        .filter(|text| loopback(text).is_some())
    {
        if live.in_namespace(&maps, NAMESPACE).all(|known| known.id().name != address) {
            observer.note(&api.create(&map(address, json!({}))).await?);
        }
    }
    for described in live.in_namespace(&maps, NAMESPACE) {
        let (name, data) = (described.id().name, &described["data"]);
        let Some(address) = loopback(&name) else { continue };
        if lock(rack).describe(&name, data) {
            servers.spawn(server::serve(rack.clone(), address));
        }
        let log = lock(rack).nodes[&name].log.join("\n");
        if data["log"].as_str().unwrap_or_default() != log {
            observer.note(&api.patch(Patch::Merge(MANAGER), &map(&name, json!({"log": log}))).await?);
        }
    }
    kubelet::report(api, observer, rack, &live).await
}
