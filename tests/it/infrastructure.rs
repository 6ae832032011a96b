//! Infrastructure templates, and management clusters whose CRDs are other than today's.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{Repo, Server, Site, eventually};

const COMMON: &str = "\
backend: capi
network: {endpoint: 127.0.9.1}
machine: {cores: 2, memory: 4Gi, disk: 20Gi, images: {v1.11.6: talos-1.11.6}}
controlPlane: {replicas: 1}
pools: {general: {replicas: 1}}
";
const PROVIDERS: [(&str, &str); 4] = [
    (
        "on-vsphere",
        "{template: vsphere, server: vc.example, datacenter: d, network: n, addressPool: p, credentials: {username: u, password: p}}",
    ),
    ("on-hetzner", "{template: hetzner, region: ash, serverType: cpx31, token: t}"),
    ("on-kubevirt", "{template: kubevirt, storageClass: fast}"),
    ("on-seam", "{template: seam, address: 127.0.9.2}\nworkers: {infrastructure: {address: 127.0.9.3}}"),
];

fn repo(prefix: &str) -> Repo {
    let repo = Repo::flat(&[]);
    repo.append("defaults.yaml", COMMON);
    for (name, settings) in PROVIDERS {
        repo.write(&format!("clusters/{prefix}{name}.yaml"), format!("infrastructure: {settings}\n"));
    }
    repo
}

/// Tests here replace CRDs, each its own.
fn altered() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::start("--no-controllers"));
    &SERVER
}

#[test]
fn every_built_in_provider_is_accepted_and_then_idle() {
    let site = Site::of(Server::bare(), "providers", repo(""));
    site.apply().ok();
    PROVIDERS.iter().for_each(|(name, _)| site.assert_idle(name));
    // One address cannot be two machines, even for a moment.
    assert_eq!(site.pool("on-seam", "general")["spec"]["rollout"]["strategy"]["rollingUpdate"]["maxSurge"], 0);
    site.repo.replace("clusters/on-hetzner.yaml", "ash", "fsn1");
    site.apply().exits(1).says("`infrastructure.region` cannot change once released");
    site.repo.append("clusters/on-seam.yaml", "pools: {general: {replicas: 2}}\n").replace(
        "clusters/on-vsphere.yaml",
        "datacenter: d, ",
        "",
    );
    site.varve(&["validate"]).exits(1).says("holds one address").says("clusters/on-vsphere.yaml:1").says("datacenter");
}

#[test]
fn a_provider_that_varve_has_never_heard_of_needs_only_templates() {
    let site =
        Site::of(altered(), "novel", Repo::flat(&[("novel", "infrastructure: {template: nimbus, flavour: 1.10}\n")]));
    let object = |kind: &str, name: &str, spec: &str| {
        format!("apiVersion: nimbus.example/v1\nkind: {kind}\nmetadata:\n  name: {{{{ {name} }}}}\nspec: {spec}\n")
    };
    site.repo
        .append("defaults.yaml", &COMMON.replace("backend: capi", "backend: capi\ncapi: {apiVersion: v1beta1}"))
        .write("templates/nimbus/template.yaml", "inputs: {required: [flavour], properties: {flavour: {type: string}}}")
        .write("templates/nimbus/cluster.yaml.j2", object("NimbusCluster", "cluster.name", "{}"))
        .write(
            "templates/nimbus/machine.yaml.j2",
            object("NimbusMachineTemplate", "name", "{flavour: {{ infrastructure.flavour }} }"),
        );
    serve_only_v1beta1();
    site.apply().exits(2).says("does not serve NimbusMachineTemplate (nimbus.example/v1); install its CRD");
    for kind in ["NimbusCluster", "NimbusMachineTemplate"] {
        let plural = format!("{}s", kind.to_lowercase());
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
        let spec = json!({"group": "nimbus.example", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        site.server.create("CustomResourceDefinition", "", &format!("{plural}.nimbus.example"), json!({"spec": spec}));
    }
    eventually("it is applied", || site.apply().code == 0);
    site.assert_idle("novel");
    let templates = || site.server.list("nimbus.example/v1/NimbusMachineTemplate", "novel");
    assert_eq!(templates().iter().map(|it| &it["spec"]["flavour"]).collect::<Vec<_>>(), ["1.10", "1.10"]);
    site.repo.commit();
    site.repo.replace("clusters/novel.yaml", "1.10", "large");
    assert_eq!(site.repo.preview().ok().cluster("novel")["impact"], "replace");
}

fn serve_only_v1beta1() {
    static DONE: LazyLock<()> = LazyLock::new(|| {
        let core = ["clusters", "machinedeployments", "machinesets", "machines", "machinehealthchecks"]
            .map(|plural| format!("{plural}.cluster.x-k8s.io"));
        let others =
            ["vsphereclusters.infrastructure", "vspheremachinetemplates.infrastructure", "clusterresourcesets.addons"];
        for name in core.into_iter().chain(others.map(|name| format!("{name}.cluster.x-k8s.io"))) {
            altered().redefine(&name, |spec| {
                // A stand-in has only the one version.
                let versions = spec["versions"].as_array().unwrap();
                let mut old = versions.iter().find(|it| it["name"] == "v1beta1").unwrap_or(&versions[0]).clone();
                json_patch::merge(
                    &mut old,
                    &json!({"name": "v1beta1", "storage": true, "served": true, "deprecated": null}),
                );
                spec["versions"] = json!([old]);
            });
        }
    });
    *DONE
}

#[test]
fn a_management_cluster_that_serves_only_v1beta1_needs_one_setting() {
    let (name, deployment) = ("old-on-vsphere", "cluster.x-k8s.io/v1beta1/MachineDeployment");
    let site = Site::of(altered(), "old", repo("old-"));
    serve_only_v1beta1();
    site.repo
        .append("defaults.yaml", "addons: {a: {manifests: {apiVersion: v1, kind: Namespace, metadata: {name: a}}}}\n")
        .commit();
    site.apply().exits(2).says("install its CRD, which comes with");
    site.repo.append("defaults.yaml", "capi: {apiVersion: v1beta1}\n");
    let previewed = site.repo.preview().ok().json();
    // vSphere's own objects change their fields too, which varve does not know to be harmless.
    let impacts: Vec<_> = previewed["clusters"].as_array().unwrap().iter().map(|cluster| &cluster["impact"]).collect();
    assert_eq!(impacts, ["none", "none", "none", "inPlace"], "{previewed:#}");
    site.apply().ok();
    site.assert_idle(name);
    let pool = site.server.get(deployment, name, &format!("{name}-general"));
    assert_eq!(
        pool["spec"]["template"]["spec"]["infrastructureRef"]["apiVersion"],
        "infrastructure.cluster.x-k8s.io/v1beta1"
    );

    let condition =
        |name: &str| json!([{"type": name, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    for (kind, suffix, mut status) in [
        ("cluster.x-k8s.io/v1beta1/Cluster", "", json!({"conditions": condition("Ready")})),
        (
            "addons.cluster.x-k8s.io/v1beta1/ClusterResourceSet",
            "-addon-a",
            json!({"conditions": condition("ResourcesApplied")}),
        ),
        ("TalosControlPlane", "-control-plane", json!({"ready": true, "replicas": 1, "readyReplicas": 1})),
        (
            deployment,
            "-general",
            json!({"conditions": condition("Available"), "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}),
        ),
    ] {
        status["observedGeneration"] = json!(1);
        site.server.patch(kind, name, &format!("{name}{suffix}/status"), json!({"status": status}));
    }
    site.converge(&[name]);

    let again = Site::of(altered(), "old-again", Repo::flat(&[]));
    again.repo.append("defaults.yaml", "capi: {apiVersion: v1beta1}\n");
    again.varve(&["import", name]).ok();
    again.varve(&["adopt", name]).ok();
    assert_eq!(site.server.get(deployment, name, &format!("{name}-general"))["spec"], pool["spec"]);
}

#[test]
fn seam_makes_a_cluster_through_cluster_api_only_where_its_crd_has_that() {
    let (name, crd) = ("delegated", "talosclusters.seam.ontai.dev");
    let settings = "backend: seam\nseam: {mode: bootstrap, capi: {ciliumPackRef: {name: cilium, version: v1}, machines: {general: [m1]}}}\n\
                    controlPlane: {replicas: 3}\npools: {general: {replicas: 1}}\n";
    let site = Site::of(altered(), name, Repo::flat(&[(name, settings)]));
    let upstream = std::env::var("VARVE_TEST_CRDS").ok();
    // Without upstream's, a schema with the fields that varve writes stands in for each.
    let schema = |folder: &str, own: &[&str]| match &upstream {
        Some(crds) => {
            let text = std::fs::read_to_string(format!("{crds}/{folder}/seam.ontai.dev_talosclusters.yaml")).unwrap();
            serde_yaml::from_str::<Value>(&text).unwrap()["spec"]["versions"][0]["schema"].take()
        }
        None => {
            let any = json!({"x-kubernetes-preserve-unknown-fields": true});
            let fields: Value = ["mode", "talosVersion", "kubernetesVersion"]
                .iter()
                .chain(own)
                .map(|field| (*field, any.clone()))
                .collect();
            json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}, "status": any}}})
        }
    };
    site.server.redefine(crd, |spec| spec["versions"][0]["schema"] = schema("seam", &[]));
    site.apply().exits(1).says("this Seam has no Cluster API mode");
    site.server.redefine(crd, |spec| spec["versions"][0]["schema"] = schema("seam-capi", &["capi"]));
    eventually("it is applied", || site.apply().code == 0);
    let workers = site.server.get("TalosCluster", "seam-system", name)["spec"]["capi"]["workers"].take();
    assert_eq!(workers, json!([{"name": "general", "replicas": 1, "seamInfrastructureMachineNames": ["m1"]}]));

    let pending = json!({"type": "CiliumPending", "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    site.server.patch("TalosCluster", "seam-system", "delegated/status", json!({"status": {"conditions": [pending]}}));
    let entry = |capability: &str, day: u8| json!({"capability": capability, "jobRef": "job", "status": "Succeeded", "completedAt": format!("2026-01-0{day}T00:00:00Z")});
    let log = json!({"clusterRef": name, "revision": 1, "talosVersion": "v1.11.6", "operations": {"a": entry("bootstrap", 1), "b": entry("etcd-backup", 2)}});
    site.server.create("ClusterLog", "seam-tenant-delegated", name, json!({"spec": log}));
    site.apply().ok();
    let status = site.varve(&["status", name]).ok().says("Progressing").says("wait for the Cilium pack");
    assert!(status.out.find("etcd-backup").unwrap() < status.out.find("bootstrap").unwrap());
    site.assert_idle(name);

    site.repo.replace("clusters/delegated.yaml", "general: {replicas: 1}", "general: {replicas: 2}");
    site.apply().exits(1).says("clusters/delegated.yaml:4").says("acts on `spec.capi` only when it creates one");
}
