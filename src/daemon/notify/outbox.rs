//! Sending each history entry at least once. A record says how far its entries have been taken, so what one leader has
//! not got rid of, the next one sends.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::events::{self, Event};
use super::webhook::Webhook;
use crate::reconcile::{Deliveries, Pass};

/// An entry can be a few kilobytes.
const MAX_BATCH: usize = 50;

pub struct Outbox {
    queue: mpsc::Sender<Event>,
    /// By cluster, the id of the last entry that was queued.
    queued: HashMap<String, String>,
}

impl Outbox {
    pub fn start(webhook: Webhook, deliveries: Arc<Deliveries>, senders: &mut JoinSet<()>) -> Self {
        let (queue, mut events) = mpsc::channel::<Event>(super::QUEUE);
        senders.spawn(async move {
            let mut batch = Vec::new();
            while events.recv_many(&mut batch, MAX_BATCH).await > 0 {
                webhook.send_until_taken(&batch).await;
                for event in batch.drain(..) {
                    deliveries.note(&event.cluster.unwrap_or_default(), &event.id);
                }
            }
        });
        Self { queue, queued: HashMap::new() }
    }

    /// What the queue has no room for stays in its record, for a later pass.
    pub fn fill(&mut self, pass: &Pass) {
        for name in pass.clusters.iter().map(|outcome| &outcome.name) {
            let Some(Ok(record)) = pass.after.records.get(name) else { continue };
            let untaken: Vec<_> = record.journal.after(record.journal.delivered).collect();
            let last_queued = untaken.iter().position(|entry| self.queued.get(name) == Some(&entry.id(name)));
            for entry in &untaken[last_queued.map_or(0, |index| index + 1)..] {
                if self.queue.try_send(events::of_entry(name, record, entry)).is_err() {
                    return;
                }
                self.queued.insert(name.clone(), entry.id(name));
            }
        }
    }
}
