//! Which crate may depend on which. Crates are named without `stockman-`, and what only a crate's
//! tests depend on does not count.

use std::collections::{BTreeMap, VecDeque};

use crate::workspace::Package;

/// A crate may use those in the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["bench", "xtask"],
    &["simulator", "apiserver", "fixtures"],
    &["stockman"],
    &["server", "gateways", "console"],
    &["controllers"],
    &["providers", "agent", "helm"],
    &["state", "store"],
    &["planner", "checker"],
    &["supervisor", "etcd", "netlink", "pki", "artifacts", "backups", "devices"],
    &["disk", "tasks"],
    &["api"],
];

/// The first of each pair may also use the second, which is in its own row.
const WITHIN_A_LAYER: &[(&str, &str)] = &[
    ("fixtures", "apiserver"),
    ("server", "gateways"),
    ("server", "console"),
    ("console", "gateways"),
    ("providers", "agent"),
    ("state", "store"),
    ("backups", "pki"),
];

/// The checker judges the planner, so it shares nothing with it but the types.
const CHECKER_USES: &[&str] = &["api"];

/// These serve HTTP from a view of the state, and write to the store.
const HTTP_CRATES: &[&str] = &["server", "gateways", "console"];
/// So they must not link what acts on machines, even through another crate.
const HIDDEN_FROM_HTTP: &[&str] = &["controllers", "providers", "agent", "russh"];

const THIS_FILE: &str = "xtask/src/layout/layers.rs";

fn layer(name: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&name))
}

pub fn violations(packages: &[Package]) -> Vec<String> {
    let members: BTreeMap<&str, &Package> =
        packages.iter().map(|package| (package.short_name(), package)).collect();
    let mut found = Vec::new();
    for (&name, package) in &members {
        if layer(name).is_none() {
            found.push(format!("{name} is in no layer; add it to {THIS_FILE}"));
            continue;
        }
        for used in package.uses() {
            if members.contains_key(used) && !may_use(name, used) {
                found.push(format!("{name} may not depend on {used}; see {THIS_FILE}"));
            }
            if used == "anyhow" && package.is_library() {
                found.push(format!("{name} is a library, so it needs typed errors, not anyhow"));
            }
        }
        if HTTP_CRATES.contains(&name) {
            let reached = reached_from(name, &members);
            for route in HIDDEN_FROM_HTTP.iter().filter_map(|hidden| reached.get(hidden)) {
                found.push(format!("{name} serves HTTP only, and must not link this: {route}"));
            }
        }
    }
    found
}

fn may_use(name: &str, used: &str) -> bool {
    if name == "checker" {
        return CHECKER_USES.contains(&used);
    }
    layer(used) > layer(name) || WITHIN_A_LAYER.contains(&(name, used))
}

/// Every crate that `start` links through the workspace's crates, with the shortest route to it.
fn reached_from<'a>(
    start: &'a str,
    members: &BTreeMap<&str, &'a Package>,
) -> BTreeMap<&'a str, String> {
    let mut routes = BTreeMap::from([(start, start.to_owned())]);
    let mut queue = VecDeque::from([start]);
    while let Some(name) = queue.pop_front() {
        let Some(package) = members.get(name) else { continue };
        for used in package.uses() {
            if !routes.contains_key(used) {
                routes.insert(used, format!("{} -> {used}", routes[name]));
                queue.push_back(used);
            }
        }
    }
    routes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ALLOWED: &str = "stockman: server controllers anyhow; server: gateways console state; \
        console: gateways; gateways: store dev:controllers; controllers: providers; \
        providers: russh; state: store planner; store: api; planner: api dev:anyhow; \
        checker: api; api: serde";

    /// Each crate is written as `name: dependencies`, and a later one replaces its namesake.
    fn violations_after(change: &str) -> Vec<String> {
        let package = |text: &str| {
            let (name, used) = text.trim().split_once(": ").unwrap();
            let dependency = |word: &str| match word.split_once(':') {
                Some((kind, name)) => json!({ "name": format!("stockman-{name}"), "kind": kind }),
                None => json!({ "name": word }),
            };
            let kind = if name == "stockman" { "bin" } else { "lib" };
            serde_json::from_value(json!({
                "name": format!("stockman-{name}"),
                "dependencies": used.split(' ').map(dependency).collect::<Vec<_>>(),
                "targets": [{ "name": name, "kind": [kind], "src_path": "" }],
            }))
            .unwrap()
        };
        violations(&ALLOWED.split(';').chain([change]).map(package).collect::<Vec<_>>())
    }

    #[test]
    fn each_rule_is_held() {
        assert_eq!(violations_after("disk: api"), [""; 0]);
        for (change, expected) in [
            ("newcomer: api", "newcomer is in no layer"),
            ("planner: store", "planner may not depend on store"),
            ("store: state", "store may not depend on state"),
            ("gateways: console", "gateways may not depend on console"),
            ("checker: planner", "checker may not depend on planner"),
            ("planner: anyhow", "planner is a library"),
            ("server: controllers", "server -> controllers -> providers"),
            ("store: russh", "console -> gateways -> store -> russh"),
        ] {
            let found = violations_after(change);
            assert!(found.iter().any(|line| line.contains(expected)), "{change}: {found:?}");
        }
    }
}
