//! Requests for objects of any kind, as plain JSON.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::Stream;
use http::Method;
use kube::core::WatchEvent;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use crate::model::{Kind, LiveObject, MANAGER, ObjectId};

const TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 500;
pub(super) const WATCH_SECONDS: u64 = 280;

/// Server-side apply reports an object that does not fit its type with status 500, and only these words tell.
const MALFORMED: [&str; 2] = ["failed to create typed patch object", "failed to convert new object"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the management cluster does not serve {0}")]
    NotServed(Kind),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// Nothing that depends on it may be done, and it must not be written over.
    #[error("{0}")]
    UnreadableRecord(String),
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

    /// The server is away, overloaded, or not yet itself after a restart.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { code: 429 | 500.., .. })
    }

    /// The server looked at the request and said no, as opposed to not being able to help.
    pub fn is_verdict(&self) -> bool {
        match self {
            // An admission webhook may refuse with this code too, and only the server's wording tells it from RBAC.
            Self::Refused { code: 403, message } => message.contains("denied"),
            Self::Refused { code: 401 | 409 | 429, .. } => false,
            Self::Refused { code, .. } => *code < 500,
            Self::NotServed(_) | Self::Unreachable(_) | Self::UnreadableRecord(_) => false,
        }
    }

    pub fn is(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if MALFORMED.iter().any(|start| status.message.starts_with(start)) => {
                Self::Refused { code: 422, message: status.message }
            }
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::Unreachable(anyhow::Error::from(other).root_cause().to_string()),
        }
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreachable(format!("its answer is not the JSON that was expected: {error}"))
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Json,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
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
    client: Arc<Mutex<kube::Client>>,
    resources: Arc<Mutex<HashMap<Kind, Resource>>>,
    dry_run: bool,
}

impl Api {
    pub(super) async fn open(mut config: kube::Config) -> anyhow::Result<Self> {
        let mut server = config.cluster_url.to_string();
        if let Some(proxy) = &mut config.proxy_url {
            // Every other client takes HOST:PORT for an HTTP proxy.
            if proxy.scheme().is_none() {
                *proxy = format!("http://{proxy}").parse()?;
            }
            server += &format!(" through the proxy {}, which NO_PROXY can turn off", crate::proxy::name(proxy));
        }
        let client = match kube::Client::try_from(config) {
            // This error quotes the proxy's URL, with its password.
            Err(kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. }) => {
                anyhow::bail!("cannot use {server}: the proxy must be http:// or socks5://")
            }
            client => Arc::new(Mutex::new(client?)),
        };
        let api = Self { client, resources: Arc::default(), dry_run: false };
        api.send(Method::GET, "/version", None).await.with_context(|| format!("cannot use {server}"))?;
        Ok(api)
    }

    fn client(&self) -> kube::Client {
        self.client.lock().clone()
    }

    /// From now on, this and every clone of it connect as `other` does.
    pub(super) fn switch_to(&self, other: &Self) {
        *self.client.lock() = other.client();
    }

    /// Asks the server something by creating an object that it does not store, and returns its status.
    pub(super) async fn review(&self, group: &str, kind: &str, spec: Json) -> Result<Json, ApiError> {
        let mut review = json!({"apiVersion": format!("{group}.k8s.io/v1"), "kind": kind, "spec": spec});
        crate::backend::drop_nulls(&mut review);
        let path = format!("/apis/{group}.k8s.io/v1/{}s", kind.to_lowercase());
        Ok(self.send(Method::POST, &path, Some(("application/json", &review))).await?["status"].take())
    }

    /// The same connection, with every write checked by the server and then discarded.
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    async fn send(&self, method: Method, path: &str, body: Option<(&str, &Json)>) -> Result<Json, ApiError> {
        Ok(serde_json::from_str(&self.exchange(method, path, body).await?)?)
    }

    async fn exchange(&self, method: Method, path: &str, body: Option<(&str, &Json)>) -> Result<String, ApiError> {
        let (content_type, bytes) =
            body.map_or(("application/json", Vec::new()), |(kind, body)| (kind, body.to_string().into()));
        let request =
            http::Request::builder().method(method).uri(path).header("Content-Type", content_type).body(bytes);
        let request = request.map_err(|error| ApiError::Refused { code: 400, message: error.to_string() })?;
        let answer = tokio::time::timeout(TIMEOUT, self.client().request_text(request)).await;
        Ok(answer.map_err(|_| ApiError::Unreachable("it did not answer in time".into()))??)
    }

    pub async fn is_ready(&self) -> bool {
        self.exchange(Method::GET, "/readyz", None).await.is_ok()
    }

    /// Absence is never remembered, so a CRD installed later is found.
    pub(super) async fn resource(&self, kind: &Kind) -> Result<Resource, ApiError> {
        if let Some(known) = self.resources.lock().get(kind) {
            return Ok(known.clone());
        }
        let served = absent_as_none(self.send(Method::GET, &group_path(kind), None).await)?.unwrap_or_default();
        let mut resources = self.resources.lock();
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
        let (objects, version) = self.list_by_id(kind, namespace, fields).await?;
        Ok((objects.into_values().collect(), version))
    }

    pub(super) async fn list_by_id(
        &self,
        kind: &Kind,
        namespace: &str,
        fields: &str,
    ) -> Result<(BTreeMap<ObjectId, LiveObject>, String), ApiError> {
        let (collection, kind) = (self.collection(kind, namespace).await?, Arc::new(kind.clone()));
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let path = format!("{collection}?limit={PAGE_SIZE}&fieldSelector={fields}{next}");
            let text = self.exchange(Method::GET, &path, None).await?;
            let Page { metadata, items } = serde_json::from_str(&text)?;
            for item in items.into_iter().flatten() {
                objects.push(LiveObject::from_text(item.get(), &kind)?);
            }
            match metadata["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => next = format!("&continue={token}"),
                None => {
                    return Ok((
                        objects.into_iter().collect(),
                        metadata["resourceVersion"].as_str().unwrap_or_default().into(),
                    ));
                }
            }
        }
    }

    pub(super) async fn watch(
        &self,
        kind: &Kind,
        namespace: &str,
        fields: &str,
        version: u64,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Json>>> + use<>, ApiError> {
        let collection = self.collection(kind, namespace).await?;
        let path = format!(
            "{collection}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}&fieldSelector={fields}"
        );
        let request =
            http::Request::get(path).body(Vec::new()).map_err(|error| ApiError::Unreachable(error.to_string()))?;
        Ok(self.client().request_events::<Json>(request).await?)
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

fn group_path(kind: &Kind) -> String {
    format!("/{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version)
}

fn absent_as_none<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(ApiError::Refused { code: 404, .. } | ApiError::NotServed(_)) => Ok(None),
        result => result.map(Some),
    }
}
