//! The Lease that makes one process the only writer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use super::{Api, ApiError};
use crate::model::{Kind, LiveObject};

const NAME: &str = "varve";
const DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(3);
/// The holder stops well before anyone else may start.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AcquireMode {
    /// Stand by for as long as another holds it.
    Daemon,
    /// Wait for another command or a dead holder, but not for a living daemon.
    Command,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is running and holds the Lease; push a commit instead, or stop it first")]
pub struct HeldByDaemon(String);

pub struct Lease {
    api: Api,
    state: Arc<Mutex<Held>>,
    renewal: tokio::task::JoinHandle<()>,
}

/// For work in the background, which must stop when the Lease is lost.
#[derive(Clone)]
pub struct LeaseGuard(Arc<Mutex<Held>>);

impl LeaseGuard {
    pub fn is_held(&self) -> bool {
        Instant::now() < self.0.lock().until
    }
}

struct Held {
    object: LiveObject,
    until: Instant,
}

fn kind() -> Kind {
    Kind::new("coordination.k8s.io/v1", "Lease")
}

fn holder(lease: &Json) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

fn held_by(lease: &Json, identity: &str) -> Json {
    let mut lease = lease.clone();
    let now = json!(format!("{:.6}", jiff::Timestamp::now()));
    if holder(&lease) != identity {
        lease["spec"] =
            json!({"holderIdentity": identity, "leaseDurationSeconds": DURATION.as_secs(), "acquireTime": now});
    }
    lease["spec"]["renewTime"] = now;
    lease
}

impl Lease {
    pub async fn acquire(api: &Api, namespace: &str, patience: AcquireMode) -> Result<Self> {
        let role = if patience == AcquireMode::Daemon { "daemon" } else { "command" };
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "varve".into());
        let identity = format!("{role}/{host}/{}/{:x}", std::process::id(), jiff::Timestamp::now().subsec_nanosecond());
        // Expiry is judged by this process's clock alone: the Lease has not changed for its duration.
        let mut last_seen: Option<(Json, Instant)> = None;
        loop {
            let started = Instant::now();
            let found = match api.get(&kind(), namespace, NAME).await {
                // It could read the Lease before. A server that has just restarted refuses everyone for a moment.
                Err(error) if last_seen.is_some() && patience == AcquireMode::Daemon => {
                    tracing::warn!("cannot read the Lease: {error}");
                    tokio::time::sleep(RENEW_EVERY).await;
                    continue;
                }
                found => found.context("cannot read the Lease")?,
            };
            let attempt = match found {
                None => {
                    let new = json!({"apiVersion": kind().api_version, "kind": "Lease", "metadata": {"name": NAME, "namespace": namespace}});
                    api.create(&held_by(&new, &identity)).await
                }
                Some(lease) => {
                    let is_stale = last_seen
                        .as_ref()
                        .is_some_and(|(spec, since)| *spec == lease["spec"] && since.elapsed() > DURATION);
                    if !holder(&lease).is_empty() && !is_stale {
                        match &last_seen {
                            None => tracing::info!("waiting for the Lease, which {} holds", holder(&lease)),
                            Some((spec, _))
                                if *spec != lease["spec"]
                                    && patience == AcquireMode::Command
                                    && holder(&lease).starts_with("daemon/") =>
                            {
                                bail!(HeldByDaemon(holder(&lease).into()))
                            }
                            Some(_) => {}
                        }
                        // From the answer on: a slow request may bring a renewal that is brand new.
                        last_seen = last_seen
                            .filter(|(spec, _)| *spec == lease["spec"])
                            .or(Some((lease["spec"].clone(), Instant::now())));
                        tokio::time::sleep(Duration::from_millis(500)).await;
                        continue;
                    }
                    api.replace(&held_by(&lease, &identity), "").await
                }
            };
            match attempt {
                Err(error) if error.is(409) => continue,
                attempt => {
                    let state = Arc::new(Mutex::new(Held {
                        object: attempt.context("cannot take the Lease")?,
                        until: started + TRUSTED_FOR,
                    }));
                    return Ok(Self {
                        api: api.clone(),
                        renewal: tokio::spawn(renew(api.clone(), state.clone())),
                        state,
                    });
                }
            }
        }
    }

    /// Checked before every write.
    pub fn is_held(&self) -> bool {
        self.lease_guard().is_held()
    }

    pub fn lease_guard(&self) -> LeaseGuard {
        LeaseGuard(self.state.clone())
    }

    /// Lets the next writer start at once.
    pub async fn release(self) {
        self.renewal.abort();
        let mine = {
            let mut held = self.state.lock();
            held.until = Instant::now();
            held.object.clone()
        };
        let release = async {
            match current_if_held(&self.api, &mine).await? {
                Some(current) => self.api.replace(&held_by(&current, ""), "").await.map(drop),
                None => Ok(()),
            }
        };
        if !matches!(tokio::time::timeout(RENEW_EVERY, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the Lease; it expires in {} seconds", DURATION.as_secs());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

async fn current_if_held(api: &Api, mine: &LiveObject) -> Result<Option<LiveObject>, ApiError> {
    Ok(api.get(&kind(), &mine.id().namespace, NAME).await?.filter(|current| holder(current) == holder(mine)))
}

async fn renew(api: Api, state: Arc<Mutex<Held>>) {
    let update = |held: Held| *state.lock() = held;
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let (mine, started) = (state.lock().object.clone(), Instant::now());
        match api.replace(&held_by(&mine, holder(&mine)), "").await {
            Ok(object) => update(Held { object, until: started + TRUSTED_FOR }),
            // Either someone took it, or an earlier renewal landed and its answer was lost.
            Err(error) if error.is(409) || error.is(404) => match current_if_held(&api, &mine).await {
                Ok(Some(object)) => state.lock().object = object,
                Ok(None) => return update(Held { object: mine, until: started }),
                Err(_) => {}
            },
            Err(error) => tracing::warn!("cannot renew the Lease: {error}"),
        }
    }
}
