//! Tells one state of an add-on from another.

use stockman_api::{Addon, Digest};

use crate::{Waiting, pass::Pass};

/// Returns a digest of all that the add-on's release follows from.
pub(super) fn digest(pass: &Pass<'_>, addon: &Addon) -> Result<Digest, Waiting> {
    let sources: Result<Vec<_>, _> =
        addon.sources().map(|source| pass.source(&source, &[])).collect();
    Ok(Digest::of_json(&(Addon { after: Vec::new(), ..addon.clone() }, sources?)))
}
