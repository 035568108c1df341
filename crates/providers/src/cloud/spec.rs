//! Reads a Machine's providerSpec, and resolves what it names.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stockman_api::{Fault, Infrastructure, ResolvedSpec, native};

use crate::Result;

pub fn provider_spec<S: DeserializeOwned + JsonSchema>(resolved_spec: &ResolvedSpec) -> Result<S> {
    let Some(value) = &resolved_spec.native else {
        return Err(Fault::invalid("it has no providerSpec for this cloud"));
    };
    read(value)
}

/// Returns the spec of a machine in the Site's first zone, for the parts that span every zone.
pub fn first_zones_spec<S: DeserializeOwned + JsonSchema>(wanted: &Infrastructure) -> Result<S> {
    read(wanted.provider_specs.first().ok_or_else(|| Fault::invalid("its Site has no zone"))?)
}

pub fn every_zones_spec<S: DeserializeOwned + JsonSchema>(
    wanted: &Infrastructure,
) -> Result<Vec<S>> {
    wanted.provider_specs.iter().map(read).collect()
}

fn read<S: DeserializeOwned + JsonSchema>(value: &Value) -> Result<S> {
    native::read("providerSpec", value).map_err(|problem| Fault::invalid(problem.to_string()))
}

/// The only one of `found`. `wanted` completes "the cloud has no …".
pub fn only<T>(mut found: Vec<T>, wanted: &str) -> Result<T> {
    if found.len() > 1 {
        return Err(Fault::invalid(format!("{} match {wanted}; name one by its id", found.len())));
    }
    found.pop().ok_or_else(|| Fault::invalid(format!("the cloud has no {wanted}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_match_exactly_one_thing() {
        assert_eq!(only(vec![7], "image"), Ok(7));
        assert_eq!(only(vec![0; 0], "image"), Err(Fault::invalid("the cloud has no image")));
        assert!(only(vec![7, 8], "image").unwrap_err().message.starts_with("2 match image"));
    }
}
