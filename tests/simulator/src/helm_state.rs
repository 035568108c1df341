//! The releases and objects that a simulated Helm has installed.

use std::collections::BTreeMap;

use stockman_api::{AddonObject, Digest};

/// A release's name and namespace.
pub type ReleaseKey = (String, String);

#[derive(Default)]
pub struct Helm {
    pub releases: BTreeMap<ReleaseKey, (Digest, Vec<AddonObject>)>,
    /// Each with the release that its annotations name.
    pub objects: BTreeMap<AddonObject, ReleaseKey>,
}
