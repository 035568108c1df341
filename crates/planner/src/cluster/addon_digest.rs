//! Tells one state of an add-on from another.

use stockman_api::{Addon, Digest};

use crate::{Waiting, pass::Pass};

/// Of all that its release follows from.
pub(super) fn digest(pass: &Pass<'_>, addon: &Addon) -> Result<Digest, Waiting> {
    let sources: Result<Vec<_>, _> = addon.sources().map(|own| pass.source(&own, &[])).collect();
    Ok(Digest::of_json(&(Addon { after: Vec::new(), ..addon.clone() }, sources?)))
}
