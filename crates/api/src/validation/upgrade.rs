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
    if cluster.spec.maintenance.auto_patch && wanted.parse::<Version>().is_ok() && !is_kept(cluster)
    {
        let fix =
            format!("it names one patch; write \"{}\", or remove autoPatch", version.minor_name());
        return Err(Problem::new(FIELD, fix));
    }
    upgrade(cluster, version, releases).map(|()| version)
}

/// Returns true if the version in effect is the one that it runs, since its template names an older.
fn is_kept(cluster: &Cluster) -> bool {
    cluster.followed_template().zip(cluster.layers.as_ref()).is_some_and(|(followed, layers)| {
        layers.written["version"].is_null()
            && layers.inherited["version"] != followed.cluster["version"]
    })
}

/// Whether the Cluster may go to that release, through each minor version on the way.
pub fn upgrade(cluster: &Cluster, to: Version, releases: &[Version]) -> Result<(), Problem> {
    let Some(newest) = cluster.newest_version() else { return Ok(()) };
    if to < newest {
        let message = format!("{to} is a downgrade from {newest}; keep {newest} or a later one");
        return Err(Problem::new(FIELD, message));
    }
    if to.major != newest.major {
        return Err(Problem::new(FIELD, format!("{to} is of another major version than {newest}")));
    }
    let mut between =
        (newest.minor..to.minor).skip(1).map(|minor| Version { minor, ..to }.minor_name());
    match between.find(|minor| Version::resolve(minor, releases).is_none()) {
        Some(minor) => {
            let fix = format!("add it with `stockman artifacts add {minor}`");
            Err(Problem::new(FIELD, format!("the way to {to} leads through {minor}; {fix}")))
        }
        None => Ok(()),
    }
}

/// The release that the control plane goes to next on its way to `to`. API servers may be only one
/// minor version apart.
pub fn next_step(cluster: &Cluster, to: Version, releases: &[Version]) -> Version {
    let Some(from) = cluster.foundation().map(|foundation| foundation.version) else { return to };
    let minor = from.minor.saturating_add(1);
    if to.minor <= minor || cluster.is_external() {
        return to;
    }
    let begun = cluster.upgrade().map(|upgrade| upgrade.to).filter(|begun| begun.minor == minor);
    begun.or(Version::resolve(&Version { minor, ..from }.minor_name(), releases)).unwrap_or(to)
}
