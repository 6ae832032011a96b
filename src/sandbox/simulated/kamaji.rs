//! Simulated Kamaji and cert-manager: the Service and Secrets that they make, and their status. No pod runs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};

use super::{World, condition, fault};
use crate::model::{Kind, Live, LiveObject};

pub fn kinds() -> [Kind; 3] {
    [
        Kind::new("controlplane.cluster.x-k8s.io/v1alpha2", "KamajiControlPlane"),
        Kind::new("cert-manager.io/v1", "Certificate"),
        Kind::new("v1", "Service"),
    ]
}

pub fn service(namespace: &str, name: &str) -> Json {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace}, "spec": {"ports": [{"port": 6443}]}})
}

/// One that exists stays, so that a test can put another API server behind a cluster.
async fn add_secret(world: &mut World, namespace: &str, name: &str, key: &str, value: &[u8]) {
    let metadata = json!({"name": name, "namespace": namespace});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {key: BASE64_STANDARD.encode(value)}});
    match world.api.create(&secret).await {
        Err(error) if !error.is(409) => world.retry(&error),
        _ => {}
    }
}

fn certificate() -> Vec<u8> {
    rcgen::generate_simple_self_signed(["simulated".to_owned()])
        .map(|signed| signed.cert.pem().into())
        .unwrap_or_default()
}

pub async fn reconcile(world: &mut World, live: &Live, kubeconfig: &[u8]) {
    let [control_planes, certificates, services] = kinds();
    for wanted in live.all(&certificates).filter(|certificate| !certificate.condition_is("Ready", "True")) {
        let name = wanted["spec"]["secretName"].as_str().unwrap_or_default();
        add_secret(world, &wanted.id().namespace, name, "tls.crt", &certificate()).await;
        world.set(wanted, "status", json!({"conditions": [condition(wanted, "Ready", true)]})).await;
    }
    for hosted in live.all(&control_planes) {
        let (id, is_settled) = (hosted.id(), world.has_settled(hosted) && fault(hosted) != "stall");
        if is_settled && live.named(&services, &id.namespace, &id.name).is_none() {
            add_secret(world, &id.namespace, &format!("{}-ca", id.name), "ca.crt", &certificate()).await;
            add_secret(world, &id.namespace, &format!("{}-admin-kubeconfig", id.name), "admin.conf", kubeconfig).await;
            let mut own = service(&id.namespace, &id.name);
            own["metadata"]["labels"] = json!({"kamaji.clastix.io/name": id.name});
            world.apply(&own).await;
        }
        if is_settled {
            world.set(hosted, "status", status(hosted)).await;
        }
    }
    // The sandbox has no garbage collector, and few addresses.
    for service in live.all(&services).filter(|service| service.label("kamaji.clastix.io/name").is_some()) {
        if live.named(&control_planes, &service.id().namespace, &service.id().name).is_none() {
            world.delete(service).await;
        }
    }
}

fn status(hosted: &LiveObject) -> Json {
    let (spec, mut available) = (&hosted["spec"], condition(hosted, "Available", true));
    available["observedGeneration"] = hosted["metadata"]["generation"].clone();
    json!({"ready": true, "version": spec["version"], "replicas": spec["replicas"], "readyReplicas": spec["replicas"], "conditions": [available]})
}
