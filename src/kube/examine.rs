//! Asking the management cluster what `doctor` wants to know. Nothing here is stored by the server.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value as Json, json};

use super::{Api, ApiError};
use crate::doctor::{Access, Needs, Observed, Resource, Served, proxmox_secrets};
use crate::model::{Kind, LiveObject, ObjectId};

const CONCURRENT_REQUESTS: usize = 16;

/// Someone other than this client, whose permissions are asked about.
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

impl ServiceAccount {
    fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

/// A refusal leaves one question open. Any other error ends them all.
fn unless_forbidden<T>(result: Result<T, ApiError>) -> Result<Result<T, String>, ApiError> {
    match result {
        Err(error) if error.is(403) => Ok(Err(error.to_string())),
        result => result.map(Ok),
    }
}

impl Api {
    pub async fn examine(&self, needs: &Needs, account: Option<&ServiceAccount>) -> Result<Observed, ApiError> {
        let mut served = BTreeMap::new();
        for kind in needs.kinds() {
            served.insert(kind.clone(), self.how_served(kind).await?);
        }
        let deployments = self.list(&Kind::new("apps/v1", "Deployment"), "").await.map(|(deployments, _)| deployments);
        let deployments = unless_forbidden(deployments)?;
        let objects = self.credentials(needs, deployments.as_deref().unwrap_or_default()).await?;

        let mut denied = BTreeMap::new();
        for (resource, access) in &needs.access {
            if resource.fixed_name.is_some() || matches!(served[&resource.kind], Served::Yes) {
                denied.insert(resource.clone(), self.denied_verbs(resource, access, account).await?);
            }
        }
        let crds = json!({"group": "apiextensions.k8s.io", "resource": "customresourcedefinitions", "verb": "create"});
        let identity = match account {
            Some(account) => account.user(),
            None => self.user().await?,
        };
        Ok(Observed {
            served,
            deployments,
            objects,
            identity,
            may_install_crds: self.may(crds, account).await?,
            denied,
        })
    }

    async fn how_served(&self, kind: &Kind) -> Result<Served, ApiError> {
        match self.resource(kind).await {
            Ok(_) => Ok(Served::Yes),
            Err(ApiError::NotServed(_)) => {
                Ok(self.served_kind(kind.group(), &kind.kind).await?.map_or(Served::No, Served::InAnotherVersion))
            }
            Err(error) => Err(error),
        }
    }

    async fn credentials(
        &self,
        needs: &Needs,
        deployments: &[LiveObject],
    ) -> Result<BTreeMap<ObjectId, Result<Option<LiveObject>, String>>, ApiError> {
        let secret = Kind::new("v1", "Secret");
        let of_provider = proxmox_secrets(deployments);
        let mut wanted = needs.objects();
        wanted.extend(of_provider.iter().map(|id| (&secret, id)));
        let read = async |(kind, id): (&Kind, &ObjectId)| {
            Ok((id.clone(), unless_forbidden(self.get(kind, &id.namespace, &id.name).await)?))
        };
        stream::iter(wanted).map(read).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    /// The resource's name, and the verbs that are refused in any of their namespaces.
    async fn denied_verbs(
        &self,
        resource: &Resource,
        access: &Access,
        account: Option<&ServiceAccount>,
    ) -> Result<(String, Vec<&'static str>), ApiError> {
        let name = match resource.fixed_name {
            Some(name) => name.to_owned(),
            None => self.resource(&resource.kind).await?.plural,
        };
        let (plural, subresource) = name.split_once('/').unwrap_or((&name, ""));
        let group = resource.kind.group();
        let mut denied = Vec::new();
        for (verb, namespaces) in &access.verbs {
            let asked = |namespace: &str| json!({"group": group, "resource": plural, "subresource": subresource, "name": resource.object, "verb": verb, "namespace": namespace});
            // Most often one role covers every namespace.
            if self.may(asked(""), account).await? {
                continue;
            }
            for namespace in namespaces {
                if !self.may(asked(namespace), account).await? {
                    denied.push(*verb);
                    break;
                }
            }
        }
        let qualified = [plural, group].join(".");
        let parts = [qualified.trim_end_matches('.'), subresource, resource.object.unwrap_or_default()];
        Ok((parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"), denied))
    }

    async fn may(&self, attributes: Json, account: Option<&ServiceAccount>) -> Result<bool, ApiError> {
        let mut asked = json!({"resourceAttributes": attributes});
        let mut kind = "SelfSubjectAccessReview";
        if let Some(account) = account {
            let neighbours = format!("system:serviceaccounts:{}", account.namespace);
            asked["user"] = json!(account.user());
            asked["groups"] = json!(["system:authenticated", "system:serviceaccounts", neighbours]);
            kind = "SubjectAccessReview";
        }
        Ok(self.review("authorization", kind, asked).await?["allowed"] == true)
    }
}
