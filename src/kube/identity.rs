//! Asking the API server who someone is, and what they may do.

use serde_json::{Value as Json, json};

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
    Allowed,
    /// To this user.
    Denied(String),
    BadToken,
}

impl Api {
    /// The name that the server knows this identity by.
    pub async fn user(&self) -> Result<String, ApiError> {
        let status = self.review("authentication", "SelfSubjectReview", Json::Null).await?;
        Ok(status["userInfo"]["username"].as_str().unwrap_or("unknown").to_owned())
    }

    async fn holder_of(&self, token: &str) -> Result<Option<Json>, ApiError> {
        for audiences in [json!([AUDIENCE]), Json::Null] {
            let review = self.review("authentication", "TokenReview", json!({"token": token, "audiences": audiences}));
            let mut status = review.await?;
            if status["authenticated"] == true {
                return Ok(Some(status["user"].take()));
            }
        }
        Ok(None)
    }

    pub async fn judge(&self, token: &str, needed: Permission, namespace: &str) -> Result<Verdict, ApiError> {
        let Some(user) = self.holder_of(token).await? else { return Ok(Verdict::BadToken) };
        let (resource, subresource) = needed.resource.split_once('/').unwrap_or((needed.resource, ""));
        let asked = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "resourceAttributes": {"group": "varve.dev", "namespace": namespace, "verb": needed.verb, "resource": resource, "subresource": subresource},
        });
        Ok(match self.review("authorization", "SubjectAccessReview", asked).await?["allowed"] == true {
            true => Verdict::Allowed,
            false => Verdict::Denied(user["username"].as_str().unwrap_or_default().into()),
        })
    }
}
