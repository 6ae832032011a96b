//! Rules about `checks` that their schema cannot say.

use reqwest::Url;

use super::Cluster;
use crate::diagnostic::Diagnostic;
use crate::model::placeholder;
use crate::yaml::Node;

const MAX_CHECKS: usize = 20;

pub fn check(cluster: &Cluster) -> Vec<Diagnostic> {
    let Some(all) = cluster.tree.get("checks") else { return Vec::new() };
    if cluster.spec.checks.len() > MAX_CHECKS {
        return vec![Diagnostic::error(all.at(), format!("a cluster can have at most {MAX_CHECKS} checks"))];
    }
    let checks = cluster.spec.checks.keys();
    checks.filter_map(|name| check_one(name, all.nearest(&[name])).err()).collect()
}

fn check_one(name: &str, check: &Node) -> Result<(), Diagnostic> {
    let kinds: Vec<&Node> = check.children().filter(|kind| !kind.is_null()).collect();
    let [kind] = kinds[..] else {
        let message = format!("check `{name}` needs exactly one of `workload`, `prometheus` and `http`");
        let at = kinds.last().map_or(check.at(), |kind| kind.key_span());
        return Err(Diagnostic::error(at, message).help("to switch an inherited one, write {$replace: {…}}"));
    };
    for setting in kind.children() {
        if placeholder::in_text(setting.text().unwrap_or_default()).next().is_some() {
            let error = Diagnostic::error(setting.at(), "a check cannot read a secret");
            return Err(error.help("give the daemon a token for the host with --check-token-dir"));
        }
    }
    kind.get("url").map(check_url).transpose()?;
    kind.get("query").map(check_query).transpose().map(drop)
}

fn check_url(node: &Node) -> Result<(), Diagnostic> {
    let url = Url::parse(node.text().unwrap_or_default()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        None => Err(Diagnostic::error(node.at(), "expected a URL that begins with http:// or https://")),
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            let error = Diagnostic::error(node.at(), "a check's URL must not hold a user or a password");
            Err(error.help("give the daemon a token for the host with --check-token-dir"))
        }
        Some(_) => Ok(()),
    }
}

fn check_query(node: &Node) -> Result<(), Diagnostic> {
    let query = node.text().unwrap_or_default();
    let mut after_comparisons = query.split(['<', '>', '=']).skip(1).map(|rest| rest.trim_start().to_lowercase());
    let is_bool = |rest: String| rest.strip_prefix("bool").is_some_and(|rest| rest.starts_with([' ', '(', '\n']));
    if query.trim().is_empty() {
        Err(Diagnostic::error(node.at(), "this query is empty"))
    } else if after_comparisons.any(is_bool) {
        let error =
            Diagnostic::error(node.at(), "with `bool`, a query gives a series even when it is false, and would pass");
        Err(error.help("leave out `bool`"))
    } else {
        Ok(())
    }
}
