//! Tells one state of an add-on from another.

use jiff::Timestamp;
use stockman_api::{Addon, Digest, ScopeKey, validation};

use crate::{Snapshot, Waiting, pass::Pass};

/// Returns a digest of all that the add-on's release follows from.
pub(super) fn digest(pass: &Pass<'_>, addon: &Addon) -> Result<Digest, Waiting> {
    let sources: Result<Vec<_>, _> =
        addon.sources().map(|source| pass.source(&source, &[])).collect();
    Ok(Digest::of_json(&(Addon { after: Vec::new(), ..addon.clone() }, sources?)))
}

/// Returns true if the work on that state of an add-on is to be broken off, because its user has
/// removed it, or has given it another state that could be installed in its place.
pub fn is_addon_superseded(
    snapshot: &Snapshot,
    namespace: &str,
    name: &str,
    about: Digest,
    now: Timestamp,
) -> bool {
    let Some(pass) = Pass::new(snapshot, &ScopeKey::namespaced(namespace), now) else {
        return false;
    };
    let Some(addons) = pass.cluster.map(|cluster| &cluster.spec.addons) else { return false };
    addons.iter().position(|addon| addon.name == name).is_none_or(|index| {
        validation::addon(addons, index).is_ok()
            && digest(&pass, &addons[index]).is_ok_and(|wanted| wanted != about)
    })
}
