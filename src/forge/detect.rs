//! Finding the pull request from flags and the variables that CI systems set.

use anyhow::{Context, Result, bail};
use serde_json::Value as Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Forge {
    Github,
    Gitlab,
    /// Also Forgejo
    #[value(alias = "forgejo")]
    Gitea,
}

impl Forge {
    pub(super) fn permission_hint(self) -> &'static str {
        match self {
            Self::Github => "the token needs `pull-requests: write`, which a pull request from a fork does not get",
            Self::Gitlab => "the token needs the `api` scope; CI_JOB_TOKEN cannot write comments",
            Self::Gitea => "the token needs the `write:issue` scope and access to the repository",
        }
    }
}

/// What the command line says, which wins over the environment.
#[derive(Default)]
pub struct Given {
    pub forge: Option<Forge>,
    pub api: Option<String>,
    pub repository: Option<String>,
    pub number: Option<u64>,
}

/// A repository on a forge, and the means to write to it.
pub struct Project {
    pub forge: Forge,
    pub api: String,
    pub repository: String,
    pub token: String,
}

impl Project {
    pub(super) fn path(&self) -> String {
        match self.forge {
            Forge::Gitlab => format!("/projects/{}", self.repository.replace('/', "%2F")),
            Forge::Github | Forge::Gitea => format!("/repos/{}", self.repository),
        }
    }
}

pub struct Request {
    pub(super) project: Project,
    pub number: u64,
}

impl Request {
    pub fn find(given: Given, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let first = |names: &[&str]| names.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()));
        let forge = match given.forge {
            Some(forge) => forge,
            // Gitea and Forgejo set GitHub's variables too.
            None if first(&["GITEA_ACTIONS", "FORGEJO_ACTIONS"]).is_some()
                || first(&["GITHUB_API_URL"]).is_some_and(|url| url.ends_with("/api/v1")) =>
            {
                Forge::Gitea
            }
            None if first(&["GITLAB_CI", "CI_MERGE_REQUEST_IID"]).is_some() => Forge::Gitlab,
            None if first(&["GITHUB_ACTIONS", "GITHUB_REPOSITORY"]).is_some() => Forge::Github,
            None => bail!("--comment found no CI system; pass --forge, --forge-url, --forge-repo and --pull-request"),
        };
        let from_event = || {
            let event: Json =
                serde_json::from_slice(&std::fs::read(first(&["GITHUB_EVENT_PATH", "FORGEJO_EVENT_PATH"])?).ok()?)
                    .ok()?;
            event["pull_request"]["number"]
                .as_u64()
                .or_else(|| event["issue"].get("pull_request").and(event["issue"]["number"].as_u64()))
        };
        let from_ref =
            || first(&["GITHUB_REF", "FORGEJO_REF"])?.strip_prefix("refs/pull/")?.split('/').next()?.parse().ok();
        let (api, repository, number, tokens): (_, _, _, &[&str]) = match forge {
            Forge::Github => (
                first(&["GITHUB_API_URL"]),
                first(&["GITHUB_REPOSITORY"]),
                from_event().or_else(from_ref),
                &["GITHUB_TOKEN", "GH_TOKEN"],
            ),
            Forge::Gitea => (
                first(&["FORGEJO_API_URL", "GITHUB_API_URL"]).or_else(|| {
                    Some(
                        first(&["FORGEJO_SERVER_URL", "GITHUB_SERVER_URL"])?.trim_end_matches('/').to_owned()
                            + "/api/v1",
                    )
                }),
                first(&["FORGEJO_REPOSITORY", "GITHUB_REPOSITORY"]),
                from_event().or_else(from_ref),
                &["GITEA_TOKEN", "FORGEJO_TOKEN", "GITHUB_TOKEN"],
            ),
            Forge::Gitlab => (
                first(&["CI_API_V4_URL"]),
                first(&["CI_MERGE_REQUEST_PROJECT_ID", "CI_PROJECT_ID"]),
                first(&["CI_MERGE_REQUEST_IID"]).and_then(|number| number.parse().ok()),
                &["GITLAB_TOKEN"],
            ),
        };
        let number = (given.number.or(number))
            .context("--comment found no pull request; run it in a pull request's pipeline, or pass --pull-request")?;
        let project = Project {
            forge,
            api: given.api.or(api).context("--comment needs --forge-url")?.trim_end_matches('/').to_owned(),
            repository: given.repository.or(repository).context("--comment needs --forge-repo")?,
            token: first(&[&["VARVE_FORGE_TOKEN"], tokens].concat())
                .with_context(|| format!("--comment needs a token in {} or VARVE_FORGE_TOKEN", tokens[0]))?
                .trim()
                .to_owned(),
        };
        Ok(Self { project, number })
    }
}
