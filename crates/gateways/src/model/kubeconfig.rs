//! A tenant's way into its cluster.

use stockman_api::Cluster;
use stockman_pki::{ADMIN_GROUP, DAY, Profile, kubeconfig};

use super::outside_name;
use crate::call::Call;

impl Call {
    /// A new one each time, in the caller's name. `None` until the API server has answered.
    pub fn kubeconfig(&self, cluster: &Cluster) -> Option<String> {
        let endpoint = cluster.endpoint().filter(|_| cluster.is_initialized())?;
        let credentials = self.gateway.view.cluster_credentials(cluster)?;
        let user = match self.caller.is_operator() {
            true => "stockman:admin".to_owned(),
            false => format!("stockman:tenant:{}", self.caller.subject),
        };
        let admin = credentials
            .ca
            .issue(&Profile::client(&user).in_group(ADMIN_GROUP).lasting(DAY))
            .ok()?;
        let roots = credentials.roots_for_clients(cluster.trusted_authority());
        let file = kubeconfig::new(&outside_name(cluster), &endpoint.url(), &roots, &admin);
        serde_saphyr::to_string(&file).ok()
    }
}
