//! Asking the management cluster what `doctor` wants to know. Nothing here is stored by the server.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::ResourceAttributes;

use super::identity::attributes;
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
    fn user_name(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    fn user(&self) -> UserInfo {
        let neighbours = format!("system:serviceaccounts:{}", self.namespace);
        let groups = vec!["system:authenticated".into(), "system:serviceaccounts".into(), neighbours];
        UserInfo { username: Some(self.user_name()), groups: Some(groups), ..Default::default() }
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
        let deployments = self.list(&Kind::new("apps/v1", "Deployment"), "").await;
        let deployments = unless_forbidden(deployments)?;
        let objects = self.credentials(needs, deployments.as_deref().unwrap_or_default()).await?;

        let user = account.map(ServiceAccount::user);
        let mut denied = BTreeMap::new();
        for (resource, access) in &needs.access {
            if resource.fixed_name.is_some() || matches!(served[&resource.kind], Served::Yes) {
                denied.insert(resource.clone(), self.denied_verbs(resource, access, user.as_ref()).await?);
            }
        }
        let crds = attributes("create", "apiextensions.k8s.io", "customresourcedefinitions", "");
        let identity = match account {
            Some(account) => account.user_name(),
            None => self.user().await?,
        };
        Ok(Observed {
            served,
            deployments,
            objects,
            identity,
            may_install_crds: self.may(user.as_ref(), crds).await?,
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
        let secret = Kind::secret();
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
        user: Option<&UserInfo>,
    ) -> Result<(String, Vec<&'static str>), ApiError> {
        let name = match resource.fixed_name {
            Some(name) => name.to_owned(),
            None => self.resource(&resource.kind).await?.names.plural,
        };
        let (plural, subresource) = name.split_once('/').unwrap_or((&name, ""));
        let group = resource.kind.group();
        let mut denied = Vec::new();
        for (verb, namespaces) in &access.verbs {
            let asked = |namespace: &str| ResourceAttributes {
                name: resource.object.map(str::to_owned),
                ..attributes(verb, group, &name, namespace)
            };
            // Most often one role covers every namespace.
            if self.may(user, asked("")).await? {
                continue;
            }
            for namespace in namespaces {
                if !self.may(user, asked(namespace)).await? {
                    denied.push(*verb);
                    break;
                }
            }
        }
        let qualified = [plural, group].join(".");
        let parts = [qualified.trim_end_matches('.'), subresource, resource.object.unwrap_or_default()];
        Ok((parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"), denied))
    }
}
