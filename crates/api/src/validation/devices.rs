//! Machine types' devices, and ResourceClasses by the rules of Kubernetes 1.30.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::{Problem, names};
use crate::{
    MOST_ATTRIBUTES, MachineType, NodeSelector, ParametersRef, ResourceClass,
    ResourceClassParameters, quantity,
};

fn driver(field: &str, name: &str) -> Result<(), Problem> {
    if name.len() > 63 {
        return Err(Problem::new(field, "a driver's name has at most 63 characters"));
    }
    names::subdomain(field, &name.to_ascii_lowercase())
}

fn amount(field: &str, text: &str) -> Result<(), Problem> {
    let fix = || {
        Problem::new(field, format!("{text:?} is no quantity; write one like \"80Gi\" or \"2\""))
    };
    quantity::parse(text).filter(|own| *own >= 0).map(drop).ok_or_else(fix)
}

pub fn is_identifier(name: &str) -> bool {
    (1..=32).contains(&name.len())
        && !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn machine_type(at: &str, size: &MachineType) -> Result<(), Problem> {
    for (name, text) in &size.resources {
        names::label(&format!("{at}.resources"), name, "")?;
        amount(&format!("{at}.resources.{name}"), text)?;
    }
    names::distinct(&format!("{at}.devices"), size.devices.iter().map(|group| &group.name))?;
    let mut drivers = BTreeMap::new();
    for (index, group) in size.devices.iter().enumerate() {
        let field = |name: &str| format!("{at}.devices[{index}].{name}");
        names::dns_label(&field("name"), &group.name, 59)?;
        driver(&field("driver"), group.driver())?;
        names::subdomain(&field("driver"), group.driver())?;
        let (vendor, count) = drivers.entry(group.driver()).or_insert((group.vendor, 0));
        *count += group.count;
        if *vendor != group.vendor
            || group.vendor && (group.driver.is_none() || !group.paths.is_empty())
        {
            return Err(Problem::new(
                field("vendor"),
                "it needs a driver that is the vendor's alone, and no paths",
            ));
        }
        if *count > 128 {
            return Err(Problem::new(
                field("count"),
                "one driver has at most 128 devices on a machine",
            ));
        }
        if let Some(path) =
            group.paths.iter().find(|path| !path.starts_with("/dev/") || path.contains(".."))
        {
            return Err(Problem::new(field("paths"), format!("{path:?} is not under /dev")));
        }
        if !group.vendor && group.attributes.len() + group.capacity.len() > MOST_ATTRIBUTES {
            return Err(Problem::new(
                field("attributes"),
                format!("with the capacities there may be {MOST_ATTRIBUTES}"),
            ));
        }
        let mut all = group.attributes.keys().chain(group.capacity.keys());
        if let Some(name) =
            all.find(|name| !is_identifier(name.split_once('/').map_or(name, |(_, own)| own)))
        {
            return Err(Problem::new(
                field("attributes"),
                format!("{name:?} is not valid; use at most 32 letters, digits and '_'"),
            ));
        }
        for (name, own) in &group.attributes {
            let given = [
                own.int.is_some(),
                own.bool.is_some(),
                own.string.is_some(),
                own.version.is_some(),
            ];
            let is_sound = own.string.as_ref().is_none_or(|text| text.len() <= 64)
                && own.version.as_ref().is_none_or(|text| text.parse::<semver::Version>().is_ok());
            if !is_sound || given.iter().filter(|given| **given).count() != 1 {
                let fix = "give one of int, bool, string (up to 64 bytes) or version (like 1.2.3)";
                return Err(Problem::new(field(&format!("attributes.{name}")), fix));
            }
        }
        group
            .capacity
            .iter()
            .try_for_each(|(name, text)| amount(&field(&format!("capacity.{name}")), text))?;
    }
    Ok(())
}

fn reference(field: &str, given: Option<&ParametersRef>) -> Result<(), Problem> {
    let Some(given) = given else { return Ok(()) };
    if let Some((name, _)) =
        [("kind", &given.kind), ("name", &given.name)].iter().find(|(_, own)| own.is_empty())
    {
        return Err(Problem::new(format!("{field}.{name}"), "it is missing; add it"));
    }
    if given.namespace.is_empty() {
        Ok(())
    } else {
        names::dns_label(&format!("{field}.namespace"), &given.namespace, 63)
    }
}

fn node_selector(at: &str, selector: &NodeSelector) -> Result<(), Problem> {
    if selector.node_selector_terms.is_empty() {
        return Err(Problem::new(format!("{at}.nodeSelectorTerms"), "it is empty; list a term"));
    }
    for (t, term) in selector.node_selector_terms.iter().enumerate() {
        for (index, own) in term.match_expressions.iter().enumerate() {
            let field = format!("{at}.nodeSelectorTerms[{t}].matchExpressions[{index}]");
            names::label(&field, &own.key, "")?;
            if !matches!(
                (&*own.operator, own.values.len()),
                ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0) | ("Gt" | "Lt", 1)
            ) {
                let fix = "use In or NotIn with values, Exists or DoesNotExist with none, or Gt or Lt with one";
                return Err(Problem::new(field, fix));
            }
        }
        for (index, own) in term.match_fields.iter().enumerate() {
            let field = format!("{at}.nodeSelectorTerms[{t}].matchFields[{index}]");
            match (&*own.key, &*own.operator, &own.values[..]) {
                ("metadata.name", "In" | "NotIn", [name]) => names::subdomain(&field, name)?,
                _ => {
                    return Err(Problem::new(
                        field,
                        "use metadata.name, with In or NotIn and one value",
                    ));
                }
            }
        }
    }
    Ok(())
}

pub fn resource_class(class: &ResourceClass) -> Result<(), Problem> {
    names::subdomain("metadata.name", &class.name_any())?;
    driver("driverName", &class.spec.driver_name)?;
    reference("parametersRef", class.spec.parameters_ref.as_ref())?;
    class.spec.suitable_nodes.iter().try_for_each(|own| node_selector("suitableNodes", own))
}

/// All but its selectors.
pub fn class_parameters(parameters: &ResourceClassParameters) -> Result<(), Problem> {
    let spec = &parameters.spec;
    names::subdomain("metadata.name", &parameters.name_any())?;
    reference("generatedFrom", spec.generated_from.as_ref())?;
    let mut seen = BTreeSet::new();
    for (index, filter) in spec.filters.iter().enumerate() {
        let field = format!("filters[{index}].driverName");
        driver(&field, &filter.driver_name)?;
        if !seen.insert(&filter.driver_name) {
            return Err(Problem::new(
                field,
                "that driver has a filter already; join the two with &&",
            ));
        }
    }
    Ok(())
}
