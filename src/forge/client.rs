//! Requests to a forge, with its paging and rate limits.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, Url};
use serde_json::Value as Json;

use super::{Forge, Project};
use crate::diagnostic::excerpt;

const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MAX_WAITS: usize = 3;
const MAX_PAGES: usize = 200;

pub enum Failure {
    /// Worth trying again.
    Passing(String),
    /// 401, 403, or the 404 that forges give for what a token may not see.
    Denied(String),
    Final(String),
}

pub struct Client {
    http: reqwest::blocking::Client,
    api: String,
    token: String,
    page_size: &'static str,
}

impl Client {
    pub fn new(project: &Project) -> reqwest::Result<Self> {
        // A redirect would turn a POST into a GET that seems to succeed.
        let http = reqwest::blocking::Client::builder()
            .user_agent(concat!("varve/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let page_size = if project.forge == Forge::Gitea { "limit=50" } else { "per_page=100" };
        Ok(Self { http, api: project.api.trim_end_matches('/').into(), token: project.token.clone(), page_size })
    }

    pub fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Json, Failure> {
        self.exchange(method, &format!("{}{path}", self.api), body).map(|(answer, _)| answer)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Json>, Failure> {
        let (mut items, mut query) = (Vec::new(), self.page_size.to_owned());
        for _ in 0..MAX_PAGES {
            let (page, headers) = self.exchange(Method::GET, &format!("{}{path}?{query}", self.api), None)?;
            // Gitea answers null for no statuses.
            let Json::Array(page) =
                (if page.is_null() && path.ends_with("/statuses") { Json::Array(Vec::new()) } else { page })
            else {
                return Err(Failure::Final(format!("{path} did not answer with a list; is the API's URL right?")));
            };
            items.extend(page);
            // Only the link's query is taken, so the token goes nowhere but to the API's own address.
            let links = header(&headers, "link").unwrap_or_default().split(',');
            let next = links
                .filter(|link| link.contains("rel=\"next\""))
                .find_map(|link| Url::parse(link.split(['<', '>']).nth(1)?).ok());
            let by_number = || {
                header(&headers, "x-next-page")
                    .filter(|page| !page.is_empty())
                    .map(|page| format!("{}&page={page}", self.page_size))
            };
            match next.and_then(|url| url.query().map(str::to_owned)).or_else(by_number) {
                Some(next) => query = next,
                None => return Ok(items),
            }
        }
        Err(Failure::Final(format!("{path} has more than {MAX_PAGES} pages")))
    }

    fn exchange(&self, method: Method, url: &str, body: Option<&Json>) -> Result<(Json, HeaderMap), Failure> {
        let mut waits = 0;
        loop {
            let request =
                self.http.request(method.clone(), url).bearer_auth(&self.token).header("Accept", "application/json");
            let request = if let Some(body) = body { request.json(body) } else { request };
            let response = request.send().map_err(|error| {
                Failure::Passing(format!("cannot reach the forge: {:#}", anyhow::Error::from(error.without_url())))
            })?;
            let (status, headers, path) =
                (response.status(), response.headers().clone(), response.url().path().to_owned());
            let answer: Json = response.json().unwrap_or_default();
            if status.is_success() {
                return Ok((answer, headers));
            }
            let said = [&answer["message"], &answer["error"]].into_iter().find(|said| !said.is_null());
            let said = said
                .map(|said| said.as_str().map_or_else(|| said.to_string(), str::to_owned))
                .unwrap_or_default()
                .replace(&self.token, "(token)");
            let why = format!("{method} {path} answered {status} {}", excerpt(&said, 200)).trim_end().to_owned();
            match rate_limit(status.as_u16(), &headers, &said, jiff::Timestamp::now().as_second()) {
                Some(wait) if wait <= LONGEST_WAIT && waits < MAX_WAITS => {
                    tracing::info!("the forge's rate limit asks for a wait of {} s", wait.as_secs());
                    std::thread::sleep(wait);
                    waits += 1;
                }
                Some(wait) => {
                    return Err(Failure::Final(format!("{why}; its rate limit lifts in {} s", wait.as_secs())));
                }
                None if status.is_server_error() => return Err(Failure::Passing(why)),
                None if matches!(status.as_u16(), 401 | 403 | 404) => return Err(Failure::Denied(why)),
                None => return Err(Failure::Final(why)),
            }
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// How long to wait, if this answer is a rate limit. GitHub sends 403 or 429, and the others 429.
fn rate_limit(status: u16, headers: &HeaderMap, message: &str, now: i64) -> Option<Duration> {
    if !matches!(status, 403 | 429) {
        return None;
    }
    let number = |name: &str| header(headers, name)?.parse::<i64>().ok();
    let until_reset = |prefix: &str| {
        if number(&format!("{prefix}-remaining")) != Some(0) {
            return None;
        }
        number(&format!("{prefix}-reset")).map(|reset| reset - now)
    };
    let stated = number("retry-after").or_else(|| until_reset("x-ratelimit")).or_else(|| until_reset("ratelimit"));
    let unstated = (status == 429 || message.contains("rate limit")).then_some(60);
    stated.or(unstated).map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_limits_are_told_from_refusals() {
        let wait = |status, headers: &[(&str, &str)], message| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            rate_limit(status, &headers, message, 1000).map(|wait| wait.as_secs())
        };
        assert_eq!(
            wait(403, &[("retry-after", "7"), ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1030")], ""),
            Some(7)
        );
        assert_eq!(wait(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1030")], ""), Some(30));
        assert_eq!(wait(429, &[("ratelimit-remaining", "0"), ("ratelimit-reset", "1005")], ""), Some(5));
        assert_eq!(wait(403, &[], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(
            wait(403, &[("x-ratelimit-remaining", "12"), ("x-ratelimit-reset", "1030")], "Resource not accessible"),
            None
        );
    }
}
