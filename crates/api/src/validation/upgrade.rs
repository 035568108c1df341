//! Which release a Cluster is to run, within Kubernetes' rules for upgrades.

use super::Problem;
use crate::{Cluster, Version};

const FIELD: &str = "spec.version";

/// A release that is in use and still named stays, so a new patch in the catalogue moves nothing.
pub fn version(cluster: &Cluster, releases: &[Version]) -> Result<Version, Problem> {
    let wanted = &cluster.spec.version;
    let settled = cluster.upgrade().map(|upgrade| upgrade.to);
    let mut settled = settled.into_iter().chain(cluster.foundation().map(|own| own.version));
    let named = settled.find(|version| version.is_named(wanted));
    let version = named.or(Version::resolve(wanted, releases)).ok_or_else(|| {
        let known: Vec<String> = releases.iter().map(Version::to_string).collect();
        let fix =
            format!("use one of: {}, or add it with `stockman artifacts add`", known.join(", "));
        Problem::new(FIELD, format!("unknown version {wanted:?}; {fix}"))
    })?;
    upgrade(cluster, version).map(|()| version)
}

/// Whether the Cluster may go to that release in one step.
pub fn upgrade(cluster: &Cluster, to: Version) -> Result<(), Problem> {
    let Some(oldest) = cluster.foundation().map(|own| own.version) else { return Ok(()) };
    let newest = cluster.upgrade().map_or(oldest, |upgrade| upgrade.reached);
    if to < newest {
        let message = format!("{to} is a downgrade from {newest}; keep {newest} or a later one");
        return Err(Problem::new(FIELD, message));
    }
    let next = oldest.minor.saturating_add(1);
    if to.major != oldest.major || to.minor > next {
        let fix = format!("finish an upgrade to {}.{next} first", oldest.major);
        return Err(Problem::new(
            FIELD,
            format!("{to} skips a minor version after {oldest}; {fix}"),
        ));
    }
    Ok(())
}
