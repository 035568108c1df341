//! What a node configuration holds and the snapshot does not: keys, passwords and files.

use stockman_api::{
    Cluster, EtcdMembership, SourceData,
    agent::{ApiServerKeys, File},
};

pub struct ApiServer {
    pub url: String,
    /// The certificate of the authority that a client trusts.
    pub ca: String,
}

pub struct ControlPlaneKeys {
    pub etcd_ca: String,
    pub front_proxy_ca: String,
    pub keys: ApiServerKeys,
}

/// The inputs of one namespace. Each method returns `None` for what is not known yet.
pub trait Inputs {
    /// For a machine that trusts that generation of the cluster's authorities.
    fn api_server(&self, cluster: &Cluster, trusted: u32) -> Option<ApiServer>;

    fn control_plane_keys(
        &self,
        cluster: &Cluster,
        member: EtcdMembership,
    ) -> Option<ControlPlaneKeys>;

    /// A Secret that a pool's settings name.
    fn secret(&self, name: &str) -> Option<&SourceData>;

    /// The archives that users have loaded into the cluster, in the order of their import.
    fn loaded_images(&self, cluster: &Cluster) -> Option<Vec<File>>;
}
