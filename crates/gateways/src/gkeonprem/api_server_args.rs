//! The arguments of its API server that a tenant may set.

use serde::Deserialize;
use stockman_api::Cluster;

use super::{
    effects::{self, Edit},
    schema::part,
};
use crate::failure::{Cause, Result};

pub const ARGUMENTS: &str = "controlPlane.apiServerArgs";

type Shape = (fn(&str) -> bool, &'static str);
const NUMBER: Shape = (|value| value.parse::<u32>().is_ok(), "a whole number");
const DURATION: Shape = (is_duration, "a duration like 1h30m");
/// None names a file or a server, weakens authentication, or lets the control plane use more of its host.
const SAFE: [(&str, Shape); 10] = [
    ("default-not-ready-toleration-seconds", NUMBER),
    ("default-unreachable-toleration-seconds", NUMBER),
    (
        "enable-admission-plugins",
        (is_list_of_names, "names like AlwaysPullImages, with commas between"),
    ),
    ("event-ttl", DURATION),
    ("min-request-timeout", NUMBER),
    ("request-timeout", DURATION),
    (
        "service-account-extend-token-expiration",
        (|value| value.parse::<bool>().is_ok(), "true or false"),
    ),
    ("service-account-max-token-expiration", DURATION),
    ("service-node-port-range", (is_port_range, "a range like 30000-32767")),
    (
        "tls-min-version",
        (|value| ["VersionTLS12", "VersionTLS13"].contains(&value), "VersionTLS12 or VersionTLS13"),
    ),
];

fn is_duration(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_digit() || "hms".contains(c))
        && value.parse::<jiff::SignedDuration>().is_ok_and(|duration| duration.is_positive())
}

fn is_list_of_names(value: &str) -> bool {
    value.split(',').all(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric()))
}

fn is_port_range(value: &str) -> bool {
    let ports =
        value.split_once('-').map(|(first, last)| (first.parse::<u16>(), last.parse::<u16>()));
    matches!(ports, Some((Ok(first), Ok(last))) if 0 < first && first <= last)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Argument {
    argument: String,
    value: String,
}

impl Argument {
    fn name(&self) -> &str {
        self.argument.trim_start_matches("--")
    }
}

pub fn apply(cluster: &mut Cluster, edit: &Edit) -> Result<()> {
    let was_in_effect = effects::is_in_effect(cluster, ARGUMENTS);
    let flags = &mut cluster.spec.control_plane.settings.extra_args.api_server;
    for old in part::<Vec<Argument>>(&edit.before, ARGUMENTS).iter().filter(|_| was_in_effect) {
        // One that the operator has changed since is the operator's.
        if flags.get(old.name()) == Some(&old.value) {
            flags.remove(old.name());
        }
    }
    for (index, given) in part::<Vec<Argument>>(&edit.after, ARGUMENTS).iter().enumerate() {
        let refusal = |field, fix: String| {
            Err(Cause::Invalid.at(format!("{ARGUMENTS}[{index}].{field}"), fix))
        };
        let Some((name, (fits, shape))) = SAFE.iter().find(|(name, _)| *name == given.name())
        else {
            let names = SAFE.map(|(name, _)| name).join(", ");
            return refusal(
                "argument",
                format!("only the operator may set that; use one of: {names}"),
            );
        };
        if !fits(&given.value) {
            return refusal("value", format!("write {shape}"));
        }
        if flags
            .insert((*name).to_owned(), given.value.clone())
            .is_some_and(|set| set != given.value)
        {
            return refusal(
                "argument",
                "it is listed twice, or the operator has set it; leave it out".to_owned(),
            );
        }
    }
    Ok(())
}
