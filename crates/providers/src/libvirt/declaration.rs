//! What the rest of Stockman knows of libvirt.

use std::sync::Arc;

use stockman_api::{Capabilities, Declaration};

use super::{session::Libvirt, site, spec::Spec};
use crate::{
    cloud::{Sessions, native_spec},
    registration::Registration,
};

pub const DECLARATION: Declaration = Declaration {
    name: "libvirt",
    capabilities: Capabilities {
        has_fixed_sizes: false,
        runs_on_hypervisors: true,
        has_layer_2_network: true,
        ..Capabilities::CLOUD
    },
    required_access: &[],
    native_spec: native_spec::<Spec>(),
};

pub const REGISTRATION: Registration = Registration {
    declaration: &DECLARATION,
    open: |context| Ok(Arc::new(Sessions::<Libvirt>::new(&context.store))),
    first_site: None,
    site_on_this_host: Some(site::on_this_host),
    read_configuration: None,
};
