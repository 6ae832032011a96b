//! Requests for objects of any kind, as plain JSON.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use futures::Stream;
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::WatchEvent;
use serde_json::{Value as Json, json};

use crate::model::{Kind, LiveObject, MANAGER, ObjectId};

const TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 500;
pub(super) const WATCH_SECONDS: u64 = 280;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the management cluster does not serve {0}")]
    NotServed(Kind),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
}

impl ApiError {
    /// The server's messages echo values, so one about an object with a secret in it is never passed on.
    pub fn withheld(self) -> Self {
        let Self::Refused { code, .. } = self else { return self };
        Self::Refused {
            code,
            message: format!(
                "the API server refused it with status {code}; its message is withheld, as it may hold a secret"
            ),
        }
    }

    pub fn is(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::Unreachable(anyhow::Error::from(other).root_cause().to_string()),
        }
    }
}

#[derive(Clone)]
pub(super) struct Resource {
    pub plural: String,
    pub namespaced: bool,
}

/// Each names its field manager.
pub enum Patch<'a> {
    /// Server-side apply, taking over any field in conflict.
    Apply(&'a str),
    Merge(&'a str),
    MergeStatus(&'a str),
    /// RFC 6902 operations on the object that the body names.
    Operations(&'a str, &'a Json),
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    resources: Arc<Mutex<HashMap<Kind, Resource>>>,
    dry_run: bool,
}

impl Api {
    /// Without a file: `$KUBECONFIG` or `~/.kube/config`, and failing those the pod's service account.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
        let config = match kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| {
                    anyhow::anyhow!("cannot read the kubeconfig {}: {}", path.display(), first_line(&error))
                })?;
                kube::Config::from_custom_kubeconfig(file, &options).await?
            }
            None if context.is_none()
                && std::env::var_os("KUBECONFIG").is_none()
                && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() =>
            {
                kube::Config::incluster()?
            }
            None => kube::Config::from_kubeconfig(&options).await.map_err(|error| {
                anyhow::anyhow!("found no usable kubeconfig; pass --kubeconfig ({})", first_line(&error))
            })?,
        };
        Self::open(config).await
    }

    /// A workload cluster. Someone else wrote the kubeconfig, so only an address and credentials are taken from it.
    pub async fn of_workload(kubeconfig: &[u8]) -> anyhow::Result<Self> {
        let given: Json = serde_yaml::from_slice(kubeconfig).ok().context("its kubeconfig is not YAML")?;
        let only = |from: &Json, keys: &[&str]| {
            keys.iter().filter_map(|key| Some((*key, from.get(key)?.clone()))).collect::<Json>()
        };
        let cluster = only(&given["clusters"][0]["cluster"], &["server", "certificate-authority-data"]);
        let user = only(&given["users"][0]["user"], &["client-certificate-data", "client-key-data", "token"]);
        let file = json!({
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        });
        let file = serde_json::from_value(file).ok().context("its kubeconfig is incomplete")?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        // Otherwise an eviction that a budget refuses would be retried until it timed out.
        config.default_retry = false;
        Self::open(config).await
    }

    async fn open(mut config: kube::Config) -> anyhow::Result<Self> {
        config.connect_timeout = Some(Duration::from_secs(10));
        let server = config.cluster_url.to_string();
        let api = Self { client: config.try_into()?, resources: Arc::default(), dry_run: false };
        api.send(Method::GET, "/version", None).await.with_context(|| format!("cannot use {server}"))?;
        Ok(api)
    }

    /// The name that the server knows this identity by.
    pub async fn user(&self) -> Result<String, ApiError> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let answer = self.send(Method::POST, path, Some(("application/json", &review))).await?;
        Ok(answer["status"]["userInfo"]["username"].as_str().unwrap_or("unknown").to_owned())
    }

    /// The same connection, with every write checked by the server and then discarded.
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    async fn send(&self, method: Method, path: &str, body: Option<(&str, &Json)>) -> Result<Json, ApiError> {
        let (content_type, bytes) =
            body.map_or(("application/json", Vec::new()), |(kind, body)| (kind, body.to_string().into()));
        let request =
            http::Request::builder().method(method).uri(path).header("Content-Type", content_type).body(bytes);
        let request = request.map_err(|error| ApiError::Refused { code: 400, message: error.to_string() })?;
        let text = tokio::time::timeout(TIMEOUT, self.client.request_text(request))
            .await
            .map_err(|_| ApiError::Unreachable("it did not answer in time".into()))??;
        serde_json::from_str(&text).map_err(|error| ApiError::Unreachable(format!("its answer is not JSON: {error}")))
    }

    /// Absence is never remembered, so a CRD installed later is found.
    pub(super) async fn resource(&self, kind: &Kind) -> Result<Resource, ApiError> {
        if let Some(known) = self.resources.lock().expect("never held across a panic").get(kind) {
            return Ok(known.clone());
        }
        let served = absent_as_none(self.send(Method::GET, &group_path(kind), None).await)?.unwrap_or_default();
        let mut resources = self.resources.lock().expect("never held across a panic");
        for entry in served["resources"].as_array().into_iter().flatten() {
            if let Some((plural, name)) =
                entry["name"].as_str().filter(|name| !name.contains('/')).zip(entry["kind"].as_str())
            {
                resources.insert(
                    Kind::new(&kind.api_version, name),
                    Resource { plural: plural.into(), namespaced: entry["namespaced"] == true },
                );
            }
        }
        resources.get(kind).cloned().ok_or_else(|| ApiError::NotServed(kind.clone()))
    }

    /// A kind in the most preferred version of its group that has it.
    pub async fn served_kind(&self, group: &str, kind: &str) -> Result<Option<Kind>, ApiError> {
        let served = absent_as_none(self.send(Method::GET, &format!("/apis/{group}"), None).await)?.unwrap_or_default();
        for api_version in
            served["versions"].as_array().into_iter().flatten().filter_map(|version| version["groupVersion"].as_str())
        {
            let kind = Kind::new(api_version, kind);
            if absent_as_none(self.resource(&kind).await)?.is_some() {
                return Ok(Some(kind));
            }
        }
        Ok(None)
    }

    /// A new CRD takes a moment to be served.
    pub async fn until_served(&self, kind: &Kind) -> Result<(), ApiError> {
        let deadline = tokio::time::Instant::now() + TIMEOUT;
        loop {
            match self.resource(kind).await {
                Err(ApiError::NotServed(_)) if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                result => return result.map(drop),
            }
        }
    }

    async fn collection(&self, kind: &Kind, namespace: &str) -> Result<String, ApiError> {
        let resource = self.resource(kind).await?;
        let scope = if namespace.is_empty() || !resource.namespaced {
            String::new()
        } else {
            format!("/namespaces/{namespace}")
        };
        Ok(format!("{}{scope}/{}", group_path(kind), resource.plural))
    }

    /// Every object of a kind, in pages, and the version to watch from. An empty namespace means all.
    pub async fn list(&self, kind: &Kind, namespace: &str) -> Result<(Vec<LiveObject>, String), ApiError> {
        self.list_where(kind, namespace, "").await
    }

    /// `fields` is a field selector, such as `spec.nodeName=a`.
    pub async fn list_where(
        &self,
        kind: &Kind,
        namespace: &str,
        fields: &str,
    ) -> Result<(Vec<LiveObject>, String), ApiError> {
        let collection = self.collection(kind, namespace).await?;
        let fields = if fields.is_empty() { String::new() } else { format!("&fieldSelector={fields}") };
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let mut page =
                self.send(Method::GET, &format!("{collection}?limit={PAGE_SIZE}{fields}{next}"), None).await?;
            if let Json::Array(items) = page["items"].take() {
                objects.extend(items.into_iter().map(|mut item| {
                    // Lists of built-in kinds leave these out of their items.
                    (item["apiVersion"], item["kind"]) = (json!(kind.api_version), json!(kind.kind));
                    LiveObject::from(item)
                }));
            }
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => next = format!("&continue={token}"),
                None => return Ok((objects, page["metadata"]["resourceVersion"].as_str().unwrap_or_default().into())),
            }
        }
    }

    pub(super) async fn watch(
        &self,
        kind: &Kind,
        namespace: &str,
        version: u64,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Json>>> + use<>, ApiError> {
        let collection = self.collection(kind, namespace).await?;
        let path = format!(
            "{collection}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}"
        );
        let request =
            http::Request::get(path).body(Vec::new()).map_err(|error| ApiError::Unreachable(error.to_string()))?;
        Ok(self.client.request_events::<Json>(request).await?)
    }

    pub async fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Result<Option<LiveObject>, ApiError> {
        let get = async {
            self.send(Method::GET, &format!("{}/{name}", self.collection(kind, namespace).await?), None).await
        };
        Ok(absent_as_none(get.await)?.map(LiveObject::from))
    }

    async fn write(
        &self,
        method: Method,
        suffix: &str,
        query: &str,
        object: &Json,
        payload: (&str, &Json),
    ) -> Result<LiveObject, ApiError> {
        let id = ObjectId::of(object);
        let collection = self.collection(&Kind::of(object), &id.namespace).await?;
        let name = if method == Method::POST { String::new() } else { format!("/{}", id.name) };
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        let path = format!("{collection}{name}{suffix}?fieldValidation=Strict&{query}{dry_run}");
        let result = self.send(method, &path, Some(payload)).await.map(LiveObject::from);
        result.map_err(|error| if id.is_secret() { error.withheld() } else { error })
    }

    pub async fn create(&self, object: &Json) -> Result<LiveObject, ApiError> {
        self.write(Method::POST, "", &format!("fieldManager={MANAGER}"), object, ("application/json", object)).await
    }

    /// Succeeds only if the object still has the `resourceVersion` in the body.
    pub async fn replace(&self, object: &Json, subresource: &str) -> Result<LiveObject, ApiError> {
        self.write(Method::PUT, subresource, &format!("fieldManager={MANAGER}"), object, ("application/json", object))
            .await
    }

    /// `body` names the object, as a manifest does.
    pub async fn patch(&self, how: Patch<'_>, body: &Json) -> Result<LiveObject, ApiError> {
        let (suffix, manager, payload) = match how {
            Patch::Apply(manager) => ("", format!("{manager}&force=true"), ("application/apply-patch+yaml", body)),
            Patch::Merge(manager) => ("", manager.into(), ("application/merge-patch+json", body)),
            Patch::MergeStatus(manager) => ("/status", manager.into(), ("application/merge-patch+json", body)),
            Patch::Operations(manager, operations) => ("", manager.into(), ("application/json-patch+json", operations)),
        };
        self.write(Method::PATCH, suffix, &format!("fieldManager={manager}"), body, payload).await
    }

    /// Asks for a pod to go. A disruption budget refuses with status 429.
    pub async fn evict(&self, pod: &ObjectId) -> Result<(), ApiError> {
        let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", pod.namespace, pod.name);
        let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace}});
        absent_as_none(self.send(Method::POST, &path, Some(("application/json", &body))).await).map(drop)
    }

    /// Deletes the object only if it is still the one with this UID. One that is already gone is fine.
    pub async fn delete(&self, kind: &Kind, id: &ObjectId, uid: &str) -> Result<(), ApiError> {
        let path = format!("{}/{}", self.collection(kind, &id.namespace).await?, id.name);
        let dry_run = if self.dry_run { json!(["All"]) } else { json!([]) };
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background", "dryRun": dry_run});
        absent_as_none(self.send(Method::DELETE, &path, Some(("application/json", &options))).await).map(drop)
    }
}

/// A parser's error goes on to quote the file, which holds keys.
fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

fn group_path(kind: &Kind) -> String {
    format!("/{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version)
}

fn absent_as_none<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(ApiError::Refused { code: 404, .. } | ApiError::NotServed(_)) => Ok(None),
        result => result.map(Some),
    }
}
