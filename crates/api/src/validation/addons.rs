//! A Cluster's add-ons, as far as they can be judged without Helm.

use super::{Problem, names, plain_url};
use crate::Addon;

/// Helm's limit for a release.
const LONGEST_NAME: usize = 53;

/// One of `all`. A mistake in another is not this one's.
pub fn addon(all: &[Addon], index: usize) -> Result<(), Problem> {
    let Some(own) = all.get(index) else { return Ok(()) };
    let field = |name: &str| format!("spec.addons[{index}].{name}");
    names::dns_label(&field("name"), &own.name, LONGEST_NAME)?;
    if all[..index].iter().any(|other| other.name == own.name) {
        return Err(Problem::new(field("name"), "it is listed twice; remove one"));
    }
    names::dns_label(&field("namespace"), own.namespace(), 63)?;
    own.config_map.iter().try_for_each(|name| names::subdomain(&field("configMap"), name))?;
    own.values_secret.iter().try_for_each(|name| names::subdomain(&field("valuesSecret"), name))?;
    let given = [own.chart.is_some(), own.manifests.is_some(), own.config_map.is_some()];
    if given.into_iter().filter(|is_given| *is_given).count() != 1 {
        return Err(Problem::new(
            field("chart"),
            "give exactly one of chart, manifests and configMap",
        ));
    }
    let is_repository = |text: &str| {
        plain_url(text).is_some_and(|url| ["https", "http", "oci"].contains(&url.scheme()))
    };
    if own.chart.as_ref().is_some_and(|chart| !is_repository(&chart.repository)) {
        let fix = "write a URL with no password, like https://charts.example.com or oci://registry.example.com/charts";
        return Err(Problem::new(field("chart.repository"), fix));
    }

    let mut needed: Vec<&String> = own.after.iter().collect();
    if let Some(name) = needed.iter().find(|name| all.iter().all(|other| other.name != ***name)) {
        return Err(Problem::unknown(
            &field("after"),
            "add-on",
            name,
            all.iter().map(|own| &own.name),
        ));
    }
    for _ in all {
        needed = all
            .iter()
            .filter(|other| needed.contains(&&other.name))
            .flat_map(|other| &other.after)
            .collect();
        if needed.contains(&&own.name) {
            return Err(Problem::new(field("after"), "it would wait for itself; break the circle"));
        }
    }
    Ok(())
}
