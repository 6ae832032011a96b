//! Following the inventory on a thread of its own, so that a slow remote delays nothing else.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use notify::{RecursiveMode, Watcher};
use tokio::sync::watch;

use super::retry_delay;
use crate::backend::Fleet;
use crate::diagnostic::Problems;
use crate::source::{Revision, Source, Trust, Untrusted};

/// A checkout or an editor writes several files, and the state in between is nobody's intent.
const QUIET: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub struct Latest {
    /// The last usable inventory, which stays in force through any trouble.
    pub fleet: Option<Arc<Fleet>>,
    pub trouble: Option<Arc<Trouble>>,
}

pub enum Trouble {
    Unread(anyhow::Error),
    Unusable(Revision, Problems),
}

pub fn follow(source: Source, trust: Trust, rev: Option<String>, interval: Duration) -> watch::Receiver<Latest> {
    let (publish, latest) = watch::channel(Latest::default());
    std::thread::spawn(move || {
        let (touch, touched) = mpsc::channel();
        let _watcher = source.watched_folder(rev.as_deref()).and_then(|folder| {
            watch_folder(&folder, touch.clone())
                .map_err(|error| tracing::warn!("cannot watch {}, so only polling it: {error}", folder.display()))
                .ok()
        });
        let (mut read, mut said, mut failures) = (None, Vec::new(), 0);
        while !publish.is_closed() {
            let mut wait = interval;
            match source.snapshot(rev.as_deref()).and_then(|snapshot| trust.check(&snapshot).map(|()| snapshot)) {
                Ok(snapshot)
                    if failures == 0
                        && snapshot.revision != Revision::WorkTree
                        && read.as_ref() == Some(&snapshot.revision) => {}
                Ok(snapshot) => {
                    let rendered =
                        Fleet::render(&snapshot).map(|fleet| fleet.with_origins(&snapshot, jiff::Timestamp::now()));
                    let problems =
                        rendered.as_ref().map_or_else(Problems::clone, |fleet| fleet.problems(&fleet.members));
                    let errors: Vec<String> = problems.errors().map(|problem| problem.diagnostic.to_string()).collect();
                    let commit = snapshot.revision.id();
                    if read.as_ref() != Some(&snapshot.revision) || failures > 0 || errors != said {
                        tracing::info!(commit, "read the inventory");
                        errors.iter().take(20).for_each(|error| tracing::error!(commit, "{error}"));
                    }
                    publish.send_modify(|latest| match rendered {
                        Ok(fleet) => *latest = Latest { fleet: Some(Arc::new(fleet)), trouble: None },
                        Err(problems) => {
                            latest.trouble = Some(Arc::new(Trouble::Unusable(snapshot.revision.clone(), problems)))
                        }
                    });
                    (read, said, failures) = (Some(snapshot.revision), errors, 0);
                }
                Err(error) => {
                    // The remote is fine, and its next commit should not have to wait.
                    wait = if error.is::<Untrusted>() { interval } else { retry_delay(failures, interval) };
                    failures += 1;
                    tracing::error!("{error:#}; trying again in {wait:?}");
                    publish.send_modify(|latest| latest.trouble = Some(Arc::new(Trouble::Unread(error))));
                }
            }
            if touched.recv_timeout(wait).is_ok() {
                let deadline = std::time::Instant::now() + interval;
                while touched.recv_timeout(QUIET).is_ok() && std::time::Instant::now() < deadline {}
            }
        }
    });
    latest
}

fn watch_folder(folder: &Path, touch: Sender<()>) -> notify::Result<notify::RecommendedWatcher> {
    let git_folder = folder.join(".git");
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        // Reading the inventory is an event too.
        if !event.is_ok_and(|event| {
            event.kind.is_access()
                || (!event.paths.is_empty() && event.paths.iter().all(|path| path.starts_with(&git_folder)))
        }) {
            touch.send(()).unwrap_or_default();
        }
    })?;
    watcher.watch(folder, RecursiveMode::Recursive)?;
    Ok(watcher)
}
