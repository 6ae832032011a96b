//! Updating the objects that Talos creates once and never updates: its own components, and varve's add-ons.

use serde_json::Value as Json;

use super::converge::Root;
use super::workload::Workload;
use super::{Cluster, Result, StepError};
use crate::kube::{ApiError, Patch};
use crate::model::ObjectId;
use crate::model::addon::INLINE_PREFIX;
use crate::talos::cosi;

/// Talos creates its objects under this name.
const MANAGER: &str = "talos";
/// Whose fields may be taken over.
const OWN_MANAGERS: [&str; 2] = [MANAGER, "talosctl"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manifests {
    Talos,
    Addons,
}

impl Manifests {
    /// Absent for one of the user's, which is inline or named after its URL. Another tool may have taken that over.
    fn of(name: &str) -> Option<Self> {
        if name.contains(INLINE_PREFIX) {
            Some(Self::Addons)
        } else {
            (!name.starts_with("99-") && !name.contains("://")).then_some(Self::Talos)
        }
    }
}

/// The server names each between quotation marks, after "conflict with" or "conflicts with".
fn managers_in(conflict: &str) -> Vec<&str> {
    conflict.split(" with \"").skip(1).filter_map(|rest| rest.split('"').next()).collect()
}

/// Names whoever else has changed the object, and then leaves it as it is.
async fn update(workload: &Workload, object: &Json) -> Result<Option<String>, ApiError> {
    let conflict = match workload.0.patch(Patch::ApplyUnforced(MANAGER), object).await {
        Err(ApiError::Refused { code: 409, message }) => message,
        result => return result.map(|_| None),
    };
    let mut managers = managers_in(&conflict);
    // What the server says about a Secret is withheld, so its owners are read from it.
    let live = workload
        .0
        .get(&crate::model::Kind::of(object), &ObjectId::of(object).namespace, &ObjectId::of(object).name)
        .await?;
    if managers.is_empty() {
        let entries = live.iter().filter_map(|live| live["metadata"]["managedFields"].as_array()).flatten();
        managers.extend(entries.filter_map(|entry| entry["manager"].as_str()));
    }
    match managers.into_iter().find(|manager| !OWN_MANAGERS.contains(manager)) {
        Some(other) => Ok(Some(crate::diagnostic::excerpt(other, 64))),
        None => workload.0.patch(Patch::Apply(MANAGER), object).await.map(|_| None),
    }
}

impl Cluster<'_> {
    /// Each object with its manifest's name, in the order in which to apply them.
    async fn objects_in(&self, which: Manifests) -> Result<Vec<(String, Json)>> {
        let quorum = self.quorum().await?;
        let member = quorum.healthy.first().ok_or(StepError::Wait("no control plane is healthy".into()))?;
        let mut all = Vec::new();
        for resource in member.node.resources(cosi::MANIFESTS).await? {
            let name = resource.metadata.unwrap_or_default().id;
            if Manifests::of(&name) != Some(which) {
                continue;
            }
            let objects: Vec<Json> =
                crate::yaml::parse_credentials(resource.spec.unwrap_or_default().yaml_spec.as_bytes())
                    .and_then(|list| serde_json::from_value(list).ok())
                    .ok_or_else(|| StepError::Failed(format!("manifest {name} is not a list of objects")))?;
            for mut object in objects {
                crate::backend::drop_nulls(&mut object);
                if object["metadata"].is_object() && object["metadata"]["namespace"].is_null() {
                    object["metadata"]["namespace"] = "default".into();
                }
                all.push((name.clone(), object));
            }
        }
        all.sort_by_key(|(_, object)| !ObjectId::of(object).is_namespace() && !ObjectId::of(object).is_crd());
        Ok(all)
    }

    /// What is left alone goes into the status. An object of Talos's that the server refuses holds up nothing, but an
    /// add-on is what git asks for.
    pub(super) async fn update_manifests(&self, root: &mut Root, which: Manifests) -> Result<()> {
        let (objects, workload) = (self.objects_in(which).await?, self.workload().await?);
        root.status.left_alone.retain(|name, _| Manifests::of(name) != Some(which));
        let mut first_error = None;
        for (manifest, object) in objects {
            self.may_act()?;
            let why = match update(&workload, &object).await {
                Ok(None) => continue,
                Ok(Some(manager)) => format!("{manager} has changed it"),
                Err(error) if which == Manifests::Addons || error.may_pass() => {
                    first_error.get_or_insert(format!("cannot apply manifest {manifest}: {}", error.withheld()));
                    continue;
                }
                Err(error) => error.withheld().to_string(),
            };
            let notice = format!("{} was not updated, as {why}", ObjectId::of(&object));
            root.status.left_alone.entry(manifest).or_default().push(notice);
        }
        first_error.map_or(Ok(()), |why| Err(StepError::Wait(why)))
    }
}
