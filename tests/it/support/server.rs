use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use base64::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Background, Repo, Run, run, varve};

/// A sandbox that lives as long as the test binary.
pub struct Server {
    pub kubeconfig: PathBuf,
    pub config: Value,
    client: reqwest::blocking::Client,
    _process: Child,
}

/// Every kind that the generated fleet renders, other than Namespace.
const KINDS: [&str; 10] = [
    "Cluster",
    "TalosControlPlane",
    "MachineDeployment",
    "MachineHealthCheck",
    "TalosConfigTemplate",
    "ProxmoxCluster",
    "ProxmoxMachineTemplate",
    "TalosCluster",
    "HardeningProfile",
    "MachineConfig",
];

fn api_version(kind: &str) -> &'static str {
    match kind {
        "Cluster" | "MachineDeployment" | "MachineSet" | "Machine" | "MachineHealthCheck" => "cluster.x-k8s.io/v1beta2",
        "TalosControlPlane" => "controlplane.cluster.x-k8s.io/v1alpha3",
        "TalosConfigTemplate" => "bootstrap.cluster.x-k8s.io/v1alpha3",
        "ProxmoxCluster" | "ProxmoxMachineTemplate" => "infrastructure.cluster.x-k8s.io/v1alpha2",
        "TalosCluster" | "RunnerConfig" | "ClusterLog" => "seam.ontai.dev/v1alpha1",
        "HardeningProfile"
        | "MachineConfig"
        | "EtcdMaintenance"
        | "NodeOperation"
        | "NodeMaintenance"
        | "UpgradePolicy"
        | "ClusterMaintenance"
        | "TalosEtcdBackupSchedule" => "platform.ontai.dev/v1alpha1",
        "Fleet" | "ManagedCluster" | "Operation" => "varve.dev/v1alpha1",
        "MetalCluster" | "MetalMachine" | "TalosJob" => "talos.varve.dev/v1alpha1",
        "KamajiControlPlane" => "controlplane.cluster.x-k8s.io/v1alpha2",
        "KubeadmConfigTemplate" => "bootstrap.cluster.x-k8s.io/v1beta2",
        "KubevirtCluster" | "KubevirtMachineTemplate" => "infrastructure.cluster.x-k8s.io/v1alpha1",
        "Issuer" | "Certificate" => "cert-manager.io/v1",
        "KubernetesCluster" => "vitistack.io/v1alpha1",
        "ClusterResourceSet" => "addons.cluster.x-k8s.io/v1beta2",
        "HelmChartProxy" => "addons.cluster.x-k8s.io/v1alpha1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding" => "admissionregistration.k8s.io/v1",
        _ if kind.ends_with("Provider") => "operator.cluster.x-k8s.io/v1alpha2",
        "PodDisruptionBudget" => "policy/v1",
        "Lease" => "coordination.k8s.io/v1",
        "Deployment" => "apps/v1",
        "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" => "rbac.authorization.k8s.io/v1",
        "MutatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        _ => "v1",
    }
}

/// `kind` may be written with its API version, as GROUP/VERSION/KIND.
fn url(kind: &str, namespace: &str, name: &str) -> String {
    let (version, kind) = kind.rsplit_once('/').unwrap_or((api_version(kind), kind));
    let group = if version == "v1" { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let name = if name.is_empty() { String::new() } else { format!("/{name}") };
    format!("/{group}/{version}{scope}/{}{name}", format!("{}s", kind.to_lowercase()).replace("ys", "ies"))
}

impl Server {
    /// No controllers, so that nothing but varve and the test writes.
    pub fn bare() -> &'static Self {
        static SERVER: LazyLock<Server> = LazyLock::new(|| Server::start("--no-controllers"));
        &SERVER
    }

    pub fn simulated() -> &'static Self {
        static SERVER: LazyLock<Server> = LazyLock::new(|| Server::start("--pace=200ms"));
        &SERVER
    }

    pub fn start(mode: &str) -> Self {
        let mut command = varve();
        command
            .args(["sandbox", "--until-eof", mode])
            .args(std::env::var("VARVE_TEST_CRDS").map(|folder| format!("--crds={folder}")));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line =
            BufReader::new(process.stdout.take().unwrap()).lines().next().expect("the sandbox did not start").unwrap();
        let kubeconfig = PathBuf::from(line.strip_prefix("export KUBECONFIG=").unwrap());
        let config: Value = serde_yaml::from_str(&std::fs::read_to_string(&kubeconfig).unwrap()).unwrap();
        let pem = BASE64_STANDARD
            .decode(config["clusters"][0]["cluster"]["certificate-authority-data"].as_str().unwrap())
            .unwrap();
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_pem(&pem).unwrap()])
            .build()
            .unwrap();
        Self { kubeconfig, config, client, _process: process }
    }

    pub(super) fn request(&self, method: Method, path: &str, content_type: &str, body: &Value) -> (u16, Value) {
        let url = format!("{}{path}", self.config["clusters"][0]["cluster"]["server"].as_str().unwrap());
        let request =
            self.client.request(method, url).bearer_auth(self.config["users"][0]["user"]["token"].as_str().unwrap());
        let request =
            if body.is_null() { request } else { request.header("Content-Type", content_type).body(body.to_string()) };
        let response = request.send().unwrap();
        (response.status().as_u16(), response.json().unwrap_or_default())
    }

    #[track_caller]
    fn succeed(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Value {
        let (status, answer) = self.request(method, path, content_type, body);
        assert!(status < 300, "{path}: {answer}");
        answer
    }

    /// Null if there is none.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Value {
        match self.request(Method::GET, &url(kind, namespace, name), "", &Value::Null) {
            (200, object) => object,
            (404, _) => Value::Null,
            other => panic!("{other:?}"),
        }
    }

    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        self.get(kind, namespace, "")["items"].as_array().cloned().unwrap_or_default()
    }

    pub fn names(&self, kind: &str, namespace: &str) -> Vec<String> {
        self.list(kind, namespace)
            .iter()
            .map(|object| object["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn create(&self, kind: &str, namespace: &str, name: &str, mut body: Value) -> Value {
        (body["apiVersion"], body["kind"], body["metadata"]["name"]) =
            (json!(api_version(kind)), json!(kind), json!(name));
        self.succeed(
            Method::POST,
            &format!("{}?fieldManager=someone", url(kind, namespace, "")),
            "application/json",
            &body,
        )
    }

    /// A JSON patch if it is a list, and otherwise a merge patch, by the manager `someone`.
    #[track_caller]
    pub fn patch(&self, kind: &str, namespace: &str, name: &str, patch: Value) -> Value {
        let content_type =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.succeed(
            Method::PATCH,
            &format!("{}?fieldManager=someone", url(kind, namespace, name)),
            content_type,
            &patch,
        )
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, namespace: &str, name: &str) {
        self.succeed(Method::DELETE, &url(kind, namespace, name), "", &Value::Null);
    }

    /// Replaces a CRD, and so deletes its objects.
    pub fn redefine(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        const KIND: &str = "CustomResourceDefinition";
        let mut spec = self.get(KIND, "", name)["spec"].take();
        edit(&mut spec);
        self.delete(KIND, "", name);
        super::eventually("the CRD is gone", || self.get(KIND, "", name).is_null());
        self.create(KIND, "", name, json!({"spec": spec}));
        let kind = format!(
            "{}/{}/{}",
            spec["group"].as_str().unwrap(),
            spec["versions"][0]["name"].as_str().unwrap(),
            spec["names"]["kind"].as_str().unwrap()
        );
        super::eventually("the CRD is served", || !self.get(&kind, "", "").is_null());
    }

    /// A kubeconfig for a user who has only these RBAC rules.
    pub fn user(&self, name: &str, rules: Value) -> PathBuf {
        self.create("ClusterRole", "", name, json!({"rules": rules}));
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name});
        self.create(
            "ClusterRoleBinding",
            "",
            name,
            json!({"roleRef": role, "subjects": [{"kind": "User", "name": name}]}),
        );
        let (group, resource, verb) = (&rules[0]["apiGroups"][0], &rules[0]["resources"][0], &rules[0]["verbs"][0]);
        let review =
            json!({"spec": {"user": name, "resourceAttributes": {"group": group, "resource": resource, "verb": verb}}});
        super::eventually("the role is in force", || {
            self.succeed(
                Method::POST,
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                "application/json",
                &review,
            )["status"]["allowed"]
                == true
        });
        let mut config = self.config.clone();
        config["users"][0]["user"]["as"] = json!(name);
        let path = self.kubeconfig.with_file_name(format!("{name}.kubeconfig"));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    pub fn kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.kubeconfig.parent().unwrap());
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command
    }
}

/// One test's fleet on a shared server. Its cluster names start with `prefix`, and its records are its own.
pub struct Site {
    pub repo: Repo,
    pub server: &'static Server,
    pub system: String,
    prefix: String,
    /// For every command.
    pub env: Vec<(&'static str, std::ffi::OsString)>,
}

impl Site {
    pub fn new(server: &'static Server, prefix: &str, clusters: usize) -> Self {
        Self::of(server, prefix, Repo::generated(prefix, clusters))
    }

    pub fn of(server: &'static Server, prefix: &str, repo: Repo) -> Self {
        Self { repo, server, system: format!("system-{prefix}"), prefix: format!("{prefix}-"), env: Vec::new() }
    }

    /// A fleet on the bare server that has been applied once.
    pub fn applied(prefix: &str, clusters: usize) -> Self {
        let site = Self::new(Server::bare(), prefix, clusters);
        site.apply().ok();
        site
    }

    pub fn command(&self) -> Command {
        let mut command = self.repo.command();
        command
            .env("VARVE_KUBECONFIG", &self.server.kubeconfig)
            .env("VARVE_SYSTEM_NAMESPACE", &self.system)
            .envs(self.env.clone());
        command
    }

    pub fn varve(&self, arguments: &[&str]) -> Run {
        run(self.command().args(arguments))
    }

    pub fn apply(&self) -> Run {
        self.varve(&["apply", "-o", "json"])
    }

    pub fn daemon(&self, arguments: &[&str]) -> Background {
        Background::spawn(self.command().arg("run").args(arguments))
    }

    pub fn record(&self, cluster: &str) -> Value {
        self.server.get("ManagedCluster", &self.system, cluster)["status"].take()
    }

    /// The reason of a cluster's `Synced` condition.
    pub fn reason(&self, cluster: &str) -> String {
        let conditions = self.record(cluster)["conditions"].as_array().cloned().unwrap_or_default();
        conditions.iter().find(|it| it["type"] == "Synced").map_or("", |it| it["reason"].as_str().unwrap()).to_owned()
    }

    pub fn is_healthy(&self, cluster: &str) -> bool {
        let record = self.record(cluster);
        let mut conditions = record["conditions"].as_array().into_iter().flatten();
        record["state"] == "inSync"
            && conditions.any(|it| it["type"] == "Healthy" && it["status"] == "True")
            && (record["rollout"].is_null() || !record["rollout"]["finished"].is_null())
    }

    /// Applies until all of git has arrived in these clusters, and they are healthy.
    #[track_caller]
    pub fn converge(&self, clusters: &[&str]) {
        super::eventually(&format!("{clusters:?} have converged"), || {
            self.apply().ok();
            clusters.iter().all(|cluster| self.is_healthy(cluster))
        });
    }

    /// Nothing is written, nothing has drifted, and the records stay as they are.
    #[track_caller]
    pub fn assert_idle(&self, cluster: &str) {
        let before = self.server.get("ManagedCluster", &self.system, cluster);
        self.varve(&["apply"]).ok().says("0 objects written");
        assert_eq!(
            self.varve(&["drift", "-o", "json", "--select", &format!("name={cluster}")]).ok().cluster(cluster)["state"],
            "inSync"
        );
        assert_eq!(self.server.get("ManagedCluster", &self.system, cluster), before);
    }

    /// Asks for a cluster to be destroyed, and approves that.
    pub fn order_destruction(&self, cluster: &str) {
        self.repo.write(
            "operations/end.yaml",
            format!(
                "{{id: end, action: destroy, clusters: [{cluster}], confirm: {cluster}, expires: 2999-01-01T00:00:00Z}}"
            ),
        );
        self.apply().ok();
        self.varve(&["approve", "end", "--yes"]).ok();
    }

    pub fn operation(&self, id: &str) -> Value {
        self.server.get("Operation", &self.system, id)["status"].take()
    }

    /// Writes the status of a finished rollout on a Cluster API cluster's objects, as their controllers would.
    pub fn make_healthy(&self, cluster: &str) {
        for kind in ["Cluster", "TalosControlPlane", "MachineDeployment"] {
            for object in self.server.list(kind, cluster) {
                let size = &object["spec"]["replicas"];
                let available = json!({"type": "Available", "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
                let mut status = match kind {
                    "Cluster" => json!({"conditions": [available]}),
                    "TalosControlPlane" => json!({"ready": true, "replicas": size, "readyReplicas": size}),
                    _ => {
                        json!({"conditions": [available], "replicas": size, "upToDateReplicas": size, "availableReplicas": size})
                    }
                };
                status["observedGeneration"] = object["metadata"]["generation"].clone();
                let name = object["metadata"]["name"].as_str().unwrap();
                self.server.patch(kind, cluster, &format!("{name}/status"), json!({"status": status}));
            }
        }
    }

    pub fn fleet(&self) -> Value {
        self.server.get("Fleet", &self.system, "fleet")["status"].take()
    }

    /// The decoded entries of a Secret.
    pub fn secret(&self, namespace: &str, name: &str) -> Value {
        let data = self.server.get("Secret", namespace, name)["data"].as_object().cloned().unwrap_or_default();
        let decode = |text: Value| String::from_utf8(BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()).unwrap();
        data.into_iter().map(|(key, text)| (key, decode(text))).collect()
    }

    /// Has a cluster declare these secrets, and put each into its Secret `out`.
    pub fn use_secrets(&self, cluster: &str, secrets: Value) {
        let file = format!("clusters/{cluster}.yaml");
        let mut spec: Value = serde_yaml::from_str(&self.repo.read(&file)).unwrap();
        let entries: Value =
            secrets.as_object().unwrap().keys().map(|name| (name, format!("${{secrets.{name}}}"))).collect();
        spec["objects"]["out"] =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "out"}, "stringData": entries});
        spec["secrets"] = secrets;
        self.repo.write(&file, serde_yaml::to_string(&spec).unwrap());
    }

    pub fn pool(&self, cluster: &str, pool: &str) -> Value {
        self.server.get("MachineDeployment", cluster, &format!("{cluster}-{pool}"))
    }

    /// Every object of this site's clusters, as `Kind/namespace/name`.
    pub fn objects(&self) -> BTreeMap<String, Value> {
        let all =
            KINDS.iter().flat_map(|kind| self.server.list(kind, "").into_iter().map(move |object| (kind, object)));
        let named = all.map(|(kind, object)| {
            let text = |key: &str| object["metadata"][key].as_str().unwrap();
            (format!("{kind}/{}/{}", text("namespace"), text("name")), object)
        });
        named
            .filter(|(id, _)| {
                id.contains(&format!("/{}", self.prefix)) || id.contains(&format!("/seam-tenant-{}", self.prefix))
            })
            .collect()
    }

    /// Changes whenever any of those objects is written, made or deleted.
    pub fn versions(&self) -> BTreeMap<String, Value> {
        self.objects().into_iter().map(|(id, object)| (id, object["metadata"]["resourceVersion"].clone())).collect()
    }
}
