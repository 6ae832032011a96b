//! `varve preview`.

use anyhow::{Context, Result, ensure};

use super::args::PreviewArgs;
use super::index_cache::IndexCache;
use super::progress::{during, spinner};
use super::remote::{format_name, relay};
use super::shared::{Format, Shared};
use super::{Answer, block_on, present, print_stderr};
use crate::api::{Endpoint, describe, v1};
use crate::forge::{Given, Request};
use crate::model::digest;
use crate::plan::Comparison;
use crate::report;
use crate::source::Source;

/// A comment's text, and what tells it from those of other inventories in the repository.
struct Comment {
    inventory: String,
    markdown: String,
}

pub fn preview(shared: &Shared, args: &PreviewArgs) -> Result<Answer> {
    let format = shared.format(&report::preview::FORMATS)?;
    let given = Given {
        forge: args.forge,
        api: args.forge_url.clone(),
        repository: args.forge_repo.clone(),
        number: args.pull_request,
    };
    let request = args.comment.then(|| Request::find(given, |name| std::env::var(name).ok())).transpose()?;
    let (answer, comment) = match args.server.endpoint() {
        Some(endpoint) => from_server(shared, args, &endpoint, format)?,
        None => from_git(shared, args, format)?,
    };
    if let Some(request) = request {
        let key = digest(&(comment.inventory, &shared.select), 8);
        let done = request.comment(&key, &comment.markdown).context("cannot comment")?;
        print_stderr(&format!("the comment on pull request {} {done}\n", request.number));
    }
    Ok(answer)
}

fn from_server(shared: &Shared, args: &PreviewArgs, endpoint: &Endpoint, format: Format) -> Result<(Answer, Comment)> {
    ensure!(args.crds.is_none(), "a daemon checks against the inventory's own crds/, so --server takes no --crds");
    let request = v1::PreviewRequest {
        rev: shared.rev.clone().context("--server needs --rev: a branch, tag, ref or commit that is pushed")?,
        base: args.base.clone().unwrap_or_default(),
        select: shared.select.clone(),
        format: format_name(format),
        at: args.at.map(|time| time.to_string()).unwrap_or_default(),
    };
    let ask = async { endpoint.connect().await?.preview(request).await.map_err(describe) };
    let answer = during("previewing", || block_on(ask))?.into_inner();
    Ok((relay(answer.report, format)?, Comment { inventory: endpoint.url.clone(), markdown: answer.markdown }))
}

fn from_git(shared: &Shared, args: &PreviewArgs, format: Format) -> Result<(Answer, Comment)> {
    let (selector, source, now) = (shared.selector()?, shared.source()?, args.at.unwrap_or_else(crate::reconcile::now));
    let bar = spinner("previewing");
    let snapshot = source.snapshot(shared.rev.as_deref())?;
    let base = source.merge_base(args.base.as_deref().unwrap_or_default(), &snapshot)?;
    let crds = args.crds.as_deref().map(Source::folder_snapshot).transpose()?;

    let cache = IndexCache::new(&shared.cache_folder(), &(source.describe() + &snapshot.repository_path("")));
    let known = (selector.is_empty() && crds.is_none()).then(|| cache.index_of(&base));
    let narrow = known.iter().flatten().find_map(|base| Comparison::narrow(base, &snapshot, now));
    let comparison = narrow.unwrap_or_else(|| Comparison::whole(base, snapshot));
    if let Some(None) = known {
        comparison.base_index().inspect(|index| cache.store(index));
    }
    let preview = comparison.preview(&selector, crds.as_ref(), now).context("--select matches no cluster")?;
    drop(bar);

    let write = |format| {
        report::preview::write(&preview, comparison.base().revision.id(), comparison.snapshot.revision.id(), format)
    };
    present(format, &write(format))?;
    let markdown = if args.comment { write(Format::Markdown) } else { String::new() };
    let done = (
        Answer::no_if(preview.problems.has_errors()),
        Comment { inventory: comparison.snapshot.repository_path(""), markdown },
    );
    super::abandon(preview);
    super::abandon(comparison);
    Ok(done)
}
