//! Keeping one comment up to date on a pull request of GitHub, GitLab or Gitea.

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::client::{Client, Failure};
use super::{Forge, Request};

const ATTEMPTS: usize = 3;

impl Request {
    fn comments(&self) -> String {
        match self.project.forge {
            Forge::Gitlab => format!("{}/merge_requests/{}/notes", self.project.path(), self.number),
            Forge::Github | Forge::Gitea => format!("{}/issues/{}/comments", self.project.path(), self.number),
        }
    }

    fn edit(&self, id: &Json) -> (Method, String) {
        match self.project.forge {
            Forge::Gitlab => (Method::PUT, format!("{}/{id}", self.comments())),
            Forge::Github | Forge::Gitea => (Method::PATCH, format!("{}/issues/comments/{id}", self.project.path())),
        }
    }

    /// `key` tells apart the comments of several inventories in one repository. Says what it did.
    pub fn comment(&self, key: &str, markdown: &str) -> Result<&'static str> {
        let client = Client::new(&self.project)?;
        let marker = format!("<!-- varve preview {key} -->");
        let body = format!("{marker}\n{}", markdown.trim_end());
        let mut last = String::new();
        for attempt in 0..ATTEMPTS {
            // A POST that fails may still have landed, so each attempt starts by looking.
            match self.upsert(&client, &marker, &body) {
                Ok(done) => return Ok(done),
                Err(Failure::Passing(why)) => last = why,
                Err(Failure::Denied(why)) => bail!("{why}; {}", self.project.forge.permission_hint()),
                Err(Failure::Final(why)) => bail!(why),
            }
            if attempt + 1 < ATTEMPTS {
                std::thread::sleep(std::time::Duration::from_millis(500 << attempt));
            }
        }
        bail!(last)
    }

    fn upsert(&self, client: &Client, marker: &str, body: &str) -> Result<&'static str, Failure> {
        // The tokens that Actions hands out are not users, and may not ask who they are.
        let me = match client.send(Method::GET, "/user", None) {
            Err(Failure::Denied(_)) => None,
            user => Some(user?["id"].clone()),
        };
        let is_mine = |comment: &Json| {
            let author = comment.get("author").unwrap_or(&comment["user"]);
            me.as_ref().map_or(author["type"] == "Bot" || self.project.forge != Forge::Github, |me| author["id"] == *me)
        };
        let comments = client.list(&self.comments())?;
        let payload = json!({"body": body});
        for comment in comments
            .iter()
            .filter(|comment| comment["body"].as_str().is_some_and(|text| text.starts_with(marker)) && is_mine(comment))
        {
            if comment["body"] == body {
                return Ok("is up to date");
            }
            let (method, path) = self.edit(&comment["id"]);
            match client.send(method, &path, Some(&payload)) {
                // It was deleted meanwhile, or is someone else's after all.
                Err(Failure::Denied(_)) => continue,
                result => return result.map(|_| "was updated"),
            }
        }
        client.send(Method::POST, &self.comments(), Some(&payload)).map(|_| "was created")
    }
}
