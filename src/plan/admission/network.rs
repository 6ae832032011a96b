//! Which clusters are on one network, where no two may have the same address.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::backend::{Rendered, machine_addresses};
use crate::diagnostic::Diagnostic;

/// Private addresses may repeat between sites, hypervisors and VLANs. Environments and customers share a network
/// unless one of those differs.
fn network_of(spec: &Json) -> String {
    let layers = spec["layers"].as_object().into_iter().flatten();
    let place: Vec<_> = layers.filter(|(layer, _)| !matches!(layer.as_str(), "environment" | "customer")).collect();
    let settings = ["/credentials/url", "/server", "/bridge", "/vlan", "/network"];
    json!([place, settings.map(|pointer| spec["infrastructure"].pointer(pointer))]).to_string()
}

/// `neighbours` are the released clusters that have the new one's endpoint, each with its spec.
pub fn probable_copy(new: &Rendered, neighbours: &[(&str, &Json)]) -> Option<Diagnostic> {
    neighbours.first()?;
    let network = network_of(&new.plain_spec());
    let (other, _) = neighbours.iter().find(|(_, spec)| network_of(spec) == network)?;
    let message = format!("cluster `{other}` has this endpoint too, on the same network");
    let error = Diagnostic::error(new.cluster.tree.nearest(&["network", "endpoint"]).at(), message);
    Some(error.help(
        "if this file is a copy, give it addresses of its own; on another network, give it another site or `vlan`",
    ))
}

/// A warning for each cluster whose machines may be given addresses of another's, with the cluster's name.
pub fn overlapping_addresses<'a>(clusters: &[(&'a str, &Rendered)]) -> Vec<(&'a str, Diagnostic)> {
    let ranges = clusters.iter().flat_map(|&(name, rendered)| {
        machine_addresses(rendered).into_iter().map(move |(range, at)| (range, at, name, rendered))
    });
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|(range, ..)| *range.start());
    // Most fleets have no overlap at all, and then no spec need be looked at.
    if ranges.windows(2).all(|pair| pair[0].0.end() < pair[1].0.start()) {
        return Vec::new();
    }
    let mut warnings = Vec::new();
    // By network, the range so far that ends last.
    let mut furthest = BTreeMap::new();
    for (range, at, name, rendered) in ranges {
        let network = network_of(&rendered.plain_spec());
        if let Some((end, other)) = furthest.get(&network)
            && range.start() <= end
        {
            if *other != name {
                let message = format!("these addresses overlap those of cluster `{other}`, on the same network");
                warnings.push((
                    name,
                    Diagnostic::warning(at, message).help("each cluster hands out its addresses on its own"),
                ));
            }
            if range.end() <= end {
                continue;
            }
        }
        furthest.insert(network, (*range.end(), name));
    }
    warnings
}
