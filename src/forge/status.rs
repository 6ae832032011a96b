//! Setting a commit's status.

use reqwest::Method;
use serde_json::json;

use super::client::{Client, Failure};
use super::{Forge, Project};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitState {
    Pending,
    Applied,
    Failed,
}

impl Project {
    /// Looks first: GitHub keeps every status that is posted, and GitLab refuses one that repeats the last.
    pub fn set_status(&self, commit: &str, name: &str, state: CommitState, description: &str) -> Result<(), Failure> {
        let client = Client::new(self).map_err(|error| Failure::Final(error.to_string()))?;
        let (name_key, folder, failed) = match self.forge {
            Forge::Gitlab => ("name", "repository/commits", "failed"),
            Forge::Github | Forge::Gitea => ("context", "commits", "failure"),
        };
        let state = match state {
            CommitState::Pending => "pending",
            CommitState::Applied => "success",
            CommitState::Failed => failed,
        };
        let all = client.list(&format!("{}/{folder}/{commit}/statuses", self.path()))?;
        let last = all.iter().filter(|status| status[name_key] == name).max_by_key(|status| status["id"].as_u64());
        if last.is_some_and(|last| last["state"] == state || last["status"] == state) {
            return Ok(());
        }
        // GitHub takes 140 characters.
        let body = json!({"state": state, name_key: name, "description": crate::diagnostic::excerpt(description, 130)});
        client.send(Method::POST, &format!("{}/statuses/{commit}", self.path()), Some(&body)).map(drop)
    }
}
