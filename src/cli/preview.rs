//! `varve preview`.

use anyhow::{Context, Result};

use super::args::PreviewArgs;
use super::shared::{Format, Shared};
use super::{Answer, crds, print, show, tell};
use crate::forge::{Given, Request};
use crate::model::digest;
use crate::plan::{Commit, Preview, wants_history};
use crate::report::{self, preview::Report};

/// How many commits to replay, to find what the daemon has released.
const MAX_HISTORY: usize = 10;

pub fn preview(shared: &Shared, args: &PreviewArgs) -> Result<Answer> {
    let (format, selector, source) =
        (shared.format(&[Format::Markdown, Format::Json, Format::Html])?, shared.selector()?, shared.source()?);
    let given = Given {
        forge: args.forge,
        api: args.forge_url.clone(),
        repository: args.forge_repo.clone(),
        number: args.pull_request,
    };
    let request = args.comment.then(|| Request::find(given, |name| std::env::var(name).ok())).transpose()?;
    let snapshot = source.snapshot(shared.rev.as_deref())?;
    let base = source.merge_base(&args.base, &snapshot)?;
    let base = Commit::render(base);
    let head = base.render_next(&snapshot);
    let depth = if head.as_ref().is_ok_and(|head| wants_history(&base, head)) { MAX_HISTORY } else { 1 };
    let mut history = vec![base];
    while let Some(parent) = history.last().filter(|_| history.len() < depth).and_then(Commit::parent) {
        history.push(parent);
    }
    let preview = match &head {
        Ok(head) => {
            let members: Vec<_> = head.select(&selector).collect();
            let was_selected = history[0].fleet.as_ref().is_some_and(|base| base.select(&selector).next().is_some());
            anyhow::ensure!(selector.is_empty() || was_selected || !members.is_empty(), "--select matches no cluster");
            Preview::new(
                &history,
                &snapshot,
                head,
                &crds::review(&snapshot, head, &members, args.crds.as_deref())?,
                &selector,
            )
            .at(args.at.unwrap_or_else(jiff::Timestamp::now), &history[0], head, &selector)
        }
        Err(problems) => Preview { problems: problems.clone(), ..Preview::default() },
    };

    let (base, head) = (history[0].snapshot.revision.id(), snapshot.revision.id());
    let report = std::cell::LazyCell::new(|| Report::new(&preview, base, head));
    match format {
        Format::Json => print(&report::json(&report::preview::json(&preview, base, head)))?,
        Format::Markdown => print(&report.markdown())?,
        Format::Html => print(&report.html())?,
        _ => show(&report.text())?,
    }
    if let Some(request) = request {
        let key = digest(&(snapshot.repository_path(""), &shared.select), 8);
        let done = request.comment(&key, &report.markdown()).context("cannot comment")?;
        tell(&format!("the comment on pull request {} {done}\n", request.number));
    }
    Ok(Answer::no_if(preview.problems.has_errors()))
}
