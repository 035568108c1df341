//! A cluster's volumes, and the objects in it that Stockman provides for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use jiff::Timestamp;
use stockman_api::NodeSelector;

use crate::{ByName, ByUid};

#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub volumes: ByName<Volume>,
    /// The claims that wait for a volume from the `local` provider.
    pub claims: ByUid<Claim>,
    /// By namespace and name: those of type LoadBalancer that name no other controller.
    pub services: BTreeMap<(String, String), Service>,
    /// The names of the CertificateSigningRequests that are approved, and wait for the cluster's CA.
    pub signing_requests: BTreeSet<String>,
    pub metrics_api: MetricsApi,
}

/// Where the APIService of the resource metrics API leads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MetricsApi {
    #[default]
    Absent,
    /// It was deleted at that time.
    Deleted(Timestamp),
    BuiltIn,
    /// To a metrics-server of the user's.
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// `namespace/name` of the claim that it is or was bound to.
    pub claim: Option<String>,
    /// Its claim has been deleted.
    pub is_released: bool,
    /// Its `persistentVolumeReclaimPolicy` is `Delete`.
    pub is_deleted_with_claim: bool,
    pub nodes: NodeSelector,
    /// It is a folder or a disk of whichever node it is used on.
    pub is_local: bool,
    /// It names Stockman's driver, and data of its own name. A user may write a volume that names
    /// another's data, and deleting that one must not destroy the data.
    pub is_provided: bool,
}

impl Volume {
    fn is_unwanted(&self) -> bool {
        self.is_released && self.is_deleted_with_claim
    }

    /// Returns the claim whose data it holds, unless the user has given that data up.
    pub fn holds(&self) -> Option<&String> {
        self.claim.as_ref().filter(|_| !self.is_unwanted())
    }

    /// Returns true if Stockman is to destroy it, with its data.
    pub fn is_to_be_deleted(&self) -> bool {
        self.is_provided && self.is_unwanted()
    }
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub uid: String,
    pub created: Timestamp,
    /// The address or host name in its status, whoever put it there.
    pub published: Option<String>,
    pub keeps_to_its_nodes: bool,
    pub lacks_ipv4: bool,
    /// As its user wrote it.
    pub wanted_address: Option<String>,
    pub wanted_pool: Option<String>,
    pub is_ingress_controller: bool,
    /// The last Event that this manager raised on it, and when.
    pub warned: Option<(String, Timestamp)>,
}

impl Service {
    pub fn published_address(&self) -> Option<Ipv4Addr> {
        self.published.as_ref()?.parse().ok()
    }
}

impl Claim {
    pub fn volume_name(&self) -> String {
        format!("pvc-{}", self.uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_provided_volume_that_was_released_under_the_delete_policy_is_destroyed() {
        for bits in 0..8 {
            let volume = Volume {
                claim: Some("shop/data".to_owned()),
                is_released: bits & 1 != 0,
                is_deleted_with_claim: bits & 2 != 0,
                is_provided: bits & 4 != 0,
                ..Volume::default()
            };
            assert_eq!(volume.is_to_be_deleted(), bits == 7, "{volume:?}");
            assert_eq!(volume.holds().is_none(), bits & 3 == 3, "{volume:?}");
        }
    }
}
