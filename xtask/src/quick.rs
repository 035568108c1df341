//! The quick tests: every test target except the end-to-end scenarios.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::{
    process::{cargo, run},
    workspace::{Package, Workspace},
};

/// The one test target that needs root and downloads.
pub const E2E_TARGET: &str = "e2e";

pub fn run_all(filter: Option<&str>) -> Result<()> {
    let targets = target_flags(&Workspace::read()?.packages);
    run(cargo()
        .args(["test", "--workspace", "--locked", "--no-fail-fast"])
        .args(targets)
        .args(filter))
}

/// Cargo cannot leave a target out, so these flags name all the others.
pub fn target_flags<'a>(packages: impl IntoIterator<Item = &'a Package>) -> BTreeSet<String> {
    let mut flags = BTreeSet::new();
    for target in packages.into_iter().flat_map(|package| &package.targets) {
        if target.is("lib") {
            flags.insert("--lib".to_owned());
        } else if target.is("bin") {
            flags.insert(format!("--bin={}", target.name));
        } else if target.is("test") && target.name != E2E_TARGET {
            flags.insert(format!("--test={}", target.name));
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_target_is_quick_except_the_scenarios() {
        let targets = [("lib", "a"), ("bin", "b"), ("test", "stories"), ("test", "e2e")]
            .map(|(kind, name)| json!({ "name": name, "kind": [kind], "src_path": "" }));
        let package = json!({ "name": "a", "dependencies": [], "targets": targets });
        let flags = target_flags(&[serde_json::from_value(package).unwrap()]);
        assert_eq!(Vec::from_iter(flags), ["--bin=b", "--lib", "--test=stories"]);
    }
}
