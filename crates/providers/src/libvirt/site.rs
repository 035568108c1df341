//! The Site that `up --provider libvirt` makes.

use serde_json::json;
use stockman_api::{ProviderKind, Site};

use crate::{registration::ThisHost, starter_site};

pub fn on_this_host(provider: ProviderKind, host: &ThisHost<'_>) -> Site {
    let mut spec = starter_site::with_endpoints(provider, host.network);
    spec.zones.truncate(1);
    spec.volume_types.clear();
    let gateway = spec.subnet(None).map(|subnet| subnet.router());
    spec.manager_url = gateway.map(|gateway| format!("https://{gateway}:{}", host.port));
    spec.template = host.image.map(|image| json!({ "image": image }));
    Site::new(provider.name(), spec)
}
