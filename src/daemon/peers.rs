//! Following another management cluster's daemon, to show its clusters beside this one's.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::watch;

use super::retry_delay;
use crate::api::{Endpoint, View, describe, v1};
use crate::reconcile::now;

pub async fn follow(peer: String, endpoint: Endpoint, view: watch::Sender<View>, interval: Duration) {
    view.send_modify(|view| view.lose_peer(&peer, "it has not answered yet", now()));
    let mut failures = 0;
    loop {
        let Err(error) = watch(&peer, &endpoint, &view, &mut failures).await;
        // A peer ends a stream now and then, to see the token again.
        if failures > 0 {
            let error = format!("{error:#}");
            if view.borrow().peers.get(&peer).is_none_or(|known| known.error != error) {
                tracing::warn!(peer, "its clusters are unknown: {error}");
                view.send_modify(|view| view.lose_peer(&peer, &error, now()));
            }
        }
        tokio::time::sleep(retry_delay(failures, interval).min(interval)).await;
        failures += 1;
    }
}

async fn watch(
    peer: &str,
    endpoint: &Endpoint,
    view: &watch::Sender<View>,
    failures: &mut u32,
) -> Result<std::convert::Infallible> {
    // Only its own clusters, so daemons can list each other.
    let mut stream =
        endpoint.connect().await?.watch(v1::WatchRequest { local: true }).await.map_err(describe)?.into_inner();
    let mut is_first = true;
    while let Some(changes) = stream.message().await.map_err(describe)? {
        view.send_modify(|view| view.take_from_peer(peer, changes, is_first));
        is_first = false;
        *failures = 0;
    }
    bail!("it ended the stream")
}
