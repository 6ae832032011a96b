//! The Image Factory, which serves an installer only for a schematic that it has been sent.

use std::time::Duration;

use reqwest::{Client, StatusCode, Url};
use serde_json::Value as Json;

use super::machine::Machine;
use super::{Cluster, Result, StepError};
use crate::api::is_loopback;
use crate::diagnostic::excerpt;
use crate::machineconfig::is_same_schematic;
use crate::model::spec::Talos;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum FactoryError {
    /// The nodes may be able to reach it all the same.
    #[error("varve cannot use the factory {0}: {1}")]
    Unavailable(String, String),
    #[error("the factory {0} {1}")]
    Refused(String, String),
}

struct Factory<'a> {
    name: &'a str,
    url: Url,
    client: Client,
}

impl<'a> Factory<'a> {
    /// `name` is as in an image's name. One on this machine is spoken to without TLS, as container tools do.
    fn new(name: &'a str) -> Result<Self, FactoryError> {
        let unusable = |why: &dyn std::fmt::Display| FactoryError::Unavailable(name.into(), why.to_string());
        let mut url = Url::parse(&format!("https://{name}/")).map_err(|error| unusable(&error))?;
        let mut builder = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if is_loopback(url.host_str().unwrap_or_default()) {
            url = Url::parse(&format!("http://{name}/")).map_err(|error| unusable(&error))?;
            builder = builder.no_proxy();
        }
        Ok(Self { name, url, client: builder.build().map_err(|error| unusable(&error))? })
    }

    fn unavailable(&self, error: reqwest::Error) -> FactoryError {
        FactoryError::Unavailable(self.name.into(), anyhow::Error::from(error.without_url()).root_cause().to_string())
    }

    async fn register(&self, id: &str, text: &str) -> Result<(), FactoryError> {
        let request = self.client.post(format!("{}schematics", self.url)).header("content-type", "application/yaml");
        let response = request.body(text.to_owned()).send().await.map_err(|error| self.unavailable(error))?;
        if response.status() == StatusCode::BAD_REQUEST {
            return Err(FactoryError::Refused(self.name.into(), format!("refuses the schematic {id}")));
        }
        let answer = async { response.error_for_status()?.json::<Json>().await }
            .await
            .map_err(|error| self.unavailable(error))?;
        match answer["id"].as_str().unwrap_or_default() {
            given if given == id => Ok(()),
            given => Err(FactoryError::Refused(
                self.name.into(),
                format!("calls the schematic {}, and not {id}; set that as `schematic.id`", excerpt(given, 64)),
            )),
        }
    }

    /// `image` is without the factory's name. The factory builds it when first asked, and only then finds an
    /// extension that does not exist.
    async fn check_serves(&self, image: &str) -> Result<(), FactoryError> {
        let (repository, tag) = image.rsplit_once(':').unwrap_or_default();
        let request = self.client.head(format!("{}v2/{repository}/manifests/{tag}", self.url));
        match request.send().await.map_err(|error| self.unavailable(error))?.status() {
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => Err(FactoryError::Refused(
                self.name.into(),
                format!("has no {image}; check the version, and the schematic's ID or its extensions' names"),
            )),
            _ => Ok(()),
        }
    }
}

pub async fn register_schematic(factory: &str, id: &str, text: &str) -> Result<(), FactoryError> {
    Factory::new(factory)?.register(id, text).await
}

impl Cluster<'_> {
    /// Has the factory know the machine's installer. If varve cannot reach it, the node's own pull is the judge,
    /// and this gives a remark for when that fails.
    pub(super) async fn order_installer(&self, machine: &Machine) -> Result<String> {
        let spec = &machine.spec;
        let Some((name, image)) = spec.installer.split_once('/') else { return Ok(String::new()) };
        let order = async {
            let factory = Factory::new(name)?;
            let is_stock = name == Talos::PUBLIC_FACTORY && is_same_schematic(None, &spec.schematic);
            // A node on this machine is a simulated one, for which no real factory should build an image.
            if is_stock || (is_loopback(&spec.address) && factory.url.scheme() == "https") {
                return Ok(());
            }
            if let Some(text) = self.assignment.schematics.get(&spec.schematic) {
                factory.register(&spec.schematic, text).await?;
            }
            factory.check_serves(image).await
        };
        match order.await {
            Ok(()) => Ok(String::new()),
            Err(error @ FactoryError::Unavailable(..)) => {
                Ok(format!("; {error}; `varve schematics` prints what to send it"))
            }
            Err(error @ FactoryError::Refused(..)) => Err(StepError::Failed(error.to_string())),
        }
    }
}
