//! Requests for Kubernetes's own kinds, in the types of `k8s-openapi`.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{EvictParams, GetParams, ListParams};
use kube::core::Request;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::error::absent_as_none;
use super::{Api, ApiError};
use crate::model::Kind;

pub trait BuiltIn: Resource<DynamicType = ()> + Serialize + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned> BuiltIn for K {}

fn collection_of<K: BuiltIn>(object: &K) -> Request {
    Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
}

impl Api {
    pub async fn get_typed<K: BuiltIn>(&self, namespace: &str, name: &str) -> Result<Option<K>, ApiError> {
        let request = Request::new(K::url_path(&(), Some(namespace))).get(name, &GetParams::default())?;
        absent_as_none(self.send(request).await)
    }

    /// In all namespaces.
    pub async fn list_typed<K: BuiltIn>(&self, params: ListParams) -> Result<Vec<K>, ApiError> {
        let (objects, _) = self.list_for_watch(&Kind::new(&K::api_version(&()), &K::kind(&())), "", params).await?;
        objects.values().map(|object| Ok(serde_json::from_str(&object.text())?)).collect()
    }

    /// The server answers a review this way too, and stores nothing.
    pub async fn create_typed<K: BuiltIn>(&self, object: &K) -> Result<K, ApiError> {
        self.send(collection_of(object).create(&self.post_params(), serde_json::to_vec(object)?)?).await
    }

    /// Succeeds only if the object still has the `resourceVersion` in the body.
    pub async fn replace_typed<K: BuiltIn>(&self, object: &K) -> Result<K, ApiError> {
        let body = serde_json::to_vec(object)?;
        self.send(collection_of(object).replace(&object.name_any(), &self.post_params(), body)?).await
    }

    /// Asks for a pod to go. A disruption budget refuses with status 429.
    pub async fn evict(&self, pod: &Pod) -> Result<(), ApiError> {
        let request = collection_of(pod).evict(&pod.name_any(), &EvictParams::default())?;
        absent_as_none(self.send::<IgnoredAny>(request).await).map(drop)
    }
}
