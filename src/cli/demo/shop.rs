//! The demo's simulated application, which an upgrade breaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use axum::http::StatusCode;
use tokio::net::TcpListener;

use crate::kube::{Api, RecordStore, SYSTEM_NAMESPACE};

pub struct Shop {
    pub url: String,
    is_mended: Arc<AtomicBool>,
}

impl Shop {
    /// It answers on loopback, and fails from the start of the cluster's first rollout until it is mended.
    pub async fn open(api: &Api, cluster: &'static str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let shop = Self { url: format!("http://{}/healthz", listener.local_addr()?), is_mended: Arc::default() };
        let (api, is_mended) = (api.clone(), shop.is_mended.clone());
        let health = move || async move {
            let record = RecordStore::new(&api, SYSTEM_NAMESPACE, None).cluster(cluster).await;
            let is_untouched = matches!(record, Ok(Some(Ok(record))) if record.rollout.is_none());
            if is_untouched || is_mended.load(Ordering::Relaxed) {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(health)).into_future());
        Ok(shop)
    }

    pub fn mend(&self) {
        self.is_mended.store(true, Ordering::Relaxed);
    }
}
