//! Asking the API server who someone is, and what they may do.

use k8s_openapi::api::authentication::v1::{
    SelfSubjectReview, TokenReview, TokenReviewSpec, TokenReviewStatus, UserInfo,
};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};

use super::{Api, ApiError};

/// Tokens made for this audience are of no use against the API server itself.
const AUDIENCE: &str = "varve";

/// A verb on one of varve's resources.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Permission {
    pub verb: &'static str,
    /// As RBAC writes it, such as `fleets/sync`.
    pub resource: &'static str,
}

#[derive(Clone)]
pub enum Verdict {
    /// Each has the user's name.
    Allowed(String),
    Denied(String),
    BadToken,
}

impl Api {
    /// The name that the server knows this identity by.
    pub async fn user(&self) -> Result<String, ApiError> {
        let status = self.create_typed(&SelfSubjectReview::default()).await?.status;
        Ok(status.and_then(|status| status.user_info?.username).unwrap_or_else(|| "unknown".into()))
    }

    async fn holder_of(&self, token: &str) -> Result<Option<UserInfo>, ApiError> {
        for audiences in [Some(vec![AUDIENCE.to_owned()]), None] {
            let spec = TokenReviewSpec { token: token.into(), audiences };
            let review = self.create_typed(&TokenReview { spec, ..Default::default() }).await?;
            if let Some(TokenReviewStatus { authenticated: Some(true), user, .. }) = review.status {
                return Ok(user);
            }
        }
        Ok(None)
    }

    /// Whether `user`, or else this identity, may do something.
    pub(super) async fn may(&self, user: Option<&UserInfo>, what: ResourceAttributes) -> Result<bool, ApiError> {
        let resource_attributes = Some(what);
        let status = match user.cloned() {
            Some(UserInfo { username: user, uid, groups, extra }) => {
                let spec =
                    SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
                self.create_typed(&SubjectAccessReview { spec, ..Default::default() }).await?.status
            }
            None => {
                let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
                self.create_typed(&SelfSubjectAccessReview { spec, ..Default::default() }).await?.status
            }
        };
        Ok(status.is_some_and(|status| status.allowed))
    }

    pub async fn judge(&self, token: &str, needed: Permission, namespace: &str) -> Result<Verdict, ApiError> {
        let Some(user) = self.holder_of(token).await? else { return Ok(Verdict::BadToken) };
        if self.may(Some(&user), attributes(needed.verb, "varve.dev", needed.resource, namespace)).await? {
            Ok(Verdict::Allowed(user.username.unwrap_or_default()))
        } else {
            Ok(Verdict::Denied(user.username.unwrap_or_default()))
        }
    }
}

/// `resource` is as RBAC writes it. An empty namespace means all.
pub(super) fn attributes(verb: &str, group: &str, resource: &str, namespace: &str) -> ResourceAttributes {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        namespace: Some(namespace.into()),
        ..Default::default()
    }
}
