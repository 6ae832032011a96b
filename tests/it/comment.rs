//! `varve preview --comment`: a real Gitea, and stand-ins for GitHub and GitLab.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, Response, Uri};
use serde_json::{Value, json};

use crate::support::{Gitea, Repo, Run, run, serve};

fn changed_repo() -> Repo {
    let repo = Repo::generated("c", 1);
    repo.commit();
    repo.git(&["switch", "--create", "topic"]);
    repo.replace("defaults.yaml", "cores: 2", "cores: 3").commit();
    repo
}

fn comment(repo: &Repo, variables: &[(&str, &str)]) -> Run {
    run(repo.command().args(["preview", "--base", "main", "--comment"]).envs(variables.iter().copied()))
}

#[test]
fn gitea_gets_one_comment_that_inventory_text_cannot_break_out_of() {
    let (repo, gitea) = (changed_repo(), Gitea::start());
    gitea.push(&repo, "main");
    gitea.push(&repo, "topic");
    gitea.api(
        Method::POST,
        "/repos/owner/fleet/pulls",
        json!({"title": "More cores", "head": "topic", "base": "main"}),
    );
    let variables = |token| {
        [
            ("GITEA_ACTIONS", "true"),
            ("GITHUB_SERVER_URL", &gitea.url),
            ("GITHUB_REPOSITORY", "owner/fleet"),
            ("GITHUB_REF", "refs/pull/1/head"),
            ("GITEA_TOKEN", token),
        ]
    };
    let visitor = gitea.add_user("visitor");
    comment(&repo, &variables(&visitor)).ok().says("was created");
    comment(&repo, &variables(&gitea.token)).ok().says("was created");
    comment(&repo, &variables(&gitea.token)).ok().says("is up to date");

    let hostile = "``` `` ` | </details></code></pre> @visitor #1 <img src=x> [a](https://example.com)\n```\n````\n# big @visitor\n\u{1b}[2J";
    repo.append(
        "sites/s0.yaml",
        &format!(
            "objects:\n  x: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: x}}, data: {{a: {0}, b: {1}}}}}\n",
            json!(hostile),
            json!(hostile.replace('\u{1b}', ""))
        ),
    );
    repo.write("sites/` @visitor <img src=x>.yaml", format!("{}: 1", json!(hostile)));
    comment(&repo, &variables(&gitea.token)).exits(1).says("was updated").omits("\u{1b}");
    let comments = gitea.api(Method::GET, "/repos/owner/fleet/issues/1/comments", Value::Null);
    let bodies: Vec<&str> =
        comments.as_array().unwrap().iter().map(|comment| comment["body"].as_str().unwrap()).collect();
    assert_eq!(bodies.iter().map(|body| body.contains("@visitor")).collect::<Vec<_>>(), [false, true]);
    let control = gitea.render("@visitor <img src=x> [a](https://example.com)");
    let shown = gitea.render(bodies[1]);
    for markup in ["<img", "/visitor\"", "href=\"https://example.com"] {
        assert!(control.contains(markup) && !shown.contains(markup), "{markup} in {shown}");
    }
    assert_eq!(shown.matches("</details>").count(), 1);
    repo.varve(&["preview", "--base", "main", "-o", "html"]).says("&lt;img src=x&gt;").omits("<img");

    comment(&repo, &variables("canary-wrong")).exits(2).says("write:issue").omits("canary");
}

/// A comment API that pages by two, and can be told to fail.
#[derive(Default)]
struct StandIn {
    comments: Vec<Value>,
    /// For the next writes: a status, a header, and whether the write happens all the same.
    faults: VecDeque<(u16, [&'static str; 2], bool)>,
}

impl StandIn {
    fn answer(&mut self, is_github: bool, method: &Method, uri: &Uri, body: &str) -> (u16, [String; 2], Value) {
        let none = || ["x-none".to_owned(), String::new()];
        let (list, edit, verb) = match is_github {
            true => ("/repos/o/r/issues/7/comments", "/repos/o/r/issues/comments/", Method::PATCH),
            false => ("/projects/42/merge_requests/7/notes", "/projects/42/merge_requests/7/notes/", Method::PUT),
        };
        if uri.path() == "/user" {
            return if is_github {
                (403, none(), json!({"message": "Resource not accessible by integration"}))
            } else {
                (200, none(), json!({"id": 1}))
            };
        } else if method == Method::GET && uri.path() == list {
            let page: usize = uri
                .query()
                .unwrap()
                .split('&')
                .find_map(|pair| pair.strip_prefix("page="))
                .map_or(1, |page| page.parse().unwrap());
            let next = match is_github {
                _ if page * 2 >= self.comments.len() => none(),
                true => [
                    "link".into(),
                    format!(
                        "<http://127.0.0.1:1/repositories/9/issues/7/comments?per_page=100&page={}>; rel=\"next\"",
                        page + 1
                    ),
                ],
                false => ["x-next-page".into(), (page + 1).to_string()],
            };
            return (200, next, self.comments.iter().skip(page * 2 - 2).take(2).cloned().collect());
        }
        let (status, header, lands) = self.faults.pop_front().unwrap_or((200, ["x-none", ""], true));
        let text = serde_json::from_str::<Value>(body).unwrap()["body"].take();
        match uri.path().strip_prefix(edit) {
            _ if !lands => {}
            Some(id) if method == verb => self.comments[id.parse::<usize>().unwrap()]["body"] = text,
            None if method == Method::POST && uri.path() == list => self.add(is_github, text, true),
            _ => return (405, none(), Value::Null),
        }
        (status, header.map(String::from), json!({"message": "as planned"}))
    }

    fn add(&mut self, is_github: bool, body: Value, is_varves: bool) {
        let author = json!({"id": if is_varves { 1 } else { 2 }, "type": if is_varves { "Bot" } else { "User" }});
        self.comments
            .push(json!({"id": self.comments.len(), "body": body, if is_github { "user" } else { "author" }: author}));
    }
}

#[test]
fn github_and_gitlab_are_paged_waited_for_and_never_get_a_second_comment() {
    for is_github in [true, false] {
        let (repo, state) = (changed_repo(), Arc::new(Mutex::new(StandIn::default())));
        let shared = state.clone();
        let server = serve(
            None,
            axum::Router::new().fallback(
                move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
                    assert!(headers["authorization"] == "Bearer canary" && headers.contains_key("user-agent"));
                    let (status, [name, value], answer) =
                        shared.lock().unwrap().answer(is_github, &method, &uri, &body);
                    Response::builder().status(status).header(name, value).body(answer.to_string()).unwrap()
                },
            ),
        );
        let event = repo.scratch("event.json");
        std::fs::write(&event, r#"{"pull_request": {"number": 7}}"#).unwrap();
        let variables = match is_github {
            true => [
                ("GITHUB_ACTIONS", "true"),
                ("GITHUB_API_URL", &server.url),
                ("GITHUB_REPOSITORY", "o/r"),
                ("GITHUB_EVENT_PATH", event.to_str().unwrap()),
                ("GITHUB_TOKEN", "canary"),
            ],
            false => [
                ("GITLAB_CI", "true"),
                ("CI_API_V4_URL", &server.url),
                ("CI_PROJECT_ID", "42"),
                ("CI_MERGE_REQUEST_IID", "7"),
                ("GITLAB_TOKEN", "canary"),
            ],
        };
        let forge = || state.lock().unwrap();
        (0..5).for_each(|_| forge().add(is_github, json!("Looks fine"), false));

        forge()
            .faults
            .extend([(if is_github { 403 } else { 429 }, ["retry-after", "0"], false), (502, ["x-none", ""], true)]);
        comment(&repo, &variables).ok();
        let first = forge().comments[5]["body"].clone();
        assert_eq!(forge().comments.len(), 6);

        // Someone quotes the comment, marker and all.
        forge().comments[0]["body"] = first.clone();
        comment(repo.replace("defaults.yaml", "cores: 3", "cores: 4"), &variables).ok().says("was updated");
        assert!(forge().comments[5]["body"].as_str().unwrap().contains("`2` → `4`"));
        let comments = forge().comments.clone();
        assert_eq!((comments.len(), &comments[0]["body"]), (6, &first));

        forge().faults.push_back((429, ["retry-after", "3000"], false));
        comment(repo.replace("defaults.yaml", "cores: 4", "cores: 5"), &variables)
            .exits(2)
            .says("lifts in 3000 s")
            .says("1 cluster changes")
            .omits("canary");
        comment(&repo, &variables[..4]).exits(2).says("needs a token");
    }
}
