//! A cluster's volumes, and the claims and Services that Stockman provides for.

use std::{collections::BTreeMap, net::Ipv4Addr};

use stockman_api::NodeSelector;

use crate::{ByName, ByUid};

#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub volumes: ByName<Volume>,
    /// Those that wait for a volume of `local`'s.
    pub claims: ByUid<Claim>,
    /// By namespace and name: those of type LoadBalancer that name no other controller.
    pub services: BTreeMap<(String, String), Service>,
}

#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// `namespace/name` of the claim whose data it holds, unless that is to be deleted.
    pub holds: Option<String>,
    pub nodes: NodeSelector,
    /// It is a folder or a disk of whichever node it is used on.
    pub is_local: bool,
    /// It is `local`'s, its claim is gone, and its policy is to delete it.
    pub is_spent: bool,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug)]
pub struct Service {
    pub published: Option<Ipv4Addr>,
    pub keeps_to_its_nodes: bool,
}

impl Claim {
    pub fn volume_name(&self) -> String {
        format!("pvc-{}", self.uid)
    }
}
