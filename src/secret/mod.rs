//! Getting secrets' values from SOPS, age, Vault and Kubernetes. No error here holds a value.

mod keys;
mod sops;
mod vault;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;

pub use keys::{Keys, encrypt, encryptor};
pub use vault::VaultOptions;

use crate::backend::Secret;
use crate::kube::Api;
use crate::machineconfig::bundle::Bundle;
use crate::model::Kind;
use crate::model::secret::{Locator, Plaintext, Values};
use vault::Vault;

/// How soon a source that failed is asked again.
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Unavailable {
    pub why: String,
    /// The source could not be asked, as opposed to having said no.
    pub is_outage: bool,
}

impl From<String> for Unavailable {
    fn from(why: String) -> Self {
        Self { why, is_outage: false }
    }
}

#[derive(Clone, Default)]
pub struct Options {
    pub age_key_file: Option<PathBuf>,
    pub vault: VaultOptions,

    /// How long a value from Vault or Kubernetes is used before it is read again.
    pub max_age: Duration,
}

type Answer = Result<Plaintext, Unavailable>;
type Slot = Arc<tokio::sync::Mutex<Option<(Answer, Instant)>>>;

pub struct Sources {
    options: Options,
    vault: Vault,
    api: Option<Api>,
    /// Each source is asked once, however many clusters use it.
    known: Mutex<HashMap<String, Slot>>,
}

impl Sources {
    pub fn new(options: Options, api: Option<Api>) -> Self {
        Self { vault: Vault::new(options.vault.clone()), options, api, known: Mutex::default() }
    }

    /// The values that a cluster's objects use.
    pub async fn values(&self, secrets: &std::collections::BTreeMap<String, Secret>) -> Result<Values, Unavailable> {
        let mut values = Values::new();
        for (name, secret) in secrets.iter().filter(|(_, secret)| secret.is_used) {
            let value = self
                .value(secret)
                .await
                .map_err(|error| Unavailable { why: format!("secret `{name}`: {}", error.why), ..error })?;
            values.insert(secret.placeholder.clone(), value);
        }
        Ok(values)
    }

    /// The Talos secrets that the inventory gives a cluster, if it gives any.
    pub async fn bundle(
        &self,
        parts: &std::collections::BTreeMap<String, Secret>,
    ) -> Result<Option<Bundle>, Unavailable> {
        let mut bundle = Bundle::default();
        for (key, value) in self.values(parts).await? {
            match &*key {
                "" => bundle = Bundle::parse(value.expose())?,
                key => bundle.set(key, &String::from_utf8_lossy(value.expose())),
            }
        }
        Ok((!parts.is_empty()).then_some(bundle))
    }

    pub async fn value(&self, secret: &Secret) -> Answer {
        // A SOPS value is good only with the rest of its file, which the MAC covers.
        let key = match &secret.locator {
            Locator::Sops { documents, .. } => secret.fingerprint.clone() + &sops::identity(documents),
            _ => secret.fingerprint.clone(),
        };
        let slot = self.known.lock().entry(key).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((answer, _)) = slot.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return answer.clone();
        }
        let answer = self.read(&secret.locator).await;
        *slot = Some((
            answer.clone(),
            Instant::now() + if answer.is_ok() { self.options.max_age } else { RETRY_AFTER.min(self.options.max_age) },
        ));
        answer
    }

    /// Wipes the values that are too old to be used again.
    pub fn forget_expired(&self) {
        let is_fresh = |slot: &Slot| {
            slot.try_lock().map_or(true, |slot| slot.as_ref().is_some_and(|(_, until)| Instant::now() < *until))
        };
        self.known.lock().retain(|_, slot| is_fresh(slot));
    }

    async fn read(&self, locator: &Locator) -> Answer {
        let keys = || Keys::load(self.options.age_key_file.as_deref());
        let located =
            |place: &str, result: Result<Plaintext, String>| result.map_err(|why| format!("{place}: {why}").into());
        match locator {
            Locator::Sops { file, documents, document, key } => {
                located(file, keys().and_then(|keys| sops::read(documents, *document, key, &keys)))
            }
            Locator::Age { place, ciphertext } => located(place, keys().and_then(|keys| keys.decrypt(ciphertext))),
            Locator::Vault { mount, path, version, key } => self
                .vault
                .read(mount, path, *version, key)
                .await
                .map_err(|error| Unavailable { why: format!("Vault {mount}/{path}: {}", error.why), ..error }),
            Locator::Kubernetes { namespace, name, key } => {
                let place = format!("Secret/{namespace}/{name}");
                let outage = |why: String| Unavailable { why: format!("{place}: {why}"), is_outage: true };
                let api = self
                    .api
                    .as_ref()
                    .ok_or_else(|| outage("there is no connection to the management cluster".into()))?;
                let found =
                    api.get(&Kind::secret(), namespace, name).await.map_err(|error| outage(error.to_string()))?;
                let value = found.ok_or("it does not exist".to_owned()).and_then(|found| {
                    found["data"][key]
                        .as_str()
                        .and_then(|text| BASE64_STANDARD.decode(text).ok())
                        .ok_or(format!("it has no key `{key}`"))
                });
                located(&place, value.map(Plaintext::new))
            }
        }
    }
}
